//! Compares the effective policies of two versions of a tool, and the rest of their `_meta`.
//!
//! A *policy* holds what JSON Schema cannot express, such as scopes and limits. A project
//! *declares* one in `toolkeel.toml`, and a server can *publish* one in `_meta`. The *effective*
//! policy is the published one, overridden key by key by the declared one. Rule names call a policy
//! key a *fact*.
//!
//! Each difference becomes a *finding*, and a security category flags it for security review. The
//! *gateway* is the proxy that enforces the policy. To *redact* is to hide a result field from
//! callers, and *hints* are MCP annotations such as `readOnlyHint`.

use std::{cmp::Ordering, collections::BTreeSet};

use serde_json::{Map, Value, json};
use toolkeel_schema::escape_pointer;

use super::metadata::compare_other_fields;
use crate::{
    Finding, PolicyKey, SecurityCategory, ToolPolicy,
    message::describe_change,
    rules::{
        Rule,
        tool_policy::{
            DATA_SOURCE_CHANGED, EFFECTS_ESCALATED, EFFECTS_RELAXED, ERROR_ADDED,
            ERROR_MEANING_CHANGED, ERROR_REMOVED, FACT_CHANGED, FACT_RESTATED, LIMIT_LOWERED,
            LIMIT_RAISED, OWNER_CHANGED, REDACTION_ADDED, REDACTION_REMOVED, SCOPE_ADDED,
            SCOPE_REMOVED,
        },
    },
    tool_policy::POLICY_META_KEY,
};

/// How to report the items that are added to or removed from a list.
struct ListRules {
    added_rule: &'static Rule,
    /// The message for an added item, without the item, which follows it.
    added_message: &'static str,
    removed_rule: &'static Rule,
    removed_message: &'static str,
    security_category: SecurityCategory,
}

static SCOPE_RULES: ListRules = ListRules {
    added_rule: &SCOPE_ADDED,
    added_message: "the tool now needs the scope",
    removed_rule: &SCOPE_REMOVED,
    removed_message: "the tool no longer needs the scope",
    security_category: SecurityCategory::Scopes,
};

static REDACTION_RULES: ListRules = ListRules {
    added_rule: &REDACTION_ADDED,
    added_message: "the policy now redacts",
    removed_rule: &REDACTION_REMOVED,
    removed_message: "the policy no longer redacts",
    security_category: SecurityCategory::Redaction,
};

/// Two versions of a tool, with their effective policies.
struct PolicyDiff<'a> {
    old_tool: &'a Value,
    new_tool: &'a Value,
    old: ToolPolicy,
    new: ToolPolicy,
}

/// Reports each key whose effective value changed, or whose source changed.
pub(super) fn compare_policies(
    old_tool: &Value,
    old_declared: Option<&ToolPolicy>,
    new_tool: &Value,
    new_declared: Option<&ToolPolicy>,
) -> Vec<Finding> {
    let diff = PolicyDiff {
        old_tool,
        new_tool,
        old: ToolPolicy::compute_effective(old_tool, old_declared),
        new: ToolPolicy::compute_effective(new_tool, new_declared),
    };

    let mut findings = Vec::new();
    for key in PolicyKey::ALL {
        let old_declared_value = old_declared.and_then(|policy| policy.value(key));
        let new_declared_value = new_declared.and_then(|policy| policy.value(key));
        if diff.old.value(key) != diff.new.value(key) {
            findings.extend(diff.compare_key(key));
        } else if old_declared_value != new_declared_value {
            findings.push(diff.report_source_change(key, new_declared_value.is_some()));
        }
    }
    findings
}

