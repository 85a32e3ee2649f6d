//! Reads the help of a command and of its subcommands, recursively and concurrently.
//!
//! A *query* is one run of the program that should only print help. A subcommand that ignores
//! `--help` would execute instead, so it stays *unprobed* (not queried) unless a query is known to
//! be safe. The *existing* commands are those of the *wrapper*, the file that describes the program
//! as MCP tools, if one is being regenerated or checked.
//!
//! A command's `path` is its subcommand names. `docs.manual` means that the user wrote the command,
//! and `no_help` that it printed no help of its own when it was last discovered. A `HelpRequest` is
//! the form of a query: `help COMMAND`, `COMMAND -h` or `COMMAND --help`.

use std::{
    cell::{Cell, RefCell},
    num::NonZero,
    thread::available_parallelism,
};

use futures_util::future::{LocalBoxFuture, join_all};
use tokio::sync::Semaphore;
use toolkeel_platform::Secrets;

use super::options::DiscoveryOptions;
use crate::{
    Error, Help, UsageError,
    file::{Command, DiscoverySource, Wrapper},
    help::{HelpRequest, Subcommand},
    process::CapturedStream,
};

/// The maximum number of commands in a generated wrapper.
pub(super) const MAX_COMMANDS: usize = 2_000;
const CONCURRENT_QUERIES_PER_CORE: usize = 2;

/// The output of a help query, with its parsed form.
#[derive(Default)]
pub(super) struct HelpPage {
    /// The parsed help.
    pub help: Help,
    /// The output, with secrets masked.
    pub text: String,
}

/// The state of one discovery.
pub(super) struct HelpCrawler<'a> {
    options: &'a DiscoveryOptions,
    secrets: &'a Secrets,
    on_query: &'a dyn Fn(&str),
    query_permits: Semaphore,
    command_count: Cell<usize>,
    /// The subcommands whose help could not be read.
    pub failed_commands: RefCell<Vec<(Vec<String>, Error)>>,
    /// The subcommands that were not queried, because that might have run them.
    pub unprobed_commands: RefCell<Vec<Vec<String>>>,
}

fn append_arguments(path: &[String], arguments: &[&str]) -> Vec<String> {
    path.iter()
        .cloned()
        .chain(arguments.iter().map(|&argument| argument.to_owned()))
        .collect()
}

impl<'a> HelpCrawler<'a> {
    /// Creates a crawler that masks `secrets`, and calls `on_query` before each query.
    pub fn new(
        options: &'a DiscoveryOptions,
        secrets: &'a Secrets,
        on_query: &'a dyn Fn(&str),
    ) -> Self {
        let core_count = available_parallelism().map_or(1, NonZero::get);
        Self {
            options,
            secrets,
            on_query,
            query_permits: Semaphore::new(core_count * CONCURRENT_QUERIES_PER_CORE),
            command_count: Cell::new(0),
            failed_commands: RefCell::default(),
            unprobed_commands: RefCell::default(),
        }
    }

    /// Runs the program, or `man`, with `arguments`, and parses whichever stream has the help of
    /// `path`.
    async fn query_help(&self, arguments: &[String], path: &[String]) -> Result<HelpPage, Error> {
        let program = &self.options.template;
        let _permit = self.query_permits.acquire().await;
        (self.on_query)(&program.format_command_line(arguments));
        let output = if self.options.source == Some(DiscoverySource::Man) {
            Wrapper::new("man".to_owned(), Vec::new())
                .run_query(arguments, self.options.timeout)
                .await?
        } else {
            program.run_query(arguments, self.options.timeout).await?
        };

        let parse_stream = |stream: &CapturedStream| {
            let text = self.secrets.mask(&stream.to_text()).into_owned();
            HelpPage {
                help: Help::parse(&text, program.name(), path),
                text,
            }
        };
        let stdout = parse_stream(&output.stdout);
        let stderr = parse_stream(&output.stderr);
        let prefers_stderr = stderr.count_flags() > stdout.count_flags()
            || (!stdout.help.is_usable() && !stderr.text.is_empty());
        Ok(if prefers_stderr { stderr } else { stdout })
    }

    /// Fetches the help of the command at `path`, and follows any reference to more complete help.
    pub async fn fetch_help(
        &self,
        path: &[String],
        request: HelpRequest,
    ) -> Result<HelpPage, Error> {
        if self.options.source == Some(DiscoverySource::Man) {
            let page_name = self.options.template.join_command_path(path, "-");
            return self.query_help(&[page_name], path).await;
        }

        let mut page = self
            .query_help(&request.build_arguments(path), path)
            .await?;
        // Following a reference could put a flag after the subcommand, which is not known to be
        // safe.
        if request == HelpRequest::HelpCommand {
            page.help.command.via_help_command = true;
            return Ok(page);
        }

        let Some(arguments) = page.find_reference_to_full_help(self.options.template.name(), path)
        else {
            return Ok(page);
        };
        let full_page = self.query_help(&arguments, path).await?;
        Ok(if full_page.count_flags() > page.count_flags() {
            full_page
        } else {
            page
        })
    }

