//! JSON Schema analysis: a normal form and its digest, inclusion proofs, witnesses, the edits
//! between two schemas, validation, and the steps that translate values between schemas.
//!
//! The crate does no I/O, never fetches a `$ref`, and knows nothing of MCP.
//!
//! # Pipeline
//!
//! 1. `parse` turns a document into a `graph` of `node`s, with an edge for each `$ref`.
//! 2. `normalize` rewrites equivalent spellings of a constraint into one form.
//! 3. `fingerprint` hashes the nodes. That gives [`compute_schema_digest`], and lets the later
//!    stages treat nodes with equal hashes as interchangeable.
//! 4. `solve` finds a value that satisfies some schemas and violates others, or proves that no
//!    such value exists. [`check_subset`] and [`generate_sample`] are single queries to it.
//! 5. `compare` traverses two schemas together, locates each edit, and asks the solver whether
//!    the edit breaks a caller. Its entry point is [`diff_schemas`].
//! 6. `validator` confirms each value that the solver finds, with an independent library.
//!
//! [`LenientValidator`] validates calls and results at run time, [`raw`] answers questions about
//! a schema as it is written, and [`translate`] implements the steps of adapters.
//!
//! # Terms
//!
//! - The *sender* produces a value and the *receiver* consumes it. For a request, the sender has
//!   the old schema and the receiver the new one. For a response, the roles are reversed.
//! - A *witness* is a value that the sender may send, and that the receiver rejects or misreads.
//! - A *digest* is the hash of a normalized schema, and *inclusion* means that one schema accepts
//!   every value of another.
//! - An *adapter* translates calls and results between two versions of a tool. Each of its *steps*
//!   is one transformation, such as moving a member.
//! - Under the *declared-properties interpretation*, a sender sends only the properties that its
//!   schema declares, and a receiver understands only those that its schema declares.

mod canonical;
mod compare;
mod digest;
mod error;
mod fingerprint;
mod formats;
mod graph;
mod json;
mod lenient;
mod lint;
mod mode;
mod node;
mod normalize;
mod number;
mod parse;
pub mod raw;
pub mod rename_detection;
mod solve;
mod subset;
pub mod translate;
mod types;
mod validator;
pub mod words;
mod write;

pub use canonical::{is_equal, is_same_value, to_canonical_json};
pub use compare::{Change, Compatibility, Edit, Facet, diff_schemas};
pub use digest::{Digest, InvalidDigest};
pub use error::ParseError;
pub use fingerprint::compute_schema_digest;
pub use json::{escape_pointer, unescape_pointer};
pub use lenient::{AppliedDefault, ArgumentUsage, LenientValidator, UnknownProperty, Violation};
pub use lint::{SchemaDefect, find_defects};
pub use mode::SchemaMode;
pub use solve::UndecidedReason;
pub use subset::{Inclusion, check_subset, generate_sample};
pub use validator::RawJsonValidator;
