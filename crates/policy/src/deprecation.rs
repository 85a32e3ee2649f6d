//! Rejects calls to deprecated and retired tools and arguments.
//!
//! A *deprecated* tool or argument is rejected for new consumers only, and a *retired* one for all.
//! The `is_new_consumer` parameters say whether the caller first appeared after a deprecation.
//!
//! A *consumer* is a named caller. A *revision* is an approved version of the server's catalog, and
//! an *adapter* translates calls between two revisions.
//!
//! An adapter consists of *steps*, of which `Default` and `Set` write a value that the caller did
//! not send. An *entry* is the called tool in one revision.

use serde_json::Value;
use toolkeel_contract::{Deprecation, DeprecationTarget};
use toolkeel_schema::{
    ArgumentUsage,
    translate::{Path, Step},
};

use crate::{
    call_error::{CallError, ErrorCode},
    contract::ServerContract,
    entry::CompiledEntry,
};

/// Checks a tool by `name` alone, because no revision may have the tool any more.
pub fn check_tool_name(
    contract: &ServerContract,
    name: &str,
    is_new_consumer: impl Fn(&Deprecation) -> bool,
) -> Result<(), CallError> {
    for deprecation in &contract.deprecations {
        if matches!(&deprecation.target, DeprecationTarget::Tool(tool) if tool == name) {
            check_open_to_caller(deprecation, &is_new_consumer)?;
        }
    }

    let hint = match contract.retired_tools.get(name) {
        None => return Ok(()),
        Some(Some(replacement)) => format!("Use `{replacement}` instead."),
        Some(None) => "List the tools again.".to_owned(),
    };
    Err(ErrorCode::ToolRetired
        .with_message(format!("`{name}` was retired with its revision. {hint}")))
}

/// Checks each deprecated argument of `entry` that the call uses according to `usage`.
pub fn check_used_arguments(
    entry: &CompiledEntry,
    usage: &ArgumentUsage,
    is_new_consumer: impl Fn(&Deprecation) -> bool,
) -> Result<(), CallError> {
    for deprecation in &entry.deprecations {
        if let DeprecationTarget::Argument { name, .. } = &deprecation.target
            && usage.used.contains(&format!("/{name}"))
        {
            check_open_to_caller(deprecation, &is_new_consumer)?;
        }
    }
    Ok(())
}

/// Rejects a call that an adapter has renamed to the retired tool `target`, so that an old name
/// cannot bypass the retirement.
pub(crate) fn check_renamed_tool(target: &CompiledEntry) -> Result<(), CallError> {
    for deprecation in &target.deprecations {
        if matches!(deprecation.target, DeprecationTarget::Tool(_)) {
            check_not_retired(deprecation)?;
        }
    }
    Ok(())
}

/// Rejects translated `arguments` that contain a retired argument of `target`, unless one of the
/// adapter's `steps` supplies that argument itself.
pub(crate) fn check_translated_arguments(
    target: &CompiledEntry,
    steps: &[Step],
    arguments: &Value,
) -> Result<(), CallError> {
    for deprecation in &target.deprecations {
        let DeprecationTarget::Argument { name, .. } = &deprecation.target else {
            continue;
        };
        let path = Path::new(&format!("/{name}"));
        let supplies_argument = |step: &Step| {
            matches!(step, Step::Default { .. } | Step::Set { .. }) && *step.path() == path
        };
        if !path.find_values(arguments).is_empty() && !steps.iter().any(supplies_argument) {
            check_not_retired(deprecation)?;
        }
    }
    Ok(())
}

fn check_not_retired(deprecation: &Deprecation) -> Result<(), CallError> {
    let Some(date) = deprecation.retired_on else {
        return Ok(());
    };
    Err(ErrorCode::ToolRetired.with_message(format!(
        "On {date}, {} was retired. {}",
        deprecation.target,
        deprecation.format_replacement_hint()
    )))
}

fn check_open_to_caller(
    deprecation: &Deprecation,
    is_new_consumer: impl Fn(&Deprecation) -> bool,
) -> Result<(), CallError> {
    check_not_retired(deprecation)?;
    if is_new_consumer(deprecation) {
        return Err(ErrorCode::ToolDeprecated.with_message(format!(
            "New consumers cannot use {}, which is deprecated. {}",
            deprecation.target,
            deprecation.format_replacement_hint()
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::{build_contract, build_tool, get_error_code};

    fn build_deprecated_contract() -> ServerContract {
        let mut contract = build_contract(&[build_tool()], &json!({}), None);
        let target = DeprecationTarget::Tool("search".to_owned());
        contract.deprecations.push(Deprecation::new(target));
        contract
    }

    #[test]
    fn deprecated_tool_is_closed_only_to_new_consumers() {
        let contract = build_deprecated_contract();
        assert!(check_tool_name(&contract, "search", |_| false).is_ok());
        let result = check_tool_name(&contract, "search", |_| true);
        assert_eq!(get_error_code(result), Some(ErrorCode::ToolDeprecated));
    }

    #[test]
    fn retired_tool_is_closed_to_existing_consumers() {
        let mut contract = build_deprecated_contract();
        contract.deprecations[0].retired_on = Some("2026-01-01".parse().unwrap());
        let result = check_tool_name(&contract, "search", |_| false);
        assert_eq!(get_error_code(result), Some(ErrorCode::ToolRetired));
    }

    #[test]
    fn tool_of_a_retired_revision_is_closed() {
        let mut contract = build_deprecated_contract();
        contract.retired_tools.insert("lookup".to_owned(), None);
        let result = check_tool_name(&contract, "lookup", |_| false);
        assert_eq!(get_error_code(result), Some(ErrorCode::ToolRetired));
    }
}
