//! Compares a candidate's JSON value with the values of several baseline runs, recursively.
//! Whatever differs among the baseline runs is noise, and is not reported.
//!
//! The *candidate* is a server's next release, and a *baseline run* is one response of its deployed
//! release to the same call. Lists are *aligned* first, which pairs each item with its
//! *counterpart* in the other list, whatever their order.

use std::collections::HashMap;

use serde_json::{Map, Value};
use toolkeel_schema::{escape_pointer, is_same_value, words::split_words};

use crate::{
    Difference,
    alignment::{Alignment, align_lists},
    difference::describe_change,
    text::find_text_change,
};

/// The kind of difference for a field that only the candidate has.
pub(crate) const ADDED_KIND: &str = "added";
/// The kind of difference for an array whose length changed.
pub(crate) const ROWS_KIND: &str = "rows";

/// A path is noise if more than this percentage of its values vary among the baseline runs.
const NOISE_PERCENT: usize = 90;
/// The percentage that applies with `ignores_generated_values`. There are then few runs, so more
/// values are equal by chance.
const NOISE_PERCENT_WITH_FEW_RUNS: usize = 50;
const TIMESTAMP_SUFFIXES: [&str; 6] = ["at", "time", "timestamp", "ts", "created", "updated"];
const DURATION_SUFFIXES: [&str; 4] = ["elapsed", "took", "latency", "ms"];
/// The number above which a value may be a recent Unix time, in seconds or a smaller unit.
const MIN_UNIX_TIME: f64 = 1e9;
/// The relative difference between two current Unix times that are about an hour apart.
const MAX_RELATIVE_CLOCK_DIFFERENCE: f64 = 2e-6;
/// The number above which an id may be generated.
const MIN_GENERATED_ID: f64 = 1e3;

type Members = Map<String, Value>;

/// How many of the values at one path vary among the baseline runs.
#[derive(Default)]
struct Variation {
    varying_count: usize,
    total_count: usize,
}

/// Collects the differences between values, at most one for each path.
pub(crate) struct ValueComparator<'a> {
    /// Whether a value that looks like an id or a time is noise even if it was not seen to vary.
    ignores_generated_values: bool,
    is_ignored: &'a dyn Fn(&str) -> bool,
    /// The variation at each path, in which `*` stands for any item.
    variations: HashMap<String, Variation>,
    differences: Vec<Difference>,
}

impl<'a> ValueComparator<'a> {
    /// Creates a comparator that reports nothing at the paths for which `is_ignored` is true.
    pub fn new(ignores_generated_values: bool, is_ignored: &'a dyn Fn(&str) -> bool) -> Self {
        Self {
            ignores_generated_values,
            is_ignored,
            variations: HashMap::new(),
            differences: Vec::new(),
        }
    }

    /// Compares `candidate` with `baselines`, and reports the differences under `path`.
    pub fn compare_root(&mut self, baselines: &[&Value], candidate: &Value, path: &str) {
        if !baselines.is_empty() && !baselines.contains(&candidate) {
            self.measure_variation(baselines, path);
            self.compare_values(baselines, candidate, path);
        }
    }

    /// Returns the differences in the order in which they were found.
    pub fn into_differences(self) -> Vec<Difference> {
        self.differences
    }

    /// Counts the values under `path` that vary among `baselines`, which must not be empty.
    fn measure_variation(&mut self, baselines: &[&Value], path: &str) {
        let first = baselines[0];
        if let Value::Object(members) = first {
            for key in members.keys() {
                let values: Vec<_> = baselines.iter().filter_map(|run| run.get(key)).collect();
                self.measure_variation(&values, &format!("{path}/{}", escape_pointer(key)));
            }
            return;
        }

        let lists: Option<Vec<_>> = baselines
            .iter()
            .map(|run| run.as_array().map(Vec::as_slice))
            .collect();
        if let Some(lists) = lists {
            let item_path = format!("{path}/*");
            let alignments = align_with_first(&lists);
            for index in 0..lists[0].len() {
                if let Some(items) = find_counterparts(&lists, &alignments, index) {
                    self.measure_variation(&items, &item_path);
                }
            }
            return;
        }

        let variation = self.variations.entry(path.to_owned()).or_default();
        variation.varying_count += usize::from(baselines.iter().any(|run| *run != first));
        variation.total_count += 1;
    }

