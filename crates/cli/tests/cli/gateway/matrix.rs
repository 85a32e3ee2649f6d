//! Tests of `toolkeel matrix`, which runs generated fixtures against two billing servers.
//!
//! A *fixture* is one kind of generated call, such as `dry-run`. Each runs on the current server
//! and on the *candidate*, its next release. A *quirk* is a command-line switch of the billing
//! server that renames an argument or injects a fault.

use crate::harness::{
    Project, build_billing_source, get_array, get_string, list_unexpected_differences,
};

/// Builds the `matrix` command for a candidate with `quirks`.
fn build_matrix_command(quirks: &str) -> String {
    format!(
        "matrix s --sandbox --candidate {}",
        build_billing_source("new.db", quirks)
    )
}

#[test]
fn matrix_attributes_each_fault_behind_an_unchanged_catalog_to_its_fixture() {
    let project = Project::with_stdio_billing("");
    // `dollars` changes the default currency, `counting` makes `revenue` write, `wet` executes a
    // dry run, and `trusting` accepts an expired token. Each difference is `TOOL KIND FIELD`.
    let report = project.run_cli_json(&build_matrix_command("dollars counting wet trusting"), 1);
    let list_differences = |tool: &str, fixture: &str| {
        let rows = get_array(&report["rows"])
            .iter()
            .filter(|row| row["tool"] == tool && row["fixture"] == fixture)
            .cloned()
            .collect();
        list_unexpected_differences(&rows)
    };

    assert_eq!(
        list_differences("place_order", "omitted-optionals"),
        ["place_order effect /list_orders/rows/added/*/currency"]
    );
    assert_eq!(
        list_differences("revenue", "valid"),
        ["revenue effect /list_orders"]
    );
    assert_eq!(
        list_differences("place_order", "dry-run"),
        ["place_order effect /list_orders"]
    );
    assert_eq!(
        list_differences("place_order", "expired-permission"),
        ["place_order permission outcome"]
    );
    assert!(list_differences("place_order", "valid").is_empty());
    assert!(list_differences("place_order", "wrong-type").is_empty());
}

#[test]
fn matrix_passes_an_adapted_rename_and_prints_a_migration_review() {
    let project = Project::with_stdio_billing("");
    project.run_cli("lock", 0);
    project.run_cli(
        &format!(
            "adapt s --yes --from {}",
            build_billing_source("new.db", "renamed")
        ),
        0,
    );

    let command = build_matrix_command("renamed") + " --tool place_order --format markdown";
    let review = project.run_cli(&command, 0);
    let contract = &project.read_lock()["servers"]["s"]["contract"];
    review.assert_output_contains(&[
        "# Migration review",
        get_string(contract).trim_prefix("sha256:"),
        "<code>customer</code> is now <code>customer_name</code>",
        "Both versions can coexist",
        "| unexpected property",
        "| connection cut",
        "TOKEN_EXPIRED",
    ]);
}
