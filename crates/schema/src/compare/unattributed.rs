//! Reports text that changed outside every compared node, for example in an unused definition.
//!
//! A model reads the whole schema, so no new text may go unreported. A *phrase* here is any string
//! or key that is not a short identifier, and so could contain an instruction.
//!
//! A *node* is one parsed subschema. It is *visited* if the comparison has covered its text
//! already, by comparing its annotations or by reporting its whole subtree as added or removed.

use std::collections::BTreeSet;

use foldhash::HashSet;
use serde_json::Value;

use super::{
    Change, Compatibility, Edit,
    differ::{SchemaDiffer, VisitedNodes},
};
use crate::{node::Node, words::is_same_name};

/// A longer string is a phrase, even if it has no spaces.
const MAX_IDENTIFIER_BYTES: usize = 64;

impl SchemaDiffer<'_> {
    /// Reports the phrases that only one document has, and that no other edit covers.
    pub fn report_unattributed_text(&mut self) {
        let phrases = self.schemas.map(|schema| {
            let mut phrases = BTreeSet::new();
            collect_phrases(schema.source, "", &mut phrases);
            phrases
        });
        let mut added: Vec<_> = phrases.new.difference(&phrases.old).copied().collect();
        let mut removed: Vec<_> = phrases.old.difference(&phrases.new).copied().collect();
        self.remove_visited_phrases(&mut added, &self.visited.new);
        self.remove_visited_phrases(&mut removed, &self.visited.old);

        if !removed.is_empty() {
            // Only the descriptions of used nodes count: removing an unused definition loses
            // nothing.
            let graph = &self.solver.graph;
            let used_descriptions: HashSet<_> = graph
                .find_reachable(&[self.schemas.old.root], Node::iter_children)
                .into_iter()
                .filter_map(|id| graph[id].find_description())
                .collect();
            removed.retain(|phrase| used_descriptions.contains(phrase));
        }

        if !removed.is_empty() || !added.is_empty() {
            let change = Change::UnattributedText {
                removed: removed.into_iter().map(String::from).collect(),
                added: added.into_iter().map(String::from).collect(),
            };
            self.edits.push(Edit {
                path: String::new(),
                change,
                compatibility: Compatibility::Compatible,
            });
        }
    }

    /// Removes from `phrases` those that occur in the `visited` nodes.
    fn remove_visited_phrases(&self, phrases: &mut Vec<&str>, visited: &VisitedNodes) {
        if phrases.is_empty() {
            return;
        }
        let graph = &self.solver.graph;
        let subtree_nodes = graph.find_reachable(&visited.subtrees, Node::iter_children);
        let mut visited_phrases = BTreeSet::new();
        for &id in visited.nodes.iter().chain(&subtree_nodes) {
            collect_node_text(&graph[id], &mut visited_phrases);
        }
        phrases.retain(|phrase| !visited_phrases.contains(phrase));
    }
}

/// Adds the phrases in the values and annotations of `node`, and all of its names and patterns.
fn collect_node_text<'a>(node: &'a Node, phrases: &mut BTreeSet<&'a str>) {
    for annotation in &node.annotations {
        phrases.insert(&annotation.keyword);
        collect_phrases(&annotation.value, "", phrases);
    }
    for value in &node.values {
        collect_phrases(value, "", phrases);
    }

    let object = &node.object;
    let names = object
        .properties
        .keys()
        .chain(object.patterns.keys())
        .chain(&object.required);
    let rules = node
        .string
        .patterns
        .iter()
        .chain(&node.string.formats)
        .chain(&node.logic.unresolved);
    phrases.extend(names.chain(rules).map(String::as_str));
}

fn is_phrase(text: &str) -> bool {
    text.len() > MAX_IDENTIFIER_BYTES || !text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Adds every phrase in `value`, which is the member `name` of its parent.
fn collect_phrases<'a>(value: &'a Value, name: &str, phrases: &mut BTreeSet<&'a str>) {
    match value {
        Value::String(text) if is_phrase(text) => {
            phrases.insert(text);
        }
        Value::Array(items) => {
            for item in items {
                collect_phrases(item, name, phrases);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                if is_phrase(key) {
                    phrases.insert(key);
                }
                match (key.as_str(), member) {
                    // Schema generators derive a title from the name, so it contains no new text.
                    ("title", Value::String(title)) if is_same_name(title, name) => {}
                    // A pointer only repeats keys, which are collected where they are declared.
                    ("$ref", Value::String(pointer)) if pointer.starts_with("#/") => {}
                    _ => collect_phrases(member, key, phrases),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn collect_phrases_skips_identifiers_pointers_and_generated_titles() {
        let schema = json!({"properties": {
            "max_results": {"title": "Max Results", "type": "integer", "description": "A limit"},
            "sort order": {"$ref": "#/$defs/sort order"},
        }});
        let mut phrases = BTreeSet::new();
        collect_phrases(&schema, "", &mut phrases);
        assert_eq!(Vec::from_iter(phrases), ["A limit", "sort order"]);
    }
}
