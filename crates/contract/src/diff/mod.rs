//! The diff of two catalogs. It pairs their entries, and applies the change rules to each pair.
//!
//! A *catalog* is what a server lists, and an *entry* is one of its tools, prompts or resource
//! templates. A *finding* is one reported change. The *lock* records the approved catalogs.
//!
//! | Module | Compares or decides |
//! |---|---|
//! | `section`, `renames` | Which entries were added, removed or renamed |
//! | `entry` | Two versions of one entry, by delegating each field to a module below |
//! | `schemas`, `request`, `response`, `context` | Input and output schemas |
//! | `text` | Descriptions, titles, annotations and instructions |
//! | `hints`, `policy`, `metadata` | Hints and task support; tool policies; all other fields |
//! | `security`, `names` | Which findings need a security review |

mod context;
mod entry;
mod hints;
mod metadata;
mod names;
mod policy;
mod renames;
mod request;
mod response;
mod schemas;
mod section;
mod security;
mod text;

use toolkeel_schema::Digest;

pub(crate) use self::entry::{EntryVersion, compare_entries};
use self::{section::SectionDiff, text::compare_instructions};
use crate::{
    Catalog, Finding, Section,
    rules::catalog::{ERA_CHANGED, PIN_MISMATCH, SERVER_ADDED, SERVER_REMOVED},
};

/// Returns the changes from `old` to `new`. If there are none, the two catalogs have the same
/// meaning and the same wording.
pub fn diff_catalogs(old: &Catalog, new: &Catalog) -> Vec<Finding> {
    diff_with_renames(old, new, &[])
}

/// Works like [`diff_catalogs`], with tool renames that the user has specified as pairs of the old
/// and the new name. They take precedence over detected renames.
pub fn diff_with_renames(
    old: &Catalog,
    new: &Catalog,
    explicit_renames: &[(String, String)],
) -> Vec<Finding> {
    let mut findings = Vec::new();
    findings.extend(compare_instructions(
        old.instructions.as_deref(),
        new.instructions.as_deref(),
    ));
    for section in Section::ALL {
        let explicit_renames = if section == Section::Tools {
            explicit_renames
        } else {
            &[]
        };
        SectionDiff { section, old, new }.append_findings(explicit_renames, &mut findings);
    }
    findings
}

/// Works like [`diff_catalogs`] for the named server, which may be absent from either side. It also
/// reports a change of the protocol generation: from MCP with a handshake to MCP without, or back.
pub fn diff_server(server: &str, old: Option<&Catalog>, new: Option<&Catalog>) -> Vec<Finding> {
    let mut findings = Vec::new();
    match (old, new) {
        (Some(old), Some(new)) => {
            findings.extend(compare_protocol_generations(old, new));
            findings.extend(diff_catalogs(old, new));
        }
        (Some(_), None) => {
            let message = "the server is in the lock, but was removed";
            findings.push(Finding::new(&SERVER_REMOVED, message));
        }
        (None, None) => findings.push(Finding::new(&SERVER_ADDED, "the server is not locked")),
        (None, Some(new)) => {
            findings.push(Finding::new(&SERVER_ADDED, "the server is new"));
            // Nothing in a new server has been reviewed, so every entry is reported.
            findings.extend(diff_catalogs(&Catalog::default(), new));
        }
    }
    findings
        .into_iter()
        .map(|finding| finding.with_server(Some(server)))
        .collect()
}

fn compare_protocol_generations(old: &Catalog, new: &Catalog) -> Option<Finding> {
    let old = old.protocol_generation?;
    let new = new.protocol_generation?;
    if old == new {
        return None;
    }

    let message = format!(
        "the server was locked with the {old} protocol generation, and now uses the {new} one"
    );
    Some(Finding::new(&ERA_CHANGED, message))
}

/// Returns a finding if there are `pins`, and none is the catalog's contract or surface digest. A
/// *pin* is a digest that `toolkeel.toml` requires the server to match.
pub fn check_pin(server: &str, catalog: &Catalog, pins: &[Digest]) -> Option<Finding> {
    if pins.is_empty() {
        return None;
    }
    let digests = catalog.compute_digests();
    if pins.iter().any(|&pin| digests.contains(pin)) {
        return None;
    }

    let message = format!(
        "the catalog matches no `pin`: its contract digest is {}",
        digests.contract
    );
    Some(Finding::new(&PIN_MISMATCH, message).with_server(Some(server)))
}
