//! Loads the catalogs that sources name: files, URLs, commands, configured servers, the lock, and
//! the monitor's history.
//!
//! A *source* is a command-line argument that names a *catalog*: a server's tools, prompts,
//! resource templates and instructions. The *lock* holds the approved catalogs, and the *monitor*
//! records each one that it polls. A server's *filter* is its configuration of which tools and
//! values to omit, with its tool policies.

use std::path::Path;

use futures_util::future::join_all;
use serde_json::Value;
use toolkeel_contract::{Catalog, CatalogFilter, ProtocolGeneration};
use toolkeel_platform::Secrets;
use toolkeel_project::{
    Error as ProjectError, Lock, Project, Source, collect_endpoint_secrets,
    collect_secrets_in_text, read_catalog_pair, read_json,
};

use crate::{
    context::Context,
    error::Error,
    fetch::{CatalogFetcher, FetchRequest},
    lookup::matches_digest_prefix,
    runtime::run_interruptibly,
    store::with_store,
};

/// The source that names standard input.
const STDIN: &str = "-";

/// The catalogs of a list of sources.
pub(crate) struct LoadedCatalogs {
    /// The project, which is empty if there is none and no source needs one.
    pub project: Project,
    /// The parsed sources, in the order in which they were given.
    pub sources: Vec<Source>,
    /// The server whose settings were applied to all catalogs.
    pub server: Option<String>,
    /// One catalog for each source, with secrets masked.
    pub catalogs: Vec<Catalog>,
}

/// How much of each catalog the caller needs.
#[derive(Clone, Copy)]
pub(crate) enum LoadMode {
    /// Every entry is loaded in full.
    Full,
    /// A tool that is identical in two files may be reduced to its name, which is faster.
    Diff,
}

/// Loads the catalog of `source` with secrets masked, as `toolkeel snapshot` prints it.
pub fn load_catalog(context: &Context, source: &str) -> Result<Catalog, Error> {
    Ok(load_source(context, source, None)?.take_catalog())
}

/// Loads one source in full, with the settings of `server` if it is given.
pub(crate) fn load_source(
    context: &Context,
    source: &str,
    server: Option<&str>,
) -> Result<LoadedCatalogs, Error> {
    load_sources(context, &[source], server, LoadMode::Full)
}

/// Loads the catalog of each of `source_texts`. The settings of `server` apply to all of them; by
/// default, those of the first server that a source names do.
pub(crate) fn load_sources(
    context: &Context,
    source_texts: &[&str],
    server: Option<&str>,
    mode: LoadMode,
) -> Result<LoadedCatalogs, Error> {
    let mut sources = parse_sources(context, source_texts)?;
    // Files, URLs and commands can be loaded without a configuration, even if it is invalid.
    let needs_project = context.config_path.is_some()
        || server.is_some()
        || sources
            .iter()
            .any(|source| get_server_name(source).is_some());
    let project = match context.load_project() {
        Err(_) if !needs_project => Project::default(),
        result => result?,
    };
    for source in &mut sources {
        resolve_source(source, &project)?;
    }

    // Two locks are compared unfiltered, because a filter that was added with the change would hide
    // the tools that the change removed.
    let is_lock_diff = matches!(sources[..], [Source::Locked { .. }, Source::Locked { .. }]);
    let applies_filter = server.is_some() || !is_lock_diff;
    let server = select_server(context, &project, &sources, server)?;
    let filter = match server.as_ref().and_then(|name| project.servers.get(name)) {
        Some(server) if applies_filter => server.catalog_filter.clone(),
        _ => CatalogFilter::default(),
    };

    let loader = SourceLoader {
        context,
        project: &project,
        filter: &filter,
    };
    let mut catalogs = loader.read_stored_catalogs(&sources, source_texts, mode)?;
    if catalogs.iter().any(Option::is_none) {
        loader.fetch_live_catalogs(&sources, source_texts, &mut catalogs)?;
    }
    let catalogs = catalogs
        .into_iter()
        .flatten()
        .map(|catalog| mask_catalog(catalog, &context.secrets))
        .collect();
    Ok(LoadedCatalogs {
        project,
        sources,
        server,
        catalogs,
    })
}

