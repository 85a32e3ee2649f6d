//! Runs sequences of polls through the state machine, and checks which alerts they raise.
//!
//! A *poll* reads a server's catalog, and *drift* is a difference from the *lock*, the file of
//! approved catalogs. A server is *flapping* after a repeated alert, or a fifth one within the
//! *window* of 120 polls. Its alerts are then suppressed until 20 polls pass without a change.
//! *Replicas* are gateways that share the state.

use std::time::Duration;

use AlertKind::{Down, Drift, Flapping, Recovered};
use Poll::{Approved, ApprovedByAnotherLock, Breaking, Compatible, Failed, SessionSpecific};
use jiff::Timestamp;

use super::*;

/// The result of one poll. The number identifies the server's catalog.
#[derive(Clone, Copy)]
enum Poll {
    /// The server does not respond.
    Failed,
    /// The server has the locked catalog, number 0.
    Approved,
    /// The catalog has a compatible change.
    Compatible(u32),
    /// The catalog has a breaking change, at a location that no other catalog breaks.
    Breaking(u32),
    /// A replica polls whose lock already contains the catalog.
    ApprovedByAnotherLock(u32),
    /// A second replica reports a compatible change that only its callers are shown.
    SessionSpecific(u32),
}

impl Poll {
    fn to_result(self) -> Result<PollSuccess, String> {
        let (catalog_number, class) = match self {
            Failed => return Err("connection refused".to_owned()),
            Approved => (0, None),
            ApprovedByAnotherLock(number) => (number, None),
            Compatible(number) | SessionSpecific(number) => (number, Some(ChangeClass::Compatible)),
            Breaking(number) => (number, Some(ChangeClass::Breaking)),
        };
        let mut critical_findings = BTreeSet::new();
        if class == Some(ChangeClass::Breaking) {
            critical_findings.insert(format!("break {catalog_number}"));
        }
        let is_session_specific = matches!(self, SessionSpecific(_));

        Ok(PollSuccess {
            live_digest: format!("catalog {catalog_number}"),
            revision_digest: "catalog 0".to_owned(),
            findings_digest: format!("{class:?} findings of catalog {catalog_number}"),
            drift: class.map(|class| DriftSummary {
                kind: Drift,
                class_name: class.to_string(),
                needs_security_review: false,
                finding_count: 1,
            }),
            critical_findings,
            latency: Duration::from_micros(1),
            replica_id: if is_session_specific {
                "second"
            } else {
                "first"
            }
            .to_owned(),
            is_session_specific,
        })
    }
}

/// Applies one poll per interval, and returns each alert with the index of its poll. The state is
/// serialized and parsed after each poll, as it is by the store.
fn collect_alerts(polls: &[Poll]) -> Vec<(i64, AlertKind)> {
    let mut state = MonitorState::default();
    let mut alerts = Vec::new();
    for (index, poll) in (0..).zip(polls) {
        let time = PollTime {
            now: Timestamp::constant(index, 0),
            interval: Duration::from_secs(1),
        };
        for transition in state.apply_poll(poll.to_result(), time) {
            match transition {
                Transition::Alert(kind) => alerts.push((index, kind)),
                Transition::Flapping(_) => alerts.push((index, Flapping)),
                Transition::CatalogChanged | Transition::Down | Transition::Recovered => {}
            }
        }
        state = serde_json::from_value(json!(state)).unwrap();
    }
    alerts
}

const SHORT_OUTAGE: [Poll; 3] = [Approved, Failed, Failed];
/// The alerts of three or more consecutive short outages.
///
/// An outage is confirmed by its second failed poll, and the fifth alert becomes `Flapping`.
const REPEATED_OUTAGE_ALERTS: [(i64, AlertKind); 5] = [
    (2, Down),
    (3, Recovered),
    (5, Down),
    (6, Recovered),
    (8, Flapping),
];

#[test]
fn lasting_drift_raises_one_alert_per_change() {
    let polls = [
        vec![Approved; 2],
        vec![Compatible(1); 500],
        vec![Compatible(2); 2],
    ]
    .concat();
    assert_eq!(collect_alerts(&polls), [(2, Drift), (502, Drift)]);
}

#[test]
fn outage_during_drift_does_not_repeat_the_drift_alert() {
    let drifted = Compatible(1);
    let polls = [Approved, drifted, drifted, Failed, Failed, drifted, drifted];
    assert_eq!(
        collect_alerts(&polls),
        [(1, Drift), (4, Down), (5, Recovered)]
    );
}

#[test]
fn drift_that_returns_after_the_window_raises_another_alert() {
    let polls = [
        vec![Approved, Compatible(1)],
        vec![Approved; 130],
        vec![Compatible(1)],
    ]
    .concat();
    // The 130 approved polls exceed the window, so the drift at index 132 is not a repeat.
    assert_eq!(collect_alerts(&polls), [(1, Drift), (132, Drift)]);
}

