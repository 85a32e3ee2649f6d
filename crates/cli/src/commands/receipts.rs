//! `toolkeel receipts`: lists and resolves the records of calls that had an idempotency key.
//!
//! Such a record is a *receipt*, from which the gateway answers a duplicate of the call. Its
//! outcome is *unknown* if the gateway cannot determine whether the server ran the call.
//!
//! The *gateway* is the proxy between callers (*consumers*) and the server. To *resolve* a receipt
//! is to record whether its call ran. `rollout` identifies the staged release that routed the call
//! to a server's new version, if any did.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand};
use serde::Serialize;
use serde_json::Value;
use toolkeel_protocol::parse_value;
use toolkeel_report::format_table;
use toolkeel_store::{IdempotencyRecord, ReceiptState, time::format_timestamp};
use toolkeel_workflow::{
    Context,
    receipts::{
        ReceiptQuery, Resolution, get_receipt, list_receipts, release_receipt, resolve_receipt,
    },
};

use crate::{
    arguments::Format,
    console::{Console, JSON_FORMAT_VERSION},
    error::Error,
    exit_status::ExitStatus,
    text::format_variant,
};

const DEFAULT_COMPLETED_LIMIT: u32 = 100;
/// How much of a receipt's id the table shows.
const SHORT_ID_BYTES: usize = 12;
const TABLE_HEADINGS: [&str; 7] = [
    "ID",
    "TIME",
    "STATE",
    "CONSUMER",
    "TOOL",
    "KEY",
    "ARGUMENTS",
];

/// The arguments of `toolkeel receipts`.
#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// The output format
    #[arg(long, global = true, value_enum, default_value_t)]
    format: Format,
}

#[derive(Subcommand)]
enum Command {
    /// List the receipts of calls that have not completed, and the latest of the others. This is
    /// the default
    List {
        /// The name of a configured server [default: all]
        server: Option<String>,
        /// List only the calls whose outcome is unknown, which an operator must resolve
        #[arg(long)]
        unknown: bool,
        /// The maximum number of completed calls to list
        #[arg(long, value_name = "RECEIPTS", default_value_t = DEFAULT_COMPLETED_LIMIT)]
        limit: u32,
    },
    /// Show one receipt with its arguments and its result, unredacted
    Show {
        /// A prefix of the receipt's id
        id: String,
    },
    /// Record the outcome of a call whose outcome is unknown
    Resolve(ResolveArgs),
    /// Free the idempotency key of a completed call that had no effect, so that a repeat runs
    Release {
        /// A prefix of the receipt's id
        id: String,
    },
}

#[derive(Args)]
#[command(group = ArgGroup::new("outcome").required(true).args(["ran", "not_run", "result"]))]
struct ResolveArgs {
    /// A prefix of the receipt's id
    id: String,
    /// Record that the call ran. A retry is told that, and is not executed
    #[arg(long)]
    ran: bool,
    /// Record that the call did not run. A repeat will run it
    #[arg(long)]
    not_run: bool,
    /// Record that the call ran, and answer a repeat with the tool result in this JSON file
    #[arg(long, value_name = "FILE")]
    result: Option<PathBuf>,
    /// A note to record, such as how you found out
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

/// A receipt without its result. `operation` is the namespace of the idempotency key, which is the
/// tool's name by default. `revision` is the digest of the catalog that the call was made for.
#[derive(Serialize)]
pub struct ReceiptJson<'a> {
    id: &'a str,
    state: ReceiptState,
    time: String,
    server: &'a str,
    tool: &'a str,
    revision: &'a str,
    operation: &'a str,
    consumer: &'a str,
    tenant: Option<&'a str>,
    key: Option<&'a str>,
    rollout: Option<&'a str>,
    arguments: &'a Value,
}

impl<'a> From<&'a IdempotencyRecord> for ReceiptJson<'a> {
    fn from(receipt: &'a IdempotencyRecord) -> Self {
        let request = &receipt.request;
        Self {
            id: &receipt.id,
            state: receipt.state,
            time: format_timestamp(receipt.started_at),
            server: &receipt.server,
            tool: &request.original_call.tool,
            revision: &request.original_call.revision,
            operation: &request.operation,
            consumer: &request.consumer,
            tenant: request.tenant.as_deref(),
            key: request.idempotency_key.as_deref(),
            rollout: receipt.rollout_id.as_deref(),
            arguments: &request.original_call.arguments,
        }
    }
}

#[derive(Serialize)]
struct ListDocument<'a> {
    format: u8,
    receipts: Vec<ReceiptJson<'a>>,
}

#[derive(Serialize)]
struct ShowDocument<'a> {
    #[serde(flatten)]
    receipt: ReceiptJson<'a>,
    result: Option<Value>,
    error: Option<Value>,
    note: Option<&'a str>,
}

impl<'a> From<&'a IdempotencyRecord> for ShowDocument<'a> {
    fn from(receipt: &'a IdempotencyRecord) -> Self {
        let response = receipt.response.as_ref();
        Self {
            receipt: receipt.into(),
            result: response.and_then(|response| parse_value(response.result.as_deref()?)),
            error: response.and_then(|response| parse_value(response.error.as_deref()?)),
            note: response.and_then(|response| response.note.as_deref()),
        }
    }
}

