//! The arena that owns the nodes of parsed schemas.
//!
//! A *node* is one subschema. It refers to its own subschemas by id, so a graph can have cycles.

use std::{collections::BTreeSet, mem, ops::Index, rc::Rc};

use foldhash::HashSet;

use crate::{
    node::{Node, NodeId},
    types::Types,
};

/// The nodes of any number of schemas. Two schemas in one graph can be compared node by node.
#[derive(Debug)]
pub(crate) struct Graph {
    nodes: Vec<Rc<Node>>,
}

impl Graph {
    /// Creates a graph that contains only [`NodeId::ANY`] and [`NodeId::NEVER`].
    pub fn new() -> Self {
        let never = Node {
            origin: NodeId::NEVER,
            ..Node::from_types(Types::NONE)
        };
        Self {
            nodes: vec![Rc::default(), Rc::new(never)],
        }
    }

    /// Returns the number of nodes, which is also the index of the next node to be added.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Adds `node` and returns its id.
    pub fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(Rc::new(node));
        NodeId(self.nodes.len() - 1)
    }

    /// Allocates an id for a node that others must be able to refer to before it is parsed.
    pub fn reserve(&mut self) -> NodeId {
        self.nodes.push(self.get(NodeId::ANY));
        NodeId(self.nodes.len() - 1)
    }

    /// Replaces the node `id`.
    pub fn set(&mut self, id: NodeId, node: Node) {
        self.nodes[id.0] = Rc::new(node);
    }

    /// Moves the node `id` out, so that the caller can modify it and `set` it again.
    pub fn take(&mut self, id: NodeId) -> Node {
        let placeholder = self.get(NodeId::ANY);
        Rc::unwrap_or_clone(mem::replace(&mut self.nodes[id.0], placeholder))
    }

    /// Returns a handle to the node `id` that does not borrow the graph.
    pub fn get(&self, id: NodeId) -> Rc<Node> {
        Rc::clone(&self.nodes[id.0])
    }

    /// Whether `branches` form a tagged union: they all require one string property, the *tag*,
    /// and no two of them allow the same value for it. No object then matches two branches.
    pub fn is_tagged_union(&self, branches: &[NodeId]) -> bool {
        branches.first().is_none_or(|&first| {
            self[first]
                .object
                .required
                .iter()
                .any(|name| self.is_tag(name, branches))
        })
    }

    /// Whether each branch requires the property `name`, with string values unique to the branch.
    fn is_tag(&self, name: &str, branches: &[NodeId]) -> bool {
        let mut used_values = BTreeSet::new();
        branches.iter().all(|&branch| {
            let object = &self[branch].object;
            let Some(&tag_id) = object.properties.get(name) else {
                return false;
            };
            let tag = &self[tag_id];
            object.required.contains(name)
                && tag.types == Types::STRING
                && !tag.values.is_empty()
                && tag
                    .values
                    .iter()
                    .all(|value| used_values.insert(value.as_str()))
        })
    }

    /// Returns `roots` and every node that `successors` leads to from them, each once, in
    /// breadth-first order.
    pub fn find_reachable<'a, I: Iterator<Item = NodeId>>(
        &'a self,
        roots: &[NodeId],
        successors: impl Fn(&'a Node) -> I,
    ) -> Vec<NodeId> {
        let mut visited = HashSet::default();
        let mut reachable: Vec<_> = roots
            .iter()
            .copied()
            .filter(|&id| visited.insert(id))
            .collect();
        let mut next_index = 0;
        while let Some(&id) = reachable.get(next_index) {
            reachable.extend(successors(&self[id]).filter(|&child| visited.insert(child)));
            next_index += 1;
        }
        reachable
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}
