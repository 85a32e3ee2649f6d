//! Runs a process without a shell and without input, with limits on its duration and on its output.

use std::{borrow::Cow, future::pending, io, pin::pin, time::Duration};

use futures_util::future::{maybe_done, try_join};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::{sleep, timeout},
};
use toolkeel_platform::{LaunchConfig, ProcessGroup, StdinMode};

/// Output above the limit is discarded, so that a program that writes data can finish. Once this
/// much has been discarded, the program is terminated.
const MAX_DROPPED_BYTES: usize = 256 << 20;
const READ_BUFFER_BYTES: usize = 8 << 10;
/// How long a background process of the program may keep the output open after the program exits.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
/// The delay before the watchdog starts, which kills the process group if toolkeel itself is
/// killed. The watchdog is a process too, which would double the cost of a short call.
const WATCHDOG_DELAY: Duration = Duration::from_millis(50);

/// The output of a process on stdout or on stderr.
#[derive(Default)]
pub(crate) struct CapturedStream {
    /// The output, up to the limit.
    pub bytes: Vec<u8>,
    /// The number of bytes above the limit.
    pub dropped_bytes: usize,
}

/// Why a process ended.
pub(crate) enum Termination {
    /// The process exited with this status, or with `None` if a signal ended it.
    Exited(Option<i32>),
    /// The process was terminated because it timed out or was cancelled.
    TimedOut,
    /// The process was terminated because its output exceeded `MAX_DROPPED_BYTES`.
    OutputLimitExceeded,
}

/// The result of running a process.
pub(crate) struct Output {
    /// The standard output.
    pub stdout: CapturedStream,
    /// The standard error.
    pub stderr: CapturedStream,
    /// Why the process ended.
    pub termination: Termination,
}

/// The error for a stream that exceeded `MAX_DROPPED_BYTES`.
struct OutputOverflow;

impl CapturedStream {
    /// Reads `source` until it ends or fails, and keeps the first `max_bytes`.
    async fn read_to_end(
        &mut self,
        source: &mut (impl AsyncRead + Unpin),
        max_bytes: usize,
    ) -> Result<(), OutputOverflow> {
        while self.dropped_bytes <= MAX_DROPPED_BYTES {
            self.bytes.reserve(READ_BUFFER_BYTES);
            if matches!(source.read_buf(&mut self.bytes).await, Ok(0) | Err(_)) {
                return Ok(());
            }
            self.dropped_bytes += self.bytes.len().saturating_sub(max_bytes);
            self.bytes.truncate(max_bytes);
        }
        Err(OutputOverflow)
    }

    /// Decodes the output as UTF-8, replacing invalid sequences.
    pub fn to_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }
}

/// Runs a process until it exits, `time_limit` expires or `cancellation` completes. In the last two
/// cases the process may clean up first. Dropping the future kills it and its descendants
/// immediately.
pub(crate) async fn run_process(
    launch: &LaunchConfig,
    time_limit: Duration,
    max_bytes: usize,
    cancellation: impl Future,
) -> io::Result<Output> {
    let (mut process, mut pipes) = ProcessGroup::spawn(launch, StdinMode::Null)?;
    let mut stdout = CapturedStream::default();
    let mut stderr = CapturedStream::default();

    let termination = {
        let mut capture = pin!(maybe_done(try_join(
            stdout.read_to_end(&mut pipes.stdout, max_bytes),
            stderr.read_to_end(&mut pipes.stderr, max_bytes),
        )));
        let exit = async {
            if let Ok(status) = timeout(WATCHDOG_DELAY, process.wait_for_exit()).await {
                return status;
            }
            process.start_watchdog();
            process.wait_for_exit().await
        };
        // This drives the capture, and completes only if the output overflows.
        let overflow = async {
            capture.as_mut().await;
            if capture
                .as_mut()
                .output_mut()
                .is_some_and(|result| result.is_ok())
            {
                pending::<()>().await;
            }
        };

        let termination = tokio::select! {
            status = exit => Termination::Exited(status.and_then(|status| status.code())),
            () = overflow => Termination::OutputLimitExceeded,
            () = sleep(time_limit) => Termination::TimedOut,
            _ = cancellation => Termination::TimedOut,
        };
        if let Termination::Exited(_) = termination {
            let _ = timeout(OUTPUT_DRAIN_TIMEOUT, capture).await;
        }
        termination
    };

    if !matches!(termination, Termination::Exited(_)) {
        process.terminate().await;
    }
    Ok(Output {
        stdout,
        stderr,
        termination,
    })
}
