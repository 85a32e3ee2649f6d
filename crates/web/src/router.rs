//! Authorizes and routes every HTTP request whose path is outside `/mcp/`.
//!
//! A *view* is the data of one page. The *principal* is the sender of a request, as the gateway has
//! authenticated it: an *operator*, who may read the dashboard, or a *consumer*, an MCP client that
//! may not.
//!
//! Each page `/NAME` of the dashboard has the same data as JSON at `/api/NAME`.

use std::{rc::Rc, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::LocalBoxFuture};
use http::{Method, Response, StatusCode, header, request::Parts};
use maud::Markup;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use tokio::{task::spawn_blocking, time::timeout};
use toolkeel_gateway::{AdminHandler, Gateway, Principal};
use toolkeel_platform::Secrets;
use toolkeel_report::escape::to_pretty_json;
use toolkeel_store::Error;
use toolkeel_telemetry::Telemetry;

use crate::{
    gauges::render_metrics,
    pages,
    query::Query,
    response::{HTML, JSON, ResponseFormat, TEXT, build_response, to_api_document, with_header},
    views::ViewLoader,
};

/// The time limit for loading and rendering one view.
const VIEW_TIMEOUT: Duration = Duration::from_secs(8);
const METRICS_PATH: &str = "/metrics";
const BASIC_AUTH_CHALLENGE: &str = r#"Basic realm="toolkeel", charset="UTF-8""#;
const OPERATOR_KEY_REQUIRED: &str = "This needs an operator's key, as the password or as \
    `Authorization: Bearer KEY`. `toolkeel keys create NAME --operator` makes one.";

/// A static file that is compiled into the binary.
struct Asset {
    path: &'static str,
    content_type: &'static str,
    content: &'static str,
}

const ASSETS: [Asset; 3] = [
    Asset {
        path: "/assets/style.css",
        content_type: "text/css; charset=utf-8",
        content: include_str!("../assets/style.css"),
    },
    Asset {
        path: "/assets/script.js",
        content_type: "text/javascript; charset=utf-8",
        content: include_str!("../assets/script.js"),
    },
    Asset {
        path: "/assets/icon.svg",
        content_type: "image/svg+xml",
        content: include_str!("../assets/icon.svg"),
    },
];

/// Serves the dashboard, the JSON API, the health checks and the metrics of a gateway.
pub struct AdminRouter {
    /// The gateway whose state is shown.
    pub gateway: Rc<Gateway>,
    /// The source of the metrics.
    pub telemetry: Rc<Telemetry>,
}

impl AdminHandler for AdminRouter {
    fn respond<'a>(
        &'a self,
        request: &'a Parts,
        principal: Principal,
    ) -> LocalBoxFuture<'a, Response<Bytes>> {
        self.handle_request(request, principal).boxed_local()
    }
}

impl AdminRouter {
    async fn handle_request(&self, request: &Parts, principal: Principal) -> Response<Bytes> {
        let path = request.uri.path();
        // A health check has no key, and often names a host that the gateway does not know.
        if let Some(response) = self.handle_health_check(path) {
            return response;
        }
        if let Some(response) = handle_public_path(path, principal) {
            return response;
        }

        let (format, view_path) = split_path(path);
        if let Some(rejection) = check_access(&request.method, principal, format) {
            return rejection;
        }
        if path == METRICS_PATH {
            let metrics = render_metrics(&self.telemetry, &self.gateway).await;
            return build_response(StatusCode::OK, prometheus::TEXT_FORMAT, metrics);
        }

        let query = Query::parse(request.uri.query().unwrap_or(""));
        let routing = self.route_view(format, view_path.trim_suffix('/'), query);
        match timeout(VIEW_TIMEOUT, routing)
            .await
            .unwrap_or(Err(Error::Timeout))
        {
            Ok(Some(response)) => response,
            Ok(None) => format.build_error(
                StatusCode::NOT_FOUND,
                "There is no such page, or no such server.",
            ),
            Err(error) => {
                let message = format!("{error}; {}.", error.help());
                let masked_message = self.gateway.secrets().mask(&message);
                format.build_error(StatusCode::SERVICE_UNAVAILABLE, &masked_message)
            }
        }
    }

    fn handle_health_check(&self, path: &str) -> Option<Response<Bytes>> {
        // *Draining* means that the gateway is shutting down and starts no more calls. It is then
        // alive but not ready, so that a load balancer stops sending requests.
        match path {
            "/readyz" if self.gateway.is_draining() => Some(build_response(
                StatusCode::SERVICE_UNAVAILABLE,
                TEXT,
                "draining\n",
            )),
            "/healthz" | "/readyz" => Some(build_response(StatusCode::OK, TEXT, "ok\n")),
            _ => None,
        }
    }