impl LoadedCatalogs {
    /// Removes and returns the catalog of the last source.
    pub fn take_catalog(&mut self) -> Catalog {
        self.catalogs.pop().unwrap_or_default()
    }
}

/// Masks the secrets in `catalog`. This must precede a diff, because a word diff or a truncated
/// value would split a secret, which could then no longer be found.
pub(crate) fn mask_catalog(mut catalog: Catalog, secrets: &Secrets) -> Catalog {
    catalog.edit_text(|value| secrets.mask_json(value));
    catalog
}

/// Parses the sources, and registers the secrets in them before any error can print one.
fn parse_sources(context: &Context, source_texts: &[&str]) -> Result<Vec<Source>, Error> {
    if source_texts.iter().filter(|&&text| text == STDIN).count() > 1 {
        return Err(Error::StdinTwice);
    }
    let sources: Vec<_> = source_texts
        .iter()
        .map(|text| Source::parse(text))
        .collect::<Result<_, _>>()?;
    for source in &sources {
        match source {
            Source::Live(endpoint) => collect_endpoint_secrets(endpoint, &context.secrets),
            // A name may be a mistyped URL or command line.
            Source::Name(name) => collect_secrets_in_text(name, &context.secrets),
            _ => {}
        }
    }
    Ok(sources)
}

fn get_server_name(source: &Source) -> Option<&String> {
    match source {
        Source::Name(server) | Source::Locked { server, .. } | Source::History { server, .. } => {
            Some(server)
        }
        Source::File(_) | Source::Live(_) => None,
    }
}

/// Treats a bare name that is not a configured server as a file, and withholds toolkeel's own
/// environment variables from a command that will be started.
fn resolve_source(source: &mut Source, project: &Project) -> Result<(), Error> {
    match source {
        Source::Live(endpoint) => project.withhold_toolkeel_variables(endpoint),
        Source::Name(name) if project.servers.contains_key(name) => {}
        Source::Name(name) if Path::new(name).exists() => {
            *source = Source::File(Path::new(name).to_owned());
        }
        Source::Name(name) => {
            let error = ProjectError::UnknownSource {
                name: name.clone(),
                server_names: project.servers.keys().cloned().collect(),
            };
            return Err(error.into());
        }
        _ => {}
    }
    Ok(())
}

/// Returns the server whose settings apply: `requested_server`, or else the first that a source
/// names, or else the only server of the file that `--config` names.
fn select_server(
    context: &Context,
    project: &Project,
    sources: &[Source],
    requested_server: Option<&str>,
) -> Result<Option<String>, Error> {
    if let Some(name) = requested_server {
        project.get_server(name)?;
        return Ok(Some(name.to_owned()));
    }
    if let Some(name) = sources.iter().find_map(get_server_name) {
        return Ok(Some(name.clone()));
    }
    if context.config_path.is_some() && project.servers.len() == 1 {
        return Ok(project.servers.keys().next().cloned());
    }
    Ok(None)
}

/// Reads sources with one project and one filter.
struct SourceLoader<'a> {
    context: &'a Context,
    project: &'a Project,
    filter: &'a CatalogFilter,
}

