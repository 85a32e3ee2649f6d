//! Compares a candidate's response to a call with the baseline's responses to the same call: the
//! outcome, the error code, the values, the declared paths and the size.
//!
//! The *baseline* is a server's deployed release, and the *candidate* is its next one. The baseline
//! may be called several times, and whatever varies among its responses is *noise*, which is not
//! reported. A *declared path* is a JSON Pointer to which the user's settings give a label, such as
//! `cost`. An *identity path* is a declared path that says whom a result is for, such as the
//! tenant.
//!
//! A response's *outcome* is how the call ended, such as `ok` or `error`. Its `redacted_values` are
//! the values that the tool's redaction settings removed from it before this comparison.

use std::collections::BTreeSet;

use serde_json::Value;
use toolkeel_contract::rules::truncate_value;
use toolkeel_schema::translate::{Path, declares_path};

use crate::{
    CallOutcome, Difference, Observation, ReplaySettings,
    observation::unwrap_single_item,
    settings::COST_LABEL,
    text::{collect_leaf_texts, to_plain_text},
    values::{ADDED_KIND, ROWS_KIND, ValueComparator, split_last_key},
};

/// The field under which differences in the text beside structured content are reported.
const TEXT_FIELD: &str = "text";
/// A key that contains one of these words indicates whether a result is complete.
const TRUNCATION_WORDS: [&str; 6] = [
    "truncated",
    "truncation",
    "more",
    "cursor",
    "partial",
    "incomplete",
];
/// When only noise differs, one result may be larger than another by half, plus this many bytes.
const SIZE_TOLERANCE_BYTES: usize = 1_024;
/// The minimum length of a redacted value that is searched for as a substring. A shorter one may
/// occur by chance.
const MIN_LEAK_BYTES: usize = 6;

/// Compares the responses of one tool.
#[derive(Clone, Copy)]
pub struct ResultComparator<'a> {
    /// The server's replay settings.
    pub settings: &'a ReplaySettings,
    /// The `errors` table of the tool's policy, which maps each error code to its meaning.
    pub error_policy: &'a Value,
    /// The candidate's output schema. A new field that it declares is not a difference.
    pub output_schema: &'a Value,
    /// Whether values that look like ids or timestamps count as noise. This is for calls that
    /// cannot be repeated often enough to find out what varies.
    pub ignores_generated_values: bool,
}

