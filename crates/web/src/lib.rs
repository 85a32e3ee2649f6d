//! Everything that `toolkeel serve` offers besides MCP: the read-only dashboard, its JSON API,
//! health checks and the metrics endpoint.
//!
//! [`AdminRouter`] authorizes a request and selects a *view*, the data of one page. `views` loads
//! the view from the store, and it is either serialized as JSON or rendered by `pages`. `gauges`
//! answers a scrape.

mod chart;
mod components;
mod format;
mod gauges;
mod layout;
mod pages;
mod query;
mod response;
mod router;
mod views;

pub use router::AdminRouter;
