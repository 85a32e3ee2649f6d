//! The alert rules that are evaluated periodically over the store, and not after a poll: rollbacks,
//! writes with an unknown outcome, and rate anomalies.
//!
//! A *rollback* cancels the move of traffic to a server's new release. A write has an
//! *unknown outcome* if its idempotency record, or *receipt*, has neither a response nor a live
//! lease. A *rate anomaly* is a sudden increase in one client's retries, rejected calls or use of
//! default arguments.
//!
//! The *poll interval* is the configured time between two reads of a server's catalog. A server is
//! *flapping* while its state changes too often, until `STABLE_INTERVALS` (20) of them pass without
//! a change.

mod rate_increases;
mod rollbacks;
mod unknown_outcomes;

use std::{
    collections::HashSet,
    rc::Rc,
    time::{Duration, Instant},
};

use tokio::time::sleep;

use self::{
    rate_increases::alert_on_rate_increases, rollbacks::alert_on_rollbacks,
    unknown_outcomes::alert_on_unknown_outcomes,
};
use crate::{context::MonitorContext, flap_detector::STABLE_INTERVALS};

const EVALUATION_INTERVAL: Duration = Duration::from_secs(1);

/// Evaluates the rules until the task is aborted. Rates are checked once per poll interval.
pub(crate) async fn run_alert_rules(context: Rc<MonitorContext>) {
    let mut handled_rollout_ids = HashSet::new();
    let mut unknown_receipt_ids = HashSet::new();
    let mut rates_checked_at = Instant::now();
    loop {
        sleep(EVALUATION_INTERVAL).await;
        let poll_interval = context.gateway.project().gateway.monitoring.interval;
        // Alerts about unknown outcomes are at least as far apart as the period after which a
        // flapping server counts as stable.
        let cooldown =
            Duration::from_secs(poll_interval.as_secs().max(1)).saturating_mul(STABLE_INTERVALS);

        let evaluation = async {
            let store = context.gateway.open_store().await?;
            alert_on_rollbacks(&context, store, &mut handled_rollout_ids).await?;
            alert_on_unknown_outcomes(&context, store, &mut unknown_receipt_ids, cooldown).await?;
            if rates_checked_at.elapsed() >= poll_interval {
                rates_checked_at = Instant::now();
                alert_on_rate_increases(&context, store).await?;
            }
            Ok(())
        };
        context.run_store_operation(evaluation).await;
    }
}
