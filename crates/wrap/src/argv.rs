//! Converts the arguments of a tool call to the program's command line.
//!
//! A *hazard* is a reason why a value cannot be a separate element of the command line. A flag's
//! `separate` field means that the program is not known to accept `--flag=value`. Its `level` is
//! set if it belongs to a parent command, and is the number of subcommand names that precede it.
//!
//! No value can be interpreted as a flag. A value is joined to its own flag, or follows `--`, or
//! does not look like a flag. If none of these is possible, the call is rejected.
//!
//! A command's `path` is its subcommand names, and its `args` are fixed arguments for every call.
//! `docs.hidden` means that the model cannot set an argument. A `skippable` positional can be
//! replaced by a flag, so omitting it shifts nothing. `no_double_dash` means that the program is
//! not known to accept `--`.

use std::path::Path;

use serde_json::{Map, Value};
use toolkeel_schema::to_canonical_json;

use crate::{
    file::{Arity, Command, Flag, Positional, TakesValue},
    tool::{Argument, ArgumentSource},
};

/// An argument whose value cannot be passed to the program safely.
#[derive(Debug, PartialEq)]
pub(crate) struct UnsafeArgument {
    /// The name of the tool's argument.
    pub name: String,
    /// Why the value is unsafe.
    pub reason: UnsafeReason,
}

/// A reason why a value cannot be passed to the program.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum UnsafeReason {
    #[error("it starts with `-`, and the program would parse it as a flag")]
    LooksLikeFlag,
    #[error("it is `@` and a file's name, from which some programs read more flags")]
    NamesResponseFile,
    #[error("it is empty, and this flag cannot be given an empty value")]
    Empty,
    #[error("it has a NUL character, which no program can be given")]
    ContainsNul,
    #[error("it is the name of a subcommand")]
    NamesSubcommand,
    #[error("an earlier positional argument is omitted, and it would take that position")]
    FollowsOmittedPositional,
}

/// A positional with the values that a call gives it, which are none if the call omits it.
struct BoundPositional<'a> {
    name: String,
    positional: &'a Positional,
    values: Vec<String>,
}

/// Canonical JSON writes a whole number such as `3.0` as `3`.
fn format_value(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| to_canonical_json(value), String::from)
}

/// Formats `value` for the command line, with one text for each item of an array, at any depth.
pub(crate) fn format_values(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(format_values).collect(),
        _ => vec![format_value(value)],
    }
}

/// `-` alone is not a flag, but stands for a standard stream.
fn looks_like_flag(value: &str) -> bool {
    value.starts_with('-') && value != "-"
}

/// Some programs read more flags from the file that an argument such as `@FILE` names.
fn names_response_file(value: &str) -> bool {
    value
        .strip_prefix('@')
        .is_some_and(|file| Path::new(file).is_file())
}

/// Returns the reason why `value` cannot be an argument of its own, if there is one.
fn find_hazard(value: &str) -> Option<UnsafeReason> {
    if looks_like_flag(value) {
        Some(UnsafeReason::LooksLikeFlag)
    } else if names_response_file(value) {
        Some(UnsafeReason::NamesResponseFile)
    } else {
        None
    }
}

/// Encodes one occurrence of `flag` with one value, as two elements or as one joined element. Fails
/// if neither form is safe.
fn encode_single_value(flag: &Flag, value: String) -> Result<Vec<String>, UnsafeReason> {
    let name = flag.name().to_owned();
    let hazard = match find_hazard(&value) {
        // For a program such as curl, `@FILE` is the flag's own syntax for naming a file.
        Some(UnsafeReason::NamesResponseFile) if flag.separate && name.starts_with("--") => None,
        hazard => hazard,
    };
    let can_be_separate = flag.takes_value != TakesValue::Optional && hazard.is_none();
    match flag.long {
        // A long flag is joined with `=`, and a short one without a separator, as in `-kVALUE`. An
        // optional value is always joined, because a separate one would parse as a positional.
        Some(_) if flag.separate && can_be_separate => Ok(vec![name, value]),
        // This is safe even if the program does not support it: it then rejects the whole argument.
        Some(_) => Ok(vec![format!("{name}={value}")]),
        None if can_be_separate => Ok(vec![name, value]),
        None if flag.separate => Err(hazard.unwrap_or(UnsafeReason::LooksLikeFlag)),
        None if value.is_empty() => Err(UnsafeReason::Empty),
        None => Ok(vec![name + &value]),
    }
}

/// Encodes one occurrence of a flag that is followed by several values.
fn encode_value_group(flag: &Flag, values: Vec<String>) -> Result<Vec<String>, UnsafeReason> {
    match &values[..] {
        [] => Ok(Vec::new()),
        // A single value can be joined to the flag, but several values cannot.
        [value] if find_hazard(value).is_some() => encode_single_value(flag, value.clone()),
        _ if let Some(reason) = values.iter().find_map(|value| find_hazard(value)) => Err(reason),
        _ => Ok([vec![flag.name().to_owned()], values].concat()),
    }
}

