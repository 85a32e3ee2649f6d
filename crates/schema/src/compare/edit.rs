//! The results of comparing two schemas: what changed, where, and whether it breaks callers.
//!
//! The *sender* produces values under one schema, and the *receiver* reads them under the other.
//! For a request the sender has the old schema, and for a response it has the new one. The receiver
//! *misreads* a value if it accepts the value but interprets it differently, for example by
//! ignoring a property that was renamed.

use serde_json::Value;

use crate::UndecidedReason;

/// One difference between two schemas.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    /// A JSON Pointer into the value, with the old property names, and `*` for any item or map key.
    pub path: String,
    /// What changed.
    pub change: Change,
    /// What the change does to the values that the sender may send.
    pub compatibility: Compatibility,
}

impl Edit {
    /// Whether the edit is a [`Change::Annotation`].
    pub(super) fn is_annotation(&self) -> bool {
        matches!(self.change, Change::Annotation { .. })
    }
}

/// What changed at the path of an [`Edit`].
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// An object lost all of its declared properties at once.
    Collapsed {
        /// The properties that the old schema declares.
        names: Vec<String>,
    },
    /// The old object accepts arbitrary keys, and the new one understands only those it declares.
    MapRestricted,
    /// The new schema declares a property that the old one does not.
    PropertyAdded {
        /// Whether the new schema requires the property.
        is_required: bool,
        /// Whether the property has a default.
        has_default: bool,
        /// Whether the old object forbade undeclared keys.
        was_closed: bool,
        /// The description of the property.
        description: Option<String>,
    },
    /// The old schema declares a property that the new one does not.
    PropertyRemoved,
    /// Some values with the property match only a branch of the new `anyOf` or `oneOf` that does
    /// not declare it.
    PropertyLeftVariant,
    /// A removed property corresponds to an added one.
    PropertyRenamed {
        /// The new name.
        to: String,
    },
    /// An optional property became required.
    BecameRequired {
        /// Whether the property is an argument with a default, which the server can fill in.
        has_default: bool,
    },
    /// A required property became optional.
    BecameOptional,
    /// The set of valid values changed.
    Constraint {
        /// The group of keywords that changed.
        facet: Facet,
        /// A description: either a clause to follow the name of the value, such as "has lost a
        /// variant", or one that starts with a keyword in backticks. It is empty if the change
        /// could not be attributed to keywords.
        summary: String,
    },
    /// The `default` was added, removed or changed.
    Default {
        /// The old default.
        old: Option<Value>,
        /// The new default.
        new: Option<Value>,
    },
    /// A keyword that constrains nothing, such as `description`, was added, removed or changed.
    Annotation {
        /// The name of the keyword.
        keyword: String,
        /// Its old value.
        old: Option<Value>,
        /// Its new value.
        new: Option<Value>,
    },
    /// Text changed outside every compared property, for example in an unused definition.
    UnattributedText {
        /// The descriptions that only the old schema has.
        removed: Vec<String>,
        /// The phrases that only the new schema has.
        added: Vec<String>,
    },
    /// The hash of the normalized schema changed, although no other edit accounts for it.
    Rewritten,
}

impl Change {
    /// Creates a [`Change::Constraint`].
    pub(super) fn from_constraint(facet: Facet, summary: impl Into<String>) -> Self {
        Self::Constraint {
            facet,
            summary: summary.into(),
        }
    }
}

/// A group of constraining keywords.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Facet {
    /// The allowed types.
    Type,
    /// `enum` and `const`.
    Values,
    /// Bounds, lengths, patterns, formats and counts.
    Limit,
    /// A branch of `anyOf` or `oneOf`.
    Variant,
    /// Conditionals, dependencies, `not`, and any change that is found only by the final check
    /// that the receiver accepts every value of the sender.
    Other,
}

/// What an edit does to the values that the sender may send.
#[derive(Clone, Debug, PartialEq)]
pub enum Compatibility {
    /// The edit affects none of them.
    Compatible,
    /// The edit affects at least the value `witness`.
    BreakingWithWitness {
        /// A complete request or response that is confirmed to be valid under the sender's schema.
        witness: Value,
        /// Whether the receiver rejects it because of this edit. Otherwise the receiver accepts
        /// it, and misreads it.
        is_rejected: bool,
    },
    /// The edit affects some of them, but no complete example could be generated.
    BreakingWithoutWitness {
        /// Whether the receiver rejects those values. Otherwise it misreads them.
        is_rejected: bool,
    },
    /// Neither a break nor compatibility could be proved.
    Undecided(UndecidedReason),
}

impl Compatibility {
    /// Whether the edit is proved to affect no value.
    pub fn is_compatible(&self) -> bool {
        matches!(self, Self::Compatible)
    }
}
