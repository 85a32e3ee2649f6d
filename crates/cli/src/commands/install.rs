//! `toolkeel install`: routes the servers in clients' configuration files through `toolkeel run`.
//! `toolkeel uninstall` shares its arguments and its confirmation.
//!
//! An *entry* is the command or URL of one server in an MCP client's file. `toolkeel run` is a
//! proxy that enforces the server's approved catalog.

use clap::Args;
use serde::Serialize;
use toolkeel_project::ClientFileRewrite;
use toolkeel_report::escape::escape_line;
use toolkeel_workflow::{Context, install::plan_install};

use crate::{
    arguments::{Format, FormatArgs},
    console::{Console, JSON_FORMAT_VERSION},
    error::Error,
    exit_status::ExitStatus,
    text::format_line,
};

/// The arguments that `install` and `uninstall` share.
#[derive(Args)]
pub struct SelectionArgs {
    /// The servers whose entries to rewrite [default: all in the clients' files]
    pub servers: Vec<String>,
    /// Rewrite the entries without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    output: FormatArgs,
}

/// The arguments of `toolkeel install`.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Write no path of this machine, for a file that is shared. The client must then have
    /// `toolkeel` on its PATH, and start it in the project's directory
    #[arg(long)]
    portable: bool,
}

#[derive(Serialize)]
struct RewritesDocument<'a> {
    format: u8,
    files: Vec<RewriteJson<'a>>,
}

#[derive(Serialize)]
struct RewriteJson<'a> {
    file: &'a str,
    servers: &'a [String],
    #[serde(rename = "remarks")]
    warnings: &'a [String],
}

/// Prints the entries that would change, and rewrites them if the user agrees.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let plan = plan_install(context, &arguments.selection.servers, arguments.portable)?;
    if !arguments.selection.confirm_rewrites(
        console,
        &plan.rewrites,
        "put `toolkeel run` in front of",
    )? {
        return Ok(ExitStatus::Failed);
    }
    plan.apply(context)?;

    if !plan.rewrites.is_empty() {
        let portability_hint = if arguments.portable {
            ""
        } else {
            " The entries contain absolute paths: for a shared file, use `--portable`."
        };
        console.print_notice(&format!("Done. Restart the client.{portability_hint}"));
    }
    Ok(ExitStatus::Passed)
}

impl SelectionArgs {
    /// Prints `rewrites`, and returns whether the user agrees to them. `action` is the phrase that
    /// precedes the names of the servers.
    pub fn confirm_rewrites(
        &self,
        console: &Console,
        rewrites: &[ClientFileRewrite],
        action: &str,
    ) -> Result<bool, Error> {
        match self.output.format {
            Format::Text if rewrites.is_empty() => {
                console.print_text("Nothing needs changing.\n")?;
            }
            Format::Text => console.print_text(&format_rewrites(rewrites, action))?,
            Format::Json => {
                let files = rewrites.iter().map(|rewrite| RewriteJson {
                    file: &rewrite.file,
                    servers: &rewrite.changed_servers,
                    warnings: &rewrite.warnings,
                });
                console.print_json(&RewritesDocument {
                    format: JSON_FORMAT_VERSION,
                    files: files.collect(),
                })?;
            }
        }
        console.confirm(self.yes || rewrites.is_empty(), "Rewrite these entries?")
    }
}

fn format_rewrites(rewrites: &[ClientFileRewrite], action: &str) -> String {
    let mut text = String::new();
    for rewrite in rewrites {
        text += &format_line(&format!(
            "{}: {action} {}",
            rewrite.file,
            rewrite.changed_servers.join(", ")
        ));
        for warning in &rewrite.warnings {
            text += &format!("  {}\n", escape_line(warning));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rewrites_document_lists_the_warnings_as_remarks() {
        let file = RewriteJson {
            file: ".mcp.json",
            servers: &["crm".to_owned()],
            warnings: &[],
        };
        assert_eq!(
            json!(RewritesDocument {
                format: JSON_FORMAT_VERSION,
                files: vec![file]
            })
            .to_string(),
            r#"{"format":1,"files":[{"file":".mcp.json","servers":["crm"],"remarks":[]}]}"#
        );
    }
}
