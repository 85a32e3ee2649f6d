//! Tests of the help parser, with one small help text in each style.
//!
//! A *style* is the help format of one argument parser or program, such as argparse, clap or git.

use proptest::{
    collection::vec,
    prelude::{ProptestConfig, Strategy, any},
    prop_assert, proptest,
    sample::{Index, select},
};
use serde_json::{Value, json};
use toolkeel_wrap::{Help, Wrapper};

/// A help text of the program `ship`, with what it should be parsed as.
#[derive(Clone, Debug)]
struct Style {
    help: &'static str,
    /// The subcommand that the help describes.
    path: &'static [&'static str],
    /// The arguments in the notation of `summarize_argument`, and then each subcommand after `>`.
    expected: &'static str,
}

/// An edit that replaces `removed_count` characters at `position`.
#[derive(Debug)]
struct Mutation {
    position: Index,
    removed_count: usize,
    inserted_text: String,
}

fn iter_items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// Formats a flag or a positional as its names, followed by a symbol for each property:
///
/// | Symbol | Meaning |
/// |---|---|
/// | `=`, `?` | It takes a value, or an optional value |
/// | `!`, `*`, `†` | It is required, repeatable or deprecated |
/// | `:TYPE`, `[A,B]`, `#COUNT` | The type, the choices and the number of its values |
/// | `~FLAG`, `@VALUE` | Its negation and its default |
fn summarize_argument(argument: &Value) -> String {
    let names = [&argument["name"], &argument["short"], &argument["long"]];
    let names: Vec<_> = names
        .into_iter()
        .chain(iter_items(&argument["aliases"]))
        .filter_map(Value::as_str)
        .collect();
    let mut summary = names.join("/");
    for (key, value, symbol) in [
        ("takes_value", json!("yes"), '='),
        ("takes_value", json!("optional"), '?'),
        ("required", json!(true), '!'),
        ("repeats", json!(true), '*'),
        ("deprecated", json!(true), '†'),
    ] {
        if argument[key] == value {
            summary.push(symbol);
        }
    }
    for (key, symbol) in [
        ("type", ":"),
        ("choices", ""),
        ("words", "#"),
        ("negation", "~"),
        ("default", "@"),
    ] {
        if !argument[key].is_null() && argument[key] != json!([]) {
            summary += &format!("{symbol}{}", argument[key]).replace('"', "");
        }
    }
    summary
}

fn summarize_help(help: &str, path: &[&str]) -> String {
    let path: Vec<_> = path.iter().map(ToString::to_string).collect();
    let command = json!(Help::parse(help, "ship", &path).command);
    let arguments = iter_items(&command["flags"]).chain(iter_items(&command["positionals"]));
    let subcommands =
        iter_items(&command["subcommands"]).map(|name| format!(">{}", name.as_str().unwrap()));
    let summaries: Vec<_> = arguments
        .map(summarize_argument)
        .chain(subcommands)
        .collect();
    summaries.join(" ")
}

/// Generates edits that insert the characters that are significant to the parser.
fn generate_mutation() -> impl Strategy<Value = Mutation> {
    let syntax = "[-\\[\\]<>(){}|=,.: \n\t\u{8}é│]{0,3}";
    (any::<Index>(), 0..4_usize, syntax).prop_map(|(position, removed_count, inserted_text)| {
        Mutation {
            position,
            removed_count,
            inserted_text,
        }
    })
}

