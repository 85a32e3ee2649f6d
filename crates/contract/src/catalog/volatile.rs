//! Detects volatile values, by comparing the catalogs from two starts of the same server.
//!
//! A value is *volatile* if it depends on the date, the machine or the process. A project can list
//! such values in `toolkeel.toml`, so that they are not reported as changes.

use std::collections::BTreeMap;

use serde_json::Value;
use toolkeel_schema::{escape_pointer, is_same_value};

use super::Catalog;
use crate::{CatalogFilter, digests::canonicalize_entry};

/// Returns, for each tool, the JSON Pointers at which its two definitions differ. A difference in
/// the server's instructions is listed under the empty name.
pub fn find_volatile_paths(first: &Catalog, second: &Catalog) -> BTreeMap<String, Vec<String>> {
    let mut paths_by_tool = BTreeMap::new();
    if first.instructions != second.instructions {
        let paths = vec![CatalogFilter::INSTRUCTIONS_POINTER.to_owned()];
        paths_by_tool.insert(String::new(), paths);
    }

    for (name, first_tool) in first.tools() {
        let Some(second_tool) = second.tools().get(name) else {
            continue;
        };
        // This sorts the `required` and `enum` lists, whose order is not a difference.
        let first_tool = canonicalize_entry(first_tool);
        let second_tool = canonicalize_entry(second_tool);

        let mut paths = Vec::new();
        collect_differences(&first_tool, &second_tool, "", &mut paths);
        if !paths.is_empty() {
            paths.sort();
            paths_by_tool.insert(name.clone(), paths);
        }
    }
    paths_by_tool
}

/// Appends to `paths` the pointers at or below `path` at which the two values differ.
fn collect_differences(first: &Value, second: &Value, path: &str, paths: &mut Vec<String>) {
    match (first, second) {
        (Value::Object(first_members), Value::Object(second_members)) => {
            let added_keys = second_members
                .keys()
                .filter(|key| !first_members.contains_key(*key));
            for key in first_members.keys().chain(added_keys) {
                let child_path = format!("{path}/{}", escape_pointer(key));
                collect_differences(&first[key], &second[key], &child_path, paths);
            }
        }
        // A list of schemas is compared item by item. Any other list is one value.
        (Value::Array(first_items), Value::Array(second_items))
            if first_items.len() == second_items.len()
                && first_items.iter().all(Value::is_object) =>
        {
            for (index, (first, second)) in first_items.iter().zip(second_items).enumerate() {
                collect_differences(first, second, &format!("{path}/{index}"), paths);
            }
        }
        _ if is_same_value(first, second) => {}
        _ => paths.push(path.to_owned()),
    }
}
