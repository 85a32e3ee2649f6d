//! The declarations of all rules, with one module for each family.
//!
//! A rule's id also names its fixture, its snapshot and its documentation. The code that applies
//! the change rules is in the `diff` module, and most lints are applied by the lint crate.
//!
//! A *rule* is one kind of reported finding. A *change rule* compares two catalogs (what a server
//! lists), and a *lint* checks a single one. A *fixture* is an input that triggers the rule.

pub mod adapter;
pub mod catalog;
pub mod collisions;
pub mod description;
pub mod effects;
pub mod launch;
pub mod poison;
pub mod portability;
pub mod protocol;
pub mod references;
pub mod request;
pub mod response;
pub mod tool_policy;
pub mod wrapper;

pub use crate::{
    message::truncate_value,
    rule::{Example, Rule},
};

/// Each family of rules, with its heading in the documentation.
pub static FAMILIES: [(&str, &[&Rule]); 14] = [
    ("Catalog", catalog::ALL),
    ("Requests", request::ALL),
    ("Results", response::ALL),
    ("Hints", effects::ALL),
    ("Tool policy", tool_policy::ALL),
    ("Descriptions", description::ALL),
    ("Adapters", adapter::ALL),
    ("Wrappers", wrapper::ALL),
    ("Poisoning", poison::ALL),
    ("References", references::ALL),
    ("Protocol", protocol::ALL),
    ("Names across servers", collisions::ALL),
    ("Portability", portability::ALL),
    ("Launch commands", launch::ALL),
];

/// Iterates over every rule, in the order of the documentation.
pub fn all_rules() -> impl Iterator<Item = &'static Rule> {
    FAMILIES.iter().flat_map(|(_, rules)| rules.iter().copied())
}
