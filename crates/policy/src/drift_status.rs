//! What the findings of a diff mean for calls to one entry.
//!
//! An *entry* is a tool, prompt or resource template of the *upstream*, which is the server behind
//! the gateway. The *lock* records its approved catalogs, which are called *revisions*. A *finding*
//! is one reported change, and a *break* is a breaking one.
//!
//! *Drift* is a difference between the live catalog and the lock. A changed entry starts as
//! [`DriftStatus::Changed`], and each of its findings can make the status stricter.
//!
//! A *notice* is a warning that the gateway appends to a result. A *quarantine* rejects every call
//! until an operator has reviewed the change.
//!
//! A *suspicious* change needs a review, because its effect cannot be decided automatically.
//! *Poisoning* is a prompt injection in an entry's text. An *adapter* translates calls between two
//! revisions, and a *task* is a call whose result is fetched later.

use std::cell::OnceCell;

use serde_json::Value;
use toolkeel_contract::{
    ChangeClass, Finding, RuleCategory,
    rules::{Rule, catalog, effects, request, response, tool_policy},
    tool,
};
use toolkeel_schema::{LenientValidator, unescape_pointer};

use crate::headers::{HeaderArgument, list_header_arguments};

/// The drift state of one entry. An unchanged entry has no status.
pub enum DriftStatus {
    /// The entry has changed, and each call is checked against the change.
    Changed(Box<ToolDrift>),
    /// The change affects every call.
    Broken,
    /// The entry's text has new signs of a prompt injection, or its side effects have escalated.
    Quarantined,
    /// An item of `exclude_tools` matches no tool, and may have been meant for this one.
    PossiblyExcluded,
    /// The upstream no longer has the entry.
    Removed,
}

/// A change to one entry that may affect only some calls.
#[derive(Default)]
pub struct ToolDrift {
    /// The entry as the upstream has it.
    pub(crate) live_definition: Value,
    /// The validator of the live input schema, built on first use.
    pub(crate) live_input_validator: OnceCell<LenientValidator>,
    /// The header arguments of the live entry.
    pub header_arguments: Vec<HeaderArgument>,
    /// What the change means for results.
    pub flags: DriftFlags,
    /// Whether the input schema has a breaking change.
    pub(crate) breaks_calls: bool,
    /// The paths of arguments that were removed or renamed.
    pub(crate) removed_arguments: Vec<String>,
    /// The paths of arguments whose default has changed.
    pub(crate) changed_defaults: Vec<String>,
    /// The paths of result fields that were removed, and may have reappeared under another name.
    pub(crate) removed_result_fields: Vec<String>,
    /// Whether a call must, or must not, be a task. It is `None` if task support has not narrowed.
    pub(crate) must_be_task: Option<bool>,
}

/// What a change means for a result, which for a task arrives long after the call.
#[derive(Clone, Copy, Default)]
pub struct DriftFlags {
    /// Whether the result gets a notice that the tool has changed.
    pub is_suspicious: bool,
    /// Whether an invalid result is reported as `CONTRACT_DRIFT`, and not as `INVALID_RESULT`.
    pub breaks_results: bool,
}

impl DriftFlags {
    /// Sets each flag that is set in `other`.
    pub fn merge(&mut self, other: Self) {
        self.is_suspicious |= other.is_suspicious;
        self.breaks_results |= other.breaks_results;
    }
}

fn matches_any_rule(finding: &Finding, rules: &[&Rule]) -> bool {
    rules.iter().any(|rule| rule.id == finding.rule.id)
}

fn requires_quarantine(finding: &Finding) -> bool {
    let escalation_rules = [
        &effects::TOOL_NOW_WRITES,
        &effects::HINT_ESCALATED,
        &tool_policy::EFFECTS_ESCALATED,
    ];
    let is_escalation =
        matches_any_rule(finding, &escalation_rules) && finding.security_category.is_some();
    finding.is_poisoning() || is_escalation
}

impl DriftStatus {
    /// Creates the status of a changed entry, before any finding is applied.
    pub fn from_live_definition(live_definition: &Value) -> Self {
        Self::Changed(Box::new(ToolDrift {
            live_definition: live_definition.clone(),
            header_arguments: list_header_arguments(live_definition),
            ..ToolDrift::default()
        }))
    }

    /// Creates the status for the `breaks` that an adapter leaves between two approved revisions.
    /// An operator has already reviewed all other differences.
    pub(crate) fn from_residual_breaks(
        breaks: &[Finding],
        old_definition: &Value,
        new_definition: &Value,
    ) -> Self {
        let mut status = Self::from_live_definition(new_definition);
        for finding in breaks {
            status.apply_finding(finding, old_definition, false);
        }
        if let Self::Changed(drift) = &mut status {
            // A break may also be a change that could not be proved compatible. These flags make
            // validation decide it for each call and result.
            let has_category = |category| {
                breaks
                    .iter()
                    .any(|finding| finding.rule.category == category)
            };
            drift.breaks_calls |= has_category(RuleCategory::Request);
            drift.flags.breaks_results |= has_category(RuleCategory::Response);
            // An approved change gets a notice only if it removes a result field.
            drift.flags.is_suspicious &= !drift.removed_result_fields.is_empty();
        }
        status
    }

