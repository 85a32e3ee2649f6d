//! Groups the lines of help into entries, each with one flag's signature and its description.
//!
//! The *signature* is the names and value placeholders at the start of an entry, such as
//! `-o, --output=FILE`. A *gap* is a run of two or more spaces, which separates columns. A *panel*
//! is a box that typer or rich draws around a list.

use super::{
    lines::{Line, Section},
    signature::{FlagName, Layout, Signature, is_negation_of},
    text::split_at_gap,
};

/// The extra indentation with which `--long` lines up with the one in `-l, --long`.
const SHORT_FLAG_WIDTH: usize = 4;
/// Only descriptions are indented further than this.
const MAX_ENTRY_INDENT: usize = 16;
/// A help is taken to write placeholders as `<file>` if more than one in this many signatures does.
const ANGLE_BRACKET_RATIO: usize = 5;

/// The lines that list and describe one flag.
pub(super) struct FlagEntry<'a> {
    /// The flag's names and placeholders.
    pub signature: Signature<'a>,
    /// The lines of each paragraph of the description.
    pub paragraphs: Vec<Vec<&'a str>>,
    /// Whether a panel marks the flag as required.
    pub is_starred: bool,
    indent: usize,
    /// The column at which the description starts, once that is known.
    description_column: Option<usize>,
}

impl<'a> FlagEntry<'a> {
    fn new(signature: Signature<'a>, paragraphs: Vec<Vec<&'a str>>, indent: usize) -> Self {
        Self {
            signature,
            paragraphs,
            is_starred: false,
            indent,
            description_column: None,
        }
    }

    /// Splits an entry of a manual page, which may describe several flags, as in
    /// `--author, --committer`.
    pub fn split_by_long_name(mut self) -> Vec<Self> {
        let names = &mut self.signature.names;
        let first_long = names
            .iter()
            .find(|name| name.is_long())
            .map(|name| name.spelling.clone())
            .unwrap_or_default();
        let is_other_flag = |name: &mut FlagName<'_>| {
            name.is_long()
                && name.spelling != first_long
                && !is_negation_of(&name.spelling, &first_long)
        };

        let mut entries = Vec::new();
        for name in names.extract_if(.., is_other_flag) {
            let signature = Signature {
                names: vec![name],
                ..Signature::default()
            };
            entries.push(Self::new(signature, self.paragraphs.clone(), 0));
        }
        entries.insert(0, self);
        entries
    }

    /// Returns whether `line` continues the description. `has_signature` is whether it could start
    /// an entry.
    fn is_continued_by(&self, line: &Line, has_signature: bool) -> bool {
        if line.is_heading {
            return false;
        }
        // tsc indents neither its flags nor their descriptions.
        if self.indent == 0 && line.indent == 0 {
            return !has_signature
                && self.paragraphs.len() == 1
                && self.description_column.unwrap_or(0) == 0;
        }

        // A line that looks like a flag continues the description only if it is indented too far to
        // be the next entry. Any other line needs only to be indented further than the entry.
        match self.description_column {
            Some(column) => {
                line.indent >= column || (!has_signature && line.indent > self.indent + 1)
            }
            None if has_signature => line.indent > self.indent + SHORT_FLAG_WIDTH,
            None => line.indent > self.indent,
        }
    }

    fn push_line(&mut self, text: &'a str) {
        if let Some(paragraph) = self.paragraphs.last_mut() {
            paragraph.push(text);
        }
    }
}

/// Finds the entries among `lines`, in any section.
pub(super) fn find_entries(lines: &[Line]) -> Vec<FlagEntry<'_>> {
    let first_columns = || {
        lines
            .iter()
            .filter(|line| line.text.starts_with('-'))
            .map(|line| split_at_gap(&line.text).0)
    };
    let angle_bracket_count = first_columns()
        .filter(|column| column.contains(" <"))
        .count();
    let mut scanner = EntryScanner {
        uses_angle_brackets: angle_bracket_count * ANGLE_BRACKET_RATIO > first_columns().count(),
        ..EntryScanner::default()
    };
    for line in lines {
        scanner.scan_line(line);
    }
    scanner.entries
}

/// The state of one pass over the lines. Each line continues the last entry, starts one, or ends
/// it.
#[derive(Default)]
struct EntryScanner<'a> {
    entries: Vec<FlagEntry<'a>>,
    uses_angle_brackets: bool,
    /// Whether more lines can be added to the last entry.
    is_entry_open: bool,
    /// The column at which the most recent descriptions started.
    description_column: Option<usize>,
    /// The column of the long names, if they have one of their own.
    long_name_column: Option<usize>,
    /// The indentation of the previous line if it was prose. A flag there continues that prose.
    prose_indent: Option<usize>,
}

