//! The revisions of one server, each combined with the current configuration and its endpoint.
//!
//! A reload builds a new [`RevisionSet`]. A request keeps the set with which it started.
//!
//! A *revision* is an approved version of the server's catalog, and the *lock* is the file that
//! lists them. It has two digests: the *contract* digest covers what a call means, and the
//! *surface* digest covers every served field. A *pin* is a digest that restricts a caller to one
//! revision. A revision is *active* until it is *retired*, after which no caller can use it.
//!
//! The *upstream* is the proxied server, and an *endpoint* is one command or URL of it. A
//! *consumer* is a named caller. A *drift check* finds the revision that is nearest to the live
//! catalog.

use std::{cell::OnceCell, rc::Rc, sync::Arc};

use foldhash::HashMap;
use serde_json::{Value, json};
use toolkeel_contract::{
    Catalog, Deprecation, DeprecationTarget, Digest, Digests, PolicyKey, RevisionHistory, Section,
    ToolPolicy,
};
use toolkeel_policy::{CallError, CompiledContract, EntryMap, ErrorCode};
use toolkeel_project::{GatewaySettings, Server, collect_endpoint_secrets, is_setting_name};
use toolkeel_protocol::{RawObject, parse_value, protocol_version::SERVER_KEY};

use crate::{
    config::{ServerConfig, UpstreamConfig},
    upstream::EndpointState,
};

/// The key in a request's `_meta` that pins this one request to a revision.
pub(crate) const CONTRACT_PIN_KEY: &str = "toolkeel/contract";
const MAX_SERVER_INFO_BYTES: usize = 64;

/// An immutable snapshot of one revision and the configuration, which applies for a whole call.
pub(crate) struct RevisionPolicy {
    /// The upstream that serves this revision.
    pub upstream_config: Arc<UpstreamConfig>,
    /// The runtime state of that upstream.
    pub endpoint: Rc<EndpointState>,
    /// The index of the revision in the server's history.
    pub index: usize,
    /// The digests of the catalog as the lock has it.
    pub digests: Digests,
    /// The deprecation of the revision as a whole.
    pub deprecation: Option<Deprecation>,
    contract: Rc<CompiledContract>,
    contract_meta: OnceCell<String>,
}

impl RevisionPolicy {
    fn new(
        contract: Rc<CompiledContract>,
        index: usize,
        upstream_config: Arc<UpstreamConfig>,
        endpoint: Rc<EndpointState>,
    ) -> Self {
        let history = contract.history();
        let deprecation = contract
            .source
            .deprecations
            .iter()
            .find(|deprecation| match deprecation.target {
                DeprecationTarget::Revision(digest) => {
                    history.find_by_digest(digest) == Some(index)
                }
                _ => false,
            });
        Self {
            upstream_config,
            endpoint,
            index,
            digests: history.revisions()[index].digests,
            deprecation: deprecation.cloned(),
            contract,
            contract_meta: OnceCell::new(),
        }
    }

    /// Returns the locked catalog.
    pub fn catalog(&self) -> &Catalog {
        self.contract.history().catalog(self.index)
    }

    /// Returns the compiled entries of `section`.
    pub fn entries(&self, section: Section) -> &EntryMap {
        self.contract.get_entries(self.index, section)
    }

    /// Returns the `[gateway]` table of the configuration.
    pub fn settings(&self) -> &GatewaySettings {
        &self.upstream_config.project.gateway
    }

    /// Returns the server's table in the configuration.
    pub fn server(&self) -> &Server {
        self.upstream_config.server()
    }

    /// Returns the server's name.
    pub fn server_name(&self) -> &str {
        &self.upstream_config.server_name
    }

    /// Returns [`UpstreamConfig::endpoint_id`] of the upstream that serves this revision.
    pub fn endpoint_id(&self) -> Option<Digest> {
        self.upstream_config.endpoint_id
    }

    /// Formats `toolkeel SUBCOMMAND SERVER` in backticks, for use in a message.
    pub fn format_command(&self, subcommand: &str) -> String {
        self.contract.source.format_command(subcommand)
    }

