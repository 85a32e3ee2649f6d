//! The page that lists the receipts (idempotency records) whose outcome an operator must resolve:
//! their call has no stored response and is no longer in progress, so it may or may not have run.
//!
//! A *write* is a tool call with side effects, and a *consumer* is the named client that made it.
//! Arguments are stored unredacted, so the page shows only the command that prints them.

use maud::{Markup, html};
use toolkeel_report::escape::escape_line;

use super::list_page::render_list_page;
use crate::{
    components::{
        Column, render_command, render_empty_state, render_server_link, render_table, render_time,
    },
    query::Query,
    views::{ReceiptRow, ReceiptsView},
};

/// The suggested command identifies a receipt by this many characters of its id.
const SHORT_ID_LENGTH: usize = 12;
const COLUMNS: [Column; 5] = [
    Column::Text("Server"),
    Column::Text("Tool"),
    Column::Text("Consumer"),
    Column::Text("Sent"),
    Column::Text("Its arguments"),
];
const INTRODUCTION: &str = "Writes with an unknown outcome. Find out whether each ran, and record \
    that with `toolkeel receipts resolve ID --ran` or `--not-run`.";

/// Renders the page `/receipts`.
pub(crate) fn render_receipts_page(view: &ReceiptsView, query: &Query) -> Markup {
    let content = if view.receipts.is_empty() {
        render_empty_state("No receipt has an unknown outcome.")
    } else {
        render_receipt_table(&view.receipts, query)
    };
    render_list_page("Receipts", INTRODUCTION, None, content)
}

/// Renders `receipts`, each with the command that shows its arguments.
pub(super) fn render_receipt_table(receipts: &[ReceiptRow], query: &Query) -> Markup {
    render_table(&COLUMNS, receipts, query, render_receipt_cells)
}

fn render_receipt_cells(receipt: &ReceiptRow) -> Markup {
    let show_command = format!("toolkeel receipts show {:.SHORT_ID_LENGTH$}", receipt.id);
    html! {
        td { (render_server_link(&receipt.server)) }
        td { code { (escape_line(&receipt.tool)) } }
        td { (escape_line(&receipt.consumer)) }
        td.muted { (render_time(&receipt.time)) }
        td { (render_command(&show_command)) }
    }
}
