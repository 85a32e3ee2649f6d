//! Edits the text of a client's file to make one entry run `toolkeel run`, and to undo that.
//!
//! The edits replace byte ranges, so that comments and layout are kept in both JSON and TOML. An
//! *entry* is the object that defines one server for an MCP client such as Cursor. Each key that an
//! edit replaces is recorded in a `--was` option, so that the edit can be undone.
//! `clients::proxied_entry` lists the values of that option.

use std::{cmp::Reverse, ops::Range};

use serde_json::{Value, json};

use crate::{
    clients::{
        entry::{BEARER_KEY, COMMAND_KEYS, HEADER_KEYS, URL_KEYS, find_present_key},
        proxied_entry::{HEADER_PREFIX, ProxiedEntry, REPLACED_KEY_OPTION, TYPE_PREFIX},
    },
    document::{Document, DocumentFormat, LineIndex},
};

/// Pending replacements within one entry of a document. They must not overlap.
///
/// A method that takes a `key` returns `None` if the entry has no such key.
struct EntryEditor<'a> {
    text: &'a str,
    entry: &'a LineIndex,
    replacements: Vec<Replacement>,
}

struct Replacement {
    span: Range<usize>,
    text: String,
}

impl<'a> EntryEditor<'a> {
    fn new(document: &'a Document, keys: &[String]) -> Option<Self> {
        let entry = keys
            .iter()
            .try_fold(document.line_index(), |parent, key| parent.get(key))?;
        Some(Self {
            text: document.text(),
            entry,
            replacements: Vec::new(),
        })
    }

    fn get_text(&self, span: &Range<usize>) -> &'a str {
        &self.text[span.clone()]
    }

    fn replace_span(&mut self, span: Range<usize>, text: String) {
        self.replacements.push(Replacement { span, text });
    }

    fn set_value(&mut self, key: &str, text: String) -> Option<()> {
        self.replace_span(self.entry.get(key)?.value_span.clone(), text);
        Some(())
    }

    /// Renames `key`, and keeps its quotes.
    fn rename_key(&mut self, key: &str, new_key: &str) -> Option<()> {
        let span = &self.entry.get(key)?.key_span;
        self.replace_span(span.clone(), self.get_text(span).replace(key, new_key));
        Some(())
    }

    /// Returns the text of the document with all replacements applied.
    fn into_text(mut self) -> String {
        // Applying the last replacement first keeps the earlier spans valid.
        self.replacements
            .sort_by_key(|replacement| Reverse(replacement.span.start));
        let mut text = self.text.to_owned();
        for replacement in self.replacements {
            text.replace_range(replacement.span, &replacement.text);
        }
        text
    }
}

/// Returns the text of `document` in which the entry at `keys` starts its server through `program`.
///
/// `toolkeel_args` are the arguments of `program` before the `--was` options. The result is `None`
/// if the entry does not have the expected structure.
pub(super) fn add_proxy(
    document: &Document,
    keys: &[String],
    program: &str,
    toolkeel_args: &[&str],
) -> Option<String> {
    let entry = document.get_value(keys);
    let mut editor = EntryEditor::new(document, keys)?;
    let (key, mut replaced_keys) = match find_present_key(entry, &URL_KEYS) {
        Some(url_key) => (url_key, convert_http_keys(&mut editor, entry, url_key)?),
        None => (find_present_key(entry, &COMMAND_KEYS)?, Vec::new()),
    };
    // Without this record, undoing the edit could not distinguish an empty `args` from none.
    if entry["args"] == json!([]) {
        replaced_keys.push("args".to_owned());
    }

    // The original command or URL is copied as it is written, with its quotes and escapes.
    let member = editor.entry.get(key)?;
    let replaced_key_args = replaced_keys
        .iter()
        .flat_map(|key| [REPLACED_KEY_OPTION, key]);
    let leading_args = toolkeel_args
        .iter()
        .copied()
        .chain(replaced_key_args)
        .chain(["--"]);
    let mut new_items: String = leading_args
        .map(|argument| format!("{}, ", json!(argument)))
        .collect();
    new_items.push_str(editor.get_text(&member.value_span));

    let program = json!(program).to_string();
    if let Some(args) = editor.entry.get("args") {
        let (offset, separator) = match args.get_item(0) {
            Some(first_item) => (first_item.value_span.start, ", "),
            None => (args.value_span.start + "[".len(), ""),
        };
        editor.replace_span(offset..offset, new_items + separator);
        editor.set_value(key, program)?;
    } else {
        // The new `args` member follows the command, and copies its layout.
        let separator =
            infer_member_separator(&editor.text[..member.key_span.start], document.format);
        let args_key = editor.get_text(&member.key_span).replace(key, "args");
        let assignment = editor.get_text(&(member.key_span.end..member.value_span.start));
        editor.set_value(
            key,
            format!("{program}{separator}{args_key}{assignment}[{new_items}]"),
        )?;
    }
    Some(editor.into_text())
}

