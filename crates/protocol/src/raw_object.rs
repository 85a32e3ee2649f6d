//! A JSON object that is parsed only one level deep, so that its members keep their exact text.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use crate::parse_value;

/// The number of members for which space is reserved before an object is parsed.
const INITIAL_CAPACITY: usize = 8;

/// A JSON object whose values stay unparsed JSON text. If a key is repeated, the last value takes
/// precedence.
#[derive(Default)]
pub struct RawObject<'a> {
    members: Vec<Member<'a>>,
}

#[derive(Debug, PartialEq)]
struct Member<'a> {
    /// The decoded key. It is borrowed only if it needs no escaping.
    key: Cow<'a, str>,
    /// The value as JSON text.
    json: Cow<'a, str>,
}

impl<'a> RawObject<'a> {
    /// Parses `text`. Returns `None` unless it is a valid JSON object.
    pub fn parse(text: &'a str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// Parses `text`, which must already have been validated as JSON.
    ///
    /// This is faster than [`Self::parse`], because it skips each string by searching for the
    /// closing quote.
    pub fn parse_validated(text: &'a str) -> Option<Self> {
        let mut rest = text.trim_ascii().strip_prefix('{')?.trim_ascii_start();
        let mut members = Vec::with_capacity(INITIAL_CAPACITY);
        while !rest.starts_with('}') {
            let key_end = find_string_end(rest.as_bytes(), 0)?;
            let (quoted_key, after_key) = rest.split_at_checked(key_end)?;
            let key = if quoted_key.contains('\\') {
                Cow::Owned(serde_json::from_str(quoted_key).ok()?)
            } else {
                quoted_key.strip_circumfix('"', '"')?.into()
            };

            let after_colon = after_key.trim_ascii_start().strip_prefix(':')?;
            let value_end = find_member_end(after_colon.as_bytes())?;
            let (json, after_value) = after_colon.split_at_checked(value_end)?;
            members.push(Member {
                key,
                json: json.trim_ascii().into(),
            });
            rest = after_value.trim_prefix(',').trim_ascii_start();
        }
        Some(Self { members })
    }

    /// Returns the value of `key` as JSON text, or `None` if it is absent or `null`.
    pub fn get(&self, key: &str) -> Option<&str> {
        let member = self.members.iter().rfind(|member| member.key == key)?;
        (member.json != "null").then_some(&member.json)
    }

    /// Returns whether the object has `key`, even with the value `null`.
    pub fn contains_key(&self, key: &str) -> bool {
        self.members.iter().any(|member| member.key == key)
    }

    /// Parses the value of `key`. Returns `null` if it is absent or nested too deeply.
    pub fn parse_member(&self, key: &str) -> Value {
        self.get(key).and_then(parse_value).unwrap_or_default()
    }

    /// Returns whether the object has no members.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Sets `key` to the JSON text `json`, as the last member. `key` must need no escaping.
    pub fn set(&mut self, key: &'a str, json: impl Into<Cow<'a, str>>) {
        self.retain(|existing_key| existing_key != key);
        self.members.push(Member {
            key: key.into(),
            json: json.into(),
        });
    }

    /// Keeps only the members for whose key `predicate` returns `true`.
    pub fn retain(&mut self, predicate: impl Fn(&str) -> bool) {
        self.members.retain(|member| predicate(&member.key));
    }

    /// Serializes the object, with the text of each value unchanged.
    pub fn to_json(&self) -> String {
        let members_length: usize = self
            .members
            .iter()
            .map(|member| member.key.len() + member.json.len() + r#","":"#.len())
            .sum();
        let mut output = String::with_capacity(members_length + "{}".len());
        for Member { key, json } in &self.members {
            output.push(if output.is_empty() { '{' } else { ',' });
            match key {
                // A borrowed key was parsed without an escape, or was passed to `set`.
                Cow::Borrowed(key) => output.extend(["\"", key, "\":", json]),
                Cow::Owned(key) => {
                    output.extend([&Value::from(key.as_str()).to_string(), ":", json]);
                }
            }
        }
        output + if self.is_empty() { "{}" } else { "}" }
    }
}

/// Returns the index after the quote that closes the string whose opening quote is at `start`.
fn find_string_end(json: &[u8], start: usize) -> Option<usize> {
    let mut quote_index = start;
    loop {
        quote_index += 1 + memchr::memchr(b'"', json.get(quote_index + 1..)?)?;
        let backslash_count = json[..quote_index]
            .iter()
            .rev()
            .take_while(|&&byte| byte == b'\\')
            .count();
        // An odd number of backslashes escapes the quote.
        if backslash_count.is_multiple_of(2) {
            return Some(quote_index + 1);
        }
    }
}

/// Returns the index of the comma or the closing brace that follows the first value in `json`.
fn find_member_end(json: &[u8]) -> Option<usize> {
    let mut index = 0;
    let mut depth = 0_usize;
    loop {
        match json.get(index)? {
            b',' | b'}' if depth == 0 => return Some(index),
            b'"' => index = find_string_end(json, index)? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1)?,
            _ => {}
        }
        index += 1;
    }
}

impl<'de> Deserialize<'de> for RawObject<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RawObjectVisitor)
    }
}

/// A key that borrows from the input where it can. A bare `Cow` always deserializes as owned.
#[derive(Deserialize)]
struct BorrowedKey<'a>(#[serde(borrow)] Cow<'a, str>);

struct RawObjectVisitor;

impl<'de> Visitor<'de> for RawObjectVisitor {
    type Value = RawObject<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::with_capacity(INITIAL_CAPACITY);
        while let Some((BorrowedKey(key), value)) = map.next_entry::<_, &RawValue>()? {
            members.push(Member {
                key,
                json: value.get().into(),
            });
        }
        Ok(RawObject { members })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An object with an escaped key, a number that exceeds `f64`, a repeated key and an unpaired
    /// surrogate.
    const UNUSUAL_OBJECT: &str = r#"{"a\"b": [1.0, 1e999], "x": 1, "x": 2, "y": "\ud83d"}"#;

    #[test]
    fn get_returns_the_last_value_of_a_repeated_key() {
        assert_eq!(
            RawObject::parse(UNUSUAL_OBJECT).unwrap().get("x"),
            Some("2")
        );
    }

    #[test]
    fn get_treats_null_as_absent_and_contains_key_does_not() {
        let object = RawObject::parse(r#"{"x": null}"#).unwrap();
        assert_eq!(object.get("x"), None);
        assert!(object.contains_key("x"));
    }

    #[test]
    fn set_keeps_the_text_of_other_members() {
        let mut object = RawObject::parse(UNUSUAL_OBJECT).unwrap();
        object.set("x", "3");
        assert_eq!(
            object.to_json(),
            r#"{"a\"b":[1.0, 1e999],"y":"\ud83d","x":3}"#
        );
    }

    #[test]
    fn parse_validated_finds_the_same_members_as_parse() {
        for text in [
            " { } ",
            "[]",
            r#"{ "\u0061" : "\\" , "b":{"},\"":["\\\"]", {}]},"é":-1e3 ,"a":null}"#,
        ] {
            assert_eq!(
                RawObject::parse_validated(text).map(|object| object.members),
                RawObject::parse(text).map(|object| object.members)
            );
        }
    }
}