#[test]
fn replicas_with_different_locks_do_not_cause_flapping() {
    let polls = [
        vec![Approved],
        [Compatible(1), ApprovedByAnotherLock(1)].repeat(3),
    ]
    .concat();
    assert_eq!(collect_alerts(&polls), [(1, Drift)]);
}

#[test]
fn drift_that_only_one_replica_sees_does_not_cause_flapping() {
    let polls = [vec![Approved], [SessionSpecific(1), Approved].repeat(3)].concat();
    assert_eq!(collect_alerts(&polls), [(1, Drift)]);
}

#[test]
fn single_failures_raise_no_alert() {
    let polls = [vec![Approved], [Failed, Approved].repeat(3)].concat();
    assert_eq!(collect_alerts(&polls), []);
}

#[test]
fn alternating_catalog_raises_one_flapping_alert() {
    let polls = [Approved, Compatible(1)].repeat(200);
    assert_eq!(collect_alerts(&polls), [(1, Drift), (3, Flapping)]);
}

#[test]
fn catalog_that_stabilizes_with_drift_raises_a_drift_alert() {
    // The last change is at index 9, so the catalog is stable 20 polls later, at index 29.
    let polls = [[Approved, Compatible(1)].repeat(5), vec![Compatible(1); 40]].concat();
    assert_eq!(
        collect_alerts(&polls),
        [(1, Drift), (3, Flapping), (29, Drift)]
    );
}

#[test]
fn health_that_stabilizes_as_last_reported_raises_no_further_alert() {
    let polls = [SHORT_OUTAGE.repeat(100), vec![Approved; 40]].concat();
    assert_eq!(collect_alerts(&polls), REPEATED_OUTAGE_ALERTS);
}

#[test]
fn health_that_stabilizes_as_down_raises_a_down_alert() {
    // The last change is at index 29, so the health is stable 20 polls later, at index 49.
    let polls = [SHORT_OUTAGE.repeat(10), vec![Failed; 40]].concat();
    let expected = [&REPEATED_OUTAGE_ALERTS[..], &[(49, Down)]].concat();
    assert_eq!(collect_alerts(&polls), expected);
}

#[test]
fn new_breaking_changes_bypass_flap_detection() {
    let polls = [
        Compatible(1),
        Compatible(2),
        SessionSpecific(3),
        Compatible(4),
        Compatible(5), // The fifth drift starts the flapping.
        Compatible(6),
        Compatible(7),
        Breaking(8), // It is more severe than the reported drifts.
        Breaking(9), // It breaks a new location.
        Breaking(8),
        Compatible(1),
    ];
    assert_eq!(
        collect_alerts(&polls),
        [
            (0, Drift),
            (1, Drift),
            (2, Drift),
            (3, Drift),
            (4, Flapping),
            (7, Drift),
            (8, Drift)
        ]
    );
}

#[test]
fn alerts_for_new_breaking_changes_are_limited_in_the_window() {
    let polls: Vec<_> = (1..=26).map(Breaking).collect();
    let alerts = collect_alerts(&polls);
    // The flap detector allows 4 alerts: the first and the last three. The 9 between them bypass
    // it, until the window has `MAX_CRITICAL_ALERTS_IN_WINDOW` (10) alerts.
    assert_eq!(alerts.iter().filter(|(_, kind)| *kind == Drift).count(), 13);
}

#[test]
fn flapping_health_does_not_suppress_a_drift_alert() {
    let polls = [SHORT_OUTAGE.repeat(5), vec![Compatible(1)]].concat();
    assert!(collect_alerts(&polls).ends_with(&[(8, Flapping), (15, Drift)]));
}

#[test]
fn monitor_state_keeps_its_stored_keys() {
    let stored_json = concat!(
        r#"{"checked":1,"failures":2,"problem":"refused","down_since":3,"micros":4,"#,
        r#""live":"d1","revision":"d2","key":"d3","#,
        r#""difference":{"kind":"pin-broken","class":"breaking","security":true,"findings":5},"#,
        r#""drift_since":6,"witness":["replica",7],"is_said_down":true,"is_drift_untold":false,"#,
        r#""told":[{"key":"d4","#,
        r#""difference":{"kind":"drift","class":"patch","security":false,"findings":8},"#,
        r#""grave":["d5"],"time":9}],"#,
        r#""health":{"alerts":[10],"last_change":11,"warned":12},"#,
        r#""catalog":{"alerts":[],"last_change":13,"warned":null}}"#,
    );
    let state: MonitorState = serde_json::from_str(stored_json).unwrap();
    assert_eq!(serde_json::to_string(&state).unwrap(), stored_json);
    assert!(state.down_alert_sent);
    assert!(state.health_flap_detector.is_flapping());
}
