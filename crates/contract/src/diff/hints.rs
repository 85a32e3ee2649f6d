//! Compares the hints and the task support of two versions of a tool.
//!
//! The *hints* are the MCP annotations that describe side effects, such as `readOnlyHint`. *Task
//! support* says whether a call may or must run as an asynchronous MCP task. A finding's
//! `context_digest` is an input of its id, so it gives each hint and each new value a distinct id.

use serde_json::{Value, json};
use toolkeel_schema::Digest;

use crate::{
    FailureMode, Finding, SecurityCategory,
    rules::effects::{
        HINT_ESCALATED, HINT_RELAXED, TASK_SUPPORT_NARROWED, TASK_SUPPORT_WIDENED,
        TOOL_NOW_READ_ONLY, TOOL_NOW_WRITES,
    },
    tool::{
        DESTRUCTIVE_HINT, Hints, IDEMPOTENT_HINT, OPEN_WORLD_HINT, READ_ONLY_HINT, get_task_support,
    },
};

/// Reports each hint that changed, with the defaults of both tools applied.
pub(super) fn compare_hints(old_tool: &Value, new_tool: &Value) -> Vec<Finding> {
    let old = Hints::from_tool(old_tool);
    let new = Hints::from_tool(new_tool);
    let build_finding = |hint_key: &str, rule, message: &str| Finding {
        context_digest: Some(Digest::from_json(&json!([hint_key, new.to_json()]))),
        ..Finding::new(rule, message)
    };
    let build_security_finding = |hint_key, rule, message| {
        build_finding(hint_key, rule, message).with_security_category(SecurityCategory::Effects)
    };
    let mut findings = Vec::new();

    // A change to `read_only` implies changes to the next two hints, which are not reported again.
    if old.read_only == new.read_only {
        if old.destructive != new.destructive {
            let (rule, message) = if new.destructive {
                (&HINT_ESCALATED, "the tool may now be destructive")
            } else {
                (&HINT_RELAXED, "the tool now claims not to be destructive")
            };
            findings.push(build_security_finding(DESTRUCTIVE_HINT, rule, message));
        }
        if old.idempotent != new.idempotent {
            let (rule, message) = if new.idempotent {
                (&HINT_RELAXED, "the tool now claims to be idempotent")
            } else {
                (&HINT_ESCALATED, "the tool is no longer idempotent")
            };
            findings.push(build_security_finding(IDEMPOTENT_HINT, rule, message));
        }
    } else {
        let (rule, message) = if new.read_only {
            (&TOOL_NOW_READ_ONLY, "the tool now claims to be read-only")
        } else {
            (
                &TOOL_NOW_WRITES,
                "the tool was read-only, and now may write",
            )
        };
        findings.push(build_security_finding(READ_ONLY_HINT, rule, message));
    }

    if old.open_world != new.open_world {
        let (rule, message) = if new.open_world {
            (
                &HINT_ESCALATED,
                "the tool may now access external systems (`openWorldHint`)",
            )
        } else {
            (
                &HINT_RELAXED,
                "the tool now claims not to access external systems (`openWorldHint`)",
            )
        };
        findings.push(build_finding(OPEN_WORLD_HINT, rule, message));
    }
    findings
}

/// Reports a change to `execution.taskSupport`. Only `optional` accepts every existing call.
pub(super) fn compare_task_support(old_tool: &Value, new_tool: &Value) -> Option<Finding> {
    let old = get_task_support(old_tool);
    let new = get_task_support(new_tool);
    if old == new {
        return None;
    }

    let message = format!("task support was {old}, and is now {new}");
    let finding = if new == "optional" {
        Finding::new(&TASK_SUPPORT_WIDENED, message)
    } else {
        Finding {
            failure: Some(FailureMode::Rejected),
            ..Finding::new(&TASK_SUPPORT_NARROWED, message)
        }
    };
    Some(Finding {
        context_digest: Some(Digest::from_json(&new.into())),
        ..finding
    })
}
