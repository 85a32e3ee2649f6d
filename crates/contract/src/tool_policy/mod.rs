//! Tool policy: the properties of a tool that JSON Schema cannot express.
//!
//! A project *declares* a policy in the tool's table in `toolkeel.toml`, and a server can *publish*
//! one in the tool's `_meta`. The *effective* policy combines the two. Files and JSON output call
//! a policy `facts`.
//!
//! The *gateway* is the proxy that enforces the policy. `redact` lists the result fields that it
//! hides, and `bind` the arguments that it fills in from the caller's attributes. The *lock*,
//! `toolkeel.lock`, stores the approved policies. *Hints* are MCP annotations such as
//! `readOnlyHint`.

mod effects;
mod key;
mod merge;
#[cfg(test)]
mod tests;
mod translate;

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolkeel_schema::translate::Path;

use self::key::parse_duration;
pub use self::{
    effects::Effects,
    key::{PolicyKey, normalize_value},
};
use crate::tool::{DESTRUCTIVE_HINT, READ_ONLY_HINT, is_empty_collection};

/// The key in a tool's `_meta` under which a server publishes its policy.
pub const POLICY_META_KEY: &str = "toolkeel/facts";

/// A validated tool policy.
///
/// It holds each value in the normal form that digests and the lock use, and the accessors convert
/// them to Rust types. An empty list or table differs from an absent key: if the project declares
/// one, it overrides the value that the server publishes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ToolPolicy(Map<String, Value>);

/// A member of a policy table whose key is unknown, or whose value is invalid.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct InvalidPolicyValue {
    /// The key of the member.
    pub key: String,
    /// A description of the valid values.
    pub message: String,
}

/// Construction.
impl ToolPolicy {
    /// Validates and normalizes a policy.
    ///
    /// # Errors
    ///
    /// Returns an error for the first key that is unknown or has an invalid value.
    pub fn parse(members: &Map<String, Value>) -> Result<Self, InvalidPolicyValue> {
        let mut values = Map::new();
        for (key, value) in members {
            let value = normalize_value(key, value).map_err(|message| InvalidPolicyValue {
                key: key.clone(),
                message,
            })?;
            values.insert(key.clone(), value);
        }
        Ok(Self::from_unsorted(values))
    }

    /// Returns the valid part of the policy that the server publishes for `tool`.
    pub(crate) fn parse_published(tool: &Value) -> Self {
        let members = tool["_meta"][POLICY_META_KEY]
            .as_object()
            .into_iter()
            .flatten();
        let valid_members = members
            .filter_map(|(key, value)| Some((key.clone(), normalize_value(key, value).ok()?)));
        Self::from_unsorted(valid_members.collect())
    }

    /// Returns the policy that applies to `tool`: the `declared` values, and the published values
    /// of the other keys. Empty lists and tables are removed.
    pub fn compute_effective(tool: &Value, declared: Option<&Self>) -> Self {
        let mut values = Self::parse_published(tool).0;
        if let Some(declared) = declared {
            values.extend(declared.0.clone());
        }
        values.retain(|_, value| !is_empty_collection(value));
        Self::from_unsorted(values)
    }

    /// Combines two policies key by key. A value in `overrides` replaces the one in `base`.
    pub fn overlay(base: Option<&Self>, overrides: Option<&Self>) -> Self {
        let layers = base.into_iter().chain(overrides);
        Self::from_unsorted(layers.flat_map(|policy| policy.0.clone()).collect())
    }

    fn from_unsorted(mut values: Map<String, Value>) -> Self {
        values.sort_keys();
        Self(values)
    }
}

/// Typed access to each key.
impl ToolPolicy {
    /// Returns the name of the business operation that the tool performs.
    pub fn operation(&self) -> Option<&str> {
        self.value(PolicyKey::Operation)?.as_str()
    }

    /// Returns the team or person that owns the tool.
    pub fn owner(&self) -> Option<&str> {
        self.value(PolicyKey::Owner)?.as_str()
    }

    /// Returns the side effects that the policy states. The tool's hints are not considered.
    pub fn effects(&self) -> Option<Effects> {
        Effects::deserialize(self.value(PolicyKey::Effects)?).ok()
    }

    /// Returns the side effects that the policy states, or else those that `tool`'s hints imply.
    pub(crate) fn effects_or_hints(&self, tool: &Value) -> Effects {
        self.effects().unwrap_or_else(|| Effects::from_hints(tool))
    }

    /// Iterates over the scopes that a caller must have.
    pub fn scopes(&self) -> impl Iterator<Item = &str> {
        self.list_items(PolicyKey::Scopes)
    }

    /// Iterates over the names of the data sources that the tool reads.
    pub fn data_sources(&self) -> impl Iterator<Item = &str> {
        self.list_items(PolicyKey::DataSources)
    }

    /// Returns the maximum number of rows in a result.
    pub fn max_rows(&self) -> Option<u64> {
        self.limit_value(PolicyKey::MaxRows)
    }

    /// Returns the maximum size of a result, in bytes.
    pub fn max_bytes(&self) -> Option<u64> {
        self.limit_value(PolicyKey::MaxBytes)
    }

    /// Returns the maximum duration of a call.
    pub fn timeout(&self) -> Option<Duration> {
        self.limit_value(PolicyKey::Timeout)
            .map(Duration::from_millis)
    }

    /// Iterates over the declared error codes, each with its meaning.
    pub fn errors(&self) -> impl Iterator<Item = (&str, &str)> {
        iterate_table(self.value(PolicyKey::Errors))
    }

