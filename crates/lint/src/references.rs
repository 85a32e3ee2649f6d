//! Checks references against catalogs. A *reference* is a tool's name, or a pattern with `*`, in an
//! allow-list, a deny-list or an agent's file. Clients silently ignore one that matches nothing.
//!
//! A *catalog* is everything that a server declares, including its tools. The *lock* is the
//! reviewed record of each catalog, and omits the tools that the project's filter excludes. A
//! *mention* is a reference in free text, which may not mean a tool at all.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde_json::json;
use toolkeel_contract::{
    Catalog, CatalogFilter, Finding, NameFormat, Reference, ReferenceKind, Section,
    SecurityCategory, Subject, ToolPolicy, guards,
    rules::{
        Rule,
        catalog::TOOL_RENAMED,
        references::{DENY_UNMATCHED, REFERENCE_MISSING, REFERENCE_RENAMED},
    },
};
use toolkeel_schema::{Digest, translate::Path};

use crate::subject::{has_only_name_characters, sanitize_name};

/// The new name of each renamed tool, by server and old name.
type Renames<'a> = HashMap<(&'a str, &'a str), &'a str>;

/// A server's catalogs before and after a change. Without a change, both are the same object.
pub struct ServerCatalogs<'a> {
    /// The server's name in the configuration.
    pub name: &'a str,
    /// The filter that selects the server's locked tools.
    pub scope: &'a CatalogFilter,
    /// The catalog before the change.
    pub old: &'a Catalog,
    /// The catalog after the change.
    pub new: &'a Catalog,
    /// Whether `new` was fetched from the server, and so also records the tools that `scope`
    /// excludes.
    pub is_live: bool,
}

impl ServerCatalogs<'_> {
    /// Returns whether `pattern` matches a tool after the change. A tool that the filter excludes
    /// is in no lock, so it is assumed to exist unless the catalog is live.
    fn has_matching_tool(&self, pattern: &str) -> bool {
        let is_match = |tool: &String| matches_name(pattern, tool);
        let tools = self.new.entries(Section::Tools);
        if tools.contains_key(pattern) || tools.keys().chain(&self.new.filtered_tools).any(is_match)
        {
            return true;
        }
        if self.is_live {
            return false;
        }

        let is_not_included = self
            .scope
            .include_tools
            .as_ref()
            .is_some_and(|included| !included.contains(pattern));
        is_not_included || self.scope.exclude_tools.iter().any(is_match)
    }
}

/// A reference that applies to a particular server.
struct ResolvedReference<'a> {
    reference: &'a Reference,
    /// The part of the reference that matches tool names.
    tool_pattern: &'a str,
    /// Whether the reference names the server without a wildcard.
    names_server: bool,
}

/// Returns `None` if `reference` does not apply to `server`.
fn resolve_reference<'a>(reference: &'a Reference, server: &str) -> Option<ResolvedReference<'a>> {
    let (server_pattern, tool_pattern) = match &reference.name_format {
        NameFormat::Unprefixed(server_pattern) => {
            (server_pattern.as_str(), reference.text.as_str())
        }
        NameFormat::Prefixed { prefix, separator } => {
            let text = reference.text.strip_prefix(prefix)?;
            // A server's name may contain the separator, so every split is tried.
            let splits = text
                .match_indices(separator)
                .map(|(index, _)| (&text[..index], &text[index + separator.len()..]));
            // In Claude Code, a server's name alone stands for all of its tools.
            let whole_server = (*separator == "__").then_some((text, "*"));
            splits
                .chain(whole_server)
                .find(|(server_pattern, _)| matches_name(server_pattern, server))?
        }
    };
    matches_name(server_pattern, server).then(|| ResolvedReference {
        reference,
        tool_pattern,
        names_server: !server_pattern.contains('*'),
    })
}

/// Reports the `references` that match no tool or that miss a renamed tool, and the tool policies
/// that name a missing field. `changes` has the findings of each server's diff from `old` to `new`.
pub fn check_references(
    references: &[Reference],
    servers: &[ServerCatalogs<'_>],
    changes: &[Finding],
) -> Vec<Finding> {
    let renames = collect_renames(changes);
    let mut findings = Vec::new();
    for server in servers {
        let policy_findings = check_policy_targets(server, &renames);
        findings.extend(
            policy_findings
                .into_iter()
                .map(|finding| finding.with_server(Some(server.name))),
        );

        let checker = ReferenceChecker::new(references, server, servers, &renames);
        let mut reported = BTreeSet::new();
        for resolved in &checker.references {
            for stale in checker.check_reference(resolved) {
                if reported.insert((&resolved.reference.location, stale.tool)) {
                    findings.push(
                        stale
                            .into_finding(resolved.reference)
                            .with_server(Some(server.name)),
                    );
                }
            }
        }
    }
    findings
}

fn collect_renames(changes: &[Finding]) -> Renames<'_> {
    changes
        .iter()
        .filter(|change| change.rule.id == TOOL_RENAMED.id)
        .filter_map(|change| {
            let (_, old_name) = change.subject.entry()?;
            let new_name = change.new_value.as_ref()?.as_str()?;
            Some(((change.server.as_deref()?, old_name), new_name))
        })
        .collect()
}

