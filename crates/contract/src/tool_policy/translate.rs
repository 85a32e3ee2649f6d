//! Translates the argument names and result pointers in a policy through an adapter's steps.
//!
//! An *adapter* translates calls and results between two versions of a tool, with *steps* such as
//! moving a field. A policy names arguments in `bind` and `idempotency_arguments`, and result
//! fields in `redact`. It would stop protecting them if those names did not follow the steps.

use std::collections::BTreeSet;

use serde_json::json;
use toolkeel_schema::translate::{ConversionType, Path, Step};

use super::{PolicyKey, ToolPolicy, build_table};

impl ToolPolicy {
    /// Returns, in sorted order, every pointer at which the fields of the `redact` pointers
    /// `pointers` can be after `steps`.
    pub fn translate_pointers(
        pointers: impl IntoIterator<Item = impl AsRef<str>>,
        steps: &[Step],
    ) -> Vec<String> {
        let mut paths = pointers
            .into_iter()
            .map(|pointer| Path::new(pointer.as_ref()))
            .collect();
        for step in steps {
            paths = map_pointers(paths, step);
        }

        let sorted_pointers: BTreeSet<_> = paths.iter().map(Path::to_string).collect();
        sorted_pointers.into_iter().collect()
    }

    /// Translates `redact` through `result_steps`, and each argument through `map_argument`.
    ///
    /// An argument that `map_argument` maps to `None` is omitted. So is a bound argument that
    /// becomes nested, because only top-level arguments can be bound.
    pub fn translate(
        &self,
        result_steps: &[Step],
        map_argument: impl Fn(&Path) -> Option<Path>,
    ) -> Self {
        let mut translated = self.clone();

        if self.value(PolicyKey::Bind).is_some() {
            let bindings = self.bindings().filter_map(|(name, attribute)| {
                match map_argument(&Path::default().child(name))?.keys() {
                    [new_name] => Some((new_name.clone(), attribute)),
                    _ => None,
                }
            });
            translated.set_value(PolicyKey::Bind, build_table(bindings));
        }
        if self.value(PolicyKey::IdempotencyArguments).is_some() {
            let items: BTreeSet<_> = self
                .idempotency_arguments()
                .filter_map(|item| translate_key_argument(item, &map_argument))
                .collect();
            translated.set_value(PolicyKey::IdempotencyArguments, json!(items));
        }
        if self.value(PolicyKey::Redact).is_some() {
            let pointers = Self::translate_pointers(self.redactions(), result_steps);
            translated.set_value(PolicyKey::Redact, pointers.into());
        }
        translated
    }

    /// Works like [`Self::translate`], but an argument that has no new name keeps its old one, so
    /// that [`crate::guards`] reports it as unmatched.
    pub fn translate_keeping_unmatched(
        &self,
        result_steps: &[Step],
        map_argument: impl Fn(&Path) -> Option<Path>,
    ) -> Self {
        let map_or_keep = |path: &Path| map_argument(path).or_else(|| Some(path.clone()));
        let mut translated = self.translate(result_steps, map_or_keep);
        // A binding was lost, for example because its argument became nested.
        if translated.bindings().count() < self.bindings().count() {
            translated.copy_value_from(PolicyKey::Bind, self);
        }
        translated
    }
}

/// Translates an item of `idempotency_arguments`. An unchanged item keeps its spelling.
fn translate_key_argument(
    item: &str,
    map_argument: impl Fn(&Path) -> Option<Path>,
) -> Option<String> {
    let old_path = ToolPolicy::parse_key_argument(item);
    let new_path = map_argument(&old_path)?;
    if new_path == old_path {
        return Some(item.to_owned());
    }
    match new_path.keys() {
        [name] => Some(name.clone()),
        _ => Some(new_path.to_string()),
    }
}

/// Returns every path at which a value that `pointers` cover can be after `step`.
fn map_pointers(pointers: BTreeSet<Path>, step: &Step) -> BTreeSet<Path> {
    let (source, destination) = match step {
        Step::Move { from, to } | Step::Copy { from, to } => (from.clone(), to),
        Step::Convert {
            path,
            from: ConversionType::Array,
            ..
        } => (path.child("*"), path),
        _ => return pointers,
    };
    let common_prefix_length = source
        .keys()
        .iter()
        .zip(destination.keys())
        .take_while(|(source_key, destination_key)| source_key == destination_key)
        .count();
    // A conversion from an array has the source `path/*` and the destination `path`. The count is
    // at least 1 even if the source is a prefix of the destination.
    let moved_key_count = (source.keys().len() - common_prefix_length).max(1);

    let mut mapped = BTreeSet::new();
    for pointer in pointers {
        if let Some(suffix) = match_prefix(pointer.keys(), source.keys(), moved_key_count) {
            mapped.insert(
                suffix
                    .iter()
                    .fold(destination.clone(), |path, key| path.child(key)),
            );
        }
        // A pointer is dropped only if a move certainly removes its field. Keeping one that no
        // longer matches is harmless, whereas dropping one that matches would expose data.
        let is_moved_away = matches!(step, Step::Move { .. }) && pointer.is_within(&source);
        if !is_moved_away {
            mapped.insert(pointer);
        }
    }
    mapped
}

/// Matches `pointer` against the `source` path of a step, and returns the keys of `pointer` that
/// remain below `source`.
///
/// As in a redaction, the pointer may omit the `*` of a list, and the `result` key under which
/// SDKs wrap a value. The step changes only the last `moved_key_count` keys of `source`. A pointer
/// that ends before those keys covers both the source and the destination, so it does not match.
fn match_prefix<'a>(
    pointer: &'a [String],
    source: &[String],
    moved_key_count: usize,
) -> Option<&'a [String]> {
    let (Some((pointer_key, pointer_tail)), Some((source_key, source_tail))) =
        (pointer.split_first(), source.split_first())
    else {
        return (source.len() < moved_key_count).then_some(pointer);
    };

    let is_match = pointer_key == source_key || pointer_key == "*" || source_key == "*";
    if is_match && let Some(suffix) = match_prefix(pointer_tail, source_tail, moved_key_count) {
        return Some(suffix);
    }

    let is_omitted = pointer_key != source_key && matches!(source_key.as_str(), "*" | "result");
    if is_omitted {
        match_prefix(pointer, source_tail, moved_key_count)
    } else {
        None
    }
}