    /// Returns the command of `page` and its subcommands, down to `depth` levels. A command that
    /// only groups others is omitted. `inherited_request` is the help request that an ancestor
    /// supports.
    pub fn crawl_commands(
        &self,
        page: HelpPage,
        inherited_request: Option<HelpRequest>,
        depth: usize,
    ) -> LocalBoxFuture<'_, Result<Vec<Command>, Error>> {
        Box::pin(async move {
            let subcommands = &page.help.subcommands;
            if depth == 0 || subcommands.is_empty() {
                return Ok(vec![page.help.command]);
            }
            self.command_count.update(|count| count + subcommands.len());
            if self.command_count.get() > MAX_COMMANDS {
                return Err(Error::TooManyCommands(MAX_COMMANDS));
            }

            // Requests are ordered by preference, with `--help` highest.
            let supported_request =
                inherited_request.max(HelpRequest::detect_supported(&page.text));
            let crawls = subcommands
                .iter()
                .map(|listed| self.crawl_subcommand(listed, &page, supported_request, depth - 1));
            let mut commands = Vec::new();
            for result in join_all(crawls).await {
                commands.extend(result?);
            }
            if page.help.runs_without_subcommand || commands.is_empty() {
                commands.insert(0, page.help.command);
            }
            Ok(commands)
        })
    }

    async fn crawl_subcommand(
        &self,
        listed: &Subcommand,
        parent_page: &HelpPage,
        supported_request: Option<HelpRequest>,
        depth: usize,
    ) -> Result<Vec<Command>, Error> {
        let parent = &parent_page.help;
        let path = append_arguments(&parent.command.path, &[&listed.name]);
        let existing = self
            .options
            .existing_commands
            .iter()
            .find(|command| command.path == path);
        // A command that the user has hidden or written by hand is kept without being queried.
        if let Some(existing) = existing
            && existing.subcommands.is_empty()
            && self
                .iter_existing_under(&path)
                .all(|command| command.docs.is_hidden_or_manual())
        {
            return Ok(vec![existing.clone()]);
        }

        let mut page = match self
            .fetch_subcommand_help(&path, existing, parent, supported_request)
            .await
        {
            Ok(page) => page,
            Err(error) => {
                self.failed_commands.borrow_mut().push((path, error));
                return Ok(Vec::new());
            }
        };

        // Some programs print the parent's help for a subcommand. The subcommand is then described
        // from its line in the parent's list, or omitted if the program reports it as unknown.
        let lists_same_subcommands = !page.help.subcommands.is_empty()
            && page.help.command.subcommands == parent.command.subcommands;
        let is_parent_help = page.text == parent_page.text || lists_same_subcommands;
        if is_parent_help || !page.help.is_usable() {
            if listed.usages.is_empty() && UsageError::reports_unknown_subcommand(&page.text) {
                return Ok(Vec::new());
            }
            page.help = Help::from_listing(listed, parent, &path);
        }

        let command = &mut page.help.command;
        let has_specific_help =
            !command.docs.help.is_empty() && command.docs.help != parent.command.docs.help;
        if !has_specific_help && !listed.help.is_empty() {
            command.docs.help.clone_from(&listed.help);
        }
        command.aliases.clone_from(&listed.aliases);
        page.help.inherit_flags(parent);
        self.crawl_commands(page, supported_request, depth).await
    }

    /// Returns an empty page if the subcommand must not be queried, and an error if the result
    /// would wrongly make the flags of `existing` look removed.
    async fn fetch_subcommand_help(
        &self,
        path: &[String],
        existing: Option<&Command>,
        parent: &Help,
        supported_request: Option<HelpRequest>,
    ) -> Result<HelpPage, Error> {
        let page = if existing.is_some_and(|command| command.no_help)
            && !self.options.probes_subcommands
        {
            HelpPage::default()
        } else if let Some(request) = self.options.choose_help_request(path, supported_request) {
            self.fetch_help(path, request).await?
        } else if self.iter_existing_under(path).next().is_some() {
            // The parent's help does not list this command's flags, so they would appear removed.
            return Err(Error::Unprobed(
                self.options.template.format_command_line(path),
            ));
        } else {
            self.unprobed_commands.borrow_mut().push(path.to_vec());
            HelpPage::default()
        };

        // The command printed help at the last discovery and still exists, so this query failed.
        let has_crashed = !page.help.is_usable()
            && existing.is_some_and(|command| !command.no_help)
            && !UsageError::reports_unknown_subcommand(&page.text);
        // click requires the parent's required flags even for a subcommand's help.
        let is_rejected = page.help.described_flag_count == 0
            && parent.command.flags.iter().any(|flag| flag.values.required)
            && UsageError::find_in_help_output(&page.text).is_some();
        if has_crashed || is_rejected {
            return Err(self.options.build_no_help_error(path, page.text));
        }
        Ok(page)
    }

    fn iter_existing_under(&self, path: &[String]) -> impl Iterator<Item = &Command> {
        self.options
            .existing_commands
            .iter()
            .filter(move |command| command.path.starts_with(path))
    }
}

impl HelpPage {
    fn count_flags(&self) -> usize {
        self.help.command.flags.len()
    }

    /// Returns the arguments that the text recommends for more complete help. `-h` is never tried
    /// without a recommendation, because some programs halt the machine or list data on it.
    fn find_reference_to_full_help(&self, program: &str, path: &[String]) -> Option<Vec<String>> {
        let mentions_any =
            |phrases: &[&str]| phrases.iter().any(|phrase| self.text.contains(phrase));
        if mentions_any(&["--help all"]) {
            Some(append_arguments(path, &["--help", "all"]))
        } else if self.help.described_flag_count > 0 {
            None
        } else if !path.is_empty() && mentions_any(&[&format!("{program} help {}", path.join(" "))])
        {
            Some(HelpRequest::HelpCommand.build_arguments(path))
        } else if self.help.subcommands.is_empty() && mentions_any(&[" -help", "`-help", "'-help"])
        {
            Some(append_arguments(path, &["-help"]))
        } else if !self.help.is_usable()
            && mentions_any(&[" -h'", " -h`", " -h\"", " -h for", "'-h'"])
        {
            Some(HelpRequest::ShortFlag.build_arguments(path))
        } else {
            None
        }
    }
}
