//! Hexadecimal encoding of hashes, and random ids.

use crate::error::Error;

/// Returns `BYTES` cryptographically random bytes, as `2 * BYTES` hexadecimal digits.
pub fn generate_random_hex<const BYTES: usize>() -> Result<String, Error> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(Error::Random)?;
    Ok(encode_hex(&bytes))
}

/// Encodes `bytes` as lowercase hexadecimal digits.
pub(crate) fn encode_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Decodes the first `BYTES` bytes of `digits`. A missing or invalid byte becomes zero.
pub(crate) fn decode_hex_lossy<const BYTES: usize>(digits: &str) -> [u8; BYTES] {
    std::array::from_fn(|index| {
        digits
            .get(2 * index..2 * index + 2)
            .and_then(|pair| u8::from_str_radix(pair, 16).ok())
            .unwrap_or(0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encode_hex_writes_two_lowercase_digits_per_byte() {
        assert_eq!(encode_hex(&[0x00, 0x0a, 0xff]), "000aff");
    }

    #[test]
    fn decode_hex_lossy_reads_invalid_and_missing_bytes_as_zero() {
        assert_eq!(decode_hex_lossy::<4>("0azzff"), [0x0a, 0, 0xff, 0]);
    }
}
