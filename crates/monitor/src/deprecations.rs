//! Tracks who still uses each deprecated tool, argument or revision, and sends reminders as its
//! removal date approaches.
//!
//! A *revision* is an approved version of a server's catalog. A *dependent* is a *consumer* (named
//! client) that still uses the deprecated *target*. A deprecation is pending until an operator
//! *retires* (removes) its target.
//!
//! `Deprecation::usage_window` is the period of the call log that is searched for dependents. A
//! dependent's `Impact` is its name, its call count, and whether `toolkeel.toml` declares the use.
//! `Deduplication::by_cause` stores at most one alert for each cause, so every update can enqueue
//! the same reminder again.

use serde::{Deserialize, Serialize};
use serde_json::json;
use toolkeel_contract::{Deprecation, DeprecationTarget, impact::Impact};
use toolkeel_gateway::ServerConfigSnapshot;
use toolkeel_platform::clock::today;
use toolkeel_project::AlertKind;
use toolkeel_report::{format_impact, pluralize};
use toolkeel_store::{Error, Store};

use crate::{
    alert::{Alert, Deduplication, collect_owners},
    command_line::format_command,
    context::MonitorContext,
    counts::to_count,
    dependents::{Dependent, DependentRecord, DependentsQuery},
    usage::UsageHistory,
};

/// The key under which the summary is stored, and the stored subject of the reminders.
const TOPIC: &str = "deprecations";
/// One reminder is sent when the days left first drop to each of these numbers. They are ascending.
const REMINDER_THRESHOLD_DAYS: [i32; 3] = [1, 7, 30];

/// A deprecation with its remaining dependents. It is stored and printed as JSON.
#[derive(Deserialize, Serialize)]
pub struct DeprecationStatus {
    /// The name of the server.
    pub server: String,
    /// A description of the deprecated tool, argument or revision.
    pub target: String,
    /// What consumers should use in its place.
    pub replacement: Option<String>,
    /// The announced date of the removal.
    #[serde(rename = "until")]
    pub removal_date: Option<String>,
    /// The number of days until that date. It is negative once the date has passed.
    pub days_left: Option<i32>,
    /// The consumers that still use the target.
    #[serde(rename = "consumers")]
    pub dependents: Vec<DependentRecord>,
    /// A sentence on how much of the call log `dependents` is based on.
    #[serde(rename = "log")]
    pub log_coverage: String,
    /// The command that retires the target.
    #[serde(rename = "next")]
    pub suggested_command: String,
}

impl DeprecationStatus {
    /// Reads the cached deprecations of one server or of all, with the nearest removal first.
    pub async fn load_all(store: &Store, server: Option<&str>) -> Result<Vec<Self>, Error> {
        let by_server = store.list_summaries::<Vec<Self>>(server, TOPIC).await?;
        let mut statuses: Vec<Self> = by_server.into_values().flatten().collect();
        statuses.sort_by_key(|status| status.days_left.unwrap_or(i32::MAX));
        Ok(statuses)
    }
}

/// Returns the deprecations of `server` whose target has not been retired yet.
fn iter_pending_deprecations<'a>(
    server: &str,
    config: &'a ServerConfigSnapshot,
) -> impl Iterator<Item = &'a Deprecation> + use<'a> {
    let deprecations = &config.project.servers[server].deprecations;
    deprecations
        .iter()
        .filter(|deprecation| deprecation.retired_on.is_none())
}

/// Returns whether `server` has a deprecated target that has not been retired yet.
pub(crate) fn has_pending_deprecations(server: &str, config: &ServerConfigSnapshot) -> bool {
    iter_pending_deprecations(server, config).next().is_some()
}

