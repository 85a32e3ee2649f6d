//! The parsed form of text with variables, which is the same for the syntax of every MCP client.
//! For example, `Bearer ${TOKEN}` is a literal segment and a variable segment.

use std::{fmt, path::PathBuf};

/// The prefix of the environment variables that supply the values for which VS Code would prompt.
pub(super) const INPUT_VARIABLE_PREFIX: &str = "TOOLKEEL_INPUT_";

/// A configuration value whose variables have not been expanded.
#[derive(Clone, Default)]
pub(crate) struct Template {
    /// The text as the file has it. It is empty for a template from [`Self::from_variable`].
    pub source_text: String,
    pub(super) segments: Vec<TemplateSegment>,
}

/// A part of a [`Template`].
#[derive(Clone)]
pub(super) enum TemplateSegment {
    Literal(String),
    Variable(Variable),
    /// The trimmed contents of a file.
    File(PathBuf),
}

/// A reference to an environment variable.
#[derive(Clone)]
pub(super) struct Variable {
    pub name: String,
    pub if_unset: UnsetBehavior,
    /// Whether the value is a secret even if `name` does not indicate that.
    pub is_secret: bool,
}

/// What a variable expands to when it is not set.
#[derive(Clone)]
pub(super) enum UnsetBehavior {
    /// The expansion fails.
    Error,
    /// The variable expands to this text.
    Literal(String),
    /// The variable expands to this template, as in `${NAME:-fallback}`. A variable that is set to
    /// the empty string also expands to it.
    Fallback(Template),
}

impl Template {
    /// Creates a template that expands to `text`.
    pub fn from_literal(text: &str) -> Self {
        Self {
            source_text: text.to_owned(),
            segments: vec![TemplateSegment::Literal(text.to_owned())],
        }
    }

    /// Creates a template that expands to the variable `name`, which must be set.
    pub fn from_variable(name: &str) -> Self {
        let variable = Variable {
            name: name.to_owned(),
            if_unset: UnsetBehavior::Error,
            is_secret: false,
        };
        Self {
            source_text: String::new(),
            segments: vec![TemplateSegment::Variable(variable)],
        }
    }

    /// Creates the `Authorization` header for the token in the variable `name`, which must be set.
    pub fn from_bearer_variable(name: &str) -> Self {
        let token = Variable {
            name: name.to_owned(),
            if_unset: UnsetBehavior::Error,
            is_secret: true,
        };
        Self {
            source_text: String::new(),
            segments: vec![
                TemplateSegment::Literal("Bearer ".to_owned()),
                TemplateSegment::Variable(token),
            ],
        }
    }

    /// Returns the text that the file itself discloses: the literals and the fallbacks.
    pub fn to_literal_text(&self) -> String {
        let mut text = String::new();
        for segment in &self.segments {
            match segment {
                TemplateSegment::Literal(literal) => text.push_str(literal),
                TemplateSegment::Variable(Variable {
                    if_unset: UnsetBehavior::Fallback(fallback),
                    ..
                }) => {
                    text.push_str(&fallback.to_literal_text());
                }
                TemplateSegment::Variable(_) | TemplateSegment::File(_) => {}
            }
        }
        text
    }

    /// Returns the names of the environment variables that it refers to, also in fallbacks.
    pub fn list_variables(&self) -> Vec<String> {
        let mut names = Vec::new();
        for segment in &self.segments {
            if let TemplateSegment::Variable(variable) = segment {
                names.push(variable.name.clone());
                if let UnsetBehavior::Fallback(fallback) = &variable.if_unset {
                    names.extend(fallback.list_variables());
                }
            }
        }
        names
    }

    /// Returns whether it contains a value for which VS Code would prompt the user.
    pub fn has_input(&self) -> bool {
        self.segments.iter().any(
            |segment| matches!(segment, TemplateSegment::Variable(variable) if variable.is_input()),
        )
    }
}

impl Variable {
    /// Returns whether the variable supplies a VS Code `${input:ID}`.
    pub fn is_input(&self) -> bool {
        self.name.starts_with(INPUT_VARIABLE_PREFIX)
    }
}

/// The output is a normal form, so that values can be compared whichever syntax their clients use.
impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for segment in &self.segments {
            match segment {
                TemplateSegment::Literal(text) => f.write_str(text)?,
                TemplateSegment::Variable(Variable { name, if_unset, .. }) => match if_unset {
                    UnsetBehavior::Fallback(fallback) => write!(f, "${{{name}:-{fallback}}}")?,
                    UnsetBehavior::Error | UnsetBehavior::Literal(_) => write!(f, "${{{name}}}")?,
                },
                TemplateSegment::File(path) => write!(f, "${{file:{}}}", path.display())?,
            }
        }
        Ok(())
    }
}
