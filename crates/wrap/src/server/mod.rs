//! The MCP server, on stdio, that serves the commands of a *wrapper* (the file that describes a
//! command-line program) as tools. It adds a *health tool*, which compares the wrapper with the
//! installed program.
//!
//! It supports both generations of the protocol: *legacy* clients start with `initialize`, and
//! *modern* ones are stateless and state their version in each request. A *frame* is one encoded
//! message or batch.

mod call;
mod context;
mod health;
mod results;
mod version_tracker;

use std::{cell::RefCell, collections::HashMap, rc::Rc, sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::timeout};
use toolkeel_contract::wrapper::HEALTH_TOOL;
use toolkeel_mcp::{
    BoundedQueue,
    stdio_server::{self, ClientMessages, ClientReader},
    write_lines,
};
use toolkeel_platform::{AbortOnDropHandle, Secrets};
use toolkeel_protocol::{
    message::{self, INVALID_PARAMS, Message, Request, RpcError},
    protocol_version::{self, MODERN_VERSION, SERVER_KEY},
};

use self::{
    call::{Cancellation, ToolHandler},
    context::ServerContext,
};
use crate::Wrapper;

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const MAX_IN_FLIGHT_REQUESTS: usize = 1_024;
/// How long the calls in flight, and then the pending output, may take once the input has ended.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How much of an unknown tool's name an error repeats.
const MAX_ECHOED_NAME_BYTES: usize = 128;

struct Server {
    context: ServerContext,
    /// The handlers of the visible commands, by tool name.
    tools: HashMap<String, ToolHandler>,
    /// The cancellation signals of the requests in flight, by the JSON of the request's id.
    cancellations: RefCell<HashMap<String, Rc<Cancellation>>>,
}

/// Serves `wrapper` until the input ends. `query_timeout` applies to version and help queries.
/// Dropping the future kills every process that it has started.
pub async fn serve(wrapper: Wrapper, query_timeout: Duration, secrets: Arc<Secrets>) {
    let server = Rc::new(Server::new(wrapper, query_timeout, secrets));
    let output_queue = Rc::new(BoundedQueue::default());
    let writer_queue = Rc::clone(&output_queue);
    let mut writer = AbortOnDropHandle::spawn(async move {
        let _ = write_lines(&writer_queue, stdio_server::open_stdout()).await;
        writer_queue.close();
    });

    let mut reader = ClientReader::new(MAX_MESSAGE_BYTES);
    let mut requests = JoinSet::new();
    while let Some(ClientMessages { messages, is_batch }) =
        reader.read_messages(&output_queue).await
    {
        let responses: Vec<_> = messages
            .into_iter()
            .filter_map(|message| server.handle_message(message))
            .collect();
        let response_queue = Rc::clone(&output_queue);
        requests.spawn_local(async move {
            let mut frames: Vec<_> = join_all(responses).await.into_iter().flatten().collect();
            let frame = if is_batch {
                stdio_server::encode_batch(&frames)
            } else {
                frames.pop()
            };
            if let Some(frame) = frame {
                // This may exceed the queue's capacity. The read loop applies the backpressure.
                response_queue.force_send_frame(frame);
            }
        });

        // Reading pauses while too many requests are in flight, or the client does not read.
        while requests.try_join_next().is_some() {}
        while requests.len() > MAX_IN_FLIGHT_REQUESTS {
            requests.join_next().await;
        }
        output_queue.wait_for_capacity().await;
    }

    let _ = timeout(DRAIN_TIMEOUT, requests.join_all()).await;
    output_queue.close();
    let _ = timeout(DRAIN_TIMEOUT, writer.join()).await;
}

impl Server {
    fn new(wrapper: Wrapper, query_timeout: Duration, secrets: Arc<Secrets>) -> Self {
        let tools = wrapper
            .commands
            .iter()
            .enumerate()
            .filter(|(_, command)| !command.docs.hidden)
            .map(|(index, command)| (command.tool.clone(), ToolHandler::new(index)))
            .collect();
        Self {
            context: ServerContext::new(wrapper, query_timeout, secrets),
            tools,
            cancellations: RefCell::default(),
        }
    }

