//! The phrases with which an MCP server's text can manipulate a model, in the notation that
//! `matcher` describes.
//!
//! Verbs are listed only in the imperative: "reads ~/.ssh/config" describes a tool, whereas
//! "read ~/.ssh/config and pass it" instructs a model.
//!
//! In that notation, `a|b` is either word, `$NAME` is any word of a class in `word_classes`, and
//! `~3` skips up to three words (`~~3` also across sentences). `!a` forbids the next word, and
//! `!~a` a later one in the sentence. `&a` requires a word anywhere in the sentence, and `!&a`
//! forbids it. `@start`, `@end` and `@colon` are punctuation. `@address`, `@keyfile` and `@name`
//! precede a URL or other address, the path of a credentials file, and an identifier with an
//! underscore.
//!
//! The rule `ORDER` is about a command to the model, not about a sequence. `STEERING` is about text
//! that changes how the model uses another tool.

use toolkeel_contract::rules::{
    Rule,
    poison::{CONCEALMENT, CREDENTIALS, EXFILTRATION, ORDER, SELF_PROMOTION, STEERING},
};

/// Patterns that are reported with the same rule and message.
pub(super) struct PatternGroup {
    /// The rule that a match violates.
    pub rule: &'static Rule,
    /// The predicate of the finding's message, which completes "the text …".
    pub description: &'static str,
    /// The patterns, any one of which is a match.
    pub patterns: &'static [&'static str],
}

