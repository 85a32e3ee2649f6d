//! Tests that the files of the first released formats can still be opened.
//!
//! Every later version must open the files in `tests/fixtures/formats`, so they never change. A new
//! format gets a new directory there.
//!
//! A *revision* is an approved version of a server's catalog. The *lock* holds the served
//! revisions, the *archive* holds the retired ones, and the *store* is the gateway's database.

use crate::harness::{BINARY, Project, collect_strings};

/// Creates a project from the fixture of format 1, with the clock set to just after it was written.
fn copy_format_1_fixture() -> Project {
    let mut project = Project::from_format_fixture("1");
    project.set_env("TOOLKEEL_STORE", "sqlite:store.db");
    project.set_env("TOOLKEEL_NOW", "2027-01-01T00:10:00Z");
    project
}

#[test]
fn format_1_lock_and_archive_keep_their_revisions_and_digests() {
    let project = copy_format_1_fixture();
    project.run_cli("check --offline", 0);

    let revisions = &project.run_cli_json("revisions docs", 0)["revisions"];
    assert_eq!(
        collect_strings(revisions, "revision"),
        [
            "sha256:fe5909031d263aef28f6f375d38196582a5967555f7908382d82da9f27059085",
            "sha256:97cf7d05e53aa76cb8bb8f06572ec600a9e357a136ef561b3348fb30ec9a369c",
            "sha256:62a5de017833743c4455ed8e80318e1d550e898f0a0dc6e2d14dd2c188d09c10",
        ]
    );
    assert_eq!(
        collect_strings(revisions, "contract"),
        [
            "sha256:2010ad7a5e4e35010e80c541ac7e8eb2c507df2e077db829d8a53d86fa1f7105",
            "sha256:28fb8a5391b87a14c72562696483d1398f5c24e78e3f19896cd04eaa45dfe5ab",
            "sha256:28fb8a5391b87a14c72562696483d1398f5c24e78e3f19896cd04eaa45dfe5ab",
        ]
    );
    assert_eq!(
        collect_strings(revisions, "policy"),
        ["sha256:2075388170d4af1632a27bf69baf39e3486ed725fe50862b227f135f5f5ae326"; 3]
    );
}

#[test]
fn format_1_wrapper_file_is_served_with_the_same_contract() {
    let project = copy_format_1_fixture();
    let snapshot = project.run_cli_json(
        &format!("snapshot 'stdio:{BINARY} wrap serve wrapper.json'"),
        0,
    );
    assert_eq!(
        collect_strings(&snapshot["tools"], "name"),
        [
            "shipit_deploy",
            "shipit_status",
            "shipit_rollback",
            "shipit_purge",
            "shipit_shell",
            "_wrapper_health"
        ]
    );
    assert_eq!(
        snapshot["contract"],
        "sha256:2652355d3c76156fc20de6575888d84d765c7ef1040e7bdbc61cad517b8d53dd"
    );
}

#[test]
fn format_1_store_keeps_its_keys_calls_receipts_rollouts_and_history() {
    let project = copy_format_1_fixture();
    assert_eq!(
        collect_strings(&project.run_cli_json("keys list", 0)["keys"], "consumer"),
        ["support"]
    );
    project
        .run_cli("usage docs", 0)
        .assert_output_contains(&["find_answers", "support"]);

    let receipt_ids = collect_strings(&project.run_cli_json("receipts", 0)["receipts"], "id");
    project
        .run_cli(&format!("receipts show {}", receipt_ids[0]), 0)
        .assert_output_contains(&["refunds", "done"]);

    project
        .run_cli("rollout status docs", 0)
        .assert_output_contains(&["rolled-back", "a rehearsal"]);

    let digests = collect_strings(
        &project.run_cli_json("history docs", 0)["catalogs"],
        "digest",
    );
    assert_eq!(
        project.list_finding_rules(&format!("history docs {}", digests.join(" ")), 1),
        ["argument-renamed"]
    );
    project
        .run_cli("history", 0)
        .assert_output_contains(&["alert: drift", "not delivered yet"]);
}