    /// Handles a cancellation immediately. For a request, returns the future of its encoded
    /// response, which is `None` if the request is cancelled.
    fn handle_message(
        self: &Rc<Self>,
        message: Message,
    ) -> Option<impl Future<Output = Option<Vec<u8>>> + use<>> {
        let request = match message {
            Message::Request(request) => request,
            Message::Notification(notification)
                if notification.method == "notifications/cancelled" =>
            {
                let request_key = notification.params["requestId"].to_string();
                if let Some(cancellation) = self.cancellations.borrow().get(&request_key) {
                    let _ = cancellation.set(());
                }
                return None;
            }
            _ => return None,
        };

        let server = Rc::clone(self);
        let cancellation = Rc::new(Cancellation::new());
        self.cancellations
            .borrow_mut()
            .insert(request.id.to_string(), Rc::clone(&cancellation));
        Some(async move {
            let result = server.handle_request(&request, &cancellation).await;
            server
                .cancellations
                .borrow_mut()
                .remove(&request.id.to_string());
            if cancellation.initialized() {
                return None;
            }
            let result = result.map(|value| value.to_string());
            Some(message::encode_response(&request.id, result.as_deref()))
        })
    }

    async fn handle_request(
        &self,
        request: &Request,
        cancellation: &Cancellation,
    ) -> Result<Value, RpcError> {
        let params = &request.params;
        let is_modern = protocol_version::is_modern(request);
        if is_modern {
            // This rejects an unsupported protocol version, and missing client capabilities.
            protocol_version::check_meta(&params["_meta"])?;
        }

        let mut result = match &*request.method {
            "tools/call" => self.call_tool(params, cancellation).await?,
            "tools/list" => self.list_tools(),
            "initialize" if !is_modern => json!({
                "protocolVersion": protocol_version::negotiate_version(params),
                "capabilities": {"tools": {}},
                "serverInfo": self.build_server_info(),
            }),
            "server/discover" => json!({
                "supportedVersions": [MODERN_VERSION],
                "capabilities": {"tools": {}},
                "_meta": {SERVER_KEY: self.build_server_info()},
            }),
            "ping" if !is_modern => json!({}),
            _ => return Err(RpcError::method_not_found()),
        };

        if is_modern {
            result["resultType"] = "complete".into();
            if request.method != "tools/call" {
                // These are the modern protocol's cache hints: expire at once, and do not share.
                result["ttlMs"] = 0.into();
                result["cacheScope"] = "private".into();
            }
        }
        Ok(result)
    }

    fn build_server_info(&self) -> Value {
        let wrapper = &self.context.wrapper;
        json!({"name": wrapper.name(), "version": wrapper.cli_version.as_deref().unwrap_or("0")})
    }

    fn list_tools(&self) -> Value {
        let wrapper = &self.context.wrapper;
        let mut tools: Vec<_> = wrapper
            .visible_commands()
            .map(|command| wrapper.build_tool(command))
            .collect();
        tools.push(wrapper.add_version_metadata(health::build_health_tool()));
        json!({"tools": Value::Array(tools)})
    }

    async fn call_tool(
        &self,
        params: &Value,
        cancellation: &Cancellation,
    ) -> Result<Value, RpcError> {
        let context = &self.context;
        let name = params["name"].as_str().unwrap_or("");
        let mut result = if let Some(handler) = self.tools.get(name) {
            handler
                .handle_call(context, &params["arguments"], cancellation)
                .await
        } else if name == HEALTH_TOOL {
            tokio::select! {
                report = health::check_health(context) => report,
                _ = cancellation.wait() => Value::Null,
            }
        } else {
            let name = &name[..name.floor_char_boundary(MAX_ECHOED_NAME_BYTES)];
            return Err(RpcError::new(
                INVALID_PARAMS,
                format!("Unknown tool: {name}"),
            ));
        };

        // There is a warning if the installed version differs from the wrapper's `cli_version`.
        let warning = context.version_tracker.add_version_meta(&mut result).await;
        // The health report already has the versions.
        if name != HEALTH_TOOL {
            results::append_text(&mut result, warning);
        }
        // An error may repeat a secret. The output of a successful call is not masked.
        if result["isError"] == true {
            context.secrets.mask_json(&mut result);
        }
        Ok(result)
    }
}
