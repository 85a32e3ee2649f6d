//! A private PostgreSQL server for one test, on loopback.

use std::{
    env, fs,
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use super::{CommandOutput, send_signal, wait_until};

/// The password in [`Postgres::url`]. Tests assert that toolkeel never prints it.
pub const POSTGRES_PASSWORD: &str = "a-database-password";

/// The id of the user and group `nobody`. PostgreSQL does not run as root.
const NOBODY_ID: u32 = 65_534;

const INITDB_FLAGS: &str = "--pgdata=data --username=toolkeel --pwfile=password \
    --auth=scram-sha-256 --no-sync --no-locale --encoding=UTF8";

/// A PostgreSQL cluster in a temporary directory. Its server is stopped on drop.
pub struct Postgres {
    directory: TempDir,
    /// The loopback port of the server. It stays the same across restarts.
    pub port: u16,
    /// The server process, or `None` while the server is stopped.
    server: Option<Child>,
}

/// Returns a loopback port that the system has assigned and that is currently unused.
pub fn find_free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

impl Postgres {
    /// Creates an empty cluster, and starts its server.
    pub fn new() -> Self {
        let mut postgres = Self {
            directory: TempDir::new_in("/tmp").unwrap(),
            port: find_free_port(),
            server: None,
        };
        let directory = postgres.directory.path();
        fs::write(directory.join("password"), POSTGRES_PASSWORD).unwrap();
        if postgres.is_test_run_by_root() {
            chown(directory, Some(NOBODY_ID), None).unwrap();
        }

        CommandOutput::run_command(
            postgres
                .build_command("initdb")
                .args(INITDB_FLAGS.split(' ')),
            0,
        );
        postgres.start_server();
        postgres
    }

    /// Returns whether root owns the password file, which this process has created.
    fn is_test_run_by_root(&self) -> bool {
        self.directory
            .path()
            .join("password")
            .metadata()
            .unwrap()
            .uid()
            == 0
    }

    /// Builds a command that runs one of PostgreSQL's programs as an unprivileged user.
    fn build_command(&self, program: &str) -> Command {
        let program_path = env::split_paths(&env::var_os("PATH").unwrap())
            .find_map(|directory| directory.join(program).canonicalize().ok())
            .expect("PostgreSQL is missing: run scripts/test, which installs it");
        let mut command = Command::new(program_path);
        command.current_dir(self.directory.path()).env_clear();
        if self.is_test_run_by_root() {
            command.uid(NOBODY_ID).gid(NOBODY_ID);
        }
        command
    }

    /// Returns the URL of the default database, including the password.
    pub fn url(&self) -> String {
        format!(
            "postgres://toolkeel:{POSTGRES_PASSWORD}@127.0.0.1:{}/postgres",
            self.port
        )
    }

    /// Starts the server, and waits until it accepts connections.
    pub fn start_server(&mut self) {
        let port = self.port.to_string();
        let mut command = self.build_command("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-p", &port]);
        // The server has no Unix socket, does not call fsync, and allows 300 connections.
        command.args(["-k", "", "-F", "-N", "300"]);
        self.server = Some(command.stderr(Stdio::null()).spawn().unwrap());

        wait_until("PostgreSQL accepts connections", || {
            let mut probe = self.build_command("pg_isready");
            probe.args(["-q", "-h", "127.0.0.1", "-p", &port]);
            probe.status().unwrap().success()
        });
    }

    /// Stops the server immediately, as in a crash.
    pub fn stop_server(&mut self) {
        if let Some(mut server) = self.server.take() {
            send_signal("QUIT", server.id());
            server.wait().unwrap();
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop_server();
    }
}
