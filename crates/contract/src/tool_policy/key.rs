//! The keys of a tool policy, and the validation and normalization of their values.
//!
//! A *tool policy* holds what JSON Schema cannot express about a tool. A project declares it in
//! `toolkeel.toml`, or a server publishes it, and the gateway enforces it on each call.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use serde::Deserialize;
use serde_json::Value;

use super::effects::Effects;

const NANOSECONDS_PER_MILLISECOND: u32 = 1_000_000;

/// A key of a [`ToolPolicy`](super::ToolPolicy).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyKey {
    /// The name of the business operation that the tool performs.
    Operation,
    /// The team or person that owns the tool. It is not part of the contract digest.
    Owner,
    /// The tool's [`Effects`].
    Effects,
    /// The scopes that a caller must have.
    Scopes,
    /// The names of the data sources that the tool reads.
    DataSources,
    /// The maximum number of rows in a result.
    MaxRows,
    /// The maximum size of a result.
    MaxBytes,
    /// The maximum duration of a call.
    Timeout,
    /// The meaning of each error code.
    Errors,
    /// The version of the business rules that the tool follows.
    PolicyVersion,
    /// JSON Pointers to the result fields that callers must not see.
    Redact,
    /// The arguments whose values form the idempotency key.
    IdempotencyArguments,
    /// The arguments that the gateway sets, each with the caller attribute that it is set to.
    Bind,
    /// Whether callers must send an idempotency key. The only valid value is `required`.
    IdempotencyKey,
}

impl PolicyKey {
    /// Every key, in the order in which the diff reports them.
    pub const ALL: [Self; 14] = [
        Self::Operation,
        Self::Owner,
        Self::Effects,
        Self::Scopes,
        Self::DataSources,
        Self::MaxRows,
        Self::MaxBytes,
        Self::Timeout,
        Self::Errors,
        Self::PolicyVersion,
        Self::Redact,
        Self::IdempotencyArguments,
        Self::Bind,
        Self::IdempotencyKey,
    ];

    /// The guards: the keys that restrict or deduplicate calls. A guard must never be lost
    /// accidentally.
    pub const GUARDS: [Self; 8] = [
        Self::Scopes,
        Self::Bind,
        Self::Redact,
        Self::MaxRows,
        Self::MaxBytes,
        Self::Timeout,
        Self::IdempotencyArguments,
        Self::IdempotencyKey,
    ];

    /// The keys whose values are numeric limits.
    pub const LIMITS: [Self; 3] = [Self::MaxRows, Self::MaxBytes, Self::Timeout];

    /// Returns the key's name in `toolkeel.toml`, the lock and digests.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Operation => "operation",
            Self::Owner => "owner",
            Self::Effects => "effects",
            Self::Scopes => "scopes",
            Self::DataSources => "data_sources",
            Self::MaxRows => "max_rows",
            Self::MaxBytes => "max_bytes",
            Self::Timeout => "timeout",
            Self::Errors => "errors",
            Self::PolicyVersion => "policy_version",
            Self::Redact => "redact",
            Self::IdempotencyArguments => "idempotency_arguments",
            Self::Bind => "bind",
            Self::IdempotencyKey => "idempotency_key",
        }
    }

    /// Returns the key with this name, if there is one.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|key| key.name() == name)
    }

    /// Returns whether the key affects how the gateway handles a call.
    pub(super) fn is_enforced(self) -> bool {
        !matches!(self, Self::Owner | Self::Operation | Self::DataSources)
    }

    /// Returns the normal form of `value`, or `None` if it is not valid for this key.
    fn normalize(self, value: &Value) -> Option<Value> {
        match self {
            Self::Operation | Self::Owner => normalize_string(value),
            Self::PolicyVersion => {
                normalize_string(value).or_else(|| Some(value.as_u64()?.to_string().into()))
            }
            Self::Effects => {
                normalize_string(value).filter(|name| Effects::deserialize(name).is_ok())
            }
            Self::IdempotencyKey => normalize_string(value).filter(|mode| mode == "required"),
            Self::Scopes | Self::DataSources | Self::IdempotencyArguments => {
                normalize_set(value, |name| !name.is_empty())
            }
            Self::Redact => normalize_set(value, |pointer| pointer.starts_with('/')),
            Self::MaxRows | Self::MaxBytes => {
                value.as_u64().filter(|&limit| limit > 0).map(Value::from)
            }
            Self::Timeout => normalize_timeout(value),
            Self::Bind | Self::Errors => BTreeMap::<String, String>::deserialize(value)
                .ok()
                .map(Value::from_iter),
        }
    }

    /// Describes the valid values, to complete the sentence "`KEY` must be …".
    fn describe_valid_values(self) -> &'static str {
        match self {
            Self::Operation | Self::Owner | Self::PolicyVersion => "a non-empty string",
            Self::Effects => "read, write or destructive",
            Self::IdempotencyKey => "`required`, or be left out",
            Self::Scopes | Self::DataSources | Self::IdempotencyArguments => "a list of names",
            Self::Redact => "a list of JSON Pointers into the result, such as /rows/*/email",
            Self::MaxRows | Self::MaxBytes => "a positive integer",
            Self::Timeout => "a duration with a unit, such as `10s` or `500ms`",
            Self::Bind => {
                "a table from each argument to an attribute of the caller, such as \
                 org_id = \"tenant\""
            }
            Self::Errors => {
                "a table from each error code to its meaning, such as RATE_LIMITED = \"retry\""
            }
        }
    }
}

impl fmt::Display for PolicyKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Returns the normal form of the value of the policy key `key`. Digests are computed from this
/// form, so it must never change.
///
/// # Errors
///
/// Returns a message for the user if the key is unknown or the value is invalid.
pub fn normalize_value(key: &str, value: &Value) -> Result<Value, String> {
    let Some(key) = PolicyKey::from_name(key) else {
        return Err(format!("`{key}` is not a tool policy key"));
    };
    key.normalize(value)
        .ok_or_else(|| format!("`{key}` must be {}", key.describe_valid_values()))
}

/// Parses a string such as `10s` or `500ms`.
pub(super) fn parse_duration(value: &Value) -> Option<Duration> {
    humantime::parse_duration(value.as_str()?).ok()
}

fn normalize_string(value: &Value) -> Option<Value> {
    value
        .as_str()
        .filter(|text| !text.is_empty())
        .map(Value::from)
}

/// Sorts and deduplicates a list of strings, all of which must satisfy `is_valid`.
fn normalize_set(value: &Value, is_valid: fn(&String) -> bool) -> Option<Value> {
    let items = BTreeSet::<String>::deserialize(value).ok()?;
    items.iter().all(is_valid).then(|| Value::from_iter(items))
}

/// Formats a positive whole number of milliseconds as `Ns` if possible, and otherwise as `Nms`.
fn normalize_timeout(value: &Value) -> Option<Value> {
    let timeout = parse_duration(value)?;
    if timeout.is_zero()
        || !timeout
            .subsec_nanos()
            .is_multiple_of(NANOSECONDS_PER_MILLISECOND)
    {
        return None;
    }

    let text = if timeout.subsec_nanos() == 0 {
        format!("{}s", timeout.as_secs())
    } else {
        format!("{}ms", timeout.as_millis())
    };
    Some(text.into())
}
