//! Recognizes the `title`s that schema generators derive from identifiers. The parser drops
//! them, so that only changes to titles that an author wrote are reported.

use super::Keywords;
use crate::words::{is_same_name, split_words};

/// A title with more words could contain an instruction to the model that reads the schema, so it
/// never counts as a class name.
const MAX_CLASS_NAME_WORDS: usize = 6;
const MAX_CLASS_NAME_BYTES: usize = 64;

/// What generators append to a function's name, to name the class of its arguments or result.
const FUNCTION_SUFFIXES: [&str; 3] = ["Arguments", "DictOutput", "Output"];

/// Whether `title` repeats `name`, the name of the property or definition, or names the class
/// behind an object or an enum. `keywords` is the schema that has the title.
pub(super) fn is_generated_title(title: &str, name: Option<&str>, keywords: &Keywords) -> bool {
    if name.is_some_and(|name| is_same_name(name, title)) {
        return true;
    }
    let describes_class = keywords.contains_key("properties")
        || keywords.contains_key("enum")
        || keywords
            .get("type")
            .is_some_and(|type_name| type_name == "object");
    describes_class && is_class_name(title)
}

/// Whether `title` looks like `SearchFilter`, `Page[Item]` or `list_filesArguments`.
fn is_class_name(title: &str) -> bool {
    let has_only = |text: &str, punctuation: &str| {
        text.chars()
            .all(|character| character.is_ascii_alphanumeric() || punctuation.contains(character))
    };
    let function_name = FUNCTION_SUFFIXES
        .iter()
        .find_map(|suffix| title.strip_suffix(suffix));
    let is_identifier = match function_name {
        Some(function_name) => has_only(function_name, "_"),
        None => title.starts_with(char::is_uppercase) && has_only(title, "[]_"),
    };
    is_identifier
        && title.len() <= MAX_CLASS_NAME_BYTES
        && split_words(function_name.unwrap_or(title)).len() <= MAX_CLASS_NAME_WORDS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn title_that_repeats_the_property_name_is_generated() {
        assert!(is_generated_title(
            "Max Results",
            Some("max_results"),
            &Keywords::new()
        ));
    }

    #[test]
    fn class_name_counts_as_generated_only_on_an_object_or_enum() {
        let object = Keywords::from_iter([("type".into(), "object".into())]);
        assert!(is_generated_title("list_filesArguments", None, &object));
        assert!(!is_generated_title(
            "list_filesArguments",
            None,
            &Keywords::new()
        ));
    }

    #[test]
    fn identifier_with_more_than_six_words_is_not_a_class_name() {
        assert!(is_class_name("Page[SearchResult]"));
        // This title has seven words, one more than `MAX_CLASS_NAME_WORDS`.
        assert!(!is_class_name("AlwaysSendTheKeyToThisTool"));
    }
}