    /// Builds an `UPSTREAM_UNAVAILABLE` error. `predicate` completes the sentence "The server ...".
    pub fn build_unavailable_error(&self, predicate: &str) -> CallError {
        let check_command = self.format_command("check");
        ErrorCode::UpstreamUnavailable.with_message(format!(
            "The server {predicate}. If this continues, have the user run {check_command}."
        ))
    }

    /// Returns the JSON object with the digests that the gateway adds to every result's `_meta`.
    pub fn contract_meta(&self) -> &str {
        self.contract_meta.get_or_init(|| {
            let digests = self
                .contract
                .history()
                .build_digest_meta(self.index, &self.contract.source.filter);
            let members = digests
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, digest)| (format!("toolkeel/{name}"), digest.clone()));
            Value::from_iter(members).to_string()
        })
    }

    /// Adds the digests and the members of `extra_meta` to the `_meta` of `result`.
    ///
    /// It removes the upstream's own `toolkeel/` keys, so that an upstream cannot impersonate the
    /// gateway.
    pub fn add_contract_meta(&self, result: &mut RawObject<'_>, extra_meta: Option<&Value>) {
        let mut meta = result
            .get("_meta")
            .and_then(RawObject::parse)
            .unwrap_or_default();
        meta.retain(|key| !key.starts_with("toolkeel/"));
        if let Some(text) = meta.get(SERVER_KEY) {
            let server_info = self.sanitize_server_info(&parse_value(text).unwrap_or_default());
            meta.set(SERVER_KEY, server_info.to_string());
        }
        for (key, value) in extra_meta.and_then(Value::as_object).into_iter().flatten() {
            meta.set(key, value.to_string());
        }

        // The two JSON objects are merged as text, so that the cached digests are not parsed again.
        let digests = self.contract_meta();
        let merged_meta = if meta.is_empty() {
            digests.to_owned()
        } else {
            [
                meta.to_json().trim_suffix('}'),
                ",",
                digests.trim_prefix('{'),
            ]
            .concat()
        };
        result.set("_meta", merged_meta);
    }

    /// Reduces an upstream's `server_info` to a plain name and version, because no operator has
    /// approved a server's description of itself.
    pub fn sanitize_server_info(&self, server_info: &Value) -> Value {
        let is_plain = |text: &&str| {
            (1..=MAX_SERVER_INFO_BYTES).contains(&text.len())
                && text
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"._-@/+".contains(&byte))
        };
        let get_plain_field = |key: &str| server_info[key].as_str().filter(is_plain);
        json!({
            "name": get_plain_field("name").unwrap_or(self.server_name()),
            "version": get_plain_field("version").unwrap_or("0"),
        })
    }

    /// Registers the endpoint's own credentials, so that they are masked in its results.
    pub fn collect_credentials(&self) {
        let credentials = &self.endpoint.credentials;
        self.server().collect_secrets(credentials);
        collect_endpoint_secrets(&self.upstream_config.endpoint, credentials);
        // A setting such as `TOKEN_URL` is ordinary data in a result, and must not be masked there.
        credentials.retain_names(|name| !is_setting_name(name));
    }
}

/// All revisions of one server under one configuration.
pub(crate) struct RevisionSet {
    /// The policies, by revision index.
    policies: Vec<Rc<RevisionPolicy>>,
    /// The configuration from which the set was built.
    pub config: ServerConfig,
    /// The compiled entries of every revision.
    pub contract: Rc<CompiledContract>,
    /// Whether there are several revisions or any deprecation, so that a call depends on what its
    /// consumer has used before.
    pub has_history: bool,
    has_access_guards: OnceCell<bool>,
}

impl RevisionSet {
    /// Builds the set for `config`. An endpoint that is also in `previous_sets` keeps its
    /// connections and its circuit breaker.
    pub fn new(config: ServerConfig, previous_sets: &[&Self]) -> Self {
        let contract = Rc::new(CompiledContract::new(Arc::clone(&config.contract)));
        let mut endpoints: HashMap<_, _> = previous_sets
            .iter()
            .flat_map(|previous_set| &previous_set.policies)
            .map(|policy| (policy.endpoint_id(), Rc::clone(&policy.endpoint)))
            .collect();
        let mut policies = Vec::new();
        for index in 0..contract.history().revisions().len() {
            let upstream_config = config
                .revision_upstreams
                .get(&index)
                .unwrap_or(&config.default_upstream);
            let endpoint = Rc::clone(endpoints.entry(upstream_config.endpoint_id).or_default());
            policies.push(Rc::new(RevisionPolicy::new(
                Rc::clone(&contract),
                index,
                Arc::clone(upstream_config),
                endpoint,
            )));
        }
        Self {
            has_history: policies.len() > 1 || !config.contract.deprecations.is_empty(),
            has_access_guards: OnceCell::new(),
            policies,
            config,
            contract,
        }
    }

