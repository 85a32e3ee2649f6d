//! The global options and services that every command works with.
//!
//! The *project* is the loaded configuration: `toolkeel.toml`, or an MCP client's file. To *mask* a
//! secret is to replace it with a placeholder in text that is printed or stored.

use std::{path::PathBuf, sync::Arc, time::Duration};

use toolkeel_platform::Secrets;
use toolkeel_project::{DEFAULT_STARTUP_TIMEOUT, Error as ProjectError, Project, Server};

use crate::{error::Error, observer::Observer};

/// The environment in which a command runs.
pub struct Context {
    /// The configuration file that `--config` names. `None` selects the nearest one.
    pub config_path: Option<PathBuf>,
    /// The value of `--timeout`, which overrides each server's `startup_timeout`.
    pub timeout: Option<Duration>,
    /// The values that must not appear in output. Commands add those that they come across.
    pub secrets: Arc<Secrets>,
    /// The receiver of progress, warnings and per-server errors.
    pub observer: Box<dyn Observer>,
}

impl Context {
    /// Loads the project, and registers its secrets so that they are masked from then on.
    pub(crate) fn load_project(&self) -> Result<Project, Error> {
        let project = Project::load(self.config_path.as_deref())?;
        project.collect_secrets(&self.secrets);
        Ok(project)
    }

    /// Loads the project like [`Self::load_project`], and fails if it has no server.
    pub(crate) fn load_project_with_servers(&self) -> Result<Project, Error> {
        let project = self.load_project()?;
        if project.servers.is_empty() {
            return Err(ProjectError::NoServers.into());
        }
        Ok(project)
    }

    /// Returns how long `server` has to start and list its catalog.
    pub(crate) fn get_startup_timeout(&self, server: Option<&Server>) -> Duration {
        self.timeout
            .or(server.and_then(|server| server.startup_timeout))
            .unwrap_or(DEFAULT_STARTUP_TIMEOUT)
    }

    /// Returns `text` with every secret masked.
    pub(crate) fn mask_text(&self, text: &str) -> String {
        self.secrets.mask(text).into_owned()
    }

    /// Formats a command to suggest to the user, in backticks, with `--config` if that was given.
    pub fn format_command(&self, argv: &[&str]) -> String {
        let config_path = self.config_path.as_ref().map(|path| path.to_string_lossy());
        let config_flag = config_path.iter().flat_map(|path| ["--config", path]);
        let command_line = shlex::try_join(argv.iter().copied().chain(config_flag));
        format!("`toolkeel {}`", command_line.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::build_context;

    #[test]
    fn suggested_command_repeats_the_config_flag_with_shell_quoting() {
        let context = Context {
            config_path: Some("my project/toolkeel.toml".into()),
            ..build_context()
        };
        assert_eq!(
            context.format_command(&["approve", "crm"]),
            "`toolkeel approve crm --config 'my project/toolkeel.toml'`"
        );
    }

    #[test]
    fn timeout_flag_overrides_the_default_startup_timeout() {
        let timeout = Duration::from_secs(3);
        let context = Context {
            timeout: Some(timeout),
            ..build_context()
        };
        assert_eq!(context.get_startup_timeout(None), timeout);
    }
}
