//! Evaluates a rule's fixture, for `toolkeel explain` and for the tests of the rules. It is in this
//! crate because a fixture may need the diff or any lint.
//!
//! A *rule* is one kind of finding, and its *fixture* (an [`Example`]) is an input that produces
//! exactly one such finding. Most fixtures are one or two *catalogs*: the tools and prompts that a
//! server declares.

use serde_json::{Value, json};
use toolkeel_contract::{
    Adapter, Catalog, CatalogFilter, Finding, Location, NameFormat, Reference, ReferenceKind,
    check_pin, diff_server, rules::Example, wrapper::check_staleness,
};

use crate::{
    launch::UnpinnedPackage,
    lint_catalogs,
    references::{ServerCatalogs, check_references},
};

/// The server name that every fixture's findings have. It is arbitrary.
const SERVER: &str = "helpdesk";
/// The version that the example of an unpinned launch command recommends.
const PACKAGE_VERSION: &str = "1.4.2";

/// Runs the checks for which `example` has inputs, and returns their findings.
pub fn evaluate_example(example: &Example) -> Vec<Finding> {
    let old = parse_catalog(&example.old);
    let new = parse_catalog(&example.new);
    // A fixture has either a `catalog` to lint, or an `old` and a `new` one to compare. Its
    // `settings` hold any other input, and an absent catalog is `null`.
    let linted = build_linted_catalog(example);

    let mut findings = if let Some(catalog) = &linted {
        run_catalog_lints(example, catalog)
    } else if let (Some(tools), Some(old), Some(new)) =
        (example.settings.get("adapter"), &old, &new)
    {
        validate_adapter(tools, old, new)
    } else if old.is_some() || new.is_some() {
        diff_server(SERVER, old.as_ref(), new.as_ref())
    } else {
        Vec::new()
    };
    findings.extend(check_server_settings(example, new.as_ref()));

    if let Some(old) = old.as_ref().or(linted.as_ref()) {
        let server = ServerCatalogs {
            name: SERVER,
            scope: &CatalogFilter::default(),
            old,
            new: new.as_ref().unwrap_or(old),
            is_live: false,
        };
        let references = build_references(example);
        let reference_findings = check_references(&references, &[server], &findings);
        // The example of a stale reference is not about the change that makes it stale.
        if !references.is_empty() {
            findings.clear();
        }
        findings.extend(reference_findings);
    }
    findings
}

fn get_setting<'a>(example: &'a Example, key: &str) -> Option<&'a str> {
    example.settings.get(key)?.as_str()
}

fn parse_catalog(document: &Value) -> Option<Catalog> {
    Catalog::parse(document.clone(), &CatalogFilter::default()).ok()
}

/// Returns the example's `catalog`, or as many `copies` of its first tool as the settings request.
fn build_linted_catalog(example: &Example) -> Option<Catalog> {
    let Some(copy_count) = example.settings.get("copies").and_then(Value::as_u64) else {
        return parse_catalog(&example.catalog);
    };
    let input_schema = &example.catalog["tools"][0]["inputSchema"];
    let tools = (0..copy_count)
        .map(|number| json!({"name": format!("tool_{number}"), "inputSchema": input_schema}));
    parse_catalog(&tools.collect())
}

fn run_catalog_lints(example: &Example, catalog: &Catalog) -> Vec<Finding> {
    let target = get_setting(example, "target").and_then(|name| name.parse().ok());
    let other_catalog = example.settings.get("other").and_then(parse_catalog);
    let mut servers = vec![(Some(SERVER), catalog)];
    if let Some(other_catalog) = &other_catalog {
        servers.push((Some("other"), other_catalog));
    }
    lint_catalogs(&servers, target.as_slice())
}

/// Checks an *adapter*: the steps, given by tool in `tools`, that translate calls and results
/// between two catalogs. It names each catalog by its *surface digest*, a hash of every served
/// field.
fn validate_adapter(tools: &Value, old: &Catalog, new: &Catalog) -> Vec<Finding> {
    let table = json!({
        "from": Value::from(old.compute_surface_digest()),
        "to": Value::from(new.compute_surface_digest()),
        "tools": tools,
    });
    Adapter::parse(&table)
        .iter()
        .flat_map(|adapter| adapter.validate_steps(old, new))
        .map(|finding| finding.with_server(Some(SERVER)))
        .collect()
}

/// Checks the example's `health` report, which says whether a server that wraps a command-line
/// program is stale, its `pin`, a digest that the catalog must have, and its launch `command`.
fn check_server_settings(example: &Example, new: Option<&Catalog>) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(finding) = example.settings.get("health").and_then(check_staleness) {
        findings.push(finding.with_server(Some(SERVER)));
    }

    if let Some(catalog) = new {
        let pin = get_setting(example, "pin").and_then(|pin| pin.parse().ok());
        findings.extend(check_pin(SERVER, catalog, pin.as_slice()));
    }

    let argv = get_setting(example, "command")
        .and_then(shlex::split)
        .unwrap_or_default();
    for package in UnpinnedPackage::find_in_command(&argv) {
        findings.push(
            package
                .to_finding(Some(PACKAGE_VERSION))
                .with_server(Some(SERVER)),
        );
    }
    findings
}

/// Builds the *references* of the example: the tool names in a client's allow-list and deny-list.
fn build_references(example: &Example) -> Vec<Reference> {
    let mut references = Vec::new();
    for (kind, key) in [
        (ReferenceKind::Allow, "allow"),
        (ReferenceKind::Deny, "deny"),
    ] {
        if let Some(text) = get_setting(example, key) {
            references.push(Reference {
                text: text.to_owned(),
                name_format: NameFormat::Prefixed {
                    prefix: "mcp__",
                    separator: "__",
                },
                kind,
                location: Location {
                    file: ".claude/settings.json".to_owned(),
                    // The location is arbitrary, because the file is never read.
                    line: 3,
                },
            });
        }
    }
    references
}
