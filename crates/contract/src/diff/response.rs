//! Turns an edit of an output schema into a finding, according to its effect on callers that read
//! the result.
//!
//! An *edit* is one difference that the schema crate has located, and a *finding* is its report
//! under one rule. The direction is the opposite of that for arguments: a schema that allows more
//! results can break callers. A *witness* is a newly possible result that demonstrates this.

use serde_json::Value;
use toolkeel_schema::{Change, Compatibility, Edit, Facet};

use super::text::classify_schema_text_change;
use crate::{
    Finding,
    message::{describe_change, describe_constraint_change, format_path},
    rules::{
        Rule,
        response::{
            CLOSED_RESULT_EXTENDED, OUTPUT_SCHEMA_REWRITTEN, RESULT_COLLAPSED,
            RESULT_DEFAULT_CHANGED, RESULT_ENUM_NARROWED, RESULT_ENUM_WIDENED, RESULT_FIELD_ADDED,
            RESULT_FIELD_BECAME_OPTIONAL, RESULT_FIELD_BECAME_REQUIRED, RESULT_FIELD_REMOVED,
            RESULT_FIELD_RENAMED, RESULT_NARROWED, RESULT_TYPE_CHANGED, RESULT_TYPE_NARROWED,
            RESULT_UNDECIDED, RESULT_WIDENED,
        },
    },
};

/// Returns the finding for one edit of an output schema.
pub(super) fn classify_response_edit(edit: Edit) -> Finding {
    let Edit {
        path,
        change,
        compatibility,
    } = edit;
    let mut label = format_path(&path, "the result");
    if !path.is_empty() {
        label.insert_str(0, "result field ");
    }
    let may_break = compatibility != Compatibility::Compatible;
    let Some(mut finding) = classify_change(&change, &label, may_break) else {
        return classify_schema_text_change(path, &label, change);
    };

    match compatibility {
        Compatibility::Undecided(reason) => {
            finding.rule = &RESULT_UNDECIDED;
            finding.message += &format!("; compatibility is undecided because {reason}");
        }
        Compatibility::BreakingWithWitness { witness, .. } => finding.witness = Some(witness),
        Compatibility::BreakingWithoutWitness { .. } | Compatibility::Compatible => {}
    }
    Finding { path, ..finding }
}

/// Selects the rule and the message for a change to the field `label`. Returns `None` if the change
/// affects only text. `may_break` is whether it could not be proved compatible.
fn classify_change(change: &Change, label: &str, may_break: bool) -> Option<Finding> {
    let report = |rule, predicate: &str| Finding::new(rule, format!("{label} {predicate}"));
    let finding = match change {
        Change::Collapsed { names } => {
            let predicate = format!("declares no fields; it had `{}`", names.join("`, `"));
            report(&RESULT_COLLAPSED, &predicate)
        }
        Change::PropertyAdded {
            was_closed,
            description,
            ..
        } => {
            let finding = if *was_closed {
                report(
                    &CLOSED_RESULT_EXTENDED,
                    "is new, and the old schema forbade additional fields",
                )
            } else {
                report(&RESULT_FIELD_ADDED, "is new")
            };
            Finding {
                new_value: description.clone().map(Value::from),
                ..finding
            }
        }
        Change::PropertyRemoved => report(&RESULT_FIELD_REMOVED, "was removed"),
        Change::PropertyLeftVariant => report(
            &RESULT_FIELD_REMOVED,
            "is no longer declared by every variant of the schema",
        ),
        Change::PropertyRenamed { to } => report(&RESULT_FIELD_RENAMED, &format!("is now `{to}`")),
        Change::BecameRequired { .. } => {
            report(&RESULT_FIELD_BECAME_REQUIRED, "is now always present")
        }
        Change::BecameOptional => report(&RESULT_FIELD_BECAME_OPTIONAL, "may now be missing"),
        Change::MapRestricted => report(&RESULT_NARROWED, "now declares its fields"),
        Change::Constraint { facet, summary } => {
            let rule = select_constraint_rule(*facet, may_break);
            Finding::new(rule, describe_constraint_change(label, summary))
        }
        Change::Default { old, new } => {
            let message = describe_change(
                &format!("the default of {label}"),
                old.as_ref(),
                new.as_ref(),
            );
            Finding::new(&RESULT_DEFAULT_CHANGED, message).with_values(old.as_ref(), new.as_ref())
        }
        Change::Rewritten => Finding::new(
            &OUTPUT_SCHEMA_REWRITTEN,
            "the output schema was restructured; every result is still valid under the old schema",
        ),
        Change::Annotation { .. } | Change::UnattributedText { .. } => return None,
    };
    Some(finding)
}

fn select_constraint_rule(facet: Facet, may_break: bool) -> &'static Rule {
    let (breaking_rule, compatible_rule) = match facet {
        Facet::Type => (&RESULT_TYPE_CHANGED, &RESULT_TYPE_NARROWED),
        // `Values` means `enum` and `const`.
        Facet::Values => (&RESULT_ENUM_WIDENED, &RESULT_ENUM_NARROWED),
        _ => (&RESULT_WIDENED, &RESULT_NARROWED),
    };
    if may_break {
        breaking_rule
    } else {
        compatible_rule
    }
}
