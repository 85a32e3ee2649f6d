//! Finds a secret in text where any of its characters may be percent-encoded or JSON-escaped.
//!
//! Encoders differ in which punctuation they escape, so each character is matched separately.

/// Returns the text before and after the first occurrence of `secret` in any encoding.
pub(super) fn split_around_secret<'a>(text: &'a str, secret: &str) -> Option<(&'a str, &'a str)> {
    // No encoder escapes letters or digits, so every occurrence starts with this prefix.
    let prefix_length = secret
        .find(|character: char| !character.is_ascii_alphanumeric())
        .unwrap_or(secret.len());
    let literal_prefix = &secret[..prefix_length];

    let mut offset = 0;
    while offset < text.len() {
        let candidate_start = offset + text[offset..].find(literal_prefix)?;
        let (prefix, candidate) = text.split_at(candidate_start);
        let suffix = candidate
            .strip_prefix(secret)
            .or_else(|| secret.chars().try_fold(candidate, strip_character));
        if let Some(suffix) = suffix {
            return Some((prefix, suffix));
        }
        offset = text.ceil_char_boundary(candidate_start + 1);
    }
    None
}

/// Removes `character` from the start of `text`, where it is literal, URL-encoded or JSON-escaped.
fn strip_character(text: &str, character: char) -> Option<&str> {
    let after_escape = match text.bytes().next()? {
        b'%' => strip_escape(text, &to_percent_escape(character)),
        b'\\' => strip_escape(text, &to_unicode_escape(character))
            .or_else(|| strip_escape(text, &to_short_escape(character))),
        b'+' if character == ' ' => text.strip_prefix('+'),
        _ => None,
    };
    after_escape.or_else(|| text.strip_prefix(character))
}

/// Removes `escape` from the start of `text`, ignoring the case of hexadecimal digits.
fn strip_escape<'a>(text: &'a str, escape: &str) -> Option<&'a str> {
    let (prefix, rest) = text.split_at_checked(escape.len())?;
    prefix.eq_ignore_ascii_case(escape).then_some(rest)
}

/// Returns an escape such as `%c3%a4`.
fn to_percent_escape(character: char) -> String {
    character
        .encode_utf8(&mut [0; 4])
        .bytes()
        .map(|byte| format!("%{byte:02x}"))
        .collect()
}

/// Returns an escape such as `\u00e4`.
fn to_unicode_escape(character: char) -> String {
    character
        .encode_utf16(&mut [0; 2])
        .iter()
        .map(|unit| format!("\\u{unit:04x}"))
        .collect()
}

/// Returns an escape such as `\n` or `\/`.
fn to_short_escape(character: char) -> String {
    if character.is_control() {
        character.escape_default().collect()
    } else {
        format!("\\{character}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plus_sign_matches_a_space() {
        assert_eq!(
            split_around_secret("<open+sesame>", "open sesame"),
            Some(("<", ">"))
        );
    }

    #[test]
    fn short_escape_matches_a_control_character() {
        assert_eq!(
            split_around_secret(r"<open\tsesame>", "open\tsesame"),
            Some(("<", ">"))
        );
    }

    #[test]
    fn search_continues_after_a_partial_match() {
        assert_eq!(
            split_around_secret("open open%2Fsesame", "open/sesame"),
            Some(("open ", ""))
        );
    }
}
