//! Builds the lists and the capabilities that a client is shown.
//!
//! Every listed entry comes from the lock, and never from the live catalog. The live catalog only
//! decides which entries are omitted.
//!
//! The *lock* has the approved *revisions* of a server's catalog. An *entry* is a tool, prompt or
//! resource template, and a *section* has all entries of one kind. A deprecated tool is *closed* to
//! a caller if it is retired, or if the caller is new since the deprecation.
//!
//! A *pin* restricts a caller to one revision. A tool's *successor* is the same tool in another
//! revision, where it may have another name. A *step* is one edit in the translation between two
//! revisions. The *drift report* compares the live catalog of the *upstream* (the proxied server)
//! with the lock.
//!
//! A *consumer* is the identity of a caller. A protocol *generation* is a family of MCP versions:
//! legacy (with an `initialize` handshake) or modern. An *endpoint* is one deployment of the
//! server. An older revision or a rollout may have its own.

mod definition;

use std::{borrow::Cow, rc::Rc};

use serde_json::Value;
use toolkeel_contract::{Deprecation, DeprecationTarget, ProtocolGeneration, Section};
use toolkeel_policy::{CompiledEntry, DriftStatus};
use toolkeel_schema::translate::Step;

use self::definition::{add_deprecation_notice, build_listed_definition};
use crate::{drift::DriftReport, revisions::RevisionPolicy, session::RequestContext};

/// The key that is set in the `_meta` of a list that could not be compared with the upstream's.
pub const UNAVAILABLE_KEY: &str = "toolkeel/unavailable";

/// Builds the list of one section for one caller.
struct ListBuilder<'a> {
    request: &'a RequestContext,
    section: Section,
    report: Option<&'a DriftReport>,
    /// The oldest revision under which the caller may call a tool without a pin.
    first_revision: Option<usize>,
}

/// Returns the entries of `section` that the caller may use, as a JSON array.
///
/// `report` is `None` if the upstream is unavailable. A caller with `is_pinned` sees only entries
/// of its own revision.
pub(crate) fn build_list(
    request: &RequestContext,
    section: Section,
    is_pinned: bool,
    report: Option<&DriftReport>,
) -> String {
    let spans_revisions = section == Section::Tools && !is_pinned;
    let first_revision = if spans_revisions {
        request.find_first_revision()
    } else {
        None
    };
    let builder = ListBuilder {
        request,
        section,
        report,
        first_revision,
    };

    let mut entries: Vec<_> = request.policy().entries(section).values().collect();
    if spans_revisions {
        entries.extend(builder.iter_deprecated_predecessors());
        entries.extend(builder.iter_later_replacements());
    }
    let texts: Vec<_> = entries
        .into_iter()
        .filter(|entry| builder.is_listed(entry))
        .map(|entry| builder.encode_entry(entry))
        .collect();
    ["[", &texts.join(","), "]"].concat()
}

impl<'a> ListBuilder<'a> {
    /// Returns the deprecated tools that only an older revision has, so that existing consumers see
    /// them beside their replacements.
    fn iter_deprecated_predecessors(
        &self,
    ) -> impl Iterator<Item = &'a Rc<CompiledEntry>> + use<'a> {
        let revisions = &self.request.revisions;
        let current_tools = self.request.policy().entries(Section::Tools);
        revisions
            .config
            .contract
            .deprecations
            .iter()
            .filter_map(move |deprecation| {
                let DeprecationTarget::Tool(name) = &deprecation.target else {
                    return None;
                };
                if current_tools.contains_key(name.as_str()) {
                    return None;
                }
                let revision = revisions.history().find_latest_with_tool(name)?;
                revisions
                    .get(revision)
                    .entries(Section::Tools)
                    .get(name.as_str())
            })
    }

