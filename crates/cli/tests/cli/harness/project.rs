//! A temporary project directory, and the commands that run in it.
//!
//! A *scripted* server is a mock whose catalog and faults come from a JSON file, its *script*. The
//! *lock* (`toolkeel.lock`) records each server's approved catalog.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    BINARY, CommandOutput, build_stdio_entry, collect_strings, node_fixture_path, repository_path,
    with_field,
};

/// A Python program that runs its arguments on a pseudo-terminal, and exits with their status.
const SPAWN_ON_TERMINAL: &str =
    "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";

/// A toolkeel project in a temporary directory, which is removed on drop.
pub struct Project {
    directory: TempDir,
    /// The environment variables of every command, in addition to `PATH` and `HOME`.
    pub env: BTreeMap<&'static str, String>,
    /// The path of the toolkeel binary that the project runs.
    pub binary: String,
}

impl Project {
    /// Creates an empty project.
    pub fn new() -> Self {
        Self {
            directory: TempDir::new().unwrap(),
            env: BTreeMap::new(),
            binary: BINARY.to_owned(),
        }
    }

    /// Creates a project with one scripted stdio server for each pair of name and script. Nothing
    /// is locked yet. [`Self::write_script`] changes what a server serves.
    pub fn with_scripted_servers<const N: usize>(scripts: [(&str, Value); N]) -> Self {
        let project = Self::new();
        let entries = scripts.map(|(name, script)| (name, project.write_script(name, script)));
        project.write_client_config(entries.into_iter().collect());
        project
    }

    /// Creates a project with the one scripted stdio server `s`. Nothing is locked yet.
    pub fn with_scripted_server(script: Value) -> Self {
        Self::with_scripted_servers([("s", script)])
    }

    /// Creates a project from a copy of the directory `tests/fixtures/formats/NAME`.
    pub fn from_format_fixture(name: &str) -> Self {
        let project = Self::new();
        let contents = repository_path(&format!("tests/fixtures/formats/{name}/."));
        project.run_program(&["cp", "-R", &contents, "."]);
        project
    }

    /// Sets an environment variable for all subsequent commands.
    pub fn set_env(&mut self, name: &'static str, value: impl Into<String>) {
        self.env.insert(name, value.into());
    }

    /// Overrides toolkeel's clock in all subsequent commands. `month_and_day`, such as `03-01`, is
    /// a date in 2030.
    pub fn set_date(&mut self, month_and_day: &str) {
        self.set_env("TOOLKEEL_NOW", format!("2030-{month_and_day}"));
    }

    /// Resolves `relative_path` against the project directory.
    pub fn path(&self, relative_path: &str) -> PathBuf {
        self.directory.path().join(relative_path)
    }

    /// Writes a file, and creates its parent directories.
    pub fn write_file(&self, relative_path: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(relative_path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Writes `value` to a file as compact JSON.
    pub fn write_json(&self, relative_path: &str, value: impl Into<Value>) {
        self.write_file(relative_path, value.into().to_string());
    }

    /// Replaces a file by a rename, so that a running process never reads it half written.
    pub fn replace_file(&self, relative_path: &str, contents: impl AsRef<[u8]>) {
        self.write_file("staged", contents);
        fs::rename(self.path("staged"), self.path(relative_path)).unwrap();
    }

    /// Reads a text file.
    #[track_caller]
    pub fn read_file(&self, relative_path: &str) -> String {
        fs::read_to_string(self.path(relative_path)).unwrap()
    }

    /// Reads a binary file, such as a database, as text in which to search.
    #[track_caller]
    pub fn read_file_lossy(&self, relative_path: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(relative_path)).unwrap()).into_owned()
    }

    /// Reads a JSON file.
    #[track_caller]
    pub fn read_json(&self, relative_path: &str) -> Value {
        serde_json::from_str(&self.read_file(relative_path)).unwrap()
    }

    /// Reads a file of JSON lines. It skips a line that a fixture has not finished writing.
    #[track_caller]
    pub fn read_json_lines(&self, relative_path: &str) -> Vec<Value> {
        self.read_file(relative_path)
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }

    /// Returns the permission bits of a file or directory.
    #[track_caller]
    pub fn read_permissions(&self, relative_path: &str) -> u32 {
        self.path(relative_path)
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    }

    /// Reads `toolkeel.lock` as JSON.
    #[track_caller]
    pub fn read_lock(&self) -> Value {
        self.read_json("toolkeel.lock")
    }

    /// Replaces `toolkeel.toml`.
    pub fn write_config(&self, text: impl AsRef<[u8]>) {
        self.write_file("toolkeel.toml", text);
    }