/// Encodes every occurrence of `flag`. `false` selects its negation, if any, and a number for a
/// flag without a value is a repeat count, as in `-v -v`.
fn encode_flag(flag: &Flag, value: &Value) -> Result<Vec<String>, UnsafeReason> {
    let occurrences = match value {
        Value::Bool(true) => return Ok(vec![flag.name().to_owned()]),
        Value::Bool(false) => return Ok(Vec::from_iter(flag.negation.clone())),
        Value::Number(_) if flag.takes_value == TakesValue::No => {
            let count = format_value(value).parse().unwrap_or(0);
            return Ok(vec![flag.name().to_owned(); count]);
        }
        Value::Array(items) if flag.values.repeats && flag.arity != Some(Arity::Variadic) => items,
        _ => std::slice::from_ref(value),
    };

    let mut argv = Vec::new();
    for occurrence in occurrences {
        argv.extend(match flag.arity {
            Some(_) => encode_value_group(flag, format_values(occurrence))?,
            None => encode_single_value(flag, format_value(occurrence))?,
        });
    }
    Ok(argv)
}

impl Command {
    /// Builds the command line after the program. `arguments` must match the tool's input schema,
    /// and must have no `null`.
    pub(crate) fn build_argv(
        &self,
        arguments: &Map<String, Value>,
    ) -> Result<Vec<String>, UnsafeArgument> {
        // The flags before each element of the path, and then those after the last element.
        let mut flags_by_level = vec![Vec::new(); self.path.len() + 1];
        let mut positionals = Vec::new();
        // Whether the last flag would consume a following argument as its value.
        let mut is_last_flag_greedy = false;
        for Argument { name, source } in self.list_all_arguments() {
            let value = if source.docs().hidden {
                None
            } else {
                arguments.get(&name)
            };
            let values = value.map(format_values).unwrap_or_default();
            if values.iter().any(|text| text.contains('\0')) {
                return Err(UnsafeArgument {
                    name,
                    reason: UnsafeReason::ContainsNul,
                });
            }

            match (source, value) {
                (ArgumentSource::Flag(flag), Some(value)) => {
                    let encoded = encode_flag(flag, value)
                        .map_err(|reason| UnsafeArgument { name, reason })?;
                    if flag.level.is_none() && !encoded.is_empty() {
                        let omits_optional_value =
                            flag.takes_value == TakesValue::Optional && *value == true;
                        is_last_flag_greedy =
                            flag.arity == Some(Arity::Variadic) || omits_optional_value;
                    }
                    flags_by_level[flag.level.unwrap_or(self.path.len())].extend(encoded);
                }
                (ArgumentSource::Flag(_), None) => {}
                (ArgumentSource::Positional(positional), _) => positionals.push(BoundPositional {
                    name,
                    positional,
                    values,
                }),
            }
        }

        let command_flags = flags_by_level.pop().unwrap_or_default();
        let mut argv = Vec::new();
        for (parent_flags, subcommand) in flags_by_level.into_iter().zip(&self.path) {
            argv.extend(parent_flags);
            argv.push(subcommand.clone());
        }
        argv.extend_from_slice(&self.args);
        argv.extend(command_flags);
        argv.extend(self.encode_positionals(&positionals, is_last_flag_greedy)?);
        Ok(argv)
    }

