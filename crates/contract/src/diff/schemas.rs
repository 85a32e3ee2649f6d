//! Compares two input or output schemas. The schema crate finds the edits, and this module turns
//! each into a finding with a security category and a stable id.
//!
//! An *edit* is one located difference, and a *finding* is its report under one rule. The id must
//! be stable because users suppress a reviewed finding by its id.

use std::fmt::Display;

use foldhash::HashMap;
use serde_json::Value;
use toolkeel_schema::{Change, Edit, SchemaMode, diff_schemas, escape_pointer, is_same_value};

use super::{
    context::FindingContext,
    request::classify_request_edit,
    response::classify_response_edit,
    security::{SecurityClassifier, classify_unparsable_schemas},
};
use crate::{
    Finding,
    digests::sort_schema_sets,
    rules::{description::KEYWORD_CHANGED, request::REQUEST_UNDECIDED, response::RESULT_UNDECIDED},
};

/// Returns the differences between two output schemas if `mode` is [`SchemaMode::Response`], and
/// otherwise between two input schemas.
pub(super) fn compare_schemas(old: &Value, new: &Value, mode: SchemaMode) -> Vec<Finding> {
    if old == new || is_equal_ignoring_set_order(old, new) {
        return Vec::new();
    }
    let edits = match diff_schemas(old, new, mode) {
        Ok(edits) => edits,
        Err(_) if is_same_value(old, new) => return Vec::new(),
        Err(error) => return vec![report_unparsable_schemas(old, new, mode, &error)],
    };

    let new_names = collect_renames(&edits);
    let classifier = SecurityClassifier::new(old, new, mode);
    let mut context = FindingContext::new(old, new);

    let mut findings = Vec::new();
    for edit in edits {
        let change = edit.change.clone();
        let new_path = apply_renames(&edit.path, &new_names);
        let mut finding = if mode == SchemaMode::Response {
            classify_response_edit(edit)
        } else {
            classify_request_edit(edit)
        };
        finding.security_category = classifier.classify_edit(&change, &finding, &new_path);
        // This digest of the edited property is an input of the id, so a further edit to that
        // property is not covered by an existing suppression.
        finding.context_digest = Some(context.compute_digest(&finding.path, &new_path));
        if !is_reordered_keyword(&finding) {
            findings.push(finding);
        }
    }
    findings
}

fn report_unparsable_schemas(
    old: &Value,
    new: &Value,
    mode: SchemaMode,
    error: &dyn Display,
) -> Finding {
    let (rule, schema_kind) = if mode == SchemaMode::Response {
        (&RESULT_UNDECIDED, "output")
    } else {
        (&REQUEST_UNDECIDED, "input")
    };
    let message = format!("the {schema_kind} schema changed, and cannot be compared: {error}");
    Finding {
        security_category: classify_unparsable_schemas(old, new, mode),
        ..Finding::new(rule, message).with_values(Some(old), Some(new))
    }
}

/// Returns whether two values differ only in the order of `required` and `enum` lists. The lock
/// sorts these lists, even below unknown keywords, so their order must not cause a finding.
///
/// The *lock* is `toolkeel.lock`, which stores the approved schemas.
fn is_equal_ignoring_set_order(old: &Value, new: &Value) -> bool {
    let mut old = old.clone();
    let mut new = new.clone();
    sort_schema_sets(&mut old);
    sort_schema_sets(&mut new);
    old == new
}

/// Returns whether `finding` reports only the order of such a list below an unknown keyword.
fn is_reordered_keyword(finding: &Finding) -> bool {
    match (&finding.old_value, &finding.new_value) {
        (Some(old), Some(new)) if finding.rule.id == KEYWORD_CHANGED.id => {
            is_equal_ignoring_set_order(old, new)
        }
        _ => false,
    }
}

/// Returns the new name of each renamed property, by its old path.
fn collect_renames(edits: &[Edit]) -> HashMap<String, String> {
    let renames = edits.iter().filter_map(|edit| match &edit.change {
        Change::PropertyRenamed { to } => Some((edit.path.clone(), to.clone())),
        _ => None,
    });
    renames.collect()
}

/// Translates `old_path` to the new schema. `new_names` is the result of [`collect_renames`].
fn apply_renames(old_path: &str, new_names: &HashMap<String, String>) -> String {
    if new_names.is_empty() {
        return old_path.to_owned();
    }

    let mut new_path = String::new();
    let mut prefix_length = 0;
    for segment in old_path.split('/').skip(1) {
        prefix_length += "/".len() + segment.len();
        new_path.push('/');
        match new_names.get(&old_path[..prefix_length]) {
            Some(new_name) => new_path.push_str(&escape_pointer(new_name)),
            None => new_path.push_str(segment),
        }
    }
    new_path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apply_renames_replaces_every_renamed_segment() {
        let renames = [("/rows", "items"), ("/rows/*/id", "a/b")];
        let new_names = renames
            .iter()
            .map(|&(path, name)| (path.into(), name.into()))
            .collect();
        assert_eq!(
            apply_renames("/rows/*/id/size", &new_names),
            "/items/*/a~1b/size"
        );
    }
}
