//! Unit tests of redaction, through its public function.
//!
//! Redaction removes the result fields at the given JSON Pointers, in which `*` matches every
//! member or item. A result that cannot be redacted is *withheld*, which the function reports as
//! `None`.

use super::*;

/// Redacts a structured result, and returns its structured content.
fn redact_structured(content: &Value, pointer: &str) -> Option<Value> {
    let result = json!({"content": [], "structuredContent": content});
    Some(redact_result(&result, &[pointer.to_owned()])?["structuredContent"].take())
}

/// Redacts a result with one text block for each of `texts`, and returns the new texts.
fn redact_texts(texts: &[&str], pointer: &str) -> Option<Value> {
    let blocks = Value::from_iter(
        texts
            .iter()
            .map(|text| json!({"type": "text", "text": text})),
    );
    let result = redact_result(&json!({"content": blocks}), &[pointer.to_owned()])?;
    Some(
        result["content"]
            .as_array()?
            .iter()
            .map(|block| block["text"].clone())
            .collect(),
    )
}

#[test]
fn field_is_removed_from_every_item_with_or_without_a_wildcard() {
    let content = json!({"rows": [{"id": 1, "email": "x"}, {"id": 2, "email": "y"}]});
    for pointer in ["/rows/*/email", "/rows/email"] {
        assert_eq!(
            redact_structured(&content, pointer),
            Some(json!({"rows": [{"id": 1}, {"id": 2}]}))
        );
    }
}

#[test]
fn final_index_replaces_the_item_with_null() {
    assert_eq!(
        redact_structured(&json!({"rows": [1, 2]}), "/rows/0"),
        Some(json!({"rows": [null, 2]}))
    );
}

#[test]
fn final_wildcard_empties_an_array_or_object() {
    assert_eq!(
        redact_structured(&json!({"rows": [1, 2]}), "/rows/*"),
        Some(json!({"rows": []}))
    );
    assert_eq!(
        redact_structured(&json!({"rows": {"id": 1}}), "/rows/*"),
        Some(json!({"rows": {}}))
    );
}

#[test]
fn escaped_pointer_segment_matches_its_key() {
    assert_eq!(
        redact_structured(&json!({"a/b": 1, "id": 2}), "/a~1b"),
        Some(json!({"id": 2}))
    );
}

#[test]
fn removed_value_is_masked_in_other_strings() {
    // Both values have 6 bytes, which is the minimum length that is masked.
    let content = json!({"account": {"pin": 123_456, "city": "Zurich"}, "note": "123456 Zurich"});
    assert_eq!(
        redact_structured(&content, "/account"),
        Some(json!({"note": "REDACTED REDACTED"}))
    );
}

#[test]
fn removed_value_below_six_bytes_is_not_masked() {
    let content = json!({"city": "Paris", "note": "Paris"});
    assert_eq!(
        redact_structured(&content, "/city"),
        Some(json!({"note": "Paris"}))
    );
}

#[test]
fn member_whose_key_contains_a_removed_value_is_removed() {
    let content = json!({"city": "Zurich", "totals": {"in Zurich": 1, "other": 2}});
    assert_eq!(
        redact_structured(&content, "/city"),
        Some(json!({"totals": {"other": 2}}))
    );
}

#[test]
fn field_is_removed_from_json_nested_under_result() {
    let content = json!({"result": r#"{"id":1,"email":"x"}"#});
    assert_eq!(
        redact_structured(&content, "/email"),
        Some(json!({"result": r#"{"id":1}"#}))
    );
}

#[test]
fn pointer_into_prose_withholds_the_result() {
    assert_eq!(
        redact_structured(&json!({"owner": "Ann, x@y"}), "/owner/email"),
        None
    );
}

#[test]
fn wildcard_skips_plain_strings_of_an_object() {
    let content = json!({"title": "Owners", "ann": {"email": "x"}});
    assert_eq!(
        redact_structured(&content, "/*/email"),
        Some(json!({"title": "Owners", "ann": {}}))
    );
}

#[test]
fn field_is_removed_from_a_list_with_one_text_block_for_each_item() {
    let texts = [r#"{"id":1,"email":"x"}"#, r#"{"id":2,"email":"y"}"#];
    assert_eq!(
        redact_texts(&texts, "/result/*/email"),
        Some(json!([r#"{"id":1}"#, r#"{"id":2}"#]))
    );
}

#[test]
fn prose_without_structured_content_withholds_the_result() {
    assert_eq!(redact_texts(&["{}", "The email is x."], "/email"), None);
}

#[test]
fn image_block_withholds_the_result() {
    let result = json!({"content": [{"type": "image"}], "structuredContent": {}});
    assert_eq!(redact_result(&result, &["/email".to_owned()]), None);
}

#[test]
fn result_without_any_content_is_withheld() {
    assert_eq!(
        redact_result(&json!({"email": "x"}), &["/email".to_owned()]),
        None
    );
}

#[test]
fn redacted_result_keeps_only_protocol_fields_and_a_copy_of_the_structured_content() {
    let result = json!({
        "content": [{"type": "text", "text": "The email is x."}],
        "structuredContent": {"id": 1, "email": "x"},
        "debug": "x",
        "_meta": {"vendor/trace": "x", "io.modelcontextprotocol/related-task": 1},
    });
    let expected = json!({
        "_meta": {"io.modelcontextprotocol/related-task": 1},
        "content": [{"type": "text", "text": r#"{"id":1}"#}],
        "structuredContent": {"id": 1},
    });
    assert_eq!(
        redact_result(&result, &["/email".to_owned()]),
        Some(expected)
    );
}

#[test]
fn empty_pointer_withholds_the_result() {
    assert_eq!(redact_structured(&json!({"a": 1, "b": 2}), ""), None);
}

#[test]
fn result_pointer_withholds_a_text_list_that_is_not_nested() {
    assert_eq!(redact_texts(&[r#"["secret"]"#], "/result"), None);
}
