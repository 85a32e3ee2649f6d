//! The three transports of MCP behind one interface: stdio, Streamable HTTP and HTTP+SSE.
//!
//! With *Streamable HTTP*, each message is one POST, and the server responds in its body. With the
//! older *HTTP+SSE*, the client also posts its messages, but the server sends all of its own on one
//! event stream.
//!
//! An *endpoint* is a server's command or URL. The *router* delivers each message from the server
//! to the request that is waiting for it.

mod events;
pub(crate) mod http;
mod sse;
mod stdio;
mod streamable;

use std::rc::Rc;

pub(crate) use self::{
    events::ResumeState,
    streamable::{HttpResponseReader, StreamableTransport},
};
use self::{sse::SseTransport, stdio::StdioTransport};
use crate::{ClientOptions, Endpoint, Error, router::Router};

/// The channel between a connection and its server.
pub(crate) enum Transport {
    /// The standard streams of a child process.
    Stdio(StdioTransport),
    /// Streamable HTTP.
    Streamable(StreamableTransport),
    /// HTTP+SSE.
    Sse(SseTransport),
}

impl Transport {
    /// Sets up the transport for `endpoint`.
    ///
    /// Every message from the server that is not in the response to a POST goes to `router`.
    pub async fn connect(
        endpoint: &Endpoint,
        router: &Rc<Router>,
        options: &ClientOptions,
    ) -> Result<Self, Error> {
        Ok(match endpoint {
            Endpoint::Stdio(launch) => {
                Self::Stdio(StdioTransport::spawn(launch, Rc::clone(router), options)?)
            }
            Endpoint::Http(endpoint) => Self::Streamable(StreamableTransport::new(endpoint)?),
            Endpoint::Sse(endpoint) => {
                Self::Sse(SseTransport::connect(endpoint, Rc::clone(router)).await?)
            }
        })
    }

    /// Sends one serialized message, and ignores the body of an HTTP response.
    pub async fn send_frame(&self, frame: Vec<u8>) -> Result<(), Error> {
        match self {
            Self::Stdio(transport) => transport.send_frame(frame).await,
            Self::Streamable(StreamableTransport { client })
            | Self::Sse(SseTransport { client, .. }) => {
                // This rare request is boxed so that it does not enlarge the future of every call.
                Box::pin(client.post_frame(frame, [])).await?;
            }
        }
        Ok(())
    }

    /// Ends the session or stops the process, and returns the last lines that the server printed.
    pub async fn close(&self) -> String {
        match self {
            Self::Stdio(transport) => transport.close().await,
            Self::Streamable(transport) => {
                transport.close().await;
                String::new()
            }
            Self::Sse(_) => String::new(),
        }
    }
}
