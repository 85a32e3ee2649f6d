//! Grades any MCP server that wraps a program on how reliably it would detect that it is stale.
//!
//! Such a server is a *wrapper*, and it is *stale* when the installed program no longer matches its
//! tools. At grade 1, it states the program version that it was written for. At grade 2, its
//! results and errors expose staleness. At grade 3, it has a *health tool*, whose result (the
//! *report*) compares it with the installed program.
//!
//! A server's *catalog* is what it lists, including its tools. An error is *mapped* if the server
//! reports the program's rejection of an unknown option with `STALE_CODE` (`SCHEMA_STALE`). In the
//! report, `wrapper_schema_version` is the program version that the tools were written for, and
//! `not_compared` is the reason why a comparison was not possible.

use serde::Serialize;
use serde_json::Value;
use toolkeel_contract::{
    Catalog, Section,
    wrapper::{
        HEALTH_TOOL, RESULT_VERSION_KEY, STALE_CODE, find_pinned_version, parse_health_report,
    },
};

use crate::usage_error::{UsageError, UsageErrorKind};

/// Whether a server meets a criterion.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CriterionStatus {
    /// The server meets the criterion.
    Met,
    /// The server does not meet the criterion.
    Missing,
    /// No call was made that could show whether it does.
    Unobserved,
}

/// One requirement of a grade.
#[derive(Debug, Serialize)]
pub struct Criterion {
    /// The grade that requires the criterion.
    pub grade: usize,
    /// The criterion's public id.
    pub id: &'static str,
    /// Whether the server meets the criterion.
    pub status: CriterionStatus,
    /// What a server must have to meet the criterion.
    #[serde(rename = "needs")]
    pub requirement: &'static str,
}

/// A server's grade, with the criteria that explain it.
#[derive(Debug)]
pub struct Score {
    /// The highest grade up to which each grade has a met criterion and no missing one.
    pub grade: usize,
    /// All criteria, in the order of their grades.
    pub criteria: Vec<Criterion>,
}

impl CriterionStatus {
    fn from_met(is_met: bool) -> Self {
        if is_met { Self::Met } else { Self::Missing }
    }
}

impl Score {
    /// The highest grade.
    pub const MAX_GRADE: usize = 3;

    /// Grades a server. `health` is the result of its health tool, and `responses` has the results
    /// or errors of the other calls.
    pub fn new(catalog: &Catalog, health: Option<&Value>, responses: &[Value]) -> Self {
        let report = health.and_then(parse_health_report).unwrap_or_default();
        let result_version_status = check_result_versions(health, responses);
        let has_pinned_version = find_pinned_version(catalog).is_some()
            || !report["wrapper_schema_version"].is_null()
            || result_version_status == CriterionStatus::Met;
        // `false` is less than `true`, so the minimum is `true` only if every such error is mapped.
        let are_errors_mapped = responses.iter().filter_map(is_stale_error_mapped).min();

        let mut criteria = vec![
            Criterion {
                grade: 1,
                id: "pinned-version",
                status: CriterionStatus::from_met(has_pinned_version),
                requirement: "`cli_version` in each tool's annotations",
            },
            Criterion {
                grade: 2,
                id: "version-in-results",
                status: result_version_status,
                requirement: "`_meta.schema_cli_version` in every result",
            },
            Criterion {
                grade: 2,
                id: "stale-errors",
                status: are_errors_mapped
                    .map_or(CriterionStatus::Unobserved, CriterionStatus::from_met),
                requirement: "`SCHEMA_STALE` for an option that the program does not know",
            },
        ];
        criteria.extend(check_health_report(
            check_health_tool(catalog, health, &report),
            &report,
        ));

        let is_reached = |&grade: &usize| {
            let has_status = |status| {
                criteria
                    .iter()
                    .any(|criterion| criterion.grade == grade && criterion.status == status)
            };
            has_status(CriterionStatus::Met) && !has_status(CriterionStatus::Missing)
        };
        let grade = (1..=Self::MAX_GRADE).take_while(is_reached).count();
        Self { grade, criteria }
    }
}

