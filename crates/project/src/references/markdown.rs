//! Finds tool names in the Markdown files of agents, skills, prompts and rules.
//!
//! A *reference* is one occurrence of a tool's name. Its *kind* says whether the file allows the
//! tool, denies it or only mentions it, and its *format* is how a client qualifies the name with
//! that of the server.
//!
//! Front matter is read line by line, because in real projects it is often not valid YAML.
//!
//! A lint checks the references against the servers' actual tools. A `Mention` may be unrelated
//! text, so it counts only if a tool has had that name.

use toolkeel_contract::{Location, NameFormat, Reference, ReferenceKind};

use super::name_formats::{CLAUDE, GEMINI, VS_CODE};

/// Returns the references in `text`, which is the contents of `file`.
pub(super) fn collect_references(text: &str, file: &str) -> Vec<Reference> {
    let mut references = Vec::new();
    let mut is_front_matter = false;
    // This is set while the lines belong to a front matter key that lists tools.
    let mut list_kind = None;

    for (index, mut line) in text.lines().enumerate() {
        if line.trim_end() == "---" {
            is_front_matter = index == 0;
            list_kind = None;
        } else if is_front_matter {
            // This removes a trailing YAML comment.
            line = line.split(" #").next().unwrap_or(line);
            if line.starts_with('#') {
                continue;
            }
            // An unindented word starts a top-level key, and ends the previous key's list.
            if line.starts_with(char::is_alphabetic) {
                list_kind = line.split_once(':').and_then(|(key, _)| classify_key(key));
            }
        }

        for token in line
            .split(|character: char| !character.is_alphanumeric() && !"_-.*/".contains(character))
        {
            let preceding_text = line
                .substr_range(token)
                .map_or("", |span| &line[..span.start]);
            // The period of a sentence and Markdown's bold markers are not part of the name.
            let name = token.trim_end_matches('.');
            let name = name.strip_circumfix("**", "**").unwrap_or(name);
            if let Some((name_format, default_kind)) =
                classify_name(name, preceding_text, list_kind.is_some())
            {
                references.push(Reference {
                    text: name.to_owned(),
                    name_format,
                    kind: list_kind.unwrap_or(default_kind),
                    location: Location {
                        file: file.to_owned(),
                        line: index + 1,
                    },
                });
            }
        }
    }
    references
}

/// Returns the kind of the tool list under the front matter `key`, if it is such a list.
fn classify_key(key: &str) -> Option<ReferenceKind> {
    match key.trim().to_lowercase().replace(['-', '_'], "").as_str() {
        "tools" | "allowedtools" => Some(ReferenceKind::Allow),
        "disallowedtools" | "excludetools" | "deniedtools" => Some(ReferenceKind::Deny),
        _ => None,
    }
}

/// Returns the format of `name` and its kind outside a tool list, or `None` if it is not a tool
/// name.
///
/// `preceding_text` is the start of the line up to `name`.
fn classify_name(
    name: &str,
    preceding_text: &str,
    is_in_list: bool,
) -> Option<(NameFormat, ReferenceKind)> {
    // `mcp__` is specific to tool names, but `mcp_` also starts identifiers such as `mcp_servers`,
    // so that is only a mention.
    if name.starts_with("mcp__") {
        return Some((CLAUDE, ReferenceKind::Allow));
    }
    if name.starts_with("mcp_") {
        return Some((GEMINI, ReferenceKind::Mention));
    }
    // In any other context, a name with a slash is more likely a path.
    if name.contains('/') && (is_in_list || preceding_text.ends_with("#tool:")) {
        return Some((VS_CODE, ReferenceKind::Allow));
    }

    // A single word, such as `search`, is too likely to have another meaning.
    let is_compound = name.trim_matches(['_', '-']).contains(['_', '-']) && !name.contains('*');
    let is_identifier = is_in_list || name.contains('_') || preceding_text.ends_with('`');
    if is_compound && is_identifier {
        return Some((
            // The server name `*` means that the tool may belong to any server.
            NameFormat::Unprefixed("*".to_owned()),
            ReferenceKind::Mention,
        ));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect_names(text: &str) -> Vec<String> {
        collect_references(text, "agent.md")
            .into_iter()
            .map(|reference| reference.text)
            .collect()
    }

    #[test]
    fn names_under_a_deny_key_in_front_matter_are_deny_references() {
        let references = collect_references(
            "---\ndenied_tools:\n  - crm/delete # mcp__a__b\n---\n",
            "agent.md",
        );
        let reference = references.last().unwrap();
        assert_eq!(reference.text, "crm/delete");
        assert!(matches!(reference.kind, ReferenceKind::Deny));
        assert_eq!(reference.location.line, 3);
    }

    #[test]
    fn prose_yields_qualified_and_code_like_names() {
        assert_eq!(
            collect_names("Use **mcp__crm__get**, `list-users`, #tool:crm/find or get_user."),
            ["mcp__crm__get", "list-users", "crm/find", "get_user"]
        );
    }

    #[test]
    fn prose_yields_no_plain_words_hyphenated_words_or_paths() {
        assert!(collect_names("Run `search` on the well-formed file src/main.").is_empty());
    }
}
