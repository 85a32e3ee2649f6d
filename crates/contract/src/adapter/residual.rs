//! Computes the breaks that still affect the callers of one entry after their calls are translated.
//!
//! An *entry* is a tool, prompt or resource template, and a *break* is a breaking finding. A
//! *translation* is a list of steps that rewrite old arguments, and one that rewrites new results.
//! The steps are applied to the schemas, and the translated schemas are then compared as usual.
//!
//! The gateway, the proxy between clients and a server, uses the result to check the calls that it
//! translates. A tool's *policy* holds settings such as its scopes, and a *revision* is an approved
//! catalog.

use serde_json::{Value, json};
use toolkeel_schema::{
    SchemaMode,
    translate::{StepError, compute_image},
};

use super::Translation;
use crate::{
    Catalog, ChangeClass, Effects, Finding, RuleCategory, Section, ToolPolicy,
    diff::{EntryVersion, compare_entries},
    rules::{
        effects::{TASK_SUPPORT_NARROWED, TOOL_NOW_WRITES},
        request::REQUEST_UNDECIDED,
        response::RESULT_UNDECIDED,
    },
    tool::{get_field, get_input_schema, remove_argument},
};

/// A step that cannot be applied to a schema.
pub struct StepFailure {
    /// `Request` for an argument step, and `Response` for a result step.
    pub mode: SchemaMode,
    /// The index of the step in its list.
    pub index: usize,
    /// Why the step cannot be applied.
    pub error: StepError,
}

/// What remains broken between two versions of an entry, given a translation.
pub struct ResidualBreaks {
    /// The old entry, with an input schema that describes its calls after translation.
    pub translated_entry: Value,
    /// The remaining breaks. Their paths and witnesses refer to translated calls and results.
    pub breaks: Vec<Finding>,
}

impl ResidualBreaks {
    /// Compares the entry `name` of `old` with its successor in `new`, through `translation`.
    ///
    /// Returns `None` if either catalog does not have the entry, and an error if a step cannot be
    /// applied to its schema.
    pub fn compute(
        section: Section,
        old: &Catalog,
        new: &Catalog,
        name: &str,
        translation: &Translation,
    ) -> Option<Result<Self, StepFailure>> {
        let new_name = translation.target_name(name);
        let old_entry = old.entries(section).get(name)?;
        let new_entry = new.entries(section).get(new_name)?;
        let old_policy = ToolPolicy::compute_effective(old_entry, old.declared_policy(name));
        let new_policy = ToolPolicy::compute_effective(new_entry, new.declared_policy(new_name));

        let (mut translated_old, mut translated_new) =
            match translate_schemas(old_entry, new_entry, translation) {
                Ok(entries) => entries,
                Err(failure) => return Some(Err(failure)),
            };
        let translated_entry = translated_old.clone();
        if section == Section::Tools {
            remove_policy_differences(&mut translated_old, &new_policy);
            remove_policy_differences(&mut translated_new, &new_policy);
        }

        let mut breaks = compare_entries(
            section,
            EntryVersion::without_policy(&translated_old),
            EntryVersion::without_policy(&translated_new),
            // `execution` is compared only within one generation of MCP, because the versions from
            // 2026-07-28 do not have that field.
            old.has_same_generation(new),
        );
        breaks.retain(can_break_calls);
        // Side effects are compared separately, so that a policy's `effects` overrides the hints.
        if old_policy.effects_or_hints(old_entry) == Effects::Read
            && new_policy.effects_or_hints(new_entry) != Effects::Read
        {
            breaks.push(Finding::new(
                &TOOL_NOW_WRITES,
                "the tool was read-only, and now may write",
            ));
        }
        Some(Ok(Self {
            translated_entry,
            breaks,
        }))
    }
}

/// Returns the old entry with its input schema translated, and the new entry with its output
/// schema translated.
fn translate_schemas(
    old_entry: &Value,
    new_entry: &Value,
    translation: &Translation,
) -> Result<(Value, Value), StepFailure> {
    // `compute_image` returns a schema that accepts every value that the steps can produce.
    let mut translated_old = old_entry.clone();
    if !translation.argument_steps.is_empty() {
        translated_old["inputSchema"] =
            compute_image(get_input_schema(old_entry), &translation.argument_steps).map_err(
                |(index, error)| StepFailure {
                    mode: SchemaMode::Request,
                    index,
                    error,
                },
            )?;
    }

    let mut translated_new = new_entry.clone();
    if !translation.result_steps.is_empty() {
        let schema = get_field(new_entry, "outputSchema")
            .cloned()
            .unwrap_or_else(|| json!({}));
        translated_new["outputSchema"] = compute_image(&schema, &translation.result_steps)
            .map_err(|(index, error)| StepFailure {
                mode: SchemaMode::Response,
                index,
                error,
            })?;
    }
    Ok((translated_old, translated_new))
}

/// Removes the bound arguments, which the gateway sets, and `_meta`, which has the tool policy that
/// the server publishes. Neither can break a call, because the current policy applies to every
/// revision.
fn remove_policy_differences(tool: &mut Value, current_policy: &ToolPolicy) {
    for (argument, _) in current_policy.bindings() {
        remove_argument(tool, argument);
    }
    if let Value::Object(fields) = tool {
        fields.shift_remove("_meta");
    }
}

/// Returns whether `finding` can make a call fail or invalidate its result.
///
/// An `UNDECIDED` finding is a schema change that was proved neither breaking nor compatible. It
/// counts as a break here, although its class is only suspicious.
fn can_break_calls(finding: &Finding) -> bool {
    match finding.rule.category {
        RuleCategory::Request | RuleCategory::Response => {
            finding.class() == ChangeClass::Breaking
                || finding
                    .rule
                    .is_one_of(&[&REQUEST_UNDECIDED, &RESULT_UNDECIDED])
        }
        // The tool now requires or forbids asynchronous calls (MCP tasks), so it rejects calls in
        // the other mode.
        _ => finding.rule.id == TASK_SUPPORT_NARROWED.id,
    }
}
