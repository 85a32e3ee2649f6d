//! The inputs that the lints share: a set of catalogs, and one entry of a catalog.
//!
//! A *catalog* is everything that an MCP server declares. Its *sections* list its tools, prompts
//! and resource templates, and each of those is an *entry*.

use serde_json::{Value, json};
use toolkeel_contract::{Catalog, Finding, Section, Subject, rules::Rule};
use toolkeel_schema::Digest;

/// The catalogs that one client shows together, each with its server's name if it has one.
pub type Servers<'a> = [(Option<&'a str>, &'a Catalog)];

/// The tool, prompt or resource template that is being linted.
#[derive(Clone, Copy)]
pub(crate) struct LintSubject<'a> {
    /// The section of the catalog that lists the entry.
    pub section: Section,
    /// The entry's name, or its URI template.
    pub id: &'a str,
    /// The entry's JSON, as the server sent it.
    pub definition: &'a Value,
}

impl<'a> LintSubject<'a> {
    /// Yields the entries of one section of `catalog`.
    pub fn iter_section(catalog: &'a Catalog, section: Section) -> impl Iterator<Item = Self> {
        catalog
            .entries(section)
            .iter()
            .map(move |(id, definition)| Self {
                section,
                id,
                definition,
            })
    }

    /// Builds a finding whose id depends on the value at `pointer`.
    ///
    /// `discriminator` distinguishes findings of one rule at one pointer. It is an input of the
    /// finding's id, which users store to suppress the finding, so its text must not change.
    pub fn build_finding(
        self,
        rule: &'static Rule,
        pointer: String,
        discriminator: &str,
        message: String,
    ) -> Finding {
        let context = json!([discriminator, self.definition.pointer(&pointer)]);
        Finding {
            subject: Subject::new(self.section, self.id),
            context_digest: Some(Digest::from_json(&context)),
            path: pointer,
            ..Finding::new(rule, message)
        }
    }
}

/// Returns whether `character` is an ASCII letter or digit, or is in `punctuation`.
pub(crate) fn is_name_character(character: char, punctuation: &str) -> bool {
    character.is_ascii_alphanumeric() || punctuation.contains(character)
}

/// Returns whether `name` has only ASCII letters, digits and the characters in `punctuation`.
pub(crate) fn has_only_name_characters(name: &str, punctuation: &str) -> bool {
    name.chars()
        .all(|character| is_name_character(character, punctuation))
}

/// Replaces the characters that providers reject by `_`, as clients do with a tool's name.
pub(crate) fn sanitize_name(name: &str) -> String {
    name.replace(|character| !is_name_character(character, "_-"), "_")
}
