//! Rules for violations of MCP and JSON Schema. The lint crate applies them.
//!
//! A *lint* checks what a server lists or how it is configured, without an earlier version to
//! compare with. `severity` marks a rule as a lint, and the class `Suspicious` means that a finding
//! needs a review.

use crate::rule::declare_rules;

declare_rules! {
    category: Catalog;

    NAME_INVALID {
        id: "name-invalid",
        class: Suspicious,
        severity: Warning,
        summary: "A tool's name does not consist of 1 to 128 letters, digits, `_`, `.` and `-`.",
        explanation: "The protocol advises against other names, and clients rewrite or omit them.",
    }

    FIELD_INVALID {
        id: "field-invalid",
        class: Suspicious,
        severity: Error,
        summary: "A field that the protocol defines is missing, or has the wrong type.",
        explanation: "Clients that validate the list reject all of it. `null` is also the wrong \
            type for an optional field, but is not reported.",
    }

    SCHEMA_NOT_OBJECT {
        id: "schema-not-object",
        class: Suspicious,
        severity: Error,
        summary: "The root of a schema does not have `\"type\": \"object\"`.",
        explanation: "The protocol requires this of every input schema, and of output schemas \
            before protocol version 2026-07-28.",
    }

    SCHEMA_INVALID {
        id: "schema-invalid",
        class: Suspicious,
        severity: Error,
        summary: "A keyword has a value that JSON Schema does not allow, or the schema cannot be \
            parsed.",
        explanation: "Validators and providers reject such a schema.",
    }

    REF_UNRESOLVED {
        id: "ref-unresolved",
        class: Suspicious,
        severity: Error,
        summary: "A `$ref` points outside its schema, or to a location that does not exist.",
        explanation: "Clients must not fetch the reference, and should reject the tool.",
    }

    DEFAULT_INVALID {
        id: "default-invalid",
        class: Suspicious,
        severity: Warning,
        summary: "A default violates its own schema.",
        explanation: "If the model sends the default explicitly, its call is rejected. `default: \
            null` is treated as no default.",
    }

    HEADER_INVALID {
        id: "header-invalid",
        class: Suspicious,
        severity: Error,
        summary: "An `x-mcp-header` violates the protocol's rules.",
        explanation: "Its value must be an HTTP token that is unique regardless of case. It must \
            be on a string, boolean or integer argument that is reached through `properties` only. \
            HTTP clients must omit a tool that violates this.",
    }

    META_KEY_INVALID {
        id: "meta-key-invalid",
        class: Suspicious,
        severity: Warning,
        summary: "A key of `_meta` does not have the format that the protocol requires.",
        explanation: "The format is an optional prefix of dot-separated labels that ends in `/`, \
            followed by a name that starts and ends with a letter or digit.",
    }

    FACT_INVALID {
        id: "fact-invalid",
        class: Suspicious,
        severity: Warning,
        summary: "The tool policy that the server publishes in `toolkeel/facts` has an unknown key \
            or a malformed value.",
        explanation: "The key is compared as metadata, and has no other effect.",
    }
}
