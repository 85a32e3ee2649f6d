//! Chooses the revision that a caller is shown, and against which its calls are validated.
//!
//! A pin always takes precedence. Otherwise, a list shows the newest revision that an upstream can
//! serve. A call is tried first under the revision that the consumer last listed or used, and then
//! under the other active revisions, newest first.
//!
//! A *revision* is an approved version of a server's catalog, and a *consumer* is a named caller. A
//! *pin* is the digest of the only revision that a consumer or a request may use. A deprecated
//! revision is *closed* to the consumers that are new since the deprecation.
//!
//! The *upstream* is the proxied server. A revision may have a *dedicated* upstream, which serves
//! only that revision. The *store* is the gateway's database, and a *surface digest* identifies a
//! revision in it.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde_json::Value;
use toolkeel_contract::{Deprecation, Digest};
use toolkeel_platform::clock::now;
use toolkeel_policy::CallError;

use super::{RequestContext, Session};
use crate::{
    consumer_cache::ConsumerKey,
    revisions::{CONTRACT_PIN_KEY, RevisionPolicy},
};

/// An active consumer's record is renewed at least this often, so that the store does not prune it.
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_hours(1);
/// With a short retention, the record is renewed this many times within it.
const RENEWALS_PER_RETENTION: u32 = 4;

/// A session's copy of its consumer's usage history.
#[derive(Clone, Copy)]
pub(super) struct ConsumerState {
    /// The surface digest of the revision that the consumer last listed or used.
    revision: Option<Digest>,
    /// When this session last wrote `revision` to the consumer cache.
    recorded_at: Option<Instant>,
    /// Whether this session has listed the tools.
    has_listed: bool,
    first_seen_at: Timestamp,
}

/// The revision under which a call is tried first.
pub(crate) struct PreferredRevision<'a> {
    /// The revision.
    pub policy: &'a Rc<RevisionPolicy>,
    /// Whether the caller is known to have the tool list of this revision.
    pub has_listed: bool,
}

impl Session {
    fn build_consumer_key(&self) -> ConsumerKey {
        let caller = &self.client().caller;
        ConsumerKey {
            server: caller.server.clone(),
            consumer: self
                .upstream
                .context
                .secrets
                .mask(&caller.consumer)
                .into_owned(),
        }
    }
}

impl RequestContext {
    /// Loads the consumer's usage history from the cache, once for each session.
    pub async fn load_consumer_state(&self) {
        let session = &self.session;
        if session.consumer_state.get().is_some() {
            return;
        }
        let cache = &self.gateway_context().consumer_cache;
        // Without history (one revision and no deprecation), no call depends on the record, so the
        // request does not wait for the store.
        let is_cache_usable =
            !self.revisions.has_history || Box::pin(cache.wait_until_loaded()).await;
        let record = cache.get_record(&session.build_consumer_key());
        // While the store is unavailable, no consumer can be proved to be new.
        let first_seen_at = if is_cache_usable {
            record
                .as_ref()
                .map_or_else(now, |record| record.first_seen_at)
        } else {
            Timestamp::UNIX_EPOCH
        };
        let state = ConsumerState {
            revision: record.and_then(|record| record.revision.parse().ok()),
            recorded_at: None,
            has_listed: false,
            first_seen_at,
        };
        // A concurrent request may have set the state while this one waited.
        session
            .consumer_state
            .update(|existing| existing.or(Some(state)));
    }

    /// Records that the consumer has listed (if `is_list`) or called this request's revision. Once
    /// a session has listed the tools, its calls do not change the recorded revision.
    pub fn record_revision(&self, is_list: bool) {
        let session = &self.session;
        let Some(mut state) = session.consumer_state.get() else {
            return;
        };
        let revision = match state.revision {
            Some(listed_revision) if state.has_listed && !is_list => listed_revision,
            _ => self.policy().digests.surface,
        };
        let renewal_interval =
            MAX_RENEWAL_INTERVAL.min(self.policy().settings().retention / RENEWALS_PER_RETENTION);
        let is_recent = state
            .recorded_at
            .is_some_and(|recorded_at| recorded_at.elapsed() < renewal_interval);
        if !is_recent || state.revision != Some(revision) {
            self.gateway_context()
                .consumer_cache
                .record_revision(session.build_consumer_key(), revision.to_string());
            state.revision = Some(revision);
            state.recorded_at = Some(Instant::now());
        }
        state.has_listed |= is_list;
        session.consumer_state.set(Some(state));
    }

