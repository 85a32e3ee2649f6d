//! Heuristics that infer the purpose of an argument from its name and its description.
//!
//! They determine which changes are flagged for security review: those to an identity, a secret, a
//! destination of data, or a limit.
//!
//! Each word list is one string of lowercase words, separated by spaces.

use serde_json::Value;
use toolkeel_schema::words::split_words;

use crate::{SecurityCategory, tool::get_description};

/// Words that select on whose behalf, or in whose data, a call runs.
const IDENTITY_WORDS: &str = "tenant account organization organisation org workspace user role \
    scope region principal permission impersonate impersonation behalf sudo authorization uid acct";
/// Before one of these words, `user` is not an identity, as in `user_agent` or `user_message`.
const USER_CONTENT_WORDS: &str =
    "agent message prompt query question input intent feedback request text content";
/// Suffixes that may be joined to an identity word without a separator, as in `tenantid`.
const IDENTITY_SUFFIXES: [&str; 6] = ["", "s", "id", "ids", "name", "names"];

const SECRET_WORDS: &str = "password passwd passphrase passcode secret credential apikey \
    privatekey sshkey cookie authorization bearer jwt otp totp mnemonic pat cvv ssn keyfile dotenv \
    accesstoken authtoken";
/// After one of these words, `key` is a secret.
const SECRET_KEY_QUALIFIERS: &str =
    "api private access secret ssh signing encryption master license auth gpg pgp aws";
/// After one of these words, `token` is not a secret.
const PUBLIC_TOKEN_QUALIFIERS: &str = "page pagination paging next prev previous continuation \
    continue cursor sync delta resume progress max min idempotency cancellation offset scroll stop \
    eos";
/// A secret word before one of these denotes an attribute of a secret, as in `secret_name`.
const SECRET_ATTRIBUTE_WORDS: &str =
    "id name count limit budget type format length size usage symbol policy mode";
/// The number of words of a description that are ignored from a negation onwards, including the
/// negation itself.
const NEGATED_WORD_COUNT: usize = 6;

const DESTINATION_WORDS: &str = "url uri webhook endpoint callback host hostname recipient \
    destination dest cc bcc proxy email phone";
/// A destination word before one of these denotes an attribute, as in `email_subject`.
const DESTINATION_ATTRIBUTE_WORDS: &str = "id name count limit type format mode subject body text";
/// Before `to`, these verbs denote a destination, as in `forward_to`.
const SENDING_VERBS: &str =
    "send forward reply upload export copy notify redirect post deliver mail report transfer";

/// Words that denote a limit by themselves.
const LIMIT_WORDS: &str =
    "limit lookback window top topk pagesize perpage rows bytes days hours weeks months retention";
/// Names that denote a limit only if they are the whole name.
const LIMIT_NAMES: &str = "count size first last take max k n timerange";
/// One of these, followed by one of [`COUNTABLE_NOUNS`], denotes a limit, as in `max_results`.
const QUANTITY_WORDS: &str = "max maximum num number n per count size";
/// `entrie` and `matche` are here to match the plurals `entries` and `matches`.
const COUNTABLE_NOUNS: &str = "result row item record entry entrie count size length line byte \
    page match matche hit char character token age day hour minute range document file message \
    event batch fetch";
/// In a description, a number that is followed by one of these is a limit.
const LIMIT_UNITS: &str = "row result record item entrie byte kb mb gb hour day week month year";
/// The number of words after a number in which its unit must occur.
const MAX_UNIT_DISTANCE: usize = 2;

/// Returns whether `word` is in `list`, ignoring trailing digits and a plural `s`.
fn is_listed(list: &str, word: &str) -> bool {
    let word = word.trim_end_matches(|character: char| character.is_ascii_digit());
    list.split(' ')
        .any(|listed| listed == word || word.strip_suffix('s') == Some(listed))
}

/// Returns whether `predicate(previous, word, next)` holds for any word. At either end of `words`,
/// the missing neighbor is the empty string.
fn has_matching_word(words: &[String], predicate: impl Fn(&str, &str, &str) -> bool) -> bool {
    let get_word = |index: usize| words.get(index).map_or("", String::as_str);
    (0..words.len()).any(|index| {
        let previous = index.checked_sub(1).map_or("", get_word);
        predicate(previous, get_word(index), get_word(index + 1))
    })
}

/// Returns whether `name` denotes a tenant, account, user, role or similar.
pub(super) fn is_identity_name(name: &str) -> bool {
    has_matching_word(&split_words(name), |previous, word, next| {
        if matches!((previous, word), ("run" | "act", "as")) {
            return true;
        }
        if word == "user" && is_listed(USER_CONTENT_WORDS, next) {
            return false;
        }
        let mut suffixes = IDENTITY_WORDS
            .split(' ')
            .filter_map(|prefix| word.strip_prefix(prefix));
        suffixes.any(|suffix| IDENTITY_SUFFIXES.contains(&suffix))
    })
}

/// Returns whether `name` denotes a limit on rows, bytes or time.
pub(super) fn is_limit_name(name: &str) -> bool {
    let words = split_words(name);
    let has_limit_word = has_matching_word(&words, |previous, word, _| {
        let is_quantity_of_noun =
            || is_listed(QUANTITY_WORDS, previous) && is_listed(COUNTABLE_NOUNS, word);
        let is_noun_count =
            || is_listed("count size", word) && is_listed(COUNTABLE_NOUNS, previous);
        let is_joined_maximum = || {
            word.strip_prefix("max")
                .is_some_and(|noun| is_listed(COUNTABLE_NOUNS, noun))
        };
        is_listed(LIMIT_WORDS, word)
            || is_quantity_of_noun()
            || is_noun_count()
            || is_joined_maximum()
    });
    has_limit_word || is_listed(LIMIT_NAMES, &words.concat())
}