/// Converts the keys of an HTTP entry to those of a stdio entry, and returns the `--was` values.
fn convert_http_keys(
    editor: &mut EntryEditor<'_>,
    entry: &Value,
    url_key: &str,
) -> Option<Vec<String>> {
    editor.rename_key(url_key, "command")?;
    let mut replaced_keys = vec![url_key.to_owned()];

    if let Some(original_type) = entry["type"].as_str() {
        editor.set_value("type", json!("stdio").to_string())?;
        replaced_keys.push(format!("{TYPE_PREFIX}{original_type}"));
    }
    if let Some(header_key) = find_present_key(entry, &HEADER_KEYS) {
        editor.rename_key(header_key, "env")?;
        replaced_keys.push(header_key.to_owned());
        for name in entry[header_key].as_object()?.keys() {
            replaced_keys.push(format!("{HEADER_PREFIX}{name}"));
        }
    }
    // Codex passes a variable to a stdio server only if `env_vars` lists it.
    if let Some(variable) = editor.entry.get(BEARER_KEY) {
        editor.rename_key(BEARER_KEY, "env_vars")?;
        editor.set_value(
            BEARER_KEY,
            format!("[{}]", editor.get_text(&variable.value_span)),
        )?;
        replaced_keys.push(BEARER_KEY.to_owned());
    }
    Some(replaced_keys)
}

/// Returns the text to put between the member that follows `preceding_text` and a new member after
/// it, so that the new one has the same layout.
fn infer_member_separator(preceding_text: &str, format: DocumentFormat) -> String {
    let line_break_start = preceding_text.rfind('\n').map_or(0, |index| {
        index - usize::from(preceding_text[..index].ends_with('\r'))
    });
    // This is the line break and whatever precedes the key on its line, such as a dotted prefix.
    let line_prefix = &preceding_text[line_break_start..];

    match format {
        // The member is in an inline table, which separates its members with commas.
        DocumentFormat::Toml if line_prefix.contains('{') => ", ".to_owned(),
        // The member is on the first line, so there is no line break to copy.
        DocumentFormat::Toml if line_break_start == 0 => format!("\n{line_prefix}"),
        DocumentFormat::Toml => line_prefix.to_owned(),
        DocumentFormat::Json if line_prefix.trim().is_empty() => format!(",{line_prefix}"),
        DocumentFormat::Json => ", ".to_owned(),
    }
}

/// Reverses [`add_proxy`]. Returns `None` if the entry at `keys` does not have the form it writes.
pub(super) fn remove_proxy(document: &Document, keys: &[String]) -> Option<String> {
    let proxied = ProxiedEntry::parse(document.get_value(keys))?;
    let mut editor = EntryEditor::new(document, keys)?;
    let args = editor.entry.get("args")?;
    let original_start = proxied.original_start?;

    let first_item_start = args.get_item(0)?.value_span.start;
    let program_or_url = &args.get_item(original_start)?.value_span;
    editor.set_value(
        proxied.command_key,
        editor.get_text(program_or_url).to_owned(),
    )?;

    // If the original had no `args`, the whole member is removed, and otherwise only the items that
    // `add_proxy` inserted.
    let removed_span = match args.get_item(original_start + 1) {
        Some(first_original_arg) => first_item_start..first_original_arg.value_span.start,
        None if proxied.has_replaced_key("args") => first_item_start..program_or_url.end,
        None => find_member_span(editor.entry, args)?,
    };
    editor.replace_span(removed_span, String::new());

    if let Some(url_key) = proxied.find_replaced_key(&URL_KEYS) {
        restore_http_keys(&mut editor, &proxied, url_key)?;
    }
    Some(editor.into_text())
}

