//! Renders the documentation of the rules, for `toolkeel explain` and for the manual.
//!
//! A *rule* is one kind of finding. A *change rule* compares two versions of a server, and has a
//! *class* such as `breaking`. A *lint* checks one version, and has a *severity*. A *family* is the
//! rules under one heading of the manual.

use std::fmt::Write;

use serde_json::json;
use toolkeel_contract::{
    Severity,
    rules::{FAMILIES, Rule, all_rules},
};
use toolkeel_lint::evaluate_example;

use crate::{FailureThreshold, Report, escape::escape_line};

const RULES_PAGE_INTRODUCTION: &str = "\
# Rules

Every finding comes from one of these rules. `toolkeel explain RULE` adds an example.
[findings.md](findings.md) defines the classes of changes, and [lint.md](lint.md) the severities \
of lints.
The rules for a tool's arguments also apply to a prompt's arguments.

This page is generated: `toolkeel explain --format markdown > docs/reference/rules.md`.
";

/// Returns the severity of a lint, or the class of a change rule.
fn get_level_name(rule: &Rule) -> &'static str {
    rule.severity.map_or(rule.class.name(), Severity::name)
}

/// Returns the rule's summary and explanation, its example, and the report for that example.
pub fn explain_rule(rule: &Rule) -> String {
    let Rule {
        id,
        summary,
        explanation,
        ..
    } = rule;
    let level = get_level_name(rule);
    let category = rule.category.name();
    let mut text = format!("{id} ({level}, {category})\n\n{summary}\n{explanation}\n\nExample\n");

    // An example holds the inputs that trigger the rule. `evaluate_example` runs the real checks on
    // them, so the report below is what a user would see.
    let example = rule.parse_example();
    for (key, value) in json!(example).as_object().into_iter().flatten() {
        let value = value
            .as_str()
            .map_or_else(|| value.to_string(), String::from);
        let _ = writeln!(text, "  {key}: {}", escape_line(&value));
    }

    // The threshold is the rule's own level, so that the example's finding fails it.
    let threshold = rule.severity.map_or(
        FailureThreshold::Changes(rule.class),
        FailureThreshold::Lint,
    );
    let report = Report {
        findings: evaluate_example(&example),
        ..Report::new(threshold)
    };
    format!("{text}\n{report}")
}

/// Returns a line for each rule, with its id, level and summary in aligned columns. The level
/// column has the width of the longest names, `compatible` and `suspicious`.
pub fn format_rule_list() -> String {
    let id_width = all_rules().map(|rule| rule.id.len()).max().unwrap_or(0);
    all_rules()
        .map(|rule| {
            format!(
                "{:id_width$}  {:10}  {}\n",
                rule.id,
                get_level_name(rule),
                rule.summary
            )
        })
        .collect()
}

/// Returns the manual's Markdown page of rules, with a table for each family.
pub fn format_rules_page() -> String {
    let mut page = RULES_PAGE_INTRODUCTION.to_owned();
    for (heading, rules) in FAMILIES {
        let is_lint_family = rules.first().is_some_and(|rule| rule.is_lint());
        let columns = if is_lint_family {
            "Severity | What is found"
        } else {
            "Class | What changed"
        };
        let _ = writeln!(page, "\n## {heading}\n");
        let _ = writeln!(
            page,
            "| Rule | {columns} | Why it matters |\n|---|---|---|---|"
        );

        for rule in rules {
            let Rule {
                id,
                summary,
                explanation,
                ..
            } = rule;
            let level = get_level_name(rule);
            let _ = writeln!(page, "| `{id}` | {level} | {summary} | {explanation} |");
        }
    }
    page
}
