//! The parsed form of one subschema. Nodes refer to each other by their ids in a
//! [`Graph`](crate::graph::Graph), so a `$ref` is an edge and is never expanded.
//!
//! A node's *logic* is the keywords that apply further schemas to the same value. Its *typed
//! rules* are the keywords that constrain only numbers, strings, arrays or objects.
//!
//! A *kind* is a JSON type, with numbers split into integers and fractions. A *family* is a JSON
//! type without that split.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde_json::Value;

use crate::{
    number::{Rational, least_common_multiple},
    types::{Kind, Types},
};

/// The index of a node in its graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub usize);

impl NodeId {
    /// The schema `true`, which accepts every value.
    pub const ANY: Self = Self(0);
    /// The schema `false`, which accepts no value.
    pub const NEVER: Self = Self(1);
}

/// The schema of each property by name, in declaration order.
pub(crate) type Properties = IndexMap<String, NodeId, RandomState>;

/// One subschema. The default node accepts every value.
#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    /// The kinds of value that are allowed.
    pub types: Types,
    /// The values of `enum` and `const`. They restrict only the families that occur among them,
    /// so one node can express "any string, or 1, or 2".
    pub values: Vec<Value>,
    /// The constraints on numbers.
    pub number: NumberRules,
    /// The constraints on strings.
    pub string: StringRules,
    /// The constraints on arrays.
    pub array: ArrayRules,
    /// The constraints on objects. They are shared, because each `$ref` that has its own
    /// description copies its target.
    pub object: Rc<ObjectRules>,
    /// The further schemas that apply to the same value.
    pub logic: Logic,
    /// The keywords that constrain nothing, starting with those of the outermost merged schema.
    pub annotations: Vec<Annotation>,
    /// The node where the constraints were written. It identifies the copies of a shared
    /// definition, so that an edit to the definition is reported once.
    pub origin: NodeId,
}

/// A keyword that constrains nothing, such as `description` or `default`.
#[derive(Clone, Debug)]
pub(crate) struct Annotation {
    /// The name of the keyword.
    pub keyword: String,
    /// The value of the keyword.
    pub value: Value,
    /// What the annotation describes, if it was written on one branch of a merged union: the
    /// branch's only value as canonical JSON, or else its type names.
    pub subject: Option<String>,
    /// The node where the annotation was written.
    pub origin: NodeId,
}

/// A lower or upper bound on numbers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Bound {
    /// The value of the bound.
    pub limit: Rational,
    /// Whether `limit` itself is out of range.
    pub is_exclusive: bool,
}

/// An inclusive range of lengths or counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SizeRange {
    /// The smallest size.
    pub min: u64,
    /// The largest size, or `None` if there is no limit.
    pub max: Option<u64>,
}

/// The keywords that constrain numbers.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NumberRules {
    /// The tighter of `minimum` and `exclusiveMinimum`.
    pub minimum: Option<Bound>,
    /// The tighter of `maximum` and `exclusiveMaximum`.
    pub maximum: Option<Bound>,
    /// `multipleOf`, which is positive.
    pub multiple_of: Option<Rational>,
    /// Each `format` that JSON Schema does not define for strings, such as `int32`.
    pub formats: BTreeSet<String>,
}

/// The keywords that constrain strings.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct StringRules {
    /// `minLength` and `maxLength`.
    pub length: SizeRange,
    /// Each `pattern` that must match.
    pub patterns: BTreeSet<String>,
    /// Each `format` that must hold.
    pub formats: BTreeSet<String>,
}

/// The keywords that constrain arrays.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ArrayRules {
    /// `minItems` and `maxItems`.
    pub size: SizeRange,
    /// `uniqueItems`.
    pub has_unique_items: bool,
    /// `prefixItems`: the schemas of the first items, by position.
    pub prefix: Vec<NodeId>,
    /// `items`: the schema of every item after `prefix`.
    pub items: Option<NodeId>,
    /// `contains`, with its counts.
    pub contains: Option<Contains>,
    /// `unevaluatedItems`.
    pub unevaluated: Option<NodeId>,
}

/// A constraint on how many items of an array match a schema.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Contains {
    /// The value of `contains`.
    pub schema: NodeId,
    /// `minContains` and `maxContains`.
    pub count: SizeRange,
}

/// The keywords that constrain objects.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ObjectRules {
    /// `minProperties` and `maxProperties`.
    pub size: SizeRange,
    /// `properties`.
    pub properties: Properties,
    /// `patternProperties`.
    pub patterns: BTreeMap<String, NodeId>,
    /// `additionalProperties`.
    pub additional: Option<NodeId>,
    /// `required`.
    pub required: BTreeSet<String>,
    /// `propertyNames`.
    pub property_names: Option<NodeId>,
    /// `dependentRequired`.
    pub dependent_required: BTreeMap<String, BTreeSet<String>>,
    /// `dependentSchemas`.
    pub dependent_schemas: BTreeMap<String, NodeId>,
    /// `unevaluatedProperties`.
    pub unevaluated: Option<NodeId>,
}

