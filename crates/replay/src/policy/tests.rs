//! Unit tests of the policy stages of a replayed call.
//!
//! A *consumer* is the identity as which a call is made. The policy `bind = {org = "tenant"}` fills
//! in the *bound* argument `org` from its attribute `tenant`. An *observation* is what the client
//! would receive.
//!
//! A *scope* is a permission that a tool requires. A policy `table` is a tool's settings as written
//! in `toolkeel.toml`. A *step* is one edit that translates the client's arguments to the server's
//! version. Replay does not enforce schemas or size limits, because it must observe the servers'
//! own behavior.
//!
//! The policy `redact` lists the JSON pointers whose values are removed from a result. `row_count`
//! is the length of a result's longest list of *records* (objects or arrays), or the number of its
//! JSON text blocks.

use toolkeel_policy::test_support::parse_policy;
use toolkeel_schema::translate::Step;

use super::*;

fn compile_policy(table: &Value) -> CompiledToolPolicy {
    CompiledToolPolicy::new(parse_policy(table), None)
}

/// Builds a consumer with the attribute `tenant`. `scopes` of `None` grants every scope.
fn build_consumer(tenant: Option<&str>, scopes: Option<&[&str]>) -> CaseConsumer {
    CaseConsumer {
        tenant: tenant.map(String::from),
        scopes: scopes.map(|scopes| scopes.iter().map(ToString::to_string).collect()),
        ..CaseConsumer::default()
    }
}

/// Builds an enforcer for a client and a server of the same version.
fn build_enforcer<'a>(
    policy: &'a CompiledToolPolicy,
    consumer: Option<&'a CaseConsumer>,
) -> PolicyEnforcer<'a> {
    let tool = ToolVersion {
        name: "search",
        policy,
        definition: &Value::Null,
    };
    PolicyEnforcer {
        client: tool,
        server: tool,
        translation: Translation::IDENTITY,
        consumer,
    }
}

/// Returns the arguments that the server receives, or else the observed rejection.
fn prepare_arguments(enforcer: &PolicyEnforcer<'_>, arguments: &Value) -> Result<Value, Value> {
    match enforcer.prepare_call(arguments.as_object().unwrap()) {
        Ok(params) => Ok(params.arguments().clone()),
        Err(error) => Err(observe_rejection(&error).value),
    }
}

fn observe_result(policy_table: &Value, result: &Value) -> Observation {
    build_enforcer(&compile_policy(policy_table), None).apply_result_policy(&result.to_string())
}

#[test]
fn consumer_without_a_required_scope_is_rejected() {
    let policy = compile_policy(&json!({"scopes": ["write"]}));
    let consumer = build_consumer(None, Some(&["read"]));
    assert_eq!(
        prepare_arguments(&build_enforcer(&policy, Some(&consumer)), &json!({})),
        Err(json!({"code": "FORBIDDEN", "message": "the caller does not have `write`"}))
    );
}

#[test]
fn consumer_without_a_list_of_scopes_has_every_scope() {
    let policy = compile_policy(&json!({"scopes": ["write"]}));
    let consumer = build_consumer(None, None);
    assert!(prepare_arguments(&build_enforcer(&policy, Some(&consumer)), &json!({})).is_ok());
}

#[test]
fn bound_argument_requires_its_attribute() {
    let policy = compile_policy(&json!({"bind": {"org": "tenant"}}));
    let consumer = build_consumer(None, None);
    let result = prepare_arguments(&build_enforcer(&policy, Some(&consumer)), &json!({}));
    assert_eq!(
        result.unwrap_err()["message"],
        "the caller does not have `tenant`"
    );
}

#[test]
fn absent_or_equal_bound_argument_gets_the_attribute() {
    let policy = compile_policy(&json!({"bind": {"org": "tenant"}}));
    let consumer = build_consumer(Some("acme"), None);
    for arguments in [json!({}), json!({"org": "acme"})] {
        let result = prepare_arguments(&build_enforcer(&policy, Some(&consumer)), &arguments);
        assert_eq!(result, Ok(json!({"org": "acme"})));
    }
}

