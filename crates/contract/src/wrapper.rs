//! Interprets what a wrapper reports about its own staleness.
//!
//! A wrapper is an MCP server that exposes a command-line program as tools. It is stale if the
//! installed program no longer matches the one that its tools were written for.
//!
//! In a health report, `wrapper_schema_version` is the *pinned* version: that of the program for
//! which the tools were written. `cli_actual_version` is that of the installed program.

use serde_json::{Value, json};
use toolkeel_schema::Digest;

pub use crate::rules::wrapper::WRAPPER_STALE;
use crate::{Catalog, Finding};

/// The name of the tool that returns a wrapper's health report.
pub const HEALTH_TOOL: &str = "_wrapper_health";
/// The error code of a call that failed because the wrapper is stale.
pub const STALE_CODE: &str = "SCHEMA_STALE";
/// The key in a tool's annotations for the program version that the tool was written for.
pub const VERSION_KEY: &str = "cli_version";
/// The key in a result's `_meta` for the program version.
pub const RESULT_VERSION_KEY: &str = "schema_cli_version";
/// The key in a result's `_meta` that marks the wrapper as stale.
pub const STALE_KEY: &str = "schema_stale";

/// The number of added flags, and of removed flags, that a message lists.
const MAX_LISTED_FLAGS: usize = 8;
/// The length at which a version or a flag in a message is truncated.
const MAX_QUOTED_BYTES: usize = 64;

/// Returns the health report in a successful result of [`HEALTH_TOOL`]: the first JSON object in
/// its text blocks, or else its structured content.
pub fn parse_health_report(result: &Value) -> Option<Value> {
    if result["isError"] == true {
        return None;
    }
    let blocks = result["content"].as_array().into_iter().flatten();
    let documents = blocks.filter_map(|block| serde_json::from_str(block["text"].as_str()?).ok());
    documents
        .chain(result.get("structuredContent").cloned())
        .find(Value::is_object)
}

/// Returns the program version that the catalog's tools state they were written for.
pub fn find_pinned_version(catalog: &Catalog) -> Option<&str> {
    let mut objects = catalog
        .tools()
        .values()
        .flat_map(|tool| [&tool["annotations"], &tool["_meta"], tool]);
    objects.find_map(|object| object[VERSION_KEY].as_str())
}

/// Returns a finding if the health report says that the wrapper is stale. If it does not say, the
/// wrapper is stale when the report has two different versions.
pub fn check_staleness(report: &Value) -> Option<Finding> {
    let pinned = &report["wrapper_schema_version"];
    let installed = &report["cli_actual_version"];
    let has_version_mismatch = !pinned.is_null() && !installed.is_null() && pinned != installed;
    if !report["schema_may_be_stale"]
        .as_bool()
        .unwrap_or(has_version_mismatch)
    {
        return None;
    }

    let mut message = "the wrapper is stale".to_owned();
    if pinned != installed {
        let installed = if installed.is_null() {
            "no known version".to_owned()
        } else {
            quote_value(installed)
        };
        message += &format!(
            ": it was generated for {}, and {installed} is installed",
            quote_value(pinned)
        );
    }
    let added_flags = &report["flags_added"];
    let removed_flags = &report["flags_removed"];
    for (verb, flags) in [("gained", added_flags), ("lost", removed_flags)] {
        if let Some(list) = format_flag_list(flags) {
            message += &format!("; the program has {verb} {list}");
        }
    }

    // This digest is an input of the finding's id, so a user's suppression of the finding ends when
    // a version or a list of flags changes.
    let context_digest = Digest::from_json(&json!([pinned, installed, added_flags, removed_flags]));
    Some(Finding {
        context_digest: Some(context_digest),
        ..Finding::new(&WRAPPER_STALE, message)
    })
}

/// Reports that the program version in the results changed. This is the only sign of staleness in a
/// wrapper that has no health tool.
pub fn report_version_change(old_version: &Value, new_version: &Value) -> Finding {
    let message = format!(
        "the wrapper may be stale: the program version in its results changed from {} to {}",
        quote_value(old_version),
        quote_value(new_version)
    );
    Finding::new(&WRAPPER_STALE, message).with_values(Some(old_version), Some(new_version))
}

/// Formats an array of flags, or returns `None` if it is empty or not an array.
fn format_flag_list(flags: &Value) -> Option<String> {
    let flags = flags.as_array().filter(|flags| !flags.is_empty())?;
    let listed_flags: Vec<_> = flags
        .iter()
        .take(MAX_LISTED_FLAGS)
        .map(quote_value)
        .collect();
    let suffix = if flags.len() > MAX_LISTED_FLAGS {
        " and more"
    } else {
        ""
    };
    Some(listed_flags.join(", ") + suffix)
}

/// Truncates a value that the wrapper supplied, and puts it in backticks.
fn quote_value(value: &Value) -> String {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), String::from);
    format!("`{}`", &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn staleness_message_lists_the_versions_and_flags() {
        let report = json!({
            "wrapper_schema_version": "1.0",
            "cli_actual_version": "2.0",
            "flags_removed": ["--all"],
        });
        let expected = "the wrapper is stale: it was generated for `1.0`, and `2.0` is installed; \
                        the program has lost `--all`";
        assert_eq!(check_staleness(&report).unwrap().message, expected);
    }

    #[test]
    fn explicit_flag_overrides_a_version_mismatch() {
        let report = json!({
            "schema_may_be_stale": false,
            "wrapper_schema_version": "1.0",
            "cli_actual_version": "2.0",
        });
        assert!(check_staleness(&report).is_none());
    }

    #[test]
    fn error_result_has_no_health_report() {
        let mut result = json!({"content": [{"text": "ok"}, {"text": "{\"a\": 1}"}]});
        assert_eq!(parse_health_report(&result), Some(json!({"a": 1})));
        result["isError"] = true.into();
        assert_eq!(parse_health_report(&result), None);
    }
}
