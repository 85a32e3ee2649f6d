//! Builds contracts, callers and drift for unit tests, in this crate and in those above it.
//!
//! A *contract* is a server's *revisions* (its approved catalogs) with its configuration. *Drift*
//! is a difference between an approved catalog and the live one of the *upstream* server.

#![expect(clippy::unwrap_used, reason = "only tests call these functions")]

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use foldhash::HashMap;
use serde_json::{Value, json};
use toolkeel_contract::{
    Adapter, Catalog, CatalogFilter, Revision, RevisionHistory, Section, ToolPolicy, diff_server,
};

use crate::{
    CallError, CompiledContract, CompiledEntry, DriftStatus, ErrorCode, ServerContract,
    authorization::CallerPermissions,
};

/// The owned data behind a [`CallerPermissions`].
#[derive(Default)]
pub struct TestCaller {
    /// The granted scopes.
    pub scopes: BTreeSet<String>,
    attributes: BTreeMap<String, String>,
}

impl TestCaller {
    /// Creates a caller whose attribute `tenant` has the value `tenant`.
    pub fn with_tenant(tenant: &str) -> Self {
        Self {
            attributes: BTreeMap::from([("tenant".to_owned(), tenant.to_owned())]),
            ..Self::default()
        }
    }

    /// Borrows the caller's permissions.
    pub fn as_permissions(&self) -> CallerPermissions<'_> {
        CallerPermissions {
            scopes: &self.scopes,
            has_every_scope: false,
            attributes: &self.attributes,
            has_api_key: true,
        }
    }
}

/// Returns the definition of the read-only tool `search`.
pub fn build_tool() -> Value {
    json!({
        "name": "search",
        "annotations": {"readOnlyHint": true},
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": {"type": "string"},
                "max_depth": {"type": "integer", "default": 2},
                "org_key": {"type": "string"},
            },
        },
        "outputSchema": {
            "type": "object",
            "properties": {"rows": {"type": "array"}, "email": {"type": "string"}},
            "required": ["rows"],
            "additionalProperties": false,
        },
    })
}

/// Returns `document` without the member `key` of the object at `pointer`.
pub fn remove_member(mut document: Value, pointer: &str, key: &str) -> Value {
    if let Some(Value::Object(members)) = document.pointer_mut(pointer) {
        members.shift_remove(key);
    }
    document
}

/// Parses the `table` of a tool in `toolkeel.toml`.
pub fn parse_policy(table: &Value) -> ToolPolicy {
    ToolPolicy::parse(table.as_object().unwrap()).unwrap()
}

fn build_catalog(tool: &Value) -> Catalog {
    Catalog::parse(json!({"tools": [tool]}), &CatalogFilter::default()).unwrap()
}

/// Builds a contract with one revision for each of `tools`, oldest first.
///
/// `policy` is configured for `search`, and `translation` adapts it from the oldest revision to the
/// newest.
pub fn build_contract(
    tools: &[Value],
    policy: &Value,
    translation: Option<&Value>,
) -> ServerContract {
    let mut filter = CatalogFilter::default();
    filter
        .tool_policies
        .insert("search".to_owned(), parse_policy(policy));
    let mut older: Vec<Revision> = tools
        .iter()
        .map(|tool| build_catalog(tool).into())
        .collect();
    let newest = older.pop().unwrap();
    let adapters = Vec::from_iter(translation.map(|translation| {
        let table = json!({
            "from": older[0].digests.surface.to_string(),
            "to": newest.digests.surface.to_string(),
            "tools": {"search": translation},
        });
        Adapter::parse(&table).unwrap()
    }));
    ServerContract {
        server_name: "crm".to_owned(),
        history: Arc::new(
            RevisionHistory::new(older, newest, adapters.clone()).filtered_by(&filter),
        ),
        filter,
        deprecations: Vec::new(),
        adapters,
        blocked_tools: HashMap::default(),
        retired_tools: HashMap::default(),
        rejects_suspicious_drift: false,
    }
}

/// Compiles the tool of [`build_tool`] with the configured `policy`.
pub fn compile_tool(policy: &Value) -> Rc<CompiledEntry> {
    let contract = CompiledContract::new(build_contract(&[build_tool()], policy, None).into());
    Rc::clone(&contract.get_entries(0, Section::Tools)["search"])
}

/// Computes the status of the tool of [`build_tool`] when the upstream has `live` instead.
pub fn compute_drift_status(live: &Value, is_suppressed: bool) -> DriftStatus {
    let locked = build_tool();
    let mut status = DriftStatus::from_live_definition(live);
    for finding in diff_server(
        "crm",
        Some(&build_catalog(&locked)),
        Some(&build_catalog(live)),
    ) {
        status.apply_finding(&finding, &locked, is_suppressed);
    }
    status
}

/// Returns the error code of `result`, or `None` if it is a success.
pub fn get_error_code<T>(result: Result<T, CallError>) -> Option<ErrorCode> {
    result.err().map(|error| error.code)
}

/// Returns the text that a model reads for `error`.
pub fn get_error_text(error: &CallError) -> String {
    error.to_result()["content"][0]["text"]
        .as_str()
        .unwrap()
        .to_owned()
}
