//! In-process TCP listeners on loopback, for the model's upstream and for store outages.

use std::{
    io,
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

/// A listener that handles each connection on its own thread, and stops accepting on drop.
pub struct ThreadedListener {
    /// The loopback port that the system has assigned.
    pub port: u16,
    is_stopped: Arc<AtomicBool>,
}

impl ThreadedListener {
    /// Starts listening, and passes each connection to `handle_connection`.
    pub fn start(handle_connection: impl Fn(TcpStream) + Clone + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let is_stopped = Arc::new(AtomicBool::new(false));
        let stop_flag = Arc::clone(&is_stopped);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if stop_flag.load(Ordering::SeqCst) {
                    break;
                }
                let handle_connection = handle_connection.clone();
                let _ = stream.set_nodelay(true);
                thread::spawn(move || handle_connection(stream));
            }
        });
        Self { port, is_stopped }
    }
}

impl Drop for ThreadedListener {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        // The accepting thread sees the flag only when a connection arrives.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// A TCP proxy that can be disconnected. It gives one sequence an outage of a PostgreSQL server
/// that other sequences keep using.
pub struct Proxy {
    /// The listener to which clients connect.
    pub listener: ThreadedListener,
    /// The clients' connections, or `None` while the proxy is disconnected.
    connections: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

fn copy_until_closed(mut source: &TcpStream, mut target: &TcpStream) {
    let _ = io::copy(&mut source, &mut target);
    let _ = target.shutdown(Shutdown::Both);
}

impl Proxy {
    /// Starts a proxy to the loopback port `target_port`.
    pub fn start(target_port: u16) -> Self {
        let connections = Arc::new(Mutex::new(Some(Vec::new())));
        let shared_connections = Arc::clone(&connections);
        let listener = ThreadedListener::start(move |client| {
            match shared_connections.lock().unwrap().as_mut() {
                Some(connections) => connections.push(client.try_clone().unwrap()),
                None => return,
            }
            let server = TcpStream::connect(("127.0.0.1", target_port)).unwrap();
            server.set_nodelay(true).unwrap();
            thread::scope(|scope| {
                scope.spawn(|| copy_until_closed(&client, &server));
                copy_until_closed(&server, &client);
            });
        });
        Self {
            listener,
            connections,
        }
    }

    /// Closes every connection, and closes new ones until [`Self::reconnect`].
    pub fn disconnect(&self) {
        let connections = self.connections.lock().unwrap().take();
        for connection in connections.unwrap_or_default() {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    /// Accepts connections again.
    pub fn reconnect(&self) {
        self.connections.lock().unwrap().get_or_insert_default();
    }
}
