//! The phrases with which argument parsers report each kind of usage error.

/// What a usage error says is wrong with the command line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UsageErrorKind {
    /// The program does not have a flag.
    UnknownOption,
    /// The program does not have a subcommand.
    UnknownSubcommand,
    /// A flag needs a value, and has none.
    MissingValue,
    /// A switch was given a value.
    UnexpectedValue,
    /// A required flag or positional is missing.
    MissingRequired,
    /// A value is not among the allowed ones.
    InvalidChoice,
}

/// The phrases of each kind, in order of precedence. `matches_phrase` describes their notation.
const PHRASES: [(UsageErrorKind, &[&str]); 6] = [
    (
        UsageErrorKind::UnknownSubcommand,
        &[
            "unknown command",
            "unknown subcommand",
            "unrecognized subcommand",
            "unrecognized command$",
            "unrecognized command \"",
            "no such command",
            "no such subcommand",
            "invalid command \"",
            "invalid subcommand",
            "invalid operation",
            "\" is not a … command",
            "argument {…invalid choice",
            "argument command: invalid choice",
        ],
    ),
    (
        UsageErrorKind::UnexpectedValue,
        &[
            "doesn't allow an argument",
            "does not allow an argument",
            "takes no value",
            "does not take a value",
            "does not take an argument",
            "unexpected value \" for",
            "ignored explicit argument",
        ],
    ),
    (
        UsageErrorKind::UnknownOption,
        &[
            "unknown option$",
            "unknown option -",
            "unknown option \"$",
            "unknown option \".",
            "unknown option \" ",
            "unknown option:",
            "unknown flag",
            "unknown switch",
            "unknown shorthand flag",
            "unknown argument",
            "unknown predicate",
            "unknown cli config",
            "unknown long option",
            "unknown short option",
            "unrecognized option",
            "unrecognised option",
            "unrecognized flag",
            "unrecognized argument",
            "unrecognized command-line option",
            "unrecognized switch",
            "invalid option",
            "illegal option",
            "bad option",
            "no such option",
            "unexpected argument \"",
            "found argument \" which",
            "flag provided but not defined",
            "option -…is unknown",
            "option …not understood",
            "option …not recognized",
            "nonexistent flag",
            "ambiguous option",
            "option \" is ambiguous",
        ],
    ),
    (
        UsageErrorKind::MissingValue,
        &[
            "requires an argument",
            "requires a value",
            "requires parameter",
            "requires 1 argument",
            "requires argument",
            "needs an argument",
            "a value is required for",
            "expected one argument",
            "expected at least one argument",
            "argument -…expected … arguments",
            "argument missing",
            "-…: missing argument",
            "missing argument to",
            "missing value for",
            "not enough arguments following",
            "-… takes … parameter",
            "flag -… expects a value",
        ],
    ),
    (
        UsageErrorKind::MissingRequired,
        &[
            "arguments are required",
            "one of the arguments … is required",
            "required arguments were not provided",
            "missing required argument",
            "missing required option",
            "missing required flag",
            "missing option \"",
            "missing argument \"",
            "required option … not specified",
            "required flag",
            "missing operand",
            "missing file operand",
            "^missing url",
            "no url specified",
            "must specify one of",
            "you must specify",
            "you must give at least",
            "requires at least … argument",
            "requires at least one",
            "requires exactly … argument",
            "accepts … arg(s)",
            "needs … arguments minimum",
            "too few arguments",
            "not enough non-option arguments",
            "code eusage",
            "^-… is required",
        ],
    ),
    (
        UsageErrorKind::InvalidChoice,
        &[
            "invalid choice",
            "invalid argument \" for",
            "invalid value \" for \"",
            "invalid value for \"… is not one of",
            "is invalid. allowed choices",
            "^invalid values:",
            "choice \" is unrecognized",
            "option …not one of",
            "option \" expects",
            "^-… must be \"",
            "invalid config … in command line",
            "^expected -… to be one of",
        ],
    ),
];

/// Returns the first kind that has a phrase in the normalized `message`.
pub(super) fn classify_message(message: &str) -> Option<UsageErrorKind> {
    let (kind, _) = PHRASES
        .iter()
        .find(|(_, phrases)| phrases.iter().any(|phrase| matches_phrase(phrase, message)))?;
    Some(*kind)
}

/// Returns whether `message` contains `phrase`. Both are in lower case, with `"` for any quoted
/// text. In a phrase, `…` stands for anything, `^` for the start of the message or of a part after
/// a colon, and `$` for the end of the message.
pub(super) fn matches_phrase(phrase: &str, message: &str) -> bool {
    // The anchors are inserted into the message as literal characters, so that a substring search
    // matches them.
    let mut anchored = format!("^{}$", message.replace(": ", ": ^"));
    if !phrase.starts_with('^') {
        anchored = anchored.replace('^', "");
    }
    phrase
        .split('…')
        .try_fold(&*anchored, |rest, part| Some(rest.split_once(part)?.1))
        .is_some()
}
