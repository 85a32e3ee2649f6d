//! Asynchronous standard input and output on systems that cannot poll them.

use tokio::io::{AsyncRead, AsyncWrite};

/// Opens standard input for asynchronous reading.
pub fn open_stdin() -> Box<dyn AsyncRead + Unpin> {
    Box::new(tokio::io::stdin())
}

/// Opens standard output for asynchronous writing.
pub fn open_stdout() -> Box<dyn AsyncWrite + Unpin> {
    Box::new(tokio::io::stdout())
}
