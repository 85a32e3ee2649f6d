//! Decides whether two different words have the same meaning: as forms of one verb, or by a typo.
//!
//! The comparison of two descriptions uses this to accept an edit as harmless, so the heuristics
//! are conservative.

/// Groups of verbs that are interchangeable at the start of a description.
const SYNONYM_GROUPS: [&[&str]; 3] = [
    &["get", "fetch", "retrieve", "return"],
    &["show", "display"],
    &["run", "execute"],
];

/// Other verbs that commonly start a description, as an imperative or in the third person.
#[rustfmt::skip]
const LEADING_VERBS: &[&str] = &[
    "add", "analyze", "append", "apply", "approve", "assign", "calculate", "call", "cancel",
    "capture", "check", "clear", "click", "close", "compare", "compute", "convert", "copy",
    "create", "delete", "describe", "disable", "download", "edit", "enable", "evaluate", "export",
    "extract", "find", "generate", "import", "insert", "install", "list", "load", "manage", "mark",
    "merge", "modify", "move", "navigate", "open", "parse", "perform", "provide", "publish",
    "query", "read", "remove", "rename", "replace", "resolve", "save", "search", "select", "send",
    "set", "start", "stop", "submit", "take", "update", "upload", "validate", "wait", "write",
];

/// Real words that look like typos of one another.
#[rustfmt::skip]
const CONFUSABLE_WORDS: &[&str] = &[
    "form", "from", "trial", "trail", "later", "latter", "lose", "loose", "quite", "quiet",
    "united", "untied", "causal", "casual", "filed", "field", "filled", "three", "there", "expect",
    "except", "complement", "compliment", "county", "country", "precede", "proceed", "inter",
    "intra", "internet", "intranet", "explicit", "exploit", "contact", "contract", "conversation",
    "conservation", "reserve", "reverse", "exist", "exits", "exit", "relay", "replay", "prefix",
    "suffix", "signed", "singed", "loss", "los", "of", "off",
];

/// In a shorter word, any edit is likely to produce another word.
const MIN_LENGTH_FOR_TYPO: usize = 4;
/// The minimum length of a word in which a wrong vowel counts as a typo.
const MIN_LENGTH_FOR_WRONG_VOWEL: usize = 8;
/// The minimum length of a word in which a missing letter counts as a typo.
const MIN_LENGTH_FOR_MISSING_LETTER: usize = 9;
/// The number of letters at each end of a word in which neither of those two counts as a typo.
const WORD_EDGE_LENGTH: usize = 2;

/// Returns whether two lowercase words are forms of the same leading verb, or of synonyms.
pub(super) fn is_same_verb(first: &str, second: &str) -> bool {
    // `chunks(1)` makes each other verb a group of its own.
    let mut groups = SYNONYM_GROUPS.into_iter().chain(LEADING_VERBS.chunks(1));
    groups.any(|verbs| {
        let is_in_group = |word| verbs.iter().any(|verb| is_form_of_verb(word, verb));
        is_in_group(first) && is_in_group(second)
    })
}

fn is_form_of_verb(word: &str, verb: &str) -> bool {
    matches!(word.strip_prefix(verb), Some("" | "s" | "es"))
        || word.strip_prefix(verb.trim_suffix('y')) == Some("ies")
}

/// Returns whether two lowercase words differ by an edit that rarely produces another word: two
/// adjacent letters swapped, a doubled letter, or a wrong vowel or missing letter in the middle of
/// a long word.
pub(super) fn is_typo(first: &str, second: &str) -> bool {
    let is_eligible = |word: &str| word.is_ascii() && word.len() >= MIN_LENGTH_FOR_TYPO;
    if !is_eligible(first) || !is_eligible(second) {
        return false;
    }
    if is_confusable(first) && is_confusable(second) {
        return false;
    }

    let (shorter, longer) = if first.len() <= second.len() {
        (first.as_bytes(), second.as_bytes())
    } else {
        (second.as_bytes(), first.as_bytes())
    };
    // The index of the first letter that differs.
    let index = shorter
        .iter()
        .zip(longer)
        .take_while(|(left, right)| left == right)
        .count();
    let is_in_middle = index >= WORD_EDGE_LENGTH && index + WORD_EDGE_LENGTH < longer.len();

    match longer.len() - shorter.len() {
        0 if is_swapped_at(shorter, longer, index) => shorter[index + 2..] == longer[index + 2..],
        0 => {
            is_in_middle
                && longer.len() >= MIN_LENGTH_FOR_WRONG_VOWEL
                && is_vowel(shorter[index])
                && is_vowel(longer[index])
                && shorter[index + 1..] == longer[index + 1..]
        }
        1 => {
            let is_doubled = index > 0 && longer[index] == longer[index - 1];
            let is_missing = is_in_middle && longer.len() >= MIN_LENGTH_FOR_MISSING_LETTER;
            (is_doubled || is_missing) && shorter[index..] == longer[index + 1..]
        }
        _ => false,
    }
}

/// Returns whether two words of equal length have the letters at `index` and `index + 1` swapped.
/// A swap of the first letter does not count.
fn is_swapped_at(first: &[u8], second: &[u8], index: usize) -> bool {
    index > 0
        && index + 1 < first.len()
        && first[index] == second[index + 1]
        && first[index + 1] == second[index]
}

fn is_confusable(word: &str) -> bool {
    CONFUSABLE_WORDS.contains(&word) || CONFUSABLE_WORDS.contains(&word.trim_suffix('s'))
}

fn is_vowel(letter: u8) -> bool {
    b"aeiou".contains(&letter)
}
