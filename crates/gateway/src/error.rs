//! The errors of starting a gateway and of reloading its configuration.
//!
//! An *adapter* is a configured translation of calls between two approved versions of a server's
//! catalog. The *store* is the gateway's database.

use std::{io, net::SocketAddr, path::PathBuf};

use toolkeel_contract::Finding;

/// Why a gateway cannot start, or cannot apply a new configuration.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The project's files cannot be loaded.
    #[error(transparent)]
    Project(#[from] toolkeel_project::Error),
    /// The configuration of one server is invalid.
    #[error("{name}: {cause}")]
    Server {
        /// The server's name.
        name: String,
        /// The error in its configuration.
        #[source]
        cause: toolkeel_project::Error,
    },
    /// The store cannot be opened or read.
    #[error(transparent)]
    Store(#[from] toolkeel_store::Error),
    /// An adapter in `toolkeel.toml` is invalid.
    #[error("{name}: {}", describe_adapter_finding(finding))]
    Adapter {
        /// The server's name.
        name: String,
        /// The finding that describes the mistake.
        finding: Box<Finding>,
    },
    /// The listening socket cannot be bound.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The requested address.
        address: SocketAddr,
        /// The operating system's error.
        #[source]
        cause: io::Error,
    },
    /// The TLS certificate chain or private key is unusable.
    #[error("cannot use {} for TLS: {cause}", file.display())]
    Tls {
        /// The PEM file.
        file: PathBuf,
        /// Why it is unusable. It never quotes the private key.
        #[source]
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
    /// Authentication is disabled on an address that other hosts may reach.
    #[error("`--no-auth` is only for a loopback address that no proxy exposes")]
    AuthenticationRequired,
    /// API keys would be sent unencrypted to this address.
    #[error("{0} is not a loopback address, so API keys would be sent unencrypted")]
    TlsRequired(SocketAddr),
}

fn describe_adapter_finding(finding: &Finding) -> String {
    let tool_prefix = finding
        .subject
        .entry()
        .map(|(_, tool)| format!("`{tool}`: "));
    let evidence_suffix = finding
        .evidence
        .as_ref()
        .map(|evidence| format!("; {evidence}"));
    format!(
        "{}{}{}",
        tool_prefix.unwrap_or_default(),
        finding.message,
        evidence_suffix.unwrap_or_default()
    )
}

impl Error {
    /// Returns what the operator can do to resolve the error.
    pub fn help(&self) -> String {
        let help = match self {
            Self::Project(cause) | Self::Server { cause, .. } => return cause.help(),
            Self::Store(cause) => cause.help(),
            Self::Adapter { .. } => {
                "correct it in toolkeel.toml, and prove it with `toolkeel check --offline`"
            }
            Self::Listen { .. } => "free the port, or choose another address with `--listen`",
            Self::Tls { .. } => "give a certificate chain and its private key, both as PEM",
            Self::AuthenticationRequired => {
                "leave it out, and give each caller a key with `toolkeel keys create NAME`"
            }
            Self::TlsRequired(_) => {
                "give `--tls-cert` and `--tls-key`, or `--behind-proxy` if a proxy provides TLS"
            }
        };
        help.to_owned()
    }
}
