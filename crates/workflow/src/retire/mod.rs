//! `retire`: stops serving a tool, an argument or a revision, once nothing depends on it.
//!
//! A *revision* is an approved version of a server's catalog. A *consumer* is a named caller in the
//! gateway's call log. The absence of calls proves nothing if the log is incomplete, so
//! insufficient *coverage* is a blocker too.

mod archive;
mod blockers;

use toolkeel_contract::{Deprecation, DeprecationTarget};
use toolkeel_monitor::{Dependent, LogCoverage};
use toolkeel_platform::clock::today;
use toolkeel_project::ConfigEditor;

use self::{archive::archive_revision, blockers::find_blockers};
use crate::{
    context::Context,
    deprecation_target::{ResolvedTarget, TargetSpec, ensure_not_retired},
    error::Error,
    impact::load_usage_history,
};

/// The result of [`plan_retirement`], which must be shown to the user before it is applied.
pub struct RetirementPlan {
    /// The reasons why the target should not be retired yet, as clauses.
    pub blockers: Vec<String>,
    /// The consumers that still use the target.
    pub dependents: Vec<Dependent>,
    /// How much of the traffic `dependents` is based on.
    pub log_coverage: LogCoverage,
    /// The reason for which the user overrides the blockers. It is `None` if there are none.
    override_reason: Option<String>,
    resolved: ResolvedTarget,
    deprecation: Deprecation,
}

/// Checks whether `target` can be retired. With an `override_reason`, it can despite any blockers.
pub fn plan_retirement(
    context: &Context,
    target: TargetSpec<'_>,
    override_reason: Option<&str>,
) -> Result<RetirementPlan, Error> {
    let resolved = ResolvedTarget::resolve(context, target)?;
    let deprecation = resolved.get_deprecation();
    ensure_not_retired(&deprecation)?;

    let usage = load_usage_history(
        &resolved.project,
        &resolved.server,
        deprecation.usage_window,
    )?;
    let dependents = resolved.build_dependents_query().find_dependents(&usage);
    let log_coverage = usage.measure_coverage(deprecation.usage_window);
    let mut blockers = find_blockers(&resolved, &deprecation, &dependents);
    blockers.extend(usage.coverage_warnings(deprecation.usage_window));

    let override_reason = if blockers.is_empty() {
        None
    } else {
        override_reason.map(String::from)
    };
    Ok(RetirementPlan {
        blockers,
        dependents,
        log_coverage,
        override_reason,
        resolved,
        deprecation,
    })
}

impl RetirementPlan {
    /// Returns the server's name.
    pub fn server(&self) -> &str {
        &self.resolved.server
    }

    /// Returns the tool, argument or revision to retire. A revision moves from the lock to the
    /// archive; anything else is only marked as retired in `toolkeel.toml`.
    pub fn target(&self) -> &DeprecationTarget {
        &self.deprecation.target
    }

    /// Returns whether the plan may be applied, because it has no blockers or overrides them.
    pub fn is_allowed(&self) -> bool {
        self.blockers.is_empty() || self.override_reason.is_some()
    }

    /// Records the retirement. The caller must have checked [`Self::is_allowed`].
    pub fn apply(self) -> Result<(), Error> {
        let Self {
            resolved,
            mut deprecation,
            override_reason,
            ..
        } = self;
        let mut editor = ConfigEditor::new(&resolved.project, &resolved.server)?;
        if let DeprecationTarget::Revision(_) = resolved.target {
            return archive_revision(resolved, editor, override_reason);
        }

        // If an adapter (a mapping between revisions) renames the tool, the new name is recorded,
        // so that callers of the retired tool are told what to use.
        if deprecation.replacement.is_none()
            && let DeprecationTarget::Tool(tool) = &resolved.target
        {
            let history = &resolved.history;
            let translation =
                history.compose_translation(resolved.revision_index, history.newest_index(), tool);
            deprecation.replacement = translation.rename;
        }
        deprecation.retired_on = Some(today());
        deprecation.override_reason = override_reason;
        editor.set_deprecation(&deprecation);
        Ok(editor.write(&resolved.project)?)
    }
}
