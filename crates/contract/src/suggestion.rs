//! Suggests a correction for a misspelled name.

/// The Jaro-Winkler similarity that a candidate must exceed to be suggested.
const SIMILARITY_THRESHOLD: f64 = 0.8;

/// Returns the one of `candidates` that `name` is most likely a misspelling of, ignoring case.
pub fn find_closest_name<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let name = name.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| {
            (
                strsim::jaro_winkler(&name, &candidate.to_lowercase()),
                candidate,
            )
        })
        .filter(|(similarity, _)| *similarity > SIMILARITY_THRESHOLD)
        .max_by(|(left, _), (right, _)| left.total_cmp(right))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn find_closest_name_corrects_a_transposition_in_any_case() {
        assert_eq!(
            find_closest_name("GitHbu", ["gitlab", "github"]),
            Some("github")
        );
    }

    #[test]
    fn find_closest_name_suggests_nothing_for_an_unrelated_name() {
        assert_eq!(find_closest_name("postgres", ["gitlab", "github"]), None);
    }
}
