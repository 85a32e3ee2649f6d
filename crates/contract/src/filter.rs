//! A project's settings for one server's catalog: which parts to ignore, and which tool policies
//! to add.
//!
//! A *catalog* is what the server lists, and a *tool policy* holds what JSON Schema cannot express,
//! such as scopes. *Poisoning* is text with which an attacker instructs the model.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use toolkeel_schema::escape_pointer;

use crate::{Subject, ToolPolicy};

/// The settings in `toolkeel.toml` that apply to one server's catalog.
///
/// A value is *volatile* if it depends on the date, the machine or the process. Volatile values
/// are excluded from the diff and the digests.
#[derive(Clone, Debug, Default)]
pub struct CatalogFilter {
    /// The only tools to keep, or `None` to keep all.
    pub include_tools: Option<BTreeSet<String>>,
    /// The tools to remove.
    pub exclude_tools: BTreeSet<String>,
    /// For each tool, JSON Pointers to the volatile values in its definition.
    pub volatile_paths: BTreeMap<String, Vec<String>>,
    /// Whether the server's instructions are volatile.
    pub has_volatile_instructions: bool,
    /// The policy that the project declares for each tool.
    pub tool_policies: BTreeMap<String, ToolPolicy>,
}

/// A value that a filter has removed from a catalog. It is kept because the model still reads it,
/// so it must be checked for poisoning.
#[derive(Clone, Debug)]
pub struct VolatileValue {
    /// The tool that had the value, or the server for its instructions.
    pub subject: Subject,
    /// The JSON Pointer at which the value was.
    pub pointer: String,
    /// The removed value.
    pub value: Value,
}

impl CatalogFilter {
    /// The only `volatile` path that is valid for a server as a whole.
    pub const INSTRUCTIONS_POINTER: &str = "/instructions";

    /// Returns whether the filter keeps the tool with this name.
    pub fn includes_tool(&self, tool: &str) -> bool {
        let is_included = self
            .include_tools
            .as_ref()
            .is_none_or(|names| names.contains(tool));
        is_included && !self.exclude_tools.contains(tool)
    }

    /// Returns whether the filter would remove the tool `name`, or a value of its definition.
    pub(crate) fn modifies_tool(&self, name: &str, tool: &Value) -> bool {
        let mut pointers = self.volatile_paths.get(name).into_iter().flatten();
        let has_value =
            |pointer: &String| tool.pointer(pointer).is_some_and(|value| !value.is_null());
        !self.includes_tool(name) || pointers.any(has_value)
    }

    /// Removes the volatile values from the definition of the tool `name`, and returns them.
    pub(crate) fn strip_volatile_values(&self, name: &str, tool: &mut Value) -> Vec<VolatileValue> {
        let pointers = self.volatile_paths.get(name).into_iter().flatten();
        let stripped = pointers.filter_map(|pointer| {
            Some(VolatileValue {
                value: remove_value(tool, pointer)?,
                subject: Subject::Tool(name.to_owned()),
                pointer: pointer.clone(),
            })
        });
        stripped.collect()
    }
}

/// Removes and returns the value at `pointer`. An array item is replaced with `null`, because
/// removing it would shift the items that other pointers refer to.
fn remove_value(document: &mut Value, pointer: &str) -> Option<Value> {
    let (parent_pointer, last_segment) = pointer.rsplit_once('/')?;
    let value = document.pointer_mut(pointer)?.take();
    if let Some(Value::Object(members)) = document.pointer_mut(parent_pointer) {
        members.retain(|key, _| escape_pointer(key) != last_segment);
    }
    Some(value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn exclusion_takes_precedence_over_inclusion() {
        let filter = CatalogFilter {
            include_tools: Some(["get", "delete"].map(String::from).into()),
            exclude_tools: ["delete".to_owned()].into(),
            ..CatalogFilter::default()
        };
        let is_included = ["get", "delete", "list"].map(|name| filter.includes_tool(name));
        assert_eq!(is_included, [true, false, false]);
    }

    #[test]
    fn remove_value_deletes_an_object_member() {
        let mut document = json!({"a/b": 1, "c": 2});
        assert_eq!(remove_value(&mut document, "/a~1b"), Some(json!(1)));
        assert_eq!(document, json!({"c": 2}));
    }

    #[test]
    fn remove_value_replaces_an_array_item_with_null() {
        let mut document = json!({"items": [1, 2]});
        assert_eq!(remove_value(&mut document, "/items/0"), Some(json!(1)));
        assert_eq!(document, json!({"items": [null, 2]}));
    }
}
