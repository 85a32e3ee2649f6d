//! Helpers that the query modules share.

use serde::de::DeserializeOwned;
use sqlx::{Row, any::AnyRow};

use crate::error::Error;

/// Parses the JSON text in `column` of `row`.
pub(crate) fn decode_json<T: DeserializeOwned>(row: &AnyRow, column: &str) -> Result<T, Error> {
    let text: String = row.try_get(column)?;
    Ok(serde_json::from_str(&text)?)
}

/// Reads a boolean from `column` of `row`. Booleans are stored as the integers 0 and 1.
pub(crate) fn decode_bool(row: &AnyRow, column: &str) -> Result<bool, Error> {
    Ok(row.try_get::<i64, _>(column)? != 0)
}

/// Returns the value to bind for an optional server filter. Queries read the empty string as "all
/// servers".
pub(crate) fn encode_server_filter(server: Option<&str>) -> &str {
    server.unwrap_or("")
}

/// Formats the placeholders of a `VALUES` clause with several rows, such as `($1,$2),($3,$4)`.
pub(crate) fn format_placeholder_rows(row_count: usize, column_count: usize) -> String {
    let format_row = |row_index: usize| {
        let placeholders: Vec<_> = (1..=column_count)
            .map(|column_number| format!("${}", row_index * column_count + column_number))
            .collect();
        format!("({})", placeholders.join(","))
    };
    let rows: Vec<_> = (0..row_count).map(format_row).collect();
    rows.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_numbered_across_rows() {
        assert_eq!(format_placeholder_rows(2, 3), "($1,$2,$3),($4,$5,$6)");
    }
}
