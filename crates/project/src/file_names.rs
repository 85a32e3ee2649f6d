//! The names of the files that toolkeel keeps in the root directory of a project.
//!
//! A *revision* is one approved version of a server's tools, prompts and resource templates.

/// The default name of toolkeel's configuration file.
pub(crate) const CONFIG_FILE: &str = "toolkeel.toml";
/// The name of the file that holds the approved revisions of each server.
pub const LOCK_FILE: &str = "toolkeel.lock";
/// The name of the file that holds the retired revisions of each server.
pub const ARCHIVE_FILE: &str = "toolkeel.archive";
/// The default name of the file that holds the test calls for `toolkeel replay`.
pub(crate) const CASES_FILE: &str = "toolkeel.cases.toml";