impl SourceLoader<'_> {
    /// Returns one item for each source, which is `None` if its server has to be contacted.
    fn read_stored_catalogs(
        &self,
        sources: &[Source],
        source_texts: &[&str],
        mode: LoadMode,
    ) -> Result<Vec<Option<Catalog>>, Error> {
        let document_pair = match (mode, sources) {
            (LoadMode::Diff, [Source::File(old), Source::File(new)]) => {
                read_catalog_pair([old, new])
            }
            _ => None,
        };
        let mut documents = document_pair.into_iter().flatten();
        sources
            .iter()
            .zip(source_texts)
            .map(|(source, text)| self.read_stored_catalog(source, text, documents.next()))
            .collect()
    }

    /// Reads one source. `document` is the content of a file that has been read already.
    fn read_stored_catalog(
        &self,
        source: &Source,
        source_text: &str,
        document: Option<Value>,
    ) -> Result<Option<Catalog>, Error> {
        let catalog = match source {
            Source::File(path) => {
                let label = if source_text == STDIN {
                    "standard input"
                } else {
                    source_text
                };
                self.parse_catalog(document.map_or_else(|| read_json(path), Ok)?, label)?
            }
            Source::Locked { server, revision } => {
                let lock = match revision {
                    Some(git_revision) => Lock::read_at(self.project, git_revision)?,
                    None => Lock::read(self.project)?,
                };
                lock.get_catalog(server)?.clone().filtered_by(self.filter)
            }
            Source::History {
                server,
                digest_prefix: prefix,
            } => {
                let document = read_monitored_catalog(self.context, server, prefix)?;
                self.parse_catalog(document, source_text)?
            }
            Source::Name(_) | Source::Live(_) => return Ok(None),
        };
        Ok(Some(catalog))
    }

    fn parse_catalog(&self, document: Value, label: &str) -> Result<Catalog, Error> {
        let catalog =
            Catalog::parse(document, self.filter).map_err(|cause| ProjectError::Catalog {
                file: label.to_owned(),
                cause,
            })?;
        // A snapshot keeps the tool policies that it was saved with. Any other file gets the
        // filter's.
        Ok(catalog.with_default_policies(self.filter))
    }

    /// Fills the empty items of `catalogs` concurrently. It requests the protocol generation (MCP
    /// with or without a handshake) of the first stored catalog that has one, because a diff would
    /// otherwise compare catalogs that were listed in different generations.
    fn fetch_live_catalogs(
        &self,
        sources: &[Source],
        source_texts: &[&str],
        catalogs: &mut [Option<Catalog>],
    ) -> Result<(), Error> {
        let generation = catalogs
            .iter()
            .flatten()
            .find_map(|catalog| catalog.protocol_generation);
        let fetcher = CatalogFetcher::new(self.context);
        let fetches = sources
            .iter()
            .zip(source_texts)
            .map(|(source, text)| self.fetch_live_catalog(&fetcher, source, text, generation));

        for (slot, result) in catalogs
            .iter_mut()
            .zip(run_interruptibly(join_all(fetches))?)
        {
            if let Some(catalog) = result? {
                *slot = Some(catalog);
            }
        }
        Ok(())
    }

    /// Returns `None` for a source that is not a running server.
    async fn fetch_live_catalog(
        &self,
        fetcher: &CatalogFetcher<'_>,
        source: &Source,
        source_text: &str,
        protocol_generation: Option<ProtocolGeneration>,
    ) -> Result<Option<Catalog>, Error> {
        let result = match source {
            Source::Name(name) => {
                let server = self.project.get_server(name)?;
                fetcher
                    .fetch_server(name, server, protocol_generation)
                    .await
            }
            Source::Live(endpoint) => {
                let request = FetchRequest {
                    name: source_text,
                    endpoint: endpoint.clone(),
                    server: None,
                    filter: self.filter,
                    protocol_generation,
                    calls: &[],
                };
                fetcher
                    .fetch_endpoint(request)
                    .await
                    .map(|response| response.catalog)
            }
            _ => return Ok(None),
        };
        let catalog = result.map_err(|error| error.with_source_name(source_text))?;
        Ok(Some(catalog.filtered_by(self.filter)))
    }
}

/// Reads the catalog of `server` that the monitor has stored and whose digest starts with `prefix`.
fn read_monitored_catalog(context: &Context, server: &str, prefix: &str) -> Result<Value, Error> {
    with_store(context, async |store| {
        let mut catalogs = store.list_catalogs(server).await?;
        catalogs.retain(|catalog| matches_digest_prefix(&catalog.digest, prefix));
        let [catalog] = &catalogs[..] else {
            return Err(Error::usage(
                format!(
                    "digest prefix `{prefix}` matches no catalog in the history of `{server}`, \
                     or more than one"
                ),
                "`toolkeel history SERVER` lists them; give at least six hex characters",
            ));
        };
        Ok(store.get_catalog(server, &catalog.digest).await?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::build_context;

    #[test]
    fn standard_input_is_rejected_as_both_sources() {
        let result = parse_sources(&build_context(), &[STDIN, STDIN]);
        assert!(matches!(result, Err(Error::StdinTwice)));
    }

    #[test]
    fn first_source_that_names_a_server_selects_it() {
        let context = build_context();
        let sources = parse_sources(&context, &[STDIN, "lock:crm", "lock:erp"]).unwrap();
        let server = select_server(&context, &Project::default(), &sources, None).unwrap();
        assert_eq!(server.as_deref(), Some("crm"));
    }
}
