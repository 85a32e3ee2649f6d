//! Converts one line of help to plain text, with the layout properties that the parser relies on.
//!
//! A *gap* is a run of two or more spaces, which separates columns. A *panel* is a box that typer
//! or rich draws around a list.

use anstream::adapter::strip_str;

const TAB_WIDTH: usize = 8;

/// The part of the help to which a line belongs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Section {
    /// The text before any heading, or under one such as "Description".
    Intro,
    /// The usage patterns.
    Usage,
    /// A list of subcommands.
    Commands,
    /// A list of positional arguments.
    Arguments,
    /// Example command lines.
    Examples,
    /// Any other section, including the lists of flags.
    Other,
}

/// One line of help.
#[derive(Debug)]
pub(super) struct Line {
    /// The column at which `text` starts.
    pub indent: usize,
    /// The text, without white space at either end.
    pub text: String,
    /// The section to which the line belongs.
    pub section: Section,
    /// Whether the line starts its section.
    pub is_heading: bool,
    /// Whether the line is in a panel, where each part of a flag has its own column.
    pub is_in_panel: bool,
    /// Whether a panel marks the line's argument as required, with `*`.
    pub is_starred: bool,
}

/// Returns whether `character` is a box-drawing character.
pub(crate) fn is_box_border(character: char) -> bool {
    ('\u{2500}'..='\u{257f}').contains(&character)
}

impl Line {
    /// Normalizes `raw_line`. Its section is assigned later.
    pub fn parse(raw_line: &str) -> Self {
        let mut text = to_plain_text(raw_line);
        let is_in_panel = text.starts_with(['│', '┃', '║']);
        let mut is_starred = false;
        if text.starts_with(is_box_border) {
            text = text.replace(is_box_border, " ");
            if !is_in_panel {
                // The title in a panel's top border becomes a heading.
                let title = text.trim();
                text = if title.is_empty() {
                    String::new()
                } else {
                    format!("{title}:")
                };
            } else if text.trim_start().starts_with("* ") {
                text = text.replacen('*', " ", 1);
                is_starred = true;
            }
        }

        Self {
            indent: text.len() - text.trim_start_matches(' ').len(),
            text: text.trim().to_owned(),
            section: Section::Intro,
            is_heading: false,
            is_in_panel,
            is_starred,
        }
    }

    /// Returns whether the line has a gap, and so has columns.
    pub fn has_gap(&self) -> bool {
        self.text.contains("  ")
    }

    /// Returns whether the line lists flags as npm does: `[-g|--global] [--force]`, without
    /// indentation.
    pub fn is_npm_flag_list(&self) -> bool {
        self.indent == 0 && self.text.starts_with("[-")
    }
}

/// Removes ANSI escapes, and a manual page's overstrikes and typographic hyphens. A tab becomes a
/// gap.
fn to_plain_text(raw_line: &str) -> String {
    let mut text = String::with_capacity(raw_line.len());
    let mut column = 0;
    for character in raw_line.chars() {
        match character {
            // A backspace starts an overstrike, with which a manual page prints bold text.
            '\u{8}' => column -= usize::from(text.pop().is_some()),
            '\t' => {
                let width = (TAB_WIDTH - column % TAB_WIDTH).max(2);
                text.extend(std::iter::repeat_n(' ', width));
                column += width;
            }
            _ => {
                text.push(match character {
                    // These are the hyphen, the non-breaking hyphen and the minus sign. U+00A0 is
                    // the no-break space.
                    '\u{2010}' | '\u{2011}' | '\u{2212}' => '-',
                    '\u{a0}' => ' ',
                    _ => character,
                });
                column += 1;
            }
        }
    }
    strip_str(&text).to_string()
}
