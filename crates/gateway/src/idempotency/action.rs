//! Decides whether a keyed call repeats the call of a stored idempotency record.
//!
//! An *action* is what a call does, independent of the revision in which it is written. The gateway
//! that wrote the record may have had another lock, and the revision of its call may since have
//! been retired. Two calls can therefore be incomparable, and the caller is then not told to change
//! its key.
//!
//! A *revision* is an approved version of the server's catalog, the *lock* lists the revisions, and
//! *adapters* translate calls between them. An *operation* is a name for what a tool does that
//! survives a rename. A key is unique only within one operation and one tenant.
//!
//! A *step* is one edit of an adapter, such as moving an argument. A *dry-run switch* is an
//! argument that asks for a preview: `dry_run` and `validate_only` are explicit ones, whereas
//! `preview` and `simulate` can also request a real effect.
//!
//! A *consumer* is a named caller. A *bound* argument is one that the gateway fills in from an
//! attribute of the caller, such as its tenant.

use std::collections::BTreeSet;

use serde_json::{Map, Value};
use toolkeel_contract::{Digest, Section, Translation, tool::get_input_schema};
use toolkeel_policy::{CompiledContract, CompiledEntry, counterparts::get_counterparts};
use toolkeel_rollout::{is_dry_run_switch, is_explicit_dry_run_switch};
use toolkeel_schema::{
    is_same_value, to_canonical_json,
    translate::{Path, Step, declares_path},
    unescape_pointer,
};
use toolkeel_store::{IdempotentRequest, StoredCall};

use super::keys::{extract_key, extract_key_without_enums};

/// A keyed call, in each form that a revision of the lock has for it.
pub(super) struct Action<'a> {
    contract: &'a CompiledContract,
    entry: &'a CompiledEntry,
    /// The first form is that of the call's own revision.
    forms: Vec<ActionForm<'a>>,
}

/// An action, with the tool name and the arguments of one revision.
struct ActionForm<'a> {
    entry: &'a CompiledEntry,
    /// The normalized arguments, with the defaults filled in.
    arguments: Value,
}

/// How the call of a stored record relates to the current call.
#[derive(Debug, PartialEq)]
pub(super) enum Relation {
    /// The current call is a duplicate.
    SameAction,
    /// The same action, from another consumer that shares no tenant with this one.
    OtherCaller,
    /// Another action of the same operation, under the same key.
    Conflict,
    /// It may be the same action, under names that this gateway cannot translate.
    Incomparable,
    /// Another operation, or another key.
    Unrelated,
}

/// Whether a call asks only for a preview.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DryRun {
    /// The call sets no dry-run argument.
    No,
    /// The argument may have another meaning, or may not reach the server in every revision.
    Probable,
    /// Every revision receives an explicit dry-run argument.
    Certain,
}

/// A stored call, translated towards the current call's revision as far as the adapters lead.
struct TranslatedCall {
    call: StoredCall,
    /// The index of the first revision of the lock that the translation reached, if any.
    source_revision: Option<usize>,
}

fn fill_defaults(entry: &CompiledEntry, mut arguments: Value) -> Value {
    for applied in entry
        .input_validator()
        .list_applied_defaults(&arguments.clone())
    {
        if let Some((parent_pointer, name)) = applied.pointer.rsplit_once('/')
            && let Some(Value::Object(members)) = arguments.pointer_mut(parent_pointer)
        {
            members.insert(unescape_pointer(name), applied.default.clone());
        }
    }
    arguments
}

/// Fills in the defaults and removes the empty members, so that equal actions have equal values.
fn normalize_arguments(entry: &CompiledEntry, arguments: Value) -> Value {
    let mut arguments = fill_defaults(entry, arguments);
    if let Value::Object(members) = &mut arguments {
        members
            .retain(|_, value| !value.is_null() && !value.as_object().is_some_and(Map::is_empty));
    }
    arguments
}

fn apply_steps(steps: &[Step], mut arguments: Value) -> Value {
    for step in steps {
        step.apply(&mut arguments);
    }
    arguments
}

fn apply_translation(translation: &Translation, mut call: StoredCall) -> StoredCall {
    call.arguments = apply_steps(&translation.argument_steps, call.arguments);
    call.tool = translation.target_name(&call.tool).to_owned();
    call
}

/// Whether `left` and `right` have different values at a path that both have.
fn has_contradiction(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Object(left), Value::Object(right)) => left.iter().any(|(key, member)| {
            right
                .get(key)
                .is_some_and(|other| has_contradiction(member, other))
        }),
        _ => !is_same_value(left, right),
    }
}

