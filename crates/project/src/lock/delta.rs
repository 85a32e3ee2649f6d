//! Encodes an older revision as its difference from the next newer one, so that the lock stores an
//! unchanged tool only once.
//!
//! A *revision* is one approved catalog of a server in `toolkeel.lock`. It has three *sections*
//! (tools, prompts and resource templates), whose items are its *entries*. A *delta* has the
//! revision's digests, the other top-level fields and the entries that differ, and under `without`
//! the ids of the newer revision's entries that it does not have.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value};
use toolkeel_contract::{Section, TOOL_POLICIES_KEY};

/// The keys of a revision's two digests.
pub(super) const DIGEST_KEYS: [&str; 2] = ["contract", "surface"];
/// The key of the ids that only the newer revision has, by list.
const MISSING_ENTRIES_KEY: &str = "without";
/// These fields are written in full if they differ, as `null` if the older revision has none.
///
/// `era` is the generation of the MCP protocol, and `TOOL_POLICIES_KEY` holds the settings of all
/// tools, such as their scopes.
const UNSPLIT_KEYS: [&str; 3] = ["era", "instructions", TOOL_POLICIES_KEY];

/// Returns the id and the value of each entry in the list `section` of `revision`.
fn list_entries(revision: &Value, section: Section) -> impl Iterator<Item = (&str, &Value)> {
    let entries = revision[section.key()].as_array().into_iter().flatten();
    entries.map(move |entry| (entry[section.id_key()].as_str().unwrap_or(""), entry))
}

/// Returns the delta from which [`apply_delta`] restores `older`, given `newer`.
pub(super) fn compute_delta(older: &Value, newer: &Value) -> Value {
    let changed_keys = UNSPLIT_KEYS
        .into_iter()
        .filter(|key| older[key] != newer[key]);
    let mut delta: Value = DIGEST_KEYS
        .into_iter()
        .chain(changed_keys)
        .map(|key| (key, older[key].clone()))
        .collect();

    for section in Section::ALL {
        let older_entries: HashMap<_, _> = list_entries(older, section).collect();
        let newer_entries: HashMap<_, _> = list_entries(newer, section).collect();

        let changed_entries: Vec<_> = list_entries(older, section)
            .filter(|(id, entry)| newer_entries.get(id) != Some(entry))
            .map(|(_, entry)| entry.clone())
            .collect();
        if !changed_entries.is_empty() {
            delta[section.key()] = changed_entries.into();
        }

        let missing_ids: Vec<_> = list_entries(newer, section)
            .map(|(id, _)| id)
            .filter(|id| !older_entries.contains_key(id))
            .collect();
        if !missing_ids.is_empty() {
            delta[MISSING_ENTRIES_KEY][section.key()] = missing_ids.into();
        }
    }
    delta
}

/// Restores the older revision from its `delta` and the `newer` revision.
pub(super) fn apply_delta(delta: &Value, newer: &Value) -> Value {
    let mut older = Map::new();
    for key in UNSPLIT_KEYS.into_iter().chain(DIGEST_KEYS) {
        let value = delta.get(key).unwrap_or(&newer[key]);
        if !value.is_null() {
            older.insert(key.to_owned(), value.clone());
        }
    }

    for section in Section::ALL {
        // An entry of `delta` replaces the newer one with the same id, and the result is sorted by
        // id.
        let mut entries: BTreeMap<_, _> = list_entries(newer, section)
            .chain(list_entries(delta, section))
            .collect();
        let missing_ids = delta[MISSING_ENTRIES_KEY][section.key()]
            .as_array()
            .into_iter()
            .flatten();
        for id in missing_ids.filter_map(Value::as_str) {
            entries.remove(id);
        }
        older.insert(
            section.key().to_owned(),
            entries.into_values().cloned().collect(),
        );
    }
    older.into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_older() -> Value {
        json!({
            "contract": "c1", "surface": "s1", "era": "legacy",
            "tools": [{"name": "changed", "title": "Old"}, {"name": "same"}],
            "prompts": [], "resourceTemplates": [],
        })
    }

    fn build_newer() -> Value {
        json!({
            "contract": "c2", "surface": "s2", "era": "legacy", "instructions": "New.",
            "tools": [{"name": "added"}, {"name": "changed", "title": "New"}, {"name": "same"}],
            "prompts": [], "resourceTemplates": [],
        })
    }

    #[test]
    fn compute_delta_has_a_stable_serialized_form() {
        assert_eq!(
            compute_delta(&build_older(), &build_newer()).to_string(),
            concat!(
                r#"{"contract":"c1","surface":"s1","instructions":null,"#,
                r#""tools":[{"name":"changed","title":"Old"}],"without":{"tools":["added"]}}"#
            )
        );
    }

    #[test]
    fn apply_delta_restores_the_older_revision() {
        let delta = compute_delta(&build_older(), &build_newer());
        assert_eq!(apply_delta(&delta, &build_newer()), build_older());
    }
}
