//! Generates valid and invalid arguments from a tool's input schema, so that a replay works without
//! any written or recorded case.
//!
//! A *replay* sends the same test calls to two releases of a server, and compares the results. A
//! *fixture* is the scenario that one such call covers. A *dry-run switch* is a boolean argument,
//! such as `dry_run`, that tells a tool to have no effect.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Map, Value, json};
use toolkeel_schema::{
    LenientValidator, SchemaMode, generate_sample,
    translate::{Path, find_default_at, generate_example, list_values_at},
    words::split_words,
};

use crate::is_dry_run_switch;

/// The limit on the properties that are varied, because each attempt validates a whole call.
const MAX_VARIED_PROPERTIES: usize = 100;
const MAX_ENUM_VALUES_PER_PROPERTY: usize = 8;
const MAX_EXAMPLE_VALUES: usize = 10_000;
/// Keys that only hold a result's rows, and do not say what the rows are.
const CONTAINER_KEYS: [&str; 4] = ["rows", "items", "data", "results"];

type Arguments = Map<String, Value>;

/// The scenario that a test call covers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fixture {
    /// The arguments are valid.
    Valid,
    /// Only the required arguments are present.
    OmittedOptionals,
    /// A dry-run switch is set.
    DryRun,
    /// A required argument is missing.
    MissingRequired,
    /// An argument that the schema does not declare is present.
    UnexpectedProperty,
    /// An argument has the wrong type.
    WrongType,
    /// The call is made with expired credentials.
    ExpiredPermission,
    /// The connection is closed during the call.
    #[serde(rename = "connection-cut")]
    Disconnect,
}

impl Fixture {
    /// Returns the name that text reports show.
    pub fn name(self) -> &'static str {
        match self {
            Self::Valid => "valid input",
            Self::OmittedOptionals => "omitted optionals",
            Self::DryRun => "dry run",
            Self::MissingRequired => "missing argument",
            Self::UnexpectedProperty => "unexpected property",
            Self::WrongType => "wrong type",
            Self::ExpiredPermission => "expired permission",
            Self::Disconnect => "connection cut",
        }
    }
}

/// Values that a server has returned, by normalized key. They make better arguments than invented
/// values, because an id that exists exercises more of the server.
#[derive(Default)]
pub struct ExampleValues(HashMap<String, Value>);

impl ExampleValues {
    /// Records the first string or number for each key in `value`. `source_name` is the name of the
    /// tool or of the field that `value` comes from.
    pub fn collect_values(&mut self, source_name: &str, value: &Value) {
        match value {
            Value::Array(items) => {
                if let Some(item) = items.first() {
                    self.collect_values(source_name, item);
                }
            }
            Value::Object(members) => {
                for (key, member) in members {
                    // The `id` in the result of `list_tickets` is also an example of `ticket_id`.
                    if key == "id" && !member.is_object() {
                        for word in split_words(source_name) {
                            self.collect_values(&format!("{word} id"), member);
                        }
                    }
                    let is_container = CONTAINER_KEYS.contains(&key.as_str());
                    self.collect_values(if is_container { source_name } else { key }, member);
                }
            }
            Value::String(_) | Value::Number(_) if self.0.len() < MAX_EXAMPLE_VALUES => {
                self.0
                    .entry(normalize_key(source_name))
                    .or_insert_with(|| value.clone());
            }
            _ => {}
        }
    }

    /// Adds the values of `fallback` for the keys that have none.
    pub fn with_fallback(mut self, fallback: &Self) -> Self {
        for (key, value) in &fallback.0 {
            self.0.entry(key.clone()).or_insert_with(|| value.clone());
        }
        self
    }

    /// Generates the arguments of valid and invalid calls. Returns none if no value that matches
    /// `schema` can be found.
    pub fn generate_fixtures(&self, schema: &Value) -> Vec<(Fixture, Arguments)> {
        let Some(Value::Object(sample)) =
            generate_sample(&with_object_type(schema), SchemaMode::Request)
        else {
            return Vec::new();
        };
        let properties = schema["properties"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys);
        let generator = FixtureGenerator {
            examples: self,
            schema,
            validator: LenientValidator::new(schema, SchemaMode::Request),
            property_names: properties.take(MAX_VARIED_PROPERTIES).collect(),
        };

        let minimal = generator.build_minimal_arguments(sample);
        let mut fixtures = generator.build_valid_fixtures(&minimal);
        fixtures.extend(generator.build_invalid_fixtures(&minimal));
        fixtures
    }