#[test]
fn conflicting_bound_argument_is_forbidden() {
    let policy = compile_policy(&json!({"bind": {"org": "tenant"}}));
    let consumer = build_consumer(Some("acme"), None);
    // `ORG` is rejected even with the right value, because it is another spelling of `org`.
    for arguments in [json!({"org": "other"}), json!({"ORG": "acme"})] {
        let result = prepare_arguments(&build_enforcer(&policy, Some(&consumer)), &arguments);
        assert_eq!(result.unwrap_err()["code"], "FORBIDDEN");
    }
}

#[test]
fn server_binding_accepts_a_moved_argument_only_with_the_consumers_value() {
    let server_policy = compile_policy(&json!({"bind": {"account": "tenant"}}));
    let consumer = build_consumer(Some("acme"), None);
    let step = json!({"move": "/org", "to": "/account"});
    let translation = Translation {
        argument_steps: vec![Step::parse(step.as_object().unwrap()).unwrap()],
        ..Translation::default()
    };
    let prepare_for_client = |client_table: Value, arguments: Value| {
        let client_policy = compile_policy(&client_table);
        let mut enforcer = build_enforcer(&client_policy, Some(&consumer));
        enforcer.server.policy = &server_policy;
        enforcer.translation = &translation;
        prepare_arguments(&enforcer, &arguments)
    };

    // The step moves `org` to `account`. The first client has `org` bound, and the second sends
    // another tenant's value in it.
    let bound = prepare_for_client(json!({"bind": {"org": "tenant"}}), json!({}));
    assert_eq!(bound, Ok(json!({"account": "acme"})));
    let conflicting = prepare_for_client(json!({}), json!({"org": "other"}));
    assert_eq!(conflicting.unwrap_err()["code"], "FORBIDDEN");
}

#[test]
fn call_without_a_consumer_is_neither_bound_nor_validated() {
    let policy = compile_policy(&json!({"scopes": ["write"], "bind": {"org": "tenant"}}));
    let definition = json!({"inputSchema": {"properties": {"org": {"type": "string"}}}});
    let mut enforcer = build_enforcer(&policy, None);
    enforcer.client.definition = &definition;
    let arguments = json!({"org": 7, "undeclared": true});
    assert_eq!(prepare_arguments(&enforcer, &arguments), Ok(arguments));
}

#[test]
fn result_above_the_limits_of_the_policy_is_still_observed() {
    let result = json!({"structuredContent": {"rows": [1, 2]}});
    let observation = observe_result(&json!({"max_rows": 1, "max_bytes": 1}), &result);
    assert_eq!(observation.outcome, CallOutcome::Ok);
    assert_eq!(observation.value, json!({"rows": [1, 2]}));
}

#[test]
fn row_count_prefers_records_to_a_longer_list_of_scalars() {
    let result = json!({"structuredContent": {"columns": [1, 2, 3], "rows": [[1, 2, 3]]}});
    assert_eq!(observe_result(&json!({}), &result).row_count, 1);
}

#[test]
fn row_count_includes_json_blocks_and_excludes_prose() {
    let result = json!({"content": [{"text": "{}"}, {"text": "prose"}, {"text": "prose"}]});
    assert_eq!(observe_result(&json!({}), &result).row_count, 1);
}

#[test]
fn row_count_includes_redacted_rows() {
    let result = json!({"structuredContent": {"rows": [{}, {}]}});
    assert_eq!(
        observe_result(&json!({"redact": ["/rows"]}), &result).row_count,
        2
    );
}

#[test]
fn redacted_value_is_removed_from_the_result_and_recorded() {
    let result = json!({"content": [], "structuredContent": {"name": "Ada", "ssn": "123-45-6789"}});
    let observation = observe_result(&json!({"redact": ["/ssn"]}), &result);
    assert_eq!(observation.value["name"], "Ada");
    assert!(!observation.value.to_string().contains("6789"));
    assert_eq!(observation.redacted_values, ["123-45-6789"]);
}

#[test]
fn error_of_a_tool_with_redactions_loses_its_text() {
    let result = json!({"isError": true, "content": [{"type": "text", "text": "bad 123-45-6789"}]});
    let observation = observe_result(&json!({"redact": ["/ssn"]}), &result);
    assert_eq!(observation.outcome, CallOutcome::Error);
    assert!(!observation.value.to_string().contains("6789"));
}