/// Returns the span of `member` in `object`, with the separator before it or else the one after it.
fn find_member_span(object: &LineIndex, member: &LineIndex) -> Option<Range<usize>> {
    let value_ends = object.children().map(|sibling| sibling.value_span.end);
    if let Some(previous_end) = value_ends.filter(|&end| end <= member.key_span.start).max() {
        return Some(previous_end..member.value_span.end);
    }
    let key_starts = object.children().map(|sibling| sibling.key_span.start);
    let next_start = key_starts
        .filter(|&start| start >= member.value_span.end)
        .min()?;
    Some(member.key_span.start..next_start)
}

/// Reverses [`convert_http_keys`].
fn restore_http_keys(
    editor: &mut EntryEditor<'_>,
    proxied: &ProxiedEntry<'_>,
    url_key: &str,
) -> Option<()> {
    editor.rename_key(proxied.command_key, url_key)?;
    // A user may have removed `type` or `env`. The caller checks whether the result is acceptable.
    if let Some(original_type) = proxied.find_original_type() {
        let _ = editor.set_value("type", json!(original_type).to_string());
    }
    if let Some(header_key) = proxied.find_replaced_key(&HEADER_KEYS) {
        let _ = editor.rename_key("env", header_key);
    }
    if proxied.has_replaced_key(BEARER_KEY) {
        let variable = editor.get_text(&editor.entry.get("env_vars")?.get_item(0)?.value_span);
        editor.rename_key("env_vars", BEARER_KEY)?;
        editor.set_value("env_vars", variable.to_owned())?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asserts that proxying the entry `a` of `original` yields `expected`, and can be undone.
    fn assert_round_trip(file_name: &str, original: &str, expected: &str) {
        let keys = ["a".to_owned()];
        let proxied = add_proxy(
            &Document::from_text(file_name, original),
            &keys,
            "toolkeel",
            &["run", "a"],
        );
        assert_eq!(proxied.as_deref(), Some(expected));
        assert_eq!(
            remove_proxy(&Document::from_text(file_name, expected), &keys).as_deref(),
            Some(original)
        );
    }

    #[test]
    fn command_is_inserted_before_the_existing_args() {
        assert_round_trip(
            "a.json",
            r#"{"a": {"command": "node", "args": [ "s.js" ]}}"#,
            r#"{"a": {"command": "toolkeel", "args": [ "run", "a", "--", "node", "s.js" ]}}"#,
        );
    }

    #[test]
    fn empty_args_array_is_recorded() {
        assert_round_trip(
            "a.json",
            r#"{"a": {"command": "s", "args": []}}"#,
            r#"{"a": {"command": "toolkeel", "args": ["run", "a", "--was", "args", "--", "s"]}}"#,
        );
    }

    #[test]
    fn new_args_member_copies_the_line_break_and_indentation() {
        assert_round_trip(
            "a.json",
            "{\"a\": {\r\n\t\"command\": \"s\"\r\n}}",
            concat!(
                "{\"a\": {\r\n\t\"command\": \"toolkeel\",",
                "\r\n\t\"args\": [\"run\", \"a\", \"--\", \"s\"]\r\n}}"
            ),
        );
    }

    #[test]
    fn url_becomes_an_argument_and_headers_become_variables() {
        assert_round_trip(
            "a.json",
            r#"{"a": {"type": "http", "url": "https://x", "headers": {"K": "${V}"}}}"#,
            concat!(
                r#"{"a": {"type": "stdio", "command": "toolkeel", "args": ["run", "a", "#,
                r#""--was", "url", "--was", "type=http", "--was", "headers", "#,
                r#""--was", "header=K", "--", "https://x"], "env": {"K": "${V}"}}}"#
            ),
        );
    }

    #[test]
    fn bearer_variable_in_toml_becomes_env_vars() {
        assert_round_trip(
            "a.toml",
            "[a]\nurl = 'https://x'\nbearer_token_env_var = 'T'\n",
            concat!(
                "[a]\ncommand = \"toolkeel\"\n",
                r#"args = ["run", "a", "--was", "url", "--was", "bearer_token_env_var", "#,
                "\"--\", 'https://x']\nenv_vars = ['T']\n"
            ),
        );
    }
}
