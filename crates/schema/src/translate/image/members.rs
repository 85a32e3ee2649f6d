//! Rewrites an object's schema for a step that adds, removes or relocates one of its members. The
//! member's schemas are taken from the source path, adjusted, and inserted at the destination.
//!
//! A *step* is one transformation of a JSON value, such as moving a member. The rewritten schema
//! must accept every value that the step can produce, so a constraint that the step could violate
//! is removed.
//!
//! The *branches* of a schema are the subschemas in its `allOf`, `anyOf` and `oneOf`.
//! `with_inlined` inlines a schema's `$ref` before it runs a closure on the schema. Setting
//! `has_overwritten` makes the rewrite fail, because the step would overwrite a declared value.
//!
//! `remove_unsafe_constraints` removes the keywords that a value may violate once its members
//! change, such as `if` and `minProperties`, and weakens `oneOf` to `anyOf`.

use serde_json::{Value, json};

use super::{
    rewriter::{
        SchemaRewriter, iter_combined_schemas, list_child_schemas, remove_unsafe_constraints,
    },
    values::build_any_of,
};
use crate::{
    SchemaMode,
    json::{as_items, as_list, iter_members_mut, remove_member},
    translate::Step,
    validator::Validator,
};

/// The declaration of a property that has been taken out of its object.
#[derive(Default)]
struct Member {
    /// The value satisfies at least one of these schemas.
    schemas: Vec<Value>,
    /// Whether the value is always present.
    is_required: bool,
}

