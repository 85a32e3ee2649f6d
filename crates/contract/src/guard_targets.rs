//! Checks the *targets* of a tool's guards against its schemas. The targets are the arguments that
//! `bind` and `idempotency_arguments` name, and the result fields that `redact` names.
//!
//! A *guard* is a key of a tool's policy that restricts or deduplicates calls. `bind` lists the
//! arguments that the gateway fills in for the caller, `idempotency_arguments` those that identify
//! a duplicate call, and `redact` the result fields to remove. A misspelled target protects
//! nothing.

use std::collections::HashSet;

use serde_json::{Map, Value};
use toolkeel_schema::{
    escape_pointer,
    raw::{RawSchema, list_subschemas},
    translate::{Path, declares_path},
    words::split_words,
};

use crate::{
    Finding, PolicyKey, SecurityCategory, Subject, ToolPolicy, rules::references::FACT_UNMATCHED,
    tool::get_input_schema,
};

/// A name of at least this length may differ by two edits from its misspelling, and a shorter name
/// by one.
const MIN_LENGTH_FOR_TWO_EDITS: usize = 8;

/// Returns whether `written` is `name` with different case or separators, or with a typo.
pub(crate) fn is_misspelling(written: &str, name: &str) -> bool {
    let written = split_words(written).concat();
    let name = split_words(name).concat();
    let max_distance = if written.len().min(name.len()) < MIN_LENGTH_FOR_TWO_EDITS {
        1
    } else {
        2
    };
    strsim::osa_distance(&written, &name) <= max_distance
}

/// Returns whether an output schema declares the field of a `redact` pointer. As in a redaction,
/// the pointer may omit the `*` of a list, and the `result` key under which SDKs wrap a value.
pub fn declares_field(schema: &Value, pointer: &Path) -> bool {
    let schema = RawSchema::new(schema);
    declares_field_below(&schema, "", pointer) || declares_field_below(&schema, "/result", pointer)
}

/// Follows `pointer` from `root` key by key, tracking every declared path that it can denote.
fn declares_field_below(schema: &RawSchema<'_>, root: &str, pointer: &Path) -> bool {
    let has_wildcard = pointer.keys().iter().any(|key| key == "*");
    let mut prefixes = vec![root.to_owned()];
    for key in pointer.keys() {
        let is_declared = |path: &String| {
            let is_declared_exactly = key != "*" && !schema.find_at_path(path).is_empty();
            is_declared_exactly || (has_wildcard && !schema.find_matching_path(path).is_empty())
        };
        // A number is either the name of a property or the index of an item.
        let literal = escape_pointer(key);
        let segment = if key.parse::<usize>().is_ok() {
            "*"
        } else {
            &literal
        };

        // In a schema path, `*` is any array item or map key. The third candidate covers a pointer
        // that omits the `*` of a list.
        let candidates = prefixes.iter().flat_map(|prefix| {
            [
                format!("{prefix}/{literal}"),
                format!("{prefix}/{segment}"),
                format!("{prefix}/*/{segment}"),
            ]
        });
        prefixes = candidates.filter(is_declared).collect();
        prefixes.sort();
        prefixes.dedup();
    }
    !prefixes.is_empty()
}

/// An argument that a guard names.
struct GuardedArgument<'a> {
    key: PolicyKey,
    /// The argument as the policy spells it.
    item: &'a str,
    path: Path,
}

/// Iterates over the arguments that `policy` names and `tool` does not declare.
fn list_undeclared_arguments<'a>(
    policy: &'a ToolPolicy,
    tool: &Value,
) -> impl Iterator<Item = GuardedArgument<'a>> {
    let key_arguments = policy.idempotency_arguments().map(|item| GuardedArgument {
        key: PolicyKey::IdempotencyArguments,
        item,
        path: ToolPolicy::parse_key_argument(item),
    });
    let bound_arguments = policy.bindings().map(|(item, _)| GuardedArgument {
        key: PolicyKey::Bind,
        item,
        path: Path::default().child(item),
    });
    key_arguments
        .chain(bound_arguments)
        .filter(|argument| !declares_path(get_input_schema(tool), &argument.path))
}

/// Counts the `redact` pointers of `policy` whose fields `tool` declares.
fn count_declared_redactions(policy: &ToolPolicy, tool: &Value) -> usize {
    let is_declared = |pointer: &&str| declares_field(&tool["outputSchema"], &Path::new(pointer));
    policy.redactions().filter(is_declared).count()
}

/// Counts the arguments and result fields that `policy` names and `tool` does not declare.
pub(crate) fn count_undeclared_targets(policy: &ToolPolicy, tool: &Value) -> usize {
    let field_count = policy.redactions().count() - count_declared_redactions(policy, tool);
    list_undeclared_arguments(policy, tool).count() + field_count
}

/// Returns whether an object with `additionalProperties: false` rules out the field at `pointer`.
fn is_field_forbidden(schema: &Value, pointer: &Path) -> bool {
    let schema = RawSchema::new(schema);
    let mut parent = Path::default();
    for key in pointer.keys() {
        let child = parent.child(key);
        let is_closed = schema
            .find_at_path(&parent.to_string())
            .iter()
            .any(|object| object["additionalProperties"] == false);
        if is_closed && key != "*" && schema.find_at_path(&child.to_string()).is_empty() {
            return true;
        }
        parent = child;
    }
    false
}