/// Whether the caller sent the same arguments in the `current` and the `stored` call.
///
/// The gateway adds the bound arguments under names that differ by revision, so only their values
/// are compared.
fn is_same_request(entry: &CompiledEntry, current: &Value, stored: &Value) -> bool {
    let (Value::Object(current), Value::Object(stored)) = (current, stored) else {
        return is_same_value(current, stored);
    };
    let is_sent_by_caller = |name: &str| current.contains_key(name) && !entry.policy.is_bound(name);
    let list_added_values = |arguments: &Map<String, Value>| {
        let added = arguments
            .iter()
            .filter(|(name, _)| !is_sent_by_caller(name));
        let mut values: Vec<_> = added.map(|(_, value)| to_canonical_json(value)).collect();
        values.sort();
        values
    };
    let has_same_sent_values = current
        .iter()
        .filter(|(name, _)| is_sent_by_caller(name))
        .all(|(name, value)| {
            stored
                .get(name)
                .is_some_and(|other| is_same_value(value, other))
        });
    has_same_sent_values && list_added_values(current) == list_added_values(stored)
}

impl ActionForm<'_> {
    /// Whether an argument whose name satisfies `is_switch` is `true`, and asks for a preview.
    fn has_enabled_switch(&self, is_switch: fn(&str) -> bool) -> bool {
        let schema = get_input_schema(self.entry.definition());
        // A server ignores an argument that it does not declare.
        let is_declared = |name| declares_path(schema, &Path::default().child(name));
        // A `preview` that is on by default is a feature of the real call, such as a link preview.
        let is_feature = |name: &str| {
            !is_explicit_dry_run_switch(name) && schema["properties"][name]["default"] == true
        };
        let mut members = self.arguments.as_object().into_iter().flatten();
        members.any(|(name, value)| {
            *value == true && is_switch(name) && is_declared(name) && !is_feature(name)
        })
    }
}

impl<'a> Action<'a> {
    /// Translates the call of `entry` with `arguments` into every revision of `contract`.
    pub fn new(
        contract: &'a CompiledContract,
        entry: &'a CompiledEntry,
        arguments: &Value,
    ) -> Self {
        let filled_arguments = fill_defaults(entry, arguments.clone());
        let mut forms = Vec::new();
        // A counterpart is the same tool in one revision, starting with the call's own.
        for counterpart in get_counterparts(entry) {
            let tools = contract.get_entries(counterpart.revision, Section::Tools);
            if let Some(tool) = tools.get(counterpart.tool_name.as_str()) {
                let arguments = apply_steps(&counterpart.argument_steps, filled_arguments.clone());
                forms.push(ActionForm {
                    entry: tool,
                    arguments: normalize_arguments(tool, arguments),
                });
            }
        }
        Self {
            contract,
            entry,
            forms,
        }
    }

    /// Returns the call in the newest revision that has its tool.
    pub fn to_newest_call(&self) -> StoredCall {
        let Some(form) = self.forms.iter().max_by_key(|form| form.entry.revision) else {
            return StoredCall::default();
        };
        let revision = &self.contract.history().revisions()[form.entry.revision];
        StoredCall {
            revision: revision.digests.surface.to_string(),
            tool: form.entry.name.to_string(),
            arguments: form.arguments.clone(),
        }
    }

    /// Returns the digest of the arguments in each form.
    pub fn compute_digests(&self) -> BTreeSet<String> {
        self.forms
            .iter()
            .map(|form| Digest::from_json(&form.arguments).to_string())
            .collect()
    }

    /// Returns every name that the tool has or had.
    pub fn list_tool_names(&self) -> BTreeSet<String> {
        let locked_names = self.forms.iter().map(|form| form.entry.name.to_string());
        locked_names
            .chain(self.entry.original_names().tool_names.iter().cloned())
            .collect()
    }

    /// Returns the key in each form, because an adapter may convert the values that form it.
    pub fn iter_argument_keys(&self) -> impl Iterator<Item = String> {
        // Keys with different numbers of parts do not identify the same calls, so such forms are
        // skipped. The key without its enum values still matches after one of them is renamed.
        let part_count = self.entry.original_names().key_arguments.len();
        let key_without_enums = self
            .forms
            .first()
            .and_then(|form| extract_key_without_enums(form.entry, &form.arguments));
        self.forms
            .iter()
            .filter(move |form| form.entry.original_names().key_arguments.len() == part_count)
            .filter_map(|form| extract_key(form.entry, &form.arguments))
            .chain(key_without_enums)
    }

    /// Determines whether the call asks only for a preview.
    pub fn classify_dry_run(&self) -> DryRun {
        if !self
            .forms
            .first()
            .is_some_and(|form| form.has_enabled_switch(is_dry_run_switch))
        {
            DryRun::No
        } else if self
            .forms
            .iter()
            .all(|form| form.has_enabled_switch(is_explicit_dry_run_switch))
        {
            DryRun::Certain
        } else {
            DryRun::Probable
        }
    }

