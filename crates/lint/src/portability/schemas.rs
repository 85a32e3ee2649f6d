//! The subset of JSON Schema that each target accepts in a tool's input schema.
//!
//! A *target* is a model provider or a client. A *strict* target is a provider's API with strict
//! schemas enabled, which accepts a smaller subset. docs/reference/lint.md lists the limits.

use foldhash::HashSet;
use serde_json::Value;
use toolkeel_contract::rules::{
    Rule,
    portability::{DEGRADED, SCHEMA_REJECTED},
};
use toolkeel_schema::raw::{RawSchema, Subschema, list_subschemas};

use super::target::Target;
use crate::subject::has_only_name_characters;

const OPENAI_REJECTED_KEYWORDS: [&str; 8] = [
    "allOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "dependentRequired",
    "dependentSchemas",
];
const OPENAI_FORMATS: [&str; 9] = [
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uuid",
];
const OPENAI_MAX_PROPERTIES: usize = 5_000;
const OPENAI_MAX_DEPTH: usize = 10;
const OPENAI_MAX_ENUM_VALUES: usize = 1_000;
const OPENAI_MAX_CHARACTERS: usize = 120_000;
/// An enum with more values than this is subject to `OPENAI_MAX_LARGE_ENUM_CHARACTERS`.
const OPENAI_LARGE_ENUM_VALUES: usize = 250;
const OPENAI_MAX_LARGE_ENUM_CHARACTERS: usize = 15_000;

const ANTHROPIC_REJECTED_KEYWORDS: [&str; 12] = [
    "oneOf",
    "not",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "maxItems",
    "uniqueItems",
    "contains",
];
const ANTHROPIC_MAX_OPTIONAL_PROPERTIES: usize = 24;
const ANTHROPIC_MAX_UNIONS: usize = 16;

const GEMINI_SUPPORTED_KEYWORDS: [&str; 22] = [
    "type",
    "format",
    "title",
    "description",
    "nullable",
    "enum",
    "items",
    "properties",
    "required",
    "anyOf",
    "pattern",
    "default",
    "example",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
    "propertyOrdering",
];
/// The keywords that Gemini may not support. They are reported as `DEGRADED`, not as rejected.
const GEMINI_UNCERTAIN_KEYWORDS: [&str; 3] = ["additionalProperties", "$ref", "$defs"];

const MAX_PROPERTY_NAME_LENGTH: usize = 64;
/// The limit on the kinds of violation in one schema, because a server can invent any number of
/// keywords.
const MAX_VIOLATIONS: usize = 32;

/// One kind of violation in a schema, however often it occurs.
pub(super) struct Violation<'a> {
    /// The rule to report.
    pub rule: &'static Rule,
    /// The key by which occurrences are grouped. It is an input of the finding's id, which users
    /// store to suppress the finding, so it must not change.
    pub kind: &'a str,
    /// The description of the first occurrence.
    pub message: String,
    /// The JSON Pointer to the first occurrence.
    pub first_pointer: String,
    /// The number of subschemas that have this violation.
    pub occurrence_count: usize,
}

#[derive(Default)]
struct Violations<'a>(Vec<Violation<'a>>);

/// Returns what `target` rejects, or may not support, in `schema`.
pub(super) fn find_violations(schema: &Value, target: Target) -> Vec<Violation<'_>> {
    let subschemas = list_subschemas(schema);
    // The list is in breadth-first order, so it starts with `schema` itself.
    let root = &subschemas[0];
    let mut violations = Violations::default();

    let is_composite = ["anyOf", "oneOf", "allOf"]
        .iter()
        .any(|keyword| schema.get(keyword).is_some());
    if is_composite && !target.is_gemini() && target != Target::VsCode {
        violations.record_rejection(
            root,
            "root",
            "the root cannot have `anyOf`, `oneOf` or `allOf`",
        );
    }

    let requires_items = !target.is_anthropic() && target != Target::GeminiCli;
    for subschema in &subschemas {
        if requires_items
            && has_type(subschema.schema, "array")
            && subschema.schema.get("items").is_none()
        {
            violations.record_rejection(subschema, "no items", "an array needs `items`");
        }
        if target.is_anthropic()
            && get_argument_name(subschema).is_some_and(|name| !is_valid_name(name, "_.-"))
        {
            let message = "a property's name must be 1 to 64 letters, digits, `_`, `.` and `-`";
            violations.record_rejection(subschema, "key", message);
        }
    }

    match target {
        Target::OpenAiStrict => violations.check_openai_strict(root, &subschemas),
        Target::AnthropicStrict => violations.check_anthropic_strict(root, &subschemas),
        Target::Gemini => violations.check_gemini(&subschemas),
        _ => {}
    }
    violations.0
}

