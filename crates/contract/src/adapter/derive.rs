//! Derives an adapter from the differences between two catalogs.
//!
//! An *adapter* translates calls from the old catalog to the new one, and results back. For each
//! tool, it has an optional new name and lists of *steps*, such as moving an argument. A
//! translation is *sound* if its steps introduce no breaking change of their own.
//!
//! A *catalog* is what a server lists, and a *finding* is one reported change between two catalogs.
//! The adapter identifies each catalog by its *surface digest*, a hash of every listed field.

use std::collections::BTreeMap;

use serde_json::Value;
use toolkeel_schema::{
    SchemaMode,
    translate::{changes_meaning, derive_steps},
};

use super::{Adapter, Translation, soundness::verify_translation, step_check::Direction};
use crate::{
    Catalog, Finding,
    rules::catalog::TOOL_RENAMED,
    tool::{get_description, get_field, get_input_schema},
};

impl Adapter {
    /// Derives the renames and steps for the `findings` between `old` and `new`. Only steps that
    /// pass the soundness check are kept.
    ///
    /// `explicit_renames` are the pairs of an old and a new tool name that the user has confirmed.
    /// Any other rename is skipped if the tool's name or description suggests another operation.
    pub fn derive_from_findings(
        old: &Catalog,
        new: &Catalog,
        findings: &[Finding],
        explicit_renames: &[(String, String)],
    ) -> Self {
        let new_names: BTreeMap<_, _> = findings
            .iter()
            .filter(|finding| finding.rule.id == TOOL_RENAMED.id)
            .filter_map(|finding| {
                Some((
                    finding.subject.tool_name()?,
                    finding.new_value.as_ref()?.as_str()?,
                ))
            })
            .collect();

        let mut tools = BTreeMap::new();
        for (name, old_tool) in old.tools() {
            let new_name = new_names.get(name.as_str()).copied();
            let Some(new_tool) = new.tools().get(new_name.unwrap_or(name)) else {
                continue;
            };
            if let Some(new_name) = new_name
                && !explicit_renames
                    .iter()
                    .any(|(confirmed_name, _)| confirmed_name == name)
                && changes_meaning(
                    (name, get_description(old_tool)),
                    (new_name, get_description(new_tool)),
                )
            {
                continue;
            }

            let candidate = derive_translation(old_tool, new_tool, new_name);
            if let Some(translation) = remove_unsound_steps(old, new, name, candidate) {
                tools.insert(name.clone(), translation);
            }
        }

        Self {
            from: old.compute_surface_digest(),
            to: new.compute_surface_digest(),
            tools,
            location: None,
        }
    }
}

/// Derives the steps from the schemas of two tools, without verifying them.
fn derive_translation(old_tool: &Value, new_tool: &Value, new_name: Option<&str>) -> Translation {
    let argument_steps = derive_steps(
        get_input_schema(old_tool),
        get_input_schema(new_tool),
        SchemaMode::Request,
    );
    let result_steps = match (
        get_field(old_tool, "outputSchema"),
        get_field(new_tool, "outputSchema"),
    ) {
        (Some(old), Some(new)) => derive_steps(old, new, SchemaMode::Response),
        _ => Vec::new(),
    };
    Translation {
        rename: new_name.map(String::from),
        argument_steps,
        result_steps,
    }
}

/// Removes steps until the translation of the tool `name` is sound. Returns `None` if nothing
/// remains, or if the failure is not caused by a step.
fn remove_unsound_steps(
    old: &Catalog,
    new: &Catalog,
    name: &str,
    mut translation: Translation,
) -> Option<Translation> {
    while translation != *Translation::IDENTITY {
        let Err(error) = verify_translation(old, new, name, &translation) else {
            return Some(translation);
        };

        // The later steps are removed too, because they may depend on the one that fails.
        let step = error.step?;
        match step.direction {
            Direction::Arguments => translation.argument_steps.truncate(step.index),
            Direction::Results => translation.result_steps.truncate(step.index),
        }
    }
    None
}
