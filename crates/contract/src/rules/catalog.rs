//! Rules for servers and catalog entries that are added, removed or renamed, and for the fields
//! that no other rule covers.
//!
//! A *catalog* is what a server lists, and an *entry* is one of its tools, prompts or resource
//! templates. The *lock* records the approved catalogs. A rule's `inverse` reports the opposite
//! change.

use crate::rule::declare_rules;

declare_rules! {
    category: Catalog;

    SERVER_ADDED {
        id: "server-added",
        class: Suspicious,
        inverse: "server-removed",
        summary: "A server is not in the lock.",
        explanation: "The text that it shows to the model has not been approved. Run `toolkeel \
            lock` to record it, and review the diff of the lock.",
    }

    SERVER_REMOVED {
        id: "server-removed",
        class: Breaking,
        inverse: "server-added",
        summary: "A locked server was removed from the configuration.",
        explanation: "Every call to it fails. Restore its entry in the configuration, or run \
            `toolkeel approve SERVER` to remove it from the lock.",
    }

    PIN_MISMATCH {
        id: "pin-mismatch",
        class: Breaking,
        inverse: "pin-mismatch",
        summary: "The catalog matches none of the server's `pin` digests.",
        explanation: "A pin lists the only contracts that a server may have, so this finding fails \
            at every `--fail-on` level. Deploy the pinned version, or review the change and put \
            the new digest in `toolkeel.toml`.",
    }

    ERA_CHANGED {
        id: "era-changed",
        class: Suspicious,
        inverse: "era-changed",
        summary: "The server uses a different protocol generation (`era`) from the one in the \
            lock.",
        explanation: "Clients that support only the locked generation cannot connect, and the \
            catalog may differ between generations. Check that your clients support the new one.",
    }

    TOOL_ADDED {
        id: "tool-added",
        class: Compatible,
        inverse: "tool-removed",
        summary: "A tool was added.",
        explanation: "Existing calls are not affected, but the model reads the new description and \
            may choose the new tool.",
    }

    TOOL_REMOVED {
        id: "tool-removed",
        class: Breaking,
        inverse: "tool-added",
        summary: "A tool was removed.",
        explanation: "Calls to it are rejected. Migrate its callers first, or keep the older \
            version of the server.",
    }

    TOOL_RENAMED {
        id: "tool-renamed",
        class: Breaking,
        inverse: "tool-renamed",
        summary: "A tool was renamed.",
        explanation: "Calls to the old name are rejected, and allow-lists and deny-lists that \
            contain it stop matching. A rename is inferred from the name, the description and the \
            arguments. If two candidates are equally likely, a removal and an addition are \
            reported instead.",
    }

    PROMPT_ADDED {
        id: "prompt-added",
        class: Compatible,
        inverse: "prompt-removed",
        summary: "A prompt was added.",
        explanation: "Existing requests are not affected.",
    }

    PROMPT_REMOVED {
        id: "prompt-removed",
        class: Breaking,
        inverse: "prompt-added",
        summary: "A prompt was removed.",
        explanation: "Requests for it are rejected.",
    }

    PROMPT_RENAMED {
        id: "prompt-renamed",
        class: Breaking,
        inverse: "prompt-renamed",
        summary: "A prompt was renamed.",
        explanation: "Requests for the old name are rejected.",
    }

    TEMPLATE_ADDED {
        id: "template-added",
        class: Compatible,
        inverse: "template-removed",
        summary: "A resource template was added.",
        explanation: "Existing URIs are not affected.",
    }

    TEMPLATE_REMOVED {
        id: "template-removed",
        class: Breaking,
        inverse: "template-added",
        summary: "A resource template was removed.",
        explanation: "URIs that were built from it are no longer served.",
    }

    TEMPLATE_MOVED {
        id: "template-moved",
        class: Breaking,
        inverse: "template-moved",
        summary: "A resource template expands to different URIs.",
        explanation: "URIs that were built from the old template are no longer served.",
    }

    TEMPLATE_VARIABLES_CHANGED {
        id: "template-variables-changed",
        class: Suspicious,
        inverse: "template-variables-changed",
        summary: "Only the variables of a resource template changed.",
        explanation: "Existing URIs may still be served, but a variable may have a different \
            meaning, and completion requests still name the old template.",
    }

    TEMPLATE_TYPE_CHANGED {
        id: "template-type-changed",
        class: Breaking,
        inverse: "template-type-changed",
        summary: "The MIME type of a resource template changed.",
        explanation: "Clients receive content in a format that they do not expect.",
    }

    METADATA_CHANGED {
        id: "metadata-changed",
        class: Suspicious,
        inverse: "metadata-changed",
        summary: "`_meta`, or a field that no other rule covers, changed.",
        explanation: "The effect depends on the clients that read the field. If its value differs \
            each time the server starts, declare it `volatile`.",
    }

    ICONS_CHANGED {
        id: "icons-changed",
        class: Patch,
        inverse: "icons-changed",
        summary: "The icons changed.",
        explanation: "Calls are not affected.",
    }
}