/// A server may add the version only to results that come from the program, so a health result
/// without it shows nothing.
fn check_result_versions(health: Option<&Value>, responses: &[Value]) -> CriterionStatus {
    let has_version = |result: &Value| !result["_meta"][RESULT_VERSION_KEY].is_null();
    let mut results = responses
        .iter()
        .filter(|response| response["content"].is_array())
        .peekable();
    if results.peek().is_some() {
        CriterionStatus::from_met(results.all(has_version))
    } else if health.is_some_and(has_version) {
        CriterionStatus::Met
    } else {
        CriterionStatus::Unobserved
    }
}

/// Returns whether `response` reports a stale wrapper with `STALE_CODE`. Returns `None` unless it
/// has that code, or the program's error about an unknown option.
fn is_stale_error_mapped(response: &Value) -> Option<bool> {
    if response.to_string().contains(STALE_CODE) {
        return Some(true);
    }

    let blocks = response["content"].as_array().into_iter().flatten();
    let texts: Vec<_> = blocks
        .filter_map(|block| block["text"].as_str())
        .chain(response["message"].as_str())
        .collect();
    let text = texts.join("\n");
    // The program's name, its arguments and the stream of `text` are unknown, so `text` is searched
    // as both stdout and stderr of a failed run.
    let usage_error = UsageError::find_in_output("", &[], true, [&text, &text])?;
    (usage_error.kind == UsageErrorKind::UnknownOption).then_some(false)
}

fn check_health_tool(catalog: &Catalog, health: Option<&Value>, report: &Value) -> CriterionStatus {
    if !catalog.entries(Section::Tools).contains_key(HEALTH_TOOL) {
        CriterionStatus::Missing
    } else if health.is_none() {
        CriterionStatus::Unobserved
    } else {
        let keys = ["wrapper_schema_version", "cli_actual_version"];
        CriterionStatus::from_met(keys.iter().all(|key| !report[key].is_null()))
    }
}

/// Builds the criteria of grade 3. Without a working health tool, they all share its status.
fn check_health_report(health_status: CriterionStatus, report: &Value) -> [Criterion; 3] {
    let require_health_tool = |status| {
        if health_status == CriterionStatus::Met {
            status
        } else {
            health_status
        }
    };
    // These are the generated sources: `--help`, `--schema` and manual pages.
    let source_status = match report["schema_source"].as_str() {
        Some("help" | "schema" | "man") => CriterionStatus::Met,
        Some(_) => CriterionStatus::Missing,
        None => CriterionStatus::Unobserved,
    };

    // Servers choose their own keys, so any array such as `newFlags` or `flags_removed` counts.
    let is_flag_list = |(key, value): (&String, &Value)| {
        let key = key.to_lowercase();
        let names_change = ["added", "removed", "new", "missing"]
            .iter()
            .any(|word| key.contains(word));
        value.is_array() && key.contains("flag") && names_change
    };
    let comparison_status = if report.as_object().into_iter().flatten().any(is_flag_list) {
        CriterionStatus::Met
    } else if report["not_compared"].is_null() {
        CriterionStatus::Missing
    } else {
        CriterionStatus::Unobserved
    };

    [
        Criterion {
            grade: 3,
            id: "health-tool",
            status: health_status,
            requirement: "a `_wrapper_health` tool that returns `wrapper_schema_version` and \
                `cli_actual_version`",
        },
        Criterion {
            grade: 3,
            id: "generated-schema",
            status: require_health_tool(source_status),
            requirement: "a schema that is generated from the program, and `schema_source` in the \
                health report to say so",
        },
        Criterion {
            grade: 3,
            id: "flag-comparison",
            status: require_health_tool(comparison_status),
            requirement: "`flags_added` and `flags_removed` in the health report",
        },
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn criterion_keeps_its_public_json_form() {
        assert_eq!(
            json!(Score::new(&Catalog::default(), None, &[]).criteria[1]),
            json!({
                "grade": 2,
                "id": "version-in-results",
                "status": "unobserved",
                "needs": "`_meta.schema_cli_version` in every result",
            })
        );
    }

    #[test]
    fn unmapped_unknown_option_limits_the_grade_to_one() {
        let result = json!({"content": [], "_meta": {RESULT_VERSION_KEY: "1.0"}});
        let error = json!({"message": "unknown flag --by"});
        assert_eq!(
            Score::new(&Catalog::default(), None, std::slice::from_ref(&result)).grade,
            2
        );
        assert_eq!(
            Score::new(&Catalog::default(), None, &[result, error]).grade,
            1
        );
    }
}
