//! The stdio transport: one message on each line of a child process's standard input and output.
//!
//! One task serves each of the three pipes, and a supervisor task owns them and the process.
//!
//! A *frame* is one serialized JSON-RPC message. The *router* delivers each message from the server
//! to the request that is waiting for it.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
    time::Duration,
};

use tokio::{
    process::{ChildStderr, ChildStdin, ChildStdout},
    sync::Notify,
    time::{sleep, timeout},
};
use toolkeel_platform::{AbortOnDropHandle, LaunchConfig, ProcessGroup, StdinMode};
use toolkeel_protocol::message::{
    MAX_MESSAGE_BYTES, Message, detect_malformed_response, scan_request_id,
};

use crate::{
    BoundedQueue, ClientOptions, Error,
    client_options::LineCallback,
    lines::{Line, LineReader, write_lines},
    router::Router,
};

/// The maximum wait between the exit of a failing server and the closing of its pipes, which can be
/// observed in either order.
const EXIT_GRACE_PERIOD: Duration = Duration::from_millis(200);
/// How much of a server's most recent output is kept for error reports.
const MAX_TAIL_BYTES: usize = 32 << 10;

/// A running stdio server.
pub(crate) struct StdioTransport {
    /// The frames to write to the server's standard input.
    stdin_queue: Rc<BoundedQueue<Vec<u8>>>,
    stop_requested: Rc<Notify>,
    supervisor: Cell<Option<AbortOnDropHandle>>,
    output: Rc<OutputTail>,
}

impl StdioTransport {
    /// Starts the server, and the tasks that pass its messages to `router`.
    pub fn spawn(
        launch: &LaunchConfig,
        router: Rc<Router>,
        options: &ClientOptions,
    ) -> Result<Self, Error> {
        if let Some(directory) = &launch.directory
            && !directory.is_dir()
        {
            return Err(Error::NoDirectory(directory.clone()));
        }
        let (mut process, pipes) =
            ProcessGroup::spawn(launch, StdinMode::Piped).map_err(|error| Error::Spawn {
                command: launch.command.clone(),
                source: error.into(),
            })?;
        let stdin = pipes.stdin.ok_or(Error::Exited(None))?;
        // The watchdog kills the server even if toolkeel itself receives SIGKILL.
        process.start_watchdog();

        let stdin_queue = Rc::new(BoundedQueue::default());
        let stop_requested = Rc::new(Notify::new());
        let output = Rc::new(OutputTail {
            on_output: options.on_output.clone(),
            ..OutputTail::default()
        });
        let supervisor = Supervisor {
            process,
            stderr_reader: AbortOnDropHandle::spawn(read_stderr(pipes.stderr, Rc::clone(&output))),
            stdout_reader: AbortOnDropHandle::spawn(read_stdout(
                pipes.stdout,
                Rc::clone(&router),
                Rc::clone(&output),
            )),
            stdin_writer: AbortOnDropHandle::spawn(write_stdin(stdin, Rc::clone(&stdin_queue))),
            router,
            stop_requested: Rc::clone(&stop_requested),
        };
        Ok(Self {
            stdin_queue,
            stop_requested,
            supervisor: Cell::new(Some(AbortOnDropHandle::spawn(supervisor.run()))),
            output,
        })
    }

    /// Queues `frame` for the server, and waits while the queue is full.
    pub async fn send_frame(&self, frame: Vec<u8>) {
        self.stdin_queue.wait_for_capacity().await;
        self.stdin_queue.force_send_frame(frame);
    }

    /// Stops the server, and returns the last lines that it printed.
    pub async fn close(&self) -> String {
        self.stdin_queue.close();
        self.stop_requested.notify_one();
        if let Some(mut supervisor) = self.supervisor.take() {
            supervisor.join().await;
        }
        self.output.lines.take().into_iter().collect()
    }
}

/// The owner of the server's process and of the tasks that serve its pipes.
struct Supervisor {
    process: ProcessGroup,
    stdin_writer: AbortOnDropHandle,
    router: Rc<Router>,
    stop_requested: Rc<Notify>,
    stdout_reader: AbortOnDropHandle,
    stderr_reader: AbortOnDropHandle,
}

