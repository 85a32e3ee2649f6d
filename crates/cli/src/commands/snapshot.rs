//! `toolkeel snapshot`: prints a catalog with its digests.
//!
//! A *catalog* is a server's tools, prompts, resource templates and instructions. Its *contract*
//! digest covers what a call means, and its *surface* digest covers every served field. Its *era*
//! is the generation of MCP that the server uses.

use clap::Args;
use toolkeel_contract::{Catalog, Section};
use toolkeel_report::escape::escape_line;
use toolkeel_workflow::{Context, sources::load_catalog};

use crate::{
    arguments::{Format, SOURCE_HELP},
    console::Console,
    error::Error,
    exit_status::ExitStatus,
};

/// The arguments of `toolkeel snapshot`.
#[derive(Args)]
#[command(after_help = SOURCE_HELP)]
pub struct Arguments {
    /// The catalog to print, in one of the forms below
    source: String,
    /// The output format. `text` has only the digests and the names
    #[arg(long, value_enum, default_value_t = Format::Json)]
    format: Format,
}

/// Loads the catalog, and prints it.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let catalog = load_catalog(context, &arguments.source)?;
    match arguments.format {
        Format::Text => console.print_text(&format_summary(&catalog))?,
        Format::Json => console.print_json_value(catalog.into_snapshot())?,
    }
    Ok(ExitStatus::Passed)
}

fn format_summary(catalog: &Catalog) -> String {
    let digests = catalog.compute_digests();
    let mut text = format!(
        "contract  {}\nsurface   {}\n",
        digests.contract, digests.surface
    );
    if let Some(generation) = catalog.protocol_generation {
        text += &format!("era       {generation}\n");
    }
    for section in Section::ALL {
        let entries = catalog.entries(section);
        if !entries.is_empty() {
            text += &format!("\n{}\n", section.key());
            text.extend(
                entries
                    .keys()
                    .map(|name| format!("  {}\n", escape_line(name))),
            );
        }
    }
    text
}
