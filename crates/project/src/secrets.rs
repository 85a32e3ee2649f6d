//! Finds the credentials in a server's configuration, by the names under which they are written.
//!
//! The functions add what they find to a [`Secrets`] set, which masks those values in all output.

use std::env;

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use toolkeel_mcp::Endpoint;
use toolkeel_platform::Secrets;
use toolkeel_schema::words::split_words;
use url::{Url, form_urlencoded};

/// A name that contains one of these words names a secret.
const SECRET_WORDS: [&str; 15] = [
    "token",
    "key",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "pat",
    "cookie",
    "authorization",
    "auth",
    "apikey",
    "credential",
    "credentials",
    "bearer",
    "pgpassword",
];
/// A name that ends in one of these words names a setting, as `TOKEN_URL` does.
const SETTING_LAST_WORDS: [&str; 10] = [
    "file", "path", "dir", "url", "uri", "endpoint", "name", "type", "prefix", "region",
];
/// A name that ends in one of these words and `key` names an identifier, as `PROJECT_KEY` does.
const IDENTIFIER_KEY_QUALIFIERS: [&str; 9] = [
    "project",
    "space",
    "issue",
    "team",
    "partition",
    "sort",
    "routing",
    "cache",
    "public",
];
/// The variables that hold the trace exporter's headers, as `name=value` pairs separated by commas.
pub(crate) const OTLP_HEADER_VARIABLES: [&str; 2] = [
    "OTEL_EXPORTER_OTLP_HEADERS",
    "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
];

/// The minimum length of a secret in toolkeel's own environment. Such a variable was not chosen for
/// this project, so a shorter value is more likely a setting.
const MIN_INHERITED_LENGTH: usize = 16;
/// The maximum number of separators in a value such as `a=b=c` that is searched recursively.
const MAX_ASSIGNMENT_DEPTH: usize = 64;
const URL_PASSWORD_NAME: &str = "a URL's password";

/// Returns whether the variable, header, flag or key `name` indicates a secret value.
pub(crate) fn is_secret_name(name: &str) -> bool {
    let tokens = split_words(name);
    tokens.iter().enumerate().any(|(index, token)| {
        // `AUTH_MODE` and `AUTH_URL` are settings.
        let is_auth_qualifier = token == "auth" && index + 1 < tokens.len();
        SECRET_WORDS.contains(&token.as_str()) && !is_auth_qualifier
    })
}

/// Returns whether `name` describes a setting even if it contains a word that indicates a secret,
/// as `TOKEN_URL` and `PROJECT_KEY` do.
///
/// Such a value is masked in messages as a precaution. In a tool's result it is data, and must be
/// kept.
pub fn is_setting_name(name: &str) -> bool {
    match split_words(name).as_slice() {
        [.., qualifier, last] if last == "key" => {
            IDENTIFIER_KEY_QUALIFIERS.contains(&qualifier.as_str())
        }
        [.., last] => SETTING_LAST_WORDS.contains(&last.as_str()),
        [] => false,
    }
}

/// Returns the credentials in toolkeel's own environment, which the servers that it starts inherit.
pub fn collect_inherited_secrets() -> Secrets {
    let secrets = Secrets::default();
    for (name, value) in env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && value.len() >= MIN_INHERITED_LENGTH
            // An absolute path, as in `SSH_KEY_FILE`, locates a secret and is not one itself.
            && !value.starts_with('/')
            && is_secret_name(name)
        {
            secrets.add(name, value);
        }
    }

    for variable in OTLP_HEADER_VARIABLES {
        let headers = env::var(variable).unwrap_or_default();
        for (name, value) in headers
            .split(',')
            .filter_map(|header| header.split_once('='))
        {
            // This header holds Honeycomb's API key, which its name does not indicate.
            let name = if name.trim() == "x-honeycomb-team" {
                "key"
            } else {
                name
            };
            collect_value_secrets(name, value, &secrets);
            collect_value_secrets(
                name,
                &percent_decode_str(value).decode_utf8_lossy(),
                &secrets,
            );
        }
    }
    secrets
}

