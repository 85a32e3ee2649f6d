//! Tests of what the store persists. The tests of concurrent replicas on both databases are with
//! the end-to-end tests, which can start PostgreSQL.

mod column_units;
mod json_forms;
mod monitor_records;
mod round_trips;
