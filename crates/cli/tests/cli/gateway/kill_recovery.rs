//! A stress test of idempotency. Concurrent workers place each order several times, under the old
//! and the new name of an argument, while the gateway and the upstream are killed and restarted.
//!
//! The *upstream* is a billing server that stores its orders in `old.db`. Each order's customer
//! name is its idempotency key, so a second execution appears there as a duplicate name.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{Read, Write},
    net::TcpStream,
    sync::{
        Mutex,
        atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, sleep},
    time::Duration,
};

use serde_json::{Value, json};
use toolkeel_contract::ProtocolGeneration::Modern;

use crate::harness::{
    MODERN_VERSION, Postgres, Project, build_request, collect_strings, format_bearer_header,
    format_http_request, get_string, wait_until,
};

const ORDER_COUNT: usize = 1_000;
/// The number of consecutive attempts that place the same order.
const ATTEMPTS_PER_ORDER: usize = 3;
const WORKER_COUNT: usize = 24;
/// The number of kills, which alternate between the gateway and the upstream.
const KILL_COUNT: usize = 6;
const RETRY_DELAY: Duration = Duration::from_millis(20);

/// The final response that one attempt has received.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum AttemptOutcome {
    /// The order succeeded. The upstream generates a new `request_id` for each execution.
    Placed { request_id: String },
    /// The gateway reported `OUTCOME_UNKNOWN`.
    Unknown,
}

/// The state that the workers share.
struct Workload {
    api_key: String,
    /// The port of the gateway that is killed. It changes at each restart.
    gateway_port: AtomicU16,
    /// The port of a second gateway, which is never killed and gets one attempt of each order.
    replica_port: Option<u16>,
    next_attempt: AtomicUsize,
    /// The distinct outcomes of each order, by its idempotency key.
    outcomes: Mutex<BTreeMap<String, BTreeSet<AttemptOutcome>>>,
}

impl Workload {
    /// Runs attempts until none is left.
    fn run_worker(&self) {
        while let attempt = self.next_attempt.fetch_add(1, SeqCst)
            && attempt < ORDER_COUNT * ATTEMPTS_PER_ORDER
        {
            let order_key = format!("order-{}", attempt / ATTEMPTS_PER_ORDER);
            let outcome = self.place_order(attempt, &order_key);
            self.outcomes
                .lock()
                .unwrap()
                .entry(order_key)
                .or_default()
                .insert(outcome);
        }
    }

    /// Sends the order, and retries it until the response is final.
    fn place_order(&self, attempt: usize, order_key: &str) -> AttemptOutcome {
        let customer_argument = ["customer", "customer_name"][attempt % 2];
        let params = json!({
            "name": "place_order",
            "arguments": {customer_argument: order_key, "amount": 5},
            "_meta": {"toolkeel/idempotencyKey": order_key},
        });

        loop {
            let port = match self.replica_port {
                Some(replica_port) if attempt % ATTEMPTS_PER_ORDER == 1 => replica_port,
                _ => self.gateway_port.load(SeqCst),
            };
            if let Some(result) = try_send_order(port, &self.api_key, params.clone()) {
                match result["_meta"]["toolkeel/error"]["code"].as_str() {
                    None => {
                        let request_id =
                            get_string(&result["structuredContent"]["request_id"]).to_owned();
                        return AttemptOutcome::Placed { request_id };
                    }
                    Some("OUTCOME_UNKNOWN") => return AttemptOutcome::Unknown,
                    // Both are transient. The idempotency key must make the retry safe.
                    Some("UPSTREAM_UNAVAILABLE" | "IN_PROGRESS") => {}
                    Some(_) => panic!("unexpected error: {result}"),
                }
            }
            sleep(RETRY_DELAY);
        }
    }
}

