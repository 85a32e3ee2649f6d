//! `toolkeel store`: backs up the store, accepts a loss of its data, or moves it to PostgreSQL.
//!
//! The *store* is the gateway's database. A *receipt* is its record of a call that had an
//! idempotency key. After a loss of receipts, gateways reject such writes until an operator
//! *accepts* the store, because they could no longer detect a duplicate.

use std::path::PathBuf;

use clap::Subcommand;
use serde::Serialize;
use serde_json::{Map, Value};
use toolkeel_report::{escape::escape_line, pluralize};
use toolkeel_store::TableRowCount;
use toolkeel_workflow::{
    Context,
    store::{back_up_store, move_store, plan_acceptance},
};

use crate::{
    arguments::{Format, FormatArgs},
    console::{Console, JSON_FORMAT_VERSION},
    error::Error,
    exit_status::ExitStatus,
};

/// The subcommands of `toolkeel store`.
#[derive(Subcommand)]
pub enum Command {
    /// Write a consistent copy of the store to a new SQLite file, while gateways keep running
    Backup {
        /// The file to create. It holds unredacted results, so only its owner can read it
        file: PathBuf,
        #[command(flatten)]
        output: FormatArgs,
    },
    /// Let writes with an idempotency key continue on a store that has lost receipts
    Accept {
        /// Accept the store without asking
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        output: FormatArgs,
    },
    /// Copy this project's SQLite store into an empty PostgreSQL database
    Move {
        /// The database, as postgres://USER@HOST/DATABASE. The password may be in PGPASSWORD
        url: String,
        #[command(flatten)]
        output: FormatArgs,
    },
}

#[derive(Serialize)]
struct CopyDocument {
    format: u8,
    /// The total number of rows.
    rows: usize,
    /// The number of rows in each table, in the order in which the tables were copied.
    tables: Map<String, Value>,
}

impl From<Vec<TableRowCount>> for CopyDocument {
    fn from(row_counts: Vec<TableRowCount>) -> Self {
        Self {
            format: JSON_FORMAT_VERSION,
            rows: row_counts.iter().map(|count| count.row_count).sum(),
            tables: row_counts
                .into_iter()
                .map(|count| (count.table, count.row_count.into()))
                .collect(),
        }
    }
}

#[derive(Serialize)]
struct AcceptDocument {
    format: u8,
    accepted: bool,
    lost_receipts: bool,
}

/// Runs the subcommand, and prints what it has done.
pub fn run(command: Command, context: &Context, console: &Console) -> Result<ExitStatus, Error> {
    match command {
        Command::Backup { file, output } => {
            let row_counts = back_up_store(context, &file)?;
            print_row_counts(
                console,
                output.format,
                row_counts,
                &format!(" to {}.", file.display()),
            )
        }
        Command::Accept { yes, output } => run_accept(context, console, yes, output.format),
        Command::Move { url, output } => {
            let suffix = ". The SQLite store is unchanged. \
                          Now put the URL under `[store]` or into TOOLKEEL_STORE.";
            print_row_counts(console, output.format, move_store(context, url)?, suffix)
        }
    }
}

/// Prints how many rows were copied. In text, `suffix` ends the sentence.
fn print_row_counts(
    console: &Console,
    format: Format,
    row_counts: Vec<TableRowCount>,
    suffix: &str,
) -> Result<ExitStatus, Error> {
    let document = CopyDocument::from(row_counts);
    match format {
        Format::Text => {
            console.print_text(&format!(
                "Copied {}{}\n",
                pluralize(document.rows, "row"),
                escape_line(suffix)
            ))?;
        }
        Format::Json => console.print_json(&document)?,
    }
    Ok(ExitStatus::Passed)
}

fn run_accept(
    context: &Context,
    console: &Console,
    is_preconfirmed: bool,
    format: Format,
) -> Result<ExitStatus, Error> {
    let plan = plan_acceptance(context)?;
    let has_lost_receipts = plan.has_lost_receipts;
    console.print_notice(if has_lost_receipts {
        "The store has lost receipts. \
         Once it is accepted, a repeat of one of those calls runs a second time."
    } else {
        "This machine knows of no lost receipts. \
         If a gateway does, a repeat of one of those calls will run a second time."
    });
    if !console.confirm(is_preconfirmed, "Accept the store as it is?")? {
        return Ok(ExitStatus::Failed);
    }

    plan.apply(context)?;
    match format {
        Format::Text => console.print_text("Accepted. Keyed writes continue.\n")?,
        Format::Json => console.print_json(&AcceptDocument {
            format: JSON_FORMAT_VERSION,
            accepted: true,
            lost_receipts: has_lost_receipts,
        })?,
    }
    Ok(ExitStatus::Passed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn copy_document_sums_the_rows_and_keeps_the_order_of_the_tables() {
        let document = CopyDocument::from(vec![
            TableRowCount {
                table: "keys".to_owned(),
                row_count: 2,
            },
            TableRowCount {
                table: "calls".to_owned(),
                row_count: 5,
            },
        ]);
        assert_eq!(
            json!(document).to_string(),
            r#"{"format":1,"rows":7,"tables":{"keys":2,"calls":5}}"#
        );
    }
}