/// The keywords that apply further schemas to the same value.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Logic {
    /// The targets of references, followed by `allOf`.
    pub all_of: Vec<NodeId>,
    /// `anyOf`.
    pub any_of: Vec<NodeId>,
    /// `oneOf`.
    pub one_of: Vec<NodeId>,
    /// `not`.
    pub not: Option<NodeId>,
    /// `if`, `then` and `else`.
    pub conditional: Option<Conditional>,
    /// The text of each reference that is external or does not resolve.
    pub unresolved: BTreeSet<String>,
}

/// An `if` with its two outcomes. An absent outcome is [`NodeId::ANY`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Conditional {
    /// `if`.
    pub condition: NodeId,
    /// `then`.
    pub then: NodeId,
    /// `else`.
    pub otherwise: NodeId,
}

impl Annotation {
    /// Creates an annotation that describes the whole node `origin`.
    pub fn new(keyword: &str, value: &Value, origin: NodeId) -> Self {
        Self {
            keyword: keyword.to_owned(),
            value: value.clone(),
            subject: None,
            origin,
        }
    }
}

impl Bound {
    /// Returns the opposite bound that allows exactly the other numbers: `>= 5` for `< 5`.
    pub fn to_complement(&self) -> Self {
        Self {
            limit: self.limit.clone(),
            is_exclusive: !self.is_exclusive,
        }
    }
}

impl SizeRange {
    /// Returns the range of all sizes from `min` up.
    pub fn at_least(min: u64) -> Self {
        Self { min, max: None }
    }

    /// Narrows this range to the sizes that `other` also allows.
    pub fn intersect(&mut self, other: Self) {
        self.min = self.min.max(other.min);
        self.max = self.max.into_iter().chain(other.max).min();
    }

    /// Whether `size` is above the maximum.
    pub fn is_exceeded_by(self, size: u64) -> bool {
        self.max.is_some_and(|max| size > max)
    }

    /// Whether the range allows no size.
    pub fn is_empty(self) -> bool {
        self.is_exceeded_by(self.min)
    }

    /// Returns the minimum as a `usize`, saturating on overflow.
    pub fn min_len(self) -> usize {
        usize::try_from(self.min).unwrap_or(usize::MAX)
    }
}

impl NumberRules {
    /// Replaces the lower bound if `bound` is tighter.
    pub fn raise_minimum(&mut self, bound: Bound) {
        let is_tighter =
            |old: &Bound| (&bound.limit, bound.is_exclusive) > (&old.limit, old.is_exclusive);
        if self.minimum.as_ref().is_none_or(is_tighter) {
            self.minimum = Some(bound);
        }
    }

    /// Replaces the upper bound if `bound` is tighter.
    pub fn lower_maximum(&mut self, bound: Bound) {
        let is_tighter =
            |old: &Bound| (&bound.limit, !bound.is_exclusive) < (&old.limit, !old.is_exclusive);
        if self.maximum.as_ref().is_none_or(is_tighter) {
            self.maximum = Some(bound);
        }
    }

    /// Requires a multiple of `divisor`, in addition to any existing `multipleOf`.
    pub fn require_multiple(&mut self, divisor: &Rational) {
        let existing = self.multiple_of.as_ref().unwrap_or(divisor);
        self.multiple_of = Some(least_common_multiple(existing, divisor));
    }
}

impl ArrayRules {
    /// Returns the schema that `prefixItems` or `items` gives the item at `index`.
    pub fn get_item_schema(&self, index: usize) -> Option<NodeId> {
        self.prefix.get(index).copied().or(self.items)
    }

    /// Returns the schema of `contains`.
    pub fn get_contains_schema(&self) -> Option<NodeId> {
        self.contains.map(|contains| contains.schema)
    }
}

impl ObjectRules {
    /// Returns the schema of undeclared keys: `additionalProperties`, or else
    /// `unevaluatedProperties`, or else [`NodeId::ANY`].
    pub fn get_extra_key_schema(&self) -> NodeId {
        self.additional.or(self.unevaluated).unwrap_or(NodeId::ANY)
    }

    /// Returns the schema of undeclared keys, unless it is just `true` or `false`.
    pub fn get_typed_extra_key_schema(&self) -> Option<NodeId> {
        Some(self.get_extra_key_schema()).filter(|&id| id != NodeId::NEVER && id != NodeId::ANY)
    }

