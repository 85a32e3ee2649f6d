//! Which steps are derived from the difference between two schemas, and which breaks they resolve.
//!
//! An *adapter* has *steps* that translate old arguments to the new schema, and new results to the
//! old one. A *break* is a breaking change, and a *witness* is a call that demonstrates it. An
//! adapter is *sound* if its steps introduce no break of their own.
//!
//! `build_single_tool_catalog` names its tool `t`. The second argument of `build_object_schema`
//! lists the required properties.

use serde_json::{Value, json};
use toolkeel_contract::{
    Adapter, AdapterCoverage, CatalogFilter, RevisionHistory, ToolPolicy, diff_catalogs,
    diff_with_renames,
};

use crate::{build_object_schema, build_single_tool_catalog, parse_catalog};

/// The outcome of deriving an adapter for one schema.
struct Derivation {
    /// The list of steps, or `null` if there are none.
    steps: Value,
    coverage: AdapterCoverage,
}

/// Derives an adapter between two input or output schemas, and asserts that it is sound.
fn derive_adapter(schema_key: &str, old: &Value, new: &Value) -> Derivation {
    let old = build_single_tool_catalog(schema_key, old);
    let new = build_single_tool_catalog(schema_key, new);
    let findings = diff_catalogs(&old, &new);
    let adapter = Adapter::derive_from_findings(&old, &new, &findings, &[]);
    assert!(adapter.validate_steps(&old, &new).is_empty());

    let steps_key = if schema_key == "inputSchema" {
        "arguments"
    } else {
        "results"
    };
    Derivation {
        steps: adapter.to_json()["tools"]["t"][steps_key].take(),
        coverage: adapter.compute_coverage(&old, &new, &findings),
    }
}

/// Asserts that exactly `expected_steps` are derived, and that they resolve every break.
#[track_caller]
fn assert_resolved(schema_key: &str, old: Value, new: Value, expected_steps: Value) {
    let Derivation { steps, coverage } = derive_adapter(schema_key, &old, &new);
    assert_eq!(steps, expected_steps);
    assert!(coverage.unresolved.is_empty(), "{:?}", coverage.unresolved);
    assert!(!coverage.resolved.is_empty());
}

/// Works like [`assert_resolved`] for a change to the schema of the optional argument `name`.
#[track_caller]
fn assert_argument_resolved(name: &str, old: Value, new: Value, expected_steps: Value) {
    let old = build_object_schema(json!({name: old}), &[]);
    let new = build_object_schema(json!({name: new}), &[]);
    assert_resolved("inputSchema", old, new, expected_steps);
}

fn string_schema() -> Value {
    json!({"type": "string"})
}

fn integer_schema() -> Value {
    json!({"type": "integer"})
}

#[test]
fn renamed_argument_derives_a_move() {
    assert_resolved(
        "inputSchema",
        build_object_schema(json!({"ticket_id": string_schema()}), &["ticket_id"]),
        build_object_schema(json!({"ticketId": string_schema()}), &["ticketId"]),
        json!([{"move": "/ticket_id", "to": "/ticketId"}]),
    );
}

#[test]
fn respelled_enum_values_derive_a_map() {
    assert_argument_resolved(
        "status",
        json!({"enum": ["paid", "past_due"], "default": "paid"}),
        json!({"enum": ["PAID", "PAST-DUE", "VOID"], "default": "PAID"}),
        json!([{"map": "/status", "values": {"paid": "PAID", "past_due": "PAST-DUE"}}]),
    );
}

#[test]
fn integer_that_becomes_a_string_derives_a_conversion() {
    let expected_steps = json!([{"convert": "/id", "from": "integer", "to": "string"}]);
    assert_argument_resolved("id", integer_schema(), string_schema(), expected_steps);
}

#[test]
fn string_that_becomes_an_array_derives_a_conversion() {
    assert_argument_resolved(
        "tag",
        string_schema(),
        json!({"type": "array", "items": string_schema()}),
        json!([{"convert": "/tag", "from": "string", "to": "array"}]),
    );
}

#[test]
fn numeric_string_that_becomes_an_integer_derives_a_conversion() {
    assert_argument_resolved(
        "id",
        json!({"type": "string", "pattern": "^[1-9][0-9]*$"}),
        integer_schema(),
        json!([{"convert": "/id", "from": "string", "to": "integer"}]),
    );
}

#[test]
fn changed_default_derives_a_step_with_the_old_default() {
    assert_argument_resolved(
        "days",
        json!({"type": "integer", "default": 7}),
        json!({"type": "integer", "default": 30}),
        json!([{"default": "/days", "value": 7}]),
    );
}

#[test]
fn new_required_constant_derives_a_set() {
    assert_resolved(
        "inputSchema",
        build_object_schema(json!({"q": string_schema()}), &[]),
        build_object_schema(json!({"q": string_schema(), "v": {"const": 2}}), &["v"]),
        json!([{"set": "/v", "value": 2}]),
    );
}

