//! Converts between a [`Deprecation`] and its `[[servers.NAME.deprecations]]` table.
//!
//! A *deprecation* announces the removal of its *target*: a tool, an argument, or a revision (an
//! approved version of the server's catalog). The target may be removed from the date `until`, once
//! it has had at most `threshold` calls within `window`. `retired` is the date of the removal, and
//! `override` is the user's reason for removing it although those conditions were not met.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use toolkeel_contract::{Deprecation, DeprecationTarget};

use super::values::{parse_date, parse_digest, parse_timestamp};

const SECONDS_PER_DAY: u64 = 86_400;

/// A deprecation table before validation.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct DeprecationTable {
    tool: Option<String>,
    argument: Option<String>,
    revision: Option<String>,
    #[serde(rename = "use")]
    replacement: Option<String>,
    announced: Option<toml::Value>,
    until: Option<toml::Value>,
    window: Option<String>,
    threshold: u64,
    retired: Option<toml::Value>,
    #[serde(rename = "override")]
    override_reason: Option<String>,
}

impl DeprecationTable {
    /// Validates the table. The error is a message for the user.
    pub fn into_deprecation(self) -> Result<Deprecation, String> {
        let target = match (
            self.tool,
            self.argument,
            parse_digest(self.revision, "revision")?,
        ) {
            (Some(tool), None, None) => DeprecationTarget::Tool(tool),
            (Some(tool), Some(name), None) => DeprecationTarget::Argument { tool, name },
            (None, None, Some(digest)) => DeprecationTarget::Revision(digest),
            _ => {
                return Err(
                    "it needs either `tool`, with or without `argument`, or `revision`".into(),
                );
            }
        };
        let deprecation = Deprecation {
            target,
            replacement: self.replacement,
            announced_at: parse_timestamp(self.announced, "announced")?,
            removal_date: parse_date(self.until, "until")?,
            usage_window: parse_usage_window(self.window.as_deref())?,
            max_calls: self.threshold,
            retired_on: parse_date(self.retired, "retired")?,
            override_reason: self.override_reason,
        };

        // A target that is already retired needs no schedule.
        let has_schedule = deprecation.announced_at.is_some() && deprecation.removal_date.is_some();
        if !has_schedule && deprecation.retired_on.is_none() {
            return Err("it needs `announced` and `until`".into());
        }
        Ok(deprecation)
    }
}

fn parse_usage_window(text: Option<&str>) -> Result<Duration, &'static str> {
    let Some(text) = text else {
        return Ok(Deprecation::DEFAULT_USAGE_WINDOW);
    };
    humantime::parse_duration(text)
        .map_err(|_| "`window` must be a duration with its unit, such as `30d`")
}

/// Returns the valid deprecations of each server in an earlier `toolkeel.toml` with this `text`.
///
/// Everything else is ignored. A file that cannot be parsed counts as having announced nothing.
pub(crate) fn parse_deprecations_leniently(text: &str) -> BTreeMap<String, Vec<Deprecation>> {
    /// The top level of the file or the table of one server, without its other keys.
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct LenientTable {
        servers: BTreeMap<String, LenientTable>,
        deprecations: Vec<DeprecationTable>,
    }

    let root: LenientTable = toml::from_str(text).unwrap_or_default();
    let mut deprecations = BTreeMap::new();
    for (name, server) in root.servers {
        let tables = server.deprecations.into_iter();
        deprecations.insert(
            name,
            tables
                .filter_map(|table| table.into_deprecation().ok())
                .collect(),
        );
    }
    deprecations
}

/// Returns the three keys that identify a target, each with its value in the table for `target`.
pub(crate) fn list_target_fields(
    target: &DeprecationTarget,
) -> [(&'static str, Option<String>); 3] {
    let (tool, argument, revision) = match target.clone() {
        DeprecationTarget::Tool(tool) => (Some(tool), None, None),
        DeprecationTarget::Argument { tool, name } => (Some(tool), Some(name), None),
        DeprecationTarget::Revision(digest) => (None, None, Some(digest.to_string())),
    };
    [
        ("tool", tool),
        ("argument", argument),
        ("revision", revision),
    ]
}

/// Returns the keys and values of the table for `deprecation`, except those that have the default.
pub(crate) fn list_deprecation_fields(deprecation: &Deprecation) -> Vec<(&'static str, Value)> {
    let Deprecation {
        target,
        replacement,
        announced_at,
        removal_date,
        usage_window,
        max_calls,
        retired_on,
        override_reason,
    } = deprecation;
    let has_custom_window = *usage_window != Deprecation::DEFAULT_USAGE_WINDOW;

    let target_fields = list_target_fields(target).map(|(key, name)| (key, Value::from(name)));
    let other_fields = [
        ("use", replacement.as_deref().into()),
        (
            "announced",
            announced_at.map(|timestamp| timestamp.to_string()).into(),
        ),
        ("until", removal_date.map(|date| date.to_string()).into()),
        (
            "window",
            has_custom_window
                .then(|| format_usage_window(*usage_window))
                .into(),
        ),
        ("threshold", (*max_calls > 0).then_some(*max_calls).into()),
        ("retired", retired_on.map(|date| date.to_string()).into()),
        ("override", override_reason.as_deref().into()),
    ];
    target_fields
        .into_iter()
        .chain(other_fields)
        .filter(|(_, value)| !value.is_null())
        .collect()
}

/// Formats a whole number of days as `90d`, where `humantime` would use months and hours.
fn format_usage_window(window: Duration) -> String {
    if window.as_secs().is_multiple_of(SECONDS_PER_DAY) {
        format!("{}d", window.as_secs() / SECONDS_PER_DAY)
    } else {
        humantime::format_duration(window).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_table(text: &str) -> Result<Deprecation, String> {
        toml::from_str::<DeprecationTable>(text)
            .unwrap()
            .into_deprecation()
    }

    #[test]
    fn table_without_a_schedule_is_valid_only_once_it_is_retired() {
        assert!(parse_table("tool = 'a'\nannounced = 2027-01-31").is_err());
        assert!(parse_table("tool = 'a'\nretired = 2027-01-31").is_ok());
    }

    #[test]
    fn argument_without_a_tool_is_rejected() {
        assert!(parse_table("argument = 'a'\nretired = 2027-01-31").is_err());
    }

    #[test]
    fn lenient_parser_skips_invalid_tables_and_unknown_keys() {
        let text =
            "[servers.a]\nunknown = 1\ndeprecations = [{}, {tool = 'b', retired = 2027-01-31}]";
        assert_eq!(parse_deprecations_leniently(text)["a"].len(), 1);
    }
}
