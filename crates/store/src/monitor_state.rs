//! The monitor's records: its state for each server, the catalogs that it has observed, cached
//! summaries, and the heartbeats of the replicas that share its work.
//!
//! The *monitor* is the part of a gateway that periodically *polls* each server for its *catalog*:
//! its instructions, tools, prompts and resource templates. A catalog is identified by its
//! *surface digest*, a hash of every served field. *Replicas* are gateways that share this store.
//!
//! The monitor defines the types of its state and summaries. The store keeps them as JSON.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use sqlx::{AnyConnection, Row, any::AnyRow};
use toolkeel_platform::clock::now;

use crate::{
    error::Error,
    events::{Event, insert_event},
    rollups::{PeriodTotals, add_hourly_totals},
    sql::{decode_json, encode_server_filter},
    store::Store,
    time::{HOUR, decode_seconds, to_millis, to_period_index, to_seconds},
};

/// Without a limit, a server whose catalog contains the current time would fill the disk.
const MAX_CATALOGS_PER_SERVER: i64 = 500;

/// Everything that one poll of a server changes. The state is a row of `watches`.
pub struct PollRecord<'a, State> {
    /// The server that was polled.
    pub server: &'a str,
    /// The version of the stored state from which `state` was derived.
    pub expected_version: i64,
    /// The monitor's state after the poll.
    pub state: &'a State,
    /// The latency of the poll, or `None` if it failed.
    pub latency: Option<Duration>,
    /// The server's catalog, if it has changed.
    pub catalog: Option<EncodedCatalog>,
    /// The history events and alerts that the poll has caused, in order.
    pub events: Vec<Event>,
}

/// A catalog to store.
pub struct EncodedCatalog {
    /// The surface digest of the catalog.
    pub digest: String,
    /// The catalog as JSON text.
    pub json: String,
}

/// The monitor's state for a server, with the version that it has in the store.
#[derive(Debug, Default, PartialEq)]
pub struct VersionedState<State> {
    /// The number of recorded polls.
    pub version: i64,
    /// The state after the last of them.
    pub state: State,
}

/// Identifies a catalog that the monitor has observed.
#[derive(Debug)]
pub struct StoredCatalog {
    /// The surface digest of the catalog.
    pub digest: String,
    /// When the server first had this catalog.
    pub first_seen_at: Timestamp,
}

impl StoredCatalog {
    fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            digest: row.try_get("digest")?,
            first_seen_at: decode_seconds(row, "first_seen")?,
        })
    }
}

impl Store {
    /// Writes `poll` atomically. It writes nothing and returns `false` if the stored state is no
    /// longer at `poll.expected_version`, because another replica has recorded a poll first.
    pub async fn record_poll<State: Serialize>(
        &self,
        poll: &PollRecord<'_, State>,
    ) -> Result<bool, Error> {
        let mut transaction = self.pool.begin().await?;
        let written = sqlx::query(
            "INSERT INTO watches (server, version, watch) VALUES ($1, $2 + 1, $3)
             ON CONFLICT (server) DO UPDATE SET version = $2 + 1, watch = $3
             WHERE watches.version = $2",
        )
        .bind(poll.server)
        .bind(poll.expected_version)
        .bind(serde_json::to_string(poll.state)?)
        .execute(&mut *transaction)
        .await?;
        if written.rows_affected() == 0 {
            return Ok(false);
        }

        // The poll is also counted in the hourly totals, from which the dashboard draws its charts.
        let totals = PeriodTotals {
            poll_count: 1,
            failed_poll_count: poll.latency.is_none().into(),
            total_poll_latency: poll.latency.unwrap_or_default(),
            ..PeriodTotals::default()
        };
        let hour = to_period_index(now(), HOUR);
        add_hourly_totals(&mut transaction, poll.server, hour, totals).await?;

        if let Some(catalog) = &poll.catalog {
            save_catalog(&mut transaction, poll.server, catalog).await?;
        }
        // Events are listed by time, so an offset of 1 ms for each preserves their order.
        for (index, event) in (0..).zip(&poll.events) {
            let offset = Duration::from_millis(index);
            insert_event(&mut transaction, event, offset, None).await?;
        }
        transaction.commit().await?;
        Ok(true)
    }

    /// Returns the version and the state of `server`. Before its first poll, they are 0 and the
    /// default state.
    pub async fn get_monitor_state<State: DeserializeOwned + Default>(
        &self,
        server: &str,
    ) -> Result<VersionedState<State>, Error> {
        let row = sqlx::query("SELECT version, watch FROM watches WHERE server = $1")
            .bind(server)
            .fetch_optional(&self.pool)
            .await?;
        match row {
            Some(row) => Ok(VersionedState {
                version: row.try_get("version")?,
                state: decode_json(&row, "watch")?,
            }),
            None => Ok(VersionedState::default()),
        }
    }

