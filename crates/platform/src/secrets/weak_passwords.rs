//! Handles a password that is a dictionary word, such as `postgres`.
//!
//! Masking each occurrence of such a word would corrupt descriptions, links and results, and the
//! positions of the masks would reveal the password. It is masked only where the surrounding text
//! presents it as a credential: as the password of a URL, or after a label such as `password=`.

/// The maximum length of a dictionary word, in bytes.
const MAX_WORD_LENGTH: usize = 13;
/// The maximum number of consecutive consonants in a word that can be pronounced.
const MAX_CONSONANT_RUN: usize = 4;
/// A label with one of these suffixes names a credential, as `PGPASSWORD` does.
const LABEL_SUFFIXES: [&str; 11] = [
    "password",
    "passwd",
    "passphrase",
    "pwd",
    "secret",
    "token",
    "apikey",
    "credential",
    "credentials",
    "authorization",
    "bearer",
];
/// Unrelated words such as `compat` have these suffixes too, so they count only as the whole last
/// word of a label, as in `api_key` and `secretKey`.
const LABEL_LAST_WORDS: [&str; 5] = ["key", "auth", "pat", "pass", "cookie"];
/// The characters that may separate a label from its value.
const LABEL_SEPARATORS: [char; 8] = [' ', '\t', '=', ':', '"', '\'', '`', '\\'];
/// The keys under which a schema or a settings object holds the value that its parent key names.
const VALUE_KEYS: [&str; 6] = ["default", "const", "enum", "example", "examples", "value"];

/// Returns whether `value` could be a word of a natural language: it is short, can be pronounced,
/// and is lowercase, uppercase or capitalized.
pub(super) fn is_dictionary_word(value: &str) -> bool {
    let bytes = value.as_bytes();
    let is_short_word = bytes.len() <= MAX_WORD_LENGTH && bytes.iter().all(u8::is_ascii_alphabetic);
    let has_regular_case = bytes.iter().skip(1).all(u8::is_ascii_lowercase)
        || bytes.iter().all(u8::is_ascii_uppercase);
    let is_vowel = |letter: &u8| b"aeiouy".contains(&letter.to_ascii_lowercase());

    is_short_word
        && has_regular_case
        && bytes
            .split(is_vowel)
            .all(|consonants| consonants.len() <= MAX_CONSONANT_RUN)
}

/// Returns whether the JSON member `key` holds a credential, given whether its parent object does.
pub(super) fn is_credential_member(key: &str, is_parent_credential: bool) -> bool {
    ends_with_credential_label(key) || (is_parent_credential && VALUE_KEYS.contains(&key))
}

/// Returns the text before and after the first occurrence of `word` as a credential.
pub(super) fn split_around_credential<'a>(text: &'a str, word: &str) -> Option<(&'a str, &'a str)> {
    text.match_indices(word)
        .map(|(start, _)| (&text[..start], &text[start + word.len()..]))
        .find(|(prefix, suffix)| {
            is_url_password(prefix, suffix) || is_labelled_value(prefix, suffix)
        })
}

/// Returns whether the word between `prefix` and `suffix` is the password of a URL.
fn is_url_password(prefix: &str, suffix: &str) -> bool {
    [(":", "@"), ("%3A", "%40")]
        .iter()
        .any(|(colon, at_sign)| prefix.ends_with(colon) && suffix.starts_with(at_sign))
}

/// Returns whether the text between `prefix` and `suffix` is a whole word that follows a label.
fn is_labelled_value(prefix: &str, suffix: &str) -> bool {
    let label = prefix.trim_end_matches(LABEL_SEPARATORS);
    let is_whole_word = label.len() < prefix.len() && !suffix.starts_with(char::is_alphanumeric);
    // Removing " is" also matches prose, as in "The password is postgres".
    is_whole_word && ends_with_credential_label(label.trim_suffix(" is"))
}

fn ends_with_credential_label(text: &str) -> bool {
    let bytes = text.as_bytes();
    let find_suffix_start = |suffix: &&str| {
        let start = bytes.len().checked_sub(suffix.len())?;
        bytes[start..]
            .eq_ignore_ascii_case(suffix.as_bytes())
            .then_some(start)
    };
    let is_word_start = |start: usize| {
        let previous = bytes[..start].last().copied().unwrap_or(b' ');
        let is_camel_case_boundary =
            previous.is_ascii_lowercase() && bytes[start].is_ascii_uppercase();
        !previous.is_ascii_alphabetic() || is_camel_case_boundary
    };

    LABEL_SUFFIXES
        .iter()
        .any(|suffix| find_suffix_start(suffix).is_some())
        || LABEL_LAST_WORDS
            .iter()
            .filter_map(find_suffix_start)
            .any(is_word_start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_dictionary_word_accepts_pronounceable_words() {
        for value in ["postgres", "Password", "CHANGEME"] {
            assert!(is_dictionary_word(value), "{value}");
        }
    }

    #[test]
    fn is_dictionary_word_rejects_generated_passwords() {
        for value in [
            "xkqjzvbw",
            "pOstGres",
            "postgres1",
            "abcdefghijklmnop",
            "horse-staple",
        ] {
            assert!(!is_dictionary_word(value), "{value}");
        }
    }

    #[test]
    fn split_around_credential_finds_a_url_password_or_a_labelled_value() {
        for (text, expected_prefix) in [
            (
                "postgres://postgres:postgres@db/postgres",
                "postgres://postgres:",
            ),
            (
                "user=postgres PGPASSWORD=postgres",
                "user=postgres PGPASSWORD=",
            ),
            (r#"{\"password\": \"postgres\"}"#, r#"{\"password\": \""#),
            ("--password postgres", "--password "),
            ("SECRET_KEY=postgres", "SECRET_KEY="),
            (
                "https://example.com/?key=postgres",
                "https://example.com/?key=",
            ),
            ("The password is postgres.", "The password is "),
        ] {
            let (prefix, _) = split_around_credential(text, "postgres").unwrap();
            assert_eq!(prefix, expected_prefix);
        }
    }

    #[test]
    fn split_around_credential_ignores_the_word_in_prose_and_links() {
        for text in [
            "Runs a query on postgres.",
            "/servers/postgres",
            "password postgresql",
            "compat: postgres",
            "user: postgres",
        ] {
            assert_eq!(split_around_credential(text, "postgres"), None, "{text}");
        }
    }
}
