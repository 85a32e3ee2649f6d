//! Arguments that the modern protocol also sends as HTTP headers.
//!
//! A tool's input schema can name a header for an argument, so that proxies can route on it. The
//! gateway checks the caller's headers, and rebuilds them from the final arguments.
//!
//! *Modern* is MCP from 2026-07-28. The *live* tool is the server's current definition, which may
//! differ from the approved one in `entry`. A *bound* argument is filled in by the gateway.

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use toolkeel_contract::tool;
use toolkeel_protocol::{
    CallParams,
    headers::{self, PARAMETER_PREFIX},
    message::RpcError,
};

use crate::entry::CompiledEntry;

/// An argument that is also sent as a header.
pub struct HeaderArgument {
    /// The JSON Pointer of the argument.
    pointer: String,
    header_name: HeaderName,
}

/// Lists the header arguments of the tool `definition`. It skips invalid header names.
pub(crate) fn list_header_arguments(definition: &Value) -> Vec<HeaderArgument> {
    tool::collect_headers(definition)
        .into_iter()
        .filter_map(|(pointer, suffix)| {
            let header_name = format!("{PARAMETER_PREFIX}{}", suffix.as_str()?)
                .parse()
                .ok()?;
            Some(HeaderArgument {
                pointer,
                header_name,
            })
        })
        .collect()
}

/// Checks that the headers of a modern HTTP request agree with the arguments in `params`.
///
/// `request_headers` is `None` for any other request. Bound arguments are skipped, because the
/// caller is never shown them.
pub fn check_argument_headers(
    request_headers: Option<&HeaderMap>,
    entry: &CompiledEntry,
    params: &CallParams,
) -> Result<(), RpcError> {
    let Some(request_headers) = request_headers else {
        return Ok(());
    };
    for HeaderArgument {
        pointer,
        header_name,
    } in &entry.header_arguments
    {
        if !entry.policy.is_bound(pointer.trim_prefix('/')) {
            let value = params.arguments().pointer(pointer).unwrap_or_default();
            headers::check_argument(request_headers, header_name, value)?;
        }
    }
    Ok(())
}

/// Builds the headers that the live tool declares in `live_arguments`, from the final `params`.
///
/// Of the caller's own headers, only parameter headers that neither tool declares are forwarded.
pub fn build_upstream_headers(
    request_headers: Option<&HeaderMap>,
    entry: &CompiledEntry,
    live_arguments: &[HeaderArgument],
    params: &CallParams,
) -> Vec<(HeaderName, HeaderValue)> {
    let is_declared = |name: &HeaderName| {
        live_arguments
            .iter()
            .chain(&entry.header_arguments)
            .any(|argument| argument.header_name == name)
    };
    let forwarded = request_headers
        .into_iter()
        .flatten()
        .filter(|(name, _)| name.as_str().starts_with(PARAMETER_PREFIX) && !is_declared(name))
        .map(|(name, value)| (name.clone(), value.clone()));
    forwarded
        .chain(encode_headers(live_arguments, params))
        .collect()
}

/// Builds the headers that the tool `definition` declares, for a call that has no other headers.
pub fn build_parameter_headers(
    definition: &Value,
    params: &CallParams,
) -> Vec<(HeaderName, HeaderValue)> {
    encode_headers(&list_header_arguments(definition), params).collect()
}

/// Encodes each of `header_arguments` that has a scalar value in `params`.
fn encode_headers(
    header_arguments: &[HeaderArgument],
    params: &CallParams,
) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    header_arguments.iter().filter_map(|argument| {
        let value = params.arguments().pointer(&argument.pointer)?;
        Some((
            argument.header_name.clone(),
            headers::encode_argument(value)?,
        ))
    })
}
