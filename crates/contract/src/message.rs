//! Formats paths and values for the one-line messages of findings.

use serde_json::Value;
use toolkeel_schema::unescape_pointer;

/// The length at which a value in a message is truncated.
const MAX_VALUE_CHARACTERS: usize = 60;

/// Formats the JSON Pointer `/rows/*/id` as `` `rows[*].id` ``, and the empty one as `root_name`.
pub(crate) fn format_path(path: &str, root_name: &str) -> String {
    if path.is_empty() {
        return root_name.to_owned();
    }

    let mut name = String::new();
    for segment in path.split('/').skip(1) {
        if name.is_empty() {
            name.push_str(&unescape_pointer(segment));
        } else if segment == "*" {
            name.push_str("[*]");
        } else {
            name.push('.');
            name.push_str(&unescape_pointer(segment));
        }
    }
    format!("`{name}`")
}

/// Formats `value` as JSON, truncated with `…` to fit in a one-line message.
pub fn truncate_value(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(MAX_VALUE_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Describes how the value called `label` was changed, added or removed.
///
/// A report omits its word diff if the message contains both values in full.
pub(crate) fn describe_change(label: &str, old: Option<&Value>, new: Option<&Value>) -> String {
    match (old.map(truncate_value), new.map(truncate_value)) {
        (Some(old), Some(new)) if old.ends_with('…') || new.ends_with('…') => {
            format!("{label} changed")
        }
        (Some(old), Some(new)) => format!("{label} was {old}, now {new}"),
        (Some(old), None) => format!("{label} was {old}, and has been removed"),
        (None, new) => format!("{label} is now {}", new.unwrap_or_default()),
    }
}

/// Describes a changed constraint on `label`. `summary` comes from the schema diff: it is empty,
/// a phrase that starts with a keyword in backticks, or a predicate.
pub(crate) fn describe_constraint_change(label: &str, summary: &str) -> String {
    if summary.is_empty() {
        format!("the constraints on {label} changed")
    } else if summary.starts_with('`') {
        format!("{label}: {summary}")
    } else {
        format!("{label} {summary}")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn format_path_uses_dots_and_brackets() {
        assert_eq!(format_path("/rows/*/a~1b", "the input"), "`rows[*].a/b`");
        assert_eq!(format_path("/*/id", "the input"), "`*.id`");
    }

    #[test]
    fn format_path_names_the_root() {
        assert_eq!(format_path("", "the input"), "the input");
    }

    #[test]
    fn describe_change_includes_short_values() {
        let message = describe_change("`limit`", Some(&json!(7)), Some(&json!(30)));
        assert_eq!(message, "`limit` was 7, now 30");
    }

    #[test]
    fn describe_change_omits_both_values_if_one_is_truncated() {
        let long_value = json!("é".repeat(MAX_VALUE_CHARACTERS));
        let message = describe_change("`note`", Some(&json!("a")), Some(&long_value));
        assert_eq!(message, "`note` changed");
    }
}
