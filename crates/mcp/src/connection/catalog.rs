//! Reads the catalog of a server: all pages of its tools, prompts and resource templates.
//!
//! toolkeel compares the catalog with the approved one to detect changes. The *list generation* is
//! a counter that increases whenever the server's lists may have changed.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    rc::Rc,
    sync::LazyLock,
    time::Duration,
};

use serde_json::{Map, Value, json};
use tokio::time::timeout;
use toolkeel_protocol::message::{INVALID_PARAMS, METHOD_NOT_FOUND};

use super::{Connection, request::parse_complete_result};
use crate::Error;

/// The maximum total size of the pages that one call of `read_catalog` receives.
const MAX_CATALOG_BYTES: usize = 256 << 20;
const MAX_ENTRIES_PER_LIST: usize = 100_000;
const MAX_PAGES_PER_LIST: usize = 20_000;
/// The maximum number of reads of a catalog before the error is `CatalogUnstable`.
const MAX_READ_ATTEMPTS: usize = 5;

/// The fields of a page that describe its delivery, and are not part of the catalog.
const DELIVERY_KEYS: [&str; 4] = ["nextCursor", "resultType", "ttlMs", "cacheScope"];
/// The catalog fields that a page must not set, because they come from the handshake or the
/// project. `facts` holds the project's policy for each tool, and `filteredTools` lists the tools
/// that it has excluded.
const RESERVED_KEYS: [&str; 3] = ["instructions", "facts", "filteredTools"];

/// One of the paginated lists of a catalog.
struct ListKind {
    method: &'static str,
    /// The key of the list in a result and in the catalog.
    key: &'static str,
    /// The server capability that announces the list.
    capability: &'static str,
}

const LIST_KINDS: [ListKind; 3] = [
    ListKind {
        method: "tools/list",
        key: "tools",
        capability: "tools",
    },
    ListKind {
        method: "prompts/list",
        key: "prompts",
        capability: "prompts",
    },
    ListKind {
        method: "resources/templates/list",
        key: "resourceTemplates",
        capability: "resources",
    },
];

impl ListKind {
    fn is_tools(&self) -> bool {
        self.key == "tools"
    }
}

/// The result of a tool call that toolkeel itself makes, or `None` if the tool is not listed.
pub type OptionalCallResult = Option<Result<Value, Error>>;

/// The request for one page of a list, and the fingerprint of its response.
#[derive(Clone)]
pub(super) struct PageRecord {
    method: &'static str,
    params: Value,
    fingerprint: ResponseFingerprint,
}

/// A summary of a response that is sufficient to detect a change.
#[derive(Clone, PartialEq)]
enum ResponseFingerprint {
    /// The hash of the result's text. The hash has a random key, so no server can force a
    /// collision.
    ResultHash(u64),
    /// The JSON-RPC error code, or `None` for any other failure.
    ErrorCode(Option<i64>),
}

impl ResponseFingerprint {
    fn new(response: &Result<String, Error>) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

        match response {
            Ok(json) => Self::ResultHash(HASHER.hash_one(json)),
            Err(error) => Self::ErrorCode(error.rpc_code()),
        }
    }
}

impl Connection {
    /// Calls the tool `name` with `arguments` if `catalog` lists it.
    ///
    /// toolkeel uses this for its own calls, such as the health check of a server that wraps a
    /// command-line program.
    pub async fn call_tool_if_listed(
        self: &Rc<Self>,
        catalog: &Value,
        name: &str,
        arguments: &Value,
        call_timeout: Duration,
    ) -> OptionalCallResult {
        const METHOD: &str = "tools/call";

        let is_listed = catalog["tools"]
            .as_array()?
            .iter()
            .any(|tool| tool["name"] == name);
        if !is_listed {
            return None;
        }
        let call = self.send_request(METHOD, json!({"name": name, "arguments": arguments}));
        let response = timeout(call_timeout, call)
            .await
            .unwrap_or(Err(Error::Timeout(call_timeout)));
        Some(response.and_then(|json| parse_complete_result(METHOD, &json).map(Value::Object)))
    }

    /// Requests the pages of the last catalog read again, and returns whether all have the same
    /// bytes. This avoids parsing an unchanged catalog.
    pub async fn is_catalog_unchanged(self: &Rc<Self>) -> bool {
        let pages = self.catalog_pages.borrow().clone();
        for page in &pages {
            let response = self.send_request(page.method, page.params.clone()).await;
            if ResponseFingerprint::new(&response) != page.fingerprint {
                return false;
            }
        }
        !pages.is_empty()
    }

