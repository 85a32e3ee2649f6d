//! Resolves the names and digest prefixes that a user types to servers, tools and revisions.
//!
//! A *revision* is an approved version of a server's catalog, and is *active* until it is retired.
//! Its *surface digest* hashes every served field, and its *contract digest* only what a call
//! means.

use std::collections::BTreeSet;

use toolkeel_contract::{Catalog, Digest, RevisionHistory, Section};
use toolkeel_project::Error as ProjectError;

use crate::error::Error;

/// The fewest hex characters that may identify a digest or a receipt.
pub(crate) const MIN_PREFIX_LENGTH: usize = 6;

/// The servers, and possibly the one tool, that an argument `SERVER[/TOOL]` selects.
pub(crate) struct ServerSelection<'a> {
    /// The server that the argument names, or every server if there is no argument.
    pub servers: Vec<&'a str>,
    /// The tool that the argument names.
    pub tool: Option<&'a str>,
}

impl<'a> ServerSelection<'a> {
    /// Resolves the optional argument `target` against `server_names`.
    pub fn resolve(
        target: Option<&'a str>,
        server_names: BTreeSet<&'a str>,
    ) -> Result<Self, Error> {
        let Some(target) = target else {
            return Ok(Self {
                servers: Vec::from_iter(server_names),
                tool: None,
            });
        };
        let (server, tool) = split_target(target, &server_names)?;
        Ok(Self {
            servers: vec![server],
            tool,
        })
    }
}

/// Splits `SERVER[/TOOL]` into its two names. Either name may contain a slash, so the longest
/// match in `server_names` is taken as the server.
pub(crate) fn split_target<'a>(
    target: &'a str,
    server_names: &BTreeSet<&str>,
) -> Result<(&'a str, Option<&'a str>), Error> {
    if server_names.contains(target) {
        return Ok((target, None));
    }
    for (index, _) in target.rmatch_indices('/') {
        let server = &target[..index];
        if server_names.contains(server) {
            return Ok((server, Some(&target[index + 1..])));
        }
    }
    // The target may also be `SERVER@REVISION`, and the error names only the server.
    let server = target.split(['/', '@']).next().unwrap_or(target);
    Err(build_unknown_server_error(server, server_names))
}

/// Returns the error for a server `name` that is not one of `server_names`.
pub(crate) fn build_unknown_server_error(name: &str, server_names: &BTreeSet<&str>) -> Error {
    ProjectError::UnknownServer {
        name: name.to_owned(),
        server_names: server_names.iter().map(|&name| name.to_owned()).collect(),
    }
    .into()
}

/// Returns whether a list of names from the command line selects `name`. An empty list selects all.
pub(crate) fn is_selected(selected_names: &[String], name: &str) -> bool {
    selected_names.is_empty() || selected_names.iter().any(|selected| selected == name)
}

/// Returns whether `prefix` is long enough and begins `digest`. Either may omit `sha256:`.
pub(crate) fn matches_digest_prefix(digest: &str, prefix: &str) -> bool {
    let prefix = prefix.trim_prefix("sha256:");
    prefix.len() >= MIN_PREFIX_LENGTH && digest.trim_prefix("sha256:").starts_with(prefix)
}

/// Returns whether `catalog` has a tool with this name.
pub(crate) fn has_tool(catalog: &Catalog, name: &str) -> bool {
    catalog.entries(Section::Tools).contains_key(name)
}

/// Returns the index of the newest active revision whose surface or contract digest starts with
/// `prefix`. It fails unless exactly one digest matches.
pub(crate) fn find_revision(
    history: &RevisionHistory,
    server: &str,
    prefix: &str,
) -> Result<usize, Error> {
    let matching_digests: BTreeSet<Digest> = history
        .active_indices()
        .map(|index| history.revisions()[index].digests)
        .flat_map(|digests| [digests.surface, digests.contract])
        .filter(|digest| matches_digest_prefix(&digest.to_string(), prefix))
        .collect();

    if matching_digests.len() == 1
        && let Some(&digest) = matching_digests.first()
        && let Some(index) = history.find_by_digest(digest)
    {
        return Ok(index);
    }
    Err(Error::UnknownRevision {
        server: Some(server.to_owned()),
        prefix: prefix.to_owned(),
    })
}

/// Returns the index of the newest revision that has `tool`, or an error that suggests a name.
pub(crate) fn find_tool_revision(
    history: &RevisionHistory,
    server: &str,
    tool: &str,
) -> Result<usize, Error> {
    history.find_latest_with_tool(tool).ok_or_else(|| {
        let tool_names = history
            .active_indices()
            .flat_map(|index| history.catalog(index).entries(Section::Tools).keys());
        Error::unknown_tool(server, tool, tool_names)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_target_prefers_the_longest_server_name() {
        let server_names = BTreeSet::from(["acme", "acme/crm"]);
        let names = split_target("acme/crm/search", &server_names).unwrap();
        assert_eq!(names, ("acme/crm", Some("search")));
    }

    #[test]
    fn split_target_keeps_a_slash_in_the_tool_name() {
        let names = split_target("crm/tickets/search", &BTreeSet::from(["crm"])).unwrap();
        assert_eq!(names, ("crm", Some("tickets/search")));
    }

    #[test]
    fn split_target_names_only_the_server_when_it_is_unknown() {
        let error = split_target("erp@abcdef", &BTreeSet::from(["crm"])).unwrap_err();
        let Error::Project(ProjectError::UnknownServer { name, .. }) = error else {
            panic!("unexpected error: {error}");
        };
        assert_eq!(name, "erp");
    }

    #[test]
    fn selection_without_a_target_has_every_server() {
        let selection = ServerSelection::resolve(None, BTreeSet::from(["crm", "erp"])).unwrap();
        assert_eq!(selection.servers, ["crm", "erp"]);
    }

    #[test]
    fn digest_prefix_matches_with_or_without_the_algorithm() {
        assert!(matches_digest_prefix("sha256:abcdef0123", "abcdef"));
        assert!(matches_digest_prefix("sha256:abcdef0123", "sha256:abcdef"));
    }

    #[test]
    fn digest_prefix_of_five_characters_does_not_match() {
        assert!(!matches_digest_prefix("sha256:abcdef0123", "sha256:abcde"));
    }
}
