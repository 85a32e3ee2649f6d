//! The `[[alerts]]` tables of `toolkeel.toml`, each of which routes alerts to one webhook.
//!
//! *Drift* is a difference between a server's live catalog (its tools, prompts and resource
//! templates) and the approved one in `toolkeel.lock`. Its *class* is its severity, from `patch` to
//! `breaking`.

use serde::{Deserialize, Serialize};
use toolkeel_contract::ChangeClass;

/// The event that an alert reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum AlertKind {
    /// A server's catalog differs from the lock.
    Drift,
    /// A change to a catalog shows signs of tool poisoning: an attacker's instructions to the
    /// model.
    Poisoning,
    /// A server's catalog matches none of the digests in its `pin` key.
    PinBroken,
    /// A wrapper, which exposes a command-line program as tools, no longer matches that program.
    WrapperStale,
    /// A server is unavailable.
    Down,
    /// A server that was unavailable responds again.
    Recovered,
    /// A server changes state so often that further alerts are suppressed.
    Flapping,
    /// The removal date of a deprecated tool, argument or revision is near.
    Deprecation,
    /// A rollout, which moves traffic to a new release in stages, was rolled back.
    Rollback,
    /// It is unknown whether a call with an idempotency key was executed.
    UnknownOutcome,
    /// A named caller's rate of retries, rejected calls or reliance on defaults has risen sharply.
    EarlyWarning,
}

/// The format of a webhook's request body.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum WebhookFormat {
    /// toolkeel's own JSON document.
    Json,
    /// A message for a Slack incoming webhook.
    Slack,
}

/// A webhook, and the filters that select its alerts. An empty filter list matches every alert.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AlertRoute {
    /// The URL, with variables unexpanded.
    pub(crate) webhook: String,
    /// The format of the body, or `None` to infer it from the URL.
    pub(crate) format: Option<WebhookFormat>,
    /// The key for signing each request, with variables unexpanded.
    pub(crate) secret: Option<String>,
    /// The names of the servers whose alerts match.
    #[serde(default)]
    pub servers: Vec<String>,
    /// The owners whose alerts match.
    #[serde(default)]
    pub owners: Vec<String>,
    /// The kinds of alert that match.
    #[serde(default)]
    pub kinds: Vec<AlertKind>,
    #[serde(rename = "class")]
    min_class: Option<String>,
}

impl AlertRoute {
    /// Returns the least severe class of drift that matches. The default matches every class.
    pub fn parse_min_class(&self) -> Result<ChangeClass, &'static str> {
        match &self.min_class {
            Some(name) => name.parse(),
            None => Ok(ChangeClass::Patch),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn alert_kinds_have_stable_serialized_names() {
        for (kind, expected) in [
            (AlertKind::Drift, "drift"),
            (AlertKind::Poisoning, "poisoning"),
            (AlertKind::PinBroken, "pin-broken"),
            (AlertKind::WrapperStale, "wrapper-stale"),
            (AlertKind::Down, "down"),
            (AlertKind::Recovered, "recovered"),
            (AlertKind::Flapping, "flapping"),
            (AlertKind::Deprecation, "deprecation"),
            (AlertKind::Rollback, "rollback"),
            (AlertKind::UnknownOutcome, "unknown-outcome"),
            (AlertKind::EarlyWarning, "early-warning"),
        ] {
            assert_eq!(json!(kind), expected);
        }
    }

    #[test]
    fn webhook_formats_have_stable_serialized_names() {
        assert_eq!(
            json!([WebhookFormat::Json, WebhookFormat::Slack]),
            json!(["json", "slack"])
        );
    }
}
