//! JSON Pointers with wildcards, which say what part of a value a step applies to.
//!
//! A *step* is one transformation of a JSON value, such as moving a member.

use std::fmt;

use serde_json::Value;

use crate::{escape_pointer, unescape_pointer};

/// The key that stands for every item of an array, or every value of a map.
pub(super) const WILDCARD: &str = "*";

/// A JSON Pointer into a value, in which `*` is every item of an array or every value of a map.
/// The default path is the whole value.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path(Vec<String>);

impl Path {
    /// Parses `pointer`. Any text before its first `/` is ignored.
    pub fn new(pointer: &str) -> Self {
        Self(pointer.split('/').skip(1).map(unescape_pointer).collect())
    }

    /// Returns the unescaped keys, outermost first.
    pub fn keys(&self) -> &[String] {
        &self.0
    }

    /// Returns the last key, or the empty string for the whole value.
    pub fn last(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }

    /// Returns this path with `key` appended.
    pub fn child(&self, key: &str) -> Self {
        Self([&self.0[..], &[key.to_owned()]].concat())
    }

    /// Returns this path without its last key. The whole value is its own parent.
    pub fn parent(&self) -> Self {
        Self(self.get_parent_keys().to_vec())
    }

    /// Whether this path equals `other`, or leads into the value at `other`.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }

    /// Returns every part of `value` that this path matches.
    pub fn find_values<'a>(&self, value: &'a Value) -> Vec<&'a Value> {
        let mut matches = vec![value];
        for key in &self.0 {
            let mut children = Vec::new();
            for parent in matches {
                match parent {
                    Value::Array(items) if key == WILDCARD => children.extend(items),
                    Value::Object(members) if key == WILDCARD => children.extend(members.values()),
                    _ => children.extend(parent.get(key)),
                }
            }
            matches = children;
        }
        matches
    }

    /// Returns all keys except the last.
    pub(super) fn get_parent_keys(&self) -> &[String] {
        &self.0[..self.0.len().saturating_sub(1)]
    }

    /// Whether the path ends in a property name, and so is neither the root nor a wildcard.
    pub(super) fn is_property(&self) -> bool {
        self.0.last().is_some_and(|key| key != WILDCARD)
    }

    /// Returns the number of keys that lead to the innermost object which contains both paths.
    /// Returns `None` if either path has a wildcard below that object, since its values then have
    /// no one-to-one correspondence with those of the other.
    pub(super) fn find_common_depth(&self, other: &Self) -> Option<usize> {
        let key_pairs = self.get_parent_keys().iter().zip(other.get_parent_keys());
        let depth = key_pairs.take_while(|(left, right)| left == right).count();
        let mut remaining_keys = self.0[depth..].iter().chain(&other.0[depth..]);
        remaining_keys.all(|key| key != WILDCARD).then_some(depth)
    }

    /// Replaces the prefix `from` with `to`, or returns `None` if the path is not within `from`.
    pub(super) fn replace_prefix(&self, from: &Self, to: &Self) -> Option<Self> {
        let suffix = self.0.strip_prefix(&from.0[..])?;
        Some(Self([&to.0[..], suffix].concat()))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for key in &self.0 {
            write!(f, "/{}", escape_pointer(key))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn path_unescapes_keys_and_displays_as_the_same_pointer() {
        let path = Path::new("/a~1b/*");
        assert_eq!(path.keys(), ["a/b", "*"]);
        assert_eq!(path.to_string(), "/a~1b/*");
    }

    #[test]
    fn find_values_expands_wildcards_over_arrays_and_maps() {
        let value = json!({"a": [{"id": 1}, {}], "b": [{"id": 2}]});
        assert_eq!(
            Path::new("/*/*/id").find_values(&value),
            [&json!(1), &json!(2)]
        );
    }

    #[test]
    fn common_depth_exists_only_within_one_array_item() {
        let path = Path::new("/rows/*/id");
        assert_eq!(
            path.find_common_depth(&Path::new("/rows/*/key/id")),
            Some(2)
        );
        assert_eq!(path.find_common_depth(&Path::new("/id")), None);
    }
}
