//! Property tests: results for generated pairs of schemas are checked against the `jsonschema`
//! validator. The environment variable `PROPTEST_CASES` sets the number of pairs.
//!
//! A *witness* is a value that demonstrates a difference between two schemas. It is valid for the
//! *sender*, which has the old schema for a request and the new one for a response. The *receiver*
//! has the other schema. A *digest* is the hash of a normalized schema.

use std::{cell::Cell, env};

use jsonschema::validator_for;
use proptest::{
    strategy::{Just, Strategy},
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{Map, Value, json};
use toolkeel_schema::{
    Change, Compatibility, Inclusion, SchemaMode, UndecidedReason, check_subset,
    compute_schema_digest, diff_schemas,
};

use crate::generator::{Generator, Spellings};

const DEFAULT_CASE_COUNT: u32 = 1500;
/// An arbitrary fixed seed, so that every run checks the same cases.
const SEED: u64 = 20_260_728;

/// Runs `check` with a new generator for each case, and returns the number of cases.
fn run_cases(check: impl Fn(&mut Generator)) -> u32 {
    let case_count =
        env::var("PROPTEST_CASES").map_or(DEFAULT_CASE_COUNT, |text| text.parse().unwrap());
    let config = Config {
        cases: case_count,
        rng_seed: RngSeed::Fixed(SEED),
        failure_persistence: None,
        ..Config::default()
    };
    // The only generated input is proptest's own random number generator, so nothing is shrunk.
    let rng_strategy = Just(()).prop_perturb(|(), rng| rng);
    let result = TestRunner::new(config).run(&rng_strategy, |rng| {
        check(&mut Generator(rng));
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{}", failure.to_string().lines().next().unwrap());
    }
    case_count
}

/// Returns two documents, which usually differ in only one keyword.
fn generate_related_pair(generator: &mut Generator) -> (Value, Value) {
    let original = generator.generate_document();
    let other = if generator.pick_below(4) == 0 {
        generator.generate_document()
    } else {
        generator.mutate_document(&original)
    };
    if generator.pick_below(2) == 0 {
        (original, other)
    } else {
        (other, original)
    }
}

#[test]
fn check_subset_agrees_with_the_validator_and_is_rarely_undecided() {
    let subset_count = Cell::new(0);
    let undecided_count = Cell::new(0);
    let case_count = run_cases(|generator| {
        let (first, second) = generate_related_pair(generator);
        let first_validator = validator_for(&first).unwrap();
        let second_validator = validator_for(&second).unwrap();
        let is_witness =
            |value: &Value| first_validator.is_valid(value) && !second_validator.is_valid(value);

        match check_subset(&first, &second).unwrap() {
            Inclusion::Subset => {
                subset_count.update(|count| count + 1);
                // A proof of inclusion is tested with 200 random values of up to two levels.
                for value in (0..200).map(|_| generator.generate_value(2)) {
                    assert!(
                        !is_witness(&value),
                        "{value} is valid for {first}, not for {second}"
                    );
                }
            }
            Inclusion::Witness(value) => {
                assert!(
                    is_witness(&value),
                    "{value} does not distinguish {first} from {second}"
                );
            }
            // `Unconfirmed` means that the validator disagrees with the solver's witness, which is
            // a bug.
            Inclusion::Undecided(reason) => {
                assert_ne!(
                    reason,
                    UndecidedReason::Unconfirmed,
                    "{first} against {second}"
                );
                undecided_count.update(|count| count + 1);
            }
        }
    });

    let subset_count = subset_count.get();
    let undecided_count = undecided_count.get();
    println!("{case_count} pairs: {subset_count} subsets, {undecided_count} undecided");
    assert!(
        // From 25% to 90% of the pairs must be subsets, so that both outcomes are tested.
        (case_count / 4..case_count * 9 / 10).contains(&subset_count),
        "the generator is unbalanced: {subset_count} of {case_count} pairs are subsets"
    );
    // At most 0.5% of the pairs may be undecided.
    assert!(undecided_count <= case_count / 200);
}

/// Returns the schema of an object whose only property, `value`, has the schema `document`.
fn nest_as_property(document: &Value) -> Value {
    let mut schema = document.clone();
    let definitions = schema.as_object_mut().unwrap().remove("$defs");
    json!({"type": "object", "properties": {"value": schema}, "$defs": definitions})
}

/// Whether `value` is, or contains, an object that has a key.
fn has_any_key(value: &Value) -> bool {
    match value {
        Value::Object(members) => !members.is_empty(),
        Value::Array(items) => items.iter().any(has_any_key),
        _ => false,
    }
}

/// Whether some `enum` has no value of its sibling `type`. `diff_schemas` treats that as a mistake,
/// and the validator does not.
fn has_mistyped_enum(schema: &Value) -> bool {
    if let (Some(types), Some(values)) = (schema.get("type"), schema["enum"].as_array())
        && !values
            .iter()
            .any(|value| jsonschema::is_valid(&json!({"type": types}), value))
    {
        return true;
    }
    match schema {
        Value::Array(items) => items.iter().any(has_mistyped_enum),
        Value::Object(keywords) => keywords.values().any(has_mistyped_enum),
        _ => false,
    }
}

/// Checks the edits from `old` to `new` against the validator and against the digests.
fn assert_diff_is_sound(generator: &mut Generator, old: &Value, new: &Value, mode: SchemaMode) {
    let edits = diff_schemas(old, new, mode).unwrap();
    let context = format!("{mode:?} from {old} to {new}: {edits:?}");
    let schemas = if mode == SchemaMode::Request {
        [old, new]
    } else {
        [new, old]
    };
    let [sender, receiver] = schemas.map(|schema| validator_for(schema).unwrap());

    for edit in &edits {
        if let Compatibility::BreakingWithWitness {
            witness,
            is_rejected,
        } = &edit.compatibility
        {
            assert!(sender.is_valid(witness), "{context}");
            assert!(!(*is_rejected && receiver.is_valid(witness)), "{context}");
        }
    }

    if edits.iter().all(|edit| edit.compatibility.is_compatible()) {
        // Whether a key may be sent depends on what is declared, so these values have no keys.
        let values = (0..100).map(|_| generator.generate_value(2));
        for value in values.filter(|value| !has_any_key(value)) {
            let message = json!({"value": value});
            assert!(
                !sender.is_valid(&message) || receiver.is_valid(&message),
                "{message} breaks in {context}"
            );
        }
    }

    if compute_schema_digest(old, mode) == compute_schema_digest(new, mode) {
        assert!(edits.is_empty(), "the digest misses {context}");
    } else {
        let is_explained = edits
            .iter()
            .any(|edit| !matches!(edit.change, Change::Annotation { .. }));
        assert!(
            is_explained,
            "no edit explains the digest change in {context}"
        );
    }
}

#[test]
fn diff_misses_no_edit_and_returns_only_valid_witnesses() {
    run_cases(|generator| {
        let (old, new) = generate_related_pair(generator);
        if has_mistyped_enum(&old) || has_mistyped_enum(&new) {
            return;
        }
        let old = nest_as_property(&old);
        let new = nest_as_property(&new);
        for mode in [SchemaMode::Request, SchemaMode::Response] {
            assert_diff_is_sound(generator, &old, &new, mode);
        }
    });
}

#[test]
fn respelled_schema_has_the_same_digest_and_no_edits() {
    let mode = SchemaMode::Request;
    run_cases(|generator| {
        let mut definitions = Map::new();
        let Spellings {
            plain,
            mut respelled,
        } = generator.generate_object_spellings(3, &mut definitions);
        definitions.insert("Unused".into(), json!({"type": "string"}));
        respelled["$defs"] = definitions.into();
        respelled["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();

        let context = format!("{plain} and {respelled}");
        assert_eq!(
            compute_schema_digest(&plain, mode),
            compute_schema_digest(&respelled, mode),
            "{context}"
        );
        assert_eq!(
            diff_schemas(&plain, &respelled, mode).unwrap(),
            [],
            "{context}"
        );
        assert_eq!(
            diff_schemas(&respelled, &plain, mode).unwrap(),
            [],
            "{context}"
        );
    });
}
