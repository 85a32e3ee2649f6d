//! Assigns each line of help to a [`Section`].
//!
//! A *pattern* is one synopsis in the usage, such as `ship [-v] <crate>`. A *gap* is a run of two
//! or more spaces, which separates columns. A *panel* is a box that typer or rich draws around a
//! list.
//!
//! | Current section | Line | Next section |
//! |---|---|---|
//! | Any | Starts with a label such as `usage:` | `Usage` |
//! | Any | Is a heading | The section that the heading names |
//! | `Usage` | Is blank after a pattern, and no pattern follows | The section that resumes after the usage |
//! | `Usage` | Starts a sentence at the heading's margin | The section that resumes after the usage |
//! | `Usage` | Starts with a flag, to the left of the patterns | `Other` |

use super::{
    lines::{Line, Section},
    text::{is_upper_case, split_at_gap},
};

const MAX_TITLE_WORDS: usize = 5;
const MAX_USAGE_LABEL_INDENT: usize = 4;
const MAX_HEADING_INDENT: usize = 2;
/// How many lines are searched for the next one that is not blank.
const LOOKAHEAD_LINES: usize = 3;

/// Splits `help` into normalized lines, each with its section.
pub(super) fn parse_lines(help: &str) -> Vec<Line> {
    let mut lines = Vec::<Line>::new();
    for line in help.lines().map(Line::parse) {
        match lines.last_mut() {
            // A usage pattern may be wrapped in the middle of a word.
            Some(previous)
                if line.indent == 0
                    && previous.text.ends_with(['=', '['])
                    && previous.text.contains("[-") =>
            {
                previous.text += &line.text;
            }
            _ => lines.push(line),
        }
    }

    let mut tracker = SectionTracker {
        section: Section::Intro,
        section_after_usage: Section::Intro,
        heading_indent: 0,
        usage_indent: 0,
        has_content: false,
    };
    for index in 0..lines.len() {
        let neighbors = Neighbors::new(&lines, index);
        tracker.classify_line(&mut lines[index], &neighbors);
    }
    lines
}

/// What the surrounding lines imply about a line.
struct Neighbors {
    /// The indentation of the next line that is not blank.
    next_indent: Option<usize>,
    follows_blank: bool,
    /// Whether the previous and the next line start with the same word, as two usage patterns do.
    start_with_same_word: bool,
    /// Whether the next line is a subcommand in a panel. Such a panel can have any title.
    precedes_command_panel: bool,
}

impl Neighbors {
    fn new(lines: &[Line], index: usize) -> Self {
        fn get_first_word(line: Option<&Line>) -> Option<&str> {
            line?.text.split_once(' ').map(|(word, _)| word)
        }

        let previous = lines[..index].last();
        let next = lines.get(index + 1);
        let mut following = lines[index + 1..].iter().take(LOOKAHEAD_LINES);
        Self {
            next_indent: following
                .find(|line| !line.text.is_empty())
                .map(|line| line.indent),
            follows_blank: previous.is_none_or(|line| line.text.is_empty()),
            start_with_same_word: get_first_word(previous)
                .is_some_and(|word| Some(word) == get_first_word(next)),
            precedes_command_panel: next.is_some_and(is_command_in_panel),
        }
    }
}

/// A positional in a panel has its type in the second column, and a subcommand does not.
fn is_command_in_panel(line: &Line) -> bool {
    let (name, rest) = split_at_gap(&line.text);
    let (second_column, _) = split_at_gap(rest);
    line.is_in_panel
        && name.starts_with(char::is_lowercase)
        && !second_column.starts_with(['<', '['])
        && !is_upper_case(second_column)
}

struct SectionTracker {
    section: Section,
    /// The section that resumes when the usage ends. It is `Usage` under a manual page's heading,
    /// where only the next heading ends the usage.
    section_after_usage: Section,
    heading_indent: usize,
    /// The column of the pattern that follows a usage label on its line, or 0.
    usage_indent: usize,
    /// Whether the section has had any text after its heading.
    has_content: bool,
}

