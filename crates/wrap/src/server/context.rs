//! The state that all calls to a wrapper's server share.
//!
//! A *wrapper* is the file that describes a command-line program as MCP tools.

use std::{rc::Rc, sync::Arc, time::Duration};

use tokio::sync::Semaphore;
use toolkeel_platform::Secrets;

use super::version_tracker::VersionTracker;
use crate::Wrapper;

const MAX_CONCURRENT_PROCESSES: usize = 32;

/// The wrapper, with the resources for running its program.
pub(super) struct ServerContext {
    /// The wrapper that is served.
    pub wrapper: Rc<Wrapper>,
    /// The cache of the installed version.
    pub version_tracker: Rc<VersionTracker>,
    /// The timeout of each version or help query.
    pub query_timeout: Duration,
    /// The values to mask in errors and in help.
    pub secrets: Arc<Secrets>,
    /// The limit on the calls that run the program concurrently.
    pub process_permits: Semaphore,
}

impl ServerContext {
    /// Creates the context, and starts the first version query in the background.
    pub fn new(wrapper: Wrapper, query_timeout: Duration, secrets: Arc<Secrets>) -> Self {
        let wrapper = Rc::new(wrapper);
        Self {
            version_tracker: VersionTracker::start(Rc::clone(&wrapper), query_timeout),
            wrapper,
            query_timeout,
            secrets,
            process_permits: Semaphore::new(MAX_CONCURRENT_PROCESSES),
        }
    }
}