    /// Returns whether most rows vary at `path` among the baseline runs. A row that does not vary
    /// is then assumed to be equal by chance.
    fn is_mostly_noise(&self, path: &str) -> bool {
        let percent = if self.ignores_generated_values {
            NOISE_PERCENT_WITH_FEW_RUNS
        } else {
            NOISE_PERCENT
        };
        self.variations.get(path).is_some_and(|variation| {
            variation.varying_count * 100 > variation.total_count * percent
        })
    }

    /// Returns whether the number at `path` is ignored as a duration, as the current time, or as an
    /// id that only one run has shown.
    fn is_generated_number(&self, baselines: &[&Value], candidate: &Value, path: &str) -> bool {
        if !self.ignores_generated_values {
            return false;
        }
        let (Some(old), Some(new)) = (baselines[0].as_f64(), candidate.as_f64()) else {
            return false;
        };

        let suffix = split_last_key(path).pop().unwrap_or_default();
        let is_current_time = TIMESTAMP_SUFFIXES.contains(&suffix.as_str())
            && old > MIN_UNIX_TIME
            && (new / old - 1.0).abs() < MAX_RELATIVE_CLOCK_DIFFERENCE;
        let is_duration = DURATION_SUFFIXES.contains(&suffix.as_str());
        let is_unconfirmed_id = suffix == "id" && baselines.len() == 1 && old > MIN_GENERATED_ID;
        is_current_time || is_duration || is_unconfirmed_id
    }

    fn report_difference(
        &mut self,
        kind: &str,
        path: &str,
        message: String,
        baseline: Option<&Value>,
        candidate: Option<&Value>,
    ) {
        if !(self.is_ignored)(path)
            && self
                .differences
                .iter()
                .all(|reported| reported.field != path)
        {
            self.differences
                .push(Difference::new(kind, path, message).with_values(baseline, candidate));
        }
    }

    /// Compares the values at `path`. Nothing is reported if `candidate` equals one of `baselines`,
    /// or if their types differ from each other. `baselines` must not be empty.
    fn compare_values(&mut self, baselines: &[&Value], candidate: &Value, path: &str) {
        let first = baselines[0];
        let baseline_type = describe_type(first);
        if baselines.contains(&candidate)
            || baselines
                .iter()
                .any(|run| describe_type(run) != baseline_type)
        {
            return;
        }
        let is_stable = baselines.iter().all(|run| *run == first);

        let candidate_type = describe_type(candidate);
        if candidate_type != baseline_type {
            // A noisy field may be null in some runs, but may not change between other types.
            let involves_null = first.is_null() || candidate.is_null();
            if !involves_null || (is_stable && !self.is_mostly_noise(path)) {
                let message = format!("was {baseline_type}, now {candidate_type}");
                self.report_difference("shape", path, message, Some(first), Some(candidate));
            }
            return;
        }

        let message = match candidate {
            Value::Object(members) => {
                let objects: Vec<_> = baselines.iter().filter_map(|run| run.as_object()).collect();
                return self.compare_objects(&objects, members, path);
            }
            Value::Array(items) => {
                let lists: Vec<_> = baselines
                    .iter()
                    .filter_map(|run| run.as_array().map(Vec::as_slice))
                    .collect();
                return self.compare_lists(&lists, items, path);
            }
            // This row is stable only by chance, because most rows vary at this path.
            _ if is_stable && self.is_mostly_noise(path) => return,
            Value::String(text) => {
                let texts: Vec<_> = baselines.iter().filter_map(|run| run.as_str()).collect();
                let Some(change) = find_text_change(&texts, text, self.ignores_generated_values)
                else {
                    return;
                };
                describe_change(&change.baseline.into(), &change.candidate.into())
            }
            // A number or a boolean that varies among the baseline runs is noise as a whole,
            // whereas a string is compared token by token above.
            _ if !is_stable
                || is_same_value(first, candidate)
                || self.is_generated_number(baselines, candidate, path) =>
            {
                return;
            }
            _ => format!("was {first}, now {candidate}"),
        };
        self.report_difference("value", path, message, Some(first), Some(candidate));
    }

