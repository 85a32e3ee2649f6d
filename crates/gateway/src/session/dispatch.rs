//! Accepts a client request, and decides who answers it: the lock, the session or the upstream.
//!
//! The *upstream* is the proxied server, and the *lock* has the approved *revisions* of its
//! catalog. A *legacy* client (MCP up to 2025-11-25) identifies itself once, in `initialize`. A
//! *modern* client does so in the `_meta` of every request.
//!
//! A *pin* restricts a caller to one revision. A *section* is one list of the catalog: tools,
//! prompts or resource templates. A *keyed call* has an idempotency key.

use std::{mem::DropGuard, rc::Rc, time::Instant};

use futures_util::future::{AbortHandle, Abortable};
use http::HeaderMap;
use serde_json::{Value, json};
use tokio::task::spawn_local;
use toolkeel_contract::{ProtocolGeneration, Section};
use toolkeel_protocol::{
    CallParams, RawObject,
    message::{INVALID_PARAMS, Request, RpcError, RpcResult, encode_response},
    protocol_version::{self, CAPABILITIES_KEY, CLIENT_KEY, MODERN_VERSION, SERVER_KEY},
};

use super::{
    ClientQueue, RequestContext, Session,
    subscriptions::{EMPTY_RESULT, LISTEN_METHOD},
};
use crate::{
    call, listing,
    proxy::{self, tasks},
    revisions::CONTRACT_PIN_KEY,
    upstream::UpstreamConnection,
};

/// The lowercase prefixes of the methods that the gateway handles itself. Unknown methods with
/// these prefixes are never forwarded.
const RESERVED_METHOD_PREFIXES: [&str; 12] = [
    "tools",
    "prompts",
    "tasks",
    "initialize",
    "ping",
    "server/",
    "logging/",
    "subscriptions/",
    "resources/templates",
    "resources/subscribe",
    "resources/unsubscribe",
    "resources/read",
];

/// A JSON-RPC response that is ready to be sent.
pub(crate) struct EncodedResponse {
    /// The serialized message.
    pub frame: Vec<u8>,
    /// The JSON-RPC error code, if the response is an error.
    pub error_code: Option<i64>,
}

impl EncodedResponse {
    fn new(id: &Value, result: &RpcResult) -> Self {
        Self {
            frame: encode_response(id, result.as_deref()),
            error_code: result.as_ref().err().map(|error| error.code),
        }
    }
}

/// Returns the protocol generation in which `request` is written.
pub(crate) fn detect_generation(request: &Request) -> ProtocolGeneration {
    if protocol_version::is_modern(request) {
        ProtocolGeneration::Modern
    } else {
        ProtocolGeneration::Legacy
    }
}

/// Whether `new` has a capability, at any depth, that `old` does not have.
fn adds_capabilities(new: &Value, old: &Value) -> bool {
    let mut members = new.as_object().into_iter().flatten();
    members.any(|(name, new_settings)| {
        old.get(name)
            .is_none_or(|old_settings| adds_capabilities(new_settings, old_settings))
    })
}

/// Whether a lenient server might interpret `method` as one that the gateway handles, which would
/// bypass the lock.
fn is_reserved_method(method: &str) -> bool {
    let method = method.to_lowercase();
    !method.starts_with(|first: char| first.is_ascii_alphanumeric())
        || RESERVED_METHOD_PREFIXES
            .iter()
            .any(|prefix| method.starts_with(prefix))
}

impl Session {
    /// Registers `request`, and returns the future of its response.
    ///
    /// The request counts as in flight and can be cancelled as soon as this returns. The future
    /// then resolves to `None`. `headers` are those of a modern request over HTTP, which cannot be
    /// cancelled by id, because other clients of the same API key may use the same id.
    pub fn accept_request(
        self: &Rc<Self>,
        request: Request,
        client_queue: Rc<ClientQueue>,
        headers: Option<HeaderMap>,
    ) -> impl Future<Output = Option<EncodedResponse>> + use<> {
        let generation = detect_generation(&request);
        let Request { id, method, params } = request;
        let counters = [
            &self.in_flight_requests,
            &self.upstream.in_flight_requests,
            &self.upstream.context.in_flight_requests,
        ];
        // A subscription never ends by itself, so it must not block limits or a shutdown.
        let in_flight_guards =
            (method != LISTEN_METHOD).then(|| counters.map(|counter| counter.acquire_guard()));
        let (abort_handle, abort_registration) = AbortHandle::new_pair();
        let cancellation_guard = headers.is_none().then(|| {
            self.abort_handles
                .borrow_mut()
                .insert(id.clone(), abort_handle);
            DropGuard::new((Rc::clone(self), id.clone()), |(session, id)| {
                session.abort_handles.borrow_mut().remove(&id);
            })
        });
        self.last_used_at.set(Instant::now());

        // The client's identity must be known before the request is routed.
        match generation {
            ProtocolGeneration::Legacy => self.attach_request_queue(&client_queue),
            ProtocolGeneration::Modern => self.update_modern_client(&params["_meta"]),
        }
        if method == "tools/call" {
            self.has_called_tool.set(true);
        }
        // During a rollout, this assigns the caller to the server's current or next release.
        let (rollout_role, revisions) = self.resolve_route();
        let context = RequestContext {
            session: Rc::clone(self),
            revisions,
            revision_index: self.get_default_policy().index.into(),
            generation,
            client_queue,
            headers,
            arrived_during_shutdown: self.upstream.context.is_draining.get(),
            rollout_role,
        };

        let params = CallParams::from(params);
        async move {
            let result =
                if method == "tools/call" && call::may_have_idempotency_key(&context, &params) {
                    // A keyed call runs to its end even if it is cancelled, because the caller will
                    // repeat it and should then get its result.
                    let request_id = id.clone();
                    let task = spawn_local(async move {
                        let result = context.dispatch_request(&request_id, &method, params).await;
                        drop(in_flight_guards);
                        result
                    });
                    Abortable::new(task, abort_registration)
                        .await
                        .ok()
                        .and_then(Result::ok)
                } else {
                    let result = Abortable::new(
                        context.dispatch_request(&id, &method, params),
                        abort_registration,
                    )
                    .await;
                    drop(in_flight_guards);
                    result.ok()
                };
            drop(cancellation_guard);
            Some(EncodedResponse::new(&id, &result?))
        }
    }

