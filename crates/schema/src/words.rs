//! Splits identifiers into words, so that names can be compared across naming conventions.

/// Returns the lowercase words of `maxResults`, `max_results`, `MAX-RESULTS` or a sentence.
pub fn split_words(text: &str) -> Vec<String> {
    let characters: Vec<char> = text.chars().collect();
    let mut words = vec![String::new()];
    for (index, &character) in characters.iter().enumerate() {
        let is_separator = !character.is_alphanumeric();
        if is_separator || is_camel_case_boundary(&characters, index) {
            words.push(String::new());
        }
        if !is_separator && let Some(word) = words.last_mut() {
            word.extend(character.to_lowercase());
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

/// Whether a capital at `index` starts a word, as the `H` and the `R` of `maxHTTPResults` do.
fn is_camel_case_boundary(characters: &[char], index: usize) -> bool {
    if index == 0 || !characters[index].is_uppercase() {
        return false;
    }
    !characters[index - 1].is_uppercase()
        || characters
            .get(index + 1)
            .is_some_and(|next| next.is_lowercase())
}

/// Whether two names differ at most in case and separators.
pub fn is_same_name(left: &str, right: &str) -> bool {
    normalize_name(left).eq(normalize_name(right))
}

/// Returns the characters of `name` in lowercase and without separators.
pub(crate) fn normalize_name(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|character| !matches!(character, ' ' | '_' | '-' | '.'))
        .flat_map(char::to_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPELLINGS: [&str; 4] = [
        "maxHTTPResults",
        "max_http_results",
        "MAX-HTTP-RESULTS",
        "Max Http Results",
    ];

    #[test]
    fn split_words_gives_the_same_words_for_each_naming_convention() {
        for name in SPELLINGS {
            assert_eq!(split_words(name), ["max", "http", "results"]);
        }
    }

    #[test]
    fn is_same_name_ignores_case_and_separators() {
        for name in SPELLINGS {
            assert!(is_same_name(name, "maxhttpresults"));
        }
    }
}
