//! Parses a usage pattern, such as `[<options>] [--] <repo> [<dir>]` of `git clone`, by recursive
//! descent. A pattern is a list of alternatives, each a sequence of words, and a bracketed word is
//! a nested pattern.
//!
//! A *placeholder* is a word that stands for a value, such as `<repo>`. A flag's *entry* is its
//! description elsewhere in the same help, and a *spelling* is one of its names, with the dashes.

use std::{collections::HashSet, iter::Peekable, vec};

use toolkeel_schema::words::split_words;

use super::{
    signature::FlagName,
    text::is_upper_case,
    value_types::{apply_placeholders, parse_placeholder_choices},
};
use crate::file::{Flag, Positional, TakesValue, ValueSpec};

const MAX_NESTING_DEPTH: usize = 16;

/// One way to invoke a command.
#[derive(Default)]
pub(super) struct UsagePattern {
    /// The flags that the pattern shows.
    pub flags: Vec<Flag>,
    /// The positionals that the pattern shows.
    pub positionals: Vec<Positional>,
    /// The literal word with which the pattern starts, which may be a subcommand.
    pub first_word: Option<String>,
    /// Whether a placeholder stands for a subcommand, or lists the subcommands.
    pub has_command_placeholder: bool,
    /// The subcommands in a placeholder such as `{send,list} ...`.
    pub listed_commands: Vec<String>,
    /// Whether the pattern has `--`.
    pub has_double_dash: bool,
    /// Whether the pattern has a placeholder in angle brackets.
    pub has_angle_brackets: bool,
    /// Whether `--` precedes the next positional that is parsed.
    is_after_double_dash: bool,
    /// The spellings that, according to their entries, take no value.
    switches: HashSet<String>,
}

/// The sequence of words that is being parsed.
struct Sequence<'a> {
    text: &'a str,
    remaining_words: Peekable<vec::IntoIter<&'a str>>,
    /// Whether every call must have the sequence.
    is_required: bool,
    /// The number of enclosing brackets.
    depth: usize,
}

impl UsagePattern {
    /// Parses `text`. `described_flags` are the flags that have entries in the same help.
    pub fn parse(text: &str, described_flags: &[Flag]) -> Self {
        let switches = described_flags
            .iter()
            .filter(|flag| flag.takes_value == TakesValue::No)
            .flat_map(Flag::spellings);
        let mut pattern = Self {
            first_word: find_first_literal(text).map(String::from),
            has_angle_brackets: text.contains('<'),
            switches: switches
                .filter(|spelling| text.contains(spelling))
                .map(String::from)
                .collect(),
            ..Self::default()
        };
        pattern.parse_alternatives(text, true, 0);
        pattern
    }

    fn parse_alternatives(&mut self, text: &str, is_required: bool, depth: usize) {
        // In `(-o|--output=)json|yaml`, the bars separate a flag's values, and not alternatives.
        let is_flag_with_choices = text.starts_with("(-") && text.contains("=)");
        if is_flag_with_choices || depth >= MAX_NESTING_DEPTH {
            return;
        }

        let alternatives = split_outside_brackets(text, '|');
        // In `(-a | -b)`, the group is required, but neither flag is required by itself.
        let is_choice_of_flags = alternatives.len() > 1 && text.contains('-');
        let first_flag_index = self.flags.len();
        let first_positional_index = self.positionals.len();
        for alternative in &alternatives {
            let flag_count = self.flags.len();
            let positional_count = self.positionals.len();
            self.parse_sequence(Sequence {
                text: alternative,
                remaining_words: split_outside_brackets(alternative, ' ')
                    .into_iter()
                    .peekable(),
                is_required: is_required && !is_choice_of_flags,
                depth,
            });

            // Only the first alternative that has positionals contributes them.
            if positional_count > first_positional_index {
                self.positionals.truncate(positional_count);
            }
            // The earlier alternatives gave exactly one flag, so this one may be its long name.
            if flag_count == first_flag_index + 1 {
                self.merge_short_and_long(first_flag_index, text, alternatives.len());
            }
        }
    }

    /// Merges the two flags from `index` on, if they are spellings of one, as in
    /// `-w|--workspace <name>`. With spaces around the bar, they must be the only alternatives, and
    /// have the same initial.
    fn merge_short_and_long(&mut self, index: usize, text: &str, alternative_count: usize) {
        let [short, long] = &mut self.flags[index..] else {
            return;
        };
        if short.long.is_some() || long.short.is_some() {
            return;
        }
        let Some(long_name) = long.name().strip_prefix("--") else {
            return;
        };

        let has_same_initial = || {
            long_name
                .to_lowercase()
                .starts_with(&short.name()[1..].to_lowercase())
        };
        if !text.contains(" | ") || (alternative_count == 2 && has_same_initial()) {
            long.short = short.short.take();
            self.flags.remove(index);
        }
    }

