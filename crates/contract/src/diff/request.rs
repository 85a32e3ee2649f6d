//! Turns an edit of an input schema into a finding, according to its effect on existing calls.
//!
//! An *edit* is one difference that the schema crate has located, with its compatibility. A
//! *finding* is its report under one rule, which determines its class, such as breaking. A
//! *witness* is a previously valid call that demonstrates a breaking change.
//!
//! An argument path is a JSON Pointer into the call, where `*` is any array item or map key.
//! `HEADER_KEYWORD` is `x-mcp-header`, which names the HTTP header that carries an argument.
//! `Facet::Values` means `enum` and `const`.

use serde_json::Value;
use toolkeel_schema::{Change, Compatibility, Edit, Facet, to_canonical_json};

use super::text::classify_schema_text_change;
use crate::{
    ChangeClass, FailureMode, Finding,
    message::{describe_change, describe_constraint_change, format_path},
    rules::{
        Rule,
        request::{
            ARGUMENT_ADDED, ARGUMENT_BECAME_OPTIONAL, ARGUMENT_BECAME_REQUIRED,
            ARGUMENT_ENUM_NARROWED, ARGUMENT_ENUM_WIDENED, ARGUMENT_MAP_RESTRICTED,
            ARGUMENT_NARROWED, ARGUMENT_REMOVED, ARGUMENT_RENAMED, ARGUMENT_TYPE_CHANGED,
            ARGUMENT_TYPE_WIDENED, ARGUMENT_WIDENED, DEFAULT_ADDED, DEFAULT_CHANGED,
            DEFAULT_REMOVED, DEFAULT_RESHUFFLED, DEFAULTED_ARGUMENT_REQUIRED, HEADER_CHANGED,
            INPUT_SCHEMA_COLLAPSED, INPUT_SCHEMA_REWRITTEN, REQUEST_UNDECIDED,
            REQUIRED_ARGUMENT_ADDED,
        },
    },
    tool::HEADER_KEYWORD,
};

/// Returns the finding for one edit of an input schema.
pub(super) fn classify_request_edit(edit: Edit) -> Finding {
    let Edit {
        path,
        change,
        compatibility,
    } = edit;
    let label = format_path(&path, "the input");
    let may_break = compatibility != Compatibility::Compatible;
    let Some(mut finding) = classify_change(&change, &label, may_break) else {
        return classify_schema_text_change(path, &label, change);
    };

    match compatibility {
        Compatibility::Undecided(reason) => {
            finding.rule = &REQUEST_UNDECIDED;
            finding.message += &format!("; compatibility is undecided because {reason}");
        }
        // Only a finding of a breaking rule has a witness and a failure mode.
        _ if finding.class() != ChangeClass::Breaking => {}
        Compatibility::BreakingWithWitness {
            witness,
            is_rejected,
        } => {
            finding.witness = Some(witness);
            finding.failure = Some(select_failure_mode(&change, is_rejected));
        }
        Compatibility::BreakingWithoutWitness { is_rejected } => {
            finding.failure = Some(select_failure_mode(&change, is_rejected));
        }
        Compatibility::Compatible => {}
    }
    Finding { path, ..finding }
}

fn select_failure_mode(change: &Change, is_rejected: bool) -> FailureMode {
    if matches!(change, Change::Default { .. }) {
        // A call that omits the argument still succeeds, but with another value.
        FailureMode::Reinterpreted
    } else if is_rejected {
        FailureMode::Rejected
    } else {
        FailureMode::Ignored
    }
}

