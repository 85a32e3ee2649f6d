//! Accepts client connections, and keeps their number within `max_connections`.

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    net::IpAddr,
    pin::pin,
    rc::{Rc, Weak},
    time::{Duration, Instant},
};

use futures_util::future::{AbortHandle, Abortable};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Notify,
    task::spawn_local,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::HttpServer;
use crate::in_flight::InFlightCounter;

/// The idle timeout of an authenticated connection. It is longer than the idle timeouts of clients
/// and load balancers, so that the gateway never closes a connection that is about to be used.
const IDLE_TIMEOUT: Duration = Duration::from_mins(11);
/// The idle timeout of a connection that has not yet carried a request with a valid key.
const UNAUTHENTICATED_IDLE_TIMEOUT: Duration = Duration::from_secs(20);
const GRACEFUL_CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const ACCEPT_FAILURE_BACKOFF: Duration = Duration::from_millis(50);

/// The state of one TCP connection from a client.
pub(super) struct ClientConnection {
    /// The local address on which the connection arrived.
    pub local_address: Option<IpAddr>,
    /// The requests that are being answered. An event stream counts for as long as it is open.
    pub in_flight_requests: Rc<InFlightCounter>,
    /// Whether the connection has carried an authenticated request.
    pub is_authenticated: Cell<bool>,
    last_active_at: Cell<Instant>,
    abort_handle: AbortHandle,
    close_requested: Notify,
}

impl ClientConnection {
    /// Restarts the idle timeout.
    pub fn record_activity(&self) {
        self.last_active_at.set(Instant::now());
    }
}

/// All client connections of one server.
#[derive(Default)]
pub(super) struct ClientConnections {
    connections: RefCell<Vec<Weak<ClientConnection>>>,
    open_connections: Rc<InFlightCounter>,
}

impl ClientConnections {
    fn list_connections(&self) -> Vec<Rc<ClientConnection>> {
        let mut connections = self.connections.borrow_mut();
        connections.retain(|connection| {
            connection
                .upgrade()
                .is_some_and(|connection| !connection.abort_handle.is_aborted())
        });
        connections.iter().filter_map(Weak::upgrade).collect()
    }

    /// Aborts the connections that have exceeded their idle timeout.
    ///
    /// A stream that is being read has a keep-alive comment every few seconds, so this also ends
    /// the streams that are not being read.
    pub fn evict_expired(&self) {
        for connection in self.list_connections() {
            let idle_timeout = if connection.is_authenticated.get() {
                IDLE_TIMEOUT
            } else {
                UNAUTHENTICATED_IDLE_TIMEOUT
            };
            if connection.last_active_at.get().elapsed() > idle_timeout {
                connection.abort_handle.abort();
            }
        }
    }

    /// Aborts the connection that has been idle longest, preferring an unauthenticated one. Returns
    /// `false` if every connection is busy.
    fn evict_idle_connection(&self) -> bool {
        let oldest = self
            .list_connections()
            .into_iter()
            .filter(|connection| connection.in_flight_requests.count() == 0)
            .min_by_key(|connection| {
                (
                    connection.is_authenticated.get(),
                    connection.last_active_at.get(),
                )
            });
        let Some(connection) = oldest else {
            return false;
        };
        connection.abort_handle.abort();
        true
    }

    /// Asks every connection to close gracefully, and waits briefly for that.
    pub async fn close_all(&self) {
        for connection in self.list_connections() {
            connection.close_requested.notify_one();
        }
        let _ = timeout(
            GRACEFUL_CLOSE_TIMEOUT,
            self.open_connections.wait_until_idle(),
        )
        .await;
    }
}

impl HttpServer {
    /// Accepts connections until the task is aborted. At the limit, a new connection replaces an
    /// idle one, or is dropped.
    pub(super) async fn run_accept_loop(
        self: Rc<Self>,
        listener: TcpListener,
        tls_acceptor: Option<TlsAcceptor>,
    ) {
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                // The most likely cause is that no file descriptor is left.
                self.connections.evict_idle_connection();
                sleep(ACCEPT_FAILURE_BACKOFF).await;
                continue;
            };
            let has_capacity = self.connections.open_connections.count()
                < self.gateway.project().gateway.max_connections;
            if has_capacity || self.connections.evict_idle_connection() {
                Rc::clone(&self).spawn_connection(socket, tls_acceptor.clone());
            }
        }
    }

    fn spawn_connection(self: Rc<Self>, socket: TcpStream, tls_acceptor: Option<TlsAcceptor>) {
        let _ = socket.set_nodelay(true);
        let (abort_handle, abort_registration) = AbortHandle::new_pair();
        let connection = Rc::new(ClientConnection {
            local_address: socket
                .local_addr()
                .ok()
                .map(|address| address.ip().to_canonical()),
            in_flight_requests: Rc::default(),
            is_authenticated: false.into(),
            last_active_at: Instant::now().into(),
            abort_handle,
            close_requested: Notify::new(),
        });
        self.connections
            .connections
            .borrow_mut()
            .push(Rc::downgrade(&connection));

        let open_guard = self.connections.open_connections.acquire_guard();
        let task = async move {
            match tls_acceptor {
                None => self.serve_connection(socket, connection).await,
                Some(tls_acceptor) => {
                    if let Ok(stream) = Box::pin(tls_acceptor.accept(socket)).await {
                        Box::pin(self.serve_connection(stream, connection)).await;
                    }
                }
            }
            drop(open_guard);
        };
        spawn_local(Abortable::new(task, abort_registration));
    }

    async fn serve_connection(
        self: Rc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
        connection: Rc<ClientConnection>,
    ) {
        let service = service_fn(|request| {
            let server = Rc::clone(&self);
            let connection = Rc::clone(&connection);
            async move { Ok::<_, Infallible>(server.handle_request(request, &connection).await) }
        });
        let mut http_connection =
            pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            _ = &mut http_connection => return,
            () = connection.close_requested.notified() => {
                http_connection.as_mut().graceful_shutdown();
            }
        }
        let _ = http_connection.await;
    }
}
