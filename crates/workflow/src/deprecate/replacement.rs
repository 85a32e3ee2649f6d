//! Finds what replaces a deprecated tool, argument or revision, and what its callers must change.
//!
//! A *revision* is an approved version of a server's catalog. *Adapters* map tool names and
//! argument paths from one revision to another, and composing them gives a tool's *translation*.
//! The tool's *successor* is the tool that its callers must use instead.
//!
//! A translation's *steps* are the edits, such as moving an argument, that turn an old call into a
//! new one. A [`Migration`] is the guide for one tool: its incompatibilities and example calls.

use serde_json::Value;
use toolkeel_contract::{DeprecationTarget, Migration, Section, tool::get_input_schema};
use toolkeel_monitor::parse_argument_path;
use toolkeel_schema::translate::{Step, declares_path};

use crate::{
    deprecation_target::{LIST_ARGUMENTS_HELP, ResolvedTarget},
    error::Error,
    lookup::{find_revision, find_tool_revision},
};

/// What replaces a deprecated target.
pub(super) struct Replacement {
    /// A tool's name, an argument's path or a revision's surface digest.
    pub name: String,
    /// What callers must change, for each affected tool.
    pub migrations: Vec<Migration>,
}

/// Returns the replacement `requested_name`, or by default what the adapters translate the target
/// to. Returns `None` if there is neither.
pub(super) fn resolve_replacement(
    resolved: &ResolvedTarget,
    requested_name: Option<&str>,
) -> Result<Option<Replacement>, Error> {
    match &resolved.target {
        DeprecationTarget::Tool(tool) => replace_tool(resolved, tool, requested_name),
        DeprecationTarget::Argument { tool, name } => {
            replace_argument(resolved, tool, name, requested_name)
        }
        DeprecationTarget::Revision(_) => replace_revision(resolved, requested_name).map(Some),
    }
}

fn replace_tool(
    resolved: &ResolvedTarget,
    tool: &str,
    requested_name: Option<&str>,
) -> Result<Option<Replacement>, Error> {
    let history = &resolved.history;
    let translation =
        history.compose_translation(resolved.revision_index, history.newest_index(), tool);
    let Some(successor) = requested_name.or(translation.rename.as_deref()) else {
        return Ok(None);
    };
    if successor == tool {
        return Err(build_self_replacement_error(resolved));
    }
    if resolved.build_dependents_query().is_retired(successor) {
        return Err(Error::usage(
            format!("`{successor}` is retired, and can replace nothing"),
            "name a tool that is still served with `--use`",
        ));
    }

    let new_tool = find_latest_definition(resolved, successor)?;
    // The adapters' steps apply only if they lead to this successor. Without steps,
    // `Migration::new` derives them from the two schemas.
    let is_adapted = translation.target_name(tool) == successor;
    let steps = is_adapted.then(|| translation.argument_steps.clone());
    let old_tool = get_definition(resolved, resolved.revision_index, tool);
    let migration = Migration::new(old_tool, new_tool, steps, None);
    Ok(Some(Replacement {
        name: successor.to_owned(),
        migrations: vec![migration],
    }))
}

fn replace_argument(
    resolved: &ResolvedTarget,
    tool: &str,
    argument: &str,
    requested_name: Option<&str>,
) -> Result<Option<Replacement>, Error> {
    let history = &resolved.history;
    let translation =
        history.compose_translation(resolved.revision_index, history.newest_index(), tool);
    let successor = translation.target_name(tool);
    let new_tool = find_latest_definition(resolved, successor)?;
    let required_names = get_input_schema(new_tool)["required"].as_array();
    if required_names.is_some_and(|names| names.iter().any(|name| name == argument)) {
        return Err(Error::usage(
            format!(
                "`{successor}` still requires `{argument}`, so new consumers could not call it"
            ),
            "approve a revision in which the argument is optional, or deprecate the whole tool",
        ));
    }

    let old_path = parse_argument_path(argument);
    let adapted_path = Step::map_path_forward(&translation.argument_steps, &old_path);
    let new_path = match (requested_name, &adapted_path) {
        (Some(name), _) => parse_argument_path(name),
        (None, Some(path)) if *path != old_path => path.clone(),
        (None, _) => return Ok(None),
    };
    if new_path == old_path {
        return Err(build_self_replacement_error(resolved));
    }
    let new_name = new_path.to_string().trim_prefix('/').to_owned();
    if !declares_path(get_input_schema(new_tool), &new_path) {
        return Err(Error::usage(
            format!("`{successor}` has no argument `{new_name}`"),
            LIST_ARGUMENTS_HELP,
        ));
    }

    // If the user names another replacement than the adapters do, one more step moves the value
    // there, so that the example calls use it.
    let mut steps = translation.argument_steps.clone();
    if let Some(adapted_path) = adapted_path
        && adapted_path != new_path
    {
        steps.push(Step::Move {
            from: adapted_path,
            to: new_path,
        });
    }
    let old_tool = get_definition(resolved, resolved.revision_index, tool);
    // The last argument makes at least one example call include the deprecated argument.
    let migration = Migration::new(old_tool, new_tool, Some(steps), Some(&old_path));
    Ok(Some(Replacement {
        name: new_name,
        migrations: vec![migration],
    }))
}

/// Returns the revision whose digest starts with `requested_prefix`, or by default the newest.
fn replace_revision(
    resolved: &ResolvedTarget,
    requested_prefix: Option<&str>,
) -> Result<Replacement, Error> {
    let history = &resolved.history;
    let old_index = resolved.revision_index;
    let new_index = match requested_prefix {
        Some(prefix) => find_revision(history, &resolved.server, prefix)?,
        None => history.newest_index(),
    };
    if new_index == old_index {
        return Err(build_self_replacement_error(resolved));
    }

    let new_tools = history.catalog(new_index).entries(Section::Tools);
    let mut migrations = Vec::new();
    for (name, old_tool) in history.catalog(old_index).entries(Section::Tools) {
        let translation = history.compose_translation(old_index, new_index, name);
        match new_tools.get(translation.target_name(name)) {
            None => migrations.push(Migration::without_replacement(name)),
            Some(new_tool) if new_tool == old_tool => {}
            Some(new_tool) => {
                let steps = translation.argument_steps.clone();
                let migration = Migration::new(old_tool, new_tool, Some(steps), None);
                // A change that cannot affect a caller needs no guide.
                if translation.rename.is_some() || !migration.incompatibilities.is_empty() {
                    migrations.push(migration);
                }
            }
        }
    }
    let name = history.revisions()[new_index].digests.surface.to_string();
    Ok(Replacement { name, migrations })
}

/// Returns the definition of `tool` in the revision at `index`, which must have the tool.
fn get_definition<'a>(resolved: &'a ResolvedTarget, index: usize, tool: &str) -> &'a Value {
    &resolved.history.catalog(index).entries(Section::Tools)[tool]
}

/// Returns the definition of `tool` in the newest revision that has it.
fn find_latest_definition<'a>(
    resolved: &'a ResolvedTarget,
    tool: &str,
) -> Result<&'a Value, Error> {
    let index = find_tool_revision(&resolved.history, &resolved.server, tool)?;
    Ok(get_definition(resolved, index, tool))
}

fn build_self_replacement_error(resolved: &ResolvedTarget) -> Error {
    Error::usage(
        format!("{} cannot replace itself", resolved.target),
        "name another replacement with `--use`",
    )
}
