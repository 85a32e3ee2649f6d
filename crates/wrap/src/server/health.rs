//! The health tool, which reports whether the wrapper still matches the installed program.
//!
//! The *wrapper* is the file that describes the program's commands as MCP tools. The check repeats
//! *discovery*, which reads those commands from the program, and compares the result with the file.

use std::{cmp::Reverse, time::Duration};

use serde_json::{Value, json};
use tokio::time::timeout;
use toolkeel_contract::{ChangeClass, Finding, wrapper::HEALTH_TOOL};

use super::{context::ServerContext, results::build_text_block};
use crate::{
    Discovery, DiscoveryOptions, Error, Wrapper,
    compare::{compare_wrapper, find_exclusive_names},
};

/// The timeout of the whole comparison. A client is waiting, and a program can have hundreds of
/// commands.
const COMPARISON_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPORTED_CHANGES: usize = 50;
/// Users record this text in `toolkeel.lock`, which detects any change to it, so it must stay
/// fixed.
const DESCRIPTION: &str = "Says whether these tools still fit the installed program: its version, \
    and the flags that it has gained or lost.";

/// Builds the health tool's definition, without the version metadata.
pub(super) fn build_health_tool() -> Value {
    json!({
        "name": HEALTH_TOOL,
        "description": DESCRIPTION,
        "inputSchema": {"type": "object", "properties": {}, "additionalProperties": false},
        "annotations": {"readOnlyHint": true},
    })
}

/// Queries the program's version and commands, and returns the health tool's result.
pub(super) async fn check_health(context: &ServerContext) -> Value {
    let wrapper = &*context.wrapper;
    let installed_version = context.version_tracker.refresh_version().await;
    let has_other_version =
        wrapper.cli_version.is_some() && wrapper.cli_version != installed_version;
    let source = wrapper
        .generated
        .as_ref()
        .map_or(json!("manual"), |options| json!(options.source));
    let mut report = json!({
        "wrapper_schema_version": wrapper.cli_version,
        "cli_actual_version": installed_version,
        "schema_may_be_stale": has_other_version,
        "schema_source": source,
    });

    let mut options = DiscoveryOptions::from_wrapper(wrapper);
    options.timeout = context.query_timeout;
    match timeout(
        COMPARISON_TIMEOUT,
        options.discover_commands(&context.secrets, &|_| ()),
    )
    .await
    {
        Ok(Ok(discovery)) => add_comparison(&mut report, wrapper, &discovery),
        Ok(Err(error)) => {
            // `Unprobed` means that a subcommand was not run with `--help`, because it might have
            // executed. That is no evidence that the program has changed.
            if !matches!(error, Error::Unprobed(_)) {
                report["schema_may_be_stale"] = true.into();
            }
            report["not_compared"] = error.to_string().into();
        }
        Err(_) => {
            report["not_compared"] =
                "its help takes too long to read; run `toolkeel wrap check`".into();
        }
    }
    json!({"content": [build_text_block(&report.to_string())], "structuredContent": report})
}

fn add_comparison(report: &mut Value, wrapper: &Wrapper, discovery: &Discovery) {
    let installed = &discovery.wrapper;
    let failed_paths: Vec<_> = discovery
        .failed_commands
        .iter()
        .map(|(path, _)| path.as_slice())
        .collect();
    let added = find_exclusive_names(installed, wrapper, &failed_paths);
    report["flags_added"] = added.flags.into();
    report["commands_added"] = added.commands.into();
    let removed = find_exclusive_names(wrapper, installed, &failed_paths);
    report["flags_removed"] = removed.flags.into();
    report["commands_removed"] = removed.commands.into();

    let mut changes = compare_wrapper(wrapper, installed, &failed_paths);
    // A finding's class is its severity. Only a change above `Patch` makes the wrapper stale.
    changes.retain(|finding| finding.class() > ChangeClass::Patch);
    changes.sort_by_key(|finding| Reverse(finding.class()));
    if !changes.is_empty() {
        report["schema_may_be_stale"] = true.into();
    }
    report["changes"] = changes
        .iter()
        .take(MAX_REPORTED_CHANGES)
        .map(format_change)
        .collect();

    if !failed_paths.is_empty() {
        let count = failed_paths.len();
        report["not_compared"] =
            format!("{count} of its commands gave no help in time, or could not be asked safely")
                .into();
    }
}

fn format_change(finding: &Finding) -> String {
    let tool = finding.subject.entry().map_or("", |(_, tool)| tool);
    format!("{tool}: {}", finding.message)
}
