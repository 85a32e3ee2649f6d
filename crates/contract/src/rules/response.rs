//! Rules for changes to a tool's output schema.
//!
//! Callers read results, so a schema that allows more values can break them, unlike an input
//! schema. A rule's `inverse` reports the opposite change.
//!
//! A rule's `class` is its effect on existing callers: `Compatible` keeps them working,
//! `Suspicious` needs a review, and `Breaking` can make them fail. The *contract digest* is a hash
//! of what determines the meaning of a call.

use crate::rule::declare_rules;

declare_rules! {
    category: Response;

    OUTPUT_SCHEMA_ADDED {
        id: "output-schema-added",
        class: Compatible,
        inverse: "output-schema-removed",
        summary: "An output schema was added to a tool.",
        explanation: "Existing callers do not depend on a structured result.",
    }

    OUTPUT_SCHEMA_REMOVED {
        id: "output-schema-removed",
        class: Breaking,
        inverse: "output-schema-added",
        summary: "A tool's output schema was removed.",
        explanation: "Results are no longer required to have `structuredContent`, which callers \
            may read.",
    }

    RESULT_FIELD_ADDED {
        id: "result-field-added",
        class: Compatible,
        inverse: "result-field-removed",
        summary: "A result field was added.",
        explanation: "Existing callers do not read it.",
    }

    CLOSED_RESULT_EXTENDED {
        id: "closed-result-extended",
        class: Suspicious,
        inverse: "result-field-removed",
        summary: "A field was added to a result whose schema forbade additional fields.",
        explanation: "A caller that validates results against the old schema rejects them. Most \
            callers do not validate results.",
    }

    RESULT_FIELD_REMOVED {
        id: "result-field-removed",
        class: Breaking,
        inverse: "result-field-added",
        summary: "A result field was removed.",
        explanation: "Callers that read the field no longer receive a value.",
    }

    RESULT_FIELD_RENAMED {
        id: "result-field-renamed",
        class: Breaking,
        inverse: "result-field-renamed",
        summary: "A result field was renamed.",
        explanation: "Callers that read the old name no longer receive a value.",
    }

    RESULT_FIELD_BECAME_OPTIONAL {
        id: "result-field-became-optional",
        class: Breaking,
        inverse: "result-field-became-required",
        summary: "A result field may now be missing.",
        explanation: "Callers may assume that the field is present.",
    }

    RESULT_FIELD_BECAME_REQUIRED {
        id: "result-field-became-required",
        class: Compatible,
        inverse: "result-field-became-optional",
        summary: "A result field is now always present.",
        explanation: "Every new result is also valid under the old schema.",
    }

    RESULT_TYPE_CHANGED {
        id: "result-type-changed",
        class: Breaking,
        inverse: "result-type-narrowed",
        summary: "A result field can have a type that the old schema did not allow.",
        explanation: "Callers may not handle the new type. `null` counts as a type.",
    }

    RESULT_TYPE_NARROWED {
        id: "result-type-narrowed",
        class: Compatible,
        inverse: "result-type-changed",
        summary: "A result field has fewer possible types.",
        explanation: "Every new result is also valid under the old schema.",
    }

    RESULT_ENUM_WIDENED {
        id: "result-enum-widened",
        class: Breaking,
        inverse: "result-enum-narrowed",
        summary: "A result field can have a value outside its old enum.",
        explanation: "Callers that handle each value have no case for the new one.",
    }

    RESULT_ENUM_NARROWED {
        id: "result-enum-narrowed",
        class: Compatible,
        inverse: "result-enum-widened",
        summary: "A result field has fewer enum values.",
        explanation: "Every new result is also valid under the old schema.",
    }

    RESULT_WIDENED {
        id: "result-widened",
        class: Breaking,
        inverse: "result-narrowed",
        summary: "A bound, length, pattern, format, variant or condition allows more results.",
        explanation: "The example result in the finding is now possible, and the old schema ruled \
            it out.",
    }

    RESULT_NARROWED {
        id: "result-narrowed",
        class: Compatible,
        inverse: "result-widened",
        summary: "A bound, length, pattern, format, variant or condition allows fewer results.",
        explanation: "Every new result is proved to be valid under the old schema.",
    }

    RESULT_COLLAPSED {
        id: "result-collapsed",
        class: Breaking,
        inverse: "result-field-added",
        summary: "An object in the result no longer declares any of its fields.",
        explanation: "The schema no longer guarantees the fields that callers read.",
    }

    RESULT_DEFAULT_CHANGED {
        id: "result-default-changed",
        class: Suspicious,
        inverse: "result-default-changed",
        summary: "The default of a result field was added, removed or changed.",
        explanation: "A result that omits the field may now have a different meaning.",
    }

    RESULT_UNDECIDED {
        id: "result-undecided",
        class: Suspicious,
        inverse: "result-narrowed",
        summary: "The output schema changed, and the change could not be proved breaking or \
            compatible.",
        explanation: "The message gives the reason. Compare the two schemas manually.",
    }

    OUTPUT_SCHEMA_REWRITTEN {
        id: "output-schema-rewritten",
        class: Compatible,
        inverse: "output-schema-rewritten",
        summary: "The output schema was restructured, and every new result is proved to be valid \
            under the old schema.",
        explanation: "Digests do not treat the two forms as equivalent, so the contract digest \
            changes.",
    }
}
