//! Extracts a version number from a program's output.

use serde_json::Value;

const MAX_VERSION_BYTES: usize = 64;
/// The fields in which programs that print JSON report their version.
const VERSION_POINTERS: [&str; 5] = [
    "/version",
    "/data/version",
    "/meta/tool_version",
    "/clientVersion/gitVersion",
    "/framework_version",
];

/// Returns the first version with a dot in `tokens`, such as `1.6` in `jq-1.6`. URLs are skipped.
pub(crate) fn find_dotted_version<'a>(
    tokens: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    tokens
        .into_iter()
        .filter(|token| !token.contains("://"))
        .find_map(|token| {
            let mut suffixes = token
                .char_indices()
                .take(MAX_VERSION_BYTES)
                .map(|(index, _)| &token[index..]);
            let suffix = suffixes.find(|suffix| starts_with_dotted_number(suffix))?;
            let ends_version = |character: char| {
                !character.is_ascii_alphanumeric() && !".-+_~".contains(character)
            };
            let version = suffix
                .split(ends_version)
                .next()?
                .trim_end_matches(['.', '-']);
            (version.len() <= MAX_VERSION_BYTES).then_some(version)
        })
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|character: char| character.is_ascii_digit())
}

fn starts_with_dotted_number(text: &str) -> bool {
    let after_digits = text.trim_start_matches(|character: char| character.is_ascii_digit());
    starts_with_digit(text)
        && after_digits
            .strip_prefix('.')
            .is_some_and(starts_with_digit)
}

/// Finds the version in the output of a version query. The first line takes precedence, even if its
/// version has no dot.
pub(crate) fn parse_version_output(output: &str) -> Option<String> {
    if let Ok(document @ Value::Object(_)) = serde_json::from_str(output) {
        let version = VERSION_POINTERS
            .iter()
            .find_map(|pointer| document.pointer(pointer)?.as_str())?;
        return Some(version.trim_prefix('v').to_owned());
    }

    let first_line = output.trim().lines().next().unwrap_or("");
    // Only the first 3 words are searched, which covers `NAME version 590`. A later number is more
    // likely to be something else, such as a year.
    let find_undotted_version = || {
        let mut tokens = first_line
            .split(' ')
            .take(3)
            .map(|token| token.trim_prefix('v'));
        tokens.find(|token| starts_with_digit(token) && token.len() <= MAX_VERSION_BYTES)
    };
    find_dotted_version(first_line.split_whitespace())
        .or_else(find_undotted_version)
        .or_else(|| find_dotted_version(output.split_whitespace()))
        .map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_is_found_in_each_output_style() {
        for (text, version) in [
            ("git version 2.47.3\n", "2.47.3"),
            ("jq-1.6", "1.6"),
            ("go version go1.21.3 linux/amd64", "1.21.3"),
            ("v26.1.0", "26.1.0"),
            (
                "black, 25.1.0 (compiled: yes)\nPython (CPython) 3.11.2",
                "25.1.0",
            ),
            ("less 590 (GNU regular expressions)\nSee 1.2", "590"),
            ("ShellCheck\nversion: 0.9.0", "0.9.0"),
            (
                r#"{"data": {"version": "1.0.0-rc.4"}, "meta": {"schema_version": "2.0"}}"#,
                "1.0.0-rc.4",
            ),
        ] {
            assert_eq!(parse_version_output(text).as_deref(), Some(version));
        }
    }

    #[test]
    fn error_message_has_no_version() {
        assert_eq!(parse_version_output("unknown option"), None);
    }
}