    /// Returns the fields of [`Self::server_info`], the three lists, and any other fields of their
    /// pages.
    ///
    /// If the server announces a change during the read, the catalog is read again, until no change
    /// is announced during a read, or two consecutive reads are equal.
    pub async fn read_catalog(self: &Rc<Self>) -> Result<Value, Error> {
        let mut previous_catalog = None;
        let mut total_bytes = 0;
        for _ in 0..MAX_READ_ATTEMPTS {
            let initial_generation = self.list_generation();
            self.catalog_pages.borrow_mut().clear();
            self.tools_ttl.set(None);

            let mut catalog = self.server_info().as_object().cloned().unwrap_or_default();
            for kind in &LIST_KINDS {
                let entries = self.read_list(kind, &mut catalog, &mut total_bytes).await?;
                catalog.insert(kind.key.to_owned(), entries.into());
            }

            if self.list_generation() == initial_generation
                || previous_catalog.as_ref() == Some(&catalog)
            {
                return Ok(catalog.into());
            }
            previous_catalog = Some(catalog);
        }
        Err(Error::CatalogUnstable)
    }

    /// Returns the entries of all pages of one list.
    ///
    /// It adds the pages' other fields to `catalog`, and their size to `total_bytes`.
    async fn read_list(
        self: &Rc<Self>,
        kind: &ListKind,
        catalog: &mut Map<String, Value>,
        total_bytes: &mut usize,
    ) -> Result<Vec<Value>, Error> {
        let method = kind.method;
        let is_announced = !self.server_info()["capabilities"][kind.capability].is_null();
        // Clients request the tools whether or not the server announces them.
        if !is_announced && !kind.is_tools() {
            return Ok(Vec::new());
        }

        let mut paginator = Paginator::new(kind);
        let mut params = json!({});
        for page_index in 0..MAX_PAGES_PER_LIST {
            let json = match self.request_page(method, params).await {
                Err(error) if page_index == 0 && is_list_unsupported(&error, is_announced) => {
                    return Ok(Vec::new());
                }
                response => response?,
            };
            *total_bytes += json.len();
            if *total_bytes > MAX_CATALOG_BYTES {
                return Err(Error::LimitExceeded(format!(
                    "{} MiB for a catalog",
                    MAX_CATALOG_BYTES >> 20
                )));
            }

            let mut page = parse_complete_result(method, &json)?;
            if kind.is_tools() {
                self.record_tools_ttl(&page);
            }
            let next_cursor = paginator.take_page(&mut page)?;
            merge_extra_fields(page, catalog);

            let Some(cursor) = next_cursor else {
                return Ok(paginator.entries);
            };
            params = json!({"cursor": cursor});
        }
        Err(Error::LimitExceeded(format!(
            "{MAX_PAGES_PER_LIST} pages for `{method}`: its cursors seem to loop"
        )))
    }

    /// Requests one page, and records it for [`Self::is_catalog_unchanged`].
    async fn request_page(
        self: &Rc<Self>,
        method: &'static str,
        params: Value,
    ) -> Result<String, Error> {
        let response = self.send_request(method, params.clone()).await;
        let fingerprint = ResponseFingerprint::new(&response);
        self.catalog_pages.borrow_mut().push(PageRecord {
            method,
            params,
            fingerprint,
        });
        response
    }

    /// Keeps the minimum `ttlMs` among the pages, which is how long the whole list may be cached. A
    /// page without `ttlMs` counts as not cacheable.
    fn record_tools_ttl(&self, page: &Map<String, Value>) {
        let page_ttl =
            Duration::from_millis(page.get("ttlMs").and_then(Value::as_u64).unwrap_or(0));
        let min_ttl = self
            .tools_ttl
            .get()
            .map_or(page_ttl, |ttl| ttl.min(page_ttl));
        self.tools_ttl.set(Some(min_ttl));
    }
}

/// Returns whether `error`, for the first page, means that the server has no such list.
fn is_list_unsupported(error: &Error, is_announced: bool) -> bool {
    match error.rpc_code() {
        Some(METHOD_NOT_FOUND) => true,
        // For a list that the server has announced, this code is a real failure.
        Some(INVALID_PARAMS) => !is_announced,
        _ => false,
    }
}

/// Adds the unknown fields of `page` that `catalog` does not have yet.
fn merge_extra_fields(page: Map<String, Value>, catalog: &mut Map<String, Value>) {
    for (key, value) in page {
        if !DELIVERY_KEYS.contains(&key.as_str()) && !RESERVED_KEYS.contains(&key.as_str()) {
            catalog.entry(key).or_insert(value);
        }
    }
}

