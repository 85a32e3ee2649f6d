//! Removes the constraints of a node that are redundant or cannot apply, so that equivalent
//! schemas have the same digest. A [`Node`] is one parsed subschema.
//!
//! A *family* is a JSON type, with integers and fractions counted as one. `node.values` holds the
//! values of `enum` and `const`, and restricts only the families that occur in it: the *enumerated
//! families*. The *rules* of a family are its keywords, such as `minLength` for strings.

use std::{mem, rc::Rc};

use num_traits::One;

use crate::{
    SchemaMode,
    node::{ArrayRules, Bound, Node, NumberRules, ObjectRules, StringRules},
    number::{self, MAX_SAFE_INTEGER, Rational},
    types::{Kind, Types},
};

/// Simplifies the constraints of `node` itself. Its subschemas are not visited.
pub(crate) fn simplify_node(node: &mut Node, mode: SchemaMode) {
    simplify_values(node);
    remove_inapplicable_rules(node);
    if !node.types.contains(Kind::Fraction) {
        simplify_integer_rules(&mut node.number);
    }
    if mode != SchemaMode::Standard {
        remove_safe_integer_bounds(&mut node.number);
    }
}

/// Makes `types` and `values` agree, and removes the values that `types` already implies.
fn simplify_values(node: &mut Node) {
    // A family that loses all of its values is disallowed, or it would become unrestricted.
    let enumerated_families = node.get_enumerated_families();
    let types = node.types;
    node.values
        .retain(|value| types.contains(Kind::from_value(value)));
    let emptied_families = enumerated_families - node.get_enumerated_families();
    node.types = types - emptied_families;

    // An enumeration whose numbers are all integers has the type `integer`, not `number`.
    if enumerated_families.contains(Kind::Fraction)
        && !node
            .values
            .iter()
            .any(|value| Kind::from_value(value) == Kind::Fraction)
    {
        node.types = node.types - Types::from_kind(Kind::Fraction);
    }

    // The types `null` and `boolean` are finite, so listing all of their values restricts nothing.
    let has_both_booleans = node
        .values
        .iter()
        .filter(|value| value.is_boolean())
        .count()
        == 2;
    node.values.retain(|value| {
        let is_implied = value.is_null() || (has_both_booleans && value.is_boolean());
        !is_implied
    });
}

/// Removes the rules for families that the node does not allow.
fn remove_inapplicable_rules(node: &mut Node) {
    if node.types == Types::NONE {
        *node = Node {
            annotations: mem::take(&mut node.annotations),
            origin: node.origin,
            ..Node::from_types(Types::NONE)
        };
    }
    if !node.types.intersects(Types::NUMBER) {
        node.number = NumberRules::default();
    }
    if !node.types.contains(Kind::String) {
        node.string = StringRules::default();
    }
    if !node.types.contains(Kind::Array) {
        node.array = ArrayRules::default();
    }
    if !node.types.contains(Kind::Object) && *node.object != ObjectRules::default() {
        node.object = Rc::default();
    }
}

/// Rounds the bounds to inclusive integers, and removes `multipleOf: 1`. For example, both
/// `exclusiveMinimum: 2` and `minimum: 2.5` become `minimum: 3`.
fn simplify_integer_rules(rules: &mut NumberRules) {
    if let Some(Bound {
        limit,
        is_exclusive,
    }) = &mut rules.minimum
    {
        *limit = if *is_exclusive {
            limit.floor() + Rational::one()
        } else {
            limit.ceil()
        };
        *is_exclusive = false;
    }
    if let Some(Bound {
        limit,
        is_exclusive,
    }) = &mut rules.maximum
    {
        *limit = if *is_exclusive {
            limit.ceil() - Rational::one()
        } else {
            limit.floor()
        };
        *is_exclusive = false;
    }
    rules.multiple_of.take_if(|divisor| divisor.is_one());
}

/// Removes the bounds ±(2^53 − 1), which some schema generators add to every integer.
fn remove_safe_integer_bounds(rules: &mut NumberRules) {
    rules
        .minimum
        .take_if(|bound| bound.limit == number::from_integer(-MAX_SAFE_INTEGER));
    rules
        .maximum
        .take_if(|bound| bound.limit == number::from_integer(MAX_SAFE_INTEGER));
}
