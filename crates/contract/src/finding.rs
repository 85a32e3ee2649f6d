//! A finding: one change or lint violation, as the diff and the lints report it.
//!
//! The *diff* compares two catalogs (what a server lists), and a *lint* checks a single one. An
//! *entry* is a tool, prompt or resource template. A *consumer* is a named client of the gateway.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolkeel_schema::Digest;

use crate::{ChangeClass, FailureMode, SecurityCategory, Subject, rule::Rule};

/// The number of hexadecimal digits in a finding id. It is large enough that a server cannot
/// construct two texts with the same id.
const ID_DIGIT_COUNT: usize = 32;

/// A line of a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    /// The path of the file, as reports show it.
    pub file: String,
    /// The line number, starting at 1.
    pub line: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.file, self.line)
    }
}

/// The calls of one consumer that a finding affects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Impact {
    /// The name of the consumer.
    pub consumer: String,
    /// The number of affected calls in the call log.
    #[serde(rename = "calls")]
    pub call_count: u64,
    /// Whether the finding affects a call that `toolkeel.toml` declares for the consumer.
    #[serde(
        rename = "declared",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_declared: bool,
}

/// One change between two catalogs, or one violation of a lint.
#[derive(Clone, Debug)]
pub struct Finding {
    /// The rule that reports it.
    pub rule: &'static Rule,
    /// The name of the server, or `None` for a catalog that has no name.
    pub server: Option<String>,
    /// The server or entry that it refers to.
    pub subject: Subject,
    /// A JSON Pointer into the arguments or the result, or, for a lint, into the entry's
    /// definition. It is empty for the subject as a whole.
    pub path: String,
    /// A one-line description. It may contain unescaped text from the server.
    pub message: String,
    /// Why it needs a security review, or `None` if it does not.
    pub security_category: Option<SecurityCategory>,
    /// How a previously valid call now fails.
    pub failure: Option<FailureMode>,
    /// A complete `arguments` object, or a complete result, that demonstrates the break.
    pub witness: Option<Value>,
    /// The text or value before the change.
    pub old_value: Option<Value>,
    /// The text or value after the change.
    pub new_value: Option<Value>,
    /// The text that violates a lint, or the line to write instead.
    pub evidence: Option<String>,
    /// The line of the project's files that it refers to.
    pub location: Option<Location>,
    /// The affected consumers. An empty list means that there are none, and `None` that the
    /// impact was not computed.
    pub impact: Option<Vec<Impact>>,
    /// The digest of any other input that the finding depends on, so that its id changes with it.
    pub context_digest: Option<Digest>,
}

impl Finding {
    /// Creates a finding about the server as a whole, with no optional field set.
    pub fn new(rule: &'static Rule, message: impl Into<String>) -> Self {
        Self {
            rule,
            server: None,
            subject: Subject::Server,
            path: String::new(),
            message: message.into(),
            security_category: None,
            failure: None,
            witness: None,
            old_value: None,
            new_value: None,
            evidence: None,
            location: None,
            impact: None,
            context_digest: None,
        }
    }

    /// Sets the values before and after the change.
    pub(crate) fn with_values(self, old: Option<&Value>, new: Option<&Value>) -> Self {
        Self {
            old_value: old.cloned(),
            new_value: new.cloned(),
            ..self
        }
    }

    /// Flags the finding for security review.
    pub(crate) fn with_security_category(self, category: SecurityCategory) -> Self {
        Self {
            security_category: Some(category),
            ..self
        }
    }

    /// Sets the name of the server.
    pub fn with_server(self, server: Option<&str>) -> Self {
        Self {
            server: server.map(String::from),
            ..self
        }
    }

    /// Computes the id, `RULE:DIGEST`, which identifies this change and no later one.
    ///
    /// Users store ids in `[[exceptions]]`, so the message is not an input.
    pub fn compute_id(&self) -> String {
        let entry = self
            .subject
            .entry()
            .map(|(section, id)| [section.key(), id]);
        let context_digest = self.context_digest.map(Value::from);
        let inputs = json!([
            self.server,
            entry,
            self.path,
            self.old_value,
            self.new_value,
            context_digest
        ]);

        let digest = Digest::from_json(&inputs).to_string();
        let digits = &digest.trim_prefix("sha256:")[..ID_DIGIT_COUNT];
        format!("{}:{digits}", self.rule.id)
    }

    /// Returns the rule id in `finding_id`, or `None` if it does not have the form `RULE:DIGEST`.
    pub(crate) fn parse_rule_id(finding_id: &str) -> Option<&str> {
        let (rule_id, digits) = finding_id.split_once(':')?;
        let is_digest =
            digits.len() == ID_DIGIT_COUNT && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_digest.then_some(rule_id)
    }

    /// Returns whether it reports text that attacks the model or deceives a reviewer.
    pub fn is_poisoning(&self) -> bool {
        self.security_category == Some(SecurityCategory::Poisoning)
    }

    /// Returns the class of its rule.
    pub fn class(&self) -> ChangeClass {
        self.rule.class
    }
}
