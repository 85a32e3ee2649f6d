//! Decides whether the upstream, in its current state, will interpret a call as the lock does.
//!
//! The *upstream* is the server behind the gateway. The *lock* records its approved catalogs, which
//! are called *revisions*. *Drift* is a difference between its *live* catalog and the lock. An
//! *adapter* translates calls between revisions, and an *entry* is the called tool or prompt.
//!
//! A breaking change rejects only the calls that it affects. The same check serves live drift and
//! the breaks that an adapter leaves between two approved revisions.
//!
//! A *finding* is one reported change, and a *suspicious* one needs a review because its effect
//! cannot be decided automatically. A *redaction* is the JSON Pointer of a result field to remove.
//! A *task* is a call whose result is fetched later.

use foldhash::HashMap;
use serde_json::{Value, json};
use toolkeel_contract::guards::declares_field;
use toolkeel_protocol::CallParams;
use toolkeel_schema::{
    AppliedDefault, ArgumentUsage, LenientValidator, is_same_value, translate::Path,
    unescape_pointer,
};

use crate::{
    call_error::{CallError, ErrorCode},
    drift_status::{DriftStatus, ToolDrift},
    entry::{CompiledEntry, build_input_validator},
};

/// The context in which one call is checked against a [`DriftStatus`].
#[derive(Clone, Copy)]
pub struct DriftCheck<'a> {
    /// The entry for which the call is currently written.
    pub entry: &'a CompiledEntry,
    /// Whether the call runs as a task.
    pub is_task: bool,
    /// Whether the change is between two approved revisions, and not live drift.
    pub is_approved_change: bool,
    /// Whether an omitted argument must keep the default of the caller's revision. After a
    /// rollback, it takes the upstream's default.
    pub keeps_defaults: bool,
}

