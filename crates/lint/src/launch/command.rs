//! The command-line syntax of the launchers: the programs, such as `npx`, that fetch a package and
//! run it. Lists of flags and subcommands are separated by spaces.

use super::specifier::PackageRegistry;

/// The npm flags whose value is the next argument, which is therefore not the package.
const NPM_VALUE_FLAGS: &str = "\
    --registry --cache --prefix --userconfig --node-options --loglevel --before -w --workspace -c \
    --call";
/// The same for uv and pipx.
const UV_VALUE_FLAGS: &str = "\
    --with -w --with-editable --with-requirements --python -p --index --index-url -i \
    --extra-index-url --default-index --find-links -f --constraints -c --overrides --env-file \
    --directory --project --cache-dir --config-file --exclude-newer --prerelease --resolution \
    --refresh-package --index-strategy --pip-args --python-preference --python-platform \
    --build-constraints -b --keyring-provider --fork-strategy --link-mode --color --config-setting \
    -C --upgrade-package -P --reinstall-package --no-build-package --no-binary-package \
    --allow-insecure-host --exclude-newer-package --torch-backend";
/// The long flags of `docker run` that take no value. All the others take one.
const CONTAINER_SWITCHES: &str = "\
    --rm --interactive --tty --init --detach --privileged --read-only --quiet --publish-all \
    --no-healthcheck --oom-kill-disable --sig-proxy --use-api-socket --replace";
/// The short flags of `docker run` that take no value.
const CONTAINER_SHORT_SWITCHES: [char; 5] = ['i', 't', 'd', 'q', 'P'];

/// A launcher's invocation within a command.
pub(super) struct Launcher {
    /// The registry that the launcher fetches from.
    pub registry: PackageRegistry,
    /// The index of the first argument after the launcher and its subcommand.
    arguments_start: usize,
}

/// Where a package specifier starts in a command.
#[derive(Clone, Copy)]
pub(super) struct PackageLocation {
    /// The index of the argument.
    pub argument_index: usize,
    /// The offset within the argument, which is not 0 in `--package=pkg`.
    pub byte_offset: usize,
}

fn is_listed(list: &str, argument: &str) -> bool {
    list.split(' ').any(|entry| entry == argument)
}

/// Returns the file name of `path` in lower case, without a Windows extension.
pub(super) fn get_program_name(path: &str) -> String {
    let name = path
        .rsplit(['/', '\\'])
        .next()
        .unwrap_or(path)
        .to_lowercase();
    name.trim_suffix(".exe").trim_suffix(".cmd").to_owned()
}

/// Returns the script, if `program` is a shell and `arguments` pass it one, as in `sh -c SCRIPT`.
pub(super) fn get_shell_script<'a>(program: &str, arguments: &'a [String]) -> Option<&'a str> {
    match (program, arguments) {
        ("sh" | "bash" | "zsh" | "cmd", [flag, script, ..])
            // A single word, as in `cmd /c npx pkg`, is a program whose arguments follow it.
            if is_listed("-c -lc /c", flag) && script.contains(' ') =>
        {
            Some(script)
        }
        _ => None,
    }
}

/// Recognizes a launcher at `argv[index]`, whose normalized name is `program`.
pub(super) fn parse_launcher(program: &str, argv: &[String], index: usize) -> Option<Launcher> {
    let arguments = &argv[index + 1..];
    let (registry, subcommands) = match (program, arguments) {
        ("npx" | "bunx" | "pnpx", _) => (PackageRegistry::Npm, ""),
        ("npm", _) => (PackageRegistry::Npm, "exec x"),
        ("pnpm" | "yarn" | "bun", _) => (PackageRegistry::Npm, "dlx x"),
        ("uvx", _) => (PackageRegistry::PyPi, ""),
        ("pipx", _) => (PackageRegistry::PyPi, "run"),
        ("uv", [group, ..]) if group == "tool" => (PackageRegistry::PyPi, "run"),
        ("docker" | "podman", _) => (PackageRegistry::Container, "run"),
        _ => return None,
    };

    // Only flags, their values and the name of a command group may precede the subcommand.
    let may_precede_subcommand = |position: usize| {
        // `arguments` starts at `index + 1`, so this is the preceding argument.
        let follows_flag = argv[index + position].starts_with('-');
        follows_flag
            || arguments[position].starts_with('-')
            || is_listed("tool container", &arguments[position])
    };
    let skipped_count = match arguments
        .iter()
        .position(|argument| is_listed(subcommands, argument))
    {
        Some(position) if (0..position).all(may_precede_subcommand) => position + 1,
        _ if subcommands.is_empty() => 0,
        _ => return None,
    };
    Some(Launcher {
        registry,
        arguments_start: index + 1 + skipped_count,
    })
}

/// Locates the packages or the image that `launcher` fetches.
pub(super) fn find_packages(argv: &[String], launcher: &Launcher) -> Vec<PackageLocation> {
    let registry = launcher.registry;
    let package_flags = match registry {
        PackageRegistry::Npm => "-p --package",
        PackageRegistry::PyPi => "--from --spec",
        PackageRegistry::Container | PackageRegistry::Git => "",
    };
    let whole_argument = |argument_index| PackageLocation {
        argument_index,
        byte_offset: 0,
    };

    let mut locations = Vec::new();
    let mut arguments = argv.iter().enumerate().skip(launcher.arguments_start);
    while let Some((argument_index, argument)) = arguments.next() {
        // With these flags, the launcher runs only what is already installed.
        if registry == PackageRegistry::Npm && is_listed("--no --no-install", argument) {
            return Vec::new();
        }

        if !argument.starts_with('-') {
            // After `--package` or `--from`, the first positional is only the program to run.
            if locations.is_empty() {
                locations.push(whole_argument(argument_index));
            }
            break;
        }

        if let Some((flag, _)) = argument.split_once('=') {
            if is_listed(package_flags, flag) {
                locations.push(PackageLocation {
                    argument_index,
                    byte_offset: flag.len() + 1,
                });
            }
        } else if is_listed(package_flags, argument) {
            locations.extend(
                arguments
                    .next()
                    .map(|(value_index, _)| whole_argument(value_index)),
            );
        } else if argument != "--" && takes_value(argument, registry) {
            arguments.next();
        }
    }
    locations
}

fn takes_value(flag: &str, registry: PackageRegistry) -> bool {
    match registry {
        PackageRegistry::Npm => is_listed(NPM_VALUE_FLAGS, flag),
        PackageRegistry::PyPi => is_listed(UV_VALUE_FLAGS, flag),
        PackageRegistry::Container if flag.starts_with("--") => {
            !is_listed(CONTAINER_SWITCHES, flag)
        }
        // In a cluster such as `-ie`, only the last letter can take the next argument.
        PackageRegistry::Container => {
            flag.trim_prefix('-')
                .trim_start_matches(CONTAINER_SHORT_SWITCHES)
                .len()
                == 1
        }
        PackageRegistry::Git => false,
    }
}
