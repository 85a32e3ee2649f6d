//! Builds the top-level `--help`, which lists the commands in groups.
//!
//! clap lists all subcommands under one heading, so this module renders the list itself, from
//! clap's own definitions, and gives it to clap as a help template.

use clap::Command;

/// The subcommand that clap adds only when it builds the command tree, and its description.
const HELP_COMMAND: (&str, &str) = ("help", "Print this message, or the help of a command");

/// A heading of `--help` and the commands below it.
pub struct CommandGroup {
    /// The purpose of the commands, such as "Release".
    pub heading: &'static str,
    /// Returns whether the subcommand with this name belongs to the group.
    pub has_command: fn(&str) -> bool,
}

/// Returns a help template for `root` that lists its subcommands under the headings of `groups`.
pub fn build_help_template(root: &Command, groups: &[CommandGroup]) -> String {
    let header_style = root.get_styles().get_header();
    let name_style = root.get_styles().get_literal();
    let name_lengths = root
        .get_subcommands()
        .map(|command| command.get_name().len());
    let name_width = name_lengths.max().unwrap_or(0);
    let format_heading = |heading: &str| format!("\n{header_style}{heading}:{header_style:#}\n");
    let format_row = |name: &str, description: &str| {
        format!("  {name_style}{name:name_width$}{name_style:#}  {description}\n")
    };

    let mut template = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for group in groups {
        template += &format_heading(group.heading);
        for command in root.get_subcommands() {
            if (group.has_command)(command.get_name()) {
                let description = command.get_about().map(ToString::to_string);
                template += &format_row(command.get_name(), &description.unwrap_or_default());
            }
        }
    }
    let (help_name, help_description) = HELP_COMMAND;
    template += &format_row(help_name, help_description);

    template += &format_heading("Options");
    template + "{options}{after-help}"
}