/// A tool that a reference does not match any more, or never matched.
struct StaleReference<'a> {
    /// The rule that applies unless the reference is in a deny-list.
    rule: &'static Rule,
    tool: &'a str,
    new_name: Option<&'a str>,
    message: String,
}

impl StaleReference<'_> {
    fn into_finding(self, reference: &Reference) -> Finding {
        let is_denial = reference.kind == ReferenceKind::Deny;
        // The context enters the finding's id, by which users suppress the finding. It omits the
        // line number, so that the id survives other edits of the file.
        let context = json!([reference.location.file, reference.text, self.new_name]);
        Finding {
            subject: Subject::Tool(self.tool.to_owned()),
            security_category: is_denial.then_some(SecurityCategory::DenyList),
            location: Some(reference.location.clone()),
            context_digest: Some(Digest::from_json(&context)),
            ..Finding::new(
                if is_denial {
                    &DENY_UNMATCHED
                } else {
                    self.rule
                },
                self.message,
            )
        }
    }
}

/// Checks the references that apply to one server.
struct ReferenceChecker<'a> {
    server: &'a ServerCatalogs<'a>,
    all_servers: &'a [ServerCatalogs<'a>],
    renames: &'a Renames<'a>,
    references: Vec<ResolvedReference<'a>>,
    /// The tools that the change removes or renames.
    removed_tools: Vec<&'a str>,
    /// Whether the new catalog may have a tool that the old one did not have.
    may_have_new_tools: bool,
}

impl<'a> ReferenceChecker<'a> {
    fn new(
        references: &'a [Reference],
        server: &'a ServerCatalogs<'a>,
        all_servers: &'a [ServerCatalogs<'a>],
        renames: &'a Renames<'a>,
    ) -> Self {
        let old_tools = server.old.entries(Section::Tools);
        let new_tools = server.new.entries(Section::Tools);
        let removed_tools = old_tools
            .keys()
            .filter(|tool| !new_tools.contains_key(*tool) && server.scope.includes_tool(tool));
        Self {
            server,
            all_servers,
            renames,
            references: references
                .iter()
                .filter_map(|reference| resolve_reference(reference, server.name))
                .collect(),
            removed_tools: removed_tools.map(String::as_str).collect(),
            // With one catalog on both sides, there is no change from which to rule that out.
            may_have_new_tools: std::ptr::eq(server.old, server.new)
                || new_tools.keys().any(|tool| !old_tools.contains_key(tool)),
        }
    }

    fn check_reference(&self, resolved: &ResolvedReference<'a>) -> Vec<StaleReference<'a>> {
        let mut matched_tools = self
            .removed_tools
            .iter()
            .copied()
            .filter(|tool| matches_name(resolved.tool_pattern, tool))
            .peekable();
        let first_removed_tool = matched_tools.peek().copied();
        let renamed_tools: Vec<_> = matched_tools
            .filter_map(|tool| Some((tool, *self.renames.get(&(self.server.name, tool))?)))
            .collect();
        if renamed_tools.is_empty() {
            return Vec::from_iter(self.check_unrenamed(resolved, first_removed_tool));
        }

        let text = &resolved.reference.text;
        renamed_tools
            .into_iter()
            .filter(|(tool, new_name)| !self.covers_new_name(resolved, tool, new_name))
            .map(|(tool, new_name)| StaleReference {
                rule: &REFERENCE_RENAMED,
                tool,
                new_name: Some(new_name),
                message: format!("`{text}` does not match the tool's new name, `{new_name}`"),
            })
            .collect()
    }

    /// Checks a reference that matches no renamed tool. `removed_tool` is the first removed tool
    /// that it matches.
    fn check_unrenamed(
        &self,
        resolved: &ResolvedReference<'a>,
        removed_tool: Option<&'a str>,
    ) -> Option<StaleReference<'a>> {
        let Reference { text, kind, .. } = resolved.reference;
        let is_denial = *kind == ReferenceKind::Deny;
        let is_wildcard = resolved.tool_pattern == "*";

        // The new tool may be the denied one under a name that the diff did not recognize.
        if let Some(tool) = removed_tool
            && is_denial
            && self.may_have_new_tools
            && !is_wildcard
            && self.matches_any_tool(resolved.reference)
        {
            let message =
                format!("`{text}` matched this tool, which was removed while another was added");
            return Some(StaleReference {
                rule: &DENY_UNMATCHED,
                tool,
                new_name: None,
                message,
            });
        }

        // A reference that matches nothing is reported only if it is meant for this server: it
        // matched a removed tool, or it is a list entry that names the server. `*` is exempt,
        // unless it denies the tools of a server from which the change removes all tools.
        let is_intended_for_server =
            removed_tool.is_some() || (resolved.names_server && *kind != ReferenceKind::Mention);
        let denies_emptied_server = is_denial
            && resolved.names_server
            && removed_tool.is_some()
            && self.server.new.entries(Section::Tools).is_empty();
        let must_match = is_intended_for_server && (!is_wildcard || denies_emptied_server);
        if !must_match || self.matches_any_tool(resolved.reference) {
            return None;
        }
        Some(StaleReference {
            rule: &REFERENCE_MISSING,
            tool: removed_tool.unwrap_or(resolved.tool_pattern),
            new_name: None,
            message: format!("`{text}` matches no tool of the server"),
        })
    }

    /// Returns whether the reference matches `new_name`, or its list has a separate entry for it.
    fn covers_new_name(
        &self,
        resolved: &ResolvedReference<'_>,
        old_name: &str,
        new_name: &str,
    ) -> bool {
        let reference = resolved.reference;
        matches_name(resolved.tool_pattern, new_name)
            || self.references.iter().any(|other| {
                other.reference.kind == reference.kind
                    && other.reference.location.file == reference.location.file
                    && matches_name(other.tool_pattern, new_name)
                    && !matches_name(other.tool_pattern, old_name)
            })
    }

    /// Returns whether `reference` matches a tool of any server after the change.
    fn matches_any_tool(&self, reference: &Reference) -> bool {
        self.all_servers.iter().any(|server| {
            resolve_reference(reference, server.name)
                .is_some_and(|resolved| server.has_matching_tool(resolved.tool_pattern))
        })
    }
}

