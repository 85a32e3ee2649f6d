//! The identity of a caller: the authenticated consumer, and its MCP client's self-description.

use std::rc::Rc;

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration;
use toolkeel_policy::authorization::CallerPermissions;
use toolkeel_store::KeyPermissions;

use crate::{
    call_log::{CallerId, replace_nul},
    upstream::Upstream,
};

const MAX_CLIENT_NAME_BYTES: usize = 64;

/// An application that calls tools, as its API key or the flags of `toolkeel run` describe it.
#[derive(Default)]
pub struct Consumer {
    /// The name in the call log. If it is `None`, the name that the client reports is used.
    pub name: Option<String>,
    /// The id of its API key, if it has one.
    pub key_id: Option<String>,
    /// Its scopes, its attributes such as the tenant, and the catalog revision to which it is
    /// pinned.
    pub permissions: KeyPermissions,
    /// Whether it passes every scope check. A local user has whatever access the server's own
    /// credentials have.
    pub has_every_scope: bool,
}

impl Consumer {
    /// Borrows the data that authorization needs.
    pub(crate) fn as_permissions(&self) -> CallerPermissions<'_> {
        CallerPermissions {
            scopes: &self.permissions.scopes,
            has_every_scope: self.has_every_scope,
            attributes: &self.permissions.attributes,
            has_api_key: self.key_id.is_some(),
        }
    }
}

/// The identity and the capabilities that a client has declared.
pub(crate) struct Client {
    /// Its protocol generation, or `None` before it has identified itself.
    pub generation: Option<ProtocolGeneration>,
    /// Its capabilities, always as an object.
    pub capabilities: Value,
    /// Its `clientInfo`, if that has a name and a version.
    pub info: Option<Value>,
    /// Its identity in the call log.
    pub caller: Rc<CallerId>,
}

impl Client {
    /// Normalizes the `capabilities` and the `info` that a client has sent.
    pub(super) fn new(
        upstream: &Upstream,
        consumer: &Consumer,
        generation: Option<ProtocolGeneration>,
        capabilities: &Value,
        info: &Value,
    ) -> Self {
        let client_name = info["name"]
            .as_str()
            .map(|name| &name[..name.floor_char_boundary(MAX_CLIENT_NAME_BYTES)]);
        let consumer_name = consumer
            .name
            .as_deref()
            .or(client_name)
            .unwrap_or("unknown");
        let caller = CallerId {
            server: upstream.newest_policy().server_name().to_owned(),
            // The name is stored, and PostgreSQL does not accept NUL in text.
            consumer: replace_nul(consumer_name),
            key_id: consumer.key_id.clone(),
        };
        let is_info_valid = info["name"].is_string() && info["version"].is_string();
        Self {
            generation,
            capabilities: if capabilities.is_object() {
                capabilities.clone()
            } else {
                json!({})
            },
            info: is_info_valid.then(|| info.clone()),
            caller: Rc::new(caller),
        }
    }
}