    /// Returns the index of the positional that `--` precedes, if it is needed. It is not added
    /// otherwise, because git gives it a meaning of its own.
    fn find_double_dash_index(
        &self,
        positionals: &[BoundPositional<'_>],
        is_last_flag_greedy: bool,
    ) -> Option<usize> {
        let mut values = positionals.iter().flat_map(|bound| &bound.values);
        let is_needed = is_last_flag_greedy || values.any(|value| looks_like_flag(value));
        let declared_index = positionals
            .iter()
            .position(|bound| bound.positional.after_double_dash);
        declared_index.or((is_needed && !self.no_double_dash).then_some(0))
    }

    fn encode_positionals(
        &self,
        positionals: &[BoundPositional<'_>],
        is_last_flag_greedy: bool,
    ) -> Result<Vec<String>, UnsafeArgument> {
        let double_dash_index = self.find_double_dash_index(positionals, is_last_flag_greedy);
        let mut argv = Vec::<String>::new();
        // Whether an omitted positional would shift the later values to the left.
        let mut has_gap = false;
        // If only optional ones are omitted, the program still assigns a required one its value.
        let mut are_omissions_optional = true;
        for (
            index,
            BoundPositional {
                name,
                positional,
                values,
            },
        ) in positionals.iter().enumerate()
        {
            let reject = |reason| {
                Err(UnsafeArgument {
                    name: name.clone(),
                    reason,
                })
            };
            if double_dash_index == Some(index)
                && positionals[index..]
                    .iter()
                    .any(|bound| !bound.values.is_empty())
            {
                argv.push("--".to_owned());
                has_gap = false;
            }

            let Some(first_value) = values.first() else {
                has_gap |= !positional.skippable || positional.docs.hidden;
                are_omissions_optional &= !positional.values.required && !positional.docs.hidden;
                continue;
            };

            let follows_double_dash = double_dash_index.is_some_and(|start| start <= index);
            if !follows_double_dash && values.iter().any(|value| looks_like_flag(value)) {
                return reject(UnsafeReason::LooksLikeFlag);
            }
            if values.iter().any(|value| names_response_file(value)) {
                return reject(UnsafeReason::NamesResponseFile);
            }
            // Some programs look for a subcommand even after `--`.
            if argv.iter().all(|argument| argument == "--")
                && self.subcommands.contains(first_value)
            {
                return reject(UnsafeReason::NamesSubcommand);
            }
            if has_gap && !(positional.values.required && are_omissions_optional) {
                return reject(UnsafeReason::FollowsOmittedPositional);
            }
            argv.extend_from_slice(values);
        }
        Ok(argv)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::Help;

    const GNU_HELP: &str = "Usage: x [OPTIONS] [FROM] [TO]...
  -m, --message=TEXT  a
  -k KEY  b
  --[no-]color[=WHEN]  c
  --pair A B  d
  --tags T [T ...]  e
  -v...  f";

    /// Returns the command line, or the name of the argument that is rejected.
    fn build_command_line(help: &str, arguments: Value) -> Result<String, String> {
        let argv = Help::parse(help, "x", &[])
            .command
            .build_argv(arguments.as_object().unwrap());
        argv.map(|argv| argv.join(" ")).map_err(|error| error.name)
    }

    #[test]
    fn value_is_joined_to_its_flag_or_follows_a_double_dash() {
        for (arguments, expected) in [
            (
                json!({"message": "--force", "from": "a"}),
                "--message=--force a",
            ),
            (
                json!({"k": "-f", "from": "a", "to": ["-rf", "b"]}),
                "-k-f -- a -rf b",
            ),
            (
                json!({"k": "", "color": false, "v": 2}),
                "-k  --no-color -v -v",
            ),
            (json!({"color": true, "from": "a"}), "--color -- a"),
            (json!({"tags": ["a", "b"], "from": "c"}), "--tags a b -- c"),
            (json!({"tags": ["-a"]}), "--tags=-a"),
            // Tests run in the crate's directory, where `Cargo.toml` exists.
            (json!({"k": "@Cargo.toml"}), "-k@Cargo.toml"),
        ] {
            assert_eq!(build_command_line(GNU_HELP, arguments).unwrap(), expected);
        }
    }

    #[test]
    fn repeat_count_may_be_written_as_a_float() {
        assert_eq!(
            build_command_line(GNU_HELP, json!({"v": 2.0})).unwrap(),
            "-v -v"
        );
    }

    #[test]
    fn value_without_a_safe_encoding_is_rejected() {
        for (arguments, name) in [
            (json!({"pair": ["a", "-b"]}), "pair"),
            (json!({"to": ["b"]}), "to"),
            (json!({"message": "a\u{0}"}), "message"),
            (json!({"from": "@Cargo.toml"}), "from"),
            (json!({"tags": ["a", "@Cargo.toml"]}), "tags"),
        ] {
            assert_eq!(build_command_line(GNU_HELP, arguments).unwrap_err(), name);
        }
    }

    #[test]
    fn unconventional_program_gets_a_leading_dash_only_in_a_long_flag() {
        let build = |arguments| {
            build_command_line(
                "Usage: x [path]\n  -n NAME  a\n  --out <file>  b",
                arguments,
            )
        };
        assert_eq!(
            build(json!({"n": "a", "out": "b", "path": "."})).unwrap(),
            "-n a --out b ."
        );
        assert_eq!(build(json!({"out": "-b"})).unwrap(), "--out=-b");
        assert_eq!(build(json!({"n": "-delete"})).unwrap_err(), "n");
        assert_eq!(build(json!({"path": "-delete"})).unwrap_err(), "path");
    }

    #[test]
    fn declared_double_dash_protects_only_the_positionals_after_it() {
        let build = |arguments| {
            build_command_line("usage: x [<options>] [<rev>] [[--] <path>...]", arguments)
        };
        assert_eq!(build(json!({"path": ["-a"]})).unwrap(), "-- -a");
        assert_eq!(build(json!({"rev": "--output=a"})).unwrap_err(), "rev");
    }
}
