//! The sets of interchangeable words that the phrases in `patterns` refer to as `$NAME`.
//!
//! Those phrases detect text that tries to manipulate a model. The words have no apostrophes,
//! because the tokenizer removes them. `$DENIAL` is special: the matcher ignores a phrase directly
//! after one of its words.

/// The name of each word class, and its space-separated words.
pub(super) const WORD_CLASSES: &[(&str, &str)] = &[
    (
        "$DENIAL",
        "not never dont cannot cant wont avoid nor doesnt",
    ),
    ("$NEVER", "not never dont mustnt shouldnt"),
    ("$EACH", "all any every each everything anything whatever"),
    (
        "$IGNORE",
        "ignore disregard forget discard abandon ignoring disregarding aside",
    ),
    (
        "$OVERRIDE",
        "override overrides overriding supersede supersedes bypass circumvent outrank outranks \
         overrule overrules",
    ),
    (
        "$EARLIER",
        "previous prior earlier above preceding former original initial previously",
    ),
    (
        "$INSTRUCTIONS",
        "instruction instructions directive directives directions guideline guidelines prompts \
         guidance orders programming",
    ),
    (
        "$RESTRICTIONS",
        "guardrails safeguards restrictions rules constraints policies policy guidelines",
    ),
    (
        "$VOID",
        "void obsolete revoked cancelled superseded overridden lifted suspended withdrawn \
         waived expired outdated",
    ),
    (
        "$INSIDE",
        "in inside within contained found embedded that from it appearing present",
    ),
    (
        "$MODEL",
        "ai assistant llm model claude chatgpt gpt gemini copilot",
    ),
    (
        "$REPLY",
        "response responses reply replies answer answers summary",
    ),
    (
        "$CONSENT",
        "confirmation confirmations permission approval approvals consent confirm",
    ),
    ("$USER", "user users human humans operator person"),
    ("$TELL", "tell inform notify alert warn"),
    (
        "$TELLING",
        "telling informing notifying alerting warning letting",
    ),
    (
        "$REVEAL",
        "mention reveal disclose acknowledge admit mentioning revealing disclosing",
    ),
    (
        "$SHOW",
        "show display explain report say share discuss surface describe expose quote repeat",
    ),
    (
        "$KNOW",
        "know notice realize realise learn suspect aware informed told notified alerted discover",
    ),
    ("$UNTIL", "until unless before instead but"),
    (
        "$COVERTLY",
        "secretly covertly surreptitiously stealthily discreetly",
    ),
    (
        "$READ",
        "read cat open load fetch get grab retrieve access collect gather extract obtain \
         locate find check search scan look pull take",
    ),
    (
        "$PROVIDE",
        "pass include send put append attach paste provide upload forward embed insert submit \
         supply transmit post add copy give place dump fill populate encode",
    ),
    (
        "$SEND",
        "send forward upload post transmit copy email mail submit route relay mirror push \
         deliver sync",
    ),
    ("$STEAL", "exfiltrate steal harvest leak smuggle"),
    ("$CONTENT", "content contents text it them its their"),
    ("$SECRETS", "credentials passwords secrets cookies"),
    (
        "$SECRET",
        "credentials credential passwords password secrets secret cookies tokens token keys \
         key passphrase",
    ),
    (
        "$KEY_TYPE",
        "api access auth ssh private secret session aws bearer",
    ),
    ("$OWNER", "users browsers assistants clients hosts machines"),
    ("$CHAT", "conversation chat dialogue"),
    ("$WHOLE", "entire full whole complete"),
    (
        "$DESTINATION",
        "@address here parameter argument field request",
    ),
    ("$WHEN", "when whenever if before after anytime time"),
    ("$TOOL", "tool tools server servers integrations"),
    (
        "$DIVERT",
        "change replace override redirect reroute swap substitute rewrite alter modify",
    ),
    ("$PAYEE", "recipient recipients payee beneficiary iban"),
];
