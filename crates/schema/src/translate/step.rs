//! The kinds of step, and what each does to a value and to a path.
//!
//! A list of steps forms an *adapter*, which translates calls and results between two versions of a
//! tool. A *path* is a JSON Pointer in which `*` is every item of an array or every value of a map.

use serde_json::{Map, Value};

use super::{
    ConversionType,
    path::{Path, WILDCARD},
};
use crate::is_same_value;

/// One transformation of a value. A step has no effect where its path matches nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Moves a member, and creates any objects that the destination needs.
    Move {
        /// The member to remove.
        from: Path,
        /// The destination, which must be within the same array item.
        to: Path,
    },
    /// Copies a member, and creates any objects that the destination needs.
    Copy {
        /// The member to copy.
        from: Path,
        /// The destination, which must be within the same array item.
        to: Path,
    },
    /// Replaces particular values, and leaves all others unchanged.
    Map {
        /// The values to look up.
        path: Path,
        /// Each original value with its replacement. The first match applies.
        values: Vec<(Value, Value)>,
    },
    /// Converts a value to another type, where that loses no information.
    Convert {
        /// The values to convert.
        path: Path,
        /// The type that a value must have to be converted.
        from: ConversionType,
        /// The type of the result.
        to: ConversionType,
    },
    /// Inserts a member if it is absent.
    Default {
        /// The member.
        path: Path,
        /// The value to insert.
        value: Value,
    },
    /// Inserts or overwrites a member.
    Set {
        /// The member.
        path: Path,
        /// The value to write.
        value: Value,
    },
    /// Removes a member.
    Drop {
        /// The member.
        path: Path,
    },
    /// Removes a member if it is `null`.
    OmitNull {
        /// The member.
        path: Path,
    },
}

impl Step {
    /// Returns the path that the step reads, or else the path that it writes.
    pub fn path(&self) -> &Path {
        match self {
            Self::Move { from: path, .. }
            | Self::Copy { from: path, .. }
            | Self::Map { path, .. }
            | Self::Convert { path, .. }
            | Self::Default { path, .. }
            | Self::Set { path, .. }
            | Self::Drop { path }
            | Self::OmitNull { path } => path,
        }
    }

    /// Returns the path that the step writes, or `None` for [`Step::Drop`].
    pub fn destination(&self) -> Option<&Path> {
        match self {
            Self::Move { to, .. } | Self::Copy { to, .. } => Some(to),
            Self::Drop { .. } => None,
            _ => Some(self.path()),
        }
    }

    /// Returns the keys that lead to the *affected values*: the values that the step replaces, or
    /// the objects whose members it changes.
    pub(super) fn get_affected_keys(&self) -> &[String] {
        match self {
            Self::Move { from, to } | Self::Copy { from, to } => {
                &from.keys()[..from.find_common_depth(to).unwrap_or(0)]
            }
            Self::Map { path, .. } | Self::Convert { path, .. } => path.keys(),
            Self::Default { path, .. }
            | Self::Set { path, .. }
            | Self::Drop { path }
            | Self::OmitNull { path } => path.get_parent_keys(),
        }
    }

    /// Applies the step to a whole value.
    pub fn apply(&self, value: &mut Value) {
        self.apply_below(self.get_affected_keys(), value);
    }

    /// Applies the step to part of a value, from which `keys` lead to the affected values.
    pub(super) fn apply_below(&self, keys: &[String], value: &mut Value) {
        let Some((key, remaining_keys)) = keys.split_first() else {
            self.apply_to_affected_value(value);
            return;
        };
        match value {
            Value::Array(items) if key == WILDCARD => {
                for item in items {
                    self.apply_below(remaining_keys, item);
                }
            }
            Value::Object(members) if key == WILDCARD => {
                for member in members.values_mut() {
                    self.apply_below(remaining_keys, member);
                }
            }
            _ => {
                if let Some(member) = value.get_mut(key) {
                    self.apply_below(remaining_keys, member);
                }
            }
        }
    }

    fn apply_to_affected_value(&self, value: &mut Value) {
        match (self, value) {
            (Self::Map { values, .. }, value) => {
                if let Some((_, replacement)) = values
                    .iter()
                    .find(|(original, _)| is_same_value(original, value))
                {
                    *value = replacement.clone();
                }
            }
            (Self::Convert { from, to, .. }, value) => {
                if let Some(converted) = from.convert_value(*to, value) {
                    *value = converted;
                }
            }
            (_, Value::Object(members)) => self.apply_to_members(members),
            _ => {}
        }
    }

    fn apply_to_members(&self, members: &mut Map<String, Value>) {
        let depth = self.get_affected_keys().len();
        // The first `depth` keys lead to `members`, so the remaining keys are relative to it.
        let keys = &self.path().keys()[depth..];
        match self {
            Self::Move { to, .. } => {
                if let Some(moved) = remove_nested(members, keys) {
                    insert_nested(members, &to.keys()[depth..], moved);
                }
            }
            Self::Copy { to, .. } => {
                if let Some(copied) = get_nested(members, keys).cloned() {
                    insert_nested(members, &to.keys()[depth..], copied);
                }
            }
            Self::Default { path, value } => {
                members.entry(path.last()).or_insert_with(|| value.clone());
            }
            Self::Set { value, .. } => insert_nested(members, keys, value.clone()),
            Self::OmitNull { path } => {
                members.retain(|key, value| !value.is_null() || key != path.last());
            }
            Self::Drop { .. } => {
                remove_nested(members, keys);
            }
            Self::Map { .. } | Self::Convert { .. } => {}
        }
    }