#[derive(Serialize)]
struct ReleaseDocument {
    format: u8,
    id: String,
    released: bool,
}

#[derive(Serialize)]
struct ResolveDocument {
    format: u8,
    id: String,
    ran: bool,
}

/// Runs the subcommand, which is `list` by default. `show` prints JSON whatever the format is.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let format = arguments.format;
    let default_command = Command::List {
        server: None,
        unknown: false,
        limit: DEFAULT_COMPLETED_LIMIT,
    };
    match arguments.command.as_ref().unwrap_or(&default_command) {
        Command::List {
            server,
            unknown,
            limit,
        } => {
            let query = ReceiptQuery {
                server: server.as_deref(),
                is_unknown_only: *unknown,
                completed_limit: *limit,
            };
            print_receipts(console, &list_receipts(context, &query)?, format)?;
        }
        Command::Show { id } => {
            console.print_json(&ShowDocument::from(&get_receipt(context, id)?))?;
        }
        Command::Resolve(arguments) => run_resolve(arguments, context, console, format)?,
        Command::Release { id } => {
            let id = release_receipt(context, id)?;
            match format {
                Format::Text => console.print_text("Released. A repeat will run the call.\n")?,
                Format::Json => {
                    console.print_json(&ReleaseDocument {
                        format: JSON_FORMAT_VERSION,
                        id,
                        released: true,
                    })?;
                }
            }
        }
    }
    Ok(ExitStatus::Passed)
}

fn print_receipts(
    console: &Console,
    receipts: &[IdempotencyRecord],
    format: Format,
) -> Result<(), Error> {
    match format {
        Format::Text => console.print_text(&format_receipt_table(receipts))?,
        Format::Json => console.print_json(&ListDocument {
            format: JSON_FORMAT_VERSION,
            receipts: receipts.iter().map(ReceiptJson::from).collect(),
        })?,
    }
    if receipts
        .iter()
        .any(|receipt| receipt.state == ReceiptState::Unknown)
    {
        console.print_notice(
            "Find out whether each unknown call ran, and record that with `toolkeel receipts \
             resolve ID --ran` or `--not-run`.",
        );
    }
    Ok(())
}

fn run_resolve(
    arguments: &ResolveArgs,
    context: &Context,
    console: &Console,
    format: Format,
) -> Result<(), Error> {
    // clap requires exactly one of `--ran`, `--not-run` and `--result`, which implies `--ran`.
    let has_run = !arguments.not_run;
    let resolution = if has_run {
        Resolution::Ran {
            result_file: arguments.result.as_deref(),
        }
    } else {
        Resolution::NotRun
    };
    let id = resolve_receipt(
        context,
        &arguments.id,
        resolution,
        arguments.note.as_deref(),
    )?;
    match format {
        Format::Text if has_run => {
            console.print_text("Resolved. A repeat will not run it again.\n")
        }
        Format::Text => console.print_text("Resolved. A repeat will run the call.\n"),
        Format::Json => console.print_json(&ResolveDocument {
            format: JSON_FORMAT_VERSION,
            id,
            ran: has_run,
        }),
    }
}

/// Formats `receipts` as a table, without their results.
pub fn format_receipt_table(receipts: &[IdempotencyRecord]) -> String {
    let rows = receipts.iter().map(ReceiptJson::from).map(|receipt| {
        [
            receipt.id[..receipt.id.floor_char_boundary(SHORT_ID_BYTES)].to_owned(),
            receipt.time,
            format_variant(&receipt.state),
            receipt.consumer.to_owned(),
            format!("{}/{}", receipt.server, receipt.tool),
            receipt.key.unwrap_or_default().to_owned(),
            receipt.arguments.to_string(),
        ]
    });
    format_table(TABLE_HEADINGS, rows)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;
    use toolkeel_store::{IdempotentRequest, StoredResponse};

    use super::*;

    #[test]
    fn show_document_appends_the_parsed_result_to_the_receipt() {
        let response = StoredResponse {
            result: Some(r#"{"content":[]}"#.to_owned()),
            ..StoredResponse::default()
        };
        let receipt = IdempotencyRecord {
            id: "r1".to_owned(),
            server: "crm".to_owned(),
            rollout_id: None,
            request: IdempotentRequest::default(),
            state: ReceiptState::Done,
            started_at: Timestamp::constant(0, 0),
            response: Some(response),
        };
        assert_eq!(
            json!(ShowDocument::from(&receipt)).to_string(),
            concat!(
                r#"{"id":"r1","state":"done","time":"1970-01-01T00:00:00Z","server":"crm","#,
                r#""tool":"","revision":"","operation":"","consumer":"","tenant":null,"key":null,"#,
                r#""rollout":null,"arguments":null,"result":{"content":[]},"error":null,"#,
                r#""note":null}"#
            )
        );
    }
}
