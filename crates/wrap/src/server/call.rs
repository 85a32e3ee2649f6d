//! Handles one tool call: validates its arguments, runs the program, and builds the result.
//!
//! The *wrapper* is the file that describes the program's commands as tools. It is *stale* if the
//! installed program no longer matches it. A call reveals this when the program rejects a command
//! line that the input schema allows (a *usage error*), or when its output violates the output
//! schema.

use std::cell::OnceCell;

use serde_json::{Map, Value, json};
use tokio::sync::SetOnce;
use toolkeel_contract::wrapper::STALE_CODE;
use toolkeel_schema::{LenientValidator, SchemaMode};

use super::{
    context::ServerContext,
    results::{append_output, build_error_result, build_wrapper_error},
};
use crate::{
    Command,
    argv::{UnsafeArgument, format_values},
    process::{Output, Termination, run_process},
    usage_error::{UsageError, UsageErrorKind},
};

const INVALID_ARGUMENTS: &str = "INVALID_ARGUMENTS";
const RESULT_TOO_LARGE: &str = "RESULT_TOO_LARGE";
const REGENERATE_HINT: &str = "The user can regenerate the wrapper with `toolkeel wrap generate`.";

/// The signal that is set when the client cancels a request.
pub(super) type Cancellation = SetOnce<()>;

/// The state of one served command.
pub(super) struct ToolHandler {
    /// The command's index in the wrapper.
    command_index: usize,
    /// The validators, which are compiled at the first call.
    validators: OnceCell<Validators>,
}

struct Validators {
    input: LenientValidator,
    output: Option<LenientValidator>,
}

/// What happened to a call that showed the wrapper to be stale, which determines the advice.
enum StaleOutcome {
    /// The program rejected a flag or a subcommand.
    SyntaxRejected,
    /// The program rejected a value or reported a missing argument, which may be the caller's
    /// mistake.
    ValueRejected,
    /// The program ran.
    Executed,
}

/// One call of a command.
struct Call<'a> {
    context: &'a ServerContext,
    command: &'a Command,
    validators: &'a Validators,
}

impl ToolHandler {
    /// Creates the handler of the wrapper's command at `command_index`.
    pub fn new(command_index: usize) -> Self {
        Self {
            command_index,
            validators: OnceCell::new(),
        }
    }

    /// Returns the call's result, or `null` if it is cancelled before the program starts.
    pub async fn handle_call(
        &self,
        context: &ServerContext,
        arguments: &Value,
        cancellation: &Cancellation,
    ) -> Value {
        let command = &context.wrapper.commands[self.command_index];
        let validators = self.validators.get_or_init(|| Validators {
            // A lenient validator asserts no `format`, and lets a property with a default be
            // omitted.
            input: LenientValidator::new(&command.build_input_schema(), SchemaMode::Request),
            output: command
                .build_output_schema()
                .map(|schema| LenientValidator::new(&schema, SchemaMode::Response)),
        });

        let call = Call {
            context,
            command,
            validators,
        };
        match call.build_argv(arguments) {
            Ok(argv) => call.run_program(&argv, cancellation).await,
            Err(error_result) => error_result,
        }
    }
}

