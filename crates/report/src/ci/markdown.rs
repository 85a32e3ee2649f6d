//! Markdown for a pull request comment or a job summary.
//!
//! GitHub turns even escaped text into mentions and links, except within `<code>`. So everything
//! but plain words is put in `<code>`, with its punctuation written as HTML entities.
//!
//! A *finding* is one change or lint result, and its *subject* is the tool, prompt, resource
//! template or server that it is about. A *group* has the findings that apply to the same subjects.
//! A finding is *suppressed* if the user has accepted it, and a server is *unchecked* if it was
//! skipped or could not be read.

use std::fmt::Write;

use toolkeel_contract::Subject;

use crate::{
    Report, WordDiff,
    details::{format_evidence, format_subject, format_title, get_subject_name, pluralize},
    escape::escape_line,
    group::{FindingGroup, GroupedFinding, ServerGroups, group_findings},
};

/// The size of the page, which leaves a margin below GitHub's limit of 65,536 characters.
const MAX_PAGE_BYTES: usize = 60_000;
/// The length at which a single name, message or detail is truncated.
const MAX_TEXT_BYTES: usize = 1_500;
/// The number of subjects that a row lists.
const MAX_SUBJECTS_PER_ROW: usize = 10;
/// The number of details that a row shows.
const MAX_DETAILS_PER_ROW: usize = 3;
/// GitHub may link a number of this length as an abbreviated commit hash.
const MIN_COMMIT_HASH_LENGTH: usize = 7;
/// The ASCII punctuation that has no effect within `<code>` in a table cell.
const INERT_PUNCTUATION: &str = "\"'(),-/;=?+%{}";

/// The columns are a finding's level (such as `breaking`), subjects, description and file location.
const TABLE_HEADER: &str = "| Grade | In | Finding | Where |\n|---|---|---|---|\n";

/// Formats untrusted text as inline code.
pub fn format_code(text: &str) -> String {
    wrap_in_code_element(&truncate_and_escape(text))
}

/// Formats one of toolkeel's messages, which may contain a server's names and values. Text in
/// backticks, and each word that GitHub could link, becomes inline code.
pub fn format_message(text: &str) -> String {
    let mut markdown = String::new();
    for (index, span) in truncate_and_escape(text).split('`').enumerate() {
        let is_in_backticks = index % 2 == 1;
        if is_in_backticks {
            // An empty span is kept too. Otherwise the words around it could join into a link.
            markdown.push_str(&wrap_in_code_element(span));
        } else {
            let words: Vec<_> = span.split(' ').map(format_word).collect();
            markdown.push_str(&words.join(" "));
        }
    }
    markdown
}

/// Returns a plain word or a short number as it is, and anything else as inline code. A word with
/// both letters and digits could refer to a commit or an issue.
fn format_word(word: &str) -> String {
    let trimmed = word
        .trim_start_matches('(')
        .trim_end_matches([',', '.', ';', ':', ')']);
    let is_plain_word = trimmed
        .chars()
        .all(|character| character.is_alphabetic() || matches!(character, '\'' | '-'));
    let is_short_number =
        trimmed.len() < MIN_COMMIT_HASH_LENGTH && trimmed.bytes().all(|byte| byte.is_ascii_digit());
    if is_plain_word || is_short_number {
        word.to_owned()
    } else {
        wrap_in_code_element(word)
    }
}

fn truncate_and_escape(text: &str) -> String {
    let prefix = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
    let ellipsis = if prefix.len() < text.len() { "…" } else { "" };
    escape_line(prefix) + ellipsis
}

/// Wraps text that has passed through [`truncate_and_escape`] in `<code>`.
fn wrap_in_code_element(text: &str) -> String {
    let mut html = String::from("<code>");
    for (index, character) in text.char_indices() {
        if is_inert(
            character,
            &text[..index],
            &text[index + character.len_utf8()..],
        ) {
            html.push(character);
        } else {
            let _ = write!(html, "&#{};", u32::from(character));
        }
    }
    html + "</code>"
}

/// Returns whether `character`, between the texts `before` and `after`, cannot act as markup.
fn is_inert(character: char, before: &str, after: &str) -> bool {
    match character {
        // Within a word, an underscore does not start emphasis.
        '_' => before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric),
        // `www.` starts a link.
        '.' => !before
            .as_bytes()
            .last_chunk::<3>()
            .is_some_and(|word| word.eq_ignore_ascii_case(b"www")),
        // Before other characters, a colon could form a URL or an emoji.
        ':' => {
            after.starts_with(|next: char| matches!(next, ' ' | '"' | '{') || next.is_ascii_digit())
        }
        _ => !character.is_ascii_punctuation() || INERT_PUNCTUATION.contains(character),
    }
}

