//! The kinds of JSON value, and sets of them.
//!
//! JSON Schema's types overlap, since every `integer` is a `number`. A *kind* is a type without
//! overlap: numbers are split into integers and fractions. A *family* is a group of kinds that
//! share their keywords. Integers and fractions form one, and each other kind is its own family.

use std::ops::{BitAnd, BitOr, Sub};

use serde_json::Value;

use crate::number;

/// The kind of a JSON value. Every value has exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// A string.
    String,
    /// A number without a fractional part, such as `1` or `1.0`.
    Integer,
    /// Any other number.
    Fraction,
    /// `true` or `false`.
    Boolean,
    /// An object.
    Object,
    /// An array.
    Array,
    /// `null`.
    Null,
}

impl Kind {
    /// All kinds in the order in which the solver tries them when it generates a value, most
    /// readable first.
    pub const ALL: [Self; 7] = [
        Self::String,
        Self::Integer,
        Self::Fraction,
        Self::Boolean,
        Self::Object,
        Self::Array,
        Self::Null,
    ];

    /// Returns the kind of `value`.
    pub fn from_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(_) if number::is_integer(value) => Self::Integer,
            Value::Number(_) => Self::Fraction,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }

    /// Returns the kinds that share their keywords with this one, including itself.
    pub fn to_family(self) -> Types {
        match self {
            Self::Integer | Self::Fraction => Types::NUMBER,
            _ => Types::from_kind(self),
        }
    }
}

/// A set of kinds, as a bit mask. The default is the set of all kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Types(u8);

impl Types {
    /// The empty set.
    pub const NONE: Self = Self(0);
    /// The set of all kinds.
    pub const ALL: Self = Self((1 << Kind::ALL.len()) - 1);
    /// The type `array`.
    pub const ARRAY: Self = Self::from_kind(Kind::Array);
    /// The type `boolean`.
    const BOOLEAN: Self = Self::from_kind(Kind::Boolean);
    /// The type `integer`.
    pub const INTEGER: Self = Self::from_kind(Kind::Integer);
    /// The type `null`.
    pub const NULL: Self = Self::from_kind(Kind::Null);
    /// The type `number`: integers and fractions.
    pub const NUMBER: Self = Self(Self::INTEGER.0 | Self::from_kind(Kind::Fraction).0);
    /// The type `object`.
    pub const OBJECT: Self = Self::from_kind(Kind::Object);
    /// The type `string`.
    pub const STRING: Self = Self::from_kind(Kind::String);

    /// JSON Schema's type names. The hashes of schemas depend on their alphabetical order.
    const BY_NAME: [(&str, Self); 7] = [
        ("array", Self::ARRAY),
        ("boolean", Self::BOOLEAN),
        ("integer", Self::INTEGER),
        ("null", Self::NULL),
        ("number", Self::NUMBER),
        ("object", Self::OBJECT),
        ("string", Self::STRING),
    ];

    /// Returns the set that contains only `kind`.
    pub const fn from_kind(kind: Kind) -> Self {
        Self(1 << kind as u8)
    }

    /// Returns the kinds of the JSON Schema type `name`, or `None` if there is no such type.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::BY_NAME
            .iter()
            .find(|(type_name, _)| *type_name == name)
            .map(|(_, types)| *types)
    }

    /// Returns the type names in alphabetical order. `integer` is omitted if `number` implies it.
    pub fn to_names(self) -> Vec<&'static str> {
        let is_implied = |types| types == Self::INTEGER && self.contains(Kind::Fraction);
        Self::BY_NAME
            .into_iter()
            .filter(|&(_, types)| self & types == types && !is_implied(types))
            .map(|(name, _)| name)
            .collect()
    }

    /// Whether `kind` is in the set.
    pub fn contains(self, kind: Kind) -> bool {
        self.intersects(Self::from_kind(kind))
    }

    /// Whether the two sets have a kind in common.
    pub fn intersects(self, other: Self) -> bool {
        self & other != Self::NONE
    }

    /// Extends the set to whole families.
    pub fn to_families(self) -> Self {
        if self.intersects(Self::NUMBER) {
            self | Self::NUMBER
        } else {
            self
        }
    }
}

impl Default for Types {
    fn default() -> Self {
        Self::ALL
    }
}

impl BitOr for Types {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Types {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Types {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn kind_of_a_number_depends_on_its_value_not_its_spelling() {
        assert_eq!(Kind::from_value(&json!(1.0)), Kind::Integer);
        assert_eq!(Kind::from_value(&json!(1.5)), Kind::Fraction);
    }

    #[test]
    fn to_names_omits_integer_when_number_is_present() {
        assert_eq!(
            Types::ALL.to_names(),
            ["array", "boolean", "null", "number", "object", "string"]
        );
        assert_eq!(
            (Types::STRING | Types::INTEGER).to_names(),
            ["integer", "string"]
        );
    }
}
