//! Reads the call log, to name the consumers that a change affects.
//!
//! The gateways write the *call log* to the *store*, which is their database. A *consumer* is a
//! named caller, which is known from the log or is declared in `toolkeel.toml`. The log's
//! *coverage* is how much of the traffic it has, which limits what the absence of a call proves.

use std::time::Duration;

use serde_json::json;
use toolkeel_contract::{Catalog, ChangeClass, Deprecation, Finding, RevisionHistory};
use toolkeel_monitor::{IMPACT_WINDOW, UsageHistory};
use toolkeel_project::Project;
use toolkeel_report::Report;
use toolkeel_store::Store;

use crate::{context::Context, error::Error, runtime::run_interruptibly};

/// Reads the calls to `server` in the most recent `window`. It does not create a store: without
/// one, the history is empty.
pub(crate) fn load_usage_history(
    project: &Project,
    server: &str,
    window: Duration,
) -> Result<UsageHistory, Error> {
    let config = project.resolve_store_config()?;
    run_interruptibly(async {
        let store = if config.exists() {
            Some(Store::open(&config).await?)
        } else {
            None
        };
        let usage = UsageHistory::load(store.as_ref(), project, server, window).await?;
        if let Some(store) = store {
            store.close().await;
        }
        Ok(usage)
    })?
}

/// A change of one server's catalog, whose effect on consumers is to be reported.
pub(crate) struct CatalogChange<'a> {
    /// The server's name.
    pub server: &'a str,
    /// The server's revisions. The change starts from the newest.
    pub history: &'a RevisionHistory,
    /// The catalog after the change, or `None` if the server is removed.
    pub new_catalog: Option<&'a Catalog>,
}

impl CatalogChange<'_> {
    /// Adds to each of `findings` the consumers that it affects, and adds the coverage of the call
    /// log to `report`. If the store cannot be read, `report` gets a warning instead.
    pub fn add_impact(
        &self,
        context: &Context,
        project: &Project,
        findings: &mut [Finding],
        report: &mut Report,
    ) {
        let server = self.server;
        let has_declared_consumers = project
            .consumers
            .values()
            .any(|consumer| consumer.list_calls_to(server).next().is_some());
        let has_store = project
            .resolve_store_config()
            .is_ok_and(|config| config.exists());
        let has_usage_data = has_declared_consumers || has_store;
        // `Patch` is the lowest class of change, for which no consumers are reported.
        if !has_usage_data
            || findings
                .iter()
                .all(|finding| finding.class() <= ChangeClass::Patch)
        {
            return;
        }

        let usage = match load_usage_history(project, server, IMPACT_WINDOW) {
            Ok(usage) => usage,
            Err(error) => {
                let reason = context.mask_text(&error.to_string());
                report
                    .warnings
                    .push(format!("{server}: no callers are named: {reason}"));
                return;
            }
        };
        let can_affect_consumers =
            usage.add_impact(project, self.history, self.new_catalog, findings);
        // One command can add the impact of a server twice, and its coverage is reported once.
        let has_coverage = report
            .log_coverage
            .iter()
            .any(|(_, figures)| figures["server"] == server);
        if can_affect_consumers && !has_coverage {
            let coverage = usage.measure_coverage(Deprecation::DEFAULT_USAGE_WINDOW);
            report
                .log_coverage
                .push((coverage.format_sentence(), json!(coverage)));
        }
    }
}
