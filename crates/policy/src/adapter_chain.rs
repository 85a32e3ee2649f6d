//! Translates a call from the caller's revision to the revision that the upstream has.
//!
//! A *revision* is an approved version of the catalog of the *upstream*, which is the server behind
//! the gateway. An *entry* is a tool, prompt or resource template, and its *successor* is the same
//! entry in another revision. A *guard* restricts calls, as scopes and bound arguments do.
//!
//! An *adapter* maps the calls and results of one revision to another. A chain is the sequence of
//! adapters between two revisions. Each hop enforces the guards of the revision that it enters.
//!
//! A *step* is one edit of an adapter, such as moving an argument or filling in a default. A *hop*
//! is the part of a chain between two adjacent revisions on its path.
//!
//! A *redaction* is the JSON Pointer of a result field that the gateway removes.

use std::rc::Rc;

use serde_json::Value;
use toolkeel_contract::{ResidualBreaks, ToolPolicy, tool::get_input_schema};
use toolkeel_protocol::CallParams;
use toolkeel_schema::{
    LenientValidator,
    translate::{Path, Step, find_default_at},
};

use crate::{
    authorization::{CallerPermissions, authorize_call},
    call_error::CallError,
    contract::CompiledContract,
    deprecation,
    drift_check::DriftCheck,
    drift_status::{DriftFlags, DriftStatus},
    entry::{CompiledEntry, build_input_validator},
    tool_policy::CompiledToolPolicy,
};

/// The adapters between one entry and its successor in another revision.
pub struct AdapterChain {
    hops: Vec<AdapterHop>,
    /// The steps that translate a result all the way back to the caller's revision.
    pub result_steps: Vec<Step>,
    /// The fields that the upstream's revision redacts and the caller's does not, as pointers in
    /// the caller's revision.
    pub upstream_redactions: Vec<String>,
}

/// The translation of a call by one adapter.
struct AdapterHop {
    argument_steps: Vec<Step>,
    target_revision: usize,
    /// The index of the entry in its section of the target revision.
    target_index: usize,
    residual_breaks: Option<HopBreaks>,
}

/// The breaking changes that no step of an adapter resolves, which are its *residual breaks*.
struct HopBreaks {
    status: DriftStatus,
    /// The validator of the calls that the adapter produces.
    translated_validator: LenientValidator,
}

impl AdapterChain {
    /// Returns the cached chain from `entry` to `target_revision`, or `None` if the entry has no
    /// successor in that revision.
    pub fn find_chain<'a>(
        entry: &'a CompiledEntry,
        contract: &CompiledContract,
        target_revision: usize,
    ) -> Option<&'a Rc<Self>> {
        entry.adapter_chains[target_revision]
            .get_or_init(|| Self::build_chain(entry, contract, target_revision).map(Rc::new))
            .as_ref()
    }

    fn build_chain(
        entry: &CompiledEntry,
        contract: &CompiledContract,
        target_revision: usize,
    ) -> Option<Self> {
        let history = contract.history();
        let section = entry.section;
        let mut hops = Vec::new();
        let mut result_steps = Vec::new();
        let mut current = entry;
        for hop in history.find_path(entry.revision, target_revision) {
            let translation = hop.get_translation(section, &current.name);
            let target = contract
                .get_entries(hop.to, section)
                .get(translation.target_name(&current.name))?;
            let old = history.catalog(hop.from);
            let new = history.catalog(hop.to);
            // `translated_entry` is the old definition after the adapter's steps, and `breaks` are
            // its remaining breaking differences from the new definition.
            let ResidualBreaks {
                translated_entry,
                breaks,
            } = ResidualBreaks::compute(section, old, new, &current.name, translation)?.ok()?;
            let residual_breaks = (!breaks.is_empty()).then(|| HopBreaks {
                status: DriftStatus::from_residual_breaks(
                    &breaks,
                    &translated_entry,
                    target.definition(),
                ),
                translated_validator: build_input_validator(
                    section,
                    &translated_entry,
                    &contract.source.filter,
                ),
            });

            hops.push(AdapterHop {
                argument_steps: translation.argument_steps.clone(),
                target_revision: hop.to,
                target_index: target.index,
                residual_breaks,
            });
            // A result passes through the hops in reverse order.
            result_steps.splice(..0, translation.result_steps.iter().cloned());
            current = target;
        }

        let mut upstream_redactions =
            ToolPolicy::translate_pointers(&current.policy.redactions, &result_steps);
        upstream_redactions.retain(|pointer| !entry.policy.redactions.contains(pointer));
        Some(Self {
            hops,
            result_steps,
            upstream_redactions,
        })
    }

    /// Rewrites `params`, which are written for `check.entry`, and returns the entry at the end of
    /// the chain. It adds the flags of the residual breaks to `flags`.
    pub fn translate_request<'a>(
        &self,
        contract: &'a CompiledContract,
        caller: &CallerPermissions<'_>,
        check: DriftCheck<'a>,
        params: &mut CallParams,
        flags: &mut DriftFlags,
    ) -> Result<&'a CompiledEntry, CallError> {
        let mut source = check.entry;
        for hop in &self.hops {
            let target =
                &*contract.get_entries(hop.target_revision, source.section)[hop.target_index];
            hop.apply_steps(target, check.keeps_defaults, params);
            if target.name != source.name {
                params.set_name(&target.name);
                deprecation::check_renamed_tool(target)?;
            }
            deprecation::check_translated_arguments(
                target,
                &hop.argument_steps,
                params.arguments(),
            )?;
            // Bound arguments that the steps have translated keep their values, which a step may
            // have converted. All others are filled in for the target revision.
            authorize_call(
                caller,
                target,
                params,
                &list_prefilled_arguments(&hop.argument_steps, &source.policy, &target.policy),
            )?;

            if let Some(breaks) = &hop.residual_breaks {
                let hop_check = DriftCheck {
                    entry: source,
                    is_approved_change: true,
                    ..check
                };
                let drift =
                    hop_check.check_call(&breaks.status, &breaks.translated_validator, params)?;
                flags.merge(drift.flags);
            }
            source = target;
        }
        Ok(source)
    }
}

