//! Runs the stages of `toolkeel-policy` that apply to a replayed call: authorization, binding,
//! adapters and redaction. It converts their results to observations, and does no I/O.
//!
//! Replay calls two versions of a server directly, without the gateway, and compares the
//! *observations*, which are the responses in a comparable form. The *matrix* does so for each kind
//! of test input. A *consumer* is the identity as which a call is made. *Binding* fills in
//! arguments from its attributes, and an *adapter* translates between the two versions.
//!
//! The gateway's validation is left out on purpose. The matrix must send invalid arguments to the
//! servers, and a comparison must see the results that violate a schema, `max_rows` or `max_bytes`.
//!
//! *Redaction* removes the values at the policy's JSON pointers from a result. A *scope* is a
//! permission that a tool requires, and the *case file* declares the test calls and their
//! consumers.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use toolkeel_contract::{PolicyKey, ToolPolicy, Translation};
use toolkeel_policy::{
    CallError, CompiledToolPolicy, ErrorCode,
    adapter_chain::{apply_adapter_steps, list_prefilled_arguments},
    authorization::{CallerPermissions, bind_arguments},
    count_result_rows,
    redaction::redact_result,
};
use toolkeel_protocol::{CallParams, RawObject, parse_value};
use toolkeel_rollout::{CallOutcome, CaseConsumer, Observation, collect_leaf_texts};

/// One version of a tool.
#[derive(Clone, Copy)]
pub(crate) struct ToolVersion<'a> {
    /// Its name on its server.
    pub name: &'a str,
    /// Its effective policy.
    pub policy: &'a CompiledToolPolicy,
    /// Its entry in the catalog, or `null` if the server does not have it.
    pub definition: &'a Value,
}

/// What a consumer of the case file has been granted.
pub(crate) struct ConsumerGrants {
    scopes: BTreeSet<String>,
    has_every_scope: bool,
    attributes: BTreeMap<String, String>,
}

impl ConsumerGrants {
    /// Collects the grants of `consumer`. A consumer without a list of scopes has all of them.
    pub fn new(consumer: &CaseConsumer) -> Self {
        Self {
            scopes: consumer.scopes.iter().flatten().cloned().collect(),
            has_every_scope: consumer.scopes.is_none(),
            attributes: consumer.all_attributes(),
        }
    }

    /// Borrows the grants in the form that authorization takes.
    pub fn as_permissions(&self) -> CallerPermissions<'_> {
        CallerPermissions {
            scopes: &self.scopes,
            has_every_scope: self.has_every_scope,
            attributes: &self.attributes,
            has_api_key: false,
        }
    }
}

/// The stages of the gateway between a client and a server, for one call.
pub(crate) struct PolicyEnforcer<'a> {
    /// The tool as the client knows it.
    pub client: ToolVersion<'a>,
    /// The tool as the server has it.
    pub server: ToolVersion<'a>,
    /// The translation from the client's version to the server's.
    pub translation: &'a Translation,
    /// Who makes the call. Without a consumer, nothing is authorized or bound.
    pub consumer: Option<&'a CaseConsumer>,
}

impl PolicyEnforcer<'_> {
    /// Returns the parameters that the server receives when the client sends `arguments`, or the
    /// error with which the gateway would forbid the call.
    pub fn prepare_call(&self, arguments: &Map<String, Value>) -> Result<CallParams, CallError> {
        let Self { client, server, .. } = self;
        let steps = &self.translation.argument_steps;
        let mut params = CallParams::new(server.name, arguments.clone().into());
        let Some(grants) = self.consumer.map(ConsumerGrants::new) else {
            apply_adapter_steps(steps, params.arguments_mut());
            return Ok(params);
        };

        // The gateway's own message for this error names flags that replay does not have.
        let caller = grants.as_permissions();
        let missing_permission = caller
            .find_missing_permission(client.policy)
            .or_else(|| caller.find_missing_permission(server.policy));
        if let Some(permission) = missing_permission {
            return Err(ErrorCode::Forbidden
                .with_message(format!("the caller does not have `{permission}`")));
        }

        // Each version can bind different arguments, so binding runs both before and after the
        // adapter's *steps*, which are edits such as moving a field.
        bind_arguments(&caller, client.policy, client.definition, &mut params, &[])?;
        apply_adapter_steps(steps, params.arguments_mut());
        // These are the server's bound arguments that the steps have produced from an argument that
        // the first binding filled in from the same attribute.
        let prefilled_arguments = list_prefilled_arguments(steps, client.policy, server.policy);
        bind_arguments(
            &caller,
            server.policy,
            server.definition,
            &mut params,
            &prefilled_arguments,
        )?;
        Ok(params)
    }

    /// Returns what the client would receive from the gateway for the server's `result_json`.
    pub fn apply_result_policy(&self, result_json: &str) -> Observation {
        let mut result = parse_value(result_json).unwrap_or_default();
        let mut observation = Observation::from_result(&result);
        let policy = self.client.policy;
        if observation.outcome != CallOutcome::Ok {
            if policy.has_redactions() {
                return redact_failure(&observation, &policy.source);
            }
            return observation;
        }

        let result_steps = &self.translation.result_steps;
        if !result_steps.is_empty()
            && let Some(structured_content) = result.get_mut("structuredContent")
        {
            apply_adapter_steps(result_steps, structured_content);
            observation.value = Observation::from_result(&result).value;
        }

        // As in the gateway, the rows are counted after translation and before redaction.
        let raw_result = RawObject::parse_validated(result_json).unwrap_or_default();
        let row_count = count_result_rows(&raw_result, &result["structuredContent"]);
        if policy.has_redactions() {
            observation = redact_success(&result, &observation, &policy.redactions);
        }
        Observation {
            row_count,
            ..observation
        }
    }
}

/// Returns the observation of a call that the gateway would answer with `error`.
pub(crate) fn observe_rejection(error: &CallError) -> Observation {
    let value = json!({"code": error.code.as_str(), "message": error.message()});
    Observation::new(CallOutcome::Error, value)
}

/// Redacts `pointers` in a successful `result`, and records the removed values, so that a
/// comparison can detect them elsewhere.
fn redact_success(result: &Value, unredacted: &Observation, pointers: &[String]) -> Observation {
    let Some(redacted_result) = redact_result(result, pointers) else {
        return observe_rejection(&ErrorCode::InvalidResult.with_message("it cannot be redacted"));
    };
    let redacted_values = pointers
        .iter()
        .flat_map(|pointer| unredacted.find_values(pointer))
        .flat_map(collect_leaf_texts)
        .collect();
    Observation {
        redacted_values,
        ..Observation::from_result(&redacted_result)
    }
}

/// Reduces a failure to a declared error code and its retry advice, because its text may contain
/// the redacted values.
fn redact_failure(failure: &Observation, policy: &ToolPolicy) -> Observation {
    let declared_errors = policy.value(PolicyKey::Errors).unwrap_or_default();
    // Only a code that the policy's `errors` table declares is known not to contain such a value.
    let code = failure
        .find_error_code(declared_errors)
        .filter(|code| declared_errors.get(code).is_some());
    Observation::new(
        failure.outcome,
        json!({"code": code, "retryable": failure.advises_retry()}),
    )
}

#[cfg(test)]
mod tests;
