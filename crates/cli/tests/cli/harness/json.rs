//! Accessors for JSON values. Each one panics if the value has another type than expected.

use serde_json::Value;

/// Returns `object` with `key` set to `value`.
pub fn with_field(mut object: Value, key: &str, value: impl Into<Value>) -> Value {
    object[key] = value.into();
    object
}

/// Returns the elements of `value`, which must be an array.
#[track_caller]
pub fn get_array(value: &Value) -> &[Value] {
    let Some(elements) = value.as_array() else {
        panic!("expected an array, got {value}")
    };
    elements
}

/// Returns the text of `value`, which must be a string.
#[track_caller]
pub fn get_string(value: &Value) -> &str {
    let Some(text) = value.as_str() else {
        panic!("expected a string, got {value}")
    };
    text
}

/// Returns the string field `key` of each object in the array `objects`.
#[track_caller]
pub fn collect_strings(objects: &Value, key: &str) -> Vec<String> {
    get_array(objects)
        .iter()
        .map(|object| get_string(&object[key]).to_owned())
        .collect()
}

/// Sums the `calls` field over `rows`, which is an array from the output of `toolkeel log`.
#[track_caller]
pub fn sum_calls(rows: &Value) -> u64 {
    get_array(rows)
        .iter()
        .map(|row| row["calls"].as_u64().unwrap())
        .sum()
}