impl ResultComparator<'_> {
    /// Compares `candidate` with `baselines`, the baseline's responses to the same call. Only the
    /// responses that have the candidate's outcome are used; if none has, that is the difference.
    pub fn compare_observations(
        &self,
        baselines: &[&Observation],
        candidate: &Observation,
    ) -> Vec<Difference> {
        let comparable: Vec<_> = baselines
            .iter()
            .copied()
            .filter(|baseline| baseline.outcome == candidate.outcome)
            .collect();
        if comparable.is_empty() {
            return Vec::from_iter(describe_outcome_change(baselines, candidate));
        }

        match candidate.outcome {
            CallOutcome::Ok => self.compare_results(&comparable, candidate),
            CallOutcome::Error => self.compare_errors(&comparable, candidate),
            CallOutcome::InputRequired | CallOutcome::Cancelled | CallOutcome::Failed => Vec::new(),
        }
    }

    /// Compares side effects, each as returned by [`compute_effect`](crate::compute_effect).
    pub fn compare_effects(&self, baselines: &[&Value], candidate: &Value) -> Vec<Difference> {
        // In effects, values that look like ids or timestamps are always noise, and no path is
        // ignored.
        let mut comparator = ValueComparator::new(true, &|_| false);
        comparator.compare_root(baselines, candidate, "");

        let mut differences = comparator.into_differences();
        for difference in &mut differences {
            difference.kind = "effect".to_owned();
            difference.message = format!("in the effect, this {}", difference.message);
        }
        differences
    }

    /// An error's wording may change, but its code and its retry advice may not.
    fn compare_errors(
        &self,
        baselines: &[&Observation],
        candidate: &Observation,
    ) -> Vec<Difference> {
        let code_change = find_stable_change(baselines, candidate, |observation| {
            Value::from(observation.find_error_code(self.error_policy))
        });
        let retry_change = find_stable_change(baselines, candidate, |observation| {
            self.get_retry_advice(observation)
        });

        let mut differences = Vec::new();
        for (kind, change) in [("error-code", code_change), ("retry", retry_change)] {
            if let Some(Change { old, new }) = change {
                differences.extend(Difference::from_change(kind, kind, &old, &new));
            }
        }
        differences
    }

    /// Returns the meaning that the policy declares for an error's code, or else the error's own
    /// advice.
    fn get_retry_advice(&self, observation: &Observation) -> Value {
        let code = observation.find_error_code(self.error_policy);
        match code.and_then(|code| self.error_policy.get(code)) {
            Some(meaning) => meaning.clone(),
            None if observation.advises_retry() => "retry".into(),
            None => "do not retry".into(),
        }
    }

    /// Compares successful results. `baselines` must not be empty.
    fn compare_results(
        &self,
        baselines: &[&Observation],
        candidate: &Observation,
    ) -> Vec<Difference> {
        // A leak is a value that was redacted from the baseline's result and occurs in the
        // candidate's. It is reported alone, because another difference could show that value.
        let redacted_values = &baselines[0].redacted_values;
        if contains_redacted_text(candidate, redacted_values) {
            return vec![build_leak_difference()];
        }
        let mut differences = self.compare_content(baselines, candidate);
        if differences
            .iter()
            .any(|difference| shows_redacted_value(difference, redacted_values))
        {
            return vec![build_leak_difference()];
        }

        for difference in &mut differences {
            self.classify_difference(difference);
        }
        differences.retain(|difference| {
            difference.kind != ADDED_KIND
                || !declares_path(self.output_schema, &Path::new(&difference.field))
        });

        // Declared paths are compared however the rows around them differ, and are reported first.
        let mut declared_differences = self.compare_identities(baselines, candidate);
        declared_differences.extend(self.compare_cost(baselines, candidate));
        for declared in declared_differences {
            differences.retain(|difference| difference.field != declared.field);
            differences.insert(0, declared);
        }

        if differences.is_empty() {
            differences.extend(compare_sizes(baselines, candidate));
        }
        differences
    }

    /// Compares the value and the accompanying text.
    fn compare_content(
        &self,
        baselines: &[&Observation],
        candidate: &Observation,
    ) -> Vec<Difference> {
        let is_ignored = |field: &str| self.settings.is_ignored(field);
        let mut comparator = ValueComparator::new(self.ignores_generated_values, &is_ignored);
        let values: Vec<_> = baselines.iter().map(|baseline| &baseline.value).collect();
        comparator.compare_root(&values, &candidate.value, "");
        let texts: Vec<_> = baselines.iter().map(|baseline| &baseline.text).collect();
        comparator.compare_root(&texts, &candidate.text, TEXT_FIELD);

        let mut differences = comparator.into_differences();
        // Adding text to a result that had none cannot mislead a caller.
        if baselines[0].text.is_null() {
            differences.retain(|difference| difference.field != TEXT_FIELD);
        }
        differences
    }

    /// Gives `difference` a more specific kind if its field has one, and names the root field.
    fn classify_difference(&self, difference: &mut Difference) {
        let key_words = split_last_key(&difference.field);
        // A flag that has become `false` does not mean that the candidate truncates its result.
        let is_truncation = key_words
            .iter()
            .any(|word| TRUNCATION_WORDS.contains(&word.as_str()))
            && difference.candidate != Some(false.into());
        if let Some(label) = self.settings.find_label(&difference.field) {
            label.clone_into(&mut difference.kind);
        } else if is_truncation {
            "truncation".clone_into(&mut difference.kind);
        }

        if difference.field.is_empty() {
            "result".clone_into(&mut difference.field);
        }
    }

    /// Compares the set of distinct values at each identity path.
    fn compare_identities(
        &self,
        baselines: &[&Observation],
        candidate: &Observation,
    ) -> Vec<Difference> {
        let mut differences = Vec::new();
        for (label, path) in self.settings.identity_paths() {
            let change = find_stable_change(baselines, candidate, |observation| {
                let values: BTreeSet<_> = observation
                    .find_values(path)
                    .into_iter()
                    .map(to_plain_text)
                    .collect();
                unwrap_single_item(Vec::from_iter(values))
            });
            if let Some(Change { old, new }) = change {
                differences.extend(Difference::from_change(label, path, &old, &new));
            }
        }
        differences
    }

    /// Reports a total cost that exceeds the baseline's highest by more than the ratio `max_cost`.
    fn compare_cost(
        &self,
        baselines: &[&Observation],
        candidate: &Observation,
    ) -> Option<Difference> {
        let path = self.settings.paths.get(COST_LABEL)?;
        let sum_cost = |observation: &Observation| -> f64 {
            observation
                .find_values(path)
                .into_iter()
                .filter_map(Value::as_f64)
                .sum()
        };

        let baseline_cost = baselines.iter().copied().map(sum_cost).fold(0.0, f64::max);
        let candidate_cost = sum_cost(candidate);
        if candidate_cost > baseline_cost * self.settings.max_cost {
            Difference::from_change(
                COST_LABEL,
                path,
                &baseline_cost.into(),
                &candidate_cost.into(),
            )
        } else {
            None
        }
    }
}

