//! Compares a live catalog with the lock, and classifies the findings by their effect on calls.
//!
//! The comparison is CPU-bound and runs on a blocking thread. `upstream::drift_checker` schedules
//! it and caches the resulting [`DriftReport`].
//!
//! The *lock* has the approved *revisions* of a server's catalog. *Drift* is any difference between
//! the live catalog and the nearest revision, and a *finding* reports one difference. A finding is
//! *suppressed* if the configuration has an exception for it. A *wrapper* is a server that exposes
//! a command-line program, and is *stale* once that program has changed.
//!
//! An *entry* is a tool, prompt or resource template, and a *section* has all entries of one kind.
//! A *surface digest* is a hash of every served field of a catalog.
//!
//! The report decides which calls are rejected and which entries are listed. The *monitor* raises
//! alerts from its summary. A finding's *class* is its severity. A tool's *successor* is the same
//! tool in the newest revision.

use std::{borrow::Cow, sync::Arc};

use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};
use toolkeel_contract::{
    Catalog, CatalogError, ChangeClass, Digest, Finding, Section, check_pin, diff_server, wrapper,
};
use toolkeel_lint::poison;
use toolkeel_platform::{Secrets, clock::today};
use toolkeel_policy::{CompiledEntry, DriftStatus};

use crate::config::UpstreamConfig;

/// The key of a catalog document under which the health report of a stale wrapper is stored.
pub(crate) const HEALTH_KEY: &str = "toolkeel/health";

/// The result of comparing one live catalog with the lock.
pub(crate) struct DriftReport {
    /// The digest of all inputs of the comparison. See [`digest_report_inputs`].
    pub input_digest: Digest,
    /// The index of the revision that is nearest to the live catalog.
    pub revision: usize,
    /// The status of each changed entry, by section and name. Unchanged entries are absent.
    statuses: [HashMap<String, DriftStatus>; Section::ALL.len()],
    /// The names that only the live catalog has, by section.
    unapproved_names: [HashSet<String>; Section::ALL.len()],
    /// Whether the live catalog has none of the digests in the server's `pin` setting.
    pub violates_pin: bool,
    /// The summary for the monitor.
    pub observation: Arc<CatalogObservation>,
}

/// The summary of a live catalog from which the monitor raises alerts.
#[derive(Clone)]
pub struct CatalogObservation {
    /// The surface digest of the live catalog.
    pub live_digest: Digest,
    /// The surface digest of the revision that is nearest to the live catalog.
    pub revision_digest: Digest,
    /// A digest that changes whenever the findings change.
    pub findings_digest: Digest,
    /// The findings that are not suppressed.
    pub findings: Vec<Finding>,
    /// The live catalog, or `None` if it equals the revision and has no filtered tool.
    pub catalog: Option<Catalog>,
}

/// A difference from the lock, as the call log records it.
pub(crate) struct DriftEvent {
    /// The surface digest of the nearest revision.
    pub revision_digest: Digest,
    /// Identifies the live state. The store keeps one record for each pair of digests.
    pub live_digest: Digest,
    /// The most severe class of the findings.
    pub class: ChangeClass,
    /// The findings as a JSON array, including those that are suppressed.
    pub findings: Value,
}

/// Returns a digest that changes whenever the report for the catalog `document` could change.
///
/// It includes the date, because a suppression may have expired.
pub(crate) fn digest_report_inputs(document: &Value, has_reduced_capabilities: bool) -> Digest {
    // `era` is the server's generation of the MCP protocol.
    let keys = [
        "era",
        "instructions",
        "tools",
        "prompts",
        "resourceTemplates",
        HEALTH_KEY,
    ];
    let part_digests = keys.map(|key| Value::from(Digest::from_json(&document[key])));
    Digest::from_json(&json!([
        part_digests,
        has_reduced_capabilities,
        today().to_string()
    ]))
}

/// A comparison of a live catalog with the nearest revision, while its report is being built.
struct Comparison<'a> {
    config: &'a UpstreamConfig,
    revision: usize,
    locked: Cow<'a, Catalog>,
    live: Catalog,
    findings: Vec<Finding>,
    statuses: [HashMap<String, DriftStatus>; Section::ALL.len()],
}

