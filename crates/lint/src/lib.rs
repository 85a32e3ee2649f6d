//! Lints: the checks of catalogs and their configuration as they are, without comparing them with
//! an earlier version. A *catalog* is everything that an MCP server declares, such as its tools and
//! prompts. The rules themselves are declared in `toolkeel_contract::rules`.
//!
//! | Module | Reports |
//! |---|---|
//! | [`poison`] | Text that manipulates the model against its user |
//! | `protocol` | Violations of MCP and of JSON Schema |
//! | `collisions` | Tools of different servers with confusable names |
//! | `portability` | Names and schemas that a provider or client, a [`Target`], rejects |
//! | [`launch`] | Launch commands without an exact package version |
//! | [`references`] | Allow-lists and deny-lists that name missing tools |

mod catalogs;
mod collisions;
mod example;
pub mod launch;
pub mod poison;
mod portability;
mod protocol;
pub mod references;
mod subject;

pub use self::{
    catalogs::lint_catalogs, example::evaluate_example, portability::Target, subject::Servers,
};