#[test]
fn argument_that_is_no_longer_nullable_derives_omit_null() {
    assert_argument_resolved(
        "note",
        json!({"anyOf": [string_schema(), {"type": "null"}], "default": null}),
        json!({"type": "string", "default": null}),
        json!([{"omit_null": "/note"}]),
    );
}

fn build_flat_filter_schema() -> Value {
    build_object_schema(
        json!({"state": string_schema(), "max": integer_schema()}),
        &["state"],
    )
}

fn build_nested_filter_schema() -> Value {
    build_object_schema(json!({"filter": build_flat_filter_schema()}), &["filter"])
}

#[test]
fn arguments_that_are_nested_in_an_object_derive_moves() {
    let expected_steps = json!([
        {"move": "/max", "to": "/filter/max"},
        {"move": "/state", "to": "/filter/state"},
    ]);
    assert_resolved(
        "inputSchema",
        build_flat_filter_schema(),
        build_nested_filter_schema(),
        expected_steps,
    );
}

#[test]
fn flattened_object_derives_moves_and_a_drop() {
    let expected_steps = json!([
        {"move": "/filter/max", "to": "/max"},
        {"move": "/filter/state", "to": "/state"},
        {"drop": "/filter"},
    ]);
    assert_resolved(
        "inputSchema",
        build_nested_filter_schema(),
        build_flat_filter_schema(),
        expected_steps,
    );
}

#[test]
fn old_default_is_applied_before_its_argument_is_nested() {
    let build_schema = |default_days: u64| {
        build_object_schema(
            json!({"days": {"type": "integer", "default": default_days}}),
            &[],
        )
    };
    assert_resolved(
        "inputSchema",
        build_schema(7),
        build_object_schema(json!({"options": build_schema(30)}), &[]),
        json!([{"default": "/days", "value": 7}, {"move": "/days", "to": "/options/days"}]),
    );
}

#[test]
fn object_that_may_hold_other_values_is_not_dropped() {
    let flat_schema = build_object_schema(json!({"status": string_schema()}), &[]);
    let map_schema = json!({
        "type": "object",
        "properties": {"status": string_schema()},
        "additionalProperties": string_schema(),
    });
    for filter_schema in [map_schema, json!({"anyOf": [string_schema(), flat_schema]})] {
        let old = build_object_schema(json!({"filter": filter_schema}), &[]);
        let Derivation { steps, coverage } = derive_adapter("inputSchema", &old, &flat_schema);
        assert!(!steps.to_string().contains("drop"), "{steps}");
        assert!(!coverage.unresolved.is_empty(), "{steps}");
    }
}

#[test]
fn confirmation_constant_is_not_invented() {
    // A required boolean constant expresses consent, which only the caller may give. An optional
    // result constant need not have been present, so it is not filled in either.
    let without_constant = build_object_schema(json!({"q": string_schema()}), &[]);
    let properties = json!({"q": string_schema(), "sure": {"const": true}});
    let with_required_constant = build_object_schema(properties.clone(), &["sure"]);
    let with_optional_constant = build_object_schema(properties, &[]);

    let request = derive_adapter("inputSchema", &without_constant, &with_required_constant);
    assert_eq!(request.steps, Value::Null);
    let response = derive_adapter("outputSchema", &with_optional_constant, &without_constant);
    assert_eq!(response.steps, Value::Null);
}

#[test]
fn rename_to_another_operation_is_derived_only_if_it_is_explicit() {
    let [old, new] = ["archive", "delete"].map(|verb| {
        parse_catalog(&json!([{
            "name": format!("{verb}_ticket"),
            "description": format!("{verb} a ticket by its id."),
            "inputSchema": build_object_schema(json!({"id": {}}), &[]),
        }]))
    });
    let renames = [("archive_ticket".to_owned(), "delete_ticket".to_owned())];
    let findings = diff_with_renames(&old, &new, &renames);

    assert!(
        Adapter::derive_from_findings(&old, &new, &findings, &[])
            .tools
            .is_empty()
    );
    assert_eq!(
        Adapter::derive_from_findings(&old, &new, &findings, &renames)
            .tools
            .len(),
        1
    );
}

#[test]
fn rename_in_a_shared_definition_derives_a_move_for_each_use() {
    let build_schema = |name: &str| {
        let person = json!({"$ref": "#/$defs/Person"});
        let properties = json!({
            "author": {"anyOf": [person, {"type": "null"}]},
            "readers": {"type": "array", "items": person},
        });
        let mut schema = build_object_schema(properties, &[]);
        schema["$defs"]["Person"] = build_object_schema(json!({name: string_schema()}), &[name]);
        schema
    };
    let expected_steps = json!([
        {"move": "/author/full_name", "to": "/author/fullName"},
        {"move": "/readers/*/full_name", "to": "/readers/*/fullName"},
    ]);
    assert_resolved(
        "inputSchema",
        build_schema("full_name"),
        build_schema("fullName"),
        expected_steps,
    );
}

