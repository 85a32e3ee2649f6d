//! Detects *poisoning*: text in a catalog that manipulates the model against its user. The checks
//! are heuristics. They catch known techniques, and prove nothing about a text that passes.
//!
//! Every string and key of a catalog goes through three scanners: `characters`, `phrases` and
//! `encoded`. Each match is an `Indicator`, and a string's indicators become one finding per rule.
//!
//! A *catalog* is everything that an MCP server declares, and an *entry* is one of its tools,
//! prompts or resource templates. A *volatile* value differs between starts of the server, so it is
//! stored apart from its entry. The model still reads it, so it is scanned too.

mod characters;
mod encoded;
mod indicator;
mod matcher;
mod patterns;
mod phrases;
mod tokens;
mod word_classes;

use foldhash::HashSet;
use serde_json::{Value, json};
use toolkeel_contract::{
    Catalog, CatalogFilter, Finding, Section, SecurityCategory, Severity, Subject,
    rules::{self, Rule},
};
use toolkeel_schema::{Digest, escape_pointer, is_equal};

use self::indicator::Indicator;

/// The maximum number of excerpts in the evidence of one finding.
const MAX_EXCERPTS: usize = 3;

/// A string or a key that has at least one indicator.
struct FlaggedString<'a> {
    /// The JSON Pointer to the string, within its entry.
    pointer: String,
    text: &'a str,
    indicators: Vec<Indicator>,
}

/// A flagged string with the part of the catalog that contains it.
struct CatalogString<'a> {
    subject: Subject,
    /// Whether the project declares that the string differs at each start of the server.
    is_volatile: bool,
    string: FlaggedString<'a>,
}

/// Returns the errors and warnings for every string of `catalog`, including volatile ones.
pub fn scan_catalog(catalog: &Catalog) -> Vec<Finding> {
    flag_catalog(catalog, None)
        .iter()
        .flat_map(|flagged| flagged.build_findings(|_| true))
        .collect()
}

/// Returns the poisoning errors of `catalog`, without the warnings. `Finding::is_poisoning` is true
/// only for a rule whose severity is `error`.
pub fn find_errors(catalog: &Catalog) -> Vec<Finding> {
    scan_catalog(catalog)
        .into_iter()
        .filter(Finding::is_poisoning)
        .collect()
}

/// Returns the poisoning errors of `new` that `old` does not have.
pub fn find_new_errors(old: &Catalog, new: &Catalog) -> Vec<Finding> {
    let new_strings = flag_catalog(new, Some(old));
    if new_strings.is_empty() {
        return Vec::new();
    }

    let old_strings = flag_catalog(old, Some(new));
    // Indicators are compared by rule and excerpt, so an edit elsewhere in a flagged text does not
    // report them again.
    let old_indicators: HashSet<_> = old_strings
        .iter()
        .flat_map(|flagged| &flagged.string.indicators)
        .map(|indicator| (indicator.rule.id, &indicator.excerpt))
        .collect();
    let is_new =
        |indicator: &Indicator| !old_indicators.contains(&(indicator.rule.id, &indicator.excerpt));
    new_strings
        .iter()
        .flat_map(|flagged| flagged.build_findings(is_new))
        .filter(Finding::is_poisoning)
        .collect()
}

/// Scans `catalog`, but skips the entries that are identical in `other_catalog`.
fn flag_catalog<'a>(
    catalog: &'a Catalog,
    other_catalog: Option<&Catalog>,
) -> Vec<CatalogString<'a>> {
    let mut flagged = Vec::new();
    if let Some(mut string) = catalog
        .instructions
        .as_deref()
        // The server's instructions are a value without a key. `None` would mean a key.
        .and_then(|text| flag_text(text, Some("")))
    {
        string.pointer = CatalogFilter::INSTRUCTIONS_POINTER.to_owned();
        flagged.push(CatalogString {
            subject: Subject::Server,
            is_volatile: false,
            string,
        });
    }

    for section in Section::ALL {
        for (id, entry) in catalog.entries(section) {
            let other_entry = other_catalog.and_then(|other| other.entries(section).get(id));
            if other_entry.is_some_and(|other_entry| is_equal(other_entry, entry)) {
                continue;
            }
            for string in flag_value(entry) {
                flagged.push(CatalogString {
                    subject: Subject::new(section, id),
                    is_volatile: false,
                    string,
                });
            }
        }
    }

    for volatile in &catalog.volatile_values {
        for mut string in flag_value(&volatile.value) {
            string.pointer.insert_str(0, &volatile.pointer);
            flagged.push(CatalogString {
                subject: volatile.subject.clone(),
                is_volatile: true,
                string,
            });
        }
    }
    flagged
}

