//! A property test: over random releases of one tool, derived adapters keep an old call valid.
//!
//! An *adapter* is a list of steps that translate a call from one release to the next. It is
//! *derived* from the difference between the two input schemas.

use proptest::{
    collection::vec,
    prelude::{ProptestConfig, Strategy, TestCaseError, any, prop_assert, proptest},
    sample::select,
};
use serde_json::{Value, json};
use toolkeel_contract::{Adapter, diff_catalogs};

use crate::{build_object_schema, build_single_tool_catalog};

/// The number of releases after the initial one.
const RELEASE_COUNT: usize = 3;

/// The word from which each argument's names and description are built.
const ARGUMENT_STEMS: [&str; 5] = ["colour", "weight", "origin", "status", "volume"];

/// The initial schema of an argument, which determines what [`ArgumentEdit::ChangeSchema`] does.
#[derive(Clone, Copy, Debug)]
enum ArgumentKind {
    /// It becomes a string, and then an array.
    Integer,
    /// It becomes an array.
    String,
    /// Its values alternate between lowercase and uppercase.
    Enum,
    /// Its default increases.
    Defaulted,
}

/// What one release does to an argument.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ArgumentEdit {
    Rename,
    ChangeSchema,
    /// The argument moves into the object `options`, or back out of it.
    ToggleNesting,
    Keep,
}

/// One argument over all releases.
#[derive(Clone, Debug)]
struct ArgumentHistory {
    kind: ArgumentKind,
    is_required: bool,
    /// Whether the old call sends it, if it is optional.
    is_sent: bool,
    /// The number from which its value in the old call is built.
    seed: i64,
    /// The edit of each release.
    edits: Vec<ArgumentEdit>,
}

impl ArgumentHistory {
    /// Counts how often `edit` has been made up to `release`, where 0 is the initial one.
    fn count_edits(&self, edit: ArgumentEdit, release: usize) -> usize {
        self.edits[..release]
            .iter()
            .filter(|&&applied| applied == edit)
            .count()
    }

    fn build_name(&self, stem: &str, release: usize) -> String {
        // There is one spelling for the initial release and one for each of `RELEASE_COUNT`
        // renames. They differ only in case and separators, so that the diff detects a rename.
        let suffixes = ["_key", "Key", "-key", "KEY"];
        format!(
            "{stem}{}",
            suffixes[self.count_edits(ArgumentEdit::Rename, release)]
        )
    }

    fn is_nested(&self, release: usize) -> bool {
        self.count_edits(ArgumentEdit::ToggleNesting, release) % 2 == 1
    }

    fn build_schema(&self, stem: &str, release: usize) -> Value {
        let change_count = self.count_edits(ArgumentEdit::ChangeSchema, release);
        let mut schema = match (self.kind, change_count) {
            (ArgumentKind::Integer, 0) => json!({"type": "integer"}),
            (ArgumentKind::Integer, 1) | (ArgumentKind::String, 0) => json!({"type": "string"}),
            (ArgumentKind::Integer | ArgumentKind::String, _) => {
                json!({"type": "array", "items": {"type": "string"}})
            }
            (ArgumentKind::Enum, 0 | 2) => json!({"enum": ["past_due", "paid"]}),
            (ArgumentKind::Enum, _) => json!({"enum": ["PAST_DUE", "PAID"]}),
            (ArgumentKind::Defaulted, _) => json!({"type": "integer", "default": 7 + change_count}),
        };
        schema["description"] = format!("The {stem}.").into();
        schema
    }

    fn build_initial_value(&self) -> Value {
        match self.kind {
            ArgumentKind::Integer | ArgumentKind::Defaulted => json!(self.seed),
            ArgumentKind::String => json!(self.seed.to_string()),
            ArgumentKind::Enum if self.seed < 0 => json!("past_due"),
            ArgumentKind::Enum => json!("paid"),
        }
    }
}

