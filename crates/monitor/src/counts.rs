//! Converts the integers of the store to the counts that messages print.

/// Converts a non-negative integer to a count. It saturates.
pub(crate) fn to_count(value: impl TryInto<usize>) -> usize {
    value.try_into().unwrap_or(usize::MAX)
}
