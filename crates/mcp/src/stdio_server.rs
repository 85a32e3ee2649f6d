//! The server side of the stdio transport, for toolkeel's own standard input and output.

use tokio::io::AsyncRead;
use toolkeel_platform::streams::open_stdin;
pub use toolkeel_platform::streams::open_stdout;
use toolkeel_protocol::message::{
    INVALID_REQUEST, Message, RpcError, encode_response, is_batch, scan_request_id,
};

use crate::{
    BoundedQueue,
    lines::{Line, LineReader},
};

/// The messages of one line from a client.
pub struct ClientMessages {
    /// At least one message.
    pub messages: Vec<Message>,
    /// Whether the line is a batch, whose responses must be sent as one array.
    pub is_batch: bool,
}

/// Reads the messages of a client from standard input.
pub struct ClientReader {
    lines: LineReader<Box<dyn AsyncRead + Unpin>>,
    max_message_bytes: usize,
}

impl ClientReader {
    /// Opens standard input. A line of more than `max_message_bytes` gets an error response.
    pub fn new(max_message_bytes: usize) -> Self {
        Self {
            lines: LineReader::new(open_stdin(), max_message_bytes),
            max_message_bytes,
        }
    }

    /// Returns the messages of the next valid line.
    ///
    /// For an invalid line, this method sends an error response to `output_queue` and continues. It
    /// returns `None` once the input has ended or `output_queue` is closed.
    pub async fn read_messages(
        &mut self,
        output_queue: &BoundedQueue<Vec<u8>>,
    ) -> Option<ClientMessages> {
        loop {
            let line = self.lines.read_line().await?;
            if output_queue.is_closed() {
                return None;
            }
            match line {
                Line::Truncated(prefix) => {
                    let message = format!(
                        "The message exceeds the limit of {} bytes.",
                        self.max_message_bytes
                    );
                    let error = RpcError::new(INVALID_REQUEST, message);
                    // A truncated line cannot be parsed, so its id is found by a text search.
                    let id = scan_request_id(prefix).into();
                    output_queue.force_send_frame(encode_response(&id, Err(&error)));
                }
                Line::Complete(bytes) if bytes.trim_ascii().is_empty() => {}
                Line::Complete(bytes) => {
                    let messages = Message::parse(bytes);
                    if !messages.is_empty() {
                        return Some(ClientMessages {
                            messages,
                            is_batch: is_batch(bytes),
                        });
                    }
                    output_queue.force_send_frame(Message::encode_rejection(bytes));
                }
            }
            // This bounds the queued errors of a client that does not read its responses.
            output_queue.wait_for_capacity().await;
        }
    }
}

/// Joins the serialized responses to a batch into one JSON array. Returns `None` if there are no
/// responses.
pub fn encode_batch(frames: &[Vec<u8>]) -> Option<Vec<u8>> {
    if frames.is_empty() {
        return None;
    }
    Some([b"[", frames.join(&b',').as_slice(), b"]"].concat())
}
