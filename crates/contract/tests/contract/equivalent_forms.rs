//! Different notations with the same meaning give no finding and the same contract digest.
//!
//! A *finding* is one reported change. The *contract digest* is a hash of what determines the
//! meaning of a call.

use serde_json::{Value, json};

use crate::{NO_FINDINGS, diff_documents, list_rule_ids, parse_catalog};

/// The largest integer that JavaScript represents exactly, which generators emit as a bound.
const MAX_SAFE_INTEGER: i64 = (1 << 53) - 1;

/// Builds a catalog document with one tool that has `fields`.
fn build_document(mut fields: Value) -> Value {
    fields["name"] = "list".into();
    fields
        .as_object_mut()
        .unwrap()
        .entry("inputSchema")
        .or_insert(json!({"type": "object"}));
    json!([fields])
}

/// Builds the fields of a tool whose only argument has `schema`.
fn build_tool_with_argument(schema: &Value) -> Value {
    json!({"inputSchema": {"type": "object", "properties": {"page_size": schema}}})
}

#[track_caller]
fn assert_equivalent(first_tool: Value, second_tool: Value) {
    let first = build_document(first_tool);
    let second = build_document(second_tool);
    for (old, new) in [(&first, &second), (&second, &first)] {
        assert_eq!(
            list_rule_ids(&diff_documents(old, new)),
            NO_FINDINGS,
            "{old} to {new}"
        );
    }
    assert_eq!(
        parse_catalog(&first).compute_digests().contract,
        parse_catalog(&second).compute_digests().contract,
        "{first} and {second}"
    );
}

#[test]
fn different_notations_of_an_argument_are_equivalent() {
    let integer = json!({"type": "integer"});
    let nullable_string = json!({"type": ["string", "null"]});
    let variants = json!([{"type": "object"}, {"required": ["kind"]}]);
    for (first, second) in [
        (
            &nullable_string,
            json!({"anyOf": [{"type": "string"}, {"type": "null"}]}),
        ),
        (
            &nullable_string,
            json!({"type": "string", "nullable": true}),
        ),
        (
            &json!({"const": "a"}),
            json!({"type": "string", "enum": ["a"]}),
        ),
        (&json!({"enum": ["a", "b"]}), json!({"enum": ["b", "a"]})),
        (
            &json!({"type": "integer", "minimum": 1}),
            json!({"type": "integer", "exclusiveMinimum": 0}),
        ),
        (
            &integer,
            json!({"type": "integer", "minimum": -MAX_SAFE_INTEGER, "maximum": MAX_SAFE_INTEGER}),
        ),
        (
            &integer,
            json!({"type": "integer", "title": "Page Size", "default": null}),
        ),
        (
            &integer,
            json!({"type": "integer", "deprecated": false, "readOnly": false}),
        ),
        (
            &json!({"oneOf": variants}),
            json!({"oneOf": variants, "discriminator": {"propertyName": "kind"}}),
        ),
        (
            &json!({"type": "number", "default": 1}),
            json!({"type": "number", "default": 1.0}),
        ),
    ] {
        assert_equivalent(
            build_tool_with_argument(first),
            build_tool_with_argument(&second),
        );
    }
}

#[test]
fn keywords_that_generators_add_to_an_input_schema_are_ignored() {
    let plain_tool = build_tool_with_argument(&json!({"type": "integer"}));
    for keywords in [
        json!({"additionalProperties": false}),
        json!({"additionalProperties": {"not": {}}}),
        json!({"required": [], "title": "listArguments"}),
        json!({"$schema": "http://json-schema.org/draft-07/schema#"}),
        json!({
            "properties": {"page_size": {"$ref": "#/$defs/N"}},
            "$defs": {"N": {"type": "integer"}, "Unused": {}},
        }),
    ] {
        let mut generated_tool = plain_tool.clone();
        for (keyword, value) in keywords.as_object().unwrap() {
            generated_tool["inputSchema"][keyword] = value.clone();
        }
        assert_equivalent(plain_tool.clone(), generated_tool);
    }
}

#[test]
fn field_with_its_default_value_is_equivalent_to_an_absent_field() {
    let default_hints = json!({
        "readOnlyHint": false,
        "destructiveHint": true,
        "idempotentHint": false,
        "openWorldHint": true,
    });
    for fields in [
        json!({"annotations": default_hints}),
        json!({"execution": {"taskSupport": "forbidden"}}),
        json!({"annotations": null, "outputSchema": null, "_meta": {}}),
    ] {
        assert_equivalent(json!({}), fields);
    }
}

#[test]
fn order_affects_neither_the_digests_nor_the_canonical_form() {
    let schema = json!({"properties": {"x": {"enum": [1, 2]}, "y": {}}, "required": ["x", "y"]});
    let reordered_schema =
        json!({"required": ["y", "x"], "properties": {"y": {}, "x": {"enum": [2, 1]}}});
    let original = parse_catalog(&json!([
        {"name": "a", "inputSchema": schema},
        {"name": "b", "inputSchema": {}},
    ]));
    let reordered = parse_catalog(&json!([
        {"inputSchema": {}, "name": "b"},
        {"name": "a", "inputSchema": reordered_schema},
    ]));

    assert_eq!(original.compute_digests(), reordered.compute_digests());
    assert_eq!(
        json!(original.to_canonical()).to_string(),
        json!(reordered.to_canonical()).to_string()
    );
}

#[test]
fn property_named_like_a_keyword_is_compared_as_a_property() {
    for name in [
        "title",
        "description",
        "default",
        "required",
        "enum",
        "$ref",
        "properties",
        "$defs",
    ] {
        let [old, new] = ["string", "integer"].map(|type_name| {
            let schema = json!({"type": "object", "properties": {name: {"type": type_name}}});
            build_document(json!({"inputSchema": schema}))
        });
        let findings = diff_documents(&old, &new);
        assert_eq!(
            list_rule_ids(&findings),
            ["argument-type-changed"],
            "{name}"
        );
        // The witness is a generated call that was valid and is now rejected, so it has a string.
        assert_eq!(findings[0].witness, Some(json!({name: "a"})));
    }
}
