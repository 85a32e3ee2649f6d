//! Renders each *view*, the data that is loaded for one request, as an HTML page. The page of a
//! server reuses parts of the pages that list one kind of item for all servers.

mod alerts;
mod consumers;
mod deprecations;
mod findings;
mod fleet;
mod list_page;
mod receipts;
mod rollouts;
mod server;

pub(crate) use self::{
    alerts::render_alerts_page, consumers::render_consumers_page,
    deprecations::render_deprecations_page, fleet::render_fleet_page,
    receipts::render_receipts_page, rollouts::render_rollouts_page, server::render_server_page,
};
