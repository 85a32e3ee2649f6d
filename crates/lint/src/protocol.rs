//! Finds violations of the MCP specification and of JSON Schema in a catalog's entries.
//!
//! A *catalog* is everything that a server declares, and an *entry* is one of its tools, prompts or
//! resource templates.

use std::collections::BTreeSet;

use serde_json::Value;
use toolkeel_contract::{
    Catalog, Finding, ProtocolGeneration, Section,
    rules::{
        Rule,
        protocol::{
            DEFAULT_INVALID, FACT_INVALID, FIELD_INVALID, HEADER_INVALID, META_KEY_INVALID,
            NAME_INVALID, REF_UNRESOLVED, SCHEMA_INVALID, SCHEMA_NOT_OBJECT,
        },
        truncate_value,
    },
    tool::{HEADER_KEYWORD, HINT_KEYS, get_field},
    tool_policy::{self, POLICY_META_KEY},
};
use toolkeel_schema::{
    SchemaDefect, SchemaMode, escape_pointer, find_defects, raw::list_subschemas,
};

use crate::subject::{LintSubject, has_only_name_characters};

/// The maximum length of a tool's name in the MCP specification.
const MAX_NAME_LENGTH: usize = 128;
/// The punctuation that RFC 9110 allows in a token, such as a header name.
const HTTP_TOKEN_PUNCTUATION: &str = "!#$%&'*+-.^_`|~";

/// The type that the protocol defines for a field.
#[derive(Clone, Copy)]
enum FieldType {
    String,
    Object,
    Array,
    Boolean,
    TaskSupport,
}

impl FieldType {
    fn accepts_value(self, value: &Value) -> bool {
        match self {
            Self::String => value.is_string(),
            Self::Object => value.is_object(),
            Self::Array => value.is_array(),
            Self::Boolean => value.is_boolean(),
            Self::TaskSupport => {
                matches!(value.as_str(), Some("forbidden" | "optional" | "required"))
            }
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::String => "a string",
            Self::Object => "an object",
            Self::Array => "an array",
            Self::Boolean => "true or false",
            Self::TaskSupport => "forbidden, optional or required",
        }
    }
}

/// Runs the protocol lints on every entry of `catalog`.
pub(crate) fn check_catalog(catalog: &Catalog) -> Vec<Finding> {
    let mut findings = Vec::new();
    for section in Section::ALL {
        for subject in LintSubject::iter_section(catalog, section) {
            let mut checker = EntryChecker {
                subject,
                findings: &mut findings,
            };
            checker.check_fields();
            checker.check_meta();
            if section == Section::Tools {
                checker.check_tool_name();
                checker.check_schema("inputSchema", SchemaMode::Request, true);
                // Only the *legacy* protocol versions, which start with `initialize`, require an
                // output schema to describe an object.
                let is_legacy = catalog.protocol_generation == Some(ProtocolGeneration::Legacy);
                checker.check_schema("outputSchema", SchemaMode::Response, is_legacy);
                checker.check_headers();
            }
        }
    }
    findings
}

/// Checks one entry, and appends the findings.
struct EntryChecker<'a> {
    subject: LintSubject<'a>,
    findings: &'a mut Vec<Finding>,
}