impl<'a> EntryScanner<'a> {
    fn get_open_entry(&mut self) -> Option<&mut FlagEntry<'a>> {
        if self.is_entry_open {
            self.entries.last_mut()
        } else {
            None
        }
    }

    fn scan_line(&mut self, line: &'a Line) {
        if line.text.is_empty() {
            if let Some(entry) = self.get_open_entry() {
                entry.paragraphs.push(Vec::new());
            }
            self.prose_indent = None;
            return;
        }

        // A flag without a short name is indented to the column of the long names. It starts an
        // entry, although its indentation suggests a continuation.
        let is_in_long_name_column = self.long_name_column == Some(line.indent)
            && line.has_gap()
            && line.text.starts_with("--");
        let signature = if is_in_long_name_column || self.can_start_entry(line) {
            self.parse_signature(line)
        } else {
            None
        };
        if !is_in_long_name_column
            && let Some(entry) = self.get_open_entry()
            && entry.is_continued_by(line, signature.is_some())
        {
            entry.push_line(&line.text);
            if entry.description_column.is_none() {
                entry.description_column = Some(line.indent);
                self.description_column = Some(line.indent);
            }
        } else if let Some(signature) = signature {
            self.add_signature(line, signature);
            self.is_entry_open = true;
            self.prose_indent = None;
        } else {
            let is_prose = !line.is_heading
                && !line.has_gap()
                && !line.text.ends_with(':')
                && !line.text.starts_with('-');
            self.is_entry_open = false;
            self.prose_indent = is_prose.then_some(line.indent);
        }
    }

    fn can_start_entry(&self, line: &Line) -> bool {
        // In a usage, an example or prose, a wrapped line may start with a flag, so only a line
        // with columns is an entry there.
        let is_running_text = matches!(line.section, Section::Usage | Section::Examples)
            || self.prose_indent == Some(line.indent);
        line.indent <= MAX_ENTRY_INDENT && (line.has_gap() || !is_running_text)
    }

    fn parse_signature(&self, line: &'a Line) -> Option<Signature<'a>> {
        let line_length = line.indent + line.text.len();
        let layout = Layout {
            description_length: self
                .description_column
                .and_then(|column| line_length.checked_sub(column)),
            uses_angle_brackets: self.uses_angle_brackets,
            is_in_panel: line.is_in_panel,
        };
        Signature::parse(&line.text, layout)
    }

    /// Starts an entry, or adds the names to an entry whose signature is unfinished.
    fn add_signature(&mut self, line: &Line, mut signature: Signature<'a>) {
        let signature_length = line.text.len() - signature.description.len();
        if let Some(index) = line.text[..signature_length].find("  --") {
            // The name starts after the two spaces of the gap.
            self.long_name_column = Some(line.indent + index + 2);
        }
        let column = (!signature.description.is_empty()).then_some(line.indent + signature_length);
        if line.has_gap() {
            self.description_column = column.or(self.description_column);
        }

        if let Some((index, second_signature)) = find_second_signature(signature.description) {
            signature.description = &signature.description[..index];
            let paragraphs = vec![vec![second_signature.description]];
            self.entries
                .push(FlagEntry::new(second_signature, paragraphs, line.indent));
        }

        // A long name shifts the description on its own line, but not on the following lines.
        let column = column.map(|column| column.min(line.indent + MAX_ENTRY_INDENT));
        if let Some(entry) = self.get_open_entry()
            && entry.signature.is_unfinished
        {
            entry.signature.names.extend(signature.names);
            entry.signature.is_unfinished = signature.is_unfinished;
            entry.description_column = column.or(entry.description_column);
            entry.push_line(signature.description);
        } else {
            let first_paragraph = if column.is_some() {
                vec![signature.description]
            } else {
                Vec::new()
            };
            self.entries.push(FlagEntry {
                is_starred: line.is_starred,
                description_column: column,
                ..FlagEntry::new(signature, vec![first_paragraph], line.indent)
            });
        }
    }
}

/// zip prints two entries of short flags on one line. Returns the second one, with its offset.
fn find_second_signature(description: &str) -> Option<(usize, Signature<'_>)> {
    let mut flag_offsets = description.match_indices("  -").map(|(index, _)| index + 2);
    // A short flag is 2 bytes long, so bytes 2 and 3 are the gap after it.
    let offset = flag_offsets.find(|&offset| description[offset..].get(2..4) == Some("  "))?;
    Some((
        offset,
        Signature::parse(&description[offset..], Layout::default())?,
    ))
}
