//! A reference to a tool by name, in a configuration file or in an agent's or skill's file.
//!
//! The project crate collects references. The lint crate and [`crate::guards`] check them.

use crate::Location;

/// What a reference does to the tool that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReferenceKind {
    /// It permits the tool.
    Allow,
    /// It forbids the tool, requires confirmation for it, or puts limits on it.
    Deny,
    /// It is free text that may mean something else, so it counts only if a tool has had that name.
    Mention,
}

/// How the text of a reference identifies the server and the tool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NameFormat {
    /// The text consists of `prefix`, a server name, `separator` and a tool name.
    Prefixed {
        /// The text before the server name.
        prefix: &'static str,
        /// The text between the server name and the tool name.
        separator: &'static str,
    },
    /// The text is the name of a tool of this server, or of any server if this is `*`.
    Unprefixed(String),
}

/// One occurrence of a tool's name in a file.
#[derive(Clone, Debug)]
pub struct Reference {
    /// The name as it is written. `*` matches any characters.
    pub text: String,
    /// How to parse `text`.
    pub name_format: NameFormat,
    /// What the reference does to the tool.
    pub kind: ReferenceKind,
    /// Where the reference occurs.
    pub location: Location,
}
