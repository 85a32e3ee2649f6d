//! Discovers a program's commands, and builds a *wrapper*: the file that describes them as MCP
//! tools. It runs the program only to query its help, its version and its *manifest*, the JSON
//! description of its commands that `--schema` prints.
//!
//! To *probe* a subcommand is to run it with `--help`. A script that ignores the flag would do the
//! subcommand's work, so probing needs evidence in the parent's help, or the user's consent.

mod crawler;
mod options;

use std::collections::HashSet;

use toolkeel_contract::wrapper::HEALTH_TOOL;
use toolkeel_platform::Secrets;

use self::crawler::{HelpCrawler, HelpPage, MAX_COMMANDS};
pub use self::options::DiscoveryOptions;
use crate::{
    Error, Help, UsageError,
    file::{Command, DiscoverySource, Flag, GenerationOptions, TakesValue, Wrapper},
    help::HelpRequest,
    manifest::Manifest,
    tool::{claim_unique_name, to_identifier},
};

/// Model providers allow 64 bytes in a tool name, of which 4 are reserved for a suffix that makes
/// the name unique.
const MAX_TOOL_NAME_BYTES: usize = 60;
const MANIFEST_FLAG: &str = "--schema";
/// The words with which the help of `--schema` indicates that the flag prints something.
const MANIFEST_HELP_WORDS: [&str; 7] = [
    "print", "show", "output", "emit", "json", "manifest", "machine",
];

/// The result of discovery.
pub struct Discovery {
    /// The generated wrapper.
    pub wrapper: Wrapper,
    /// The path of each subcommand whose help could not be read, with the reason.
    pub failed_commands: Vec<(Vec<String>, Error)>,
    /// The paths of the subcommands that are described only from their parent's list, because
    /// probing might have run them.
    pub unprobed_commands: Vec<Vec<String>>,
}

impl From<Wrapper> for Discovery {
    fn from(wrapper: Wrapper) -> Self {
        Self {
            wrapper,
            failed_commands: Vec::new(),
            unprobed_commands: Vec::new(),
        }
    }
}

impl DiscoveryOptions {
    /// Builds a wrapper from saved help or a saved manifest, without running the program.
    /// `file_name` is for error messages.
    pub fn parse_saved_help(&self, text: &str, file_name: &str) -> Result<Wrapper, Error> {
        if let Some(manifest) = Manifest::parse(text, &self.path) {
            return self.build_from_manifest(self.template.clone(), manifest);
        }

        let help = Help::parse(text, self.template.name(), &self.path);
        if !help.is_usable() {
            return Err(Error::NoHelp {
                origin: file_name.to_owned(),
                output: String::new(),
            });
        }
        Ok(self.complete_wrapper(
            self.template.clone(),
            vec![help.command],
            DiscoverySource::Help,
            0,
        ))
    }

    /// Queries the program, and builds a wrapper. `on_query` is called with the command line of
    /// each help query. `secrets` are masked, because help may show one as a default.
    pub async fn discover_commands(
        &self,
        secrets: &Secrets,
        on_query: &dyn Fn(&str),
    ) -> Result<Discovery, Error> {
        self.template.locate_program()?;
        let crawler = HelpCrawler::new(self, secrets, on_query);
        let program_page = crawler.fetch_help(&[], HelpRequest::LongFlag).await?;
        let supported_request = HelpRequest::detect_supported(&program_page.text);
        let mut wrapper = self.template.clone();
        wrapper
            // This records the installed version in `cli_version`, so that an upgrade is detected.
            .pin_version(&program_page.help, self.timeout)
            .await?;

        if let Some(manifest) = self.fetch_manifest(&program_page, secrets).await? {
            return Ok(self.build_from_manifest(wrapper, manifest)?.into());
        }

        let root_page = if self.path.is_empty() {
            program_page
        } else {
            let request = self
                .choose_help_request(&self.path, supported_request)
                .ok_or_else(|| Error::Unprobed(self.template.format_command_line(&self.path)))?;
            let page = crawler.fetch_help(&self.path, request).await?;
            self.check_subcommand_exists(page, &program_page)?
        };
        if !root_page.help.is_usable() {
            return Err(self.build_no_help_error(&self.path, root_page.text));
        }

        let commands = crawler
            .crawl_commands(root_page, supported_request, self.depth)
            .await?;
        let source = self.source.unwrap_or(DiscoverySource::Help);
        Ok(Discovery {
            wrapper: self.complete_wrapper(wrapper, commands, source, self.depth),
            failed_commands: crawler.failed_commands.take(),
            unprobed_commands: crawler.unprobed_commands.take(),
        })
    }