impl DriftReport {
    /// Compares the catalog `document` with the lock. It also returns the drift to log, if any.
    ///
    /// `has_reduced_capabilities` means that the upstream was offered fewer client capabilities
    /// than when it was locked. It may then hide the tools that this client could not use.
    pub fn compute_for_catalog(
        config: &UpstreamConfig,
        mut document: Value,
        input_digest: Digest,
        has_reduced_capabilities: bool,
        secrets: &Secrets,
    ) -> Result<(Self, Option<DriftEvent>), CatalogError> {
        let health = document
            .as_object_mut()
            .and_then(|members| members.shift_remove(HEALTH_KEY))
            .unwrap_or_default();
        let mut live = Catalog::parse(document, &config.server().catalog_filter)?;
        live.edit_text(|value| secrets.mask_json(value));

        let suppressed_ids = config.project.list_suppressed_findings();
        let is_suppressed = |finding: &Finding| {
            !suppressed_ids.is_empty() && suppressed_ids.contains(finding.compute_id().as_str())
        };
        let mut comparison = Comparison::with_nearest_revision(config, live);
        comparison.apply_findings(is_suppressed);
        comparison.apply_wrapper_health(&health, is_suppressed);
        comparison.apply_unmatched_exclusions(has_reduced_capabilities);
        let unapproved_names = comparison.list_unapproved_names();

        let live_digest = comparison.live.compute_surface_digest();
        let revision_digest = config.history.revisions()[comparison.revision]
            .digests
            .surface;
        let event = build_drift_event(&comparison.findings, revision_digest, live_digest, &health);
        // `filtered_tools` names the live tools that the configured filters have removed.
        let is_distinct =
            live_digest != revision_digest || !comparison.live.filtered_tools.is_empty();
        let catalog = is_distinct.then(|| {
            let mut catalog = comparison.live.clone();
            catalog.compact();
            catalog
        });

        if has_reduced_capabilities {
            comparison.restore_hidden_tools();
        }
        let pin_violation = comparison.find_pin_violation();
        let violates_pin = pin_violation.is_some();
        let Comparison {
            revision,
            mut findings,
            statuses,
            ..
        } = comparison;
        findings.retain(|finding| {
            let is_significant =
                finding.class() > ChangeClass::None || finding.security_category.is_some();
            is_significant && !is_suppressed(finding)
        });
        findings.extend(pin_violation);

        let findings_digest =
            Digest::from_json(&findings.iter().map(Finding::compute_id).collect());
        let observation = Arc::new(CatalogObservation {
            live_digest,
            revision_digest,
            findings_digest,
            findings,
            catalog,
        });
        Ok((
            Self {
                input_digest,
                revision,
                statuses,
                unapproved_names,
                violates_pin,
                observation,
            },
            event,
        ))
    }

    /// Returns the status of `entry`, which belongs to [`Self::revision`], if it has changed.
    pub fn find_status(&self, entry: &CompiledEntry) -> Option<&DriftStatus> {
        self.statuses[entry.section as usize].get(&*entry.name)
    }

    /// Whether the upstream has an entry `name` that the revision does not have.
    pub fn is_unapproved(&self, section: Section, name: &str) -> bool {
        self.unapproved_names[section as usize].contains(name)
    }

    /// Whether the monitor has anything to report.
    pub fn has_findings(&self) -> bool {
        !self.observation.findings.is_empty()
    }

    /// Returns the names in `section` that list results omit because of drift.
    pub fn list_unlisted_names(&self, section: Section) -> HashSet<&String> {
        self.statuses[section as usize]
            .iter()
            .filter(|(_, status)| status.is_unlisted())
            .map(|(name, _)| name)
            .collect()
    }
}

fn build_drift_event(
    findings: &[Finding],
    revision_digest: Digest,
    surface_digest: Digest,
    health: &Value,
) -> Option<DriftEvent> {
    let class = findings.iter().map(Finding::class).max()?;
    // A stale wrapper may have an unchanged catalog, so its health report is part of the digest.
    let live_digest = if health.is_null() {
        surface_digest
    } else {
        Digest::from_json(&json!([Value::from(surface_digest), health]))
    };
    Some(DriftEvent {
        revision_digest,
        live_digest,
        class,
        findings: json!(findings),
    })
}

/// Orders diffs by the number of changed entries, and then by the number of findings.
fn measure_distance(findings: &[Finding]) -> (usize, usize) {
    let subject_count = findings
        .chunk_by(|left, right| left.subject == right.subject)
        .count();
    (subject_count, findings.len())
}