impl PolicyDiff<'_> {
    /// Reports a key whose effective value changed.
    fn compare_key(&self, key: PolicyKey) -> Vec<Finding> {
        let finding = match key {
            PolicyKey::Scopes => return self.compare_lists(key, &SCOPE_RULES),
            PolicyKey::Redact => return self.compare_lists(key, &REDACTION_RULES),
            PolicyKey::Errors => {
                return compare_error_tables(self.old.value(key), self.new.value(key));
            }
            PolicyKey::Effects => self.compare_effects(),
            PolicyKey::MaxRows | PolicyKey::MaxBytes | PolicyKey::Timeout => {
                self.compare_limits(key)
            }
            PolicyKey::DataSources => self
                .report_change(key, &DATA_SOURCE_CHANGED)
                .with_security_category(SecurityCategory::DataSource),
            // `bind` fills in arguments from the caller's attributes, such as its tenant, so it
            // determines on whose behalf a call runs.
            PolicyKey::Bind => self
                .report_change(key, &FACT_CHANGED)
                .with_security_category(SecurityCategory::Identity),
            PolicyKey::Owner => self.report_change(key, &OWNER_CHANGED),
            PolicyKey::Operation
            | PolicyKey::PolicyVersion
            | PolicyKey::IdempotencyArguments
            | PolicyKey::IdempotencyKey => self.report_change(key, &FACT_CHANGED),
        };
        vec![finding]
    }

    /// Builds a finding with the old and the new value of `key`.
    fn report_change(&self, key: PolicyKey, rule: &'static Rule) -> Finding {
        let old = self.old.value(key);
        let new = self.new.value(key);
        let finding = Finding::new(rule, describe_change(&format!("`{key}`"), old, new));
        Finding {
            path: format!("/{key}"),
            ..finding.with_values(old, new)
        }
    }

    /// Reports that an unchanged value moved between the server's policy and `toolkeel.toml`.
    fn report_source_change(&self, key: PolicyKey, is_declared: bool) -> Finding {
        let qualifier = if is_declared { "now" } else { "no longer" };
        Finding {
            message: format!(
                "`{key}` is {qualifier} declared in toolkeel.toml, and its value is unchanged"
            ),
            // The gateway trusts `effects` only if the project declares it.
            security_category: (key == PolicyKey::Effects).then_some(SecurityCategory::Effects),
            ..self.report_change(key, &FACT_RESTATED)
        }
    }

    fn compare_effects(&self) -> Finding {
        let old = self.old.effects_or_hints(self.old_tool);
        let new = self.new.effects_or_hints(self.new_tool);
        // Effects are ordered by risk: read, write, destructive. They are equal if the key was
        // added or removed, and the hints imply the same value.
        let rule = match new.cmp(&old) {
            Ordering::Less => &EFFECTS_RELAXED,
            Ordering::Equal => &FACT_RESTATED,
            Ordering::Greater => &EFFECTS_ESCALATED,
        };

        let mut finding = self.report_change(PolicyKey::Effects, rule);
        if old == new {
            finding.message += ", which matches the tool's hints";
        }
        finding.with_security_category(SecurityCategory::Effects)
    }

    /// Reports a changed limit. An absent limit counts as infinite.
    fn compare_limits(&self, key: PolicyKey) -> Finding {
        let is_raised = match (self.old.limit_value(key), self.new.limit_value(key)) {
            (None, _) => false,
            (Some(_), None) => true,
            (Some(old), Some(new)) => new > old,
        };
        let rule = if is_raised {
            &LIMIT_RAISED
        } else {
            &LIMIT_LOWERED
        };
        self.report_change(key, rule)
            .with_security_category(SecurityCategory::Limit)
    }

    /// Reports each added item of a list, and then each removed one.
    fn compare_lists(&self, key: PolicyKey, rules: &ListRules) -> Vec<Finding> {
        let old_items: BTreeSet<_> = self.old.list_items(key).collect();
        let new_items: BTreeSet<_> = self.new.list_items(key).collect();
        let report_item = |item: &str, rule, message: &str| Finding {
            path: format!("/{key}/{}", escape_pointer(item)),
            security_category: Some(rules.security_category),
            ..Finding::new(rule, format!("{message} `{item}`"))
        };

        let mut findings = Vec::new();
        for item in new_items.difference(&old_items) {
            findings.push(report_item(item, rules.added_rule, rules.added_message));
        }
        for item in old_items.difference(&new_items) {
            findings.push(report_item(item, rules.removed_rule, rules.removed_message));
        }
        findings
    }
}

/// Reports each error code that was added or removed, or whose meaning changed.
fn compare_error_tables(old_table: Option<&Value>, new_table: Option<&Value>) -> Vec<Finding> {
    let tables = old_table
        .into_iter()
        .chain(new_table)
        .filter_map(Value::as_object);
    let codes: BTreeSet<_> = tables.flat_map(Map::keys).collect();

    let mut findings = Vec::new();
    for code in codes {
        let old = old_table.and_then(|table| table.get(code));
        let new = new_table.and_then(|table| table.get(code));
        let rule = match (old, new) {
            _ if old == new => continue,
            (None, _) => &ERROR_ADDED,
            (_, None) => &ERROR_REMOVED,
            _ => &ERROR_MEANING_CHANGED,
        };
        let message = describe_change(&format!("the meaning of error `{code}`"), old, new);
        findings.push(Finding {
            path: format!("/errors/{}", escape_pointer(code)),
            ..Finding::new(rule, message).with_values(old, new)
        });
    }
    findings
}

/// Compares the `_meta` of two tools, except for the published policy keys that
/// [`compare_policies`] covers. A published key that is invalid, or that the project overrides in
/// both versions, has no effect, so it is compared here as metadata.
pub(super) fn compare_tool_meta(
    old_tool: &Value,
    old_declared: Option<&ToolPolicy>,
    new_tool: &Value,
    new_declared: Option<&ToolPolicy>,
) -> Vec<Finding> {
    let is_overridden = |key: &str| {
        let has_key = |policy: &ToolPolicy| policy.as_map().contains_key(key);
        old_declared.is_some_and(has_key) && new_declared.is_some_and(has_key)
    };
    let extract_metadata = |tool: &Value| {
        let mut meta = tool["_meta"].clone();
        if let Value::Object(members) = &mut meta
            && let Some(Value::Object(published)) = members.get_mut(POLICY_META_KEY)
        {
            let valid_policy = ToolPolicy::parse_published(tool);
            published
                .retain(|key, _| !valid_policy.as_map().contains_key(key) || is_overridden(key));
            if published.is_empty() {
                members.shift_remove(POLICY_META_KEY);
            }
        }
        json!({"_meta": meta})
    };
    compare_other_fields(
        &extract_metadata(old_tool),
        &extract_metadata(new_tool),
        "",
        &|_| false,
    )
}
