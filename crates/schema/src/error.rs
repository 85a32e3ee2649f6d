//! The reasons for which a schema cannot be analyzed, and the limits behind them.

/// The maximum number of subschemas in one document.
pub(crate) const MAX_NODES: usize = 200_000;

/// The maximum nesting of schemas that apply to the same value, as through `allOf` or `$ref`.
pub(crate) const MAX_NESTING: usize = 128;

/// The maximum number of rounds in which the nodes of a recursive schema are hashed.
pub(crate) const MAX_HASH_ROUNDS: usize = 128;

/// Why a schema cannot be parsed, normalized or hashed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    /// The document is neither an object nor a boolean.
    #[error("a schema must be an object or a boolean")]
    NotASchema,

    /// A keyword has an invalid value. Only [`SchemaMode::Standard`](crate::SchemaMode) fails so.
    #[error("`{keyword}` cannot be {value}")]
    Malformed {
        /// The name of the keyword.
        keyword: String,
        /// The keyword's value as JSON, truncated if it is long.
        value: String,
    },

    /// `$schema` has this unknown value. Only [`SchemaMode::Standard`](crate::SchemaMode) fails so.
    #[error("the dialect {0} is not supported")]
    UnknownDialect(String),

    /// A schema applies to a value through a cycle of references, so validation would not end.
    #[error("it has a reference cycle through no property or item")]
    ReferenceLoop,

    /// The target of a `$dynamicRef` or `$recursiveRef` depends on the validation path.
    #[error("its dynamic references have more than one possible target")]
    DynamicScope,

    /// Schemas that apply to the same value are nested too deeply.
    #[error("it applies schemas to one value through more than {MAX_NESTING} levels")]
    TooDeep,

    /// The document has too many subschemas.
    #[error("it has more than {MAX_NODES} subschemas")]
    TooLarge,

    /// The hashes of the recursive nodes did not converge.
    #[error("its recursive definitions need more than {MAX_HASH_ROUNDS} rounds of hashing")]
    TooRecursive,
}