/// Selects the rule and the message for a change to the argument `label`. Returns `None` if the
/// change affects only text. `may_break` is whether it could not be proved compatible.
fn classify_change(change: &Change, label: &str, may_break: bool) -> Option<Finding> {
    let report = |rule, predicate: &str| Finding::new(rule, format!("{label} {predicate}"));
    let finding = match change {
        Change::Collapsed { names } => {
            let message = format!(
                "the input schema is now empty; it had `{}`",
                names.join("`, `")
            );
            Finding::new(&INPUT_SCHEMA_COLLAPSED, message)
        }
        Change::MapRestricted => report(
            &ARGUMENT_MAP_RESTRICTED,
            "accepted arbitrary keys, and now accepts only its declared properties",
        ),
        Change::PropertyAdded {
            is_required,
            has_default,
            description,
            ..
        } => {
            let (rule, predicate) = if *is_required && *has_default {
                (
                    &DEFAULTED_ARGUMENT_REQUIRED,
                    "is new and listed as required, with a default",
                )
            } else if may_break {
                (&REQUIRED_ARGUMENT_ADDED, "is new and required")
            } else if *is_required {
                (
                    &ARGUMENT_ADDED,
                    "is new and required only in cases that no existing call matches",
                )
            } else {
                (&ARGUMENT_ADDED, "is new and optional")
            };
            Finding {
                new_value: description.clone().map(Value::from),
                ..report(rule, predicate)
            }
        }
        Change::PropertyRemoved => report(&ARGUMENT_REMOVED, "was removed"),
        Change::PropertyLeftVariant => report(
            &ARGUMENT_REMOVED,
            "is not declared by the schema variant that some existing calls now match",
        ),
        Change::PropertyRenamed { to } => report(&ARGUMENT_RENAMED, &format!("is now `{to}`")),
        Change::BecameRequired { has_default: true } => report(
            &DEFAULTED_ARGUMENT_REQUIRED,
            "is now listed as required, though it has a default",
        ),
        Change::BecameRequired { .. } => report(&ARGUMENT_BECAME_REQUIRED, "is now required"),
        Change::BecameOptional => report(&ARGUMENT_BECAME_OPTIONAL, "is now optional"),
        Change::Constraint { facet, summary } => {
            let rule = select_constraint_rule(*facet, may_break);
            Finding::new(rule, describe_constraint_change(label, summary))
        }
        Change::Default { old, new } => {
            classify_default_change(label, old.as_ref(), new.as_ref(), may_break)
        }
        Change::Rewritten => Finding::new(
            &INPUT_SCHEMA_REWRITTEN,
            "the input schema was restructured; every existing call is still valid",
        ),
        Change::Annotation { keyword, old, new } if keyword == HEADER_KEYWORD => {
            let message = describe_change(
                &format!("the header of {label}"),
                old.as_ref(),
                new.as_ref(),
            );
            Finding::new(&HEADER_CHANGED, message)
        }
        Change::Annotation { .. } | Change::UnattributedText { .. } => return None,
    };
    Some(finding)
}

fn select_constraint_rule(facet: Facet, may_break: bool) -> &'static Rule {
    let (breaking_rule, compatible_rule) = match facet {
        Facet::Type => (&ARGUMENT_TYPE_CHANGED, &ARGUMENT_TYPE_WIDENED),
        Facet::Values => (&ARGUMENT_ENUM_NARROWED, &ARGUMENT_ENUM_WIDENED),
        _ => (&ARGUMENT_NARROWED, &ARGUMENT_WIDENED),
    };
    if may_break {
        breaking_rule
    } else {
        compatible_rule
    }
}

/// Classifies a change to a default. `may_be_omitted` is whether a valid call may rely on it.
fn classify_default_change(
    argument_label: &str,
    old: Option<&Value>,
    new: Option<&Value>,
    may_be_omitted: bool,
) -> Finding {
    let label = format!("the default of {argument_label}");
    let message = describe_change(&label, old, new);
    let finding = match (old, new) {
        (None, _) => Finding::new(&DEFAULT_ADDED, message),
        (_, None) => Finding::new(&DEFAULT_REMOVED, message),
        (Some(old), Some(new)) if is_reordered_list(old, new) => Finding::new(
            &DEFAULT_RESHUFFLED,
            format!("{label} has the same items in a different order"),
        ),
        _ if may_be_omitted => Finding::new(&DEFAULT_CHANGED, message),
        _ => Finding::new(
            &REQUEST_UNDECIDED,
            format!("{message}, but no valid call can omit it"),
        ),
    };
    finding.with_values(old, new)
}

/// Returns whether two arrays, or two comma-separated strings, have the same two or more items.
fn is_reordered_list(old: &Value, new: &Value) -> bool {
    if old.is_string() != new.is_string() {
        return false;
    }
    let old_items = list_sorted_items(old);
    old_items.len() > 1 && old_items == list_sorted_items(new)
}

fn list_sorted_items(value: &Value) -> Vec<String> {
    let mut items: Vec<_> = match value {
        Value::String(text) => text.split(',').map(|item| item.trim().to_owned()).collect(),
        Value::Array(items) => items.iter().map(to_canonical_json).collect(),
        _ => vec![value.to_string()],
    };
    items.sort();
    items
}
