//! Splits a list of subcommands or of positional arguments into its items.
//!
//! A *gap* is a run of two or more spaces, which separates the columns of a program's help.

use super::{
    lines::{Line, Section},
    text::{is_upper_case, split_at_gap},
};

/// The extra indentation of a nested item.
const NESTED_INDENT: usize = 2;

/// One line of a list, with the lines that continue it.
pub(super) struct ListItem<'a> {
    /// The first column, which has the name.
    pub head: &'a str,
    /// The lines of the description. The first is the rest of the item's own line, and may be
    /// empty.
    pub description_lines: Vec<&'a str>,
    /// Whether the item is marked as required with `*`, in a box that typer or rich draws.
    pub is_starred: bool,
}

/// The level of a list from which items are collected.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ListLevel {
    /// The outermost items.
    Top,
    /// The items under another item, where argparse lists subcommands.
    Nested,
}

/// Collects the items at `level` of all lists in `section`.
pub(super) fn find_items(lines: &[Line], section: Section, level: ListLevel) -> Vec<ListItem<'_>> {
    let mut items = Vec::<ListItem<'_>>::new();
    let mut item_indent = None;
    let mut parent_indent = None;
    for line in lines.iter().filter(|line| !line.text.is_empty()) {
        let (head, description) = split_item(&line.text);
        // The branches are, in order: a line that ends the list, a continuation of the last item,
        // the parent of nested items, and a possible new item.
        if line.section != section
            || line.is_heading
            || (line.indent == 0 && description.is_empty())
        {
            item_indent = None;
            parent_indent = None;
        } else if item_indent.is_some_and(|indent| line.indent > indent) {
            if let Some(item) = items.last_mut() {
                item.description_lines.push(&line.text);
            }
        } else if level == ListLevel::Nested
            && parent_indent.is_none_or(|indent| line.indent <= indent)
        {
            item_indent = None;
            parent_indent = Some(line.indent);
        } else {
            let is_at_level = level == ListLevel::Top
                || parent_indent.is_some_and(|indent| line.indent == indent + NESTED_INDENT);
            // `{send,list}`, `<command>` and `COMMAND` stand for subcommands, and are not names.
            let is_command_placeholder = section == Section::Commands
                && (head.starts_with(['{', '<']) || is_upper_case(head));
            if is_at_level && !is_command_placeholder {
                item_indent = Some(line.indent);
                items.push(ListItem {
                    head,
                    description_lines: vec![description],
                    is_starred: line.is_starred,
                });
            }
        }
    }
    items
}

/// Splits a line into its head and its description, at a dash or at a gap, whichever comes first.
fn split_item(text: &str) -> (&str, &str) {
    match text.split_once(" - ") {
        Some((head, description)) if !head.trim_end().contains("  ") => {
            (head.trim_end(), description)
        }
        _ => split_at_gap(text),
    }
}
