//! Where `diff_schemas` locates edits to objects and scalars, and which witnesses it finds.
//!
//! A *witness* is a call that demonstrates a breaking edit. An expected edit reads "path change:
//! witness outcome", where the outcome says whether the call is now `rejected`, or `accepted` but
//! misread. A compatible edit has no witness. `Rewritten` means that only the schema's hash
//! changed.
//!
//! The path is a JSON Pointer into the call, and is empty for the root, as in `" Rewritten"`. A
//! witness has the simplest values that fit, such as `"a"` and `1`.

use serde_json::{Value, json};

use crate::helpers::{build_object, describe_edits};

#[test]
fn edit_to_a_shared_definition_is_reported_once_at_its_shortest_path() {
    let build_reference = |description: &str| {
        json!({
            "anyOf": [{"$ref": "#/$defs/State"}, {"type": "null"}],
            "description": description,
        })
    };
    let build_schema = |values: Value, description: &str| {
        let filter = build_object(json!({
            "not": build_reference("One"),
            "is": build_reference("Two"),
        }));
        let mut schema = build_object(json!({"filter": filter, "state": build_reference("Three")}));
        schema["$defs"] = json!({"State": {"enum": values, "description": description}});
        schema
    };

    let old = build_schema(json!(["open", "done"]), "A state");
    let new = build_schema(json!(["open"]), "Its state");
    assert_eq!(
        describe_edits(&old, &new),
        [
            "/state Annotation",
            r#"/state can no longer be "done": {"state":"done"} rejected"#
        ]
    );
}

fn build_label_map(value_type: Value) -> Value {
    let map = json!({"type": "object", "additionalProperties": {"type": value_type}});
    build_object(json!({"labels": map}))
}