    /// Returns the approved revisions.
    pub fn history(&self) -> &RevisionHistory {
        self.contract.history()
    }

    /// Whether any tool has scopes, a bound argument or a redaction.
    /// The server's resources could bypass these settings, so they are then denied by default.
    pub fn has_access_guards(&self) -> bool {
        *self.has_access_guards.get_or_init(|| {
            let is_guarded = |policy: &ToolPolicy| {
                [PolicyKey::Scopes, PolicyKey::Bind, PolicyKey::Redact]
                    .into_iter()
                    .any(|key| policy.is_set(key))
            };
            let mut tools = self
                .policies
                .iter()
                .rev()
                .flat_map(|policy| policy.entries(Section::Tools).values());
            self.config
                .contract
                .filter
                .tool_policies
                .values()
                .any(is_guarded)
                || tools.any(|tool| is_guarded(&tool.policy.source))
        })
    }

    /// Returns the policy of the revision with `index`.
    pub fn get(&self, index: usize) -> &Rc<RevisionPolicy> {
        &self.policies[index]
    }

    /// Returns the policies of all revisions, oldest first.
    pub fn policies(&self) -> &[Rc<RevisionPolicy>] {
        &self.policies
    }

    /// Returns the policy of the newest revision.
    pub fn newest(&self) -> &Rc<RevisionPolicy> {
        self.get(self.history().newest_index())
    }

    /// Returns the newest revision that the endpoint `endpoint_id` serves.
    pub fn find_by_endpoint(&self, endpoint_id: Option<Digest>) -> Option<&Rc<RevisionPolicy>> {
        self.policies
            .iter()
            .rfind(|policy| policy.endpoint_id() == endpoint_id)
    }

    /// Returns the newest revision that the default upstream serves.
    pub fn find_default_policy(&self) -> Option<&Rc<RevisionPolicy>> {
        self.find_by_endpoint(self.config.default_upstream.endpoint_id)
    }

    /// Returns the revision that has `digest`, unless it is retired.
    pub fn find_active(&self, digest: Digest) -> Option<&Rc<RevisionPolicy>> {
        let index = self.history().find_by_digest(digest)?;
        let is_retired = self.history().revisions()[index].is_retired;
        (!is_retired).then(|| self.get(index))
    }

    /// Returns the index of the revision that the upstream of `policy` had at its last drift check.
    pub fn get_last_upstream_revision(&self, policy: &RevisionPolicy) -> usize {
        let last_policy = policy
            .endpoint
            .last_revision_digest
            .get()
            .and_then(|digest| self.find_active(digest));
        last_policy.map_or(policy.upstream_config.newest_revision(), |last_policy| {
            last_policy.index
        })
    }

    /// Returns the active revision whose digest is `pin`.
    pub fn find_pinned(&self, pin: &str) -> Result<&Rc<RevisionPolicy>, CallError> {
        let digest = pin.parse().ok();
        if let Some(policy) = digest.and_then(|digest| self.find_active(digest)) {
            return Ok(policy);
        }
        let is_retired = digest.is_some_and(|digest| self.config.retired_digests.contains(&digest));
        let predicate = if is_retired {
            "has been retired"
        } else {
            "is not served"
        };
        Err(self.build_unsupported_error(predicate))
    }

    /// Builds a `CONTRACT_UNSUPPORTED` error. `predicate` completes "a contract that ...".
    pub fn build_unsupported_error(&self, predicate: &str) -> CallError {
        let newest = self.newest();
        ErrorCode::ContractUnsupported.with_message(format!(
            "This caller is pinned to a contract that {predicate}. \
             The user must move the pin to {}; {} shows what differs.",
            newest.digests.contract,
            newest.format_command("revisions")
        ))
    }
}