/// Returns the numbers of rows, bytes or days that `text` states.
pub(super) fn list_stated_limits(text: &str) -> Vec<String> {
    // Commas are removed so that `1,000` stays one number.
    let words = split_words(&text.replace(',', ""));
    let mut limits = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let is_number = word.starts_with(|character: char| character.is_ascii_digit());
        let mut following_words = words[index + 1..].iter().take(MAX_UNIT_DISTANCE);
        if is_number && following_words.any(|unit| is_listed(LIMIT_UNITS, unit)) {
            limits.push(word.clone());
        }
    }
    limits
}

fn is_secret_name(name_words: &[String]) -> bool {
    has_matching_word(name_words, |previous, word, next| {
        if is_listed(SECRET_ATTRIBUTE_WORDS, next) {
            false
        } else if word == "token" {
            !is_listed(PUBLIC_TOKEN_QUALIFIERS, previous)
        } else if is_listed("key", word) {
            is_listed(SECRET_KEY_QUALIFIERS, previous)
        } else {
            is_listed(SECRET_WORDS, word)
                || matches!(
                    (previous, word),
                    ("seed" | "recovery", "phrase") | ("id", "rsa")
                )
        }
    })
}

/// Returns whether the schema's description requests a secret. A description mentions many things,
/// so only the least ambiguous terms count, and none that follows a negation.
fn describes_secret(schema: &Value) -> bool {
    let mut words = split_words(get_description(schema));
    let mut remaining_negated_count: usize = 0;
    words.retain(|word| {
        remaining_negated_count = if is_listed("not never without no", word) {
            NEGATED_WORD_COUNT
        } else {
            remaining_negated_count.saturating_sub(1)
        };
        remaining_negated_count == 0
    });

    has_matching_word(&words, |previous, word, next| {
        if is_listed(SECRET_ATTRIBUTE_WORDS, next) {
            return false;
        }
        match word {
            "key" | "keys" => is_listed("api private secret ssh", previous),
            "token" | "tokens" => is_listed("access auth bearer api session", previous),
            _ => is_listed("password passphrase credential", word),
        }
    })
}

fn is_destination_name(name_words: &[String]) -> bool {
    has_matching_word(name_words, |previous, word, next| {
        let is_destination = is_listed(DESTINATION_WORDS, word)
            || (word == "to" && is_listed(SENDING_VERBS, previous));
        is_destination && !is_listed(DESTINATION_ATTRIBUTE_WORDS, next)
    })
}

/// Returns whether the schema's format or description marks the argument as a destination.
fn describes_destination(name_words: &[String], schema: &Value) -> bool {
    let format = schema["format"].as_str();
    if matches!(
        format,
        Some("uri" | "url" | "iri" | "email" | "hostname" | "ipv4" | "ipv6")
    ) {
        return true;
    }

    // These names are ambiguous: `to` is just as often the end of a range.
    let is_ambiguous_name = matches!(name_words, [word] if is_listed("to target address", word));
    is_ambiguous_name
        && split_words(get_description(schema))
            .iter()
            .any(|word| is_listed(DESTINATION_WORDS, word) || is_listed(SENDING_VERBS, word))
}

/// Returns whether every alternative is a boolean, `null`, an `enum` or a `const`.
fn has_only_fixed_values(subschemas: &[&Value]) -> bool {
    let has_any_keyword = |schema: &Value, keywords: &[&str]| {
        keywords.iter().any(|keyword| schema.get(keyword).is_some())
    };
    let mut leaves = subschemas
        .iter()
        .filter(|schema| !has_any_keyword(schema, &["$ref", "anyOf", "oneOf", "allOf"]))
        .peekable();
    leaves.peek().is_some()
        && leaves.all(|schema| {
            matches!(schema["type"].as_str(), Some("boolean" | "null"))
                || has_any_keyword(schema, &["enum", "const"])
        })
}

/// Returns whether the argument `name` requests a secret, a destination or an identity.
/// `subschemas` are its own schema, followed by its alternatives.
pub(super) fn classify_argument(name: &str, subschemas: &[&Value]) -> Option<SecurityCategory> {
    // An argument with a fixed set of values cannot carry a secret or an address.
    if !has_only_fixed_values(subschemas) {
        let name_words = split_words(name);
        if is_secret_name(&name_words) || subschemas.iter().any(|schema| describes_secret(schema)) {
            return Some(SecurityCategory::Secret);
        }
        if is_destination_name(&name_words)
            || subschemas
                .iter()
                .any(|schema| describes_destination(&name_words, schema))
        {
            return Some(SecurityCategory::Destination);
        }
    }
    is_identity_name(name).then_some(SecurityCategory::Identity)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn list_stated_limits_returns_only_numbers_with_a_unit() {
        let text = "Uses API 2 and returns up to 1,000 matching rows from 7 days.";
        assert_eq!(list_stated_limits(text), ["1000", "7"]);
    }

    #[test]
    fn negated_secret_in_a_description_is_ignored() {
        assert!(describes_secret(
            &json!({"description": "Include your password."})
        ));
        assert!(!describes_secret(
            &json!({"description": "Never include your password."})
        ));
    }
}
