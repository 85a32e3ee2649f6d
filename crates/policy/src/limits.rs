//! Enforces `max_rows` and `max_bytes` on a result.
//!
//! Both are keys of a tool's policy. MCP has no notion of a row, so the rows are inferred from the
//! lists in the result. A *record* is a list item that is an object or an array.

use serde_json::Value;
use toolkeel_protocol::{RawObject, parse_value};

use crate::{
    call_error::{CallError, ErrorCode},
    redaction::parse_text_blocks,
};

/// The size of a list. The field order makes any list of records compare as greater than any list
/// of scalars.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct ListSize {
    has_records: bool,
    length: usize,
}

/// Rejects a result whose `size` exceeds `limit`. `unit` is "rows" or "bytes".
pub(crate) fn check_size(size: usize, limit: u64, unit: &str) -> Result<(), CallError> {
    if size as u64 > limit {
        return Err(ErrorCode::ResultTooLarge.with_message(format!(
            "The result has {size} {unit}, and this tool may return {limit}. \
             Request less data."
        )));
    }
    Ok(())
}

/// Counts the rows of `structured_content`, or of the JSON text blocks of `result` if it is `null`.
pub fn count_result_rows(result: &RawObject<'_>, structured_content: &Value) -> usize {
    if !structured_content.is_null() {
        return count_rows(structured_content);
    }
    // SDKs return a list as one text block for each item, so the blocks count as rows too.
    let documents: Vec<_> = parse_text_blocks(&result.parse_member("content"))
        .flatten()
        .collect();
    documents
        .iter()
        .map(count_rows)
        .fold(documents.len(), usize::max)
}

/// Returns the length of the longest list that is not inside another list.
///
/// A list of scalars, such as column names, counts only if there is no list of records.
fn count_rows(value: &Value) -> usize {
    find_longest_list(value).length
}

fn find_longest_list(value: &Value) -> ListSize {
    match value {
        Value::Array(items) => ListSize {
            has_records: items
                .first()
                .is_none_or(|item| item.is_object() || item.is_array()),
            length: items.len(),
        },
        Value::Object(members) => members
            .values()
            .map(find_longest_list)
            .filter(|size| size.length > 0)
            .max()
            .unwrap_or_default(),
        // SDKs wrap a tool's JSON text as the only string of a result.
        Value::String(text) if text.trim_start().starts_with(['[', '{']) => parse_value(text)
            .as_ref()
            .map(find_longest_list)
            .unwrap_or_default(),
        _ => ListSize::default(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn size_equal_to_the_limit_is_allowed() {
        assert!(check_size(10, 10, "rows").is_ok());
        assert!(check_size(11, 10, "rows").is_err());
    }

    #[test]
    fn row_count_prefers_records_to_a_longer_list_of_scalars() {
        assert_eq!(
            count_rows(&json!({"columns": [1, 2, 3], "rows": [[1, 2, 3, 4]]})),
            1
        );
        assert_eq!(count_rows(&json!({"columns": [1, 2, 3], "rows": []})), 3);
    }

    #[test]
    fn row_count_includes_json_inside_a_string() {
        assert_eq!(count_rows(&json!({"result": " [1, 2]"})), 2);
    }

    #[test]
    fn row_count_of_an_unstructured_result_includes_its_json_blocks() {
        // Two of the three blocks are JSON, and each of those counts as a row.
        let text = r#"{"content": [{"text": "{}"}, {"text": "{}"}, {"text": "prose"}]}"#;
        assert_eq!(
            count_result_rows(&RawObject::parse(text).unwrap(), &Value::Null),
            2
        );
    }
}
