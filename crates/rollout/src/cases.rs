//! The case file, `toolkeel.cases.toml`, which has the tool calls that `toolkeel replay` sends to
//! a server's deployed release and to its next release, the *candidate*.
//!
//! A *case* is one such call, and a *consumer* is the named caller that makes it. A *dry-run
//! switch* is a boolean argument that tells a tool to report what it would do, without doing it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolkeel_schema::words::is_same_name;

use crate::{Expectation, HumanDuration};

const EXPLICIT_DRY_RUN_NAMES: [&str; 2] = ["dry_run", "validate_only"];
/// Names that can also request a real effect, such as a preview deployment.
const AMBIGUOUS_DRY_RUN_NAMES: [&str; 2] = ["preview", "simulate"];

/// The contents of a case file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CaseFile {
    /// The calls to replay.
    pub cases: Vec<Case>,
    /// The identities under which cases can run, by name.
    pub consumers: BTreeMap<String, CaseConsumer>,
    /// The probes, by name.
    pub probes: BTreeMap<String, Probe>,
    /// The expired credentials that replace the servers' own, to test how each release rejects
    /// them.
    #[serde(rename = "expired")]
    pub expired_credentials: Option<Credentials>,
}

/// Where a case comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CaseSource {
    /// The user wrote the case in the case file.
    #[default]
    #[serde(rename = "written")]
    Manual,
    /// The gateway recorded the case from real traffic.
    Recorded,
    /// The case was generated from the tool's input schema.
    Generated,
}

/// One tool call to replay.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    /// The name under which reports show the case.
    pub name: Option<String>,
    /// The name of the tool to call.
    pub tool: String,
    /// The arguments of the call.
    pub arguments: Map<String, Value>,
    /// The name of the consumer that makes the call.
    pub consumer: Option<String>,
    /// The delay after which the call is cancelled.
    pub cancel_after: Option<HumanDuration>,
    /// The assertions on the result.
    pub expect: Expectation,
    /// Where the case comes from. The file does not store this.
    #[serde(skip)]
    pub source: CaseSource,
}

/// The identity under which a case runs.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct CaseConsumer {
    /// The consumer's tenant.
    pub tenant: Option<String>,
    /// The consumer's attributes. They supply the arguments that are hidden from the model (*bound
    /// arguments*), and the result fields that identify the caller must match them.
    pub attributes: BTreeMap<String, String>,
    /// The consumer's permissions, which tools can require. `None` grants every scope.
    pub scopes: Option<Vec<String>>,
}

/// A read-only tool call or a command that reports a server's state. It runs before and after a
/// case, and the difference between its two outputs is the side effect of the case.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Probe {
    /// The tool to call. A probe has either this or `command`.
    pub tool: Option<String>,
    /// The arguments for `tool`.
    pub arguments: Map<String, Value>,
    /// The program to run, and its arguments.
    pub command: Vec<String>,
    /// The command for the candidate, if the candidate keeps its state elsewhere.
    pub candidate_command: Vec<String>,
}

/// The credentials with which a server is started or contacted.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Credentials {
    /// The environment variables of a stdio server.
    pub env: BTreeMap<String, String>,
    /// The request headers for an HTTP server.
    pub headers: BTreeMap<String, String>,
}

/// Returns whether an argument called `name` can only mean that the call has no effect.
pub fn is_explicit_dry_run_switch(name: &str) -> bool {
    EXPLICIT_DRY_RUN_NAMES
        .iter()
        .any(|switch| is_same_name(switch, name))
}

/// Returns whether an argument called `name` usually means that the call has no effect.
pub fn is_dry_run_switch(name: &str) -> bool {
    is_explicit_dry_run_switch(name)
        || AMBIGUOUS_DRY_RUN_NAMES
            .iter()
            .any(|switch| is_same_name(switch, name))
}

impl CaseConsumer {
    /// Returns the attributes, with the tenant added under the key `tenant`.
    pub fn all_attributes(&self) -> BTreeMap<String, String> {
        let mut attributes = self.attributes.clone();
        if let Some(tenant) = &self.tenant {
            attributes.insert("tenant".to_owned(), tenant.clone());
        }
        attributes
    }
}

impl Case {
    /// Returns whether `arguments` set a dry-run switch to `true`.
    pub fn is_dry_run(arguments: &Map<String, Value>) -> bool {
        arguments
            .iter()
            .any(|(name, value)| *value == true && is_dry_run_switch(name))
    }
}

impl CaseFile {
    /// Checks the constraints that deserialization does not, and describes the first violation.
    pub fn validate(&self) -> Result<(), String> {
        for (number, case) in (1..).zip(&self.cases) {
            if case.tool.is_empty() {
                return Err(format!("case {number} has no `tool`"));
            }
            case.expect
                .validate()
                .map_err(|message| format!("case {number}: {message}"))?;
        }

        for (name, probe) in &self.probes {
            let has_command = !probe.command.is_empty();
            if probe.tool.is_some() == has_command {
                return Err(format!(
                    "the probe `{name}` needs either a `tool` or a `command`"
                ));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse_file(document: Value) -> CaseFile {
        serde_json::from_value(document).unwrap()
    }

    #[test]
    fn case_source_keeps_its_public_names() {
        assert_eq!(
            json!([
                CaseSource::Manual,
                CaseSource::Recorded,
                CaseSource::Generated
            ]),
            json!(["written", "recorded", "generated"])
        );
    }

    #[test]
    fn consumer_keeps_its_stored_form() {
        let stored = r#"{"tenant":"acme","attributes":{"region":"eu"},"scopes":["read"]}"#;
        let consumer: CaseConsumer = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&consumer).unwrap(), stored);
    }

    #[test]
    fn expired_credentials_are_read_from_the_expired_key() {
        let file = parse_file(json!({"expired": {"env": {"TOKEN": "old"}}}));
        assert_eq!(file.expired_credentials.unwrap().env["TOKEN"], "old");
    }

    #[test]
    fn tenant_overrides_an_attribute_of_the_same_name() {
        let consumer = CaseConsumer {
            tenant: Some("acme".to_owned()),
            attributes: BTreeMap::from([("tenant".to_owned(), "other".to_owned())]),
            scopes: None,
        };
        assert_eq!(consumer.all_attributes()["tenant"], "acme");
    }

    #[test]
    fn preview_is_a_dry_run_switch_but_not_an_explicit_one() {
        assert!(is_dry_run_switch("preview"));
        assert!(!is_explicit_dry_run_switch("preview"));
    }

    #[test]
    fn call_is_a_dry_run_only_when_the_switch_is_true() {
        assert!(Case::is_dry_run(
            json!({"dryRun": true}).as_object().unwrap()
        ));
        assert!(!Case::is_dry_run(
            json!({"dryRun": false}).as_object().unwrap()
        ));
    }

    #[test]
    fn case_without_tool_is_rejected() {
        let file = parse_file(json!({"cases": [{"tool": "search"}, {}]}));
        assert_eq!(file.validate().unwrap_err(), "case 2 has no `tool`");
    }

    #[test]
    fn probe_needs_exactly_one_of_tool_and_command() {
        let is_valid = |probe| {
            parse_file(json!({"probes": {"state": probe}}))
                .validate()
                .is_ok()
        };
        assert!(is_valid(json!({"tool": "list"})));
        assert!(is_valid(json!({"command": ["cat"]})));
        assert!(!is_valid(json!({})));
        assert!(!is_valid(json!({"tool": "list", "command": ["cat"]})));
    }
}
