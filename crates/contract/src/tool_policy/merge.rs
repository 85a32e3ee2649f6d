//! Combines two policies of the same operation, so that no guard of either is lost.
//!
//! A renamed tool is still the same *operation*, and may have a policy under each name. A *guard*
//! is a policy key that restricts or deduplicates calls. A *binding* is a member of `bind`: an
//! argument that the gateway fills in from a caller's attribute. A *revision* is an approved
//! catalog.

use serde_json::Value;

use super::{PolicyKey, ToolPolicy, build_list, build_table};

impl ToolPolicy {
    /// Applies `other`, a policy that remains under the tool's old name. It can only make this
    /// policy stricter: its scopes are added, its limits apply if they are lower, and it supplies
    /// the keys that this one does not set.
    pub(crate) fn restrict(&self, other: Option<&Self>) -> Self {
        let Some(other) = other else {
            return self.clone();
        };

        let mut restricted = Self::overlay(Some(other), Some(self));
        restricted.set_value(
            PolicyKey::Scopes,
            build_list(self.scopes().chain(other.scopes())),
        );
        for key in PolicyKey::LIMITS {
            // `None` is less than any limit. If this policy has no limit, the condition is false,
            // and `overlay` has already taken the limit of `other`.
            if other.limit_value(key) < self.limit_value(key)
                && let Some(lower_limit) = other.value(key)
            {
                restricted.set_value(key, lower_limit.clone());
            }
        }
        restricted
    }

    /// Returns whether these guards are at least as strict as those of `other`. The two may belong
    /// to different tools, so the names of arguments and result fields are not compared.
    pub(crate) fn is_as_strict_as(&self, other: &Self) -> bool {
        let has_all_scopes = other
            .scopes()
            .all(|required| self.scopes().any(|scope| scope == required));
        let binds_all_attributes = other
            .bindings()
            .all(|(_, required)| self.bindings().any(|(_, attribute)| attribute == required));
        let has_enough_items = [PolicyKey::Redact, PolicyKey::IdempotencyArguments]
            .into_iter()
            .all(|key| self.list_items(key).count() >= other.list_items(key).count());
        let has_no_higher_limit = PolicyKey::LIMITS.into_iter().all(|key| {
            self.limit_value(key).unwrap_or(u64::MAX) <= other.limit_value(key).unwrap_or(u64::MAX)
        });
        let keeps_key_requirement =
            self.requires_idempotency_key() || !other.requires_idempotency_key();

        has_all_scopes
            && binds_all_attributes
            && has_enough_items
            && has_no_higher_limit
            && keeps_key_requirement
    }

    /// Merges a second policy of the same operation, so that the guards of both apply.
    pub fn merge_guards(&self, other: &Self) -> Self {
        let mut merged = self.restrict(Some(other));
        merged.add_redactions(other.redactions());
        merged.set_value(
            PolicyKey::Bind,
            build_table(other.bindings().chain(self.bindings())),
        );

        // The steps above can add an empty list or table. That would override a value that the
        // server publishes, which neither policy intends.
        merged
            .0
            .retain(|name, _| self.0.contains_key(name) || other.0.contains_key(name));
        Self::from_unsorted(merged.0)
    }

    /// Adds `pointers` to `redact`. If there are none, the key stays absent.
    pub(crate) fn add_redactions<'a>(&mut self, pointers: impl Iterator<Item = &'a str>) {
        let mut all_pointers: Vec<&str> = pointers.collect();
        if all_pointers.is_empty() {
            return;
        }

        all_pointers.extend(self.redactions());
        let redactions = build_list(all_pointers.into_iter());
        self.set_value(PolicyKey::Redact, redactions);
        self.0.sort_keys();
    }

    /// Replaces the value of `key` with that of `source`, if `source` has one.
    pub(crate) fn copy_value_from(&mut self, key: PolicyKey, source: &Self) {
        if let Some(value) = source.value(key) {
            self.set_value(key, value.clone());
        }
        self.0.sort_keys();
    }

    /// Adds the redactions and bindings of an old revision's policy, and takes its `effects`.
    ///
    /// The old revision may have a result field or an argument that the current one does not have,
    /// and it may have different side effects.
    pub(crate) fn merge_old_restrictions(mut self, old: &Self) -> Self {
        let redactions = build_list(self.redactions().chain(old.redactions()));
        let bindings = build_table(old.bindings().chain(self.bindings()));
        self.set_value(PolicyKey::Redact, redactions);
        self.set_value(PolicyKey::Bind, bindings);

        self.0.remove(PolicyKey::Effects.name());
        self.copy_value_from(PolicyKey::Effects, old);
        // With no tool to publish a policy, this only removes empty lists and tables.
        Self::compute_effective(&Value::Null, Some(&self))
    }
}
