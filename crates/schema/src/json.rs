//! Small helpers for JSON values and JSON Pointers (RFC 6901).

use std::slice;

use serde_json::{Map, Value};

/// Escapes an object key for use as one segment of a JSON Pointer.
pub fn escape_pointer(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// Returns the object key that one segment of a JSON Pointer denotes.
pub fn unescape_pointer(segment: &str) -> String {
    segment.replace("~1", "/").replace("~0", "~")
}

/// Returns the items of an array, or any other value as a list of one item.
pub(crate) fn as_list(value: &Value) -> &[Value] {
    value
        .as_array()
        .map_or(slice::from_ref(value), Vec::as_slice)
}

/// Returns the items of an array, or an empty slice for any other value.
pub(crate) fn as_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Iterates over the members of an object. Any other value has none.
pub(crate) fn iter_members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Iterates mutably over the members of an object. Any other value has none.
pub(crate) fn iter_members_mut(value: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    value.as_object_mut().into_iter().flat_map(Map::iter_mut)
}

/// Removes `key` if `value` is an object, and keeps the order of the other members.
pub(crate) fn remove_member(value: &mut Value, key: &str) -> Option<Value> {
    value.as_object_mut()?.shift_remove(key)
}

/// Whether `value` has one of the two JSON types that a schema can have.
pub(crate) fn is_schema(value: &Value) -> bool {
    value.is_object() || value.is_boolean()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_pointer_escapes_tilde_and_slash() {
        assert_eq!(escape_pointer("a/b~1"), "a~1b~01");
    }

    #[test]
    fn unescape_pointer_does_not_unescape_twice() {
        assert_eq!(unescape_pointer("a~1b~01"), "a/b~1");
    }
}
