//! The rule for an adapter whose steps fail the soundness check.
//!
//! An *adapter* translates calls between two approved catalogs of a server. It is *sound* if its
//! steps introduce no breaking change of their own.

use crate::rule::declare_rules;

declare_rules! {
    category: Catalog;

    ADAPTER_UNSOUND {
        id: "adapter-unsound",
        class: Breaking,
        severity: Error,
        summary: "An adapter would break a call that it translates, or change its meaning.",
        explanation: "A step reads a path that the source schema does not declare, or writes a \
            value that the target schema rejects or interprets differently. The gateway does not \
            start with such an adapter, and no exception can suppress the finding. Correct the \
            step, or delete the adapter and run `toolkeel adapt SERVER`.",
    }
}