fn generate_histories() -> impl Strategy<Value = Vec<ArgumentHistory>> {
    let kind = select(&[
        ArgumentKind::Integer,
        ArgumentKind::String,
        ArgumentKind::Enum,
        ArgumentKind::Defaulted,
    ]);
    let edit = select(&[
        ArgumentEdit::Rename,
        ArgumentEdit::ChangeSchema,
        ArgumentEdit::ToggleNesting,
        ArgumentEdit::Keep,
    ]);
    let fields = (
        kind,
        any::<bool>(),
        any::<bool>(),
        any::<i64>(),
        vec(edit, RELEASE_COUNT),
    );
    let history = fields.prop_map(
        |(kind, is_required, is_sent, seed, edits)| ArgumentHistory {
            kind,
            is_required,
            is_sent,
            seed,
            edits,
        },
    );
    vec(history, 1..=ARGUMENT_STEMS.len())
}

fn add_property(object: &mut Value, name: &str, schema: Value, is_required: bool) {
    object["properties"][name] = schema;
    if is_required {
        object["required"].as_array_mut().unwrap().push(name.into());
    }
}

fn build_input_schema(histories: &[ArgumentHistory], release: usize) -> Value {
    let mut root = build_object_schema(json!({}), &[]);
    root["additionalProperties"] = false.into();
    let mut options = root.clone();

    for (history, stem) in histories.iter().zip(ARGUMENT_STEMS) {
        let parent = if history.is_nested(release) {
            &mut options
        } else {
            &mut root
        };
        let name = history.build_name(stem, release);
        add_property(
            parent,
            &name,
            history.build_schema(stem, release),
            history.is_required,
        );
    }
    if options["properties"] != json!({}) {
        let is_required = options["required"] != json!([]);
        add_property(&mut root, "options", options, is_required);
    }
    root
}

fn build_initial_call(histories: &[ArgumentHistory]) -> Value {
    histories
        .iter()
        .zip(ARGUMENT_STEMS)
        .filter(|(history, _)| history.is_required || history.is_sent)
        .map(|(history, stem)| (history.build_name(stem, 0), history.build_initial_value()))
        .collect()
}

fn translate_call(adapter: &Adapter, call: &Value) -> Value {
    let mut translated = call.clone();
    // `build_single_tool_catalog` names its tool `t`.
    for step in &adapter.get_translation("t").argument_steps {
        step.apply(&mut translated);
    }
    translated
}

/// Derives and checks the adapter for one release, and returns `old_call` translated by it.
fn check_release(
    old_schema: &Value,
    new_schema: &Value,
    old_call: &Value,
) -> Result<Value, TestCaseError> {
    let old = build_single_tool_catalog("inputSchema", old_schema);
    let new = build_single_tool_catalog("inputSchema", new_schema);
    let findings = diff_catalogs(&old, &new);
    // The adapter is serialized and parsed, as it would be through a file.
    let table = Adapter::derive_from_findings(&old, &new, &findings, &[]).to_json();
    let adapter = Adapter::parse(&table).unwrap();
    // These are the breaking changes that remain after translation.
    let unresolved = adapter.compute_coverage(&old, &new, &findings).unresolved;
    prop_assert!(unresolved.is_empty(), "{unresolved:?} with {table}");

    let new_call = translate_call(&adapter, old_call);
    prop_assert!(
        jsonschema::is_valid(new_schema, &new_call),
        "{new_call} for {new_schema}"
    );

    // The reverse adapter loses nothing, though it may keep a default that was filled in.
    let restored_call = translate_call(&adapter.to_reversed(&old, &new), &new_call);
    for (name, value) in old_call.as_object().unwrap() {
        let is_preserved = value.is_object() || restored_call[name] == *value;
        prop_assert!(is_preserved, "{old_call} came back as {restored_call}");
    }
    Ok(new_call)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn old_call_stays_valid_through_three_derived_adapters(histories in generate_histories()) {
        let schemas: Vec<_> = (0..=RELEASE_COUNT)
            .map(|release| build_input_schema(&histories, release))
            .collect();
        let mut call = build_initial_call(&histories);
        prop_assert!(jsonschema::is_valid(&schemas[0], &call));

        for [old_schema, new_schema] in schemas.array_windows() {
            call = check_release(old_schema, new_schema, &call)?;
        }
    }
}
