//! Sets up the gateway for `run` and `serve`: its runtime, its signal handling and its log.
//!
//! The *gateway* is the proxy between MCP clients and the *upstream* servers. A *listener* connects
//! clients to it, on stdio or over HTTP.

use std::{
    io, mem, process,
    rc::Rc,
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
    time::Duration,
};

use futures_util::{FutureExt, future::LocalBoxFuture};
use serde_json::Value;
use tokio::{
    runtime::{Builder, LocalOptions},
    sync::oneshot,
    task::spawn_local,
};
use toolkeel_gateway::{Gateway, GatewayOptions};
use toolkeel_platform::signals::listen_for_termination;
use toolkeel_project::ProxiedServer;
use toolkeel_telemetry::CallLogSink;
use toolkeel_workflow::Context;

use crate::{console::Console, error::Error, exit_status::ExitStatus};

/// How many lines may wait for standard error. Further lines are dropped, so that no call blocks
/// on a slow reader of the log.
const LOG_QUEUE_CAPACITY: usize = 4_096;
/// How long the process waits at its end for the queued lines to be printed.
const LOG_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// What a listener needs to serve the gateway.
pub struct GatewayHandles {
    /// The gateway.
    pub gateway: Rc<Gateway>,
    /// Completes on the first termination signal. A second signal ends the process immediately.
    pub shutdown: LocalBoxFuture<'static, ()>,
    /// Queues the JSON log line of one call, and returns `false` if it was dropped.
    pub call_log: CallLogSink,
}

/// Starts a gateway for `proxied_server`, or for every server, and runs `listener` until it ends.
pub fn run_gateway(
    context: &Context,
    console: &Console,
    proxied_server: Option<ProxiedServer>,
    listener: impl AsyncFnOnce(GatewayHandles) -> Result<(), Error>,
) -> Result<ExitStatus, Error> {
    let to_system_error = |cause| Error::from_system_error("start the runtime", cause);
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build_local(LocalOptions::default())
        .map_err(to_system_error)?;
    let logger = LoggerThread::spawn(console.clone());
    let options = GatewayOptions {
        config_path: context.config_path.clone(),
        proxied_server,
        startup_timeout: context.timeout,
        secrets: context.secrets.clone(),
    };

    let result = runtime.block_on(async {
        let shutdown = spawn_signal_handler().map_err(to_system_error)?;
        let message_sender = logger.sender.clone();
        let log_message = move |message: &str| {
            let _ = message_sender.try_send(LogLine::Message(message.to_owned()));
        };
        let gateway = Gateway::new(options, Rc::new(log_message))?;
        let call_sender = logger.sender.clone();
        let call_log = Box::new(move |fields| call_sender.try_send(LogLine::Call(fields)).is_ok());
        listener(GatewayHandles {
            gateway,
            shutdown,
            call_log,
        })
        .await
    });

    // Dropping the runtime would wait for a pending read of standard input. The upstream servers
    // have exited, and this process is about to.
    mem::forget(runtime);
    logger.flush();
    result.map(|()| ExitStatus::Passed)
}

/// Returns a future that completes on the first termination signal. The second ends the process.
fn spawn_signal_handler() -> io::Result<LocalBoxFuture<'static, ()>> {
    let first_signal = listen_for_termination()?;
    let (shutdown_sender, shutdown_receiver) = oneshot::channel();
    spawn_local(async move {
        let first_status = first_signal.await;
        // This listens before the shutdown begins, so that a second signal during it is not missed.
        let second_signal = listen_for_termination();
        let _ = shutdown_sender.send(());
        // Each signal future yields the exit status for its signal.
        let exit_status = match second_signal {
            Ok(signal) => signal.await,
            Err(_) => first_status,
        };
        process::exit(exit_status)
    });
    Ok(shutdown_receiver.map(drop).boxed_local())
}

/// An item in the queue of [`LoggerThread`].
enum LogLine {
    /// A notice from the gateway.
    Message(String),
    /// The fields of one call, for `--log-format json`.
    Call(Value),
    /// The marker after which the thread exits.
    End,
}

/// The thread that writes the gateway's log to standard error, which may block.
struct LoggerThread {
    sender: SyncSender<LogLine>,
    /// Disconnects when the thread exits. Unlike a join, waiting for that can time out.
    exit_receiver: Receiver<()>,
}

impl LoggerThread {
    fn spawn(console: Console) -> Self {
        let (sender, lines) = mpsc::sync_channel(LOG_QUEUE_CAPACITY);
        let (exit_sender, exit_receiver) = mpsc::channel();
        thread::spawn(move || {
            for line in lines {
                match line {
                    LogLine::Message(message) => console.print_notice(&message),
                    LogLine::Call(fields) => console.log_json("info", fields),
                    LogLine::End => break,
                }
            }
            drop(exit_sender);
        });
        Self {
            sender,
            exit_receiver,
        }
    }

    /// Waits up to [`LOG_FLUSH_TIMEOUT`] for the queued lines to be printed.
    fn flush(self) {
        let _ = self.sender.try_send(LogLine::End);
        let _ = self.exit_receiver.recv_timeout(LOG_FLUSH_TIMEOUT);
    }
}
