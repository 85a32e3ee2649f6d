//! Resolves the tool, argument or revision that `deprecate` and `retire` act on.
//!
//! A *revision* is an approved version of a server's catalog in the lock (`toolkeel.lock`). It has
//! two hashes: the *surface digest* covers every served field, and the *contract digest* covers
//! only what a call means.

use std::collections::BTreeSet;

use toolkeel_contract::{Deprecation, DeprecationTarget, RevisionHistory};
use toolkeel_monitor::DependentsQuery;
use toolkeel_project::{Archive, Lock, Project, Server};

use crate::{
    context::Context,
    error::Error,
    lookup::{find_revision, find_tool_revision, split_target},
};

/// The help for an error about a tool's arguments.
pub(crate) const LIST_ARGUMENTS_HELP: &str =
    "`toolkeel revisions SERVER REVISION` lists each tool's arguments";

/// A tool, an argument or a revision, as the user names it.
#[derive(Clone, Copy)]
pub struct TargetSpec<'a> {
    /// `SERVER/TOOL`, or `SERVER@REVISION` with a digest prefix.
    pub subject: &'a str,
    /// An argument of the tool. A nested one is written as `filter/status`.
    pub argument: Option<&'a str>,
}

/// A target that exists in the lock, with the project that it belongs to.
pub(crate) struct ResolvedTarget {
    /// The project.
    pub project: Project,
    /// The server's name, which is a key of `project.servers`.
    pub server: String,
    /// The server's revisions.
    pub history: RevisionHistory,
    /// The tool, argument or revision.
    pub target: DeprecationTarget,
    /// The index of the revision itself, or of the newest that has the tool or the argument.
    pub revision_index: usize,
}

impl ResolvedTarget {
    /// Loads the project, and finds the target that `spec` names.
    pub fn resolve(context: &Context, spec: TargetSpec<'_>) -> Result<Self, Error> {
        let project = context.load_project()?;
        let lock = Lock::read(&project)?;
        let archive = Archive::read(&project)?;

        let server_names: BTreeSet<_> = project.servers.keys().map(String::as_str).collect();
        // A name may contain `@`, so the text before it must be a configured server.
        let server_and_prefix = spec
            .subject
            .rsplit_once('@')
            .filter(|(server, _)| server_names.contains(server));
        let (server, tool) = match server_and_prefix {
            Some((server, _)) => (server, None),
            None => split_target(spec.subject, &server_names)?,
        };
        let history = archive.build_revision_history(&project, &lock, server)?;

        let (target, revision_index) = match (tool, spec.argument, server_and_prefix) {
            (Some(tool), None, _) => {
                let index = find_tool_revision(&history, server, tool)?;
                (DeprecationTarget::Tool(tool.to_owned()), index)
            }
            (Some(tool), Some(argument), _) => resolve_argument(&history, server, tool, argument)?,
            (None, None, Some((_, prefix))) => resolve_revision(&history, server, prefix)?,
            _ => {
                return Err(Error::usage(
                    format!("the target `{}` does not name a tool", spec.subject),
                    "use SERVER/TOOL, or SERVER@REVISION without `--argument`; \
                     `toolkeel revisions SERVER` lists the revisions",
                ));
            }
        };
        Ok(Self {
            project,
            server: server.to_owned(),
            history,
            target,
            revision_index,
        })
    }

    /// Returns the server's configuration.
    pub fn server_config(&self) -> &Server {
        &self.project.servers[&self.server]
    }

    /// Returns the deprecation that `toolkeel.toml` has for the target, or else one with defaults.
    pub fn get_deprecation(&self) -> Deprecation {
        let matches_target = |deprecation: &&Deprecation| match (&deprecation.target, &self.target)
        {
            // The file may name a revision by its surface digest or by its contract digest.
            (DeprecationTarget::Revision(digest), DeprecationTarget::Revision(_)) => {
                self.history.find_by_digest(*digest) == Some(self.revision_index)
            }
            (configured_target, target) => configured_target == target,
        };
        let configured = self
            .server_config()
            .deprecations
            .iter()
            .find(matches_target);
        configured
            .cloned()
            .unwrap_or_else(|| Deprecation::new(self.target.clone()))
    }

    /// Returns the query for the consumers that depend on the target.
    pub fn build_dependents_query(&self) -> DependentsQuery<'_> {
        DependentsQuery {
            project: &self.project,
            history: &self.history,
            server: &self.server,
            target: &self.target,
            revision_index: self.revision_index,
        }
    }
}

/// Fails if the target of `deprecation` is already retired.
pub(crate) fn ensure_not_retired(deprecation: &Deprecation) -> Result<(), Error> {
    if deprecation.retired_on.is_some() {
        return Err(Error::usage(
            format!("{} is already retired", deprecation.target),
            "no further step is needed; its deprecation in toolkeel.toml has the date",
        ));
    }
    Ok(())
}

/// Returns the target for `argument` of `tool`, and the index of the newest revision that has it.
fn resolve_argument(
    history: &RevisionHistory,
    server: &str,
    tool: &str,
    argument: &str,
) -> Result<(DeprecationTarget, usize), Error> {
    // An unknown tool gets its own error, which suggests a name.
    find_tool_revision(history, server, tool)?;
    let target = DeprecationTarget::Argument {
        tool: tool.to_owned(),
        name: argument.trim_prefix('/').to_owned(),
    };
    let index = DependentsQuery::find_revision_index(history, &target).ok_or_else(|| {
        Error::usage(
            format!("`{tool}` has no argument `{argument}`"),
            LIST_ARGUMENTS_HELP,
        )
    })?;
    Ok((target, index))
}

/// Returns the target for the revision whose digest starts with `prefix`, and its index.
fn resolve_revision(
    history: &RevisionHistory,
    server: &str,
    prefix: &str,
) -> Result<(DeprecationTarget, usize), Error> {
    let index = find_revision(history, server, prefix)?;
    if index == history.newest_index() {
        return Err(Error::usage(
            format!("`{prefix}` is the newest revision, and nothing replaces it"),
            "approve a newer revision first; `toolkeel revisions SERVER` lists the older ones",
        ));
    }
    Ok((
        DeprecationTarget::Revision(history.revisions()[index].digests.surface),
        index,
    ))
}
