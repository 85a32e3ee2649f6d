//! The context of one client request, and the encoding that every result gets.
//!
//! A *revision* is an approved version of the server's catalog, and its *policy* combines it with
//! the current configuration. The *protocol generation* is either *legacy* (MCP up to 2025-11-25)
//! or *modern* (from 2026-07-28).
//!
//! The *contract digests* are hashes that tell the client under which revision a result was
//! produced. The *upstream* is the proxied server.

use std::{borrow::Cow, cell::Cell, rc::Rc};

use http::HeaderMap;
use serde_json::Value;
use toolkeel_contract::ProtocolGeneration;
use toolkeel_policy::{ErrorCode, SendState};
use toolkeel_protocol::{RESULT_TYPE_KEY, RawObject, ResultKind, insert_default_result_type};

use super::{ClientQueue, Session};
use crate::{
    context::GatewayContext,
    revisions::{RevisionPolicy, RevisionSet},
    rollout::RolloutRole,
};

/// Everything that the handling of one client request depends on.
pub(crate) struct RequestContext {
    /// The caller's session.
    pub session: Rc<Session>,
    /// The revisions as they were when the request arrived.
    pub revisions: Rc<RevisionSet>,
    /// The index of the revision under which the request is handled. Revision selection changes it.
    pub revision_index: Cell<usize>,
    /// The protocol generation of the request.
    pub generation: ProtocolGeneration,
    /// The queue for the messages that precede the response.
    pub client_queue: Rc<ClientQueue>,
    /// The HTTP headers of a modern request over HTTP, and `None` for any other request.
    pub headers: Option<HeaderMap>,
    /// Whether the gateway was already draining when the request arrived.
    pub arrived_during_shutdown: bool,
    /// The role of the request in a rollout of the server's next release.
    pub rollout_role: RolloutRole,
}

impl RequestContext {
    /// Returns the policy of the currently selected revision.
    pub fn policy(&self) -> &RevisionPolicy {
        self.revisions.get(self.revision_index.get())
    }

    /// Returns the process-wide state.
    pub fn gateway_context(&self) -> &Rc<GatewayContext> {
        &self.session.upstream.context
    }

    /// Whether the request uses the modern protocol.
    pub fn is_modern(&self) -> bool {
        self.generation == ProtocolGeneration::Modern
    }

    /// Serializes `result` for the client's protocol generation, with the contract digests and
    /// `extra_meta` in its `_meta`.
    pub fn encode_result(&self, mut result: RawObject<'_>, extra_meta: Option<&Value>) -> String {
        // The result type and the caching hints exist only in the modern protocol.
        if !self.is_modern() {
            result.retain(|key| !matches!(key, RESULT_TYPE_KEY | "ttlMs" | "cacheScope"));
        } else {
            insert_default_result_type(&mut result);
        }
        // Some clients accept no member at all in an empty result.
        if !result.is_empty() {
            self.policy().add_contract_meta(&mut result, extra_meta);
        }
        self.mask_credentials(result.to_json())
    }

    /// Like [`Self::encode_result`], for a result that a client may cache. It forbids caches to
    /// share the result between callers.
    pub fn encode_cacheable_result(
        &self,
        mut result: RawObject<'_>,
        extra_meta: Option<&Value>,
    ) -> String {
        if ResultKind::from_result(&result) == ResultKind::Complete {
            if result.get("ttlMs").is_none() {
                result.set("ttlMs", "0");
            }
            result.set("cacheScope", r#""private""#);
        }
        self.encode_result(result, extra_meta)
    }

    /// Like [`Self::encode_result`], for a result that the gateway has built. It keeps the
    /// `toolkeel/` keys of the result's `_meta`.
    pub fn encode_gateway_result(&self, result: &Value) -> String {
        self.encode_result(
            RawObject::parse(&result.to_string()).unwrap_or_default(),
            Some(&result["_meta"]),
        )
    }

    /// Masks the upstream's own credentials in `result`. It withholds a result that it cannot mask.
    fn mask_credentials(&self, result: String) -> String {
        match self.policy().endpoint.credentials.mask_json_text(&result) {
            Ok(Cow::Borrowed(_)) => result,
            Ok(Cow::Owned(masked)) => masked,
            Err(cause) => {
                let error = ErrorCode::InvalidResult
                    .with_message(format!("The result is withheld: {cause}."))
                    .with_execution_state(SendState::Answered);
                self.encode_gateway_result(&error.to_result())
            }
        }
    }
}