    /// Loads and renders the view at `view_path`. Returns `None` if there is no such view.
    async fn route_view(
        &self,
        format: ResponseFormat,
        view_path: &str,
        query: Query,
    ) -> Result<Option<Response<Bytes>>, Error> {
        let renderer = ViewRenderer {
            format,
            query,
            secrets: Arc::clone(self.gateway.secrets()),
        };
        let loader = ViewLoader {
            gateway: &self.gateway,
            store: self.gateway.open_store().await?,
            query: &renderer.query,
        };

        Ok(match view_path {
            "" | "servers" => {
                let view = loader.load_fleet().await?;
                renderer.render_view(view, pages::render_fleet_page).await
            }
            "consumers" => {
                let view = loader.load_consumers(None).await?;
                renderer
                    .render_view(view, pages::render_consumers_page)
                    .await
            }
            "deprecations" => {
                let view = loader.load_deprecations(None).await?;
                renderer
                    .render_view(view, pages::render_deprecations_page)
                    .await
            }
            "rollouts" => {
                let view = loader.load_rollouts(None).await?;
                renderer
                    .render_view(view, pages::render_rollouts_page)
                    .await
            }
            "receipts" => {
                let view = loader.load_receipts(None).await?;
                renderer
                    .render_view(view, pages::render_receipts_page)
                    .await
            }
            "alerts" => {
                let view = loader.load_alerts().await?;
                renderer.render_view(view, pages::render_alerts_page).await
            }
            _ => {
                let Some(encoded_name) = view_path.strip_prefix("servers/") else {
                    return Ok(None);
                };
                let name = percent_decode_str(encoded_name).decode_utf8_lossy();
                let Some(view) = loader.load_server(&name).await? else {
                    return Ok(None);
                };
                renderer.render_view(view, pages::render_server_page).await
            }
        })
    }
}

/// Rejects a request for an unknown host, and answers those that need no key.
///
/// `Principal::InvalidHost` means that the request's `Host` or `Origin` is not allowed.
fn handle_public_path(path: &str, principal: Principal) -> Option<Response<Bytes>> {
    if let Principal::InvalidHost(message) = principal {
        return Some(ResponseFormat::Text.build_error(StatusCode::FORBIDDEN, message));
    }
    if let Some(asset) = ASSETS.iter().find(|asset| asset.path == path) {
        return Some(build_response(
            StatusCode::OK,
            asset.content_type,
            asset.content,
        ));
    }
    // An MCP client that probes for OAuth metadata must learn that there is none.
    if path.starts_with("/.well-known/") || path == "/mcp" {
        let message = "Each locked server is at /mcp/SERVER.";
        return Some(ResponseFormat::Text.build_error(StatusCode::NOT_FOUND, message));
    }
    None
}

/// Returns the error response for any request that is not a read by an operator.
fn check_access(
    method: &Method,
    principal: Principal,
    format: ResponseFormat,
) -> Option<Response<Bytes>> {
    match principal {
        Principal::Unauthenticated => {
            let response = format.build_error(StatusCode::UNAUTHORIZED, OPERATOR_KEY_REQUIRED);
            Some(with_header(
                response,
                header::WWW_AUTHENTICATE,
                BASIC_AUTH_CHALLENGE,
            ))
        }
        Principal::Consumer | Principal::InvalidHost(_) => {
            Some(format.build_error(StatusCode::FORBIDDEN, OPERATOR_KEY_REQUIRED))
        }
        Principal::Operator if matches!(*method, Method::GET | Method::HEAD) => None,
        Principal::Operator => {
            let message = "Nothing can be changed here: approval belongs in git.";
            let response = format.build_error(StatusCode::METHOD_NOT_ALLOWED, message);
            Some(with_header(response, header::ALLOW, "GET, HEAD"))
        }
    }
}

/// Splits `path` into the format that it requests and the path of the view.
fn split_path(path: &str) -> (ResponseFormat, &str) {
    if let Some(view_path) = path.strip_prefix("/api/") {
        return (ResponseFormat::Json, view_path);
    }
    let format = if path == METRICS_PATH {
        ResponseFormat::Text
    } else {
        ResponseFormat::Html
    };
    (format, path.trim_prefix('/'))
}

/// Turns a view into a response in which secrets are masked.
struct ViewRenderer {
    format: ResponseFormat,
    query: Query,
    secrets: Arc<Secrets>,
}

impl ViewRenderer {
    /// Renders `view` on the blocking pool, because the word-level diff of a changed text can take
    /// long enough to delay the MCP calls that the gateway serves on this thread. Returns `None` if
    /// rendering panics.
    async fn render_view<View: Serialize + Send + 'static>(
        self,
        view: View,
        render_page: fn(&View, &Query) -> Markup,
    ) -> Option<Response<Bytes>> {
        let render = move || {
            if self.format == ResponseFormat::Html {
                let page = render_page(&view, &self.query).into_string();
                return build_response(StatusCode::OK, HTML, self.secrets.mask(&page).into_owned());
            }
            let mut document = to_api_document(&view);
            self.secrets.mask_json(&mut document);
            build_response(StatusCode::OK, JSON, to_pretty_json(&document))
        };
        spawn_blocking(render).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_rejection_status(method: Method, principal: Principal) -> Option<u16> {
        let rejection = check_access(&method, principal, ResponseFormat::Json)?;
        Some(rejection.status().as_u16())
    }

    #[test]
    fn only_an_operator_may_read_views() {
        assert_eq!(
            get_rejection_status(Method::GET, Principal::Unauthenticated),
            Some(401)
        );
        assert_eq!(
            get_rejection_status(Method::GET, Principal::Consumer),
            Some(403)
        );
        assert_eq!(get_rejection_status(Method::GET, Principal::Operator), None);
    }

    #[test]
    fn operator_may_not_use_a_writing_method() {
        assert_eq!(
            get_rejection_status(Method::POST, Principal::Operator),
            Some(405)
        );
    }

    #[test]
    fn asset_needs_a_valid_host_but_no_key() {
        let get_status = |principal| {
            handle_public_path("/assets/icon.svg", principal)
                .unwrap()
                .status()
        };
        assert_eq!(get_status(Principal::Unauthenticated), StatusCode::OK);
        assert_eq!(
            get_status(Principal::InvalidHost("unknown host")),
            StatusCode::FORBIDDEN
        );
    }
}
