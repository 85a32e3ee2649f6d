//! Tests of the parsing, filtering and serialization of catalogs.
//!
//! A *snapshot* is a catalog that is saved as JSON, with its digests. A *compact* catalog holds its
//! entries as unparsed text. A *volatile* value differs between two starts of a server.

use serde_json::json;

use super::*;

fn parse_catalog(document: Value) -> Result<Catalog, CatalogError> {
    Catalog::parse(document, &CatalogFilter::default())
}

fn build_tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

#[test]
fn parse_accepts_an_array_a_result_and_a_response() {
    let tools = json!([build_tool("get")]);
    for document in [
        json!({"result": {"tools": tools}}),
        json!({"tools": tools}),
        tools,
    ] {
        let catalog = parse_catalog(document).unwrap();
        assert_eq!(Vec::from_iter(catalog.tools().keys()), ["get"]);
        assert!(catalog.has_only_tools());
    }
}

#[test]
fn parse_reports_why_a_document_is_invalid() {
    for (document, expected) in [
        (
            json!(1),
            "it is not a catalog: it is neither an object nor an array",
        ),
        (
            json!({"error": {"message": "no"}}),
            "it is a JSON-RPC error, not a catalog: \"no\"",
        ),
        (
            json!({"tools": [], "nextCursor": "2"}),
            "it is only one page of a catalog: it has a `nextCursor`",
        ),
        (
            json!({"tools": [], "format": 2}),
            "it has format 2, and this toolkeel reads format 1",
        ),
        (json!({"tools": null}), "`tools` is not a list"),
        (json!([{}]), "entry 1 of `tools` has no `name`"),
        (
            json!([build_tool("get"), build_tool("get")]),
            "`tools` has a duplicate name: `get` is listed twice",
        ),
    ] {
        assert_eq!(parse_catalog(document).unwrap_err().to_string(), expected);
    }
}

#[test]
fn protocol_generation_is_derived_from_the_protocol_version() {
    for (version, expected) in [
        (json!("2025-11-25"), Some(ProtocolGeneration::Legacy)),
        (json!("2026-07-28"), Some(ProtocolGeneration::Modern)),
        (Value::Null, None),
    ] {
        let catalog = parse_catalog(json!({"tools": [], "protocolVersion": version})).unwrap();
        assert_eq!(catalog.protocol_generation, expected);
    }
}

#[test]
fn snapshot_has_its_public_keys_in_order() {
    let filter = CatalogFilter {
        exclude_tools: ["delete".to_owned()].into(),
        ..CatalogFilter::default()
    };
    let document = json!({
        // `facts` holds the policy of each tool, such as its limits.
        "facts": {"get": {"max_rows": 1}},
        "tools": [build_tool("get"), build_tool("delete")],
        "instructions": "Use get.",
        "serverInfo": {"version": "1"},
    });
    let snapshot = Catalog::parse(document, &filter).unwrap().into_snapshot();

    let expected_keys = [
        "format",
        "contract",
        "surface",
        "serverInfo",
        "instructions",
        "tools",
        "prompts",
        "resourceTemplates",
        "facts",
        "filteredTools",
        "toolDigests",
    ];
    assert_eq!(
        Vec::from_iter(snapshot.as_object().unwrap().keys()),
        expected_keys
    );
    assert_eq!(snapshot["filteredTools"], json!(["delete"]));
}

#[test]
fn to_parsed_leaves_the_catalog_compact() {
    let mut catalog = parse_catalog(json!([build_tool("get")])).unwrap();
    catalog.compact();
    assert_eq!(catalog.to_parsed().tools().len(), 1);
    assert!(catalog.entries.is_compact());
}

#[test]
fn find_volatile_paths_lists_the_values_that_differ() {
    let [first, second] = ["Monday", "Tuesday"].map(|day| {
        let tool = json!({"name": "get", "inputSchema": {"properties": {"day": {"default": day}}}});
        parse_catalog(json!({"tools": [tool], "instructions": day})).unwrap()
    });
    // The keys are tool names. The empty name stands for the server as a whole.
    let expected = json!({"": ["/instructions"], "get": ["/inputSchema/properties/day/default"]});
    assert_eq!(json!(find_volatile_paths(&first, &second)), expected);
}