/// Adds the credentials in the command line, variables, URL and headers of `endpoint` to `secrets`.
pub fn collect_endpoint_secrets(endpoint: &Endpoint, secrets: &Secrets) {
    match endpoint {
        Endpoint::Stdio(launch) => {
            for (name, value) in &launch.env {
                collect_value_secrets(name, value, secrets);
            }
            // Users sometimes put a whole command line in `command` by mistake.
            collect_secrets_in_text(&launch.command, secrets);
            collect_argument_secrets(&launch.args, secrets);
        }
        Endpoint::Http(endpoint) | Endpoint::Sse(endpoint) => {
            for (name, value) in &endpoint.headers {
                collect_value_secrets(name, value, secrets);
            }
            collect_value_secrets("url", endpoint.url.as_str(), secrets);
        }
    }
}

/// Adds the credentials in `text`, which may be a URL or a command line, to `secrets`.
pub fn collect_secrets_in_text(text: &str, secrets: &Secrets) {
    collect_argument_secrets(&shlex::split(text).unwrap_or_default(), secrets);
}

/// Adds the credentials in `arguments` to `secrets`. A flag is the name of the argument after it.
pub(crate) fn collect_argument_secrets(arguments: &[String], secrets: &Secrets) {
    let mut previous_flag = "";
    for argument in arguments {
        // A long option is never the value of the previous flag, but a password may start with `-`.
        let name = if argument.starts_with("--") {
            ""
        } else {
            previous_flag
        };
        collect_value_secrets(name, argument, secrets);

        let is_flag_without_value = argument.starts_with('-') && !argument.contains('=');
        previous_flag = if is_flag_without_value { argument } else { "" };
    }
}

/// Adds `value` to `secrets` if `name` indicates a secret, and adds any secret nested in `value`.
pub(crate) fn collect_value_secrets(name: &str, value: &str, secrets: &Secrets) {
    if is_secret_name(name) {
        add_secret_and_components(name, value, secrets);
    }
    collect_url_password(value, secrets);
    collect_query_secrets(value, secrets);
    collect_nested_secrets(value, secrets);
}

/// A server that echoes `Bearer x` or `session=x; theme=y` may echo only the `x`, so that is added
/// separately.
fn add_secret_and_components(name: &str, value: &str, secrets: &Secrets) {
    secrets.add(name, value);
    if let Some((_scheme, credential)) = value.trim().split_once(' ')
        && !credential.contains(' ')
    {
        secrets.add(name, credential);
    }
    for (_, cookie_value) in value.split(';').filter_map(|cookie| cookie.split_once('=')) {
        // A second `=` is Base64 padding, not the start of a value.
        if !cookie_value.starts_with('=') {
            secrets.add(name, cookie_value);
        }
    }
}

/// Adds the password of a URL in `value`: as written, decoded, and as HTTP Basic credentials.
///
/// A URL parser cannot be used, because it misreads a password with an unescaped `/` or `#`.
fn collect_url_password(value: &str, secrets: &Secrets) {
    let Some(user_info) = find_user_info(value) else {
        return;
    };
    let Some((user, password)) = user_info.split_once(':') else {
        return;
    };
    // In `host/a:b@c` and `host:8080/a@b`, the `@` is part of the path.
    let starts_with_port = password
        .split_once('/')
        .is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    if user.contains('/') || starts_with_port {
        return;
    }

    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    secrets.add(URL_PASSWORD_NAME, password);
    secrets.add(URL_PASSWORD_NAME, &decode(password));
    secrets.add(
        URL_PASSWORD_NAME,
        &BASE64_STANDARD.encode(decode(user_info).as_bytes()),
    );
}

/// Returns the text between `://` and the last `@` of the same word.
fn find_user_info(value: &str) -> Option<&str> {
    let (_scheme, rest) = value.split_once("://")?;
    let (user_info, _host) = rest.split(' ').next()?.rsplit_once('@')?;
    Some(user_info)
}

/// Adds the secret parameters of a URL query in `value`, both decoded and as written.
///
/// A URL parser cannot be used, because the start of the URL may be an unexpanded variable.
fn collect_query_secrets(value: &str, secrets: &Secrets) {
    let Some(query) = value
        .split_once('?')
        .and_then(|(_, rest)| rest.split(['#', ' ']).next())
    else {
        return;
    };
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        add_if_secret(&name, &value, secrets);
    }
    for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
        add_if_secret(name, value, secrets);
    }
}

