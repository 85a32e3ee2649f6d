//! Validates `Host` and `Origin`, so that a web page cannot reach the gateway through a visitor's
//! browser by DNS rebinding or a cross-origin request.

use std::net::IpAddr;

use http::{
    HeaderMap, HeaderValue,
    header::{HOST, ORIGIN},
};

const INVALID_HOST_MESSAGE: &str =
    "This `Host` is not allowed. An operator can add it to `allowed_hosts` under `[gateway]`.";
const INVALID_ORIGIN_MESSAGE: &str = "This `Origin` is not allowed. An operator can add its host \
    to `allowed_hosts` under `[gateway]`.";

/// Checks that `Host`, and `Origin` if it is present, name this gateway. The error is the message
/// for the client.
///
/// A host is allowed if it is loopback, is in `allowed_hosts`, or is `local_address`, on which the
/// request arrived.
pub(super) fn check_host_and_origin(
    headers: &HeaderMap,
    local_address: Option<IpAddr>,
    allowed_hosts: &[String],
) -> Result<(), &'static str> {
    let is_allowed =
        |authority: &str| is_allowed_authority(authority, local_address, allowed_hosts);
    let host = headers.get(HOST).and_then(|host| host.to_str().ok());
    if !host.is_some_and(is_allowed) {
        return Err(INVALID_HOST_MESSAGE);
    }
    if let Some(origin) = headers.get(ORIGIN)
        && !extract_authority(origin).is_some_and(is_allowed)
    {
        return Err(INVALID_ORIGIN_MESSAGE);
    }
    Ok(())
}

fn extract_authority(origin: &HeaderValue) -> Option<&str> {
    let (_scheme, authority) = origin.to_str().ok()?.split_once("://")?;
    Some(authority)
}

/// Whether `authority`, which is a host with an optional port, names this gateway.
fn is_allowed_authority(
    authority: &str,
    local_address: Option<IpAddr>,
    allowed_hosts: &[String],
) -> bool {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|digit| digit.is_ascii_digit()) => host,
        _ => authority,
    };
    let address = host
        .strip_circumfix('[', ']')
        .unwrap_or(host)
        .parse::<IpAddr>();
    address.is_ok_and(|address| address.is_loopback() || Some(address) == local_address)
        || host.eq_ignore_ascii_case("localhost")
        || allowed_hosts.iter().any(|allowed| {
            allowed.eq_ignore_ascii_case(host) || allowed.eq_ignore_ascii_case(authority)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_headers(host: &str, origin: Option<&str>) -> Result<(), &'static str> {
        let mut headers = HeaderMap::new();
        headers.insert(HOST, host.parse().unwrap());
        if let Some(origin) = origin {
            headers.insert(ORIGIN, origin.parse().unwrap());
        }
        let allowed_hosts = ["tools.example".to_owned(), "admin.example:8443".to_owned()];
        check_host_and_origin(&headers, "192.0.2.1".parse().ok(), &allowed_hosts)
    }

    #[test]
    fn loopback_and_the_local_address_are_allowed_on_any_port() {
        for host in [
            "LOCALHOST",
            "localhost:80",
            "127.0.0.1:80",
            "[::1]",
            "[::1]:80",
            "192.0.2.1",
        ] {
            assert_eq!(check_headers(host, None), Ok(()), "{host}");
        }
    }

    #[test]
    fn other_hosts_are_rejected() {
        for host in [
            "other.example",
            "localhost.other.example",
            "192.0.2.2",
            "localhost:x",
            "",
        ] {
            assert_eq!(
                check_headers(host, None),
                Err(INVALID_HOST_MESSAGE),
                "{host}"
            );
        }
    }

    #[test]
    fn allowed_host_with_a_port_matches_only_that_port() {
        assert_eq!(check_headers("Tools.Example:1", None), Ok(()));
        assert_eq!(check_headers("admin.example:8443", None), Ok(()));
        assert_eq!(
            check_headers("admin.example:1", None),
            Err(INVALID_HOST_MESSAGE)
        );
    }

    #[test]
    fn request_without_a_host_is_rejected() {
        assert_eq!(
            check_host_and_origin(&HeaderMap::new(), None, &[]),
            Err(INVALID_HOST_MESSAGE)
        );
    }

    #[test]
    fn origin_must_be_an_allowed_host() {
        assert_eq!(
            check_headers("localhost", Some("https://tools.example")),
            Ok(())
        );
        for origin in ["https://other.example", "null"] {
            assert_eq!(
                check_headers("localhost", Some(origin)),
                Err(INVALID_ORIGIN_MESSAGE)
            );
        }
    }
}
