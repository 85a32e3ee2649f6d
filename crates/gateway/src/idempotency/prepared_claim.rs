//! Builds the idempotency record of a call, with the ids and digests under which it is found.
//!
//! These values are persisted, and other gateways compute them too, so they must never change.
//!
//! A *claim* is the write that reserves an idempotency key, and a *receipt* is the record that it
//! creates. An *operation* is a name for what a tool does that survives a rename. An *action* is
//! the call as written in each *revision* (approved version) of the server's catalog.
//!
//! A *dry run* is a call that asks only for a preview. It is *certain* with an argument such as
//! `dry_run`, and *probable* with one such as `preview`, which may have a real effect.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use serde_json::{Value, json};
use toolkeel_contract::{Digest, Section, ToolPolicy};
use toolkeel_policy::{CallError, CompiledEntry};
use toolkeel_protocol::CallParams;
use toolkeel_store::{IdempotentRequest, LookupDigest, ReceiptAttempt, ReceiptClaim, StoredCall};

use super::{
    action::{Action, DryRun},
    keys::CallKeys,
};
use crate::session::RequestContext;

const RECEIPT_ID_DIGITS: usize = 32;

/// A claim that is ready to be written, with what is needed to evaluate a record that already holds
/// its key.
pub(super) struct PreparedClaim<'a> {
    /// The ids of the record and of this attempt.
    pub attempt: ReceiptAttempt,
    /// The record to store.
    pub claim: ReceiptClaim,
    /// The call in every revision, with secrets masked.
    pub action: Action<'a>,
    /// The current name of the tool's operation, followed by its other names.
    pub operation_names: &'a [String],
}

/// The server, tenant and operation within which a key is unique.
struct KeyNamespace<'a> {
    server: &'a str,
    tenant: Option<&'a str>,
    operation_names: &'a [String],
}

/// The id of a keyed record, and the other ways in which a record for the same call is found.
#[derive(Default)]
struct RecordIndex {
    receipt_id: Option<String>,
    /// A record under one of these digests holds the key.
    lookups: BTreeSet<LookupDigest>,
    /// Later claims find this record under these digests too.
    extra_lookups: Vec<LookupDigest>,
    /// The ids that a record for the key would have under other operation names or keys.
    aliases: Vec<String>,
}

fn compute_receipt_id(identity: &Value) -> String {
    Digest::from_json(identity)
        .to_string()
        .trim_prefix("sha256:")[..RECEIPT_ID_DIGITS]
        .to_owned()
}

/// Lists the tool's configured operation, its default operation, and those of other revisions.
fn list_operation_names(entry: &CompiledEntry) -> Vec<String> {
    let get_operation = |policy: &ToolPolicy| policy.operation().map(String::from);
    let mut names = IndexSet::new();
    names.extend(get_operation(&entry.policy.source));
    names.insert(format!(
        "{}/{}",
        entry.contract.server_name,
        entry.original_names().original_tool_name
    ));

    let history = &entry.contract.history;
    for revision in 0..history.revisions().len() {
        let catalog = history.catalog(revision);
        let translation = history.compose_translation(entry.revision, revision, &entry.name);
        let tool_name = translation.target_name(&entry.name);
        if let Some(tool) = catalog.entries(Section::Tools).get(tool_name) {
            names.extend(get_operation(&ToolPolicy::compute_effective(
                tool,
                catalog.declared_policy(tool_name),
            )));
        }
    }
    names.into_iter().collect()
}

impl KeyNamespace<'_> {
    fn current_operation(&self) -> &str {
        self.operation_names.first().map_or("", String::as_str)
    }

    fn compute_lookup(&self, key: &str) -> LookupDigest {
        LookupDigest::new(self.server, self.tenant, key)
    }

    fn compute_id(&self, operation: &str, key: &str) -> String {
        compute_receipt_id(&json!([self.tenant, operation, key]))
    }

    /// Indexes the record of `action` under `key`, which is one of `keys`. `action_digests` are the
    /// digests of `action`.
    fn build_index(
        &self,
        key: &str,
        keys: &CallKeys,
        dry_run: DryRun,
        action: &Action<'_>,
        action_digests: &BTreeSet<String>,
    ) -> RecordIndex {
        // A probable dry run is stored under a separate key: it cannot block the real call, and it
        // still runs only once.
        let is_separate = dry_run == DryRun::Probable;
        let stored_key = if is_separate {
            &format!("{key} (dry run)")
        } else {
            key
        };
        // The current operation is skipped if its id for `key` is already the record's own id.
        let alias_operations = self.operation_names.iter().skip(usize::from(!is_separate));
        let mut index = RecordIndex {
            receipt_id: Some(self.compute_id(self.current_operation(), stored_key)),
            lookups: BTreeSet::from([self.compute_lookup(stored_key)]),
            extra_lookups: Vec::new(),
            aliases: alias_operations
                .map(|operation| self.compute_id(operation, key))
                .collect(),
        };
        if keys.from_arguments.is_none() {
            return index;
        }

        // A gateway with another configuration may have formed the key from other arguments, or
        // may have used the `_meta` key.
        index.lookups.extend(
            action_digests
                .iter()
                .map(|digest| self.compute_lookup(digest)),
        );
        if dry_run == DryRun::No {
            index.lookups.extend(
                action
                    .iter_argument_keys()
                    .map(|key| self.compute_lookup(&key)),
            );
            if let Some(meta_key) = &keys.from_meta {
                index.extra_lookups.push(self.compute_lookup(meta_key));
                index.aliases.extend(
                    self.operation_names
                        .iter()
                        .map(|operation| self.compute_id(operation, meta_key)),
                );
            }
        }
        index
    }
}

