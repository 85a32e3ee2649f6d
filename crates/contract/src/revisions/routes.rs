//! Finds the adapters that lead from one revision to another.
//!
//! A *revision* is an approved version of a server's catalog, identified by its index, starting
//! with the oldest. An *adapter* has the steps that translate calls from one revision to another.
//!
//! Revisions are the nodes of a graph. Each adapter is an edge that can be traversed in both
//! directions. Two revisions that differ only in their declared tool policies are connected by an
//! edge without steps, so that an adapter written for one of them serves both.
//!
//! A caller may use another revision than the server runs, and its calls are then translated along
//! this path. A *declared tool policy* is a tool's settings in `toolkeel.toml`, such as its scopes.

use std::{
    collections::{HashMap, VecDeque},
    sync::OnceLock,
};

use super::{Endpoints, ResolvedAdapter, RevisionHistory};
use crate::{Adapter, Catalog, Section, Translation};

/// One segment of the path between two revisions.
#[derive(Clone, Copy)]
pub struct Hop<'a> {
    /// The index of the revision at which it starts.
    pub from: usize,
    /// The index of the revision at which it ends.
    pub to: usize,
    /// The adapter, oriented in the direction of the hop, or `None` if calls pass unchanged.
    pub adapter: Option<&'a Adapter>,
}

impl<'a> Hop<'a> {
    /// Returns the translation for the entry `name`. Only tools are translated.
    pub fn get_translation(&self, section: Section, name: &str) -> &'a Translation {
        match self.adapter {
            Some(adapter) if section == Section::Tools => adapter.get_translation(name),
            _ => Translation::IDENTITY,
        }
    }
}

/// An item of a revision's adjacency list.
#[derive(Clone, Copy)]
struct Edge {
    /// The index of the revision at the other end.
    neighbor: usize,
    /// This is `None` for an edge without steps.
    adapter_index: Option<usize>,
}

/// The graph and its shortest paths. Each part is computed on first use.
#[derive(Default)]
pub(super) struct RouteCache {
    /// For each revision, the index of the first revision that has the same catalog, apart from
    /// declared tool policies.
    catalog_indices: OnceLock<Vec<usize>>,
    /// For each revision, its edges. The adapters that lead to it come first, so that a search
    /// prefers to use an adapter in the direction in which it was written.
    edges: OnceLock<Vec<Vec<Edge>>>,
    /// For each adapter, its reverse.
    reversed_adapters: Vec<OnceLock<Adapter>>,
    /// For each destination and each revision, the first edge of the shortest path from that
    /// revision to that destination.
    first_edges: Vec<OnceLock<Vec<Option<Edge>>>>,
}

impl RouteCache {
    /// Creates an empty cache with a slot for each adapter and revision of `history`.
    pub fn new(history: &RevisionHistory) -> Self {
        Self {
            reversed_adapters: vec![OnceLock::new(); history.adapters.len()],
            first_edges: vec![OnceLock::new(); history.revisions.len()],
            ..Self::default()
        }
    }
}

impl RevisionHistory {
    /// Returns whether two revisions differ in nothing but their declared tool policies.
    pub fn have_same_catalog(&self, first: usize, second: usize) -> bool {
        first == second || self.get_catalog_indices()[first] == self.get_catalog_indices()[second]
    }

    fn get_catalog_indices(&self) -> &[usize] {
        self.routes.catalog_indices.get_or_init(|| {
            let mut first_indices = HashMap::new();
            let mut indices = Vec::new();
            for (index, revision) in self.revisions.iter().enumerate() {
                let without_policies = revision
                    .catalog
                    .clone()
                    .with_policies_from(&Catalog::default());
                let digest = without_policies.compute_surface_digest();
                indices.push(*first_indices.entry(digest).or_insert(index));
            }
            indices
        })
    }

    fn get_edges(&self) -> &[Vec<Edge>] {
        self.routes.edges.get_or_init(|| {
            let mut edges = vec![Vec::new(); self.revisions.len()];
            let mut add_edge = |revision: usize, neighbor, adapter_index| {
                edges[revision].push(Edge {
                    neighbor,
                    adapter_index,
                });
            };
            let adapters = self
                .adapters
                .iter()
                .enumerate()
                .filter_map(|(index, resolved)| Some((index, resolved.endpoints?)));

            for (index, Endpoints { from, to }) in adapters.clone() {
                add_edge(to, from, Some(index));
            }
            for (index, Endpoints { from, to }) in adapters {
                add_edge(from, to, Some(index));
            }
            for (index, &first_index) in self.get_catalog_indices().iter().enumerate() {
                if index != first_index {
                    add_edge(index, first_index, None);
                    add_edge(first_index, index, None);
                }
            }
            edges
        })
    }

