//! Steps that translate a value from one schema to another. An *adapter*, which translates calls
//! and results between two versions of a tool, is a list of them. The *sender* has the schema of
//! the original value, and the *receiver* that of the translated one.
//!
//! - A [`Step`] moves, copies, maps, converts, sets or drops the part of a value at a [`Path`].
//! - [`compute_image`] applies steps to a schema. The result, the *image*, accepts every translated
//!   value, so comparing it with the receiver's schema shows which breaks the steps resolve.
//! - [`derive_steps`] proposes the steps that the edits between two schemas call for.
//! - [`reverse_steps`] returns the steps for the opposite direction.

mod conversion;
mod derive;
mod document;
mod image;
mod name_semantics;
mod path;
mod query;
mod reverse;
mod serialization;
mod step;

pub use self::{
    conversion::ConversionType,
    derive::derive_steps,
    image::{StepError, compute_image},
    name_semantics::changes_meaning,
    path::Path,
    query::{build_validator_at, declares_path, find_default_at, generate_example, list_values_at},
    reverse::reverse_steps,
    step::Step,
};
