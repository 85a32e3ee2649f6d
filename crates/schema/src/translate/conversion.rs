//! Lossless conversions between JSON types, for [`Step::Convert`](super::Step::Convert).
//!
//! A *step* is one transformation in an *adapter*, which translates calls and results between two
//! versions of a tool.

use serde_json::Value;

use crate::{number, to_canonical_json};

/// A JSON Schema type that a value can be converted from or to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConversionType {
    /// A string, which converts to and from an integer, a number or a boolean.
    String,
    /// A number without a fractional part.
    Integer,
    /// Any number.
    Number,
    /// `true` or `false`.
    Boolean,
    /// An object, which converts only to and from an array.
    Object,
    /// An array. One with a single item converts to and from that item.
    Array,
}

impl ConversionType {
    /// All types, in the order in which `derive_steps` tries them.
    pub(super) const ALL: [Self; 6] = [
        Self::String,
        Self::Integer,
        Self::Number,
        Self::Boolean,
        Self::Object,
        Self::Array,
    ];

    /// Returns the name of the type in JSON Schema and in adapters.
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::Boolean => "boolean",
            Self::Object => "object",
            Self::Array => "array",
        }
    }

    /// Whether a conversion from this type to `target` is defined.
    pub(super) fn can_convert_to(self, target: Self) -> bool {
        let involves = |candidate| self == candidate || target == candidate;
        let is_text_conversion = involves(Self::String) && !involves(Self::Object);
        self != target && (involves(Self::Array) || is_text_conversion)
    }

    fn matches_value(self, value: &Value) -> bool {
        match self {
            Self::String => value.is_string(),
            Self::Integer => number::is_integer(value),
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::Object => value.is_object(),
            Self::Array => value.is_array(),
        }
    }

    /// Converts `value` from this type to `target`. Returns `None` if the value has another type,
    /// or if the conversion would lose information.
    pub(super) fn convert_value(self, target: Self, value: &Value) -> Option<Value> {
        if !self.matches_value(value) {
            return None;
        }
        let converted = match (value, target) {
            (_, Self::Array) => vec![value.clone()].into(),
            (Value::Array(items), _) => match &items[..] {
                [only_item] => only_item.clone(),
                _ => return None,
            },
            (Value::String(text), Self::Boolean) => text.parse::<bool>().ok()?.into(),
            (Value::String(text), _) => target.parse_number(text)?,
            // The remaining arms convert to a string. An integer is written with all of its digits,
            // where canonical JSON would use an exponent from `1e21` on.
            _ if self == Self::Integer => number::from_json(value)?.to_string().into(),
            _ => to_canonical_json(value).into(),
        };
        target.matches_value(&converted).then_some(converted)
    }

    /// Parses `text` as a number of this type, if converting that back gives the same text. For
    /// example, the postal code `00501` is not the number 501.
    fn parse_number(self, text: &str) -> Option<Value> {
        // The rational parser accepts `1/2` and `1_000`, which JSON does not.
        if text.contains(['/', '_']) {
            return None;
        }
        let parsed = number::to_json(&number::parse(text)?);
        (self.convert_value(Self::String, &parsed)? == text).then_some(parsed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn string_converts_to_an_integer_only_if_the_text_round_trips() {
        let convert =
            |text| ConversionType::String.convert_value(ConversionType::Integer, &json!(text));
        assert_eq!(convert("-501"), Some(json!(-501)));
        for text in ["00501", "1.5", "1e3", "4/2", "1_000", ""] {
            assert_eq!(convert(text), None, "{text}");
        }
    }

    #[test]
    fn array_converts_to_its_item_only_if_it_has_exactly_one() {
        let convert = |value| ConversionType::Array.convert_value(ConversionType::String, &value);
        assert_eq!(convert(json!(["a"])), Some(json!("a")));
        assert_eq!(convert(json!(["a", "b"])), None);
    }
}
