//! `check --base`: reports what the lock has approved since a git revision, for code review.
//!
//! The *lock* (`toolkeel.lock`) holds each server's approved catalog, and the *base lock* is that
//! file at the git revision. A removal is *announced* if the item was already deprecated at that
//! revision, and is *due* once its removal date, if any, has come. A due removal is suppressed, so
//! that it does not fail the check.

use toolkeel_contract::{
    Catalog, CatalogFilter, Deprecation, Finding, RemovalStatus, Suppression, diff_server,
};
use toolkeel_platform::clock::today;
use toolkeel_project::{Archive, Lock, Project};
use toolkeel_report::Report;

use crate::{context::Context, error::Error, impact::CatalogChange, sources::mask_catalog};

/// The lock as it was at a git revision.
pub(super) struct BaseLock<'a> {
    /// The lock at that revision.
    pub lock: Lock,
    git_revision: &'a str,
}

/// The differences between the base lock and the current lock.
#[derive(Default)]
pub(super) struct BaseComparison<'a> {
    /// The changes that the current lock has approved.
    pub findings: Vec<Finding>,
    /// The name and the base catalog of each selected server that the base lock has.
    pub base_catalogs: Vec<(&'a str, &'a Catalog)>,
    /// A suppression for each removal that was announced and is due.
    suppressions: Vec<Suppression>,
}

impl<'a> BaseLock<'a> {
    /// Reads the lock of `project` at `git_revision`.
    pub fn read(project: &Project, git_revision: &'a str) -> Result<Self, Error> {
        Ok(Self {
            lock: Lock::read_at(project, git_revision)?,
            git_revision,
        })
    }

    /// Compares this lock with `current_lock` for the servers in `names`.
    ///
    /// This needs no server, so `--skip` does not apply. The current tool filter applies only to
    /// the current lock, so that a change under review cannot conceal a removal by adding a filter.
    pub fn compare_with(
        &'a self,
        context: &Context,
        project: &Project,
        current_lock: &Lock,
        archive: &Archive,
        names: &[&'a str],
        report: &mut Report,
    ) -> Result<BaseComparison<'a>, Error> {
        // Deprecations are read at the git revision, so that one change cannot both announce a
        // removal and make it.
        let deprecations_by_server = project.read_deprecations_at(self.git_revision)?;
        let mut comparison = BaseComparison::default();
        for &name in names {
            let old = self.lock.servers.get(name);
            let new = current_lock.servers.get(name);
            if old.is_none() && new.is_none() {
                continue;
            }
            let mut findings = diff_locked_catalogs(context, project, name, old, new);

            if let Some(old) = old {
                comparison.base_catalogs.push((name, old));
                if !findings.is_empty() {
                    let history = archive.build_revision_history(project, &self.lock, name)?;
                    let change = CatalogChange {
                        server: name,
                        history: &history,
                        new_catalog: new,
                    };
                    // Adds to `findings` the consumers (named callers) that each change affects.
                    change.add_impact(context, project, &mut findings, report);
                }
                let deprecations = deprecations_by_server
                    .get(name)
                    .map_or(&[][..], Vec::as_slice);
                for finding in &mut findings {
                    comparison
                        .suppressions
                        .extend(classify_removal(finding, old, deprecations));
                }
            }
            comparison.findings.extend(findings);
        }
        Ok(comparison)
    }
}

impl BaseComparison<'_> {
    /// Adds the approved changes to `report`, and asks for a review unless it has a next step.
    pub fn add_to_report(self, project: &Project, git_revision: &str, report: &mut Report) {
        let mut suppressions = project.suppressions.clone();
        suppressions.extend(self.suppressions);
        let has_changes = !report
            .add_findings(self.findings, &suppressions, today())
            .is_empty();
        if has_changes && report.next_step.is_none() {
            report.next_step = Some(format!(
                "The lock has approved these since {git_revision}: review them before you merge."
            ));
        }
    }
}

/// Diffs two locked catalogs of the server `name` with secrets masked. Only `new` is filtered.
fn diff_locked_catalogs(
    context: &Context,
    project: &Project,
    name: &str,
    old: Option<&Catalog>,
    new: Option<&Catalog>,
) -> Vec<Finding> {
    let default_filter = CatalogFilter::default();
    let filter = project
        .servers
        .get(name)
        .map_or(&default_filter, |server| &server.catalog_filter);
    let copy_masked = |catalog: &Catalog| mask_catalog(catalog.clone(), &context.secrets);
    let old = old.map(copy_masked);
    let new = new.map(|catalog| copy_masked(catalog).filtered_by(filter));
    diff_server(name, old.as_ref(), new.as_ref())
}

/// Returns a suppression if `finding` is a removal that was announced and is due, unless it needs a
/// security review, as any finding with a `security_category` does. Any other removal gets the
/// reason why it is not due as its evidence.
fn classify_removal(
    finding: &mut Finding,
    old: &Catalog,
    deprecations: &[Deprecation],
) -> Option<Suppression> {
    let objection = match RemovalStatus::from_finding(finding, old, deprecations, today())? {
        RemovalStatus::Due(_) if finding.security_category.is_some() => return None,
        RemovalStatus::Due(removal_date) => {
            let reason = match removal_date {
                Some(date) => format!("it was announced for {date}"),
                None => "it was announced".to_owned(),
            };
            return Suppression::new(finding.compute_id(), reason, None).ok();
        }
        RemovalStatus::Early(date) => format!("this removal comes before its date, {date}"),
        RemovalStatus::Unannounced => {
            "this removal was never announced: run `toolkeel deprecate`, and release that first"
                .to_owned()
        }
    };
    finding.evidence = Some(objection);
    None
}