    fn compare_objects(&mut self, baselines: &[&Members], candidate: &Members, path: &str) {
        let first = baselines[0];
        let unshared_values: Vec<_> = baselines
            .iter()
            .map(|run| collect_unshared_values(run, baselines))
            .collect();
        let has_stable_keys = unshared_values.iter().all(Vec::is_empty);

        let added_keys = candidate.keys().filter(|key| !first.contains_key(*key));
        for key in first.keys().chain(added_keys) {
            let path = format!("{path}/{}", escape_pointer(key));
            let old_values: Vec<_> = baselines.iter().filter_map(|run| run.get(key)).collect();
            match candidate.get(key) {
                Some(new_value) if !old_values.is_empty() => {
                    self.compare_values(&old_values, new_value, &path);
                }
                Some(new_value) if has_stable_keys => {
                    self.report_difference(
                        ADDED_KIND,
                        &path,
                        "is new".to_owned(),
                        None,
                        Some(new_value),
                    );
                }
                None if old_values.len() == baselines.len() => {
                    self.report_difference(
                        "shape",
                        &path,
                        "is missing".to_owned(),
                        Some(old_values[0]),
                        None,
                    );
                }
                // The set of keys varies among the baseline runs, so this key's presence is noise.
                _ => {}
            }
        }

        // If every run has keys of its own, such as generated ids, their values form a list.
        if unshared_values.iter().all(|values| !values.is_empty()) {
            let lists: Vec<_> = unshared_values.iter().map(Vec::as_slice).collect();
            self.compare_lists(&lists, &collect_unshared_values(candidate, baselines), path);
        }
    }

    fn compare_lists(&mut self, baselines: &[&[Value]], candidate: &[Value], path: &str) {
        let first = baselines[0];
        let has_stable_length = baselines.iter().all(|run| run.len() == first.len());
        if has_stable_length && first.len() != candidate.len() {
            let message = format!("had {} items, now {}", first.len(), candidate.len());
            let old_length = Value::from(first.len());
            let new_length = Value::from(candidate.len());
            self.report_difference(
                ROWS_KIND,
                path,
                message,
                Some(&old_length),
                Some(&new_length),
            );
            return;
        }

        let baseline_alignments = align_with_first(baselines);
        let candidate_alignment = align_lists(first, candidate);
        let item_path = format!("{path}/*");
        let initial_difference_count = self.differences.len();
        for (index, candidate_index) in candidate_alignment.iter().enumerate() {
            if let Some(candidate_index) = *candidate_index
                && let Some(items) = find_counterparts(baselines, &baseline_alignments, index)
            {
                self.compare_values(&items, &candidate[candidate_index], &item_path);
            }
        }

        let is_only_reordered = self.differences.len() == initial_difference_count
            && has_stable_length
            && baseline_alignments.iter().all(preserves_order)
            && !preserves_order(&candidate_alignment)
            && !self.is_mostly_noise(&item_path);
        if is_only_reordered {
            self.report_difference(
                "order",
                path,
                "has the same items in a different order".to_owned(),
                None,
                None,
            );
        }
    }
}

/// Splits the last key of the JSON Pointer `path` into lowercase words.
pub(crate) fn split_last_key(path: &str) -> Vec<String> {
    split_words(path.rsplit('/').next().unwrap_or(""))
}

fn describe_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

fn align_with_first(lists: &[&[Value]]) -> Vec<Alignment> {
    lists
        .iter()
        .map(|list| align_lists(lists[0], list))
        .collect()
}

fn preserves_order(alignment: &Alignment) -> bool {
    alignment.iter().flatten().is_sorted()
}

/// Returns the counterpart, in each list, of the first list's item at `index`. Returns `None` if a
/// list has no counterpart.
fn find_counterparts<'a>(
    lists: &[&'a [Value]],
    alignments: &[Alignment],
    index: usize,
) -> Option<Vec<&'a Value>> {
    lists
        .iter()
        .zip(alignments)
        .map(|(list, alignment)| Some(&list[alignment[index]?]))
        .collect()
}

/// Returns the values of `members` under the keys that some baseline run does not have.
fn collect_unshared_values(members: &Members, baselines: &[&Members]) -> Vec<Value> {
    members
        .iter()
        .filter(|(key, _)| !baselines.iter().all(|run| run.contains_key(*key)))
        .map(|(_, value)| value.clone())
        .collect()
}
