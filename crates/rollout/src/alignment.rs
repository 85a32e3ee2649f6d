//! Pairs the items of two lists that may differ in order and in noise, so that the comparison of
//! results compares each row with the same row of the other list.
//!
//! *Noise* is data that differs between any two runs of a call, such as a request id. A field is
//! *stable* if both lists have the same multiset of values in it, so that it can serve as a join
//! key.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;
use toolkeel_schema::{escape_pointer, to_canonical_json};

/// For each item of one list, the index of its counterpart in another list, if it has one.
pub(crate) type Alignment = Vec<Option<usize>>;

/// Pairs each item of `left` with an item of `right`.
///
/// Items are matched by their stable fields, or by their whole value if no field is stable. Items
/// that remain unmatched, and items with equal keys, are paired in order.
pub(crate) fn align_lists(left: &[Value], right: &[Value]) -> Alignment {
    if left.len() == right.len() && (left.len() < 2 || left == right) {
        return (0..left.len()).map(Some).collect();
    }

    let stable_fields = find_stable_fields(left, right);
    let mut indices_by_key: HashMap<_, VecDeque<_>> = HashMap::new();
    for (index, item) in right.iter().enumerate() {
        let key = build_item_key(item, &stable_fields);
        indices_by_key.entry(key).or_default().push_back(index);
    }

    let matches: Alignment = left
        .iter()
        .map(|item| {
            indices_by_key
                .get_mut(&build_item_key(item, &stable_fields))?
                .pop_front()
        })
        .collect();

    let mut unmatched_indices: Vec<_> = indices_by_key.into_values().flatten().collect();
    unmatched_indices.sort_unstable();
    let mut unmatched_indices = unmatched_indices.into_iter();
    matches
        .into_iter()
        .map(|index| index.or_else(|| unmatched_indices.next()))
        .collect()
}

/// Returns the JSON Pointers to the fields, of records or tuples, that have the same values in both
/// lists, in any order.
fn find_stable_fields(left: &[Value], right: &[Value]) -> Vec<String> {
    let mut fields: Vec<_> = match left.first() {
        Some(Value::Object(members)) => members
            .keys()
            .map(|key| format!("/{}", escape_pointer(key)))
            .collect(),
        Some(Value::Array(items)) => (0..items.len()).map(|index| format!("/{index}")).collect(),
        _ => Vec::new(),
    };
    fields
        .retain(|field| collect_sorted_column(left, field) == collect_sorted_column(right, field));
    fields
}

fn collect_sorted_column(items: &[Value], field: &str) -> Vec<Option<String>> {
    let mut column: Vec<_> = items
        .iter()
        .map(|item| item.pointer(field).map(to_canonical_json))
        .collect();
    column.sort_unstable();
    column
}

fn build_item_key(item: &Value, stable_fields: &[String]) -> String {
    if stable_fields.is_empty() {
        return to_canonical_json(item);
    }
    let values = stable_fields
        .iter()
        .map(|field| item.pointer(field).cloned());
    to_canonical_json(&values.collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn records_are_paired_by_stable_fields_despite_noise() {
        let left = [json!({"id": 1, "took": 5}), json!({"id": 2, "took": 6})];
        let right = [json!({"id": 2, "took": 8}), json!({"id": 1, "took": 9})];
        assert_eq!(align_lists(&left, &right), [Some(1), Some(0)]);
    }

    #[test]
    fn unmatched_items_are_paired_in_order() {
        let left = [json!("a"), json!("b"), json!("c")];
        let right = [json!("x"), json!("y"), json!("a")];
        assert_eq!(align_lists(&left, &right), [Some(2), Some(0), Some(1)]);
    }

    #[test]
    fn surplus_item_has_no_counterpart() {
        assert_eq!(
            align_lists(&[json!(1), json!(2)], &[json!(2)]),
            [None, Some(0)]
        );
    }
}
