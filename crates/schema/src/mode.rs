//! The ways in which a schema can be interpreted.

/// How a schema is interpreted.
///
/// `Request` and `Response` use the *declared-properties interpretation*: the *sender* of a value
/// sends only the properties that its schema declares, and the *receiver* understands only those
/// that its own declares. They also accept the keywords of every dialect, treat `format` as a
/// constraint, and keep a malformed keyword as an annotation instead of failing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaMode {
    /// The schema means exactly what its dialect specifies, and `format` is an annotation.
    Standard,
    /// The schema describes the arguments of a call.
    Request,
    /// The schema describes the result of a call.
    Response,
}

impl SchemaMode {
    /// Orders an old and a new item as `(sender, receiver)`: old callers send requests to the new
    /// server, which sends responses to them. Given `(sender, receiver)`, it returns `(old, new)`.
    pub(crate) fn order_by_direction<T>(self, old: T, new: T) -> (T, T) {
        if self == Self::Response {
            (new, old)
        } else {
            (old, new)
        }
    }
}
