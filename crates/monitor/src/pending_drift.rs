//! The drift of a server that awaits approval: its findings, and the consumers that they affect. It
//! is computed from the call log and cached in the store.
//!
//! *Drift* is a difference between a server's live catalog and the approved one, and each change in
//! it is a *finding*. A finding's *impact* lists the *consumers* (named clients) whose logged or
//! declared calls it affects.
//!
//! An *observation* is the result of comparing the two catalogs. A *poisoning* finding, which
//! reports instructions to the model from an attacker, ranks above every severity class.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use toolkeel_contract::{Catalog, Deprecation, impact::Impact};
use toolkeel_gateway::{CatalogObservation, ServerConfigSnapshot};
use toolkeel_store::{Error, Store};

use crate::usage::{IMPACT_WINDOW, UsageHistory};

/// The key under which the summary is stored.
const SUMMARY_TOPIC: &str = "drift";
const MAX_STORED_FINDINGS: usize = 200;

/// The findings of a server's current drift, with their impact. It is stored and printed as JSON.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct PendingDrift {
    /// Up to 200 findings as JSON, most severe first.
    pub findings: Vec<Value>,
    /// Each affected consumer, with the call count of the finding that affects most of its calls.
    pub impact: Vec<Impact>,
    /// A sentence on how much of the call log `impact` is based on.
    #[serde(rename = "log")]
    pub log_coverage: Option<String>,
}

impl PendingDrift {
    /// Reads the cached drift of `server`. It is empty if none has been stored.
    pub async fn load(store: &Store, server: &str) -> Result<Self, Error> {
        let summaries = store.list_summaries(Some(server), SUMMARY_TOPIC).await?;
        Ok(summaries.into_values().next().unwrap_or_default())
    }

    /// Computes the impact of the findings of `observation`, and caches the result in the store.
    pub(crate) async fn recompute(
        store: &Store,
        server: &str,
        config: &ServerConfigSnapshot,
        observation: &Arc<CatalogObservation>,
    ) -> Result<Self, Error> {
        let usage = UsageHistory::load(Some(store), &config.project, server, IMPACT_WINDOW).await?;
        let config = config.clone();
        let observation = Arc::clone(observation);
        let computation = spawn_blocking(move || Self::compute(&usage, &config, &observation));

        let pending = computation.await.unwrap_or_default();
        store.save_summary(server, SUMMARY_TOPIC, &pending).await?;
        Ok(pending)
    }

    fn compute(
        usage: &UsageHistory,
        config: &ServerConfigSnapshot,
        observation: &CatalogObservation,
    ) -> Self {
        // The most severe findings come first, so that `MAX_STORED_FINDINGS` drops the others.
        let mut findings = observation.findings.clone();
        findings.sort_by_key(|finding| {
            Reverse((
                finding.is_poisoning(),
                finding.class(),
                finding.security_category.is_some(),
            ))
        });

        let live_catalog = observation.catalog.as_ref().map(Catalog::to_parsed);
        // `add_impact` sets each finding's `impact`, and returns whether any finding can affect a
        // consumer. Only then does it matter how well the log covers the default 30 days.
        let depends_on_log = usage.add_impact(
            &config.project,
            &config.history,
            live_catalog.as_deref(),
            &mut findings,
        );
        let log_coverage =
            depends_on_log.then(|| usage.format_coverage(Deprecation::DEFAULT_USAGE_WINDOW));

        let stored_findings = findings.iter().take(MAX_STORED_FINDINGS);
        Self {
            findings: stored_findings.map(|finding| json!(finding)).collect(),
            impact: merge_impact(
                findings
                    .iter()
                    .flat_map(|finding| finding.impact.iter().flatten()),
            ),
            log_coverage,
        }
    }
}

/// Merges `impacts` into one for each consumer, with the most calls first. It takes the maximum and
/// not the sum of the call counts, because several findings can affect the same calls.
fn merge_impact<'a>(impacts: impl Iterator<Item = &'a Impact>) -> Vec<Impact> {
    let mut by_consumer = BTreeMap::new();
    for impact in impacts {
        let merged = by_consumer
            .entry(&impact.consumer)
            .or_insert_with(|| impact.clone());
        merged.call_count = merged.call_count.max(impact.call_count);
        merged.is_declared |= impact.is_declared;
    }

    let mut merged_impacts: Vec<_> = by_consumer.into_values().collect();
    merged_impacts.sort_by_key(|impact| Reverse(impact.call_count));
    merged_impacts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_impact(consumer: &str, call_count: u64, is_declared: bool) -> Impact {
        Impact {
            consumer: consumer.to_owned(),
            call_count,
            is_declared,
        }
    }

    #[test]
    fn merge_impact_keeps_the_highest_call_count_of_each_consumer() {
        let impacts = [
            build_impact("a", 3, true),
            build_impact("b", 9, false),
            build_impact("a", 5, false),
        ];
        assert_eq!(
            merge_impact(impacts.iter()),
            [build_impact("b", 9, false), build_impact("a", 5, true)]
        );
    }

    #[test]
    fn pending_drift_keeps_its_stored_keys() {
        let stored_json = r#"{"findings":[{}],"impact":[{"consumer":"a","calls":3}],"log":"text"}"#;
        let pending: PendingDrift = serde_json::from_str(stored_json).unwrap();
        assert_eq!(serde_json::to_string(&pending).unwrap(), stored_json);
    }
}
