//! Fuzzes toolkeel's own parsers. `scripts/fuzz` runs it, with the name of a target in `TARGET`.

#![no_main]

use std::{env, fs, hint::black_box, io, path::Path, sync::LazyLock};

use serde_json::{Value, json};
use tempfile::TempDir;
use toolkeel_contract::{Adapter, Catalog, CatalogFilter, ChangeClass, diff_catalogs};
use toolkeel_lint::{Target, launch::UnpinnedPackage, lint_catalogs};
use toolkeel_platform::Secrets;
use toolkeel_project::{ClientFileRewrite, Launcher, Lock, Project, Source};
use toolkeel_protocol::{RawObject, message::Message};
use toolkeel_report::{FailureThreshold, Report};
use toolkeel_schema::{LenientValidator, SchemaMode, generate_sample};
use toolkeel_wrap::{DiscoveryOptions, UsageError, Wrapper};

/// The files that an input of the `config` target may name.
const CONFIG_FILE_NAMES: [&str; 7] = [
    "toolkeel.toml",
    "toolkeel.lock",
    ".mcp.json",
    ".gemini/settings.json",
    ".codex/config.toml",
    "AGENTS.md",
    ".env",
];

static TARGET: LazyLock<String> = LazyLock::new(|| env::var("TARGET").unwrap_or_default());
static PROJECT_DIRECTORY: LazyLock<io::Result<TempDir>> = LazyLock::new(tempfile::tempdir);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    match TARGET.as_str() {
        "catalogs" => {
            if let Ok(pair) = serde_json::from_str(&text) {
                fuzz_catalogs(&pair);
            }
        }
        "text" => fuzz_descriptions(&text),
        "help" => fuzz_help(&text),
        "wire" => fuzz_messages(&text),
        "config" => fuzz_config(&text),
        target => panic!("unknown TARGET `{target}`"),
    }
});

fn parse_catalog(document: Value) -> Option<Catalog> {
    Catalog::parse(document, &CatalogFilter::default()).ok()
}

/// Diffs, adapts, lints and reports the catalogs in `pair`, which has the form of a rule's fixture.
fn fuzz_catalogs(pair: &Value) {
    let parse_side = |key: &str| parse_catalog(pair.get(key).or(pair.get("catalog"))?.clone());
    let (Some(old), Some(new)) = (parse_side("old"), parse_side("new")) else {
        return;
    };

    // Writing a catalog to the lock must not change its meaning.
    let Some(locked) = parse_catalog(new.to_canonical().into()) else {
        return;
    };
    assert_eq!(locked.compute_digests(), new.compute_digests());
    for finding in diff_catalogs(&new, &locked) {
        assert_eq!(finding.class(), ChangeClass::None);
    }

    let mut report = Report::new(FailureThreshold::Changes(ChangeClass::Patch));
    report.findings = diff_catalogs(&old, &new);
    let adapter = Adapter::derive_from_findings(&old, &new, &report.findings, &[]);
    adapter.compute_coverage(&old, &new, &report.findings);
    report
        .findings
        .extend(lint_catalogs(&[(Some("s"), &new)], &Target::ALL));
    black_box(report.to_string());
    black_box(report.to_markdown());
    black_box(report.to_sarif());
    black_box(report.to_junit());

    let get_input_schema = |side: &str| &pair[side]["tools"][0]["inputSchema"];
    let validator = LenientValidator::new(get_input_schema("new"), SchemaMode::Request);
    if let Some(arguments) = generate_sample(get_input_schema("old"), SchemaMode::Request) {
        black_box(&validator.validate(&arguments));
        black_box(validator.collect_usage(&arguments));
    }
}

/// Uses the first line and the rest of `text` as the old and new description and pattern of a tool.
/// The first line is also parsed as a launch command.
fn fuzz_descriptions(text: &str) {
    let Some((old_text, new_text)) = text.split_once('\n') else {
        return;
    };
    let argv: Vec<_> = old_text.split(' ').map(String::from).collect();
    UnpinnedPackage::find_in_command(&argv);

    let build_catalog = |description: &str| {
        let pattern = if description.starts_with('^') {
            description
        } else {
            ""
        };
        json!({"tools": [{
            "name": "t",
            "description": description,
            "inputSchema": {"properties": {"a": {"type": "string", "pattern": pattern}}},
        }]})
    };
    fuzz_catalogs(&json!({"old": build_catalog(old_text), "new": build_catalog(new_text)}));
}

/// Parses `text` as a program's help and as its error output.
fn fuzz_help(text: &str) {
    if let Ok(wrapper) = DiscoveryOptions::new("program", &[]).parse_saved_help(text, "help") {
        assert_eq!(Wrapper::parse(&json!(wrapper)).err(), None);
    }
    let arguments = ["--flag=x".into(), "run".into()];
    UsageError::find_in_output("program", &arguments, true, [text, text]);
}

/// Parses `text` as a JSON-RPC message and as a source, and masks a part of it as a secret.
fn fuzz_messages(text: &str) {
    black_box(&Message::parse(text.as_bytes()));
    black_box(Message::encode_rejection(text.as_bytes()));
    black_box(&Source::parse(text));

    let validated = RawObject::parse_validated(text);
    if let (Some(raw), Ok(value)) = (RawObject::parse(text), serde_json::from_str::<Value>(text)) {
        assert_eq!(serde_json::from_str(&raw.to_json()).ok(), Some(value));
        assert_eq!(
            validated.map(|object| object.to_json()),
            Some(raw.to_json())
        );
    }

    let secrets = Secrets::default();
    secrets.add("a secret", &text[..text.floor_char_boundary(12)]);
    secrets.mask(text);
}

/// Loads a project with one file. The first line of `text` is its name, and the rest its contents.
fn fuzz_config(text: &str) {
    let (Ok(directory), Some((name, contents))) = (&*PROJECT_DIRECTORY, text.split_once('\n'))
    else {
        return;
    };
    if !CONFIG_FILE_NAMES.contains(&name)
        || reset_project(directory.path(), name, contents).is_err()
    {
        return;
    }
    let Ok(project) = Project::load(None) else {
        return;
    };

    project.collect_secrets(&Secrets::default());
    black_box(&Lock::read(&project));
    black_box(&project.collect_references());
    black_box(&ClientFileRewrite::plan_all(
        None,
        |_| true,
        Some(&Launcher::Portable),
    ));
}

/// Enters `directory`, and replaces its files by one server that uses a variable and the file `name`.
fn reset_project(directory: &Path, name: &str, contents: &str) -> io::Result<()> {
    env::set_current_dir(directory)?;
    for stale_name in CONFIG_FILE_NAMES {
        // Most of these files do not exist.
        _ = fs::remove_file(stale_name);
    }
    fs::create_dir_all(".codex")?;
    fs::create_dir_all(".gemini")?;
    fs::write(
        ".gemini/settings.json",
        r#"{"mcpServers": {"other": {"command": "$A"}}}"#,
    )?;
    fs::write(name, contents)
}