impl DriftCheck<'_> {
    /// Rejects the call in `params` if `status` affects it, and otherwise returns the change.
    ///
    /// `locked_validator` has the schema that the call matches. For a read-only tool, this may
    /// write a locked default into `params`.
    pub fn check_call<'status>(
        &self,
        status: &'status DriftStatus,
        locked_validator: &LenientValidator,
        params: &mut CallParams,
    ) -> Result<&'status ToolDrift, CallError> {
        let drift = self.check_entry_callable(status)?;
        let contract = &self.entry.contract;
        if drift.flags.is_suspicious
            && !self.is_approved_change
            && contract.rejects_suspicious_drift
        {
            let noun = self.entry.section.noun();
            return Err(self.build_drift_error(&format!(
                "This {noun} has changed in a way that an operator must review."
            )));
        }
        if drift
            .must_be_task
            .is_some_and(|must_be_task| must_be_task != self.is_task)
        {
            return Err(self.build_drift_error(
                "The server no longer runs this tool in the way that the call asks for.",
            ));
        }
        if self.may_have_moved_redacted_field(drift) {
            return Err(self.build_drift_error("A field that must be redacted may have moved."));
        }

        if drift.breaks_calls {
            let live_validator = drift.live_input_validator.get_or_init(|| {
                build_input_validator(self.entry.section, &drift.live_definition, &contract.filter)
            });
            let (sent_usage, _) = locked_validator.collect_usage(params.arguments());
            if self.keeps_defaults {
                self.apply_locked_defaults(drift, locked_validator, live_validator, params)?;
            }
            self.check_arguments_unaffected(
                drift,
                live_validator,
                &sent_usage,
                params.arguments(),
            )?;
        }
        Ok(drift)
    }

    /// Builds a `CONTRACT_DRIFT` error from the sentence `reason` and the next step to take.
    pub fn build_drift_error(&self, reason: &str) -> CallError {
        let contract = &self.entry.contract;
        let help = if self.is_approved_change {
            format!(
                "The call matches a different revision from the one that the server runs: list \
                 the tools again. \
                 If the list is unchanged, have the user move this caller's pin, or add an \
                 adapter with {}",
                contract.format_command("adapt")
            )
        } else {
            format!(
                "Have the user review the change with {}",
                contract.format_command("approve")
            )
        };
        ErrorCode::ContractDrift.with_message(format!("{reason} The call was not sent. {help}."))
    }

    /// Rejects each status under which no call is allowed.
    fn check_entry_callable<'status>(
        &self,
        status: &'status DriftStatus,
    ) -> Result<&'status ToolDrift, CallError> {
        let noun = self.entry.section.noun();
        let contract = &self.entry.contract;
        match status {
            DriftStatus::Changed(drift) => Ok(drift),
            DriftStatus::Removed => {
                Err(self.build_drift_error(&format!("The server no longer has this {noun}.")))
            }
            DriftStatus::Broken => Err(self.build_drift_error(&format!(
                "This {noun} has changed in a way that breaks every call."
            ))),
            DriftStatus::PossiblyExcluded => Err(ErrorCode::Forbidden.with_message(format!(
                "In toolkeel.toml, an entry of `exclude_tools` matches no tool and may refer to \
                 this one, so this tool is rejected. Have the user run {}.",
                contract.format_command("check")
            ))),
            DriftStatus::Quarantined => Err(ErrorCode::ToolQuarantined.with_message(format!(
                "This {noun} has changed in a way that may be unsafe. Do not call it until the \
                 user has reviewed it with {}.",
                contract.format_command("approve")
            ))),
        }
    }

    /// Whether the upstream may return a redacted field under a name that no pointer covers.
    fn may_have_moved_redacted_field(&self, drift: &ToolDrift) -> bool {
        let redactions = &self.entry.policy.redactions;
        // Without an output schema, nothing shows under which name the upstream returns a field.
        let is_declared = |pointer: &String| {
            declares_field(
                &self.entry.definition()["outputSchema"],
                &Path::new(pointer),
            )
        };
        if drift.live_definition["outputSchema"].is_null() && redactions.iter().any(is_declared) {
            return true;
        }
        // A removed field may have been renamed or moved. Its name is compared with every segment,
        // because moving a parent also moves the redacted field.
        drift.removed_result_fields.iter().any(|removed_path| {
            let field_name = removed_path.rsplit('/').next();
            let mut segments = redactions.iter().flat_map(|pointer| pointer.split('/'));
            segments.any(|segment| field_name == Some(segment))
        })
    }

    /// Writes into `params` each locked default that the call relies on and that has changed.
    ///
    /// It evaluates the call against both schemas, because a finding names only one use of a shared
    /// definition.
    fn apply_locked_defaults(
        &self,
        drift: &ToolDrift,
        locked_validator: &LenientValidator,
        live_validator: &LenientValidator,
        params: &mut CallParams,
    ) -> Result<(), CallError> {
        let mut arguments = params.arguments().clone();
        let locked_defaults = locked_validator.list_applied_defaults(&arguments);
        let live_defaults = live_validator.list_applied_defaults(&arguments);
        let live_values: HashMap<_, _> = live_defaults
            .iter()
            .map(|live| (&live.pointer, live.default))
            .collect();

        for locked in &locked_defaults {
            let live_value = live_values.get(&locked.pointer);
            // An unequal live default counts only if the diff has reported a changed default. A
            // missing one counts only if the diff has reported it for this path.
            let has_changed = match live_value {
                Some(live_value) => {
                    !drift.changed_defaults.is_empty() && !is_same_value(locked.default, live_value)
                }
                None => drift.changed_defaults.contains(&locked.path),
            };
            if !has_changed {
                continue;
            }

            // The upstream would ignore a renamed argument, and a volatile default, which varies by
            // day, machine or process, has no locked value (it is `null` here).
            let can_apply =
                self.entry.is_read_only && live_value.is_some() && !locked.default.is_null();
            if !can_apply {
                let name = locked.path.trim_prefix('/');
                return Err(self.build_drift_error(&format!(
                    "The default of `{name}` has changed, and this call relies on it."
                )));
            }
            insert_default_with_ancestors(&mut arguments, &locked.pointer, &locked_defaults);
            *params.arguments_mut() = arguments.clone();
        }
        Ok(())
    }

    /// Rejects `arguments` if the live schema rejects them or ignores a path in `sent_usage`.
    fn check_arguments_unaffected(
        &self,
        drift: &ToolDrift,
        live_validator: &LenientValidator,
        sent_usage: &ArgumentUsage,
        arguments: &Value,
    ) -> Result<(), CallError> {
        let (live_usage, unknown_property) = live_validator.collect_usage(arguments);
        let removed_path = sent_usage.used.iter().find(|path| {
            // In a usage path, `*` stands for array items or undeclared keys.
            let is_undeclared = !live_usage.used.contains(*path) && !path.contains('*');
            is_undeclared || drift.removed_arguments.contains(path)
        });
        let rejected_path = live_validator
            .validate(arguments)
            .err()
            .map(|violation| violation.path);

        // The message may quote only paths that the lock has.
        let quotable_path = rejected_path
            .as_ref()
            .filter(|path| sent_usage.used.contains(*path));
        if let Some(path) = removed_path.or(quotable_path) {
            let name = path.trim_prefix('/');
            let message = if removed_path.is_some() {
                format!("The server no longer has the argument `{name}`.")
            } else {
                format!("The server no longer accepts this value of `{name}`.")
            };
            return Err(self.build_drift_error(&message));
        }
        if unknown_property.is_some() || rejected_path.is_some() {
            return Err(self.build_drift_error("The server no longer accepts these arguments."));
        }
        Ok(())
    }
}

