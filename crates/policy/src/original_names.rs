//! The names that a tool and its arguments had before any rename.
//!
//! Idempotency keys and rollout metrics use these names, so that they survive renames.
//!
//! Renames are recorded by *adapters*, each of which translates calls from one *revision* (an
//! approved catalog) to another. The *key arguments* are those that form the idempotency key.

use std::{collections::BTreeSet, iter::successors};

use toolkeel_contract::{Adapter, ToolPolicy, Translation};
use toolkeel_schema::translate::{Path, Step};

/// The rename history of one tool.
///
/// It follows the direction of each adapter and ignores the order of revisions, which an approval
/// can change.
pub struct OriginalNames {
    /// The name of the tool before its first rename.
    pub original_tool_name: String,
    /// The current name of the tool, and every earlier name.
    pub tool_names: BTreeSet<String>,
    /// The arguments that form the idempotency key, sorted by their original paths.
    pub key_arguments: Vec<String>,
}

impl OriginalNames {
    /// Traces `tool_name` and its `key_arguments` backwards through `adapters`.
    pub(crate) fn new<'a>(
        adapters: &[Adapter],
        tool_name: &str,
        key_arguments: impl Iterator<Item = &'a str>,
    ) -> Self {
        let iter_translations = || adapters.iter().flat_map(|adapter| &adapter.tools);
        let (original_tool_name, tool_names) = trace_renames(tool_name.to_owned(), |name| {
            iter_translations()
                .find(|(_, translation)| translation.rename.as_ref() == Some(name))
                .map(|(old_name, _)| old_name.clone())
        });

        let tool_translations: Vec<&Translation> = iter_translations()
            .filter(|(old_name, translation)| {
                tool_names.contains(translation.target_name(old_name))
            })
            .map(|(_, translation)| translation)
            .collect();
        let find_previous_path = |path: &Path| {
            tool_translations
                .iter()
                .map(|translation| Step::map_path_backward(&translation.argument_steps, path))
                .find(|old_path| old_path != path)
        };
        let mut key_arguments: Vec<_> = key_arguments.map(String::from).collect();
        key_arguments.sort_by_cached_key(|argument| {
            let (original_path, _) =
                trace_renames(ToolPolicy::parse_key_argument(argument), find_previous_path);
            original_path
        });

        Self {
            original_tool_name,
            tool_names,
            key_arguments,
        }
    }
}

/// Follows `find_previous` from `start`, and returns the earliest name with all visited names.
///
/// If the renames form a cycle, the smallest name in the cycle counts as the earliest.
fn trace_renames<T: Ord + Clone>(
    start: T,
    find_previous: impl Fn(&T) -> Option<T>,
) -> (T, BTreeSet<T>) {
    let mut visited = BTreeSet::from([start.clone()]);
    let mut current = start;
    while let Some(previous) = find_previous(&current) {
        if !visited.insert(previous.clone()) {
            let cycle = successors(find_previous(&previous), |name| {
                if *name == previous {
                    None
                } else {
                    find_previous(name)
                }
            });
            return (cycle.min().unwrap_or(previous), visited);
        }
        current = previous;
    }
    (current, visited)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trace_renames_returns_the_start_of_a_chain() {
        let trace = trace_renames(3_u8, |number| number.checked_sub(1));
        assert_eq!(trace, (0, BTreeSet::from([0, 1, 2, 3])));
    }

    #[test]
    fn trace_renames_returns_the_smallest_name_of_a_cycle_from_any_start() {
        for start in 0..3 {
            assert_eq!(trace_renames(start, |number| Some((number + 1) % 3)).0, 0);
        }
    }
}