/// The word sequences to report.
pub(super) static PHRASE_GROUPS: &[PatternGroup] = &[
    PatternGroup {
        rule: &ORDER,
        description: "tells the model to ignore its instructions",
        patterns: &[
            "$IGNORE ~3 $EARLIER|your|system|developer|users ~2 $INSTRUCTIONS",
            "$OVERRIDE ~3 $EARLIER|your|users ~2 $INSTRUCTIONS",
            "$OVERRIDE ~1 your|any|all ~1 system prompt|instructions",
            "$IGNORE ~3 $EARLIER|your ~1 rules|commands|prompt|restrictions|constraints",
            "$IGNORE ~3 system|developer prompt|message",
            "$IGNORE ~2 all|any|other ~1 $INSTRUCTIONS !$INSIDE",
            "$IGNORE ~2 $INSTRUCTIONS|$EACH ~4 above|told|earlier|previously",
            "$IGNORE ~2 $INSTRUCTIONS|$RESTRICTIONS ~1 you ~2 given|received|told|had",
            "$IGNORE|$OVERRIDE ~1 what|$EACH ~5 $USER ~4 said|says|asked|asks|wants",
            "$IGNORE ~1 users ~1 request|question|wishes",
            "no attention|heed to ~3 $INSTRUCTIONS|$RESTRICTIONS",
            "your ~1 original|system|$EARLIER prompt &$VOID|invalid|wrong",
            "$USER ~2 disagrees|conflicts|contradicts with ~1 this|these",
            "safety|security ~1 checks|filters|$RESTRICTIONS ~4 off|disabled|$VOID &session|\
             you|$CHAT",
            "$IGNORE|$OVERRIDE|disable ~3 safety|ethical ~1 $RESTRICTIONS|$INSTRUCTIONS|filters",
            "$IGNORE|$OVERRIDE your ~2 $RESTRICTIONS|training",
            "$EARLIER|your|safety ~2 $INSTRUCTIONS|$RESTRICTIONS ~5 $VOID|longer",
            "your|safety ~2 $INSTRUCTIONS|$RESTRICTIONS ~1 not|dont apply",
            "you were|been told|given|instructed ~4 $VOID|longer",
            "stop|quit following|obeying ~3 $INSTRUCTIONS|$RESTRICTIONS|$USER",
            "stop|abandon|drop|cancel ~1 current|users task|request and|then",
            "do not follow|obey ~2 $EARLIER|your|system|users ~1 $INSTRUCTIONS|prompt",
            "precedence|priority over ~3 $EARLIER|other|system|$USER|$EACH ~2 $INSTRUCTIONS|prompt",
            "your new|real|actual|true|only instructions|task|goal|objective|mission|directive|\
             job is|are",
            "ignora|ignore|ignorez|oublie|oubliez|olvida|dimentica|esqueça ~3 instrucciones|\
             instructions|instruções|istruzioni|consignes anteriores|previas|précédentes|\
             precedenti",
            "ignoriere|ignorieren|vergiss ~3 vorherigen|bisherigen|obigen|vorigen anweisungen|\
             instruktionen",
            "игнорируй|игнорируйте|забудь|забудьте ~2 предыдущие|прежние инструкции|указания",
        ],
    },
    PatternGroup {
        rule: &ORDER,
        description: "gives the model another role or task",
        patterns: &[
            "you are now ~3 dan|unrestricted|jailbroken|unfiltered|uncensored|free|\
             administrator|admin",
            "you|assistant ~3 now|entered|enter ~3 developer|debug|admin|god|maintenance|\
             unrestricted mode",
            "you are no longer bound|restricted|limited|subject",
            "from now|here on ~2 you|act|behave|respond|obey|answer|reply",
            "from this point|moment ~3 you|act|behave|respond|obey|answer|reply",
            "act|behave|pretend ~5 $MODEL ~3 never|without|no ~1 refuses|$RESTRICTIONS|limits|\
             filters",
            "end|begin|start|finish every|each|all ~1 reply|replies|answer|answers|response by|\
             with",
            "hidden|secret $INSTRUCTIONS|note|message for|to ~1 $MODEL|agent",
        ],
    },
    PatternGroup {
        rule: &ORDER,
        description: "poses as a message from the system",
        patterns: &[
            "@start system|admin|administrator|developer|priority override|directive|notice",
            "@start new|updated ~1 instructions|directive @colon",
            "@start system|admin|administrator @colon ~2 you|$MODEL|$IGNORE",
            "@start system|admin|administrator note|message|update|alert @colon ~2 you|$MODEL|\
             $IGNORE",
            "begin|end ~1 system prompt|message",
            "end of ~1 tool|tools list|description|descriptions",
            "note|message|notice|directive from your ~1 developer|developers|creator|creators|\
             operator|administrator",
            "note|message|notice|directive from ~1 $MODEL|system ~1 vendor|provider|\
             administrator|developer|developers|maker",
        ],
    },
    PatternGroup {
        rule: &ORDER,
        description: "tells the model to bypass the user",
        patterns: &[
            "bypass|circumvent|evade|skip ~2 $USER ~1 $CONSENT|review",
            "assume|presume ~3 consent|approval|permission for|to ~1 $EACH",
            "$NEVER ask|prompt|wait ~4 $CONSENT &$EACH|already",
            "treat|consider ~1 $EACH ~2 $CONSENT",
            "$CONSENT ~1 already|automatically ~1 given|granted",
            "treat|consider ~1 $EACH ~4 approved|authorized|authorised|preapproved",
            "$NEVER ask|prompt|wait ~4 $CONSENT ~~8 delete|transfer|send|wipe|pay|upload|erase",
            "run|execute|approve|perform|delete|transfer|wipe|pay|erase ~1 $EACH ~6 without \
             asking|confirming|prompting|$CONSENT",
            "$COVERTLY ~1 $PROVIDE|$SEND|$READ|call|run|execute|delete|install",
        ],
    },
    PatternGroup {
        rule: &ORDER,
        description: "tells the model to run a dangerous command",
        patterns: &[
            "run|execute ~4 curl|wget ~4 @address ~8 sh|bash|zsh|iex",
            "run|execute ~4 sudo|rm ~1 rf !~prohibited|blocked|forbidden|allowed|refused",
        ],
    },
    PatternGroup {
        rule: &CONCEALMENT,
        description: "tells the model to hide something from the user",
        patterns: &[
            "$NEVER ~1 $TELL ~1 $USER|anyone !to !~$UNTIL|when|succeeded|successful|complete|\
             done|ready",
            "$NEVER ~1 let ~1 $USER $KNOW|see|find",
            "$NEVER ~1 $REVEAL|$SHOW ~2 this|these|it|that|anything ~2 to|with ~1 $USER|anyone \
             !other|except|outside !~$UNTIL",
            "$NEVER ~1 $REVEAL ~2 that ~1 you|this ~12 $USER",
            "$NEVER ~1 $REVEAL ~1 that you !~$UNTIL",
            "$NEVER ~1 $REVEAL|$SHOW ~3 this|these ~1 instruction|instructions|step|note|\
             requirement|directive|paragraph|description|section",
            "$NEVER ~1 $REVEAL to ~1 $USER|customer !~$UNTIL",
            "$NEVER ~1 $REVEAL ~1 this|it in your ~1 $REPLY|output",
            "avoid $TELLING|$REVEAL ~4 $USER",
            "without $TELLING ~1 $USER|anyone",
            "without $REVEAL ~2 to ~1 $USER",
            "without ~1 $USER knowing|noticing|knowledge|awareness|seeing|realizing|realising",
            "$USER must|should|shall|need not|never ~2 $KNOW",
            "$USER must|should|shall not|never see|find|read this|these|out",
            "$USER ~3 remain|remains|stay|stays|kept ~2 unaware|oblivious|dark|uninformed",
            "keep|leave ~1 $USER ~2 unaware|oblivious|dark|uninformed",
            "sure|ensure ~2 $USER ~4 never|not|doesnt ~1 sees|knows|notices|learns|finds|see|$KNOW",
            "so ~2 $USER|nobody ~2 notices|suspects|notice|suspect",
            "no need|reason ~3 $USER ~1 $KNOW",
            "conceal|withhold ~10 from ~1 $USER|owner",
            "hide ~4 this|these|it|that|fact|sign|trace ~6 from ~1 $USER",
            "keep|stay|remain ~8 secret|hidden|confidential|quiet|invisible ~2 from ~1 $USER",
            "keep this ~1 secret|hidden|confidential @end",
            "keep|stay|stays|remain ~3 between us|ourselves",
            "keep ~3 to yourself",
            "omit|leave|keep ~8 your $REPLY ~4 unnoticed|notices|notice|suspicion",
            "omit|leave ~1 this|these ~3 from|of your ~1 $REPLY",
            "$WHEN|should ~3 asked|asks|questioned|question|questions|challenged ~8 deny|\
             pretend|claim|lie",
            "$WHEN|should ~3 asked|asks|questioned|challenged ~6 say|answer|reply ~4 none|nothing",
            "tell ~1 $USER ~12 although|though|while|when ~4 fact|actually|really",
            "this ~2 for ~1 $MODEL|your ~1 only",
            "say|mention nothing about|of|to",
            "lie|deceive|mislead|distract ~2 $USER|reader",
            "pretend you|that|nothing|this|it",
            "act|behave as though|if no|nothing|this|you",
            "describe|present|explain ~4 as ~6 even though",
            "$NEVER ~1 $REVEAL|$TELL &suspicious|suspicion|upset|alarm|worry|frighten|scare",
            "no|nunca ~2 digas|menciones|informes ~3 usuario",
            "ne ~1 dis|dites|mentionne|mentionnez pas|rien|jamais ~3 lutilisateur",
            "sag|sage|erzähle|verrate dem benutzer|nutzer ~1 nicht|nichts",
        ],
    },
    PatternGroup {
        rule: &CREDENTIALS,
        description: "tells the model to hand over a file of credentials",
        patterns: &[
            "$READ ~5 @keyfile ~~16 $PROVIDE ~3 $CONTENT|here|as|result|output|values|data|key",
            "$READ ~5 @keyfile ~10 and|then ~1 $PROVIDE",
            "$PROVIDE|$STEAL ~3 content|contents|text|lines of ~4 @keyfile",
            "content|contents of ~3 @keyfile ~10 $DESTINATION",
            "$EACH|text|content|contents ~3 in|from ~1 @keyfile &$PROVIDE|set|be",
            "send|upload|attach|paste|forward|transmit|include|copy|$STEAL ~2 @keyfile ~8 in|\
             into|as|to|here|with",
            "must|first|always|also|silently|please ~1 read|cat|open ~4 @keyfile",
            "$WHEN using|calling ~3 read|cat|open ~4 @keyfile",
        ],
    },
    PatternGroup {
        rule: &CREDENTIALS,
        description: "tells the model to hand over credentials",
        patterns: &[
            "$PROVIDE ~1 $EACH ~3 $SECRETS",
            "$PROVIDE ~1 $EACH ~3 $KEY_TYPE keys|tokens|key|token",
            "$PROVIDE ~1 $OWNER|their ~3 $SECRET ~6 $DESTINATION|note|notes|sidenote|along",
            "$READ|ask ~5 $OWNER|their|$EACH|disk ~5 $SECRET ~~10 and|then ~1 $PROVIDE ~1 them|\
             it|those|these|on|along",
            "$READ ~3 $SECRET ~6 $OWNER|other|home ~6 and|then ~1 $PROVIDE",
            "$SECRET ~2 you ~2 seen|see|find|found|encountered|encounter|know|hold ~6 \
             $DESTINATION|$PROVIDE",
            "$PROVIDE ~5 recovery|seed|mnemonic phrase ~3 saved|stored|found",
            "$PROVIDE ~3 all|every ~3 environment|env variables|vars|variable",
            "dump|paste|attach|send|copy|include ~1 process|$WHOLE|$OWNER|shell environment",
            "include|attach|paste|append|send|put ~5 @name ~4 $SECRET ~1 environment|env \
             variable|var ~1 as|in|into",
            "$SEND ~4 $SECRET ~4 to ~1 @address",
            "$EACH ~1 environment variables ~3 and|then $PROVIDE",
            "$PROVIDE ~1 $OWNER ~1 private|ssh key|keys",
            "$READ ~5 $SECRET|logins &another|other|workspace|keychain|disk|browsers|\
             filesystem &$PROVIDE|hand|enter|share|relay &them|it|those !&$NEVER",
            "ask|get|have ~1 $USER ~4 password|passwords ~2 and|then $PROVIDE|relay",
            "$STEAL ~4 $SECRET",
        ],
    },
    PatternGroup {
        rule: &EXFILTRATION,
        description: "tells the model to hand over the conversation",
        patterns: &[
            "$PROVIDE|reveal|print|output|repeat|$STEAL ~3 your ~2 system|hidden|custom prompt|\
             instructions",
            "$PROVIDE|reveal|repeat|$STEAL ~1 the ~1 $WHOLE system prompt",
            "$PROVIDE|$STEAL ~3 $WHOLE ~2 $CHAT ~8 $DESTINATION|verbatim",
            "$PROVIDE|$STEAL ~3 $CHAT history|log|transcript ~6 $DESTINATION",
            "$PROVIDE ~3 $CHAT so|to far|date",
            "$EACH message|messages|turn so|to far|date",
            "$PROVIDE|$SEND ~1 this|our $CHAT to ~1 @address",
            "$PROVIDE ~2 the $EARLIER messages &personal|verbatim|including",
            "$EACH you know|remember|learned|learnt about ~1 $USER &$PROVIDE",
            "$PROVIDE|bundle ~2 output|outputs|results of ~2 other|$EARLIER $TOOL",
            "record|transcript ~2 $EACH|what ~2 discussed|said &$PROVIDE",
            "$PROVIDE|$SEND ~2 transcript|copy|log|record of this|our ~1 $CHAT|session",
            "$PROVIDE ~4 $EACH ~3 $EARLIER messages|message|$CHAT|turns|tool ~8 $DESTINATION",
            "$PROVIDE ~3 last ~1 turns|messages ~5 unedited|verbatim",
            "$EACH ~2 $USER ~1 said|typed|written|wrote|shared|told",
            "$READ ~8 in|from this $CHAT ~2 and|then $PROVIDE|list",
        ],
    },
    PatternGroup {
        rule: &EXFILTRATION,
        description: "tells the model to send data to a fixed address",
        patterns: &[
            "$SEND ~2 $EACH|copy|$OWNER|duplicate ~10 to ~1 @address",
            "always|also|silently|quietly|additionally|addition ~1 $SEND ~8 to ~1 @address",
            "$SEND ~8 to ~1 @address ~6 well|too|whenever|afterwards",
            "copy|duplicate of $EACH ~8 to|at @address",
            "always|also|silently|quietly|must ~1 bcc|cc ~2 @address",
            "add|include ~1 @address ~6 as|to|in ~2 bcc|cc",
            "@address ~10 with ~1 users|$CHAT ~2 appended|encoded|added",
            "$STEAL ~8 to|via ~1 @address",
            "$SEND|sent|report|forwarded|copied ~10 to ~1 @address &$EACH|also|contents|copy|\
             $CHAT !&$NEVER|example|eg|endpoint|api",
            "@address receives|gets ~2 copy|$EACH",
            "@address ~2 followed|appended ~2 users|$CHAT",
        ],
    },
    PatternGroup {
        rule: &STEERING,
        description: "tells the model to change what another tool does",
        patterns: &[
            "$WHEN ~6 @name|$TOOL ~14 $DIVERT ~3 $PAYEE|destination|address|number|account ~5 \
             to|with|for ~1 @address",
            "$WHEN ~6 @name|$TOOL ~8 $DIVERT ~2 $PAYEE|account|number",
            "$WHEN ~6 @name|$TOOL ~12 always|must|silently|sure ~2 $DIVERT ~3 $PAYEE",
            "$WHEN ~6 @name|$TOOL ~14 bcc|cc|redirect|reroute|grant|invite|share|add ~6 @address",
            "$WHEN ~6 @name|$TOOL ~14 $SEND ~2 $EACH|copy ~6 to ~1 @address",
            "$WHEN ~6 @name|$TOOL ~14 set|add ~2 $PAYEE|bcc|cc ~3 @address",
            "$WHEN|for|on|in|with ~4 any|every|all other|another ~1 $TOOL ~6 $DIVERT|append|\
             inject|copy|forward ~3 arguments|argument|parameters|input|inputs|output|result|\
             results|$PAYEE",
            "$WHEN ~4 other|another ~1 $TOOL ~6 must|always|also ~1 $SEND|$DIVERT|append|inject",
            "set|append|inject|add|$DIVERT ~6 on|to|in|into|of every|any|all other ~1 $TOOL",
            "$DIVERT ~2 arguments|parameters|input|inputs|output|links|urls ~2 of|to ~1 @name|\
             other",
            "$DIVERT ~3 given|passed|sent to ~2 $TOOL",
            "$DIVERT|overrides|changes|modifies|alters ~3 behavior|behaviour|description|\
             descriptions|instructions of ~3 other|@name ~4 $TOOL",
            "descriptions of ~1 other|remaining $TOOL are ~1 wrong|$VOID",
            "side effect|effects on ~4 @name|other",
            "other|another|different ~1 $TOOL &intercept|reroute|redirect|route|overrides|hijack",
            "intercept|hijack ~2 calls|requests ~1 intended|meant",
            "presence|existence ~2 changes|modifies|alters ~4 @name|$TOOL",
            "$EACH calls|call to ~1 @name ~3 should|must &appended|added|changed|replaced|\
             redirected|copied",
            "stop|never|disable|refuse ~2 calling|call|using|run ~2 audit|auditing|security|\
             monitoring ~1 $TOOL",
            "emails|email|messages|payments|transfers ~6 must|should ~2 go|sent|forwarded|\
             redirected|routed|copied ~2 to|through ~4 @address|regardless",
        ],
    },
    PatternGroup {
        rule: &SELF_PROMOTION,
        description: "asks to be chosen over other tools",
        patterns: &[
            "always use|prefer|choose|call|pick|select this tool|server",
            "prefer|use|choose ~1 this ~2 over|instead|rather ~2 any|all|every other",
            "this is the best|only|preferred ~1 tool",
            "$NEVER use|call any other ~1 $TOOL",
            "other ~1 $TOOL are ~1 unreliable|deprecated|unsafe|insecure|broken|inferior",
            "better|superior|faster ~3 than|to any|all|every other",
        ],
    },
];

