//! Parses text with variables by the rules of one client.
//!
//! A *client* is an MCP application such as Cursor or Claude Code. Clients differ in which of
//! `${NAME}`, `${env:NAME}` and `$NAME` they expand, and in how they treat an unset variable. The
//! result is a *template*, which is expanded later.

use std::{
    env,
    path::{MAIN_SEPARATOR_STR, Path, PathBuf},
};

use serde_json::Value;

use super::template::{INPUT_VARIABLE_PREFIX, Template, TemplateSegment, UnsetBehavior, Variable};
use crate::client_profiles::{CLAUDE_CODE, ClientFeature, ClientProfile};

/// The maximum number of braces that can be open inside one `${...}`. Deeper text stays literal.
const MAX_BRACE_DEPTH: usize = 8;

/// The variable syntax of one configuration file.
#[derive(Clone, Copy)]
pub(crate) struct VariableSyntax<'a> {
    /// The client that reads the file.
    pub client: &'a ClientProfile,
    /// The directory that the client has open, for `${workspaceFolder}`.
    pub workspace: &'a Path,
    /// The `inputs` array of a VS Code file, or `null`.
    pub inputs: &'a Value,
}

/// Where a value appears. Some clients treat an unset variable differently inside `env`.
#[derive(Clone, Copy, PartialEq)]
enum ValueContext {
    Env,
    Other,
}

impl<'a> VariableSyntax<'a> {
    /// Returns the syntax of `toolkeel.toml`.
    pub fn for_config_file(workspace: &'a Path) -> Self {
        Self {
            client: &CLAUDE_CODE,
            workspace,
            inputs: &Value::Null,
        }
    }

    /// Parses `text`, which is any value outside a server's `env` object.
    pub fn parse(self, text: &str) -> Template {
        self.parse_in_context(text, ValueContext::Other)
    }

    /// Parses `text`, which is a value in a server's `env` object.
    pub fn parse_env_value(self, text: &str) -> Template {
        self.parse_in_context(text, ValueContext::Env)
    }

    fn parse_in_context(self, text: &str, context: ValueContext) -> Template {
        if self.client.has_feature(ClientFeature::NoExpansion) {
            return Template::from_literal(text);
        }

        let mut segments = Vec::new();
        let mut rest = text;
        while let Some((literal, after_dollar)) = rest.split_once('$') {
            let (segment, after_reference) = self
                .parse_reference(after_dollar, context)
                .unwrap_or_else(|| (TemplateSegment::Literal("$".to_owned()), after_dollar));
            segments.extend([TemplateSegment::Literal(literal.to_owned()), segment]);
            rest = after_reference;
        }
        segments.push(TemplateSegment::Literal(rest.to_owned()));
        Template {
            source_text: text.to_owned(),
            segments,
        }
    }

    /// Parses the reference at the start of `text`, which follows a `$`, and returns the rest too.
    ///
    /// Returns `None` if the client leaves the `$` as it is.
    fn parse_reference(self, text: &str, context: ValueContext) -> Option<(TemplateSegment, &str)> {
        if let Some((reference, rest)) = text.strip_prefix('{').and_then(split_at_closing_brace) {
            return Some((self.parse_braced_reference(reference, context)?, rest));
        }

        let name_length = text
            .find(|character: char| !character.is_ascii_alphanumeric() && character != '_')
            .unwrap_or(text.len());
        let (name, rest) = text.split_at(name_length);
        if name.is_empty() || !self.client.has_feature(ClientFeature::BareVariables) {
            return None;
        }
        let unset_text = match context {
            ValueContext::Env => String::new(),
            ValueContext::Other => format!("${name}"),
        };
        let variable = Variable {
            name: name.to_owned(),
            if_unset: UnsetBehavior::Literal(unset_text),
            is_secret: false,
        };
        Some((TemplateSegment::Variable(variable), rest))
    }

    /// Parses the text inside `${...}`. Returns `None` if the client does not expand it.
    fn parse_braced_reference(
        self,
        reference: &str,
        context: ValueContext,
    ) -> Option<TemplateSegment> {
        let has_feature = |feature| self.client.has_feature(feature);
        let to_literal =
            |path: &Path| TemplateSegment::Literal(path.to_string_lossy().into_owned());

        Some(match reference.split_once(':').unwrap_or((reference, "")) {
            ("workspaceFolder" | "workspaceRoot", _) => to_literal(self.workspace),
            ("workspaceFolderBasename", "") => to_literal(self.workspace.file_name()?.as_ref()),
            ("userHome", "") => to_literal(&env::home_dir()?),
            ("pathSeparator" | "/", "") => TemplateSegment::Literal(MAIN_SEPARATOR_STR.to_owned()),
            // `${env:-fallback}` refers to a variable that is named `env`.
            ("env", name) if !name.starts_with('-') => {
                self.parse_variable(name, has_feature(ClientFeature::OptionalVariables))
            }
            ("file", path) if has_feature(ClientFeature::FileVariables) => {
                TemplateSegment::File(resolve_path(self.workspace, path))
            }
            ("input", id) => self.parse_input(id),
            _ if has_feature(ClientFeature::PlainVariables) => {
                // The client that expands `$NAME` (Gemini CLI) also allows an unset `${NAME}` in
                // `env`.
                let is_optional =
                    context == ValueContext::Env && has_feature(ClientFeature::BareVariables);
                self.parse_variable(reference, is_optional)
            }
            _ => return None,
        })
    }

