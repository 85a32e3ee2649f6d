//! Resolves the webhooks of the `[[alerts]]` tables and of the declared consumers.
//!
//! A *consumer* is a named caller with a `[consumers.NAME]` table, whose webhook receives
//! deprecation notices. *Resolving* a webhook expands the variables in its URL and its secret.
//! `secrets` is the set of values that are masked in all output.

use serde_json::json;
use toolkeel_contract::Digest;
use toolkeel_platform::Secrets;
use url::Url;

use super::Project;
use crate::{
    Error,
    config::WebhookFormat,
    file_names::CONFIG_FILE,
    variables::{Expander, VariableSyntax},
};

const SLACK_HOST: &str = "hooks.slack.com";

/// A configured webhook.
pub struct Webhook {
    /// The digest of its URL, secret and format as they are written, before variables are expanded.
    /// It identifies the webhook without revealing its URL.
    pub digest: Digest,
    /// The table that defines it.
    pub owner: WebhookOwner,
    /// Where and how to send, or the reason why that could not be resolved.
    pub destination: Result<WebhookDestination, Error>,
}

/// The settings of a webhook, with variables expanded.
pub struct WebhookDestination {
    /// The URL to post to.
    pub url: Url,
    /// The format of the request body.
    pub format: WebhookFormat,
    /// The key for signing each request.
    pub secret: Option<String>,
}

/// The table of `toolkeel.toml` that defines a webhook.
pub enum WebhookOwner {
    /// The `[[alerts]]` table at this index.
    Route(usize),
    /// The table of the consumer with this name.
    Consumer(String),
}

/// The settings of a webhook as they are written.
struct WebhookDefinition<'a> {
    owner: WebhookOwner,
    url: &'a str,
    secret: Option<&'a str>,
    format: Option<WebhookFormat>,
}

impl Project {
    /// Resolves each webhook separately, so that an invalid one does not affect the others.
    ///
    /// The URL of a webhook is often its only credential, so it is added to `secrets` as a whole.
    pub fn resolve_webhooks(&self, secrets: &Secrets) -> Vec<Webhook> {
        let syntax = VariableSyntax::for_config_file(&self.root);
        self.list_webhook_definitions()
            .map(|definition| Webhook {
                digest: Digest::from_json(&json!([
                    definition.url,
                    definition.secret,
                    definition.format
                ])),
                destination: definition.resolve_destination(syntax, secrets),
                owner: definition.owner,
            })
            .collect()
    }

    /// Returns the environment variables that the URLs and the secrets of the webhooks refer to.
    pub(super) fn list_webhook_variables(&self) -> impl Iterator<Item = String> {
        let route_values = self
            .alerts
            .iter()
            .flat_map(|route| [Some(&route.webhook), route.secret.as_ref()]);
        let consumer_values = self
            .consumers
            .values()
            .flat_map(|consumer| [consumer.webhook.as_ref(), consumer.webhook_secret.as_ref()]);
        let syntax = VariableSyntax::for_config_file(&self.root);
        route_values
            .chain(consumer_values)
            .flatten()
            .flat_map(move |text| syntax.parse(text).list_variables())
    }

    fn list_webhook_definitions(&self) -> impl Iterator<Item = WebhookDefinition<'_>> {
        let routes = self
            .alerts
            .iter()
            .enumerate()
            .map(|(index, route)| WebhookDefinition {
                owner: WebhookOwner::Route(index),
                url: &route.webhook,
                secret: route.secret.as_deref(),
                format: route.format,
            });
        let consumers = self.consumers.iter().filter_map(|(name, consumer)| {
            Some(WebhookDefinition {
                url: consumer.webhook.as_deref()?,
                owner: WebhookOwner::Consumer(name.clone()),
                secret: consumer.webhook_secret.as_deref(),
                // A consumer's table has no `format`, so it is inferred from the URL.
                format: None,
            })
        });
        routes.chain(consumers)
    }
}

impl WebhookDefinition<'_> {
    fn resolve_destination(
        &self,
        syntax: VariableSyntax<'_>,
        secrets: &Secrets,
    ) -> Result<WebhookDestination, Error> {
        let mut expander = Expander::new(secrets);
        let url = expander.expand(&syntax.parse(self.url));
        let secret = self
            .secret
            .map(|secret| expander.expand(&syntax.parse(secret)));
        secrets.add("a webhook", &url);
        if let Some(secret) = &secret {
            secrets.add("a webhook", secret);
        }
        expander.finish()?;

        let Some(url) = Url::parse(&url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
        else {
            return Err(Error::Config {
                file: CONFIG_FILE.to_owned(),
                message: "a `webhook` is not an http or https URL".to_owned(),
            });
        };
        let default_format = if url.domain() == Some(SLACK_HOST) {
            WebhookFormat::Slack
        } else {
            WebhookFormat::Json
        };
        Ok(WebhookDestination {
            url,
            format: self.format.unwrap_or(default_format),
            secret,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Resolves the one `[[alerts]]` table that has the TOML `text`.
    fn resolve_route(text: &str, secrets: &Secrets) -> Webhook {
        let project = Project {
            alerts: vec![toml::from_str(text).unwrap()],
            ..Project::default()
        };
        project.resolve_webhooks(secrets).remove(0)
    }

    #[test]
    fn slack_url_gets_the_slack_format() {
        let webhook = resolve_route("webhook = 'https://hooks.slack.com/a'", &Secrets::default());
        assert_eq!(webhook.destination.unwrap().format, WebhookFormat::Slack);
    }

    #[test]
    fn whole_url_becomes_a_secret() {
        let secrets = Secrets::default();
        resolve_route("webhook = 'https://example.com/a'", &secrets);
        assert_eq!(secrets.mask("https://example.com/a"), "REDACTED");
    }

    #[test]
    fn digest_covers_the_unexpanded_url_the_secret_and_the_format() {
        let webhook = resolve_route("webhook = '${HOOK}'\nformat = 'json'", &Secrets::default());
        assert_eq!(
            webhook.digest,
            Digest::from_json(&json!(["${HOOK}", null, "json"]))
        );
    }
}
