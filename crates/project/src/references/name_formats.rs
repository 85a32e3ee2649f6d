//! The formats in which clients qualify a tool's name with the name of its server.
//!
//! A *client* is an MCP application. With its format, a name in a permission rule or a hook is
//! split into a server and a tool, so that a lint can check that the tool exists.

use toolkeel_contract::NameFormat;

/// `mcp__SERVER__TOOL`, the format of Claude Code.
pub(super) const CLAUDE: NameFormat = NameFormat::Prefixed {
    prefix: "mcp__",
    separator: "__",
};
/// `mcp_SERVER_TOOL`, the format of Gemini CLI.
pub(super) const GEMINI: NameFormat = NameFormat::Prefixed {
    prefix: "mcp_",
    separator: "_",
};
/// `SERVER:TOOL`, the format of Cursor.
pub(super) const CURSOR: NameFormat = NameFormat::Prefixed {
    prefix: "",
    separator: ":",
};
/// `mcp:SERVER:TOOL`, the format of Zed.
pub(super) const ZED: NameFormat = NameFormat::Prefixed {
    prefix: "mcp:",
    separator: ":",
};
/// `SERVER/TOOL`, the format of VS Code.
pub(super) const VS_CODE: NameFormat = NameFormat::Prefixed {
    prefix: "",
    separator: "/",
};
