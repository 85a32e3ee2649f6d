//! Reads the fields of a tool's or prompt's JSON definition, with the protocol's defaults applied.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use toolkeel_schema::{escape_pointer, to_canonical_json};

/// The schema keyword that names the HTTP header in which an argument is sent.
pub const HEADER_KEYWORD: &str = "x-mcp-header";

/// The key of [`Hints::read_only`].
pub(crate) const READ_ONLY_HINT: &str = "readOnlyHint";
/// The key of [`Hints::destructive`].
pub(crate) const DESTRUCTIVE_HINT: &str = "destructiveHint";
/// The key of [`Hints::idempotent`].
pub(crate) const IDEMPOTENT_HINT: &str = "idempotentHint";
/// The key of [`Hints::open_world`].
pub(crate) const OPEN_WORLD_HINT: &str = "openWorldHint";

/// The keys in a tool's `annotations` that describe its side effects.
pub const HINT_KEYS: [&str; 4] = [
    READ_ONLY_HINT,
    DESTRUCTIVE_HINT,
    IDEMPOTENT_HINT,
    OPEN_WORLD_HINT,
];

/// The default of `execution.taskSupport`.
const DEFAULT_TASK_SUPPORT: &str = "forbidden";

/// Returns the field `key` of `entry`, treating `null` as absent.
pub fn get_field<'a>(entry: &'a Value, key: &str) -> Option<&'a Value> {
    entry.get(key).filter(|value| !value.is_null())
}

/// Returns the tool's input schema, or the schema `true` if it has none.
pub fn get_input_schema(tool: &Value) -> &Value {
    get_field(tool, "inputSchema").unwrap_or(&Value::Bool(true))
}

/// Iterates over the names of the tool's top-level arguments.
pub(crate) fn list_argument_names(tool: &Value) -> impl Iterator<Item = &String> {
    let properties = get_input_schema(tool)["properties"].as_object();
    properties.into_iter().flat_map(Map::keys)
}

/// Returns the entry's description, or the empty string if it has none.
pub(crate) fn get_description(entry: &Value) -> &str {
    entry["description"].as_str().unwrap_or("")
}

/// Returns whether `value` is an empty array or an empty object.
pub(crate) fn is_empty_collection(value: &Value) -> bool {
    value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}

/// What a server claims about a tool's side effects, with the protocol's defaults applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Hints {
    /// The tool modifies nothing.
    pub read_only: bool,
    /// The tool may delete or overwrite data. This is always `false` for a read-only tool.
    pub destructive: bool,
    /// Repeating a call has no further effect. This is always `true` for a read-only tool.
    pub idempotent: bool,
    /// The tool may access external systems.
    pub open_world: bool,
}

impl Hints {
    /// Reads the hints from the tool's `annotations`.
    pub fn from_tool(tool: &Value) -> Self {
        let get_hint = |key: &str| tool["annotations"][key].as_bool();
        let read_only = get_hint(READ_ONLY_HINT).unwrap_or(false);
        Self {
            read_only,
            destructive: !read_only && get_hint(DESTRUCTIVE_HINT).unwrap_or(true),
            idempotent: read_only || get_hint(IDEMPOTENT_HINT).unwrap_or(false),
            open_world: get_hint(OPEN_WORLD_HINT).unwrap_or(true),
        }
    }

    /// Returns all four hints under their protocol keys. Digests include this value.
    pub fn to_json(self) -> Value {
        json!({
            READ_ONLY_HINT: self.read_only,
            DESTRUCTIVE_HINT: self.destructive,
            IDEMPOTENT_HINT: self.idempotent,
            OPEN_WORLD_HINT: self.open_world,
        })
    }
}

/// Returns the tool's `execution.taskSupport`, which defaults to `forbidden`.
///
/// It says whether a call may or must run as a *task*: asynchronously, with its result fetched
/// later.
pub fn get_task_support(tool: &Value) -> &str {
    tool["execution"]["taskSupport"]
        .as_str()
        .unwrap_or(DEFAULT_TASK_SUPPORT)
}