    fn parse_sequence(&mut self, mut sequence: Sequence<'_>) {
        while let Some(word_with_dots) = sequence.remaining_words.next() {
            let word = word_with_dots.trim_end_matches(['.', '…']);
            let mut repeats = word_with_dots.ends_with("..") || word_with_dots.ends_with('…');
            let first_flag_index = self.flags.len();
            let first_positional_index = self.positionals.len();

            if matches!(word, "--" | "[--]") {
                self.has_double_dash = true;
                self.is_after_double_dash = true;
            } else if word.is_empty() {
                // A separate ellipsis repeats the preceding positional, unless it follows a flag's
                // value.
                if repeats
                    && !sequence.text.starts_with('-')
                    && let Some(positional) = self.positionals.last_mut()
                {
                    positional.values.repeats = true;
                }
            } else if let Some((name, attached_text)) = FlagName::parse(word) {
                self.parse_flag(name, attached_text, &mut sequence);
            } else if let Some(choices) = parse_brace_choices(word, &mut sequence) {
                self.add_choices(choices, &mut sequence);
            } else if let Some(content) = strip_enclosing_brackets(word) {
                self.parse_group(word, content, &mut sequence);
            } else if sequence.is_comment() {
                return;
            } else {
                repeats |= word.trim_end_matches('>').ends_with("..");
                self.parse_placeholder(word, sequence.is_required);
            }

            if repeats {
                for positional in &mut self.positionals[first_positional_index..] {
                    positional.values.repeats = true;
                }
                for flag in &mut self.flags[first_flag_index..] {
                    flag.values.repeats |= flag.takes_value == TakesValue::Yes;
                }
            }
        }
    }

    /// Adds the flag `name`, and consumes the words that are its values.
    fn parse_flag<'a>(
        &mut self,
        mut name: FlagName<'a>,
        attached_text: &'a str,
        sequence: &mut Sequence<'a>,
    ) {
        name.parse_attached_placeholder(attached_text);
        if name.spelling.ends_with('-') || is_flags_placeholder(&name.spelling[1..]) {
            return;
        }

        if attached_text.is_empty() && sequence.depth > 0 {
            // Within brackets, every word up to the next flag is a value.
            let is_value =
                |word: &&str| !word.trim_start_matches(['[', '(']).starts_with(['-', '.']);
            while let Some(placeholder) = sequence.remaining_words.next_if(is_value) {
                name.push_placeholder(placeholder);
            }
        } else if attached_text.is_empty() && !self.switches.contains(&name.spelling) {
            // Outside brackets, a positional may follow, so at most one placeholder is a value.
            let is_value = |word: &&str| {
                word.starts_with(['<', '{']) || (is_upper_case(word) && !word.starts_with('['))
            };
            if let Some(placeholder) = sequence.remaining_words.next_if(is_value) {
                name.push_placeholder(placeholder);
            }
        }

        if let Some(existing) = self
            .flags
            .iter_mut()
            .find(|flag| flag.has_spelling(&name.spelling))
        {
            existing.values.repeats |=
                sequence.text.ends_with("...") && existing.takes_value == TakesValue::Yes;
            return;
        }
        let mut flag = Flag {
            takes_value: name.takes_value,
            negation: name.negation,
            ..Flag::default()
        };
        flag.add_spelling(&name.spelling);
        apply_placeholders(&mut flag, &name.placeholders);
        flag.values.required = sequence.is_required;
        self.flags.push(flag);
    }

    /// argparse writes subcommands as `{a,b} ...`, and a positional with choices as `{a,b}`.
    fn add_choices(&mut self, choices: Vec<String>, sequence: &mut Sequence<'_>) {
        if sequence.remaining_words.next_if_eq(&"...").is_some() {
            self.has_command_placeholder = true;
            self.listed_commands = choices;
        } else {
            let name = format!("choice_{}", self.positionals.len() + 1);
            let values = ValueSpec {
                choices,
                required: sequence.is_required,
                ..ValueSpec::default()
            };
            // The first positional is named `choice`, and a later one `choice_2`, `choice_3` and so
            // on.
            self.add_positional(name.trim_suffix("_1"), values);
        }
    }

    /// Parses `content`, which is `group` without its brackets.
    fn parse_group(&mut self, group: &str, content: &str, sequence: &mut Sequence<'_>) {
        let first_flag_index = self.flags.len();
        let first_positional_index = self.positionals.len();
        self.parse_alternatives(
            content,
            sequence.is_required && group.starts_with('('),
            sequence.depth + 1,
        );
        for positional in &mut self.positionals[first_positional_index..] {
            // Braces mark a positional that a flag can replace, such as sed's script.
            positional.skippable |= group.starts_with('{');
        }

        // In `[(-m | --message) <text>]`, the value belongs to each of the flags.
        let has_only_flags = sequence.depth > 0
            && group.starts_with("(-")
            && self.positionals.len() == first_positional_index;
        if has_only_flags
            && sequence
                .remaining_words
                .next_if(|word| word.starts_with('<'))
                .is_some()
        {
            for flag in &mut self.flags[first_flag_index..] {
                flag.takes_value = TakesValue::Yes;
            }
        }
    }

    fn parse_placeholder(&mut self, placeholder: &str, is_required: bool) {
        let name = to_argument_name(placeholder);
        self.has_command_placeholder |=
            name.ends_with("command") || name == "cmd" || name == "commands";
        // A word such as `+toolchain` is an option, and not a positional. In `<file|->`, `-` stands
        // for a standard stream, so the positional is treated as optional.
        if !name.is_empty() && !is_flags_placeholder(&name) && !placeholder.starts_with('+') {
            let required = is_required && !placeholder.contains("|-");
            self.add_positional(
                &name,
                ValueSpec {
                    required,
                    ..ValueSpec::default()
                },
            );
        }
    }

    fn add_positional(&mut self, name: &str, values: ValueSpec) {
        match self.positionals.last_mut() {
            Some(previous) if previous.name == name => {
                previous.values.repeats = true;
                // `file file ...` only illustrates repetition, and does not mean that one is
                // required.
                previous.values.required &= !values.required;
            }
            _ => self.positionals.push(Positional {
                name: name.to_owned(),
                values,
                after_double_dash: std::mem::take(&mut self.is_after_double_dash),
                ..Positional::default()
            }),
        }
    }
}

