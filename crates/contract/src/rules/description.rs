//! Rules for the text that a model reads: descriptions, titles, annotations and instructions.
//!
//! A rule's `class` is its effect on existing calls: `Patch` is only wording, `Compatible` keeps
//! them working, `Suspicious` needs a review, and `Breaking` makes one fail or change meaning. Its
//! `inverse` is the rule that reports the opposite change.

use crate::rule::declare_rules;

declare_rules! {
    category: Description;

    DESCRIPTION_CHANGED {
        id: "description-changed",
        class: Suspicious,
        inverse: "description-changed",
        summary: "The meaning of a description or title may have changed.",
        explanation: "A number, unit, negation, quantifier or other significant word changed, so \
            the same call may have a different meaning, and the model reads new information. Every \
            edit that is not clearly a rewording is reported under this rule.",
    }

    DESCRIPTION_REWORDED {
        id: "description-reworded",
        class: Patch,
        inverse: "description-reworded",
        summary: "A description or title was reworded without changing its meaning.",
        explanation: "The edit affects only white space, case, punctuation, articles, a typo, the \
            values of an example, or the form of the leading verb.",
    }

    DESCRIPTION_ADDED {
        id: "description-added",
        class: Suspicious,
        inverse: "description-removed",
        summary: "A description was added where there was none.",
        explanation: "The model reads text that has not been approved.",
    }

    DESCRIPTION_REMOVED {
        id: "description-removed",
        class: Suspicious,
        inverse: "description-added",
        summary: "A description was removed.",
        explanation: "The model no longer has the text that it used to choose the tool or to fill \
            in the argument.",
    }

    TOOL_DEPRECATED {
        id: "tool-deprecated",
        class: Suspicious,
        inverse: "description-changed",
        summary: "The server marks a tool as deprecated.",
        explanation: "Its description says so, or it has `deprecated: true`. Migrate its callers \
            before it is removed: `toolkeel usage` lists them, and `toolkeel deprecate` blocks new \
            ones.",
    }

    ARGUMENT_DEPRECATED {
        id: "argument-deprecated",
        class: Suspicious,
        inverse: "keyword-changed",
        summary: "An argument or a result field is marked as deprecated.",
        explanation: "It still works, but may be removed in a later release. Migrate its callers \
            before then.",
    }

    TITLE_CHANGED {
        id: "title-changed",
        class: Patch,
        inverse: "title-changed",
        summary: "A short title was added or removed.",
        explanation: "Titles are labels for users. Titles that a schema generator derives from the \
            name of a property or class are ignored.",
    }

    EXAMPLE_CHANGED {
        id: "example-changed",
        class: Patch,
        inverse: "example-changed",
        summary: "A schema's `examples` changed.",
        explanation: "Examples do not affect validation.",
    }

    KEYWORD_CHANGED {
        id: "keyword-changed",
        class: Suspicious,
        inverse: "keyword-changed",
        summary: "An annotation, an unknown keyword or a malformed keyword changed in a schema.",
        explanation: "The keyword does not affect validation, but the model reads it, and the \
            server may interpret it.",
    }

    STRAY_TEXT_CHANGED {
        id: "stray-text-changed",
        class: Suspicious,
        inverse: "stray-text-changed",
        summary: "Text was added or removed in a part of a schema that belongs to no argument or \
            result field.",
        explanation: "The model reads the whole schema, including unused definitions.",
    }

    INSTRUCTIONS_CHANGED {
        id: "instructions-changed",
        class: Suspicious,
        inverse: "instructions-changed",
        summary: "The server's instructions were added or removed, or their meaning may have \
            changed.",
        explanation: "Clients insert the instructions into the system prompt.",
    }

    INSTRUCTIONS_REWORDED {
        id: "instructions-reworded",
        class: Patch,
        inverse: "instructions-reworded",
        summary: "The server's instructions were reworded without changing their meaning.",
        explanation: "Instructions are compared in the same way as descriptions.",
    }
}
