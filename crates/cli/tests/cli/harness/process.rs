//! Background processes of a test. Each one is killed when its handle is dropped.

use std::{
    fmt::Display,
    fs::File,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use serde_json::Value;

use super::{CommandOutput, Project, node_fixture_path, wait_until};

/// A child process that is killed and reaped on drop.
pub struct ChildGuard {
    /// The guarded process.
    pub child: Child,
}

impl ChildGuard {
    /// Starts `command` in the background.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self {
            child: command.spawn().unwrap(),
        }
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        // The process may have exited already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A fixture server that listens on a loopback port until it is dropped.
pub struct FixtureServer {
    _process: ChildGuard,
    /// The port on which the server listens.
    pub port: u16,
}

impl FixtureServer {
    /// Returns the server's HTTP URL, with `path` appended.
    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }
}

/// Sends `signal`, such as `TERM`, to the process `process_id`.
#[track_caller]
pub fn send_signal(signal: &str, process_id: impl Display) {
    let script = format!("kill -s {signal} {process_id}");
    CommandOutput::run_command(Command::new("sh").args(["-c", &script]), 0);
}

impl Project {
    /// Starts a program that prints its loopback port as its first line, and waits for that line.
    #[track_caller]
    pub fn start_server(&self, argv: &[impl AsRef<str>]) -> FixtureServer {
        let mut command = self.build_command(argv[0].as_ref());
        command.args(argv[1..].iter().map(AsRef::as_ref));
        let mut process = ChildGuard::spawn(command.stdout(Stdio::piped()));

        let mut first_line = String::new();
        BufReader::new(process.child.stdout.as_mut().unwrap())
            .read_line(&mut first_line)
            .unwrap();
        let port = first_line
            .trim()
            .parse()
            .expect("the server should print its port");
        FixtureServer {
            _process: process,
            port,
        }
    }

    /// Starts `scripted-http.ts` with `script`. `tls_files` is empty for plain HTTP, or names the
    /// certificate and the private key.
    #[track_caller]
    pub fn start_scripted_http_server(&self, script: Value, tls_files: &[&str]) -> FixtureServer {
        self.write_script("http", script);
        let argv = [
            "node",
            &node_fixture_path("scripted-http.ts"),
            "http.script",
        ];
        self.start_server(&[&argv, tls_files].concat())
    }

    /// Starts toolkeel in the background, with standard input and output piped. Its standard error
    /// is appended to the project's file `stderr`.
    #[track_caller]
    pub fn spawn_cli(&self, command_line: &str) -> ChildGuard {
        let log_file = File::options()
            .create(true)
            .append(true)
            .open(self.path("stderr"))
            .unwrap();
        let mut command = self.build_cli_command(command_line);
        ChildGuard::spawn(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(log_file),
        )
    }

    /// Returns what the project's background toolkeel processes have written to standard error.
    #[track_caller]
    pub fn read_log(&self) -> String {
        self.read_file("stderr")
    }

    /// Waits until a background toolkeel process has written `phrase` to standard error.
    #[track_caller]
    pub fn wait_for_log(&self, phrase: &str) {
        wait_until(&format!("the log contains `{phrase}`"), || {
            self.read_log().contains(phrase)
        });
    }

    /// Waits until every process whose id is in the project's file `pids` has exited.
    ///
    /// A script with `"linger": "pids"` writes the ids of the server and of its child there. Both
    /// keep running after the end of their input, so only toolkeel can have terminated them.
    #[track_caller]
    pub fn assert_recorded_processes_exit(&self) {
        for process_id in self.read_file("pids").split_whitespace() {
            wait_until(&format!("process {process_id} has exited"), || {
                let mut command = self.build_command("ps");
                let state = command
                    .args(["-o", "stat=", "-p", process_id])
                    .output()
                    .unwrap()
                    .stdout;
                // `Z` is a zombie: it has exited, but has not been reaped.
                matches!(state.trim_ascii().first(), None | Some(b'Z'))
            });
        }
    }
}
