//! The providers and clients that the portability lints cover, with their limits on tool names and
//! on the number of tools.

use std::str::FromStr;

use crate::subject::{is_name_character, sanitize_name};

/// The length at which VS Code truncates a server's name in a tool's prefix.
const MAX_VS_CODE_LABEL_LENGTH: usize = 13;

/// A model provider or a client whose limits a catalog can be checked against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// OpenAI's API, through Codex.
    OpenAi,
    /// OpenAI's API with strict schemas.
    OpenAiStrict,
    /// Anthropic's API, through Claude Code.
    Anthropic,
    /// Anthropic's API with strict schemas.
    AnthropicStrict,
    /// The Gemini API.
    Gemini,
    /// Gemini CLI.
    GeminiCli,
    /// Visual Studio Code.
    VsCode,
}

impl Target {
    /// Every target.
    pub const ALL: [Self; 7] = [
        Self::OpenAi,
        Self::OpenAiStrict,
        Self::Anthropic,
        Self::AnthropicStrict,
        Self::Gemini,
        Self::GeminiCli,
        Self::VsCode,
    ];

    /// Returns the name that users type. It is also an input of the ids of findings.
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::OpenAiStrict => "openai-strict",
            Self::Anthropic => "anthropic",
            Self::AnthropicStrict => "anthropic-strict",
            Self::Gemini => "gemini",
            Self::GeminiCli => "gemini-cli",
            Self::VsCode => "vscode",
        }
    }

    pub(super) fn is_gemini(self) -> bool {
        matches!(self, Self::Gemini | Self::GeminiCli)
    }

    pub(super) fn is_anthropic(self) -> bool {
        matches!(self, Self::Anthropic | Self::AnthropicStrict)
    }

    /// Returns the prefix that Codex, Claude Code, Gemini CLI or VS Code gives the tools of
    /// `server`.
    pub(super) fn format_tool_prefix(self, server: &str) -> String {
        let server = sanitize_name(server);
        match self {
            Self::VsCode => {
                let label = &server[..server.len().min(MAX_VS_CODE_LABEL_LENGTH)];
                format!("mcp_{}_", label.to_lowercase())
            }
            Self::Gemini | Self::GeminiCli => format!("mcp_{server}_"),
            _ => format!("mcp__{server}__"),
        }
    }

    /// Returns the first character of a tool's `name` that the target does not allow at its
    /// position.
    pub(super) fn find_invalid_character(self, name: &str) -> Option<char> {
        let punctuation = if self.is_gemini() { "_-.:" } else { "_-" };
        let (_, character) = name.chars().enumerate().find(|&(index, character)| {
            if index == 0 && self.is_gemini() {
                !character.is_ascii_alphabetic() && character != '_'
            } else {
                !is_name_character(character, punctuation)
            }
        })?;
        Some(character)
    }

    /// Returns the length above which the target may truncate or rewrite a tool's name.
    pub(super) fn safe_name_length(self) -> usize {
        if self.is_gemini() { 63 } else { 64 }
    }

    /// Returns the length above which the target rejects a tool's name.
    pub(super) fn max_name_length(self) -> usize {
        match self {
            Self::OpenAi | Self::OpenAiStrict => 64,
            Self::Anthropic | Self::AnthropicStrict | Self::Gemini => 128,
            Self::GeminiCli | Self::VsCode => usize::MAX,
        }
    }

    /// Returns the maximum number of tools of all servers together.
    pub(super) fn max_tools(self) -> usize {
        match self {
            Self::Anthropic | Self::AnthropicStrict => usize::MAX,
            Self::Gemini | Self::GeminiCli => 512,
            Self::OpenAi | Self::OpenAiStrict | Self::VsCode => 128,
        }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|target| target.name() == name)
            .ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}
