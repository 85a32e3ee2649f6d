//! Decides which findings need a security review, and in which category.
//!
//! An argument is *sensitive* if it requests a secret, a destination or an identity.
//!
//! A *finding* is one reported change. An *identity* selects on whose behalf a call runs, such as a
//! tenant, and a *destination* selects where data is sent, such as a URL. Both are inferred by
//! heuristics. The *budget* of the searches is `MAX_VISITED_SUBSCHEMAS`.
//!
//! `ChangeClass::Patch` means that only the wording changed. A *facet* is the group of keywords
//! that an edit affects: `Limit` includes bounds and counts, and `Variant` is a branch of `anyOf`
//! or `oneOf`. In a path, `*` is any array item or map key.

use std::{
    cell::{Cell, OnceCell},
    ptr,
};

use foldhash::{HashMap, HashSet};
use serde_json::Value;
use toolkeel_schema::{Change, Facet, SchemaMode, raw::RawSchema};

use super::names::{classify_argument, is_identity_name, is_limit_name, list_stated_limits};
use crate::{
    ChangeClass, Finding, RuleCategory, Section, SecurityCategory,
    tool::{build_prompt_schema, get_input_schema},
};

/// The number of subschemas that the searches for all edits of one schema may visit in total. Many
/// edits can share one large definition.
const MAX_VISITED_SUBSCHEMAS: usize = 200_000;

/// If more than this many subschemas apply to an old argument, all of the new argument's subschemas
/// count as changed, without being compared.
const MAX_COMPARED_SUBSCHEMAS: usize = 64;

/// The categories of sensitive arguments, in order of priority.
const SENSITIVE_CATEGORIES: [SecurityCategory; 3] = [
    SecurityCategory::Secret,
    SecurityCategory::Destination,
    SecurityCategory::Identity,
];

/// Classifies an added entry. Only a secret counts, because it is normal for a new tool to take
/// ids and URLs.
pub(super) fn classify_new_entry(section: Section, entry: &Value) -> Option<SecurityCategory> {
    let prompt_schema = (section == Section::Prompts).then(|| build_prompt_schema(entry));
    let schema = prompt_schema
        .as_ref()
        .unwrap_or_else(|| get_input_schema(entry));
    SecurityIndex::new(schema).find_first_category("", &[SecurityCategory::Secret])
}

/// Classifies a change between schemas that cannot be compared. No edit can be located, so any
/// sensitive argument may have changed.
pub(super) fn classify_unparsable_schemas(
    old: &Value,
    new: &Value,
    mode: SchemaMode,
) -> Option<SecurityCategory> {
    if mode != SchemaMode::Request {
        return None;
    }
    [old, new].into_iter().find_map(|schema| {
        SecurityIndex::new(schema).find_first_category("", &SENSITIVE_CATEGORIES)
    })
}

/// Classifies a changed description or title, because many limits are stated only in text.
pub(super) fn classify_text_change(finding: &Finding) -> Option<SecurityCategory> {
    let (old_text, new_text) = get_texts(finding)?;
    let old_limits = list_stated_limits(old_text);
    let changes_limit = finding.class() > ChangeClass::Patch
        && !old_limits.is_empty()
        && old_limits != list_stated_limits(new_text);
    changes_limit.then_some(SecurityCategory::Limit)
}

/// Returns the old and the new value of `finding`, if both are strings.
fn get_texts(finding: &Finding) -> Option<(&str, &str)> {
    Some((
        finding.old_value.as_ref()?.as_str()?,
        finding.new_value.as_ref()?.as_str()?,
    ))
}

/// Classifies the edits between two schemas.
pub(super) struct SecurityClassifier<'a> {
    old: SecurityIndex<'a>,
    new: SecurityIndex<'a>,
    mode: SchemaMode,
}

/// The edited argument or result field in one version of the schema.
struct EditedProperty<'a> {
    path: &'a str,
    /// The subschemas that apply to it.
    subschemas: Vec<&'a Value>,
}

impl EditedProperty<'_> {
    /// Returns the category if the property itself is sensitive. An item takes its list's name.
    fn find_security_category(&self) -> Option<SecurityCategory> {
        let name = self
            .path
            .rsplit('/')
            .find(|&segment| segment != "*")
            .unwrap_or("");
        classify_argument(name, &self.subschemas)
    }

    fn find_max_items(&self) -> Option<&Value> {
        self.subschemas
            .iter()
            .find_map(|schema| schema.get("maxItems"))
    }
}

impl<'a> SecurityClassifier<'a> {
    /// Creates a classifier for two input schemas or two output schemas.
    pub fn new(old_schema: &'a Value, new_schema: &'a Value, mode: SchemaMode) -> Self {
        Self {
            old: SecurityIndex::new(old_schema),
            new: SecurityIndex::new(new_schema),
            mode,
        }
    }