    /// Returns the index of the oldest revision for which the consumer may have been written. It
    /// returns `None` for an unknown consumer, and for a server without history.
    pub fn find_first_revision(&self) -> Option<usize> {
        if !self.revisions.has_history {
            return None;
        }
        let record = self
            .gateway_context()
            .consumer_cache
            .get_record(&self.session.build_consumer_key())?;
        let index = record
            .first_revision
            .parse()
            .ok()
            .and_then(|digest| self.revisions.history().find_by_digest(digest));
        // If the first revision is no longer in the history, the oldest remaining one is assumed.
        Some(index.unwrap_or(0))
    }

    /// Whether the consumer first appeared after `deprecation` was announced, and is not declared
    /// in the configuration.
    pub fn is_new_consumer_for(&self, deprecation: &Deprecation) -> bool {
        let first_seen_at = self
            .session
            .consumer_state
            .get()
            .map_or(Timestamp::UNIX_EPOCH, |state| state.first_seen_at);
        let appeared_later = deprecation.announced_at.is_some_and(|announced_at| {
            first_seen_at.as_millisecond() >= announced_at.as_millisecond()
        });
        let declared_consumers = &self.policy().upstream_config.project.consumers;
        appeared_later && !declared_consumers.contains_key(&self.session.client().caller.consumer)
    }

    fn is_closed_to_consumer(&self, policy: &RevisionPolicy) -> bool {
        policy
            .deprecation
            .as_ref()
            .is_some_and(|deprecation| self.is_new_consumer_for(deprecation))
    }

    /// Returns the revision to which the consumer, or otherwise the request's `meta`, is pinned.
    pub fn resolve_pin(&self, meta: &Value) -> Result<Option<&Rc<RevisionPolicy>>, CallError> {
        // A pin that is not a string matches no revision, and is not ignored.
        let request_pin = meta
            .get(CONTRACT_PIN_KEY)
            .filter(|pin| !pin.is_null())
            .map(|pin| pin.as_str().unwrap_or(""));
        let Some(pin) = self
            .session
            .consumer
            .permissions
            .pin
            .as_deref()
            .or(request_pin)
        else {
            return Ok(None);
        };

        let policy = self.revisions.find_pinned(pin)?;
        let matches_policy = |pin: &str| {
            pin.parse()
                .is_ok_and(|digest| policy.digests.contains(digest))
        };
        if !request_pin.is_none_or(matches_policy) {
            return Err(self
                .revisions
                .build_unsupported_error("is not the one that its request asks for"));
        }
        // The newest revision is never closed to a pin, because there is no later one to move to.
        if policy.index != self.revisions.newest().index && self.is_closed_to_consumer(policy) {
            return Err(self
                .revisions
                .build_unsupported_error("is deprecated, and closed to new consumers"));
        }
        Ok(Some(policy))
    }

    /// Returns the newest revision that an upstream can serve. If the upstream is unavailable, it
    /// uses the revision that the upstream had last.
    pub async fn find_newest_available_revision(&self) -> &Rc<RevisionPolicy> {
        let revisions = &self.revisions;
        let newest = revisions.newest();
        let has_dedicated_upstream =
            newest.endpoint_id() != revisions.config.default_upstream.endpoint_id;
        if revisions.policies().len() == 1 || has_dedicated_upstream {
            return newest;
        }
        // The check updates the upstream's last revision, which is read below. A revision with a
        // dedicated upstream is assumed to be available, and a higher index is newer.
        let _ = Box::pin(self.session.get_checked_connection(newest)).await;
        let dedicated_revisions = revisions.config.revision_upstreams.keys().copied();
        revisions
            .get(dedicated_revisions.fold(revisions.get_last_upstream_revision(newest), usize::max))
    }

    /// Returns the revision under which a call without a pin is tried first.
    pub async fn find_preferred_revision(&self) -> PreferredRevision<'_> {
        if self.revisions.has_history
            && let Some(state) = self.session.consumer_state.get()
            && let Some(policy) = state
                .revision
                .and_then(|digest| self.revisions.find_active(digest))
        {
            return PreferredRevision {
                policy,
                has_listed: state.has_listed,
            };
        }
        PreferredRevision {
            policy: self.find_newest_available_revision().await,
            has_listed: false,
        }
    }

    /// Returns the other revisions under which a call may be tried, newest first.
    pub fn iter_fallback_revisions(
        &self,
        preferred_index: usize,
    ) -> impl Iterator<Item = &Rc<RevisionPolicy>> {
        self.revisions
            .history()
            .active_indices()
            .rev()
            .filter(move |&index| index != preferred_index)
            .map(|index| self.revisions.get(index))
            .filter(|policy| !self.is_closed_to_consumer(policy))
    }
}
