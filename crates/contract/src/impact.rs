//! Determines which consumers a finding affects, from the call log and from the calls that
//! `toolkeel.toml` declares.
//!
//! A *consumer* is a named client of the gateway, and a *finding* is one reported change to a
//! server's catalog. A call may be written for an older *revision* (an approved catalog), so its
//! names are first translated to the newest one, through the steps of the *adapters* between them.
//!
//! The *gateway* is the proxy that logs the calls. Reports show the impact beside each finding. In
//! a path, `*` is any array item or map key.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde::Deserialize;
use serde_json::Value;
use toolkeel_schema::{
    is_same_value,
    translate::{Path, Step, list_values_at},
};

pub use crate::finding::Impact;
use crate::{
    Catalog, ChangeClass, Finding, RevisionHistory, RuleCategory, Section, Subject,
    rules::{Rule, request, response},
    tool::get_input_schema,
};

/// The rules whose findings affect the calls that omit an argument, not those that send it.
static OMISSION_RULES: [&Rule; 8] = [
    &request::REQUIRED_ARGUMENT_ADDED,
    &request::ARGUMENT_BECAME_REQUIRED,
    &request::DEFAULTED_ARGUMENT_REQUIRED,
    &request::DEFAULT_CHANGED,
    &request::DEFAULT_ADDED,
    &request::DEFAULT_REMOVED,
    &request::DEFAULT_RESHUFFLED,
    &request::ARGUMENT_ADDED,
];

/// A consumer that `toolkeel.toml` declares. It may or may not appear in the call log.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeclaredConsumer {
    /// The team or person that owns the consumer.
    pub owner: Option<String>,
    /// How to contact the owner.
    pub contact: Option<String>,
    /// The use for which the consumer has been approved.
    pub approval_scope: Option<String>,
    /// Whether it fails on a result field that it does not know.
    pub rejects_extra_fields: bool,
    /// The URL to which deprecation notices are sent. It may contain variables.
    pub webhook: Option<String>,
    /// The secret for `webhook`. It may contain variables.
    pub webhook_secret: Option<String>,
    /// The tools that it calls, by `SERVER/TOOL`.
    pub calls: BTreeMap<String, DeclaredCall>,
}

impl DeclaredConsumer {
    /// Iterates over the declared calls to `server`, each with the name of its tool.
    pub fn list_calls_to<'a>(
        &'a self,
        server: &str,
    ) -> impl Iterator<Item = (&'a str, &'a DeclaredCall)> {
        self.calls.iter().filter_map(move |(qualified_name, call)| {
            let tool = qualified_name.strip_prefix(server)?.strip_prefix('/')?;
            Some((tool, call))
        })
    }
}

/// How a consumer uses one tool. Each list holds names or JSON Pointers. If a list is omitted, the
/// consumer may use anything.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeclaredCall {
    /// The arguments that it sends.
    pub sends: Option<Vec<String>>,
    /// The result fields that it reads.
    pub reads: Option<Vec<String>>,
}

impl DeclaredCall {
    /// Returns whether the consumer may send `argument`, a part of it or an object that has it.
    pub fn may_send(&self, argument: &Path) -> bool {
        self.sends
            .as_deref()
            .is_none_or(|items| parse_paths(items).any(|path| overlaps(&path, argument)))
    }
}

/// Parses JSON Pointers whose leading `/` is optional.
fn parse_paths(items: &[String]) -> impl Iterator<Item = Path> {
    items
        .iter()
        .map(|item| Path::new(&format!("/{}", item.trim_prefix('/'))))
}

/// Returns whether either path is at or below the other.
fn overlaps(first: &Path, second: &Path) -> bool {
    first.is_within(second) || second.is_within(first)
}

/// What the call log keeps of a call's arguments. Each argument is a JSON Pointer.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct LoggedArguments {
    /// The arguments that the call sent.
    pub used: Vec<String>,
    /// The arguments that the call omitted and that have a default.
    pub defaulted: Vec<String>,
    /// The arguments for which the call was rejected.
    pub rejected: Vec<String>,
    /// The enum arguments that the call sent, each with its value.
    #[serde(rename = "enums")]
    pub enum_values: Vec<(String, Value)>,
}

/// Calls of one consumer that use the same arguments, under the names of the newest revision.
struct CallGroup {
    consumer: String,
    /// The number of logged calls, or `None` for a declared call.
    call_count: Option<u64>,
    /// The arguments that the calls send, or `None` if they are unknown.
    sent_paths: Option<BTreeSet<Path>>,
    enum_values: Vec<(Path, Value)>,
}

impl CallGroup {
    fn is_declared(&self) -> bool {
        self.call_count.is_none()
    }