    /// Returns the version of the business rules that the tool follows.
    pub fn policy_version(&self) -> Option<&str> {
        self.value(PolicyKey::PolicyVersion)?.as_str()
    }

    /// Iterates over the JSON Pointers in `redact`.
    pub fn redactions(&self) -> impl Iterator<Item = &str> {
        self.list_items(PolicyKey::Redact)
    }

    /// Iterates over the items of `idempotency_arguments`, as they are written.
    pub fn idempotency_arguments(&self) -> impl Iterator<Item = &str> {
        self.list_items(PolicyKey::IdempotencyArguments)
    }

    /// Iterates over the paths of the arguments that form the idempotency key.
    pub fn idempotency_paths(&self) -> impl Iterator<Item = Path> {
        self.idempotency_arguments().map(Self::parse_key_argument)
    }

    /// Iterates over the arguments in `bind`, each with the caller attribute that it is set to.
    pub fn bindings(&self) -> impl Iterator<Item = (&str, &str)> {
        iterate_table(self.value(PolicyKey::Bind))
    }

    /// Returns whether callers must send an idempotency key.
    pub fn requires_idempotency_key(&self) -> bool {
        self.value(PolicyKey::IdempotencyKey).is_some()
    }

    /// Parses an item of `idempotency_arguments`: the name of a top-level argument, or a JSON
    /// Pointer to a nested one.
    pub fn parse_key_argument(item: &str) -> Path {
        if item.starts_with('/') {
            Path::new(item)
        } else {
            Path::default().child(item)
        }
    }
}

/// Access for code that is generic over the keys.
impl ToolPolicy {
    /// Returns whether no key is set.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the value of `key`, in its normal form.
    pub fn value(&self, key: PolicyKey) -> Option<&Value> {
        self.0.get(key.name())
    }

    /// Returns whether `key` has a value other than an empty list or table.
    pub fn is_set(&self, key: PolicyKey) -> bool {
        self.value(key)
            .is_some_and(|value| !is_empty_collection(value))
    }

    /// Returns whether any of [`PolicyKey::GUARDS`] is set.
    pub fn has_guards(&self) -> bool {
        PolicyKey::GUARDS.into_iter().any(|key| self.is_set(key))
    }

    /// Iterates over the items of a key whose value is a list.
    pub(crate) fn list_items(&self, key: PolicyKey) -> impl Iterator<Item = &str> {
        iterate_list(self.value(key))
    }

    /// Returns the value of one of [`PolicyKey::LIMITS`]. The timeout is in milliseconds.
    pub(crate) fn limit_value(&self, key: PolicyKey) -> Option<u64> {
        parse_limit(self.value(key)?)
    }

    /// Returns all values, by the names of their keys.
    pub(crate) fn as_map(&self) -> &Map<String, Value> {
        &self.0
    }

    /// Returns an object with the keys that affect how the gateway handles a call.
    pub fn to_enforced_json(&self) -> Value {
        self.0
            .iter()
            .filter(|(name, _)| PolicyKey::from_name(name).is_none_or(PolicyKey::is_enforced))
            .map(|(name, value)| (name, value.clone()))
            .collect()
    }

    /// Sets `key`. A new key is appended, so the caller must sort the keys if their order matters.
    fn set_value(&mut self, key: PolicyKey, value: Value) {
        self.0.insert(key.name().to_owned(), value);
    }
}

impl Effects {
    /// Returns whether the server explicitly declares that `new_tool` writes, and did not declare
    /// that of `old_tool`. An absent hint is not a declaration, whatever its default is.
    ///
    /// If it does, a call that was safe to repeat on the old release is not copied to the new one
    /// for comparison.
    pub fn is_write_newly_declared(old_tool: &Value, new_tool: &Value) -> bool {
        declares_write(new_tool) && !declares_write(old_tool)
    }
}

/// Returns whether the tool's hints or its published policy explicitly state that it writes.
fn declares_write(tool: &Value) -> bool {
    let hints = &tool["annotations"];
    let is_marked_writable = hints[READ_ONLY_HINT] == false;
    let is_marked_destructive = hints[READ_ONLY_HINT] != true && hints[DESTRUCTIVE_HINT] == true;
    let published_effects = ToolPolicy::compute_effective(tool, None).effects();
    is_marked_writable || is_marked_destructive || published_effects > Some(Effects::Read)
}

fn iterate_list(list: Option<&Value>) -> impl Iterator<Item = &str> {
    list.and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

fn iterate_table(table: Option<&Value>) -> impl Iterator<Item = (&str, &str)> {
    let members = table.and_then(Value::as_object).into_iter().flatten();
    members.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)))
}

/// Returns a count, or a duration in milliseconds.
fn parse_limit(value: &Value) -> Option<u64> {
    value
        .as_u64()
        .or_else(|| parse_duration(value)?.as_millis().try_into().ok())
}

/// Builds the normal form of a list: sorted, and without duplicates.
fn build_list<'a>(items: impl Iterator<Item = &'a str>) -> Value {
    Value::from_iter(BTreeSet::from_iter(items))
}

/// Builds the normal form of a table: sorted by name. Of two equal names, the later one takes
/// precedence.
fn build_table<'a>(members: impl Iterator<Item = (impl Into<String>, &'a str)>) -> Value {
    let mut table: Map<_, _> = members
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    table.sort_keys();
    table.into()
}