    /// Looks up the normalized `key`. `ticket` falls back to `ticket id`, and `ticket id` to `id`.
    fn find_example(&self, key: &str) -> Option<&Value> {
        let example = self.0.get(key).or_else(|| self.0.get(&format!("{key} id")));
        if example.is_none() && key.ends_with(" id") {
            self.0.get("id")
        } else {
            example
        }
    }

    /// Lists values to try for the property `name`, starting with the most realistic.
    fn propose_values(&self, schema: &Value, name: &str) -> Vec<Value> {
        let path = Path::default().child(name);
        let key = normalize_key(name);
        let schema_examples = schema["properties"][name]["examples"]
            .as_array()
            .into_iter()
            .flatten();
        let mut proposals: Vec<_> = schema_examples
            .chain(find_default_at(schema, &path))
            .chain(self.find_example(&key))
            .filter(|value| !value.is_null())
            .cloned()
            .collect();

        // Zero would hide differences: it is the same before and after tax, and as a limit it
        // returns no rows.
        proposals.extend(match key.split(' ').next_back() {
            Some("id" | "number" | "page") => vec![json!(1), json!("1")],
            Some("offset" | "skip" | "cursor") => vec![json!(0)],
            _ => vec![json!(100), json!(10), json!(3), json!(1)],
        });

        let non_null = json!({"not": {"type": "null"}});
        if let Some(mut smallest_call) =
            generate_example(schema, SchemaMode::Request, &path, non_null)
        {
            proposals.push(smallest_call[name].take());
        }
        proposals
    }
}

/// Builds the fixtures of one input schema.
struct FixtureGenerator<'a> {
    examples: &'a ExampleValues,
    schema: &'a Value,
    validator: LenientValidator,
    property_names: Vec<&'a String>,
}

impl FixtureGenerator<'_> {
    fn is_valid(&self, arguments: &Arguments) -> bool {
        self.validator.validate(&arguments.clone().into()).is_ok()
    }

    /// Sets `name` to the first proposed value that keeps `arguments` valid, if there is one.
    fn set_best_value(&self, arguments: &mut Arguments, name: &str) {
        for value in self.examples.propose_values(self.schema, name) {
            let attempt = with_argument(arguments, name, value);
            if self.is_valid(&attempt) {
                *arguments = attempt;
                return;
            }
        }
    }

    /// Replaces the values of the smallest valid call by more realistic ones.
    fn build_minimal_arguments(&self, sample: Arguments) -> Arguments {
        let mut arguments = sample.clone();
        for name in sample.keys().take(MAX_VARIED_PROPERTIES) {
            self.set_best_value(&mut arguments, name);
        }
        arguments
    }

    /// Builds a call with all arguments, the minimal call, and a call for each other enum value.
    fn build_valid_fixtures(&self, minimal: &Arguments) -> Vec<(Fixture, Arguments)> {
        let mut complete = minimal.clone();
        for &name in &self.property_names {
            // A dry-run switch is omitted here, because it gets a fixture of its own below.
            if !minimal.contains_key(name) && !is_dry_run_switch(name) {
                self.set_best_value(&mut complete, name);
            }
        }

        let mut fixtures = vec![
            (Fixture::Valid, complete.clone()),
            (Fixture::OmittedOptionals, minimal.clone()),
        ];
        for &name in &self.property_names {
            let is_switch = is_dry_run_switch(name);
            let is_worth_calling = |value: &Value| {
                // A generated call never turns a dry run off, because that could have a real
                // effect.
                let disables_dry_run = is_switch && *value == false;
                !value.is_null() && complete.get(name) != Some(value) && !disables_dry_run
            };
            let values =
                // These are the property's values if it has a finite set, such as an enum or a
                // boolean.
                list_values_at(self.schema, &Path::default().child(name)).unwrap_or_default();
            for value in values
                .into_iter()
                .filter(is_worth_calling)
                .take(MAX_ENUM_VALUES_PER_PROPERTY)
            {
                let fixture = if is_switch && value == true {
                    Fixture::DryRun
                } else {
                    Fixture::Valid
                };
                let arguments = with_argument(minimal, name, value);
                if self.is_valid(&arguments) {
                    fixtures.push((fixture, arguments));
                }
            }
        }
        fixtures.dedup_by(|(_, arguments), (_, previous)| arguments == previous);
        fixtures
    }

    /// Builds at most one call for each kind of invalid input.
    fn build_invalid_fixtures(&self, minimal: &Arguments) -> Vec<(Fixture, Arguments)> {
        let mut fixtures = Vec::new();

        let mut incomplete_calls = minimal.keys().map(|name| {
            let mut arguments = minimal.clone();
            arguments.shift_remove(name);
            arguments
        });
        if let Some(arguments) = incomplete_calls.find(|arguments| !self.is_valid(arguments)) {
            fixtures.push((Fixture::MissingRequired, arguments));
        }

        fixtures.push((
            Fixture::UnexpectedProperty,
            with_argument(minimal, "toolkeel_unexpected", true.into()),
        ));

        let mut mistyped_calls = self
            .property_names
            .iter()
            .map(|name| with_argument(minimal, name, json!({"wrong": ["type"]})));
        if let Some(arguments) = mistyped_calls.find(|arguments| !self.is_valid(arguments)) {
            fixtures.push((Fixture::WrongType, arguments));
        }
        fixtures
    }
}

