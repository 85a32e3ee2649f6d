//! Tests of [`Lock`].
//!
//! The *lock* stores each server's *revisions*: the approved versions of its *catalog* (what it
//! lists). Each revision has digests of its contents, which parsing verifies. The file is
//! committed, so it must not contain a secret. Its current `format` is 1.

use serde_json::{Value, json};
use toolkeel_contract::{Catalog, CatalogFilter};
use toolkeel_platform::Secrets;

use super::{CatalogStorage, Lock};
use crate::{Error, LockError};

/// Returns a catalog with one tool that has `description`.
fn build_catalog(description: &str) -> Catalog {
    let tool =
        json!({"name": "search", "description": description, "inputSchema": {"type": "object"}});
    Catalog::parse(json!({"tools": [tool]}), &CatalogFilter::default()).unwrap()
}

/// Returns a lock in which the server `crm` has one revision for each of `descriptions`.
fn build_lock(descriptions: &[&str]) -> Lock {
    let mut lock = Lock::default();
    for description in descriptions {
        lock.push_revision("crm", build_catalog(description));
    }
    lock
}

fn parse_lock(text: &str) -> Result<Lock, Error> {
    Lock::parse(text, "toolkeel.lock".to_owned(), CatalogStorage::Parsed)
}

#[test]
fn lock_has_the_same_text_after_it_is_parsed() {
    let text = build_lock(&["First.", "Second.", "Third."]).to_text();
    assert_eq!(parse_lock(&text).unwrap().to_text(), text);
}

#[test]
fn older_revisions_are_stored_newest_first_under_the_key_older() {
    let document: Value =
        serde_json::from_str(&build_lock(&["First.", "Second.", "Third."]).to_text()).unwrap();
    let entry = &document["servers"]["crm"];
    assert_eq!(document["format"], 1);
    assert_eq!(entry["tools"][0]["description"], "Third.");
    assert_eq!(entry["older"][0]["tools"][0]["description"], "Second.");
    assert_eq!(entry["older"][1]["tools"][0]["description"], "First.");
}

#[test]
fn push_revision_removes_an_older_copy_of_the_same_catalog() {
    let lock = build_lock(&["First.", "Second.", "First."]);
    assert_eq!(lock.to_text(), build_lock(&["Second.", "First."]).to_text());
}

#[test]
fn parse_rejects_a_catalog_that_does_not_match_its_digests() {
    let text = build_lock(&["First."])
        .to_text()
        .replace("First.", "Edited.");
    assert!(matches!(
        parse_lock(&text),
        Err(Error::InvalidLock {
            cause: LockError::Server { .. },
            ..
        })
    ));
}

#[test]
fn parse_reports_the_line_of_a_merge_marker() {
    assert!(matches!(
        parse_lock("{\n<<<<<<< HEAD\n}"),
        Err(Error::MergeMarkers { line: 2, .. })
    ));
}

#[test]
fn parse_rejects_a_newer_format() {
    assert!(matches!(
        parse_lock(r#"{"format": 2}"#),
        Err(Error::UnsupportedLockVersion { format: 2, .. })
    ));
}

#[test]
fn validate_catalog_reports_the_location_of_a_secret() {
    let secrets = Secrets::default();
    secrets.add("TOKEN", "s3cr3t-value");
    let result = Lock::validate_catalog(&build_catalog("Uses s3cr3t-value."), &secrets);
    let Err(Error::SecretInCatalog { name, location }) = result else {
        panic!("expected the secret to be found");
    };
    assert_eq!(name, "TOKEN");
    assert_eq!(location, r#"/description of "search" in `tools`"#);
}
