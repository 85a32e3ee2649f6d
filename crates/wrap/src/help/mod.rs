//! Parses a program's help into a [`Command`]. The styles of the argument parsers differ less than
//! they appear to, so one parser reads them all.
//!
//! | Step | Module |
//! |---|---|
//! | Normalize the lines, and assign each to a section | `lines`, `sections` |
//! | Find the *entries*, which list and describe a flag each | `entries`, `signature`, `flags` |
//! | Read the types, choices and defaults of values | `value_types`, `description` |
//! | Parse the *usage patterns*, such as `ship [-v] <crate>` | `usage_text`, `usage` |
//! | Find the subcommands and the positionals | `lists`, `subcommands`, `positionals` |
//! | Infer how a flag is given its value | `conventions` |
//!
//! A *placeholder* is a word that stands for a value, such as `FILE` or `<port>`. A *gap* is a run
//! of two or more spaces, which separates columns. A *panel* is a box that typer or rich draws
//! around a list.

mod conventions;
mod description;
mod entries;
mod flags;
mod lines;
mod lists;
mod positionals;
mod request;
mod sections;
mod signature;
mod subcommands;
mod summary;
mod text;
mod usage;
mod usage_text;
mod value_types;

use toolkeel_schema::words::is_same_name;

use self::{
    entries::FlagEntry,
    flags::add_usage_flags,
    lines::{Line, Section},
    usage::UsagePattern,
};
pub(crate) use self::{lines::is_box_border, request::HelpRequest, subcommands::Subcommand};
use crate::file::{Arity, Command, Documentation, Flag, TakesValue};

/// The parsed help of one command.
#[derive(Debug, Default)]
pub struct Help {
    /// The command, without a tool name.
    pub command: Command,
    /// The subcommands that the help lists.
    pub(crate) subcommands: Vec<Subcommand>,
    /// Whether the command does something when no subcommand is given.
    pub(crate) runs_without_subcommand: bool,
    /// The number of flags that have an entry. They precede those that appear only in a usage
    /// pattern.
    pub(crate) described_flag_count: usize,
    /// Whether the help has a usage pattern.
    has_usage: bool,
}

impl Help {
    /// Parses `text`, the help of the subcommand at `path` of the program called `program`.
    pub fn parse(text: &str, program: &str, path: &[String]) -> Self {
        let lines = sections::parse_lines(text);
        let mut entries = entries::find_entries(&lines);
        let is_manual_page = lines.iter().any(|line| line.text == "SYNOPSIS");
        // One entry of a manual page may describe several flags, as in `--author, --committer`.
        if is_manual_page {
            entries = entries
                .into_iter()
                .flat_map(FlagEntry::split_by_long_name)
                .collect();
        }
        let mut flags = flags::build_flags(&entries);
        let described_flag_count = flags.len();

        let usage_texts = usage_text::extract_usage_texts(&lines, program, path);
        let has_usage = !usage_texts.is_empty();
        let all_patterns: Vec<_> = usage_texts
            .iter()
            .map(|usage| UsagePattern::parse(usage, &flags))
            .collect();
        let subcommands =
            subcommands::find_subcommands(&lines, &all_patterns, &usage_texts, program, path);
        let patterns = select_command_patterns(&all_patterns, &subcommands);
        // A command with subcommands also runs by itself if it has a pattern of its own, unless
        // that is the only pattern in the help and has no positionals, as in `ship [options]`.
        let runs_without_subcommand = subcommands.is_empty()
            || patterns
                .first()
                .is_some_and(|first| usage_texts.len() > 1 || !first.positionals.is_empty());

        if runs_without_subcommand {
            add_usage_flags(&mut flags, &patterns);
        } else {
            add_usage_flags(&mut flags, all_patterns.first().as_slice());
        }
        add_usage_flags(&mut flags, &[&parse_npm_flag_list(&lines)]);
        let is_conventional = conventions::infer_flag_syntax(&mut flags, text, &entries, &lines);

        let mut positionals = positionals::build_positionals(&lines, &patterns, has_usage);
        // A hand-written usage tends to show optional positionals as required.
        if !conventions::has_generated_usage(&lines) {
            positionals::mark_optional_positionals(
                &mut positionals,
                &entries,
                &lines,
                &usage_texts,
            );
        }

        // A *conventional* parser accepts `--flag=value`, and `--` as the end of the flags. There
        // are two exceptions. Some git commands forward their arguments without the `--`, and
        // yargs, recognized by its `[boolean]` tags, does not assign what follows to positionals.
        let is_double_dash_implied =
            is_conventional && program != "git" && !text.contains("[boolean]");
        let command = Command {
            path: path.to_vec(),
            docs: Documentation::from_help(summary::extract_summary(&lines, program)),
            no_double_dash: !is_double_dash_implied
                && !patterns.iter().any(|pattern| pattern.has_double_dash),
            subcommands: subcommands
                .iter()
                .flat_map(Subcommand::iter_names)
                .cloned()
                .collect(),
            positionals,
            flags,
            ..Command::default()
        };
        Self {
            command,
            subcommands,
            runs_without_subcommand,
            described_flag_count,
            has_usage,
        }
    }

