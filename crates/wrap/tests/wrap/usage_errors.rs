//! Tests of which output counts as a *usage error*, in which a program rejects its command line.
//! Its *subject* is the flag, subcommand or positional that it is about.

use toolkeel_wrap::UsageError;

/// Returns the subject of the usage error in `stderr`, or `None` if there is no usage error.
/// `has_failed` is whether the program `ship`, run with `argv`, exited with a non-zero status.
fn find_subject(argv: &[&str], has_failed: bool, stderr: &str) -> Option<String> {
    let argv = Vec::from_iter(argv.iter().map(ToString::to_string));
    UsageError::find_in_output("ship", &argv, has_failed, ["", stderr])
        .map(|error| error.subject.unwrap())
}

#[test]
fn usage_error_names_its_flag_in_each_style() {
    for stderr in [
        "ship: unrecognized option '--by=air'",
        "error: unknown option `by'\nusage: ship [<options>]",
        "╭─ Error ──────────╮\n│ No such option:  │\n│ --by             │\n╰──────────────────╯",
        "Error: Option '--by' does not take a value.",
        "ship: error: argument -b/--by: invalid choice: 'air' (choose from 'sea')",
        "fatal: Invalid transport mode air",
        "error: the following required arguments were not provided:\n  --by <WAY>",
        r#"{"error": {"message": "Unknown flag '--by'"}}"#,
    ] {
        assert_eq!(
            find_subject(&["--by=air"], true, stderr).as_deref(),
            Some("--by"),
            "{stderr}"
        );
    }
}

#[test]
fn warning_about_an_ignored_flag_is_a_usage_error() {
    assert_eq!(
        find_subject(
            &["--by=air"],
            false,
            "[warn] Ignored unknown option --by=air."
        )
        .as_deref(),
        Some("--by")
    );
}

#[test]
fn phrase_in_data_or_from_a_child_process_is_not_a_usage_error() {
    for (argv, stderr) in [
        (
            &["x"][..],
            "ship: cannot open 'invalid option': No such file",
        ),
        (
            &["--note=unknown option --by"],
            "ship: nothing matches unknown option --by",
        ),
        (
            &["all"],
            // `ship` labels its own messages, so the one labeled `cc` is from a child process.
            "cc: error: unrecognized option '--by'\nship: *** Error 1",
        ),
        // After `--`, `--by` is the caller's value, and not a flag.
        (&["--", "--by"], "error: unknown option --by"),
        (
            &["x"],
            // The phrase is in an indented line, which belongs to the printed usage.
            "ship: the port is closed\n  --lax   ignore any unknown flag",
        ),
    ] {
        assert_eq!(find_subject(argv, true, stderr), None, "{stderr}");
    }
}

#[test]
fn output_of_a_successful_run_is_not_a_usage_error() {
    assert_eq!(
        find_subject(&["--by=air"], false, "test_unknown ok: unknown option --by"),
        None
    );
}
