//! Opens the store for a command, and implements `store backup`, `store accept` and `store move`.
//!
//! The *store* is the gateway's SQLite or PostgreSQL database. A *receipt* is its record of a call
//! that had an idempotency key. Gateways keep *markers* of the store's id and receipt counter
//! outside the database, from which they detect that receipts were lost, as by restoring a backup.

use std::path::Path;

use toolkeel_project::collect_secrets_in_text;
use toolkeel_store::{ContinuityTracker, Error as StoreError, Store, StoreConfig, TableRowCount};

use crate::{context::Context, error::Error, runtime::run_interruptibly};

/// Opens the project's store, creating it if necessary, runs `operation`, and closes the store.
pub(crate) fn with_store<T>(
    context: &Context,
    operation: impl AsyncFnOnce(&Store) -> Result<T, Error>,
) -> Result<T, Error> {
    // Outside a project with servers, an API key would go into a store that no gateway reads.
    let project = context.load_project_with_servers()?;
    run_interruptibly(async {
        let store = Store::open(&project.resolve_store_config()?).await?;
        let result = operation(&store).await;
        store.close().await;
        result
    })?
}

/// Writes a consistent copy of the store to the new SQLite file `path`.
pub fn back_up_store(context: &Context, path: &Path) -> Result<Vec<TableRowCount>, Error> {
    let config = context.load_project()?.resolve_store_config()?;
    Ok(run_interruptibly(Store::back_up(&config, path))??)
}

/// Copies the project's SQLite store into the empty PostgreSQL database at `url`.
pub fn move_store(context: &Context, url: String) -> Result<Vec<TableRowCount>, Error> {
    // The URL may contain a password, which must be masked in errors.
    collect_secrets_in_text(&url, &context.secrets);
    let mut source = context.load_project()?.resolve_store_config()?;
    let target = StoreConfig {
        project_root: source.project_root.clone(),
        url: Some(url),
    };

    // The configuration may already name the new store. Without a URL, the source is the project's
    // SQLite file.
    if source == target {
        source.url = None;
    }
    Ok(run_interruptibly(Store::copy_to_postgres(
        &source, &target,
    ))??)
}

/// The acceptance of a store as it is, after which writes with an idempotency key continue even if
/// the store has lost their receipts.
pub struct AcceptancePlan {
    /// Whether the markers on this machine show that the store has lost receipts.
    pub has_lost_receipts: bool,
    tracker: ContinuityTracker,
}

/// Checks whether the store has lost receipts.
pub fn plan_acceptance(context: &Context) -> Result<AcceptancePlan, Error> {
    let mut tracker = ContinuityTracker::new(&context.load_project()?.resolve_store_config()?);
    let has_lost_receipts = with_store(context, async |store| {
        match store.verify_continuity(&mut tracker).await {
            Ok(()) => Ok(false),
            Err(StoreError::ReceiptsLost) => Ok(true),
            Err(error) => Err(error.into()),
        }
    })?;
    Ok(AcceptancePlan {
        has_lost_receipts,
        tracker,
    })
}

impl AcceptancePlan {
    /// Records the acceptance. It does so even without a loss, because a running gateway may know
    /// of a loss that this machine's markers do not show.
    pub fn apply(mut self, context: &Context) -> Result<(), Error> {
        with_store(context, async |store| {
            Ok(store.accept_lost_receipts(&mut self.tracker).await?)
        })
    }
}
