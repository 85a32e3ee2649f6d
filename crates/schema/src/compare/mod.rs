//! Locates the edits between two schemas, and asks the solver what each one does to old callers.
//!
//! 1. Both schemas are traversed together, as *pairs* of an old and a new node that describe the
//!    same part of a value (`pair`, `differ`). The traversal is breadth-first, so a shared
//!    definition is reached by its shortest path.
//! 2. Each pair is compared keyword group by keyword group (`annotations`, `unions`, `facets`,
//!    `objects`, `conditions`), which reports edits and queues the pairs of the subschemas.
//! 3. For each edit, the solver searches for a whole value that the sender may send, and that the
//!    receiver rejects or misreads because of the edit (`proof`). If none exists, the edit is
//!    compatible.
//! 4. A *closing proof* checks each pair that has no break yet for inclusion as a whole. The
//!    traversal only locates edits, so a break that it misses is still found here.
//! 5. Text that was added or removed outside every compared node is reported (`unattributed`).
//!
//! The *sender* produces values and the *receiver* reads them: the sender has the old schema for a
//! request, and the new one for a response. *Inclusion* means that the receiver accepts every value
//! of the sender. A *break* is an edit that is not proved compatible.

mod annotations;
mod conditions;
mod differ;
mod edit;
mod facets;
mod maps;
mod matching;
mod object_side;
mod objects;
mod pair;
mod proof;
mod properties;
mod renames;
mod report;
mod summary;
mod unattributed;
mod unions;

use foldhash::HashSet;
use serde_json::Value;

pub use self::edit::{Change, Compatibility, Edit, Facet};
use self::{
    differ::SchemaDiffer,
    pair::{OldNew, ROOT_PAIR},
};
use crate::{
    ParseError, SchemaMode, UndecidedReason, fingerprint::compute_root_digest, graph::Graph,
    parse::parse_schema,
};

/// The maximum number of pairs to compare. Two recursions with different periods can form far more
/// pairs than either has nodes.
const MAX_PAIRS: usize = 400_000;

/// Returns every edit from `old` to `new`. An empty list means that both schemas have the same
/// meaning and the same text.
pub fn diff_schemas(old: &Value, new: &Value, mode: SchemaMode) -> Result<Vec<Edit>, ParseError> {
    let mut graph = Graph::new();
    let schemas = OldNew {
        old: parse_schema(&mut graph, old, mode)?,
        new: parse_schema(&mut graph, new, mode)?,
    };
    let mut differ = SchemaDiffer::new(graph, schemas, mode)?;

    differ.compare_all_pairs();
    differ.run_closing_proof();
    // If the sender's schema accepts no value, every edit is trivially compatible. Such a schema is
    // a mistake, so the result is undecided instead.
    if differ.is_vacuously_compatible() {
        differ.edits.retain(Edit::is_annotation);
        differ.report_undecided_schema(UndecidedReason::Contradiction);
    }
    if differ.has_unexplained_digest_change()? {
        differ.report_edit(ROOT_PAIR, Change::Rewritten, Compatibility::Compatible);
    }
    differ.report_unattributed_text();

    // The branches of a union often repeat an edit.
    let mut edits = differ.edits;
    let mut distinct_edits = HashSet::default();
    edits.retain(|edit| {
        let change_text = format!("{:?}", edit.change);
        distinct_edits.insert((
            edit.path.clone(),
            change_text,
            edit.compatibility.is_compatible(),
        ))
    });
    Ok(edits)
}

impl SchemaDiffer<'_> {
    /// Compares the queued pairs in order. Each comparison may queue more.
    fn compare_all_pairs(&mut self) {
        let mut pair_index = ROOT_PAIR;
        while pair_index < self.pairs.len() {
            if pair_index == MAX_PAIRS {
                self.report_undecided_schema(UndecidedReason::Budget);
                return;
            }
            self.compare_pair(pair_index);
            pair_index += 1;
        }
    }

    /// Reports that the comparison as a whole is undecided. The empty summary names no keyword.
    fn report_undecided_schema(&mut self, reason: UndecidedReason) {
        let change = Change::from_constraint(Facet::Other, "");
        self.report_edit(ROOT_PAIR, change, Compatibility::Undecided(reason));
    }

    /// Whether the two digests differ, although only annotations have been reported. A digest is
    /// the hash of a normalized schema. Users configure the digest that a server must match, so
    /// each change to one needs an edit that explains it.
    fn has_unexplained_digest_change(&self) -> Result<bool, ParseError> {
        let roots = self.pairs[ROOT_PAIR].nodes;
        if !self.edits.iter().all(Edit::is_annotation) || self.are_equivalent(roots) {
            return Ok(false);
        }
        let old_digest = compute_root_digest(&self.solver.graph, roots.old, self.mode)?;
        let new_digest = compute_root_digest(&self.solver.graph, roots.new, self.mode)?;
        Ok(old_digest != new_digest)
    }
}
