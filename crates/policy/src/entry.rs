//! One tool, prompt or resource template of one revision, compiled for use on every call.
//!
//! A *revision* is an approved catalog of the *upstream*, which is the server behind the gateway.
//! The *lock* records the revisions, and *adapters* translate calls between them. A *guard* is a
//! part of a tool's policy that restricts or deduplicates calls, such as `scopes` or `bind`.
//!
//! A *bound* argument is filled in by the gateway from an attribute of the caller. A *task* is a
//! call whose result is fetched later. An *operation* is a name for what a tool does that survives
//! a rename.

use std::{cell::OnceCell, rc::Rc, sync::Arc};

use serde_json::Value;
use toolkeel_contract::{
    CatalogFilter, Deprecation, DeprecationTarget, Digest, Effects, Section, ToolPolicy, tool,
};
use toolkeel_schema::{LenientValidator, RawJsonValidator, SchemaMode, translate::declares_path};

use crate::{
    adapter_chain::AdapterChain,
    call_error::SendState,
    contract::ServerContract,
    counterparts::Counterpart,
    headers::{HeaderArgument, list_header_arguments},
    original_names::OriginalNames,
    tool_policy::CompiledToolPolicy,
};

/// A catalog entry with its policy, and with caches that are filled on first use.
///
/// An entry's *successor* is the same entry in another revision, under the name that the adapters
/// give it there.
pub struct CompiledEntry {
    /// The contract to which the entry belongs.
    pub contract: Arc<ServerContract>,
    /// The index of the revision in the server's history.
    pub revision: usize,
    /// The index of the entry in its section.
    pub index: usize,
    /// Whether the entry is a tool, a prompt or a resource template.
    pub section: Section,
    /// The name in this revision.
    pub name: Rc<str>,
    /// The effective tool policy. It is empty unless the entry is a tool.
    pub policy: CompiledToolPolicy,
    /// Whether the policy, or else the server's hints, say that a call has no side effects.
    pub is_read_only: bool,
    /// Whether the upstream runs the tool only as a task.
    pub requires_task: bool,
    /// The arguments that are also sent as HTTP headers.
    pub header_arguments: Vec<HeaderArgument>,
    /// An error in the configuration, for which every call is rejected.
    pub policy_error: Option<String>,
    /// Whether the tool filters exclude the tool under the name that it has in another revision.
    pub is_excluded: bool,
    /// An argument that the current configuration binds, but that an upstream with this revision
    /// would take from the caller.
    pub unenforceable_binding: Option<String>,
    /// The deprecations of the tool and of its arguments.
    pub deprecations: Vec<Deprecation>,
    /// A tool of the newest revision whose guards may be meant for this tool but cannot be
    /// translated to it. It is computed when the upstream first has this revision.
    pub(crate) tool_with_unreachable_guards: OnceCell<Option<String>>,
    /// The adapter chain to each revision, by index. It is `None` if there is no successor there.
    pub(crate) adapter_chains: Vec<OnceCell<Option<Rc<AdapterChain>>>>,
    /// The tool's distinct names and input schemas across the revisions, for idempotency checks.
    pub(crate) counterparts: OnceCell<Vec<Counterpart>>,
    /// The names that the tool's `operation` has had, starting with the current name. The gateway
    /// computes them to match idempotency records across renames.
    pub operation_names: OnceCell<Vec<String>>,
    /// The JSON of the entry in a list result, indexed by the client's protocol generation.
    pub cached_list_json: [OnceCell<String>; 2],
    original_names: OnceCell<OriginalNames>,
    output_schema_digest: OnceCell<Digest>,
    input_validator: OnceCell<LenientValidator>,
    output_validator: OnceCell<Option<LenientValidator>>,
    raw_output_validator: OnceCell<Option<RawJsonValidator>>,
}

impl CompiledEntry {
    /// Compiles the entry at `index` in `section` of the revision with the index `revision`.
    pub(crate) fn new(
        contract: &Arc<ServerContract>,
        revision: usize,
        section: Section,
        index: usize,
    ) -> Self {
        let history = &contract.history;
        let entries = history.catalog(revision).entries(section);
        let name = &entries.keys()[index];
        let definition = &entries[index];
        let mut entry = Self {
            contract: Arc::clone(contract),
            revision,
            index,
            section,
            name: name.as_str().into(),
            policy: CompiledToolPolicy::new(ToolPolicy::default(), None),
            is_read_only: true,
            requires_task: tool::get_task_support(definition) == "required",
            header_arguments: list_header_arguments(definition),
            policy_error: None,
            is_excluded: false,
            unenforceable_binding: None,
            deprecations: Vec::new(),
            tool_with_unreachable_guards: OnceCell::new(),
            adapter_chains: vec![OnceCell::new(); history.revisions().len()],
            counterparts: OnceCell::new(),
            operation_names: OnceCell::new(),
            cached_list_json: Default::default(),
            original_names: OnceCell::new(),
            output_schema_digest: OnceCell::new(),
            input_validator: OnceCell::new(),
            output_validator: OnceCell::new(),
            raw_output_validator: OnceCell::new(),
        };
        if section == Section::Tools {
            entry.compile_tool_fields(contract, name, definition);
        }
        entry
    }

