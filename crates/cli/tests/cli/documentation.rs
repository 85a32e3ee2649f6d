//! Tests of the links between the Markdown pages of the repository.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use crate::harness::{list_manual_pages, repository_path};

/// The Markdown pages outside `docs/` whose links are checked.
const TOP_LEVEL_PAGES: [&str; 3] = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"];

/// A link from a Markdown page to a file of the repository.
struct RelativeLink {
    /// The destination as written in the page.
    destination: String,
    /// The file or directory that the destination refers to.
    target_path: PathBuf,
    /// The part of the destination after `#`.
    anchor: Option<String>,
}

/// Returns the text before, between and after the pairs of `delimiter`.
fn remove_delimited_spans(text: &str, delimiter: &str) -> String {
    text.split(delimiter).step_by(2).collect()
}

/// Reads a page without its fenced code blocks, which contain neither links nor headings.
fn read_prose(page_path: &Path) -> String {
    remove_delimited_spans(&fs::read_to_string(page_path).unwrap(), "```")
}

/// Returns the inline links and images of a page, except for those with a URL scheme.
fn list_relative_links(page_path: &Path) -> Vec<RelativeLink> {
    let prose = remove_delimited_spans(&read_prose(page_path), "`");
    let mut links = Vec::new();
    for fragment in prose.split("](").skip(1) {
        let (destination, _) = fragment.split_once(')').unwrap();
        if destination.contains(':') {
            continue;
        }

        let (relative_path, anchor) = match destination.split_once('#') {
            Some((relative_path, anchor)) => (relative_path, Some(anchor.to_owned())),
            None => (destination, None),
        };
        let target_path = if relative_path.is_empty() {
            page_path.to_owned()
        } else {
            page_path.parent().unwrap().join(relative_path)
        };
        links.push(RelativeLink {
            destination: destination.to_owned(),
            target_path,
            anchor,
        });
    }
    links
}

/// Converts the text of a heading to the anchor that GitHub generates for it.
fn convert_heading_to_anchor(heading: &str) -> String {
    heading
        .to_lowercase()
        .replace(' ', "-")
        .chars()
        .filter(|character| character.is_alphanumeric() || matches!(character, '-' | '_'))
        .collect()
}

/// Returns the anchors of the headings of a page.
fn list_anchors(page_path: &Path) -> BTreeSet<String> {
    read_prose(page_path)
        .lines()
        .filter_map(|line| line.strip_prefix('#'))
        .filter_map(|line| line.trim_start_matches('#').strip_prefix(' '))
        .map(convert_heading_to_anchor)
        .collect()
}

impl RelativeLink {
    /// Whether the target exists, and has a heading for the anchor if the link has one.
    fn is_resolvable(&self) -> bool {
        if !self.target_path.exists() {
            return false;
        }
        self.anchor
            .as_ref()
            .is_none_or(|anchor| list_anchors(&self.target_path).contains(anchor))
    }
}

#[test]
fn every_relative_link_and_anchor_in_the_documentation_resolves() {
    let mut page_paths = list_manual_pages();
    page_paths.extend(TOP_LEVEL_PAGES.map(|name| PathBuf::from(repository_path(name))));

    let mut link_count = 0;
    let mut broken_links = Vec::new();
    for page_path in page_paths {
        for link in list_relative_links(&page_path) {
            link_count += 1;
            if !link.is_resolvable() {
                broken_links.push(format!("{}: {}", page_path.display(), link.destination));
            }
        }
    }
    assert!(link_count > 100, "found only {link_count} links");
    assert!(broken_links.is_empty(), "broken links: {broken_links:#?}");
}

#[test]
fn manual_index_links_to_every_page() {
    let index_path = PathBuf::from(repository_path("docs/README.md"));
    let linked_paths: BTreeSet<_> = list_relative_links(&index_path)
        .into_iter()
        .map(|link| link.target_path)
        .collect();

    let unlisted_paths: Vec<_> = list_manual_pages()
        .into_iter()
        .filter(|page_path| *page_path != index_path && !linked_paths.contains(page_path))
        .collect();
    assert!(
        unlisted_paths.is_empty(),
        "docs/README.md does not link to {unlisted_paths:#?}"
    );
}
