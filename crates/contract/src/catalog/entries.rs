//! Storage for the entries of a catalog, which can be compacted to JSON text.
//!
//! An *entry* is the JSON definition of a tool, prompt or resource template. Each of these three
//! lists is a *section*.
//!
//! The text takes about a tenth of the memory of the parsed values, so catalogs that are rarely
//! read are kept compact.
//!
//! | State | `parsed` | `text` | `read` leads to | `edit` leads to | `compact` leads to |
//! |---|---|---|---|---|---|
//! | Parsed | Set | Unset | Parsed | Parsed | Compact |
//! | Compact | Unset | Set | Cached | Parsed | Compact |
//! | Cached | Set | Set | Cached | Parsed | Compact |

use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use serde_json::Value;

/// Entries that are nested deeper are never compacted, because the parser could not read them back.
///
/// `serde_json` stops at 128 levels, and the serialized form adds three levels around an entry.
const MAX_DEPTH: usize = 100;

/// The entries by id, in the server's order, for each [`Section`](crate::Section).
type EntryMaps = [IndexMap<String, Value>; 3];

/// The entries of all three sections, as parsed values, as JSON text, or both.
#[derive(Clone, Debug, Default)]
pub(super) struct EntryStore {
    parsed: OnceLock<EntryMaps>,
    text: Option<Arc<str>>,
}

impl EntryStore {
    /// Serializes the entries if necessary, and frees the parsed values.
    pub fn compact(&mut self) {
        if self.text.is_none() {
            let mut entries = self.read().iter().flat_map(IndexMap::values);
            if entries.any(|entry| exceeds_depth(entry, MAX_DEPTH)) {
                return;
            }
            let pairs = self.read().each_ref().map(Vec::from_iter);
            self.text = serde_json::to_string(&pairs).ok().map(Arc::from);
        }
        self.parsed.take();
    }

    /// Returns whether the parsed values are absent.
    pub fn is_compact(&self) -> bool {
        self.parsed.get().is_none()
    }

    /// Returns the entries. If they are compact, it parses them and caches the result.
    pub fn read(&self) -> &EntryMaps {
        self.parsed.get_or_init(|| {
            let pairs: Option<[Vec<(String, Value)>; 3]> = self
                .text
                .as_deref()
                .and_then(|text| serde_json::from_str(text).ok());
            pairs.unwrap_or_default().map(IndexMap::from_iter)
        })
    }

    /// Removes and returns all entries.
    pub fn take(&mut self) -> EntryMaps {
        // This parses compact entries, which would otherwise be discarded with the text.
        self.read();
        std::mem::take(self).parsed.into_inner().unwrap_or_default()
    }

    /// Applies `modify` to the entries, and discards the text, which would be out of date.
    pub fn edit<T>(&mut self, modify: impl FnOnce(&mut EntryMaps) -> T) -> T {
        let mut entries = self.take();
        let result = modify(&mut entries);
        self.parsed = entries.into();
        result
    }
}

/// Returns whether `value` has a descendant more than `max_depth` levels below it.
fn exceeds_depth(value: &Value, max_depth: usize) -> bool {
    let is_too_deep = |child| max_depth == 0 || exceeds_depth(child, max_depth - 1);
    match value {
        Value::Array(items) => items.iter().any(is_too_deep),
        Value::Object(members) => members.values().any(is_too_deep),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_compacted_store(tool: Value) -> EntryStore {
        let mut store = EntryStore::default();
        store.edit(|[tools, ..]| tools.insert("get".to_owned(), tool));
        store.compact();
        store
    }

    #[test]
    fn compact_store_is_parsed_on_read() {
        let store = build_compacted_store(json!({"name": "get"}));
        assert!(store.is_compact());
        assert_eq!(store.read()[0]["get"], json!({"name": "get"}));
    }

    #[test]
    fn deeply_nested_entry_prevents_compaction() {
        let nested = (0..=MAX_DEPTH).fold(json!(1), |inner, _| json!([inner]));
        assert!(!build_compacted_store(nested).is_compact());
    }
}