    /// Sets the fields that apply only to tools.
    fn compile_tool_fields(&mut self, contract: &ServerContract, name: &str, definition: &Value) {
        let ServerContract {
            history, filter, ..
        } = contract;
        let translation = history.compose_translation(self.revision, history.newest_index(), name);
        let newest_name = translation.target_name(name);
        // The configuration may name the tool as this revision does, or as the newest one does.
        let configured = filter
            .tool_policies
            .get(name)
            .or_else(|| filter.tool_policies.get(newest_name));
        // The effective policy combines the configured one with the one that the server publishes.
        let effective = history.resolve_tool_policy(self.revision, name, filter);

        self.is_excluded =
            !filter.includes_tool(newest_name) || history.is_excluded_by_alias(self.revision, name);
        self.policy_error = if self.is_excluded {
            Some(
                "this tool is filtered out under the name that it has in another revision"
                    .to_owned(),
            )
        } else {
            find_policy_error(contract, newest_name, definition, &effective)
        };
        self.unenforceable_binding =
            history.find_unenforceable_binding(self.revision, name, filter);
        self.deprecations = contract
            .deprecations
            .iter()
            .filter(|deprecation| match &deprecation.target {
                DeprecationTarget::Tool(tool) | DeprecationTarget::Argument { tool, .. } => {
                    tool == name
                }
                DeprecationTarget::Revision(_) => false,
            })
            .cloned()
            .collect();

        let effects = effective
            .effects()
            .unwrap_or_else(|| Effects::from_hints(definition));
        self.is_read_only = effects == Effects::Read;
        self.policy = CompiledToolPolicy::new(effective, configured);
    }

    /// Returns the entry's JSON as the lock has it.
    pub fn definition(&self) -> &Value {
        &self
            .contract
            .history
            .catalog(self.revision)
            .entries(self.section)[self.index]
    }

    /// Returns the names that the tool and its key arguments had before any rename.
    pub fn original_names(&self) -> &OriginalNames {
        self.original_names.get_or_init(|| {
            let key_arguments = self.policy.source.idempotency_arguments();
            OriginalNames::new(&self.contract.adapters, &self.name, key_arguments)
        })
    }

    /// Returns the validator of the arguments.
    pub fn input_validator(&self) -> &LenientValidator {
        self.input_validator.get_or_init(|| {
            build_input_validator(self.section, self.definition(), &self.contract.filter)
        })
    }

    /// Returns the output schema, if the tool declares one.
    pub fn output_schema(&self) -> Option<&Value> {
        self.definition()
            .get("outputSchema")
            .filter(|schema| schema.is_object())
    }

    /// Returns the digest of the output schema, or that of `null` if there is none.
    pub fn output_schema_digest(&self) -> Digest {
        *self
            .output_schema_digest
            .get_or_init(|| Digest::from_json(self.output_schema().unwrap_or_default()))
    }

    /// Returns the validator of structured results, if the tool has an output schema.
    pub fn output_validator(&self) -> Option<&LenientValidator> {
        self.output_validator
            .get_or_init(|| {
                Some(LenientValidator::new(
                    self.output_schema()?,
                    SchemaMode::Response,
                ))
            })
            .as_ref()
    }

    /// Whether the JSON text `structured_content` matches the output schema without any change.
    pub fn accepts_raw_result(&self, structured_content: &str) -> bool {
        let validator = self.raw_output_validator.get_or_init(|| {
            Some(RawJsonValidator::new(
                self.output_schema()?,
                SchemaMode::Response,
            ))
        });
        validator
            .as_ref()
            .is_some_and(|validator| validator.is_valid(structured_content))
    }

    /// Whether legacy clients get the structured result nested under `result`. The legacy protocol
    /// (MCP up to 2025-11-25) allows only objects as structured results.
    pub fn has_non_object_output(&self) -> bool {
        self.output_schema()
            .is_some_and(|schema| schema["type"] != "object")
    }

    /// Returns the execution state to report in an error for a call that has reached `send_state`.
    /// A read has no side effects, so its caller needs no warning.
    pub fn to_execution_state(&self, send_state: SendState) -> SendState {
        if self.is_read_only {
            SendState::Unsent
        } else {
            send_state
        }
    }
}

/// Builds the validator for the arguments of `definition`, which is a locked or a live entry.
pub(crate) fn build_input_validator(
    section: Section,
    definition: &Value,
    filter: &CatalogFilter,
) -> LenientValidator {
    if section == Section::Prompts {
        return LenientValidator::new(&tool::build_prompt_schema(definition), SchemaMode::Request);
    }

    // The lock omits a *volatile* default, which varies by day, machine or process, but its
    // argument is still optional.
    let mut schema = tool::get_input_schema(definition).clone();
    let volatile_paths = definition["name"]
        .as_str()
        .and_then(|name| filter.volatile_paths.get(name));
    for volatile_path in volatile_paths.into_iter().flatten() {
        if let Some(pointer) = volatile_path.strip_circumfix("/inputSchema", "/default")
            && let Some(Value::Object(property)) = schema.pointer_mut(pointer)
        {
            property.insert("default".into(), Value::Null);
        }
    }
    LenientValidator::new(&schema, SchemaMode::Request)
}

/// Describes a guard that cannot be enforced on the tool `definition`, whose name in the newest
/// revision is `newest_name`.
fn find_policy_error(
    contract: &ServerContract,
    newest_name: &str,
    definition: &Value,
    policy: &ToolPolicy,
) -> Option<String> {
    if let Some(message) = contract.blocked_tools.get(newest_name) {
        return Some(message.clone());
    }

    // Loading the configuration has audited the newest revision, and applied the suppressions.
    let history = &contract.history;
    let newest_tools = history
        .catalog(history.newest_index())
        .entries(Section::Tools);
    let is_audited = newest_tools.get(newest_name) == Some(definition)
        && !contract.filter.tool_policies.is_empty();
    if is_audited {
        return None;
    }

    // If a part of the idempotency key is not declared, calls would not be deduplicated.
    let schema = tool::get_input_schema(definition);
    let missing = policy
        .idempotency_arguments()
        .find(|argument| !declares_path(schema, &ToolPolicy::parse_key_argument(argument)))?;
    Some(format!(
        "`idempotency_arguments` has `{missing}`, which this revision of the tool does not declare"
    ))
}
