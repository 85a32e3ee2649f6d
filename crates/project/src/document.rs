//! A parsed file of JSON, JSON with comments, or TOML, with the position of each key and value.

use std::{cell::OnceCell, collections::HashMap, ops::Range, path::Path};

use jsonc_parser::{ast, common::Ranged};
use serde_json::Value;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};
use toolkeel_contract::Location;

use crate::{
    Error,
    text::{display_path, format_relative_path, read_text},
};

/// The syntax of a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DocumentFormat {
    /// JSON, which may have comments and trailing commas.
    Json,
    /// TOML.
    Toml,
}

impl DocumentFormat {
    /// Returns `Toml` for the extension `.toml` in any case, and `Json` for every other path.
    pub fn from_path(path: &Path) -> Self {
        match path.extension() {
            Some(extension) if extension.eq_ignore_ascii_case("toml") => Self::Toml,
            _ => Self::Json,
        }
    }
}

/// A configuration file or a catalog file.
pub(crate) struct Document {
    /// The contents of the file as JSON, whichever format it has.
    pub value: Value,
    /// The path that reports show, relative to the project's root directory.
    pub name: String,
    /// The syntax of the file.
    pub format: DocumentFormat,
    text: String,
    /// The positions, which need a second parse and are therefore computed on demand.
    line_index: OnceCell<LineIndex>,
}

/// The position of one value in a document, and those of the values inside it.
#[derive(Default)]
pub(crate) struct LineIndex {
    /// The line on which the key starts, counted from 1.
    pub line: usize,
    /// The byte range of the key. For an array item, it is that of the value.
    pub key_span: Range<usize>,
    /// The byte range of the value.
    pub value_span: Range<usize>,
    /// The members of an object by key, or the items of an array by decimal index.
    children: HashMap<String, LineIndex>,
}

impl LineIndex {
    /// Returns the child with the object key or the decimal array index `key`.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.children.get(key)
    }

    /// Returns the array item at `index`.
    pub fn get_item(&self, index: usize) -> Option<&Self> {
        self.get(&index.to_string())
    }

    /// Returns the children in an arbitrary order.
    pub fn children(&self) -> impl Iterator<Item = &Self> {
        self.children.values()
    }

    /// Follows `keys` with `get_child` as far as they exist, and returns the last node reached.
    pub fn find_deepest<'a>(
        &'a self,
        keys: impl IntoIterator<Item = impl AsRef<str>>,
        get_child: impl Fn(&'a Self, &str) -> Option<&'a Self>,
    ) -> &'a Self {
        let mut node = self;
        for key in keys {
            let Some(child) = get_child(node, key.as_ref()) else {
                break;
            };
            node = child;
        }
        node
    }
}

impl Document {
    /// Reads and parses the file at `path`, in the project whose root directory is `root`.
    pub fn read(root: &Path, path: &Path) -> Result<Self, Error> {
        Self::parse(root, path, read_text(path)?)
    }

    /// Parses `text` as the contents of `path`, in the project whose root directory is `root`.
    pub fn parse(root: &Path, path: &Path, text: String) -> Result<Self, Error> {
        let format = DocumentFormat::from_path(path);
        let value = match format {
            DocumentFormat::Toml => toml::from_str(&text).map_err(|error| Error::Config {
                file: display_path(path),
                message: format!(
                    "line {}: {}",
                    find_error_line(&error, &text),
                    error.message()
                ),
            })?,
            DocumentFormat::Json => jsonc_parser::parse_to_serde_value(&text, &Default::default())
                .map_err(|cause| Error::Json {
                    file: display_path(path),
                    cause: cause.into(),
                })?,
        };
        Ok(Self {
            value,
            name: format_relative_path(root, path),
            format,
            text,
            line_index: OnceCell::new(),
        })
    }

    /// Returns the text that was parsed.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns the value at the path `keys` of object keys, or `null` if there is none.
    pub fn get_value(&self, keys: &[impl AsRef<str>]) -> &Value {
        keys.iter()
            .fold(&self.value, |value, key| &value[key.as_ref()])
    }

    /// Returns the location of the path `keys`, or of its longest prefix that exists.
    pub fn locate(&self, keys: &[impl AsRef<str>]) -> Location {
        Location {
            file: self.name.clone(),
            line: self.line_index().find_deepest(keys, LineIndex::get).line,
        }
    }