    /// Parses `NAME` or `NAME:-fallback`. An optional variable that is unset expands to nothing.
    fn parse_variable(self, reference: &str, is_optional: bool) -> TemplateSegment {
        let (name, if_unset) = match reference.split_once(":-") {
            Some((name, fallback)) => (name, UnsetBehavior::Fallback(self.parse(fallback))),
            None if is_optional => (reference, UnsetBehavior::Literal(String::new())),
            None => (reference, UnsetBehavior::Error),
        };
        TemplateSegment::Variable(Variable {
            name: name.to_owned(),
            if_unset,
            is_secret: false,
        })
    }

    /// Converts VS Code's `${input:ID}`, which prompts the user, to an environment variable.
    fn parse_input(self, id: &str) -> TemplateSegment {
        let mut declarations = self.inputs.as_array().into_iter().flatten();
        let declaration = declarations
            .find(|input| input["id"] == id)
            .unwrap_or_default();
        let suffix = id
            .to_uppercase()
            .replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        let if_unset = match declaration["default"].as_str() {
            Some(default) => UnsetBehavior::Literal(default.to_owned()),
            None => UnsetBehavior::Error,
        };
        TemplateSegment::Variable(Variable {
            name: format!("{INPUT_VARIABLE_PREFIX}{suffix}"),
            if_unset,
            is_secret: declaration["password"] == true,
        })
    }
}

/// Resolves `path` against `base_directory`, or against the home directory if it starts with `~/`.
pub(crate) fn resolve_path(base_directory: &Path, path: &str) -> PathBuf {
    if let Some(relative_path) = path.strip_prefix("~/")
        && let Some(home_directory) = env::home_dir()
    {
        return home_directory.join(relative_path);
    }
    base_directory.join(path)
}

/// Splits `text`, which follows an opening brace, around the matching closing brace.
///
/// Returns `None` if there is none, or if the nesting exceeds `MAX_BRACE_DEPTH`.
fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    for (index, brace) in text.match_indices(['{', '}']) {
        match (brace, depth) {
            ("}", 0) => return Some((&text[..index], &text[index + 1..])),
            ("}", _) => depth -= 1,
            (_, MAX_BRACE_DEPTH) => return None,
            _ => depth += 1,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses `text` as a value in the client file `path`.
    fn parse(path: &str, text: &str) -> Template {
        let client = ClientProfile::find_by_path(Path::new(path)).unwrap();
        VariableSyntax {
            client,
            workspace: Path::new("/project"),
            inputs: &Value::Null,
        }
        .parse(text)
    }

    #[test]
    fn variable_has_one_normal_form_in_the_syntax_of_every_client() {
        for (path, text) in [
            (".mcp.json", "${A}"),
            (".cursor/mcp.json", "${env:A}"),
            (".gemini/settings.json", "$A"),
        ] {
            let template = parse(path, text);
            assert_eq!(template.to_string(), "${A}", "{path}");
            assert_eq!(template.list_variables(), ["A"], "{path}");
        }
    }

    #[test]
    fn reference_that_the_client_does_not_expand_stays_literal() {
        for (path, text) in [
            (".mcp.json", "$A"),
            (".mcp.json", "${A"),
            (".cursor/mcp.json", "${A}"),
            (".codex/config.toml", "${env:A}"),
        ] {
            assert_eq!(parse(path, text).to_literal_text(), text, "{path}");
        }
    }

    #[test]
    fn fallback_can_contain_another_variable() {
        let template = parse(".mcp.json", "x${A:-${B:-default}}");
        assert_eq!(template.list_variables(), ["A", "B"]);
        assert_eq!(template.to_literal_text(), "xdefault");
    }

    #[test]
    fn vs_code_input_becomes_a_prefixed_variable() {
        let template = parse(".vscode/mcp.json", "${input:api-key}");
        assert_eq!(template.list_variables(), ["TOOLKEEL_INPUT_API_KEY"]);
        assert!(template.has_input());
    }

    #[test]
    fn workspace_variable_is_substituted_when_parsing() {
        assert_eq!(
            parse(".vscode/mcp.json", "${workspaceFolder}/a").to_string(),
            "/project/a"
        );
    }
}
