//! Deprecations: announcements that a tool, an argument or a revision will be removed.
//!
//! A *revision* is an approved version of a server's catalog, and a *consumer* is a named client.
//! The gateway rejects the calls of new consumers to a deprecated tool or argument, and those of
//! all consumers once it is *retired*.

use std::{fmt, time::Duration};

use jiff::{Timestamp, civil::Date};
use serde_json::Value;
use toolkeel_schema::{Digest, translate::Path, words::split_words};

use crate::{
    Catalog, Finding,
    rules::{
        catalog::{TOOL_REMOVED, TOOL_RENAMED},
        request::{ARGUMENT_REMOVED, ARGUMENT_RENAMED},
    },
    tool::get_description,
};

/// The thing that is deprecated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeprecationTarget {
    /// The tool with this name.
    Tool(String),
    /// One argument of a tool.
    Argument {
        /// The name of the tool.
        tool: String,
        /// The name of the argument.
        name: String,
    },
    /// The revision with this digest.
    Revision(Digest),
}

impl fmt::Display for DeprecationTarget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tool(name) => write!(formatter, "`{name}`"),
            Self::Argument { tool, name } => write!(formatter, "the argument `{name}` of `{tool}`"),
            Self::Revision(digest) => write!(formatter, "revision {}", digest.to_short_string()),
        }
    }
}

/// A deprecation that the project has announced, and its retirement once that has happened.
#[derive(Clone, Debug, PartialEq)]
pub struct Deprecation {
    /// The thing that is deprecated.
    pub target: DeprecationTarget,
    /// What callers should use instead.
    pub replacement: Option<String>,
    /// When it was announced. A consumer that is first seen after this time counts as new.
    pub announced_at: Option<Timestamp>,
    /// The first day on which the target may be removed.
    pub removal_date: Option<Date>,
    /// The period over which calls are counted for `max_calls`.
    pub usage_window: Duration,
    /// The target may be removed once it has had at most this many calls in `usage_window`.
    pub max_calls: u64,
    /// The day on which the target was retired.
    pub retired_on: Option<Date>,
    /// The reason that the user gave for retiring it although the conditions were not met.
    pub override_reason: Option<String>,
}

impl Deprecation {
    /// The default of `usage_window`, which is 30 days.
    pub const DEFAULT_USAGE_WINDOW: Duration = Duration::from_hours(30 * 24);

    /// Creates a deprecation that is not announced yet, and that requires zero calls for removal.
    pub fn new(target: DeprecationTarget) -> Self {
        Self {
            target,
            replacement: None,
            announced_at: None,
            removal_date: None,
            usage_window: Self::DEFAULT_USAGE_WINDOW,
            max_calls: 0,
            retired_on: None,
            override_reason: None,
        }
    }

    /// Returns a sentence that names the replacement, or states that there is none.
    pub fn format_replacement_hint(&self) -> String {
        match &self.replacement {
            Some(replacement) => format!("Use `{replacement}` instead."),
            None => "It has no replacement.".to_owned(),
        }
    }

    /// Returns the sentence that the gateway prepends to the target's description.
    pub fn format_notice(&self) -> String {
        let hint = match &self.replacement {
            Some(replacement) => format!("use `{replacement}` instead; "),
            None => String::new(),
        };
        let deadline = match self.removal_date {
            Some(date) => format!("on {date}"),
            None => "soon".to_owned(),
        };
        format!(
            "Deprecated: {hint}{} will be removed {deadline}.",
            self.target
        )
    }
}

/// If the server itself marks a tool or an argument's schema as deprecated, returns its
/// description, which may be empty.
pub(crate) fn find_server_deprecation(entry: &Value) -> Option<&str> {
    let description = get_description(entry);
    let has_flag = [entry, &entry["annotations"], &entry["_meta"]]
        .iter()
        .any(|object| object["deprecated"] == true);
    (has_flag || announces_deprecation(description)).then_some(description)
}

/// Returns whether a description states that its own subject is deprecated. A mention of the word
/// is not enough, because it may refer to something else.
fn announces_deprecation(description: &str) -> bool {
    let first_sentence = description.split(['.', '\n']).next().unwrap_or("");
    let starts_with_keyword = split_words(first_sentence)
        .first()
        .is_some_and(|word| matches!(word.as_str(), "deprecated" | "obsolete"));

    let lowercase = description.to_lowercase();
    let has_marker = ["(deprecated", "[deprecated", "@deprecated"]
        .iter()
        .any(|marker| lowercase.starts_with(marker) || lowercase.contains(&format!("{marker})")));

    let words = split_words(description);
    let has_phrase = |phrase: &[&str]| words.windows(phrase.len()).any(|window| window == phrase);
    let has_statement = ["tool", "endpoint", "function"].iter().any(|noun| {
        has_phrase(&["this", noun, "is", "deprecated"])
            || has_phrase(&["this", noun, "has", "been", "deprecated"])
    });

    starts_with_keyword || has_marker || has_statement
}

