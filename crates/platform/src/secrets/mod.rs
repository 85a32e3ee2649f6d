//! Masks configured credentials in text and in JSON, so that they reach no output or file.

mod encoded;
#[cfg(test)]
mod tests;
mod weak_passwords;

use std::{
    borrow::Cow,
    fmt, mem,
    sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use memchr::memmem;
use serde_json::Value;
use toolkeel_protocol::parse_value;

use self::weak_passwords::{is_credential_member, is_dictionary_word};

/// The replacement for a secret. It has only letters, so that a masked pattern or URL stays valid.
const MASK: &str = "REDACTED";
/// The minimum length of a secret in characters. A shorter value is too likely to occur by chance.
const MIN_LENGTH: usize = 8;
/// The minimum length in bytes at which one line of a multi-line secret is a secret by itself.
///
/// It exceeds `MIN_LENGTH`, so that a line such as `-----BEGIN-----` is not masked.
const MIN_LINE_BYTES: usize = 4 * MIN_LENGTH;
/// How many successive renewals of one OAuth token (a *series*) are kept. Open connections may
/// still be using the last few.
const MAX_VALUES_PER_ROTATION: usize = 8;

/// The set of values that must not appear in any output or file.
///
/// The set is mutable through a shared reference, because OAuth tokens are added while servers are
/// being contacted. The values are sorted by descending length, so that masking a short secret
/// never leaves the rest of a longer one visible.
#[derive(Default)]
pub struct Secrets(RwLock<Vec<Secret>>);

struct Secret {
    value: String,
    /// The name under which the value was configured.
    name: String,
    /// Further names under which the same value was configured.
    aliases: Vec<String>,
    /// Whether the value is a word such as `postgres`, which is masked only where its context
    /// presents it as a credential.
    is_dictionary_word: bool,
    /// Present if the value is a token that later tokens replace.
    rotation: Option<Rotation>,
}

/// The position of a token in a series of renewals.
struct Rotation {
    /// The key that all renewals of one token share, such as `access URL`.
    series: String,
    sequence_number: usize,
}

/// The error for a JSON value that may contain a secret, and is nested too deeply to be parsed.
#[derive(Debug, thiserror::Error)]
#[error("the JSON value may contain a secret, and is nested too deep to be masked")]
pub struct UnmaskableJsonError;

impl Secret {
    /// Returns the text before and after the first occurrence in `text` that must be masked.
    fn split_text<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str)> {
        if self.is_dictionary_word {
            weak_passwords::split_around_credential(text, &self.value)
        } else {
            encoded::split_around_secret(text, &self.value)
        }
    }

    /// Returns `false` if `text` cannot contain the secret in any encoding.
    ///
    /// No encoder escapes letters or digits, so every encoding contains the longest run of those.
    fn may_occur_in(&self, text: &str) -> bool {
        let alphanumeric_runs = self
            .value
            .split(|character: char| !character.is_ascii_alphanumeric());
        let longest_run = alphanumeric_runs.max_by_key(|run| run.len()).unwrap_or("");
        memmem::find(text.as_bytes(), longest_run.as_bytes()).is_some()
    }

    /// Returns the sequence number of the token if it belongs to `series`.
    fn get_sequence_number(&self, series: &str) -> Option<usize> {
        let rotation = self.rotation.as_ref()?;
        (rotation.series == series).then_some(rotation.sequence_number)
    }
}

/// The output lists the names of the secrets, and never their values.
impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.read_entries().iter().map(|secret| &secret.name))
            .finish()
    }
}

/// A secret that occurs in a JSON value.
#[derive(Debug, PartialEq, Eq)]
pub struct SecretMatch {
    /// The name under which the secret is configured.
    pub name: String,
    /// The keys and indices that lead to it. For a secret in a key, the path ends at the object
    /// that has the key.
    pub path: Vec<String>,
}

impl Secrets {
    fn read_entries(&self) -> RwLockReadGuard<'_, Vec<Secret>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_entries(&self) -> RwLockWriteGuard<'_, Vec<Secret>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds `value`, which is configured as `name`. A value of under 8 characters is ignored.
    pub fn add(&self, name: &str, value: &str) {
        if value.contains('\n') {
            // The output of a server is masked one line at a time.
            for line in value.lines().filter(|line| line.len() >= MIN_LINE_BYTES) {
                self.add(name, line);
            }
        }
        self.insert(name, value, None);
    }

    /// Adds a token and removes the oldest tokens of the same `series`, so that repeated renewals
    /// use a bounded amount of memory.
    pub fn add_rotating_token(&self, name: &str, value: &str, series: &str) {
        let latest_number = self
            .read_entries()
            .iter()
            .filter_map(|secret| secret.get_sequence_number(series))
            .max();
        let sequence_number = latest_number.map_or(0, |number| number + 1);
        let rotation = Rotation {
            series: series.to_owned(),
            sequence_number,
        };

        if self.insert(name, value, Some(rotation)) {
            self.write_entries().retain(|secret| {
                secret
                    .get_sequence_number(series)
                    .is_none_or(|number| number + MAX_VALUES_PER_ROTATION > sequence_number)
            });
        }
    }