    /// Classifies `change`, which `finding` reports. `new_path` is its path in the new schema.
    pub fn classify_edit(
        &self,
        change: &Change,
        finding: &Finding,
        new_path: &str,
    ) -> Option<SecurityCategory> {
        if finding.class() == ChangeClass::Patch {
            return None;
        }
        let old_path = finding.path.as_str();
        let old = EditedProperty {
            path: old_path,
            subschemas: self.old.schema.find_at_path(old_path),
        };
        let new = EditedProperty {
            path: new_path,
            subschemas: self.new.schema.find_at_path(new_path),
        };

        // Callers send nothing through a result, so only a change to its `maxItems` is flagged.
        if self.mode == SchemaMode::Response {
            let changes_row_limit = matches!(
                change,
                Change::Constraint {
                    facet: Facet::Limit,
                    ..
                }
            ) && old.find_max_items() != new.find_max_items();
            return changes_row_limit.then_some(SecurityCategory::Limit);
        }

        if let Some(category) = self.find_sensitivity_change(change, &old, &new) {
            return Some(category);
        }
        let list_segments = || old_path.split('/').chain(new_path.split('/'));
        if list_segments().any(is_identity_name) {
            return Some(SecurityCategory::Identity);
        }
        if can_change_limit(change, finding) && list_segments().any(is_limit_name) {
            return Some(SecurityCategory::Limit);
        }

        // An edit to a shared definition is reported for only one of the arguments that use it,
        // so the other arguments must be considered here.
        if !matches!(change, Change::Constraint { .. } | Change::Default { .. }) {
            return None;
        }
        let changed_subschemas = new.subschemas.iter().copied().filter(|subschema| {
            old.subschemas.len() > MAX_COMPARED_SUBSCHEMAS || !old.subschemas.contains(subschema)
        });
        self.new.classify_shared_definitions(changed_subschemas)
    }

    /// Returns the category of a sensitive argument that `change` introduces or removes.
    fn find_sensitivity_change(
        &self,
        change: &Change,
        old: &EditedProperty<'_>,
        new: &EditedProperty<'_>,
    ) -> Option<SecurityCategory> {
        let find_new_category = || {
            new.find_security_category()
                .filter(|&category| Some(category) != old.find_security_category())
        };
        match change {
            Change::PropertyAdded { .. } => new.find_security_category().or_else(|| {
                self.new
                    .find_first_category(new.path, &SENSITIVE_CATEGORIES)
            }),
            // Removing a secret or a destination exposes nothing, but removing an identity can
            // change whose data a call accesses. `Collapsed` removes all of an object's properties.
            Change::PropertyRemoved | Change::Collapsed { .. } => self
                .old
                .find_first_category(old.path, &[SecurityCategory::Identity]),
            // These edits can replace a whole subschema, and so add or remove nested properties.
            // `MapRestricted` turns an object with arbitrary keys into one with declared
            // properties.
            Change::Constraint {
                facet: Facet::Type | Facet::Variant,
                ..
            }
            | Change::MapRestricted => {
                find_new_category().or_else(|| self.compare_nested_categories(old.path, new.path))
            }
            Change::PropertyRenamed { .. } | Change::Constraint { .. } => find_new_category(),
            _ => None,
        }
    }

    /// Returns the first category of which the two paths contain different numbers of properties.
    /// If a search exceeds its budget, the numbers are assumed to differ.
    fn compare_nested_categories(
        &self,
        old_path: &str,
        new_path: &str,
    ) -> Option<SecurityCategory> {
        let old_categories = self.old.list_categories(old_path);
        let new_categories = self.new.list_categories(new_path);
        SENSITIVE_CATEGORIES.into_iter().find(|category| {
            let count_matches = |categories: &[SecurityCategory]| {
                categories.iter().filter(|&other| other == category).count()
            };
            match (&old_categories, &new_categories) {
                (Some(old), Some(new)) => count_matches(old) != count_matches(new),
                _ => true,
            }
        })
    }
}

/// Returns whether `change` can alter a limit, if its argument is one. Text can do so only by
/// changing a digit.
fn can_change_limit(change: &Change, finding: &Finding) -> bool {
    if matches!(
        change,
        Change::PropertyAdded { .. } | Change::PropertyRenamed { .. }
    ) {
        return false;
    }
    if finding.rule.category != RuleCategory::Description {
        return true;
    }

    let Some((old_text, new_text)) = get_texts(finding) else {
        return false;
    };
    let extract_digits = |text: &str| {
        text.chars()
            .filter(char::is_ascii_digit)
            .collect::<String>()
    };
    let old_digits = extract_digits(old_text);
    !old_digits.is_empty() && old_digits != extract_digits(new_text)
}

