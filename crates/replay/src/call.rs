//! Makes one call to one server, and reduces the response to an observation that can be compared.
//!
//! Two servers are compared: the current one and its next release. A [`VersionPair`] selects the
//! server to call, and the version for which the client is written. A *case* is one test call, and
//! its *consumer* is the identity as which it is made.
//!
//! The call bypasses the gateway, toolkeel's proxy, so `PolicyEnforcer` applies the tool's *policy*
//! instead: it checks the consumer's permissions, fills in arguments from its attributes,
//! translates between the two versions, and redacts the result.

use std::time::Duration;

use serde_json::{Map, Value, json};
use toolkeel_rollout::{CallOutcome, Case, CaseConsumer, Observation};

use crate::{
    policy::{PolicyEnforcer, ToolVersion, observe_rejection},
    runner::ComparisonRunner,
    target::{CallResponse, TargetServer, TimedResponse},
    tool::{ComparedTool, VersionPair},
};

/// The timeout of a tool whose policy sets none.
const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_mins(1);

/// A call as its client makes it.
#[derive(Clone, Copy)]
pub(crate) struct CallSpec<'a> {
    /// The tool to call.
    pub tool: &'a ComparedTool,
    /// The arguments, in the version for which the client is written.
    pub arguments: &'a Map<String, Value>,
    /// The identity of the client, whose scopes and attributes are enforced.
    pub consumer: Option<&'a CaseConsumer>,
    /// If set, the client cancels the call after this time.
    pub cancel_after: Option<Duration>,
}

impl ComparisonRunner<'_> {
    /// Returns the call of `case`, without its cancellation.
    pub(crate) fn build_call_spec<'a>(
        &'a self,
        tool: &'a ComparedTool,
        case: &'a Case,
    ) -> CallSpec<'a> {
        let consumers = &self.config.case_file.consumers;
        CallSpec {
            tool,
            arguments: &case.arguments,
            consumer: case.consumer.as_ref().and_then(|name| consumers.get(name)),
            cancel_after: None,
        }
    }

    /// Makes `call` on the server of `pair`.
    pub(crate) async fn observe_call(&self, pair: VersionPair, call: &CallSpec<'_>) -> Observation {
        self.observe_call_on(self.get_target(pair.server()), pair, call)
            .await
    }

    /// Makes `call` on `target`, which must be a connection to the server of `pair`.
    pub(crate) async fn observe_call_on(
        &self,
        target: &TargetServer,
        pair: VersionPair,
        call: &CallSpec<'_>,
    ) -> Observation {
        let tool = call.tool;
        let get_version = |side| ToolVersion {
            name: tool.get_name(side),
            policy: tool.get_policy(side),
            definition: self.get_definition(tool, side),
        };
        let enforcer = PolicyEnforcer {
            client: get_version(pair.client()),
            server: get_version(pair.server()),
            translation: tool.get_translation(pair),
            consumer: call.consumer,
        };
        let params = match enforcer.prepare_call(call.arguments) {
            Ok(params) => params,
            Err(error) => return observe_rejection(&error),
        };

        // A requested cancellation is implemented as a timeout, which `interpret_response` then
        // reports as `Cancelled` and not as a failure.
        let call_timeout = call
            .cancel_after
            .or(enforcer.server.policy.timeout)
            .unwrap_or(DEFAULT_CALL_TIMEOUT);
        let TimedResponse { response, latency } = target.call_tool(params, call_timeout).await;

        let mut observation = interpret_response(response, &enforcer, call);
        // Secrets are masked before anything is truncated or compared, which could split one.
        self.config.secrets.mask_json(&mut observation.value);
        self.config.secrets.mask_json(&mut observation.text);
        // A configured result path that no response contains is later reported as a possible typo.
        self.record_matched_paths(&observation);
        Observation {
            latency,
            ..observation
        }
    }
}

fn interpret_response(
    response: CallResponse,
    enforcer: &PolicyEnforcer<'_>,
    call: &CallSpec<'_>,
) -> Observation {
    match response {
        CallResponse::Result(result_json) => Observation {
            size_bytes: result_json.len(),
            ..enforcer.apply_result_policy(&result_json)
        },
        CallResponse::Error(error) => {
            Observation::from_error(error.code, &error.message, &error.data)
        }
        CallResponse::InputRequired => Observation::new(CallOutcome::InputRequired, Value::Null),
        CallResponse::TimedOut if call.cancel_after.is_some() => {
            Observation::new(CallOutcome::Cancelled, Value::Null)
        }
        CallResponse::TimedOut => {
            Observation::new(CallOutcome::Failed, "the call timed out".into())
        }
        CallResponse::Failed(error) => match error.status() {
            // An HTTP status of 4xx is the server's rejection of the call, and not a malfunction.
            Some(status) if status.is_client_error() => {
                Observation::new(CallOutcome::Error, json!({"code": status.as_u16()}))
            }
            _ => Observation::new(CallOutcome::Failed, error.to_string().into()),
        },
    }
}
