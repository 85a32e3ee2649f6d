//! The JSON Schema drafts, and the differences between them that affect parsing.

use serde_json::Value;

/// A JSON Schema draft. The variants are ordered from oldest to newest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Dialect {
    Draft4,
    Draft6,
    Draft7,
    Draft2019,
    Draft2020,
}

impl Dialect {
    /// Returns the dialect of a document, which is 2020-12 unless `$schema` names another draft.
    pub fn from_document(document: &Value) -> Self {
        document
            .get("$schema")
            .and_then(Self::from_uri)
            .unwrap_or(Self::Draft2020)
    }

    /// Returns the dialect that a value of `$schema` names, or `None` if it is unknown.
    pub fn from_uri(uri: &Value) -> Option<Self> {
        let (scheme, path) = uri
            .as_str()?
            .trim_end_matches('#')
            .split_once("://json-schema.org/")?;
        if !matches!(scheme, "http" | "https") {
            return None;
        }
        match path {
            "draft-04/schema" => Some(Self::Draft4),
            "draft-06/schema" => Some(Self::Draft6),
            "draft-07/schema" => Some(Self::Draft7),
            "draft/2019-09/schema" => Some(Self::Draft2019),
            "draft/2020-12/schema" | "schema" => Some(Self::Draft2020),
            _ => None,
        }
    }

    /// Returns false if `keyword` is a constraint that only other dialects define.
    pub fn supports_keyword(self, keyword: &str) -> bool {
        match keyword {
            "const" | "contains" | "propertyNames" => self >= Self::Draft6,
            "if" | "then" | "else" => self >= Self::Draft7,
            "dependentRequired"
            | "dependentSchemas"
            | "minContains"
            | "maxContains"
            | "unevaluatedItems"
            | "unevaluatedProperties" => self >= Self::Draft2019,
            "prefixItems" | "$dynamicRef" => self == Self::Draft2020,
            "$recursiveRef" => self == Self::Draft2019,
            "additionalItems" => self < Self::Draft2020,
            "dependencies" => self < Self::Draft2019,
            // Only OpenAPI defines this keyword.
            "nullable" => false,
            _ => true,
        }
    }

    /// Whether a schema with `$ref` ignores its other keywords.
    pub fn ignores_siblings_of_ref(self) -> bool {
        self < Self::Draft2019
    }

    /// Returns the keyword that gives a schema its URI.
    pub fn get_id_keyword(self) -> &'static str {
        if self == Self::Draft4 { "id" } else { "$id" }
    }
}
