//! A consumer that uses a deprecated target, and how it is printed.
//!
//! A *consumer* is a named client of the gateway, and its *declaration* is its table in
//! `toolkeel.toml`, which can list the calls that it makes. The *target* is a tool, an argument or
//! a *revision* (an approved version of a server's catalog). A *pinned* API key may use only one
//! revision.
//!
//! Operators read this to learn whom to contact before they remove the target. A consumer's
//! *approval scope* is only displayed here.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolkeel_contract::impact::Impact;
use toolkeel_report::{escape::escape_line, format_impact};
use toolkeel_store::time::format_timestamp;

/// A consumer that uses a deprecated tool, argument or revision.
#[derive(Default)]
pub struct Dependent {
    /// The consumer's name, its call count, and whether it has declared the use.
    pub impact: Impact,
    /// Whether one of the consumer's API keys is pinned to the deprecated revision.
    pub is_pinned: bool,
    pub(super) last_call_at: Option<Timestamp>,
    /// The owner, as the consumer's declaration has it.
    pub(super) owner: Option<String>,
    /// What the consumer is approved for, as its declaration has it.
    pub(super) approval_scope: Option<String>,
    /// The contacts from the consumer's declaration and from its API keys.
    pub(super) contacts: BTreeSet<String>,
}

/// The JSON form of a [`Dependent`], which is stored, printed and sent in alerts.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct DependentRecord {
    /// The name of the consumer.
    pub consumer: String,
    /// The number of its logged calls that use the target.
    #[serde(rename = "calls")]
    pub call_count: u64,
    /// Whether `toolkeel.toml` declares that the consumer uses the target.
    #[serde(rename = "declared", skip_serializing_if = "std::ops::Not::not")]
    pub is_declared: bool,
    /// The timestamp of the last of those calls.
    #[serde(rename = "last")]
    pub last_call_at: Option<String>,
    /// Whether one of the consumer's API keys is pinned to the target.
    #[serde(rename = "pinned")]
    pub is_pinned: bool,
    /// What the consumer is approved for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_scope: Option<String>,
    /// The consumer's contacts, separated by commas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contact: Option<String>,
    /// The owner of the consumer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

impl Dependent {
    /// Converts the dependent to its serializable form.
    pub fn to_record(&self) -> DependentRecord {
        let contacts: Vec<_> = self.contacts.iter().map(String::as_str).collect();
        DependentRecord {
            consumer: self.impact.consumer.clone(),
            call_count: self.impact.call_count,
            is_declared: self.impact.is_declared,
            last_call_at: self.last_call_at.map(format_timestamp),
            is_pinned: self.is_pinned,
            approval_scope: self.approval_scope.clone(),
            contact: (!contacts.is_empty()).then(|| contacts.join(", ")),
            owner: self.owner.clone(),
        }
    }

    /// Returns the JSON of [`Self::to_record`].
    pub fn to_json(&self) -> Value {
        json!(self.to_record())
    }

    /// Formats the dependent as one indented, escaped line that ends in a newline.
    pub fn to_line(&self) -> String {
        let record = self.to_record();
        // A consumer that only has a pinned key has no calls to report, so just its name is shown.
        let has_usage = record.call_count > 0 || record.is_declared;
        let mut parts = vec![if has_usage {
            format_impact(&self.impact)
        } else {
            record.consumer
        }];
        if let Some(last_call_at) = record.last_call_at {
            parts.push(format!("last at {last_call_at}"));
        }
        if record.is_pinned {
            parts.push("a key is pinned to it".to_owned());
        }
        for (label, value) in [
            ("approval scope", record.approval_scope),
            ("contact", record.contact),
            ("owner", record.owner),
        ] {
            if let Some(value) = value {
                parts.push(format!("{label}: {value}"));
            }
        }
        format!("  {}\n", escape_line(&parts.join("; ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_pinned_dependent() -> Dependent {
        Dependent {
            impact: Impact {
                consumer: "agent".to_owned(),
                ..Impact::default()
            },
            is_pinned: true,
            ..Dependent::default()
        }
    }

    #[test]
    fn dependent_json_keeps_its_keys_and_order() {
        let dependent = Dependent {
            impact: Impact {
                consumer: "agent".to_owned(),
                call_count: 3,
                is_declared: true,
            },
            is_pinned: false,
            last_call_at: Some(Timestamp::UNIX_EPOCH),
            owner: Some("team".to_owned()),
            approval_scope: Some("reads".to_owned()),
            contacts: BTreeSet::from(["bob".to_owned(), "ada".to_owned()]),
        };
        let expected = concat!(
            r#"{"consumer":"agent","calls":3,"declared":true,"last":"1970-01-01T00:00:00Z","#,
            r#""pinned":false,"approval_scope":"reads","contact":"ada, bob","owner":"team"}"#,
        );
        assert_eq!(dependent.to_json().to_string(), expected);
    }

    #[test]
    fn dependent_json_omits_missing_contact_details() {
        assert_eq!(
            build_pinned_dependent().to_json().to_string(),
            r#"{"consumer":"agent","calls":0,"last":null,"pinned":true}"#
        );
    }

    #[test]
    fn line_of_a_pinned_dependent_has_no_call_count() {
        assert_eq!(
            build_pinned_dependent().to_line(),
            "  agent; a key is pinned to it\n"
        );
    }
}