    /// Returns whether a finding about the arguments affects these calls. `allowed_values` is the
    /// new enum, if the finding reports that an enum was narrowed.
    fn is_affected_by_request_change(
        &self,
        finding: &Finding,
        allowed_values: Option<&[Value]>,
    ) -> bool {
        let Some(sent_paths) = &self.sent_paths else {
            return true;
        };
        let may_send = |path: &Path| {
            // The log has no path for the items of a list, so the list itself is checked.
            let path = Path::new(path.to_string().trim_end_matches("/*"));
            // A declaration may name an object without listing its members.
            let is_match =
                |sent: &Path| sent.is_within(&path) || (self.is_declared() && path.is_within(sent));
            path.keys().is_empty() || sent_paths.iter().any(is_match)
        };

        let path = Path::new(&finding.path);
        if finding.rule.is_one_of(&OMISSION_RULES) {
            // One item of a list may omit what another item has.
            let may_omit = !sent_paths.contains(&path) || finding.path.contains('*');
            // A nested argument can be omitted only by a call that sends its parent object.
            return may_omit && may_send(&path.parent());
        }

        let mut sent_values = self
            .enum_values
            .iter()
            .filter(|(enum_path, _)| *enum_path == path)
            .map(|(_, value)| value)
            .peekable();
        match allowed_values {
            Some(allowed_values) if sent_values.peek().is_some() => sent_values.any(|value| {
                !allowed_values
                    .iter()
                    .any(|allowed| is_same_value(allowed, value))
            }),
            _ => may_send(&path),
        }
    }
}

/// The logged and declared calls to one server, translated to its newest revision.
pub struct UsageIndex<'a> {
    history: &'a RevisionHistory,
    declared_consumers: &'a BTreeMap<String, DeclaredConsumer>,
    call_groups: BTreeMap<Subject, Vec<CallGroup>>,
    /// For a tool and the name of a consumer, the result fields that the consumer declares to read.
    read_fields: BTreeMap<(Subject, &'a str), Vec<Path>>,
}

impl<'a> UsageIndex<'a> {
    /// Creates an index of the declared calls to `server`.
    pub fn new(
        server: &str,
        history: &'a RevisionHistory,
        declared_consumers: &'a BTreeMap<String, DeclaredConsumer>,
    ) -> Self {
        let mut index = Self {
            history,
            declared_consumers,
            call_groups: BTreeMap::new(),
            read_fields: BTreeMap::new(),
        };
        for (name, consumer) in declared_consumers {
            for (tool, call) in consumer.list_calls_to(server) {
                index.record_declared_call(name, tool, call);
            }
        }
        index
    }

    fn record_declared_call(&mut self, consumer: &'a str, tool: &str, call: &DeclaredCall) {
        let newest_index = self.history.newest_index();
        // A declaration names no revision, so the newest one that has the tool is assumed.
        let source_index = self
            .history
            .find_latest_with_tool(tool)
            .unwrap_or(newest_index);
        let translation = self
            .history
            .compose_translation(source_index, newest_index, tool);
        let subject = Subject::Tool(translation.target_name(tool).to_owned());

        if let Some(items) = &call.reads {
            // Result steps lead from the new result to the old one, so mapping an old path backward
            // gives the new path.
            let fields = parse_paths(items)
                .map(|path| Step::map_path_backward(&translation.result_steps, &path));
            self.read_fields
                .insert((subject.clone(), consumer), fields.collect());
        }
        let sent_paths = call.sends.as_deref().map(|items| {
            parse_paths(items)
                .filter_map(|path| Step::map_path_forward(&translation.argument_steps, &path))
                .collect()
        });
        self.call_groups
            .entry(subject)
            .or_default()
            .push(CallGroup {
                consumer: consumer.to_owned(),
                call_count: None,
                sent_paths,
                enum_values: Vec::new(),
            });
    }

    /// Adds `call_count` logged calls to the entry `name` of `section`. `revision` is the index of
    /// the revision that they were validated against, if it is known.
    pub fn record_calls(
        &mut self,
        consumer: &str,
        (section, name): (Section, &str),
        revision: Option<usize>,
        arguments: &LoggedArguments,
        call_count: u64,
    ) {
        let newest_index = self.history.newest_index();
        let source_index = match revision {
            Some(index) if section == Section::Tools => index,
            _ => newest_index,
        };
        let translation = self
            .history
            .compose_translation(source_index, newest_index, name);
        let steps = &translation.argument_steps;
        let translate_pointer =
            |pointer: &String| Step::map_path_forward(steps, &Path::new(pointer));

        let mut sent_paths: BTreeSet<_> = arguments
            .used
            .iter()
            .filter_map(translate_pointer)
            .collect();
        // The server also receives the arguments that the adapters add.
        for (index, step) in steps.iter().enumerate() {
            if let Step::Default { path, .. }
            | Step::Set { path, .. }
            | Step::Copy { to: path, .. } = step
            {
                sent_paths.extend(Step::map_path_forward(&steps[index + 1..], path));
            }
        }

        // If a step rewrites values, the logged ones may not be what the server receives.
        let rewrites_values = steps
            .iter()
            .any(|step| matches!(step, Step::Map { .. } | Step::Convert { .. }));
        let logged_values = if rewrites_values {
            &[]
        } else {
            &arguments.enum_values[..]
        };
        let enum_values = logged_values
            .iter()
            .filter_map(|(pointer, value)| Some((translate_pointer(pointer)?, value.clone())))
            .collect();

        let subject = Subject::new(section, translation.target_name(name));
        self.call_groups
            .entry(subject)
            .or_default()
            .push(CallGroup {
                consumer: consumer.to_owned(),
                call_count: Some(call_count),
                sent_paths: Some(sent_paths),
                enum_values,
            });
    }

