//! How `diff_schemas` follows values through the branches of `anyOf` and `oneOf`.
//!
//! A *tag* is a property whose value selects the branch. An expected edit reads "path change", and
//! for a break continues with an affected call, and whether that is now `rejected`, or `accepted`
//! but misread. `Rewritten` means that only the schema's hash changed.

use serde_json::{Value, json};
use toolkeel_schema::{Compatibility, SchemaMode, diff_schemas};

use crate::helpers::{build_object, describe_edits};

/// Returns an object with `properties`, and the required tag `kind` that has the schema `tag`.
fn build_tagged_object(tag: Value, mut properties: Value) -> Value {
    properties["kind"] = tag;
    json!({"type": "object", "properties": properties, "required": ["kind"]})
}

fn build_mail_branch() -> Value {
    let properties = json!({"address": {"type": "string"}, "retries": {"type": "integer"}});
    build_tagged_object(json!({"const": "mail"}), properties)
}

fn build_sms_branch() -> Value {
    let properties = json!({"number": {"type": "string"}, "retries": {"type": "integer"}});
    build_tagged_object(json!({"const": "sms"}), properties)
}

fn build_recipient_union(branches: [Value; 2]) -> Value {
    build_object(json!({"to": {"oneOf": branches}}))
}

#[test]
fn property_removed_from_one_tagged_branch_is_reported_with_that_tag() {
    let old = build_recipient_union([build_mail_branch(), build_sms_branch()]);
    let sms = build_tagged_object(
        json!({"const": "sms"}),
        json!({"number": {"type": "string"}}),
    );
    let new = build_recipient_union([sms, build_mail_branch()]);
    assert_eq!(
        describe_edits(&old, &new),
        [r#"/to/retries PropertyRemoved: {"to":{"retries":1,"kind":"sms"}} accepted"#]
    );
}

#[test]
fn property_added_to_one_tagged_branch_is_not_compared_with_another_branch() {
    let old = build_recipient_union([build_mail_branch(), build_sms_branch()]);
    let mut sms = build_sms_branch();
    sms["properties"]["address"] = json!({"type": "integer"});
    let new = build_recipient_union([build_mail_branch(), sms]);
    assert_eq!(describe_edits(&old, &new), ["/to/address PropertyAdded"]);
}

#[test]
fn removed_tagged_branch_is_described_by_its_tag() {
    let old = build_recipient_union([build_mail_branch(), build_sms_branch()]);
    let new = build_object(json!({"to": build_mail_branch()}));
    assert_eq!(
        describe_edits(&old, &new),
        [r#"/to can no longer be an object whose `kind` is "sms": {"to":{"kind":"sms"}} rejected"#]
    );
}

/// Returns a schema whose `n` is an integer up to `first_maximum`, or from `second_minimum` on.
/// With 10 and 11, or 5 and 6, it accepts every integer.
fn build_range_union(first_maximum: u32, second_minimum: u32) -> Value {
    build_object(json!({"n": {"anyOf": [
        {"type": "integer", "maximum": first_maximum},
        {"type": "integer", "minimum": second_minimum},
    ]}}))
}

#[test]
fn narrowed_branch_is_compatible_if_another_branch_accepts_its_values() {
    assert_eq!(
        describe_edits(&build_range_union(10, 11), &build_range_union(5, 6)),
        [" Rewritten"]
    );
}

#[test]
fn narrowed_branch_is_breaking_if_no_other_branch_accepts_its_values() {
    assert_eq!(
        describe_edits(&build_range_union(10, 11), &build_range_union(5, 11)),
        [r#"/n `maximum` was 10, now 5: {"n":6} rejected"#]
    );
}

#[test]
fn change_from_any_of_to_one_of_breaks_a_call_that_matches_two_branches() {
    let branches = json!([
        {"properties": {"id": {}}, "required": ["id"]},
        {"properties": {"name": {}}, "required": ["name"]},
    ]);
    let old = json!({"anyOf": branches});
    let new = json!({"oneOf": branches});

    let edits = diff_schemas(&old, &new, SchemaMode::Request).unwrap();
    let expected = Compatibility::BreakingWithWitness {
        witness: json!({"id": "a", "name": "a"}),
        is_rejected: true,
    };
    assert!(
        matches!(&edits[..], [edit] if edit.compatibility == expected),
        "{edits:?}"
    );
}

/// Returns one object that allows each of `tags`, and declares the string `q`.
fn build_unsplit_object(tags: &[&str]) -> Value {
    build_tagged_object(json!({"enum": tags}), json!({"q": {"type": "string"}}))
}

/// Returns a union with a branch `a` that declares the string `q`, and a branch `b`.
fn build_split_union(second_branch_properties: Value) -> Value {
    json!({"anyOf": [
        build_tagged_object(json!({"const": "a"}), json!({"q": {"type": "string"}})),
        build_tagged_object(json!({"const": "b"}), second_branch_properties),
    ]})
}

#[test]
fn object_split_into_equivalent_branches_is_only_a_rewrite() {
    let new = build_split_union(json!({"q": {"type": "string"}}));
    assert_eq!(
        describe_edits(&build_unsplit_object(&["a", "b"]), &new),
        [" Rewritten"]
    );
}

#[test]
fn object_split_into_branches_reports_a_property_that_one_branch_lacks() {
    assert_eq!(
        describe_edits(
            &build_unsplit_object(&["a", "b"]),
            &build_split_union(json!({}))
        ),
        [r#"/q PropertyLeftVariant: {"kind":"b","q":"a"} accepted"#]
    );
}

#[test]
fn object_split_into_branches_reports_a_limit_that_one_branch_adds() {
    let new = build_split_union(json!({"q": {"type": "string", "maxLength": 1}}));
    assert_eq!(
        describe_edits(&build_unsplit_object(&["a", "b"]), &new),
        [r#"/q `maxLength` is now 1: {"kind":"b","q":"aa"} rejected"#]
    );
}

#[test]
fn object_split_into_branches_reports_a_tag_that_no_branch_has() {
    let new = build_split_union(json!({"q": {"type": "string"}}));
    assert_eq!(
        describe_edits(&build_unsplit_object(&["a", "b", "c"]), &new),
        [r#" has lost a variant: {"kind":"c"} rejected"#]
    );
}

#[test]
fn call_that_moves_to_a_branch_without_its_argument_is_breaking() {
    let [old, new] = ["string", "integer"].map(|id_type| {
        let by_id = build_object(json!({"id": {"type": id_type}}));
        json!({"anyOf": [by_id, build_object(json!({"name": {}}))]})
    });
    assert_eq!(
        describe_edits(&old, &new)[0],
        r#"/id PropertyLeftVariant: {"id":"a"} accepted"#
    );
}

#[test]
fn closing_the_branches_of_any_of_is_not_an_edit() {
    let [open, closed] = [true, false].map(|is_open| {
        let branches = ["id", "name"].map(|key| {
            json!({"properties": {key: {}}, "required": [key], "additionalProperties": is_open})
        });
        json!({"anyOf": branches})
    });
    assert_eq!(describe_edits(&open, &closed), [""; 0]);
}

#[test]
fn argument_is_not_reported_as_lost_for_a_call_that_another_branch_accepts() {
    let build_closed =
        |properties: Value| json!({"properties": properties, "additionalProperties": false});
    let old = build_closed(json!({"kind": {"enum": ["a", "b"]}, "a": {}, "b": {}}));
    let branches = ["a", "b"].map(|kind| build_closed(json!({"kind": {"const": kind}, kind: {}})));

    let edits = describe_edits(&old, &json!({"anyOf": branches}));
    // Each branch lacks the argument of the other, which gives two edits. Both witnesses must be
    // calls that neither branch accepts.
    assert_eq!(edits.len(), 2, "{edits:?}");
    assert!(
        edits.iter().all(|edit| edit.ends_with("rejected")),
        "{edits:?}"
    );
}