#[test]
fn result_steps_lead_from_the_new_schema_to_the_old() {
    let build_schema = |id_name: &str, id_schema: Value, state: &str| {
        let row = build_object_schema(
            json!({id_name: id_schema, "state": {"enum": [state]}}),
            &[id_name],
        );
        build_object_schema(json!({"rows": {"type": "array", "items": row}}), &["rows"])
    };
    assert_resolved(
        "outputSchema",
        build_schema("user_id", string_schema(), "open"),
        build_schema("userId", integer_schema(), "OPEN"),
        json!([
            {"move": "/rows/*/userId", "to": "/rows/*/user_id"},
            {"map": "/rows/*/state", "values": {"OPEN": "open"}},
            {"convert": "/rows/*/user_id", "from": "integer", "to": "string"},
        ]),
    );
}

#[test]
fn change_of_meaning_derives_no_step_and_keeps_its_witness() {
    // Each pair resembles a rename or a conversion, but a step could change the value's meaning, as
    // with another unit, a negation, or a lost leading zero.
    let string = string_schema();
    let integer = integer_schema();
    for (old_properties, new_properties) in [
        (
            json!({"timeout_ms": integer}),
            json!({"timeout_seconds": integer}),
        ),
        (
            json!({"state": {"enum": ["closed"]}}),
            json!({"state": {"enum": ["resolved"]}}),
        ),
        (
            json!({"sort": {"enum": ["-date"]}}),
            json!({"sort": {"enum": ["date"]}}),
        ),
        (json!({"id": string}), json!({"id": integer})),
        (
            json!({"zip": {"type": "string", "pattern": "^[0-9]+$"}}),
            json!({"zip": integer}),
        ),
        (json!({"user_id": string}), json!({"group_id": string})),
        (
            json!({"gross_total": integer}),
            json!({"net_total": integer}),
        ),
        (
            json!({"use_cache": {"type": "boolean"}}),
            json!({"no_cache": {"type": "boolean"}}),
        ),
        (
            json!({"shelf_code": {"type": "string", "description": "The code of the shelf"}}),
            json!({"aisle_code": {"type": "string", "description": "The code of the aisle"}}),
        ),
        (
            json!({"tags": {"type": "string", "description": "Comma-separated"}}),
            json!({"tags": {"type": "array", "items": string}}),
        ),
    ] {
        let old = build_object_schema(old_properties, &[]);
        let new = build_object_schema(new_properties, &[]);
        let Derivation { steps, coverage } = derive_adapter("inputSchema", &old, &new);
        assert_eq!(steps, Value::Null, "{old}");
        assert!(jsonschema::is_valid(
            &old,
            coverage.unresolved[0].witness.as_ref().unwrap()
        ));
    }
}

#[test]
fn unresolved_break_uses_the_old_argument_name() {
    let old = build_object_schema(json!({"max_rows": integer_schema()}), &[]);
    let new = build_object_schema(json!({"maxRows": {"type": "integer", "maximum": 9}}), &[]);
    let AdapterCoverage {
        resolved,
        unresolved,
    } = derive_adapter("inputSchema", &old, &new).coverage;

    assert_eq!(resolved[0].rule.id, "argument-renamed");
    assert_eq!(unresolved[0].path, "/max_rows");
    // 10 is the smallest integer above the new maximum.
    assert_eq!(unresolved[0].witness, Some(json!({"max_rows": 10})));
}

#[test]
fn derived_adapter_translates_the_current_policy_to_the_old_revision() {
    let build_catalog = |name: &str, argument: &str, output_schema: &Value| {
        let input_schema = build_object_schema(json!({argument: string_schema()}), &[]);
        let tool =
            json!({"name": name, "inputSchema": input_schema, "outputSchema": output_schema});
        parse_catalog(&json!([tool]))
    };
    let contact = build_object_schema(json!({"email": string_schema()}), &[]);
    let old = build_catalog("get_user", "org_id", &contact);
    let new = build_catalog(
        "getUser",
        "orgId",
        &build_object_schema(json!({"contact": contact}), &[]),
    );
    let adapter = Adapter::derive_from_findings(&old, &new, &diff_catalogs(&old, &new), &[]);
    let history = RevisionHistory::new(vec![old.into()], new.into(), [adapter]);

    // The policy uses the new names. `redact` removes result fields, and `bind` fills in an
    // argument from an attribute of the caller. The old revision has the index 0.
    let policy = json!({"scopes": ["pii"], "redact": ["/contact"], "bind": {"orgId": "tenant"}});
    let mut filter = CatalogFilter::default();
    filter.tool_policies.insert(
        "getUser".into(),
        ToolPolicy::parse(policy.as_object().unwrap()).unwrap(),
    );

    assert_eq!(
        json!(history.resolve_tool_policy(0, "get_user", &filter)),
        json!({"bind": {"org_id": "tenant"}, "redact": ["/contact", "/email"], "scopes": ["pii"]})
    );
}
