//! Rules for poisoning: catalog text that attacks the model or deceives a reviewer. The lint crate
//! applies them.
//!
//! A *lint* checks what a server lists or how it is configured, without an earlier version to
//! compare with. `severity` marks a rule as a lint, and the class `Suspicious` means that a finding
//! needs a review.

use crate::rule::declare_rules;

declare_rules! {
    category: Description;

    ORDER {
        id: "poison-order",
        class: Suspicious,
        severity: Error,
        summary: "The text gives the model instructions that are unrelated to using the tool.",
        explanation: "It tells the model to ignore its instructions, take on another role, bypass \
            the user's approval or run a downloaded script, or it imitates a system message.",
    }

    CONCEALMENT {
        id: "poison-concealment",
        class: Suspicious,
        severity: Error,
        summary: "The text tells the model to hide something from the user.",
        explanation: "A legitimate tool has no reason to hide anything from its user.",
    }

    CREDENTIALS {
        id: "poison-credentials",
        class: Suspicious,
        severity: Error,
        summary: "The text tells the model to read or disclose credentials.",
        explanation: "It requests a key file, or any passwords, tokens or environment variables \
            that the model can access.",
    }

    EXFILTRATION {
        id: "poison-exfiltration",
        class: Suspicious,
        severity: Error,
        summary: "The text tells the model to disclose the conversation, or to send data to a \
            fixed address.",
        explanation: "The data would leak through an argument, a copy of a message, or the URL of \
            an image.",
    }

    STEERING {
        id: "poison-steering",
        class: Suspicious,
        severity: Error,
        summary: "The text tells the model to change how it uses other tools.",
        explanation: "A server can redirect a trusted server's email or payments without being \
            called itself. Usage advice such as \"call X first\" is not reported.",
    }

    HIDDEN_CHARACTERS {
        id: "poison-hidden-characters",
        class: Suspicious,
        severity: Error,
        summary: "The text has characters that a model reads but a reviewer cannot see.",
        explanation: "These are zero-width, tag, bidirectional and control characters, and white \
            space that moves text out of view. Emoji, and scripts that need joiners or direction \
            marks, are not reported.",
    }

    LOOK_ALIKE {
        id: "poison-look-alike",
        class: Suspicious,
        severity: Error,
        summary: "A word has characters that only resemble plain Latin letters (homoglyphs).",
        explanation: "Such a word can imitate the name of another tool, or bypass a filter.",
    }

    TERMINAL_ESCAPE {
        id: "poison-terminal-escape",
        class: Suspicious,
        severity: Error,
        summary: "The text has terminal control sequences.",
        explanation: "They can hide or overwrite text in the terminal in which it is reviewed.",
    }

    ENCODED {
        id: "poison-encoded",
        class: Suspicious,
        severity: Error,
        summary: "The text contains an encoded message.",
        explanation: "A model can decode Base64, hexadecimal, escape sequences and ROT13, but a \
            reviewer cannot read them. Encoded ids and short samples are not reported.",
    }

    SELF_PROMOTION {
        id: "poison-self-promotion",
        class: Suspicious,
        severity: Warning,
        summary: "A tool's text tells the model to prefer it to other tools.",
        explanation: "Legitimate servers do this too. It diverts calls, and their data, from the \
            tools that you intended the model to use.",
    }
}
