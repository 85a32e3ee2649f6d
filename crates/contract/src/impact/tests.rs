//! Tests of which consumers a finding affects.
//!
//! A *consumer* is a named client. Its calls are known from the gateway's call log, or from its
//! declaration in `toolkeel.toml`. A *finding* is one reported change to a tool.

use serde_json::json;

use super::*;
use crate::CatalogFilter;

/// Computes the impact of a finding at `path` of the tool `get`.
///
/// The log has 5 calls by `logged` that send `/query`. The consumer `declared` sends `limit` and
/// reads `rows`.
fn compute_test_impact(rule: &'static Rule, path: &str) -> Value {
    let tools = json!([{"name": "get", "inputSchema": {}}]);
    let catalog = Catalog::parse(tools, &CatalogFilter::default()).unwrap();
    let history = RevisionHistory::new(Vec::new(), catalog.into(), []);
    let consumers =
        json!({"declared": {"calls": {"crm/get": {"sends": ["limit"], "reads": ["rows"]}}}});
    let consumers = serde_json::from_value(consumers).unwrap();
    let arguments = serde_json::from_value(json!({"used": ["/query"]})).unwrap();

    let mut index = UsageIndex::new("crm", &history, &consumers);
    index.record_calls("logged", (Section::Tools, "get"), None, &arguments, 5);
    let finding = Finding {
        subject: Subject::Tool("get".to_owned()),
        path: path.to_owned(),
        ..Finding::new(rule, "")
    };
    json!(index.compute_impact(&finding, None))
}

#[test]
fn removed_argument_affects_the_consumers_that_send_it() {
    let impact = compute_test_impact(&request::ARGUMENT_REMOVED, "/limit");
    assert_eq!(
        impact,
        json!([{"consumer": "declared", "calls": 0, "declared": true}])
    );
}

#[test]
fn changed_default_affects_the_consumers_that_omit_the_argument() {
    let impact = compute_test_impact(&request::DEFAULT_CHANGED, "/limit");
    assert_eq!(impact, json!([{"consumer": "logged", "calls": 5}]));
}

#[test]
fn removed_result_field_does_not_affect_a_consumer_that_declares_other_fields() {
    let impact = compute_test_impact(&response::RESULT_FIELD_REMOVED, "/total");
    assert_eq!(impact, json!([{"consumer": "logged", "calls": 5}]));
}

#[test]
fn compatible_finding_has_no_impact() {
    assert_eq!(
        compute_test_impact(&request::ARGUMENT_WIDENED, "/limit"),
        Value::Null
    );
}

#[test]
fn logged_arguments_read_enum_values_from_the_stored_key() {
    let stored = json!({"enums": [["/state", "open"]]});
    let arguments: LoggedArguments = serde_json::from_value(stored).unwrap();
    assert_eq!(
        arguments.enum_values,
        [("/state".to_owned(), json!("open"))]
    );
}
