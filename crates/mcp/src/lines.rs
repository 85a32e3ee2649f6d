//! The framing of the stdio transport, for both client and server: one message on each line.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use toolkeel_protocol::message::strip_newlines;

use crate::BoundedQueue;

/// The size of the read buffer, and the size at which a batch of lines is written.
const BUFFER_BYTES: usize = 64 << 10;

/// One line of input.
#[derive(Debug, PartialEq)]
pub(crate) enum Line<'a> {
    /// A line within the size limit, including its line break if it has one.
    Complete(&'a [u8]),
    /// The start of a line that exceeds the size limit. The reader discards the rest.
    Truncated(&'a [u8]),
}

/// Reads lines, and bounds the memory that one line can use.
pub(crate) struct LineReader<R> {
    reader: BufReader<R>,
    /// The bytes of the last read.
    buffer: Vec<u8>,
    max_line_bytes: usize,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    /// Creates a reader that truncates lines of more than `max_line_bytes`.
    pub fn new(reader: R, max_line_bytes: usize) -> Self {
        Self {
            reader: BufReader::with_capacity(BUFFER_BYTES, reader),
            buffer: Vec::new(),
            max_line_bytes,
        }
    }

    /// Reads the next line. Returns `None` at the end of the input, or after a read error.
    pub async fn read_line(&mut self) -> Option<Line<'_>> {
        loop {
            let continues_truncated_line = self.is_buffer_truncated();
            self.buffer.clear();
            self.buffer.shrink_to(BUFFER_BYTES);

            // The extra byte holds the line break, or shows that the line exceeds the limit.
            let mut limited_reader = (&mut self.reader).take(self.max_line_bytes as u64 + 1);
            let byte_count = limited_reader
                .read_until(b'\n', &mut self.buffer)
                .await
                .ok()?;
            if byte_count == 0 {
                return None;
            }
            if continues_truncated_line {
                continue;
            }
            return Some(if self.is_buffer_truncated() {
                Line::Truncated(&self.buffer)
            } else {
                Line::Complete(&self.buffer)
            });
        }
    }

    fn is_buffer_truncated(&self) -> bool {
        self.buffer.len() > self.max_line_bytes && !self.buffer.ends_with(b"\n")
    }
}

/// Writes each frame (serialized JSON-RPC message) of `queue` to `writer` as one line, until the
/// queue is closed and empty.
pub async fn write_lines(
    queue: &BoundedQueue<Vec<u8>>,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    while let Some(first_frame) = queue.receive().await {
        let mut batch = into_line(first_frame);
        while batch.len() < BUFFER_BYTES
            && let Some(frame) = queue.try_receive()
        {
            batch.extend(into_line(frame));
        }
        writer.write_all(&batch).await?;
        writer.flush().await?;
    }
    Ok(())
}

fn into_line(mut frame: Vec<u8>) -> Vec<u8> {
    strip_newlines(&mut frame);
    frame.push(b'\n');
    frame
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn read_line_truncates_a_long_line_and_resumes_at_the_next() {
        let mut reader = LineReader::new(&b"abcd\n0123456789abc\nok"[..], 4);
        assert_eq!(reader.read_line().await, Some(Line::Complete(b"abcd\n")));
        assert_eq!(reader.read_line().await, Some(Line::Truncated(b"01234")));
        assert_eq!(reader.read_line().await, Some(Line::Complete(b"ok")));
        assert_eq!(reader.read_line().await, None);
    }

    #[tokio::test]
    async fn write_lines_puts_each_frame_on_one_line() {
        let queue = BoundedQueue::default();
        queue.force_send_frame(b"{\r\n}".to_vec());
        queue.force_send_frame(b"[]".to_vec());
        queue.close();

        let mut output = Vec::new();
        write_lines(&queue, &mut output).await.unwrap();

        assert_eq!(output, b"{  }\n[]\n");
    }
}
