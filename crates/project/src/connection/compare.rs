//! Compares and merges two definitions of the same server from different files.
//!
//! Several MCP clients and `toolkeel.toml` may each define a server under the same name. The values
//! are compared as *templates*, before their variables are expanded.

use std::path::Path;

use super::ConnectionConfig;
use crate::variables::Template;

impl ConnectionConfig {
    /// Returns the first key in which the two definitions differ, if any.
    ///
    /// The syntax of variables and the spelling of the project's `root` directory do not matter.
    pub fn find_differing_key(&self, other: &Self, root: &Path) -> Option<&'static str> {
        let is_same = |left: &Option<Template>, right: &Option<Template>| {
            are_options_equivalent(left.as_ref(), right.as_ref(), root)
        };
        let comparisons = [
            ("command", is_same(&self.command, &other.command)),
            ("url", is_same(&self.url, &other.url)),
            ("args", self.has_same_args(other, root)),
            ("env", self.has_same_env(other, root)),
            ("envFile", is_same(&self.env_file, &other.env_file)),
            ("cwd", self.has_same_cwd(other, root)),
            ("headers", self.has_same_headers(other, root)),
        ];
        comparisons
            .into_iter()
            .find(|(_, is_same)| !is_same)
            .map(|(key, _)| key)
    }

    fn has_same_args(&self, other: &Self, root: &Path) -> bool {
        self.args().len() == other.args().len()
            && self
                .args()
                .iter()
                .zip(other.args())
                .all(|(left, right)| are_equivalent(left, right, root))
    }

    /// A server inherits toolkeel's environment, so `NAME = "${NAME}"` is the same as no entry.
    fn has_same_env(&self, other: &Self, root: &Path) -> bool {
        self.env.keys().chain(other.env.keys()).all(|name| {
            let inherited = Template::from_variable(name);
            let left = self.env.get(name).unwrap_or(&inherited);
            let right = other.env.get(name).unwrap_or(&inherited);
            are_equivalent(left, right, root)
        })
    }

    fn has_same_cwd(&self, other: &Self, root: &Path) -> bool {
        let default = Template::from_literal(".");
        are_equivalent(
            self.cwd.as_ref().unwrap_or(&default),
            other.cwd.as_ref().unwrap_or(&default),
            root,
        )
    }

    fn has_same_headers(&self, other: &Self, root: &Path) -> bool {
        let mut names = self.headers.keys().chain(other.headers.keys());
        names.all(|name| {
            are_options_equivalent(self.find_header(name), other.find_header(name), root)
        })
    }

    /// Returns the value of the header `name`, ignoring case.
    fn find_header(&self, name: &str) -> Option<&Template> {
        self.headers
            .iter()
            .find(|(header, _)| header.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }

    /// Adds the keys of `overrides`, which take precedence where both have a value.
    ///
    /// If `overrides` identifies a different server, the error is the key that differs.
    pub fn merge(&mut self, overrides: Self, root: &Path) -> Result<(), &'static str> {
        // Only the command, its arguments and the URL identify a server. A definition with neither
        // a command nor a URL only adds settings, and cannot conflict.
        if !self.is_defined() {
            self.command.clone_from(&overrides.command);
            self.url.clone_from(&overrides.url);
        } else if overrides.is_defined()
            && let Some(key @ ("command" | "url" | "args")) =
                self.find_differing_key(&overrides, root)
        {
            return Err(key);
        }

        self.headers
            .retain(|name, _| overrides.find_header(name).is_none());
        self.headers.extend(overrides.headers);
        self.env.extend(overrides.env);
        self.transport = overrides.transport.or(self.transport.take());
        self.args = overrides.args.or(self.args.take());
        self.cwd = overrides.cwd.or(self.cwd.take());
        Ok(())
    }
}

fn are_options_equivalent(left: Option<&Template>, right: Option<&Template>, root: &Path) -> bool {
    match (left, right) {
        (Some(left), Some(right)) => are_equivalent(left, right, root),
        _ => left.is_none() && right.is_none(),
    }
}

/// A value for which VS Code prompts matches anything, because other clients cannot prompt and must
/// get it from elsewhere.
///
/// Such a value is written `${input:ID}`, which is what `has_input` detects.
fn are_equivalent(left: &Template, right: &Template, root: &Path) -> bool {
    normalize_value(left, root) == normalize_value(right, root)
        || left.has_input()
        || right.has_input()
}

/// Returns the normal form of `template`, in which a path inside `root` is relative.
fn normalize_value(template: &Template, root: &Path) -> String {
    let text = template.to_string();
    if Path::new(&text) == root {
        return ".".to_owned();
    }
    let root_prefix = format!("{}/", root.display());
    text.trim_prefix(&root_prefix).trim_prefix("./").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_command(command: &str) -> ConnectionConfig {
        ConnectionConfig {
            command: Some(Template::from_literal(command)),
            ..ConnectionConfig::default()
        }
    }

    fn build_header(name: &str, value: &str) -> ConnectionConfig {
        ConnectionConfig {
            headers: [(name.to_owned(), Template::from_literal(value))].into(),
            ..ConnectionConfig::default()
        }
    }

    #[test]
    fn absolute_and_relative_paths_inside_the_root_do_not_differ() {
        let absolute = build_command("/project/server");
        assert_eq!(
            absolute.find_differing_key(&build_command("./server"), Path::new("/project")),
            None
        );
    }

    #[test]
    fn variable_that_is_only_passed_through_does_not_differ_from_no_entry() {
        let mut explicit = build_command("server");
        explicit
            .env
            .insert("TOKEN".to_owned(), Template::from_variable("TOKEN"));
        assert_eq!(
            explicit.find_differing_key(&build_command("server"), Path::new("/project")),
            None
        );
    }

    #[test]
    fn merge_rejects_a_different_command() {
        assert_eq!(
            build_command("a").merge(build_command("b"), Path::new("/project")),
            Err("command")
        );
    }

    #[test]
    fn merge_replaces_a_header_whose_name_differs_in_case() {
        let mut connection = build_header("x-team", "old");
        connection
            .merge(build_header("X-Team", "new"), Path::new("/project"))
            .unwrap();
        assert_eq!(connection.headers.len(), 1);
        assert_eq!(connection.headers["X-Team"].source_text, "new");
    }
}