const STYLES: [Style; 16] = [
    Style {
        help: "Usage: ship [OPTION]... CRATE...
Send each CRATE.

  -q, --quiet, --silent    say nothing, as with
                             --log=none
      --color[=WHEN]       colour the label
  -n, --copies=NUM         send NUM of each
  -p, --color=plain        the same without colour
      --a-name-that-fills-the-column send it at once

By default it acts as if given
--copies=1 --other",
        path: &[],
        expected: "-q/--quiet/--silent --color? -n/--copies=:number-or-string -p \
            --a-name-that-fills-the-column crate!*",
    },
    Style {
        help: "usage: ship send [-h] --to PORT [--by {air,sea}] [--tags TAG [TAG ...]]
                 [--wait [SECS]]
                 crate [extra ...]

positional arguments:
  crate                 what to send
  extra

options:
  -h, --help            show this help message and exit
  --to PORT             where
  --by {air,sea}        how (default: sea)
  --tags TAG [TAG ...]
  -w [SECS], --wait [SECS]
                        (deprecated) wait",
        path: &["send"],
        expected: "-h/--help --to=!:number-or-string --by=[air,sea]@sea --tags=#many \
            -w/--wait?†:number-or-string crate! extra*",
    },
    Style {
        help: "Usage: ship [OPTIONS] COMMAND [ARGS]...

Options:
  --fast / --slow        Pick a speed.  [default: fast]
  -w, --weight FLOAT     In tons.  [required]
  --by [air|sea]         How.
  --size INTEGER RANGE   How large.  [1<=x<=9]

Commands:
  send   Send one.
  track  Follow one.",
        path: &[],
        expected: "--fast~--slow@true -w/--weight=!:number --by=[air,sea] --size=:integer >send \
            >track",
    },
    Style {
        help: " Usage: ship [OPTIONS] CRATE

╭─ Arguments ───────────────────────────────────────────╮
│ *    crate      TEXT  What to send. [required]        │
╰───────────────────────────────────────────────────────╯
╭─ Options ─────────────────────────────────────────────╮
│ *  --to       -t               TEXT     Where.        │
│    --insure       --no-insure           Cover it.     │
│                                         [default:     │
│                                         no-insure]    │
│    --count                     INTEGER  How many.     │
╰───────────────────────────────────────────────────────╯",
        path: &[],
        expected: "-t/--to=! --insure~--no-insure@false --count=:integer crate!",
    },
    Style {
        help: "Usage: ship [OPTIONS] --to <PORT> [CRATES]...

Options:
      --to <PORT>
          Where it goes

          --to takes a name too

  -v, --verbose...
          Say more

      --by <WAY>
          Possible values:
          - air: Quick
          - sea: Cheap

          [default: sea]",
        path: &[],
        expected: "--to=!:number-or-string -v/--verbose* --by=[air,sea]@sea crates*",
    },
    Style {
        help: "Usage:
  ship [command]

Available Commands:
  help        Help about any command
  send        Send one

Flags:
  -l, --label stringArray   Labels
      --retries int         Tries (default 3)
      --safe                Check first (default true)",
        path: &[],
        expected: "-l/--label=* --retries=:integer@3 --safe~--safe=false@true >send",
    },
    Style {
        help: "Usage of ship:
  -to string
    \tWhere (default \"home\")
  -v\tSay more
  -n int
    \tHow many",
        path: &[],
        expected: "-to=@home -v -n=:integer args*",
    },
    Style {
        help: "Usage: ship [options] <crate>

Options:
  -b, --by <way>       how (choices: \"air\", \"sea\", default: \"sea\")
  --label [text]       a label
  --to <ports...>      where
  -h, --help           display help for command",
        path: &[],
        expected: "-b/--by=[air,sea]@sea --label? --to=#many -h/--help crate!",
    },
    Style {
        help: "ship <command>

Commands:
  ship send <crate>  Send one

Options:
  -t, --to     Where          [string] [required]
      --fast   Hurry                    [boolean]
      --by     How        [choices: \"air\", \"sea\"]
      --stops  Where to call
                                          [array]",
        path: &[],
        expected: "-t/--to=! --fast --by=[air,sea] --stops=* >send",
    },
    Style {
        help: "usage: ship send [<options>] [--dry-run] [--] <crate>...

    -f, --[no-]force      ignore the weather
    --[no-]sign[=<key>]   sign it
    --[no-]by (air|sea)   how
    --[no-]without-escort go alone",
        path: &["send"],
        expected: "-f/--force~--no-force --sign?~--no-sign --by=[air,sea]~--no-by \
            --without-escort~--no-without-escort --dry-run crate*",
    },
    Style {
        help: "SHIP(1)      Manual      SHIP(1)

NAME
       ship - send crates

SYNOPSIS
       ship [<options>] <crate>

OPTIONS
       -\u{8}--\u{8}-f\u{8}fr\u{8}ro\u{8}om\u{8}m=<port>, --to=<port>
           Where. See
           --other too.

       -q     Say nothing.",
        path: &[],
        expected: "--from=:number-or-string --to=:number-or-string -q crate!",
    },
    Style {
        help: "usage: ship [-h] {send,s,list} ...

positional arguments:
  {send,s,list}
    send (s)     send one",
        path: &[],
        expected: "-h >send >s >list",
    },
    Style {
        help: "Usage: ship [OPTIONS] COMMAND
╭─ Options ─╮
│ --at  <int,int>...  Where. │
╰─╯
╭─ Utils ─╮
│ sink  Sink it. │
╰─╯",
        path: &[],
        expected: "--at=#2 >sink",
    },
    Style {
        help: "usage: ship [<options>] --add <name>
   or: ship [<options>] <name>

    --add    add it",
        path: &[],
        expected: "--add name!",
    },
    Style {
        help: "usage: ship [-ab] [-o file] crate",
        path: &[],
        expected: "-a -b -o= crate!",
    },
    Style {
        help: "Options:
    -A, --all=false:
\tEvery port.

    --limit=10:
\tHow many.

Usage:
  ship list NAME [options]",
        path: &["list"],
        expected: "-A/--all --limit=:integer@10 name!",
    },
];

#[test]
fn each_style_is_parsed() {
    for Style {
        help,
        path,
        expected,
    } in STYLES
    {
        assert_eq!(summarize_help(help, path), expected);
    }
}

#[test]
fn each_style_is_parsed_with_crlf_line_endings() {
    for Style {
        help,
        path,
        expected,
    } in STYLES
    {
        assert_eq!(summarize_help(&help.replace('\n', "\r\n"), path), expected);
    }
}

#[test]
fn each_style_is_parsed_with_ansi_escapes() {
    for Style {
        help,
        path,
        expected,
    } in STYLES
    {
        let bold_help = help.replace("Options", "\u{1b}[1mOptions\u{1b}[0m");
        assert_eq!(summarize_help(&bold_help, path), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3_000,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_mutated_help_gives_a_valid_wrapper(
        style in select(&STYLES[..]),
        mutations in vec(generate_mutation(), 1..12),
    ) {
        let mut help: Vec<char> = style.help.chars().collect();
        for Mutation { position, removed_count, inserted_text } in mutations {
            let start = position.index(help.len());
            let end = (start + removed_count).min(help.len() - 1);
            help.splice(start..end, inserted_text.chars());
        }

        let mut command = Help::parse(&String::from_iter(help), "ship", &[]).command;
        command.tool = "ship".into();
        let document = json!({"format": 1, "program": "ship", "commands": [command]});
        let wrapper = Wrapper::parse(&document);
        prop_assert!(wrapper.is_ok(), "{wrapper:?}");
    }
}