/// Returns the latest date of the form `2027-01-31` in `text`.
fn find_latest_date(text: &str) -> Option<Date> {
    text.split(|character: char| !character.is_ascii_digit() && character != '-')
        .filter(|candidate| candidate.contains('-'))
        .filter_map(|candidate| candidate.parse().ok())
        .max()
}

/// Whether the removal of a tool or an argument honors an earlier deprecation.
///
/// When `toolkeel check` compares with a base, it suppresses the *finding* (the reported change)
/// for a removal that is due, unless the finding needs a security review.
#[derive(Debug, PartialEq, Eq)]
pub enum RemovalStatus {
    /// Neither the project nor the server announced it.
    Unannounced,
    /// It was announced for this date, which is still in the future.
    Early(Date),
    /// It was announced without a date, or for this date, which has been reached.
    Due(Option<Date>),
}

impl RemovalStatus {
    /// Returns the status if `finding` reports that a tool or an argument was removed or renamed.
    /// `old_catalog` and `deprecations` are the state before that change.
    pub fn from_finding(
        finding: &Finding,
        old_catalog: &Catalog,
        deprecations: &[Deprecation],
        today: Date,
    ) -> Option<Self> {
        let tool_name = finding.subject.tool_name()?;
        let tool = old_catalog.tools().get(tool_name)?;
        let (target, definition) = if finding.rule.is_one_of(&[&TOOL_REMOVED, &TOOL_RENAMED]) {
            (DeprecationTarget::Tool(tool_name.to_owned()), tool)
        } else if finding
            .rule
            .is_one_of(&[&ARGUMENT_REMOVED, &ARGUMENT_RENAMED])
        {
            let mut schema = &tool["inputSchema"];
            for key in Path::new(&finding.path).keys() {
                schema = &schema["properties"][key];
            }
            let name = finding.path.trim_prefix('/').to_owned();
            (
                DeprecationTarget::Argument {
                    tool: tool_name.to_owned(),
                    name,
                },
                schema,
            )
        } else {
            return None;
        };

        // The project's announcement takes precedence over the server's.
        let deprecation = deprecations
            .iter()
            .find(|deprecation| deprecation.target == target && deprecation.announced_at.is_some());
        let removal_date = if let Some(deprecation) = deprecation {
            deprecation.removal_date
        } else if let Some(description) = find_server_deprecation(definition) {
            find_latest_date(description)
        } else {
            return Some(Self::Unannounced);
        };

        match removal_date {
            Some(date) if today < date => Some(Self::Early(date)),
            _ => Some(Self::Due(removal_date)),
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;
    use serde_json::json;

    use super::*;
    use crate::{CatalogFilter, diff_catalogs};

    /// Returns the status of removing a tool with this description on 2027-03-01.
    fn classify_removal(description: &str) -> Option<RemovalStatus> {
        let tools = json!([{"name": "get", "description": description, "inputSchema": {}}]);
        let catalog = Catalog::parse(tools, &CatalogFilter::default()).unwrap();
        let findings = diff_catalogs(&catalog, &Catalog::default());
        RemovalStatus::from_finding(&findings[0], &catalog, &[], date(2027, 3, 1))
    }

    #[test]
    fn removal_before_the_announced_date_is_early() {
        let status = classify_removal("Deprecated since 2027-01-01, until 2027-06-30.");
        assert_eq!(status, Some(RemovalStatus::Early(date(2027, 6, 30))));
    }

    #[test]
    fn removal_after_an_undated_announcement_is_due() {
        let status = classify_removal("Gets a user. This tool is deprecated.");
        assert_eq!(status, Some(RemovalStatus::Due(None)));
    }

    #[test]
    fn mention_of_deprecation_is_not_an_announcement() {
        assert_eq!(
            classify_removal("Lists deprecated packages."),
            Some(RemovalStatus::Unannounced)
        );
    }

    #[test]
    fn notice_names_the_replacement_and_the_date() {
        let deprecation = Deprecation {
            replacement: Some("fetch".to_owned()),
            removal_date: Some(date(2027, 6, 30)),
            ..Deprecation::new(DeprecationTarget::Tool("get".to_owned()))
        };
        let expected = "Deprecated: use `fetch` instead; `get` will be removed on 2027-06-30.";
        assert_eq!(deprecation.format_notice(), expected);
    }
}