/// Recomputes and caches the status of each deprecation of `server`, and raises the due reminders.
pub(crate) async fn update_deprecations(
    context: &MonitorContext,
    server: &str,
    config: &ServerConfigSnapshot,
) -> Result<(), Error> {
    let store = context.gateway.open_store().await?;
    let ServerConfigSnapshot { project, history } = config;

    let mut statuses = Vec::new();
    for deprecation in iter_pending_deprecations(server, config) {
        let target = &deprecation.target;
        let Some(revision_index) = DependentsQuery::find_revision_index(history, target) else {
            continue;
        };
        let usage =
            UsageHistory::load(Some(store), project, server, deprecation.usage_window).await?;
        let query = DependentsQuery {
            project,
            history,
            server,
            target,
            revision_index,
        };
        let dependents = query.find_dependents(&usage);

        let status = DeprecationStatus {
            server: server.to_owned(),
            target: target.to_string(),
            replacement: deprecation.replacement.clone(),
            removal_date: deprecation.removal_date.map(|date| date.to_string()),
            days_left: deprecation
                .removal_date
                .map(|date| (date - today()).get_days()),
            dependents: dependents.iter().map(Dependent::to_record).collect(),
            log_coverage: usage.format_coverage(deprecation.usage_window),
            suggested_command: format_retire_command(server, target),
        };
        if let Some(reminder) = Reminder::find_due(config, deprecation, &status) {
            reminder.enqueue_alerts(context, &dependents).await?;
        }
        statuses.push(status);
    }
    store.save_summary(server, TOPIC, &statuses).await
}

fn format_retire_command(server: &str, target: &DeprecationTarget) -> String {
    match target {
        DeprecationTarget::Tool(tool) => format_command(&["retire", &format!("{server}/{tool}")]),
        DeprecationTarget::Argument { tool, name } => {
            format_command(&["retire", &format!("{server}/{tool}"), "--argument", name])
        }
        DeprecationTarget::Revision(digest) => {
            format_command(&["retire", &format!("{server}@{}", digest.to_short_string())])
        }
    }
}

/// Returns the smallest threshold that `days_left` has reached, unless the date has passed.
fn find_reminder_threshold(days_left: i32) -> Option<i32> {
    if days_left < 0 {
        return None;
    }
    REMINDER_THRESHOLD_DAYS
        .into_iter()
        .find(|&threshold| days_left <= threshold)
}

/// The payload fields that only a `deprecation` alert has.
#[derive(Serialize)]
struct DeprecationFields<'a, Consumer> {
    target: &'a str,
    replacement: Option<&'a str>,
    #[serde(rename = "until")]
    removal_date: &'a str,
    days_left: i32,
    consumers: &'a [Consumer],
}

/// A deprecation whose removal date is near enough for a reminder.
struct Reminder<'a> {
    config: &'a ServerConfigSnapshot,
    deprecation: &'a Deprecation,
    status: &'a DeprecationStatus,
    removal_date: &'a str,
    days_left: i32,
    /// The threshold that has been reached. It is part of the alert's id, so each is sent once.
    threshold_days: i32,
}

impl<'a> Reminder<'a> {
    fn find_due(
        config: &'a ServerConfigSnapshot,
        deprecation: &'a Deprecation,
        status: &'a DeprecationStatus,
    ) -> Option<Self> {
        let days_left = status.days_left?;
        Some(Self {
            config,
            deprecation,
            status,
            removal_date: status.removal_date.as_deref()?,
            days_left,
            threshold_days: find_reminder_threshold(days_left)?,
        })
    }

    /// Raises one alert for the owners, and one for each dependent that has its own webhook.
    async fn enqueue_alerts(
        &self,
        context: &MonitorContext,
        dependents: &[Dependent],
    ) -> Result<(), Error> {
        let target = &self.status.target;
        let cause = json!([target, self.removal_date, self.threshold_days]);
        let alert = self.build_owner_alert(dependents);
        alert
            .enqueue(context, Deduplication::by_cause(TOPIC, cause))
            .await?;

        for Dependent { impact, .. } in dependents {
            let declaration = self.config.project.consumers.get(&impact.consumer);
            if declaration.is_some_and(|declaration| declaration.webhook.is_some()) {
                let cause = json!([
                    target,
                    self.removal_date,
                    self.threshold_days,
                    impact.consumer
                ]);
                let alert = self.build_consumer_alert(impact);
                alert
                    .enqueue(context, Deduplication::by_cause(TOPIC, cause))
                    .await?;
            }
        }
        Ok(())
    }

