//! Checks a caller's scopes, and fills in the arguments that are bound to its attributes.
//!
//! A *bound* argument is hidden from the model. Its value comes from an attribute of the caller,
//! such as its tenant, so that one tenant cannot name another's data.
//!
//! Scopes and bindings are *guards*. An *entry* is the called tool or prompt in one *revision* (an
//! approved catalog) of the *upstream*, which is the server behind the gateway. An *adapter*
//! translates calls between revisions.

use std::{
    collections::{BTreeMap, BTreeSet},
    slice,
};

use serde_json::Value;
use toolkeel_contract::Section;
use toolkeel_protocol::{CallParams, is_case_variant};
use toolkeel_schema::is_same_value;

use crate::{
    call_error::{CallError, ErrorCode},
    entry::CompiledEntry,
    tool_policy::{Binding, CompiledToolPolicy},
};

/// What a caller has been granted.
#[derive(Clone, Copy)]
pub struct CallerPermissions<'a> {
    /// The granted scopes.
    pub scopes: &'a BTreeSet<String>,
    /// Whether the caller passes every scope check, whatever `scopes` contains.
    pub has_every_scope: bool,
    /// The values for bound arguments, by attribute name.
    pub attributes: &'a BTreeMap<String, String>,
    /// Whether the permissions come from an API key, and not from the flags of `toolkeel run`.
    pub has_api_key: bool,
}

impl CallerPermissions<'_> {
    /// Returns the first of `required_scopes` that the caller has not been granted.
    pub fn find_missing_scope<'scope>(
        &self,
        required_scopes: impl IntoIterator<Item = &'scope String>,
    ) -> Option<&'scope String> {
        if self.has_every_scope {
            return None;
        }
        required_scopes
            .into_iter()
            .find(|scope| !self.scopes.contains(*scope))
    }

    /// Returns the first scope, or else the first attribute, that `policy` requires and the caller
    /// does not have.
    pub fn find_missing_permission<'policy>(
        &self,
        policy: &'policy CompiledToolPolicy,
    ) -> Option<&'policy str> {
        let mut attributes = policy.bindings.iter().map(|binding| &binding.attribute);
        self.find_missing_scope(&policy.scopes)
            .or_else(|| attributes.find(|attribute| !self.attributes.contains_key(*attribute)))
            .map(String::as_str)
    }

    /// Builds the error for a missing `requirement`, which the command-line `flag` would grant.
    fn build_forbidden_error(&self, requirement: &str, flag: &str) -> CallError {
        let command = if self.has_api_key {
            "a key from `toolkeel keys create`"
        } else {
            "`toolkeel run`"
        };
        ErrorCode::Forbidden.with_message(format!(
            "This tool needs {requirement}, which this caller does not have. \
             Use {command} with `{flag}`."
        ))
    }

    fn get_attribute(&self, attribute: &str) -> Result<&str, CallError> {
        if let Some(text) = self.attributes.get(attribute) {
            return Ok(text);
        }
        let flag = if attribute == "tenant" {
            "--tenant VALUE".to_owned()
        } else {
            format!("--attribute {attribute}=VALUE")
        };
        Err(self.build_forbidden_error(&format!("a `{attribute}`"), &flag))
    }
}

/// Checks that `caller` may call `entry`, and writes the bound arguments into `params` as
/// [`bind_arguments`] does.
pub fn authorize_call(
    caller: &CallerPermissions<'_>,
    entry: &CompiledEntry,
    params: &mut CallParams,
    prefilled_arguments: &[&str],
) -> Result<(), CallError> {
    if let Some(policy_error) = &entry.policy_error {
        let check_command = entry.contract.format_command("check");
        return Err(ErrorCode::Forbidden.with_message(format!(
            "In toolkeel.toml, {policy_error}, so this tool is rejected. \
             Have the user run {check_command}."
        )));
    }
    if let Some(scope) = caller.find_missing_scope(&entry.policy.scopes) {
        return Err(caller
            .build_forbidden_error(&format!("the scope `{scope}`"), &format!("--scope {scope}")));
    }

    if entry.policy.bindings.is_empty() {
        return Ok(());
    }
    bind_arguments(
        caller,
        &entry.policy,
        entry.definition(),
        params,
        prefilled_arguments,
    )
}

/// Writes the arguments that `policy` binds into `params`, in the types that the tool `definition`
/// declares. It fails if `caller` lacks an attribute, or if `params` has another value.
///
/// `prefilled_arguments` are left as they are: an adapter has produced them from arguments that
/// were bound to the same attributes.
pub fn bind_arguments(
    caller: &CallerPermissions<'_>,
    policy: &CompiledToolPolicy,
    definition: &Value,
    params: &mut CallParams,
    prefilled_arguments: &[&str],
) -> Result<(), CallError> {
    for Binding {
        argument,
        attribute,
    } in &policy.bindings
    {
        if prefilled_arguments.contains(&argument.as_str()) {
            continue;
        }
        let schema = &definition["inputSchema"]["properties"][argument];
        let bound_value = convert_attribute(caller.get_attribute(attribute)?, schema);
        // Validation rejects arguments that are not an object.
        let Value::Object(arguments) = params.arguments_mut() else {
            return Ok(());
        };

        // A case-insensitive server could read a case variant instead of the bound value.
        let has_conflict = arguments.iter().any(|(key, sent_value)| {
            let is_other_value = key == argument
                && !sent_value.is_null()
                && !is_same_value(sent_value, &bound_value);
            is_other_value || is_case_variant(key, argument)
        });
        if has_conflict {
            return Err(ErrorCode::Forbidden
                .with_message(format!("`{argument}` is bound for this caller. Omit it.")));
        }
        arguments.insert(argument.clone(), bound_value);
    }
    Ok(())
}

