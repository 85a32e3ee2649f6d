//! A seeded, model-based test of the whole lifecycle.
//!
//! Each seed gives a sequence of releases, commands, reloads, outages, kills and calls (`steps`).
//! The sequence runs on a real project and two real gateways (together a `World`), and the
//! invariants are checked after each step (`invariants`). A failing sequence is shrunk by removing
//! the steps that the failure does not need. CONTRIBUTING.md describes how to run more sequences.

mod deployment;
mod invariants;
mod listener;
mod release;
mod steps;
mod upstream;
mod world;

use std::{
    collections::BTreeMap,
    env,
    fmt::{Debug, Write},
    ops::Range,
    str::FromStr,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use toolkeel_contract::ProtocolGeneration::{Legacy, Modern};

use self::{
    invariants::Violation,
    steps::{Step, generate_sequence},
    world::{EventCounts, World},
};
use crate::harness::{BINARY, Postgres};

const DEFAULT_SEQUENCE_COUNT: u64 = 24;

/// One in this many sequences uses PostgreSQL. The number is odd, so that PostgreSQL is tested with
/// both protocol generations, which alternate.
const POSTGRES_SEED_INTERVAL: u64 = 7;
/// Events that some sequence must reach. Otherwise a gateway that rejects everything would pass.
const REQUIRED_EVENTS: [&str; 7] = [
    "successful read",
    "successful write",
    "repeat answered from a receipt",
    "adapt",
    "approve",
    "retire a revision",
    "promote",
];

/// Parses the environment variable `name`, or returns `default` if it is not set.
fn parse_env_var<T: FromStr<Err: Debug>>(name: &str, default: T) -> T {
    env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Runs sequences with the toolkeel at the path `binary`.
struct Runner {
    binary: String,
    postgres: Postgres,
}

/// The seeds at which each kind of violation has occurred.
type Failures = BTreeMap<Violation, Vec<u64>>;

impl Runner {
    /// Runs `steps` in a new world, whose store and protocol generation depend on `seed`. Returns
    /// the details of each violation, and the counts of the events.
    fn run_sequence(
        &self,
        seed: u64,
        steps: &[Step],
    ) -> (BTreeMap<Violation, String>, EventCounts) {
        let postgres = seed
            .is_multiple_of(POSTGRES_SEED_INTERVAL)
            .then_some(&self.postgres);
        let generation = if seed.is_multiple_of(2) {
            Modern
        } else {
            Legacy
        };
        let mut world = World::new(&self.binary, generation, postgres);
        for &step in steps {
            world.apply_step(step);
        }
        (world.violations.details, world.event_counts)
    }

    /// Runs the sequence of each of `seeds`, on `thread_count` threads.
    fn run_sequences(&self, seeds: Range<u64>, thread_count: usize) -> (Failures, EventCounts) {
        let next_seed = AtomicU64::new(seeds.start);
        let totals = Mutex::new((Failures::new(), EventCounts::new()));
        let run_next_sequences = || {
            while let seed = next_seed.fetch_add(1, Ordering::Relaxed)
                && seed < seeds.end
            {
                // A panic names its thread, and thereby its seed.
                let builder = thread::Builder::new().name(format!("seed {seed}"));
                let run = || self.run_sequence(seed, &generate_sequence(seed));
                let (violations, event_counts) = thread::scope(|scope| {
                    builder.spawn_scoped(scope, run).unwrap().join().unwrap()
                });
                let (failures, total_counts) = &mut *totals.lock().unwrap();
                for violation in violations.into_keys() {
                    failures.entry(violation).or_default().push(seed);
                }
                for (event, count) in event_counts {
                    *total_counts.entry(event).or_default() += count;
                }
            }
        };
        thread::scope(|scope| {
            for _ in 0..thread_count {
                scope.spawn(run_next_sequences);
            }
        });
        totals.into_inner().unwrap()
    }

    /// Removes ever smaller chunks of steps while `violation` still occurs, and describes the
    /// remaining steps.
    fn shrink_failure(&self, seed: u64, violation: Violation) -> String {
        let mut steps = generate_sequence(seed);
        let mut details =
            "no shorter sequence reproduces it, so it may depend on timing".to_owned();
        let mut chunk_length = steps.len() / 2;
        while chunk_length > 0 {
            let mut end = steps.len();
            while end > 0 {
                let start = end.saturating_sub(chunk_length);
                let shorter_steps = [&steps[..start], &steps[end..]].concat();
                let (mut violations, _) = self.run_sequence(seed, &shorter_steps);
                if let Some(new_details) = violations.remove(&violation) {
                    steps = shorter_steps;
                    details = new_details;
                }
                end = start;
            }
            chunk_length /= 2;
        }
        let mut report = format!("{violation:?} at seed {seed}: {details}\n");
        for step in steps {
            writeln!(report, "    {step:?}").unwrap();
        }
        report
    }
}

#[test]
fn random_lifecycle_sequences_violate_no_invariant() {
    let runner = Runner {
        binary: parse_env_var("MODEL_BINARY", BINARY.to_owned()),
        postgres: Postgres::new(),
    };
    let first_seed = parse_env_var("MODEL_FIRST_SEED", 0);
    let sequence_count = parse_env_var("MODEL_SEQUENCES", DEFAULT_SEQUENCE_COUNT);
    let (failures, event_counts) = runner.run_sequences(
        first_seed..first_seed + sequence_count,
        parse_env_var("MODEL_THREADS", 6),
    );
    println!("{sequence_count} sequences: {event_counts:#?}");
    for (violation, seeds) in &failures {
        println!(
            "{violation:?} in {} sequences: {:?}",
            seeds.len(),
            &seeds[..seeds.len().min(20)]
        );
    }

    let shrink_count = parse_env_var("MODEL_SHRINKS", 1);
    let reports: Vec<String> = thread::scope(|scope| {
        let mut shrinkers = Vec::new();
        for (&violation, seeds) in &failures {
            for &seed in seeds.iter().take(shrink_count) {
                let runner = &runner;
                shrinkers.push(scope.spawn(move || runner.shrink_failure(seed, violation)));
            }
        }
        shrinkers
            .into_iter()
            .map(|shrinker| shrinker.join().unwrap())
            .collect()
    });
    assert!(failures.is_empty(), "\n{}", reports.join("\n"));

    // A shorter run cannot be expected to reach every event.
    if sequence_count >= DEFAULT_SEQUENCE_COUNT {
        for event in REQUIRED_EVENTS {
            assert!(
                event_counts.contains_key(event),
                "no sequence has reached the event `{event}`"
            );
        }
    }
}
