//! Decides which of toolkeel's environment variables a stdio server does not inherit.
//!
//! A *stdio server* is an MCP server that toolkeel starts as a child process. No such server
//! inherits the variables that hold toolkeel's own secrets. After [`Project::isolate_servers`],
//! none inherits those that the configuration gives to other servers.

use std::{collections::BTreeSet, sync::Arc};

use toolkeel_mcp::Endpoint;

use super::{Project, STORE_URL_VARIABLE};
use crate::{Server, secrets::OTLP_HEADER_VARIABLES};

/// The variables from which the PostgreSQL client reads the credentials of the store.
const POSTGRES_VARIABLES: [&str; 3] = ["PGPASSWORD", "PGPASSFILE", "PGSSLKEY"];
/// The variables that describe the machine. Any program may need them, so they are never withheld.
const SYSTEM_VARIABLES: [&str; 30] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "PWD",
    "TMPDIR",
    "TEMP",
    "TMP",
    "LANG",
    "TZ",
    "DISPLAY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "APPDATA",
    "LOCALAPPDATA",
    "HOMEDRIVE",
    "HOMEPATH",
    "PATHEXT",
    "PROGRAMFILES",
    "SYSTEMDRIVE",
    "SYSTEMROOT",
    "USERNAME",
    "USERPROFILE",
];

fn is_system_variable(name: &str) -> bool {
    name.starts_with("XDG_")
        || name.starts_with("LC_")
        || SYSTEM_VARIABLES.contains(&name.to_uppercase().as_str())
}

impl Project {
    /// Returns the variables that hold the secrets of the store (toolkeel's database), the webhooks
    /// and the trace exporter.
    pub(super) fn list_toolkeel_variables(&self) -> BTreeSet<String> {
        // toolkeel reads these variables whether or not the configuration mentions them.
        let mut names = BTreeSet::from(OTLP_HEADER_VARIABLES.map(String::from));
        names.insert(STORE_URL_VARIABLE.to_owned());

        if self
            .resolve_store_config()
            .is_ok_and(|store| store.is_postgres())
        {
            names.extend(POSTGRES_VARIABLES.map(String::from));
        }
        if let Some(url) = &self.gateway.store_url {
            names.extend(url.list_variables());
        }
        names.extend(self.list_webhook_variables());
        names.retain(|name| !is_system_variable(name));
        names
    }

    /// Keeps `endpoint`, a server given on the command line, from inheriting toolkeel's secrets.
    pub fn withhold_toolkeel_variables(&self, endpoint: &mut Endpoint) {
        if let Endpoint::Stdio(launch) = endpoint {
            launch.withheld_variables = self.list_toolkeel_variables().into();
        }
    }

    /// Keeps each stdio server from inheriting the variables that only other servers refer to.
    pub fn isolate_servers(&mut self) {
        let mut names = self.list_toolkeel_variables();
        let server_variables = self.servers.values().flat_map(Server::list_variables);
        names.extend(server_variables.filter(|name| !is_system_variable(name)));
        self.withhold_variables(names);
    }

    /// Withholds the variables `names` from each server that does not refer to them itself.
    pub(super) fn withhold_variables(&mut self, names: BTreeSet<String>) {
        let names = Arc::new(names);
        for server in self.servers.values_mut() {
            server.withheld_variables = Arc::clone(&names);
        }
    }
}
