//! Builders for schemas, and a one-line text form of edits for assertions.
//!
//! An *edit* is one difference between two schemas, and its *witness* is a call that it breaks.

use serde_json::{Value, json};
use toolkeel_schema::{Change, Compatibility, Edit, SchemaMode, diff_schemas};

/// Returns the schema of an object with these `properties`.
pub fn build_object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

/// Compares two request schemas, and returns each edit as "path change: compatibility". The last
/// part is omitted for a compatible edit.
pub fn describe_edits(old: &Value, new: &Value) -> Vec<String> {
    diff_schemas(old, new, SchemaMode::Request)
        .unwrap()
        .into_iter()
        .map(format_edit)
        .collect()
}

fn format_edit(edit: Edit) -> String {
    let path = edit.path;
    let change = match edit.change {
        Change::Constraint { summary, .. } => summary,
        Change::PropertyRenamed { to } => format!("renamed {to}"),
        // The first word of the `Debug` form is the name of the variant.
        other => format!("{other:?}").split(' ').next().unwrap().to_owned(),
    };
    match edit.compatibility {
        Compatibility::Compatible => format!("{path} {change}"),
        Compatibility::BreakingWithWitness {
            witness,
            is_rejected,
        } => {
            let outcome = if is_rejected { "rejected" } else { "accepted" };
            format!("{path} {change}: {witness} {outcome}")
        }
        other => format!("{path} {change}: {other:?}"),
    }
}
