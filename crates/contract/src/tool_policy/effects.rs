//! The three levels of side effects that a tool policy distinguishes.
//!
//! A *tool policy* is declared in `toolkeel.toml` or published by the server. *Hints* are the MCP
//! annotations, such as `readOnlyHint`, from which a level is derived if the policy states none.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::tool::Hints;

/// The side effects of a tool, in ascending order of risk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effects {
    /// The tool modifies nothing.
    Read,
    /// The tool modifies data, but destroys none.
    Write,
    /// The tool may delete or overwrite data.
    Destructive,
}

impl Effects {
    /// Returns the effects that the tool's annotations imply. Without hints, it is destructive.
    pub fn from_hints(tool: &Value) -> Self {
        let hints = Hints::from_tool(tool);
        if hints.read_only {
            Self::Read
        } else if hints.destructive {
            Self::Destructive
        } else {
            Self::Write
        }
    }
}
