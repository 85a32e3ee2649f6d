//! Hashes schemas node by node, so that references are never expanded. docs/reference/digests.md
//! specifies the formula, which is frozen because users configure the digests that servers must
//! match.
//!
//! A node's hash is the digest of its normal form, in which each child is written as its hash.
//! Nodes that cannot reach a cycle are hashed once, children first. The other nodes are
//! *recursive*, and are hashed in rounds: each round uses the hashes of the previous one, and so
//! covers one more level, until a round distinguishes no further nodes. Unlike a back-reference,
//! this gives a recursion the same hash however far it is unrolled.
//!
//! A *node* is one parsed subschema, and its *normal form* is its constraints as JSON, in a
//! spelling that equivalent schemas share. An object is *closed* if `additionalProperties` accepts
//! no value.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::{
    Digest, ParseError, SchemaMode,
    error::MAX_HASH_ROUNDS,
    graph::Graph,
    node::{Node, NodeId},
    parse::parse_schema,
    types::{Kind, Types},
    write::write_normal_form,
};

/// Returns the digest of a schema's constraints and defaults, independent of their spelling.
/// A schema that cannot be parsed is hashed as it is written.
pub fn compute_schema_digest(source: &Value, mode: SchemaMode) -> Digest {
    let mut graph = Graph::new();
    parse_schema(&mut graph, source, mode)
        .and_then(|schema| compute_root_digest(&graph, schema.root, mode))
        .unwrap_or_else(|_| Digest::from_json(&json!({"unreadable": source})))
}

/// Returns the digest of the parsed schema whose root node is `root`.
pub(crate) fn compute_root_digest(
    graph: &Graph,
    root: NodeId,
    mode: SchemaMode,
) -> Result<Digest, ParseError> {
    let roots = [root];
    let hasher = GraphHasher::hash_reachable(graph, &roots, mode)?;
    let root_hash = hasher.hashes[&root];
    if hasher.recursive_nodes.is_empty() {
        return Ok(root_hash);
    }

    // The root's hash covers only as many levels as there were rounds, so the hashes of all
    // recursive nodes are included too.
    let recursive_hashes: BTreeSet<_> = hasher
        .recursive_nodes
        .iter()
        .map(|id| hasher.hashes[id])
        .collect();
    Ok(Digest::from_json(&json!({
        "root": Value::from(root_hash),
        "nodes": Value::from_iter(recursive_hashes),
    })))
}

/// Maps each node that is reachable from `roots` to its *representative*: the node with the lowest
/// id that has the same constraints and defaults at every level. It hashes in `Standard` mode, in
/// which closing an object is a difference.
pub(crate) fn find_representatives(
    graph: &Graph,
    roots: &[NodeId],
) -> Result<HashMap<NodeId, NodeId>, ParseError> {
    let roots = [&[NodeId::ANY, NodeId::NEVER], roots].concat();
    let hasher = GraphHasher::hash_reachable(graph, &roots, SchemaMode::Standard)?;
    let mut hashes: Vec<_> = hasher.hashes.into_iter().collect();
    hashes.sort_unstable();

    let mut first_by_hash = HashMap::default();
    Ok(hashes
        .into_iter()
        .map(|(id, hash)| (id, *first_by_hash.entry(hash).or_insert(id)))
        .collect())
}

/// Whether the node's `additionalProperties` accepts no value.
fn forbids_additional_properties(graph: &Graph, node: &Node) -> bool {
    node.object
        .additional
        .is_some_and(|id| graph[id].types == Types::NONE)
}

/// Whether a closed object occurs below a `not`, an `if` or an untagged `oneOf` of `nodes`. Opening
/// an object there can make a valid call invalid. The branches of a *tagged* `oneOf` exclude each
/// other by the value of a required property, so they are not affected.
fn has_closed_object_in_condition(graph: &Graph, nodes: &[NodeId]) -> bool {
    let mut conditions = Vec::new();
    for &id in nodes {
        let logic = &graph[id].logic;
        if !graph.is_tagged_union(&logic.one_of) {
            conditions.extend(&logic.one_of);
        }
        conditions.extend(logic.not);
        conditions.extend(logic.conditional.map(|conditional| conditional.condition));
    }
    graph
        .find_reachable(&conditions, Node::iter_children)
        .into_iter()
        .any(|id| forbids_additional_properties(graph, &graph[id]))
}

/// Computes the hashes of all nodes that are reachable from some roots.
struct GraphHasher<'a> {
    graph: &'a Graph,
    roots: &'a [NodeId],
    /// Whether `additionalProperties: false` is omitted from objects that declare properties.
    /// It has no effect on a caller that sends only declared properties.
    ignores_closed_objects: bool,
    /// Whether any node has an `unevaluated*` keyword, for which even an unconstrained
    /// `additionalProperties` or `items` is significant.
    has_unevaluated: bool,
    hashes: HashMap<NodeId, Digest>,
    /// The nodes from which a cycle can be reached.
    recursive_nodes: Vec<NodeId>,
}

