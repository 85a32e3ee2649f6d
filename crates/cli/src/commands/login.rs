//! `toolkeel login`: logs in to a server with OAuth, or deletes the stored tokens.

use std::thread;

use clap::Args;
use toolkeel_report::escape::escape_line;
use toolkeel_workflow::{
    Context,
    login::{LoginOutcome, delete_login, log_in},
};

use crate::{console::Console, error::Error, exit_status::ExitStatus};

/// The arguments of `toolkeel login`.
#[derive(Args)]
pub struct Arguments {
    /// A configured HTTP server without an Authorization header, or a URL
    server: String,
    /// Also request this scope. It can be repeated
    #[arg(long, value_name = "SCOPE")]
    scope: Vec<String>,
    /// Print the authorization URL without opening a browser
    #[arg(long)]
    no_browser: bool,
    /// Delete the stored tokens instead of logging in
    #[arg(long, conflicts_with_all = ["scope", "no_browser"])]
    forget: bool,
}

/// Logs in or deletes the tokens, and prints what was done.
pub fn run(
    arguments: &Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let show_url = |url: &str| {
        console.print_notice(&format!("To log in, open {url}"));
        if !arguments.no_browser {
            // The call may block until the browser is closed. If it fails, the user has the URL.
            let url = url.to_owned();
            thread::spawn(move || webbrowser::open(&url));
        }
    };
    let outcome = if arguments.forget {
        delete_login(context, &arguments.server)?
    } else {
        log_in(context, &arguments.server, &arguments.scope, &show_url)?
    };

    let description = match outcome {
        LoginOutcome::LoggedIn => "Logged in to",
        LoginOutcome::ClientCredentialsWork => {
            "Nothing needs storing: the client credentials work for"
        }
        LoginOutcome::TokensDeleted => "Deleted the tokens for",
        LoginOutcome::NoTokens => "There was no login for",
    };
    console.print_text(&format!(
        "{description} {}.\n",
        escape_line(&arguments.server)
    ))?;
    Ok(ExitStatus::Passed)
}
