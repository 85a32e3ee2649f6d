//! Rewrites the locked definition of an entry into the one that a client is shown.
//!
//! Clients validate results against the listed output schema. That schema must therefore accept
//! every result that redaction or an adapter can produce.
//!
//! An *entry* is a tool, prompt or resource template, as the operator has approved (*locked*) it.
//! An *adapter* is a list of steps that translates between two *revisions* (approved versions) of a
//! tool. A *bound* argument is hidden, because the gateway fills it in.
//!
//! A *step* is one edit of a value, such as moving or converting a field. *Redaction* removes the
//! result fields at configured JSON Pointers, in which `*` matches every member or item.

use std::{collections::HashSet, iter::successors, ptr};

use serde_json::{Map, Value};
use toolkeel_contract::{
    Deprecation, DeprecationTarget, ProtocolGeneration, tool::remove_argument,
};
use toolkeel_policy::CompiledEntry;
use toolkeel_schema::{
    raw::{RawSchema, list_subschemas, nest_under_result},
    translate::Step,
    unescape_pointer,
};

/// Returns the definition of `entry` for a client of `generation`, without its bound arguments.
///
/// Each of `result_translations` takes a result back to an older revision that the caller may use.
pub(super) fn build_listed_definition(
    entry: &CompiledEntry,
    generation: ProtocolGeneration,
    result_translations: &[Vec<Step>],
) -> Value {
    let mut definition = entry.definition().clone();
    for binding in &entry.policy.bindings {
        remove_argument(&mut definition, &binding.argument);
    }

    if let Some(schema) = definition
        .get_mut("outputSchema")
        .filter(|schema| schema.is_object())
    {
        for pointer in &entry.policy.redactions {
            make_field_optional(schema, pointer);
        }
        for steps in result_translations {
            allow_translated_results(schema, steps);
        }
        // Legacy MCP (up to 2025-11-25) requires an object, so other results are nested in one.
        if generation == ProtocolGeneration::Legacy && entry.has_non_object_output() {
            *schema = nest_under_result(schema.take());
        }
    }
    // `execution` declares a tool's support for the tasks of the legacy protocol.
    if generation == ProtocolGeneration::Modern
        && let Value::Object(members) = &mut definition
    {
        members.shift_remove("execution");
    }
    definition
}

/// Prepends the notice of `deprecation` to the description of its argument, or else of `tool`.
///
/// If `is_closed_to_caller`, an optional argument is removed instead.
pub(super) fn add_deprecation_notice(
    tool: &mut Value,
    deprecation: &Deprecation,
    is_closed_to_caller: bool,
) {
    let mut target_pointer = String::new();
    if let DeprecationTarget::Argument { name, .. } = &deprecation.target {
        let required_names = tool["inputSchema"]["required"].as_array();
        let is_required = required_names
            .into_iter()
            .flatten()
            .any(|required| required == name);
        if is_closed_to_caller && !is_required {
            remove_argument(tool, name);
            return;
        }
        let argument_pointer = format!("/inputSchema/properties/{name}");
        if tool
            .pointer(&argument_pointer)
            .is_some_and(Value::is_object)
        {
            target_pointer = argument_pointer;
        }
    }

    if let Some(target) = tool.pointer_mut(&target_pointer) {
        let description = target["description"].as_str().unwrap_or("");
        let description = format!("{} {description}", deprecation.format_notice());
        target["description"] = description.trim_end().into();
    }
}

/// Applies `edit` to each subschema of `schema` that describes the values at `value_path`.
fn edit_subschemas(schema: &mut Value, value_path: &str, edit: impl Fn(&mut Map<String, Value>)) {
    // The matches borrow `schema`, so they are converted to JSON Pointers before any edit.
    let matching_addresses: HashSet<_> = RawSchema::new(schema)
        .find_matching_path(value_path)
        .into_iter()
        .map(ptr::from_ref)
        .collect();
    let pointers: Vec<_> = list_subschemas(schema)
        .into_iter()
        .filter(|subschema| matching_addresses.contains(&ptr::from_ref(subschema.schema)))
        .map(|subschema| subschema.pointer)
        .collect();
    for pointer in pointers {
        if let Some(Value::Object(keywords)) = schema.pointer_mut(&pointer) {
            edit(keywords);
        }
    }
}

/// Makes `schema` accept a result without the field at `pointer`.
fn make_field_optional(schema: &mut Value, pointer: &str) {
    let Some((parent_path, last_segment)) = pointer.rsplit_once('/') else {
        return;
    };
    let field = unescape_pointer(last_segment);
    edit_subschemas(schema, parent_path, |keywords| {
        if let Some(Value::Array(required_names)) = keywords.get_mut("required") {
            required_names.retain(|name| field != "*" && *name != field);
        }
        // Removing the field may take its parent below a minimum size.
        keywords.retain(|keyword, _| !matches!(keyword.as_str(), "minItems" | "minProperties"));
    });
}

/// Makes `schema` also accept a result that `steps` have translated to an older revision.
fn allow_translated_results(schema: &mut Value, steps: &[Step]) {
    for (index, step) in steps.iter().enumerate() {
        // A step's paths refer to the value after the earlier steps, whereas `schema` describes the
        // value before any step.
        let to_original_path = |path| Step::map_path_backward(&steps[..index], path);
        let source_path = to_original_path(step.path()).to_string();
        make_field_optional(schema, &source_path);

        let changes_value = !matches!(
            step,
            Step::Move { .. } | Step::Copy { .. } | Step::Drop { .. }
        );
        // The converted value may have any type, so all of its constraints are removed.
        if changes_value {
            edit_subschemas(schema, &source_path, |keywords| {
                keywords.retain(|keyword, _| keyword == "description");
            });
        }

        // Each object that encloses the destination may gain a member.
        let destination = step.destination().map(to_original_path);
        let ancestors = successors(destination, |path| {
            Some(path.parent()).filter(|parent| parent != path)
        });
        for ancestor in ancestors.skip(1) {
            edit_subschemas(schema, &ancestor.to_string(), |keywords| {
                keywords.retain(|keyword, _| {
                    !matches!(
                        keyword.as_str(),
                        "additionalProperties" | "unevaluatedProperties"
                    )
                });
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use toolkeel_policy::test_support::compile_tool;

    #[test]
    fn bound_argument_is_not_listed() {
        let entry = compile_tool(&json!({"bind": {"org_key": "tenant"}}));
        let definition = build_listed_definition(&entry, ProtocolGeneration::Modern, &[]);
        assert_eq!(definition.pointer("/inputSchema/properties/org_key"), None);
    }

    #[test]
    fn redacted_field_is_listed_as_optional() {
        let entry = compile_tool(&json!({"redact": ["/rows"]}));
        let definition = build_listed_definition(&entry, ProtocolGeneration::Modern, &[]);
        assert_eq!(definition["outputSchema"]["required"], json!([]));
    }
}
