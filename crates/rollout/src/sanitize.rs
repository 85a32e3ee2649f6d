//! Removes credentials and personal data from the arguments and results of real calls, before they
//! are stored as test cases or as samples for an operator's review. It works from an allow-list:
//! only known non-sensitive values are kept.

use std::hash::{BuildHasher, RandomState};

use jiff::{Timestamp, civil::Date};
use serde_json::{Number, Value};
use toolkeel_schema::words::split_words;

use crate::text::count_digits;

const MAX_KEY_BYTES: usize = 40;
const MAX_KEY_DIGITS: usize = 3;
const MAX_CATEGORY_BYTES: usize = 20;
/// A number with at most this many digits is kept under any key that is not personal.
const MAX_SMALL_NUMBER_DIGITS: usize = 3;
/// An id with more digits may be an account or telephone number.
const MAX_ID_DIGITS: usize = 7;
const MAX_ID_PREFIX_BYTES: usize = 6;
const UUID_GROUP_LENGTHS: [usize; 5] = [8, 4, 4, 4, 12];
const PLACEHOLDER_DATE: &str = "2000-01-01";

/// No value is kept under a key that contains one of these words.
const PERSONAL_WORDS: &str = "\
    name username email mail phone mobile address street zip postcode postal ssn social national \
    tax passport license licence card iban cvv cvc dob birth birthday birthdate born age gender \
    salary ip lat latitude lon lng longitude coordinate location password passphrase passcode pwd \
    secret token key apikey pin otp credential auth authorization access session recovery \
    verification";
/// A plain word is kept under a key that ends in one of these words.
const CATEGORY_SUFFIXES: &str =
    "status state type kind currency region unit sort order format mode level period";
/// A date is kept under a key that ends in one of these words.
const TIME_SUFFIXES: &str = "date day time at since until from to start end before after";
/// A number of any size is kept under a key that ends in one of these words.
const QUANTITY_SUFFIXES: &str =
    "total amount price cost revenue sum count cent limit offset size year byte row ms second";

/// Replaces sensitive texts by pseudonyms, and sensitive numbers by 1. One sanitizer gives equal
/// texts equal pseudonyms. A pseudonym is a truncated hash with a random key, so the text cannot be
/// recovered from it.
#[derive(Default)]
pub struct Sanitizer(RandomState);

/// What the enclosing keys imply about a value.
#[derive(Clone, Copy, PartialEq)]
enum KeyContext<'a> {
    /// An enclosing key, at any depth, contains a personal word.
    Personal,
    /// No enclosing key is personal, and the nearest one ends in this word.
    Suffix(&'a str),
}

impl KeyContext<'_> {
    fn has_suffix_in(self, word_list: &str) -> bool {
        matches!(self, Self::Suffix(word) if contains_word(word_list, word))
    }
}

impl Sanitizer {
    /// Returns a sanitized copy of `value`. `is_public` identifies the values that a schema lists,
    /// which are always kept.
    pub fn sanitize_value(&self, value: &Value, is_public: &dyn Fn(&Value) -> bool) -> Value {
        self.sanitize_in_context(value, KeyContext::Suffix(""), is_public)
    }

    /// Returns `key`, or a pseudonym if it does not look like a field name and so may be data.
    pub fn sanitize_key(&self, key: &str) -> String {
        let is_field_name = key.len() <= MAX_KEY_BYTES
            && !key.contains([' ', '@', '.'])
            && count_digits(key) <= MAX_KEY_DIGITS;
        if is_field_name {
            key.to_owned()
        } else {
            self.pseudonymize_text(key)
        }
    }

    fn sanitize_in_context(
        &self,
        value: &Value,
        context: KeyContext<'_>,
        is_public: &dyn Fn(&Value) -> bool,
    ) -> Value {
        match value {
            Value::Object(members) => members
                .iter()
                .map(|(key, member)| {
                    let key_words = split_words(key);
                    let is_personal = context == KeyContext::Personal
                        || key_words
                            .iter()
                            .any(|word| contains_word(PERSONAL_WORDS, word));
                    let member_context = if is_personal {
                        KeyContext::Personal
                    } else {
                        KeyContext::Suffix(key_words.last().map_or("", String::as_str))
                    };
                    (
                        self.sanitize_key(key),
                        self.sanitize_in_context(member, member_context, is_public),
                    )
                })
                .collect(),
            Value::Array(items) => items
                .iter()
                .map(|item| self.sanitize_in_context(item, context, is_public))
                .collect(),
            _ if is_public(value) => value.clone(),
            Value::Number(number) if !is_non_sensitive_number(number, context) => 1.into(),
            Value::String(text) => self.sanitize_string(text, context).into(),
            _ => value.clone(),
        }
    }

