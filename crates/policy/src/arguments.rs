//! Reads the name and the arguments of a call, and validates them against the locked schema.
//!
//! The *locked* schema is the approved one in `toolkeel.lock`, which may differ from the server's
//! current one. An *entry* is the called tool or prompt. A *bound* argument is filled in by the
//! gateway and hidden from the model, so an error never suggests it.
//!
//! The tests use the tool `search`, which declares `query`, the integer `max_depth`, and `org_key`.

use toolkeel_contract::find_closest_name;
use toolkeel_protocol::{
    CallParams,
    message::{INVALID_PARAMS, RpcError},
};
use toolkeel_schema::{
    ArgumentUsage, UnknownProperty, Violation, escape_pointer, words::split_words,
};

use crate::{
    call_error::{CallError, ErrorCode},
    entry::CompiledEntry,
};

/// The maximum length of a caller-supplied name in a message.
const MAX_QUOTED_NAME_BYTES: usize = 128;
const MAX_VIOLATION_BYTES: usize = 2_000;
/// The maximum number of declared arguments that an error lists.
const MAX_LISTED_NAMES: usize = 40;
/// An unknown key that is longer, or that has more digits, may be data and is not logged.
const MAX_LOGGED_NAME_BYTES: usize = 40;
const MAX_LOGGED_NAME_DIGITS: usize = 2;

/// Arguments that fail validation.
pub struct ArgumentError {
    /// The error for the caller.
    pub error: CallError,
    /// The path of the rejected argument, for the call log.
    pub rejected_path: String,
}

/// Truncates a caller-supplied `name` so that a message can quote it.
pub fn truncate_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_QUOTED_NAME_BYTES)]
}

/// Returns the name of the called tool or prompt. It fails if `name` or `arguments` is ambiguous.
///
/// A key that differs only in case is ambiguous, because a case-insensitive server could read its
/// unchecked value.
pub fn get_call_name(params: &CallParams) -> Result<&str, RpcError> {
    match params.name() {
        Some(name) if !params.has_ambiguous_key() => Ok(name),
        _ => Err(RpcError::new(
            INVALID_PARAMS,
            "A call needs exactly one `name`, and at most one `arguments`.",
        )),
    }
}

/// Validates the arguments in `params`, and writes the paths that they use to `usage`.
pub fn validate_arguments(
    entry: &CompiledEntry,
    params: &CallParams,
    usage: &mut ArgumentUsage,
) -> Result<(), ArgumentError> {
    let validator = entry.input_validator();
    let arguments = params.arguments();
    if !arguments.is_object() {
        return Err(ArgumentError {
            error: ErrorCode::InvalidArguments.with_message("`arguments` must be an object."),
            rejected_path: String::new(),
        });
    }

    let (collected_usage, unknown_property) = validator.collect_usage(arguments);
    *usage = collected_usage;
    if let Some(unknown_property) = &unknown_property {
        return Err(build_unknown_argument_error(entry, unknown_property));
    }

    validator.validate(arguments).map_err(|violation| {
        let description = describe_violation(&violation, "The arguments");
        ArgumentError {
            error: ErrorCode::InvalidArguments
                .with_message(format!("{description} Correct it, and call again.")),
            rejected_path: violation.path,
        }
    })
}

/// Formats `violation` as a sentence. `root_label` names the value if the path is empty.
pub(crate) fn describe_violation(violation: &Violation, root_label: &str) -> String {
    let Violation { path, message } = violation;
    let subject = if path.is_empty() {
        root_label.to_owned()
    } else {
        format!("`{}`", path.trim_prefix('/'))
    };
    let message = &message[..message.floor_char_boundary(MAX_VIOLATION_BYTES)];
    format!("{subject}: {message}.")
}

