//! Reads where and how to export spans, from a command-line flag and from OpenTelemetry's standard
//! environment variables.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};
use percent_encoding::percent_decode_str;
use toolkeel_mcp::Url;

const TRACES_PATH: &str = "/v1/traces";
const SERVICE_NAME_ATTRIBUTE: &str = "service.name";
const DEFAULT_SERVICE_NAME: &str = "toolkeel";

/// The collector that receives spans as OTLP over HTTP.
pub struct OtlpConfig {
    pub(crate) url: Url,
    pub(crate) headers: HeaderMap,
    /// The attributes that describe this process.
    pub(crate) resource_attributes: BTreeMap<String, String>,
}

impl OtlpConfig {
    /// Reads the configuration. `endpoint_flag` takes precedence over the variables. Returns `None`
    /// if neither names an endpoint, in which case nothing is traced. The error is a message.
    pub fn from_flag_or_env(endpoint_flag: Option<String>) -> Result<Option<Self>, &'static str> {
        let flag_url = endpoint_flag.as_deref().map(append_traces_path);
        let Some(url) = flag_url.or_else(read_endpoint_variables) else {
            return Ok(None);
        };
        let url = Url::parse(&url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or("the OTLP endpoint is not an http or https URL")?;

        let headers = read_headers()?;
        Ok(Some(Self {
            url,
            headers,
            resource_attributes: read_resource_attributes(),
        }))
    }
}

/// Reads an environment variable. An empty one counts as unset.
fn read_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Returns the URL for traces that the variables name, unless they disable tracing.
fn read_endpoint_variables() -> Option<String> {
    let is_sdk_disabled =
        read_variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if is_sdk_disabled || read_variable("OTEL_TRACES_EXPORTER").as_deref() == Some("none") {
        return None;
    }
    read_variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or_else(|| {
        read_variable("OTEL_EXPORTER_OTLP_ENDPOINT")
            .as_deref()
            .map(append_traces_path)
    })
}

fn read_headers() -> Result<HeaderMap, &'static str> {
    let header_list = read_variable("OTEL_EXPORTER_OTLP_TRACES_HEADERS")
        .or_else(|| read_variable("OTEL_EXPORTER_OTLP_HEADERS"))
        .unwrap_or_default();

    let mut headers = HeaderMap::new();
    for (name, value) in parse_pairs(&header_list) {
        let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
        else {
            return Err("OTEL_EXPORTER_OTLP_HEADERS contains an invalid header name or value");
        };
        headers.append(name, value);
    }
    headers.insert(
        CONTENT_TYPE,
        HeaderValue::from_static("application/x-protobuf"),
    );
    Ok(headers)
}

fn read_resource_attributes() -> BTreeMap<String, String> {
    let mut attributes = BTreeMap::from([(
        SERVICE_NAME_ATTRIBUTE.to_owned(),
        DEFAULT_SERVICE_NAME.to_owned(),
    )]);
    attributes.extend(parse_pairs(
        &read_variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default(),
    ));
    if let Some(service_name) = read_variable("OTEL_SERVICE_NAME") {
        attributes.insert(SERVICE_NAME_ATTRIBUTE.to_owned(), service_name);
    }
    attributes
}

/// Appends the path for traces to `base_url`, unless it already ends in that path.
fn append_traces_path(base_url: &str) -> String {
    format!(
        "{}{TRACES_PATH}",
        base_url.trim_suffix('/').trim_suffix(TRACES_PATH)
    )
}

/// Parses `name=value,name=value` with percent-encoded values. An item without `=` is skipped.
fn parse_pairs(list: &str) -> Vec<(String, String)> {
    list.split(',')
        .filter_map(|pair| pair.split_once('='))
        .map(|(name, value)| {
            let value = percent_decode_str(value.trim()).decode_utf8_lossy();
            (name.trim().to_owned(), value.into_owned())
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traces_path_is_appended_exactly_once() {
        for base_url in [
            "http://collector",
            "http://collector/",
            "http://collector/v1/traces/",
        ] {
            assert_eq!(append_traces_path(base_url), "http://collector/v1/traces");
        }
    }

    #[test]
    fn pairs_are_trimmed_and_decoded_and_malformed_items_skipped() {
        assert_eq!(
            parse_pairs(" team = a%2Cb ,oops"),
            [("team".to_owned(), "a,b".to_owned())]
        );
    }
}
