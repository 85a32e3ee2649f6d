//! A view is the data of one page. The JSON API returns the same structs, so their serialized names
//! and their order are public.

mod documents;
mod loader;
mod time_series;

pub(crate) use documents::{
    AlertsView, ConsumerRow, ConsumersView, DeprecationsView, FleetView, ReceiptRow, ReceiptsView,
    RolloutRow, RolloutsView, ServerView,
};
pub(crate) use loader::{CONSUMER_WINDOW_DAYS, ViewLoader};
pub(crate) use time_series::{TimeBucket, TimeRange};
