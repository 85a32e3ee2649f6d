//! Sends one alert to one webhook, as signed JSON or as a Slack message.

use std::time::{Duration, SystemTime};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolkeel_mcp::get_shared_client;
use toolkeel_project::{WebhookDestination, WebhookFormat};
use toolkeel_report::escape::escape_line;
use toolkeel_store::Delivery;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Slack accepts 3,000 characters in a section.
const MAX_SLACK_SECTION_BYTES: usize = 2_800;

/// Why an alert was not delivered. It omits the HTTP library's error, which has the secret URL.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DeliveryError {
    /// The HTTP client cannot be built, for the reason in the message.
    #[error("{0}")]
    Client(String),
    /// No response arrived in time.
    #[error("the request timed out after {} s", REQUEST_TIMEOUT.as_secs())]
    Timeout,
    /// The connection failed.
    #[error("it cannot be reached")]
    Unreachable,
    /// The response does not have a success status.
    #[error("it responded with {0}")]
    Status(StatusCode),
}

impl DeliveryError {
    /// Returns whether the webhook has rejected the message itself, so that a retry is unlikely to
    /// succeed.
    pub fn is_rejection(&self) -> bool {
        matches!(
            self,
            Self::Status(
                StatusCode::BAD_REQUEST
                    | StatusCode::PAYLOAD_TOO_LARGE
                    | StatusCode::UNPROCESSABLE_ENTITY
            )
        )
    }
}

/// Posts the message of `delivery` to `destination`.
///
/// A `Delivery` is one queued alert for one webhook. `TOOLKEEL_NOW` is the environment variable
/// that overrides toolkeel's clock for stored times.
pub(crate) async fn send_delivery(
    destination: &WebhookDestination,
    delivery: &Delivery,
) -> Result<(), DeliveryError> {
    // The receiver compares the timestamp with its own clock, so `TOOLKEEL_NOW` must not affect it.
    let timestamp_seconds = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs();
    let event_id = &delivery.event_id;
    let body = match destination.format {
        WebhookFormat::Json => delivery.message.body.clone(),
        WebhookFormat::Slack => format_slack_body(&delivery.message.body),
    };

    let client = get_shared_client(&destination.url)
        .map_err(|error| DeliveryError::Client(error.to_string()))?;
    let mut request = client
        .post(destination.url.clone())
        .timeout(REQUEST_TIMEOUT)
        .header("content-type", "application/json")
        .header("webhook-id", event_id)
        .header("webhook-timestamp", timestamp_seconds);
    if let Some(secret) = &destination.secret {
        let signature =
            compute_signature(secret, &format!("{event_id}.{timestamp_seconds}.{body}"));
        request = request.header("webhook-signature", signature);
    }

    match request.body(body).send().await {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => Err(DeliveryError::Status(response.status())),
        Err(error) if error.is_timeout() => Err(DeliveryError::Timeout),
        Err(_) => Err(DeliveryError::Unreachable),
    }
}

/// Signs `content` as the Standard Webhooks specification defines. A `secret` that is not `whsec_`
/// followed by Base64 is used as it is.
fn compute_signature(secret: &str, content: &str) -> String {
    let decoded_secret = secret
        .strip_prefix("whsec_")
        .and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
    let key_bytes = decoded_secret.as_deref().unwrap_or(secret.as_bytes());
    let tag = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, key_bytes),
        content.as_bytes(),
    );
    format!("v1,{}", BASE64_STANDARD.encode(tag))
}

/// The fields of an alert's payload that a Slack message shows.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AlertText {
    title: String,
    details: Vec<String>,
    #[serde(rename = "next")]
    suggested_command: Option<String>,
}

/// The body of a request to a Slack incoming webhook.
#[derive(Serialize)]
struct SlackMessage<'a> {
    text: String,
    #[serde(rename = "mrkdwn")]
    is_markdown: bool,
    unfurl_links: bool,
    unfurl_media: bool,
    blocks: Vec<SlackBlock<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "section")]
struct SlackBlock<'a> {
    text: SlackText<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "plain_text")]
struct SlackText<'a> {
    text: &'a str,
    emoji: bool,
}

/// Converts the JSON text of an alert to a Slack message. It is all plain text, so that no server
/// can mention a channel or disguise a link.
fn format_slack_body(alert_json: &str) -> String {
    let alert: AlertText = serde_json::from_str(alert_json).unwrap_or_default();
    let title = escape_slack_text(&alert.title);
    let details: Vec<_> = alert
        .details
        .iter()
        .map(|line| escape_slack_text(line))
        .collect();
    let next_step = alert
        .suggested_command
        .map(|command| format!("Next: {}", escape_slack_text(&command)))
        .unwrap_or_default();

    let sections = [title, details.join("\n"), next_step];
    let sections: Vec<_> = sections
        .iter()
        .filter(|section| !section.is_empty())
        .map(|section| &section[..section.floor_char_boundary(MAX_SLACK_SECTION_BYTES)])
        .collect();
    let message = SlackMessage {
        text: sections.join("\n"),
        is_markdown: false,
        unfurl_links: false,
        unfurl_media: false,
        blocks: sections
            .iter()
            .map(|text| SlackBlock {
                text: SlackText { text, emoji: false },
            })
            .collect(),
    };
    json!(message).to_string()
}

/// Makes hidden characters visible, and escapes the three control characters of Slack's markup.
fn escape_slack_text(text: &str) -> String {
    escape_line(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slack_body_is_escaped_plain_text_without_empty_sections() {
        let expected = concat!(
            r#"{"text":"&lt;!channel&gt;\nNext: check","mrkdwn":false,"unfurl_links":false,"#,
            r#""unfurl_media":false,"blocks":[{"type":"section","#,
            r#""text":{"type":"plain_text","text":"&lt;!channel&gt;","emoji":false}},"#,
            r#"{"type":"section","#,
            r#""text":{"type":"plain_text","text":"Next: check","emoji":false}}]}"#,
        );
        let alert_json = r#"{"title":"<!channel>","details":[],"next":"check"}"#;
        assert_eq!(format_slack_body(alert_json), expected);
    }

    #[test]
    fn signature_is_the_same_for_a_raw_and_an_encoded_secret() {
        // The signed content is `ID.TIMESTAMP.BODY`, and `c2VjcmV0` is `secret` in Base64.
        let expected = "v1,490pAcC1LQ1k1cOcmH0da199+A88OKCj0Io4WnJlp68=";
        assert_eq!(compute_signature("secret", "id.1.{}"), expected);
        assert_eq!(compute_signature("whsec_c2VjcmV0", "id.1.{}"), expected);
    }

    #[test]
    fn only_errors_about_the_message_are_rejections() {
        assert!(DeliveryError::Status(StatusCode::PAYLOAD_TOO_LARGE).is_rejection());
        assert!(!DeliveryError::Status(StatusCode::NOT_FOUND).is_rejection());
        assert!(!DeliveryError::Timeout.is_rejection());
    }
}