    /// Returns whether the text was recognizable as help.
    pub fn is_usable(&self) -> bool {
        self.has_usage || !self.command.flags.is_empty() || !self.subcommands.is_empty()
    }

    /// Describes a subcommand that has no help of its own from its line in the help of `parent`.
    pub(crate) fn from_listing(listed: &Subcommand, parent: &Self, path: &[String]) -> Self {
        let patterns: Vec<_> = listed
            .usages
            .iter()
            .map(|usage| UsagePattern::parse(usage, &[]))
            .collect();
        let patterns: Vec<_> = patterns.iter().collect();
        let mut flags = parent.described_flags().to_vec();
        add_usage_flags(&mut flags, &patterns);

        let command = Command {
            path: path.to_vec(),
            no_double_dash: parent.command.no_double_dash,
            no_help: true,
            positionals: positionals::build_positionals(&[], &patterns, !patterns.is_empty()),
            flags,
            ..Command::default()
        };
        Self {
            command,
            runs_without_subcommand: true,
            described_flag_count: parent.described_flag_count,
            ..Self::default()
        }
    }

    /// Adds the flags of `parent` that this command does not list. They precede its name on the
    /// command line.
    pub(crate) fn inherit_flags(&mut self, parent: &Self) {
        let mut inherited_flags = Vec::new();
        for flag in parent.described_flags() {
            // The flags of a command that runs by itself are its own, unless it inherited them too.
            let is_shared = !parent.runs_without_subcommand || flag.level.is_some();
            let is_informational = flag.has_spelling("--version") || flag.has_spelling("--help");
            // Such a flag would consume the subcommand's name as its value.
            let is_greedy =
                flag.arity == Some(Arity::Variadic) || flag.takes_value == TakesValue::Optional;
            if is_shared
                && !is_informational
                && !is_greedy
                && flag.find_index_in(&self.command.flags).is_none()
            {
                // `level` is the number of subcommand names that precede an inherited flag.
                let level = flag.level.or(Some(parent.command.path.len()));
                inherited_flags.push(Flag {
                    level,
                    ..flag.clone()
                });
            }
        }

        let index = self.described_flag_count;
        self.described_flag_count += inherited_flags.len();
        self.command.flags.splice(index..index, inherited_flags);
    }

    fn described_flags(&self) -> &[Flag] {
        &self.command.flags[..self.described_flag_count]
    }
}

/// Returns the patterns that describe the command itself, and not one of its subcommands.
fn select_command_patterns<'a>(
    patterns: &'a [UsagePattern],
    subcommands: &[Subcommand],
) -> Vec<&'a UsagePattern> {
    if subcommands.is_empty() {
        // If only a later pattern starts with a literal word, that word is an unlisted subcommand.
        let is_first_literal = patterns
            .first()
            .is_some_and(|first| first.first_word.is_some());
        return patterns
            .iter()
            .filter(|pattern| is_first_literal || pattern.first_word.is_none())
            .collect();
    }

    let is_subcommand = |name: &String| {
        name == "help"
            || subcommands
                .iter()
                .any(|subcommand| is_same_name(&subcommand.name, name))
    };
    let describes_command = |pattern: &&UsagePattern| {
        let invokes_subcommand = pattern.has_command_placeholder
            || pattern.first_word.as_ref().is_some_and(is_subcommand)
            || pattern
                .positionals
                .first()
                .is_some_and(|positional| is_subcommand(&positional.name));
        // A pattern with a required flag, such as `ship --version`, is not the ordinary invocation.
        !invokes_subcommand && pattern.flags.iter().all(|flag| !flag.values.required)
    };
    patterns.iter().filter(describes_command).collect()
}

/// npm lists its flags in a section of their own, in the syntax of a usage pattern.
fn parse_npm_flag_list(lines: &[Line]) -> UsagePattern {
    let list_lines = lines
        .iter()
        .filter(|line| line.section == Section::Other && line.is_npm_flag_list());
    let texts: Vec<_> = list_lines.map(|line| line.text.as_str()).collect();
    UsagePattern::parse(&texts.join(" "), &[])
}