/// Returns whether the schema declares an unredacted field that `pointer` may be meant for, with a
/// misspelled name or a wrong parent.
fn has_similar_field(schema: &Value, pointer: &Path, policy: &ToolPolicy) -> bool {
    let is_redacted = |name: &str| {
        let mut pointers = policy.redactions().map(Path::new);
        pointers.any(|other| other.last() == name && declares_field(schema, &other))
    };
    list_field_names(schema)
        .into_iter()
        .any(|name| is_misspelling(pointer.last(), name) && !is_redacted(name))
}

/// Returns the names of the properties that the schema declares at any depth.
fn list_field_names(schema: &Value) -> HashSet<&String> {
    list_subschemas(schema)
        .into_iter()
        .filter_map(|subschema| subschema.schema["properties"].as_object())
        .flat_map(Map::keys)
        .collect()
}

/// Returns whether an old tool may return a field that its successor has renamed and redacts: it
/// has fewer redacted fields than the successor, and a field name that the successor does not have.
pub(crate) fn may_expose_redacted_field(
    old_tool: &Value,
    old_policy: &ToolPolicy,
    new_tool: &Value,
    new_policy: &ToolPolicy,
) -> bool {
    if count_declared_redactions(old_policy, old_tool)
        >= count_declared_redactions(new_policy, new_tool)
    {
        return false;
    }
    let old_names = list_field_names(&old_tool["outputSchema"]);
    !old_names.is_subset(&list_field_names(&new_tool["outputSchema"]))
}

/// Reports each argument and result field that `policy` names and the tool `name` does not have.
///
/// An open output schema may omit a field that results contain. So an undeclared field is reported
/// only if the schema forbids it, if the schema has a similar one, or if `was_declared` finds it in
/// an earlier revision.
///
/// A schema is *open* if it allows undeclared properties, and a *revision* is an approved version
/// of the server's catalog.
pub fn check_targets(
    name: &str,
    tool: &Value,
    policy: &ToolPolicy,
    was_declared: &dyn Fn(&Path) -> bool,
) -> Vec<Finding> {
    let build_finding = |key: PolicyKey, item: &str, schema_key: &str, category| Finding {
        subject: Subject::Tool(name.to_owned()),
        path: format!("/{key}/{}", escape_pointer(item)),
        security_category: Some(category),
        ..Finding::new(
            &FACT_UNMATCHED,
            format!("`{key}` has `{item}`, which is not in `{schema_key}`"),
        )
    };
    let mut findings = Vec::new();

    let output_schema = &tool["outputSchema"];
    for item in policy.redactions() {
        let pointer = Path::new(item);
        if declares_field(output_schema, &pointer) {
            continue;
        }
        if is_field_forbidden(output_schema, &pointer)
            || has_similar_field(output_schema, &pointer, policy)
            || was_declared(&pointer)
        {
            findings.push(build_finding(
                PolicyKey::Redact,
                item,
                "outputSchema",
                SecurityCategory::Redaction,
            ));
        }
    }

    for GuardedArgument { key, item, .. } in list_undeclared_arguments(policy, tool) {
        let category = if key == PolicyKey::Bind {
            SecurityCategory::Identity
        } else {
            SecurityCategory::Effects
        };
        findings.push(build_finding(key, item, "inputSchema", category));
    }
    findings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check_policy(policy: &Value) -> Vec<Finding> {
        let contact =
            json!({"type": "object", "properties": {"email": {"type": "string"}, "name": {}}});
        let properties = json!({"ssn": {}, "contacts": {"type": "array", "items": contact}});
        let output_schema = json!({"type": "object", "properties": properties});
        let tool = json!({"inputSchema": {}, "outputSchema": output_schema});
        let policy = ToolPolicy::parse(policy.as_object().unwrap()).unwrap();
        check_targets("get", &tool, &policy, &|_| false)
    }

    #[test]
    fn check_targets_accepts_every_notation_for_list_items() {
        let pointers = [
            "/contacts/*/email",
            "/contacts/email",
            "/contacts/0/email",
            "/*/*/email",
            "/ssn",
        ];
        let findings = check_policy(&json!({"redact": pointers}));
        assert!(findings.is_empty(), "{findings:?}");
    }

    #[test]
    fn check_targets_reports_a_misspelled_or_misplaced_pointer_in_an_open_schema() {
        for pointer in [
            "/snn",
            "/SSN",
            "/contacts/*/emial",
            "/email",
            "/contact/*/email",
        ] {
            assert_eq!(
                check_policy(&json!({"redact": [pointer]})).len(),
                1,
                "{pointer}"
            );
        }
    }

    #[test]
    fn check_targets_accepts_an_unrelated_undeclared_field_in_an_open_schema() {
        assert!(check_policy(&json!({"redact": ["/internal_notes"]})).is_empty());
    }

    #[test]
    fn check_targets_reports_an_undeclared_bound_argument() {
        let findings = check_policy(&json!({"bind": {"org": "tenant"}}));
        assert_eq!(findings[0].path, "/bind/org");
        assert_eq!(
            findings[0].security_category,
            Some(SecurityCategory::Identity)
        );
    }
}
