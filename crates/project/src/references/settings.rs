//! Finds tool names in the settings files of clients, and in `toolkeel.toml`.
//!
//! A *reference* is one occurrence of a tool's name, and its *name format* is how an MCP client
//! qualifies the name, as in `mcp__SERVER__TOOL`. A reference has the kind `Deny` if its rule
//! restricts the tool in any way, such as by asking for approval, because the restriction is lost
//! if the tool is renamed.
//!
//! A lint checks the references against the servers' actual tools.

use serde_json::Value;
use toolkeel_contract::{NameFormat, PolicyKey, Reference, ReferenceKind};

use super::{
    hook_matchers::{MatcherSyntax, expand_matcher},
    name_formats::{CLAUDE, CURSOR, GEMINI, ZED},
};
use crate::document::Document;

/// The keys under which a server's entry lists unprefixed tool names, in Gemini CLI, Codex, Cline
/// and Windsurf.
const ENTRY_LIST_KEYS: [(&str, ReferenceKind); 7] = [
    ("includeTools", ReferenceKind::Allow),
    ("excludeTools", ReferenceKind::Deny),
    ("enabled_tools", ReferenceKind::Allow),
    ("disabled_tools", ReferenceKind::Deny),
    ("autoApprove", ReferenceKind::Allow),
    ("alwaysAllow", ReferenceKind::Allow),
    ("disabledTools", ReferenceKind::Deny),
];

/// A value in a document, with the key path from which its line can be found.
#[derive(Clone)]
struct DocumentNode<'a> {
    document: &'a Document,
    /// The value, which is `null` if the path does not exist.
    value: &'a Value,
    keys: Vec<String>,
}

impl<'a> DocumentNode<'a> {
    fn new(document: &'a Document, keys: &[&str]) -> Self {
        Self {
            document,
            value: document.get_value(keys),
            keys: keys.iter().map(|&key| key.to_owned()).collect(),
        }
    }

    fn build_child(&self, key: String, value: &'a Value) -> Self {
        let mut keys = self.keys.clone();
        keys.push(key);
        Self {
            document: self.document,
            value,
            keys,
        }
    }

    fn get(&self, key: &str) -> Self {
        self.build_child(key.to_owned(), &self.value[key])
    }

    /// Returns the items of an array. A string counts as an array of one item.
    fn list_items(&self) -> Vec<Self> {
        match self.value {
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| self.build_child(index.to_string(), item))
                .collect(),
            Value::String(_) => vec![self.clone()],
            _ => Vec::new(),
        }
    }

    /// Returns the keys and the values of an object.
    fn list_members(&self) -> Vec<(&'a str, Self)> {
        let members = self.value.as_object().into_iter().flatten();
        members
            .map(|(key, _)| (key.as_str(), self.get(key)))
            .collect()
    }

    /// Returns a reference to the tool `name`, located at this node.
    fn build_reference(
        &self,
        name: &str,
        name_format: &NameFormat,
        kind: ReferenceKind,
    ) -> Reference {
        Reference {
            text: name.to_owned(),
            name_format: name_format.clone(),
            kind,
            location: self.document.locate(&self.keys),
        }
    }

    /// Returns a reference for each string in this list.
    fn collect_list(&self, name_format: &NameFormat, kind: ReferenceKind) -> Vec<Reference> {
        let parse_item = |item: Self| {
            let rule = item.value.as_str()?.trim();
            // Cursor's CLI writes `Mcp(NAME)`. Other clients may append a condition in parentheses.
            Some(match rule.strip_circumfix("Mcp(", ')') {
                Some(name) => item.build_reference(name, &CURSOR, kind),
                None => item.build_reference(rule.split('(').next()?, name_format, kind),
            })
        };
        self.list_items()
            .into_iter()
            .filter_map(parse_item)
            .collect()
    }

    /// Returns a reference for each key of this object. `is_restriction` classifies its value.
    fn collect_keys(
        &self,
        name_format: &NameFormat,
        is_restriction: impl Fn(&Value) -> bool,
    ) -> Vec<Reference> {
        self.list_members()
            .into_iter()
            .map(|(name, rule)| {
                rule.build_reference(name, name_format, to_kind(is_restriction(rule.value)))
            })
            .collect()
    }
}

fn to_kind(is_restriction: bool) -> ReferenceKind {
    if is_restriction {
        ReferenceKind::Deny
    } else {
        ReferenceKind::Allow
    }
}

/// Returns the references in the entry of `server`, which is at the path `keys` in a client's file.
pub(crate) fn collect_from_client_entry(
    document: &Document,
    keys: &[&str],
    server: &str,
) -> Vec<Reference> {
    let entry = DocumentNode::new(document, keys);
    let name_format = NameFormat::Unprefixed(server.to_owned());

    let mut references = Vec::new();
    for (key, kind) in ENTRY_LIST_KEYS {
        references.extend(entry.get(key).collect_list(&name_format, kind));
    }
    references.extend(
        entry
            .get("tools")
            .collect_keys(&name_format, |rule| rule["approval_mode"] == "prompt"),
    );
    references
}

