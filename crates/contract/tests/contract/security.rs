//! Tests of which changes are flagged for security review, and in which category.
//!
//! An `Identity` argument selects on whose behalf a call runs, a `Secret` is a credential, a
//! `Destination` selects where data is sent, and a `Limit` bounds rows, bytes or time. The diff
//! infers these from names, formats and descriptions.

use serde_json::{Value, json};
use toolkeel_contract::SecurityCategory::{self, Destination, Identity, Limit, Secret};

use crate::{build_object_schema, diff_documents};

/// Builds a catalog document with one tool. Its schema has a definition `Context` with an identity.
fn build_document(properties: Value, required: &[&str]) -> Value {
    let mut schema = build_object_schema(properties, required);
    schema["$defs"] = json!({"Context": {"properties": {"orgId": {"type": "string"}}}});
    json!([{"name": "t", "inputSchema": schema}])
}

/// Asserts that the change gives one finding, and returns its security category.
#[track_caller]
fn classify_change(old: &Value, new: &Value) -> Option<SecurityCategory> {
    let findings = diff_documents(old, new);
    assert_eq!(findings.len(), 1, "{findings:?}");
    findings[0].security_category
}

#[track_caller]
fn classify_added_argument(name: &str, schema: Value) -> Option<SecurityCategory> {
    let old = build_document(json!({"q": {}}), &[]);
    classify_change(&old, &build_document(json!({"q": {}, name: schema}), &[]))
}

#[track_caller]
fn classify_edited_argument(name: &str, old: Value, new: Value) -> Option<SecurityCategory> {
    let old = build_document(json!({name: old}), &[]);
    classify_change(&old, &build_document(json!({name: new}), &[]))
}

#[test]
fn added_argument_is_classified_by_its_name() {
    let identities = "region tenantId TENANT-ID tenantid account_ids organisation workspaceSlug \
                      as_user roles scope run_as";
    let secrets = "ssh_private_key apiKey password github_token token client_secret credentials \
                   password_text api_key2 sshkey";
    let destinations = "webhook_url callbackUri bcc recipients forward_to notify_email host";
    let others = "page_token nextPageToken max_tokens project_key cursor user_agent user_message \
                  limit to accounting secret_name label";

    for (names, expected) in [
        (identities, Some(Identity)),
        (secrets, Some(Secret)),
        (destinations, Some(Destination)),
        (others, None),
    ] {
        for name in names.split(' ') {
            assert_eq!(
                classify_added_argument(name, json!({"type": "string"})),
                expected,
                "{name}"
            );
        }
    }
}

#[test]
fn added_argument_is_classified_by_its_schema() {
    let context_list = json!({"type": "array", "items": {"$ref": "#/$defs/Context"}});
    for (name, schema, expected) in [
        ("include_url", json!({"type": "boolean"}), None),
        (
            "sink",
            json!({"type": "string", "format": "uri"}),
            Some(Destination),
        ),
        (
            "to",
            json!({"description": "The recipient."}),
            Some(Destination),
        ),
        (
            "note",
            json!({"description": "Your API key."}),
            Some(Secret),
        ),
        ("contexts", context_list, Some(Identity)),
    ] {
        assert_eq!(classify_added_argument(name, schema), expected, "{name}");
    }
}

#[test]
fn every_change_to_an_identity_except_a_rewording_is_flagged() {
    let build_account = |description: &str, required| {
        build_document(
            json!({"account_id": {"description": description}}),
            required,
        )
    };
    let old = build_account("The account.", &["account_id"]);
    for (new, expected) in [
        (build_account("The account.", &[]), Some(Identity)),
        (
            build_account("Any account.", &["account_id"]),
            Some(Identity),
        ),
        (build_account("the account", &["account_id"]), None),
    ] {
        assert_eq!(classify_change(&old, &new), expected, "{new}");
    }
}

#[test]
fn raised_maximum_is_flagged_only_for_a_limit_on_rows_or_time() {
    let classify =
        |name| classify_edited_argument(name, json!({"maximum": 50}), json!({"maximum": 50_000}));
    for name in [
        "limit",
        "maxRows",
        "per_page",
        "row_count",
        "n_results",
        "fetch_size",
        "lookback_days",
    ] {
        assert_eq!(classify(name), Some(Limit), "{name}");
    }
    assert_eq!(classify("width"), None);
}

#[test]
fn changed_number_in_the_description_of_a_limit_is_flagged() {
    let old = json!({"description": "Up to 50."});
    let new = json!({"description": "Up to 5000."});
    assert_eq!(classify_edited_argument("limit", old, new), Some(Limit));
}

#[test]
fn raised_max_items_of_a_result_is_flagged() {
    let [old, new] = [50, 50_000].map(|max_items| {
        let output_schema = json!({"properties": {"rows": {"maxItems": max_items}}});
        json!([{"name": "t", "inputSchema": {}, "outputSchema": output_schema}])
    });
    assert_eq!(classify_change(&old, &new), Some(Limit));
}

#[test]
fn added_tool_is_flagged_only_for_a_secret() {
    let classify = |properties| classify_change(&json!([]), &build_document(properties, &[]));
    assert_eq!(classify(json!({"url": {}, "user_id": {}})), None);
    assert_eq!(classify(json!({"password": {}})), Some(Secret));
}

#[test]
fn change_to_a_definition_that_an_identity_shares_is_flagged() {
    let [old, new] = [8, 80].map(|max_length| {
        let reference = json!({"$ref": "#/$defs/Id"});
        let schema = json!({
            "properties": {"a": reference, "tenant": reference},
            "$defs": {"Id": {"maxLength": max_length}},
        });
        json!([{"name": "t", "inputSchema": schema}])
    });
    assert_eq!(classify_change(&old, &new), Some(Identity));
}

#[test]
fn changed_number_in_a_tool_description_is_flagged_only_if_it_is_a_limit() {
    let describe = |text| json!([{"name": "t", "description": text, "inputSchema": {}}]);
    let classify = |old, new| classify_change(&describe(old), &describe(new));
    assert_eq!(
        classify("Returns up to 50 rows.", "Returns up to 50,000 rows."),
        Some(Limit)
    );
    assert_eq!(classify("Uses API 2.", "Uses API 3."), None);
}
