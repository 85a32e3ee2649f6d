//! Determines which of the breaks between two catalogs an adapter resolves.
//!
//! A *break* is a breaking finding in the diff of two catalogs. An *adapter* translates old calls
//! for the new catalog, and results back. A *residual* break is one that remains after that
//! translation, and a *witness* is a call or result that demonstrates a break.
//!
//! `toolkeel adapt` uses this to report which breaks would still affect callers.

use super::{Adapter, soundness::verify_translation};
use crate::{
    Catalog, ChangeClass, Finding, RuleCategory,
    rules::{
        catalog::TOOL_RENAMED, request::ARGUMENT_RENAMED, response::RESULT_FIELD_RENAMED,
        tool_policy::is_policy_finding,
    },
};

/// The breaks between two catalogs, partitioned by whether an adapter resolves them.
#[derive(Default)]
pub struct AdapterCoverage {
    /// The breaks that no longer affect any existing call.
    pub resolved: Vec<Finding>,
    /// The breaks that remain. Their witnesses are calls to the old revision.
    pub unresolved: Vec<Finding>,
}

impl Adapter {
    /// Partitions the breaks among `findings`, which are the diff from `old` to `new`.
    ///
    /// A change to a tool policy is not a break here, because the current policy applies to every
    /// revision. An unsound translation resolves nothing.
    ///
    /// A *tool policy* holds settings such as scopes and limits, and a *revision* is an approved
    /// catalog. A translation is *unsound* if its own steps introduce a break.
    pub fn compute_coverage(
        &self,
        old: &Catalog,
        new: &Catalog,
        findings: &[Finding],
    ) -> AdapterCoverage {
        let breaks: Vec<_> = findings
            .iter()
            .filter(|finding| finding.class() == ChangeClass::Breaking)
            .filter(|finding| !finding.rule.is_lint() && !is_policy_finding(finding))
            .collect();

        let mut coverage = AdapterCoverage::default();
        // The diff lists the findings of each tool, prompt or template consecutively.
        for entry_breaks in breaks.chunk_by(|first, second| first.subject == second.subject) {
            // This is `None` for a prompt or template, which adapters do not translate, and for a
            // tool that is removed or whose translation is unsound.
            let residual_breaks = entry_breaks[0].subject.tool_name().and_then(|name| {
                verify_translation(old, new, name, self.get_translation(name)).ok()
            });
            match residual_breaks {
                Some(residual_breaks) => coverage.add_tool(entry_breaks, residual_breaks),
                None => coverage
                    .unresolved
                    .extend(entry_breaks.iter().copied().cloned()),
            }
        }
        coverage
    }
}

impl AdapterCoverage {
    /// Adds one tool, given its `breaks`, of which there is at least one, and those that remain
    /// after translation.
    fn add_tool(&mut self, breaks: &[&Finding], residual_breaks: Vec<Finding>) {
        let mut untranslatable = Vec::new();
        for &finding in breaks {
            if !is_translatable(finding) {
                untranslatable.push(finding.clone());
            } else if !residual_breaks
                .iter()
                .any(|residual| is_same_break(finding, residual))
            {
                self.resolved.push(finding.clone());
            }
        }

        let Finding {
            subject, server, ..
        } = breaks[0];
        // Residual breaks come from a comparison of bare definitions, so they have no subject or
        // server yet.
        for residual in residual_breaks.into_iter().filter(is_translatable) {
            self.unresolved.push(Finding {
                subject: subject.clone(),
                server: server.clone(),
                ..residual
            });
        }
        self.unresolved.append(&mut untranslatable);
    }
}

/// Returns whether a translation can resolve this kind of break. It cannot, for example, resolve a
/// read-only tool that now writes.
///
/// `Request` and `Response` are changes to the input and the output schema, and `Catalog` includes
/// the removal or renaming of a tool.
fn is_translatable(finding: &Finding) -> bool {
    matches!(
        finding.rule.category,
        RuleCategory::Request | RuleCategory::Response | RuleCategory::Catalog
    )
}

/// Returns whether `residual` shows that the break `original` remains. A rename counts as resolved
/// even if another kind of break remains at its path.
fn is_same_break(original: &Finding, residual: &Finding) -> bool {
    let is_same_location =
        original.rule.category == residual.rule.category && original.path == residual.path;
    let is_rename =
        original
            .rule
            .is_one_of(&[&TOOL_RENAMED, &ARGUMENT_RENAMED, &RESULT_FIELD_RENAMED]);
    is_same_location && (!is_rename || original.rule.id == residual.rule.id)
}
