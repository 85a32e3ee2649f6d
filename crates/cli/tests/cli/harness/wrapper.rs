//! Projects that wrap a command-line program, with the wrapper file in `w.json`.
//!
//! The usual program is `tests/fixtures/python/shipit.py`. It has two releases with different
//! flags, and appends the arguments of each invocation to the file `runs`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use serde_json::Value;
use toolkeel_contract::ProtocolGeneration::Legacy;

use super::{Project, StdioClient, read_repository_file};

impl Project {
    /// Creates a project with release 1 of `shipit`, and a wrapper generated from it.
    #[track_caller]
    pub fn with_shipit_wrapper() -> Self {
        let project = Self::new();
        project.install_shipit(1);
        project.run_cli("wrap generate --output w.json -- ./shipit", 0);
        project
    }

    /// Installs `release` (1 or 2) of `shipit` in the project directory.
    pub fn install_shipit(&self, release: u8) {
        let source = read_repository_file("tests/fixtures/python/shipit.py");
        self.install_program(
            "shipit",
            &source.replace("RELEASE = 1", &format!("RELEASE = {release}")),
        );
    }

    /// Atomically creates or replaces the executable script `name` in the project directory.
    pub fn install_program(&self, name: &str, source: &str) {
        self.write_file("staged", source);
        fs::set_permissions(self.path("staged"), Permissions::from_mode(0o755)).unwrap();
        fs::rename(self.path("staged"), self.path(name)).unwrap();
    }

    /// Reads the wrapper file.
    #[track_caller]
    pub fn read_wrapper(&self) -> Value {
        self.read_json("w.json")
    }

    /// Applies `edit` to the wrapper file, as a user would by hand.
    pub fn edit_wrapper(&self, edit: impl FnOnce(&mut Value)) {
        let mut wrapper = self.read_wrapper();
        edit(&mut wrapper);
        self.write_json("w.json", wrapper);
    }

    /// Starts `toolkeel wrap serve` with a legacy client.
    pub fn start_wrapper_client(&self) -> StdioClient {
        StdioClient::start(self, "wrap serve w.json", Legacy)
    }
}
