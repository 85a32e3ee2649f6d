//! Locates the binary under test, the fixtures and other files of the repository.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

/// The path of the `toolkeel` binary that Cargo built for this test run.
pub const BINARY: &str = env!("CARGO_BIN_EXE_toolkeel");

/// Resolves `relative_path` against the repository root, and asserts that the file exists.
#[track_caller]
pub fn repository_path(relative_path: &str) -> String {
    let path = format!("{}/../../{relative_path}", env!("CARGO_MANIFEST_DIR"));
    assert!(
        Path::new(&path).exists(),
        "{path} is missing: run scripts/test, which installs it"
    );
    path
}

/// Reads the text file at `relative_path` in the repository.
#[track_caller]
pub fn read_repository_file(relative_path: &str) -> String {
    fs::read_to_string(repository_path(relative_path)).unwrap()
}

/// Returns the paths of the Markdown files in `docs/` and its subdirectories, sorted.
pub fn list_manual_pages() -> Vec<PathBuf> {
    let mut page_paths = Vec::new();
    let mut pending_directories = vec![PathBuf::from(repository_path("docs"))];
    while let Some(directory) = pending_directories.pop() {
        for entry in fs::read_dir(directory).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                pending_directories.push(path);
            } else if path.extension().is_some_and(|extension| extension == "md") {
                page_paths.push(path);
            }
        }
    }
    page_paths.sort();
    page_paths
}

/// Resolves `relative_path` against `tests/fixtures/node`.
#[track_caller]
pub fn node_fixture_path(relative_path: &str) -> String {
    repository_path(&format!("tests/fixtures/node/{relative_path}"))
}

/// Returns the Python interpreter that has the MCP SDK of `generation` (`legacy` or `modern`).
#[track_caller]
pub fn python_path(generation: &str) -> String {
    repository_path(&format!(".cache/python-{generation}/bin/python"))
}

/// Returns a value for `PATH` in which `toolkeel` resolves to the binary under test.
pub fn build_search_path() -> String {
    let binary_directory = Path::new(BINARY).parent().unwrap();
    format!(
        "{}:{}",
        binary_directory.display(),
        env::var("PATH").unwrap()
    )
}
