//! Determines the *subject* of a usage error, in which a program rejects its command line: the
//! flag, subcommand or positional that the error is about. A flag is *sent* if it was on that
//! command line.

use super::phrases::UsageErrorKind;

/// A flag on the command line that was run.
pub(super) struct SentFlag<'a> {
    /// The flag, with its dashes.
    pub name: &'a str,
    /// The text after `=`, or else the next argument unless it is a flag, or else an empty string.
    pub value: &'a str,
}

/// Yields the flags in `argv` before any `--`.
pub(super) fn iter_sent_flags(argv: &[String]) -> impl Iterator<Item = SentFlag<'_>> {
    let arguments = argv
        .iter()
        .take_while(|argument| *argument != "--")
        .enumerate();
    arguments
        .filter(|(_, argument)| argument.starts_with('-'))
        .map(|(index, argument)| {
            let next_value = argv.get(index + 1).filter(|next| !next.starts_with('-'));
            let (name, value) = argument
                .split_once('=')
                .unwrap_or((argument, next_value.map_or("", String::as_str)));
            SentFlag { name, value }
        })
}

/// Finds the subject in `message`, which contains `quoted_texts`, preferring what `argv` has too.
pub(super) fn find_subject(
    kind: UsageErrorKind,
    message: &str,
    quoted_texts: &[&str],
    argv: &[String],
) -> Option<String> {
    let tokens: Vec<_> = message
        .split(|character: char| !character.is_alphanumeric() && !"-_".contains(character))
        .filter(|token| !token.is_empty())
        .collect();
    // `--help` is excluded, because many messages end by recommending it.
    let is_flag = |token: &&str| {
        token.starts_with('-') && token.contains(char::is_alphanumeric) && *token != "--help"
    };
    let mentioned_flags: Vec<_> = tokens.iter().copied().filter(is_flag).collect();
    let first_flag = mentioned_flags.first().copied();
    let first_quoted_text = quoted_texts.first().copied();
    let find_sent_flag = |is_match: &dyn Fn(&SentFlag<'_>) -> bool| {
        iter_sent_flags(argv).find(is_match).map(|flag| flag.name)
    };

    let subject = match kind {
        UsageErrorKind::UnknownSubcommand => argv
            .iter()
            .map(String::as_str)
            .rfind(|argument| tokens.contains(argument))
            .or(first_quoted_text),
        UsageErrorKind::MissingRequired => {
            let long_flag = mentioned_flags
                .iter()
                .copied()
                .find(|flag| flag.starts_with("--"));
            long_flag
                .or(first_flag)
                .or_else(|| find_missing_positional(message, quoted_texts, argv))
        }
        _ => {
            // The order of preference is: a sent flag that the message names, a sent flag that it
            // quotes without dashes, any flag in it, a sent flag whose name or rejected value is a
            // word in it, and any quoted text.
            let is_mentioned_as_word = |flag: &SentFlag<'_>| {
                tokens.contains(&flag.name.trim_start_matches('-'))
                    || (kind == UsageErrorKind::InvalidChoice && tokens.contains(&flag.value))
            };
            mentioned_flags
                .iter()
                .find_map(|name| find_sent_flag(&|flag| flag.name == *name))
                .or_else(|| {
                    find_sent_flag(&|flag| {
                        quoted_texts.contains(&flag.name.trim_start_matches('-'))
                    })
                })
                .or(first_flag)
                .or_else(|| find_sent_flag(&is_mentioned_as_word))
                .or(first_quoted_text)
        }
    };
    let subject = subject.or_else(|| find_trailing_name(message))?;
    Some(subject.trim_matches('\\').to_owned())
}

/// Returns the last name in quotes, in angle brackets or in escaped quotes that was not sent.
fn find_missing_positional<'a>(
    message: &'a str,
    quoted_texts: &[&'a str],
    argv: &[String],
) -> Option<&'a str> {
    let in_angle_brackets = message.split(['<', '>']).nth(1);
    let in_escaped_quotes = message.split("\\\"").nth(1);
    let mut names = quoted_texts
        .iter()
        .copied()
        .chain(in_angle_brackets)
        .chain(in_escaped_quotes);
    names.rfind(|name| {
        !name.contains(' ')
            && !message.starts_with(name)
            && argv.iter().all(|argument| argument != name)
    })
}

/// Returns the single word after the last colon, as in `arguments are required: file`.
fn find_trailing_name(message: &str) -> Option<&str> {
    let (_, name) = message.rsplit_once(": ")?;
    (!name.contains(' ') && name.contains(char::is_alphanumeric)).then_some(name)
}