impl<'a> PreparedClaim<'a> {
    /// Builds the claim for the call in `params`, or returns `None` if the call needs no record.
    pub fn for_call(
        request: &'a RequestContext,
        entry: &'a CompiledEntry,
        params: &CallParams,
    ) -> Result<Option<Self>, CallError> {
        let keys = CallKeys::from_params(entry, params)?;
        let rollout_id = request
            .rollout_role
            .as_candidate()
            .map(|rollout| rollout.id.clone());
        // A write to a rollout's candidate (the server's next release) gets a record even without a
        // key, because the rollout lists all such writes.
        if keys.is_empty() && rollout_id.is_none() {
            return Ok(None);
        }

        let context = request.gateway_context();
        let contract = &request.revisions.contract;
        let sent_arguments = params.arguments();
        let mut masked_arguments = sent_arguments.clone();
        context.secrets.mask_json(&mut masked_arguments);
        let action = Action::new(contract, entry, &masked_arguments);
        // Masking can make two different actions equal, so lookups use the arguments that were
        // sent.
        let unmasked_action = (masked_arguments != *sent_arguments)
            .then(|| Action::new(contract, entry, sent_arguments));
        let sent_action = unmasked_action.as_ref().unwrap_or(&action);
        let mut action_digests = sent_action.compute_digests();

        let dry_run = action.classify_dry_run();
        // A certain dry run has no effect to deduplicate, and must not use up the real call's key.
        let key = match dry_run {
            DryRun::No | DryRun::Probable => {
                keys.from_arguments.as_deref().or(keys.from_meta.as_deref())
            }
            DryRun::Certain if rollout_id.is_none() => return Ok(None),
            DryRun::Certain => None,
        };
        let namespace = KeyNamespace {
            server: request.policy().server_name(),
            tenant: request
                .session
                .consumer
                .permissions
                .attributes
                .get("tenant")
                .map(String::as_str),
            operation_names: entry
                .operation_names
                .get_or_init(|| list_operation_names(entry)),
        };
        let index = key.map_or_else(RecordIndex::default, |key| {
            namespace.build_index(key, &keys, dry_run, sent_action, &action_digests)
        });
        if unmasked_action.is_some() {
            // Stored arguments are masked, so the digests of the masked call are compared too.
            action_digests.extend(action.compute_digests());
        }

        let stored_request = IdempotentRequest {
            operation: namespace.current_operation().to_owned(),
            tenant: namespace.tenant.map(String::from),
            consumer: context
                .secrets
                .mask(&request.session.client().caller.consumer)
                .into_owned(),
            idempotency_key: key.map(|key| context.secrets.mask(key).into_owned()),
            original_call: StoredCall {
                revision: request.policy().digests.surface.to_string(),
                tool: entry.name.to_string(),
                arguments: masked_arguments,
            },
            normalized_call: action.to_newest_call(),
            normalized_call_digests: action_digests,
            tool_names: action.list_tool_names(),
        };
        let attempt_id = format!(
            "{}-{}",
            context.instance_id,
            context.idempotency_writer.next_attempt_number()
        );
        // A record without a key gets a unique id from its attempt.
        let receipt_id = index
            .receipt_id
            .unwrap_or_else(|| compute_receipt_id(&json!(attempt_id)));
        let claim = ReceiptClaim {
            server: namespace.server.to_owned(),
            rollout_id,
            request: stored_request,
            aliases: index.aliases,
            lookups: index.lookups.into_iter().collect(),
            extra_lookups: index.extra_lookups,
            unrelated_receipts: Vec::new(),
            resumes_suspended_call: false,
        };
        Ok(Some(Self {
            attempt: ReceiptAttempt {
                receipt_id,
                id: attempt_id,
            },
            claim,
            action,
            operation_names: namespace.operation_names,
        }))
    }
}

#[cfg(test)]
mod tests {
    use toolkeel_policy::test_support::compile_tool;

    use super::*;

    #[test]
    fn receipt_id_is_the_digest_prefix_of_tenant_operation_and_key() {
        let namespace = KeyNamespace {
            server: "crm",
            tenant: Some("acme"),
            operation_names: &[],
        };
        assert_eq!(
            // The id is the first 32 hex digits of the SHA-256 of `["acme","crm/search","key"]`.
            namespace.compute_id("crm/search", "key"),
            "36cd42f3822f608c02913f6024e5de8c"
        );
    }

    #[test]
    fn configured_operation_precedes_the_default_name() {
        let entry = compile_tool(&json!({"operation": "lookup"}));
        assert_eq!(list_operation_names(&entry), ["lookup", "crm/search"]);
    }
}
