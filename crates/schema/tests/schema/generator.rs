//! Generates random schemas and values. Their vocabulary is small, so that a random value is often
//! valid for a random schema.
//!
//! Each numbered `match` arm is one outcome of a uniform random choice, so the width of its range
//! is its relative frequency.
//!
//! The property tests use them to compare the analysis of schemas with an independent validator.
//! The *spellings* of a schema are equivalent ways to write it, which must get the same hash.

use proptest::{prelude::Rng, test_runner::TestRng};
use serde_json::{Map, Value, json};
use toolkeel_schema::to_canonical_json;

const KEYS: [&str; 4] = ["a", "b", "c", "x1"];
const TYPES: [&str; 7] = [
    "null", "boolean", "integer", "number", "string", "array", "object",
];
const PATTERNS: [&str; 6] = ["^a", "b$", "^[a-c]+$", "[0-9]", "^(?!a).", "^x"];
const STRINGS: [&str; 8] = ["", "a", "b", "ab", "abc", "x1", "1", "cccc"];
const BOUND_KEYWORDS: [&str; 4] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
const SIZE_KEYWORDS: [&str; 6] = [
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
];

/// The number of choices of keywords without subschemas, and of all keywords.
const LEAF_KEYWORD_CHOICES: usize = 12;
/// Choices 0 to 11 are the arms of `generate_leaf_keyword`, and 12 to 27 those of
/// `generate_applicator`.
const ALL_KEYWORD_CHOICES: usize = 28;

/// One schema, as two different schema generators would write it.
pub struct Spellings {
    /// The direct spelling.
    pub plain: Value,
    /// A spelling with other keywords, another order, titles and references.
    pub respelled: Value,
}

/// A source of random schemas and values.
pub struct Generator(pub TestRng);

impl Generator {
    /// Returns a number from 0 up to, but not including, `limit`.
    pub fn pick_below(&mut self, limit: usize) -> usize {
        self.0.next_u32() as usize % limit
    }

