//! `toolkeel explain`: describes one rule, or lists them all.
//!
//! A *rule* is one kind of change or problem that toolkeel reports. Its *class* is its effect on
//! compatibility, such as breaking. Only a lint, which checks a single catalog, has a *severity*.

use clap::Args;
use serde::Serialize;
use toolkeel_contract::{
    find_closest_name,
    rules::{Example, Rule, all_rules},
};
use toolkeel_report::{explain_rule, format_rule_list, format_rules_page};

use crate::{
    arguments::PageFormat,
    console::{Console, JSON_FORMAT_VERSION},
    error::Error,
    exit_status::ExitStatus,
};

/// The arguments of `toolkeel explain`.
#[derive(Args)]
pub struct Arguments {
    /// A rule's id, as a finding shows it [default: list all rules]
    rule: Option<String>,
    /// The output format. `markdown` gives the reference page of all rules
    #[arg(long, value_enum, default_value_t)]
    format: PageFormat,
}

#[derive(Serialize)]
struct RuleListDocument {
    format: u8,
    rules: Vec<RuleDocument>,
}

#[derive(Serialize)]
struct RuleDocument {
    format: u8,
    rule: &'static str,
    class: &'static str,
    severity: Option<&'static str>,
    #[serde(rename = "aspect")]
    category: &'static str,
    summary: &'static str,
    explanation: &'static str,
    example: Example,
}

impl From<&'static Rule> for RuleDocument {
    fn from(rule: &'static Rule) -> Self {
        Self {
            format: JSON_FORMAT_VERSION,
            rule: rule.id,
            class: rule.class.name(),
            severity: rule.severity.map(|severity| severity.name()),
            category: rule.category.name(),
            summary: rule.summary,
            explanation: rule.explanation,
            example: rule.parse_example(),
        }
    }
}

/// Prints the rule, or all rules.
pub fn run(arguments: &Arguments, console: &Console) -> Result<ExitStatus, Error> {
    let rule = arguments.rule.as_deref().map(find_rule).transpose()?;
    match (rule, arguments.format) {
        (_, PageFormat::Markdown) => console.print_text(&format_rules_page())?,
        (Some(rule), PageFormat::Text) => console.print_text(&explain_rule(rule))?,
        (None, PageFormat::Text) => console.print_text(&format_rule_list())?,
        (Some(rule), PageFormat::Json) => console.print_json(&RuleDocument::from(rule))?,
        (None, PageFormat::Json) => console.print_json(&RuleListDocument {
            format: JSON_FORMAT_VERSION,
            rules: all_rules().map(RuleDocument::from).collect(),
        })?,
    }
    Ok(ExitStatus::Passed)
}

fn find_rule(id: &str) -> Result<&'static Rule, Error> {
    all_rules()
        .find(|rule| rule.id == id)
        .ok_or_else(|| Error::UnknownRule {
            id: id.to_owned(),
            closest_id: find_closest_name(id, all_rules().map(|rule| rule.id)),
        })
}
