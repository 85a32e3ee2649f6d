//! Records edits. An edit to a shared definition is recorded once, at the first path that reaches
//! it.
//!
//! A *pair* is an old and a new subschema (*node*) that describe the same part of a value.
//! Normalization copies a definition into its uses, so each node has an *origin*: the node where
//! its constraints were written.

use super::{
    Change, Compatibility, Edit, Facet,
    differ::SchemaDiffer,
    pair::{BranchMatch, Edge, OldNew},
};
use crate::{escape_pointer, node::NodeId, types::Types};

/// Identifies an edit independently of the path by which it is reached.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct ReportKey {
    /// The nodes where the edit was written.
    pub origins: OldNew<NodeId>,
    /// Text that distinguishes the edit from others in the same nodes.
    pub discriminator: String,
    /// Whether the edit is compatible. It can be so at one path and breaking at another.
    pub is_compatible: bool,
}

impl SchemaDiffer<'_> {
    /// Reports an edit to the value that a pair describes.
    pub fn report_edit(&mut self, pair_index: usize, change: Change, compatibility: Compatibility) {
        self.report_edit_at(pair_index, None, change, compatibility);
    }

    /// Reports an edit to the value that a pair describes, or to its `property` if one is given.
    pub fn report_edit_at(
        &mut self,
        pair_index: usize,
        property: Option<&str>,
        change: Change,
        compatibility: Compatibility,
    ) {
        let is_compatible = compatibility.is_compatible();
        if !is_compatible {
            // The mark is set even for a duplicate, so that the final check for missed breaks skips
            // this pair and its ancestors.
            self.mark_reported(pair_index);
        } else if self.is_covered_by_direct_match(pair_index) {
            return;
        }

        let key = self.build_report_key(pair_index, property, &change, is_compatible);
        if self.reported.insert(key) {
            let mut path = self.format_path(pair_index);
            if let Some(name) = property {
                path.extend(["/", &escape_pointer(name)]);
            }
            self.edits.push(Edit {
                path,
                change,
                compatibility,
            });
        }
    }

    /// Whether the pair is below a *cross-branch* match whose compatible edits another pair
    /// reports. Such a match pairs two union branches only because some values moved from one to
    /// the other.
    fn is_covered_by_direct_match(&self, pair_index: usize) -> bool {
        self.iter_ancestors(pair_index).any(|index| {
            matches!(
                self.pairs[index].edge,
                Edge::Branch(BranchMatch::CrossBranch {
                    has_direct_match: true,
                    ..
                })
            )
        })
    }

    fn build_report_key(
        &self,
        pair_index: usize,
        property: Option<&str>,
        change: &Change,
        is_compatible: bool,
    ) -> ReportKey {
        let nodes = self.get_nodes(pair_index);
        let origins = nodes.as_ref().map(|node| node.origin);
        let removed_types = nodes.old.types - nodes.new.types;
        let added_types = nodes.new.types - nodes.old.types;
        let changed_types = removed_types | added_types;
        let is_type_change = property.is_none()
            && matches!(
                change,
                Change::Constraint {
                    facet: Facet::Type,
                    ..
                }
            );

        let (origins, discriminator) = if is_type_change && changed_types == Types::NULL {
            // A definition is made nullable where it is used, so each use is a separate edit.
            (self.pairs[pair_index].nodes, format!("{change:?}"))
        } else if is_type_change && changed_types != Types::NONE {
            // The summary is left out, since it differs between nullable and other uses.
            (origins, format!("{removed_types:?}{added_types:?}"))
        } else {
            (origins, format!("{property:?}{change:?}"))
        };
        ReportKey {
            origins,
            discriminator,
            is_compatible,
        }
    }
}
