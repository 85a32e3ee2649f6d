//! The approved revisions of one server, and the adapters between them.
//!
//! A *revision* is an approved version of the server's catalog, and an *adapter* translates calls
//! and results between two revisions. A revision has two digests: the *contract* digest covers what
//! a call means, and the *surface* digest covers every listed field.
//!
//! A `CatalogFilter` holds the server's current settings in `toolkeel.toml`: the excluded tools and
//! values, and the *policy* of each tool, such as its scopes and limits. The *lock* is the file
//! that stores the revisions.

mod policy;
mod routes;
mod table_moves;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use toolkeel_schema::Digest;

use self::routes::RouteCache;
pub use self::{routes::Hop, table_moves::TableMove};
use crate::{Adapter, Catalog, CatalogFilter, Digests, Finding, ToolPolicy};

/// An approved catalog. It is immutable.
#[derive(Clone)]
pub struct Revision {
    /// The catalog.
    pub catalog: Catalog,
    /// The digests of the catalog as it was approved, before any later filter was applied.
    pub digests: Digests,
    /// Whether callers can no longer use it. A retired revision is kept only because the adapters
    /// of older revisions lead through it.
    pub is_retired: bool,
}

impl From<Catalog> for Revision {
    fn from(catalog: Catalog) -> Self {
        Self {
            digests: catalog.compute_digests(),
            catalog,
            is_retired: false,
        }
    }
}

/// The indices of the revisions that an adapter connects.
#[derive(Clone, Copy, PartialEq)]
struct Endpoints {
    from: usize,
    to: usize,
}

/// An adapter, with its digests resolved to revisions.
struct ResolvedAdapter {
    adapter: Adapter,
    /// This is `None` if either revision is not in the history.
    endpoints: Option<Endpoints>,
}

/// The revisions and adapters of one server.
///
/// A revision is identified by its index, starting with the oldest. There is at least one, and the
/// newest is always *active*, which means not retired. Methods panic on an index out of range.
pub struct RevisionHistory {
    revisions: Vec<Revision>,
    adapters: Vec<ResolvedAdapter>,
    routes: RouteCache,
    /// The policies in `toolkeel.toml` that are written for an older revision, translated to the
    /// names of the newest one.
    translated_policies: BTreeMap<String, ToolPolicy>,
    /// The revision index and name of each tool that `exclude_tools` lists under the name that the
    /// tool has in another revision.
    excluded_aliases: BTreeSet<(usize, String)>,
}

/// The result of [`RevisionHistory::validate_adapters`].
pub struct AdapterFindings {
    /// The findings for adapters that would break a call, that connect a revision to itself, or
    /// that are duplicates.
    pub unsound: Vec<Finding>,
    /// The findings for adapters whose revisions are not in the history.
    pub dangling: Vec<Finding>,
}

impl RevisionHistory {
    /// Creates a history. `older` starts with the oldest revision.
    pub fn new(
        older: Vec<Revision>,
        newest: Revision,
        adapters: impl IntoIterator<Item = Adapter>,
    ) -> Self {
        let mut revisions = older;
        revisions.push(newest);
        let mut history = Self {
            revisions,
            adapters: Vec::new(),
            routes: RouteCache::default(),
            translated_policies: BTreeMap::new(),
            excluded_aliases: BTreeSet::new(),
        };

        for adapter in adapters {
            let indices = history
                .find_by_digest(adapter.from)
                .zip(history.find_by_digest(adapter.to));
            let endpoints = indices.map(|(from, to)| Endpoints { from, to });
            history
                .adapters
                .push(ResolvedAdapter { adapter, endpoints });
        }
        history.routes = RouteCache::new(&history);
        history
    }

    /// Applies the current `filter` to every revision, and resolves its exclusions and tool
    /// policies across the adapters.
    pub fn filtered_by(mut self, filter: &CatalogFilter) -> Self {
        // This must precede the filtering, which removes the excluded tools.
        self.excluded_aliases = self.find_excluded_aliases(filter);
        for revision in &mut self.revisions {
            revision.catalog = std::mem::take(&mut revision.catalog).filtered_by(filter);
        }
        self.routes = RouteCache::new(&self);
        self.translated_policies = self.translate_policies_to_newest(filter);
        self
    }

    /// Compacts the catalog of every revision. See [`Catalog::compact`].
    pub fn compact(&mut self) {
        for revision in &mut self.revisions {
            revision.catalog.compact();
        }
    }

    /// Returns all revisions, starting with the oldest.
    pub fn revisions(&self) -> &[Revision] {
        &self.revisions
    }

