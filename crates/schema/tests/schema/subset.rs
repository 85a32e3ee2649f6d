//! Inclusion proofs, witnesses, samples and digests of individual schemas.
//!
//! *Inclusion* means that the second schema accepts every value of the first, and a *witness* is a
//! value that disproves it. A *digest* is the hash of a normalized schema.

use serde_json::{Value, json};
use toolkeel_schema::{
    Inclusion, ParseError, SchemaMode, UndecidedReason, check_subset, compute_schema_digest,
    generate_sample,
};

fn with_dialect(draft: &str, mut schema: Value) -> Value {
    schema["$schema"] = format!("http://json-schema.org/{draft}/schema#").into();
    schema
}

#[track_caller]
fn assert_subset(first: Value, second: Value) {
    assert_eq!(
        check_subset(&first, &second),
        Ok(Inclusion::Subset),
        "{first} in {second}"
    );
}

#[track_caller]
fn assert_witness(first: Value, second: Value, expected: Value) {
    assert_eq!(
        check_subset(&first, &second),
        Ok(Inclusion::Witness(expected)),
        "{first} in {second}"
    );
}

#[test]
fn check_subset_proves_inclusion_of_numbers() {
    assert_subset(
        json!({"type": "integer", "minimum": 1, "maximum": 3}),
        json!({"enum": [3, 2, 1.0]}),
    );
    assert_subset(
        json!({"allOf": [{"multipleOf": 0.4}, {"multipleOf": 0.6}]}),
        json!({"multipleOf": 1.2}),
    );
}

#[test]
fn check_subset_proves_inclusion_of_patterns() {
    assert_subset(
        json!({"type": "string", "pattern": "^[a-z]{3}-\\d{4}$"}),
        json!({"minLength": 8, "maxLength": 8, "pattern": "-"}),
    );
    assert_subset(
        json!({"type": "string", "pattern": "^(?!tmp)[a-z]+$"}),
        json!({"not": {"const": "tmp"}}),
    );
}

#[test]
fn check_subset_bounds_the_length_of_an_array_of_unique_booleans() {
    assert_subset(
        json!({"type": "array", "items": {"type": "boolean"}, "uniqueItems": true}),
        json!({"maxItems": 2}),
    );
}

#[test]
fn check_subset_proves_inclusion_of_objects() {
    assert_subset(
        json!({"dependentRequired": {"a": ["b"], "b": ["c"]}}),
        json!({"dependentRequired": {"a": ["c"]}}),
    );
    assert_subset(
        json!({
            "properties": {"w": {"enum": [1, 2]}},
            "required": ["w"],
            "maxProperties": 1,
            "type": "object",
        }),
        json!({"enum": [{"w": 1}, {"w": 2}]}),
    );
    assert_subset(
        json!({"allOf": [{"properties": {"a": true}}], "unevaluatedProperties": false}),
        json!({"maxProperties": 1}),
    );
}

#[test]
fn check_subset_proves_inclusion_of_recursive_schemas() {
    assert_subset(
        json!({
            "type": "object",
            "properties": {"next": {"$ref": "#"}, "value": {"type": "integer"}},
        }),
        json!({
            "$id": "https://example.com/list",
            "properties": {"next": {"$ref": "list#item"}},
            "$anchor": "item",
        }),
    );
}

#[test]
fn check_subset_applies_the_rules_of_older_drafts() {
    assert_subset(
        with_dialect("draft-04", json!({"minimum": 1, "exclusiveMinimum": true})),
        json!({"exclusiveMinimum": 1}),
    );
    assert_subset(
        with_dialect(
            "draft-07",
            json!({"items": [{"type": "string"}], "additionalItems": false}),
        ),
        json!({"maxItems": 1}),
    );
    // Draft 7 ignores the siblings of `$ref`, so this schema accepts every value.
    let ignored_sibling =
        json!({"$ref": "#/definitions/any", "type": "null", "definitions": {"any": {}}});
    assert_subset(json!({}), with_dialect("draft-07", ignored_sibling));
}

#[test]
fn check_subset_treats_format_as_an_annotation() {
    assert_subset(json!({"type": "string"}), json!({"format": "email"}));
}

