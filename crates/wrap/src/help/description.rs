//! Extracts a flag's properties from its description. Many are in *annotations*: bracketed notes
//! such as `[required]` or `(default: 3)`. An annotation that the flag fully represents is removed
//! from its help.
//!
//! The description is the text beside a flag in a program's `--help` output. `values.repeats` means
//! that the flag can be given more than once, `arity` is set if one occurrence takes several
//! values, and `negation` is the flag's opposite, such as `--no-color`.

use std::ops::Range;

use super::{
    signature::FlagName,
    text::{is_upper_case, join_lines, truncate_help},
    value_types::{apply_default, parse_choice_list},
};
use crate::file::{Documentation, Flag, TakesValue, ValueType};

const REPEAT_PHRASES: [&str; 9] = [
    "multiple times",
    "more than once",
    "several times",
    "be repeated",
    "repeatable",
    "multi-allowed",
    "repeatedly",
    "repeat for",
    "repeat this",
];
const DEPRECATION_PHRASES: [&str; 8] = [
    ". deprecated",
    "; deprecated",
    ", deprecated",
    " - deprecated",
    "this flag is deprecated",
    "this option is deprecated",
    "this flag has been deprecated",
    "this option has been deprecated",
];

/// Reads all `paragraphs` of a description, and keeps the first one as the help of `flag`.
pub(super) fn apply_description(flag: &mut Flag, paragraphs: &[Vec<&str>]) {
    let texts: Vec<_> = paragraphs
        .iter()
        .map(|lines| join_lines(lines))
        .filter(|text| !text.is_empty())
        .collect();
    let mut reader = DescriptionReader {
        flag,
        default_text: None,
        default_annotation: "",
    };
    let mut help = String::new();
    for text in &texts {
        let remaining_text = reader.extract_annotations(text);
        if help.is_empty() {
            help = remaining_text;
        }
        reader.read_prose(text);
    }
    let DescriptionReader {
        default_text,
        default_annotation,
        ..
    } = reader;
    apply_labeled_lines(flag, paragraphs);

    // The default is parsed last, because it depends on the type and the choices.
    if let Some(text) = default_text {
        apply_default(flag, text);
        // An annotation with `;` says more than the default, as in `[default: 3; required]`.
        let is_only_default = !default_annotation.is_empty() && !default_annotation.contains(';');
        if flag.values.default.is_some() && is_only_default {
            help = help.replacen(&format!(" {default_annotation}"), "", 1);
        }
    }
    flag.docs = Documentation::from_help(truncate_help(help.trim()));
}

/// The state of reading the description of one flag.
struct DescriptionReader<'flag, 'text> {
    flag: &'flag mut Flag,
    /// The first default that the description states.
    default_text: Option<&'text str>,
    /// The annotation that states that default, if it is still in the help.
    default_annotation: &'text str,
}