/// Searches `value` as a URL, a JSON object, an assignment or a command line, whichever it is.
fn collect_nested_secrets(value: &str, secrets: &Secrets) {
    if let Ok(url) = Url::parse(value)
        && url.has_host()
    {
        if let Some(password) = url.password() {
            secrets.add(URL_PASSWORD_NAME, password);
        }
    } else if let Ok(Value::Object(members)) = serde_json::from_str(value) {
        for (name, member) in &members {
            if let Some(text) = member.as_str() {
                collect_value_secrets(name, text, secrets);
            }
        }
    } else if let Some((name, assigned_value)) = value.split_once(['=', ':'])
        && !name.contains([' ', '/'])
    {
        // This is `--token=x`, `TOKEN=x` after `-e`, or `Authorization: x` after `--header`.
        if value.matches(['=', ':']).count() <= MAX_ASSIGNMENT_DEPTH {
            collect_value_secrets(name, assigned_value.trim(), secrets);
        }
        // A connection string has further assignments after semicolons.
        let further_assignments = assigned_value.split(';').skip(1);
        for (name, value) in further_assignments.filter_map(|assignment| assignment.split_once('='))
        {
            add_if_secret(name, value, secrets);
        }
    } else if let Some(argv) = shlex::split(value)
        && argv.len() > 1
    {
        // This is a command line, such as the argument of `sh -c`.
        collect_argument_secrets(&argv, secrets);
    }
}

fn add_if_secret(name: &str, value: &str, secrets: &Secrets) {
    if is_secret_name(name) {
        secrets.add(name, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn collect_argument_secrets_finds_a_named_secret_in_each_syntax() {
        for line in [
            "--api-key s3cr3t-value",
            "--accessToken=s3cr3t-value",
            "-e GITHUB_PAT=s3cr3t-value",
            "--header 'Authorization: Bearer s3cr3t-value'",
            "--header 'Cookie: theme=dark; session=s3cr3t-value'",
            "postgres://app:s3cr3t-value@db/app",
            "postgres://app:s3cr3t%2Dvalue@db/app",
            "--url=https://example.com/mcp?api_key=s3cr3t-value",
            r#"--config '{"apiKey": "s3cr3t-value"}'"#,
            "'Server=db;Password=s3cr3t-value;Pooling=true'",
            "-c 'exec server --token s3cr3t-value'",
        ] {
            let secrets = Secrets::default();
            collect_argument_secrets(&shlex::split(line).unwrap(), &secrets);
            assert_eq!(secrets.mask("<s3cr3t-value>"), "<REDACTED>", "{line}");
        }
    }

    #[test]
    fn collect_secrets_in_text_finds_passwords_with_a_dash_a_slash_or_basic_encoding() {
        for (line, secret) in [
            ("server --password -s3cr3t-value", "-s3cr3t-value"),
            (
                "server --url=postgres://app:s3cr3t/value@db/app",
                "s3cr3t/value",
            ),
            (
                "https://app:s3cr3t-value@example.com",
                // This is `app:s3cr3t-value` in Base64.
                "YXBwOnMzY3IzdC12YWx1ZQ==",
            ),
        ] {
            let secrets = Secrets::default();
            collect_secrets_in_text(line, &secrets);
            assert_eq!(secrets.mask(secret), "REDACTED", "{line}");
        }
    }

    #[test]
    fn collect_value_secrets_ignores_settings() {
        let secrets = Secrets::default();
        for (name, value) in [
            // Only whole words match, so `TOKENS` is not `token` and `KEYBOARD` is not `key`.
            ("MAX_TOKENS", "100000000"),
            // The name indicates a secret, but `Secrets` ignores values of under 8 characters.
            ("PROJECT_KEY", "ENG"),
            ("KEYBOARD", "international"),
            ("AUTH_MODE", "interactive"),
        ] {
            collect_value_secrets(name, value, &secrets);
            assert_eq!(secrets.mask(value), value);
        }
    }

    #[test]
    fn is_setting_name_distinguishes_settings_from_credentials() {
        assert!(is_setting_name("TOKEN_URL"));
        assert!(is_setting_name("PROJECT_KEY"));
        assert!(!is_setting_name("API_KEY"));
    }
}