    /// Returns `None` if the help should be used instead.
    async fn fetch_manifest(
        &self,
        program_page: &HelpPage,
        secrets: &Secrets,
    ) -> Result<Option<Manifest>, Error> {
        let should_query = match self.source {
            Some(source) => source == DiscoverySource::Schema,
            None => is_manifest_query_safe(program_page),
        };
        if !should_query {
            return Ok(None);
        }

        let arguments = [MANIFEST_FLAG.to_owned()];
        let output = self.template.run_query(&arguments, self.timeout).await?;
        let manifest = Manifest::parse(&secrets.mask(&output.stdout.to_text()), &[]);
        if manifest.is_none() && self.source.is_some() {
            return Err(Error::NoManifest(
                self.template.format_command_line(&arguments),
            ));
        }
        Ok(manifest)
    }

    /// Many programs print their top-level help for an unknown subcommand, and some also for a
    /// listed one.
    fn check_subcommand_exists(
        &self,
        page: HelpPage,
        program_page: &HelpPage,
    ) -> Result<HelpPage, Error> {
        let is_program_help = page.text == program_page.text;
        let mut subcommands = program_page.help.subcommands.iter();
        if is_program_help
            && let Some(listed) = subcommands.find(|listed| self.path == [&*listed.name])
        {
            let help = Help::from_listing(listed, &program_page.help, &self.path);
            return Ok(HelpPage { help, ..page });
        }

        if is_program_help || UsageError::reports_unknown_subcommand(&page.text) {
            return Err(Error::NoCommand(self.path.join(" ")));
        }
        Ok(page)
    }

    fn build_from_manifest(
        &self,
        mut wrapper: Wrapper,
        manifest: Manifest,
    ) -> Result<Wrapper, Error> {
        let Manifest {
            version,
            mut commands,
        } = manifest;
        commands.retain(|command| {
            command.path.starts_with(&self.path)
                && command.path.len() - self.path.len() <= self.depth
        });
        if commands.is_empty() {
            return Err(Error::NoCommand(self.path.join(" ")));
        }
        if commands.len() > MAX_COMMANDS {
            return Err(Error::TooManyCommands(MAX_COMMANDS));
        }
        for command in &commands {
            command.validate().map_err(Error::InvalidManifest)?;
        }

        // `version_args` is `--help` if the program printed no version, and a hash of its flags was
        // pinned instead.
        let has_real_version = wrapper.cli_version.is_some() && wrapper.version_args != ["--help"];
        if version.is_some() && !has_real_version {
            wrapper.cli_version = version;
            wrapper.version_args = vec![MANIFEST_FLAG.to_owned()];
        }
        Ok(self.complete_wrapper(wrapper, commands, DiscoverySource::Schema, self.depth))
    }

    /// Names the tools of `commands`, adds them to `wrapper`, and records how they were discovered.
    fn complete_wrapper(
        &self,
        wrapper: Wrapper,
        mut commands: Vec<Command>,
        source: DiscoverySource,
        depth: usize,
    ) -> Wrapper {
        // Every wrapper's server has a built-in health tool, so its name is reserved.
        let mut used_names = HashSet::from([HEALTH_TOOL.to_owned()]);
        for command in &mut commands {
            let mut name = to_identifier(&wrapper.join_command_path(&command.path, "_"));
            name.truncate(MAX_TOOL_NAME_BYTES);
            command.tool = claim_unique_name(&name, &mut used_names);
        }

        let options = GenerationOptions {
            source,
            path: self.path.clone(),
            depth,
            // At a greater depth, `DiscoveryOptions::from_wrapper` infers that the commands were
            // probed. At depth 0 it cannot, because the help may have come from a file.
            probed: depth == 0 && (self.probes_subcommands || self.were_existing_commands_probed),
        };
        Wrapper {
            generated: Some(options),
            commands,
            ..wrapper
        }
    }
}

/// Returns whether `page` indicates that it is safe to run the program with `--schema`. A program
/// that does its work without a subcommand might ignore the flag, or treat it as an input.
fn is_manifest_query_safe(page: &HelpPage) -> bool {
    let HelpPage { help, text } = page;
    let flags = &help.command.flags;
    if flags
        .iter()
        .flat_map(Flag::spellings)
        .any(|spelling| spelling.starts_with(MANIFEST_FLAG))
    {
        return flags.iter().any(is_manifest_flag);
    }
    // `[default]` is how yargs marks a subcommand that runs when none is given.
    let requires_subcommand = !help.runs_without_subcommand && !text.contains("[default]");
    text.contains(MANIFEST_FLAG) || !help.is_usable() || requires_subcommand
}

fn is_manifest_flag(flag: &Flag) -> bool {
    let help = flag.docs.help.to_lowercase();
    let prints_output = flag.takes_value != TakesValue::Yes
        && MANIFEST_HELP_WORDS.iter().any(|word| help.contains(word));
    let is_undocumented_switch = flag.takes_value == TakesValue::No && help.is_empty();
    flag.has_spelling(MANIFEST_FLAG) && (prints_output || is_undocumented_switch)
}
