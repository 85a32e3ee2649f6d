//! `approve`: shows how servers differ from the lock, and records their live catalogs in it.
//!
//! The *lock* (`toolkeel.lock`) holds each server's approved *catalog*: its tools, prompts and
//! resource templates. The *live* catalog is what the server lists now. A *tool table* holds one
//! tool's policy in `toolkeel.toml`, and must follow a renamed tool. A `pin` is a digest that the
//! catalog must match.

mod planner;
mod proposal;

use std::collections::{BTreeMap, BTreeSet};

use toolkeel_contract::{Catalog, Finding, TableMove};
use toolkeel_project::{Archive, ConfigEditor, Lock, Project, Transaction};
use toolkeel_report::Report;

use self::planner::{ApprovalPlanner, PlannedApproval};
use crate::{
    context::Context,
    error::Error,
    guards::{TableChange, list_table_changes},
    lookup::ServerSelection,
    outcome::Outcome,
};

/// What to approve.
pub struct ApproveOptions<'a> {
    /// `SERVER` or `SERVER/TOOL`. `None` selects every server.
    pub target: Option<&'a str>,
    /// A source to read the catalog from in place of the running server. It requires `target`.
    pub source: Option<&'a str>,
}

/// The result of [`plan_approval`], which must be shown to the user before it is applied.
pub struct ApprovalPlan {
    /// The changes, including those of servers that cannot be approved.
    pub report: Report,
    /// A finding for each server whose `pin` will not match the approved catalog.
    pub broken_pins: Vec<Finding>,
    /// The edits to make, or `None` if there is nothing to record.
    pub update: Option<LockUpdate>,
}

/// The edits of the lock and of `toolkeel.toml` that record an approval.
pub struct LockUpdate {
    project: Project,
    lock: Lock,
    /// The new catalog of each server, or `None` to remove the server from the lock.
    catalogs: BTreeMap<String, Option<Catalog>>,
    /// The tool tables to move, by server.
    table_moves: BTreeMap<String, Vec<TableMove>>,
}

/// Compares the selected servers with the lock, and returns what approving them would record.
pub fn plan_approval(
    context: &Context,
    options: &ApproveOptions<'_>,
) -> Result<ApprovalPlan, Error> {
    let project = context.load_project()?;
    let lock = Lock::read(&project)?;
    let archive = Archive::read(&project)?;

    // `manages_server` is false for a locked server that this configuration does not load, such as
    // one that only this user has disabled. Its entry must stay in the lock.
    let server_names: BTreeSet<_> = project
        .servers
        .keys()
        .chain(lock.servers.keys())
        .map(String::as_str)
        .filter(|name| project.manages_server(name))
        .collect();
    let selection = ServerSelection::resolve(options.target, server_names)?;
    // The removal of a server from the configuration cannot be approved for one tool.
    if let (Some(_), [name]) = (selection.tool, &selection.servers[..]) {
        project.get_server(name)?;
    }

    let planner = ApprovalPlanner::new(context, &project, &lock, &archive, selection.tool);
    let PlannedApproval {
        report,
        broken_pins,
        catalogs,
        table_moves,
    } = planner.plan_servers(&selection.servers, options.source)?;
    let has_changes = !catalogs.is_empty();
    let update = has_changes.then_some(LockUpdate {
        project,
        lock,
        catalogs,
        table_moves,
    });
    Ok(ApprovalPlan {
        report,
        broken_pins,
        update,
    })
}

impl ApprovalPlan {
    /// Returns the outcome once the plan is applied. Changes do not fail it, since they are
    /// approved, but a server that cannot be approved does.
    pub fn get_outcome(&self) -> Outcome {
        if self.report.is_incomplete() {
            Outcome::Incomplete
        } else if self.report.blocks_locking {
            Outcome::Failed
        } else {
            Outcome::Passed
        }
    }
}

impl LockUpdate {
    /// Returns the servers whose entries in the lock will change.
    pub fn list_servers(&self) -> Vec<&str> {
        self.catalogs.keys().map(String::as_str).collect()
    }

    /// Returns the edits of tool tables in `toolkeel.toml`.
    pub fn list_table_changes(&self) -> Vec<TableChange> {
        self.table_moves
            .iter()
            .flat_map(|(server, moves)| list_table_changes(server, moves))
            .collect()
    }

    /// Returns whether `toolkeel.toml` will be written as well as the lock.
    pub fn edits_config(&self) -> bool {
        !self.table_moves.is_empty()
    }

    /// Writes both files in one transaction.
    pub fn apply(self) -> Result<(), Error> {
        let project = &self.project;
        let mut transaction = Transaction::begin(&project.root)?;
        // One editor edits the file for every server, but it must be created with one selected.
        if let Some(first_server) = self.table_moves.keys().next() {
            let mut editor = ConfigEditor::new(project, first_server)?;
            for (server, moves) in &self.table_moves {
                editor.select_server(server);
                editor.move_tables(&project.get_server(server)?.catalog_filter, moves);
            }
            editor.stage_write(&mut transaction)?;
        }
        self.lock
            .stage_changes(project, &mut transaction, self.catalogs)?;
        Ok(transaction.commit()?)
    }
}
