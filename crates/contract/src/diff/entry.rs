//! Compares two versions of one tool, prompt or resource template, field by field.
//!
//! Each of these is an *entry* of a server's catalog, and each difference becomes a *finding*. A
//! tool's *policy* holds what JSON Schema cannot express, such as scopes. Its *hints* are the MCP
//! annotations on side effects, such as `readOnlyHint`.

use serde_json::Value;
use toolkeel_schema::{Digest, SchemaMode};

use super::{
    hints::{compare_hints, compare_task_support},
    metadata::compare_other_fields,
    policy::{compare_policies, compare_tool_meta},
    schemas::compare_schemas,
    security::classify_text_change,
    text::classify_annotation_change,
};
use crate::{
    Finding, Section, ToolPolicy,
    lifecycle::find_server_deprecation,
    message::describe_change,
    rules::{
        catalog::TEMPLATE_TYPE_CHANGED,
        description::TOOL_DEPRECATED,
        response::{OUTPUT_SCHEMA_ADDED, OUTPUT_SCHEMA_REMOVED},
    },
    tool::{HINT_KEYS, build_prompt_schema, get_field, get_input_schema},
};

/// One version of a catalog entry.
#[derive(Clone, Copy)]
pub(crate) struct EntryVersion<'a> {
    /// The entry as the server lists it.
    pub definition: &'a Value,
    /// The policy that the project declares for it.
    pub declared_policy: Option<&'a ToolPolicy>,
}

impl<'a> EntryVersion<'a> {
    /// Creates a version that has no declared policy.
    pub fn without_policy(definition: &'a Value) -> Self {
        Self {
            definition,
            declared_policy: None,
        }
    }
}

/// Returns the differences between two versions of an entry. The caller sets their subject.
///
/// `execution` is compared only if `is_same_generation`, which means that both versions come from
/// the same generation of MCP. The versions from 2026-07-28 do not have that field.
pub(crate) fn compare_entries(
    section: Section,
    old_version: EntryVersion<'_>,
    new_version: EntryVersion<'_>,
    is_same_generation: bool,
) -> Vec<Finding> {
    let old = old_version.definition;
    let new = new_version.definition;
    let mut findings = Vec::from_iter(compare_descriptions(section, old, new));

    // Each arm returns the keys that it has handled, so that they are not reported again as
    // metadata below.
    let compared_keys: &[&str] = match section {
        Section::Tools => {
            findings.extend(compare_tool_titles(old, new));
            findings.extend(compare_schemas(
                get_input_schema(old),
                get_input_schema(new),
                SchemaMode::Request,
            ));
            findings.extend(compare_output_schemas(old, new));
            findings.extend(compare_tool_annotations(old, new));
            if is_same_generation {
                findings.extend(compare_execution(old, new));
            }

            let old_policy = old_version.declared_policy;
            let new_policy = new_version.declared_policy;
            findings.extend(compare_policies(old, old_policy, new, new_policy));
            // A server can publish a policy in `_meta`. This compares the rest of `_meta`.
            findings.extend(compare_tool_meta(old, old_policy, new, new_policy));
            &["name", "inputSchema", "outputSchema", "_meta"]
        }
        Section::Prompts => {
            findings.extend(compare_text_field("title", old, new));
            // A prompt's arguments are converted to a schema, so that the rules for tool arguments
            // apply to them.
            let old_schema = build_prompt_schema(old);
            let new_schema = build_prompt_schema(new);
            findings.extend(compare_schemas(
                &old_schema,
                &new_schema,
                SchemaMode::Request,
            ));
            &["name"]
        }
        Section::ResourceTemplates => {
            findings.extend(compare_text_field("title", old, new));
            if let Some(finding) = compare_mime_types(old, new) {
                findings.push(finding);
                &["uriTemplate", "mimeType"]
            } else {
                &["uriTemplate"]
            }
        }
    };

    // A field of the wrong type was not interpreted above, so it is compared as metadata.
    let is_compared = |key: &str| match (section, key) {
        (_, "description" | "title") => true,
        (Section::Tools, "annotations" | "execution") => {
            has_expected_type(old, new, key, Value::is_object)
        }
        (Section::Prompts, "arguments") => has_expected_type(old, new, key, Value::is_array),
        _ => compared_keys.contains(&key),
    };
    findings.extend(compare_other_fields(old, new, "", &is_compared));
    findings
}

/// Returns whether the field `key` is absent or satisfies `is_expected`, in both objects.
fn has_expected_type(old: &Value, new: &Value, key: &str, is_expected: fn(&Value) -> bool) -> bool {
    get_field(old, key).is_none_or(is_expected) && get_field(new, key).is_none_or(is_expected)
}