impl SectionTracker {
    fn classify_line(&mut self, line: &mut Line, neighbors: &Neighbors) {
        let is_in_usage = self.section == Section::Usage;
        if let Some(pattern) = strip_usage_label(&line.text)
            && line.indent <= MAX_USAGE_LABEL_INDENT
            // `or:` labels a further pattern, so it cannot start the usage.
            && (is_in_usage || !line.text.starts_with("or"))
        {
            let label_length = line.text.len() - pattern.trim_start().len();
            self.start_usage(line, label_length);
        } else if line.text.is_empty() {
            // Blank lines may separate the patterns, as in a manual page.
            let is_manual_section_open = self.section_after_usage == Section::Usage
                && neighbors.next_indent > Some(self.heading_indent);
            if is_in_usage
                && self.has_content
                && !neighbors.start_with_same_word
                && !is_manual_section_open
            {
                self.section = self.section_after_usage;
            }
        } else if is_in_usage && line.text.starts_with('-') && line.indent < self.usage_indent {
            self.section = Section::Other;
        } else if line.indent <= MAX_HEADING_INDENT
            && !line.is_in_panel
            && line.text.starts_with(char::is_alphabetic)
        {
            self.classify_possible_heading(line, neighbors);
        } else {
            self.has_content = true;
        }
        line.section = self.section;
    }

    /// Enters the usage section, and removes the label from `line`.
    fn start_usage(&mut self, line: &mut Line, label_length: usize) {
        if self.section != Section::Usage {
            // The introduction continues after the usage, but a list does not.
            self.section_after_usage = if self.section == Section::Intro {
                Section::Intro
            } else {
                Section::Other
            };
            self.heading_indent = line.indent;
        }

        line.text.drain(..label_length);
        line.indent += label_length;
        line.is_heading = line.text.is_empty();
        self.section = Section::Usage;
        self.has_content = !line.is_heading;
        self.usage_indent = if self.has_content { line.indent } else { 0 };
    }

    fn classify_possible_heading(&mut self, line: &mut Line, neighbors: &Neighbors) {
        let text = &line.text;
        let is_short = text.split(' ').count() <= MAX_TITLE_WORDS && !line.has_gap();
        let opens_list = neighbors.next_indent > Some(line.indent);
        // A heading has one of three forms: `OPTIONS`, a plain `Options` above an indented list, or
        // the label `Options:`.
        let is_upper_case_title =
            is_short && line.indent == 0 && !text.contains(char::is_lowercase);
        let is_plain_title = is_short
            && line.indent == 0
            && neighbors.follows_blank
            && (opens_list || text.ends_with(" commands"))
            && text.starts_with(char::is_uppercase)
            && !text.ends_with('.');
        let is_label = text.ends_with(':')
            && !line.has_gap()
            && (line.indent <= self.heading_indent + 1
                || (neighbors.follows_blank && opens_list && is_short));

        if !is_upper_case_title && !is_plain_title && !is_label {
            let is_prose_after_usage = self.section == Section::Usage
                && self.has_content
                && line.indent <= self.heading_indent
                && text.starts_with(char::is_uppercase);
            if is_prose_after_usage {
                self.section = self.section_after_usage;
            } else {
                self.has_content = true;
            }
            return;
        }

        let section = match classify_heading(text) {
            Section::Other if neighbors.precedes_command_panel => Section::Commands,
            section => section,
        };
        // A long sentence that ends in a colon does not end the introduction.
        line.is_heading = is_short || self.section != Section::Intro || section != Section::Other;
        if line.is_heading {
            let is_manual_heading = is_upper_case_title && !text.ends_with(':');
            self.section = section;
            self.section_after_usage = if is_manual_heading {
                Section::Usage
            } else {
                Section::Other
            };
            self.heading_indent = line.indent;
            self.has_content = false;
        }
    }
}

/// Returns what follows a label such as `usage:` at the start of `text`.
fn strip_usage_label(text: &str) -> Option<&str> {
    let (label, rest) = text.split_once(':')?;
    let is_usage_label = ["usage", "error: usage", "or", "syntax"]
        .iter()
        .any(|name| label.eq_ignore_ascii_case(name));
    is_usage_label.then_some(rest)
}

fn classify_heading(heading: &str) -> Section {
    let heading = heading.to_lowercase();
    let contains_any = |terms: &[&str]| terms.iter().any(|term| heading.contains(term));
    match heading.trim_end_matches(':') {
        "usage" | "synopsis" => Section::Usage,
        "description" | "name" | "about" => Section::Intro,
        "arguments" | "args" | "positionals" | "parameters" | "operands" => Section::Arguments,
        _ if contains_any(&["example"]) => Section::Examples,
        _ if contains_any(&["positional"]) => Section::Arguments,
        // This arm precedes the next, so that "Subcommand options" is not a list of subcommands.
        _ if contains_any(&[
            "option",
            "flag",
            "argument",
            "command line",
            "command-line",
            "alias",
        ]) =>
        {
            Section::Other
        }
        _ if contains_any(&["commands", "subcommand", "command> is", "command is"]) => {
            Section::Commands
        }
        "command" | "actions" | "verbs" | "tasks" => Section::Commands,
        _ => Section::Other,
    }
}
