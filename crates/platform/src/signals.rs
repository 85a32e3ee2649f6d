//! Listens for the signals that request the termination of the process.

use std::io;

/// Shells report a process that a signal killed with this number plus the number of the signal.
const SIGNAL_EXIT_STATUS_BASE: i32 = 128;

/// Installs handlers for SIGINT, SIGTERM, SIGHUP and SIGQUIT.
///
/// The future resolves at the first signal, to the exit status that shells use for that signal.
#[cfg(unix)]
pub fn listen_for_termination() -> io::Result<impl Future<Output = i32> + Send + use<>> {
    use futures_util::future::select_all;
    use tokio::signal::unix::{SignalKind, signal};

    let mut listeners = Vec::new();
    for kind in [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
        SignalKind::quit(),
    ] {
        let mut stream = signal(kind)?;
        listeners.push(Box::pin(async move {
            stream.recv().await;
            SIGNAL_EXIT_STATUS_BASE + kind.as_raw_value()
        }));
    }
    Ok(async {
        let (exit_status, ..) = select_all(listeners).await;
        exit_status
    })
}

/// Installs a handler for Ctrl-C.
///
/// The future resolves at the first Ctrl-C, to the exit status that shells use for SIGINT.
#[cfg(windows)]
pub fn listen_for_termination() -> io::Result<impl Future<Output = i32> + Send + use<>> {
    const SIGINT: i32 = 2;

    let mut stream = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        stream.recv().await;
        SIGNAL_EXIT_STATUS_BASE + SIGINT
    })
}
