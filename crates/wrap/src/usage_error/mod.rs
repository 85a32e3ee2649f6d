//! Distinguishes a *usage error*, in which a program rejects its command line, from any other
//! failure. A usage error after a call that matched the tool's schema indicates that the *wrapper*,
//! the file that describes the program as MCP tools, no longer matches the installed program.

mod messages;
mod phrases;
mod subject;

pub use self::phrases::UsageErrorKind;
use self::{
    messages::{extract_messages, replace_quoted_text},
    phrases::{classify_message, matches_phrase},
    subject::{find_subject, iter_sent_flags},
};

/// The labels before a colon that are not the name of a program.
const SEVERITY_LABELS: [&str; 4] = ["error", "fatal", "warning", "usage"];
/// Phrases that indicate an invalid choice only if the message also repeats a flag's value. `…`
/// matches any text.
const INVALID_VALUE_PHRASES: [&str; 3] = ["invalid … mode", "invalid … type", "invalid … format"];
/// The number of unindented lines in which an error is expected to precede any help.
const MAX_LEADING_LINES: usize = 6;

/// A program's rejection of its command line.
#[derive(Debug)]
pub struct UsageError {
    /// What is wrong with the command line.
    pub kind: UsageErrorKind,
    /// The flag, subcommand or positional that the error is about.
    pub subject: Option<String>,
    /// The program's own message.
    pub line: String,
}

impl UsageError {
    /// Finds the first usage error in a program's output. `argv` has the arguments after the
    /// program's name. Unless the program `has_failed`, only a warning that it ignored an argument
    /// counts.
    pub fn find_in_output(
        program: &str,
        argv: &[String],
        has_failed: bool,
        [stdout, stderr]: [&str; 2],
    ) -> Option<Self> {
        let messages = extract_messages(if has_failed { stdout } else { "" }, stderr);
        // If the program labels its own messages, those with another label are from a child
        // process.
        let labels_its_messages = messages
            .iter()
            .any(|message| get_label(message) == Some(program));
        let is_from_child_process = |message: &str| {
            labels_its_messages
                && get_label(message).is_some_and(|label| {
                    label != program
                        && !label.contains(' ')
                        && !SEVERITY_LABELS.contains(&label.to_lowercase().as_str())
                })
        };
        messages
            .iter()
            .filter(|message| !is_from_child_process(message))
            .find_map(|message| Self::parse_message(message, argv, has_failed))
    }

    /// Finds a usage error in the output of a help query, whose command line is not relevant.
    pub(crate) fn find_in_help_output(output: &str) -> Option<Self> {
        Self::find_in_output("", &[], true, ["", output])
    }

    /// Returns whether the output of a help query starts with an error about an unknown subcommand.
    pub(crate) fn reports_unknown_subcommand(output: &str) -> bool {
        let lines: Vec<_> = output
            .lines()
            .filter(|line| !line.starts_with(' '))
            .take(MAX_LEADING_LINES)
            .collect();
        Self::find_in_help_output(&lines.join("\n"))
            .is_some_and(|error| error.kind == UsageErrorKind::UnknownSubcommand)
    }

    fn parse_message(line: &str, argv: &[String], has_failed: bool) -> Option<Self> {
        // The program may only be repeating a phrase from one of its arguments.
        let mut message = line.to_owned();
        for value in iter_values(argv).filter(|value| value.contains(' ')) {
            message = message.replace(value, "…");
        }

        let (mut normalized, quoted_texts) = replace_quoted_text(&message);
        // The stems match "warning", "ignored" and "ignoring".
        let is_warning = normalized.contains("warn") || normalized.contains("ignor");
        if !has_failed && !is_warning {
            return None;
        }
        // A structured log line has the whole message in quotes.
        if message.contains(" err=\"") {
            normalized.push_str(message.rsplit(" err=").next().unwrap_or(""));
        }

        let kind = match classify_message(&normalized) {
            Some(kind) => kind,
            None if rejects_sent_value(&message, &normalized, argv) => {
                UsageErrorKind::InvalidChoice
            }
            None => return None,
        };
        if !has_failed
            && !matches!(
                kind,
                UsageErrorKind::UnknownOption | UsageErrorKind::InvalidChoice
            )
        {
            return None;
        }

        let subject = find_subject(kind, &message, &quoted_texts, argv);
        if kind == UsageErrorKind::UnknownOption
            && subject
                .as_ref()
                .is_some_and(|flag| occurs_only_in_a_value(flag, argv))
        {
            return None;
        }
        Some(Self {
            kind,
            subject,
            line: line.to_owned(),
        })
    }

    /// Describes the error for the model, as a sentence without a full stop.
    pub(crate) fn format_message(&self, program: &str) -> String {
        let (predicate, unnamed_subject, suffix) = match self.kind {
            UsageErrorKind::UnknownOption => ("does not know", "a flag", ""),
            UsageErrorKind::UnknownSubcommand => {
                ("does not have the subcommand", "that was called", "")
            }
            UsageErrorKind::MissingValue => ("needs a value for", "a flag", ""),
            UsageErrorKind::UnexpectedValue => ("takes no value for", "a flag", ""),
            UsageErrorKind::MissingRequired => {
                ("requires", "an argument", ", which the schema does not")
            }
            UsageErrorKind::InvalidChoice => {
                ("rejects a value that the schema allows for", "a flag", "")
            }
        };
        match &self.subject {
            Some(subject) => format!("{program} {predicate} `{subject}`{suffix}"),
            None => format!("{program} {predicate} {unnamed_subject}{suffix}"),
        }
    }
}

/// Returns the *label* of `message`: the text before the first colon, without any directory, such
/// as `cc` in `/usr/bin/cc: error`.
fn get_label(message: &str) -> Option<&str> {
    let (label, _) = message.split_once(':')?;
    label.rsplit('/').next()
}

/// Yields the value of each `--flag=value`, and each other argument unchanged.
fn iter_values(argv: &[String]) -> impl Iterator<Item = &str> {
    argv.iter().map(|argument| match argument.split_once('=') {
        Some((_, value)) if argument.starts_with('-') => value,
        _ => argument,
    })
}

fn rejects_sent_value(message: &str, normalized_message: &str, argv: &[String]) -> bool {
    let is_separator = |character: char| character.is_whitespace() || "'\"‘’`:".contains(character);
    INVALID_VALUE_PHRASES
        .iter()
        .any(|phrase| matches_phrase(phrase, normalized_message))
        && iter_sent_flags(argv).any(|flag| {
            !flag.value.is_empty() && message.split(is_separator).any(|token| token == flag.value)
        })
}

/// Returns whether `flag` came from the caller's data, and so says nothing about the wrapper.
fn occurs_only_in_a_value(flag: &str, argv: &[String]) -> bool {
    let contains_flag = |value: &str| {
        (value.starts_with('-') || value.contains(' '))
            && value.split(' ').any(|token| token == flag)
    };
    iter_sent_flags(argv).all(|sent| sent.name != flag) && iter_values(argv).any(contains_flag)
}