#[test]
fn narrowed_map_value_type_is_reported_at_a_wildcard_path() {
    let old = build_label_map(json!(["string", "integer"]));
    let new = build_label_map(json!("string"));
    assert_eq!(
        describe_edits(&old, &new),
        [r#"/labels/* was integer or string, now string: {"labels":{"a":1}} rejected"#]
    );
}

#[test]
fn property_added_to_a_map_breaks_an_entry_with_that_key() {
    let old = build_label_map(json!("string"));
    let mut new = old.clone();
    new["properties"]["labels"]["properties"] = json!({"count": {"type": "integer"}});

    let edits = describe_edits(&old, &new);
    assert!(
        edits
            .iter()
            .any(|edit| edit.ends_with(r#"{"labels":{"count":"a"}} rejected"#))
    );
}

#[test]
fn new_dependency_is_reported_beside_another_break() {
    let old = build_object(json!({
        "from": {"type": "string"},
        "until": {"type": "string"},
        "page": {"type": "integer"},
    }));
    let mut new = build_object(json!({"from": {"type": "string"}, "until": {"type": "string"}}));
    new["dependentRequired"] = json!({"from": ["until"]});
    assert_eq!(
        describe_edits(&old, &new),
        [
            r#"/page PropertyRemoved: {"page":1} accepted"#,
            r#"/from `dependentRequired` is now {"from":["until"]}: {"from":"a"} rejected"#
        ]
    );
}

fn build_formatted_string(format: &str) -> Value {
    build_object(json!({"at": {"type": "string", "format": format}}))
}

#[test]
fn change_to_a_disjoint_format_is_breaking() {
    assert_eq!(
        describe_edits(
            &build_formatted_string("date"),
            &build_formatted_string("date-time")
        ),
        [r#"/at `format` was `date`, now `date-time`: {"at":"2026-01-15"} rejected"#]
    );
}

#[test]
fn change_to_a_wider_format_is_compatible() {
    assert_eq!(
        describe_edits(
            &build_formatted_string("uri"),
            &build_formatted_string("uri-reference")
        ),
        ["/at `format` was `uri`, now `uri-reference`"]
    );
}

#[test]
fn length_limit_that_the_format_implies_is_only_a_rewrite() {
    // Every UUID has 36 characters.
    let new = build_object(json!({"at": {"type": "string", "format": "uuid", "maxLength": 36}}));
    assert_eq!(
        describe_edits(&build_formatted_string("uuid"), &new),
        [" Rewritten"]
    );
}

#[test]
fn removed_nonstandard_format_is_compatible() {
    let old = build_object(json!({"at": {"format": "int32"}}));
    let new = build_object(json!({"at": {}}));
    assert_eq!(
        describe_edits(&old, &new),
        ["/at `format` was `int32`, and has been removed"]
    );
}

fn build_formatted_integer(format: &str) -> Value {
    build_object(json!({"n": {"type": "integer", "format": format}}))
}

#[test]
fn change_to_a_wider_machine_number_is_compatible() {
    assert_eq!(
        describe_edits(
            &build_formatted_integer("uint16"),
            &build_formatted_integer("int32")
        ),
        ["/n `format` was `uint16`, now `int32`"]
    );
}

#[test]
fn change_to_a_narrower_machine_number_is_undecided() {
    // The solver knows only which machine formats include which others, not their ranges.
    let edits = describe_edits(
        &build_formatted_integer("int32"),
        &build_formatted_integer("uint16"),
    );
    assert!(edits[0].ends_with("Undecided(Format)"));
}

#[test]
fn rename_is_not_reported_if_two_candidates_are_equally_likely() {
    let account = json!({"type": "string", "description": "The account"});
    let old = build_object(json!({"account": account}));
    let new = build_object(json!({"source": account, "target": account}));
    assert_eq!(
        describe_edits(&old, &new),
        [
            r#"/account PropertyRemoved: {"account":"a"} accepted"#,
            "/source PropertyAdded",
            "/target PropertyAdded"
        ]
    );
}

#[test]
fn rename_is_not_reported_for_a_similar_name_with_another_type() {
    let old = build_object(json!({"limit": {"type": "integer"}}));
    let new = build_object(json!({"limit_to": {"type": "boolean"}}));
    assert_eq!(
        describe_edits(&old, &new),
        [
            r#"/limit PropertyRemoved: {"limit":1} accepted"#,
            "/limit_to PropertyAdded"
        ]
    );
}

#[test]
fn schema_with_malformed_keywords_still_gets_a_witness() {
    // The properties are named like keywords. Their schemas have invalid values, such as the type
    // `any`, and mix draft 4, OpenAPI and 2020-12.
    let build_schema = |maximum: u32| {
        build_object(json!({
            "type": {"type": "any", "required": true},
            "required": {
                "type": "integer",
                "maximum": maximum,
                "exclusiveMaximum": true,
                "nullable": true,
                "default": "none",
            },
            "pair": {"items": [{"type": "string"}]},
            "enum": "string",
        }))
    };
    assert_eq!(
        describe_edits(&build_schema(10), &build_schema(5)),
        // The exclusive integer bounds 10 and 5 are normalized to the inclusive 9 and 4.
        [r#"/required `maximum` was 9, now 4: {"required":5} rejected"#]
    );
}

#[test]
fn changed_description_is_reported_once_under_any_keyword() {
    let wrappers: [fn(Value) -> Value; 7] = [
        |inner| json!({"items": inner}),
        |inner| json!({"not": inner}),
        |inner| json!({"if": inner, "then": {"minimum": 1}}),
        |inner| json!({"then": inner}),
        |inner| json!({"type": "string", "properties": {"unreachable": inner}}),
        |inner| json!({"oneOf": [{"const": 1}, {"allOf": [inner], "const": 2}]}),
        |inner| json!({"x-hint": [inner]}),
    ];
    for wrap in wrappers {
        let [old, new] = ["Reads a file", "Reads any file"].map(|description| {
            let property = wrap(json!({"type": "integer", "description": description}));
            build_object(json!({"p": property}))
        });
        assert_eq!(describe_edits(&old, &new).len(), 1, "{new}");
    }
}

fn build_nested_object(properties: Value) -> Value {
    build_object(json!({"b": build_object(properties)}))
}

/// Returns an `allOf` whose parts declare `/b/p` and `/b/q`.
fn build_split_declaration() -> Value {
    json!({"allOf": [build_nested_object(json!({"p": {}})), build_nested_object(json!({"q": {}}))]})
}

#[test]
fn splitting_a_property_across_all_of_parts_is_only_a_rewrite() {
    let old = build_nested_object(json!({"p": {}, "q": {}}));
    assert_eq!(
        describe_edits(&old, &build_split_declaration()),
        [" Rewritten"]
    );
}

#[test]
fn removed_member_is_found_in_the_second_all_of_part() {
    let edits = describe_edits(
        &build_split_declaration(),
        &build_nested_object(json!({"p": {}})),
    );
    assert!(edits.contains(&r#"/b/q PropertyRemoved: {"b":{"q":"a"}} accepted"#.into()));
}

#[test]
fn defective_argument_does_not_hide_a_break_in_another() {
    // `a` is required and defective in both schemas, so each witness for the changed type of `n`
    // needs a value for it. In order, it has an `enum` with no value of its type, a pattern that
    // only JavaScript accepts, an unresolved reference, and no valid value.
    for (defective, expected_suffix) in [
        (
            json!({"type": "array", "enum": ["x"]}),
            r#"{"a":[],"n":1} rejected"#,
        ),
        (
            json!({"type": "string", "pattern": r"^[\w-.]+$"}),
            r#"{"a":"a","n":1} rejected"#,
        ),
        (
            json!({"$ref": "#/nowhere"}),
            "BreakingWithoutWitness { is_rejected: true }",
        ),
        (
            json!({"type": "integer", "minimum": 2, "maximum": 1}),
            "Undecided(Contradiction)",
        ),
    ] {
        let [old, new] = ["integer", "string"].map(|type_name| {
            json!({"properties": {"a": defective, "n": {"type": type_name}}, "required": ["a"]})
        });
        let edits = describe_edits(&old, &new);
        assert!(
            matches!(&edits[..], [edit] if edit.ends_with(expected_suffix)),
            "{edits:?}"
        );
    }
}

#[test]
fn new_enum_with_no_value_of_its_type_is_breaking() {
    let old = build_object(json!({"n": {"type": "integer"}}));
    let new = build_object(json!({"n": {"type": "integer", "enum": ["1"]}}));
    assert_eq!(
        describe_edits(&old, &new),
        [r#"/n has an `enum` with no value of its type: {"n":1} rejected"#]
    );
}

fn build_options(default: Value, properties: Value) -> Value {
    let options = json!({"type": "object", "properties": properties, "default": default});
    build_object(json!({"options": options}))
}

#[test]
fn object_default_is_unchanged_if_it_only_repeats_the_default_of_a_new_member() {
    let old = build_options(json!({"a": 1}), json!({"a": {"default": 1}}));
    let new = build_options(
        json!({"a": 1, "b": null}),
        json!({"a": {"default": 1}, "b": {"default": null}}),
    );
    assert_eq!(describe_edits(&old, &new), ["/options/b PropertyAdded"]);
}

#[test]
fn object_default_is_changed_if_it_overrides_the_default_of_a_member() {
    let old = build_options(json!({"a": 1}), json!({"a": {"default": 1}}));
    let new = build_options(json!({"a": 2}), json!({"a": {"default": 1}}));
    assert_eq!(
        describe_edits(&old, &new),
        ["/options Default: {} accepted"]
    );
}
