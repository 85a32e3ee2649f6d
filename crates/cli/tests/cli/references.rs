//! Tests of references: tool names in permission files, agent definitions and prompts, which become
//! stale when the tool is renamed.
//!
//! The *lock* records each server's approved catalog, and a *finding* is one problem that a command
//! reports. The number passed to `run_cli` is the expected exit status.

use serde_json::{Value, json};

use crate::harness::{Project, build_described_tool, build_tool_requiring, get_array};

/// A file that refers to the tool `delete_page` of the server `wiki` on its second line.
struct ReferringFile {
    path: &'static str,
    contents: &'static str,
    /// Whether the reference restricts the tool. A stale restriction is a security finding.
    is_restriction: bool,
}

/// The reference is a pattern, which also matches `delete_draft`.
const PATTERN_FILE: ReferringFile = ReferringFile {
    path: ".claude/settings.json",
    contents: "{\"permissions\": {\"deny\": [\"Bash(rm:*)\",\n\"mcp__wiki__delete_*\"], \
        \"allow\": [\"mcp__other__x\", \"mcp__wiki\"]}}",
    is_restriction: true,
};

/// The reference is the tool's name without its server.
const BARE_NAME_FILE: ReferringFile = ReferringFile {
    path: ".claude/skills/tidy/SKILL.md",
    contents: "# Tidy\nThen call `delete_page`.",
    is_restriction: false,
};

const AGENT_FILE: ReferringFile = ReferringFile {
    path: ".claude/agents/editor.md",
    contents: "---\ndisallowedTools: Write, mcp__wiki__delete_page\n---",
    is_restriction: true,
};

const CONFIG_FILE: ReferringFile = ReferringFile {
    path: "toolkeel.toml",
    contents: "\n[servers.wiki.tools.delete_page]\nscopes = ['admin']",
    is_restriction: true,
};

const REFERRING_FILES: [ReferringFile; 12] = [
    PATTERN_FILE,
    BARE_NAME_FILE,
    AGENT_FILE,
    CONFIG_FILE,
    ReferringFile {
        path: ".claude/settings.local.json",
        contents: "{\"hooks\": {\"PreToolUse\": [{\n\
            \"matcher\": \"Edit|mcp__wiki__delete_page\"}]}}",
        is_restriction: true,
    },
    ReferringFile {
        path: ".cursor/permissions.json",
        contents: "{\"mcpAllowlist\": [ // ours\n\"wiki:delete_page\",]}",
        is_restriction: false,
    },
    ReferringFile {
        path: ".github/agents/tidy.agent.md",
        contents: "---\ntools: ['edit/editFiles', 'wiki/delete_page']\n---\nSee wiki/home.",
        is_restriction: false,
    },
    ReferringFile {
        path: ".gemini/policies/wiki.toml",
        contents: "[[rule]]\ntoolName = 'delete_page'\nmcpName = 'wiki'\ndecision = 'deny'",
        is_restriction: true,
    },
    ReferringFile {
        path: ".gemini/settings.json",
        contents: "{\"mcpServers\": {\"wiki\": {\"disabled\": true,\n\
            \"excludeTools\": [\"delete_page\"]}}}",
        is_restriction: true,
    },
    ReferringFile {
        path: ".codex/config.toml",
        contents: "[mcp_servers.wiki]\nenabled_tools = ['delete_page']\nenabled = false",
        is_restriction: false,
    },
    ReferringFile {
        path: ".zed/settings.json",
        contents: "{\"agent\": {\"tool_permissions\": {\"tools\": {\n\
            \"mcp:wiki:delete_page\": {\"default\": \"deny\"}}}}}",
        is_restriction: true,
    },
    ReferringFile {
        path: "AGENTS.md",
        contents: "Rules:\n- Use **mcp__wiki__delete_page** sparingly.",
        is_restriction: false,
    },
];