    /// Takes the client's identity from the `meta` of a modern request, if it is the first.
    ///
    /// A legacy upstream learns the client's capabilities only in its handshake. It has no state to
    /// lose before the first call, so until then, added capabilities replace the identity too.
    fn update_modern_client(&self, meta: &Value) {
        let client = self.client();
        let should_update = match client.generation {
            None => true,
            Some(ProtocolGeneration::Modern) => {
                !self.has_called_tool.get()
                    && adds_capabilities(&meta[CAPABILITIES_KEY], &client.capabilities)
            }
            Some(ProtocolGeneration::Legacy) => false,
        };
        if should_update && protocol_version::check_meta(meta).is_ok() {
            self.set_client_info(
                ProtocolGeneration::Modern,
                &meta[CAPABILITIES_KEY],
                &meta[CLIENT_KEY],
            );
        }
    }
}

impl RequestContext {
    async fn dispatch_request(&self, id: &Value, method: &str, params: CallParams) -> RpcResult {
        if self.is_modern() {
            protocol_version::check_meta(params.meta())?;
        }
        if method == "tools/call" {
            return call::handle_call(self, Section::Tools, params).await.result;
        }
        // The box keeps the state of all other methods out of the future of a tool call.
        Box::pin(self.dispatch_other_method(id, method, params.into_value())).await
    }

    async fn dispatch_other_method(&self, id: &Value, method: &str, params: Value) -> RpcResult {
        use ProtocolGeneration::{Legacy, Modern};

        let session = &self.session;
        match (method, self.generation) {
            ("prompts/get", _) => {
                call::handle_call(self, Section::Prompts, params.into())
                    .await
                    .result
            }
            ("tools/list", _) => self.handle_list(Section::Tools, &params).await,
            ("prompts/list", _) => self.handle_list(Section::Prompts, &params).await,
            ("resources/templates/list", _) => {
                self.handle_list(Section::ResourceTemplates, &params).await
            }
            ("initialize", Legacy) => Ok(self.handle_initialize(&params).await),
            ("server/discover", Modern) => Ok(self.handle_discover().await),
            ("ping", Legacy) => Ok(EMPTY_RESULT.to_owned()),
            ("logging/setLevel", Legacy) => {
                session.set_log_level(self.policy(), &params["level"]).await
            }
            ("resources/read", _) => self.read_resource(params).await,
            ("resources/list", _) if self.authorize_resources().is_err() => {
                Ok(self.encode_empty_resource_list())
            }
            ("resources/subscribe" | "resources/unsubscribe", Legacy) => {
                self.authorize_resources()?;
                let is_subscribed = method == "resources/subscribe";
                session
                    .set_resource_subscription(self.policy(), &params["uri"], is_subscribed)
                    .await
            }
            (LISTEN_METHOD, Modern) => self.handle_listen(id, &params["notifications"]).await,
            ("tasks/get" | "tasks/cancel", _)
            | ("tasks/result", Legacy)
            | ("tasks/update", Modern) => tasks::forward_task_request(self, method, params).await,
            ("tasks/list", Legacy) => tasks::list_tasks(self, params).await,
            ("completion/complete", _) if self.refers_to_unlocked_prompt(&params["ref"]) => {
                Err(RpcError::new(INVALID_PARAMS, "Unknown prompt"))
            }
            _ if is_reserved_method(method) => Err(RpcError::method_not_found()),
            _ => {
                // A lenient server might accept another spelling of a resource method.
                if method.to_lowercase().starts_with("resources")
                    || params["ref"]["type"] == "ref/resource"
                {
                    self.authorize_resources()?;
                }
                proxy::forward_request(self, method, params).await
            }
        }
    }

