//! Writes the summaries of [`Change::Constraint`](super::Change::Constraint) edits.
//!
//! A *node* is one parsed subschema. Its *normal form* is its constraints as JSON, in which
//! `pattern` and `format` are lists, and the format of a number has the key `numberFormat`.
//!
//! A *summary* is the clause that tells the user what changed, such as "`maximum` was 10, now 5".

use std::collections::BTreeSet;

use serde_json::Value;

use super::{differ::SchemaDiffer, pair::OldNew};
use crate::{
    node::{Node, NodeId},
    to_canonical_json,
    types::Types,
    write::write_normal_form,
};

/// The maximum number of added or removed enum values that a summary lists.
const MAX_LISTED_VALUES: usize = 8;

impl SchemaDiffer<'_> {
    /// Describes each keyword that differs between `nodes`, or returns `None` if none does.
    pub fn summarize_keyword_change(&self, nodes: OldNew<&Node>) -> Option<String> {
        if nodes.old.accepts_anything() && nodes.new.accepts_anything() {
            return None;
        }
        // A subschema is written as its *representative*, an id that all equivalent ones share.
        let write_child = |id| Value::from_iter([("schema", self.solver.get_representative(id).0)]);
        let forms = nodes.map(|node| write_normal_form(node, &write_child));

        let keywords: BTreeSet<_> = forms.old.keys().chain(forms.new.keys()).collect();
        let mut changes = Vec::new();
        for keyword in keywords {
            let values = forms.as_ref().map(|form| form.get(keyword));
            if values.is_changed() {
                changes.push(format_keyword_change(keyword, values));
            }
        }
        (!changes.is_empty()).then(|| changes.join("; "))
    }

    /// Describes the values of a union branch, as a noun phrase.
    pub fn describe_branch(&self, branch: NodeId) -> String {
        let node = &self.solver.graph[branch];
        // A *tag* is a property with only one allowed value, and so identifies a branch best.
        // *Typed rules* are keywords such as `minLength`, which allow only some values of a type.
        if let Some((name, value)) = self.collect_tags(branch).first() {
            format!("an object whose `{name}` is {value}")
        } else if let Some(name) = node
            .object
            .properties
            .keys()
            .chain(&node.object.required)
            .next()
        {
            format!("an object with `{name}`")
        } else if let [only_value] = &node.values[..] {
            to_canonical_json(only_value)
        } else if node.has_typed_rules() {
            format!("one kind of {}", format_types(node.types))
        } else {
            format_types(node.types)
        }
    }
}

/// Describes how the value of `keyword` in the normal form changed. `None` means absent.
fn format_keyword_change(keyword: &str, values: OldNew<Option<&Value>>) -> String {
    let texts = values.map(|value| format_keyword_value(keyword, value?));
    let keyword = if keyword == "numberFormat" {
        "format"
    } else {
        keyword
    };
    match (texts.old, texts.new) {
        (Some(old), Some(new)) => format!("`{keyword}` was {old}, now {new}"),
        (_, Some(new)) if values.old.is_none() => format!("`{keyword}` is now {new}"),
        (Some(old), _) if values.new.is_none() => {
            format!("`{keyword}` was {old}, and has been removed")
        }
        _ if values.old.is_none() => format!("`{keyword}` is new"),
        _ if values.new.is_none() => format!("`{keyword}` was removed"),
        _ => format!("`{keyword}` changed"),
    }
}

/// Returns the value of `keyword` as text, or `None` if it contains subschemas.
fn format_keyword_value(keyword: &str, value: &Value) -> Option<String> {
    match value {
        Value::Array(items) if items.iter().all(Value::is_string) => {
            let quoted: Vec<_> = items
                .iter()
                .filter_map(Value::as_str)
                .map(|text| format!("`{text}`"))
                .collect();
            Some(quoted.join(" and "))
        }
        Value::Array(_) | Value::Object(_) if keyword != "dependentRequired" => None,
        _ => Some(value.to_string()),
    }
}

/// Describes a set of types, such as "string or null".
pub(super) fn format_types(types: Types) -> String {
    match types {
        Types::ALL => "of any type".to_owned(),
        Types::NONE => "not allowed".to_owned(),
        _ => {
            let mut names = types.to_names();
            names.sort_by_key(|&name| name == "null");
            names.join(" or ")
        }
    }
}

/// Describes how a list of enum values changed, or returns `None` if it did not. An empty list
/// means that there is no `enum`.
pub(super) fn summarize_value_change(values: OldNew<&[Value]>) -> Option<String> {
    let texts: OldNew<Vec<_>> = values.map(|values| values.iter().map(to_canonical_json).collect());
    match (
        format_difference(&texts.old, &texts.new),
        format_difference(&texts.new, &texts.old),
    ) {
        (None, None) => None,
        (None, Some(added)) if texts.old.is_empty() => Some(format!("is now limited to {added}")),
        (None, Some(added)) => Some(format!("can now be {added}")),
        (Some(removed), None) if texts.new.is_empty() => {
            Some(format!("is no longer limited to {removed}"))
        }
        (Some(removed), None) => Some(format!("can no longer be {removed}")),
        (Some(removed), Some(added)) => Some(format!(
            "can no longer be {removed}, and can now be {added}"
        )),
    }
}

/// Lists the `texts` that are not in `excluded`, or returns `None` if there are none.
fn format_difference(texts: &[String], excluded: &[String]) -> Option<String> {
    let excluded: BTreeSet<_> = excluded.iter().collect();
    let difference: Vec<_> = texts
        .iter()
        .filter(|text| !excluded.contains(text))
        .map(String::as_str)
        .collect();
    match difference.split_at_checked(MAX_LISTED_VALUES) {
        _ if difference.is_empty() => None,
        Some((listed, omitted)) if !omitted.is_empty() => {
            Some(format!("{} and {} more", listed.join(", "), omitted.len()))
        }
        _ => Some(difference.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn summarize_ranges(old: Range<u32>, new: Range<u32>) -> Option<String> {
        let values: OldNew<Vec<_>> =
            OldNew { old, new }.map(|range| range.map(Value::from).collect());
        summarize_value_change(values.as_ref().map(Vec::as_slice))
    }

    #[test]
    fn value_summary_names_removed_and_added_values() {
        assert_eq!(
            summarize_ranges(0..2, 1..3).unwrap(),
            "can no longer be 0, and can now be 2"
        );
    }

    #[test]
    fn value_summary_lists_at_most_eight_values() {
        assert_eq!(
            summarize_ranges(0..0, 0..10).unwrap(),
            "is now limited to 0, 1, 2, 3, 4, 5, 6, 7 and 2 more"
        );
    }

    #[test]
    fn format_types_lists_null_last() {
        assert_eq!(format_types(Types::NULL | Types::STRING), "string or null");
    }
}