impl Call<'_> {
    /// Validates `arguments`, and converts them to a command line. The error is the call's result.
    fn build_argv(&self, arguments: &Value) -> Result<Vec<String>, Value> {
        let arguments = self.normalize_arguments(arguments)?;
        if let Err(violation) = self.validators.input.validate(&arguments.clone().into()) {
            let hint = format!(
                "`{}`: {}.",
                violation.path.trim_prefix('/'),
                violation.message
            );
            return Err(build_wrapper_error(INVALID_ARGUMENTS, &hint));
        }
        self.command
            .build_argv(&arguments)
            .map_err(|UnsafeArgument { name, reason }| {
                build_wrapper_error(
                    INVALID_ARGUMENTS,
                    &format!("`{name}` cannot be passed safely: {reason}."),
                )
            })
    }

    fn normalize_arguments(&self, arguments: &Value) -> Result<Map<String, Value>, Value> {
        let mut arguments = match arguments {
            Value::Null => Map::new(),
            Value::Object(members) => members.clone(),
            _ => {
                return Err(build_wrapper_error(
                    INVALID_ARGUMENTS,
                    "`arguments` must be an object.",
                ));
            }
        };
        // Some providers send `null` for each argument that the model omits.
        arguments.retain(|_, value| !value.is_null());

        let declared = self.command.list_visible_arguments();
        for (name, value) in &mut arguments {
            let Some(argument) = declared.iter().find(|argument| argument.name == *name) else {
                let mut hint = format!("This tool has no argument `{name}`.");
                if let Some(similar) = declared.iter().find(|argument| argument.matches_name(name))
                {
                    hint = format!("{hint} Did you mean `{}`?", similar.name);
                }
                return Err(build_wrapper_error("UNKNOWN_ARGUMENT", &hint));
            };
            // On a command line, a number and its text are the same.
            if value.is_number() && argument.source.build_schema()["type"] == "string" {
                *value = format_values(value).concat().into();
            }
        }
        Ok(arguments)
    }

    async fn run_program(&self, argv: &[String], cancellation: &Cancellation) -> Value {
        let wrapper = &self.context.wrapper;
        let _permit = self.context.process_permits.acquire().await;
        if cancellation.initialized() {
            return Value::Null;
        }

        let launch = wrapper.build_launch_config(argv);
        let timeout = wrapper.call_timeout();
        let output = match run_process(
            &launch,
            timeout,
            wrapper.output_limit(),
            cancellation.wait(),
        )
        .await
        {
            Ok(output) => output,
            Err(error) => {
                let hint = format!("`{}` cannot be started: {error}.", wrapper.program);
                return build_wrapper_error("NOT_STARTED", &hint);
            }
        };

        let mut result = match output.termination {
            Termination::TimedOut => {
                let timeout = humantime::format_duration(timeout);
                let hint = format!(
                    "The program timed out after {timeout}. It may have done part of its work."
                );
                build_wrapper_error("TIMEOUT", &hint)
            }
            Termination::OutputLimitExceeded => build_wrapper_error(
                RESULT_TOO_LARGE,
                "The program was terminated because its output did not end. \
                 It may have done part of its work.",
            ),
            Termination::Exited(status) => {
                let mut result = self.build_exit_result(argv, &output, status).await;
                result["_meta"]["exit_code"] = status.into();
                result
            }
        };
        append_output(&mut result, &output);
        result
    }

    /// Builds the result of a program that has exited, without its output text.
    async fn build_exit_result(
        &self,
        argv: &[String],
        output: &Output,
        status: Option<i32>,
    ) -> Value {
        let program = self.context.wrapper.name();
        let has_failed = status != Some(0);
        let stdout = output.stdout.to_text();
        if let Some(error) = UsageError::find_in_output(
            program,
            argv,
            has_failed,
            [&stdout, &output.stderr.to_text()],
        ) {
            return self.build_usage_error_result(error, argv, has_failed).await;
        }

        match status {
            Some(0) => {
                self.build_success_result(&stdout, output.stdout.dropped_bytes > 0)
                    .await
            }
            Some(status) => build_error_result(&format!("{program} exited with status {status}.")),
            None => build_error_result(&format!("{program} was ended by a signal.")),
        }
    }

    async fn build_usage_error_result(
        &self,
        mut error: UsageError,
        argv: &[String],
        has_failed: bool,
    ) -> Value {
        let program = self.context.wrapper.name();
        if let Some(subject) = &error.subject {
            if error.kind == UsageErrorKind::UnknownOption
                && self.was_joined_for_safety(subject, argv)
            {
                let hint = format!(
                    "{program} has no safe way to take a value that starts with `-` for \
                     `{subject}`."
                );
                return build_wrapper_error(INVALID_ARGUMENTS, &hint);
            }
            // argparse reports an unknown subcommand as an invalid choice.
            if error.kind == UsageErrorKind::InvalidChoice && self.command.path.contains(subject) {
                error.kind = UsageErrorKind::UnknownSubcommand;
            }
        }

        let outcome = match error.kind {
            _ if !has_failed => StaleOutcome::Executed,
            UsageErrorKind::InvalidChoice | UsageErrorKind::MissingRequired => {
                StaleOutcome::ValueRejected
            }
            _ => StaleOutcome::SyntaxRejected,
        };
        self.build_stale_result(&error.format_message(program), error.subject, outcome)
            .await
    }

    /// Returns whether the flag `name` was sent as `FLAG=-VALUE` only because its value looks like
    /// a flag. A program that rejects this syntax has not lost the flag.
    fn was_joined_for_safety(&self, name: &str, argv: &[String]) -> bool {
        // `flag.separate` means that the program is not known to accept `FLAG=VALUE`, so the value
        // is normally a separate argument.
        let prefix = format!("{name}=-");
        self.command
            .flags
            .iter()
            .any(|flag| flag.separate && flag.name() == name)
            && argv.iter().any(|argument| argument.starts_with(&prefix))
    }

    async fn build_success_result(&self, stdout: &str, is_truncated: bool) -> Value {
        let structured_content = if is_truncated {
            None
        } else {
            self.parse_structured_content(stdout)
        };
        if let Some(validator) = &self.validators.output {
            if is_truncated {
                let hint =
                    "The program has run, and its output exceeds `max_output_bytes`. Ask for less.";
                return build_wrapper_error(RESULT_TOO_LARGE, hint);
            }

            let mismatch = match structured_content
                .as_ref()
                .map(|content| validator.validate(content))
            {
                Some(Ok(())) => None,
                Some(Err(violation)) => {
                    Some(format!("at `{}`, {}", violation.path, violation.message))
                }
                None => Some("it is not JSON of that type".to_owned()),
            };
            if let Some(mismatch) = mismatch {
                let program = self.context.wrapper.name();
                let message =
                    format!("The output of {program} no longer matches its schema: {mismatch}");
                return self
                    .build_stale_result(&message, None, StaleOutcome::Executed)
                    .await;
            }
        }

        let mut result = json!({"content": []});
        if let Some(structured_content) = structured_content {
            result["structuredContent"] = structured_content;
        }
        result
    }

    /// Parses JSON output, and nests it under `result` wherever the tool's output schema does.
    fn parse_structured_content(&self, stdout: &str) -> Option<Value> {
        let value: Value = serde_json::from_str(stdout).ok()?;
        let is_schema_nested = self
            .command
            .effective_output_schema()
            .is_some_and(|schema| schema["type"] != "object");
        if is_schema_nested || value.is_array() {
            Some(json!({"result": value}))
        } else {
            value.is_object().then_some(value)
        }
    }

    /// Builds the `STALE_CODE` error, with advice that depends on whether the version has changed.
    async fn build_stale_result(
        &self,
        message: &str,
        flag: Option<String>,
        outcome: StaleOutcome,
    ) -> Value {
        let installed_version = self.context.version_tracker.refresh_version().await;
        let versions = self
            .context
            .wrapper
            .cli_version
            .as_ref()
            .zip(installed_version.as_ref());
        let is_same_version = versions.is_some_and(|(pinned, installed)| pinned == installed);
        let version_sentence = match versions {
            Some((pinned, installed)) if !is_same_version => {
                format!(
                    " This tool was written for version {pinned}, and {installed} is installed."
                )
            }
            _ => String::new(),
        };
        let next_step = match outcome {
            StaleOutcome::ValueRejected if is_same_version => {
                "The version is the same, so the schema may never have had this constraint: \
                 read the program's message, and correct the call."
                    .to_owned()
            }
            StaleOutcome::ValueRejected | StaleOutcome::SyntaxRejected => {
                format!("Call it in another way if you can. {REGENERATE_HINT}")
            }
            StaleOutcome::Executed => {
                format!("The command has run nevertheless. {REGENERATE_HINT}")
            }
        };

        let hint = format!("{message}.{version_sentence} {next_step}");
        let error = json!({"code": STALE_CODE, "hint": hint, "flag": flag});
        let mut result = build_error_result(&error.to_string());
        // Some clients validate even an error's structured content against the output schema.
        if self.validators.output.is_none() {
            result["structuredContent"] = error;
        }
        result
    }
}
