//! Reads and writes a step as a table, such as `{ move = "/ref", to = "/target" }`.
//!
//! Tables are stored in TOML, which has no `null` and only 64-bit numbers. A value that TOML cannot
//! represent is written as JSON text under the key `json` instead.
//!
//! A *step* is one transformation in an *adapter*, which translates calls and results between two
//! versions of a tool.

use serde_json::{Map, Value, json};

use super::{ConversionType, Path, Step};

/// The key that names each kind of step, with the other keys that the kind allows.
const STEP_KINDS: [(&str, &[&str]); 8] = [
    ("move", &["to"]),
    ("copy", &["to"]),
    ("map", &["values", "json"]),
    ("convert", &["from", "to"]),
    ("default", &["value", "json"]),
    ("set", &["value", "json"]),
    ("drop", &[]),
    ("omit_null", &[]),
];

/// A table that has the key of one kind of step, and no key that the kind does not allow.
struct StepTable<'a> {
    kind: &'static str,
    entries: &'a Map<String, Value>,
}

impl<'a> StepTable<'a> {
    fn new(entries: &'a Map<String, Value>) -> Result<Self, String> {
        let Some((kind, allowed_keys)) = STEP_KINDS
            .into_iter()
            .find(|(kind, _)| entries.contains_key(*kind))
        else {
            return Err(
                "a step needs one of `move`, `copy`, `map`, `convert`, `default`, `set`, \
                        `drop` and `omit_null`"
                    .to_owned(),
            );
        };
        if let Some(key) = entries
            .keys()
            .find(|key| *key != kind && !allowed_keys.contains(&key.as_str()))
        {
            return Err(format!("a `{kind}` step has no key `{key}`"));
        }
        Ok(Self { kind, entries })
    }

    fn get_text(&self, key: &str) -> Option<&str> {
        self.entries.get(key)?.as_str()
    }

    fn parse_path(&self, key: &str) -> Result<Path, String> {
        // Only the steps that replace a value can apply to array items themselves.
        let may_end_in_wildcard = matches!(self.kind, "map" | "convert");
        self.get_text(key)
            .filter(|pointer| pointer.starts_with('/'))
            .map(Path::new)
            .filter(|path| may_end_in_wildcard || path.is_property())
            .ok_or_else(|| {
                format!("`{key}` must be a JSON Pointer to a member, such as /filter/status")
            })
    }

    /// Reads the destination of a `move` or `copy` whose source is `from`.
    fn parse_destination(&self, from: &Path) -> Result<Path, String> {
        let to = self.parse_path("to")?;
        // There is no common depth if a path has a `*` below the object that contains both.
        if from.find_common_depth(&to).is_none() {
            return Err(format!(
                "{from} and {to} are not in the same item of a list"
            ));
        }
        if *from == to {
            return Err(format!("`to` must differ from the source path {from}"));
        }
        Ok(to)
    }

    /// Reads a value that is given either under `key`, or as text under `json`.
    fn parse_value(&self, key: &str) -> Result<Value, String> {
        match (self.entries.get(key), self.get_text("json")) {
            (Some(value), None) => Ok(value.clone()),
            (None, Some(text)) => {
                serde_json::from_str(text).map_err(|error| format!("`json` is not valid: {error}"))
            }
            _ => Err(format!(
                "a `{}` step needs either `{key}` or `json`",
                self.kind
            )),
        }
    }

    fn parse_value_pairs(&self) -> Result<Vec<(Value, Value)>, String> {
        match self.parse_value("values")? {
            Value::Object(members) => Ok(members
                .into_iter()
                .map(|(original, replacement)| (original.into(), replacement))
                .collect()),
            pairs => serde_json::from_value(pairs)
                .map_err(|_| "`values` must be a table, or a list of pairs".to_owned()),
        }
    }

    fn parse_conversion(&self, path: Path) -> Result<Step, String> {
        let parse_type = |key| {
            let name = self.get_text(key)?;
            ConversionType::ALL
                .into_iter()
                .find(|candidate| candidate.as_str() == name)
        };
        match (parse_type("from"), parse_type("to")) {
            (Some(from), Some(to)) if from.can_convert_to(to) => {
                Ok(Step::Convert { path, from, to })
            }
            _ => Err(
                "`convert` needs `from` and `to` to be `string` and one of `integer`, \
                      `number` and `boolean`, or `array` and any other type"
                    .to_owned(),
            ),
        }
    }
}

