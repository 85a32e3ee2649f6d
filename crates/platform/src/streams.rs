//! Asynchronous standard input and output on Unix.
//!
//! A pipe or a socket is polled directly. Tokio's portable streams, which are the fallback, pass
//! each message through another thread.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{fs::FileTypeExt, net::UnixStream},
    },
};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::unix::pipe::{Receiver, Sender},
};

/// Opens standard input for asynchronous reading.
pub fn open_stdin() -> Box<dyn AsyncRead + Unpin> {
    if let Some(descriptor) = duplicate_as_nonblocking(io::stdin().as_fd())
        && let Ok(pipe) = Receiver::from_owned_fd_unchecked(descriptor)
    {
        return Box::new(pipe);
    }
    Box::new(tokio::io::stdin())
}

/// Opens standard output for asynchronous writing.
pub fn open_stdout() -> Box<dyn AsyncWrite + Unpin> {
    if let Some(descriptor) = duplicate_as_nonblocking(io::stdout().as_fd())
        && let Ok(pipe) = Sender::from_owned_fd_unchecked(descriptor)
    {
        return Box::new(pipe);
    }
    Box::new(tokio::io::stdout())
}

/// Duplicates `descriptor` in non-blocking mode. Returns `None` unless it is a pipe or a socket.
fn duplicate_as_nonblocking(descriptor: BorrowedFd<'_>) -> Option<OwnedFd> {
    let file = File::from(descriptor.try_clone_to_owned().ok()?);
    let file_type = file.metadata().ok()?.file_type();
    if !file_type.is_fifo() && !file_type.is_socket() {
        return None;
    }

    // `UnixStream` is used only for `set_nonblocking`, which works on a pipe too.
    let stream = UnixStream::from(OwnedFd::from(file));
    stream.set_nonblocking(true).ok()?;
    Some(stream.into())
}