/// Reports the tool policies that name an argument or a result field that their tool does not have.
/// A *tool policy* holds what a schema cannot declare, such as the fields to redact.
fn check_policy_targets(server: &ServerCatalogs<'_>, renames: &Renames<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, tool) in server.new.entries(Section::Tools) {
        // An output schema may omit fields that results contain. If the old schema declared a
        // field, however, its absence from the new one is reported.
        let was_declared = |pointer: &Path| {
            let rename = renames.iter().find(|((server_name, _), new_name)| {
                *server_name == server.name && *new_name == name
            });
            let old_name = rename.map_or(name.as_str(), |((_, old_name), _)| old_name);
            let old_tool = server.old.entries(Section::Tools).get(old_name);
            old_tool
                .is_some_and(|old_tool| guards::declares_field(&old_tool["outputSchema"], pointer))
        };
        // The *declared* policy is the one that the user wrote. The server may publish further
        // keys. A policy's *targets* are the arguments and result fields that it names.
        let policy = ToolPolicy::compute_effective(tool, server.new.declared_policy(name));
        findings.extend(guards::check_targets(name, tool, &policy, &was_declared));
    }
    findings
}

/// Returns whether `pattern` matches `name`, either as it is or as clients sanitize it.
fn matches_name(pattern: &str, name: &str) -> bool {
    matches_glob(pattern, name)
        || (!has_only_name_characters(name, "_-") && matches_glob(pattern, &sanitize_name(name)))
}

/// Returns whether `pattern`, in which `*` stands for any characters, matches the whole of `name`.
fn matches_glob(pattern: &str, name: &str) -> bool {
    let Some((prefix, tail)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, suffix) = tail.rsplit_once('*').unwrap_or(("", tail));
    let Some(inner) = name
        .strip_prefix(prefix)
        .and_then(|rest| rest.strip_suffix(suffix))
    else {
        return false;
    };
    middle
        .split('*')
        .try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn glob_matches_its_parts_in_order() {
        assert!(matches_glob("get_*_by_*", "get_user_by_id"));
        assert!(!matches_glob("*by*get*", "get_user_by_id"));
    }

    #[test]
    fn pattern_matches_the_sanitized_name() {
        assert!(matches_name("files_read", "files.read"));
    }
}
