//! The duration type of the replay and rollout settings.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A duration that is serialized as text with a unit, such as `500ms` or `24h`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct HumanDuration(pub Duration);

impl TryFrom<String> for HumanDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        humantime::parse_duration(&text).map(Self).map_err(|_| {
            format!("expected a duration with a unit, such as `500ms` or `24h`, not `{text}`")
        })
    }
}

impl From<HumanDuration> for String {
    fn from(duration: HumanDuration) -> Self {
        humantime::format_duration(duration.0).to_string()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn duration_is_serialized_with_units() {
        assert_eq!(json!(HumanDuration(Duration::from_secs(90))), "1m 30s");
    }

    #[test]
    fn duration_without_unit_is_rejected() {
        assert!(HumanDuration::try_from("500".to_owned()).is_err());
    }
}
