//! Decides from a command's help how its subcommands can safely be queried for theirs.
//!
//! A script that reads only its first argument runs `deploy --help` as `deploy`, so no subcommand
//! is queried without evidence that the program handles the request.

/// Phrases that argument parsers generate. All phrases of an entry must be in the help, with any
/// spacing.
const PARSER_SIGNATURES: [&[&str]; 11] = [
    // argparse
    &[
        "usage: ",
        "[-h]",
        "positional arguments:",
        "-h, --help show this help message and exit",
    ],
    &[
        "usage: ",
        "[-h]",
        " ... ",
        "-h, --help show this help message and exit",
    ],
    // click and typer
    &["[OPTIONS]", "[ARGS]...", "Show this message and exit."],
    // clap
    &["this message or the help of the given subcommand"],
    &[
        "-h, --help Print help",
        "-V, --version Print version",
        "COMMAND",
    ],
    // commander
    &["[command]", "display help for command"],
    &["[command]", "-h, --help output usage information"],
    // yargs
    &["Show help [boolean]"],
    // urfave/cli
    &["Shows a list of commands or help for one command"],
    // picocli
    &["[COMMAND]", "Show this help message and exit."],
    // Symfony Console
    &["Display help for the given command"],
];

/// A way to request a subcommand's help. The variants are ordered from least to most preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HelpRequest {
    /// `PROGRAM help SUBCOMMAND`
    HelpCommand,
    /// `PROGRAM SUBCOMMAND -h`
    ShortFlag,
    /// `PROGRAM SUBCOMMAND --help`
    LongFlag,
}

/// Returns whether `word` stands for any subcommand, as `<command>` and `SUBCMD` do.
fn is_command_placeholder(word: &str) -> bool {
    let name = word
        .trim_matches(|character: char| !character.is_alphabetic())
        .to_lowercase();
    let is_marked = word.contains(['<', '[', '{']) || !word.contains(char::is_lowercase);
    is_marked && (name.ends_with("command") || name.ends_with("cmd"))
}

/// Square brackets stay, because `<command> [--help]` lists a flag and recommends no request.
fn strip_punctuation(word: &str) -> &str {
    word.trim_matches(['\'', '"', '`', '(', ')', '.', ',', ':'])
}

impl HelpRequest {
    /// Returns the request that `help_text` recommends, or that its argument parser is known to
    /// handle.
    pub(crate) fn detect_supported(help_text: &str) -> Option<Self> {
        let text = help_text.split_whitespace().collect::<Vec<_>>().join(" ");
        if PARSER_SIGNATURES
            .iter()
            .any(|phrases| phrases.iter().all(|phrase| text.contains(phrase)))
        {
            return Some(Self::LongFlag);
        }
        help_text
            .lines()
            .filter_map(Self::find_recommendation)
            .max()
    }

    /// Finds a recommendation such as `PROGRAM <command> --help`, or a listed `help` subcommand.
    fn find_recommendation(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let recommendations =
            words
                .array_windows()
                .filter_map(|[first, second]| match strip_punctuation(second) {
                    "--help" if is_command_placeholder(first) => Some(Self::LongFlag),
                    "-h" if is_command_placeholder(first) => Some(Self::ShortFlag),
                    _ if strip_punctuation(first) == "help" && is_command_placeholder(second) => {
                        Some(Self::HelpCommand)
                    }
                    _ => None,
                });
        let lists_help_command = line.starts_with(char::is_whitespace)
            && line
                .trim_start()
                .strip_prefix("help")
                .is_some_and(|rest| rest.starts_with(['\t', ',', ':']) || rest.starts_with("  "));
        recommendations
            .max()
            .or(lists_help_command.then_some(Self::HelpCommand))
    }

    /// Builds the program's arguments that request the help of the subcommand at `path`.
    pub(crate) fn build_arguments(self, path: &[String]) -> Vec<String> {
        let mut arguments = path.to_vec();
        match self {
            Self::HelpCommand => arguments.insert(0, "help".to_owned()),
            Self::ShortFlag => arguments.push("-h".to_owned()),
            Self::LongFlag => arguments.push("--help".to_owned()),
        }
        arguments
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recommended_request_is_detected() {
        for (text, expected) in [
            (
                "Use \"gh <command> <subcommand> --help\" for more.",
                HelpRequest::LongFlag,
            ),
            (
                "Run 'docker COMMAND --help' for more information.",
                HelpRequest::LongFlag,
            ),
            ("npm <command> -h   quick help", HelpRequest::ShortFlag),
            (
                "Use \"go help <command>\" for more information.",
                HelpRequest::HelpCommand,
            ),
            (
                "Commands:\n  wipe  Delete all\n  help  Show help\n",
                HelpRequest::HelpCommand,
            ),
        ] {
            assert_eq!(
                HelpRequest::detect_supported(text),
                Some(expected),
                "{text}"
            );
        }
    }

    #[test]
    fn top_level_help_flag_is_no_evidence_for_subcommands() {
        for text in [
            "Usage: ops.sh <command>\n\nCommands:\n  wipe  Delete all data\n",
            "usage: ops.sh [-h] command\n  -h, --help  show this help message and exit\n",
            "Usage: ops.sh <command> [--help]\n",
            "Usage: ops.sh COMMAND\n  --help  Show this message and exit.\n",
            "Usage: ops.sh [--help] <command>\n  -h, --help  Show this help message and exit\n",
            "Usage: ops.sh <command>\n  --help  Print help\nGive a command \
             --help is for the script.",
        ] {
            assert_eq!(HelpRequest::detect_supported(text), None, "{text}");
        }
    }
}
