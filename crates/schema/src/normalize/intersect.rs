//! Merges the members of `allOf` into their parent node, by intersecting their constraints.
//!
//! A [`Node`] is one parsed subschema. A *family* is a JSON type, with integers and fractions
//! counted as one. `node.values` holds the values of `enum` and `const`, and restricts only the
//! families that occur in it: the *enumerated families*.

use std::{mem, rc::Rc};

use foldhash::HashSet;
use serde_json::Value;

use super::remove_duplicates;
use crate::{
    graph::Graph,
    node::{ArrayRules, Logic, Node, NodeId, NumberRules, ObjectRules, StringRules},
    to_canonical_json,
    types::{Kind, Types},
};

/// Two schemas have keywords that one node cannot hold together, such as two `not`s.
struct KeywordConflict;

/// Merges either all members of the node's `allOf` or none, so that their order cannot matter.
pub(super) fn merge_all_of(graph: &Graph, node: &mut Node) {
    let mut members = mem::take(&mut node.logic.all_of);
    remove_duplicates(&mut members);
    members.retain(|&id| id != NodeId::ANY);

    // This is typically a `$ref` with a description. The node becomes a copy of its target. Its own
    // annotations come first, because the first value of a keyword is the effective one.
    if let [only_member] = members[..]
        && node.accepts_anything()
    {
        let mut annotations = mem::take(&mut node.annotations);
        *node = Node::clone(&graph[only_member]);
        annotations.append(&mut node.annotations);
        node.annotations = annotations;
    } else if !members.is_empty() {
        let mut merged = node.clone();
        match members
            .iter()
            .try_for_each(|&id| intersect_nodes(&mut merged, &graph[id]))
        {
            Ok(()) => *node = merged,
            Err(KeywordConflict) => node.logic.all_of = members,
        }
    }
}

/// Adds the constraints of `member` to `node`. After an error, `node` must be discarded.
fn intersect_nodes(node: &mut Node, member: &Node) -> Result<(), KeywordConflict> {
    // `unevaluatedProperties` and `unevaluatedItems` depend on the other keywords of their schema.
    if member.has_unevaluated() {
        return Err(KeywordConflict);
    }

    if !member.values.is_empty() {
        restrict_families(node, &member.values, member.get_enumerated_families());
    }
    node.types = node.types & member.types;
    node.annotations.extend(member.annotations.iter().cloned());

    intersect_number_rules(&mut node.number, &member.number);
    intersect_string_rules(&mut node.string, &member.string);
    intersect_array_rules(&mut node.array, &member.array)?;
    intersect_object_rules(Rc::make_mut(&mut node.object), &member.object)?;
    intersect_logic(&mut node.logic, &member.logic)
}

fn intersect_number_rules(rules: &mut NumberRules, other: &NumberRules) {
    if let Some(bound) = &other.minimum {
        rules.raise_minimum(bound.clone());
    }
    if let Some(bound) = &other.maximum {
        rules.lower_maximum(bound.clone());
    }
    if let Some(divisor) = &other.multiple_of {
        rules.require_multiple(divisor);
    }
    rules.formats.extend(other.formats.iter().cloned());
}

fn intersect_string_rules(rules: &mut StringRules, other: &StringRules) {
    rules.length.intersect(other.length);
    rules.patterns.extend(other.patterns.iter().cloned());
    rules.formats.extend(other.formats.iter().cloned());
}

fn intersect_array_rules(
    rules: &mut ArrayRules,
    other: &ArrayRules,
) -> Result<(), KeywordConflict> {
    rules.size.intersect(other.size);
    rules.has_unique_items |= other.has_unique_items;

    // `items` applies after the `prefixItems` of the same schema, so the two are merged together.
    let has_item_schemas = |rules: &ArrayRules| !rules.prefix.is_empty() || rules.items.is_some();
    if has_item_schemas(other) {
        if has_item_schemas(rules) {
            return Err(KeywordConflict);
        }
        rules.prefix.clone_from(&other.prefix);
        rules.items = other.items;
    }
    merge_keyword(&mut rules.contains, &other.contains)
}

fn intersect_object_rules(
    rules: &mut ObjectRules,
    other: &ObjectRules,
) -> Result<(), KeywordConflict> {
    // More declared keys would exempt those keys from `additionalProperties`.
    let declares_keys =
        |rules: &ObjectRules| !rules.properties.is_empty() || !rules.patterns.is_empty();
    if (rules.additional.is_some() && declares_keys(other))
        || (other.additional.is_some() && declares_keys(rules))
    {
        return Err(KeywordConflict);
    }
    for (name, &id) in &other.properties {
        // One node holds only one schema for each property.
        if rules.properties.insert(name.clone(), id).is_some() {
            return Err(KeywordConflict);
        }
    }

    rules.size.intersect(other.size);
    rules.required.extend(other.required.iter().cloned());
    for (name, dependencies) in &other.dependent_required {
        let merged = rules.dependent_required.entry(name.clone()).or_default();
        merged.extend(dependencies.iter().cloned());
    }
    merge_keyword(&mut rules.patterns, &other.patterns)?;
    merge_keyword(&mut rules.additional, &other.additional)?;
    merge_keyword(&mut rules.property_names, &other.property_names)?;
    merge_keyword(&mut rules.dependent_schemas, &other.dependent_schemas)
}

/// Merges the keywords that apply further schemas to the same value, such as `anyOf` and `not`.
fn intersect_logic(logic: &mut Logic, other: &Logic) -> Result<(), KeywordConflict> {
    logic.all_of.extend(&other.all_of);
    logic.unresolved.extend(other.unresolved.iter().cloned());
    merge_keyword(&mut logic.any_of, &other.any_of)?;
    merge_keyword(&mut logic.one_of, &other.one_of)?;
    merge_keyword(&mut logic.not, &other.not)?;
    merge_keyword(&mut logic.conditional, &other.conditional)
}

/// Merges a keyword that at most one of the two schemas may have. `T::default()` means absent.
fn merge_keyword<T: Clone + Default + PartialEq>(
    target: &mut T,
    other: &T,
) -> Result<(), KeywordConflict> {
    if *other == T::default() {
        return Ok(());
    }
    if *target != T::default() {
        return Err(KeywordConflict);
    }
    *target = other.clone();
    Ok(())
}

/// Restricts `node` to `values`, as `enum` does.
pub(crate) fn apply_enum(node: &mut Node, values: &[Value]) {
    restrict_families(node, values, Types::ALL);
}

/// Within `families`, restricts `node` to those of `values` that its own enumeration allows. A
/// family that is left without a value is removed from the node's types.
fn restrict_families(node: &mut Node, values: &[Value], families: Types) {
    let enumerated_families = node.get_enumerated_families();
    let allowed_json: HashSet<_> = node.values.iter().map(to_canonical_json).collect();
    node.values
        .retain(|value| !families.contains(Kind::from_value(value)));

    let mut added_json = HashSet::default();
    for value in values {
        let json = to_canonical_json(value);
        let is_allowed =
            !enumerated_families.contains(Kind::from_value(value)) || allowed_json.contains(&json);
        if is_allowed && added_json.insert(json) {
            node.values.push(value.clone());
        }
    }
    node.types = node.types - (families - node.get_enumerated_families());
}
