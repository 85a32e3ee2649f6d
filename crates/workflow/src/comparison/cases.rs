//! Completes the manual cases with consumers and recorded calls from the store, and validates them.
//!
//! A *case* is one tool call to run on two versions of a server, of which the *baseline* is the
//! configured one. A *manual* case is written by the user. A *consumer* is a named caller, whose
//! permissions a case runs with. The *store* is the gateway's database, and a *revision* is an
//! approved version of the server's catalog.

use toolkeel_contract::{Catalog, RevisionHistory, Section};
use toolkeel_project::Project;
use toolkeel_rollout::{Case, CaseConsumer, CaseFile, CaseSource};
use toolkeel_store::{KeyPermissions, Recording, Store};

use super::ComparisonOptions;
use crate::{error::Error, lookup::has_tool};

/// Adds to `case_file` the consumers that have API keys, and the calls to `server` that gateways
/// have recorded. It does not create a store, and never replaces a consumer that the file defines.
pub(super) async fn add_stored_cases(
    case_file: &mut CaseFile,
    project: &Project,
    server: &str,
    history: Option<&RevisionHistory>,
    baseline_catalog: &Catalog,
) -> Result<(), Error> {
    let config = project.resolve_store_config()?;
    if !config.exists() {
        return Ok(());
    }
    let store = Store::open(&config).await?;

    // The order is reversed so that each consumer gets the permissions of its newest key.
    for api_key in store.list_keys().await?.into_iter().rev() {
        if api_key.revoked_at.is_none() {
            let entry = case_file.consumers.entry(api_key.consumer);
            entry.or_insert_with(|| build_consumer(&api_key.permissions, false));
        }
    }

    let baseline_revision = history
        .and_then(|history| Some((history, history.find_matching_revision(baseline_catalog)?)));
    for recording in store.list_recordings(server).await? {
        let entry = case_file.consumers.entry(recording.consumer.clone());
        entry.or_insert_with(|| build_consumer(&recording.permissions, recording.has_every_scope));
        case_file
            .cases
            .push(convert_recording(recording, baseline_revision));
    }
    store.close().await;
    Ok(())
}

fn build_consumer(permissions: &KeyPermissions, has_every_scope: bool) -> CaseConsumer {
    CaseConsumer {
        tenant: None,
        attributes: permissions.attributes.clone(),
        // `None` grants every scope.
        scopes: (!has_every_scope).then(|| permissions.scopes.iter().cloned().collect()),
    }
}

/// Converts a recorded call into a case. If the history has both the call's revision and the
/// baseline's, the call is translated to the latter. `baseline_revision` is the history with the
/// index of the baseline's revision.
fn convert_recording(
    recording: Recording,
    baseline_revision: Option<(&RevisionHistory, usize)>,
) -> Case {
    let Recording {
        consumer, mut call, ..
    } = recording;
    let translation = baseline_revision.and_then(|(history, baseline_index)| {
        let recorded_index = history.find_by_digest(call.revision.parse().ok()?)?;
        Some(history.compose_translation(recorded_index, baseline_index, &call.tool))
    });
    let translation = translation.unwrap_or_default();
    for step in &translation.argument_steps {
        step.apply(&mut call.arguments);
    }
    Case {
        tool: translation.target_name(&call.tool).to_owned(),
        arguments: call.arguments.as_object().cloned().unwrap_or_default(),
        consumer: Some(consumer),
        source: CaseSource::Recorded,
        ..Case::default()
    }
}

/// Fails if a manual case or `--tool` names an unknown tool or consumer, since a misspelled name
/// would test nothing.
pub(super) fn validate_cases(
    case_file: &CaseFile,
    options: &ComparisonOptions<'_>,
    baseline_catalog: &Catalog,
) -> Result<(), Error> {
    let manual_cases = case_file
        .cases
        .iter()
        .filter(|case| case.source == CaseSource::Manual);
    for tool in manual_cases
        .clone()
        .map(|case| &case.tool)
        .chain(options.tools)
    {
        if !has_tool(baseline_catalog, tool) {
            let tool_names = baseline_catalog.entries(Section::Tools).keys();
            return Err(Error::unknown_tool(options.server, tool, tool_names));
        }
    }
    for consumer in manual_cases.filter_map(|case| case.consumer.as_ref()) {
        if !case_file.consumers.contains_key(consumer) {
            return Err(Error::usage(
                format!(
                    "a case runs as `{consumer}`, which has no API key and no \
                     `[consumers.{consumer}]` table"
                ),
                "add `[consumers.NAME]` to the case file",
            ));
        }
    }
    Ok(())
}
