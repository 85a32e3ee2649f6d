//! The tool policy in a typed form, so that a call does not look up its keys by name.
//!
//! A *tool policy* holds what JSON Schema cannot express, such as scopes and limits. The
//! *effective* policy combines the one in `toolkeel.toml` with the one that the server publishes. A
//! *revision* is an approved version of the server's catalog.

use std::time::Duration;

use toolkeel_contract::{Effects, PolicyKey, ToolPolicy};

/// An argument that the gateway hides from the model and fills in itself.
pub struct Binding {
    /// The name of the top-level argument.
    pub argument: String,
    /// The name of the caller's attribute that supplies the value.
    pub attribute: String,
}

/// The effective policy of one tool in one revision.
pub struct CompiledToolPolicy {
    /// The policy from which the other fields are compiled.
    pub source: ToolPolicy,
    /// The scopes that a caller needs, all of them.
    pub scopes: Vec<String>,
    /// The JSON Pointers of the result fields to remove.
    pub redactions: Vec<String>,
    /// The bound arguments.
    pub bindings: Vec<Binding>,
    /// The maximum number of rows in a result.
    pub max_rows: Option<u64>,
    /// The maximum size of a result.
    pub max_bytes: Option<u64>,
    /// The maximum duration of a call.
    pub timeout: Option<Duration>,
    /// Whether the gateway may resend a call, or send a copy to a rollout's candidate server. Only
    /// `effects = "read"` in the current `toolkeel.toml` permits it, because a server's own hints
    /// are often wrong.
    pub is_retry_safe: bool,
    /// Whether `idempotency_arguments` derives an idempotency key from the arguments.
    pub has_key_arguments: bool,
    /// Whether a call without an idempotency key is rejected.
    pub requires_idempotency_key: bool,
}

impl CompiledToolPolicy {
    /// Compiles the `effective` policy. `configured` is the tool's table in `toolkeel.toml`.
    pub fn new(effective: ToolPolicy, configured: Option<&ToolPolicy>) -> Self {
        let bindings = effective
            .bindings()
            .map(|(argument, attribute)| Binding {
                argument: argument.to_owned(),
                attribute: attribute.to_owned(),
            })
            .collect();
        let is_retry_safe = configured.and_then(ToolPolicy::effects) == Some(Effects::Read)
            && effective
                .effects()
                .is_none_or(|effects| effects == Effects::Read);
        Self {
            scopes: effective.scopes().map(String::from).collect(),
            redactions: effective.redactions().map(String::from).collect(),
            bindings,
            max_rows: effective.max_rows(),
            max_bytes: effective.max_bytes(),
            timeout: effective.timeout(),
            is_retry_safe,
            has_key_arguments: effective.value(PolicyKey::IdempotencyArguments).is_some(),
            requires_idempotency_key: effective.requires_idempotency_key(),
            source: effective,
        }
    }

    /// Whether the gateway fills in the top-level argument named `argument`.
    pub fn is_bound(&self, argument: &str) -> bool {
        self.bindings
            .iter()
            .any(|binding| binding.argument == argument)
    }

    /// Whether any result field must be removed.
    pub fn has_redactions(&self) -> bool {
        !self.redactions.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::parse_policy;

    #[test]
    fn is_bound_matches_the_argument_and_not_the_attribute() {
        let policy =
            CompiledToolPolicy::new(parse_policy(&json!({"bind": {"org": "tenant"}})), None);
        assert!(policy.is_bound("org"));
        assert!(!policy.is_bound("tenant"));
    }

    #[test]
    fn retry_is_safe_only_if_configured_and_effective_policies_are_read_only() {
        let read = parse_policy(&json!({"effects": "read"}));
        let write = parse_policy(&json!({"effects": "write"}));
        assert!(CompiledToolPolicy::new(read.clone(), Some(&read)).is_retry_safe);
        assert!(!CompiledToolPolicy::new(read.clone(), None).is_retry_safe);
        assert!(!CompiledToolPolicy::new(write, Some(&read)).is_retry_safe);
    }
}
