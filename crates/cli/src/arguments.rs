//! The arguments and value parsers that several commands share.
//!
//! The variants of a `ValueEnum` have no doc comments, because clap would then switch every
//! command's `--help` to its long layout.
//!
//! A *revision* is an approved version of a server's catalog (its tools, prompts and resource
//! templates). A caller's *attributes* are named values that the gateway substitutes for the tool
//! arguments *bound* to them, so that the model cannot choose those arguments.

use std::time::Duration;

use clap::{Args, ValueEnum};
use toolkeel_contract::Digest;
use toolkeel_store::KeyPermissions;
use toolkeel_workflow::TargetSpec;

/// The part of `--help` that explains a `SOURCE` argument.
pub const SOURCE_HELP: &str = "\
A SOURCE is one of:
  FILE, or - for stdin  a snapshot, a tools/list result or response, or an array of tools
  http(s)://URL         a running server
  stdio:COMMAND LINE    a server to start; the line is split into arguments, with no shell
  NAME                  a configured server
  lock:NAME             that server in the lock
  git:REV:NAME          that server in the lock at a git revision
  history:NAME:DIGEST   a catalog that the monitor has recorded";

/// The attribute that `--tenant` sets.
const TENANT_ATTRIBUTE: &str = "tenant";

/// The output formats of most commands.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// The output formats of a command that can also write a Markdown page.
#[derive(Clone, Copy, Default, ValueEnum)]
pub enum PageFormat {
    #[default]
    Text,
    Json,
    Markdown,
}

/// The flag `--format`.
#[derive(Args)]
pub struct FormatArgs {
    /// The output format
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

/// The tool, argument or revision that `deprecate` and `retire` act on.
#[derive(Args)]
pub struct TargetArgs {
    /// A tool, or a revision by a prefix of its digest
    #[arg(value_name = "SERVER/TOOL | SERVER@REVISION")]
    subject: String,
    /// Select only this argument of the tool; a nested one is written as filter/status
    #[arg(long, value_name = "NAME")]
    argument: Option<String>,
}

impl TargetArgs {
    /// Returns the target in the form that the workflow takes.
    pub fn as_spec(&self) -> TargetSpec<'_> {
        TargetSpec {
            subject: &self.subject,
            argument: self.argument.as_deref(),
        }
    }
}

/// The identity and the permissions of a caller, for `run` and `keys create`.
#[derive(Args)]
pub struct PermissionArgs {
    /// The caller's tenant, which sets the attribute `tenant`
    #[arg(long)]
    tenant: Option<String>,
    /// An attribute of the caller, which fills the arguments that are bound to it. It can be
    /// repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_attribute)]
    attribute: Vec<(String, String)>,
    /// A scope that the caller has. It can be repeated, or be a comma-separated list
    #[arg(long, alias = "scopes", value_delimiter = ',')]
    scope: Vec<String>,
    /// Pin the caller to the revision with this contract or surface digest: `sha256:` and all 64
    /// hexadecimal digits
    #[arg(long, value_name = "DIGEST")]
    pin: Option<Digest>,
}

impl From<PermissionArgs> for KeyPermissions {
    fn from(arguments: PermissionArgs) -> Self {
        let tenant = arguments
            .tenant
            .map(|tenant| (TENANT_ATTRIBUTE.to_owned(), tenant));
        let attributes = arguments.attribute.into_iter().chain(tenant);
        Self {
            scopes: arguments.scope.into_iter().collect(),
            // An unset shell variable expands to an empty value, which must not give the caller
            // access to every tenant.
            attributes: attributes.filter(|(_, value)| !value.is_empty()).collect(),
            contact: None,
            is_operator: false,
            servers: None,
            pin: arguments.pin.map(|pin| pin.to_string()),
        }
    }
}

fn parse_attribute(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        None | Some(("", _)) => Err("expected NAME=VALUE"),
        Some((TENANT_ATTRIBUTE, _)) => Err("give the tenant with `--tenant`"),
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
    }
}

/// Parses a duration with a unit, such as `2h` or `30d`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text)
        .map_err(|_| "expected a duration with its unit, such as `2h` or `30d`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attribute_value_may_contain_an_equals_sign() {
        assert_eq!(
            parse_attribute("filter=a=b"),
            Ok(("filter".to_owned(), "a=b".to_owned()))
        );
    }

    #[test]
    fn attribute_without_a_name_is_rejected() {
        assert_eq!(parse_attribute("=acme"), Err("expected NAME=VALUE"));
    }

    #[test]
    fn tenant_is_rejected_as_an_attribute() {
        assert_eq!(
            parse_attribute("tenant=acme"),
            Err("give the tenant with `--tenant`")
        );
    }

    #[test]
    fn empty_tenant_sets_no_attribute() {
        let arguments = PermissionArgs {
            tenant: Some(String::new()),
            attribute: Vec::new(),
            scope: Vec::new(),
            pin: None,
        };
        assert!(KeyPermissions::from(arguments).attributes.is_empty());
    }
}