/// Converts a name to singular words in lower case: `ticketIds` becomes `ticket id`.
fn normalize_key(name: &str) -> String {
    let words = split_words(name);
    let singular_words: Vec<_> = words.iter().map(|word| word.trim_suffix('s')).collect();
    singular_words.join(" ")
}

fn with_argument(arguments: &Arguments, name: &str, value: Value) -> Arguments {
    let mut arguments = arguments.clone();
    arguments.insert(name.to_owned(), value);
    arguments
}

fn with_object_type(schema: &Value) -> Value {
    let mut schema = if schema.is_object() {
        schema.clone()
    } else {
        json!({})
    };
    schema["type"] = "object".into();
    schema
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fixture_keeps_its_public_names() {
        for (fixture, name) in [
            (Fixture::Valid, "valid"),
            (Fixture::OmittedOptionals, "omitted-optionals"),
            (Fixture::DryRun, "dry-run"),
            (Fixture::MissingRequired, "missing-required"),
            (Fixture::UnexpectedProperty, "unexpected-property"),
            (Fixture::WrongType, "wrong-type"),
            (Fixture::ExpiredPermission, "expired-permission"),
            (Fixture::Disconnect, "connection-cut"),
        ] {
            assert_eq!(json!(fixture), name);
        }
    }

    #[test]
    fn schema_gives_one_fixture_of_each_kind() {
        let schema = json!({
            "properties": {
                "page": {"type": "integer"},
                // Of the proposed values 100, 10, 3 and 1, the first valid one is 10.
                "limit": {"type": "integer", "maximum": 50},
                "dry_run": {"type": "boolean"},
            },
            "required": ["page"],
        });
        assert_eq!(
            json!(ExampleValues::default().generate_fixtures(&schema)),
            json!([
                ["valid", {"page": 1, "limit": 10}],
                ["omitted-optionals", {"page": 1}],
                ["dry-run", {"page": 1, "dry_run": true}],
                ["missing-required", {}],
                ["unexpected-property", {"page": 1, "toolkeel_unexpected": true}],
                ["wrong-type", {"page": {"wrong": ["type"]}}],
            ])
        );
    }

    #[test]
    fn id_from_an_earlier_result_is_used_as_an_argument() {
        let mut examples = ExampleValues::default();
        examples.collect_values("list_users", &json!([{"id": "U-1"}]));
        examples.collect_values("list_tickets", &json!({"rows": [{"id": "T-7"}]}));
        // `ticketId` normalizes to `ticket id`, the key under which `list_tickets` recorded its
        // `id`.
        let schema = json!({"properties": {"ticketId": {"type": "string"}}});
        assert_eq!(examples.generate_fixtures(&schema)[0].1["ticketId"], "T-7");
    }

    #[test]
    fn unsatisfiable_schema_gives_no_fixtures() {
        let schema = json!({"properties": {"id": false}, "required": ["id"]});
        assert!(
            ExampleValues::default()
                .generate_fixtures(&schema)
                .is_empty()
        );
    }
}
