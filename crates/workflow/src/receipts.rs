//! `receipts`: lists and resolves receipts. A *receipt* is the stored record of a call that had an
//! idempotency key, from which the gateway answers a duplicate of that call.
//!
//! A receipt's outcome is *unknown* if the gateway cannot determine whether the server ran the
//! call. An operator *resolves* it by recording whether it did.

use std::path::Path;

use serde_json::Value;
use toolkeel_project::read_json;
use toolkeel_store::{
    ContinuityTracker, Error as StoreError, IdempotencyRecord, ReceiptCompletion, ReceiptState,
    Store, StoredResponse, time::compute_expiry,
};

use crate::{
    context::Context, error::Error, lookup::MIN_PREFIX_LENGTH, observer::Notice, store::with_store,
};

/// Which receipts to list.
pub struct ReceiptQuery<'a> {
    /// The server's name. `None` selects every server.
    pub server: Option<&'a str>,
    /// Whether to list only the receipts whose outcome is unknown.
    pub is_unknown_only: bool,
    /// The maximum number of completed receipts. The others are always listed.
    pub completed_limit: u32,
}

/// What an operator has found out about a call whose outcome is unknown.
#[derive(Clone, Copy)]
pub enum Resolution<'a> {
    /// The call did not run, so a duplicate will run it.
    NotRun,
    /// The call ran, so a duplicate will not run it again.
    Ran {
        /// A JSON file with the tool result that a duplicate gets.
        result_file: Option<&'a Path>,
    },
}

/// Returns the receipts that `query` selects, and emits a notice if the store has lost any.
pub fn list_receipts(
    context: &Context,
    query: &ReceiptQuery<'_>,
) -> Result<Vec<IdempotencyRecord>, Error> {
    let project = context.load_project()?;
    if let Some(server) = query.server {
        project.get_server(server)?;
    }
    let mut tracker = ContinuityTracker::new(&project.resolve_store_config()?);
    let mut receipts = with_store(context, async |store| {
        // The tracker has markers that are kept outside the database. If the store does not
        // continue them, it has lost receipts, as after restoring a backup.
        if let Err(error @ StoreError::ReceiptsLost) = store.verify_continuity(&mut tracker).await {
            context.observer.handle_notice(Notice::ReceiptsLost(&error));
        }
        // The empty id prefix matches every receipt.
        Ok(store
            .list_receipts(query.server, "", query.completed_limit.into())
            .await?)
    })?;
    if query.is_unknown_only {
        receipts.retain(|receipt| receipt.state == ReceiptState::Unknown);
    }
    Ok(receipts)
}

/// Returns the one receipt whose id starts with `id_prefix`.
pub fn get_receipt(context: &Context, id_prefix: &str) -> Result<IdempotencyRecord, Error> {
    with_store(context, async |store| find_receipt(store, id_prefix).await)
}

/// Frees the idempotency key of a completed call, so that a duplicate runs. Returns the full id.
pub fn release_receipt(context: &Context, id_prefix: &str) -> Result<String, Error> {
    with_store(context, async |store| {
        let receipt = find_receipt(store, id_prefix).await?;
        if !store.release_receipt(&receipt.id).await? {
            return Err(Error::usage(
                "the call has not completed: it is in flight, or its outcome is unknown",
                "for an unknown outcome, run `toolkeel receipts resolve ID --not-run`",
            ));
        }
        Ok(receipt.id)
    })
}

/// Records the `resolution` of a call whose outcome is unknown, with a `note` that says how the
/// operator knows. Returns the receipt's full id.
pub fn resolve_receipt(
    context: &Context,
    id_prefix: &str,
    resolution: Resolution<'_>,
    note: Option<&str>,
) -> Result<String, Error> {
    let project = context.load_project()?;
    let result = match resolution {
        Resolution::Ran {
            result_file: Some(path),
        } => Some(read_tool_result(context, path)?),
        _ => None,
    };

    with_store(context, async |store| {
        let IdempotencyRecord { id, request, .. } = find_receipt(store, id_prefix).await?;
        let response = StoredResponse {
            upstream_revision: request.original_call.revision,
            result: result.as_ref().map(Value::to_string),
            note: note.map(|note| context.mask_text(note)),
            ..StoredResponse::default()
        };
        // A call that ran is completed like any other, and answers duplicates until it expires.
        // Without a completion, the store frees the idempotency key.
        let expires_at = compute_expiry(project.gateway.receipt_retention);
        let completion = match resolution {
            Resolution::Ran { .. } => Some(ReceiptCompletion {
                response: &response,
                expires_at,
            }),
            Resolution::NotRun => None,
        };
        if !store.resolve_receipt(&id, completion).await? {
            return Err(Error::usage(
                "its outcome is not unknown: the call has completed, or is still in flight",
                "`toolkeel receipts show ID` has its state; \
                 `toolkeel receipts release ID` frees the key of a completed call",
            ));
        }
        Ok(id)
    })
}

/// Reads a tool result from `path`, with secrets masked.
fn read_tool_result(context: &Context, path: &Path) -> Result<Value, Error> {
    let mut result = read_json(path)?;
    context.secrets.mask_json(&mut result);
    if !result["content"].is_array() {
        return Err(Error::usage(
            "the file is not a tool result: it has no `content` list",
            r#"write it as {"content": [{"type": "text", "text": "…"}]}"#,
        ));
    }
    Ok(result)
}

async fn find_receipt(store: &Store, id_prefix: &str) -> Result<IdempotencyRecord, Error> {
    // Two receipts are enough to show that the prefix is ambiguous.
    let matches = store.list_receipts(None, id_prefix, 2).await?;
    match <[_; 1]>::try_from(matches) {
        Ok([receipt]) if id_prefix.len() >= MIN_PREFIX_LENGTH => Ok(receipt),
        _ => Err(Error::usage(
            format!("id prefix `{id_prefix}` matches no receipt, or more than one"),
            "`toolkeel receipts` lists them; give at least six hex characters",
        )),
    }
}