    /// Returns the replacements of closed tools that only the newest revision has, as happens after
    /// a rollback.
    fn iter_later_replacements(&self) -> impl Iterator<Item = &'a Rc<CompiledEntry>> {
        let revisions = &self.request.revisions;
        let newest = revisions.newest();
        let current_tools = self.request.policy().entries(Section::Tools);
        current_tools
            .values()
            .filter(|tool| self.is_tool_closed(tool))
            .filter_map(move |tool| {
                let translation = revisions.history().compose_translation(
                    tool.revision,
                    newest.index,
                    &tool.name,
                );
                let newest_name = translation.target_name(&tool.name);
                if current_tools.contains_key(newest_name) {
                    return None;
                }
                newest.entries(Section::Tools).get(newest_name)
            })
    }

    fn is_listed(&self, entry: &CompiledEntry) -> bool {
        let caller = self.request.session.consumer.as_permissions();
        !self.is_missing_upstream(entry)
            && !self.is_tool_closed(entry)
            && !entry.is_excluded
            && caller.find_missing_scope(&entry.policy.scopes).is_none()
    }

    /// Whether the drift report shows that the upstream cannot serve `entry`.
    fn is_missing_upstream(&self, entry: &CompiledEntry) -> bool {
        let revisions = &self.request.revisions;
        let Some(report) = self.report else {
            return false;
        };
        // The report says nothing about a revision that another endpoint serves.
        if revisions.get(entry.revision).endpoint_id() != self.request.policy().endpoint_id() {
            return false;
        }
        let upstream_entries = revisions.get(report.revision).entries(self.section);
        let successor = if self.section == Section::Tools {
            let translation = revisions.history().compose_translation(
                entry.revision,
                report.revision,
                &entry.name,
            );
            upstream_entries.get(translation.target_name(&entry.name))
        } else {
            upstream_entries.get(&entry.name)
        };
        successor.is_none_or(|successor| {
            report
                .find_status(successor)
                .is_some_and(DriftStatus::is_unlisted)
        })
    }

    fn is_closed_to_caller(&self, deprecation: &Deprecation) -> bool {
        deprecation.retired_on.is_some() || self.request.is_new_consumer_for(deprecation)
    }

    fn is_tool_closed(&self, entry: &CompiledEntry) -> bool {
        entry.deprecations.iter().any(|deprecation| {
            matches!(deprecation.target, DeprecationTarget::Tool(_))
                && self.is_closed_to_caller(deprecation)
        })
    }

    /// Lists the steps that translate a result of `entry` back to each older revision under which
    /// the caller may call it.
    ///
    /// Clients validate results against the listed output schema, so that schema must also accept
    /// the translated results.
    fn list_result_translations(&self, entry: &CompiledEntry) -> Vec<Vec<Step>> {
        let first_revision = match self.first_revision {
            Some(revision) if entry.output_schema().is_some() => revision,
            _ => return Vec::new(),
        };
        let revisions = &self.request.revisions;
        (first_revision..entry.revision)
            .filter(|&index| {
                revisions
                    .get(index)
                    .entries(self.section)
                    .contains_key(&entry.name)
            })
            .map(|index| {
                revisions
                    .history()
                    .compose_translation(index, entry.revision, &entry.name)
                    .result_steps
            })
            .filter(|steps| !steps.is_empty())
            .collect()
    }

    /// Serializes `entry`. The text is cached unless it depends on the caller.
    fn encode_entry(&self, entry: &'a CompiledEntry) -> Cow<'a, str> {
        let generation = self.request.generation;
        let revision_deprecation = if self.section == Section::Tools {
            self.request.policy().deprecation.as_ref()
        } else {
            None
        };
        let result_translations = self.list_result_translations(entry);
        if entry.deprecations.is_empty()
            && revision_deprecation.is_none()
            && result_translations.is_empty()
        {
            let text = entry.cached_list_json[generation as usize]
                .get_or_init(|| build_listed_definition(entry, generation, &[]).to_string());
            return Cow::Borrowed(text);
        }

        // Each notice is prepended, so the reverse order leaves the first deprecation in front.
        let mut definition = build_listed_definition(entry, generation, &result_translations);
        for deprecation in entry.deprecations.iter().chain(revision_deprecation).rev() {
            add_deprecation_notice(
                &mut definition,
                deprecation,
                self.is_closed_to_caller(deprecation),
            );
        }
        Cow::Owned(definition.to_string())
    }
}

/// Returns the upstream's capabilities that the gateway can proxy to a client of `generation`.
///
/// `handshake` has the upstream's capabilities, and its protocol generation under `era`. It is
/// `null` if the upstream is unavailable.
pub(crate) fn build_capabilities(
    policy: &RevisionPolicy,
    handshake: &Value,
    generation: ProtocolGeneration,
) -> Value {
    let is_same_generation = handshake["era"] == generation.to_string();
    let mut capabilities = handshake["capabilities"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    capabilities.retain(|name, settings| {
        // The gateway can convert only these capabilities between protocol generations.
        let is_translatable = matches!(
            name.as_str(),
            "prompts" | "resources" | "logging" | "completions"
        );
        settings.is_object() && (is_same_generation || is_translatable)
    });

    // A reload of the lock can change any list.
    let mut capabilities = Value::from(capabilities);
    for (name, section) in ["tools", "prompts", "resources"]
        .into_iter()
        .zip(Section::ALL)
    {
        if section == Section::Tools
            || capabilities.get(name).is_some()
            || !policy.entries(section).is_empty()
        {
            capabilities[name]["listChanged"] = true.into();
        }
    }
    capabilities
}
