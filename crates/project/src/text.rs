//! Reads text files in the encodings that users save them in (UTF-8 with or without a byte order
//! mark, and UTF-16), writes them atomically, and formats their paths.

use std::{
    env,
    fs::File,
    io::{self, Read},
    iter,
    path::Path,
};

use serde_json::Value;
use toolkeel_platform::files::{FileAccess, replace_atomically};

use crate::Error;

const MAX_FILE_BYTES: u64 = 512 << 20;
/// The path that means standard input.
pub(crate) const STDIN_PATH: &str = "-";

const BYTE_ORDER_MARK: u16 = 0xfeff;
const UTF8_BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Decodes `bytes` as UTF-8, or as the encoding of their byte order mark. `file` is for the error.
pub(crate) fn decode_text(bytes: &[u8], file: &str) -> Result<String, Error> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(Error::Encoding {
            file: file.to_owned(),
        });
    }
    Ok(text.into_owned())
}

/// Encodes `text` with the encoding and the byte order mark of `original`.
pub(crate) fn encode_like(original: &[u8], text: &str) -> Vec<u8> {
    let utf16_units = iter::once(BYTE_ORDER_MARK).chain(text.encode_utf16());
    if original.starts_with(&BYTE_ORDER_MARK.to_le_bytes()) {
        utf16_units.flat_map(u16::to_le_bytes).collect()
    } else if original.starts_with(&BYTE_ORDER_MARK.to_be_bytes()) {
        utf16_units.flat_map(u16::to_be_bytes).collect()
    } else if original.starts_with(UTF8_BYTE_ORDER_MARK) {
        [UTF8_BYTE_ORDER_MARK, text.as_bytes()].concat()
    } else {
        text.into()
    }
}

/// Formats `path` for a message, relative to the working directory if it is inside that.
pub(crate) fn display_path(path: &Path) -> String {
    if path == STDIN_PATH {
        return "standard input".to_owned();
    }
    let relative_path = env::current_dir()
        .ok()
        .and_then(|directory| path.strip_prefix(directory).ok());
    relative_path.unwrap_or(path).display().to_string()
}

/// Formats `path` for a report: with forward slashes, and relative to `base` if it is inside that.
pub(crate) fn format_relative_path(base: &Path, path: &Path) -> String {
    path.strip_prefix(base)
        .unwrap_or(path)
        .to_string_lossy()
        .replace('\\', "/")
}

/// Reads the file at `path` as text. The path `-` means standard input.
pub fn read_text(path: &Path) -> Result<String, Error> {
    decode_text(&read_bytes(path)?, &display_path(path))
}

/// Reads the text of a regular file. A device or a pipe is rejected, because it could block
/// forever.
pub(crate) fn read_regular_file(path: &Path) -> Result<String, Error> {
    if path.exists() && !path.is_file() {
        return Err(Error::Read {
            file: display_path(path),
            cause: io::Error::other("it is not a regular file"),
        });
    }
    read_text(path)
}

/// Reads the file at `path`, up to 512 MiB. The path `-` means standard input.
pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>, Error> {
    read_with_limit(path).map_err(|cause| Error::Read {
        file: display_path(path),
        cause,
    })
}

/// Reads the file at `path`, or returns `None` if it does not exist.
pub(crate) fn read_bytes_if_present(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    if !path.exists() {
        return Ok(None);
    }
    read_bytes(path).map(Some)
}

fn read_with_limit(path: &Path) -> io::Result<Vec<u8>> {
    let reader: Box<dyn Read> = if path == STDIN_PATH {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let expected_length = path
        .metadata()
        .map_or(0, |metadata| metadata.len().min(MAX_FILE_BYTES));
    // The extra byte lets the read detect the end of the file without growing the buffer.
    let mut bytes = Vec::with_capacity(usize::try_from(expected_length).unwrap_or(0) + 1);

    let length = reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if length as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!(
            "it exceeds the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        )));
    }
    Ok(bytes)
}

/// Reads the file at `path` as JSON. The path `-` means standard input.
pub fn read_json(path: &Path) -> Result<Value, Error> {
    serde_json::from_str(&read_text(path)?).map_err(|cause| Error::Json {
        file: display_path(path),
        cause: cause.into(),
    })
}

/// Replaces the file at `path`. After an interruption, it has the old text or the new.
pub fn write_text(path: &Path, text: &str) -> Result<(), Error> {
    replace_atomically(path, text.as_bytes(), FileAccess::Unchanged)
        .map_err(|cause| to_write_error(path, cause))
}

/// Returns the error for a failure to write `path`.
pub(crate) fn to_write_error(path: &Path, cause: io::Error) -> Error {
    Error::Write {
        file: display_path(path),
        cause,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encode_like_keeps_each_encoding_and_decode_text_reverses_it() {
        // The encodings are UTF-8 without and with a byte order mark, UTF-16LE and UTF-16BE.
        let cases: [(&[u8], &[u8]); 4] = [
            (b"old", b"\xc3\xa4"),
            (b"\xef\xbb\xbfold", b"\xef\xbb\xbf\xc3\xa4"),
            (b"\xff\xfeo\0", b"\xff\xfe\xe4\0"),
            (b"\xfe\xff\0o", b"\xfe\xff\0\xe4"),
        ];
        for (original, expected) in cases {
            assert_eq!(encode_like(original, "ä"), expected);
            assert_eq!(decode_text(expected, "file").unwrap(), "ä");
        }
    }

    #[test]
    fn decode_text_rejects_latin_1() {
        assert!(matches!(
            decode_text(b"\xe4", "file"),
            Err(Error::Encoding { .. })
        ));
    }
}