impl<'a> Comparison<'a> {
    /// Diffs `live` against the allowed revisions, and keeps the nearest. The newest wins a tie.
    fn with_nearest_revision(config: &'a UpstreamConfig, mut live: Catalog) -> Self {
        let server_name = &config.server_name;
        let mut nearest: Option<(usize, Vec<Finding>, Cow<Catalog>)> = None;
        for &revision in config.allowed_revisions.iter().rev() {
            let locked = config.history.catalog(revision).to_parsed();
            // With equal tool policies on both sides, the diff shows only what the server changed.
            live = live.with_policies_from(&locked);
            let findings = diff_server(server_name, Some(&locked), Some(&live));
            let is_exact = findings.is_empty();
            let is_nearer = nearest.as_ref().is_none_or(|(_, nearest_findings, _)| {
                measure_distance(&findings) < measure_distance(nearest_findings)
            });
            if is_nearer {
                nearest = Some((revision, findings, locked));
            }
            if is_exact {
                break;
            }
        }

        let (revision, mut findings, locked) = nearest.unwrap_or_default();
        let live = live.with_policies_from(&locked);
        // Poisoning is text in the catalog that injects instructions into the model.
        let poisoning_findings = poison::find_new_errors(&locked, &live).into_iter();
        findings.extend(poisoning_findings.map(|finding| finding.with_server(Some(server_name))));
        Self {
            config,
            revision,
            locked,
            live,
            findings,
            statuses: Default::default(),
        }
    }

    /// Derives the status of each locked entry from its findings.
    fn apply_findings(&mut self, is_suppressed: impl Fn(&Finding) -> bool) {
        for finding in &self.findings {
            let Some((section, name)) = finding.subject.entry() else {
                continue;
            };
            let Some(locked_definition) = self.locked.entries(section).get(name) else {
                continue;
            };
            let status = self.statuses[section as usize]
                .entry(name.to_owned())
                .or_insert_with(|| {
                    let live_definition = self.live.entries(section).get(name);
                    live_definition.map_or(DriftStatus::Removed, DriftStatus::from_live_definition)
                });
            status.apply_finding(finding, locked_definition, is_suppressed(finding));
        }
    }

    /// Marks every tool as suspicious if `health` reports that the wrapped program has changed.
    fn apply_wrapper_health(&mut self, health: &Value, is_suppressed: impl Fn(&Finding) -> bool) {
        let Some(finding) = wrapper::check_staleness(health) else {
            return;
        };
        let finding = finding.with_server(Some(&self.config.server_name));
        if !is_suppressed(&finding) {
            for (name, definition) in self.live.entries(Section::Tools) {
                if name == wrapper::HEALTH_TOOL {
                    continue;
                }
                let status = self.statuses[Section::Tools as usize]
                    .entry(name.clone())
                    .or_insert_with(|| DriftStatus::from_live_definition(definition));
                if let DriftStatus::Changed(drift) = status {
                    drift.flags.is_suspicious = true;
                }
            }
        }
        self.findings.push(finding);
    }

    /// Blocks each tool that an unmatched item of `exclude_tools` may have been meant for.
    fn apply_unmatched_exclusions(&mut self, has_reduced_capabilities: bool) {
        let unmatched_guards = self.config.find_unmatched_exclusions(&self.live);
        if unmatched_guards.is_empty() {
            return;
        }
        let tool_statuses = &mut self.statuses[Section::Tools as usize];
        // After a rollback, the excluded tool may be one that the lock has under a former name.
        for tool in self.locked.entries(Section::Tools).keys() {
            if self.config.history.has_no_successor(self.revision, tool) {
                tool_statuses.insert(tool.clone(), DriftStatus::PossiblyExcluded);
            }
        }
        for guard in unmatched_guards {
            for tool in &guard.suspected_tools {
                tool_statuses.insert(tool.clone(), DriftStatus::PossiblyExcluded);
            }
            // The upstream may hide the excluded tool from this client, which alone is not drift.
            if !has_reduced_capabilities || !guard.suspected_tools.is_empty() {
                self.findings.push(guard.finding);
            }
        }
    }

    fn list_unapproved_names(&self) -> [HashSet<String>; Section::ALL.len()] {
        let mut names = Section::ALL.map(|section| {
            let locked_entries = self.locked.entries(section);
            let live_names = self.live.entries(section).keys();
            live_names
                .filter(|&name| !locked_entries.contains_key(name))
                .cloned()
                .collect::<HashSet<_>>()
        });
        names[Section::Tools as usize].extend(self.live.filtered_tools.iter().cloned());
        names
    }

    /// Treats the locked tools that are missing from the live catalog as unchanged, for the pin and
    /// the monitor. Their statuses stay, so calls to them are still rejected.
    fn restore_hidden_tools(&mut self) {
        for name in self.locked.entries(Section::Tools).keys() {
            if !self.live.entries(Section::Tools).contains_key(name) {
                self.live.copy_tool_from(name, &self.locked);
                self.findings
                    .retain(|finding| finding.subject.entry() != Some((Section::Tools, name)));
            }
        }
    }

    /// Checks the server's `pin`, which applies only to its configured endpoint.
    fn find_pin_violation(&self) -> Option<Finding> {
        if self.config.endpoint_id.is_some() {
            return None;
        }
        check_pin(
            &self.config.server_name,
            &self.live,
            &self.config.server().pins,
        )
    }
}