    fn pick_from<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.pick_below(options.len())].clone()
    }

    /// Returns from 1 to `max_length` results of `generate`.
    fn generate_list<T>(
        &mut self,
        max_length: usize,
        mut generate: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        (0..=self.pick_below(max_length))
            .map(|_| generate(self))
            .collect()
    }

    /// Returns an array of from 1 to `max_length` different results of `generate`.
    fn generate_set(
        &mut self,
        max_length: usize,
        generate: impl FnMut(&mut Self) -> Value,
    ) -> Value {
        let mut values = self.generate_list(max_length, generate);
        values.sort_by_key(to_canonical_json);
        values.dedup();
        values.into()
    }

    fn generate_key_set(&mut self) -> Value {
        self.generate_set(2, |generator| generator.pick_from(&KEYS).into())
    }

    /// Returns a value with at most `depth` levels of arrays and objects.
    pub fn generate_value(&mut self, depth: usize) -> Value {
        match self.pick_below(if depth == 0 { 5 } else { 9 }) {
            0 => self.pick_from(&[json!(null), json!(true), json!(false)]),
            1 | 2 => self.pick_from(json!([-1, 0, 1, 2, 3, 6, 0.5, 1.5]).as_array().unwrap()),
            3 | 4 => self.pick_from(&STRINGS).into(),
            5 => (0..self.pick_below(4))
                .map(|_| self.generate_value(depth - 1))
                .collect(),
            _ => (0..self.pick_below(4))
                .map(|_| (self.pick_from(&KEYS), self.generate_value(depth - 1)))
                .collect(),
        }
    }

    /// Returns a schema with any keywords in any combination. It may refer to `#/$defs/d`.
    fn generate_schema(&mut self, depth: usize) -> Value {
        // One schema in twelve is a boolean, and two thirds of those are `true`.
        if self.pick_below(12) == 0 {
            return (self.pick_below(3) > 0).into();
        }
        self.generate_list(3, |generator| generator.generate_keywords(depth))
            .into_iter()
            .flatten()
            .collect()
    }

    /// Returns a schema for a member or an item. Only there does a reference never form a loop.
    fn generate_child_schema(&mut self, depth: usize) -> Value {
        if self.pick_below(8) == 0 {
            json!({"$ref": "#/$defs/d"})
        } else {
            self.generate_schema(depth)
        }
    }

    /// Returns one keyword, with its companion if it needs one.
    fn generate_keywords(&mut self, depth: usize) -> Map<String, Value> {
        let choice = self.pick_below(if depth == 0 {
            LEAF_KEYWORD_CHOICES
        } else {
            ALL_KEYWORD_CHOICES
        });
        let keywords = if choice < LEAF_KEYWORD_CHOICES {
            self.generate_leaf_keyword(choice)
        } else {
            self.generate_applicator(choice, depth - 1)
        };
        keywords.as_object().unwrap().clone()
    }

    fn generate_leaf_keyword(&mut self, choice: usize) -> Value {
        match choice {
            0..=2 => {
                let types = self.generate_set(2, |generator| generator.pick_from(&TYPES).into());
                json!({"type": types})
            }
            3 => json!({"enum": self.generate_set(4, |generator| generator.generate_value(1))}),
            4 => json!({"const": self.generate_value(1)}),
            5 => json!({self.pick_from(&BOUND_KEYWORDS): self.pick_from(&[0.0, 1.0, 1.5, 3.0])}),
            6 => json!({"multipleOf": self.pick_from(&[0.5, 1.0, 2.0, 3.0])}),
            7 => json!({self.pick_from(&SIZE_KEYWORDS): self.pick_below(4)}),
            8 => json!({"pattern": self.pick_from(&PATTERNS)}),
            9 => json!({"required": self.generate_key_set()}),
            10 => json!({"uniqueItems": true}),
            _ => json!({"dependentRequired": {self.pick_from(&KEYS): self.generate_key_set()}}),
        }
    }

    /// Returns a keyword whose subschemas have at most `depth` levels.
    fn generate_applicator(&mut self, choice: usize, depth: usize) -> Value {
        match choice {
            12..=14 => {
                let properties = self.generate_list(3, |generator| {
                    (
                        generator.pick_from(&KEYS),
                        generator.generate_child_schema(depth),
                    )
                });
                json!({"properties": Value::from_iter(properties)})
            }
            15 => {
                let pattern = self.pick_from(&PATTERNS);
                json!({"patternProperties": {pattern: self.generate_child_schema(depth)}})
            }
            16 | 17 => {
                let keyword = self.pick_from(&["additionalProperties", "items"]);
                json!({keyword: self.generate_child_schema(depth)})
            }
            18 => {
                let keyword = self.pick_from(&["unevaluatedProperties", "unevaluatedItems"]);
                json!({keyword: self.pick_from(&[json!(false), json!({"type": "string"})])})
            }
            19 => {
                let items =
                    self.generate_list(2, |generator| generator.generate_child_schema(depth));
                json!({"prefixItems": items})
            }
            20 => json!({
                "contains": self.generate_child_schema(depth),
                self.pick_from(&["minContains", "maxContains"]): self.pick_below(3),
            }),
            21..=23 => {
                let keyword = self.pick_from(&["allOf", "anyOf", "oneOf"]);
                let schemas = self.generate_list(3, |generator| generator.generate_schema(depth));
                json!({keyword: schemas})
            }
            24 => json!({self.pick_from(&["not", "propertyNames"]): self.generate_schema(depth)}),
            25 => json!({
                "if": self.generate_schema(depth),
                self.pick_from(&["then", "else"]): self.generate_schema(depth),
            }),
            26 => json!({"dependentSchemas": {self.pick_from(&KEYS): self.generate_schema(depth)}}),
            _ => json!({"additionalProperties": false}),
        }
    }

    /// Returns a self-contained schema, with the definition `d`.
    pub fn generate_document(&mut self) -> Value {
        let mut keywords = self.generate_keywords(2);
        keywords.extend(self.generate_keywords(2));
        keywords.insert("$defs".into(), json!({"d": self.generate_schema(2)}));
        keywords.into()
    }

    /// Returns `document` with one keyword added, replaced or removed in a random subschema.
    pub fn mutate_document(&mut self, document: &Value) -> Value {
        let mut pointers = Vec::new();
        collect_subschema_pointers(document, String::new(), &mut pointers);
        let mut mutated = document.clone();
        let target = mutated
            .pointer_mut(&self.pick_from(&pointers))
            .unwrap()
            .as_object_mut()
            .unwrap();

        let keywords: Vec<_> = target
            .keys()
            .filter(|key| *key != "$defs")
            .cloned()
            .collect();
        if !keywords.is_empty() && self.pick_below(3) > 0 {
            target.remove(&self.pick_from(&keywords));
        }
        if self.pick_below(3) > 0 {
            target.extend(self.generate_keywords(1));
        }
        mutated
    }

    /// Returns two spellings of one schema. The second may refer to new entries of `definitions`.
    fn generate_spellings(
        &mut self,
        depth: usize,
        definitions: &mut Map<String, Value>,
    ) -> Spellings {
        let mut spellings = match self.pick_below(if depth == 0 { 5 } else { 9 }) {
            choice @ 0..5 => build_scalar_spellings(choice),
            5 => {
                let items = self.generate_spellings(depth - 1, definitions);
                let respelled_array = json!({"items": items.respelled, "type": "array"});
                Spellings {
                    plain: json!({"type": ["array", "null"], "items": items.plain}),
                    respelled: json!({"anyOf": [{"type": "null"}, respelled_array]}),
                }
            }
            _ => self.generate_object_spellings(depth, definitions),
        };

        if self.pick_below(3) == 0 {
            let name = format!("d{}", definitions.len());
            let reference = json!({"$ref": format!("#/$defs/{name}")});
            definitions.insert(name, spellings.respelled);
            spellings.respelled = if self.pick_below(2) == 0 {
                reference
            } else {
                json!({"allOf": [reference]})
            };
        }
        spellings
    }

    /// Returns two spellings of one object schema. The second may refer to new entries of
    /// `definitions`.
    pub fn generate_object_spellings(
        &mut self,
        depth: usize,
        definitions: &mut Map<String, Value>,
    ) -> Spellings {
        let property_count = 1 + self.pick_below(KEYS.len());
        let properties: Vec<_> = KEYS[..property_count]
            .iter()
            .map(|&key| (key, self.generate_spellings(depth - 1, definitions)))
            .collect();
        let required = &KEYS[..self.pick_below(property_count + 1)];

        let plain_properties: Value = properties
            .iter()
            .map(|(key, spellings)| (*key, spellings.plain.clone()))
            .collect();
        let mut respelled_properties = Map::new();
        for (key, mut spellings) in properties.into_iter().rev() {
            spellings.respelled["title"] = key.to_uppercase().into();
            respelled_properties.insert(key.to_owned(), spellings.respelled);
        }
        Spellings {
            plain: json!({
                "type": "object",
                "properties": plain_properties,
                "required": required,
                // In a request schema, this keyword does not affect the hash.
                "additionalProperties": false,
            }),
            respelled: json!({
                "title": "SomeModel",
                "required": Vec::from_iter(required.iter().rev()),
                "properties": respelled_properties,
                "type": "object",
            }),
        }
    }
}