/// Returns the references in the table of `server` in `toolkeel.toml`.
pub(crate) fn collect_from_server_table(document: &Document, server: &str) -> Vec<Reference> {
    let table = DocumentNode::new(document, &["servers", server]);
    let name_format = NameFormat::Unprefixed(server.to_owned());
    // A guard is a key that restricts or deduplicates the calls of a tool, such as `scopes`.
    let has_guard = |policy: &Value| {
        PolicyKey::GUARDS
            .iter()
            .any(|key| policy.get(key.name()).is_some())
    };

    let mut references = table
        .get("include_tools")
        .collect_list(&name_format, ReferenceKind::Allow);
    references.extend(
        table
            .get("exclude_tools")
            .collect_list(&name_format, ReferenceKind::Deny),
    );
    references.extend(table.get("tools").collect_keys(&name_format, has_guard));
    references
}

/// Returns the references in a client's file, outside the entries of its servers.
///
/// The keys of every client are searched, since no two clients give the same key different
/// meanings.
pub(crate) fn collect_from_settings(document: &Document) -> Vec<Reference> {
    let root = DocumentNode::new(document, &[]);

    let mut references = root
        .get("mcpAllowlist")
        .collect_list(&CURSOR, ReferenceKind::Allow);
    for (key, kind) in [
        ("allow", ReferenceKind::Allow),
        ("ask", ReferenceKind::Deny),
        ("deny", ReferenceKind::Deny),
    ] {
        references.extend(root.get("permissions").get(key).collect_list(&CLAUDE, kind));
    }
    for (key, kind) in [
        ("allowed", ReferenceKind::Allow),
        ("exclude", ReferenceKind::Deny),
    ] {
        references.extend(root.get("tools").get(key).collect_list(&GEMINI, kind));
    }
    references.extend(collect_from_hooks(&root.get("hooks")));
    references.extend(collect_from_gemini_policies(&root.get("rule")));
    references.extend(collect_from_zed_agent(&root.get("agent")));
    references
}

/// Searches the hooks of Claude Code and Gemini CLI, which are grouped by event.
fn collect_from_hooks(hooks_by_event: &DocumentNode<'_>) -> Vec<Reference> {
    let mut references = Vec::new();
    for (event, hooks) in hooks_by_event.list_members() {
        // A hook that runs before a call can block it.
        let kind = to_kind(matches!(event, "PreToolUse" | "BeforeTool"));
        // `BeforeTool` and `AfterTool` are events of Gemini CLI, whose matchers are always regular
        // expressions.
        let syntax = match event {
            "BeforeTool" | "AfterTool" => MatcherSyntax::Regex,
            _ => MatcherSyntax::ListOrRegex,
        };
        for hook in hooks.list_items() {
            let matcher = hook.get("matcher");
            for name in expand_matcher(matcher.value.as_str().unwrap_or(""), syntax) {
                let name_format = if name.starts_with("mcp__") {
                    &CLAUDE
                } else {
                    &GEMINI
                };
                references.push(matcher.build_reference(&name, name_format, kind));
            }
        }
    }
    references
}

/// Searches the `[[rule]]` tables of a Gemini CLI policy file. If a rule names its server in
/// `mcpName`, its `toolName` has no prefix.
fn collect_from_gemini_policies(rules: &DocumentNode<'_>) -> Vec<Reference> {
    let mut references = Vec::new();
    for rule in rules.list_items() {
        let name_format = match rule.value["mcpName"].as_str() {
            Some(server) => NameFormat::Unprefixed(server.to_owned()),
            None => GEMINI,
        };
        let kind = to_kind(rule.value["decision"] != "allow");
        references.extend(rule.get("toolName").collect_list(&name_format, kind));
    }
    references
}

/// Searches Zed's `agent` settings: the permission of each tool, and the tools that each profile
/// enables or disables.
fn collect_from_zed_agent(agent: &DocumentNode<'_>) -> Vec<Reference> {
    let permissions = agent.get("tool_permissions").get("tools");
    let mut references = permissions.collect_keys(&ZED, |rule| rule["default"] != "allow");
    for (_, profile) in agent.get("profiles").list_members() {
        for (server, entry) in profile.get("context_servers").list_members() {
            let name_format = NameFormat::Unprefixed(server.to_owned());
            references.extend(
                entry
                    .get("tools")
                    .collect_keys(&name_format, |is_enabled| is_enabled == false),
            );
        }
    }
    references
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the name of each reference in the settings `json`, and whether it is a restriction.
    fn collect_restrictions(json: &str) -> Vec<(String, bool)> {
        collect_from_settings(&Document::from_text("settings.json", json))
            .into_iter()
            .map(|reference| {
                (
                    reference.text,
                    matches!(reference.kind, ReferenceKind::Deny),
                )
            })
            .collect()
    }

    #[test]
    fn permission_that_asks_for_approval_is_a_restriction_without_its_condition() {
        assert_eq!(
            collect_restrictions(
                r#"{"permissions": {"ask": ["mcp__a__b(x)"], "allow": ["Mcp(a:c)"]}}"#
            ),
            [("a:c".to_owned(), false), ("mcp__a__b".to_owned(), true)]
        );
    }

    #[test]
    fn only_a_hook_before_the_call_is_a_restriction() {
        let json = r#"{"hooks": {
            "PreToolUse": [{"matcher": "mcp__a__b"}],
            "PostToolUse": [{"matcher": "mcp__a__c"}]
        }}"#;
        assert_eq!(
            collect_restrictions(json),
            [
                ("mcp__a__b".to_owned(), true),
                ("mcp__a__c".to_owned(), false)
            ]
        );
    }
}