/// One schema, with indexes that are built on first use and shared by all of its edits. Subschemas
/// are identified by their addresses.
struct SecurityIndex<'a> {
    schema: RawSchema<'a>,
    /// For each object that has sensitive properties, their categories.
    sensitive_properties: OnceCell<HashMap<*const Value, Vec<SecurityCategory>>>,
    /// The subschemas that apply to a property whose name denotes an identity.
    identity_subschemas: OnceCell<HashSet<*const Value>>,
    /// The subschemas that apply to a property whose name denotes a limit.
    limit_subschemas: OnceCell<HashSet<*const Value>>,
    /// How much of [`MAX_VISITED_SUBSCHEMAS`] has been used.
    visited_count: Cell<usize>,
}

/// A property that is declared anywhere in a schema.
struct Property<'a> {
    /// The subschema that declares it.
    object: &'a Value,
    name: &'a str,
    schema: &'a Value,
}

impl<'a> SecurityIndex<'a> {
    fn new(schema: &'a Value) -> Self {
        Self {
            schema: RawSchema::new(schema),
            sensitive_properties: OnceCell::new(),
            identity_subschemas: OnceCell::new(),
            limit_subschemas: OnceCell::new(),
            visited_count: Cell::new(0),
        }
    }

    /// Iterates over the properties at every depth.
    fn list_properties(&self) -> impl Iterator<Item = Property<'a>> {
        self.schema
            .iter_descendants(self.schema.find_at_path(""))
            .flat_map(|object| {
                let properties = object["properties"].as_object().into_iter().flatten();
                properties.map(move |(name, schema)| Property {
                    object,
                    name,
                    schema,
                })
            })
    }

    fn index_sensitive_properties(&self) -> HashMap<*const Value, Vec<SecurityCategory>> {
        let mut index: HashMap<_, Vec<_>> = HashMap::default();
        for property in self.list_properties() {
            let subschemas = self.schema.expand_applicators(vec![property.schema]);
            if let Some(category) = classify_argument(property.name, &subschemas) {
                index
                    .entry(ptr::from_ref(property.object))
                    .or_default()
                    .push(category);
            }
        }
        index
    }

    /// Returns the category of each sensitive property at any depth below `path`, or `None` if the
    /// search exceeds the budget.
    fn list_categories(&self, path: &str) -> Option<Vec<SecurityCategory>> {
        let index = self
            .sensitive_properties
            .get_or_init(|| self.index_sensitive_properties());
        let mut categories = Vec::new();
        if index.is_empty() {
            return Some(categories);
        }

        for subschema in self.schema.iter_descendants(self.schema.find_at_path(path)) {
            if self.visited_count.get() >= MAX_VISITED_SUBSCHEMAS {
                return None;
            }
            self.visited_count.update(|count| count + 1);
            categories.extend(index.get(&ptr::from_ref(subschema)).into_iter().flatten());
        }
        Some(categories)
    }

    /// Returns the first of `candidates` that occurs below `path`. If the search exceeds the
    /// budget, all of them are assumed to occur.
    fn find_first_category(
        &self,
        path: &str,
        candidates: &[SecurityCategory],
    ) -> Option<SecurityCategory> {
        let categories = self.list_categories(path);
        candidates.iter().copied().find(|candidate| {
            categories
                .as_ref()
                .is_none_or(|categories| categories.contains(candidate))
        })
    }

    /// Collects the subschemas at or below each property whose name satisfies `is_selected`.
    fn index_subschemas(&self, is_selected: fn(&str) -> bool) -> HashSet<*const Value> {
        let properties = self
            .list_properties()
            .filter(|property| is_selected(property.name));
        let roots = properties.map(|property| property.schema).collect();
        self.schema
            .iter_descendants(roots)
            .map(ptr::from_ref)
            .collect()
    }

    /// Returns the category of an identity or limit argument that uses one of `subschemas`.
    fn classify_shared_definitions(
        &self,
        subschemas: impl Iterator<Item = &'a Value> + Clone,
    ) -> Option<SecurityCategory> {
        let identities = self
            .identity_subschemas
            .get_or_init(|| self.index_subschemas(is_identity_name));
        let limits = self
            .limit_subschemas
            .get_or_init(|| self.index_subschemas(is_limit_name));

        let mut addresses = subschemas.map(ptr::from_ref);
        if addresses
            .clone()
            .any(|address| identities.contains(&address))
        {
            Some(SecurityCategory::Identity)
        } else if addresses.any(|address| limits.contains(&address)) {
            Some(SecurityCategory::Limit)
        } else {
            None
        }
    }
}