impl EntryChecker<'_> {
    fn report_finding(&mut self, rule: &'static Rule, pointer: String, message: String) {
        self.findings
            .push(self.subject.build_finding(rule, pointer, "", message));
    }

    /// Checks the type of `parent[key]`, if it is present and not `null`. `parent` is at
    /// `parent_pointer` in the entry.
    fn check_optional_field(
        &mut self,
        parent: &Value,
        parent_pointer: &str,
        key: &str,
        field_type: FieldType,
    ) {
        if let Some(value) = get_field(parent, key)
            && !field_type.accepts_value(value)
        {
            let pointer = format!("{parent_pointer}/{key}");
            let message = format!(
                "`{pointer}` must be {}, and is {}",
                field_type.description(),
                truncate_value(value)
            );
            self.report_finding(&FIELD_INVALID, pointer, message);
        }
    }

    fn check_required_field(
        &mut self,
        parent: &Value,
        parent_pointer: &str,
        key: &str,
        field_type: FieldType,
    ) {
        if get_field(parent, key).is_some() {
            self.check_optional_field(parent, parent_pointer, key, field_type);
        } else {
            let pointer = format!("{parent_pointer}/{key}");
            let message = format!("`{pointer}` is missing");
            self.report_finding(&FIELD_INVALID, pointer, message);
        }
    }

    fn check_fields(&mut self) {
        let entry = self.subject.definition;
        for (key, field_type) in [
            ("title", FieldType::String),
            ("description", FieldType::String),
            ("icons", FieldType::Array),
            ("_meta", FieldType::Object),
            ("annotations", FieldType::Object),
        ] {
            self.check_optional_field(entry, "", key, field_type);
        }

        match self.subject.section {
            Section::Tools => {
                self.check_required_field(entry, "", "inputSchema", FieldType::Object);
                self.check_optional_field(entry, "", "outputSchema", FieldType::Object);
                self.check_optional_field(entry, "", "execution", FieldType::Object);
                self.check_optional_field(
                    &entry["execution"],
                    "/execution",
                    "taskSupport",
                    FieldType::TaskSupport,
                );
                let annotations = &entry["annotations"];
                self.check_optional_field(annotations, "/annotations", "title", FieldType::String);
                // These are MCP's boolean annotations, such as `readOnlyHint`.
                for hint in HINT_KEYS {
                    self.check_optional_field(
                        annotations,
                        "/annotations",
                        hint,
                        FieldType::Boolean,
                    );
                }
            }
            Section::Prompts => {
                self.check_optional_field(entry, "", "arguments", FieldType::Array);
                let arguments = entry["arguments"].as_array().into_iter().flatten();
                for (index, argument) in arguments.enumerate() {
                    let pointer = format!("/arguments/{index}");
                    self.check_required_field(argument, &pointer, "name", FieldType::String);
                    self.check_optional_field(argument, &pointer, "description", FieldType::String);
                    self.check_optional_field(argument, &pointer, "required", FieldType::Boolean);
                }
            }
            Section::ResourceTemplates => {
                self.check_required_field(entry, "", "name", FieldType::String);
                self.check_optional_field(entry, "", "mimeType", FieldType::String);
            }
        }
    }

    /// Checks the keys of `_meta`, and the *tool policy* that the server publishes there: what a
    /// schema cannot declare, such as a tool's effects and limits. Rule ids call it *facts*.
    fn check_meta(&mut self) {
        let meta = &self.subject.definition["_meta"];
        let to_pointer = |key: &str| format!("/_meta/{}", escape_pointer(key));
        for (key, _) in meta.as_object().into_iter().flatten() {
            if !is_valid_meta_key(key) {
                self.report_finding(
                    &META_KEY_INVALID,
                    to_pointer(key),
                    format!("`{key}` is not a valid key of `_meta`"),
                );
            }
        }

        let errors: Vec<_> = match get_field(meta, POLICY_META_KEY) {
            None => return,
            Some(Value::Object(policy)) => policy
                .iter()
                // Normalization fails for an unknown key or an invalid value.
                .filter_map(|(key, value)| tool_policy::normalize_value(key, value).err())
                .collect(),
            Some(_) => vec![format!("`{POLICY_META_KEY}` must be an object")],
        };
        if !errors.is_empty() {
            self.report_finding(
                &FACT_INVALID,
                to_pointer(POLICY_META_KEY),
                errors.join("; "),
            );
        }
    }

    fn check_tool_name(&mut self) {
        let name = self.subject.id;
        if !(1..=MAX_NAME_LENGTH).contains(&name.len()) || !has_only_name_characters(name, "_.-") {
            let message =
                format!("the name is not 1 to {MAX_NAME_LENGTH} letters, digits, `_`, `.` and `-`");
            self.report_finding(&NAME_INVALID, "/name".to_owned(), message);
        }
    }

    /// Checks the schema in the tool's field `key`.
    fn check_schema(&mut self, key: &str, mode: SchemaMode, requires_object_root: bool) {
        let schema = &self.subject.definition[key];
        if !schema.is_object() {
            return;
        }
        if requires_object_root && schema["type"] != "object" {
            let message = format!("`{key}` is missing `\"type\": \"object\"`");
            self.report_finding(&SCHEMA_NOT_OBJECT, format!("/{key}"), message);
        }

        for (schema_pointer, defect) in find_defects(schema, mode) {
            let pointer = format!("/{key}{schema_pointer}");
            let subschema = schema.pointer(&schema_pointer).unwrap_or_default();
            match defect {
                SchemaDefect::Unparsable(reason) => {
                    self.report_finding(
                        &SCHEMA_INVALID,
                        pointer,
                        format!("`{key}` cannot be read: {reason}"),
                    );
                }
                SchemaDefect::MalformedKeyword(keyword) => {
                    let value = truncate_value(&subschema[keyword]);
                    let message = format!("`{keyword}` cannot be {value}, at `{pointer}`");
                    self.findings.push(self.subject.build_finding(
                        &SCHEMA_INVALID,
                        pointer,
                        keyword,
                        message,
                    ));
                }
                SchemaDefect::UnresolvedReference(reference) => {
                    let message = format!("`{reference}` is not in the schema, at `{pointer}`");
                    self.report_finding(&REF_UNRESOLVED, pointer, message);
                }
                SchemaDefect::InvalidDefault => {
                    let default = truncate_value(&subschema["default"]);
                    let message =
                        format!("the default {default} violates its schema, at `{pointer}`");
                    self.report_finding(&DEFAULT_INVALID, pointer, message);
                }
            }
        }
    }

    /// Checks each `x-mcp-header`, which copies an argument into an HTTP header.
    fn check_headers(&mut self) {
        let mut used_names = BTreeSet::new();
        for subschema in list_subschemas(&self.subject.definition["inputSchema"]) {
            let Some(header) = subschema.schema.get(HEADER_KEYWORD) else {
                continue;
            };
            let name = header.as_str().unwrap_or("");
            let violation =
                if name.is_empty() || !has_only_name_characters(name, HTTP_TOKEN_PUNCTUATION) {
                    "is not an HTTP token"
                } else if !used_names.insert(name.to_ascii_lowercase()) {
                    "is used twice"
                } else if !subschema.is_plain_property {
                    "is not on a property that is reached through `properties` alone"
                } else if !matches!(
                    subschema.schema["type"].as_str(),
                    Some("string" | "boolean" | "integer")
                ) {
                    "is not on a string, boolean or integer"
                } else {
                    continue;
                };

            let pointer = format!("/inputSchema{}", subschema.pointer);
            let message = format!(
                "the header {} {violation}, at `{pointer}`",
                truncate_value(header)
            );
            self.report_finding(&HEADER_INVALID, pointer, message);
        }
    }
}

/// Returns whether `key` is a name, after an optional prefix of dotted labels and `/`.
fn is_valid_meta_key(key: &str) -> bool {
    // Punctuation is allowed only between the first and the last character.
    let is_segment = |segment: &str, punctuation: &str| {
        segment.trim_matches(|character: char| !character.is_ascii_alphanumeric()) == segment
            && has_only_name_characters(segment, punctuation)
    };
    let is_label = |label: &str| {
        label.starts_with(|character: char| character.is_ascii_alphabetic())
            && is_segment(label, "-")
    };
    match key.split_once('/') {
        Some((prefix, name)) => prefix.split('.').all(is_label) && is_segment(name, "-_."),
        None => is_segment(key, "-_."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn meta_key_may_have_a_dotted_prefix() {
        assert!(is_valid_meta_key("io.example/trace_id"));
        assert!(!is_valid_meta_key("1example/trace_id"));
    }

    #[test]
    fn meta_key_may_not_end_in_punctuation() {
        assert!(!is_valid_meta_key("trace_"));
    }
}
