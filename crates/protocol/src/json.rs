//! Parses JSON that contains unpaired UTF-16 surrogates, which `serde_json` rejects.
//!
//! JavaScript produces such text when it truncates a string in the middle of an emoji. Secret
//! masking and the MCP wire layer must accept the same documents, so they share this parser.

use std::ops::Range;

use serde_json::Value;

const HIGH_SURROGATES: Range<u16> = 0xd800..0xdc00;
const LOW_SURROGATES: Range<u16> = 0xdc00..0xe000;
/// The length of a `\uXXXX` escape in bytes.
const UNICODE_ESCAPE_LENGTH: usize = 6;

/// Parses `text` as JSON, and reads each unpaired surrogate as U+FFFD.
pub fn parse_value(text: &str) -> Option<Value> {
    serde_json::from_str(text)
        .ok()
        .or_else(|| serde_json::from_str(&replace_lone_surrogates(text)).ok())
}

/// Replaces each `\uXXXX` escape of an unpaired surrogate in the JSON text with `\ufffd`.
pub(crate) fn replace_lone_surrogates(mut json: &str) -> String {
    let mut repaired = String::with_capacity(json.len());
    while let Some(escape_start) = json.find('\\') {
        let (prefix, rest) = json.split_at(escape_start);
        let code_unit = parse_unicode_escape(rest);
        let next_code_unit = rest
            .get(UNICODE_ESCAPE_LENGTH..)
            .and_then(parse_unicode_escape);
        let is_in =
            |unit: Option<u16>, range: Range<u16>| unit.is_some_and(|unit| range.contains(&unit));
        let is_high = is_in(code_unit, HIGH_SURROGATES);

        let (length, replacement) = if is_high && is_in(next_code_unit, LOW_SURROGATES) {
            (2 * UNICODE_ESCAPE_LENGTH, None)
        } else if is_high || is_in(code_unit, LOW_SURROGATES) {
            (UNICODE_ESCAPE_LENGTH, Some("\\ufffd"))
        } else {
            // The escaped character is skipped too, because it may be another backslash.
            (rest.ceil_char_boundary(2), None)
        };
        repaired.extend([prefix, replacement.unwrap_or(&rest[..length])]);
        json = &rest[length..];
    }
    repaired + json
}

/// Returns the code unit of the `\uXXXX` escape at the start of `text`.
fn parse_unicode_escape(text: &str) -> Option<u16> {
    let digits = text.strip_prefix("\\u")?.get(..4)?;
    u16::from_str_radix(digits, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_value_replaces_only_unpaired_surrogates() {
        let value = parse_value(r#""\ud83d\ude00 \ud83d \\ud83d \ude00""#).unwrap();
        assert_eq!(value, "😀 \u{fffd} \\ud83d \u{fffd}");
    }

    #[test]
    fn parse_value_rejects_text_that_ends_in_a_backslash() {
        assert_eq!(parse_value("\"a\\"), None);
    }
}