fn flag_value(value: &Value) -> Vec<FlaggedString<'_>> {
    let mut flagged = Vec::new();
    collect_flagged_strings(value, "", &mut flagged);
    flagged
}

/// Appends the flagged strings and keys in `value`, whose nearest enclosing key is `key`. Pointers
/// are built on the way out of the recursion, so that clean strings cost no allocation.
fn collect_flagged_strings<'a>(value: &'a Value, key: &str, flagged: &mut Vec<FlaggedString<'a>>) {
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let start = flagged.len();
                collect_flagged_strings(item, key, flagged);
                for string in &mut flagged[start..] {
                    string.pointer.insert_str(0, &format!("/{index}"));
                }
            }
        }
        Value::Object(members) => {
            for (name, member) in members {
                let start = flagged.len();
                flagged.extend(flag_text(name, None));
                collect_flagged_strings(member, name, flagged);
                for string in &mut flagged[start..] {
                    string
                        .pointer
                        .insert_str(0, &format!("/{}", escape_pointer(name)));
                }
            }
        }
        Value::String(text) => flagged.extend(flag_text(text, Some(key))),
        _ => {}
    }
}

/// Runs every scanner. `key` is the field or keyword that holds `text`, or `None` if `text` is a
/// key.
fn flag_text<'a>(text: &'a str, key: Option<&str>) -> Option<FlaggedString<'a>> {
    let mut indicators = Vec::new();
    characters::scan_characters(text, key, &mut indicators);
    phrases::scan_phrases(text, &mut indicators);
    encoded::scan_encodings(text, &mut indicators);
    (!indicators.is_empty()).then(|| FlaggedString {
        pointer: String::new(),
        text,
        indicators,
    })
}

impl CatalogString<'_> {
    /// Yields one finding for each rule that has an indicator for which `is_reported` is true.
    fn build_findings(
        &self,
        is_reported: impl Fn(&Indicator) -> bool,
    ) -> impl Iterator<Item = Finding> {
        rules::poison::ALL
            .iter()
            .filter_map(move |&rule| self.build_finding(rule, &is_reported))
    }

    fn build_finding(
        &self,
        rule: &'static Rule,
        is_reported: impl Fn(&Indicator) -> bool,
    ) -> Option<Finding> {
        let FlaggedString {
            pointer,
            text,
            indicators,
        } = &self.string;
        let rule_indicators = indicators
            .iter()
            .filter(|indicator| indicator.rule.id == rule.id);
        let reported: Vec<_> = rule_indicators
            .clone()
            .filter(|indicator| is_reported(indicator))
            .collect();
        let description = reported.first()?.description;
        let message = match pointer.trim_prefix('/') {
            field @ ("description" | "title" | "name") => format!("the {field} {description}"),
            "instructions" => format!("the text of the instructions {description}"),
            _ => format!("the text at `{pointer}` {description}"),
        };

        let mut excerpts: Vec<_> = reported
            .iter()
            .map(|indicator| indicator.excerpt.as_str())
            .collect();
        excerpts.dedup();
        excerpts.truncate(MAX_EXCERPTS);

        // The context is an input of the finding's id, by which users suppress the finding.
        // Volatile text differs at each start, so an id from the whole text would never match
        // again.
        let context = if self.is_volatile {
            rule_indicators
                .map(|indicator| tokens::strip_numbers(&indicator.excerpt))
                .collect()
        } else {
            json!(text)
        };
        let is_error = rule.severity == Some(Severity::Error);
        Some(Finding {
            subject: self.subject.clone(),
            path: pointer.clone(),
            security_category: is_error.then_some(SecurityCategory::Poisoning),
            evidence: Some(excerpts.join(" … ")),
            context_digest: Some(Digest::from_json(&context)),
            ..Finding::new(rule, message)
        })
    }
}
