//! The state and the history of rollouts. A rollout moves a server's traffic, in stages, from the
//! configured upstream (the *baseline*) to its next release (the *candidate*).
//!
//! `toolkeel_rollout` decides which transitions are allowed. The store guarantees that a server has
//! at most one active rollout, and that only one of two concurrent transitions applies.
//!
//! In `rollouts`, `terms` is the rollout's specification as JSON, `state` is its *phase* (such as
//! `active` or `rolled-back`), and `number` orders the rollouts of one server.

use serde_json::Value;
use sqlx::{Row, any::AnyRow};
use toolkeel_platform::clock::now;
use toolkeel_rollout::{Rollout, RolloutPhase, RolloutState, RolloutUpdate, StoredRolloutEvent};

use crate::{
    error::Error,
    sql::decode_json,
    store::Store,
    time::{decode_seconds, to_seconds},
};

fn decode_rollout(row: &AnyRow) -> Result<Rollout, Error> {
    let stage_index: i64 = row.try_get("stage")?;
    Ok(Rollout {
        id: row.try_get("id")?,
        server: row.try_get("server")?,
        spec: decode_json(row, "terms")?,
        state: RolloutState {
            phase: RolloutPhase::from_name(&row.try_get::<String, _>("state")?),
            stage_index: usize::try_from(stage_index.unsigned_abs()).unwrap_or(usize::MAX),
        },
        stage_started_at: decode_seconds(row, "stage_started")?,
    })
}

fn decode_event(row: &AnyRow) -> Result<StoredRolloutEvent, Error> {
    Ok(StoredRolloutEvent {
        time: decode_seconds(row, "time")?,
        event: decode_json(row, "event")?,
    })
}

impl Store {
    /// Creates a rollout at its first stage. Returns `false` if `server` has an active rollout.
    pub async fn start_rollout(&self, id: &str, server: &str, spec: &Value) -> Result<bool, Error> {
        // A unique index on the active rollouts of each server causes the conflict.
        let inserted = sqlx::query(
            "INSERT INTO rollouts (id, server, number, terms, state, stage, stage_started)
             SELECT $1, $2, COALESCE(MAX(number), 0) + 1, $3, 'active', 0, $4
             FROM rollouts WHERE server = $2
             ON CONFLICT DO NOTHING",
        )
        .bind(id)
        .bind(server)
        .bind(spec.to_string())
        .bind(to_seconds(now()))
        .execute(&self.pool)
        .await?;
        Ok(inserted.rows_affected() > 0)
    }

    /// Lists the latest rollout of each server, sorted by server.
    pub async fn list_rollouts(&self) -> Result<Vec<Rollout>, Error> {
        let rows = sqlx::query(
            "SELECT id, server, terms, state, stage, stage_started FROM rollouts AS rollout
             WHERE number = (SELECT MAX(number) FROM rollouts WHERE server = rollout.server)
             ORDER BY server",
        )
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(decode_rollout).collect()
    }

    /// Applies `update` to `rollout`, and appends its event to the history. Returns `false` if
    /// another process has changed the rollout's state since it was read.
    pub async fn update_rollout(
        &self,
        rollout: &Rollout,
        update: &RolloutUpdate,
    ) -> Result<bool, Error> {
        let mut transaction = self.pool.begin().await?;
        // A stage can have a minimum duration, so its start time is reset only for another stage.
        let stage_started_at_seconds = if update.state.stage_index == rollout.state.stage_index {
            rollout.stage_started_at.as_second()
        } else {
            to_seconds(now())
        };
        let updated = sqlx::query(
            "UPDATE rollouts SET state = $1, stage = $2, stage_started = $3
             WHERE id = $4 AND state = $5 AND stage = $6",
        )
        .bind(update.state.phase.name())
        .bind(update.state.stage_index as i64)
        .bind(stage_started_at_seconds)
        .bind(&rollout.id)
        .bind(rollout.state.phase.name())
        .bind(rollout.state.stage_index as i64)
        .execute(&mut *transaction)
        .await?;
        if updated.rows_affected() == 0 {
            return Ok(false);
        }

        sqlx::query(
            "INSERT INTO rollout_events (rollout, number, time, event)
             SELECT $1, COUNT(*), $2, $3 FROM rollout_events WHERE rollout = $1",
        )
        .bind(&rollout.id)
        .bind(to_seconds(now()))
        .bind(serde_json::to_string(&update.event)?)
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// Lists the events of a rollout, oldest first.
    pub async fn list_rollout_events(
        &self,
        rollout_id: &str,
    ) -> Result<Vec<StoredRolloutEvent>, Error> {
        let rows = sqlx::query(
            "SELECT time, event FROM rollout_events WHERE rollout = $1 ORDER BY number",
        )
        .bind(rollout_id)
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(decode_event).collect()
    }
}
