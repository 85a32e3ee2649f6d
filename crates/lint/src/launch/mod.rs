//! Finds launch commands that name a package without an exact version, such as `npx -y pkg`, and so
//! run whichever release was published last.
//!
//! A *launch command* starts an MCP server. A *launcher* is a program in it, such as `npx`, that
//! fetches a package and runs it. A *specifier* is the argument that names the package.

mod command;
mod specifier;

use toolkeel_contract::{Finding, rules::launch::LAUNCH_UNPINNED};
use toolkeel_schema::Digest;

pub use self::specifier::PackageRegistry;
use self::{
    command::{PackageLocation, find_packages, get_program_name, get_shell_script, parse_launcher},
    specifier::parse_unpinned_specifier,
};

/// An argument of a launch command that names a package, image or repository without an exact
/// version.
#[derive(Clone, Debug)]
pub struct UnpinnedPackage {
    /// The kind of registry from which the package is fetched.
    pub registry: PackageRegistry,
    /// The program that fetches the package, such as `uvx` or `podman`.
    pub launcher: String,
    /// The package, image or repository, without a version.
    pub name: String,
    /// The requested tag, range or branch. It is empty if there is none.
    pub version_requirement: String,
    /// Whether the command names a registry, in which `name` may be a different package.
    pub has_custom_registry: bool,
    /// The package as the command spells it, with any version.
    specifier: String,
    /// The whole launch command.
    argv: Vec<String>,
    /// The index in `argv` of the argument that contains the specifier.
    argument_index: usize,
    /// The text of that argument before the version, once it is pinned.
    version_prefix: String,
    /// The text of that argument after the version, once it is pinned.
    version_suffix: String,
}

impl UnpinnedPackage {
    /// Finds the unpinned packages of the first launcher in `argv`. Programs that precede the
    /// launcher, such as `cmd /c`, `env` and `sh -c`, are skipped.
    pub fn find_in_command(argv: &[String]) -> Vec<Self> {
        for (index, argument) in argv.iter().enumerate() {
            let program = get_program_name(argument);
            if let Some(script) = get_shell_script(&program, &argv[index + 1..]) {
                let packages = Self::find_in_command(&shlex::split(script).unwrap_or_default());
                return packages
                    .into_iter()
                    // The script follows the shell and its `-c` flag.
                    .map(|package| package.embed_in_script(argv, index + 2))
                    .collect();
            }

            if let Some(launcher) = parse_launcher(&program, argv, index) {
                return find_packages(argv, &launcher)
                    .into_iter()
                    .filter_map(|location| Self::parse(argv, location, launcher.registry, &program))
                    .collect();
            }
        }
        Vec::new()
    }

    /// Returns `None` if the package at `location` is pinned or local.
    fn parse(
        argv: &[String],
        location: PackageLocation,
        registry: PackageRegistry,
        launcher: &str,
    ) -> Option<Self> {
        let (flag, specifier) = argv[location.argument_index].split_at(location.byte_offset);
        let parsed = parse_unpinned_specifier(specifier, registry)?;
        let has_custom_registry = argv.iter().any(|argument| {
            argument.starts_with("--registry")
                || (argument.starts_with("--") && argument.contains("index"))
                || (parsed.registry == PackageRegistry::PyPi && argument == "-i")
        });
        Some(Self {
            registry: parsed.registry,
            launcher: launcher.to_owned(),
            name: parsed.name,
            version_requirement: parsed.version_requirement.to_owned(),
            has_custom_registry,
            specifier: specifier.to_owned(),
            argv: argv.to_vec(),
            argument_index: location.argument_index,
            version_prefix: format!("{flag}{}", parsed.version_prefix),
            version_suffix: parsed.version_suffix.to_owned(),
        })
    }

    /// Relocates a package that was found in the shell script `argv[script_index]`, so that pinning
    /// it leaves the rest of the script unchanged.
    fn embed_in_script(self, argv: &[String], script_index: usize) -> Self {
        let script = &argv[script_index];
        let argument = &self.argv[self.argument_index];
        let mut offsets = script.match_indices(argument).map(|(offset, _)| offset);
        let Some(offset) =
            offsets.find(|&offset| script[..offset].ends_with([' ', '=', '\'', '"']))
        else {
            return self;
        };
        Self {
            version_prefix: format!("{}{}", &script[..offset], self.version_prefix),
            version_suffix: format!(
                "{}{}",
                self.version_suffix,
                &script[offset + argument.len()..]
            ),
            argv: argv.to_vec(),
            argument_index: script_index,
            ..self
        }
    }

    /// Builds the finding, whose evidence is the command pinned to `version`, or to a placeholder.
    pub fn to_finding(&self, version: Option<&str>) -> Finding {
        let version = version.unwrap_or(match self.registry {
            PackageRegistry::Container => "sha256:DIGEST",
            PackageRegistry::Git => "COMMIT",
            PackageRegistry::Npm | PackageRegistry::PyPi => "VERSION",
        });
        let mut argv = self.argv.clone();
        argv[self.argument_index] =
            format!("{}{version}{}", self.version_prefix, self.version_suffix);

        let message = format!("`{}` names no exact version; launch it as", self.specifier);
        Finding {
            evidence: Some(format_command_line(&argv)),
            // This digest is an input of the finding's id, by which users suppress the finding.
            context_digest: Some(Digest::from_json(&self.specifier.as_str().into())),
            ..Finding::new(&LAUNCH_UNPINNED, message)
        }
    }
}

/// Joins `argv`, quoting only the arguments that a shell would split or interpret.
fn format_command_line(argv: &[String]) -> String {
    let needs_quotes = |argument: &str| {
        argument.is_empty()
            || argument.contains(|character: char| {
                character.is_whitespace() || "'\"<>|&;[".contains(character)
            })
    };
    let arguments: Vec<_> = argv
        .iter()
        .map(|argument| match shlex::try_quote(argument) {
            Ok(quoted) if needs_quotes(argument) => quoted,
            _ => argument.into(),
        })
        .collect();
    arguments.join(" ")
}
