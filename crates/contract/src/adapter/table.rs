//! Converts an adapter from and to the JSON form of its table in the project's files.
//!
//! An *adapter* translates calls between two approved catalogs, whose digests are `from` and `to`.
//! Its *table* is a TOML table, which the caller converts from and to a JSON object.
//!
//! A *step* is one edit of a JSON value, such as `{"move": "/id", "to": "/key"}`. A tool's
//! `arguments` steps turn an old call into a new one, and its `results` steps turn a new result
//! into an old one.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use toolkeel_schema::{Digest, translate::Step};

use super::{Adapter, Translation};

impl Adapter {
    /// Parses an adapter's table.
    ///
    /// # Errors
    ///
    /// Returns a message for the user that names the first invalid key or step.
    pub fn parse(table: &Value) -> Result<Self, String> {
        check_keys(table, &["from", "to", "tools"])?;
        let tool_tables = match &table["tools"] {
            Value::Object(tables) => Some(tables),
            Value::Null => None,
            _ => return Err("`tools` must be a table".to_owned()),
        };
        let from = parse_digest(table, "from")?;
        let to = parse_digest(table, "to")?;

        let mut tools = BTreeMap::new();
        for (name, tool_table) in tool_tables.into_iter().flatten() {
            let translation =
                Translation::parse(tool_table).map_err(|message| format!("`{name}`: {message}"))?;
            tools.insert(name.clone(), translation);
        }
        Ok(Self {
            from,
            to,
            tools,
            location: None,
        })
    }

    /// Returns the table that [`Self::parse`] reads.
    pub fn to_json(&self) -> Value {
        let tools: Value = self
            .tools
            .iter()
            .map(|(name, translation)| (name, translation.to_json()))
            .collect();
        json!({"from": Value::from(self.from), "to": Value::from(self.to), "tools": tools})
    }
}

impl Translation {
    fn parse(table: &Value) -> Result<Self, String> {
        let table = check_keys(table, &["rename", "arguments", "results"])?;
        let rename = match table.get("rename") {
            Some(Value::String(name)) => Some(name.clone()),
            Some(_) => return Err("`rename` must be a tool's name".to_owned()),
            None => None,
        };
        Ok(Self {
            rename,
            argument_steps: parse_steps(table, "arguments")?,
            result_steps: parse_steps(table, "results")?,
        })
    }

    fn to_json(&self) -> Value {
        let mut table = Map::new();
        if let Some(name) = &self.rename {
            table.insert("rename".to_owned(), name.as_str().into());
        }
        for (key, steps) in [
            ("arguments", &self.argument_steps),
            ("results", &self.result_steps),
        ] {
            if !steps.is_empty() {
                table.insert(key.to_owned(), steps.iter().map(Step::to_json).collect());
            }
        }
        table.into()
    }
}

fn parse_digest(table: &Value, key: &str) -> Result<Digest, String> {
    let text = table[key].as_str().unwrap_or("");
    text.parse()
        .map_err(|error| format!("`{key}` is not valid: {error}"))
}

/// Parses the optional list of steps under `key`.
fn parse_steps(table: &Map<String, Value>, key: &str) -> Result<Vec<Step>, String> {
    let items = match table.get(key) {
        Some(Value::Array(items)) => items,
        Some(_) => return Err(format!("`{key}` must be a list of steps")),
        None => return Ok(Vec::new()),
    };

    let mut steps = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let step = match item {
            Value::Object(step_table) => Step::parse(step_table),
            _ => Err("expected a table".to_owned()),
        };
        steps.push(step.map_err(|message| format!("step {} of `{key}`: {message}", index + 1))?);
    }
    Ok(steps)
}

/// Returns the members of `table`, if it is an object that has only `allowed_keys`.
fn check_keys<'a>(
    table: &'a Value,
    allowed_keys: &[&str],
) -> Result<&'a Map<String, Value>, String> {
    let members = table.as_object().ok_or("expected a table")?;
    if let Some(key) = members
        .keys()
        .find(|key| !allowed_keys.contains(&key.as_str()))
    {
        return Err(format!(
            "unknown key `{key}`; the keys here are `{}`",
            allowed_keys.join("`, `")
        ));
    }
    Ok(members)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_table(tool_table: &Value) -> Value {
        let digest = format!("sha256:{}", "0".repeat(64));
        json!({"from": digest, "to": digest, "tools": {"get": tool_table}})
    }

    #[test]
    fn to_json_reproduces_the_parsed_table() {
        let table = build_table(&json!({
            "rename": "fetch",
            "arguments": [{"move": "/id", "to": "/key"}],
            "results": [{"drop": "/extra"}],
        }));
        assert_eq!(
            Adapter::parse(&table).unwrap().to_json().to_string(),
            table.to_string()
        );
    }

    #[test]
    fn parse_error_names_the_tool_and_the_step() {
        let table = build_table(&json!({"results": [{"drop": "/extra"}, 1]}));
        assert_eq!(
            Adapter::parse(&table).unwrap_err(),
            "`get`: step 2 of `results`: expected a table"
        );
    }

    #[test]
    fn parse_rejects_an_unknown_key() {
        let error = Adapter::parse(&build_table(&json!({"argument": []}))).unwrap_err();
        assert!(
            error.starts_with("`get`: unknown key `argument`"),
            "{error}"
        );
    }
}
