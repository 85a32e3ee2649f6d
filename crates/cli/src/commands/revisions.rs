//! `toolkeel revisions`: lists a server's revisions, shows one, or compares two.
//!
//! A *revision* is an approved version of a server's catalog, and an *adapter* translates calls
//! from one revision to another. Each revision has three digests: *surface* identifies it and
//! covers every served field, *contract* covers what a call means, and *policy* covers the tool
//! policies that the gateway enforces.
//!
//! The *newest* revision was approved last. An older one is *served* until it is *retired*, and is
//! *deprecated* once its removal is announced. `own_upstream` means that it has its own command or
//! URL, and `rollback` names the revision to roll back to.

use std::ops::Not;

use clap::Args;
use serde::Serialize;
use serde_json::{Map, Value};
use toolkeel_contract::{Adapter, Section};
use toolkeel_project::ConfigEditor;
use toolkeel_report::format_table;
use toolkeel_workflow::{
    Context,
    lock::describe_contents,
    revisions::{RevisionInfo, RevisionStatus, RevisionsReport, query_revisions},
};

use crate::{
    arguments::{Format, FormatArgs},
    console::{Console, JSON_FORMAT_VERSION},
    error::Error,
    exit_status::ExitStatus,
    text::{format_lines, shorten_digest},
};

const TABLE_HEADINGS: [&str; 10] = [
    "SERVER",
    "REVISION",
    "CONTRACT",
    "STATUS",
    "TOOLS",
    "ADAPTED TO",
    "OWNER",
    "RELEASED",
    "UNTIL",
    "ROLLBACK",
];

/// The arguments of `toolkeel revisions`.
#[derive(Args)]
#[command(
    after_help = "A REVISION is a prefix of a surface, contract or policy digest, such as \
    a result's `_meta` has. Retired revisions are found too."
)]
pub struct Arguments {
    /// The server whose revisions to list, or a REVISION to look up in every server [default: all]
    server: Option<String>,
    /// One revision to show, or two to compare
    #[arg(value_name = "REVISION", num_args = ..=2)]
    revisions: Vec<String>,
    #[command(flatten)]
    output: FormatArgs,
}

#[derive(Serialize)]
struct ListDocument<'a> {
    format: u8,
    revisions: Vec<RevisionJson<'a>>,
}

#[derive(Serialize)]
struct DetailsDocument<'a> {
    format: u8,
    #[serde(flatten)]
    revision: RevisionJson<'a>,
    adapters: &'a [Value],
    #[serde(rename = "enforced")]
    tool_policies: &'a Value,
    catalog: Value,
}

/// The summary of one revision, from which the text output is formatted too.
#[derive(Serialize)]
struct RevisionJson<'a> {
    server: &'a str,
    #[serde(rename = "revision")]
    surface_digest: String,
    #[serde(rename = "contract")]
    contract_digest: String,
    #[serde(rename = "policy")]
    policy_digest: String,
    status: &'static str,
    #[serde(rename = "tools")]
    tool_count: usize,
    /// The digest that each of its adapters leads to.
    adapted_to: Vec<&'a Value>,
    /// The keys `owner`, `released` and `rollback`, where they are set.
    #[serde(flatten)]
    metadata: &'a Map<String, Value>,
    #[serde(rename = "until", skip_serializing_if = "Option::is_none")]
    removal_date: Option<String>,
    #[serde(rename = "own_upstream", skip_serializing_if = "Not::not")]
    has_own_upstream: bool,
    #[serde(rename = "retired", skip_serializing_if = "Option::is_none")]
    retired_on: Option<&'a str>,
    #[serde(rename = "override", skip_serializing_if = "Option::is_none")]
    override_reason: Option<&'a str>,
}

impl<'a> From<&'a RevisionInfo> for RevisionJson<'a> {
    fn from(revision: &'a RevisionInfo) -> Self {
        Self {
            server: &revision.server,
            surface_digest: revision.digests.surface.to_string(),
            contract_digest: revision.digests.contract.to_string(),
            policy_digest: revision.policy_digest.to_string(),
            status: match revision.status {
                RevisionStatus::Newest => "newest",
                RevisionStatus::Served => "served",
                RevisionStatus::Deprecated => "deprecated",
                RevisionStatus::Retired => "retired",
            },
            tool_count: revision.catalog.entries(Section::Tools).len(),
            adapted_to: revision
                .adapters
                .iter()
                .map(|adapter| &adapter["to"])
                .collect(),
            metadata: &revision.metadata,
            removal_date: revision.removal_date.map(|date| date.to_string()),
            has_own_upstream: revision.has_own_upstream,
            retired_on: revision.retired_on.as_deref(),
            override_reason: revision.override_reason.as_deref(),
        }
    }
}

/// Prints the list, the one revision or the diff that the arguments select.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let report = query_revisions(context, arguments.server.as_deref(), &arguments.revisions)?;
    match (&report, arguments.output.format) {
        (RevisionsReport::List(revisions), Format::Text) => {
            console.print_text(&format_table(
                TABLE_HEADINGS,
                revisions.iter().map(format_row),
            ))?;
        }
        (RevisionsReport::List(revisions), Format::Json) => console.print_json(&ListDocument {
            format: JSON_FORMAT_VERSION,
            revisions: revisions.iter().map(RevisionJson::from).collect(),
        })?,
        (RevisionsReport::Details(revision), Format::Text) => {
            console.print_text(&format_details(revision))?;
        }
        (RevisionsReport::Details(revision), Format::Json) => {
            console.print_json(&DetailsDocument {
                format: JSON_FORMAT_VERSION,
                revision: RevisionJson::from(&**revision),
                adapters: &revision.adapters,
                tool_policies: &revision.tool_policies,
                catalog: revision.catalog.clone().into_snapshot(),
            })?;
        }
        (RevisionsReport::Diff(report), format) => {
            console.print_report(report, format)?;
            return Ok(ExitStatus::from_report(report));
        }
    }
    Ok(ExitStatus::Passed)
}

