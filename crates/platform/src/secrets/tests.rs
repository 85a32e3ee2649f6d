//! Tests of [`Secrets`].
//!
//! `Secrets` ignores a value of under 8 characters, and masks one line of a multi-line secret only
//! if it has at least 32 bytes. A *series* is the successive renewals of one token, and an *alias*
//! is a further name for the same value.

use serde_json::json;

use super::{MASK, MAX_VALUES_PER_ROTATION, SecretMatch, Secrets};

fn build_secrets(value: &str) -> Secrets {
    let secrets = Secrets::default();
    secrets.add("PASSWORD", value);
    secrets
}

/// Returns a value that is too short, a PIN, and a password that starts with the PIN.
fn build_overlapping_secrets() -> Secrets {
    let secrets = Secrets::default();
    secrets.add("SHORT", "1234567");
    secrets.add("PIN", "12345678");
    secrets.add("PASSWORD", "12345678 \"x\"");
    secrets
}

#[test]
fn mask_replaces_the_longest_secret_in_each_encoding_and_ignores_short_values() {
    assert_eq!(
        build_overlapping_secrets()
            .mask(r#"1234567, 12345678 "x", 12345678%20%22x%22, 12345678 \"x\""#),
        "1234567, REDACTED, REDACTED, REDACTED"
    );
}

#[test]
fn mask_replaces_a_partially_escaped_secret() {
    assert_eq!(
        build_secrets("/päss+word/").mask(r"/p%C3%A4ss%2bword/ \/p\u00e4ss+word\/ /päss"),
        "REDACTED REDACTED /päss"
    );
}

#[test]
fn mask_replaces_one_long_line_of_a_multi_line_secret() {
    let line = "0123456789abcdef0123456789abcdef";
    let secrets = build_secrets(&format!("-----BEGIN-----\n{line}\n-----END-----"));
    assert_eq!(secrets.mask(line), MASK);
    assert_eq!(secrets.mask("-----BEGIN-----"), "-----BEGIN-----");
}

#[test]
fn find_in_json_omits_a_key_that_contains_the_secret_from_the_path() {
    let value = json!({"a12345678": [12345678, 1]});
    assert_eq!(
        build_overlapping_secrets().find_in_json(&value),
        Some(SecretMatch {
            name: "PIN".to_owned(),
            path: Vec::new()
        })
    );
}

#[test]
fn find_in_json_returns_the_keys_and_indices_to_a_value() {
    let value = json!({"tools": ["a", "12345678"]});
    let SecretMatch { path, .. } = build_secrets("12345678").find_in_json(&value).unwrap();
    assert_eq!(path, ["tools", "1"]);
}

#[test]
fn mask_json_masks_keys_and_numbers() {
    let mut value = json!({"a12345678": [12345678, 1]});
    build_overlapping_secrets().mask_json(&mut value);
    assert_eq!(value, json!({"aREDACTED": ["REDACTED", 1]}));
}

#[test]
fn debug_output_omits_the_values() {
    assert!(!format!("{:?}", build_overlapping_secrets()).contains("1234"));
}

#[test]
fn mask_json_text_returns_valid_json_when_a_number_is_masked() {
    let masked = build_secrets("12345678")
        .mask_json_text(r#"{"account": 4412345678}"#)
        .unwrap();
    assert_eq!(masked, r#"{"account":"44REDACTED"}"#);
}

#[test]
fn mask_json_text_keeps_the_bytes_of_text_without_a_secret() {
    let text = r#"{ "note": "a token", "n": 1.0 }"#;
    assert_eq!(
        build_secrets("a-b-token").mask_json_text(text).unwrap(),
        text
    );
}

#[test]
fn mask_json_text_finds_a_secret_in_json_that_is_nested_in_a_string() {
    let text = json!({"text": json!({"key": "ab\"cd/12345"}).to_string()}).to_string();
    let masked = build_secrets("ab\"cd/12345").mask_json_text(&text).unwrap();
    assert!(masked.contains("REDACTED"));
}

#[test]
fn mask_json_masks_an_ordinary_word_only_under_a_credential_key() {
    // `postgres` is a dictionary word, which is masked only where a key labels it as a credential.
    // A schema's `default` inherits the label of its parent key.
    let mut value = json!({
        "user": "postgres",
        "password": "postgres",
        "db_password": {"default": "postgres"},
    });
    build_secrets("postgres").mask_json(&mut value);
    assert_eq!(
        value,
        json!({"user": "postgres", "password": MASK, "db_password": {"default": MASK}})
    );
}

#[test]
fn add_rotating_keeps_only_the_latest_tokens_of_a_series() {
    let secrets = build_secrets("a-fixed-secret");
    for number in 0..100 {
        secrets.add_rotating_token("a token", &format!("token-{number:03}"), "series");
    }
    // The fixed secret remains, with the latest tokens of the series.
    assert_eq!(secrets.read_entries().len(), 1 + MAX_VALUES_PER_ROTATION);
    assert_eq!(
        secrets.mask("token-000 token-099 a-fixed-secret"),
        "token-000 REDACTED REDACTED"
    );
}

#[test]
fn retain_names_keeps_a_secret_whose_alias_matches() {
    let secrets = build_secrets("a-fixed-secret");
    secrets.add("ALIAS", "a-fixed-secret");
    secrets.add("OTHER", "another-secret");
    secrets.retain_names(|name| name == "ALIAS");
    assert_eq!(
        secrets.mask("a-fixed-secret another-secret"),
        "REDACTED another-secret"
    );
}
