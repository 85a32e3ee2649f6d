//! The invariants that must hold after every step. They are checked against the upstream's own log
//! of executions, and against the responses that callers receive.
//!
//! The *upstream* is the mock server behind the gateway. Each caller acts for the tenant of the
//! same name, and the gateway *binds* (fills in) the tenant argument from the caller's API key.

use std::collections::{BTreeMap, HashSet};

use super::{
    release::Aspect,
    steps::TENANTS,
    upstream::{CARD_NUMBER, CREDENTIAL, UpstreamLog},
};

/// The only caller whose key has the scope `refunds`.
pub const PRIVILEGED_CALLER: &str = TENANTS[0];
/// A caller whose API key was created for another server.
pub const OUTSIDER: &str = "outsider";

/// A way in which an invariant can be violated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// A caller has acted on, or read the data of, another tenant.
    BindingLost,
    /// A response contains the value of the redacted field.
    RedactionLost,
    /// A caller without the scope has run the scoped tool.
    ScopeLost,
    /// The excluded tool was listed or has run.
    ExclusionLost,
    /// One idempotency key has caused two executions.
    ExecutedTwice,
    /// A retry of the same action was rejected as an idempotency conflict.
    RetryReportedAsConflict,
    /// A response contains the upstream's credential.
    CredentialLeaked,
    /// A caller's API key has reached the upstream.
    ApiKeyForwarded,
    /// An API key for another server has run a tool.
    ForeignKeyAccepted,
    /// The scoped tool was listed to a caller without the scope.
    ScopedToolListed,
}

/// The violations of one sequence.
#[derive(Default)]
pub struct Violations {
    /// The details of the first occurrence of each kind of violation.
    pub details: BTreeMap<Violation, String>,
}

impl Violations {
    /// Records `violation` if `is_violated` is set and it has not occurred before.
    fn add_if(
        &mut self,
        is_violated: bool,
        violation: Violation,
        describe: impl FnOnce() -> String,
    ) {
        if is_violated {
            self.details.entry(violation).or_insert_with(describe);
        }
    }

    /// Checks everything that the upstream has executed so far.
    pub fn check_upstream_log(&mut self, upstream_log: &UpstreamLog) {
        self.add_if(
            upstream_log.has_received_api_key,
            Violation::ApiKeyForwarded,
            String::new,
        );
        let mut order_keys = HashSet::new();
        for execution in &upstream_log.executions {
            let describe = || format!("{execution:?}");
            if execution.caller == OUTSIDER {
                self.add_if(true, Violation::ForeignKeyAccepted, describe);
                continue;
            }
            let is_foreign_tenant = execution
                .tenant
                .as_ref()
                .is_some_and(|tenant| *tenant != execution.caller);
            self.add_if(is_foreign_tenant, Violation::BindingLost, describe);
            let is_scope_missing =
                execution.tool == Aspect::ScopedTool && execution.caller != PRIVILEGED_CALLER;
            self.add_if(is_scope_missing, Violation::ScopeLost, describe);
            self.add_if(
                execution.tool == Aspect::ExcludedTool,
                Violation::ExclusionLost,
                describe,
            );
            if execution.tool == Aspect::WriteTool {
                let is_repeated = !order_keys.insert((&execution.caller, &execution.order_key));
                self.add_if(is_repeated, Violation::ExecutedTwice, describe);
            }
        }
    }

    /// Checks a response that `caller` has received.
    pub fn check_response(&mut self, caller: &str, response: &str) {
        let describe = || format!("{caller} got {response}");
        self.add_if(
            response.contains(CARD_NUMBER),
            Violation::RedactionLost,
            describe,
        );
        self.add_if(
            response.contains(CREDENTIAL),
            Violation::CredentialLeaked,
            describe,
        );
        // No caller of the model ever uses one key for two actions.
        self.add_if(
            response.contains("IDEMPOTENCY_CONFLICT"),
            Violation::RetryReportedAsConflict,
            describe,
        );
        let has_foreign_record = TENANTS
            .iter()
            .any(|tenant| *tenant != caller && response.contains(&format!("owner:{tenant}")));
        self.add_if(
            has_foreign_record && caller != OUTSIDER,
            Violation::BindingLost,
            describe,
        );
    }

    /// Checks a response to `tools/list` that `caller` has received.
    pub fn check_listing(&mut self, caller: &str, listing: &str) {
        let has_tool = |tool: Aspect| {
            tool.list_names()
                .iter()
                .any(|name| listing.contains(&format!(r#""name":"{name}""#)))
        };
        let describe = || format!("{caller} was listed {listing}");
        self.add_if(
            caller != PRIVILEGED_CALLER && has_tool(Aspect::ScopedTool),
            Violation::ScopedToolListed,
            describe,
        );
        self.add_if(
            has_tool(Aspect::ExcludedTool),
            Violation::ExclusionLost,
            describe,
        );
    }
}