/// Formats a string without its quotes, and any other value as JSON.
fn format_value(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), String::from)
}

/// Formats `value` like [`format_value`], with a digest in its short form.
fn format_short_value(value: &Value) -> String {
    let text = format_value(value);
    shorten_digest(&text).unwrap_or(text)
}

fn format_adapter_targets(summary: &RevisionJson<'_>) -> String {
    let targets: Vec<_> = summary
        .adapted_to
        .iter()
        .map(|digest| format_short_value(digest))
        .collect();
    targets.join(", ")
}

fn format_row(revision: &RevisionInfo) -> [String; 10] {
    let summary = RevisionJson::from(revision);
    let format_metadata = |key: &str| {
        revision
            .metadata
            .get(key)
            .map(format_short_value)
            .unwrap_or_default()
    };
    [
        revision.server.clone(),
        revision.digests.surface.to_short_string(),
        revision.digests.contract.to_short_string(),
        summary.status.to_owned(),
        summary.tool_count.to_string(),
        format_adapter_targets(&summary),
        format_metadata("owner"),
        format_metadata("released"),
        summary.removal_date.unwrap_or_default(),
        format_metadata("rollback"),
    ]
}

/// Formats one revision: its fields, its tools with their arguments and policies, and its adapters.
fn format_details(revision: &RevisionInfo) -> String {
    let mut lines = format_fields(&RevisionJson::from(revision));
    lines.push(String::new());
    lines.push(describe_contents(&revision.catalog));

    for (name, tool) in revision.catalog.entries(Section::Tools) {
        let properties = tool["inputSchema"]["properties"]
            .as_object()
            .into_iter()
            .flatten();
        let argument_names: Vec<_> = properties.map(|(name, _)| name.as_str()).collect();
        let policy = revision
            .tool_policies
            .get(name)
            .map(|policy| format!("  {policy}"));
        lines.push(format!(
            "  {name}({}){}",
            argument_names.join(", "),
            policy.unwrap_or_default()
        ));
    }

    let adapters: String = revision
        .adapters
        .iter()
        .flat_map(Adapter::parse)
        .map(|adapter| {
            format!(
                "\n{}",
                ConfigEditor::format_adapter(&revision.server, &adapter)
            )
        })
        .collect();
    lines.extend(adapters.lines().map(String::from));
    format_lines(&lines)
}

/// Formats a line for each field that has a value, labelled with its JSON key.
fn format_fields(summary: &RevisionJson<'_>) -> Vec<String> {
    let mut fields = vec![
        ("server", summary.server.to_owned()),
        ("revision", summary.surface_digest.clone()),
        ("contract", summary.contract_digest.clone()),
        ("policy", summary.policy_digest.clone()),
        ("status", summary.status.to_owned()),
        ("adapted_to", format_adapter_targets(summary)),
    ];
    fields.extend(
        summary
            .metadata
            .iter()
            .map(|(key, value)| (key.as_str(), format_value(value))),
    );
    fields.extend([
        ("until", summary.removal_date.clone().unwrap_or_default()),
        (
            "own_upstream",
            if summary.has_own_upstream { "true" } else { "" }.to_owned(),
        ),
        ("retired", summary.retired_on.unwrap_or_default().to_owned()),
        (
            "override",
            summary.override_reason.unwrap_or_default().to_owned(),
        ),
    ]);

    fields
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(label, value)| format!("{label:<12} {value}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use toolkeel_contract::Catalog;

    use super::*;

    fn build_revision(status: RevisionStatus) -> RevisionInfo {
        RevisionInfo::new("crm", status, Catalog::default(), json!({}))
    }

    fn join_keys(revision: &RevisionInfo) -> String {
        let summary = json!(RevisionJson::from(revision));
        Vec::from_iter(summary.as_object().unwrap().keys().cloned()).join(" ")
    }

    #[test]
    fn text_keeps_a_field_that_ends_in_a_space_and_omits_empty_fields() {
        let mut revision = build_revision(RevisionStatus::Retired);
        revision.override_reason = Some("urgent ".to_owned());

        let lines = format_fields(&RevisionJson::from(&revision));
        // The first four lines are the server and its three digests.
        assert_eq!(lines[4..], ["status       retired", "override     urgent "]);
    }

    #[test]
    fn revision_json_omits_the_keys_that_are_not_set() {
        assert_eq!(
            join_keys(&build_revision(RevisionStatus::Newest)),
            "server revision contract policy status tools adapted_to"
        );
    }

    #[test]
    fn revision_json_has_the_metadata_before_the_retirement() {
        let mut revision = build_revision(RevisionStatus::Retired);
        revision.metadata.insert("owner".to_owned(), "sales".into());
        revision.retired_on = Some("2027-03-31".to_owned());
        revision.override_reason = Some("urgent".to_owned());
        assert_eq!(
            join_keys(&revision),
            "server revision contract policy status tools adapted_to owner retired override"
        );
    }
}
