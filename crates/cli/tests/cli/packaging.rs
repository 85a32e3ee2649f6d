//! Tests of what ships with the binary (completions, manual pages, the configuration schema), and
//! of the layout of the workspace.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use crate::{
    guides::parse_code_blocks,
    harness::{Project, list_manual_pages, read_repository_file, repository_path},
};

/// The number of crates at the end of the architecture table that must not depend on Tokio.
const PURE_CRATE_COUNT: usize = 7;

#[test]
fn bash_completion_completes_a_subcommand() {
    let project = Project::new();
    project.write_file("completions", project.run_cli("completions bash", 0).stdout);
    let script = "source completions; COMP_WORDS=(toolkeel rollout pro); COMP_CWORD=2; \
        _toolkeel toolkeel pro rollout; echo ${COMPREPLY[@]}";
    assert_eq!(project.run_program(&["bash", "-c", script]), "promote\n");
}

#[test]
fn man_writes_a_page_for_a_subcommand_with_its_flags() {
    let project = Project::new();
    project.run_cli("man pages", 0);
    assert!(
        project
            .read_file("pages/toolkeel-rollout-promote.1")
            .contains(r"\-\-override")
    );
}

/// A table of `toolkeel.toml` for which the JSON Schema allows no additional properties.
struct ClosedTable {
    /// The keys that the schema allows in the table.
    keys: BTreeSet<String>,
    /// A whole `toolkeel.toml` that has an unknown key in this table.
    invalid_config: String,
}

/// Lists the closed tables at and below `schema`, which is a part of `root_schema`. `embed_value`
/// turns an inline TOML value at the position of `schema` into a whole `toolkeel.toml`.
fn list_closed_tables(
    root_schema: &Value,
    schema: &Value,
    embed_value: &dyn Fn(&str) -> String,
) -> Vec<ClosedTable> {
    let schema = match schema["$ref"].as_str() {
        Some(reference) => root_schema.pointer(reference.trim_prefix('#')).unwrap(),
        None => schema,
    };
    let additional_properties = &schema["additionalProperties"];

    if let Some(properties) = schema["properties"].as_object()
        && additional_properties == false
    {
        let mut tables = vec![ClosedTable {
            keys: properties.keys().cloned().collect(),
            invalid_config: embed_value("{ zzzzzzzz = 1 }"),
        }];
        for (key, property_schema) in properties {
            let embed_property = |value: &str| embed_value(&format!("{{ {key} = {value} }}"));
            tables.extend(list_closed_tables(
                root_schema,
                property_schema,
                &embed_property,
            ));
        }
        tables
    } else if additional_properties.is_object() {
        let embed_entry = |value: &str| embed_value(&format!("{{ name = {value} }}"));
        list_closed_tables(root_schema, additional_properties, &embed_entry)
    } else if schema["items"].is_object() {
        let embed_item = |value: &str| embed_value(&format!("[{value}]"));
        list_closed_tables(root_schema, &schema["items"], &embed_item)
    } else {
        Vec::new()
    }
}

#[test]
fn config_schema_has_exactly_the_keys_that_the_parser_accepts() {
    let project = Project::new();
    let schema = project.run_cli("schema config", 0).parse_json();
    // The top-level table of a TOML file has no braces.
    let strip_braces = |table: &str| table[1..table.len() - 1].to_owned();
    let tables = list_closed_tables(&schema, &schema, &strip_braces);
    assert!(tables.len() > 15);

    // The error for an unknown key lists the keys that the parser accepts, each in backticks.
    for table in tables {
        project.write_config(&table.invalid_config);
        let error = project.run_cli("check", 2).stderr;
        let first_line = error.lines().next().unwrap();
        let (_, key_list) = first_line.split_once("the keys here are").expect(&error);
        let accepted_keys: BTreeSet<_> = key_list
            .split('`')
            .skip(1)
            .step_by(2)
            .map(String::from)
            .collect();
        assert_eq!(accepted_keys, table.keys, "{}", table.invalid_config);
    }
}

/// Converts TOML to JSON as editors do for validation. JSON has no dates, so they become strings.
fn convert_toml_to_json(value: toml::Value) -> Value {
    match value {
        toml::Value::Datetime(datetime) => datetime.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(convert_toml_to_json).collect(),
        toml::Value::Table(table) => table
            .into_iter()
            .map(|(key, field)| (key, convert_toml_to_json(field)))
            .collect(),
        scalar => json!(scalar),
    }
}

#[test]
fn config_schema_accepts_every_example_in_the_docs() {
    let schema = Project::new().run_cli("schema config", 0).parse_json();
    let validator = jsonschema::validator_for(&schema).unwrap();
    assert!(!validator.is_valid(&json!({"monitor": {"interval": 30}})));

    let example_digest = format!("sha256:{}", "0".repeat(64));
    let mut example_count = 0;
    for page_path in list_manual_pages() {
        let page = fs::read_to_string(page_path).unwrap();
        let page = page.replace("sha256:…", &example_digest);
        for block in parse_code_blocks(&page, &["toml"]) {
            let example = block.text;
            let is_cases_file = example.contains("cases]]") || example.contains("probes");
            if is_cases_file {
                continue;
            }
            let table: toml::Table = toml::from_str(example).expect(example);
            if let Err(error) = validator.validate(&convert_toml_to_json(table.into())) {
                panic!("{error}, in the example:\n{example}");
            }
            example_count += 1;
        }
    }
    assert!(example_count > 10, "found only {example_count} examples");
}

#[test]
fn crates_depend_only_on_those_below_them_in_the_architecture_table() {
    let page = read_repository_file("docs/internals/architecture.md");
    let crate_names: Vec<_> = page
        .lines()
        .skip_while(|line| !line.starts_with("| `cli`"))
        .take_while(|line| !line.starts_with("## "))
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
        .collect();
    assert_eq!(
        crate_names.len(),
        fs::read_dir(repository_path("crates")).unwrap().count()
    );

    for (index, name) in crate_names.iter().enumerate() {
        let lower_crates = &crate_names[index + 1..];
        let is_pure_crate = lower_crates.len() < PURE_CRATE_COUNT;
        let manifest_text = read_repository_file(&format!("crates/{name}/Cargo.toml"));
        let manifest: toml::Table = toml::from_str(&manifest_text).unwrap();

        for dependency in manifest["dependencies"].as_table().unwrap().keys() {
            let is_allowed = match dependency.strip_prefix("toolkeel-") {
                Some(workspace_crate) => lower_crates.contains(&workspace_crate),
                None => !is_pure_crate || dependency != "tokio",
            };
            assert!(is_allowed, "{name} depends on {dependency}");
        }
    }
}

#[test]
fn only_the_platform_crate_has_operating_system_specific_code() {
    let search =
        r"grep -rlE 'cfg\((not\()?(unix|windows|target_os)|std::os::' */src | cut -d/ -f1 | uniq";
    let script = format!("cd '{}' && {search}", repository_path("crates"));
    assert_eq!(
        Project::new().run_program(&["sh", "-c", &script]),
        "platform\n"
    );
}

#[test]
fn release_workflow_passes_actionlint() {
    Project::new().run_program(&[
        "actionlint",
        &repository_path(".github/workflows/release.yml"),
    ]);
}