    /// Inserts `value` at its sorted position. Returns `false` if it is too short or already
    /// present.
    fn insert(&self, name: &str, value: &str, rotation: Option<Rotation>) -> bool {
        let value = value.trim();
        let mut secrets = self.write_entries();
        if value.chars().count() < MIN_LENGTH {
            return false;
        }
        if let Some(existing) = secrets.iter_mut().find(|secret| secret.value == value) {
            if existing.name != name && existing.aliases.iter().all(|alias| alias != name) {
                existing.aliases.push(name.to_owned());
            }
            return false;
        }

        let index = secrets.partition_point(|secret| secret.value.len() >= value.len());
        let secret = Secret {
            value: value.to_owned(),
            name: name.to_owned(),
            aliases: Vec::new(),
            is_dictionary_word: is_dictionary_word(value),
            rotation,
        };
        secrets.insert(index, secret);
        true
    }

    /// Keeps only the secrets that have at least one name for which `predicate` returns `true`.
    pub fn retain_names(&self, predicate: impl Fn(&str) -> bool) {
        self.write_entries().retain(|secret| {
            predicate(&secret.name) || secret.aliases.iter().any(|alias| predicate(alias))
        });
    }

    /// Replaces each secret in `text` with `REDACTED`, also where it is URL-encoded or
    /// JSON-escaped.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for secret in self.read_entries().iter() {
            let mut masked = String::new();
            let mut rest = &*text;
            while let Some((prefix, suffix)) = secret.split_text(rest) {
                masked.extend([prefix, MASK]);
                rest = suffix;
            }
            if !masked.is_empty() {
                text = Cow::Owned(masked + rest);
            }
        }
        text
    }

    /// Masks JSON text so that it stays valid JSON.
    ///
    /// Text without a secret keeps its bytes, and is usually not even parsed.
    pub fn mask_json_text<'a>(&self, text: &'a str) -> Result<Cow<'a, str>, UnmaskableJsonError> {
        if !self
            .read_entries()
            .iter()
            .any(|secret| secret.may_occur_in(text))
        {
            return Ok(text.into());
        }
        let mut value = parse_value(text).ok_or(UnmaskableJsonError)?;
        if self.find_in_json(&value).is_none() {
            return Ok(text.into());
        }
        self.mask_json(&mut value);
        Ok(value.to_string().into())
    }

    /// Masks the strings, keys and numbers of `value` in place. A masked number becomes a string.
    pub fn mask_json(&self, value: &mut Value) {
        if !self.read_entries().is_empty() {
            self.mask_member(value, false);
        }
    }

    /// Masks `value` recursively. `is_credential` is whether its keys label it as a credential.
    fn mask_member(&self, value: &mut Value, is_credential: bool) {
        match value {
            Value::Array(items) => {
                for item in items {
                    self.mask_member(item, is_credential);
                }
            }
            Value::Object(members) => {
                for (key, member) in members.iter_mut() {
                    self.mask_member(member, is_credential_member(key, is_credential));
                }
                let has_secret_key = members
                    .keys()
                    .any(|key| self.find_name(key, false).is_some());
                if has_secret_key {
                    *members = mem::take(members)
                        .into_iter()
                        .map(|(key, member)| (self.mask(&key).into_owned(), member))
                        .collect();
                }
            }
            _ => {
                let Some(text) = get_scalar_text(value) else {
                    return;
                };
                if let Cow::Owned(masked) = self.mask(text) {
                    *value = masked.into();
                } else if is_credential && self.find_name(text, true).is_some() {
                    // The value is a dictionary word, and only its key labels it as a credential.
                    *value = MASK.into();
                }
            }
        }
    }

    /// Masks `value` as [`Self::mask_json`] does if it has a secret, and returns whether it had
    /// one.
    pub fn mask_json_if_needed(&self, value: &mut Value) -> bool {
        let has_secret = self.find_in_json(value).is_some();
        if has_secret {
            self.mask_json(value);
        }
        has_secret
    }

    /// Finds the first secret in `value`.
    pub fn find_in_json(&self, value: &Value) -> Option<SecretMatch> {
        self.find_in_member(value, false)
    }

    /// Searches `value` recursively. `is_credential` is whether its keys label it as a credential.
    fn find_in_member(&self, value: &Value, is_credential: bool) -> Option<SecretMatch> {
        let find_in_child = |key: &dyn ToString, child, is_credential| {
            let mut secret = self.find_in_member(child, is_credential)?;
            secret.path.insert(0, key.to_string());
            Some(secret)
        };
        match value {
            Value::Array(items) => items
                .iter()
                .enumerate()
                .find_map(|(index, item)| find_in_child(&index, item, is_credential)),
            Value::Object(members) => members.iter().find_map(|(key, member)| {
                if let Some(name) = self.find_name(key, false) {
                    return Some(SecretMatch {
                        name,
                        path: Vec::new(),
                    });
                }
                find_in_child(key, member, is_credential_member(key, is_credential))
            }),
            _ => {
                let name = self.find_name(get_scalar_text(value)?, is_credential)?;
                Some(SecretMatch {
                    name,
                    path: Vec::new(),
                })
            }
        }
    }

    /// Returns the name of a secret that occurs in `text`.
    ///
    /// If `is_credential` is set, `text` also matches a secret that is a dictionary word and equal
    /// to it, which otherwise matches only after a label or as the password of a URL.
    fn find_name(&self, text: &str, is_credential: bool) -> Option<String> {
        let occurs_in_text = |secret: &&Secret| {
            let is_exact_credential = is_credential && secret.value == text;
            is_exact_credential || secret.split_text(text).is_some()
        };
        self.read_entries()
            .iter()
            .find(occurs_in_text)
            .map(|secret| secret.name.clone())
    }
}

/// Returns the text of a string or a number.
fn get_scalar_text(value: &Value) -> Option<&str> {
    match value {
        Value::String(text) => Some(text),
        Value::Number(number) => Some(number.as_str()),
        _ => None,
    }
}
