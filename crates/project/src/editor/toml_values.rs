//! Converts values to `toml_edit` items with the layout that toolkeel writes.

use serde_json::Value;
use toml_edit::{Array, Datetime, InlineTable, Item, Table, TableLike};
use toolkeel_contract::{Adapter, Deprecation};

use crate::config::deprecations::list_deprecation_fields;

/// The keys of a deprecation whose values are written as TOML dates.
const DATE_KEYS: [&str; 3] = ["announced", "until", "retired"];

/// Converts `value` to an inline TOML value. TOML has no `null`, so that becomes an empty string.
pub(super) fn to_toml_value(value: &Value) -> toml_edit::Value {
    match value {
        Value::Null => "".into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => integer.into(),
            None => number.as_f64().unwrap_or(0.0).into(),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => Array::from_iter(items.iter().map(to_toml_value)).into(),
        Value::Object(members) => InlineTable::from_iter(
            members
                .iter()
                .map(|(key, member)| (key, to_toml_value(member))),
        )
        .into(),
    }
}

/// Returns an empty table whose header is omitted while it contains only other tables.
pub(super) fn build_implicit_table() -> Item {
    let mut table = Table::new();
    table.set_implicit(true);
    table.into()
}

/// Sets `key` in `table`, and keeps the comment next to the old value.
pub(super) fn set_value(table: &mut dyn TableLike, key: &str, mut value: toml_edit::Value) {
    if let Some(Item::Value(old_value)) = table.get_mut(key) {
        *value.decor_mut() = old_value.decor().clone();
        *old_value = value;
    } else {
        table.insert(key, value.into());
    }
}

/// Returns the table for `adapter`, with one subtable for each tool and one step on each line.
///
/// An adapter translates calls between two versions of a server's tools, as a list of steps for
/// each tool.
pub(super) fn build_adapter_table(adapter: &Adapter) -> Table {
    let json = adapter.to_json();
    let mut tools = build_implicit_table();
    for (name, translation) in json["tools"].as_object().into_iter().flatten() {
        let members = translation.as_object().into_iter().flatten();
        tools[name] =
            Table::from_iter(members.map(|(key, member)| (key, to_multiline_value(member)))).into();
    }

    let mut table = Table::from_iter(["from", "to"].map(|key| (key, to_toml_value(&json[key]))));
    table.insert("tools", tools);
    table
}

/// Converts `value`. If it is an array, each item gets its own line.
fn to_multiline_value(value: &Value) -> toml_edit::Value {
    let mut value = to_toml_value(value);
    if let Some(items) = value.as_array_mut() {
        for item in items.iter_mut() {
            item.decor_mut().set_prefix("\n  ");
        }
        items.set_trailing_comma(true);
        items.set_trailing("\n");
    }
    value
}

/// Returns the table for `deprecation`.
///
/// A deprecation announces the removal of a tool, an argument or an approved catalog.
pub(super) fn build_deprecation_table(deprecation: &Deprecation) -> Table {
    let convert_field = |(key, value): (&'static str, Value)| {
        if DATE_KEYS.contains(&key)
            && let Some(text) = value.as_str()
            && let Ok(date) = text.parse::<Datetime>()
        {
            return (key, date.into());
        }
        (key, to_toml_value(&value))
    };
    Table::from_iter(
        list_deprecation_fields(deprecation)
            .into_iter()
            .map(convert_field),
    )
}
