//! The differences between MCP clients: where each keeps its files, and how it interprets them.
//!
//! A *client* is an MCP application such as Cursor or Claude Code. Its *server list* is the object
//! in its configuration file that has one *entry* for each server. toolkeel reads those files, and
//! must start each server as the client would.
//!
//! To support another client, add an entry to `CLIENT_PROFILES`.

use std::{iter, path::Path};

/// The file locations and the behaviour of one MCP client.
pub(crate) struct ClientProfile {
    /// The path of its server list relative to a project's root, which toolkeel finds
    /// automatically.
    pub project_file: Option<&'static str>,
    /// The path suffixes of its user-level files, which must be named with `--config`.
    pub user_files: &'static [&'static str],
    /// The key paths at which its files may have the object of servers. The first is the usual one.
    pub server_list_paths: &'static [&'static [&'static str]],
    /// The files and directories of a project that may refer to tools by name.
    pub reference_paths: &'static [&'static str],
    /// The optional behaviours that the client has.
    pub features: &'static [ClientFeature],
}

/// A behaviour that only some clients have.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ClientFeature {
    /// The client expands no variables.
    NoExpansion,
    /// The client expands `${NAME}` in addition to `${env:NAME}`.
    PlainVariables,
    /// The client expands `$NAME`. In `env`, an unset variable expands to the empty string.
    BareVariables,
    /// An unset `${env:NAME}` expands to the empty string.
    OptionalVariables,
    /// The client expands `${file:PATH}` to the contents of the file.
    FileVariables,
    /// The client adds the nearest `.env` file to its environment.
    EnvFiles,
    /// The client expands `~/` in a command line, and appends `env.PATH` to its own `PATH`.
    ShellPaths,
    /// A server receives only the variables that its entry names.
    CleanEnvironment,
    /// `enabled = false` disables an entry.
    EnabledKey,
    /// The lists `mcp.allowed` and `mcp.excluded` disable entries.
    ServerFilters,
    /// An entry may hold only the settings of an extension, which only the client can start.
    Extensions,
}

/// The profile of a file whose name matches no client. It may use the keys and variables of any.
const GENERIC: ClientProfile = ClientProfile {
    project_file: None,
    user_files: &[],
    server_list_paths: &[&["mcpServers"]],
    reference_paths: &[".agents/skills", "AGENTS.md"],
    features: &[
        ClientFeature::PlainVariables,
        ClientFeature::FileVariables,
        ClientFeature::EnabledKey,
        ClientFeature::ServerFilters,
    ],
};

/// The profile of Claude Code, whose variable syntax `toolkeel.toml` uses too.
pub(crate) const CLAUDE_CODE: ClientProfile = ClientProfile {
    project_file: Some(".mcp.json"),
    user_files: &[".claude.json", "managed-mcp.json"],
    reference_paths: &[
        ".claude/settings.json",
        ".claude/settings.local.json",
        ".claude/agents",
        ".claude/commands",
        ".claude/skills",
        ".claude/CLAUDE.md",
        "CLAUDE.md",
    ],
    features: &[ClientFeature::PlainVariables],
    ..GENERIC
};

static CLIENT_PROFILES: &[ClientProfile] = &[
    CLAUDE_CODE,
    // Claude Desktop
    ClientProfile {
        user_files: &["claude_desktop_config.json"],
        reference_paths: &[],
        features: &[ClientFeature::NoExpansion],
        ..GENERIC
    },
    // Cursor
    ClientProfile {
        project_file: Some(".cursor/mcp.json"),
        reference_paths: &[
            ".cursor/permissions.json",
            ".cursor/cli.json",
            ".cursor/rules",
            ".cursor/skills",
        ],
        features: &[ClientFeature::OptionalVariables],
        ..GENERIC
    },
    // VS Code
    ClientProfile {
        project_file: Some(".vscode/mcp.json"),
        server_list_paths: &[&["servers"], &["mcp", "servers"]],
        reference_paths: &[
            ".github/agents",
            ".github/chatmodes",
            ".github/prompts",
            ".github/skills",
            ".github/copilot-instructions.md",
        ],
        features: &[ClientFeature::OptionalVariables, ClientFeature::ShellPaths],
        ..GENERIC
    },
    // Windsurf
    ClientProfile {
        project_file: Some(".devin/mcp_config.json"),
        user_files: &["mcp_config.json"],
        reference_paths: &[],
        features: &[
            ClientFeature::OptionalVariables,
            ClientFeature::FileVariables,
        ],
        ..GENERIC
    },
    // Gemini CLI
    ClientProfile {
        project_file: Some(".gemini/settings.json"),
        user_files: &["gemini-cli/settings.json"],
        reference_paths: &[
            ".gemini/policies",
            ".gemini/agents",
            ".gemini/skills",
            "GEMINI.md",
        ],
        features: &[
            ClientFeature::PlainVariables,
            ClientFeature::BareVariables,
            ClientFeature::EnvFiles,
            ClientFeature::ServerFilters,
        ],
        ..GENERIC
    },
    // Codex
    ClientProfile {
        project_file: Some(".codex/config.toml"),
        server_list_paths: &[&["mcp_servers"]],
        reference_paths: &[".codex/skills"],
        features: &[
            ClientFeature::NoExpansion,
            ClientFeature::EnabledKey,
            ClientFeature::CleanEnvironment,
        ],
        ..GENERIC
    },
    // Zed
    ClientProfile {
        project_file: Some(".zed/settings.json"),
        server_list_paths: &[&["context_servers"]],
        reference_paths: &[".zed/settings.json"],
        features: &[
            ClientFeature::NoExpansion,
            ClientFeature::EnabledKey,
            ClientFeature::Extensions,
        ],
        ..GENERIC
    },
    // Cline
    ClientProfile {
        project_file: Some(".cline/mcp.json"),
        user_files: &["cline_mcp_settings.json"],
        reference_paths: &[],
        features: &[],
        ..GENERIC
    },
];

impl ClientProfile {
    /// Returns every profile. The generic one is first, so it matches the keys that clients share.
    pub fn list_all() -> impl Iterator<Item = &'static Self> {
        iter::once(&GENERIC).chain(CLIENT_PROFILES)
    }

    /// Returns the `project_file` of every client that has one.
    pub fn list_project_files() -> impl Iterator<Item = &'static str> {
        CLIENT_PROFILES
            .iter()
            .filter_map(|profile| profile.project_file)
    }

    /// Returns the client to which the file at `path` belongs, judging by its name.
    pub fn find_by_path(path: &Path) -> Option<&'static Self> {
        CLIENT_PROFILES.iter().find(|profile| {
            let mut suffixes = profile.project_file.iter().chain(profile.user_files);
            suffixes.any(|suffix| path.ends_with(suffix))
        })
    }

    /// Returns whether the client has `feature`.
    pub fn has_feature(&self, feature: ClientFeature) -> bool {
        self.features.contains(&feature)
    }

    /// Returns the top-level key under which the client usually lists its servers.
    pub fn server_list_key(&self) -> &'static str {
        self.server_list_paths[0][0]
    }
}
