//! The state of a comparison: the two servers, the configuration, and how each tool of the baseline
//! maps to the candidate. The other modules add the steps of a comparison to it.
//!
//! The *baseline* is the current server, and the *candidate* is its next release. Either may match
//! a *revision*, which is an approved catalog in the *lock*. An *adapter* translates calls between
//! two catalogs. A *case* is one test call, and a *probe* is a read that shows a server's state.
//!
//! A *catalog* is everything that a server declares, such as its tools, and its *surface digest* is
//! a hash of every served field. The lock is the file `toolkeel.lock`. A tool's *policy* has what
//! JSON Schema cannot declare, such as whether it writes. The *effective* policy combines the one
//! in `toolkeel.toml` with the one that the server publishes.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    rc::Rc,
};

use serde_json::Value;
use toolkeel_contract::{Adapter, CatalogFilter, Digest, RevisionHistory, ToolPolicy, Translation};
use toolkeel_platform::Secrets;
use toolkeel_policy::CompiledToolPolicy;
use toolkeel_rollout::{CaseFile, Observation, ReplaySettings};

use crate::{
    target::TargetServer,
    tool::{ComparedTool, Side},
};

/// The settings for the compared server, from the project's files and the command line.
pub struct RunnerConfig<'a> {
    /// The server's catalog filter, which has its configured tool policies.
    pub filter: &'a CatalogFilter,
    /// The server's revisions, or `None` if it is not locked.
    pub history: Option<RevisionHistory>,
    /// The configured adapters. One may lead to a candidate that is not approved yet.
    pub adapters: &'a [Adapter],
    /// How results are compared.
    pub settings: &'a ReplaySettings,
    /// The cases, consumers and probes.
    pub case_file: CaseFile,
    /// Whether both servers are sandboxes, so that tools that write may be called.
    pub is_sandbox: bool,
    /// The working directory of the commands of probes.
    pub project_root: PathBuf,
    /// The secrets to mask in everything that the servers and the probes return.
    pub secrets: &'a Secrets,
}

/// Runs cases against a baseline and a candidate.
pub struct ComparisonRunner<'a> {
    /// The current server.
    pub baseline: TargetServer,
    /// The server that is to replace it.
    pub candidate: TargetServer,
    /// The configuration of the comparison.
    pub config: RunnerConfig<'a>,
    /// A second connection to the baseline, which shows the values that differ between processes.
    pub(crate) baseline_control: TargetServer,
    baseline_identity: CatalogIdentity,
    candidate_identity: CatalogIdentity,
    /// The tools that have been looked up, by their name on the baseline.
    tool_cache: RefCell<HashMap<String, Rc<ComparedTool>>>,
    /// The result paths in the settings that no result has contained yet.
    unmatched_paths: RefCell<BTreeMap<String, String>>,
}

/// Relates a server's live catalog to the lock.
struct CatalogIdentity {
    surface_digest: Digest,
    /// The index of the revision that the catalog matches, if it is approved.
    revision_index: Option<usize>,
}

impl CatalogIdentity {
    fn new(server: &TargetServer, history: Option<&RevisionHistory>) -> Self {
        Self {
            revision_index: history
                .and_then(|history| history.find_matching_revision(&server.catalog)),
            surface_digest: server.catalog.compute_surface_digest(),
        }
    }
}

impl<'a> ComparisonRunner<'a> {
    /// Creates a runner for two connected servers.
    pub fn new(baseline: TargetServer, candidate: TargetServer, config: RunnerConfig<'a>) -> Self {
        Self {
            baseline_control: baseline.with_separate_connection(),
            baseline_identity: CatalogIdentity::new(&baseline, config.history.as_ref()),
            candidate_identity: CatalogIdentity::new(&candidate, config.history.as_ref()),
            tool_cache: RefCell::default(),
            unmatched_paths: RefCell::new(config.settings.paths.clone()),
            baseline,
            candidate,
            config,
        }
    }

    /// Returns a JSON object with the revision, contract and policy digests of the baseline, and
    /// one with those of the candidate.
    pub fn compute_digests(&self) -> [Value; 2] {
        [Side::Baseline, Side::Candidate].map(|side| {
            if let Some((history, index)) = self.find_revision(side) {
                return history.build_digest_meta(index, self.config.filter);
            }
            // A catalog that is not approved is treated as the only revision of a history.
            let catalog = self.get_target(side).catalog.clone();
            RevisionHistory::new(Vec::new(), catalog.into(), [])
                .build_digest_meta(0, self.config.filter)
        })
    }

    /// Returns the name that the baseline's tool `name` has on the candidate.
    pub fn candidate_name(&self, name: &str) -> String {
        match self.find_tool(name) {
            Some(tool) => tool.get_name(Side::Candidate).to_owned(),
            None => name.to_owned(),
        }
    }

    /// Returns the result paths in the settings that no result has contained, which may be typos.
    pub fn unmatched_paths(&self) -> Vec<String> {
        self.unmatched_paths.borrow().values().cloned().collect()
    }

    /// Closes all connections.
    pub async fn close(&self) {
        futures_util::join!(
            self.baseline.close(),
            self.candidate.close(),
            self.baseline_control.close()
        );
    }

    /// Returns the server of `side`.
    pub(crate) fn get_target(&self, side: Side) -> &TargetServer {
        match side {
            Side::Baseline => &self.baseline,
            Side::Candidate => &self.candidate,
        }
    }

