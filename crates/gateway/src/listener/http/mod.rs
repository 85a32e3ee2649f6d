//! The HTTP server, which serves each upstream at `/mcp/SERVER` and an [`AdminHandler`] elsewhere.
//!
//! An *upstream* is a proxied MCP server. An API key belongs either to a *consumer*, which is an
//! application that calls tools, or to an *operator*, who runs the gateway.

mod auth;
mod connections;
mod host_check;
mod mcp_request;
mod rate_limit;
mod response;
mod routes;
mod sessions;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http::{Response, request::Parts};
use tokio::{net::TcpListener, time::sleep};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig as TlsConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use toolkeel_platform::AbortOnDropHandle;

use self::{auth::ApiKeyCache, connections::ClientConnections, sessions::SessionTable};
use crate::{Consumer, Error, Gateway};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);

/// How the HTTP server listens and authenticates.
pub struct HttpServerConfig {
    /// The address to listen on.
    pub address: SocketAddr,
    /// The PEM files of the certificate chain and of its private key, in that order.
    pub tls: Option<[PathBuf; 2]>,
    /// Whether a reverse proxy terminates TLS.
    pub is_behind_proxy: bool,
    /// Whether clients must send an API key. It may be `false` only on a loopback address that is
    /// not behind a proxy.
    pub requires_api_keys: bool,
    /// The handler of every path outside `/mcp/`.
    pub admin_handler: Rc<dyn AdminHandler>,
}

/// Who has sent a request to the [`AdminHandler`].
#[derive(Clone, Copy, PartialEq)]
pub enum Principal {
    /// The request's `Host` or `Origin` is not allowed. The text explains that to the client.
    InvalidHost(&'static str),
    /// The request has no valid API key.
    Unauthenticated,
    /// The request has a consumer's key.
    Consumer,
    /// The request has an operator's key, or authentication is disabled.
    Operator,
}

/// Handles every path outside `/mcp/`, such as the dashboard, the metrics and the health check.
pub trait AdminHandler {
    /// Responds to the request `head`. The handler decides what `principal` may see.
    fn respond<'a>(
        &'a self,
        head: &'a Parts,
        principal: Principal,
    ) -> LocalBoxFuture<'a, Response<Bytes>>;
}

/// The state of a running HTTP server.
struct HttpServer {
    gateway: Rc<Gateway>,
    /// It is `None` if authentication is disabled, and every client is `anonymous_consumer`.
    api_keys: Option<ApiKeyCache>,
    anonymous_consumer: Rc<Consumer>,
    admin_handler: Rc<dyn AdminHandler>,
    sessions: SessionTable,
    connections: ClientConnections,
}

fn build_tls_acceptor(chain_path: &Path, key_path: &Path) -> Result<TlsAcceptor, Error> {
    let build_error = |file: &Path, cause| Error::Tls {
        file: file.to_owned(),
        cause,
    };
    let certificates = CertificateDer::pem_file_iter(chain_path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .map_err(|cause| build_error(chain_path, cause.into()))?;
    // The library's error is discarded, because it could quote a line of the key.
    let private_key = PrivateKeyDer::from_pem_file(key_path)
        .map_err(|_| build_error(key_path, "no private key can be read from it".into()))?;
    let config = TlsConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            builder
                .with_no_client_auth()
                .with_single_cert(certificates, private_key)
        })
        .map_err(|cause| build_error(chain_path, cause.into()))?;
    Ok(Arc::new(config).into())
}

impl HttpServerConfig {
    /// Rejects a configuration that exposes tools without keys, or keys without encryption.
    fn validate_exposure(&self) -> Result<(), Error> {
        let is_loopback = self.address.ip().is_loopback();
        let is_exposed = !is_loopback || self.is_behind_proxy;
        if is_exposed && !self.requires_api_keys {
            return Err(Error::AuthenticationRequired);
        }
        if !is_loopback && self.tls.is_none() && !self.is_behind_proxy {
            return Err(Error::TlsRequired(self.address));
        }
        Ok(())
    }

    /// Serves until `shutdown` resolves. It returns when the calls in flight have finished.
    pub async fn serve(self, gateway: Rc<Gateway>, shutdown: impl Future) -> Result<(), Error> {
        self.validate_exposure()?;
        let tls_acceptor = self
            .tls
            .as_ref()
            .map(|[chain_path, key_path]| build_tls_acceptor(chain_path, key_path))
            .transpose()?;
        let api_keys = if self.requires_api_keys {
            Some(ApiKeyCache::load(gateway.open_store().await?.clone()).await?)
        } else {
            None
        };
        gateway.sync_rollouts().await;

        let address = self.address;
        let listener = TcpListener::bind(address)
            .await
            .map_err(|cause| Error::Listen { address, cause })?;
        let scheme = if tls_acceptor.is_some() {
            "https"
        } else {
            "http"
        };
        let bound_address = listener.local_addr().unwrap_or(address);
        gateway.log_message(&format!("listening on {scheme}://{bound_address}"));
        if api_keys.as_ref().is_some_and(ApiKeyCache::is_empty) {
            gateway.log_message("no key is valid yet; run `toolkeel keys create NAME`");
        }

        let server = Rc::new(HttpServer {
            gateway: Rc::clone(&gateway),
            api_keys,
            anonymous_consumer: Rc::new(Consumer {
                has_every_scope: true,
                ..Consumer::default()
            }),
            admin_handler: self.admin_handler,
            sessions: SessionTable::default(),
            connections: ClientConnections::default(),
        });
        let _maintenance_task = AbortOnDropHandle::spawn(Rc::clone(&server).run_maintenance_loop());
        // Connections are still accepted while draining, because a call may be waiting for the
        // client's response to a server request.
        let accept_task =
            AbortOnDropHandle::spawn(Rc::clone(&server).run_accept_loop(listener, tls_acceptor));
        let until_shutdown = async {
            shutdown.await;
            gateway.context.is_draining.set(true);
        };
        gateway.run_until(until_shutdown).await;

        drop(accept_task);
        server.connections.close_all().await;
        Ok(())
    }
}

impl HttpServer {
    /// Refreshes the API keys, and evicts revoked or idle sessions and idle connections.
    async fn run_maintenance_loop(self: Rc<Self>) {
        loop {
            sleep(MAINTENANCE_INTERVAL).await;
            if let Some(api_keys) = &self.api_keys {
                api_keys.refresh_keys().await;
            }
            self.sessions.evict_expired(|consumer| {
                self.api_keys
                    .as_ref()
                    .is_none_or(|api_keys| api_keys.has_valid_key(consumer))
            });
            self.connections.evict_expired();
        }
    }
}
