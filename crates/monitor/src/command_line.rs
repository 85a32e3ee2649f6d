//! Formats the commands that alerts and status reports suggest.

/// Formats a `toolkeel` command with `arguments`, quoted for a POSIX shell.
pub fn format_command(arguments: &[&str]) -> String {
    let quoted_arguments = shlex::try_join(arguments.iter().copied()).unwrap_or_default();
    format!("toolkeel {quoted_arguments}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_command_quotes_an_argument_with_a_space() {
        assert_eq!(
            format_command(&["check", "my crm"]),
            "toolkeel check 'my crm'"
        );
    }
}
