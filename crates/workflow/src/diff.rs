//! `diff`: classifies the changes between the catalogs of two sources.
//!
//! A *catalog* is what a server lists, such as its tools, and a *source* is an argument that names
//! one, such as a file or a URL. *Poisoning* is an instruction to the model that an attacker has
//! put into a catalog.
//!
//! A *suppression* is an entry in `toolkeel.toml` that accepts one reviewed *finding* (a reported
//! change or problem) until an optional expiry date. A change's *class* is its severity for
//! existing callers.

use std::{mem, path::Path};

use toolkeel_contract::{Catalog, ChangeClass, Section, diff_catalogs};
use toolkeel_lint::poison;
use toolkeel_platform::clock::today;
use toolkeel_project::Source;
use toolkeel_report::{FailureThreshold, Report, pluralize};

use crate::{
    context::Context,
    error::Error,
    next_step::suggest_explanation,
    observer::Notice,
    outcome::FindingReport,
    sources::{LoadMode, LoadedCatalogs, load_sources},
};

/// What to compare.
pub struct DiffOptions<'a> {
    /// The source of the catalog that callers were written for.
    pub old_source: &'a str,
    /// The source of the catalog that they will get.
    pub new_source: &'a str,
    /// The lowest class of change that fails.
    pub fail_on: ChangeClass,
    /// The configured server whose filters and policies apply to both catalogs.
    pub server: Option<&'a str>,
}

/// Reports the changes between two sources, and any poisoning that only the new one has.
pub fn diff_sources(context: &Context, options: &DiffOptions<'_>) -> Result<FindingReport, Error> {
    let source_texts = [options.old_source, options.new_source];
    let LoadedCatalogs {
        project,
        sources,
        server,
        mut catalogs,
    } = load_sources(context, &source_texts, options.server, LoadMode::Diff)?;
    if reduce_to_tools(&mut catalogs) {
        context.observer.handle_notice(Notice::OnlyToolsCompared);
    }

    let mut report = Report::new(FailureThreshold::Changes(options.fail_on));
    if let [old, new] = &catalogs[..] {
        let findings = diff_catalogs(old, new)
            .into_iter()
            .chain(poison::find_new_errors(old, new))
            .map(|finding| finding.with_server(server.as_deref()))
            .collect();
        report.add_findings(findings, &project.suppressions, today());
        if report.findings.is_empty() {
            report.checked_summary = pluralize(new.entries(Section::Tools).len(), "tool");
        }
    }
    // The order is reversed so that the first of several equally severe findings is chosen.
    let most_severe = report.findings.iter().rev().max_by_key(|finding| {
        (
            finding.is_poisoning(),
            finding.class(),
            finding.security_category.is_some(),
        )
    });
    report.next_step = most_severe.map(suggest_explanation);

    // Freeing a large catalog takes longer than the rest of the command, which is about to end.
    mem::forget(catalogs);
    // Findings are located in the new source if it is a file, and otherwise in the old one.
    let source_file = sources
        .iter()
        .rev()
        .find_map(Source::as_file)
        .map(Path::to_owned);
    Ok(FindingReport {
        report,
        project,
        source_file,
    })
}

/// Removes all but the tools from a complete catalog if the other is a bare list of tools, since
/// such a list does not imply that the prompts are gone. Returns whether anything was removed.
fn reduce_to_tools(catalogs: &mut [Catalog]) -> bool {
    if !catalogs.iter().any(Catalog::has_only_tools) {
        return false;
    }
    let complete_catalog = catalogs
        .iter_mut()
        .find(|catalog| !catalog.has_only_tools() && catalog.protocol_generation.is_some());
    complete_catalog.is_some_and(Catalog::keep_only_tools)
}
