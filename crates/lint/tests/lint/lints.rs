//! Tests of the launch, portability and protocol lints.
//!
//! A *launch command* starts a server, and is *pinned* if it names an exact package version. A
//! *target* is a model provider or a client that has its own limits on schemas.

use serde_json::{Value, json};
use toolkeel_lint as lint;
use toolkeel_lint::launch::UnpinnedPackage;

use crate::{list_rule_ids, parse_catalog};

/// Returns the pinned command that the lint recommends, or an empty string if it reports nothing.
fn pin_command(line: &str) -> String {
    UnpinnedPackage::find_in_command(&shlex::split(line).unwrap())
        .iter()
        .filter_map(|unpinned| unpinned.to_finding(None).evidence)
        .collect()
}

#[test]
fn unpinned_launch_command_gets_a_version_placeholder() {
    for (line, expected) in [
        ("npx -y @scope/pkg /tmp", "npx -y @scope/pkg@VERSION /tmp"),
        (
            "cmd /c npx.cmd --registry r pkg@^1.2.3",
            "cmd /c npx.cmd --registry r pkg@VERSION",
        ),
        ("npx --package=pkg@1.2 bin", "npx --package=pkg@VERSION bin"),
        (
            "sh -c 'exec pnpm dlx pkg@latest'",
            "sh -c 'exec pnpm dlx pkg@VERSION'",
        ),
        ("npm --silent exec pkg", "npm --silent exec pkg@VERSION"),
        (
            "npx https://host/repo.git",
            "npx https://host/repo.git#COMMIT",
        ),
        (
            "docker --context ci run -ie TOKEN image",
            "docker --context ci run -ie TOKEN image@sha256:DIGEST",
        ),
        ("npx owner/repo#main", "npx owner/repo#COMMIT"),
        (
            "/opt/bin/uvx --python 3.12 pkg",
            "/opt/bin/uvx --python 3.12 pkg==VERSION",
        ),
        ("uvx pkg@latest", "uvx pkg@VERSION"),
        (
            "uv tool run --from 'pkg[cli]>=1' bin",
            "uv tool run --from 'pkg[cli]==VERSION' bin",
        ),
        (
            "uvx --from git+ssh://git@host/repo@v1#subdirectory=x bin",
            "uvx --from git+ssh://git@host/repo@COMMIT#subdirectory=x bin",
        ),
        (
            "docker run -i --rm -e TOKEN -v a:b host:5000/image arg",
            "docker run -i --rm -e TOKEN -v a:b host:5000/image@sha256:DIGEST arg",
        ),
        (
            "podman run -it --network=host image:1",
            "podman run -it --network=host image@sha256:DIGEST",
        ),
    ] {
        assert_eq!(pin_command(line), expected);
    }
}

#[test]
fn pinned_or_local_launch_command_is_not_reported() {
    // Only a full commit hash, which has 40 hexadecimal digits, counts as pinned.
    let commit = "a".repeat(40);
    for line in [
        "npx -y @scope/pkg@1.2.3-beta.1 other",
        "npx -y pkg@${VERSION}",
        "npx ./local",
        "uvx pkg==2025.1",
        "uvx --from pkg==2.1.4 bin",
        "docker run image:v1.2.3",
        "docker run image@sha256:00",
        "docker exec -i container server",
        "node server.js",
        &format!("uvx --from git+https://host/repo@{commit} bin"),
    ] {
        assert_eq!(pin_command(line), "", "{line}");
    }
}

/// Returns the names of the targets that reject a tool with this one required argument.
fn list_rejecting_targets(name: &str, property: Value) -> String {
    let input = json!({
        "type": "object",
        "properties": {name: property},
        "required": [name],
        "additionalProperties": false,
    });
    let catalog = parse_catalog(&json!([{"name": "t", "inputSchema": input}]));
    let rejects = |target: &lint::Target| {
        list_rule_ids(&lint::lint_catalogs(&[(Some("s"), &catalog)], &[*target]))
            .contains(&"target-schema-rejected")
    };
    lint::Target::ALL
        .into_iter()
        .filter(rejects)
        .map(lint::Target::name)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn each_target_rejects_only_its_unsupported_schemas() {
    for (property, expected) in [
        (json!({"type": "string"}), ""),
        (
            json!({"type": "array"}),
            "openai openai-strict gemini vscode",
        ),
        (json!({"type": "object"}), "openai-strict anthropic-strict"),
        (
            json!({"properties": {"a": {}}, "additionalProperties": false}),
            "openai-strict",
        ),
        (json!({"type": "string", "format": "uri"}), "openai-strict"),
        (json!({"type": "integer", "minimum": 1}), "anthropic-strict"),
        (
            json!({"type": "string", "pattern": "^(?!x)"}),
            "anthropic-strict",
        ),
        (json!({"$ref": "#"}), "anthropic-strict"),
        (json!({"const": "a"}), "gemini"),
        (json!({"type": ["string", "null"]}), "gemini"),
        (
            // OpenAI's strict mode allows 1,000 enum values, and Gemini allows only strings.
            json!({"enum": Vec::from_iter(0..1001)}),
            "openai-strict gemini",
        ),
        (
            json!({"oneOf": [{"type": "string"}]}),
            "openai-strict anthropic-strict gemini",
        ),
    ] {
        assert_eq!(
            // The argument is named like a keyword, which must not be mistaken for that keyword.
            list_rejecting_targets("oneOf", property.clone()),
            expected,
            "{property}"
        );
    }
}

#[test]
fn dollar_sign_in_argument_name_is_rejected_by_anthropic_and_gemini() {
    assert_eq!(
        list_rejecting_targets("$filter", json!({})),
        "anthropic anthropic-strict gemini"
    );
}

fn lint_property(property: Value) -> Vec<&'static str> {
    let input = json!({
        "type": "object",
        "properties": {"a": property},
        "$defs": {"Mode": {"enum": ["fast"]}},
    });
    list_rule_ids(&lint::lint_catalogs(
        &[(
            None,
            &parse_catalog(&json!([{"name": "t", "inputSchema": input}])),
        )],
        &[],
    ))
}

#[test]
fn invalid_default_is_found_through_references_and_items() {
    assert_eq!(
        lint_property(json!({"$ref": "#/$defs/Mode", "default": "slow"})),
        ["default-invalid"]
    );
    assert_eq!(
        lint_property(json!({"items": {"type": "integer", "default": "1"}})),
        ["default-invalid"]
    );
}

#[test]
fn valid_or_null_default_is_not_reported() {
    for valid in [
        json!({"$ref": "#/$defs/Mode", "default": "fast"}),
        json!({"type": "string", "default": null}),
        json!({"properties": {"b": {}}, "default": {"c": 1}}),
    ] {
        assert_eq!(lint_property(valid), [""; 0]);
    }
}
