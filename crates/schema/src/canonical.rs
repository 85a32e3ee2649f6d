//! Canonical JSON text, which digests are computed from, and equality of JSON values.
//!
//! The text is that of RFC 8785, with one exception: an integer that a double would round keeps all
//! of its digits, so that two different integers never have the same digest. A *digest* is the
//! SHA-256 hash of this text.

use serde_json::{Map, Number, Value};

use crate::number::{self, MAX_SAFE_INTEGER};

/// The initial capacity of the output buffer, in bytes.
const INITIAL_CAPACITY: usize = 128;

/// Serializes `value` as canonical JSON.
pub fn to_canonical_json(value: &Value) -> String {
    let mut text = String::with_capacity(INITIAL_CAPACITY);
    write_value(value, &mut text);
    text
}

/// Compares with JSON Schema's equality: key order is ignored, and `1` equals `1.0`.
pub fn is_same_value(left: &Value, right: &Value) -> bool {
    if left == right {
        return true;
    }
    if left.is_string() || right.is_string() {
        return false;
    }
    to_canonical_json(left) == to_canonical_json(right)
}

/// Gives the same result as `==`, but is much faster for objects with keys in the same order.
pub fn is_equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .zip(right)
                    .all(|(left, right)| is_equal(left, right))
        }
        (Value::Object(left), Value::Object(right)) => are_members_equal(left, right),
        _ => left == right,
    }
}

/// Compares members by position, and looks a key up only where the two orders differ.
fn are_members_equal(left: &Map<String, Value>, right: &Map<String, Value>) -> bool {
    if left.len() != right.len() {
        return false;
    }
    left.iter()
        .zip(right)
        .all(|((key, left_value), (right_key, right_value))| {
            let counterpart = if key == right_key {
                Some(right_value)
            } else {
                right.get(key)
            };
            counterpart.is_some_and(|counterpart| is_equal(left_value, counterpart))
        })
}

fn write_value(value: &Value, output: &mut String) {
    match value {
        Value::Null => output.push_str("null"),
        Value::Bool(flag) => output.push_str(if *flag { "true" } else { "false" }),
        Value::Number(number) => write_number(number, output),
        Value::String(text) => write_string(text, output),
        Value::Array(items) => write_array(items, output),
        Value::Object(members) => write_object(members, output),
    }
}

fn write_array(items: &[Value], output: &mut String) {
    output.push('[');
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            output.push(',');
        }
        write_value(item, output);
    }
    output.push(']');
}

fn write_object(members: &Map<String, Value>, output: &mut String) {
    // RFC 8785 sorts keys by UTF-16 code unit, not by code point.
    let mut members: Vec<_> = members.iter().collect();
    members.sort_unstable_by(|(left, _), (right, _)| left.encode_utf16().cmp(right.encode_utf16()));

    output.push('{');
    for (index, (key, member)) in members.into_iter().enumerate() {
        if index > 0 {
            output.push(',');
        }
        write_string(key, output);
        output.push(':');
        write_value(member, output);
    }
    output.push('}');
}

fn write_string(text: &str, output: &mut String) {
    let needs_escaping = text
        .bytes()
        .any(|byte| byte < b' ' || byte == b'"' || byte == b'\\');
    if needs_escaping {
        // serde_json escapes exactly the characters that RFC 8785 does, in the same way.
        output.push_str(&Value::from(text).to_string());
    } else {
        output.extend(["\"", text, "\""]);
    }
}

fn write_number(number: &Number, output: &mut String) {
    let mut buffer = ryu_js::Buffer::new();
    let double = number.as_f64();
    let shortest_text = double.map(|double| buffer.format_finite(double));

    // The exact digits are written only for an integer whose shortest text as a double denotes a
    // different number. `number::parse` returns an exact rational.
    let may_be_rounded = double.is_none_or(|double| double.abs() >= MAX_SAFE_INTEGER as f64);
    if may_be_rounded
        && let Some(exact) = number::parse(number.as_str())
        && exact.is_integer()
        && shortest_text.and_then(number::parse).as_ref() != Some(&exact)
    {
        output.push_str(&exact.to_string());
    } else {
        output.push_str(shortest_text.unwrap_or(number.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn canonicalize(json: &str) -> String {
        to_canonical_json(&serde_json::from_str(json).unwrap())
    }

    #[test]
    fn canonical_numbers_use_the_ecmascript_format() {
        assert_eq!(
            canonicalize("[1.0, -0, 2.50, 1E30, 3e-7, 1e2]"),
            "[1,0,2.5,1e+30,3e-7,100]"
        );
    }

    #[test]
    fn canonical_integers_keep_digits_that_a_double_would_round() {
        assert_eq!(
            // 9007199254740993 is 2^53 + 1, and 18446744073709551617 is 2^64 + 1.
            canonicalize("[9007199254740993, 9007199254740993.0, -18446744073709551617]"),
            "[9007199254740993,9007199254740993,-18446744073709551617]"
        );
        assert_eq!(canonicalize("1000000000000000000000"), canonicalize("1e21"));
    }

    #[test]
    fn canonical_objects_sort_keys_by_utf16_and_escape_control_characters() {
        assert_eq!(
            canonicalize(r#"{"\uff21": 1, "\ud83d\ude00": 2, "a": "\u001f\n\/é"}"#),
            "{\"a\":\"\\u001f\\n/é\",\"😀\":2,\"Ａ\":1}"
        );
    }

    #[test]
    fn is_same_value_compares_numbers_by_value() {
        assert!(is_same_value(&json!([1]), &json!([1.0])));
        assert!(!is_same_value(&json!(1), &json!("1")));
    }

    #[test]
    fn is_equal_ignores_key_order() {
        assert!(is_equal(&json!({"a": 1, "b": 2}), &json!({"b": 2, "a": 1})));
        assert!(!is_equal(
            &json!({"a": 1, "b": 2}),
            &json!({"b": 1, "a": 2})
        ));
    }
}
