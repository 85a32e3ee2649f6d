//! The JSON form of a [`Finding`], which reports print and the store keeps.
//!
//! A *finding* is one reported change or lint violation, and its *subject* is the server, tool,
//! prompt or resource template that it refers to. The keys are a public format, and some differ
//! from the names of the fields.

use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};
use serde_json::Value;

use crate::{FailureMode, Finding, Location, Section, SecurityCategory, Subject, rules::all_rules};

/// Returns the JSON key that holds the id of a subject in `section`.
fn get_subject_key(section: Section) -> &'static str {
    match section {
        Section::Tools => "tool",
        Section::Prompts => "prompt",
        Section::ResourceTemplates => "resourceTemplate",
    }
}

impl Finding {
    /// Parses a serialized finding for display, or returns `None` if `json` is not one.
    ///
    /// The context digest is not serialized, so the parsed finding may have a different id.
    pub fn from_json(json: &Value) -> Option<Self> {
        let get_string = |key: &str| json[key].as_str().map(String::from);
        let rule = all_rules().find(|rule| json["rule"] == rule.id)?;
        let subject = Section::ALL.into_iter().find_map(|section| {
            let id = json[get_subject_key(section)].as_str()?;
            Some(Subject::new(section, id))
        });

        Some(Self {
            server: get_string("server"),
            subject: subject.unwrap_or(Subject::Server),
            path: get_string("path")?,
            security_category: SecurityCategory::deserialize(&json["concern"]).ok(),
            failure: FailureMode::deserialize(&json["failure"]).ok(),
            witness: json.get("witness").cloned(),
            old_value: json.get("before").cloned(),
            new_value: json.get("after").cloned(),
            evidence: get_string("evidence"),
            impact: Vec::deserialize(&json["impact"]).ok(),
            ..Self::new(rule, get_string("message")?)
        })
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("server", &self.server)?;
        // `tool` is always present, and is `null` for any other subject.
        map.serialize_entry("tool", &self.subject.tool_name())?;
        if let Some((section, id)) = self.subject.entry()
            && section != Section::Tools
        {
            map.serialize_entry(get_subject_key(section), id)?;
        }

        map.serialize_entry("rule", self.rule.id)?;
        map.serialize_entry("class", self.class().name())?;
        map.serialize_entry("security", &self.security_category.is_some())?;
        if let Some(category) = self.security_category {
            map.serialize_entry("concern", category.name())?;
        }
        map.serialize_entry("aspect", self.rule.category.name())?;
        map.serialize_entry("path", &self.path)?;
        map.serialize_entry("message", &self.message)?;

        if let Some(failure) = self.failure {
            map.serialize_entry("failure", &failure)?;
        }
        let values = [
            ("witness", &self.witness),
            ("before", &self.old_value),
            ("after", &self.new_value),
        ];
        for (key, value) in values {
            if let Some(value) = value {
                map.serialize_entry(key, value)?;
            }
        }
        if let Some(evidence) = &self.evidence {
            map.serialize_entry("evidence", evidence)?;
        }
        if let Some(Location { file, line }) = &self.location {
            map.serialize_entry("file", file)?;
            map.serialize_entry("line", line)?;
        }
        if let Some(impact) = &self.impact {
            map.serialize_entry("impact", impact)?;
        }

        map.serialize_entry("id", &self.compute_id())?;
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{finding::Impact, rules::request::DEFAULT_CHANGED};

    fn build_finding() -> Finding {
        let impact = Impact {
            consumer: "agent".to_owned(),
            call_count: 3,
            is_declared: true,
        };
        Finding {
            server: Some("crm".to_owned()),
            subject: Subject::Prompt("report".to_owned()),
            path: "/days".to_owned(),
            security_category: Some(SecurityCategory::Limit),
            failure: Some(FailureMode::Reinterpreted),
            witness: Some(json!({})),
            old_value: Some(json!(7)),
            new_value: Some(json!(30)),
            evidence: Some("text".to_owned()),
            impact: Some(vec![impact]),
            ..Finding::new(&DEFAULT_CHANGED, "changed")
        }
    }

    #[test]
    fn finding_serializes_with_public_keys_in_order() {
        let location = Location {
            file: "toolkeel.lock".to_owned(),
            line: 4,
        };
        let finding = Finding {
            location: Some(location),
            ..build_finding()
        };
        // The id ends in the first 32 hex digits of a SHA-256 digest of the server, subject, path,
        // old and new value, and context digest. Users store ids, so it must never change.
        let expected = concat!(
            r#"{"server":"crm","tool":null,"prompt":"report","rule":"default-changed","#,
            r#""class":"breaking","security":true,"concern":"limit","aspect":"request","#,
            r#""path":"/days","message":"changed","failure":"reinterpreted","witness":{},"#,
            r#""before":7,"after":30,"evidence":"text","file":"toolkeel.lock","line":4,"#,
            r#""impact":[{"consumer":"agent","calls":3,"declared":true}],"#,
            r#""id":"default-changed:bbf52cd960e19da75df6ecd37adc7f51"}"#,
        );
        assert_eq!(json!(finding).to_string(), expected);
    }

    #[test]
    fn from_json_restores_a_serialized_finding() {
        let json = json!(build_finding());
        assert_eq!(json!(Finding::from_json(&json).unwrap()), json);
    }

    #[test]
    fn finding_id_does_not_depend_on_the_message() {
        let reworded = Finding {
            message: "other".to_owned(),
            ..build_finding()
        };
        assert_eq!(reworded.compute_id(), build_finding().compute_id());
    }
}
