//! A pair of an old and a new node that describe the same part of a value, and the edges by which
//! the traversal gets from one pair to the next.
//!
//! A *node* is one parsed subschema. The *sender* produces values and the *receiver* reads them:
//! the sender has the old schema for a request, and the new one for a response. A *literal* is a
//! condition on a value, in the solver's form. A *guard* is a literal that limits a pair to some
//! values.

use std::rc::Rc;

use crate::{
    SchemaMode,
    node::NodeId,
    solve::{KeySet, Literal},
};

/// The index of the pair of the two root nodes.
pub(super) const ROOT_PAIR: usize = 0;

/// One of the two schemas.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    /// The schema before the edits.
    Old,
    /// The schema after the edits.
    New,
}

/// One item for each of the two schemas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct OldNew<T> {
    /// The item for the old schema.
    pub old: T,
    /// The item for the new schema.
    pub new: T,
}

impl<T> OldNew<T> {
    /// Creates the pair in which `item` is on `side`, and `other_item` on the other side.
    pub fn from_side(side: Side, item: T, other_item: T) -> Self {
        match side {
            Side::Old => Self {
                old: item,
                new: other_item,
            },
            Side::New => Self {
                old: other_item,
                new: item,
            },
        }
    }

    /// Creates the pair from the items of the sender and the receiver in `mode`.
    pub fn from_sender_and_receiver(sender: T, receiver: T, mode: SchemaMode) -> Self {
        let (old, new) = mode.order_by_direction(sender, receiver);
        Self { old, new }
    }

    /// Applies `transform` to the old item, and then to the new one.
    pub fn map<U>(self, mut transform: impl FnMut(T) -> U) -> OldNew<U> {
        OldNew {
            old: transform(self.old),
            new: transform(self.new),
        }
    }

    /// Borrows both items.
    pub fn as_ref(&self) -> OldNew<&T> {
        OldNew {
            old: &self.old,
            new: &self.new,
        }
    }

    /// Returns the item on `side`.
    pub fn into_side(self, side: Side) -> T {
        match side {
            Side::Old => self.old,
            Side::New => self.new,
        }
    }

    /// Returns the items of the sender and the receiver in `mode`.
    pub fn into_sender_and_receiver(self, mode: SchemaMode) -> (T, T) {
        mode.order_by_direction(self.old, self.new)
    }

    /// Returns the item of the sender in `mode`.
    pub fn into_sender(self, mode: SchemaMode) -> T {
        self.into_sender_and_receiver(mode).0
    }

    /// Returns the item of the receiver in `mode`.
    pub fn into_receiver(self, mode: SchemaMode) -> T {
        self.into_sender_and_receiver(mode).1
    }
}

impl<T: PartialEq> OldNew<T> {
    /// Whether the two items differ.
    pub fn is_changed(&self) -> bool {
        self.old != self.new
    }
}

/// Two nodes that describe the same part of a value.
pub(super) struct NodePair {
    /// The old and the new node.
    pub nodes: OldNew<NodeId>,
    /// The edge from the first of `parents`, which is on the shortest path from the root.
    pub edge: Edge,
    /// The indices of the pairs that lead to this one.
    pub parents: Vec<usize>,
    /// Whether a breaking or undecided edit has been reported at or below this pair.
    pub has_reported_break: bool,
    /// What is compared at and below this pair.
    pub scope: Scope,
}

/// What is compared in a pair.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    /// Constraints and annotations are compared.
    Full,
    /// Only annotations are compared. Below `not`, `if` and similar keywords, a changed constraint
    /// has no meaning by itself, so it is evaluated with the whole keyword instead.
    AnnotationsOnly,
}

/// How a pair is reached from its parent.
pub(super) enum Edge {
    /// The pair has no parent.
    Root,
    /// The pair describes the property with these names, which differ if it was renamed.
    Property(OldNew<String>),
    /// The pair describes the properties with the keys in this set.
    OtherProperties(Rc<KeySet>),
    /// The pair describes the item at this index.
    Item(usize),
    /// The pair describes every item from this index on.
    ItemsFrom(usize),
    /// The pair is a branch of a union, and describes the same value as its parent.
    Branch(BranchMatch),
    /// The pair applies to the same value as its parent, if the value satisfies this literal.
    Part(Literal),
}

impl Edge {
    /// Whether the pair describes the same value as its parent.
    pub fn is_in_place(&self) -> bool {
        matches!(self, Self::Branch(_) | Self::Part(_))
    }
}

/// Why two union branches are paired, and so for which values they are compared.
pub(super) enum BranchMatch {
    /// The branches are versions of each other, and are compared for all values.
    Direct,
    /// One branch corresponds to several on the other side, which the properties `tags`
    /// distinguish. The pair is compared for the values that satisfy `guard`.
    Tagged { guard: Literal, tags: Vec<String> },
    /// The values that satisfy `guard` no longer match their branch's counterpart, and match this
    /// other branch instead.
    CrossBranch {
        guard: Literal,
        /// Whether the new branch is also in a direct pair, which reports its compatible edits.
        has_direct_match: bool,
    },
}

impl BranchMatch {
    /// Returns the literal that selects the values for which the pair is compared.
    pub fn get_guard(&self) -> Literal {
        match self {
            Self::Direct => Literal::TRUE,
            Self::Tagged { guard, .. } | Self::CrossBranch { guard, .. } => *guard,
        }
    }
}
