//! Defines, for the solver, the assumption that a sender sends only the properties that its schema
//! declares, at every level of the value.
//!
//! A property that only one branch of a union declares may be sent only if the value matches that
//! branch. An object that declares no properties, or that has a schema for extra keys, is a *map*,
//! and may have any key.
//!
//! The *sender* is the side that produces the value: the caller for a request, and the server for a
//! result. A *literal* is a condition on one value, which an `intern_*` call returns. A `define_*`
//! method expands a condition into a formula over simpler literals.

use std::{collections::BTreeMap, iter, rc::Rc};

use super::{Atom, Formula, KeySet, Literal, Solver, predicate::Predicate};
use crate::{
    SchemaMode,
    node::{ArrayRules, Node, NodeId, ObjectRules},
    types::Kind,
};

/// Schemas that apply together: those of one branch of a union, or those common to all branches.
struct SchemaGroup {
    /// The literal that holds if the group applies to the value.
    guard: Literal,
    nodes: Vec<Rc<Node>>,
    /// Whether one of the nodes is a union, whose branches may declare more.
    has_branches: bool,
}

/// A group that allows undeclared keys.
struct MapGroup {
    guard: Literal,
    /// The literal that the values at undeclared keys must satisfy.
    entry_literal: Literal,
}

impl Solver {
    /// Returns the literals for "a sender with the schema `id` may send the value". `is_root`
    /// says whether the value is a whole request or response.
    pub fn intern_sendable(&mut self, id: NodeId, is_root: bool) -> [Literal; 2] {
        // A result whose root declares nothing is a map, but such a call has no arguments.
        let is_arguments_root = is_root && self.mode == SchemaMode::Request;
        [
            self.intern_valid(id),
            self.intern_declared(vec![id], is_arguments_root),
        ]
    }

    fn intern_declared(&mut self, mut schemas: Vec<NodeId>, is_arguments_root: bool) -> Literal {
        // Below the root, a schema without subschemas declares nothing, and so allows any key.
        if !is_arguments_root {
            schemas.retain(|&id| self.graph[id].iter_children().next().is_some());
        }
        schemas.sort_unstable();
        schemas.dedup();
        if schemas.is_empty() {
            return Literal::TRUE;
        }
        self.intern_predicate(Predicate::Declared {
            schemas,
            is_arguments_root,
        })
    }

    /// Returns the definition of [`Predicate::Declared`] for values of `kind`.
    pub(super) fn define_declared(
        &mut self,
        schemas: &[NodeId],
        is_arguments_root: bool,
        kind: Kind,
    ) -> Formula {
        if !matches!(kind, Kind::Object | Kind::Array) {
            return Formula::Constant(true);
        }
        let branch_ids: Vec<_> = self
            .graph
            .find_reachable(schemas, |node| {
                node.iter_parts().chain(node.iter_branches())
            })
            .into_iter()
            .flat_map(|id| self.graph[id].iter_branches())
            .filter(|&id| self.graph[id].types.contains(kind))
            .collect();

        let common = self.build_group(Literal::TRUE, schemas);
        let mut branches = Vec::new();
        for id in branch_ids {
            let guard = self.intern_valid(id);
            branches.push(self.build_group(guard, &[id]));
        }

        if kind == Kind::Object {
            self.define_declared_keys(&common, &branches, is_arguments_root)
        } else {
            self.define_declared_items(&common, &branches)
        }
    }

    fn build_group(&mut self, guard: Literal, roots: &[NodeId]) -> SchemaGroup {
        let ids = self.graph.find_reachable(roots, Node::iter_parts);
        let nodes: Vec<_> = ids.into_iter().map(|id| self.graph.get(id)).collect();
        self.consume_budget(nodes.len());
        let has_branches = nodes.iter().any(|node| node.is_union());
        SchemaGroup {
            guard,
            nodes,
            has_branches,
        }
    }

