//! Projects whose server `s` is `tests/fixtures/node/billing.ts`, a server on a real SDK that
//! stores orders in SQLite.
//!
//! A quirk is a command-line switch of that server. `renamed` renames an argument, and every other
//! quirk is a fault that the catalog does not show.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{FixtureServer, Project, build_stdio_entry, get_array, get_string, node_fixture_path};

/// The start of `toolkeel.toml`, which declares the read-only tools. Text that is appended to it is
/// in the table `[servers.s]`.
pub const BILLING_CONFIG: &str =
    "[servers.s]\ntools.list_orders.effects = 'read'\ntools.revenue.effects = 'read'\n";

/// A Node.js program that prints the customers in the database that its argument names. It skips
/// the two orders with which every database starts.
const LIST_CUSTOMERS_SCRIPT: &str = "
    const db = new (require('node:sqlite').DatabaseSync)(process.argv[1], {timeout: 10000});
    const query = db.prepare('SELECT customer FROM orders WHERE id > 2 ORDER BY 1');
    for (const row of query.all()) console.log(row.customer)";

/// Builds the quoted `SOURCE` argument for a stdio billing server. `quirks` is separated by spaces.
pub fn build_billing_source(database: &str, quirks: &str) -> String {
    format!(
        "'stdio:node {} {database} stdio {quirks}'",
        node_fixture_path("billing.ts")
    )
}

impl Project {
    /// Creates a project whose server `s` is on stdio, with the database `old.db`. `server_config`
    /// is appended to [`BILLING_CONFIG`]. Nothing is locked yet.
    pub fn with_stdio_billing(server_config: &str) -> Self {
        let project = Self::new();
        let mut entry =
            build_stdio_entry(&["node", &node_fixture_path("billing.ts"), "old.db", "stdio"]);
        entry["env"] = json!({"BILLING_TOKEN": "a-valid-token"});
        project.write_client_config(json!({"s": entry}));
        project.write_config(format!("{BILLING_CONFIG}{server_config}"));
        project
    }

    /// Like [`Self::with_stdio_billing`], but the server is on HTTP, and is locked.
    #[track_caller]
    pub fn with_http_billing(server_config: &str) -> (Self, FixtureServer) {
        let project = Self::with_stdio_billing(server_config);
        let server = project.start_billing_server("old.db", 0, &[]);
        project.write_client_config(json!({"s": {"url": server.url("/mcp")}}));
        project.run_cli("lock", 0);
        (project, server)
    }

    /// Starts a billing server over HTTP on `port`, or on any free port if `port` is 0.
    #[track_caller]
    pub fn start_billing_server(
        &self,
        database: &str,
        port: u16,
        quirks: &[&str],
    ) -> FixtureServer {
        let argv = [
            "node",
            &node_fixture_path("billing.ts"),
            database,
            &port.to_string(),
        ];
        self.start_server(&[&argv, quirks].concat())
    }

    /// Returns the customer of each order that a call has placed in `database`, sorted.
    #[track_caller]
    pub fn list_orders(&self, database: &str) -> Vec<String> {
        let output = self.run_program(&["node", "-e", LIST_CUSTOMERS_SCRIPT, database]);
        output.lines().map(String::from).collect()
    }
}

/// Describes each difference in the `cases` of a replay or matrix report as `TOOL KIND FIELD`. The
/// list is sorted, has no duplicates, and omits the differences that the configuration announces.
#[track_caller]
pub fn list_unexpected_differences(cases: &Value) -> Vec<String> {
    let mut descriptions = BTreeSet::new();
    for case in get_array(cases) {
        for difference in get_array(&case["differences"]) {
            if difference["announced"].is_null() {
                let fields = [&case["tool"], &difference["kind"], &difference["field"]];
                descriptions.insert(fields.map(get_string).join(" "));
            }
        }
    }
    descriptions.into_iter().collect()
}
