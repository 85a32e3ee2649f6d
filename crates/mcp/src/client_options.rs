//! The options with which a connection is opened on behalf of a client.

use std::rc::Rc;

use serde_json::Value;

/// A callback that receives one line of a server's output.
pub type LineCallback = Rc<dyn Fn(&str)>;

/// How a connection identifies itself to the server, and where the server's output goes.
#[derive(Clone, Default)]
pub struct ClientOptions {
    /// The client capabilities to send in `initialize`. `None` offers all that the version defines.
    pub capabilities: Option<Value>,
    /// The `clientInfo` to send in `initialize`. `None` identifies toolkeel.
    pub client_info: Option<Value>,
    /// Receives each line that a stdio server prints and that is not a JSON-RPC message. Secrets in
    /// the line are not masked.
    pub on_output: Option<LineCallback>,
}
