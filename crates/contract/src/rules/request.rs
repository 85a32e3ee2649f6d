//! Rules for changes to a tool's input schema or a prompt's arguments.
//!
//! A rule's `inverse` reports the opposite change, and its `result_counterpart` reports the same
//! change in an output schema.
//!
//! A rule's `class` is its effect on existing calls: `Compatible` keeps them working, `Suspicious`
//! needs a review, and `Breaking` makes one fail or change meaning. A `volatile` value is one that
//! `toolkeel.toml` excludes from the comparison. The *contract digest* is a hash of what determines
//! the meaning of a call.

use crate::rule::declare_rules;

declare_rules! {
    category: Request;

    ARGUMENT_ADDED {
        id: "argument-added",
        class: Compatible,
        inverse: "argument-removed",
        result_counterpart: "result-field-added",
        summary: "An optional argument was added.",
        explanation: "Existing callers do not send it, so their calls keep their meaning.",
    }

    REQUIRED_ARGUMENT_ADDED {
        id: "required-argument-added",
        class: Breaking,
        inverse: "argument-removed",
        result_counterpart: "result-field-added",
        summary: "A required argument was added.",
        explanation: "Existing calls do not include it, and are rejected. The server can avoid \
            this by making the argument optional.",
    }

    ARGUMENT_REMOVED {
        id: "argument-removed",
        class: Breaking,
        inverse: "argument-added",
        result_counterpart: "result-field-removed",
        summary: "An argument was removed.",
        explanation: "If the object forbids additional properties, a call that sends the argument \
            is rejected. Otherwise the call succeeds, but the argument is ignored, so the result \
            is not the one that the caller requested.",
    }

    ARGUMENT_RENAMED {
        id: "argument-renamed",
        class: Breaking,
        inverse: "argument-renamed",
        result_counterpart: "result-field-renamed",
        summary: "An argument was renamed.",
        explanation: "A call that uses the old name is rejected, or succeeds with that argument \
            ignored. A rename is inferred from the name, type, position and description. If two \
            candidates are equally likely, a removal and an addition are reported instead.",
    }

    ARGUMENT_BECAME_REQUIRED {
        id: "argument-became-required",
        class: Breaking,
        inverse: "argument-became-optional",
        result_counterpart: "result-field-became-required",
        summary: "An optional argument is now required.",
        explanation: "Calls that omit it are rejected.",
    }

    ARGUMENT_BECAME_OPTIONAL {
        id: "argument-became-optional",
        class: Compatible,
        inverse: "argument-became-required",
        result_counterpart: "result-field-became-optional",
        summary: "A required argument is now optional.",
        explanation: "Existing calls always send it, so they keep their meaning.",
    }

    DEFAULTED_ARGUMENT_REQUIRED {
        id: "defaulted-argument-required",
        class: Suspicious,
        inverse: "argument-became-optional",
        result_counterpart: "result-field-became-required",
        summary: "An argument that has a default is now listed as required.",
        explanation: "Some schema generators do this even though the server applies the default. A \
            client that validates calls rejects those that omit the argument. Test a call that \
            omits it.",
    }

    ARGUMENT_TYPE_CHANGED {
        id: "argument-type-changed",
        class: Breaking,
        inverse: "argument-type-widened",
        result_counterpart: "result-type-narrowed",
        summary: "An argument no longer accepts one of its previous types.",
        explanation: "Calls with a value of that type are rejected. `null` counts as a type.",
    }

    ARGUMENT_TYPE_WIDENED {
        id: "argument-type-widened",
        class: Compatible,
        inverse: "argument-type-changed",
        result_counterpart: "result-type-changed",
        summary: "An argument accepts additional types.",
        explanation: "Every previously valid value is still accepted.",
    }

    ARGUMENT_ENUM_NARROWED {
        id: "argument-enum-narrowed",
        class: Breaking,
        inverse: "argument-enum-widened",
        result_counterpart: "result-enum-narrowed",
        summary: "An enum value was removed or replaced, or an unrestricted argument became an \
            enum.",
        explanation: "Calls with a value outside the new enum are rejected.",
    }

    ARGUMENT_ENUM_WIDENED {
        id: "argument-enum-widened",
        class: Compatible,
        inverse: "argument-enum-narrowed",
        result_counterpart: "result-enum-widened",
        summary: "An argument accepts additional enum values.",
        explanation: "Every previously valid value is still accepted.",
    }

    ARGUMENT_NARROWED {
        id: "argument-narrowed",
        class: Breaking,
        inverse: "argument-widened",
        result_counterpart: "result-narrowed",
        summary: "A bound, length, pattern, format, variant or condition accepts fewer values.",
        explanation: "The example call in the finding was valid, and is now rejected. `format` \
            counts as a constraint.",
    }

    ARGUMENT_WIDENED {
        id: "argument-widened",
        class: Compatible,
        inverse: "argument-narrowed",
        result_counterpart: "result-widened",
        summary: "A bound, length, pattern, format, variant or condition accepts more values.",
        explanation: "Every previously valid value is proved to be still accepted.",
    }

    ARGUMENT_MAP_RESTRICTED {
        id: "argument-map-restricted",
        class: Breaking,
        inverse: "argument-widened",
        result_counterpart: "result-field-added",
        summary: "An object that accepted arbitrary keys now declares its properties.",
        explanation: "A server interprets only the properties that it declares, so other keys are \
            rejected or ignored.",
    }

    INPUT_SCHEMA_COLLAPSED {
        id: "input-schema-collapsed",
        class: Breaking,
        inverse: "argument-added",
        result_counterpart: "result-collapsed",
        summary: "The input schema no longer declares any of its arguments.",
        explanation: "The model can no longer see which arguments to send. The usual cause is a \
            version of a schema library that the server's SDK does not support: pin the server's \
            dependencies.",
    }

    DEFAULT_CHANGED {
        id: "default-changed",
        class: Breaking,
        inverse: "default-changed",
        result_counterpart: "result-default-changed",
        summary: "The default of an argument changed.",
        explanation: "A call that omits the argument still succeeds, but has a different meaning. \
            If the default depends on the date or the machine, declare it `volatile`.",
    }

    DEFAULT_ADDED {
        id: "default-added",
        class: Suspicious,
        inverse: "default-removed",
        result_counterpart: "result-default-changed",
        summary: "A default was added to an argument.",
        explanation: "The default may only document the server's existing behavior, or it may \
            change the meaning of calls that omit the argument.",
    }

    DEFAULT_REMOVED {
        id: "default-removed",
        class: Suspicious,
        inverse: "default-added",
        result_counterpart: "result-default-changed",
        summary: "The default of an argument was removed.",
        explanation: "The schema no longer specifies what a call that omits the argument does.",
    }

    DEFAULT_RESHUFFLED {
        id: "default-reshuffled",
        class: Suspicious,
        inverse: "default-reshuffled",
        result_counterpart: "result-default-changed",
        summary: "A default has the same items in a different order.",
        explanation: "The order may be significant, as in a sort key. If the order changes each \
            time the server starts, declare the default `volatile`.",
    }

    HEADER_CHANGED {
        id: "header-changed",
        class: Suspicious,
        inverse: "header-changed",
        summary: "An argument's `x-mcp-header` changed.",
        explanation: "Over HTTP, a client that has cached the old schema sends headers that the \
            server rejects, until it lists the tools again.",
    }

    REQUEST_UNDECIDED {
        id: "request-undecided",
        class: Suspicious,
        inverse: "argument-widened",
        result_counterpart: "result-narrowed",
        summary: "The input schema changed, and the change could not be proved breaking or \
            compatible.",
        explanation: "The message gives the reason. Compare the two schemas manually.",
    }

    INPUT_SCHEMA_REWRITTEN {
        id: "input-schema-rewritten",
        class: Compatible,
        inverse: "input-schema-rewritten",
        result_counterpart: "output-schema-rewritten",
        summary: "The input schema was restructured, and every previously valid call is proved to \
            be still valid.",
        explanation: "Digests do not treat the two forms as equivalent, so the contract digest \
            changes.",
    }
}