/// Rejects a call if the current guards cannot be enforced on `upstream_entry`, which is the entry
/// in the revision that the upstream has.
///
/// `find_unreachable_guards` returns a newer tool whose guards may be meant for this one. It runs
/// at most once for each entry.
pub fn check_guards_enforceable(
    upstream_entry: &CompiledEntry,
    find_unreachable_guards: impl FnOnce() -> Option<String>,
) -> Result<(), CallError> {
    let guarded_tool = upstream_entry.tool_with_unreachable_guards.get_or_init(|| {
        if upstream_entry.section == Section::Tools {
            find_unreachable_guards()
        } else {
            None
        }
    });
    if let Some(guarded_tool) = guarded_tool {
        return Err(ErrorCode::Forbidden.with_message(format!(
            "The server has an older revision, and no adapter says whether the guards of \
             `{guarded_tool}` apply to this tool. Have the user deploy the newest, or run {}.",
            upstream_entry.contract.format_command("check")
        )));
    }
    if let Some(argument) = &upstream_entry.unenforceable_binding {
        return Err(ErrorCode::Forbidden.with_message(format!(
            "The server has an older revision, in which `{argument}` cannot be bound for this \
             caller. Have the user deploy the newest, or run {}.",
            upstream_entry.contract.format_command("adapt")
        )));
    }
    Ok(())
}

/// Converts the `text` of a caller's attribute to the value of an argument with `schema`.
///
/// The value is a string, unless the schema accepts no string and `text` is valid JSON.
fn convert_attribute(text: &str, schema: &Value) -> Value {
    let variants = schema["anyOf"]
        .as_array()
        .into_iter()
        .flatten()
        .chain([schema]);
    let type_names: Vec<_> = variants
        .filter_map(|variant| variant.get("type"))
        .flat_map(|types| {
            types
                .as_array()
                .map_or(slice::from_ref(types), Vec::as_slice)
        })
        .collect();
    let accepts_string = type_names.is_empty() || type_names.iter().any(|name| *name == "string");
    if accepts_string {
        return text.into();
    }
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::{TestCaller, compile_tool, get_error_code};

    fn authorize_bound_call(caller: &TestCaller, arguments: &Value) -> Result<Value, CallError> {
        let entry = compile_tool(&json!({"bind": {"org_key": "tenant"}}));
        let mut params = CallParams::new("search", arguments.clone());
        authorize_call(&caller.as_permissions(), &entry, &mut params, &[])?;
        Ok(params.arguments().clone())
    }

    #[test]
    fn authorize_requires_every_scope() {
        let entry = compile_tool(&json!({"scopes": ["read", "admin"]}));
        let mut caller = TestCaller::default();
        caller.scopes.insert("read".to_owned());
        let result = authorize_call(&caller.as_permissions(), &entry, &mut json!({}).into(), &[]);
        assert_eq!(get_error_code(result), Some(ErrorCode::Forbidden));

        caller.scopes.insert("admin".to_owned());
        assert!(
            authorize_call(&caller.as_permissions(), &entry, &mut json!({}).into(), &[]).is_ok()
        );
    }

    #[test]
    fn authorize_fills_in_an_absent_null_or_equal_bound_argument() {
        for arguments in [
            json!(null),
            json!({"org_key": null}),
            json!({"org_key": "acme"}),
        ] {
            let bound = authorize_bound_call(&TestCaller::with_tenant("acme"), &arguments).unwrap();
            assert_eq!(bound, json!({"org_key": "acme"}));
        }
    }

    #[test]
    fn authorize_rejects_another_value_for_a_bound_argument() {
        let result = authorize_bound_call(
            &TestCaller::with_tenant("acme"),
            &json!({"org_key": "other"}),
        );
        assert_eq!(get_error_code(result), Some(ErrorCode::Forbidden));
    }

    #[test]
    fn authorize_rejects_a_case_variant_of_a_bound_argument() {
        // U+212A is the Kelvin sign, which folds to `k`.
        for key in ["ORG_KEY", "org_\u{212a}ey"] {
            let result =
                authorize_bound_call(&TestCaller::with_tenant("acme"), &json!({key: "acme"}));
            assert_eq!(get_error_code(result), Some(ErrorCode::Forbidden));
        }
    }

    #[test]
    fn authorize_rejects_a_caller_without_the_bound_attribute() {
        let result = authorize_bound_call(&TestCaller::default(), &json!({"org_key": "acme"}));
        assert_eq!(get_error_code(result), Some(ErrorCode::Forbidden));
    }

    #[test]
    fn unreachable_guards_reject_the_call() {
        let result = check_guards_enforceable(&compile_tool(&json!({})), || Some("newer".into()));
        assert_eq!(get_error_code(result), Some(ErrorCode::Forbidden));
    }

    #[test]
    fn convert_attribute_parses_json_only_if_the_schema_accepts_no_string() {
        assert_eq!(
            convert_attribute("7", &json!({"type": "integer"})),
            json!(7)
        );
        assert_eq!(
            convert_attribute("x", &json!({"type": "integer"})),
            json!("x")
        );
        assert_eq!(
            convert_attribute("7", &json!({"type": ["integer", "string"]})),
            json!("7")
        );
        assert_eq!(convert_attribute("7", &json!({})), json!("7"));
    }
}