    /// Returns the position of the root value.
    pub fn line_index(&self) -> &LineIndex {
        self.line_index.get_or_init(|| LineIndex {
            line: 1,
            children: self.index_top_level().unwrap_or_default(),
            ..LineIndex::default()
        })
    }

    fn index_top_level(&self) -> Option<HashMap<String, LineIndex>> {
        let indexer = Indexer {
            newline_offsets: self
                .text
                .match_indices('\n')
                .map(|(offset, _)| offset)
                .collect(),
        };
        match self.format {
            DocumentFormat::Toml => {
                let table = DeTable::parse(&self.text).ok()?.into_inner();
                Some(indexer.index_toml_children(&DeValue::Table(table)))
            }
            DocumentFormat::Json => {
                let parsed = jsonc_parser::parse_to_ast(
                    &self.text,
                    &Default::default(),
                    &Default::default(),
                )
                .ok()?;
                Some(indexer.index_json_children(&parsed.value?))
            }
        }
    }
}

/// Returns the line of `error` in `text`, counted from 1.
///
/// Callers do not display `error` itself, because it quotes the line, which may hold a credential.
pub(crate) fn find_error_line(error: &toml::de::Error, text: &str) -> usize {
    let preceding_text = error.span().and_then(|span| text.get(..span.start));
    1 + preceding_text.map_or(0, |text| text.matches('\n').count())
}

/// Converts the syntax tree of either parser into [`LineIndex`] nodes.
struct Indexer {
    newline_offsets: Vec<usize>,
}

impl Indexer {
    fn build_node(
        &self,
        key_span: Range<usize>,
        value_span: Range<usize>,
        children: HashMap<String, LineIndex>,
    ) -> LineIndex {
        let line = 1 + self
            .newline_offsets
            .partition_point(|&offset| offset < key_span.start);
        LineIndex {
            line,
            key_span,
            value_span,
            children,
        }
    }

    fn index_json_children(&self, parent: &ast::Value<'_>) -> HashMap<String, LineIndex> {
        let index_child = |key_span, value: &ast::Value<'_>| {
            self.build_node(
                key_span,
                value.start()..value.end(),
                self.index_json_children(value),
            )
        };
        match parent {
            ast::Value::Object(object) => object
                .properties
                .iter()
                .map(|property| {
                    let key_span = property.name.start()..property.name.end();
                    (
                        property.name.as_str().to_owned(),
                        index_child(key_span, &property.value),
                    )
                })
                .collect(),
            ast::Value::Array(array) => array
                .elements
                .iter()
                .enumerate()
                .map(|(index, item)| {
                    (
                        index.to_string(),
                        index_child(item.start()..item.end(), item),
                    )
                })
                .collect(),
            _ => HashMap::new(),
        }
    }

    fn index_toml_children(&self, parent: &DeValue<'_>) -> HashMap<String, LineIndex> {
        let index_child = |key_span, value: &Spanned<DeValue<'_>>| {
            self.build_node(
                key_span,
                value.span(),
                self.index_toml_children(value.get_ref()),
            )
        };
        match parent {
            DeValue::Table(table) => table
                .iter()
                .map(|(key, value)| (key.get_ref().to_string(), index_child(key.span(), value)))
                .collect(),
            DeValue::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| (index.to_string(), index_child(item.span(), item)))
                .collect(),
            _ => HashMap::new(),
        }
    }
}

#[cfg(test)]
impl Document {
    /// Parses `text` as the contents of the file `name`, for a test.
    pub fn from_text(name: &str, text: &str) -> Self {
        Self::parse(Path::new(""), Path::new(name), text.to_owned()).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locate_finds_an_array_item_in_json_with_comments() {
        let document = Document::from_text("a.json", "{\n// comment\n\"a\": [\n1,\n2,\n]}");
        assert_eq!(document.locate(&["a", "1"]).line, 5);
    }

    #[test]
    fn locate_falls_back_to_the_deepest_existing_toml_key() {
        let document = Document::from_text("a.toml", "[a]\nb = 1\nc = 2\n");
        assert_eq!(document.locate(&["a", "c", "missing"]).line, 3);
    }

    #[test]
    fn toml_syntax_error_names_the_line_without_quoting_it() {
        let text = "a = 1\ntoken = s3cr3t-value\n".to_owned();
        let error = Document::parse(Path::new(""), Path::new("a.toml"), text)
            .err()
            .unwrap();
        assert!(error.to_string().starts_with("a.toml: line 2: "));
        assert!(!format!("{error:?}").contains("s3cr3t"));
    }
}