/// A page that omits the rows that would exceed [`MAX_PAGE_BYTES`].
struct Page {
    text: String,
    /// The heading of the current section, until one of its rows is added.
    pending_heading: Option<String>,
    omitted_row_count: usize,
}

impl Page {
    fn new(introduction: String) -> Self {
        Self {
            text: introduction,
            pending_heading: None,
            omitted_row_count: 0,
        }
    }

    /// Starts a section. Its heading is written only if the section gets a row.
    fn start_section(&mut self, heading: String) {
        self.pending_heading = Some(heading);
    }

    fn add_row(&mut self, row: &str) {
        if self.text.len() + row.len() < MAX_PAGE_BYTES {
            self.text.extend(self.pending_heading.take());
            self.text.push_str(row);
        } else {
            self.omitted_row_count += 1;
        }
    }

    fn into_text(mut self) -> String {
        if self.omitted_row_count > 0 {
            let rows = pluralize(self.omitted_row_count, "row");
            let _ = writeln!(self.text, "\nFor {rows} more, see the text report.");
        }
        self.text
    }
}

impl Report {
    /// Returns the report as GitHub-flavored Markdown that fits in one comment.
    pub fn to_markdown(&self) -> String {
        let outcome = if self.has_passed() {
            "passed"
        } else {
            "failed"
        };
        let verdict = self.format_verdict();
        let totals = self.format_totals();
        let next_step = self.format_next_step(format_message);
        let mut page = Page::new(format!(
            "## toolkeel {outcome}\n\n**{verdict}**{totals}{next_step}\n"
        ));

        // The notes have no heading, only the empty line that precedes a list.
        page.start_section("\n".to_owned());
        let unchecked_notes = self.list_unchecked_notices().map(|notice| notice.text);
        for note in unchecked_notes.chain(self.warnings.iter().cloned()) {
            page.add_row(&format!("- Note: {}\n", format_message(&note)));
        }

        for ServerGroups { server, groups } in group_findings(&self.findings, self.threshold) {
            let heading = server.map(|server| format!("\n### {}\n", format_code(server)));
            page.start_section(format!("{}\n{TABLE_HEADER}", heading.unwrap_or_default()));
            for group in &groups {
                let subjects = format_subject_list(&group.subjects);
                for finding in &group.findings {
                    page.add_row(&self.format_table_row(group, &subjects, finding));
                }
            }
        }

        page.start_section("\n### Suppressed\n\n".to_owned());
        for suppressed in &self.suppressed {
            let subject = format_code(&format_subject(&suppressed.finding));
            let title = format_message(&format_title(&suppressed.finding));
            let details = format_message(&suppressed.list_details().join("; "));
            page.add_row(&format!("- {subject}: {title}; {details}\n"));
        }
        page.into_text()
    }

    /// Formats one finding of `group`. `subjects` is the group's formatted list of subjects.
    fn format_table_row(
        &self,
        group: &FindingGroup<'_>,
        subjects: &str,
        GroupedFinding { finding, diff }: &GroupedFinding<'_>,
    ) -> String {
        let emphasis = if self.threshold.is_failure(finding) {
            "**"
        } else {
            ""
        };
        let level = self.threshold.get_level(finding).name;

        let mut description = format!(
            "{} (`{}`)",
            format_message(&format_title(finding)),
            finding.rule.id
        );
        let evidence = format_evidence(finding, group.has_several_subjects());
        let details = diff.iter().map(WordDiff::to_plain_text).chain(evidence);
        for detail in details.take(MAX_DETAILS_PER_ROW) {
            let _ = write!(description, "<br>{}", format_code(&detail));
        }

        let location = match &finding.location {
            Some(location) => format_code(&location.to_string()),
            None => String::new(),
        };
        format!("| {emphasis}{level}{emphasis} | {subjects} | {description} | {location} |\n")
    }
}

fn format_subject_list(subjects: &[&Subject]) -> String {
    let listed_subjects = subjects.iter().take(MAX_SUBJECTS_PER_ROW);
    let mut names: Vec<_> = listed_subjects
        .map(|subject| format_code(get_subject_name(subject)))
        .collect();
    if subjects.len() > MAX_SUBJECTS_PER_ROW {
        names.push(format!("{} more", subjects.len() - MAX_SUBJECTS_PER_ROW));
    }
    names.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_code_encodes_mentions_links_and_table_separators() {
        assert_eq!(
            format_code("@a www.b http://c get_id|"),
            "<code>&#64;a www&#46;b http&#58;//c get_id&#124;</code>"
        );
    }

    #[test]
    fn format_message_wraps_only_the_words_that_could_be_linked() {
        assert_eq!(
            format_message("`limit` was 7, see #12"),
            "<code>limit</code> was 7, see <code>&#35;12</code>"
        );
    }
}
