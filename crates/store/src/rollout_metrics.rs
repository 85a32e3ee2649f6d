//! The counters from which the gates of a rollout are evaluated, and samples of the results of its
//! baseline and candidate.
//!
//! A *rollout* moves a server's traffic in stages from the *baseline*, its deployed release, to the
//! *candidate*, its next one. A *gate* is a condition on these counters that a stage must meet. An
//! *arm* is a group of calls: those of the baseline, those of the candidate, or the baseline's
//! calls that were also copied to the candidate. A stage's *cohort* is the consumers (named
//! clients) that the candidate served in it.
//!
//! The table `measures` has the counters. `pairs` has the *samples*, each a sanitized baseline
//! result and candidate result for an operator to review. The gateway assigns each sample to one of
//! a fixed number of *slots*.

use sqlx::Row;
use toolkeel_rollout::{Arm, MetricCounts, MetricsByTool, ResultSample, RolloutMetric};

use crate::{error::Error, sql::decode_json, store::Store};

/// The query reads a negative cohort stage as "all consumers".
const NO_COHORT_STAGE: i64 = -1;

/// Identifies a counter of a rollout. It is the rest of the primary key of `measures`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RolloutMetricKey {
    /// The index of the stage in which the calls were made.
    pub stage_index: usize,
    /// The group of calls, such as those that the candidate answered.
    pub arm: Arm,
    /// The consumer that made the calls.
    pub consumer: String,
    /// The tool that was called.
    pub tool: String,
    /// What is counted. It is stored as JSON.
    pub metric: RolloutMetric,
}

impl Store {
    /// Adds `counts` to the counters of a rollout. Each of the `samples` has a slot number, and
    /// replaces the sample in that slot, which bounds the number of stored samples.
    pub async fn add_rollout_metrics(
        &self,
        rollout_id: &str,
        counts: &[(RolloutMetricKey, i64)],
        samples: &[(i64, ResultSample)],
    ) -> Result<(), Error> {
        let mut transaction = self.pool.begin().await?;
        // Replicas that lock rows in the same order cannot deadlock.
        let mut rows = Vec::new();
        for (key, count) in counts {
            let metric = serde_json::to_string(&key.metric)?;
            rows.push((
                key.stage_index as i64,
                key.arm as i64,
                &key.consumer,
                &key.tool,
                metric,
                count,
            ));
        }
        rows.sort_unstable();

        for (stage, arm, consumer, tool, metric, count) in rows {
            sqlx::query(
                "INSERT INTO measures (rollout, stage, arm, consumer, tool, measure, total)
                 VALUES ($1, $2, $3, $4, $5, $6, $7)
                 ON CONFLICT (rollout, stage, arm, consumer, tool, measure)
                 DO UPDATE SET total = measures.total + $7",
            )
            .bind(rollout_id)
            .bind(stage)
            .bind(arm)
            .bind(consumer)
            .bind(tool)
            .bind(metric)
            .bind(count)
            .execute(&mut *transaction)
            .await?;
        }

        for (slot, sample) in samples {
            sqlx::query(
                "INSERT INTO pairs (rollout, slot, pair) VALUES ($1, $2, $3)
                 ON CONFLICT (rollout, slot) DO UPDATE SET pair = $3",
            )
            .bind(rollout_id)
            .bind(slot)
            .bind(serde_json::to_string(sample)?)
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Sums the counters of the calls in `arm`, from the stage at `first_stage_index` on.
    ///
    /// With `cohort_stage_index`, only the consumers that the candidate served in that stage count.
    pub async fn sum_rollout_metrics(
        &self,
        rollout_id: &str,
        arm: Arm,
        first_stage_index: usize,
        cohort_stage_index: Option<usize>,
    ) -> Result<MetricsByTool, Error> {
        let cohort_stage = cohort_stage_index.map_or(NO_COHORT_STAGE, |index| index as i64);
        let rows = sqlx::query(
            "SELECT tool, measure, CAST(SUM(total) AS BIGINT) AS metric_total FROM measures
             WHERE rollout = $1 AND arm = $2 AND stage >= $3 AND ($4 < 0 OR consumer IN
                 (SELECT consumer FROM measures WHERE rollout = $1 AND stage = $4 AND arm = $5))
             GROUP BY tool, measure",
        )
        .bind(rollout_id)
        .bind(arm as i64)
        .bind(first_stage_index as i64)
        .bind(cohort_stage)
        .bind(Arm::Candidate as i64)
        .fetch_all(&self.pool)
        .await?;

        let mut metrics = MetricsByTool::new();
        for row in rows {
            let total: i64 = row.try_get("metric_total")?;
            let MetricCounts(counts) = metrics.entry(row.try_get("tool")?).or_default();
            counts.insert(decode_json(&row, "measure")?, total.unsigned_abs());
        }
        Ok(metrics)
    }

    /// Lists the sampled pairs of baseline and candidate results of a rollout, in slot order.
    pub async fn list_result_samples(&self, rollout_id: &str) -> Result<Vec<ResultSample>, Error> {
        let rows = sqlx::query("SELECT pair FROM pairs WHERE rollout = $1 ORDER BY slot")
            .bind(rollout_id)
            .fetch_all(&self.pool)
            .await?;
        rows.iter().map(|row| decode_json(row, "pair")).collect()
    }
}