    fn build_owner_alert(&self, dependents: &[Dependent]) -> Alert {
        let mut details = vec![format!(
            "It has {} left.",
            pluralize(dependents.len(), "caller")
        )];
        details.extend(
            dependents
                .iter()
                .map(|dependent| dependent.to_line().trim().to_owned()),
        );
        details.push(self.status.log_coverage.clone());
        Alert {
            details,
            suggested_command: Some(self.status.suggested_command.clone()),
            ..self.build_alert(&self.status.dependents)
        }
    }

    /// Builds the alert for one consumer, which reveals nothing about the others.
    fn build_consumer_alert(&self, impact: &Impact) -> Alert {
        Alert {
            details: vec![
                format!("It is still used by {}.", format_impact(impact)),
                self.deprecation.format_replacement_hint(),
            ],
            recipient: Some(impact.consumer.clone()),
            ..self.build_alert(&[impact])
        }
    }

    fn build_alert(&self, consumers: &[impl Serialize]) -> Alert {
        let DeprecationStatus {
            server,
            target,
            replacement,
            ..
        } = self.status;
        let removal_date = self.removal_date;
        let relative_date = if self.days_left == 0 {
            "today".to_owned()
        } else {
            format!("in {}", pluralize(to_count(self.days_left), "day"))
        };
        let title =
            format!("{server}: {target} will be removed on {removal_date}, {relative_date}");

        let fields = DeprecationFields {
            target,
            replacement: replacement.as_deref(),
            removal_date,
            days_left: self.days_left,
            consumers,
        };
        // Webhooks can filter by owner. The owners of the deprecated tool and of its replacement
        // are included, or those of every tool for a revision.
        let is_affected = |tool_name: &str| match &self.deprecation.target {
            DeprecationTarget::Tool(tool) | DeprecationTarget::Argument { tool, .. } => {
                tool == tool_name || replacement.as_deref() == Some(tool_name)
            }
            DeprecationTarget::Revision(_) => true,
        };
        Alert {
            owners: collect_owners(server, self.config, is_affected),
            extra_fields: json!(fields),
            ..Alert::new(AlertKind::Deprecation, server, self.config, title)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reminder_threshold_is_the_smallest_one_reached() {
        // The inputs are the days left, on both sides of the thresholds 30, 7 and 1.
        let thresholds = [31, 30, 8, 7, 1, 0, -1].map(find_reminder_threshold);
        assert_eq!(
            thresholds,
            [None, Some(30), Some(30), Some(7), Some(1), Some(1), None]
        );
    }

    #[test]
    fn deprecation_status_keeps_its_stored_keys() {
        let stored_json = concat!(
            r#"{"server":"crm","target":"old","replacement":"new","until":"2027-03-31","#,
            r#""days_left":7,"consumers":[{"consumer":"agent","calls":3,"last":null,"#,
            r#""pinned":true,"owner":"team"}],"log":"text","next":"command"}"#,
        );
        let status: DeprecationStatus = serde_json::from_str(stored_json).unwrap();
        assert_eq!(serde_json::to_string(&status).unwrap(), stored_json);
    }

    #[test]
    fn deprecation_fields_keep_their_keys_and_order() {
        let fields = DeprecationFields::<Impact> {
            target: "old",
            replacement: None,
            removal_date: "2027-03-31",
            days_left: 7,
            consumers: &[],
        };
        let expected = concat!(
            r#"{"target":"old","replacement":null,"until":"2027-03-31","days_left":7,"#,
            r#""consumers":[]}"#,
        );
        assert_eq!(json!(fields).to_string(), expected);
    }
}