/// Calls `place_order`, and returns its result. Returns `None` if the gateway is not running, or is
/// killed before it has responded.
fn try_send_order(port: u16, api_key: &str, params: Value) -> Option<Value> {
    let headers = [
        format_bearer_header(api_key),
        format!("mcp-protocol-version: {MODERN_VERSION}"),
        "mcp-method: tools/call".to_owned(),
        "mcp-name: place_order".to_owned(),
    ];
    let body = build_request(Modern, 1, "tools/call", params).to_string();
    let request = format_http_request("POST", "/mcp/s", &headers, &body);

    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream.write_all(request.as_bytes()).ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;

    let last_line = response.trim().lines().last()?;
    let message: Value = serde_json::from_str(last_line.trim_prefix("data: ")).ok()?;
    message.get("result").cloned()
}

/// Runs the workload through the kills. With `postgres`, two gateways share that store; without it,
/// one gateway uses SQLite.
fn run_orders_through_kills(postgres: Option<&Postgres>) {
    let (mut project, old_upstream) = Project::with_http_billing("");
    if let Some(postgres) = postgres {
        project.set_env("TOOLKEEL_STORE", postgres.url());
    }
    // The upstream is replaced by a release that renames `customer` to `customer_name`. `adapt`
    // approves it, and makes the gateway translate the old name.
    let upstream_port = old_upstream.port;
    drop(old_upstream);
    let start_upstream = || project.start_billing_server("old.db", upstream_port, &["renamed"]);
    let mut upstream = Some(start_upstream());
    project.run_cli("adapt s --yes", 0);

    let api_key = project.create_key("shop");
    let mut gateway = project.start_gateway("");
    let replica = postgres.map(|_| project.start_gateway(""));
    let workload = Workload {
        api_key,
        gateway_port: AtomicU16::new(gateway.port),
        replica_port: replica.as_ref().map(|replica| replica.port),
        next_attempt: AtomicUsize::new(0),
        outcomes: Mutex::default(),
    };

    thread::scope(|scope| {
        for _ in 0..WORKER_COUNT {
            scope.spawn(|| workload.run_worker());
        }
        for kill_index in 0..KILL_COUNT {
            // The kills are spread over the attempts, each at a random offset.
            let kill_attempt = 200 + kill_index * 450 + fastrand::usize(..300);
            wait_until("the workers reach the next kill", || {
                workload.next_attempt.load(SeqCst) >= kill_attempt
            });
            if kill_index.is_multiple_of(2) {
                gateway.process.child.kill().unwrap();
                gateway = project.start_gateway("");
                workload.gateway_port.store(gateway.port, SeqCst);
            } else {
                drop(upstream.take());
                upstream = Some(start_upstream());
            }
        }
    });

    assert_each_order_ran_at_most_once(&project, &workload.outcomes.into_inner().unwrap());
}

/// Asserts that no order is stored twice, and that each order either gave all its attempts the same
/// result or is listed as unknown.
fn assert_each_order_ran_at_most_once(
    project: &Project,
    outcomes: &BTreeMap<String, BTreeSet<AttemptOutcome>>,
) {
    let stored_orders = project.list_orders("old.db");
    assert!(
        stored_orders.is_sorted_by(|left, right| left < right),
        "an order has run twice"
    );

    let unknown_keys = collect_strings(
        &project.run_cli_json("receipts list --unknown", 0)["receipts"],
        "key",
    );
    assert_eq!(outcomes.len(), ORDER_COUNT);
    for (order_key, order_outcomes) in outcomes {
        let has_one_result = order_outcomes.len() == 1
            && !order_outcomes.contains(&AttemptOutcome::Unknown)
            && stored_orders.binary_search(order_key).is_ok();
        // Exactly one of the two conditions must hold.
        assert_ne!(
            has_one_result,
            unknown_keys.contains(order_key),
            "{order_key}: {order_outcomes:?}"
        );
    }

    // Some kill must have interrupted a call, or the test has shown nothing.
    let unknown_count = unknown_keys.len();
    assert!(
        (1..ORDER_COUNT / 5).contains(&unknown_count),
        "{unknown_count} outcomes are unknown"
    );
}

#[test]
fn idempotent_calls_run_at_most_once_across_kills_on_sqlite() {
    run_orders_through_kills(None);
}

#[test]
fn idempotent_calls_run_at_most_once_across_kills_and_replicas_on_postgres() {
    run_orders_through_kills(Some(&Postgres::new()));
}
