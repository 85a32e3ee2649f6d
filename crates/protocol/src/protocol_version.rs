//! The versions of MCP, and the `_meta` keys with which a modern request describes its client.
//!
//! The versions form two protocol generations, which files and output call eras:
//!
//! - A **legacy** client opens a session with `initialize`, and declares its capabilities once.
//! - A **modern** client has no session. It may call `server/discover`, and repeats its version and
//!   capabilities in the `_meta` of each request.

use serde_json::{Value, json};

use crate::message::{INVALID_PARAMS, Request, RpcError, UNSUPPORTED_VERSION};

/// The protocol version of the modern generation.
pub const MODERN_VERSION: &str = "2026-07-28";
/// The protocol versions of the legacy generation, newest first.
pub const LEGACY_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

/// The `_meta` key for the protocol version of a request.
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
/// The `_meta` key for the capabilities of the client.
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
/// The `_meta` key for the name and version of the client.
pub const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";
/// The `_meta` key for the minimum level of the log messages that the client requests.
pub const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
/// The `_meta` key for the name and version of the server, in a result.
pub const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";
/// The `_meta` key for the id of the `subscriptions/listen` request that a notification belongs to.
pub const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
/// The name of the extension for long-running tasks.
pub const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// Returns the `clientInfo` that identifies toolkeel.
pub fn build_client_info() -> Value {
    json!({"name": "toolkeel", "version": env!("CARGO_PKG_VERSION")})
}

/// Returns every client capability that `version` defines.
///
/// Servers hide the tools that need a capability that the client has not declared, so toolkeel
/// declares all of them to see every tool.
pub fn build_full_capabilities(version: &str) -> Value {
    let sampling = json!({"context": {}, "tools": {}});
    let elicitation = json!({"form": {}, "url": {}});
    match version {
        MODERN_VERSION => json!({
            "roots": {},
            "sampling": sampling,
            "elicitation": elicitation,
            "extensions": {TASKS_EXTENSION: {}},
        }),
        "2025-11-25" => json!({
            "roots": {"listChanged": true},
            "sampling": sampling,
            "elicitation": elicitation,
            "tasks": {
                "list": {},
                "cancel": {},
                "requests": {"sampling": {"createMessage": {}}, "elicitation": {"create": {}}},
            },
        }),
        "2025-06-18" => json!({"roots": {"listChanged": true}, "sampling": {}, "elicitation": {}}),
        _ => json!({"roots": {"listChanged": true}, "sampling": {}}),
    }
}

/// Returns the `_meta` of a modern request that toolkeel itself makes.
pub fn build_client_meta() -> Value {
    json!({
        VERSION_KEY: MODERN_VERSION,
        CAPABILITIES_KEY: build_full_capabilities(MODERN_VERSION),
        CLIENT_KEY: build_client_info(),
    })
}

/// Returns whether the result of `server/discover` lists [`MODERN_VERSION`].
pub fn supports_modern_version(discover_result: &Value) -> bool {
    discover_result["supportedVersions"]
        .as_array()
        .is_some_and(|versions| versions.iter().any(|version| version == MODERN_VERSION))
}

/// Returns whether `request` comes from a modern client.
pub fn is_modern(request: &Request) -> bool {
    request.method == "server/discover" || request.params["_meta"].get(VERSION_KEY).is_some()
}

/// Returns the version with which a server responds to an `initialize` request with `params`: the
/// requested version if it is supported, and otherwise the newest legacy version.
pub fn negotiate_version(params: &Value) -> &'static str {
    LEGACY_VERSIONS
        .into_iter()
        .find(|&version| params["protocolVersion"] == version)
        .unwrap_or(LEGACY_VERSIONS[0])
}

/// Checks that the `_meta` of a modern request has a supported version and client capabilities.
pub fn check_meta(meta: &Value) -> Result<(), RpcError> {
    let build_missing_key_error =
        |key| RpcError::new(INVALID_PARAMS, format!("`_meta` is missing `{key}`."));

    let Some(version) = meta[VERSION_KEY].as_str() else {
        return Err(build_missing_key_error(VERSION_KEY));
    };
    if version != MODERN_VERSION {
        return Err(RpcError {
            data: json!({"supported": [MODERN_VERSION], "requested": version}),
            ..RpcError::new(UNSUPPORTED_VERSION, "Unsupported protocol version")
        });
    }
    if !meta[CAPABILITIES_KEY].is_object() {
        return Err(build_missing_key_error(CAPABILITIES_KEY));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn negotiate_version_accepts_a_supported_version() {
        assert_eq!(
            negotiate_version(&json!({"protocolVersion": "2025-03-26"})),
            "2025-03-26"
        );
    }

    #[test]
    fn negotiate_version_offers_the_newest_legacy_version_for_an_unknown_one() {
        assert_eq!(
            negotiate_version(&json!({"protocolVersion": "1999-01-01"})),
            "2025-11-25"
        );
    }

    #[test]
    fn check_meta_accepts_the_meta_that_toolkeel_sends() {
        assert!(check_meta(&build_client_meta()).is_ok());
    }

    #[test]
    fn check_meta_requires_client_capabilities() {
        let error = check_meta(&json!({VERSION_KEY: MODERN_VERSION})).unwrap_err();
        assert_eq!(error.code, INVALID_PARAMS);
    }

    #[test]
    fn check_meta_lists_the_supported_version_for_an_unsupported_one() {
        let error = check_meta(&json!({VERSION_KEY: "2099-01-01"})).unwrap_err();
        assert_eq!(error.code, UNSUPPORTED_VERSION);
        assert_eq!(
            error.data,
            json!({"supported": ["2026-07-28"], "requested": "2099-01-01"})
        );
    }
}
