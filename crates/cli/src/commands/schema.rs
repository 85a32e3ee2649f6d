//! `toolkeel schema`: compares two JSON Schemas, or prints the schema of `toolkeel.toml`.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use serde::Serialize;
use serde_json::Value;
use toolkeel_project::{CONFIG_SCHEMA, read_json};
use toolkeel_schema::{Inclusion, check_subset};
use toolkeel_workflow::Error as WorkflowError;

use crate::{
    arguments::{Format, FormatArgs},
    console::Console,
    error::Error,
    exit_status::ExitStatus,
    text::format_line,
};

/// The subcommands of `toolkeel schema`.
#[derive(Subcommand)]
pub enum Command {
    /// Prove that B accepts every value that A accepts, or show a value that B rejects
    #[command(after_help = "Exit status: 0 a subset, 1 not a subset, 2 undecided or bad input.")]
    Subset {
        /// The JSON Schema file that should be the subset, or - for stdin
        #[arg(value_name = "A")]
        subset_file: PathBuf,
        /// The JSON Schema file that should be the superset, or - for stdin
        #[arg(value_name = "B")]
        superset_file: PathBuf,
        #[command(flatten)]
        output: FormatArgs,
    },
    /// Print the JSON Schema of toolkeel.toml, for an editor
    Config,
}

#[derive(Serialize)]
struct SubsetDocument<'a> {
    /// Whether A is a subset of B, or `null` if that is undecided.
    subset: Option<bool>,
    /// A value that A accepts and B rejects.
    #[serde(skip_serializing_if = "Option::is_none")]
    witness: Option<&'a Value>,
    /// The reason why the question is undecided.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl<'a> From<&'a Inclusion> for SubsetDocument<'a> {
    fn from(inclusion: &'a Inclusion) -> Self {
        match inclusion {
            Inclusion::Subset => Self {
                subset: Some(true),
                witness: None,
                reason: None,
            },
            Inclusion::Witness(witness) => Self {
                subset: Some(false),
                witness: Some(witness),
                reason: None,
            },
            Inclusion::Undecided(reason) => Self {
                subset: None,
                witness: None,
                reason: Some(reason.to_string()),
            },
        }
    }
}

/// Runs the subcommand, and prints its result.
pub fn run(command: &Command, console: &Console) -> Result<ExitStatus, Error> {
    match command {
        Command::Subset {
            subset_file,
            superset_file,
            output,
        } => run_subset(subset_file, superset_file, output.format, console),
        Command::Config => {
            console.print_raw(CONFIG_SCHEMA)?;
            Ok(ExitStatus::Passed)
        }
    }
}

fn run_subset(
    subset_file: &Path,
    superset_file: &Path,
    format: Format,
    console: &Console,
) -> Result<ExitStatus, Error> {
    if subset_file == "-" && superset_file == "-" {
        return Err(WorkflowError::StdinTwice.into());
    }
    let subset_name = subset_file.display();
    let superset_name = superset_file.display();
    let inclusion = check_subset(&read_json(subset_file)?, &read_json(superset_file)?).map_err(
        |(schema_index, cause)| {
            // `schema_index` is 0 for the first argument of `check_subset`, and 1 for the second.
            let file = if schema_index == 0 {
                &subset_name
            } else {
                &superset_name
            };
            Error::InvalidSchema {
                file: file.to_string(),
                cause,
            }
        },
    )?;

    let (status, sentence) = match &inclusion {
        Inclusion::Subset => (
            ExitStatus::Passed,
            format!("Subset: {superset_name} accepts every value that {subset_name} accepts."),
        ),
        Inclusion::Witness(witness) => (
            ExitStatus::Failed,
            format!(
                "Not a subset: {subset_name} accepts {witness}, and {superset_name} rejects it."
            ),
        ),
        Inclusion::Undecided(reason) => (ExitStatus::Error, format!("Undecided: {reason}.")),
    };
    match format {
        Format::Text => console.print_text(&format_line(&sentence))?,
        Format::Json => console.print_json(&SubsetDocument::from(&inclusion))?,
    }
    Ok(status)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn subset_document_has_no_witness_for_a_subset() {
        assert_eq!(
            json!(SubsetDocument::from(&Inclusion::Subset)).to_string(),
            r#"{"subset":true}"#
        );
    }

    #[test]
    fn subset_document_keeps_a_witness_that_is_null() {
        assert_eq!(
            json!(SubsetDocument::from(&Inclusion::Witness(Value::Null))).to_string(),
            r#"{"subset":false,"witness":null}"#
        );
    }
}
