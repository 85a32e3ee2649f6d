//! Removes the fields that a model must not read from every part of a result.
//!
//! Redaction has three steps. It removes the fields at the configured pointers, masks their values
//! wherever other strings repeat them, and rebuilds the result from what is left. It fails closed:
//! a result with a part that cannot be searched, such as prose or an image, is not returned at all.
//!
//! The pointers are JSON Pointers from a tool's `redact` setting. A *document* is the result's
//! structured content, or else the JSON in one of its text blocks.

use aho_corasick::{AhoCorasick, MatchKind};
use foldhash::HashSet;
use serde_json::{Map, Value, json};
use toolkeel_protocol::{RESULT_TYPE_KEY, RawObject, parse_value};
use toolkeel_schema::unescape_pointer;

const MASK: &str = "REDACTED";
/// A shorter value is not masked in other strings, because it is likely to occur by chance.
const MIN_MASKED_BYTES: usize = 6;
/// The pointer segment that matches every member or item.
const WILDCARD: &str = "*";

/// The result has a part in which the fields cannot be located.
pub(crate) struct UnredactableResult;

/// Returns the tool result `result` as its caller would get it, without the fields at `pointers`.
///
/// It returns `None` if the result cannot be redacted, in which case the gateway withholds it.
pub fn redact_result(result: &Value, pointers: &[String]) -> Option<Value> {
    let text = result.to_string();
    let mut raw_result = RawObject::parse(&text)?;
    redact_raw_result(
        &mut raw_result,
        result["structuredContent"].clone(),
        pointers,
    )
    .ok()?;
    parse_value(&raw_result.to_json())
}

/// Redacts `result` in place. `structured_content` is its parsed structured content, or `null`.
pub(crate) fn redact_raw_result(
    result: &mut RawObject<'_>,
    structured_content: Value,
    pointers: &[String],
) -> Result<(), UnredactableResult> {
    let content = result.parse_member("content");
    let is_structured = !structured_content.is_null();
    let is_searchable = match content.as_array() {
        Some(blocks) => blocks.iter().all(|block| block["type"] == "text"),
        None => is_structured,
    };
    if !is_searchable {
        return Err(UnredactableResult);
    }

    // Prose can state a value in any form. Text beside structured content is therefore discarded,
    // and replaced by a copy of that content.
    let mut documents = if is_structured {
        vec![structured_content]
    } else {
        parse_text_blocks(&content)
            .collect::<Option<_>>()
            .ok_or(UnredactableResult)?
    };
    let mut removed_values = HashSet::default();
    for pointer in pointers {
        let segments: Vec<_> = pointer.split('/').skip(1).map(unescape_pointer).collect();
        for document in &mut documents {
            remove_from_document(document, &segments, is_structured, &mut removed_values)?;
        }
    }

    let matcher = AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .build(&removed_values)
        .map_err(|_| UnredactableResult)?;
    for document in &mut documents {
        mask_removed_values(document, &matcher);
    }
    rebuild_result(result, &documents, is_structured);
    Ok(())
}

/// Parses each block of `content`. An item is `None` unless its text is a JSON object or array.
pub(crate) fn parse_text_blocks(content: &Value) -> impl Iterator<Item = Option<Value>> {
    let blocks = content.as_array().into_iter().flatten();
    blocks.map(|block| parse_container(block["text"].as_str()?))
}

fn parse_container(text: &str) -> Option<Value> {
    parse_value(text).filter(|value| value.is_object() || value.is_array())
}

/// Removes the field at `segments`, in each layout that an SDK may have given the document.
///
/// SDKs nest a value that is not an object under `result`, and return a list as one text block for
/// each item.
fn remove_from_document(
    document: &mut Value,
    segments: &[String],
    is_structured: bool,
    removed_values: &mut HashSet<String>,
) -> Result<(), UnredactableResult> {
    let first_segment = segments.first().ok_or(UnredactableResult)?;
    remove_path(document, segments, removed_values)?;

    if let Value::Object(members) = document
        && members.len() == 1
        && first_segment != "result"
        && let Some(nested_value) = members.get_mut("result")
    {
        remove_path(nested_value, segments, removed_values)?;
    }

    if !is_structured {
        let unnested_segments = strip_segment(segments, "result");
        // `/result` names the whole of a list that the SDK has not nested.
        if unnested_segments.is_empty() && document.is_array() {
            return Err(UnredactableResult);
        }
        let item_segments = strip_segment(unnested_segments, WILDCARD);
        remove_path(document, unnested_segments, removed_values)?;
        remove_path(document, item_segments, removed_values)?;
    }
    Ok(())
}

/// Returns `segments` without its first segment if that equals `expected`.
fn strip_segment<'a>(segments: &'a [String], expected: &str) -> &'a [String] {
    match segments {
        [first, remaining @ ..] if first == expected => remaining,
        _ => segments,
    }
}