#[test]
fn witness_is_the_simplest_distinguishing_value() {
    assert_witness(
        json!({"type": "integer", "maximum": 100}),
        json!({"maximum": 50}),
        json!(51),
    );
    assert_witness(
        json!({"type": "number"}),
        json!({"type": "integer"}),
        json!(1.5),
    );
    assert_witness(
        json!({"type": "string", "pattern": "^v\\d+$"}),
        json!({"maxLength": 2}),
        json!("v00"),
    );
    assert_witness(
        json!({"type": "array", "items": {"type": "string"}}),
        json!({"uniqueItems": true}),
        json!(["a", "a"]),
    );
}

/// The constants are 2^53 + 1 and 2^53.
#[test]
fn witness_distinguishes_integers_that_round_to_the_same_double() {
    assert_witness(
        json!({"const": 9007199254740993_u64}),
        json!({"const": 9007199254740992_u64}),
        json!(9007199254740993_u64),
    );
}

#[test]
fn witness_uses_the_examples_and_defaults_of_the_schema() {
    assert_witness(
        json!({
            "type": "object",
            "properties": {"city": {"examples": ["Oslo"]}, "days": {"default": 7}, "unit": {}},
            "required": ["city", "days"],
        }),
        json!({"required": ["unit"]}),
        json!({"city": "Oslo", "days": 7}),
    );
}

#[test]
fn external_reference_is_undecided_unless_both_schemas_have_it() {
    let external = json!({"$ref": "https://example.com/schema.json"});
    assert_eq!(
        check_subset(&json!({}), &external),
        Ok(Inclusion::Undecided(UndecidedReason::UnresolvedReference))
    );
    assert_eq!(check_subset(&external, &external), Ok(Inclusion::Subset));
}

#[test]
fn pattern_with_a_backreference_is_undecided() {
    // Both patterns match the same strings, but no automaton can represent the first.
    let first = json!({"type": "string", "pattern": "^(a+)\\1$"});
    let second = json!({"type": "string", "pattern": "^(aa)+$"});
    assert_eq!(
        check_subset(&first, &second),
        Ok(Inclusion::Undecided(UndecidedReason::Pattern))
    );
}

#[test]
fn check_subset_returns_the_index_of_the_malformed_schema() {
    assert!(matches!(
        check_subset(&json!({}), &json!({"minimum": "5"})),
        Err((1, ParseError::Malformed { .. }))
    ));
    assert!(matches!(
        check_subset(&json!({"$schema": "urn:other"}), &json!({})),
        Err((0, ParseError::UnknownDialect(_)))
    ));
    assert_eq!(
        check_subset(&json!([]), &json!({})),
        Err((0, ParseError::NotASchema))
    );
}

#[test]
fn generate_sample_satisfies_formats_and_lengths() {
    let schema = json!({
        "properties": {"to": {"format": "email", "minLength": 20}, "on": {"format": "date"}},
        "required": ["to", "on"],
    });
    assert_eq!(
        generate_sample(&schema, SchemaMode::Request),
        // The solver pads its example address to `minLength` by repeating the last character.
        Some(json!({"to": "a@example.commmmmmmm", "on": "2026-01-15"}))
    );
}

#[test]
fn generate_sample_returns_none_for_an_unsatisfiable_schema() {
    let schema = json!({"properties": {"a": false}, "required": ["a"]});
    assert_eq!(generate_sample(&schema, SchemaMode::Request), None);
}

#[test]
fn recursive_schema_has_the_same_digest_however_far_it_is_unrolled() {
    let build_node = |child: Value, name: &str| {
        json!({
            "type": "object",
            "properties": {name: {"type": "string"}, "child": child},
        })
    };
    let compute_digest = |schema: Value| compute_schema_digest(&schema, SchemaMode::Request);
    let recursive = build_node(json!({"$ref": "#"}), "name");
    let expected = compute_digest(recursive.clone());

    assert_eq!(compute_digest(build_node(recursive, "name")), expected);
    let definition = build_node(json!({"$ref": "#/$defs/n"}), "name");
    assert_eq!(
        compute_digest(json!({"$ref": "#/$defs/n", "$defs": {"n": definition}})),
        expected
    );
    let alternating = build_node(build_node(json!({"$ref": "#"}), "label"), "name");
    assert_ne!(compute_digest(alternating), expected);
}
