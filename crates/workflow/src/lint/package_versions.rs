//! Asks a package manager which version an unpinned launch command would run today.
//!
//! A *launch command* starts a server. It is *unpinned* if it runs a package without an exact
//! version, as `npx some-server` does.
//!
//! `lint` suggests the result as the version to pin, and omits the suggestion if the query fails.

use std::{process::Stdio, time::Duration};

use tokio::{io::AsyncWriteExt, process::Command, time::timeout};
use toolkeel_lint::launch::{PackageRegistry, UnpinnedPackage};
use toolkeel_platform::LaunchConfig;

const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// The characters other than ASCII letters and digits that a version or an image digest may have.
const VERSION_PUNCTUATION: &str = ".-+:!";

/// A command that prints the version of a package.
struct VersionQuery {
    command: Command,
    /// The text to write to the command's standard input.
    input: String,
}

/// Returns the version of `package` that `launch` would run, or `None` if the package manager is
/// not installed, times out, or does not know the package. The query has the environment and the
/// working directory of `launch`, and so the same registry settings.
pub(super) async fn resolve_latest_version(
    package: &UnpinnedPackage,
    launch: &LaunchConfig,
) -> Option<String> {
    // In the default registry, or with a variable unexpanded, the name may be another package's.
    if package.has_custom_registry || package.name.contains('$') {
        return None;
    }
    let VersionQuery { mut command, input } = build_query(package);
    let mut child = command
        .envs(&launch.env)
        // git must fail instead of prompting for credentials.
        .env("GIT_TERMINAL_PROMPT", "0")
        .current_dir(launch.directory.as_deref().unwrap_or(".".as_ref()))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .ok()?;
    child.stdin.take()?.write_all(input.as_bytes()).await.ok()?;

    let output = timeout(QUERY_TIMEOUT, child.wait_with_output())
        .await
        .ok()?
        .ok()?;
    if !output.status.success() {
        return None;
    }
    parse_version(&package.registry, str::from_utf8(&output.stdout).ok()?).map(String::from)
}

fn build_query(package: &UnpinnedPackage) -> VersionQuery {
    let name = &package.name;
    let requirement = package.version_requirement.as_str();
    let requirement_or = |default| {
        if requirement.is_empty() {
            default
        } else {
            requirement
        }
    };
    let build = |program: &str, arguments: &[&str], input: String| {
        let mut command = Command::new(program);
        command.args(arguments);
        VersionQuery { command, input }
    };

    match package.registry {
        PackageRegistry::Npm => {
            let spec = format!("{name}@{}", requirement_or("latest"));
            let arguments = [
                "view",
                "--json",
                "--no-update-notifier",
                "--",
                &spec,
                "version",
            ];
            build("npm", &arguments, String::new())
        }
        PackageRegistry::Container => {
            let image = format!("{name}:{}", requirement_or("latest"));
            let arguments = [
                "image",
                "inspect",
                "--format",
                "{{index .RepoDigests 0}}",
                "--",
                &image,
            ];
            build(&package.launcher, &arguments, String::new())
        }
        PackageRegistry::Git => build(
            "git",
            &["ls-remote", "--", name, requirement_or("HEAD")],
            String::new(),
        ),
        // uv resolves the requirement on standard input. `--no-build` keeps it from running the
        // package's build code.
        PackageRegistry::PyPi => {
            let arguments = [
                "pip",
                "compile",
                "--quiet",
                "--no-deps",
                "--no-build",
                "--no-header",
                "--no-annotate",
                "-",
            ];
            build("uv", &arguments, format!("{name}{requirement}\n"))
        }
    }
}

/// Extracts the version from the `output` of the query to `registry`.
fn parse_version<'a>(registry: &PackageRegistry, output: &'a str) -> Option<&'a str> {
    let version = match registry {
        // For a range, npm prints a JSON array with the oldest version first.
        PackageRegistry::Npm => output.rsplit('"').nth(1)?,
        PackageRegistry::Container => output.trim().rsplit_once('@')?.1,
        PackageRegistry::Git => output.split_whitespace().next()?,
        PackageRegistry::PyPi => output.trim().rsplit_once("==")?.1,
    };
    // The version comes from a registry, and the user may copy it into a command line.
    let is_valid = version.chars().all(|character| {
        character.is_ascii_alphanumeric() || VERSION_PUNCTUATION.contains(character)
    });
    is_valid.then_some(version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn npm_version_is_the_last_of_a_range() {
        assert_eq!(
            parse_version(&PackageRegistry::Npm, r#"["1.0.0", "1.2.0"]"#),
            Some("1.2.0")
        );
    }

    #[test]
    fn container_version_is_the_image_digest() {
        let output = "ghcr.io/acme/crm@sha256:ab12\n";
        assert_eq!(
            parse_version(&PackageRegistry::Container, output),
            Some("sha256:ab12")
        );
    }

    #[test]
    fn git_version_is_the_commit_hash() {
        assert_eq!(
            parse_version(&PackageRegistry::Git, "ab12cd\tHEAD\n"),
            Some("ab12cd")
        );
    }

    #[test]
    fn pypi_version_follows_the_equality_operator() {
        assert_eq!(
            parse_version(&PackageRegistry::PyPi, "crm==2.1\n"),
            Some("2.1")
        );
    }

    #[test]
    fn version_with_shell_syntax_is_rejected() {
        assert_eq!(parse_version(&PackageRegistry::PyPi, "crm==2.1;ls\n"), None);
    }
}