fn build_unknown_argument_error(entry: &CompiledEntry, unknown: &UnknownProperty) -> ArgumentError {
    let path = &unknown.path;
    let name = truncate_name(&unknown.name);
    let is_hidden = |name: &str| path.is_empty() && entry.policy.is_bound(name);
    let visible_names: Vec<_> = unknown
        .declared
        .iter()
        .map(String::as_str)
        .filter(|name| !is_hidden(name))
        .collect();

    let hint = match find_similar_name(name, &visible_names) {
        Some(similar_name) => format!("Did you mean `{similar_name}`?"),
        None if visible_names.is_empty() => {
            "No argument is declared there: leave it out.".to_owned()
        }
        None => {
            let listed_names = &visible_names[..visible_names.len().min(MAX_LISTED_NAMES)];
            format!(
                "Omit it. The declared arguments are `{}`.",
                listed_names.join("`, `")
            )
        }
    };
    let full_path = format!("{path}/{name}");
    let logged_name = if is_safe_to_log(name) { name } else { "*" };
    ArgumentError {
        error: ErrorCode::UnknownArgument
            .with_message(format!("`{}`. {hint}", full_path.trim_prefix('/'))),
        rejected_path: format!("{path}/{}", escape_pointer(logged_name)),
    }
}

/// Finds a candidate whose words contain, or are contained in, those of `name`. Otherwise it finds
/// the candidate with the closest spelling.
fn find_similar_name<'a>(name: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let is_subset = |subset: &[String], superset: &[String]| {
        !subset.is_empty() && subset.iter().all(|word| superset.contains(word))
    };
    let name_words = split_words(name);
    let shares_words = |candidate: &&str| {
        let candidate_words = split_words(candidate);
        is_subset(&name_words, &candidate_words) || is_subset(&candidate_words, &name_words)
    };
    candidates
        .iter()
        .copied()
        .find(shares_words)
        .or_else(|| find_closest_name(name, candidates.iter().copied()))
}

/// Whether `key` looks like an identifier. Any other key may be data, such as an email address.
fn is_safe_to_log(key: &str) -> bool {
    key.len() <= MAX_LOGGED_NAME_BYTES
        && key
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        && key.bytes().filter(u8::is_ascii_digit).count() <= MAX_LOGGED_NAME_DIGITS
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::test_support::{compile_tool, get_error_text};

    fn expect_argument_error(arguments: &Value) -> ArgumentError {
        let entry = compile_tool(&json!({"bind": {"org_key": "tenant"}}));
        let params = CallParams::new("search", arguments.clone());
        validate_arguments(&entry, &params, &mut ArgumentUsage::default()).unwrap_err()
    }

    #[test]
    fn call_name_is_rejected_beside_a_case_variant() {
        assert_eq!(
            get_call_name(&json!({"name": "search"}).into()).unwrap(),
            "search"
        );
        assert!(get_call_name(&json!({"name": "search", "NAME": "delete"}).into()).is_err());
        assert!(get_call_name(&json!({"name": "search", "Arguments": {}}).into()).is_err());
    }

    #[test]
    fn unknown_argument_error_suggests_a_name_with_the_same_word() {
        let failure = expect_argument_error(&json!({"depth": 1}));
        assert_eq!(
            get_error_text(&failure.error),
            "UNKNOWN_ARGUMENT: `depth`. Did you mean `max_depth`?"
        );
        assert_eq!(failure.rejected_path, "/depth");
    }

    #[test]
    fn unknown_argument_error_does_not_reveal_a_bound_argument() {
        let failure = expect_argument_error(&json!({"org": "acme"}));
        assert!(!get_error_text(&failure.error).contains("org_key"));
    }

    #[test]
    fn unknown_key_that_looks_like_data_is_not_logged() {
        assert_eq!(
            expect_argument_error(&json!({"ann@example.com": 1})).rejected_path,
            "/*"
        );
    }

    #[test]
    fn argument_of_the_wrong_type_is_invalid() {
        let failure = expect_argument_error(&json!({"max_depth": "deep"}));
        assert_eq!(failure.error.code, ErrorCode::InvalidArguments);
        assert_eq!(failure.rejected_path, "/max_depth");
    }

    #[test]
    fn arguments_that_are_not_an_object_are_invalid() {
        assert_eq!(
            expect_argument_error(&json!([1])).error.code,
            ErrorCode::InvalidArguments
        );
    }
}