    /// Defines "a group that applies to the object declares each of its keys, or is a map".
    fn define_declared_keys(
        &mut self,
        common: &SchemaGroup,
        branches: &[SchemaGroup],
        is_arguments_root: bool,
    ) -> Formula {
        let common_declarations = common.collect_declarations();
        // A *record* is an object whose keys are declared names, as opposed to a free-form map.
        let is_always_record = is_arguments_root || common.declares_properties();

        // For each declared key, the alternative conditions under which it may be sent.
        let mut options_by_key: BTreeMap<&String, Vec<Formula>> = BTreeMap::new();
        let mut maps = Vec::new();
        for group in iter::once(common).chain(branches) {
            for (key, mut schemas) in group.collect_declarations() {
                schemas.extend(common_declarations.get(key).into_iter().flatten());
                let member_literal = self.intern_declared(schemas, false);
                let property = self.intern_property(key, member_literal);
                options_by_key
                    .entry(key)
                    .or_default()
                    .push(Formula::all([group.guard, property]));
            }

            let is_free_form =
                !(is_always_record || group.declares_properties() || group.has_branches);
            if is_free_form
                || group
                    .iter_object_rules()
                    .any(ObjectRules::has_typed_extra_keys)
            {
                let entry_literal = self.intern_declared(group.collect_entry_schemas(), false);
                maps.push(MapGroup {
                    guard: group.guard,
                    entry_literal,
                });
            }
        }

        let undeclared_keys = KeySet::excluding_names(options_by_key.keys().copied());
        let mut clauses = vec![self.define_undeclared_keys(undeclared_keys, &maps)];
        for (key, mut options) in options_by_key {
            // A key that only branches declare may also be absent, or be an entry of a map.
            if !common_declarations.contains_key(key) {
                options.insert(0, (!self.intern_has_property(key)).into());
                options.extend(maps.iter().map(|map| map.guard.into()));
            }
            self.consume_budget(options.len());
            clauses.push(Formula::any(options));
        }
        Formula::all(clauses)
    }

    /// Defines "the object has none of `keys`, or they are entries of one of `maps`". No value
    /// satisfies `Literal::FALSE`, so requiring it at a key forbids that key.
    fn define_undeclared_keys(&mut self, keys: KeySet, maps: &[MapGroup]) -> Formula {
        let keys = Rc::new(keys);
        let mut options = vec![
            self.intern_properties(Rc::clone(&keys), Literal::FALSE)
                .into(),
        ];
        for map in maps {
            let entries = self.intern_properties(Rc::clone(&keys), map.entry_literal);
            options.push(Formula::all([map.guard, entries]));
        }
        Formula::any(options)
    }

    /// Defines "for some group that applies to the array, each item has only declared properties".
    fn define_declared_items(&mut self, common: &SchemaGroup, branches: &[SchemaGroup]) -> Formula {
        // A group that is a union is skipped, because each of its branches is a group too.
        let mut options = Vec::new();
        for group in iter::once(common)
            .chain(branches)
            .filter(|group| !group.has_branches)
        {
            let iter_rules = || {
                common
                    .nodes
                    .iter()
                    .chain(&group.nodes)
                    .map(|node| &node.array)
            };
            let prefix_length = iter_rules()
                .map(|rules| rules.prefix.len())
                .max()
                .unwrap_or(0);

            let mut conjuncts = vec![group.guard];
            // The last index represents all items after `prefixItems`.
            for index in 0..=prefix_length {
                let item_schemas = iter_rules()
                    .filter_map(|rules| rules.get_item_schema(index))
                    .chain(iter_rules().filter_map(ArrayRules::get_contains_schema));
                let item_literal = self.intern_declared(item_schemas.collect(), false);
                conjuncts.push(if index < prefix_length {
                    self.intern_atom(Atom::Item(index, item_literal))
                } else {
                    self.intern_every_item(index, item_literal)
                });
            }
            options.push(Formula::all(conjuncts));
        }

        if options.is_empty() {
            Formula::Constant(true)
        } else {
            Formula::any(options)
        }
    }
}

impl SchemaGroup {
    fn iter_object_rules(&self) -> impl Iterator<Item = &ObjectRules> {
        self.nodes.iter().map(|node| &*node.object)
    }

    fn declares_properties(&self) -> bool {
        self.iter_object_rules()
            .any(|rules| !rules.properties.is_empty())
    }

    /// Returns the schemas of each declared property. A property that is only required has none.
    fn collect_declarations(&self) -> BTreeMap<&String, Vec<NodeId>> {
        let mut declarations: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for rules in self.iter_object_rules() {
            for (key, &id) in &rules.properties {
                declarations.entry(key).or_default().push(id);
            }
            for key in rules
                .required
                .iter()
                .chain(rules.dependent_required.values().flatten())
            {
                declarations.entry(key).or_default();
            }
        }
        declarations
    }

    /// Returns the schemas for the values at undeclared keys.
    fn collect_entry_schemas(&self) -> Vec<NodeId> {
        self.iter_object_rules()
            .flat_map(|rules| {
                rules
                    .patterns
                    .values()
                    .copied()
                    .chain(rules.get_typed_extra_key_schema())
            })
            .collect()
    }
}
