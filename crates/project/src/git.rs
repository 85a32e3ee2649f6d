//! Reads the committed version of a file by running `git`.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use crate::Error;

/// Returns the bytes of `file_name` in `directory` at the git `revision`, or `None` if the file
/// does not exist at that revision.
pub(crate) fn read_committed_file(
    directory: &Path,
    revision: &str,
    file_name: &str,
) -> Result<Option<Vec<u8>>, Error> {
    let run = |arguments: &[&str]| run_git(directory, revision, arguments);

    // `^{commit}` resolves a tag to its commit, and `--end-of-options` keeps git from reading
    // `revision` as an option.
    let commit_spec = format!("{revision}^{{commit}}");
    let commit = run(&[
        "rev-parse",
        "--verify",
        "--quiet",
        "--end-of-options",
        &commit_spec,
    ])?;
    let commit = String::from_utf8_lossy(commit.trim_ascii());

    // `ls-tree` succeeds with no output for a missing file, which distinguishes that from an error.
    if run(&["ls-tree", &commit, "--", file_name])?.is_empty() {
        return Ok(None);
    }
    // `./` makes the path relative to `directory`, and not to the root of the repository.
    run(&["cat-file", "blob", &format!("{commit}:./{file_name}")]).map(Some)
}

/// Runs git in `directory`, and returns its standard output. `revision` is only for the error.
fn run_git(directory: &Path, revision: &str, arguments: &[&str]) -> Result<Vec<u8>, Error> {
    let output = Command::new("git")
        .current_dir(directory)
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| Error::GitUnavailable {
            revision: revision.to_owned(),
            cause,
        })?;
    if output.status.success() {
        return Ok(output.stdout);
    }

    // `rev-parse --quiet` prints nothing for an unknown revision.
    let stderr = String::from_utf8_lossy(&output.stderr);
    let message = stderr.lines().next().unwrap_or("there is no such revision");
    Err(Error::Git {
        revision: revision.to_owned(),
        message: message.to_owned(),
    })
}