/// A property's value for the baseline, and its different value for the candidate.
struct Change {
    old: Value,
    new: Value,
}

/// Returns the change in a property, unless the property varies among `baselines` and so is noise.
fn find_stable_change(
    baselines: &[&Observation],
    candidate: &Observation,
    get_property: impl Fn(&Observation) -> Value,
) -> Option<Change> {
    let (first, others) = baselines.split_first()?;
    let old = get_property(first);
    if others.iter().any(|baseline| get_property(baseline) != old) {
        return None;
    }
    let new = get_property(candidate);
    (old != new).then_some(Change { old, new })
}

/// Describes a changed outcome, with the candidate's error if it has one.
fn describe_outcome_change(
    baselines: &[&Observation],
    candidate: &Observation,
) -> Option<Difference> {
    let old_outcome = baselines
        .first()
        .map_or("", |baseline| baseline.outcome.name());
    let new_outcome = candidate.outcome.name();
    let mut difference = Difference::from_change(
        "outcome",
        "outcome",
        &old_outcome.into(),
        &new_outcome.into(),
    )?;
    if candidate.outcome != CallOutcome::Ok {
        let detail = format!(": {}", truncate_value(&candidate.value));
        difference.message.push_str(detail.trim_suffix(": null"));
    }
    Some(difference)
}

fn compare_sizes(baselines: &[&Observation], candidate: &Observation) -> Option<Difference> {
    let is_much_larger =
        |size: usize, other_size: usize| size > other_size * 3 / 2 + SIZE_TOLERANCE_BYTES;
    let sizes = || baselines.iter().map(|baseline| baseline.size_bytes);
    let size = candidate.size_bytes;
    if is_much_larger(size, sizes().max()?) || is_much_larger(sizes().min()?, size) {
        Difference::from_change("bytes", "bytes", &sizes().next()?.into(), &size.into())
    } else {
        None
    }
}

fn contains_redacted_text(candidate: &Observation, redacted_values: &[String]) -> bool {
    let content = format!("{} {}", candidate.value, candidate.text);
    redacted_values
        .iter()
        .any(|value| value.len() >= MIN_LEAK_BYTES && content.contains(value.as_str()))
}

/// Detects a leak of any length. A row count is not part of the result, so it is not a leak.
fn shows_redacted_value(difference: &Difference, redacted_values: &[String]) -> bool {
    difference.kind != ROWS_KIND
        && difference.candidate.as_ref().is_some_and(|value| {
            collect_leaf_texts(value)
                .iter()
                .any(|text| redacted_values.contains(text))
        })
}

fn build_leak_difference() -> Difference {
    let message = "a value that is redacted from the baseline's result appears in another field";
    Difference::new("redaction", "redaction", message.to_owned())
}

#[cfg(test)]
mod tests;
