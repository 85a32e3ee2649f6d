//! `adapt`: approves a changed catalog together with an adapter, so that the gateway can keep
//! serving the callers of the previous revision.
//!
//! A *catalog* is what a server lists, such as its tools. A *revision* is an approved catalog in
//! the lock (`toolkeel.lock`), identified by its *surface digest*, a hash of every served field. An
//! *adapter* is a list of declarative steps that translate calls and results between two revisions.
//!
//! A *tool table* is one tool's policy in `toolkeel.toml`, and must follow a renamed tool.
//! *Poisoning* is an instruction to the model that an attacker has put into a catalog.

mod planner;
mod tables;

use toolkeel_contract::{Adapter, AdapterCoverage, Catalog, ChangeClass, Digest};
use toolkeel_platform::clock::today;
use toolkeel_project::{Archive, ConfigEditor, Lock, Project, Transaction};
use toolkeel_report::{FailureThreshold, Report};

use self::planner::{AdapterPlanner, PlannedAdapter, PlannedEdits};
use crate::{
    compare::{HealthCheck, compare_servers, compare_with_source},
    context::Context,
    error::Error,
    guards::TableChange,
    next_step::POISONING_HELP,
};

/// What to adapt.
pub struct AdaptOptions<'a> {
    /// The server's name.
    pub server: &'a str,
    /// A source to read the new catalog from in place of the running server.
    pub source: Option<&'a str>,
    /// The old and the new name of each renamed tool that the diff does not detect.
    pub renames: &'a [(String, String)],
}

/// The result of [`plan_adaptation`], which must be shown to the user before it is applied.
pub struct AdaptationPlan {
    /// The changes from the previous revision, or the findings that prevent an adapter.
    pub report: Report,
    /// The adapter, or `None` if the server failed or cannot be approved.
    pub proposal: Option<AdapterProposal>,
}

/// An adapter from the previous revision to the new catalog.
pub struct AdapterProposal {
    /// The adapter that `toolkeel.toml` has for these two revisions, or else a derived one.
    pub adapter: Adapter,
    /// The breaking changes that the adapter is proved to resolve, and those that remain.
    pub coverage: AdapterCoverage,
    /// The edits to make, or `None` if everything is recorded already.
    pub update: Option<AdapterUpdate>,
}

/// The edits of `toolkeel.toml` and of the lock that record an adapter and its revision.
pub struct AdapterUpdate {
    /// The edits of tool tables in `toolkeel.toml`.
    pub table_changes: Vec<TableChange>,
    /// The surface digest of the new revision.
    pub revision: Digest,
    server: String,
    project: Project,
    lock: Lock,
    /// `toolkeel.toml` with every edit made in memory.
    editor: ConfigEditor,
    catalog: Catalog,
}

/// Compares a server with the lock, and derives and verifies an adapter for the change.
pub fn plan_adaptation(
    context: &Context,
    options: &AdaptOptions<'_>,
) -> Result<AdaptationPlan, Error> {
    let name = options.server;
    let project = context.load_project()?;
    let lock = Lock::read(&project)?;
    let server = project.get_server(name)?;
    // The archive holds retired revisions, through which the adapters of older ones may still lead.
    let history = Archive::read(&project)?.build_revision_history(&project, &lock, name)?;

    let mut report = Report::new(FailureThreshold::Changes(ChangeClass::Patch));
    let comparison = match options.source {
        Some(source) => Some(compare_with_source(context, &project, &lock, name, source)?),
        None => compare_servers(
            context,
            &project,
            &lock,
            &[name],
            HealthCheck::Skip,
            &mut report,
        )?
        .pop(),
    };
    // There is no comparison if the server failed, which `report` then lists as unchecked.
    let Some(comparison) = comparison else {
        return Ok(AdaptationPlan {
            report,
            proposal: None,
        });
    };
    // Poisoning prevents the approval unless it is suppressed. `add_findings` returns the findings
    // that are not suppressed.
    if !report
        .add_findings(comparison.poisoning_errors, &project.suppressions, today())
        .is_empty()
    {
        report.findings.extend(comparison.findings);
        report.blocks_locking = true;
        report.next_step = Some(POISONING_HELP.to_owned());
        return Ok(AdaptationPlan {
            report,
            proposal: None,
        });
    }
    let live = comparison.live;
    // The lock is committed and read back, so this rejects a catalog that contains a secret or is
    // nested too deeply to parse.
    Lock::validate_catalog(&live, &context.secrets)?;

    let planner = AdapterPlanner::new(context, &project, options, server, &history, &live);
    let Some(PlannedAdapter {
        adapter,
        coverage,
        edits,
    }) = planner.plan_adapter(live, &mut report)?
    else {
        return Ok(AdaptationPlan {
            report,
            proposal: None,
        });
    };
    let update = edits.map(
        |PlannedEdits {
             editor,
             catalog,
             revision,
             table_changes,
         }| AdapterUpdate {
            table_changes,
            revision,
            server: name.to_owned(),
            project,
            lock,
            editor,
            catalog,
        },
    );
    Ok(AdaptationPlan {
        report,
        proposal: Some(AdapterProposal {
            adapter,
            coverage,
            update,
        }),
    })
}

impl AdapterUpdate {
    /// Writes both files in one transaction.
    pub fn apply(self) -> Result<(), Error> {
        let mut transaction = Transaction::begin(&self.project.root)?;
        self.editor.stage_write(&mut transaction)?;
        let changes = [(self.server, Some(self.catalog))].into();
        self.lock
            .stage_changes(&self.project, &mut transaction, changes)?;
        Ok(transaction.commit()?)
    }
}
