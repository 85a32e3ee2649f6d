//! The contract of an MCP server, and the analysis of changes to it. This crate does no I/O.
//!
//! - A [`Catalog`] is what a server lists: its instructions, tools, prompts and resource templates.
//! - A [`ToolPolicy`] adds what JSON Schema cannot express, such as scopes and redactions.
//! - [`Digests`] identify a catalog, so that users can pin it.
//! - [`diff_catalogs`] compares two catalogs. Each [`Finding`] belongs to one of the [`rules`].
//! - A [`Revision`] is an approved catalog. An [`Adapter`] translates calls between two revisions,
//!   and a [`RevisionHistory`] holds all revisions and adapters of one server.
//!
//! A module depends only on modules in the rows below it, or to its right:
//!
//! | Layer | Modules |
//! |---|---|
//! | Analysis | `guards`, `impact`, `migration`, `suppression`, `wrapper`, `reference` |
//! | Revisions | `revisions`, `guard_targets`, `adapter` |
//! | Comparison | `diff`, `lifecycle`, `description` |
//! | Catalogs | `catalog`, `filter`, `digests`, `tool_policy`, `tool` |
//! | Findings | `finding_json`, `rules`, `message`, `finding`, `rule` |
//! | Vocabulary | `classification`, `subject`, `suggestion`, `escape` |

mod adapter;
mod catalog;
mod classification;
mod description;
mod diff;
mod digests;
pub mod escape;
mod filter;
mod finding;
mod finding_json;
mod guard_targets;
pub mod guards;
pub mod impact;
mod lifecycle;
mod message;
mod migration;
mod reference;
mod revisions;
mod rule;
pub mod rules;
mod subject;
mod suggestion;
mod suppression;
pub mod tool;
pub mod tool_policy;
pub mod wrapper;

pub use adapter::{Adapter, AdapterCoverage, ResidualBreaks, StepFailure, Translation};
pub use catalog::{
    Catalog, CatalogError, ProtocolGeneration, TOOL_POLICIES_KEY, find_volatile_paths,
};
pub use classification::{ChangeClass, FailureMode, RuleCategory, SecurityCategory, Severity};
pub use diff::{check_pin, diff_catalogs, diff_server, diff_with_renames};
pub use digests::Digests;
pub use filter::{CatalogFilter, VolatileValue};
pub use finding::{Finding, Location};
pub use lifecycle::{Deprecation, DeprecationTarget, RemovalStatus};
pub use migration::Migration;
pub use reference::{NameFormat, Reference, ReferenceKind};
pub use revisions::{AdapterFindings, Hop, Revision, RevisionHistory, TableMove};
pub use rules::adapter::ADAPTER_UNSOUND;
pub use subject::{Section, Subject};
pub use suggestion::find_closest_name;
pub use suppression::{ExpiryStatus, Suppression};
pub use tool_policy::{Effects, PolicyKey, ToolPolicy};
pub use toolkeel_schema::Digest;
