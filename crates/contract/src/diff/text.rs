//! Classifies changes to the text that a model reads: descriptions, titles, schema annotations and
//! the server's instructions.
//!
//! A *rewording* is an edit that is known to preserve the meaning. *Unattributed* or *stray* text
//! is in a part of a schema that belongs to no argument or result field, such as an unused
//! definition.
//!
//! Each change becomes a *finding* under one rule. A rewording, a changed example, and an added or
//! removed short title count only as wording. Every other rule here needs a review.

use serde_json::Value;
use toolkeel_schema::{Change, words::split_words};

use crate::{
    Finding,
    description::find_meaning_change,
    message::describe_change,
    rules::description::{
        ARGUMENT_DEPRECATED, DESCRIPTION_ADDED, DESCRIPTION_CHANGED, DESCRIPTION_REMOVED,
        DESCRIPTION_REWORDED, EXAMPLE_CHANGED, INSTRUCTIONS_CHANGED, INSTRUCTIONS_REWORDED,
        KEYWORD_CHANGED, STRAY_TEXT_CHANGED, TITLE_CHANGED,
    },
};

/// A longer title is classified like a description.
const MAX_TITLE_WORDS: usize = 8;

/// Classifies a [`Change::Annotation`] or [`Change::UnattributedText`] in a schema. `label` names
/// the argument or result field at `path`.
pub(super) fn classify_schema_text_change(path: String, label: &str, change: Change) -> Finding {
    let finding = match change {
        Change::Annotation { keyword, old, new } => {
            if keyword == "deprecated" && new == Some(Value::Bool(true)) {
                Finding::new(&ARGUMENT_DEPRECATED, format!("{label} is deprecated"))
                    .with_values(old.as_ref(), new.as_ref())
            } else {
                classify_annotation_change(
                    &keyword,
                    &format!(" of {label}"),
                    old.as_ref(),
                    new.as_ref(),
                )
            }
        }
        Change::UnattributedText { removed, added } => {
            let join_lines =
                |lines: Vec<String>| (!lines.is_empty()).then(|| lines.join("\n").into());
            let message = format!("text was added or removed in the schema of {label}");
            Finding {
                old_value: join_lines(removed),
                new_value: join_lines(added),
                ..Finding::new(&STRAY_TEXT_CHANGED, message)
            }
        }
        _ => Finding::new(&KEYWORD_CHANGED, format!("the schema of {label} changed")),
    };
    Finding { path, ..finding }
}

/// Classifies a change to the field or schema keyword `keyword`, which does not affect validation.
///
/// `owner_suffix` completes its name in the message. It is empty, or like `` of `limit` ``, with a
/// leading space.
pub(super) fn classify_annotation_change(
    keyword: &str,
    owner_suffix: &str,
    old: Option<&Value>,
    new: Option<&Value>,
) -> Finding {
    let are_strings = old.is_none_or(Value::is_string) && new.is_none_or(Value::is_string);
    let finding = match keyword {
        "example" | "examples" => Finding::new(
            &EXAMPLE_CHANGED,
            format!("the examples{owner_suffix} changed"),
        ),
        "description" | "title" if are_strings => {
            let old = old.and_then(Value::as_str);
            let new = new.and_then(Value::as_str);
            classify_description_change(keyword, owner_suffix, old, new)
        }
        _ => {
            let message = describe_change(&format!("`{keyword}`{owner_suffix}"), old, new);
            Finding::new(&KEYWORD_CHANGED, message)
        }
    };
    finding.with_values(old, new)
}

/// Classifies a description or title that was edited, added or removed.
fn classify_description_change(
    keyword: &str,
    owner_suffix: &str,
    old: Option<&str>,
    new: Option<&str>,
) -> Finding {
    let label = format!("the {keyword}{owner_suffix}");
    if let (Some(old), Some(new)) = (old, new) {
        return match find_meaning_change(old, new) {
            Some(change) => Finding::new(&DESCRIPTION_CHANGED, format!("{label} {change}")),
            None => Finding::new(&DESCRIPTION_REWORDED, format!("{label} is reworded")),
        };
    }

    let text = old.or(new);
    let rule = if text.is_some_and(|text| text.trim().is_empty()) {
        &DESCRIPTION_REWORDED
    } else if keyword == "title" && text.is_none_or(is_short_title) {
        &TITLE_CHANGED
    } else if old.is_some() {
        &DESCRIPTION_REMOVED
    } else {
        &DESCRIPTION_ADDED
    };
    let predicate = if old.is_some() {
        "was removed"
    } else {
        "is new"
    };
    Finding::new(rule, format!("{label} {predicate}"))
}

fn is_short_title(title: &str) -> bool {
    split_words(title).len() <= MAX_TITLE_WORDS && !title.contains(char::is_control)
}

/// Compares the instructions of two catalogs. An empty string counts as absent.
pub(super) fn compare_instructions(old: Option<&str>, new: Option<&str>) -> Option<Finding> {
    let old = old.filter(|text| !text.is_empty());
    let new = new.filter(|text| !text.is_empty());
    if old == new {
        return None;
    }

    let finding = match (old, new) {
        (Some(old), Some(new)) => match find_meaning_change(old, new) {
            Some(change) => Finding::new(
                &INSTRUCTIONS_CHANGED,
                format!("the text of the instructions {change}"),
            ),
            None => Finding::new(&INSTRUCTIONS_REWORDED, "the instructions are reworded"),
        },
        (Some(_), None) => Finding::new(&INSTRUCTIONS_CHANGED, "the instructions were removed"),
        (None, _) => Finding::new(&INSTRUCTIONS_CHANGED, "the instructions are new"),
    };
    Some(Finding {
        old_value: old.map(Value::from),
        new_value: new.map(Value::from),
        ..finding
    })
}
