//! The sections of a catalog, and the part of a catalog that a finding refers to.
//!
//! A *catalog* is what an MCP server lists, and a *finding* is one reported change or problem in
//! it.

/// One of the three lists of a catalog. An item of a list is called an entry.
///
/// The discriminant indexes per-section arrays, in the order of [`Section::ALL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    /// The result of `tools/list`.
    Tools,
    /// The result of `prompts/list`.
    Prompts,
    /// The result of `resources/templates/list`.
    ResourceTemplates,
}

impl Section {
    /// Every section, in the order in which snapshots list them.
    pub const ALL: [Self; 3] = [Self::Tools, Self::Prompts, Self::ResourceTemplates];

    /// Returns the JSON key of the list. It is part of digests and finding ids.
    pub fn key(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::ResourceTemplates => "resourceTemplates",
        }
    }

    /// Returns the singular noun for an entry, for use in messages.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Tools => "tool",
            Self::Prompts => "prompt",
            Self::ResourceTemplates => "resource template",
        }
    }

    /// Returns the key of the field by which callers address an entry.
    pub fn id_key(self) -> &'static str {
        match self {
            Self::Tools | Self::Prompts => "name",
            Self::ResourceTemplates => "uriTemplate",
        }
    }
}

/// The part of a catalog that a finding refers to. A renamed entry is identified by its old name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    /// The server as a whole.
    Server,
    /// The tool with this name.
    Tool(String),
    /// The prompt with this name.
    Prompt(String),
    /// The resource template with this URI template.
    ResourceTemplate(String),
}

impl Subject {
    /// Creates the subject for the entry `id` of `section`.
    pub fn new(section: Section, id: &str) -> Self {
        let id = id.to_owned();
        match section {
            Section::Tools => Self::Tool(id),
            Section::Prompts => Self::Prompt(id),
            Section::ResourceTemplates => Self::ResourceTemplate(id),
        }
    }

    /// Returns the section and the id of the entry, or `None` for the server as a whole.
    pub fn entry(&self) -> Option<(Section, &str)> {
        match self {
            Self::Server => None,
            Self::Tool(id) => Some((Section::Tools, id)),
            Self::Prompt(id) => Some((Section::Prompts, id)),
            Self::ResourceTemplate(id) => Some((Section::ResourceTemplates, id)),
        }
    }

    /// Returns the name of the tool, or `None` for any other subject.
    pub(crate) fn tool_name(&self) -> Option<&str> {
        match self {
            Self::Tool(name) => Some(name),
            _ => None,
        }
    }
}
