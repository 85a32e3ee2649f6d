//! Infers from a help's wording which syntax the program's argument parser accepts. A
//! *conventional* parser accepts `--flag=value`, and `--` as the end of the flags.
//!
//! A *usage pattern* is a synopsis such as `ship [-v] <crate>`. An *entry* is the lines that list
//! and describe one flag. A *panel* is a box that typer or rich draws around a list.

use super::{entries::FlagEntry, lines::Line};
use crate::file::{Flag, TakesValue};

/// Phrases of conventional parsers that also generate the usage, which is therefore accurate.
const GENERATED_USAGE_PHRASES: [&str; 7] = [
    "how this help message",
    "Show this message and exit",
    "Print help",
    "Prints help",
    "display help for command",
    "output usage information",
    "[boolean]",
];
/// Phrases of conventional parsers whose usage may be hand-written.
const OTHER_CONVENTIONAL_PHRASES: [&str; 6] = [
    "[OPTIONS]",
    "[flags]",
    "  help for ",
    "--[no-]",
    "[<options>]",
    "Show help",
];

fn contains_any(line: &Line, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| line.text.contains(phrase))
}

/// Returns whether an argument parser generated the usage patterns.
pub(super) fn has_generated_usage(lines: &[Line]) -> bool {
    lines
        .iter()
        .any(|line| line.is_in_panel || contains_any(line, &GENERATED_USAGE_PHRASES))
}

/// Sets [`Flag::separate`] for each of `flags` whose value must be a separate argument, and returns
/// whether the parser is conventional. `raw_help` is the text before normalization.
pub(super) fn infer_flag_syntax(
    flags: &mut [Flag],
    raw_help: &str,
    entries: &[FlagEntry<'_>],
    lines: &[Line],
) -> bool {
    let names = || entries.iter().flat_map(|entry| &entry.signature.names);
    // Go's `flag` package indents descriptions with four spaces and a tab, and has only single
    // dashes.
    let is_go_style = raw_help.contains("\n    \t") && names().all(|name| !name.is_long());
    let is_conventional = is_go_style
        || names().any(|name| name.has_equals && name.is_long())
        || has_generated_usage(lines)
        || lines
            .iter()
            .any(|line| line.is_npm_flag_list() || contains_any(line, &OTHER_CONVENTIONAL_PHRASES));

    for flag in flags {
        // In Go, a one-letter flag takes its value like any long one.
        if is_go_style && flag.long.is_none() {
            flag.long = flag.short.take();
        }
        // A value is *joined* in `--flag=value`. `has_equals` means that the help shows that form.
        let accepts_joined_value = is_go_style
            || (is_conventional && !flag.has_single_dash_name())
            || names().any(|name| name.has_equals && name.spelling == flag.name());
        flag.separate = flag.takes_value == TakesValue::Yes && !accepts_joined_value;
    }
    is_conventional
}