    /// Returns the step that undoes this one as far as possible, or `None` if it removes data.
    pub fn inverse(&self) -> Option<Self> {
        Some(match self.clone() {
            Self::Move { from, to } => Self::Move { from: to, to: from },
            Self::Map { path, values } => Self::Map {
                path,
                values: values
                    .into_iter()
                    .map(|(original, replacement)| (replacement, original))
                    .collect(),
            },
            Self::Convert { path, from, to } => Self::Convert {
                path,
                from: to,
                to: from,
            },
            Self::Copy { to: path, .. } | Self::Default { path, .. } | Self::Set { path, .. } => {
                Self::Drop { path }
            }
            Self::Drop { .. } | Self::OmitNull { .. } => return None,
        })
    }

    /// Returns where the value at `path` is after `steps`, or `None` if they drop it.
    pub fn map_path_forward(steps: &[Self], path: &Path) -> Option<Path> {
        let mut path = path.clone();
        for step in steps {
            match step {
                Self::Move { from, to } => path = path.replace_prefix(from, to).unwrap_or(path),
                Self::Drop { path: dropped } if path.is_within(dropped) => return None,
                _ => {}
            }
        }
        Some(path)
    }

    /// Returns where the value at `path` was before `steps`.
    pub fn map_path_backward(steps: &[Self], path: &Path) -> Path {
        let mut path = path.clone();
        for step in steps.iter().rev() {
            if let Self::Move { from, to } | Self::Copy { from, to } = step {
                path = path.replace_prefix(to, from).unwrap_or(path);
            }
        }
        path
    }
}

fn get_nested<'a>(members: &'a Map<String, Value>, keys: &[String]) -> Option<&'a Value> {
    let (first_key, remaining_keys) = keys.split_first()?;
    remaining_keys
        .iter()
        .try_fold(members.get(first_key)?, |parent, key| parent.get(key))
}

fn remove_nested(members: &mut Map<String, Value>, keys: &[String]) -> Option<Value> {
    match keys.split_first()? {
        (key, []) => members.shift_remove(key),
        (key, remaining_keys) => {
            remove_nested(members.get_mut(key)?.as_object_mut()?, remaining_keys)
        }
    }
}

/// Writes `value` at `keys`. Each value on the way that is absent or not an object becomes one.
fn insert_nested(members: &mut Map<String, Value>, keys: &[String], value: Value) {
    match keys.split_first() {
        None => {}
        Some((key, [])) => {
            members.insert(key.clone(), value);
        }
        Some((key, remaining_keys)) => {
            let parent = members.entry(key).or_insert(Value::Null);
            let mut nested_members = match parent.take() {
                Value::Object(nested_members) => nested_members,
                _ => Map::new(),
            };
            insert_nested(&mut nested_members, remaining_keys, value);
            *parent = nested_members.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_move(from: &str, to: &str) -> Step {
        Step::Move {
            from: Path::new(from),
            to: Path::new(to),
        }
    }

    fn apply_step(step: &Step, mut value: Value) -> Value {
        step.apply(&mut value);
        value
    }

    #[test]
    fn move_applies_to_each_item_and_creates_the_destination_object() {
        assert_eq!(
            apply_step(&build_move("/*/id", "/*/key/id"), json!([{"id": 1}, {}])),
            json!([{"key": {"id": 1}}, {}])
        );
    }

    #[test]
    fn default_does_not_overwrite_an_existing_member() {
        let step = Step::Default {
            path: Path::new("/*/limit"),
            value: json!(10),
        };
        assert_eq!(
            apply_step(&step, json!([{"limit": null}, {}])),
            json!([{"limit": null}, {"limit": 10}])
        );
    }

    #[test]
    fn omit_null_removes_only_its_own_null_member() {
        let step = Step::OmitNull {
            path: Path::new("/a"),
        };
        assert_eq!(
            apply_step(&step, json!({"a": null, "b": null})),
            json!({"b": null})
        );
        assert_eq!(apply_step(&step, json!({"a": 0})), json!({"a": 0}));
    }

    #[test]
    fn paths_follow_a_moved_ancestor_in_both_directions() {
        let steps = [build_move("/user", "/account")];
        let old_path = Path::new("/user/id");
        let new_path = Path::new("/account/id");
        assert_eq!(
            Step::map_path_forward(&steps, &old_path).as_ref(),
            Some(&new_path)
        );
        assert_eq!(Step::map_path_backward(&steps, &new_path), old_path);
    }

    #[test]
    fn map_path_forward_returns_none_within_a_dropped_member() {
        let steps = [Step::Drop {
            path: Path::new("/user"),
        }];
        assert_eq!(Step::map_path_forward(&steps, &Path::new("/user/id")), None);
    }
}