fn build_scalar_spellings(choice: usize) -> Spellings {
    match choice {
        0 => Spellings {
            plain: json!({"type": "integer", "minimum": 1}),
            respelled: json!({
                "exclusiveMinimum": 0,
                // Some generators add this bound, 2^53 − 1, to every integer. Normalization removes
                // it.
                "maximum": 9007199254740991_u64,
                "type": "integer",
            }),
        },
        1 => Spellings {
            plain: json!({"const": "a"}),
            respelled: json!({"type": "string", "enum": ["a"]}),
        },
        2 => Spellings {
            plain: json!({"enum": ["a", "b", 3]}),
            respelled: json!({"oneOf": [{"const": 3.0}, {"const": "b"}, {"const": "a"}]}),
        },
        3 => Spellings {
            plain: json!({"type": "string", "minLength": 0, "default": "a"}),
            respelled: json!({"default": "a", "type": ["string"]}),
        },
        _ => Spellings {
            plain: json!({"type": "boolean"}),
            respelled: json!({"type": "boolean", "default": null}),
        },
    }
}

/// Adds `pointer`, the location of `schema`, and the pointer of each subschema that is an object.
fn collect_subschema_pointers(schema: &Value, pointer: String, pointers: &mut Vec<String>) {
    let Some(keywords) = schema.as_object() else {
        return;
    };
    for (keyword, value) in keywords {
        let keyword_pointer = format!("{pointer}/{keyword}");
        match (keyword.as_str(), value) {
            ("const" | "enum" | "dependentRequired", _) => {}
            (
                "properties" | "patternProperties" | "dependentSchemas" | "$defs",
                Value::Object(children),
            ) => {
                for (name, child) in children {
                    collect_subschema_pointers(
                        child,
                        format!("{keyword_pointer}/{name}"),
                        pointers,
                    );
                }
            }
            (_, Value::Array(children)) => {
                for (index, child) in children.iter().enumerate() {
                    collect_subschema_pointers(
                        child,
                        format!("{keyword_pointer}/{index}"),
                        pointers,
                    );
                }
            }
            _ => collect_subschema_pointers(value, keyword_pointer, pointers),
        }
    }
    pointers.push(pointer);
}