/// Inserts the default at `target_pointer`, and the defaults of the objects that enclose it.
fn insert_default_with_ancestors(
    arguments: &mut Value,
    target_pointer: &str,
    defaults: &[AppliedDefault<'_>],
) {
    let target_prefix = format!("{target_pointer}/");
    for AppliedDefault {
        pointer, default, ..
    } in defaults
    {
        if !target_prefix.starts_with(&format!("{pointer}/")) {
            continue;
        }
        let (parent_pointer, name) = pointer.rsplit_once('/').unwrap_or_default();
        if let Some(Value::Object(members)) = arguments.pointer_mut(parent_pointer) {
            members
                .entry(unescape_pointer(name))
                .or_insert_with(|| json!(default));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::{
        build_tool, compile_tool, compute_drift_status, get_error_code, remove_member,
    };

    /// Checks a call against the `live` tool, and returns the arguments that would be sent.
    fn check_arguments(
        policy: &Value,
        live: &Value,
        arguments: &Value,
    ) -> Result<Value, CallError> {
        let entry = compile_tool(policy);
        let check = DriftCheck {
            entry: &entry,
            is_task: false,
            is_approved_change: false,
            keeps_defaults: true,
        };
        let mut params = CallParams::new("search", arguments.clone());
        check.check_call(
            &compute_drift_status(live, false),
            entry.input_validator(),
            &mut params,
        )?;
        Ok(params.arguments().clone())
    }

    fn build_tool_with_changed_default() -> Value {
        let mut tool = build_tool();
        tool["inputSchema"]["properties"]["max_depth"]["default"] = json!(9);
        tool
    }

    #[test]
    fn removed_argument_rejects_only_calls_that_use_it() {
        let live = remove_member(build_tool(), "/inputSchema/properties", "query");
        assert!(check_arguments(&json!({}), &live, &json!({"max_depth": 1})).is_ok());
        let result = check_arguments(&json!({}), &live, &json!({"query": "tea"}));
        assert_eq!(get_error_code(result), Some(ErrorCode::ContractDrift));
    }

    #[test]
    fn changed_default_of_a_read_is_replaced_by_the_locked_default() {
        let sent = check_arguments(&json!({}), &build_tool_with_changed_default(), &json!({}));
        // The locked default in `build_tool` is 2, and the live one is 9.
        assert_eq!(sent.unwrap(), json!({"max_depth": 2}));
    }

    #[test]
    fn changed_default_of_a_write_rejects_the_call() {
        let result = check_arguments(
            &json!({"effects": "write"}),
            &build_tool_with_changed_default(),
            &json!({}),
        );
        assert_eq!(get_error_code(result), Some(ErrorCode::ContractDrift));
    }

    #[test]
    fn removed_redacted_field_rejects_the_call() {
        let live = remove_member(build_tool(), "/outputSchema/properties", "email");
        assert!(check_arguments(&json!({}), &live, &json!({})).is_ok());
        let result = check_arguments(&json!({"redact": ["/email"]}), &live, &json!({}));
        assert_eq!(get_error_code(result), Some(ErrorCode::ContractDrift));
    }
}