/// Builds the script of the server `wiki`, in which the tool that deletes a page is `tool_name`.
fn build_wiki_script(tool_name: &str) -> Value {
    json!({"tools": [
        build_described_tool(tool_name, "Deletes a page for good."),
        build_tool_requiring("delete_draft", "draft"),
    ]})
}

/// Returns the file and the security flag of each finding in `report` that has a file, sorted.
/// Asserts that each such finding is on line 2.
#[track_caller]
fn list_stale_references(report: &Value) -> Vec<(&str, bool)> {
    let mut references = Vec::new();
    for finding in get_array(&report["findings"]) {
        if let Some(path) = finding["file"].as_str() {
            assert_eq!(finding["line"], 2, "{finding}");
            references.push((path, finding["security"] == true));
        }
    }
    references.sort_unstable();
    references
}

#[test]
fn tool_rename_is_reported_in_each_file_that_refers_to_the_tool() {
    let project = Project::with_scripted_servers([("wiki", build_wiki_script("delete_page"))]);
    for file in &REFERRING_FILES {
        project.write_file(file.path, file.contents);
    }
    project.run_cli("lock", 0).assert_output_excludes("warning");
    project.run_cli("check", 0);
    project.commit_all();

    project.write_script("wiki", build_wiki_script("remove_page"));
    let mut expected = REFERRING_FILES
        .map(|file| (file.path, file.is_restriction))
        .to_vec();
    expected.sort_unstable();
    assert_eq!(
        list_stale_references(&project.run_cli_json("check", 1)),
        expected
    );
    project
        .run_cli("approve --yes", 1)
        .assert_output_contains(&["toolkeel.toml:2", "toolkeel adapt wiki"]);

    // The stale table is removed for the approval and then restored, as a careless merge would.
    project.write_config("");
    project
        .run_cli("approve --yes", 0)
        .assert_output_contains(&[".claude/settings.json:2", "`remove_page`"]);
    project.write_config(CONFIG_FILE.contents);
    assert_eq!(
        list_stale_references(&project.run_cli_json("check --offline --base HEAD", 1)),
        expected
    );

    // Without the old lock, neither a pattern that still matches a tool nor a bare name is stale.
    expected.retain(|(path, _)| ![PATTERN_FILE.path, BARE_NAME_FILE.path].contains(path));
    for command in ["check --offline", "lint"] {
        assert_eq!(
            list_stale_references(&project.run_cli_json(command, 1)),
            expected
        );
    }
}

#[test]
fn reference_to_an_excluded_tool_is_stale_only_after_its_rename() {
    let project = Project::with_scripted_servers([("wiki", build_wiki_script("delete_page"))]);
    project.write_file(AGENT_FILE.path, AGENT_FILE.contents);
    project.write_config("[servers.wiki]\nexclude_tools = ['delete_page']");
    for command in ["lock", "check", "check --offline", "lint"] {
        project
            .run_cli(command, 0)
            .assert_output_excludes("warning");
    }

    project.write_script("wiki", build_wiki_script("remove_page"));
    assert_eq!(
        list_stale_references(&project.run_cli_json("check", 1)),
        [
            (AGENT_FILE.path, true),
            ("toolkeel.toml", true),
            ("toolkeel.toml", true)
        ]
    );
}

#[test]
fn rename_of_a_redacted_field_is_a_security_finding() {
    let build_crm_script = |field: &str| {
        json!({"tools": [{
            "name": "who",
            "inputSchema": {"type": "object"},
            "outputSchema": {"type": "object", "properties": {field: {"type": "string"}}},
        }]})
    };
    let project = Project::with_scripted_servers([("crm", build_crm_script("email"))]);
    project.write_config("[servers.crm.tools.who]\nredact = ['/email']");
    project.run_cli("lock", 0);

    project.write_script("crm", build_crm_script("mail"));
    project
        .run_cli("check", 1)
        .assert_output_contains(&["fact-unmatched", "security (redaction)"]);
}