/// Compares the descriptions. If a tool has become deprecated, that is reported instead.
fn compare_descriptions(section: Section, old: &Value, new: &Value) -> Option<Finding> {
    let text_change = compare_text_field("description", old, new);
    let is_newly_deprecated = section == Section::Tools
        && find_server_deprecation(new).is_some()
        && find_server_deprecation(old).is_none();
    if !is_newly_deprecated {
        return text_change;
    }

    let finding = Finding {
        security_category: text_change.and_then(|finding| finding.security_category),
        ..Finding::new(
            &TOOL_DEPRECATED,
            "the server says that the tool is deprecated",
        )
    };
    Some(finding.with_values(get_field(old, "description"), get_field(new, "description")))
}

/// Compares the titles of a tool by precedence. Clients show `title`, or else `annotations.title`,
/// so moving a title between the two fields is not a change.
fn compare_tool_titles(old: &Value, new: &Value) -> impl Iterator<Item = Finding> {
    let [old_primary, old_secondary] = list_titles(old);
    let [new_primary, new_secondary] = list_titles(new);
    compare_text("title", old_primary, new_primary)
        .into_iter()
        .chain(compare_text("title", old_secondary, new_secondary))
}

/// Returns the title that clients show, and the other title if it is different.
fn list_titles(tool: &Value) -> [Option<&Value>; 2] {
    let title = get_field(tool, "title");
    let annotation_title = get_field(&tool["annotations"], "title");
    if title.is_none() || title == annotation_title {
        [annotation_title, None]
    } else {
        [title, annotation_title]
    }
}

fn compare_output_schemas(old: &Value, new: &Value) -> Vec<Finding> {
    match (
        get_field(old, "outputSchema"),
        get_field(new, "outputSchema"),
    ) {
        (Some(old), Some(new)) => compare_schemas(old, new, SchemaMode::Response),
        (Some(_), None) => vec![Finding::new(
            &OUTPUT_SCHEMA_REMOVED,
            "the output schema was removed",
        )],
        (None, Some(schema)) => vec![Finding {
            // This is an input of the finding's id, so each added schema gives a distinct id.
            context_digest: Some(Digest::from_json(schema)),
            ..Finding::new(&OUTPUT_SCHEMA_ADDED, "the output schema is new")
        }],
        (None, None) => Vec::new(),
    }
}

/// Compares the hints, and then the fields of `annotations` that are neither a hint nor the title.
fn compare_tool_annotations(old_tool: &Value, new_tool: &Value) -> Vec<Finding> {
    let old = &old_tool["annotations"];
    let new = &new_tool["annotations"];
    let is_compared = |key: &str| {
        let is_hint =
            HINT_KEYS.contains(&key) && has_expected_type(old, new, key, Value::is_boolean);
        is_hint || key == "title"
    };

    let mut findings = compare_hints(old_tool, new_tool);
    findings.extend(compare_other_fields(old, new, "annotations.", &is_compared));
    findings
}

/// Compares `taskSupport`, and then the other fields of `execution`.
fn compare_execution(old_tool: &Value, new_tool: &Value) -> Vec<Finding> {
    let old = &old_tool["execution"];
    let new = &new_tool["execution"];
    let is_compared =
        |key: &str| key == "taskSupport" && has_expected_type(old, new, key, Value::is_string);

    let mut findings = Vec::from_iter(compare_task_support(old_tool, new_tool));
    findings.extend(compare_other_fields(old, new, "execution.", &is_compared));
    findings
}

/// Compares the MIME types of two resource templates. A type that is added or removed is not
/// reported here, but as metadata.
fn compare_mime_types(old_template: &Value, new_template: &Value) -> Option<Finding> {
    let old = get_field(old_template, "mimeType")?;
    let new = get_field(new_template, "mimeType")?;
    if old == new {
        return None;
    }

    let message = describe_change("the MIME type", Some(old), Some(new));
    Some(Finding::new(&TEMPLATE_TYPE_CHANGED, message).with_values(Some(old), Some(new)))
}

fn compare_text_field(key: &str, old_entry: &Value, new_entry: &Value) -> Option<Finding> {
    compare_text(key, get_field(old_entry, key), get_field(new_entry, key))
}

/// Compares two values of the description or title `key`. An empty string counts as absent.
fn compare_text(key: &str, old: Option<&Value>, new: Option<&Value>) -> Option<Finding> {
    let old = old.filter(|&text| text != "");
    let new = new.filter(|&text| text != "");
    if old == new {
        return None;
    }

    let finding = classify_annotation_change(key, "", old, new);
    Some(Finding {
        // This flags the finding for security review if a limit that the text states has changed.
        security_category: classify_text_change(&finding),
        ..finding
    })
}
