//! Runs the asynchronous part of a command, so that a signal leaves no child process behind.

use std::{
    io, process,
    sync::{Mutex, MutexGuard, Once, PoisonError},
    thread,
};

use tokio::{runtime::Builder, sync::oneshot, task::LocalSet};
use toolkeel_platform::signals::listen_for_termination;

use crate::error::Error;

/// Sends a signal's exit status to the operation that is running, if there is one.
static SIGNAL_SENDER: Mutex<Option<oneshot::Sender<i32>>> = Mutex::new(None);
static SIGNAL_THREAD: Once = Once::new();

fn lock_signal_sender() -> MutexGuard<'static, Option<oneshot::Sender<i32>>> {
    SIGNAL_SENDER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the thread that handles signals. It runs for the rest of the process, because a signal's
/// default action cannot be restored.
fn spawn_signal_thread() -> io::Result<()> {
    let runtime = Builder::new_current_thread().enable_io().build()?;
    let signal = runtime.block_on(async { listen_for_termination() })?;
    thread::Builder::new().spawn(move || {
        let exit_status = runtime.block_on(signal);
        let is_delivered = lock_signal_sender()
            .take()
            .is_some_and(|sender| sender.send(exit_status).is_ok());
        if !is_delivered {
            process::exit(exit_status);
        }
    })?;
    Ok(())
}

/// Runs `operation` on a new runtime. A signal drops the operation and then ends the process.
pub(crate) fn run_interruptibly<T>(operation: impl Future<Output = T>) -> Result<T, Error> {
    let to_system_error = |cause| Error::System {
        action: "start the runtime",
        cause,
    };
    let mut spawn_result = Ok(());
    SIGNAL_THREAD.call_once(|| spawn_result = spawn_signal_thread());
    spawn_result.map_err(to_system_error)?;

    let runtime = Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(to_system_error)?;
    let (sender, mut signal) = oneshot::channel();
    *lock_signal_sender() = Some(sender);
    let outcome = LocalSet::new().block_on(&runtime, async {
        tokio::select! {
            result = operation => Ok(result),
            Ok(exit_status) = &mut signal => Err(exit_status),
        }
    });

    // `operation` and its tasks are dropped here, which has killed every process group that they
    // started.
    let result = outcome.unwrap_or_else(|exit_status| process::exit(exit_status));
    // A signal may have been sent just as the operation completed. Once the channel is closed, the
    // signal thread exits the process itself.
    signal.close();
    if let Ok(exit_status) = signal.try_recv() {
        process::exit(exit_status);
    }

    // A plain drop would wait for a pending read of standard input.
    runtime.shutdown_background();
    Ok(result)
}