    /// Returns each revision's first edge towards `destination`, by a breadth-first search that
    /// starts there. The destination itself and unconnected revisions have none.
    fn get_first_edges(&self, destination: usize) -> &[Option<Edge>] {
        self.routes.first_edges[destination].get_or_init(|| {
            let mut first_edges = vec![None; self.revisions.len()];
            let mut queue = VecDeque::from([destination]);
            while let Some(current) = queue.pop_front() {
                for edge in &self.get_edges()[current] {
                    if edge.neighbor != destination && first_edges[edge.neighbor].is_none() {
                        first_edges[edge.neighbor] = Some(Edge {
                            neighbor: current,
                            ..*edge
                        });
                        queue.push_back(edge.neighbor);
                    }
                }
            }
            first_edges
        })
    }

    /// Among the revisions between `start` and `end` that are connected to `start`, returns the one
    /// that is nearest to `end`.
    fn find_furthest_connected(&self, start: usize, end: usize) -> Option<usize> {
        if self.get_edges()[start].is_empty() {
            return None;
        }
        let edges_to_start = self.get_first_edges(start);
        let is_connected = |&index: &usize| edges_to_start[index].is_some();
        if start < end {
            (start..=end).rfind(is_connected)
        } else {
            (end..=start).find(is_connected)
        }
    }

    /// Returns the adapter `adapter_index` in the direction that starts at the revision `start`.
    fn orient_adapter(&self, adapter_index: usize, start: usize) -> &Adapter {
        let ResolvedAdapter { adapter, endpoints } = &self.adapters[adapter_index];
        match *endpoints {
            Some(Endpoints { from, to }) if from != start => self.routes.reversed_adapters
                [adapter_index]
                .get_or_init(|| adapter.to_reversed(self.catalog(from), self.catalog(to))),
            _ => adapter,
        }
    }

    /// Returns the hops from the revision `start` to the revision `end`. The path uses adapters as
    /// far as they lead, and merges consecutive hops without adapters into one.
    pub fn find_path(&self, start: usize, end: usize) -> Vec<Hop<'_>> {
        if start != end && self.adapters.is_empty() {
            return vec![Hop {
                from: start,
                to: end,
                adapter: None,
            }];
        }

        let mut hops = Vec::new();
        let mut current = start;
        while current != end {
            let Some(target) = self.find_furthest_connected(current, end) else {
                // No edge leads towards `end`, so calls pass unchanged to the adjacent revision.
                let next = if current < end {
                    current + 1
                } else {
                    current - 1
                };
                append_hop(
                    &mut hops,
                    Hop {
                        from: current,
                        to: next,
                        adapter: None,
                    },
                );
                current = next;
                continue;
            };
            while let Some(edge) = self.get_first_edges(target)[current] {
                let adapter = edge
                    .adapter_index
                    .map(|index| self.orient_adapter(index, current));
                append_hop(
                    &mut hops,
                    Hop {
                        from: current,
                        to: edge.neighbor,
                        adapter,
                    },
                );
                current = edge.neighbor;
            }
        }
        hops
    }

    /// Combines the translations of `tool` along the path between two revisions. `tool` is its name
    /// in the revision `from`.
    pub fn compose_translation(&self, from: usize, to: usize, tool: &str) -> Translation {
        let mut composed = Translation::default();
        for hop in self.find_path(from, to) {
            let next = hop.get_translation(Section::Tools, composed.target_name(tool));
            composed = composed.compose(next);
        }
        composed
    }
}

/// Appends `hop`, or merges it with the last hop if neither has an adapter.
fn append_hop<'a>(hops: &mut Vec<Hop<'a>>, hop: Hop<'a>) {
    match hops.last_mut() {
        Some(last) if last.adapter.is_none() && hop.adapter.is_none() => last.to = hop.to,
        _ => hops.push(hop),
    }
}