    /// Returns the consumers that `finding` affects, starting with the one that has the most calls,
    /// or `None` if the finding cannot harm a call. `new_catalog` is the catalog after the change.
    ///
    /// The classes from `Suspicious` upwards are the changes that need a review and the breaking
    /// ones. A lint checks a single catalog, so it describes no change.
    pub fn compute_impact(
        &self,
        finding: &Finding,
        new_catalog: Option<&Catalog>,
    ) -> Option<Vec<Impact>> {
        // An added result field is compatible, but harms consumers that reject extra fields.
        let is_added_field = finding.rule.id == response::RESULT_FIELD_ADDED.id;
        let can_harm = finding.class() >= ChangeClass::Suspicious
            || finding.security_category.is_some()
            || is_added_field;
        if !can_harm || finding.rule.is_lint() {
            return None;
        }

        let allowed_values = new_catalog.and_then(|catalog| find_narrowed_enum(finding, catalog));
        let affected_groups = self
            .call_groups
            .iter()
            .filter(|(subject, _)| {
                finding.subject == Subject::Server || finding.subject == **subject
            })
            .flat_map(|(_, groups)| groups)
            .filter(|group| self.is_affected(group, finding, allowed_values.as_deref()));

        let mut impacts_by_consumer: BTreeMap<&str, Impact> = BTreeMap::new();
        for group in affected_groups {
            let impact = impacts_by_consumer
                .entry(&group.consumer)
                .or_insert_with(|| Impact {
                    consumer: group.consumer.clone(),
                    ..Impact::default()
                });
            impact.call_count += group.call_count.unwrap_or(0);
            impact.is_declared |= group.is_declared();
        }
        if is_added_field && impacts_by_consumer.is_empty() {
            return None;
        }

        let mut impacts: Vec<_> = impacts_by_consumer.into_values().collect();
        impacts.sort_by_key(|impact| Reverse(impact.call_count));
        Some(impacts)
    }

    fn is_affected(
        &self,
        group: &CallGroup,
        finding: &Finding,
        allowed_values: Option<&[Value]>,
    ) -> bool {
        match finding.rule.category {
            RuleCategory::Request => group.is_affected_by_request_change(finding, allowed_values),
            RuleCategory::Response => self.is_affected_by_response_change(&group.consumer, finding),
            _ => true,
        }
    }

    /// Returns whether a finding about the result affects `consumer`. The log does not record what
    /// a consumer reads, so only its declaration can rule that out.
    fn is_affected_by_response_change(&self, consumer: &str, finding: &Finding) -> bool {
        if finding.rule.is_one_of(&[
            &response::RESULT_FIELD_ADDED,
            &response::CLOSED_RESULT_EXTENDED,
        ]) {
            // Of the two rules, only `CLOSED_RESULT_EXTENDED` is suspicious: the old schema forbade
            // extra fields, so a consumer without a declaration may reject them.
            return match self.declared_consumers.get(consumer) {
                Some(declared) => declared.rejects_extra_fields,
                None => finding.class() == ChangeClass::Suspicious,
            };
        }

        let path = Path::new(&finding.path);
        let read_fields = self.read_fields.get(&(finding.subject.clone(), consumer));
        read_fields.is_none_or(|fields| fields.iter().any(|field| overlaps(field, &path)))
    }
}

/// Returns the values that an argument still allows, if `finding` reports that its enum narrowed.
fn find_narrowed_enum(finding: &Finding, new_catalog: &Catalog) -> Option<Vec<Value>> {
    if finding.rule.id != request::ARGUMENT_ENUM_NARROWED.id {
        return None;
    }
    let (section, name) = finding.subject.entry()?;
    let tool = new_catalog.entries(section).get(name)?;
    list_values_at(get_input_schema(tool), &Path::new(&finding.path))
}

#[cfg(test)]
mod tests;
