//! Executes the guides in the documentation.
//!
//! All `sh` blocks of a guide run in one shell. Each line of a `text` block must occur in the
//! output that was printed since the previous `text` block.

use std::process::Command;

use crate::harness::{CommandOutput, Postgres, Project, build_search_path, read_repository_file};

/// The line that the script prints at the position of each `text` block.
const OUTPUT_SEPARATOR: &str = "@@@";

/// A fenced code block of a Markdown page.
pub struct CodeBlock<'page> {
    /// The info string after the opening fence.
    pub language: &'page str,
    /// The lines between the fences.
    pub text: &'page str,
}

/// Returns the code blocks of `page` that are in one of `languages`, in order.
pub fn parse_code_blocks<'page>(page: &'page str, languages: &[&str]) -> Vec<CodeBlock<'page>> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.split_once('\n'))
        .map(|(language, text)| CodeBlock { language, text })
        .filter(|block| languages.contains(&block.language))
        .collect()
}

/// Joins the `sh` blocks into a script that stops its background jobs when it exits.
fn build_shell_script(blocks: &[CodeBlock]) -> String {
    let print_separator = format!("echo {OUTPUT_SEPARATOR}\n");
    let mut script = "trap 'kill $(jobs -p) 2> /dev/null || true' EXIT\n".to_owned();
    for block in blocks {
        script += if block.language == "sh" {
            block.text
        } else {
            &print_separator
        };
    }
    script
}

/// Runs a guide in an empty directory, and asserts its output. Without a `store_url`, the guide
/// uses the default SQLite store.
#[track_caller]
fn assert_guide_works(guide_name: &str, store_url: Option<&str>) {
    let project = Project::new();
    let page = read_repository_file(&format!("docs/guides/{guide_name}.md"));
    let blocks = parse_code_blocks(&page, &["sh", "text"]);

    // A guide fetches packages as a user would, so the shell inherits this machine's environment.
    let mut shell = Command::new("timeout");
    shell
        .args(["20m", "bash", "-ec", &build_shell_script(&blocks)])
        .current_dir(project.path(""))
        .env("PATH", build_search_path())
        .env("TOOLKEEL_STORE", store_url.unwrap_or_default());
    for name in [
        "AUTHOR_NAME",
        "AUTHOR_EMAIL",
        "COMMITTER_NAME",
        "COMMITTER_EMAIL",
    ] {
        shell.env(format!("GIT_{name}"), "test");
    }
    let stdout = CommandOutput::run_command(&mut shell, 0).stdout;

    let expected_blocks = parse_code_blocks(&page, &["text"]);
    assert_eq!(
        stdout.matches(OUTPUT_SEPARATOR).count(),
        expected_blocks.len()
    );
    for (output, expected_block) in stdout.split(OUTPUT_SEPARATOR).zip(expected_blocks) {
        for expected_line in expected_block.text.lines() {
            assert!(
                output.contains(expected_line),
                "no `{expected_line}` in:\n{output}"
            );
        }
    }
}

#[test]
fn agent_guide_upgrades_five_servers() {
    assert_guide_works("agent", None);
}

#[test]
fn server_guide_releases_a_rename() {
    assert_guide_works("server", None);
}

#[test]
fn platform_guide_rolls_out_and_back_on_two_replicas() {
    let postgres = Postgres::new();
    assert_guide_works("platform", Some(&postgres.url()));
}
