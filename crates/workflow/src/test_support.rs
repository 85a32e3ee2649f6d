//! Builders that the unit tests of this crate share.

use std::sync::Arc;

use serde_json::Value;
use toolkeel_contract::{Catalog, CatalogFilter};

use crate::{Context, Error, Notice, Observer, Progress};

/// An observer that discards every event.
struct NullObserver;

impl Observer for NullObserver {
    fn handle_notice(&self, _notice: Notice<'_>) {}

    fn handle_server_error(&self, _server: &str, _error: &Error) {}

    fn start_progress(&self, _label: &str) -> Option<Box<dyn Progress>> {
        None
    }
}

/// Builds a context without options or secrets.
pub(crate) fn build_context() -> Context {
    Context {
        config_path: None,
        timeout: None,
        secrets: Arc::default(),
        observer: Box::new(NullObserver),
    }
}

/// Builds a catalog from a JSON array of tools, or from an object with `tools` and other sections.
pub(crate) fn build_catalog(tools: Value) -> Catalog {
    Catalog::parse(tools, &CatalogFilter::default()).unwrap()
}
