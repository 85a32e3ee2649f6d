//! Which steps are derived between two schemas, their images, and their reversal.
//!
//! A *step* transforms a value of the *sender's* schema into one for the *receiver's*. The *image*
//! of a schema under steps is a schema that accepts every transformed value. The sender has the old
//! schema for a request, and the new one for a response. Steps are written in their stored form, in
//! which the first key names the kind of step, and its value is the path.

use serde_json::{Value, json};
use toolkeel_schema::{
    SchemaMode,
    translate::{Path, Step, StepError, compute_image, derive_steps, reverse_steps},
};

use crate::helpers::build_object;

fn parse_step(table: Value) -> Step {
    Step::parse(table.as_object().unwrap()).unwrap()
}

fn format_steps(steps: &[Step]) -> Value {
    steps.iter().map(Step::to_json).collect()
}

/// Derives the steps between two requests that have these properties.
fn derive_request_steps(old_properties: Value, new_properties: Value) -> Value {
    let old = build_object(old_properties);
    let new = build_object(new_properties);
    format_steps(&derive_steps(&old, &new, SchemaMode::Request))
}

#[test]
fn derive_steps_moves_a_renamed_property_in_the_direction_of_the_message() {
    let old = build_object(json!({"userId": {"type": "string"}}));
    let new = build_object(json!({"user_id": {"type": "string"}}));
    assert_eq!(
        format_steps(&derive_steps(&old, &new, SchemaMode::Request)),
        json!([{"move": "/userId", "to": "/user_id"}])
    );
    assert_eq!(
        format_steps(&derive_steps(&old, &new, SchemaMode::Response)),
        json!([{"move": "/user_id", "to": "/userId"}])
    );
}

#[test]
fn derive_steps_skips_a_rename_that_changes_the_unit() {
    let steps = derive_request_steps(
        json!({"timeout_ms": {"type": "integer"}}),
        json!({"timeout_seconds": {"type": "integer"}}),
    );
    assert_eq!(steps, json!([]));
}

#[test]
fn derive_steps_drops_an_object_after_moving_out_its_last_member() {
    let steps = derive_request_steps(
        json!({"page": build_object(json!({"size": {"type": "integer"}}))}),
        json!({"page_size": {"type": "integer"}}),
    );
    assert_eq!(
        steps,
        json!([{"move": "/page/size", "to": "/page_size"}, {"drop": "/page"}])
    );
}

#[test]
fn derive_steps_maps_respelled_enum_values() {
    let steps = derive_request_steps(
        json!({"state": {"enum": ["in_progress", "done"]}}),
        json!({"state": {"enum": ["IN-PROGRESS", "done"]}}),
    );
    assert_eq!(
        steps,
        json!([{"map": "/state", "values": {"in_progress": "IN-PROGRESS"}}])
    );
}

#[test]
fn derive_steps_converts_a_type_only_if_every_value_converts() {
    let [integer, string] = ["integer", "string"].map(|name| json!({"id": {"type": name}}));
    assert_eq!(
        derive_request_steps(integer.clone(), string.clone()),
        json!([{"convert": "/id", "from": "integer", "to": "string"}])
    );
    assert_eq!(derive_request_steps(string, integer), json!([]));
}

#[test]
fn derive_steps_inserts_the_old_default_if_the_default_changes() {
    let [old, new] = [10, 50].map(|limit| json!({"limit": {"type": "integer", "default": limit}}));
    assert_eq!(
        derive_request_steps(old, new),
        json!([{"default": "/limit", "value": 10}])
    );
}

#[test]
fn derive_steps_sets_a_new_required_constant_unless_it_expresses_consent() {
    let old = build_object(json!({}));
    // Only the caller may give consent, which the name `confirm` indicates.
    let mut new = build_object(json!({"version": {"const": 2}, "confirm": {"const": "yes"}}));
    new["required"] = json!(["version", "confirm"]);
    assert_eq!(
        format_steps(&derive_steps(&old, &new, SchemaMode::Request)),
        json!([{"set": "/version", "value": 2}])
    );
}

#[test]
fn image_of_a_rename_renames_the_property_in_required_too() {
    let schema = json!({"properties": {"a": {"type": "string"}}, "required": ["a"]});
    assert_eq!(
        compute_image(&schema, &[parse_step(json!({"move": "/a", "to": "/b"}))]),
        Ok(json!({"properties": {"b": {"type": "string"}}, "required": ["b"]}))
    );
}

#[test]
fn compute_image_returns_the_index_of_a_step_with_an_undeclared_path() {
    // The first `drop` removes `/a`, so the second one, at index 1, fails.
    let step = parse_step(json!({"drop": "/a"}));
    assert_eq!(
        compute_image(&build_object(json!({"a": {}})), &[step.clone(), step]),
        Err((1, StepError::Undeclared(Path::new("/a"))))
    );
}

#[test]
fn compute_image_rejects_a_move_onto_a_declared_property() {
    let step = parse_step(json!({"move": "/a", "to": "/b"}));
    assert_eq!(
        compute_image(&build_object(json!({"a": {}, "b": {}})), &[step]),
        Err((0, StepError::Overwrites(Path::new("/b"))))
    );
}

#[test]
fn reverse_steps_drops_the_object_that_a_move_created() {
    let sender = build_object(json!({"size": {"type": "integer"}}));
    let receiver = build_object(json!({"page": sender}));
    let step = parse_step(json!({"move": "/size", "to": "/page/size"}));
    assert_eq!(
        format_steps(&reverse_steps(&[step], &sender, &receiver)),
        json!([{"move": "/page/size", "to": "/size"}, {"drop": "/page"}])
    );
}

#[test]
fn reverse_steps_omits_a_mapped_value_that_has_two_origins() {
    let sender = build_object(json!({"state": {"enum": ["a", "b", "c"]}}));
    let receiver = build_object(json!({"state": {"enum": ["x", "y"]}}));
    let step = parse_step(json!({"map": "/state", "values": {"a": "x", "b": "x", "c": "y"}}));
    assert_eq!(
        format_steps(&reverse_steps(&[step], &sender, &receiver)),
        json!([{"map": "/state", "values": {"y": "c"}}])
    );
}