    /// Returns the catalog of the revision `index`.
    pub fn catalog(&self, index: usize) -> &Catalog {
        &self.revisions[index].catalog
    }

    /// Returns the index of the newest revision.
    pub fn newest_index(&self) -> usize {
        self.revisions.len() - 1
    }

    /// Iterates over the indices of the revisions that are not retired, starting with the oldest.
    pub fn active_indices(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..self.revisions.len()).filter(|&index| !self.revisions[index].is_retired)
    }

    /// Iterates over all adapters, including those of the retired revisions that are loaded.
    pub fn adapters(&self) -> impl Iterator<Item = &Adapter> {
        self.adapters.iter().map(|resolved| &resolved.adapter)
    }

    /// Iterates over the adapters that start at the revision `index`, each with the index of the
    /// revision that it leads to.
    pub fn adapters_from(&self, index: usize) -> impl Iterator<Item = (usize, &Adapter)> {
        self.adapters.iter().filter_map(move |resolved| {
            let endpoints = resolved.endpoints?;
            (endpoints.from == index).then_some((endpoints.to, &resolved.adapter))
        })
    }

    /// Returns the newest active revision with this contract or surface digest, or else the newest
    /// retired one. Several revisions can share a contract digest.
    pub fn find_by_digest(&self, digest: Digest) -> Option<usize> {
        let has_digest = |&index: &usize| self.revisions[index].digests.contains(digest);
        self.active_indices()
            .rfind(has_digest)
            .or_else(|| (0..self.revisions.len()).rfind(has_digest))
    }

    /// Returns the newest active revision that has a tool with this name.
    pub fn find_latest_with_tool(&self, tool: &str) -> Option<usize> {
        self.active_indices()
            .rfind(|&index| self.catalog(index).tools().contains_key(tool))
    }

    /// Returns the newest active revision with the same surface digest as the `live` catalog, or
    /// else with the same contract digest. Declared tool policies are ignored.
    ///
    /// `live` is what the server lists now. It takes each revision's policies before it is hashed,
    /// because the digests cover them.
    pub fn find_matching_revision(&self, live: &Catalog) -> Option<usize> {
        let find_by = |select_digest: fn(Digests) -> Digest| {
            self.active_indices().rfind(|&index| {
                let catalog = self.catalog(index);
                let live_digests = live.clone().with_policies_from(catalog).compute_digests();
                select_digest(live_digests) == select_digest(catalog.compute_digests())
            })
        };
        find_by(|digests| digests.surface).or_else(|| find_by(|digests| digests.contract))
    }

    /// Validates every adapter.
    pub fn validate_adapters(&self) -> AdapterFindings {
        let mut unsound = Vec::new();
        let mut dangling = Vec::new();
        for (index, ResolvedAdapter { adapter, endpoints }) in self.adapters.iter().enumerate() {
            let Some(Endpoints { from, to }) = *endpoints else {
                dangling.push(adapter.report_unsound(
                    "its `from` or `to` revision is not in the lock; `toolkeel revisions` lists \
                     the locked revisions",
                ));
                continue;
            };

            if from == to {
                unsound.push(adapter.report_unsound("its `from` and `to` are the same revision"));
            } else if self.adapters[..index]
                .iter()
                .any(|earlier| earlier.endpoints == *endpoints)
            {
                unsound
                    .push(adapter.report_unsound("another adapter has the same `from` and `to`"));
            } else {
                unsound.extend(adapter.validate_steps(self.catalog(from), self.catalog(to)));
            }
        }
        AdapterFindings { unsound, dangling }
    }

    /// Builds the object that the gateway adds to the `_meta` of results: the revision's surface
    /// and contract digests, and the digest of [`Self::list_enforced_policies`].
    pub fn build_digest_meta(&self, index: usize, filter: &CatalogFilter) -> Value {
        let Digests { surface, contract } = self.revisions[index].digests;
        let policy = Digest::from_json(&self.list_enforced_policies(index, filter));
        json!({
            "revision": Value::from(surface),
            "contract": Value::from(contract),
            "policy": Value::from(policy),
        })
    }

    /// Returns an object that maps each tool of the revision to the policy that the gateway
    /// enforces for it. Tools without one are omitted.
    pub fn list_enforced_policies(&self, index: usize, filter: &CatalogFilter) -> Value {
        let mut policies = Map::new();
        for name in self.catalog(index).tools().keys() {
            let policy = self
                .resolve_tool_policy(index, name, filter)
                .to_enforced_json();
            if policy != json!({}) {
                policies.insert(name.clone(), policy);
            }
        }
        policies.into()
    }
}