impl AdapterHop {
    /// Applies the argument steps to `params`. Unless `keeps_defaults` is set, it skips the steps
    /// that would override a default of `target`.
    fn apply_steps(&self, target: &CompiledEntry, keeps_defaults: bool, params: &mut CallParams) {
        let steps = &self.argument_steps;
        if steps.is_empty() {
            return;
        }
        let arguments = params.arguments_mut();
        for (index, step) in steps.iter().enumerate() {
            if keeps_defaults || !overrides_default(step, &steps[index + 1..], target) {
                step.apply(arguments);
            }
        }
    }
}

/// Applies each of an adapter's `steps` to `value`, which is a call's arguments or a result's
/// structured content.
pub fn apply_adapter_steps(steps: &[Step], value: &mut Value) {
    for step in steps {
        step.apply(value);
    }
}

/// Lists the bound arguments of `target` that `argument_steps` produce from an argument that
/// `source` binds to the same attribute. A *bound* argument is one that the gateway fills in from
/// an attribute of the caller, such as its tenant.
pub fn list_prefilled_arguments<'a>(
    argument_steps: &[Step],
    source: &CompiledToolPolicy,
    target: &'a CompiledToolPolicy,
) -> Vec<&'a str> {
    let to_path = |argument: &str| Path::default().child(argument);
    let mut prefilled_arguments = Vec::new();
    for new_binding in &target.bindings {
        let is_prefilled = source.bindings.iter().any(|old_binding| {
            old_binding.attribute == new_binding.attribute
                && Step::map_path_forward(argument_steps, &to_path(&old_binding.argument))
                    == Some(to_path(&new_binding.argument))
        });
        if is_prefilled {
            prefilled_arguments.push(new_binding.argument.as_str());
        }
    }
    prefilled_arguments
}

/// Whether `step` fills in an argument for which `target` has a default of its own.
fn overrides_default(step: &Step, later_steps: &[Step], target: &CompiledEntry) -> bool {
    let Step::Default { path, .. } = step else {
        return false;
    };
    Step::map_path_forward(later_steps, path)
        .is_some_and(|path| find_default_at(get_input_schema(target.definition()), &path).is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use toolkeel_contract::Section;

    use super::*;
    use crate::test_support::{TestCaller, build_contract, build_tool, remove_member};

    /// Builds two revisions, in the second of which `search` is `find` and `query` is `text`.
    fn build_renamed_contract(translation: Option<&Value>) -> CompiledContract {
        let mut renamed = remove_member(build_tool(), "/inputSchema/properties", "query");
        renamed["name"] = json!("find");
        renamed["inputSchema"]["properties"]["text"] = json!({"type": "string"});
        CompiledContract::new(
            build_contract(&[build_tool(), renamed], &json!({}), translation).into(),
        )
    }

    #[test]
    fn chain_renames_the_tool_and_moves_its_argument() {
        let translation = json!({
            "rename": "find",
            "arguments": [{"move": "/query", "to": "/text"}],
        });
        let contract = build_renamed_contract(Some(&translation));
        let entry = &contract.get_entries(0, Section::Tools)["search"];
        let check = DriftCheck {
            entry,
            is_task: false,
            is_approved_change: false,
            keeps_defaults: true,
        };
        let mut params = CallParams::new("search", json!({"query": "tea"}));

        // The revision with index 0 has `search`, and the one with index 1 has `find`.
        let chain = AdapterChain::find_chain(entry, &contract, 1).unwrap();
        let target = chain
            .translate_request(
                &contract,
                &TestCaller::default().as_permissions(),
                check,
                &mut params,
                &mut DriftFlags::default(),
            )
            .unwrap();

        assert_eq!(target.revision, 1);
        assert_eq!(
            params.into_value(),
            json!({"name": "find", "arguments": {"text": "tea"}})
        );
    }

    #[test]
    fn renamed_tool_without_an_adapter_has_no_chain() {
        let contract = build_renamed_contract(None);
        let entry = &contract.get_entries(0, Section::Tools)["search"];
        assert!(AdapterChain::find_chain(entry, &contract, 1).is_none());
    }
}
