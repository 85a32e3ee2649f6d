//! Compares the fields of an entry that no other rule covers.
//!
//! An *entry* is a tool, prompt or resource template. A finding's `context_digest` is an input of
//! its id, so it gives each field and each new value a distinct id.

use serde_json::{Map, Value, json};
use toolkeel_schema::{Digest, is_same_value};

use crate::{
    Finding,
    message::describe_change,
    rules::catalog::{ICONS_CHANGED, METADATA_CHANGED},
    tool::{get_field, is_empty_collection},
};

/// Compares every field of two objects for which `is_compared` is false. `null` and an empty array
/// or object count as absent.
///
/// `prefix` is the path of the objects in the entry, such as `annotations.`. It is part of the ids
/// of the findings.
pub(super) fn compare_other_fields(
    old_object: &Value,
    new_object: &Value,
    prefix: &str,
    is_compared: &dyn Fn(&str) -> bool,
) -> Vec<Finding> {
    let old_keys = old_object.as_object().into_iter().flat_map(Map::keys);
    let new_keys = new_object.as_object().into_iter().flat_map(Map::keys);
    let added_keys = new_keys.filter(|key| old_object.get(key).is_none());

    let mut findings = Vec::new();
    for key in old_keys.chain(added_keys).filter(|key| !is_compared(key)) {
        let old = get_field(old_object, key).filter(|value| !is_empty_collection(value));
        let new = get_field(new_object, key).filter(|value| !is_empty_collection(value));
        let is_unchanged = match (old, new) {
            (Some(old), Some(new)) => is_same_value(old, new),
            _ => old == new,
        };
        if is_unchanged {
            continue;
        }

        let finding = if key == "icons" && prefix.is_empty() {
            Finding::new(&ICONS_CHANGED, "the icons changed")
        } else {
            let message = describe_change(&format!("`{prefix}{key}`"), old, new);
            Finding::new(&METADATA_CHANGED, message).with_values(old, new)
        };
        let context_digest = Digest::from_json(&json!([prefix, key, new]));
        findings.push(Finding {
            context_digest: Some(context_digest),
            ..finding
        });
    }
    findings
}
