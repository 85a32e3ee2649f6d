//! Tests of which removals and additions the diff reports as renames.

use serde_json::{Value, json};
use toolkeel_contract::Subject;

use crate::{diff_documents, list_rule_ids};

fn build_tool(name: &str, description: &str, properties: Value) -> Value {
    json!({
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": properties},
    })
}

#[test]
fn ten_thousand_renamed_tools_are_each_matched_with_their_successor() {
    const TOOL_COUNT: usize = 10_000;
    let build_document = |verb: &str| -> Value {
        let tools = (0..TOOL_COUNT).map(|index| {
            let name = format!("{verb}_report_{index}");
            build_tool(
                &name,
                &format!("Returns report {index}."),
                json!({"id": {"type": "string"}}),
            )
        });
        tools.collect()
    };

    let findings = diff_documents(&build_document("get"), &build_document("fetch"));
    assert_eq!(findings.len(), TOOL_COUNT);
    for (index, finding) in findings.iter().enumerate() {
        assert_eq!(
            finding.subject,
            Subject::Tool(format!("get_report_{index}"))
        );
        assert_eq!(
            finding.new_value,
            Some(format!("fetch_report_{index}").into())
        );
    }
}

#[test]
fn equally_similar_tools_are_reported_as_additions() {
    let build_search = |name| build_tool(name, "Searches.", json!({"query": {"type": "string"}}));
    let old = json!([build_search("search")]);
    let new = json!([build_search("search_users"), build_search("search_teams")]);
    assert_eq!(
        list_rule_ids(&diff_documents(&old, &new)),
        ["tool-removed", "tool-added", "tool-added"]
    );
}

#[test]
fn equally_similar_arguments_are_reported_as_additions() {
    let string = json!({"type": "string"});
    let old = json!([build_tool("get", "Gets.", json!({"id": string}))]);
    let new = json!([build_tool(
        "get",
        "Gets.",
        json!({"user_id": string, "team_id": string})
    )]);
    assert_eq!(
        list_rule_ids(&diff_documents(&old, &new)),
        ["argument-removed", "argument-added", "argument-added"]
    );
}

#[test]
fn tool_with_a_different_verb_is_not_a_rename() {
    let properties = json!({"id": {"type": "string"}});
    let old = json!([build_tool(
        "get_user",
        "Gets a user by id.",
        properties.clone()
    )]);
    let new = json!([build_tool(
        "delete_user",
        "Deletes a user by id.",
        properties
    )]);
    assert_eq!(
        list_rule_ids(&diff_documents(&old, &new)),
        ["tool-removed", "tool-added"]
    );
}

#[test]
fn argument_with_an_opposite_name_is_not_a_rename() {
    let [old, new] = ["start_date", "end_date"].map(|name| {
        json!([build_tool(
            "list",
            "Lists.",
            json!({name: {"type": "string"}})
        )])
    });
    assert_eq!(
        list_rule_ids(&diff_documents(&old, &new)),
        ["argument-removed", "argument-added"]
    );
}

#[test]
fn changes_to_a_renamed_tool_are_reported_under_its_old_name() {
    let build_document = |name: &str, default_limit: u64| {
        let properties = json!({"limit": {"type": "integer", "default": default_limit}});
        json!([build_tool(name, "Returns one.", properties)])
    };

    let findings = diff_documents(
        &build_document("get_ticket", 5),
        &build_document("getTicket", 9),
    );
    assert_eq!(
        list_rule_ids(&findings),
        ["tool-renamed", "default-changed"]
    );
    for finding in findings {
        assert_eq!(finding.subject, Subject::Tool("get_ticket".into()));
    }
}