    /// Returns the state of each server that has been polled, by its name.
    pub async fn list_monitor_states<State: DeserializeOwned>(
        &self,
    ) -> Result<BTreeMap<String, State>, Error> {
        let rows = sqlx::query("SELECT server, watch FROM watches")
            .fetch_all(&self.pool)
            .await?;
        decode_by_server(&rows, "watch")
    }

    /// Caches `summary` for the dashboard, because it is expensive to compute from the call log. It
    /// replaces the previous summary of the same `server` and `topic`.
    pub async fn save_summary(
        &self,
        server: &str,
        topic: &str,
        summary: &impl Serialize,
    ) -> Result<(), Error> {
        sqlx::query(
            "INSERT INTO summaries (server, topic, summary) VALUES ($1, $2, $3)
             ON CONFLICT (topic, server) DO UPDATE SET summary = $3",
        )
        .bind(server)
        .bind(topic)
        .bind(serde_json::to_string(summary)?)
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Returns the summaries for `topic` of one server or of all, by the server's name.
    pub async fn list_summaries<Summary: DeserializeOwned>(
        &self,
        server: Option<&str>,
        topic: &str,
    ) -> Result<BTreeMap<String, Summary>, Error> {
        let rows = sqlx::query(
            "SELECT server, summary FROM summaries WHERE topic = $1 AND ($2 = '' OR server = $2)",
        )
        .bind(topic)
        .bind(encode_server_filter(server))
        .fetch_all(&self.pool)
        .await?;
        decode_by_server(&rows, "summary")
    }

    /// Lists the catalogs that `server` has had, oldest first.
    pub async fn list_catalogs(&self, server: &str) -> Result<Vec<StoredCatalog>, Error> {
        let rows = sqlx::query(
            "SELECT digest, first_seen FROM catalogs WHERE server = $1
             ORDER BY first_seen, last_met",
        )
        .bind(server)
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(StoredCatalog::from_row).collect()
    }

    /// Returns the catalog of `server` that has `digest`, and fails if it is not stored.
    pub async fn get_catalog(&self, server: &str, digest: &str) -> Result<Value, Error> {
        let row = sqlx::query("SELECT catalog FROM catalogs WHERE server = $1 AND digest = $2")
            .bind(server)
            .bind(digest)
            .fetch_one(&self.pool)
            .await?;
        decode_json(&row, "catalog")
    }

    /// Records that the replica `replica_id` is alive until `expires_at`. Returns the ids of
    /// the other live replicas with the same `fleet_digest`, which identifies their set of servers.
    pub async fn send_heartbeat(
        &self,
        replica_id: &str,
        fleet_digest: &str,
        expires_at: Timestamp,
    ) -> Result<Vec<String>, Error> {
        sqlx::query(
            "INSERT INTO monitors (id, fleet, alive) VALUES ($1, $2, $3)
             ON CONFLICT (id) DO UPDATE SET fleet = $2, alive = $3",
        )
        .bind(replica_id)
        .bind(fleet_digest)
        .bind(to_millis(expires_at))
        .execute(&self.pool)
        .await?;

        let peer_ids = sqlx::query_scalar(
            "SELECT id FROM monitors WHERE id <> $1 AND fleet = $2 AND alive > $3",
        )
        .bind(replica_id)
        .bind(fleet_digest)
        .bind(to_millis(now()))
        .fetch_all(&self.pool)
        .await?;
        Ok(peer_ids)
    }
}

/// Stores a catalog to which `server` has changed, and deletes the least recent ones.
///
/// `last_met` is the time at which the server last changed to that catalog.
async fn save_catalog(
    connection: &mut AnyConnection,
    server: &str,
    catalog: &EncodedCatalog,
) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO catalogs (server, digest, first_seen, last_met, catalog)
         VALUES ($1, $2, $3, $3, $4)
         ON CONFLICT (server, digest) DO UPDATE SET last_met = $3",
    )
    .bind(server)
    .bind(&catalog.digest)
    .bind(to_seconds(now()))
    .bind(&catalog.json)
    .execute(&mut *connection)
    .await?;

    sqlx::query(
        "DELETE FROM catalogs WHERE server = $1 AND last_met < (
             SELECT last_met FROM catalogs WHERE server = $1
             ORDER BY last_met DESC LIMIT 1 OFFSET $2
         )",
    )
    .bind(server)
    .bind(MAX_CATALOGS_PER_SERVER)
    .execute(connection)
    .await?;
    Ok(())
}

/// Maps the `server` column of each row to the parsed JSON in `json_column`.
fn decode_by_server<T: DeserializeOwned>(
    rows: &[AnyRow],
    json_column: &str,
) -> Result<BTreeMap<String, T>, Error> {
    rows.iter()
        .map(|row| Ok((row.try_get("server")?, decode_json(row, json_column)?)))
        .collect()
}
