//! Tests of automatic rollouts under continuous traffic, between two billing servers that each have
//! their own database: `old.db` for the current server, and `new.db` for the candidate.
//!
//! A *rollout* moves traffic in stages from the current server to a *candidate*, its next release.
//! A *gate* is a condition that a stage must meet. In the `shadow` stage, the candidate receives
//! only copies of reads. In the next stage it serves the *cohort*, the named clients (*consumers*)
//! that `--consumer` selects. The last argument of `start_billing_server` selects the server's
//! deviations.

use std::{
    collections::BTreeSet,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread::{self, sleep},
    time::Duration,
};

use serde_json::json;

use crate::harness::{CallResponse, Project, collect_strings, get_array, get_string, wait_until};

/// Short stages. The high latency limit keeps a busy machine from failing the latency gate.
const FAST_ROLLOUT_CONFIG: &str = "rollout = { soak = '1s', min_calls = 20, max.p95 = 1000 }\n";

const CALL_INTERVAL: Duration = Duration::from_millis(20);

/// What the consumers have observed during [`run_with_traffic`].
#[derive(Default)]
struct TrafficReport {
    /// The consumers for which at least one call has failed.
    failed_consumers: BTreeSet<String>,
    /// The customer name of each order that has succeeded, sorted.
    placed_orders: Vec<String>,
}

/// Sets its flag on drop, so that the consumers also stop when the scenario panics.
struct StopGuard<'a>(&'a AtomicBool);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Starts a gateway, and runs `scenario` while each of `consumers` continuously reads the revenue
/// and places orders. The customer name of an order starts with its consumer's name.
fn run_with_traffic(
    project: &Project,
    consumers: &[&str],
    scenario: impl FnOnce(),
) -> TrafficReport {
    let api_keys: Vec<_> = consumers
        .iter()
        .map(|consumer| project.create_key(consumer))
        .collect();
    let gateway = project.start_gateway("");
    let is_stopped = AtomicBool::new(false);
    let report = Mutex::new(TrafficReport::default());

    let send_calls = |consumer: &str, api_key: &str| {
        let has_succeeded =
            |response: CallResponse| response.result()["structuredContent"].is_object();
        for index in (0..).take_while(|_| !is_stopped.load(SeqCst)) {
            let customer = format!("{consumer}-{index}");
            // A billing server that was started with the switch `refusing` rejects the amount 13.
            let order = json!({"customer": customer, "amount": 12 + index % 2});
            let has_read = has_succeeded(gateway.call_tool(api_key, "revenue", json!({})));
            let has_ordered = has_succeeded(gateway.call_tool(api_key, "place_order", order));

            if has_ordered {
                report.lock().unwrap().placed_orders.push(customer);
            }
            if !has_read || !has_ordered {
                report
                    .lock()
                    .unwrap()
                    .failed_consumers
                    .insert(consumer.to_owned());
            }
            sleep(CALL_INTERVAL);
        }
    };
    thread::scope(|scope| {
        let _stop_guard = StopGuard(&is_stopped);
        for (consumer, api_key) in consumers.iter().zip(&api_keys) {
            scope.spawn(|| send_calls(consumer, api_key));
        }
        scenario();
    });

    let mut report = report.into_inner().unwrap();
    report.placed_orders.sort();
    report
}

/// Counts the orders of `consumer` in `database`.
fn count_orders(project: &Project, database: &str, consumer: &str) -> usize {
    project
        .list_orders(database)
        .iter()
        .filter(|customer| customer.starts_with(consumer))
        .count()
}

#[test]
fn healthy_candidate_with_a_renamed_argument_is_promoted_without_a_failed_call() {
    let (project, _current_server) = Project::with_http_billing(FAST_ROLLOUT_CONFIG);
    let candidate = project.start_billing_server("new.db", 0, &["renamed"]);
    let url = candidate.url("/mcp");
    let start_command =
        format!("rollout start s --candidate {url} --consumer a --percent 50 --auto-promote");
    project
        .run_cli(&start_command, 2)
        .assert_output_contains(&["not approved", "adapt"]);
    project.run_cli(&format!("adapt s --yes --from {url}"), 0);

    let consumers = ["a", "b", "c", "d"];
    let traffic = run_with_traffic(&project, &consumers, || {
        project.run_cli(&start_command, 0);
        project
            .run_cli(&start_command, 2)
            .assert_output_contains(&["has not ended"]);

        let rollout = project.wait_for_rollout_end("promoted");
        assert_eq!(
            collect_strings(&rollout["events"], "stage"),
            ["shadow", "consumers", "50%", "everyone"]
        );
        assert_ne!(
            rollout["current"]["contract"],
            rollout["candidate"]["contract"]
        );
        wait_until("every consumer has reached the candidate", || {
            consumers
                .iter()
                .all(|consumer| count_orders(&project, "new.db", consumer) > 0)
        });
    });

    // Each order that succeeded is stored exactly once, and no other order is stored.
    assert_eq!(traffic.failed_consumers, BTreeSet::new());
    let mut stored_orders = [project.list_orders("old.db"), project.list_orders("new.db")].concat();
    stored_orders.sort();
    assert_eq!(stored_orders, traffic.placed_orders);
}