    fn sanitize_string(&self, text: &str, context: KeyContext<'_>) -> String {
        // The parser also accepts eight digits without separators, which may be an id.
        let is_date = (text.parse::<Date>().is_ok() && text.contains('-'))
            || text.parse::<Timestamp>().is_ok();
        let is_non_sensitive = text.is_empty()
            || (is_date && context.has_suffix_in(TIME_SUFFIXES))
            || (context.has_suffix_in("id uuid") && is_plain_id(text))
            || (context.has_suffix_in(CATEGORY_SUFFIXES) && is_plain_word(text));
        if is_non_sensitive {
            text.to_owned()
        } else if is_date {
            PLACEHOLDER_DATE.to_owned()
        } else {
            self.pseudonymize_text(text)
        }
    }

    /// An email address stays an email address, so that the value still passes validation.
    fn pseudonymize_text(&self, text: &str) -> String {
        let pseudonym = format!("sample-{:04x}", self.0.hash_one(text) & 0xffff);
        if text.contains('@') {
            pseudonym + "@example.com"
        } else {
            pseudonym
        }
    }
}

/// Returns whether the space-separated `word_list` contains `word` or its singular.
fn contains_word(word_list: &str, word: &str) -> bool {
    word_list
        .split_whitespace()
        .any(|entry| entry == word || entry == word.trim_suffix('s'))
}

fn is_non_sensitive_number(number: &Number, context: KeyContext<'_>) -> bool {
    let is_small =
        context != KeyContext::Personal && count_digits(number.as_str()) <= MAX_SMALL_NUMBER_DIGITS;
    is_small
        || context.has_suffix_in(QUANTITY_SUFFIXES)
        || (context.has_suffix_in("id") && is_plain_id(number.as_str()))
}

/// Returns whether `text` looks like an enum value, such as `in_progress`.
fn is_plain_word(text: &str) -> bool {
    text.len() <= MAX_CATEGORY_BYTES
        && count_digits(text) < 2
        && text
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "-_".contains(character))
}

/// Returns whether `text` is a UUID, or a short number with an optional prefix, such as `T-1042`.
fn is_plain_id(text: &str) -> bool {
    let is_uuid = text.split('-').map(str::len).eq(UUID_GROUP_LENGTHS)
        && text
            .bytes()
            .all(|byte| byte == b'-' || byte.is_ascii_hexdigit());

    let number = text
        .trim_start_matches(|character: char| character.is_ascii_alphabetic())
        .trim_start_matches(['-', '_']);
    let is_short_number = (1..=MAX_ID_DIGITS).contains(&number.len())
        && count_digits(number) == number.len()
        && text.len() - number.len() <= MAX_ID_PREFIX_BYTES;
    is_uuid || is_short_number
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sanitize(value: &Value) -> Value {
        Sanitizer::default().sanitize_value(value, &|_| false)
    }

    #[test]
    fn non_sensitive_values_are_kept() {
        let non_sensitive = json!({
            "ticket_id": "T-1042", "since": "2027-01-05", "status": "open", "limit": 5000,
            "depth": 3, "all": true,
        });
        assert_eq!(sanitize(&non_sensitive), non_sensitive);
    }

    #[test]
    fn sensitive_values_are_replaced() {
        let sensitive = json!({
            "national_id": "123-45-6789", "tax_id": 123_456, "user_id": "ada.lovelace84",
            "born": "1984-03-07", "spot": [48.85837], "auth_code": "SplxlOBe", "code": 482_913,
            "cvc": 123, "secrets": {"db_id": "hunter2"}, "by": {"ann.smith": true},
        });
        let sanitized = sanitize(&sensitive);
        for (key, value) in sensitive.as_object().unwrap() {
            assert_ne!(&sanitized[key], value);
        }
    }

    #[test]
    fn personal_key_applies_at_any_depth() {
        let sanitized = sanitize(&json!({"card": {"details": {"limit": 5000}}}));
        assert_eq!(sanitized, json!({"card": {"details": {"limit": 1}}}));
    }

    #[test]
    fn personal_date_becomes_a_placeholder_date() {
        assert_eq!(
            sanitize(&json!({"birth_date": "1984-03-07"}))["birth_date"],
            "2000-01-01"
        );
    }

    #[test]
    fn equal_texts_get_equal_pseudonyms() {
        let sanitized = sanitize(&json!(["Ada", "Ada"]));
        assert_ne!(sanitized[0], "Ada");
        assert_eq!(sanitized[0], sanitized[1]);
    }

    #[test]
    fn email_address_stays_an_email_address() {
        let sanitized = sanitize(&json!("ada@acme.test"));
        assert!(sanitized.as_str().unwrap().ends_with("@example.com"));
    }

    #[test]
    fn public_value_is_kept_under_a_personal_key() {
        let value = json!({"gender": "other"});
        assert_eq!(
            Sanitizer::default().sanitize_value(&value, &|value| value == "other"),
            value
        );
    }
}
