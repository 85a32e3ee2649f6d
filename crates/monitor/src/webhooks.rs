//! The configured webhooks, and the *target* by which the outbox (the store's queue of alert
//! messages) refers to each. A webhook belongs to a *route*, which is an `[[alerts]]` table, or to
//! a *consumer*, a named client of the gateway.
//!
//! A target is `DIGEST POSITION`: the digest of the webhook's configuration, and where that is in
//! `toolkeel.toml`. It does not contain the URL, which is a secret. Targets are stored, so their
//! format must not change.

use std::sync::Arc;

use toolkeel_platform::Secrets;
use toolkeel_project::{Error, Project, Webhook, WebhookDestination, WebhookOwner};

/// The webhooks of one version of the configuration.
pub(crate) struct Webhooks {
    /// The configuration from which the webhooks were resolved.
    pub project: Arc<Project>,
    webhooks: Vec<Webhook>,
}

impl Webhooks {
    /// Resolves the webhooks of `project`, expanding the variables in their URLs and secrets.
    pub fn resolve(project: Arc<Project>, secrets: &Secrets) -> Self {
        Self {
            webhooks: project.resolve_webhooks(secrets),
            project,
        }
    }

    /// Returns all webhooks, including those that could not be resolved.
    pub fn iter(&self) -> impl Iterator<Item = &Webhook> {
        self.webhooks.iter()
    }

    /// Returns the error of each webhook that could not be resolved.
    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        self.iter()
            .filter_map(|webhook| webhook.destination.as_ref().err())
    }

    /// Returns the target of `webhook`. Webhooks with the same configuration share one.
    pub fn format_target(&self, webhook: &Webhook) -> String {
        let first = self
            .iter()
            .find(|other| other.digest == webhook.digest)
            .unwrap_or(webhook);
        format!("{} {}", first.digest, self.format_config_position(first))
    }

    /// Finds where to send the messages of `target`. If no webhook has its digest, it uses the
    /// webhook at the same position, so that queued messages are delivered after a wrong URL is
    /// corrected.
    pub fn find_destination(&self, target: &str) -> Option<&WebhookDestination> {
        let (digest, position) = target.split_once(' ')?;
        let webhook = self
            .iter()
            .find(|webhook| webhook.digest.to_string() == digest)
            .or_else(|| {
                self.iter()
                    .find(|webhook| self.format_config_position(webhook) == position)
            })?;
        webhook.destination.as_ref().ok()
    }

    /// Formats a position that stays the same when the webhook's table is edited, and changes when
    /// an `[[alerts]]` table is added or removed.
    fn format_config_position(&self, webhook: &Webhook) -> String {
        match &webhook.owner {
            WebhookOwner::Route(index) => format!("{index} of {}", self.project.alerts.len()),
            WebhookOwner::Consumer(name) => format!("consumer {name}"),
        }
    }
}