impl SchemaRewriter<'_> {
    /// Applies the step to the schema of an object that it affects.
    pub(super) fn change_members(&mut self, schema: &mut Value) {
        let step = self.step;
        if matches!(step, Step::Default { .. } | Step::Set { .. }) && !declares_members(schema) {
            return;
        }

        // The *affected keys* lead from the root to this object, so the remaining keys are relative
        // to it.
        let depth = step.get_affected_keys().len();
        let source_keys = &step.path().keys()[depth..];
        // `Copy` takes from a clone, so the source stays declared. `Default` writes `value` if the
        // member is absent, and `Set` always does. The last arm handles `Move` and `Drop`.
        let member = match step {
            Step::Copy { .. } => self.take_member(&mut schema.clone(), source_keys),
            Step::Default { value, .. } => {
                let existing = self.take_member(schema, source_keys);
                self.build_filled_member(existing.schemas, value)
            }
            Step::Set { value, .. } => {
                self.take_member(schema, source_keys);
                self.build_filled_member(Vec::new(), value)
            }
            Step::OmitNull { .. } => {
                let mut schemas = self.take_member(schema, source_keys).schemas;
                for member_schema in &mut schemas {
                    self.exclude_null(member_schema);
                }
                Member {
                    schemas,
                    is_required: false,
                }
            }
            _ => self.take_member(schema, source_keys),
        };

        if let Some(destination) = step.destination()
            && (member.is_required || !member.schemas.is_empty())
        {
            self.insert_member(schema, &destination.keys()[depth..], &member);
        }
    }

    /// Returns a required member that satisfies one of `schemas`, or equals `value`.
    fn build_filled_member(&mut self, mut schemas: Vec<Value>, value: &Value) -> Member {
        // The member is now always present, so its default never applies.
        for schema in &mut schemas {
            self.with_inlined(schema, |_, schema| remove_member(schema, "default"));
        }
        let is_valid = |schema| {
            let validator =
                Validator::new_lenient(&self.to_standalone_schema(schema), SchemaMode::Standard);
            validator.is_valid(value) == Some(true)
        };
        if !schemas.iter().any(is_valid) {
            schemas.push(json!({"enum": [value]}));
        }
        Member {
            schemas,
            is_required: true,
        }
    }

    /// Removes `null` from the `type`, `enum` and `anyOf` of `schema`, wherever that leaves them
    /// with another entry.
    fn exclude_null(&mut self, schema: &mut Value) {
        self.with_inlined(schema, |rewriter, schema| {
            remove_unsafe_constraints(schema);
            for branch in iter_combined_schemas(schema) {
                rewriter.exclude_null(branch);
            }
            for (keyword, value) in iter_members_mut(schema) {
                let means_null = |entry: &Value| match keyword.as_str() {
                    "type" => entry == "null",
                    "enum" => entry.is_null(),
                    "anyOf" => entry["type"] == "null",
                    _ => false,
                };
                if let Value::Array(entries) = value
                    && !entries.iter().all(means_null)
                {
                    entries.retain(|entry| !means_null(entry));
                }
            }
        });
    }

    /// Removes the property at `keys` from `schema`, but not from the schema's own branches.
    fn take_member(&mut self, schema: &mut Value, keys: &[String]) -> Member {
        let Some((key, remaining_keys)) = keys.split_first() else {
            return Member::default();
        };
        let is_required = is_property_required(schema, key);
        if !remaining_keys.is_empty() {
            let Some(nested_schema) = list_child_schemas(schema, key).pop() else {
                return Member::default();
            };
            let mut member = self.take_nested_member(nested_schema, remaining_keys);
            member.is_required &= is_required;
            return member;
        }

        if is_required {
            set_property_required(schema, key, false);
        }
        let property = schema
            .get_mut("properties")
            .and_then(|properties| remove_member(properties, key));
        Member {
            schemas: Vec::from_iter(property),
            is_required,
        }
    }

    /// Removes the property at `keys` from the schema of a nested object, and from its branches.
    fn take_nested_member(&mut self, schema: &mut Value, keys: &[String]) -> Member {
        self.with_inlined(schema, |rewriter, schema| {
            remove_unsafe_constraints(schema);
            // These keywords hold whole objects, which may contain the member that is removed.
            for keyword in ["enum", "const", "default"] {
                remove_member(schema, keyword);
            }

            let mut member = rewriter.take_member(schema, keys);
            // `required` guarantees nothing if the value may be of another type, such as `null`.
            member.is_required &= schema["type"] == "object";
            for branch in iter_combined_schemas(schema) {
                member
                    .schemas
                    .extend(rewriter.take_nested_member(branch, keys).schemas);
            }
            member
        })
    }

    /// Declares `member` at `keys` of `schema`, with any objects that lead to it.
    fn insert_member(&mut self, schema: &mut Value, keys: &[String], member: &Member) {
        let Some((key, remaining_keys)) = keys.split_first() else {
            return;
        };
        let was_required = is_property_required(schema, key);
        if !schema["properties"].is_object() {
            schema["properties"] = json!({});
        }

        let properties = &mut schema["properties"];
        if !remaining_keys.is_empty() {
            let nested_schema = &mut properties[key];
            if nested_schema.is_null() {
                *nested_schema = json!({"type": "object"});
            }
            self.insert_nested_member(nested_schema, remaining_keys, member, was_required);
        } else if !member.schemas.is_empty() {
            self.has_overwritten |= !properties[key].is_null();
            properties[key] = build_any_of(member.schemas.clone());
        } else if let Value::Object(properties) = properties {
            // `member` has no schema to declare. A `null` entry is not a valid schema.
            properties.retain(|_, property| !property.is_null());
        }

        if member.is_required {
            set_property_required(schema, key, true);
        }
    }

    /// Declares `member` in the schema of a nested object, and in its branches. Unless that object
    /// `is_always_present`, the step may create it with no other members.
    fn insert_nested_member(
        &mut self,
        schema: &mut Value,
        keys: &[String],
        member: &Member,
        is_always_present: bool,
    ) {
        self.with_inlined(schema, |rewriter, schema| {
            remove_unsafe_constraints(schema);
            // These keywords list whole objects, which do not have the new member.
            remove_member(schema, "enum");
            remove_member(schema, "const");
            if !is_always_present || schema["type"] != "object" {
                remove_member(schema, "required");
            }
            for branch in iter_combined_schemas(schema) {
                rewriter.insert_nested_member(branch, keys, member, false);
            }

            if !allows_objects(schema) {
                // The step replaces a value of any other type with an object.
                rewriter.has_overwritten |= schema["type"] != "null";
            } else if declares_members(schema) {
                rewriter.insert_member(schema, keys, member);
            }
        });
    }
}

fn allows_objects(schema: &Value) -> bool {
    schema
        .get("type")
        .is_none_or(|types| as_list(types).iter().any(|name| name == "object"))
}

/// Whether a new member belongs in `schema` itself, instead of only in its branches.
fn declares_members(schema: &mut Value) -> bool {
    let has_branches = iter_combined_schemas(schema).next().is_some();
    schema.get("properties").is_some() || (!has_branches && allows_objects(schema))
}

fn is_property_required(schema: &Value, key: &str) -> bool {
    as_items(&schema["required"]).iter().any(|name| name == key)
}

fn set_property_required(schema: &mut Value, key: &str, is_required: bool) {
    let mut names = as_items(&schema["required"]).to_vec();
    names.retain(|name| name != key);
    if is_required {
        names.push(key.into());
    }
    schema["required"] = names.into();
}
