//! Authorizes and logs access to a server's resources.
//!
//! Scopes, `bind` and `redact` apply to tools. A resource may expose the same records without any
//! of them. On a server whose tools have any of these settings, access to resources is therefore
//! denied until `resource_scopes` specifies who may read them.
//!
//! A *scope* is a permission that a caller must have. `bind` fills in an argument from an attribute
//! of the caller, such as its tenant, and `redact` removes fields from results.

use std::{mem::DropGuard, rc::Rc, time::Instant};

use serde_json::Value;
use toolkeel_policy::{CallError, CallStatus, ErrorCode};
use toolkeel_protocol::{RawObject, message::RpcResult};
use toolkeel_schema::ArgumentUsage;
use toolkeel_telemetry::{CallRecord, Idempotency};

use super::RequestContext;
use crate::{call_log::CallKey, proxy};

const READ_METHOD: &str = "resources/read";

impl RequestContext {
    /// Checks that the caller may access the server's resources.
    pub(super) fn authorize_resources(&self) -> Result<(), CallError> {
        let policy = self.policy();
        let message = match &policy.server().resource_scopes {
            Some(scopes) => match self
                .session
                .consumer
                .as_permissions()
                .find_missing_scope(scopes)
            {
                Some(scope) => format!(
                    "Reading resources needs the scope `{scope}`, which this caller does not have."
                ),
                None => return Ok(()),
            },
            None if self.revisions.has_access_guards() => format!(
                "The tools of this server have scopes, bound arguments or redactions, which its \
                 resources would bypass. The user can allow reading them with `resource_scopes` \
                 under `[servers.{}]` in toolkeel.toml.",
                policy.server_name()
            ),
            None => return Ok(()),
        };
        Err(ErrorCode::Forbidden.with_message(message))
    }

    /// Returns the list for a caller that may read no resource. Resource names can be data too.
    pub(super) fn encode_empty_resource_list(&self) -> String {
        let mut result = RawObject::default();
        result.set("resources", "[]");
        self.encode_cacheable_result(result, None)
    }

    /// Authorizes, forwards and logs `resources/read`.
    pub(super) async fn read_resource(&self, params: Value) -> RpcResult {
        let started_at = Instant::now();
        // The read is logged on drop, so that a cancelled read is logged too.
        let mut status = DropGuard::new(CallStatus::Cancelled, |status| {
            self.log_resource_read(status, started_at);
        });
        let result = match self.authorize_resources() {
            Ok(()) => proxy::forward_request(self, READ_METHOD, params).await,
            Err(error) => Err(error.into()),
        };
        *status = match &result {
            Ok(_) => CallStatus::Ok,
            Err(error) => ErrorCode::from_forwarding_error(error)
                .map_or(CallStatus::ProtocolError, CallStatus::Rejected),
        };
        result
    }

    /// Logs a read. It omits the URI, which may contain user data, as an argument's value may.
    fn log_resource_read(&self, status: CallStatus, started_at: Instant) {
        let context = self.gateway_context();
        let caller = Rc::clone(&self.session.client().caller);
        let digests = self.policy().digests;
        let latency = started_at.elapsed();
        if let Some(observer) = context.observer.get() {
            observer.record_call(&CallRecord {
                server: &caller.server,
                consumer: &caller.consumer,
                method: READ_METHOD,
                name: None,
                digests,
                status,
                has_valid_arguments: false,
                idempotency: Idempotency::NoKey,
                latency,
                span: None,
            });
        }

        // A read runs no catalog check, so it is logged with the last revision (approved catalog)
        // that the proxied server was seen to have.
        let upstream_revision = self.revisions.get_last_upstream_revision(self.policy());
        let key = CallKey {
            caller,
            method: READ_METHOD,
            name: None,
            revision: digests.surface,
            upstream_revision: self.revisions.get(upstream_revision).digests.surface,
            is_retry: false,
            status,
            argument_usage: ArgumentUsage::default(),
            rejected_path: None,
        };
        context.call_log.record_call(key, latency);
    }
}