impl Supervisor {
    /// Waits for a stop request or a failure of the server, and then stops the process.
    async fn run(mut self) {
        let failure = async {
            // A launcher process may exit successfully and leave the pipes to its child, so only a
            // failed exit counts. After a crash, an orphan may keep the pipes open too.
            let crash = async {
                self.process
                    .wait_for_exit()
                    .await
                    .filter(|status| !status.success())
            };
            tokio::select! {
                Some(_) = crash => {}
                _ = self.stdin_writer.join() => {}
            }
            self.router.reject_new_requests(Error::Exited(None));
            sleep(EXIT_GRACE_PERIOD).await;
        };
        let has_failed = tokio::select! {
            biased;
            () = self.stop_requested.notified() => false,
            _ = self.stdout_reader.join() => true,
            () = failure => true,
        };

        if has_failed {
            self.router.reject_new_requests(Error::Exited(None));
            let exit_status = timeout(EXIT_GRACE_PERIOD, self.process.wait_for_exit()).await;
            self.router.close(Error::Exited(exit_status.ok().flatten()));
        }
        self.process.shut_down().await;
        // The pipe closes once the last process of the group has exited.
        let _ = timeout(EXIT_GRACE_PERIOD, self.stderr_reader.join()).await;
    }
}

async fn write_stdin(stdin: ChildStdin, queue: Rc<BoundedQueue<Vec<u8>>>) {
    // The supervisor treats the end of this task as a failure, whatever the error was.
    let _ = write_lines(&queue, stdin).await;
    queue.close();
}

async fn read_stdout(stdout: ChildStdout, router: Rc<Router>, output: Rc<OutputTail>) {
    let mut reader = LineReader::new(stdout, MAX_MESSAGE_BYTES);
    while let Some(line) = reader.read_line().await {
        let Line::Complete(line) = line else {
            router.fail_requests(None, &Error::message_too_large());
            continue;
        };

        let messages = parse_line(line);
        if messages.is_empty() {
            // An unparsable response fails its request, which would otherwise wait for its timeout.
            // Any other line is log output.
            match detect_malformed_response(line) {
                Some(error) => router.fail_requests(
                    scan_request_id(line),
                    &Error::from_malformed_response(error),
                ),
                None => output.push_line(line),
            }
        }
        for message in messages {
            router.route_message(message, line.len()).await;
        }
    }
}

/// Returns the messages on `line`, which may follow startup text that has no line break.
fn parse_line(line: &[u8]) -> Vec<Message> {
    let messages = Message::parse(line);
    if messages.is_empty()
        && let Some(object_start @ 1..) = memchr::memmem::find(line, b"{\"")
    {
        return Message::parse(&line[object_start..]);
    }
    messages
}

async fn read_stderr(stderr: ChildStderr, output: Rc<OutputTail>) {
    let mut reader = LineReader::new(stderr, MAX_TAIL_BYTES);
    while let Some(line) = reader.read_line().await {
        if let Line::Complete(line) = line {
            output.push_line(line);
        }
    }
}

/// The last lines of standard error, and of the standard output that is not a message.
///
/// A line is kept whole or dropped, because a truncated secret could not be masked.
#[derive(Default)]
struct OutputTail {
    on_output: Option<LineCallback>,
    lines: RefCell<VecDeque<String>>,
    total_bytes: Cell<usize>,
}

impl OutputTail {
    fn push_line(&self, line: &[u8]) {
        let line = String::from_utf8_lossy(line);
        if line.len() > MAX_TAIL_BYTES {
            return;
        }
        if let Some(on_output) = &self.on_output {
            on_output(line.trim_end());
        }

        let mut lines = self.lines.borrow_mut();
        self.total_bytes.update(|total| total + line.len());
        lines.push_back(line.into_owned());
        while self.total_bytes.get() > MAX_TAIL_BYTES
            && let Some(oldest_line) = lines.pop_front()
        {
            self.total_bytes.update(|total| total - oldest_line.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_line_finds_a_message_after_a_banner() {
        assert_eq!(
            parse_line(br#"ready> {"jsonrpc":"2.0","id":1,"result":{}}"#).len(),
            1
        );
    }

    #[test]
    fn output_tail_evicts_whole_lines_when_it_is_full() {
        let output = OutputTail::default();
        output.push_line(&[b'a'; MAX_TAIL_BYTES]);
        output.push_line(b"last\n");
        assert_eq!(output.lines.take(), ["last\n"]);
    }

    #[test]
    fn output_tail_drops_a_line_that_exceeds_its_capacity() {
        let output = OutputTail::default();
        output.push_line(b"first\n");
        output.push_line(&[b'a'; MAX_TAIL_BYTES + 1]);
        assert_eq!(output.lines.take(), ["first\n"]);
    }
}