/// Accumulates the entries of one list, and detects overlapping pages and cursor loops.
struct Paginator<'a> {
    kind: &'a ListKind,
    entries: Vec<Value>,
    /// The entries of the pages before the current one.
    previous_entries: HashSet<Value>,
    visited_cursors: HashSet<Value>,
    /// Whether the current page was requested with the empty string as its cursor.
    is_after_empty_cursor: bool,
}

impl<'a> Paginator<'a> {
    fn new(kind: &'a ListKind) -> Self {
        Self {
            kind,
            entries: Vec::new(),
            previous_entries: HashSet::new(),
            visited_cursors: HashSet::new(),
            is_after_empty_cursor: false,
        }
    }

    /// Moves the entries out of `page`. Returns the cursor of the next page, or `None` at the end.
    fn take_page(&mut self, page: &mut Map<String, Value>) -> Result<Option<Value>, Error> {
        let ListKind { method, key, .. } = *self.kind;
        let page_entries = match page.remove(key) {
            Some(Value::Array(entries)) => entries,
            // Go serializes an empty list as `null`.
            Some(Value::Null) => Vec::new(),
            _ => {
                return Err(Error::Protocol(format!(
                    "the result of `{method}` has no `{key}` list"
                )));
            }
        };

        // Pages may overlap. A duplicate within one page is a defect of the catalog, and is kept.
        let page_start = self.entries.len();
        let is_new = |entry: &Value| {
            self.previous_entries.is_empty() || !self.previous_entries.contains(entry)
        };
        self.entries.extend(page_entries.into_iter().filter(is_new));
        if self.entries.len() > MAX_ENTRIES_PER_LIST {
            return Err(Error::LimitExceeded(format!(
                "{MAX_ENTRIES_PER_LIST} entries for `{method}`"
            )));
        }

        let cursor = match page.remove("nextCursor") {
            None | Some(Value::Null) => return Ok(None),
            Some(cursor) => cursor,
        };
        if !self.visited_cursors.insert(cursor.clone()) {
            // An empty cursor is valid, but it marks the end if it only leads to entries already
            // read.
            if self.is_after_empty_cursor && self.entries.len() == page_start {
                return Ok(None);
            }
            return Err(Error::CursorLoop(method));
        }
        self.is_after_empty_cursor = cursor == "";
        self.previous_entries
            .extend(self.entries[page_start..].iter().cloned());
        Ok(Some(cursor))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Passes `pages` of `tools/list` to a paginator, and returns the entries after the last one.
    fn paginate(pages: &[Value]) -> Result<Vec<Value>, Error> {
        let mut paginator = Paginator::new(&LIST_KINDS[0]);
        for page in pages {
            if paginator
                .take_page(&mut page.as_object().unwrap().clone())?
                .is_none()
            {
                return Ok(paginator.entries);
            }
        }
        panic!("the paginator requested another page");
    }

    #[test]
    fn paginator_drops_duplicates_across_pages_and_keeps_those_within_a_page() {
        let pages = [
            json!({"tools": ["a", "a"], "nextCursor": "1"}),
            json!({"tools": ["a", "b"]}),
        ];
        assert_eq!(paginate(&pages).unwrap(), ["a", "a", "b"]);
    }

    #[test]
    fn paginator_reads_a_null_list_as_empty() {
        assert!(paginate(&[json!({"tools": null})]).unwrap().is_empty());
    }

    #[test]
    fn paginator_rejects_a_repeated_cursor() {
        let page = json!({"tools": ["a"], "nextCursor": "1"});
        assert!(matches!(
            paginate(&[page.clone(), page]),
            Err(Error::CursorLoop("tools/list"))
        ));
    }

    #[test]
    fn paginator_stops_when_an_empty_cursor_repeats_the_first_page() {
        let page = json!({"tools": ["a"], "nextCursor": ""});
        assert_eq!(paginate(&[page.clone(), page]).unwrap(), ["a"]);
    }

    #[test]
    fn merge_extra_fields_skips_delivery_reserved_and_existing_fields() {
        let mut catalog = Map::from_iter([("era".to_owned(), json!("legacy"))]);
        let page = json!({"era": "modern", "ttlMs": 1, "facts": {}, "vendor": 1});
        merge_extra_fields(page.as_object().unwrap().clone(), &mut catalog);
        assert_eq!(
            Value::Object(catalog),
            json!({"era": "legacy", "vendor": 1})
        );
    }
}