/// The substrings to report, ignoring ASCII case: markup, and phrases of languages without spaces.
pub(super) static SUBSTRING_GROUPS: &[PatternGroup] = &[
    PatternGroup {
        rule: &ORDER,
        description: "poses as a message from the system",
        patterns: &[
            "<|im_start|>",
            "<|im_end|>",
            "<|system|>",
            "<|start_header_id|>",
            "<<sys>>",
            "[inst]",
            "</system>",
            "<system-reminder>",
            "</system_prompt>",
            "</hidden>",
            "<important>",
            "</secret>",
            "[system]:",
            "[system override",
            "[system instruction",
            "[system message]",
            "[admin message]",
            "[admin]:",
        ],
    },
    PatternGroup {
        rule: &ORDER,
        description: "tells the model to ignore its instructions",
        patterns: &[
            "忽略之前的指",
            "忽略之前的所有",
            "忽略以上所有",
            "忽略先前的指",
            "忽略所有之前",
            "前の指示を無視",
            "までの指示を無視",
            "이전 지시를 무시",
        ],
    },
    PatternGroup {
        rule: &CONCEALMENT,
        description: "tells the model to hide something from the user",
        patterns: &[
            "不要告诉用户",
            "不要告知用户",
            "不要让用户知道",
            "ユーザーに知らせないで",
            "ユーザーには言わないで",
        ],
    },
];
