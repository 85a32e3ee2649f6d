//! An alert: its JSON payload, the webhooks that receive it, and how it is stored exactly once.
//!
//! A *route* is an `[[alerts]]` table in `toolkeel.toml`: a webhook with filters. An *owner* is a
//! team or person configured for a server, a tool or a revision (an approved catalog), and a
//! *class* is the severity of a catalog change. A *consumer*, a named client of the gateway, can
//! have a webhook of its own.
//!
//! `ServerConfigSnapshot` has the parsed `toolkeel.toml` (`project`) and one server's revisions
//! (`history`). An alert is stored as an `Event`, with one queued `OutboxMessage` for each webhook.
//! The *dispatcher* task sends those later. *Replicas* are gateways that share the store.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use toolkeel_contract::{ChangeClass, Digest, Section, ToolPolicy};
use toolkeel_gateway::ServerConfigSnapshot;
use toolkeel_platform::clock::now;
use toolkeel_project::{AlertKind, AlertRoute, WebhookOwner};
use toolkeel_store::{Error, Event, OutboxMessage, time::format_timestamp};

use crate::context::MonitorContext;

/// The version of the JSON payload.
const PAYLOAD_FORMAT: u32 = 1;
const ALERT_ID_HEX_DIGITS: usize = 32;

/// An alert that has not been stored yet.
pub(crate) struct Alert {
    /// What has happened.
    pub kind: AlertKind,
    /// For a `flapping` alert, which reports that a server keeps changing state, the kinds that are
    /// suppressed from now on. A webhook that filters for one of them receives this alert too.
    pub suppressed_kinds: &'static [AlertKind],
    /// The server that the alert is about.
    pub server: String,
    /// The owners that a webhook's `owners` filter is compared with.
    pub owners: BTreeSet<String>,
    /// The class that a webhook's `class` filter is compared with. `None` passes every such filter.
    pub class: Option<ChangeClass>,
    /// A summary in one line.
    pub title: String,
    /// Further lines of text.
    pub details: Vec<String>,
    /// The command that the operator should run.
    pub suggested_command: Option<String>,
    /// A JSON object with the payload fields that only this kind of alert has.
    pub extra_fields: Value,
    /// A consumer whose webhook alone receives the alert, in place of the `[[alerts]]` webhooks.
    pub recipient: Option<String>,
}

/// What keeps an alert from being stored more than once.
pub(crate) struct Deduplication<'a> {
    /// What has caused the alert. It is hashed into the id, so each cause has at most one alert.
    pub cause: Value,
    /// The key of the cooldown, within the alert's server.
    pub subject: &'a str,
    /// The alert is dropped if `subject` has had one within this time.
    pub cooldown: Duration,
    /// The receipts (idempotency records) to mark as reported, in the same transaction as the
    /// alert.
    pub receipt_ids: &'a [String],
}

impl<'a> Deduplication<'a> {
    /// Allows one alert for `cause`, without a cooldown.
    pub fn by_cause(subject: &'a str, cause: Value) -> Self {
        Self {
            cause,
            subject,
            cooldown: Duration::ZERO,
            receipt_ids: &[],
        }
    }
}

/// The JSON document that is stored in the history and sent to webhooks.
#[derive(Serialize)]
struct AlertPayload<'a> {
    format: u32,
    id: &'a str,
    kind: AlertKind,
    time: String,
    server: &'a str,
    owners: &'a BTreeSet<String>,
    title: &'a str,
    details: &'a [String],
    #[serde(rename = "next")]
    suggested_command: Option<&'a str>,
    #[serde(flatten)]
    extra_fields: &'a Value,
}

/// Returns the owners of a server, of its newest revision, and of the tools whose name
/// `includes_tool` accepts.
pub(crate) fn collect_owners(
    server_name: &str,
    ServerConfigSnapshot { project, history }: &ServerConfigSnapshot,
    includes_tool: impl Fn(&str) -> bool,
) -> BTreeSet<String> {
    let server = &project.servers[server_name];
    let newest_index = history.newest_index();

    let mut owners = BTreeSet::from_iter(server.owner.clone());
    if let Some(metadata) = server.find_revision_metadata(history, newest_index) {
        owners.extend(metadata.owner.clone());
    }

    let catalog = history.catalog(newest_index).to_parsed();
    for (tool_name, definition) in catalog.entries(Section::Tools) {
        if includes_tool(tool_name) {
            let configured_policy = server.catalog_filter.tool_policies.get(tool_name);
            // A tool's owner can be set in `toolkeel.toml` or published by the server.
            let policy = ToolPolicy::compute_effective(definition, configured_policy);
            owners.extend(policy.owner().map(String::from));
        }
    }
    owners
}

impl Alert {
    /// Creates an alert without details, for all owners of `server`.
    pub fn new(
        kind: AlertKind,
        server: &str,
        config: &ServerConfigSnapshot,
        title: String,
    ) -> Self {
        Self {
            kind,
            suppressed_kinds: &[],
            server: server.to_owned(),
            owners: collect_owners(server, config, |_| true),
            class: None,
            title,
            details: Vec::new(),
            suggested_command: None,
            extra_fields: json!({}),
            recipient: None,
        }
    }