/// Removes what `segments` match in `value`. It fails if they lead into a string that is not JSON.
fn remove_path(
    value: &mut Value,
    segments: &[String],
    removed_values: &mut HashSet<String>,
) -> Result<(), UnredactableResult> {
    let Some((segment, remaining)) = segments.split_first() else {
        return Ok(());
    };
    match value {
        Value::Object(members) => remove_from_object(members, segment, remaining, removed_values)?,
        Value::Array(items) => remove_from_array(items, segments, removed_values)?,
        Value::String(text) if !text.is_empty() => {
            let mut embedded_value = parse_container(text).ok_or(UnredactableResult)?;
            remove_path(&mut embedded_value, segments, removed_values)?;
            *text = embedded_value.to_string();
        }
        _ => {}
    }
    Ok(())
}

fn remove_from_object(
    members: &mut Map<String, Value>,
    segment: &str,
    remaining: &[String],
    removed_values: &mut HashSet<String>,
) -> Result<(), UnredactableResult> {
    let is_wildcard = segment == WILDCARD;
    let matches_key = |key: &str| is_wildcard || key == segment;
    if remaining.is_empty() {
        members.retain(|key, member| {
            let is_removed = matches_key(key);
            if is_removed {
                collect_values(member, removed_values);
            }
            !is_removed
        });
        return Ok(());
    }
    for (key, member) in members {
        // A wildcard also matches plain strings beside the records, which are not searched.
        let is_skipped = is_wildcard && member.is_string();
        if matches_key(key) && !is_skipped {
            remove_path(member, remaining, removed_values)?;
        }
    }
    Ok(())
}

fn remove_from_array(
    items: &mut Vec<Value>,
    segments: &[String],
    removed_values: &mut HashSet<String>,
) -> Result<(), UnredactableResult> {
    let Some((segment, remaining)) = segments.split_first() else {
        return Ok(());
    };
    if let Ok(index) = segment.parse::<usize>() {
        match items.get_mut(index) {
            // The item becomes `null`, so that the indices in other pointers stay valid.
            Some(item) if remaining.is_empty() => collect_values(&item.take(), removed_values),
            Some(item) => remove_path(item, remaining, removed_values)?,
            None => {}
        }
    } else if segment == WILDCARD && remaining.is_empty() {
        for item in items.drain(..) {
            collect_values(&item, removed_values);
        }
    } else {
        // A member name applies to every item, as if a wildcard preceded it.
        let item_segments = if segment == WILDCARD {
            remaining
        } else {
            segments
        };
        for item in items {
            remove_path(item, item_segments, removed_values)?;
        }
    }
    Ok(())
}

/// Adds the strings and numbers in the removed `value` to `removed_values`.
fn collect_values(value: &Value, removed_values: &mut HashSet<String>) {
    match value {
        Value::String(text) if text.len() >= MIN_MASKED_BYTES => {
            removed_values.insert(text.clone());
        }
        Value::Number(number) if number.as_str().len() >= MIN_MASKED_BYTES => {
            removed_values.insert(number.to_string());
        }
        Value::Array(items) => {
            for item in items {
                collect_values(item, removed_values);
            }
        }
        Value::Object(members) => {
            for member in members.values() {
                collect_values(member, removed_values);
            }
        }
        _ => {}
    }
}

/// Masks each match of `matcher`, because another field, such as a summary, may repeat a value.
fn mask_removed_values(value: &mut Value, matcher: &AhoCorasick) {
    match value {
        Value::String(text) if matcher.is_match(text.as_str()) => {
            let mut masked = String::new();
            matcher.replace_all_with(text, &mut masked, |_, _, output| {
                output.push_str(MASK);
                true
            });
            *text = masked;
        }
        Value::Array(items) => {
            for item in items {
                mask_removed_values(item, matcher);
            }
        }
        Value::Object(members) => {
            // Masked keys could collide, so a member with a matching key is removed.
            members.retain(|key, _| !matcher.is_match(key.as_str()));
            for member in members.values_mut() {
                mask_removed_values(member, matcher);
            }
        }
        _ => {}
    }
}

/// Replaces the content of `result` with the redacted `documents`.
///
/// Only the protocol's own fields are kept, because any other field may hold confidential data.
fn rebuild_result(result: &mut RawObject<'_>, documents: &[Value], is_structured: bool) {
    result.retain(|key| key == RESULT_TYPE_KEY || key == "_meta");
    let mut meta = result
        .get("_meta")
        .and_then(RawObject::parse)
        .unwrap_or_default();
    meta.retain(|key| key.starts_with("io.modelcontextprotocol/"));
    let meta = meta.to_json();
    result.set("_meta", meta);

    let mut texts: Vec<_> = documents.iter().map(Value::to_string).collect();
    let blocks = texts
        .iter()
        .map(|text| json!({"type": "text", "text": text}));
    result.set("content", Value::from_iter(blocks).to_string());
    if is_structured && let Some(text) = texts.pop() {
        result.set("structuredContent", text);
    }
}

#[cfg(test)]
mod tests;
