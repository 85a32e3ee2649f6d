//! Expands templates with the values of the environment, and collects the secrets among them.
//!
//! A *template* is a parsed configuration value with variables, such as `Bearer ${TOKEN}`. The
//! secrets are added to a set of values that are masked in all output.

use std::{collections::BTreeMap, env, path::Path};

use toolkeel_platform::Secrets;

use super::template::{Template, TemplateSegment, UnsetBehavior, Variable};
use crate::{Error, secrets::collect_value_secrets, text::read_regular_file};

/// Expands the templates of one configuration entry.
///
/// Expansion continues after a failure, so that every secret is still collected. The caller must
/// therefore call [`Self::finish`] before it uses the results.
pub(crate) struct Expander<'a> {
    secrets: &'a Secrets,
    /// The values of the variables that are missing from the environment.
    pub default_values: BTreeMap<String, String>,
    first_error: Option<Error>,
}

impl<'a> Expander<'a> {
    /// Creates an expander that adds the secrets that it encounters to `secrets`.
    pub fn new(secrets: &'a Secrets) -> Self {
        Self {
            secrets,
            default_values: BTreeMap::new(),
            first_error: None,
        }
    }

    /// Returns the first error that occurred, if any.
    pub fn finish(self) -> Result<(), Error> {
        self.first_error.map_or(Ok(()), Err)
    }

    /// Returns the value of `result`. An error is saved for [`Self::finish`], and yields a default.
    pub fn defer_error<T: Default>(&mut self, result: Result<T, Error>) -> T {
        result.unwrap_or_else(|error| {
            self.first_error.get_or_insert(error);
            T::default()
        })
    }

    /// Expands `template`. A segment that fails expands to the empty string.
    pub fn expand(&mut self, template: &Template) -> String {
        let mut text = String::new();
        for segment in &template.segments {
            match segment {
                TemplateSegment::Literal(literal) => text.push_str(literal),
                TemplateSegment::Variable(variable) => {
                    text.push_str(&self.expand_variable(variable));
                }
                TemplateSegment::File(path) => text.push_str(&self.expand_file(path)),
            }
        }
        text
    }

    /// Expands `template` if it is present.
    pub fn expand_optional(&mut self, template: Option<&Template>) -> Option<String> {
        template.map(|template| self.expand(template))
    }

    /// Expands each value of `templates`.
    pub fn expand_values(
        &mut self,
        templates: &BTreeMap<String, Template>,
    ) -> BTreeMap<String, String> {
        templates
            .iter()
            .map(|(name, template)| (name.clone(), self.expand(template)))
            .collect()
    }

    fn expand_file(&mut self, path: &Path) -> String {
        let contents = self.defer_error(read_regular_file(path)).trim().to_owned();
        self.secrets.add("a file's contents", &contents);
        contents
    }

    fn expand_variable(&mut self, variable: &Variable) -> String {
        let name = &variable.name;
        let value = env::var(name)
            .ok()
            .or_else(|| self.default_values.get(name).cloned());
        let value = match (value, &variable.if_unset) {
            (Some(value), UnsetBehavior::Fallback(fallback)) if value.is_empty() => {
                self.expand(fallback)
            }
            (Some(value), _) => value,
            (None, UnsetBehavior::Fallback(fallback)) => self.expand(fallback),
            (None, UnsetBehavior::Literal(text)) => return text.clone(),
            (None, UnsetBehavior::Error) if variable.is_input() => {
                self.defer_error(Err(Error::UnsetInputVariable(name.clone())))
            }
            (None, UnsetBehavior::Error) => {
                self.defer_error(Err(Error::UnsetVariable(name.clone())))
            }
        };

        // This adds the value if `name` indicates a secret, and any credential inside it, such as
        // the password of a URL.
        collect_value_secrets(name, &value, self.secrets);
        if variable.is_secret {
            self.secrets.add(name, &value);
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::variables::VariableSyntax;

    fn parse(text: &str) -> Template {
        VariableSyntax::for_config_file(Path::new("")).parse(text)
    }

    #[test]
    fn empty_variable_expands_to_its_fallback() {
        let secrets = Secrets::default();
        let mut expander = Expander::new(&secrets);
        expander
            .default_values
            .insert("TOOLKEEL_TEST_EMPTY".to_owned(), String::new());
        assert_eq!(
            expander.expand(&parse("${TOOLKEEL_TEST_EMPTY:-fallback}")),
            "fallback"
        );
        assert!(expander.finish().is_ok());
    }

    #[test]
    fn secrets_are_still_collected_after_an_unset_variable() {
        let secrets = Secrets::default();
        let mut expander = Expander::new(&secrets);
        expander.expand(&parse(
            "${TOOLKEEL_TEST_UNSET} ${TOOLKEEL_TEST_TOKEN:-s3cr3t-value}",
        ));
        assert!(
            expander
                .finish()
                .is_err_and(|error| error.to_string().contains("TOOLKEEL_TEST_UNSET"))
        );
        assert_eq!(secrets.mask("s3cr3t-value"), "REDACTED");
    }
}
