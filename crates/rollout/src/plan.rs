//! The plan of a rollout: its stages, the consumers in each stage, and the limits of its gates.
//!
//! A *rollout* moves *consumers* (named callers) from a server's deployed release, the *baseline*,
//! to its next one, the *candidate*. A *gate* is a condition that a stage must meet before a
//! *promotion* advances the rollout.
//!
//! A rollout passes through its stages in this order, by one promotion each:
//!
//! | Stage | The candidate receives | Next stage |
//! |---|---|---|
//! | `Shadow` | Copies of read-only calls, whose results no caller sees | `Consumers` if the plan names any, otherwise as after `Consumers` |
//! | `Consumers` | The calls of the named consumers | The first percentage, or `Everyone` |
//! | `Percent(n)` | Also the calls of `n`% of all consumers | The next percentage, or `Everyone` |
//! | `Everyone` | All calls | None |

use std::{fmt, ops::Range, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::json;
use toolkeel_schema::Digest;

use crate::HumanDuration;

const VALID_P95_RATIOS: Range<f64> = 1.0..1e6;
/// The position of the first eight hex digits in a digest's text, after `sha256:`.
const PERCENTILE_DIGITS: Range<usize> = 7..15;

/// A server's `rollout` table in `toolkeel.toml`. A copy is stored with each rollout.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct RolloutPlan {
    /// The consumers that are routed to the candidate first.
    pub consumers: Vec<String>,
    /// The percentage of consumers in each later stage, in increasing order.
    pub percentages: Vec<u8>,
    /// The minimum duration of each stage.
    pub soak: HumanDuration,
    /// The minimum number of candidate calls in each stage.
    pub min_calls: u64,
    /// Whether an operator must review sampled results before any caller gets the candidate.
    pub sign_off: bool,
    /// Whether a stage is promoted automatically when all its gates pass.
    pub auto_promote: bool,
    /// The limits of the gates.
    pub max: Thresholds,
}

/// The limits of the gates. Each one but `p95` is the amount, from 0 to 1, by which the candidate's
/// rate of a [metric](crate::RolloutMetric) may exceed the baseline's.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    /// The limit on failed and cancelled calls.
    pub errors: f64,
    /// The limit on calls that the gateway rejects.
    pub refusals: f64,
    /// The limit on calls that follow a failure.
    pub retries: f64,
    /// The limit on calls that rely on a default.
    pub defaults: f64,
    /// The limit on calls in the shadow stage whose results differ between the two releases.
    pub differences: f64,
    /// The limit on reads and dry runs that report a side effect.
    pub side_effects: f64,
    /// The limit on results that belong to the wrong identity, such as another tenant.
    pub identity: f64,
    /// The maximum ratio of the candidate's 95th latency percentile to the baseline's.
    pub p95: f64,
}

/// One step of a rollout, which determines the calls that the candidate receives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The candidate receives only copies of read-only calls.
    Shadow,
    /// The candidate serves the consumers that the plan names.
    Consumers,
    /// The candidate also serves this percentage of all consumers.
    Percent(u8),
    /// The candidate serves all calls.
    Everyone,
}

impl Default for RolloutPlan {
    fn default() -> Self {
        Self {
            consumers: Vec::new(),
            percentages: vec![10, 50],
            soak: HumanDuration(Duration::from_hours(24)),
            min_calls: 100,
            sign_off: false,
            auto_promote: false,
            max: Thresholds::default(),
        }
    }
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            errors: 0.01,
            refusals: 0.01,
            retries: 0.02,
            defaults: 0.1,
            differences: 0.01,
            side_effects: 0.0,
            identity: 0.0,
            p95: 1.5,
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shadow => f.write_str("shadow"),
            Self::Consumers => f.write_str("consumers"),
            Self::Percent(percentage) => write!(f, "{percentage}%"),
            Self::Everyone => f.write_str("everyone"),
        }
    }
}

impl Thresholds {
    fn validate(&self) -> Result<(), String> {
        let Self {
            errors,
            refusals,
            retries,
            defaults,
            differences,
            side_effects,
            identity,
            p95,
        } = *self;
        for (key, rate) in [
            ("errors", errors),
            ("refusals", refusals),
            ("retries", retries),
            ("defaults", defaults),
            ("differences", differences),
            ("side_effects", side_effects),
            ("identity", identity),
        ] {
            if !(0.0..=1.0).contains(&rate) {
                return Err(format!(
                    "`max.{key}` must be a fraction from 0 to 1, not {rate}"
                ));
            }
        }

        if !VALID_P95_RATIOS.contains(&p95) {
            let Range { start, end } = VALID_P95_RATIOS;
            return Err(format!(
                "`max.p95` must be a ratio of at least {start} and below {end}, not {p95}"
            ));
        }
        Ok(())
    }
}