    fn refers_to_unlocked_prompt(&self, reference: &Value) -> bool {
        let prompts = self.policy().entries(Section::Prompts);
        let is_locked = reference["name"]
            .as_str()
            .is_some_and(|name| prompts.contains_key(name));
        reference["type"] == "ref/prompt" && !is_locked
    }

    /// Returns the members that `initialize` and `server/discover` share, and the `serverInfo`. If
    /// the upstream is unavailable, both come from the lock alone.
    async fn describe_server(&self) -> (Value, Value) {
        let newest_instructions = &self.revisions.newest().catalog().instructions;
        let has_differing_instructions = self
            .revisions
            .policies()
            .iter()
            .any(|policy| policy.catalog().instructions != *newest_instructions);
        // The instructions must come from the same revision as the tools that will be listed.
        // Finding that revision may need the upstream, so it is skipped if all revisions agree.
        if self.session.consumer.permissions.pin.is_none() && has_differing_instructions {
            self.revision_index
                .set(self.find_newest_available_revision().await.index);
        }

        // No request is sent on an open connection, so this must not consume the single probe
        // request that an open circuit breaker allows.
        let policy = self.policy();
        let connection = match self.session.find_usable_connection(policy) {
            Some(connection) => Some(connection),
            None => self.session.get_connection(policy).await.ok(),
        };
        let handshake = connection
            .as_ref()
            .map(|connection| connection.transport.server_info())
            .unwrap_or_default();
        let capabilities = listing::build_capabilities(policy, handshake, self.generation);
        let mut result = json!({"capabilities": capabilities});
        if let Some(instructions) = &policy.catalog().instructions {
            result["instructions"] = instructions.as_str().into();
        }
        (
            result,
            policy.sanitize_server_info(&handshake["serverInfo"]),
        )
    }

    async fn handle_initialize(&self, params: &Value) -> String {
        self.session.set_client_info(
            ProtocolGeneration::Legacy,
            &params["capabilities"],
            &params["clientInfo"],
        );
        let (mut result, server_info) = self.describe_server().await;
        result["protocolVersion"] = protocol_version::negotiate_version(params).into();
        result["serverInfo"] = server_info;
        self.encode_gateway_result(&result)
    }

    async fn handle_discover(&self) -> String {
        let (mut result, server_info) = self.describe_server().await;
        result["supportedVersions"] = json!([MODERN_VERSION]);
        let text = result.to_string();
        self.encode_cacheable_result(
            RawObject::parse(&text).unwrap_or_default(),
            Some(&json!({SERVER_KEY: server_info})),
        )
    }

    async fn handle_list(&self, section: Section, params: &Value) -> RpcResult {
        if !params["cursor"].is_null() {
            return Err(RpcError::new(INVALID_PARAMS, "The list has only one page."));
        }
        self.load_consumer_state().await;
        let pinned = self.resolve_pin(&params["_meta"])?;
        let policy = match pinned {
            Some(policy) => policy,
            None => self.find_newest_available_revision().await,
        };
        self.revision_index.set(policy.index);

        let checked = self.session.get_checked_connection(policy).await.ok();
        let is_unsupported = checked
            .as_ref()
            .is_some_and(|checked| !supports_section(&checked.connection, section));
        if is_unsupported && policy.entries(section).is_empty() {
            return Err(RpcError::method_not_found());
        }
        let report = checked.as_ref().map(|checked| &*checked.report);
        let mut result = RawObject::default();
        result.set(
            section.key(),
            listing::build_list(self, section, pinned.is_some(), report),
        );

        // A request that pins its own revision must not change the one that later calls try first.
        if section == Section::Tools && params["_meta"].get(CONTRACT_PIN_KEY).is_none() {
            // `true` means that the revision was listed, and not called.
            self.record_revision(true);
        }
        // The list comes from the lock even if the upstream is unavailable, and is then marked.
        let extra_meta = checked
            .is_none()
            .then(|| json!({listing::UNAVAILABLE_KEY: true}));
        Ok(self.encode_cacheable_result(result, extra_meta.as_ref()))
    }
}

fn supports_section(connection: &UpstreamConnection, section: Section) -> bool {
    match section {
        Section::Tools => true,
        Section::Prompts => connection.server_capability("prompts").is_object(),
        Section::ResourceTemplates => connection.server_capability("resources").is_object(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_spellings_of_a_handled_method_are_reserved() {
        for method in ["Tools/Call", "tools/call/", " tools/call", "resources/READ"] {
            assert!(is_reserved_method(method), "{method}");
        }
    }

    #[test]
    fn forwarded_methods_are_not_reserved() {
        for method in ["resources/list", "completion/complete", "vendor/status"] {
            assert!(!is_reserved_method(method), "{method}");
        }
    }

    #[test]
    fn nested_capability_counts_as_added() {
        let basic = json!({"elicitation": {}});
        let extended = json!({"elicitation": {"url": {}}});
        assert!(adds_capabilities(&extended, &basic));
        assert!(!adds_capabilities(&basic, &extended));
    }
}