impl<'a> Violations<'a> {
    /// Records the first violation of `kind`, and only counts the later ones.
    fn record_violation(
        &mut self,
        rule: &'static Rule,
        subschema: &Subschema<'_>,
        kind: &'a str,
        format_message: &dyn Fn() -> String,
    ) {
        if let Some(violation) = self.0.iter_mut().find(|violation| violation.kind == kind) {
            violation.occurrence_count += 1;
        } else if self.0.len() < MAX_VIOLATIONS {
            self.0.push(Violation {
                rule,
                kind,
                message: format_message(),
                first_pointer: subschema.pointer.clone(),
                occurrence_count: 1,
            });
        }
    }

    fn record_rejection(&mut self, subschema: &Subschema<'_>, kind: &'a str, message: &str) {
        self.record_violation(&SCHEMA_REJECTED, subschema, kind, &|| message.to_owned());
    }

    fn check_keywords(&mut self, subschema: &Subschema<'a>, is_rejected: impl Fn(&str) -> bool) {
        for (keyword, _) in subschema.schema.as_object().into_iter().flatten() {
            if is_rejected(keyword) {
                self.record_violation(&SCHEMA_REJECTED, subschema, keyword, &|| {
                    format!("`{keyword}` is not supported")
                });
            }
        }
    }

    fn check_format(&mut self, subschema: &Subschema<'_>, is_supported: impl Fn(&str) -> bool) {
        if let Some(format) = subschema.schema["format"].as_str()
            && !is_supported(format)
        {
            self.record_violation(&SCHEMA_REJECTED, subschema, "format", &|| {
                format!("the format `{format}` is not supported")
            });
        }
    }

    fn check_closed_object(&mut self, subschema: &Subschema<'_>) {
        let schema = subschema.schema;
        let is_object = has_type(schema, "object") || schema.get("properties").is_some();
        if is_object && schema["additionalProperties"] != false {
            self.record_rejection(
                subschema,
                "open",
                "every object needs `additionalProperties: false`",
            );
        }
    }

    /// `unit` names what is counted, and is also the violation's `kind`.
    fn check_limit(&mut self, subschema: &Subschema<'_>, unit: &'a str, count: usize, max: usize) {
        if count > max {
            self.record_violation(&SCHEMA_REJECTED, subschema, unit, &|| {
                format!("there are {count} {unit}, and {max} are allowed")
            });
        }
    }

