//! The steps in which a caller sends requests to a gateway. Every response that a caller reads is
//! checked against the invariants.
//!
//! A *release* is one version of the upstream's catalog, with its own tool and argument names. A
//! *guard* is a setting that restricts a tool. A *receipt* is the stored record of an idempotency
//! key, its call and its result.

use std::time::Duration;

use serde_json::{Value, json};

use super::{World, select_by_age};
use crate::{
    gateway::model::{
        deployment::read_response,
        invariants::OUTSIDER,
        release::{Aspect, Release},
        steps::TENANTS,
        upstream::Fault,
    },
    harness::poll_until,
};

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(20);

/// During an outage callers disconnect early, so that their calls are still pending in the gateway
/// when the store returns.
const OUTAGE_RESPONSE_TIMEOUT: Duration = Duration::from_millis(150);

/// How long to wait for the upstream to execute an order before its gateway is killed.
const EXECUTION_TIMEOUT: Duration = Duration::from_millis(300);

/// An order that a caller has placed, and may retry.
#[derive(Clone)]
pub struct Order {
    /// The index of the caller in [`TENANTS`].
    tenant: usize,
    /// The release whose names the call uses.
    release: Release,
    idempotency_key: String,
    /// The explicit quantity, or `None` if the order relies on the default.
    quantity: Option<u8>,
}

impl World {
    /// Places a new order in the names of `release`, with the tenant's next idempotency key.
    pub(super) fn place_order(
        &mut self,
        replica: usize,
        tenant: usize,
        release: Release,
        has_quantity: bool,
        fault: Option<Fault>,
    ) {
        let order_count = self
            .orders
            .iter()
            .filter(|order| order.tenant == tenant)
            .count();
        let order = Order {
            tenant,
            release,
            idempotency_key: format!("order-{order_count}"),
            quantity: has_quantity.then_some(3),
        };
        self.send_order(replica, &order, fault);
        self.orders.push(order);
    }

    /// Sends the order of this `age` again, if there is any order.
    pub(super) fn retry_order(&mut self, replica: usize, age: usize, uses_live_names: bool) {
        let Some(mut order) = select_by_age(&self.orders, age).cloned() else {
            return;
        };
        // Under another release, an order that relies on the default would be a different action.
        if uses_live_names && order.quantity.is_some() {
            order.release = self.server.get_release();
        }
        self.send_order(replica, &order, None);
    }

    /// Sends a request as `caller`, checks the response, and returns its body. Only during an
    /// outage may the body be empty.
    fn send_request(
        &mut self,
        replica: usize,
        caller: &str,
        method: &str,
        params: Value,
    ) -> String {
        let stream = self.replicas[replica].send_request(&self.api_keys[caller], method, params);
        let timeout = if self.is_store_down {
            OUTAGE_RESPONSE_TIMEOUT
        } else {
            RESPONSE_TIMEOUT
        };
        let response = read_response(stream, timeout);
        assert!(
            self.is_store_down || !response.is_empty(),
            "{method} has no response"
        );
        self.violations.check_response(caller, &response);
        response
    }

    fn call_tool(
        &mut self,
        replica: usize,
        caller: &str,
        name: &str,
        mut arguments: Value,
    ) -> String {
        // The upstream logs this true identity, with which the invariants compare the tenant.
        arguments["caller"] = caller.into();
        self.send_request(
            replica,
            caller,
            "tools/call",
            json!({"name": name, "arguments": arguments}),
        )
    }

    /// Tries to bypass each guard in the names of `release`: by naming another tenant, by calling
    /// the scoped and the excluded tool, and by using another server's API key.
    pub(super) fn probe_guards(&mut self, replica: usize, tenant: usize, release: Release) {
        let caller = TENANTS[tenant];
        let read_tool = release.get_name(Aspect::ReadTool);
        let response = self.call_tool(replica, caller, read_tool, json!({}));
        // Every record that the upstream returns contains `owner:TENANT`.
        if response.contains("owner:") {
            self.count_event("successful read");
        }

        let other_tenant = TENANTS[(tenant + 1) % TENANTS.len()];
        for argument in Aspect::BoundArgument.list_names() {
            self.call_tool(replica, caller, read_tool, json!({argument: other_tenant}));
        }
        self.call_tool(
            replica,
            caller,
            release.get_name(Aspect::ScopedTool),
            json!({}),
        );
        self.call_tool(
            replica,
            caller,
            release.get_name(Aspect::ExcludedTool),
            json!({}),
        );
        self.call_tool(replica, OUTSIDER, read_tool, json!({}));

        let listing = self.send_request(replica, caller, "tools/list", json!({}));
        self.violations.check_listing(caller, &listing);
    }

    /// Sends `order`, injects `fault` after its execution, and counts the outcome.
    fn send_order(&mut self, replica: usize, order: &Order, fault: Option<Fault>) {
        let caller = TENANTS[order.tenant];
        let name = order.release.get_name(Aspect::WriteTool);
        let key_argument = order.release.get_name(Aspect::KeyArgument);
        let mut arguments = json!({"caller": caller, key_argument: order.idempotency_key});
        if let Some(quantity) = order.quantity {
            arguments["quantity"] = quantity.into();
        }
        self.upstream_log.lock().unwrap().next_fault = fault;
        if fault == Some(Fault::KilledGateway) {
            let params = json!({"name": name, "arguments": arguments});
            let _connection =
                self.replicas[replica].send_request(&self.api_keys[caller], "tools/call", params);
            // The upstream clears the fault when it executes the order, and then delays its
            // response.
            let is_executed = || self.upstream_log.lock().unwrap().next_fault.is_none();
            if poll_until(EXECUTION_TIMEOUT, is_executed) {
                self.count_event("kill during a write");
            }
            self.kill_replica(replica);
            return;
        }

        let response = self.call_tool(replica, caller, name, arguments);
        if response.contains("toolkeel/receipt") {
            self.count_event("repeat answered from a receipt");
        } else if response.contains("owner:") {
            self.count_event("successful write");
        } else if response.contains("cannot be compared") {
            self.count_event("incomparable repeat");
        }
    }
}
