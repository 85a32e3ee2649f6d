//! Tests of [`ConfigEditor`].
//!
//! The editor changes `toolkeel.toml` in place. A *pin* is a digest that a server's catalog must
//! have. A *deprecation* announces that a tool may be removed from the date `until`, once it has
//! had at most `threshold` calls within `window`.

use std::{path::PathBuf, time::Duration};

use jiff::civil::Date;
use serde_json::Value;
use toolkeel_contract::{Deprecation, DeprecationTarget, Digest};

use super::ConfigEditor;

/// Returns an editor for a file with `text`, in which the server `a` is selected.
fn build_editor(text: &str) -> ConfigEditor {
    ConfigEditor {
        path: PathBuf::new(),
        original_bytes: Some(text.into()),
        original_text: text.to_owned(),
        document: text.parse().unwrap(),
        server: "a".to_owned(),
    }
}

fn build_deprecation() -> Deprecation {
    Deprecation {
        target: DeprecationTarget::Tool("old".to_owned()),
        replacement: Some("new".to_owned()),
        announced_at: Some("2027-01-31T09:00:00Z".parse().unwrap()),
        removal_date: Some(Date::constant(2027, 3, 31)),
        usage_window: Duration::from_hours(45 * 24),
        max_calls: 3,
        retired_on: None,
        override_reason: None,
    }
}

#[test]
fn set_pins_keeps_the_comment_and_the_line_endings() {
    let digest = Digest::from_json(&Value::Null);
    let mut editor = build_editor("[servers.a]\r\npin = 'old' # reviewed\r\n");
    editor.set_pins(&[digest]);
    assert_eq!(
        editor.to_text(),
        format!("[servers.a]\r\npin = \"{digest}\" # reviewed\r\n")
    );
}

#[test]
fn set_pins_does_not_pin_an_unpinned_server() {
    let mut editor = build_editor("[servers.a]\n");
    editor.set_pins(&[Digest::from_json(&Value::Null)]);
    assert_eq!(editor.to_text(), "[servers.a]\n");
}

#[test]
fn set_deprecation_writes_a_table_with_stable_keys_and_toml_dates() {
    let mut editor = build_editor("");
    editor.set_deprecation(&build_deprecation());
    assert_eq!(
        editor.to_text(),
        concat!(
            "[[servers.a.deprecations]]\n",
            "tool = \"old\"\n",
            "use = \"new\"\n",
            "announced = 2027-01-31T09:00:00Z\n",
            "until = 2027-03-31\n",
            "window = \"45d\"\n",
            "threshold = 3\n",
        )
    );
}

#[test]
fn set_deprecation_updates_the_table_for_the_same_target_in_place() {
    let mut editor =
        build_editor("[[servers.a.deprecations]]\ntool = 'old'\nuntil = 2027-02-01 # agreed\n");
    editor.set_deprecation(&build_deprecation());
    let text = editor.to_text();
    assert!(text.contains("until = 2027-03-31 # agreed\n"), "{text}");
    assert_eq!(text.matches("deprecations").count(), 1);
}