/// Returns the tool's `execution` without the fields that are `null` or have their default value.
pub(crate) fn normalize_execution(tool: &Value) -> Map<String, Value> {
    let mut execution = tool["execution"].as_object().cloned().unwrap_or_default();
    execution.retain(|key, value| {
        let is_default = key == "taskSupport" && value == DEFAULT_TASK_SUPPORT;
        !value.is_null() && !is_default
    });
    execution
}

/// Returns the `x-mcp-header` of each argument that has one, by the argument's JSON Pointer.
pub fn collect_headers(tool: &Value) -> BTreeMap<String, &Value> {
    let mut headers = BTreeMap::new();
    let mut pending = vec![(String::new(), get_input_schema(tool))];
    while let Some((path, schema)) = pending.pop() {
        if let Some(Value::Object(properties)) = schema.get("properties") {
            for (name, property) in properties {
                pending.push((format!("{path}/{}", escape_pointer(name)), property));
            }
        }
        if let Some(header) = schema.get(HEADER_KEYWORD) {
            headers.insert(path, header);
        }
    }
    headers
}

/// Removes the top-level argument `name` from the `properties` and `required` of the input schema.
pub fn remove_argument(tool: &mut Value, name: &str) {
    let Some(schema) = tool.get_mut("inputSchema") else {
        return;
    };
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.shift_remove(name);
    }
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|required_name| required_name != name);
    }
}

/// Converts a prompt's arguments to a schema, so that the rules for tool arguments apply to them.
pub fn build_prompt_schema(prompt: &Value) -> Value {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for argument in prompt["arguments"].as_array().into_iter().flatten() {
        let name = argument["name"]
            .as_str()
            .map_or_else(|| to_canonical_json(argument), String::from);

        let mut property = Map::from_iter([("type".to_owned(), "string".into())]);
        for (key, value) in argument.as_object().into_iter().flatten() {
            match (key.as_str(), value) {
                (_, Value::Null) | ("name", _) | ("required", Value::Bool(false)) => {}
                ("required", Value::Bool(true)) => required.push(name.clone()),
                ("title" | "description", _) => {
                    property.insert(key.clone(), value.clone());
                }
                // The protocol does not define this field. The prefix prevents it from being
                // interpreted as a schema keyword.
                _ => {
                    property.insert(format!("argument.{key}"), value.clone());
                }
            }
        }
        properties.insert(name, property.into());
    }
    json!({"type": "object", "properties": properties, "required": required})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn read_only_hint_overrides_destructive_and_idempotent_hints() {
        let tool = json!({"annotations": {"readOnlyHint": true, "destructiveHint": true}});
        let expected = Hints {
            read_only: true,
            destructive: false,
            idempotent: true,
            open_world: true,
        };
        assert_eq!(Hints::from_tool(&tool), expected);
    }

    #[test]
    fn collect_headers_includes_nested_arguments() {
        let filter = json!({"properties": {"region": {"x-mcp-header": "Region"}}});
        let tool = json!({"inputSchema": {"properties": {"filter": filter, "query": {}}}});
        assert_eq!(
            json!(collect_headers(&tool)),
            json!({"/filter/region": "Region"})
        );
    }

    #[test]
    fn remove_argument_updates_properties_and_required() {
        let schema = json!({"properties": {"a": {}, "b": {}}, "required": ["a", "b"]});
        let mut tool = json!({"inputSchema": schema});
        remove_argument(&mut tool, "a");
        assert_eq!(
            tool["inputSchema"],
            json!({"properties": {"b": {}}, "required": ["b"]})
        );
    }

    #[test]
    fn build_prompt_schema_prefixes_unknown_fields() {
        let prompt = json!({"arguments": [{"name": "topic", "required": true, "enum": ["a"]}]});
        let expected = json!({
            "type": "object",
            "properties": {"topic": {"type": "string", "argument.enum": ["a"]}},
            "required": ["topic"],
        });
        assert_eq!(build_prompt_schema(&prompt), expected);
    }
}