    /// Whether undeclared keys are forbidden.
    pub fn is_closed(&self) -> bool {
        self.get_extra_key_schema() == NodeId::NEVER
    }

    /// Whether some keys outside `properties` have a schema, which makes the object a map.
    pub fn has_typed_extra_keys(&self) -> bool {
        self.get_typed_extra_key_schema().is_some() || !self.patterns.is_empty()
    }
}

impl Node {
    /// Creates a node whose only constraint is `types`.
    pub fn from_types(types: Types) -> Self {
        Self {
            types,
            ..Self::default()
        }
    }

    /// Creates a node whose only constraint is `allOf`.
    pub fn from_all_of(all_of: Vec<NodeId>, origin: NodeId) -> Self {
        Self {
            logic: Logic {
                all_of,
                ..Logic::default()
            },
            origin,
            ..Self::default()
        }
    }

    /// Returns the effective `default`.
    pub fn find_default(&self) -> Option<&Value> {
        self.find_annotation("default")
    }

    /// Returns the effective `description`, if it is a string.
    pub fn find_description(&self) -> Option<&str> {
        self.find_annotation("description")?.as_str()
    }

    /// Returns the outermost value of `keyword` that describes the whole node.
    pub fn find_annotation(&self, keyword: &str) -> Option<&Value> {
        self.annotations
            .iter()
            .find(|annotation| annotation.keyword == keyword && annotation.subject.is_none())
            .map(|annotation| &annotation.value)
    }

    /// Returns the families that `values` restricts.
    pub fn get_enumerated_families(&self) -> Types {
        self.values.iter().fold(Types::NONE, |families, value| {
            families | Kind::from_value(value).to_family()
        })
    }

    /// Whether anything other than `types`, `values` and `logic` constrains the value.
    pub fn has_typed_rules(&self) -> bool {
        self.number != NumberRules::default()
            || self.string != StringRules::default()
            || self.array != ArrayRules::default()
            || *self.object != ObjectRules::default()
    }

    /// Whether `logic` constrains the value.
    pub fn has_logic(&self) -> bool {
        self.logic != Logic::default()
    }

    /// Whether anything other than `logic` constrains the value.
    pub fn has_local_rules(&self) -> bool {
        self.types != Types::ALL || !self.values.is_empty() || self.has_typed_rules()
    }

    /// Whether nothing other than `types` constrains the value.
    pub fn has_only_types(&self) -> bool {
        self.values.is_empty() && !self.has_typed_rules() && !self.has_logic()
    }

    /// Whether the node has no constraint at all.
    pub fn accepts_anything(&self) -> bool {
        !self.has_local_rules() && !self.has_logic()
    }

    /// Whether the node has `unevaluatedItems` or `unevaluatedProperties`.
    pub fn has_unevaluated(&self) -> bool {
        self.array.unevaluated.is_some() || self.object.unevaluated.is_some()
    }

    /// Whether the node has `anyOf` or `oneOf`.
    pub fn is_union(&self) -> bool {
        self.iter_branches().next().is_some()
    }

    /// Iterates over the branches of `anyOf` and `oneOf`.
    pub fn iter_branches(&self) -> impl Iterator<Item = NodeId> {
        self.logic.any_of.iter().chain(&self.logic.one_of).copied()
    }

    /// Iterates over the node's *parts*: the schemas for the same value that are neither branches
    /// of a union nor negated.
    pub fn iter_parts(&self) -> impl Iterator<Item = NodeId> {
        let conditional = self.logic.conditional.iter().flat_map(|conditional| {
            [
                conditional.condition,
                conditional.then,
                conditional.otherwise,
            ]
        });
        let dependent = self.object.dependent_schemas.values().copied();
        self.logic
            .all_of
            .iter()
            .copied()
            .chain(conditional)
            .chain(dependent)
    }

    /// Iterates over every subschema that applies to the same value as this node.
    pub fn iter_in_place_children(&self) -> impl Iterator<Item = NodeId> {
        self.iter_parts()
            .chain(self.iter_branches())
            .chain(self.logic.not)
    }

    /// Iterates over every direct subschema.
    pub fn iter_children(&self) -> impl Iterator<Item = NodeId> {
        let Self { array, object, .. } = self;
        let listed = array
            .prefix
            .iter()
            .chain(object.properties.values())
            .chain(object.patterns.values());
        let optional = [
            array.items,
            array.get_contains_schema(),
            array.unevaluated,
            object.additional,
            object.property_names,
            object.unevaluated,
        ];
        listed
            .copied()
            .chain(optional.into_iter().flatten())
            .chain(self.iter_in_place_children())
    }
}
