//! Computes the side effect of a call from the state that a probe reports before and after it.
//!
//! A *probe* is a user-defined read-only tool call or command that returns a server's state as
//! JSON.
//!
//! A replay computes the effect of the same call on two releases of a server, and compares the two
//! effects.

use std::collections::HashMap;

use serde_json::{Map, Number, Value, json};
use toolkeel_schema::{is_same_value, to_canonical_json, words::split_words};

/// The last words of the keys that identify a row.
const IDENTIFIER_SUFFIXES: [&str; 3] = ["id", "key", "name"];

/// Returns the change from `old_state` to `new_state`, or `None` if nothing changed.
///
/// The effect is relative, so that two servers need not start from the same state: a number gives
/// its delta, and a list gives its added, removed or changed items. `background_noise` is the
/// effect that was measured without any call, and is excluded.
pub fn compute_effect(
    old_state: &Value,
    new_state: &Value,
    background_noise: &Value,
) -> Option<Value> {
    if is_same_value(old_state, new_state) {
        return None;
    }

    match (old_state, new_state) {
        (Value::Object(old_members), Value::Object(new_members)) => {
            let removed_keys = old_members
                .keys()
                .filter(|key| !new_members.contains_key(*key));
            let mut changes = Map::new();
            for key in new_members.keys().chain(removed_keys) {
                if let Some(change) =
                    compute_effect(&old_state[key], &new_state[key], &background_noise[key])
                {
                    changes.insert(key.clone(), change);
                }
            }
            (!changes.is_empty()).then(|| changes.into())
        }
        (Value::Array(old_items), Value::Array(new_items)) => {
            compute_list_effect(old_items, new_items, background_noise)
        }
        // This value also changes without a call, so its change cannot be attributed to the call.
        _ if !background_noise.is_null() => None,
        (Value::Number(old), Value::Number(new)) => format_delta(old, new).map(Value::from),
        (_, Value::Null) => Some("(gone)".into()),
        _ => Some(new_state.clone()),
    }
}

/// Treats equally many removed and added items as updates of the same rows.
fn compute_list_effect(
    old_items: &[Value],
    new_items: &[Value],
    background_noise: &Value,
) -> Option<Value> {
    let removed = subtract_items(old_items, new_items);
    let added = subtract_items(new_items, old_items);

    if removed.len() == added.len() {
        let row_noise = background_noise["changed"].get(0).unwrap_or(&Value::Null);
        let mut changed = Vec::new();
        for (old_row, new_row) in removed.iter().zip(&added) {
            if let Some(change) = compute_effect(old_row, new_row, row_noise) {
                changed.push(add_row_identifiers(change, new_row));
            }
        }
        return (!changed.is_empty()).then(|| json!({"changed": changed}));
    }

    let mut effect = Map::new();
    for (key, items) in [("added", added), ("removed", removed)] {
        if !items.is_empty() {
            effect.insert(key.to_owned(), json!(items));
        }
    }
    Some(effect.into())
}

/// Formats `new - old` with its sign, and with at most six decimals.
fn format_delta(old: &Number, new: &Number) -> Option<String> {
    if let (Some(old), Some(new)) = (old.as_i64(), new.as_i64()) {
        return Some(format!("{:+}", i128::from(new) - i128::from(old)));
    }
    let delta = format!("{:+.6}", new.as_f64()? - old.as_f64()?);
    Some(delta.trim_end_matches('0').trim_end_matches('.').to_owned())
}

/// Copies the fields that identify `row` into `change`, because the same change to another row is
/// a different effect.
fn add_row_identifiers(mut change: Value, row: &Value) -> Value {
    let is_identifier = |key: &str| {
        split_words(key)
            .last()
            .is_some_and(|word| IDENTIFIER_SUFFIXES.contains(&word.as_str()))
    };
    if let (Value::Object(change), Value::Object(row)) = (&mut change, row) {
        for (key, value) in row.iter().filter(|(key, _)| is_identifier(key)) {
            change.entry(key).or_insert_with(|| value.clone());
        }
    }
    change
}

/// Returns the multiset difference of `items` and `excluded`, in the order of `items`.
fn subtract_items<'a>(items: &'a [Value], excluded: &[Value]) -> Vec<&'a Value> {
    let mut excluded_counts: HashMap<_, usize> = HashMap::new();
    for item in excluded {
        *excluded_counts.entry(to_canonical_json(item)).or_default() += 1;
    }

    let mut remaining = Vec::new();
    for item in items {
        match excluded_counts.get_mut(&to_canonical_json(item)) {
            Some(count) if *count > 0 => *count -= 1,
            _ => remaining.push(item),
        }
    }
    remaining
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_without_noise(old_state: Value, new_state: Value) -> Option<Value> {
        compute_effect(&old_state, &new_state, &Value::Null)
    }

    #[test]
    fn reordered_list_has_no_effect() {
        assert_eq!(compute_without_noise(json!([1, 2]), json!([2, 1])), None);
    }

    #[test]
    fn changed_number_gives_its_delta() {
        assert_eq!(
            compute_without_noise(json!(10), json!(7)),
            Some(json!("-3"))
        );
        assert_eq!(
            compute_without_noise(json!(1.25), json!(1.75)),
            Some(json!("+0.5"))
        );
    }

    #[test]
    fn removed_field_gives_a_marker() {
        assert_eq!(
            compute_without_noise(json!({"owner": "ada"}), json!({})),
            Some(json!({"owner": "(gone)"}))
        );
    }

    #[test]
    fn duplicated_item_counts_as_added() {
        assert_eq!(
            compute_without_noise(json!([1]), json!([1, 1])),
            Some(json!({"added": [1]}))
        );
    }

    #[test]
    fn changed_row_includes_its_identifier() {
        let build_rows = |is_open| json!([{"ticket_id": 7, "open": is_open, "title": "a"}]);
        assert_eq!(
            compute_without_noise(build_rows(true), build_rows(false)),
            Some(json!({"changed": [{"open": false, "ticket_id": 7}]}))
        );
    }

    #[test]
    fn background_noise_is_excluded() {
        let old_state = json!({"uptime": 1, "orders": 1});
        let new_state = json!({"uptime": 5, "orders": 2});
        assert_eq!(
            compute_effect(&old_state, &new_state, &json!({"uptime": "+1"})),
            Some(json!({"orders": "+1"}))
        );
    }
}