impl<'text> DescriptionReader<'_, 'text> {
    /// Applies the annotations in `text`, and returns it without those that the flag fully
    /// represents.
    fn extract_annotations(&mut self, text: &'text str) -> String {
        let mut remaining_text = String::new();
        let mut copied_until = 0;
        for span in find_annotations(text) {
            let annotation = &text[span.clone()];
            let had_default = self.default_text.is_some();
            if self.apply_annotation(annotation) {
                remaining_text.push_str(text[copied_until..span.start].trim_end());
                copied_until = span.end;
            } else if !had_default && self.default_text.is_some() {
                self.default_annotation = annotation;
            }
        }
        remaining_text + &text[copied_until..]
    }

    /// Returns whether the flag now represents everything that `annotation` says.
    fn apply_annotation(&mut self, annotation: &'text str) -> bool {
        let flag = &mut *self.flag;
        let content = &annotation[1..annotation.len() - 1];
        let (label, value) = content
            .split_once(": ")
            .or(content.split_once([' ', '=']))
            .unwrap_or((content, ""));
        // yargs states a flag's type in a tag, such as `[boolean]`.
        let is_tag = annotation.starts_with('[') && value.is_empty();
        match label.to_lowercase().as_str() {
            "boolean" if is_tag => {}
            "count" if is_tag => flag.values.repeats = true,
            "string" | "number" | "array" if is_tag => {
                flag.takes_value = TakesValue::Yes;
                flag.values.repeats |= label == "array";
                flag.values.value_type = if label == "number" {
                    ValueType::Number
                } else {
                    ValueType::String
                };
            }
            // clap shows the variable's value on this machine, which must not enter the wrapper.
            "env" => {}
            "required" if value.is_empty() => flag.values.required = true,
            "deprecated" => {
                flag.deprecated = true;
                return value.is_empty();
            }
            "inverse" if flag.takes_value == TakesValue::No => {
                flag.negation = FlagName::parse(value).map(|(name, _)| name.spelling);
            }
            "choices" | "possible values" | "options" | "allowed values" => {
                return self.apply_labeled_choices(value);
            }
            "default" | "defaults" if !value.is_empty() => {
                self.record_default(value.trim_prefix("is ").trim_prefix("to "));
                return false;
            }
            _ if content.ends_with("; required") => flag.values.required = true,
            _ => return !annotation.starts_with('(') && apply_unlabeled_choices(flag, content),
        }
        true
    }

    /// Returns whether `text` is a list of choices, which a default may follow.
    fn apply_labeled_choices(&mut self, text: &'text str) -> bool {
        let (list, default) = text.split_once(", default: ").unwrap_or((text, ""));
        let Some(choices) = parse_choice_list(list) else {
            return false;
        };
        if !default.is_empty() {
            self.default_text.get_or_insert(default);
        }
        self.flag.values.choices = choices;
        if self.flag.takes_value == TakesValue::No {
            self.flag.takes_value = TakesValue::Yes;
        }
        true
    }

    fn record_default(&mut self, text: &'text str) {
        let flag = &mut *self.flag;
        // A default of `[]` implies a list. Without an arity, each item is one occurrence.
        flag.values.repeats |=
            text == "[]" && flag.takes_value == TakesValue::Yes && flag.arity.is_none();
        flag.values.required |= text.ends_with("; required");
        self.default_text = self.default_text.or(text.split("; ").next());
    }

    /// Reads what the sentences say about repetition, deprecation and the default.
    fn read_prose(&mut self, text: &'text str) {
        let flag = &mut *self.flag;
        let lowercase_text = text.to_lowercase();
        let contains_any =
            |phrases: &[&str]| phrases.iter().any(|phrase| lowercase_text.contains(phrase));
        flag.values.repeats |= flag.takes_value == TakesValue::Yes
            // This excludes a prohibition, such as "cannot be repeated".
            && !contains_any(&["not be"])
            && contains_any(&REPEAT_PHRASES);
        flag.deprecated |= lowercase_text
            .trim_start_matches(['(', '[', '*'])
            .starts_with("deprecated")
            || contains_any(&DEPRECATION_PHRASES);

        // The search omits the first letter, to match both `Default: ` and `default: `.
        if flag.takes_value != TakesValue::No
            && let Some((_, default)) = text.rsplit_once("efault: ")
            && !default.contains([' ', ')', ']'])
        {
            self.default_text.get_or_insert(default.trim_suffix('.'));
        }
    }
}

/// Returns whether `content` is a list such as `air|sea`, for a flag that has no choices yet.
fn apply_unlabeled_choices(flag: &mut Flag, content: &str) -> bool {
    let needs_choices = flag.takes_value != TakesValue::No && flag.values.choices.is_empty();
    if needs_choices
        && !content.contains(':')
        && content.contains(['|', ' '])
        && let Some(choices) = parse_choice_list(content)
        && choices.len() > 1
        && !choices.iter().any(|choice| is_upper_case(choice))
    {
        flag.values.choices = choices;
        return true;
    }
    false
}

/// Reads the properties that some parsers print on lines of their own.
fn apply_labeled_lines(flag: &mut Flag, paragraphs: &[Vec<&str>]) {
    // tsc prints the type on a line such as `type: string`.
    let mut labeled_lines = paragraphs
        .iter()
        .flatten()
        .filter_map(|line| line.split_once(": "));
    if flag.takes_value == TakesValue::No
        && labeled_lines.any(|(label, value)| {
            matches!(label, "one of" | "one or more" | "type") && value != "boolean"
        })
    {
        flag.takes_value = TakesValue::Yes;
    }

    // clap prints each choice on a line such as `- air: Quick`.
    if let Some(lines) = paragraphs
        .iter()
        .find(|lines| lines.first() == Some(&"Possible values:"))
    {
        let choices = lines
            .iter()
            .filter_map(|line| line.strip_prefix("- ")?.split(": ").next());
        flag.values.choices.extend(choices.map(String::from));
    }
}

/// Returns the span of each outermost pair of brackets in `text`.
fn find_annotations(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    let mut depth = 0_usize;
    let mut start = 0;
    for (index, character) in text.char_indices() {
        match character {
            '[' | '(' | '{' => {
                if depth == 0 {
                    start = index;
                }
                depth += 1;
            }
            ']' | ')' | '}' if depth > 0 => {
                depth -= 1;
                if depth == 0 {
                    spans.push(start..index + 1);
                }
            }
            _ => {}
        }
    }
    spans
}