    /// Returns the catalog entry of `tool` on `side`, or `null` if that server does not have it.
    pub(crate) fn get_definition(&self, tool: &ComparedTool, side: Side) -> &Value {
        self.get_target(side)
            .find_tool(tool.get_name(side))
            .unwrap_or_default()
    }

    /// Returns the tool `name` of the baseline.
    pub(crate) fn find_tool(&self, name: &str) -> Option<Rc<ComparedTool>> {
        self.baseline.find_tool(name)?;
        let mut cache = self.tool_cache.borrow_mut();
        let tool = cache
            .entry(name.to_owned())
            .or_insert_with(|| Rc::new(self.build_tool(name)));
        Some(Rc::clone(tool))
    }

    /// Removes the paths that `observation` contains from the unmatched ones.
    ///
    /// A *result path* points to a field of a result, and is configured under a label.
    pub(crate) fn record_matched_paths(&self, observation: &Observation) {
        self.unmatched_paths
            .borrow_mut()
            .retain(|_, path| observation.find_values(path).is_empty());
    }

    fn build_tool(&self, name: &str) -> ComparedTool {
        let translation = self.find_translation(name);
        let candidate_name = translation.target_name(name);
        let configured_policies = &self.config.filter.tool_policies;
        // If an adapter renames the tool, `toolkeel.toml` may have its policy under the new name.
        let configured_policy = configured_policies
            .get(name)
            .or_else(|| configured_policies.get(candidate_name));
        let compile_policy = |side, name| {
            CompiledToolPolicy::new(self.resolve_policy(side, name), configured_policy)
        };
        let baseline_policy = compile_policy(Side::Baseline, name);

        ComparedTool {
            name: name.to_owned(),
            // `is_retry_safe` means that `configured_policy` declares the tool read-only, and that
            // the effective policy agrees. A server's own claim is not sufficient.
            is_read_only: baseline_policy.is_retry_safe,
            baseline_policy,
            candidate_policy: compile_policy(Side::Candidate, candidate_name),
            translation,
        }
    }

    /// Finds the translation of the tool `name` from the baseline to the candidate. Unless both are
    /// approved, only an adapter that leads directly from one to the other applies.
    fn find_translation(&self, name: &str) -> Translation {
        let baseline_revision = self.find_revision(Side::Baseline);
        if let Some((history, baseline_index)) = baseline_revision
            && let Some(candidate_index) = self.candidate_identity.revision_index
        {
            return history.compose_translation(baseline_index, candidate_index, name);
        }

        let baseline_digest = match baseline_revision {
            Some((history, index)) => history.revisions()[index].digests.surface,
            None => self.baseline_identity.surface_digest,
        };
        let adapter = self.config.adapters.iter().find(|adapter| {
            adapter.from == baseline_digest && adapter.to == self.candidate_identity.surface_digest
        });
        adapter
            .map(|adapter| adapter.get_translation(name).clone())
            .unwrap_or_default()
    }

    /// Computes the effective policy of the tool that has `name` on `side`.
    fn resolve_policy(&self, side: Side, name: &str) -> ToolPolicy {
        let filter = self.config.filter;
        if let Some((history, index)) = self.find_revision(side) {
            return history.resolve_tool_policy(index, name, filter);
        }
        let definition = self.get_target(side).find_tool(name).unwrap_or_default();
        ToolPolicy::compute_effective(definition, filter.tool_policies.get(name))
    }

    /// Returns the history and the index of the revision that `side` has, if it is approved.
    fn find_revision(&self, side: Side) -> Option<(&RevisionHistory, usize)> {
        let identity = match side {
            Side::Baseline => &self.baseline_identity,
            Side::Candidate => &self.candidate_identity,
        };
        self.config.history.as_ref().zip(identity.revision_index)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use toolkeel_contract::tool_policy::POLICY_META_KEY;
    use toolkeel_policy::test_support::parse_policy;

    use super::*;

    /// Returns whether the baseline's `search` is read-only if its server publishes
    /// `published_policy`, and `toolkeel.toml` declares only its successor `find` read-only.
    fn is_renamed_tool_read_only(published_policy: &Value) -> bool {
        let baseline_tool = json!({"name": "search", "inputSchema": {}, "_meta": {POLICY_META_KEY: published_policy}});
        let baseline = TargetServer::with_only_tool(&baseline_tool);
        let candidate = TargetServer::with_only_tool(&json!({"name": "find", "inputSchema": {}}));
        let adapter_table = json!({
            "from": baseline.catalog.compute_surface_digest().to_string(),
            "to": candidate.catalog.compute_surface_digest().to_string(),
            "tools": {"search": {"rename": "find"}},
        });
        let mut filter = CatalogFilter::default();
        let policy = parse_policy(&json!({"effects": "read"}));
        filter.tool_policies.insert("find".to_owned(), policy);

        let config = RunnerConfig {
            filter: &filter,
            history: None,
            adapters: &[Adapter::parse(&adapter_table).unwrap()],
            settings: &ReplaySettings::default(),
            case_file: CaseFile::default(),
            is_sandbox: false,
            project_root: PathBuf::new(),
            secrets: &Secrets::default(),
        };
        let runner = ComparisonRunner::new(baseline, candidate, config);
        runner.find_tool("search").unwrap().is_read_only
    }

    #[test]
    fn tool_is_read_only_unless_its_effective_policy_contradicts_the_configuration() {
        assert!(is_renamed_tool_read_only(&json!({})));
        assert!(!is_renamed_tool_read_only(&json!({"effects": "write"})));
    }
}