    /// Replaces `.mcp.json`. `servers` maps each server's name to its entry.
    pub fn write_client_config(&self, servers: Value) {
        let config = with_field(json!({}), "mcpServers", servers);
        self.write_file(".mcp.json", format!("{config:#}\n"));
    }

    /// Writes `script` to the file `NAME.script`, and returns the client configuration entry that
    /// serves it on stdio.
    pub fn write_script(&self, name: &str, script: Value) -> Value {
        let file_name = format!("{name}.script");
        self.write_json(&file_name, script);
        build_stdio_entry(&["node", &node_fixture_path("scripted-stdio.ts"), &file_name])
    }

    /// Builds a command that runs `program` in the project directory. The environment is cleared,
    /// so that the developer's proxies, secrets and settings cannot affect it.
    pub fn build_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.directory.path())
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap())
            .env("HOME", self.path("home"))
            .envs(&self.env);
        command
    }

    /// Builds a toolkeel command. `command_line` is split into arguments as a shell would split it.
    pub fn build_cli_command(&self, command_line: &str) -> Command {
        let mut command = self.build_command(&self.binary);
        command.args(shlex::split(command_line).unwrap());
        command
    }

    /// Runs toolkeel, and asserts that it exits with `expected_status`: 0 if it passed, 1 if
    /// findings fail the gate, or 2 on an error.
    #[track_caller]
    pub fn run_cli(&self, command_line: &str, expected_status: i32) -> CommandOutput {
        CommandOutput::run_command(&mut self.build_cli_command(command_line), expected_status)
    }

    /// Like [`Self::run_cli`], but adds `--format json` and returns the parsed output.
    #[track_caller]
    pub fn run_cli_json(&self, command_line: &str, expected_status: i32) -> Value {
        self.run_cli(&format!("{command_line} --format json"), expected_status)
            .parse_json()
    }

    /// Like [`Self::run_cli`], but returns the rule id of each finding in the report.
    #[track_caller]
    pub fn list_finding_rules(&self, command_line: &str, expected_status: i32) -> Vec<String> {
        collect_strings(
            &self.run_cli_json(command_line, expected_status)["findings"],
            "rule",
        )
    }

    /// Like [`Self::run_cli`], but on a pseudo-terminal on which `input` is typed.
    #[track_caller]
    pub fn run_cli_on_terminal(
        &self,
        command_line: &str,
        input: &str,
        expected_status: i32,
    ) -> CommandOutput {
        self.write_file("typed", input);
        let mut command = self.build_command("python3");
        command
            .args(["-c", SPAWN_ON_TERMINAL, BINARY])
            .args(shlex::split(command_line).unwrap())
            .env("TERM", "xterm")
            .stdin(File::open(self.path("typed")).unwrap());
        CommandOutput::run_command(&mut command, expected_status)
    }

    /// Runs another program, asserts that it succeeds, and returns its standard output.
    #[track_caller]
    pub fn run_program(&self, argv: &[&str]) -> String {
        CommandOutput::run_command(self.build_command(argv[0]).args(&argv[1..]), 0).stdout
    }

    /// Appends to `toolkeel.toml` the `[[exceptions]]` tables that `report` suggests. `fields` is
    /// the TOML that replaces the empty `reason` of each table.
    pub fn append_suppressions(&self, report: &CommandOutput, fields: &str) {
        const LINE_PREFIXES: [&str; 3] = ["  [[exceptions]]", "  finding = ", "  reason = "];
        let table_lines: Vec<_> = report
            .stdout
            .lines()
            .filter(|line| LINE_PREFIXES.iter().any(|prefix| line.starts_with(prefix)))
            .collect();
        let tables = table_lines.join("\n").replace("reason = \"\"", fields);

        let existing_config = fs::read_to_string(self.path("toolkeel.toml")).unwrap_or_default();
        self.write_config(format!("{existing_config}\n{tables}\n"));
    }

    /// Asserts that `check` fails, and suppresses each of its findings with `reason`.
    #[track_caller]
    pub fn suppress_findings(&self, reason: &str) {
        let report = self.run_cli("check --exceptions", 1);
        self.append_suppressions(&report, &format!("reason = '{reason}'"));
    }

    /// Commits every file, and creates the Git repository first if there is none.
    #[track_caller]
    pub fn commit_all(&self) {
        for arguments in [
            "init -q",
            "add -A",
            "-c user.name=t -c user.email=t@example.com commit -qm change --allow-empty",
        ] {
            CommandOutput::run_command(self.build_command("git").args(arguments.split(' ')), 0);
        }
    }
}
