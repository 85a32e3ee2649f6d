//! Decides which consumers use a deprecated target. A consumer of an older revision may use it
//! under another name, so calls are followed through the adapters between revisions.
//!
//! A *consumer* is a named client of the gateway, and its *declaration* in `toolkeel.toml` can list
//! the calls that it makes. A *revision* is an approved version of a server's catalog, and a higher
//! index is a newer one. An *adapter* translates tool names and arguments between two revisions. A
//! *pinned* API key may use only one revision.
//!
//! The result tells an operator whom the removal of the target would break. `history` has the
//! server's revisions, of which the *active* ones are not retired. `usage_history` has its call log
//! and API keys, and one `Usage` totals the calls with the same consumer, tool, arguments and
//! status. A *translation* combines the adapters between two revisions for one tool. Its *steps*
//! edit the arguments, and `Translation::IDENTITY` changes nothing.

use std::{cmp::Reverse, collections::BTreeMap};

use toolkeel_contract::{
    DeprecationTarget, RevisionHistory, Section, Translation, impact::DeclaredCall,
    tool::get_input_schema,
};
use toolkeel_project::Project;
use toolkeel_schema::translate::{Path, Step, declares_path};
use toolkeel_store::Usage;

use super::dependent::Dependent;
use crate::usage::{UsageHistory, find_usage_revision, is_tool_call, parse_argument_usage};

/// A search for the consumers that use `target`.
pub struct DependentsQuery<'a> {
    /// The configuration, which declares consumers and deprecations.
    pub project: &'a Project,
    /// The revisions of the server.
    pub history: &'a RevisionHistory,
    /// The name of the server.
    pub server: &'a str,
    /// The deprecated tool, argument or revision.
    pub target: &'a DeprecationTarget,
    /// The result of [`Self::find_revision_index`] for `target`.
    pub revision_index: usize,
}

/// Converts an argument's name, or a JSON pointer to a nested argument, to a path.
pub fn parse_argument_path(name: &str) -> Path {
    Path::new(&format!("/{}", name.trim_prefix('/')))
}

