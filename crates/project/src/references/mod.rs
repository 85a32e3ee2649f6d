//! Collects references: the occurrences of tool names in a project's other files.
//!
//! Permission lists, hooks, agents and prompts name tools. A lint checks those names against the
//! servers' actual tools, because a rule for a renamed tool silently stops applying.

mod hook_matchers;
mod markdown;
mod name_formats;
pub(crate) mod settings;

use std::path::Path;

use toolkeel_contract::Reference;
use walkdir::WalkDir;

use crate::{
    Error,
    client_profiles::ClientProfile,
    document::Document,
    text::{format_relative_path, read_bytes},
};

/// The maximum search depth below each directory in a client's `reference_paths`.
const MAX_DEPTH: usize = 6;

/// Returns the references in every client's files in `directory`, located relative to `root`.
pub(crate) fn collect_from_directory(
    directory: &Path,
    root: &Path,
) -> Result<Vec<Reference>, Error> {
    let mut reference_paths: Vec<&str> = ClientProfile::list_all()
        .flat_map(|client| client.reference_paths)
        .copied()
        .collect();
    // Cursor keeps this file next to its user-level server list.
    if directory.ends_with(".cursor") {
        reference_paths.push("permissions.json");
    }

    let mut references = Vec::new();
    for reference_path in reference_paths {
        // Skills are often symbolic links into a shared directory.
        let entries = WalkDir::new(directory.join(reference_path))
            .max_depth(MAX_DEPTH)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(|entry| entry.file_name() != "node_modules");
        for entry in entries
            .flatten()
            .filter(|entry| entry.file_type().is_file())
        {
            let path = entry.path();
            let extension = path.extension().and_then(|extension| extension.to_str());
            // A JSON file counts only if `reference_paths` names it directly, and a TOML file only
            // in Gemini CLI's `policies` directory. `.mdc` is the Markdown of Cursor's rules.
            let is_settings_file = extension == Some("json") && entry.depth() == 0;
            let is_policy_file = extension == Some("toml") && reference_path.ends_with("policies");

            if matches!(extension, Some("md" | "mdc")) {
                references.extend(collect_from_markdown_file(path, root)?);
            } else if is_settings_file || is_policy_file {
                references.extend(settings::collect_from_settings(&Document::read(
                    root, path,
                )?));
            }
        }
    }
    Ok(references)
}

fn collect_from_markdown_file(path: &Path, root: &Path) -> Result<Vec<Reference>, Error> {
    // Tool names are ASCII, so invalid UTF-8 elsewhere in the file is not an error.
    let bytes = read_bytes(path)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    Ok(markdown::collect_references(
        &text,
        &format_relative_path(root, path),
    ))
}