    fn check_openai_strict(&mut self, root: &Subschema<'a>, subschemas: &[Subschema<'a>]) {
        let mut enum_value_count = 0;
        let mut character_count = 0;
        for subschema in subschemas {
            let schema = subschema.schema;
            self.check_keywords(subschema, |keyword| {
                OPENAI_REJECTED_KEYWORDS.contains(&keyword)
            });
            self.check_closed_object(subschema);
            if count_optional_properties(schema) > 0 {
                self.record_rejection(subschema, "optional", "every property must be required");
            }
            self.check_format(subschema, |format| OPENAI_FORMATS.contains(&format));

            let enum_values = get_array(schema, "enum");
            let enum_characters = enum_values.iter().map(count_characters).sum();
            if enum_values.len() > OPENAI_LARGE_ENUM_VALUES {
                let unit = "characters in one large enum";
                self.check_limit(
                    subschema,
                    unit,
                    enum_characters,
                    OPENAI_MAX_LARGE_ENUM_CHARACTERS,
                );
            }
            enum_value_count += enum_values.len();
            character_count += enum_characters
                + count_characters(&schema["const"])
                + subschema.name.map_or(0, str::len);
        }

        let property_count = subschemas.iter().filter_map(get_property_name).count();
        let depth = subschemas
            .iter()
            .map(|subschema| subschema.depth)
            .max()
            .unwrap_or(0);
        self.check_limit(root, "properties", property_count, OPENAI_MAX_PROPERTIES);
        self.check_limit(root, "levels", depth, OPENAI_MAX_DEPTH);
        self.check_limit(
            root,
            "enum values",
            enum_value_count,
            OPENAI_MAX_ENUM_VALUES,
        );
        self.check_limit(
            root,
            "characters in names and values",
            character_count,
            OPENAI_MAX_CHARACTERS,
        );
    }

    fn check_anthropic_strict(&mut self, root: &Subschema<'a>, subschemas: &[Subschema<'a>]) {
        let mut optional_count = 0;
        let mut union_count = 0;
        for subschema in subschemas {
            let schema = subschema.schema;
            let has_keyword = |keyword| schema.get(keyword).is_some();
            self.check_keywords(subschema, |keyword| {
                ANTHROPIC_REJECTED_KEYWORDS.contains(&keyword)
            });
            self.check_closed_object(subschema);
            if schema["minItems"].as_u64() > Some(1) {
                self.record_rejection(subschema, "minItems", "`minItems` must be 0 or 1");
            }
            if has_keyword("anyOf") && (has_keyword("type") || has_keyword("properties")) {
                self.record_rejection(
                    subschema,
                    "anyOf",
                    "`anyOf` cannot be combined with `type` or `properties`",
                );
            }
            if get_array(schema, "enum")
                .iter()
                .any(|value| value.is_object() || value.is_array())
            {
                self.record_rejection(
                    subschema,
                    "enum",
                    "an enum value cannot be an object or an array",
                );
            }
            if schema["$ref"]
                .as_str()
                .is_some_and(|reference| !reference.starts_with('#'))
            {
                self.record_rejection(
                    subschema,
                    "$ref",
                    "a `$ref` cannot point outside the schema",
                );
            }
            if schema["pattern"].as_str().is_some_and(uses_advanced_regex) {
                let message =
                    "a pattern cannot have look-around, back-references or word boundaries";
                self.record_rejection(subschema, "pattern", message);
            }
            self.check_format(subschema, |format| {
                // Anthropic supports the same formats as OpenAI, and also `uri`.
                format == "uri" || OPENAI_FORMATS.contains(&format)
            });

            optional_count += count_optional_properties(schema);
            union_count += usize::from(has_keyword("anyOf") || get_array(schema, "type").len() > 1);
        }

        if RawSchema::new(root.schema).is_recursive() {
            self.record_rejection(root, "recursion", "a schema cannot be recursive");
        }
        self.check_limit(
            root,
            "optional parameters",
            optional_count,
            ANTHROPIC_MAX_OPTIONAL_PROPERTIES,
        );
        self.check_limit(
            root,
            "parameters with a union type",
            union_count,
            ANTHROPIC_MAX_UNIONS,
        );
    }

    fn check_gemini(&mut self, subschemas: &[Subschema<'a>]) {
        let is_invalid_name = |name: &str| {
            !is_valid_name(name, "_")
                || name.starts_with(|character: char| character.is_ascii_digit())
        };
        for subschema in subschemas {
            let schema = subschema.schema;
            self.check_keywords(subschema, |keyword| {
                !GEMINI_SUPPORTED_KEYWORDS.contains(&keyword)
                    && !GEMINI_UNCERTAIN_KEYWORDS.contains(&keyword)
            });
            for keyword in GEMINI_UNCERTAIN_KEYWORDS {
                if schema.get(keyword).is_some() {
                    self.record_violation(&DEGRADED, subschema, keyword, &|| {
                        format!("`{keyword}` may not be supported")
                    });
                }
            }
            if schema["type"].is_array() {
                self.record_rejection(subschema, "type", "`type` cannot be an array");
            }
            if !get_array(schema, "enum").iter().all(Value::is_string) {
                self.record_rejection(subschema, "enum", "enum values must be strings");
            }
            if get_argument_name(subschema).is_some_and(is_invalid_name) {
                let message = "a property's name must be 1 to 64 letters, digits and `_`, \
                    and not start with a digit";
                self.record_rejection(subschema, "key", message);
            }
        }
    }
}

fn get_array<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema[keyword].as_array().map_or(&[], Vec::as_slice)
}

fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name || get_array(schema, "type").iter().any(|entry| entry == name)
}

fn count_characters(value: &Value) -> usize {
    value.as_str().map_or(0, |text| text.chars().count())
}

fn count_optional_properties(schema: &Value) -> usize {
    let required: HashSet<_> = get_array(schema, "required")
        .iter()
        .filter_map(Value::as_str)
        .collect();
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties
        .filter(|(name, _)| !required.contains(name.as_str()))
        .count()
}

fn get_property_name<'a>(subschema: &Subschema<'a>) -> Option<&'a str> {
    if subschema.keyword == "properties" {
        subschema.name
    } else {
        None
    }
}

/// Returns the name of a top-level property.
fn get_argument_name<'a>(subschema: &Subschema<'a>) -> Option<&'a str> {
    if subschema.depth == 1 {
        get_property_name(subschema)
    } else {
        None
    }
}

fn is_valid_name(name: &str, punctuation: &str) -> bool {
    (1..=MAX_PROPERTY_NAME_LENGTH).contains(&name.len())
        && has_only_name_characters(name, punctuation)
}

/// Returns whether `pattern` has look-around, a back-reference or a word boundary.
fn uses_advanced_regex(pattern: &str) -> bool {
    // An escaped backslash does not start an escape sequence.
    let pattern = pattern.replace(r"\\", "");
    let has_look_around = ["(?=", "(?!", "(?<=", "(?<!"]
        .iter()
        .any(|opening| pattern.contains(opening));
    let mut escapes = pattern.split('\\').skip(1);
    has_look_around
        || escapes.any(|escape| matches!(escape.chars().next(), Some('b' | 'B' | 'k' | '1'..='9')))
}