impl DependentsQuery<'_> {
    /// Finds the index of the revision that `target` is, or of the newest one that has the tool or
    /// the argument.
    pub fn find_revision_index(
        history: &RevisionHistory,
        target: &DeprecationTarget,
    ) -> Option<usize> {
        match target {
            DeprecationTarget::Tool(tool) => history.find_latest_with_tool(tool),
            DeprecationTarget::Argument { tool, name } => {
                history.active_indices().rfind(|&index| {
                    let definition = history.catalog(index).entries(Section::Tools).get(tool);
                    definition.is_some_and(|definition| {
                        declares_path(get_input_schema(definition), &parse_argument_path(name))
                    })
                })
            }
            DeprecationTarget::Revision(digest) => history.find_by_digest(*digest),
        }
    }

    /// Finds the dependents in the call log, the declarations and the API keys. Those with the most
    /// calls come first.
    ///
    /// `accepted_calls` omits only the calls that were rejected for the tool or revision that they
    /// requested, so calls that failed for another reason count.
    pub fn find_dependents(&self, usage_history: &UsageHistory) -> Vec<Dependent> {
        let mut by_consumer: BTreeMap<&str, Dependent> = BTreeMap::new();
        for usage in usage_history
            .accepted_calls()
            .filter(|usage| self.is_used_by_calls(usage))
        {
            let dependent = by_consumer.entry(&usage.dimensions.consumer).or_default();
            dependent.impact.call_count += usage.call_count;
            dependent.last_call_at = dependent.last_call_at.max(Some(usage.last_call_at));
        }

        for (consumer, declaration) in &self.project.consumers {
            let uses_target = declaration.list_calls_to(self.server).any(|(tool, call)| {
                self.is_used_by_declaration(consumer, tool, call, usage_history)
            });
            if uses_target {
                by_consumer.entry(consumer).or_default().impact.is_declared = true;
            }
        }

        if matches!(self.target, DeprecationTarget::Revision(_)) {
            for key in &usage_history.api_keys {
                if key
                    .permissions
                    .pin
                    .as_ref()
                    .is_some_and(|pin| self.is_target_revision(pin))
                {
                    by_consumer.entry(&key.consumer).or_default().is_pinned = true;
                }
            }
        }

        let mut dependents = Vec::with_capacity(by_consumer.len());
        for (consumer, mut dependent) in by_consumer {
            dependent.impact.consumer = consumer.to_owned();
            self.add_contact_details(&mut dependent, usage_history);
            dependents.push(dependent);
        }
        dependents.sort_by_key(|dependent| Reverse(dependent.impact.call_count));
        dependents
    }

    /// Returns whether `tool` has been retired, which is the removal that ends its deprecation.
    pub fn is_retired(&self, tool: &str) -> bool {
        self.project.servers[self.server]
            .find_deprecation(&DeprecationTarget::Tool(tool.to_owned()))
            .is_some_and(|deprecation| deprecation.retired_on.is_some())
    }

    fn add_contact_details(&self, dependent: &mut Dependent, usage_history: &UsageHistory) {
        if let Some(declaration) = self.project.consumers.get(&dependent.impact.consumer) {
            dependent.owner.clone_from(&declaration.owner);
            dependent
                .approval_scope
                .clone_from(&declaration.approval_scope);
            dependent.contacts.extend(declaration.contact.clone());
        }
        for key in &usage_history.api_keys {
            if key.consumer == dependent.impact.consumer {
                dependent.contacts.extend(key.permissions.contact.clone());
            }
        }
    }

    /// Returns whether the logged calls of `usage` use the target.
    fn is_used_by_calls(&self, usage: &Usage) -> bool {
        let revision = find_usage_revision(usage, self.history);
        let called_tool = &usage.dimensions.name;
        let calls_tool =
            |tool| is_tool_call(usage) && self.resolves_to(revision, called_tool, tool);

        match self.target {
            DeprecationTarget::Tool(tool) => calls_tool(tool),
            DeprecationTarget::Argument { tool, name } => {
                if !calls_tool(tool) {
                    return false;
                }
                // `used` has the JSON pointers of the arguments that the calls sent.
                let path = self.find_argument_path(revision, called_tool, name);
                parse_argument_usage(usage).used.contains(&path.to_string())
            }
            // While the upstream server has the revision, every call needs it.
            DeprecationTarget::Revision(digest) => {
                revision == Some(self.revision_index)
                    || usage.dimensions.upstream_revision == digest.to_string()
            }
        }
    }

    /// Returns whether the `call` of `called_tool` that `consumer` has declared uses the target.
    fn is_used_by_declaration(
        &self,
        consumer: &str,
        called_tool: &str,
        call: &DeclaredCall,
        usage_history: &UsageHistory,
    ) -> bool {
        match self.target {
            DeprecationTarget::Tool(tool) => self.resolves_to(
                self.history.find_latest_with_tool(called_tool),
                called_tool,
                tool,
            ),
            DeprecationTarget::Argument { tool, name } => {
                // A declaration names no revision, so every active one is tried. `may_send` is also
                // true if the declaration does not list its arguments.
                self.history.active_indices().any(|index| {
                    self.has_tool(index, called_tool)
                        && self.resolves_to(Some(index), called_tool, tool)
                        && call.may_send(&self.find_argument_path(Some(index), called_tool, name))
                })
            }
            DeprecationTarget::Revision(_) => {
                self.depends_on_revision(consumer, called_tool, usage_history)
            }
        }
    }

    /// Returns whether the declared calls of `tool` by `consumer` are validated against the target
    /// revision, and would be interpreted differently without it.
    fn depends_on_revision(
        &self,
        consumer: &str,
        tool: &str,
        usage_history: &UsageHistory,
    ) -> bool {
        if !self.has_tool(self.revision_index, tool) || self.is_retired(tool) {
            return false;
        }
        // No newer active revision has the tool, so it would be removed with this one.
        if self.history.find_latest_with_tool(tool) == Some(self.revision_index) {
            return true;
        }

        let translation = self.history.compose_translation(
            self.revision_index,
            self.history.newest_index(),
            tool,
        );
        // A consumer that no gateway has seen may be on any revision.
        let may_use_revision = usage_history
            .consumer_revisions
            .iter()
            .find(|record| record.consumer == consumer)
            .is_none_or(|record| self.is_target_revision(&record.revision));
        translation != *Translation::IDENTITY && may_use_revision
    }

    /// Returns whether a call of `called_tool` in `revision` is a call of `target_tool`.
    fn resolves_to(&self, revision: Option<usize>, called_tool: &str, target_tool: &str) -> bool {
        if called_tool == target_tool {
            return true;
        }
        let Some(older_index) = revision.filter(|&index| index < self.revision_index) else {
            return false;
        };
        let translation =
            self.history
                .compose_translation(older_index, self.revision_index, called_tool);
        translation.target_name(called_tool) == target_tool
    }

    /// Returns the path that `target_argument` has for those who call `called_tool` in `revision`.
    fn find_argument_path(
        &self,
        revision: Option<usize>,
        called_tool: &str,
        target_argument: &str,
    ) -> Path {
        // A caller on an unknown or newer revision is assumed to use the target's own path.
        let source_index =
            revision.map_or(self.revision_index, |index| index.min(self.revision_index));
        let translation =
            self.history
                .compose_translation(source_index, self.revision_index, called_tool);
        Step::map_path_backward(
            &translation.argument_steps,
            &parse_argument_path(target_argument),
        )
    }

    fn has_tool(&self, revision_index: usize, tool: &str) -> bool {
        self.history
            .catalog(revision_index)
            .entries(Section::Tools)
            .contains_key(tool)
    }

    /// Returns whether the text `digest` identifies the revision at `revision_index`.
    fn is_target_revision(&self, digest: &str) -> bool {
        digest
            .parse()
            .is_ok_and(|digest| self.history.find_by_digest(digest) == Some(self.revision_index))
    }
}