impl Step {
    /// Reads a step from its table.
    ///
    /// # Errors
    /// Returns a message for the user if the table is not a valid step.
    pub fn parse(table: &Map<String, Value>) -> Result<Self, String> {
        let table = StepTable::new(table)?;
        let path = table.parse_path(table.kind)?;
        Ok(match table.kind {
            "move" => Self::Move {
                to: table.parse_destination(&path)?,
                from: path,
            },
            "copy" => Self::Copy {
                to: table.parse_destination(&path)?,
                from: path,
            },
            "map" => Self::Map {
                path,
                values: table.parse_value_pairs()?,
            },
            "convert" => table.parse_conversion(path)?,
            "default" => Self::Default {
                path,
                value: table.parse_value("value")?,
            },
            "set" => Self::Set {
                path,
                value: table.parse_value("value")?,
            },
            "drop" => Self::Drop { path },
            _ => Self::OmitNull { path },
        })
    }

    /// Writes the step as a table, which contains only values that TOML can represent.
    pub fn to_json(&self) -> Value {
        let path = self.path().to_string();
        match self {
            Self::Move { to, .. } => json!({"move": path, "to": to.to_string()}),
            Self::Copy { to, .. } => json!({"copy": path, "to": to.to_string()}),
            Self::Map { values, .. } => {
                add_value(json!({"map": path}), "values", write_value_pairs(values))
            }
            Self::Convert { from, to, .. } => {
                json!({"convert": path, "from": from.as_str(), "to": to.as_str()})
            }
            Self::Default { value, .. } => {
                add_value(json!({"default": path}), "value", value.clone())
            }
            Self::Set { value, .. } => add_value(json!({"set": path}), "value", value.clone()),
            Self::Drop { .. } => json!({"drop": path}),
            Self::OmitNull { .. } => json!({"omit_null": path}),
        }
    }
}

/// Writes an object if every original value is a string, or else a list of pairs.
fn write_value_pairs(pairs: &[(Value, Value)]) -> Value {
    let object: Option<Value> = pairs
        .iter()
        .map(|(original, replacement)| Some((original.as_str()?, replacement.clone())))
        .collect();
    object.unwrap_or_else(|| json!(pairs))
}

/// Adds `value` to `table` under `key`, or as text under `json` if TOML cannot represent it.
fn add_value(mut table: Value, key: &str, value: Value) -> Value {
    if is_toml_compatible(&value) {
        table[key] = value;
    } else {
        table["json"] = value.to_string().into();
    }
    table
}

fn is_toml_compatible(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Number(number) => {
            // A fraction must survive a round trip through `f64`. Any other number that is not an
            // `i64`, such as 2^64 or `1.0`, is written as JSON text.
            let is_exact_fraction = |double: f64| double.fract() != 0.0 && json!(double) == *value;
            number.is_i64() || number.as_f64().is_some_and(is_exact_fraction)
        }
        Value::Array(items) => items.iter().all(is_toml_compatible),
        Value::Object(members) => members.values().all(is_toml_compatible),
        Value::Bool(_) | Value::String(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_step(text: &str) -> Result<Step, String> {
        Step::parse(&serde_json::from_str(text).unwrap())
    }

    #[test]
    fn each_kind_of_step_round_trips_through_its_stored_form() {
        for text in [
            r#"{"move":"/a","to":"/b/c"}"#,
            r#"{"copy":"/*/a","to":"/*/b"}"#,
            r#"{"map":"/a/*","values":{"x":"y"}}"#,
            r#"{"map":"/a","values":[[1,"one"]]}"#,
            r#"{"map":"/a","json":"[[null,0]]"}"#,
            r#"{"convert":"/a","from":"string","to":"integer"}"#,
            r#"{"convert":"/a","from":"number","to":"array"}"#,
            r#"{"convert":"/a","from":"boolean","to":"string"}"#,
            r#"{"convert":"/a","from":"array","to":"object"}"#,
            r#"{"default":"/a","value":1.5}"#,
            // This is 2^64, which exceeds TOML's integers.
            r#"{"set":"/a","json":"18446744073709551616"}"#,
            r#"{"drop":"/a"}"#,
            r#"{"omit_null":"/a"}"#,
        ] {
            assert_eq!(parse_step(text).unwrap().to_json().to_string(), text);
        }
    }

    #[test]
    fn parse_explains_why_a_table_is_invalid() {
        for (text, expected) in [
            (
                r#"{"drop":"/a","to":"/b"}"#,
                "a `drop` step has no key `to`",
            ),
            (
                r#"{"move":"/a","to":"/a"}"#,
                "`to` must differ from the source path /a",
            ),
            (
                r#"{"move":"/*/a","to":"/a"}"#,
                "/*/a and /a are not in the same item of a list",
            ),
            (
                r#"{"set":"/a"}"#,
                "a `set` step needs either `value` or `json`",
            ),
        ] {
            assert_eq!(parse_step(text).unwrap_err(), expected);
        }
    }
}
