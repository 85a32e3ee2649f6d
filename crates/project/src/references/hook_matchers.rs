//! Converts the `matcher` of a client's hook into the tool name patterns that it selects.
//!
//! A *hook* is a command that an MCP client runs before or after a tool call, and its *matcher*
//! selects the tools. Claude Code names a tool `mcp__SERVER__TOOL`, and Gemini CLI names it
//! `mcp_SERVER_TOOL`.
//!
//! A lint checks the patterns against the servers' actual tools, because a hook for a renamed tool
//! silently stops running.

/// How a client interprets the matcher of a hook.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MatcherSyntax {
    /// The matcher is an unanchored regular expression, as in Gemini CLI.
    Regex,
    /// A matcher without regex metacharacters is a list of exact names, as in Claude Code.
    ListOrRegex,
}

/// Returns the patterns that `matcher` selects, with `*` as the wildcard.
///
/// The result is empty for a regular expression that uses more than `|`, `.*`, anchors and one
/// group.
pub(super) fn expand_matcher(matcher: &str, syntax: MatcherSyntax) -> Vec<String> {
    let has_metacharacter = matcher.contains(|character: char| {
        !character.is_ascii_alphanumeric() && !"_-|, ".contains(character)
    });
    let is_regex = syntax == MatcherSyntax::Regex || has_metacharacter;

    let simplified = matcher
        .replace(".*", "*")
        .replace("(?:", "(")
        .replace(['^', ' '], "")
        .replace(',', "|");
    let alternatives = expand_group(&simplified).unwrap_or(simplified);
    if alternatives.contains(['(', '[', '\\', '+', '?', '.']) {
        return Vec::new();
    }
    alternatives
        .split('|')
        .map(|alternative| to_pattern(alternative, is_regex))
        .collect()
}

/// Rewrites the first group, so that `a(b|c)d` becomes `abd|acd`. Returns `None` if there is none.
fn expand_group(text: &str) -> Option<String> {
    let (prefix, rest) = text.split_once('(')?;
    let (group, suffix) = rest.split_once(')')?;
    let alternatives: Vec<_> = group
        .split('|')
        .map(|choice| format!("{prefix}{choice}{suffix}"))
        .collect();
    Some(alternatives.join("|"))
}

fn to_pattern(alternative: &str, is_regex: bool) -> String {
    match alternative.strip_suffix('$') {
        Some(anchored) => anchored.to_owned(),
        // Without `$`, a regular expression also matches every longer name.
        None if is_regex && !alternative.ends_with('*') => format!("{alternative}*"),
        // Unlike in a permission rule, a server's name alone matches none of its tools. The suffix
        // gives `mcp__SERVER` an empty tool name, which no tool has.
        None if !is_regex && alternative.matches("__").count() == 1 => format!("{alternative}__"),
        None => alternative.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matcher_without_metacharacters_is_a_list_of_exact_names() {
        assert_eq!(
            expand_matcher("Bash, mcp__a__get|mcp__b", MatcherSyntax::ListOrRegex),
            ["Bash", "mcp__a__get", "mcp__b__"]
        );
    }

    #[test]
    fn matcher_with_a_group_expands_to_unanchored_patterns() {
        assert_eq!(
            expand_matcher("^mcp__a__(get|put)", MatcherSyntax::ListOrRegex),
            ["mcp__a__get*", "mcp__a__put*"]
        );
    }

    #[test]
    fn regex_alternative_is_exact_only_with_an_end_anchor() {
        assert_eq!(
            expand_matcher("mcp_a_get$|mcp_a_put", MatcherSyntax::Regex),
            ["mcp_a_get", "mcp_a_put*"]
        );
    }

    #[test]
    fn regex_with_a_character_class_yields_no_patterns() {
        assert!(expand_matcher("mcp_a_[gs]et", MatcherSyntax::Regex).is_empty());
    }
}