impl Sequence<'_> {
    /// Returns whether the sequence is bracketed prose, such as `[global options]`.
    fn is_comment(&self) -> bool {
        let has_punctuation = self.text.contains([';', ':']) && self.text.contains(' ');
        self.depth > 0 && (has_punctuation || is_flags_placeholder(&to_argument_name(self.text)))
    }
}

/// Converts a placeholder to the name of an argument: `<package-spec>` becomes `package_spec`.
pub(super) fn to_argument_name(placeholder: &str) -> String {
    let content = placeholder.trim_start_matches(['[', '<', '{', '(']);
    split_words(content.split(['|', '[', '>', ']']).next().unwrap_or("")).join("_")
}

/// Whether `name` is a placeholder for any of the flags, as in `[OPTIONS]`.
fn is_flags_placeholder(name: &str) -> bool {
    name.split('_').any(|word| {
        matches!(
            word,
            "options" | "option" | "flags" | "flag" | "opts" | "switches"
        )
    })
}

/// Returns the lowercase word with which the pattern starts, after any flags, as in
/// `[-v] show <name>`.
fn find_first_literal(text: &str) -> Option<&str> {
    let is_flag_group =
        |word: &str| word.starts_with("[-") || (word.starts_with("[<") && word.contains("option"));
    let mut word = split_outside_brackets(text, ' ')
        .into_iter()
        .find(|word| !is_flag_group(word))?;
    // An optional subcommand is in brackets together with its flags.
    if word.contains(" [-") {
        word = word.trim_prefix('[').split(' ').next()?;
    }
    let is_literal = word.starts_with(char::is_alphabetic)
        && word
            .chars()
            .all(|character| character.is_ascii_lowercase() || character == '-');
    is_literal.then_some(word)
}

fn parse_brace_choices(word: &str, sequence: &mut Sequence<'_>) -> Option<Vec<String>> {
    let is_list = word.contains([',', '|']) || sequence.remaining_words.peek() == Some(&"...");
    if word.starts_with('{') && is_list {
        parse_placeholder_choices(word)
    } else {
        None
    }
}

/// Splits `text` at each `separator` that no bracket encloses, and omits empty parts.
fn split_outside_brackets(text: &str, separator: char) -> Vec<&str> {
    let mut depth = 0_usize;
    let parts = text.split(|character| {
        match character {
            '[' | '{' | '(' | '<' => depth += 1,
            ']' | '}' | ')' | '>' => depth = depth.saturating_sub(1),
            _ => {}
        }
        character == separator && depth == 0
    });
    parts
        .map(str::trim)
        .filter(|part| !part.is_empty())
        .collect()
}

/// Returns the content of `word`, if one pair of brackets encloses all of it.
fn strip_enclosing_brackets(word: &str) -> Option<&str> {
    let content = word
        .strip_circumfix('[', ']')
        .or(word.strip_circumfix('(', ')'))
        .or(word.strip_circumfix('{', '}'))?;
    let mut depth = 0_usize;
    for character in content.chars() {
        match character {
            '[' | '(' | '{' => depth += 1,
            ']' | ')' | '}' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    Some(content)
}