    fn translate_stored_call(&self, stored: &StoredCall) -> TranslatedCall {
        let history = self.contract.history();
        let adapters = &self.contract.source.adapters;
        let mut call = stored.clone();
        let mut digest = call.revision.parse().ok();
        // The adapters of retired revisions lead into the lock. They could form a cycle, so the
        // number of hops is bounded.
        for _ in 0..=adapters.len() {
            if let Some(revision) = digest.and_then(|digest| history.find_by_digest(digest)) {
                if let Some(tool) = self
                    .contract
                    .get_entries(revision, Section::Tools)
                    .get(call.tool.as_str())
                {
                    call.arguments = fill_defaults(tool, call.arguments);
                }
                let translation =
                    history.compose_translation(revision, self.entry.revision, &call.tool);
                return TranslatedCall {
                    call: apply_translation(&translation, call),
                    source_revision: Some(revision),
                };
            }
            let Some(adapter) = adapters.iter().find(|adapter| Some(adapter.from) == digest) else {
                break;
            };
            call = apply_translation(adapter.get_translation(&call.tool), call);
            digest = Some(adapter.to);
        }
        TranslatedCall {
            call,
            source_revision: None,
        }
    }

    /// Whether one catalog lists both the stored call's tool and this one, which proves that they
    /// are two tools.
    fn are_listed_together(&self, stored: &IdempotentRequest, translated: &TranslatedCall) -> bool {
        let history = self.contract.history();
        let CompiledEntry { revision, name, .. } = self.entry;
        let has_tool = |index: usize, name: &str| {
            history
                .catalog(index)
                .entries(Section::Tools)
                .contains_key(name)
        };
        if has_tool(*revision, &translated.call.tool) {
            return true;
        }
        match translated.source_revision {
            Some(source_revision) => {
                let translation = history.compose_translation(*revision, source_revision, name);
                has_tool(source_revision, translation.target_name(name))
            }
            None => stored
                .tool_names
                .iter()
                .any(|stored_name| has_tool(*revision, stored_name)),
        }
    }

    /// Compares this action, whose record would be `current`, with the `stored` record.
    ///
    /// `operation_names` are all the names that this action's operation has had.
    pub fn relate_to_stored(
        &self,
        current: &IdempotentRequest,
        stored: &IdempotentRequest,
        operation_names: &[String],
    ) -> Relation {
        let translated = self.translate_stored_call(&stored.original_call);
        let is_from_locked_revision = translated.source_revision.is_some();
        // The tenant is part of every lookup, so records of other tenants never get here.
        let is_same_caller = current.tenant.is_some() || current.consumer == stored.consumer;
        let shares_name = current.tool_names.contains(&translated.call.tool)
            || !current.tool_names.is_disjoint(&stored.tool_names);
        // If the stored call cannot be translated into the lock, a shared name is the only
        // evidence.
        let is_same_tool =
            translated.call.tool == *self.entry.name || (!is_from_locked_revision && shares_name);
        if !is_same_tool {
            // The same caller may be repeating its call after a rename that no adapter records, so
            // its record is unrelated only if the two tools are provably distinct.
            let is_other_operation = !operation_names.contains(&stored.operation)
                && (!is_same_caller || self.are_listed_together(stored, &translated));
            return if is_other_operation {
                Relation::Unrelated
            } else {
                Relation::Incomparable
            };
        }

        let Some(ActionForm {
            arguments: current_arguments,
            ..
        }) = self.forms.first()
        else {
            return Relation::Incomparable;
        };
        // A record has the call as it was sent, and as its gateway translated it to the newest
        // revision. This gateway may be able to translate only one of them.
        let stored_forms = [
            translated.call.arguments,
            self.translate_stored_call(&stored.normalized_call)
                .call
                .arguments,
        ];
        let matches_current = |form: &Value| {
            is_same_value(
                &normalize_arguments(self.entry, form.clone()),
                current_arguments,
            )
        };
        // Identical requests are one action, even if a default has changed between them.
        let is_same_action = is_same_request(
            self.entry,
            &current.original_call.arguments,
            &stored.original_call.arguments,
        ) || stored_forms.iter().any(matches_current)
            || shares_digest(current, stored);
        if is_same_action {
            return if is_same_caller {
                Relation::SameAction
            } else {
                Relation::OtherCaller
            };
        }

        // A stored call that is invalid in this revision has a form that no known adapter
        // translates, so it proves no difference.
        let validator = self.entry.input_validator();
        let is_provably_different = |form: &&Value| {
            let (_, unknown_property) = validator.collect_usage(form);
            let is_valid = unknown_property.is_none() && validator.validate(form).is_ok();
            is_valid && (is_from_locked_revision || has_contradiction(form, current_arguments))
        };
        let Some(stored_form) = stored_forms.iter().find(is_provably_different) else {
            return Relation::Incomparable;
        };
        let has_same_key = stored.idempotency_key == current.idempotency_key
            || extract_key(self.entry, stored_form) == current.idempotency_key;
        if has_same_key {
            Relation::Conflict
        } else {
            Relation::Unrelated
        }
    }
}

/// Whether the two calls have the same normalized arguments in any revision.
fn shares_digest(current: &IdempotentRequest, stored: &IdempotentRequest) -> bool {
    let current_digests = &current.normalized_call_digests;
    current_digests.contains(&Digest::from_json(&stored.normalized_call.arguments).to_string())
        || !current_digests.is_disjoint(&stored.normalized_call_digests)
}

#[cfg(test)]
mod tests;