impl<'a> GraphHasher<'a> {
    fn hash_reachable(
        graph: &'a Graph,
        roots: &'a [NodeId],
        mode: SchemaMode,
    ) -> Result<Self, ParseError> {
        let nodes = graph.find_reachable(roots, Node::iter_children);
        let mut hasher = Self {
            graph,
            roots,
            ignores_closed_objects: mode == SchemaMode::Request
                && !has_closed_object_in_condition(graph, &nodes),
            has_unevaluated: nodes.iter().any(|&id| graph[id].has_unevaluated()),
            hashes: HashMap::default(),
            recursive_nodes: Vec::new(),
        };
        hasher.recursive_nodes = hasher.hash_acyclic_nodes(nodes);
        hasher.hash_recursive_nodes()?;
        Ok(hasher)
    }

    /// Hashes `nodes` in topological order, children first. Returns the nodes that remain, which
    /// are those that depend on a cycle.
    fn hash_acyclic_nodes(&mut self, mut nodes: Vec<NodeId>) -> Vec<NodeId> {
        let mut pending_child_counts = vec![0; self.graph.len()];
        let mut parents: HashMap<NodeId, Vec<NodeId>> = HashMap::default();
        for &id in &nodes {
            for child in self.graph[id].iter_children() {
                pending_child_counts[id.0] += 1;
                parents.entry(child).or_default().push(id);
            }
        }

        let mut ready: Vec<_> = nodes
            .iter()
            .copied()
            .filter(|id| pending_child_counts[id.0] == 0)
            .collect();
        while let Some(id) = ready.pop() {
            self.hashes.insert(id, self.hash_node(id));
            for &parent in parents.get(&id).into_iter().flatten() {
                pending_child_counts[parent.0] -= 1;
                if pending_child_counts[parent.0] == 0 {
                    ready.push(parent);
                }
            }
        }

        nodes.retain(|id| pending_child_counts[id.0] > 0);
        nodes
    }

    /// Rehashes the recursive nodes until the number of distinct hashes stops growing.
    fn hash_recursive_nodes(&mut self) -> Result<(), ParseError> {
        let mut previous_distinct_count = 0;
        for _ in 0..MAX_HASH_ROUNDS {
            let round: Vec<_> = self
                .recursive_nodes
                .iter()
                .map(|&id| (id, self.hash_node(id)))
                .collect();
            let distinct_count = round
                .iter()
                .map(|(_, hash)| hash)
                .collect::<BTreeSet<_>>()
                .len();
            self.hashes.extend(round);
            if distinct_count == previous_distinct_count {
                return Ok(());
            }
            previous_distinct_count = distinct_count;
        }
        Err(ParseError::TooRecursive)
    }

    /// Hashes one node from the current hashes. A child that has none yet is written as `null`.
    fn hash_node(&self, id: NodeId) -> Digest {
        let graph = self.graph;
        let node = &graph[id];
        let mut form = write_normal_form(node, &|child| self.hashes.get(&child).copied().into());

        let declares_properties = !node.object.properties.is_empty() || self.roots.contains(&id);
        let is_closing_ignored = self.ignores_closed_objects
            && declares_properties
            && forbids_additional_properties(graph, node);
        if is_closing_ignored || self.is_redundant_catch_all(node.object.additional) {
            form.remove("additionalProperties");
        }
        if self.is_redundant_catch_all(node.array.items) {
            form.remove("items");
        }
        // Every key is a string, so a `propertyNames` that allows every string has no effect.
        if let Some(names) = node.object.property_names
            && graph[names].types.contains(Kind::String)
            && graph[names].has_only_types()
        {
            form.remove("propertyNames");
        }

        // A default constrains nothing, but determines the meaning of a call that omits the value.
        if let Some(default) = node.find_default() {
            form.insert("default".to_owned(), default.clone());
        }
        if let Some(&previous_hash) = self.hashes.get(&id) {
            // With the previous hash included, nodes that one round distinguished stay distinct.
            form.insert("previous".to_owned(), previous_hash.into());
        }
        Digest::from_json(&form.into())
    }

    /// Whether `schema`, the value of `additionalProperties` or `items`, has no effect.
    fn is_redundant_catch_all(&self, schema: Option<NodeId>) -> bool {
        !self.has_unevaluated
            && schema.is_some_and(|id| {
                self.graph[id].accepts_anything() && self.graph[id].find_default().is_none()
            })
    }
}
