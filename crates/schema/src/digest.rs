//! The SHA-256 digest of a JSON value, and its text form.
//!
//! *Canonical JSON* has sorted keys and one spelling for each number and string, so equal values
//! have equal digests.

use std::{fmt, str::FromStr};

use serde_json::Value;
use sha2::{Digest as _, Sha256};

use crate::to_canonical_json;

const PREFIX: &str = "sha256:";
const BYTE_COUNT: usize = 32;

/// The number of hexadecimal digits in the short form.
const SHORT_DIGIT_COUNT: usize = 12;

/// The SHA-256 of a value's canonical JSON, written `sha256:<hex>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; BYTE_COUNT]);

/// The error for text that is not the text form of a [`Digest`].
#[derive(Debug, thiserror::Error)]
#[error("a digest must be `sha256:` followed by 64 hexadecimal digits")]
pub struct InvalidDigest;

impl Digest {
    /// Hashes the canonical JSON of `value`.
    pub fn from_json(value: &Value) -> Self {
        Self(Sha256::digest(to_canonical_json(value)).into())
    }

    /// Returns `sha256:` and the first 12 digits, which are enough to distinguish the approved
    /// versions of a server's catalog. A *catalog* is everything that the server declares, such as
    /// its tools.
    pub fn to_short_string(self) -> String {
        self.to_string()[..PREFIX.len() + SHORT_DIGIT_COUNT].to_owned()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(PREFIX)?;
        // Each half has 16 bytes, and is formatted as one `u128` with 32 digits.
        let (halves, _) = self.0.as_chunks();
        for half in halves {
            write!(f, "{:032x}", u128::from_be_bytes(*half))?;
        }
        Ok(())
    }
}

impl FromStr for Digest {
    type Err = InvalidDigest;

    fn from_str(text: &str) -> Result<Self, InvalidDigest> {
        let hex = text.strip_prefix(PREFIX).ok_or(InvalidDigest)?;
        if hex.len() != 2 * BYTE_COUNT || !hex.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(InvalidDigest);
        }

        let mut bytes = [0; BYTE_COUNT];
        for (index, byte) in bytes.iter_mut().enumerate() {
            *byte = u8::from_str_radix(&hex[2 * index..][..2], 16).map_err(|_| InvalidDigest)?;
        }
        Ok(Self(bytes))
    }
}

impl From<Digest> for Value {
    fn from(digest: Digest) -> Self {
        Self::String(digest.to_string())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const EMPTY_OBJECT_DIGEST: &str =
        "sha256:44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a";

    #[test]
    fn digest_serializes_as_prefixed_lowercase_hex() {
        assert_eq!(
            Value::from(Digest::from_json(&json!({}))),
            EMPTY_OBJECT_DIGEST
        );
    }

    #[test]
    fn short_form_has_twelve_digits() {
        assert_eq!(
            Digest::from_json(&json!({})).to_short_string(),
            "sha256:44136fa355b3"
        );
    }

    #[test]
    fn digest_parses_from_its_text_form() {
        assert_eq!(
            EMPTY_OBJECT_DIGEST.parse::<Digest>().unwrap(),
            Digest::from_json(&json!({}))
        );
    }

    #[test]
    fn digest_parsing_rejects_wrong_prefix_length_or_digit() {
        // `from_str_radix` accepts a leading `+`, so the parser must reject it separately.
        let invalid_digit = EMPTY_OBJECT_DIGEST.replace("44", "+4");
        for text in [
            &EMPTY_OBJECT_DIGEST[PREFIX.len()..],
            "sha256:44136fa355b3",
            &invalid_digit,
        ] {
            assert!(text.parse::<Digest>().is_err(), "{text}");
        }
    }
}