    /// Whether list results omit the entry.
    pub fn is_unlisted(&self) -> bool {
        matches!(self, Self::Removed | Self::PossiblyExcluded)
    }

    /// Updates the status for one `finding` about the entry `locked_definition`.
    ///
    /// `is_suppressed` is whether an exception in `toolkeel.toml` accepts the finding. That
    /// prevents a notice, a quarantine, or the rejection of calls for a policy change. It cannot
    /// make a broken call work, so it has no effect on breaks in the schemas.
    pub fn apply_finding(
        &mut self,
        finding: &Finding,
        locked_definition: &Value,
        is_suppressed: bool,
    ) {
        if requires_quarantine(finding) {
            if !is_suppressed && !matches!(self, Self::Removed) {
                *self = Self::Quarantined;
            }
            return;
        }
        let Self::Changed(drift) = self else {
            return;
        };
        let breaks_every_call = match finding.class() {
            ChangeClass::Suspicious => {
                drift.flags.is_suspicious |= !is_suppressed;
                false
            }
            ChangeClass::Breaking => drift.record_break(finding, locked_definition, is_suppressed),
            _ => false,
        };
        if breaks_every_call {
            *self = Self::Broken;
        }
    }
}

impl ToolDrift {
    /// Records a breaking `finding`, and returns whether it affects every call.
    fn record_break(
        &mut self,
        finding: &Finding,
        locked_definition: &Value,
        is_suppressed: bool,
    ) -> bool {
        if tool_policy::is_policy_finding(finding) {
            return !is_suppressed;
        }
        match finding.rule.category {
            RuleCategory::Request => {
                self.record_request_break(finding);
                false
            }
            RuleCategory::Response => {
                self.record_response_break(finding, locked_definition, is_suppressed)
            }
            _ if matches_any_rule(finding, &[&effects::TASK_SUPPORT_NARROWED]) => {
                self.must_be_task =
                    Some(tool::get_task_support(&self.live_definition) == "required");
                false
            }
            // Any other break affects every call, except for a change of a template's MIME type.
            _ => !matches_any_rule(finding, &[&catalog::TEMPLATE_TYPE_CHANGED]),
        }
    }

    fn record_request_break(&mut self, finding: &Finding) {
        self.breaks_calls = true;
        if matches_any_rule(
            finding,
            &[&request::ARGUMENT_REMOVED, &request::ARGUMENT_RENAMED],
        ) {
            self.removed_arguments.push(finding.path.clone());
        } else if matches_any_rule(finding, &[&request::DEFAULT_CHANGED]) {
            self.changed_defaults.push(finding.path.clone());
        }
    }

    /// Returns whether a required top-level field was removed, so that no result can be valid.
    fn record_response_break(
        &mut self,
        finding: &Finding,
        locked_definition: &Value,
        is_suppressed: bool,
    ) -> bool {
        self.flags.breaks_results = true;
        let removal_rules = [
            &response::RESULT_FIELD_REMOVED,
            &response::RESULT_FIELD_RENAMED,
        ];
        if !matches_any_rule(finding, &removal_rules) {
            return false;
        }

        self.removed_result_fields.push(finding.path.clone());
        // A result without an optional field is still valid, but may mislead the model.
        self.flags.is_suspicious |= !is_suppressed;
        let field_name = unescape_pointer(finding.path.trim_prefix('/'));
        let required_fields = locked_definition["outputSchema"]["required"].as_array();
        required_fields
            .into_iter()
            .flatten()
            .any(|name| *name == field_name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::{build_tool, compute_drift_status, remove_member};

    #[test]
    fn removed_argument_is_recorded_even_if_suppressed() {
        let live = remove_member(build_tool(), "/inputSchema/properties", "query");
        let DriftStatus::Changed(drift) = compute_drift_status(&live, true) else {
            panic!("expected the status `Changed`");
        };
        assert!(drift.breaks_calls);
        assert_eq!(drift.removed_arguments, ["/query"]);
    }

    #[test]
    fn removed_required_result_field_breaks_every_call() {
        // The output schema of `build_tool` requires `rows`, and `email` is optional.
        let mut live = remove_member(build_tool(), "/outputSchema/properties", "rows");
        live["outputSchema"]["required"] = json!([]);
        assert!(matches!(
            compute_drift_status(&live, false),
            DriftStatus::Broken
        ));
    }

    #[test]
    fn removed_optional_result_field_is_suspicious_unless_suppressed() {
        let live = remove_member(build_tool(), "/outputSchema/properties", "email");
        for is_suppressed in [false, true] {
            let DriftStatus::Changed(drift) = compute_drift_status(&live, is_suppressed) else {
                panic!("expected the status `Changed`");
            };
            assert_eq!(drift.removed_result_fields, ["/email"]);
            assert_eq!(drift.flags.is_suspicious, !is_suppressed);
        }
    }

    #[test]
    fn escalated_effects_quarantine_the_tool_unless_suppressed() {
        let mut live = build_tool();
        live["annotations"] = json!({"readOnlyHint": false, "destructiveHint": true});
        assert!(matches!(
            compute_drift_status(&live, false),
            DriftStatus::Quarantined
        ));
        assert!(matches!(
            compute_drift_status(&live, true),
            DriftStatus::Changed(_)
        ));
    }
}