impl RolloutPlan {
    /// Checks the ranges of the values, and describes the first violation.
    pub fn validate(&self) -> Result<(), String> {
        let percentages = &self.percentages;
        let is_increasing = percentages.is_sorted_by(|earlier, later| earlier < later);
        let is_in_range = percentages
            .iter()
            .all(|percentage| (1..100).contains(percentage));
        if !is_increasing || !is_in_range {
            return Err(format!(
                "`percentages` must be increasing values from 1 to 99, not {percentages:?}"
            ));
        }

        if self.min_calls == 0 {
            return Err("`min_calls` must be above 0".to_owned());
        }
        self.max.validate()
    }

    /// Returns the stages in order.
    pub fn list_stages(&self) -> Vec<Stage> {
        let mut stages = vec![Stage::Shadow];
        if !self.consumers.is_empty() {
            stages.push(Stage::Consumers);
        }
        stages.extend(self.percentages.iter().copied().map(Stage::Percent));
        stages.push(Stage::Everyone);
        stages
    }

    /// Returns whether `stage` routes `consumer` to the candidate. A consumer that is included at
    /// one stage is also included at every later stage.
    pub fn includes_consumer(&self, stage: Stage, rollout_id: &str, consumer: &str) -> bool {
        let is_named = || self.consumers.iter().any(|name| name == consumer);
        match stage {
            Stage::Shadow => false,
            Stage::Consumers => is_named(),
            Stage::Percent(percentage) => {
                is_named() || compute_percentile(rollout_id, consumer) < u32::from(percentage)
            }
            Stage::Everyone => true,
        }
    }
}

/// Hashes a consumer to a number from 0 to 99, which every gateway replica computes identically.
fn compute_percentile(rollout_id: &str, consumer: &str) -> u32 {
    let digest = Digest::from_json(&json!([rollout_id, consumer])).to_short_string();
    let hex_digits = digest.get(PERCENTILE_DIGITS).unwrap_or("0");
    u32::from_str_radix(hex_digits, 16).unwrap_or(0) % 100
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn parse_plan(document: Value) -> RolloutPlan {
        serde_json::from_value(document).unwrap()
    }

    fn list_stage_names(plan: &RolloutPlan) -> Vec<String> {
        plan.list_stages().iter().map(Stage::to_string).collect()
    }

    #[test]
    fn default_plan_keeps_its_stored_form() {
        assert_eq!(
            serde_json::to_string(&RolloutPlan::default()).unwrap(),
            concat!(
                r#"{"consumers":[],"percentages":[10,50],"soak":"1day","min_calls":100,"#,
                r#""sign_off":false,"auto_promote":false,"max":{"errors":0.01,"refusals":0.01,"#,
                r#""retries":0.02,"defaults":0.1,"differences":0.01,"side_effects":0.0,"#,
                r#""identity":0.0,"p95":1.5}}"#
            )
        );
    }

    #[test]
    fn plan_without_consumers_skips_the_consumers_stage() {
        assert_eq!(
            list_stage_names(&RolloutPlan::default()),
            ["shadow", "10%", "50%", "everyone"]
        );
    }

    #[test]
    fn consumers_stage_follows_the_shadow_stage() {
        let plan = parse_plan(json!({"consumers": ["agent"], "percentages": []}));
        assert_eq!(list_stage_names(&plan), ["shadow", "consumers", "everyone"]);
    }

    #[test]
    fn named_consumer_is_included_at_every_stage_after_shadow() {
        let plan = parse_plan(json!({"consumers": ["agent"], "percentages": [1]}));
        let stages = plan.list_stages().into_iter();
        let inclusion: Vec<_> = stages
            .map(|stage| plan.includes_consumer(stage, "r1", "agent"))
            .collect();
        assert_eq!(inclusion, [false, true, true, true]);
    }

    #[test]
    fn consumer_percentile_is_stable_across_releases() {
        let plan = RolloutPlan::default();
        // `compute_percentile("r1", "agent")` is 54, and a stage includes the percentiles below its
        // percentage. A different hash would reassign consumers during a running rollout.
        assert!(!plan.includes_consumer(Stage::Percent(54), "r1", "agent"));
        assert!(plan.includes_consumer(Stage::Percent(55), "r1", "agent"));
    }

    #[test]
    fn percentages_must_increase_from_1_to_99() {
        for percentages in [json!([50, 10]), json!([10, 10]), json!([0]), json!([100])] {
            assert!(
                parse_plan(json!({"percentages": percentages}))
                    .validate()
                    .is_err()
            );
        }
        assert_eq!(
            parse_plan(json!({"percentages": [1, 99]})).validate(),
            Ok(())
        );
    }

    #[test]
    fn zero_min_calls_is_rejected() {
        assert!(parse_plan(json!({"min_calls": 0})).validate().is_err());
    }

    #[test]
    fn rate_limit_above_one_is_rejected_by_name() {
        assert_eq!(
            parse_plan(json!({"max": {"retries": 2}}))
                .validate()
                .unwrap_err(),
            "`max.retries` must be a fraction from 0 to 1, not 2"
        );
    }

    #[test]
    fn p95_ratio_below_one_is_rejected() {
        assert!(parse_plan(json!({"max": {"p95": 0.5}})).validate().is_err());
    }
}