#[test]
fn failing_candidate_is_rolled_back_affects_only_its_cohort_and_has_its_writes_listed() {
    let (project, _current_server) = Project::with_http_billing(FAST_ROLLOUT_CONFIG);
    let candidate = project.start_billing_server("new.db", 0, &["refusing"]);
    let url = candidate.url("/mcp");

    let traffic = run_with_traffic(&project, &["canary", "b", "c", "d"], || {
        project.run_cli(
            &format!("rollout start s --candidate {url} --consumer canary --auto-promote"),
            0,
        );
        let rollout = project.wait_for_rollout_end("rolled-back");
        assert_eq!(rollout["stage"], "consumers", "{rollout:#}");
        assert!(
            get_string(&rollout["events"][1]["reason"]).contains("errors"),
            "{rollout:#}"
        );

        let order_count = count_orders(&project, "old.db", "canary");
        wait_until("the cohort is back on the current server", || {
            count_orders(&project, "old.db", "canary") > order_count
        });
    });
    assert_eq!(Vec::from_iter(traffic.failed_consumers), ["canary"]);

    // The `ledger` lists every write that the candidate has received.
    let ledger = project.get_rollout_status()["ledger"].take();
    let candidate_orders = project.list_orders("new.db");
    assert!(!candidate_orders.is_empty());
    for customer in &candidate_orders {
        let is_listed = get_array(&ledger)
            .iter()
            .any(|write| write["arguments"]["customer"] == *customer);
        assert!(is_listed, "{customer} is not in {ledger}");
    }
    project
        .run_cli("rollout rollback s", 0)
        .assert_output_contains(&["cannot undo", &candidate_orders[0]]);
}

#[test]
fn candidate_that_returns_different_values_is_rolled_back_in_the_shadow_stage() {
    let (project, _current_server) = Project::with_http_billing(FAST_ROLLOUT_CONFIG);
    // This candidate returns the net revenue, 300, in place of the gross revenue, 357.
    let candidate = project.start_billing_server("new.db", 0, &["net"]);
    let url = candidate.url("/mcp");

    let traffic = run_with_traffic(&project, &["a", "b"], || {
        project.run_cli(
            &format!("rollout start s --candidate {url} --auto-promote"),
            0,
        );
        assert_eq!(
            project.wait_for_rollout_end("rolled-back")["stage"],
            "shadow"
        );
    });

    assert!(traffic.failed_consumers.is_empty());
    assert!(project.list_orders("new.db").is_empty());
    project
        .run_cli("rollout status s --pairs", 0)
        .assert_output_contains(&["differences", "differs in /total", r#""total":300"#]);
    project.run_cli("rollout promote s", 1);
}

#[test]
fn candidate_that_bills_a_different_account_than_the_baseline_is_rolled_back() {
    let (project, _current_server) = Project::with_http_billing(&format!(
        "{FAST_ROLLOUT_CONFIG}replay.paths.account = '/billed_to'"
    ));
    // The baseline (the current server) always bills the order's customer, and this candidate bills
    // `house`. The `identity` gate compares that field, `/billed_to`.
    let candidate = project.start_billing_server("new.db", 0, &["misbilling"]);
    let url = candidate.url("/mcp");

    run_with_traffic(&project, &["a"], || {
        project.run_cli(
            &format!("rollout start s --candidate {url} --consumer a --min-calls 5 --auto-promote"),
            0,
        );
        let rollout = project.wait_for_rollout_end("rolled-back");
        assert!(get_string(&rollout["events"][1]["reason"]).contains("identity"));
    });
}
