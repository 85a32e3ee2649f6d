//! Tests of store loss and backups. A store that has lost receipts, the records of idempotency
//! keys, could let a write run twice. So keyed writes stop until an operator accepts the loss.
//!
//! The *store* is the gateway's database, and a *keyed write* is a call with an idempotency key.

use std::fs::{self, File};

use serde_json::json;

use crate::harness::{
    CallResponse, Database, Postgres, Project, StdioClient, build_legacy_script, build_tool,
};

const STORE_FILE: &str = ".toolkeel/store.db";

fn create_order_project() -> Project {
    Project::with_stdio_upstream(build_legacy_script(&[build_tool("order", json!({}))]), "")
}

#[track_caller]
fn place_order(client: &mut StdioClient, idempotency_key: &str) -> CallResponse {
    client.call_with_key("order", idempotency_key, json!({}), json!({}))
}

/// Starts a gateway for one order, and shuts it down cleanly.
#[track_caller]
fn place_order_in_new_gateway(project: &Project, idempotency_key: &str) -> CallResponse {
    let mut client = project.start_client("");
    let response = place_order(&mut client, idempotency_key);
    client.shut_down();
    response
}

#[test]
fn keyed_writes_stop_on_a_removed_truncated_or_outdated_store_until_the_loss_is_accepted() {
    let store_faults: [fn(&Project); 4] = [
        |project| fs::remove_dir_all(project.path(".toolkeel")).unwrap(),
        |project| fs::remove_file(project.path(STORE_FILE)).unwrap(),
        |project| project.write_file(STORE_FILE, ""),
        |project| fs::rename(project.path("early.db"), project.path(STORE_FILE)).unwrap(),
    ];
    for inject_fault in store_faults {
        let project = create_order_project();
        place_order_in_new_gateway(&project, "first").expect_success();
        project.run_cli("store backup early.db", 0);
        place_order_in_new_gateway(&project, "second").expect_success();
        inject_fault(&project);

        // Only calls with an idempotency key are rejected.
        let mut client = project.start_client("");
        place_order(&mut client, "second")
            .assert_error_code("UPSTREAM_UNAVAILABLE", "store accept");
        assert_eq!(project.count_upstream_calls(), 2);
        client.call_tool("order", json!({})).expect_success();

        project
            .run_cli("store accept", 2)
            .assert_output_contains(&["has lost receipts", "--yes"]);
        project.run_cli("store accept --yes", 0);
        place_order(&mut client, "third").expect_success();
    }
}

#[test]
fn running_gateway_detects_the_removal_of_its_store() {
    let project = create_order_project();
    let mut client = project.start_client("");
    place_order(&mut client, "first").expect_success();

    fs::remove_dir_all(project.path(".toolkeel")).unwrap();
    place_order(&mut client, "second").assert_error_code("UPSTREAM_UNAVAILABLE", "not sent");
    place_order_in_new_gateway(&project, "first")
        .assert_error_code("UPSTREAM_UNAVAILABLE", "store accept");
    assert_eq!(project.count_upstream_calls(), 1);
}

#[test]
fn clean_shutdown_checkpoints_receipts_into_the_database_file() {
    let project = create_order_project();
    place_order_in_new_gateway(&project, "first").expect_success();

    // The copy has no write-ahead log.
    fs::copy(project.path(STORE_FILE), project.path("copy.db")).unwrap();
    assert_eq!(
        Database::connect(&project.sqlite_url("copy.db")).count_rows("receipts"),
        1
    );
}

#[test]
fn backup_of_a_running_sqlite_or_postgres_store_replays_its_receipts() {
    let postgres = Postgres::new();
    for store_url in ["sqlite:live.db".to_owned(), postgres.url()] {
        let mut project = create_order_project();
        project.set_env("TOOLKEEL_STORE", store_url);
        let mut client = project.start_client("");
        place_order(&mut client, "first").expect_success();
        project.run_cli("store backup backup.db", 0);
        project
            .run_cli("store backup backup.db", 2)
            .assert_output_contains(&["backup.db", "exists"]);

        project.set_env("TOOLKEEL_STORE", "sqlite:backup.db");
        place_order_in_new_gateway(&project, "first").assert_replayed();
        assert_eq!(project.count_upstream_calls(), 1);
    }
}

#[test]
fn truncated_postgres_table_stops_keyed_writes() {
    let postgres = Postgres::new();
    let mut project = create_order_project();
    project.set_env("TOOLKEEL_STORE", postgres.url());
    let mut client = project.start_client("");
    place_order(&mut client, "first").expect_success();

    Database::connect(&postgres.url()).execute_sql("TRUNCATE receipts");
    place_order(&mut client, "first").assert_error_code("UPSTREAM_UNAVAILABLE", "store accept");
    assert_eq!(project.count_upstream_calls(), 1);
}

#[test]
fn command_fails_when_another_process_holds_the_store_directory_lock() {
    let project = create_order_project();
    project.write_file(".toolkeel/.gitignore", "*");
    let store_directory = File::open(project.path(".toolkeel")).unwrap();
    store_directory.lock().unwrap();

    project
        .run_cli("keys list", 2)
        .assert_output_contains(&["has locked the store's directory"]);
}

/// A running gateway treats a database file that shrinks as a possible loss of receipts.
#[test]
fn one_store_accept_resumes_keyed_writes_after_the_file_of_a_running_gateway_shrinks() {
    let project = create_order_project();
    project.create_key("consumer");
    // The dropped table leaves free pages, so that `VACUUM` later shrinks the file.
    project.connect_to_store().execute_sql(
        "CREATE TABLE padding AS SELECT zeroblob(1000000); DROP TABLE padding; \
         PRAGMA wal_checkpoint(TRUNCATE)",
    );
    let mut client = project.start_client("");
    place_order(&mut client, "first").expect_success();

    project
        .connect_to_store()
        .execute_sql("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
    project.wait_for_log("store accept");
    project
        .run_cli("receipts", 0)
        .assert_output_contains(&["keyed writes are stopped"]);

    project.run_cli("store accept --yes", 0);
    place_order(&mut client, "second").expect_success();
}

#[test]
fn switching_between_two_schemas_of_one_database_is_not_a_store_loss() {
    let postgres = Postgres::new();
    Database::connect(&postgres.url()).execute_sql("CREATE SCHEMA first; CREATE SCHEMA second");
    let mut project = create_order_project();

    for (index, schema) in ["first", "second", "first"].iter().enumerate() {
        project.set_env(
            "TOOLKEEL_STORE",
            format!("{}?options=-c%20search_path%3D{schema}", postgres.url()),
        );
        place_order_in_new_gateway(&project, &index.to_string()).expect_success();
    }
}