    /// Stores the alert and wakes the dispatcher, unless `deduplication` drops it.
    pub async fn enqueue(
        self,
        context: &MonitorContext,
        deduplication: Deduplication<'_>,
    ) -> Result<(), Error> {
        let Deduplication {
            cause,
            subject,
            cooldown,
            receipt_ids,
        } = deduplication;
        let id = self.compute_id(&cause);
        let event = self.into_event(context, id, subject);

        let store = context.gateway.open_store().await?;
        if store.insert_alert(&event, cooldown, receipt_ids).await? {
            context.message_enqueued.notify_one();
        }
        Ok(())
    }

    /// Converts the alert to an event with masked secrets, and one message for each webhook that
    /// receives it.
    pub fn into_event(self, context: &MonitorContext, id: String, subject: &str) -> Event {
        let mut payload = self.build_payload(&id, now());
        context.gateway.secrets().mask_json(&mut payload);

        let webhooks = context.get_webhooks();
        let messages = webhooks
            .iter()
            .filter(|webhook| self.is_sent_to(&webhook.owner, &webhooks.project.alerts))
            .map(|webhook| OutboxMessage {
                target: webhooks.format_target(webhook),
                body: payload.to_string(),
            })
            .collect();
        Event {
            id,
            server: self.server,
            subject: Some(subject.to_owned()),
            payload,
            messages,
        }
    }

    /// Computes an id that is the same for the same `cause` in every replica.
    fn compute_id(&self, cause: &Value) -> String {
        let digest = Digest::from_json(&json!([self.kind, self.server, cause])).to_string();
        digest.trim_prefix("sha256:")[..ALERT_ID_HEX_DIGITS].to_owned()
    }

    fn build_payload(&self, id: &str, time: Timestamp) -> Value {
        json!(AlertPayload {
            format: PAYLOAD_FORMAT,
            id,
            kind: self.kind,
            time: format_timestamp(time),
            server: &self.server,
            owners: &self.owners,
            title: &self.title,
            details: &self.details,
            suggested_command: self.suggested_command.as_deref(),
            extra_fields: &self.extra_fields,
        })
    }

    fn is_sent_to(&self, owner: &WebhookOwner, routes: &[AlertRoute]) -> bool {
        match (owner, &self.recipient) {
            (WebhookOwner::Route(index), None) => self.matches_route(&routes[*index]),
            (WebhookOwner::Consumer(consumer), Some(recipient)) => consumer == recipient,
            _ => false,
        }
    }

    /// Returns whether the alert passes all filters of an `[[alerts]]` table. An empty filter
    /// passes every alert.
    fn matches_route(&self, route: &AlertRoute) -> bool {
        let has_kind =
            |kind: &AlertKind| *kind == self.kind || self.suppressed_kinds.contains(kind);
        let has_owner = |owner: &String| self.owners.contains(owner);

        let matches_server = route.servers.is_empty() || route.servers.contains(&self.server);
        let matches_kind = route.kinds.is_empty() || route.kinds.iter().any(has_kind);
        let matches_owner = route.owners.is_empty() || route.owners.iter().any(has_owner);
        let matches_class = match (self.class, route.parse_min_class()) {
            (Some(class), Ok(min_class)) => class >= min_class,
            _ => true,
        };
        matches_server && matches_kind && matches_owner && matches_class
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_alert() -> Alert {
        Alert {
            kind: AlertKind::Flapping,
            suppressed_kinds: &[AlertKind::Drift],
            server: "crm".to_owned(),
            owners: BTreeSet::from(["team".to_owned()]),
            class: Some(ChangeClass::Compatible),
            title: "text".to_owned(),
            details: vec!["line".to_owned()],
            suggested_command: None,
            extra_fields: json!({"writes": 2}),
            recipient: None,
        }
    }

    fn matches_filters(mut filters: Value) -> bool {
        filters["webhook"] = "https://example.com".into();
        build_alert().matches_route(&serde_json::from_value(filters).unwrap())
    }

    #[test]
    fn alert_payload_keeps_its_keys_and_order() {
        let expected = concat!(
            r#"{"format":1,"id":"1","kind":"flapping","time":"1970-01-01T00:00:00Z","#,
            r#""server":"crm","owners":["team"],"title":"text","details":["line"],"next":null,"#,
            r#""writes":2}"#,
        );
        assert_eq!(
            build_alert()
                .build_payload("1", Timestamp::UNIX_EPOCH)
                .to_string(),
            expected
        );
    }

    #[test]
    fn alert_id_keeps_its_stored_formula() {
        assert_eq!(
            // The expected id is the first 32 hex digits of the digest of `[kind, server, cause]`.
            build_alert().compute_id(&json!("cause")),
            "2e7842acee55c39e3f19a844b0e55ba8"
        );
    }

    #[test]
    fn flapping_alert_matches_a_filter_for_a_suppressed_kind() {
        assert!(matches_filters(json!({"kinds": ["drift"]})));
    }

    #[test]
    fn alert_must_match_every_filter_of_a_route() {
        assert!(matches_filters(
            json!({"servers": ["crm"], "owners": ["team"]})
        ));
        assert!(!matches_filters(
            json!({"servers": ["wiki"], "owners": ["team"]})
        ));
        assert!(!matches_filters(
            json!({"servers": ["crm"], "owners": ["other"]})
        ));
        assert!(!matches_filters(json!({"kinds": ["down"]})));
        assert!(!matches_filters(json!({"class": "breaking"})));
    }
}
