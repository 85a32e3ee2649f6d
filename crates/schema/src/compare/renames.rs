//! Scores the removed and added properties of one object as candidates for a rename.
//!
//! A score has two parts. The *evidence* ranks the candidates. The *support* never breaks a tie,
//! and only helps the best candidate reach the total of 1 that `detect_renames` requires.
//!
//! The weights below are heuristic. Each similarity that they multiply is between 0 and 1.
//!
//! `detect_renames` accepts a candidate only if each property is clearly the best match of the
//! other. Without a rename, the caller reports a removal and an addition.

use serde_json::Value;

use super::{
    differ::SchemaDiffer,
    object_side::{ObjectSide, Property},
    pair::OldNew,
};
use crate::{
    rename_detection::{Features, Score, Similarity, detect_renames},
    types::Types,
};

// The evidence, which ranks the candidates. The similarity of the names has the weight 1.
const DESCRIPTION_WEIGHT: f64 = 1.2;
/// The similarity that is assumed if neither property has a description.
const ABSENT_DESCRIPTION_SIMILARITY: f64 = 0.15;
const ATTRIBUTE_WEIGHT: f64 = 0.4;
const EQUIVALENT_SCHEMA_EVIDENCE: f64 = 0.35;
const CHANGED_SCHEMA_EVIDENCE: f64 = 0.2;

// The support, which only helps the best candidate reach the threshold.
const BOTH_REQUIRED_SUPPORT: f64 = 0.3;
const MENTIONED_SUPPORT: f64 = 0.1;
const SAME_POSITION_SUPPORT: f64 = 0.2;

impl SchemaDiffer<'_> {
    /// Returns the pairs of a `removed` and an `added` property that are clearly a rename.
    pub fn detect_property_renames<'a>(
        &self,
        sides: &OldNew<ObjectSide>,
        removed: &[Property<'a>],
        added: &[Property<'a>],
    ) -> Vec<OldNew<Property<'a>>> {
        if removed.is_empty() || added.is_empty() {
            return Vec::new();
        }
        let features: OldNew<Vec<_>> = OldNew {
            old: removed,
            new: added,
        }
        .map(|properties| {
            properties
                .iter()
                .map(|&property| self.extract_features(property))
                .collect()
        });
        let get_candidate = |old_index: usize, new_index: usize| OldNew {
            old: removed[old_index],
            new: added[new_index],
        };
        let is_only_candidate = removed.len() == 1 && added.len() == 1;

        let renames = detect_renames(
            &features.old,
            &features.new,
            |old_index, new_index, similarity| {
                self.score_rename(
                    sides,
                    get_candidate(old_index, new_index),
                    &similarity,
                    is_only_candidate,
                )
            },
        );
        renames
            .into_iter()
            .map(|(old_index, new_index)| get_candidate(old_index, new_index))
            .collect()
    }

    /// A property's attributes are its enum values, its default and its own property names.
    fn extract_features<'a>(&'a self, property: Property<'a>) -> Features<'a> {
        let node = &self.solver.graph[property.schema];
        let values = node
            .values
            .iter()
            .chain(node.find_default())
            .map(Value::to_string);
        let attributes = values
            .chain(node.object.properties.keys().cloned())
            .collect();
        Features::new(
            property.name,
            node.find_description().unwrap_or(""),
            attributes,
        )
    }

    /// Returns `None` if the old property of `candidate` cannot have been renamed to the new one.
    fn score_rename(
        &self,
        sides: &OldNew<ObjectSide>,
        candidate: OldNew<Property<'_>>,
        similarity: &Similarity,
        is_only_candidate: bool,
    ) -> Option<Score> {
        let schemas = candidate.map(|property| property.schema);
        let types = schemas.map(|id| self.solver.graph[id].types);
        // Two nullable properties always share `null`, so it is not counted. A candidate with no
        // shared type needs the same name up to case and separators, or a similar name and the same
        // words in its description. `is_opposite` means antonyms, such as `start` and `end`.
        let shares_type = (types.old - Types::NULL).intersects(types.new);
        let has_decisive_text = similarity.is_same_name
            || (similarity.name > 0.0 && similarity.description == Some(1.0));
        if similarity.is_opposite || !(shares_type || has_decisive_text) {
            return None;
        }

        let schema_evidence = if self.are_equivalent(schemas) {
            EQUIVALENT_SCHEMA_EVIDENCE
        } else {
            CHANGED_SCHEMA_EVIDENCE
        };
        let evidence = similarity.name
            + DESCRIPTION_WEIGHT
                * similarity
                    .description
                    .unwrap_or(ABSENT_DESCRIPTION_SIMILARITY)
            + ATTRIBUTE_WEIGHT * similarity.attributes.unwrap_or(0.0)
            + schema_evidence;

        let names = candidate.map(|property| property.name);
        let are_both_required =
            sides.old.is_required(names.old) && sides.new.is_required(names.new);
        let has_same_position = is_only_candidate
            || sides.old.local_properties.get_index_of(names.old)
                == sides.new.local_properties.get_index_of(names.new);
        let support = BOTH_REQUIRED_SUPPORT * f64::from(are_both_required)
            + MENTIONED_SUPPORT * f64::from(similarity.is_mentioned)
            + SAME_POSITION_SUPPORT * f64::from(has_same_position);
        Some(Score { evidence, support })
    }
}
