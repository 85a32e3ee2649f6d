//! Reads `.env` files as MCP clients such as VS Code do: values are literal, and other lines are
//! skipped.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use crate::{Error, text::read_regular_file};

const QUOTES: [char; 3] = ['"', '\'', '`'];

/// Returns the `.env` file that Gemini CLI would load when it has `workspace` open.
pub(crate) fn find_nearest(workspace: &Path) -> Option<PathBuf> {
    let directories = workspace
        .ancestors()
        .map(Path::to_owned)
        .chain(env::home_dir());
    directories
        .flat_map(|directory| [".gemini/.env", ".env"].map(|name| directory.join(name)))
        .find(|path| path.is_file())
}

/// Returns the variables that the file at `path` assigns.
pub(crate) fn read_variables(path: &Path) -> Result<BTreeMap<String, String>, Error> {
    Ok(parse_variables(
        &read_regular_file(path)?.replace("\r\n", "\n"),
    ))
}

fn parse_variables(mut text: &str) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    while !text.is_empty() {
        let (line, mut rest) = text.split_once('\n').unwrap_or((text, ""));
        if let Some((name, value)) = split_assignment(line) {
            // A quoted value may continue on the following lines.
            let text_from_value = &text[line.len() - value.len()..];
            let value =
                if let Some((quoted_value, after_quote)) = parse_quoted_value(text_from_value) {
                    rest = after_quote.split_once('\n').map_or("", |(_, rest)| rest);
                    quoted_value
                } else {
                    let without_comment = value.split('#').next().unwrap_or("");
                    without_comment.trim_end().to_owned()
                };
            variables.insert(name.to_owned(), value);
        }
        text = rest;
    }
    variables
}

/// Returns the variable that `line` assigns, and the rest of the line from the start of the value.
fn split_assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=')?;
    let name = name.trim().trim_prefix("export ").trim();
    let is_name_character =
        |character: char| character.is_ascii_alphanumeric() || "_.-".contains(character);
    if name.is_empty() || !name.chars().all(is_name_character) {
        return None;
    }
    Some((name, value.trim_start()))
}

/// Returns the quoted value at the start of `text`, and the text after its closing quote.
///
/// Only double quotes interpret escapes, and only `\n` and `\r`.
fn parse_quoted_value(text: &str) -> Option<(String, &str)> {
    let quote = text
        .chars()
        .next()
        .filter(|character| QUOTES.contains(character))?;
    let (value, rest) = text[quote.len_utf8()..].split_once(quote)?;
    let value = if quote == '"' {
        value.replace("\\n", "\n").replace("\\r", "\r")
    } else {
        value.to_owned()
    };
    Some((value, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_variables_reads_literal_values_and_skips_other_lines() {
        let text = concat!(
            "# A=1\n",
            "B=pa$sword # why\n",
            "export C = My App\n",
            "nonsense\n",
            "D=C:\\Users\\me\n",
            "E=\"a$b#\\n\" # why\n",
            "F='two\nG=lines'\n",
            "H=\"open",
        );
        let expected = [
            ("B", "pa$sword"),
            ("C", "My App"),
            ("D", r"C:\Users\me"),
            ("E", "a$b#\n"),
            ("F", "two\nG=lines"),
            ("H", "\"open"),
        ];
        assert_eq!(
            parse_variables(text),
            expected
                .map(|(name, value)| (name.into(), value.into()))
                .into()
        );
    }
}
