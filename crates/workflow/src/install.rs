//! `install` and `uninstall`: rewrite the entries in clients' configuration files, so that each
//! server is started through `toolkeel run`, or directly again.
//!
//! An *entry* is the command or URL of one server in an MCP client's file. `toolkeel run` is the
//! *gateway*: a proxy that enforces the server's approved catalog in the *lock* (`toolkeel.lock`).

use std::{env, path::PathBuf};

use futures_util::future::join_all;
use toolkeel_gateway::UNAVAILABLE_KEY;
use toolkeel_mcp::{Endpoint, HandshakeMode, fetch_catalog};
use toolkeel_project::{ClientFileRewrite, Error as ProjectError, Launcher, Lock, Project};

use crate::{
    context::Context, error::Error, fetch::CatalogFetcher, lookup::is_selected,
    runtime::run_interruptibly,
};

/// The result of [`plan_install`], which must be shown to the user before it is applied.
pub struct InstallPlan {
    /// The client files that will change. It is empty if every entry is installed already.
    pub rewrites: Vec<ClientFileRewrite>,
    project: Project,
    is_portable: bool,
}

/// The result of [`plan_uninstall`], which must be shown to the user before it is applied.
pub struct UninstallPlan {
    /// The client files that will change. It is empty if no entry is installed.
    pub rewrites: Vec<ClientFileRewrite>,
}

/// Plans to route `servers`, or all if the list is empty, through `toolkeel run`. Each must be
/// locked. With `is_portable`, the entries contain no path of this machine.
pub fn plan_install(
    context: &Context,
    servers: &[String],
    is_portable: bool,
) -> Result<InstallPlan, Error> {
    let project = context.load_project()?;
    let executable = find_current_executable()?;
    let launcher = if is_portable {
        Launcher::Portable
    } else {
        Launcher::AbsolutePath(executable.to_string_lossy().into_owned())
    };
    let rewrites = plan_rewrites(context, servers, Some(&launcher))?;

    // `get_catalog` fails for a server that is not locked, which the gateway could not serve.
    let lock = Lock::read(&project)?;
    for name in rewrites.iter().flat_map(|rewrite| &rewrite.changed_servers) {
        lock.get_catalog(name)?;
    }
    Ok(InstallPlan {
        rewrites,
        project,
        is_portable,
    })
}

/// Plans to restore the entries of `servers`, or of all if the list is empty.
pub fn plan_uninstall(context: &Context, servers: &[String]) -> Result<UninstallPlan, Error> {
    Ok(UninstallPlan {
        rewrites: plan_rewrites(context, servers, None)?,
    })
}

/// Returns the path of the running `toolkeel` binary.
pub(crate) fn find_current_executable() -> Result<PathBuf, Error> {
    env::current_exe().map_err(|cause| Error::System {
        action: "find this program",
        cause,
    })
}

/// Returns the files that change if `launcher` starts the servers, or if their original entries are
/// restored when it is `None`. It fails if a requested server is in no client's file.
fn plan_rewrites(
    context: &Context,
    servers: &[String],
    launcher: Option<&Launcher>,
) -> Result<Vec<ClientFileRewrite>, Error> {
    let config_path = context.config_path.as_deref();
    let mut rewrites =
        ClientFileRewrite::plan_all(config_path, |name| is_selected(servers, name), launcher)?;
    let client_servers: Vec<_> = rewrites
        .iter()
        .flat_map(|rewrite| {
            rewrite
                .changed_servers
                .iter()
                .chain(&rewrite.unchanged_servers)
        })
        .collect();

    if let Some(name) = servers.iter().find(|name| !client_servers.contains(name)) {
        // A name that is not configured at all gets the error that lists the servers.
        context.load_project()?.get_server(name)?;
        return Err(Error::NotInClientConfig(Some(name.clone())));
    }
    if client_servers.is_empty() {
        return Err(Error::NotInClientConfig(None));
    }
    rewrites.retain(|rewrite| !rewrite.changed_servers.is_empty());
    Ok(rewrites)
}

impl InstallPlan {
    /// Tests every new entry concurrently, and writes the files only if all of them work.
    pub fn apply(&self, context: &Context) -> Result<(), Error> {
        let entries = self.rewrites.iter().flat_map(|rewrite| {
            rewrite
                .changed_servers
                .iter()
                .map(move |name| (rewrite, name))
        });
        let smoke_tests = entries.map(async |(rewrite, name)| {
            let result = self.test_entry(context, rewrite, name).await;
            result.map_err(|error| error.with_source_name(name))
        });
        for result in run_interruptibly(join_all(smoke_tests))? {
            result?;
        }
        Ok(ClientFileRewrite::write_all(&self.rewrites)?)
    }

    /// Starts the new entry of the server `name` as its client would, and lists its tools.
    async fn test_entry(
        &self,
        context: &Context,
        rewrite: &ClientFileRewrite,
        name: &str,
    ) -> Result<(), Error> {
        let server = self.project.get_server(name)?;
        let mut endpoint = rewrite.resolve_endpoint(name, &context.secrets)?;
        // A rewritten entry is a command, unless it had a second URL key that was not replaced.
        let Endpoint::Stdio(launch) = &mut endpoint else {
            return Err(ProjectError::InvalidServer("its entry has two URLs".into()).into());
        };
        // An entry with absolute paths must work from any working directory.
        if !self.is_portable {
            launch.directory = Some(env::temp_dir());
        }

        let timeout = context.get_startup_timeout(Some(server));
        let (catalog, _) = fetch_catalog(&endpoint, HandshakeMode::Legacy, timeout, &[]).await?;
        if catalog["_meta"][UNAVAILABLE_KEY] == true {
            // The gateway could not list the server's catalog, and has answered from the lock.
            // Contacting the server directly gives a more precise error.
            CatalogFetcher::new(context)
                .fetch_server(name, server, None)
                .await?;
            return Err(Error::SmokeTestFailed);
        }
        Ok(())
    }
}

impl UninstallPlan {
    /// Writes the files.
    pub fn apply(&self) -> Result<(), Error> {
        Ok(ClientFileRewrite::write_all(&self.rewrites)?)
    }
}
