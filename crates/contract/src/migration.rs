//! Describes what a caller must change to move from a deprecated tool to its replacement.
//!
//! An *adapter* is a list of *steps*, such as moving an argument, that turn old calls into new
//! ones. A *witness* is a call to the old tool that demonstrates an incompatibility.

use serde_json::{Value, json};
use toolkeel_schema::{
    LenientValidator, SchemaMode, generate_sample,
    translate::{Path, Step, derive_steps, generate_example},
};

use crate::{
    ChangeClass, Finding, RuleCategory, Section, Subject,
    adapter::is_fully_declared,
    diff::{EntryVersion, compare_entries},
    rules::catalog::TOOL_REMOVED,
    tool::get_input_schema,
};

/// The contents of a migration guide for one tool.
pub struct Migration {
    /// The differences between the two tools that can affect a caller.
    pub incompatibilities: Vec<Finding>,
    /// Calls to the old tool, each with the equivalent call to the new tool if one can be derived.
    pub example_calls: Vec<(Value, Option<Value>)>,
}

impl Migration {
    /// Creates the migration for a tool that is removed without a replacement.
    pub fn without_replacement(tool: &str) -> Self {
        let removal = Finding {
            subject: Subject::Tool(tool.to_owned()),
            ..Finding::new(&TOOL_REMOVED, "the tool was removed")
        };
        Self {
            incompatibilities: vec![removal],
            example_calls: Vec::new(),
        }
    }

    /// Creates the migration from `old_tool` to `new_tool`.
    ///
    /// `steps` are the argument steps of an adapter. If there is none, they are derived from the
    /// schemas. `featured_argument` is an argument that at least one example must include.
    pub fn new(
        old_tool: &Value,
        new_tool: &Value,
        steps: Option<Vec<Step>>,
        featured_argument: Option<&Path>,
    ) -> Self {
        let old_schema = get_input_schema(old_tool);
        let new_schema = get_input_schema(new_tool);
        let incompatibilities = find_incompatibilities(old_tool, new_tool);
        let steps =
            steps.unwrap_or_else(|| derive_steps(old_schema, new_schema, SchemaMode::Request));
        let validator = LenientValidator::new(new_schema, SchemaMode::Request);

        let mut example_calls = Vec::new();
        for arguments in select_example_arguments(old_schema, featured_argument, &incompatibilities)
        {
            let mut translated = arguments.clone();
            for step in &steps {
                step.apply(&mut translated);
            }
            let old_call = json!({"name": old_tool["name"], "arguments": arguments});
            // The new call is shown only if it is valid and has no argument that the new tool does
            // not declare.
            let new_call = is_fully_declared(&validator, &translated)
                .then(|| json!({"name": new_tool["name"], "arguments": translated}));
            example_calls.push((old_call, new_call));
        }
        Self {
            incompatibilities,
            example_calls,
        }
    }
}

/// Returns the breaking and suspicious findings between two tools. Descriptions are ignored,
/// because those of two different tools are expected to differ.
///
/// A finding is *suspicious* if its effect on callers cannot be decided automatically.
fn find_incompatibilities(old_tool: &Value, new_tool: &Value) -> Vec<Finding> {
    let old = EntryVersion::without_policy(old_tool);
    let new = EntryVersion::without_policy(new_tool);
    // This excludes `execution` from the comparison. The field exists in only one generation of
    // MCP, and the generations of the two tools are not known here.
    let is_same_generation = false;
    let mut findings = compare_entries(Section::Tools, old, new, is_same_generation);

    findings.retain(|finding| match finding.class() {
        ChangeClass::Breaking => true,
        ChangeClass::Suspicious => finding.rule.category != RuleCategory::Description,
        _ => false,
    });
    for finding in &mut findings {
        finding.subject = Subject::Tool(old_tool["name"].as_str().unwrap_or("").to_owned());
    }
    findings
}

/// Returns distinct `arguments` objects for the old tool: one with `featured_argument`, and the
/// witness of each incompatibility. If there are none, it returns an arbitrary valid one.
fn select_example_arguments(
    old_schema: &Value,
    featured_argument: Option<&Path>,
    incompatibilities: &[Finding],
) -> Vec<Value> {
    let featured_example = featured_argument
        .and_then(|path| generate_example(old_schema, SchemaMode::Request, path, json!({})));
    let witnesses = incompatibilities
        .iter()
        .filter(|finding| finding.rule.category == RuleCategory::Request)
        .filter_map(|finding| finding.witness.clone());

    let mut examples = Vec::new();
    for example in featured_example.into_iter().chain(witnesses) {
        if !examples.contains(&example) {
            examples.push(example);
        }
    }
    if examples.is_empty() {
        examples.extend(generate_sample(old_schema, SchemaMode::Request));
    }
    examples
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn example_call_is_translated_through_a_renamed_argument() {
        let build_tool = |name: &str, argument: &str| {
            let properties = json!({argument: {"const": 7}});
            let schema =
                json!({"type": "object", "properties": properties, "required": [argument]});
            json!({"name": name, "inputSchema": schema})
        };
        let migration = Migration::new(
            &build_tool("get", "user_id"),
            &build_tool("fetch", "userId"),
            None,
            None,
        );

        let old_call = json!({"name": "get", "arguments": {"user_id": 7}});
        let new_call = json!({"name": "fetch", "arguments": {"userId": 7}});
        assert_eq!(migration.example_calls, [(old_call, Some(new_call))]);
    }
}
