//! Reads two catalog files for a diff, without parsing the tools that they have in common.
//!
//! A *catalog file* is JSON that lists the tools of one version of a server. Most tools have the
//! same bytes in both files. Each such tool is replaced with a stub that has only its name, which
//! cannot change the diff.

use std::{collections::HashSet, path::Path};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use toolkeel_protocol::RawObject;

use crate::text::{STDIN_PATH, read_text};

/// The parts of a catalog file that decide which tools can be stubbed.
#[derive(Deserialize)]
struct RawCatalog<'a> {
    #[serde(borrow)]
    tools: Vec<&'a RawValue>,
    #[serde(rename = "facts")]
    tool_policies: Option<IgnoredAny>,
}

/// Reads the old and the new catalog at `paths`, with each tool that they share reduced to a stub.
///
/// Returns `None` for any input that is invalid or unusual. The caller then reads the files in
/// full.
pub fn read_catalog_pair(paths: [&Path; 2]) -> Option<[Value; 2]> {
    let [old_path, new_path] = paths;
    let old_text = read_if_rereadable(old_path)?;
    let new_text = read_if_rereadable(new_path)?;
    let old_tools = split_tools(&old_text)?;
    let new_tools = split_tools(&new_text)?;
    Some([
        stub_identical_tools(&old_text, &old_tools, &new_tools)?,
        stub_identical_tools(&new_text, &new_tools, &old_tools)?,
    ])
}

/// Standard input and pipes are not read, because the caller could not read them again.
fn read_if_rereadable(path: &Path) -> Option<String> {
    if path == STDIN_PATH || !path.is_file() {
        return None;
    }
    read_text(path).ok()
}

/// Returns the JSON text of each tool in `text`, which is a catalog or an array of tools.
///
/// Returns `None` if the catalog has tool policies. They are stored outside the tools, under
/// `facts`, so two tools with the same bytes could still differ.
fn split_tools(text: &str) -> Option<Vec<&str>> {
    let tools = if text.trim_start().starts_with('[') {
        serde_json::from_str(text).ok()?
    } else {
        let catalog: RawCatalog<'_> = serde_json::from_str(text).ok()?;
        if catalog.tool_policies.is_some() {
            return None;
        }
        catalog.tools
    };
    Some(tools.into_iter().map(RawValue::get).collect())
}

/// Parses `text` after replacing each of its `tools` that is also in `other_tools` with a stub.
fn stub_identical_tools(text: &str, tools: &[&str], other_tools: &[&str]) -> Option<Value> {
    let other_tools: HashSet<_, foldhash::fast::RandomState> = other_tools.iter().collect();
    let mut stubbed_text = String::new();
    let mut copied_length = 0;
    for tool in tools.iter().filter(|tool| other_tools.contains(tool)) {
        let span = text.substr_range(tool)?;
        let members = RawObject::parse_validated(tool)?;
        // A stub would hide that this tool is invalid.
        if !members.contains_key("inputSchema") {
            return None;
        }
        stubbed_text.extend([
            &text[copied_length..span.start],
            r#"{"inputSchema":{},"name":"#,
            members.get("name")?,
            "}",
        ]);
        copied_length = span.end;
    }
    stubbed_text.push_str(&text[copied_length..]);
    serde_json::from_str(&stubbed_text).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn stub_identical_tools_reduces_only_the_shared_tools() {
        let shared =
            json!({"name": "a", "description": "Same.", "inputSchema": {"type": "object"}});
        let changed = json!({"name": "b", "description": "Old.", "inputSchema": {}});
        let text = json!({"tools": [shared, changed]}).to_string();

        let stubbed =
            stub_identical_tools(&text, &split_tools(&text).unwrap(), &[&shared.to_string()]);

        assert_eq!(
            stubbed,
            Some(json!({"tools": [{"name": "a", "inputSchema": {}}, changed]}))
        );
    }

    #[test]
    fn split_tools_rejects_a_catalog_with_tool_policies() {
        assert_eq!(split_tools(r#"{"tools": [], "facts": {}}"#), None);
    }
}
