//! Detects that a wrapper is stale.
//!
//! A *wrapper* is a server that exposes a command-line program as tools. It is *stale* if the
//! program has changed since the wrapper was generated. The gateway calls the wrapper's health tool
//! before its first use, and again whenever a result reports another version.
//!
//! The *upstream* is the proxied server. A *drift check* compares it with its approved catalog and
//! includes the health check, so invalidating the drift check schedules both.

use std::{mem, rc::Rc, time::Duration};

use serde_json::{Value, json};
use toolkeel_contract::{
    ChangeClass, Digest,
    wrapper::{
        HEALTH_TOOL, RESULT_VERSION_KEY, STALE_KEY, check_staleness, parse_health_report,
        report_version_change,
    },
};
use toolkeel_policy::CompiledEntry;
use toolkeel_protocol::{RawObject, parse_value};

use super::{Upstream, UpstreamConnection};
use crate::{drift::DriftEvent, revisions::RevisionPolicy};

const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(20);
const TOOL_VERSION_KEY: &str = "tool_version";
/// In a longer result, only `_meta` is searched for versions.
const MAX_SEARCHED_BYTES: usize = 64 << 10;

/// The versions that one result reports. A version that it does not report is `null`.
pub(super) struct ReportedVersions {
    /// The program version for which the wrapper was generated.
    pinned_version: Value,
    /// The version that the program reports for itself.
    tool_version: Value,
    /// The array of the wrapper's staleness flag and the installed version.
    staleness: Value,
}

impl ReportedVersions {
    /// Extracts the versions from the JSON `text` of a result, if it has any.
    fn parse(text: &str) -> Option<Self> {
        let is_searchable = text.len() <= MAX_SEARCHED_BYTES;
        // A substring search avoids parsing most results, because both version keys contain it.
        if is_searchable && !text.contains("_version") {
            return None;
        }
        let result = RawObject::parse(text)?;
        let meta = result.parse_member("_meta");
        let tool_version = match meta.get(TOOL_VERSION_KEY) {
            Some(version) => version.clone(),
            None if is_searchable => find_version_in_output(&result).unwrap_or_default(),
            None => Value::Null,
        };
        let pinned_version = meta[RESULT_VERSION_KEY].clone();
        if pinned_version.is_null() && tool_version.is_null() {
            return None;
        }
        Some(Self {
            pinned_version,
            tool_version,
            staleness: json!([meta[STALE_KEY], meta["cli_actual_version"]]),
        })
    }

    fn as_mut_fields(&mut self) -> [&mut Value; 3] {
        [
            &mut self.pinned_version,
            &mut self.tool_version,
            &mut self.staleness,
        ]
    }
}

/// Finds the version in the program's own output, whose envelope may have it under `meta`.
fn find_version_in_output(result: &RawObject<'_>) -> Option<Value> {
    let structured_output = result.get("structuredContent").and_then(parse_value);
    let output = structured_output
        .or_else(|| parse_value(result.parse_member("content")[0]["text"].as_str()?))?;
    output["meta"]
        .get(TOOL_VERSION_KEY)
        .or(output.get(TOOL_VERSION_KEY))
        .cloned()
}

impl UpstreamConnection {
    /// Returns the health report of a stale wrapper, or `null` for any other upstream.
    ///
    /// A check that passes is not repeated until a result reports another version, because it may
    /// be expensive.
    pub(super) async fn fetch_wrapper_health(
        &self,
        upstream: &Upstream,
        policy: &RevisionPolicy,
        catalog: &Value,
    ) -> Value {
        if self.is_healthy_wrapper.get()
            || !policy.server().catalog_filter.includes_tool(HEALTH_TOOL)
        {
            return Value::Null;
        }
        let response = self
            .transport
            .call_tool_if_listed(catalog, HEALTH_TOOL, &json!({}), HEALTH_CHECK_TIMEOUT)
            .await;
        let report = match response {
            Some(Ok(result)) => parse_health_report(&result),
            Some(Err(error)) => {
                upstream.log_message(&format!("`{HEALTH_TOOL}` has failed: {error}"));
                None
            }
            None => return Value::Null,
        };
        let mut report = report
            .filter(|report| check_staleness(report).is_some())
            .unwrap_or_default();
        self.is_healthy_wrapper.set(report.is_null());
        upstream.context.secrets.mask_json(&mut report);
        report
    }

    /// Compares the versions in the JSON `result` with those that `entry` last reported. A change
    /// triggers a new health check.
    pub fn record_versions(
        &self,
        upstream: &Upstream,
        policy: &RevisionPolicy,
        entry: &CompiledEntry,
        result: &str,
    ) {
        let Some(mut current) = ReportedVersions::parse(result) else {
            return;
        };
        for version in current.as_mut_fields() {
            upstream.context.secrets.mask_json(version);
        }
        let mut versions_by_tool = policy.endpoint.reported_versions.borrow_mut();
        let stored = versions_by_tool
            .entry(Rc::clone(&entry.name))
            .or_insert_with(|| ReportedVersions {
                pinned_version: current.pinned_version.clone(),
                tool_version: current.tool_version.clone(),
                // This differs from any reported staleness, so the first such report triggers a
                // health check.
                staleness: json!([null, null]),
            });

        for (stored_version, new_version) in stored
            .as_mut_fields()
            .into_iter()
            .zip(current.as_mut_fields())
        {
            // A failed result may report no version, which is not a change.
            if new_version.is_null() || stored_version == new_version {
                continue;
            }
            let old_version = mem::replace(stored_version, new_version.clone());
            if old_version.is_null() {
                continue;
            }
            self.is_healthy_wrapper.set(false);
            self.invalidate_drift_check();
            // The health check reports a change of the staleness array.
            if !new_version.is_array() {
                log_version_change(upstream, policy, &old_version, new_version);
            }
        }
    }
}

fn log_version_change(
    upstream: &Upstream,
    policy: &RevisionPolicy,
    old_version: &Value,
    new_version: &Value,
) {
    let finding =
        report_version_change(old_version, new_version).with_server(Some(policy.server_name()));
    upstream.log_message(&finding.message);
    let event = DriftEvent {
        revision_digest: policy.digests.surface,
        live_digest: Digest::from_json(&json!([old_version, new_version])),
        class: ChangeClass::Suspicious,
        findings: json!([finding]),
    };
    upstream
        .context
        .call_log
        .record_drift(policy.server_name(), event);
}
