//! The options of discovery: which program and subcommands to query, and which queries are allowed.
//!
//! *Discovery* builds a *wrapper*, the file that describes a program's commands as MCP tools, from
//! the program's help or from its *manifest* (the JSON that `--schema` prints). To *probe* a
//! subcommand is to run it with `--help`, which executes it if the program ignores that flag.

use std::time::Duration;

use crate::{
    Error, REQUEST_TIMEOUT,
    file::{Command, DiscoverySource, Wrapper},
    help::HelpRequest,
};

const DEFAULT_DEPTH: usize = 2;
/// The interpreters and launchers whose first operand is the actual program.
const LAUNCHERS: [&str; 14] = [
    "python", "node", "ruby", "perl", "php", "sh", "bash", "java", "npx", "uvx", "bunx", "deno",
    "bun", "pypy",
];

/// The options for generating or regenerating a wrapper.
pub struct DiscoveryOptions {
    /// A wrapper that has the program, and no commands.
    pub(super) template: Wrapper,
    /// The subcommand at which discovery starts.
    pub(super) path: Vec<String>,
    /// The commands of the wrapper that is being regenerated.
    pub(super) existing_commands: Vec<Command>,
    /// Whether `existing_commands` came from running them with `--help`, which is therefore safe.
    pub(super) were_existing_commands_probed: bool,
    /// The number of levels of subcommands to read below the starting command.
    pub depth: usize,
    /// The kind of text to parse. With `None`, a manifest is preferred to help.
    pub source: Option<DiscoverySource>,
    /// The timeout of each run of the program.
    pub timeout: Duration,
    /// Whether the user consents to running each subcommand with `--help`, without evidence that
    /// the program handles the flag.
    pub probes_subcommands: bool,
}

impl DiscoveryOptions {
    /// Creates the default options. `arguments` has any script of an interpreter, and then any
    /// subcommands.
    pub fn new(program: &str, arguments: &[String]) -> Self {
        let mut template = Wrapper::new(program.to_owned(), Vec::new());
        let unversioned_name = template
            .name()
            .trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
        // In `deno run SCRIPT` and `bun run SCRIPT`, `run` is not the script.
        let script_index = arguments
            .iter()
            .position(|argument| !argument.starts_with('-') && argument != "run");
        let path_start = match script_index {
            Some(index) if LAUNCHERS.contains(&unversioned_name) => index + 1,
            _ => 0,
        };
        template.program_args = arguments[..path_start].to_vec();
        Self::from_template(template, arguments[path_start..].to_vec())
    }

    fn from_template(template: Wrapper, path: Vec<String>) -> Self {
        Self {
            template,
            path,
            existing_commands: Vec::new(),
            were_existing_commands_probed: false,
            depth: DEFAULT_DEPTH,
            source: None,
            timeout: REQUEST_TIMEOUT,
            probes_subcommands: false,
        }
    }

    /// Returns the options that generated `wrapper`. For a hand-written wrapper, they cover the
    /// smallest tree of subcommands that contains its commands.
    pub fn from_wrapper(wrapper: &Wrapper) -> Self {
        let mut template = Wrapper::new(wrapper.program.clone(), wrapper.program_args.clone());
        template.base_directory.clone_from(&wrapper.base_directory);
        let mut options = Self::from_template(template, Vec::new());
        options.existing_commands.clone_from(&wrapper.commands);

        if let Some(generated) = &wrapper.generated {
            options.path.clone_from(&generated.path);
            options.depth = generated.depth;
            options.source = Some(generated.source);
            // A wrapper of depth 0 may come from saved help, for which the program was never run.
            options.were_existing_commands_probed = generated.source == DiscoverySource::Help
                && (generated.probed || generated.depth > 0);
        } else {
            let max_path_length = wrapper
                .commands
                .iter()
                .map(|command| command.path.len())
                .max();
            options.path = find_common_path(&wrapper.commands).to_vec();
            options.depth = max_path_length.unwrap_or(0) - options.path.len();
        }
        options
    }

    /// Uses the executable of `other`. Returns `None` if `other` is for a different program or
    /// subcommand.
    pub fn with_matching_program(self, other: Self) -> Option<Self> {
        let is_same_command =
            self.template.name() == other.template.name() && self.path == other.path;
        is_same_command.then(|| self.with_program(other))
    }

    /// Uses the executable of `other`, and keeps all other options.
    pub fn with_program(self, other: Self) -> Self {
        Self {
            template: other.template,
            ..self
        }
    }

    /// Chooses how to query the subcommand at `path` for its help, given the request that its
    /// parent is known to support. Returns `None` if any query might run the subcommand.
    pub(super) fn choose_help_request(
        &self,
        path: &[String],
        supported_request: Option<HelpRequest>,
    ) -> Option<HelpRequest> {
        // git's `--help` opens a manual page, which not every machine has.
        if self.template.name() == "git" {
            return Some(HelpRequest::ShortFlag);
        }
        // With manual pages, the subcommand is not run at all.
        if self.probes_subcommands || self.source == Some(DiscoverySource::Man) {
            return Some(HelpRequest::LongFlag);
        }

        // A command is no evidence that `--help` is safe if it printed no help (`no_help`), was
        // queried with `help COMMAND` (`via_help_command`), or was written by the user (`docs.manual`).
        let has_handled_help_flag = |command: &Command| {
            command.path.starts_with(path)
                && !command.no_help
                && !command.via_help_command
                && !command.docs.manual
        };
        match supported_request {
            // `help COMMAND` and `--help` can print different texts, so the earlier query is
            // repeated.
            None | Some(HelpRequest::HelpCommand)
                if self.were_existing_commands_probed
                    && self.existing_commands.iter().any(has_handled_help_flag) =>
            {
                Some(HelpRequest::LongFlag)
            }
            _ => supported_request,
        }
    }

    /// Builds the error for the subcommand at `path`, whose `output` is not help.
    pub(super) fn build_no_help_error(&self, path: &[String], output: String) -> Error {
        let origin = format!("the help of `{}`", self.template.format_command_line(path));
        Error::NoHelp { origin, output }
    }
}

fn find_common_path(commands: &[Command]) -> &[String] {
    let first_path = commands.first().map_or(&[][..], |command| &command.path);
    let count_shared = |command: &Command| {
        command
            .path
            .iter()
            .zip(first_path)
            .take_while(|(left, right)| left == right)
            .count()
    };
    &first_path[..commands.iter().map(count_shared).min().unwrap_or(0)]
}
