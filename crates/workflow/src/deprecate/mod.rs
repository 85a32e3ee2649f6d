//! `deprecate`: announces that a tool, an argument or a revision will be removed.
//!
//! A *revision* is an approved version of a server's catalog, and an *adapter* translates calls
//! from one revision to another. A *consumer* is a named caller in the gateway's call log.

mod replacement;

use std::time::Duration;

use jiff::civil::Date;
use toolkeel_contract::{Deprecation, DeprecationTarget, Migration};
use toolkeel_monitor::{Dependent, IMPACT_WINDOW, LogCoverage};
use toolkeel_platform::{clock::now, clock::today};
use toolkeel_project::{ConfigEditor, Project};

use self::replacement::resolve_replacement;
use crate::{
    context::Context,
    deprecation_target::{ResolvedTarget, TargetSpec, ensure_not_retired},
    error::Error,
    impact::load_usage_history,
    lookup::has_tool,
};

/// What to deprecate. An option that is `None` keeps the value of an existing deprecation.
pub struct DeprecateOptions<'a> {
    /// The tool, argument or revision.
    pub target: TargetSpec<'a>,
    /// What replaces it. By default, that is what the adapters translate it to.
    pub replacement: Option<&'a str>,
    /// The first day on which it may be removed.
    pub removal_date: Date,
    /// How far back `retire` will search the call log.
    pub usage_window: Option<Duration>,
    /// How many calls in that window `retire` will accept.
    pub max_calls: Option<u64>,
}

/// The result of [`plan_deprecation`], which must be shown to the user before it is applied.
pub struct DeprecationPlan {
    /// The server's name.
    pub server: String,
    /// The deprecation to record.
    pub deprecation: Deprecation,
    /// What callers must change to use the replacement, for each affected tool.
    pub migrations: Vec<Migration>,
    /// The consumers that use the target and must be notified.
    pub dependents: Vec<Dependent>,
    /// How much of the traffic `dependents` is based on.
    pub log_coverage: LogCoverage,
    /// The deprecated tool, if the newest revision does not have it and no adapter translates its
    /// calls.
    pub unadapted_tool: Option<String>,
    project: Project,
}

/// Validates a deprecation, and finds its replacement and the consumers that it affects.
pub fn plan_deprecation(
    context: &Context,
    options: &DeprecateOptions<'_>,
) -> Result<DeprecationPlan, Error> {
    let resolved = ResolvedTarget::resolve(context, options.target)?;
    let existing = resolved.get_deprecation();
    if options.removal_date < today() {
        return Err(Error::usage(
            format!(
                "`--until {}` is in the past: today is {}",
                options.removal_date,
                today()
            ),
            "give a future date, such as the end of next quarter",
        ));
    }
    ensure_not_retired(&existing)?;

    let requested_name = options.replacement.or(existing.replacement.as_deref());
    let (replacement, migrations) = match resolve_replacement(&resolved, requested_name)? {
        Some(replacement) => (Some(replacement.name), replacement.migrations),
        None => (None, Vec::new()),
    };
    let deprecation = Deprecation {
        replacement,
        // A later announcement time would let consumers that are new since the first one count as
        // existing consumers.
        announced_at: existing.announced_at.or(Some(now())),
        removal_date: Some(options.removal_date),
        usage_window: options.usage_window.unwrap_or(existing.usage_window),
        max_calls: options.max_calls.unwrap_or(existing.max_calls),
        ..existing
    };

    // `IMPACT_WINDOW` is 92 days, so that a consumer which calls only quarterly is notified too.
    let usage = load_usage_history(&resolved.project, &resolved.server, IMPACT_WINDOW)?;
    Ok(DeprecationPlan {
        dependents: resolved.build_dependents_query().find_dependents(&usage),
        log_coverage: usage.measure_coverage(deprecation.usage_window),
        unadapted_tool: find_unadapted_tool(&resolved),
        deprecation,
        migrations,
        server: resolved.server,
        project: resolved.project,
    })
}

impl DeprecationPlan {
    /// Writes the deprecation to `toolkeel.toml`.
    pub fn apply(self) -> Result<(), Error> {
        let mut editor = ConfigEditor::new(&self.project, &self.server)?;
        editor.set_deprecation(&self.deprecation);
        Ok(editor.write(&self.project)?)
    }
}

/// Returns the deprecated tool if its calls, once translated by the adapters, name no tool of the
/// newest revision. The user is then warned to add an adapter.
fn find_unadapted_tool(resolved: &ResolvedTarget) -> Option<String> {
    let DeprecationTarget::Tool(tool) = &resolved.target else {
        return None;
    };
    let history = &resolved.history;
    let newest_index = history.newest_index();
    let translation = history.compose_translation(resolved.revision_index, newest_index, tool);
    let has_successor = has_tool(history.catalog(newest_index), translation.target_name(tool));
    (!has_successor).then(|| tool.clone())
}
