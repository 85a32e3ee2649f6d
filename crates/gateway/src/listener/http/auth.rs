//! Authenticates requests against an in-memory copy of the store's valid API keys.
//!
//! The *store* is the gateway's database. A *consumer* is the application that a key belongs to.

use std::{
    cell::RefCell,
    num::NonZeroU32,
    rc::Rc,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use foldhash::HashMap;
use http::{HeaderMap, header::AUTHORIZATION};
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};
use toolkeel_store::{Error, KeyHash, Store, hash_key};

use super::rate_limit::TokenBucket;
use crate::Consumer;

/// An unknown key may be new, and triggers a refresh. This interval bounds how often
/// unauthenticated clients can make the gateway query the store.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(50);
const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);

/// The authentication schemes that a path accepts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AuthSchemes {
    /// Only `Bearer`.
    Bearer,
    /// Also `Basic`, with the key as the password, which is how a browser sends it.
    BearerOrBasic,
}

/// The valid API keys, with the rate-limit state of each.
pub(super) struct ApiKeyCache {
    store: Store,
    /// The version of the store's keys that is cached.
    version: RefCell<Option<String>>,
    consumers: RefCell<HashMap<KeyHash, Rc<Consumer>>>,
    /// When the last refresh started. The mutex serializes refreshes.
    last_refresh_at: Mutex<Instant>,
    /// The bucket of each valid key, by key id.
    token_buckets: RefCell<HashMap<String, TokenBucket>>,
}

/// Returns the hash of the API key in the `Authorization` header, if it has one of `schemes`.
fn hash_presented_key(headers: &HeaderMap, schemes: AuthSchemes) -> Option<KeyHash> {
    let (scheme, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let credentials = credentials.trim();
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(hash_key(credentials.as_bytes()));
    }
    if scheme.eq_ignore_ascii_case("basic") && schemes == AuthSchemes::BearerOrBasic {
        let user_and_password = BASE64_STANDARD.decode(credentials).ok()?;
        let password = user_and_password.rsplit(|&byte| byte == b':').next()?;
        return Some(hash_key(password.trim_ascii()));
    }
    None
}

impl ApiKeyCache {
    /// Reads the keys from `store`.
    pub async fn load(store: Store) -> Result<Self, Error> {
        let cache = Self {
            store,
            version: RefCell::default(),
            consumers: RefCell::default(),
            last_refresh_at: Instant::now().into(),
            token_buckets: RefCell::default(),
        };
        cache.reload_if_changed().await?;
        Ok(cache)
    }

    async fn reload_if_changed(&self) -> Result<(), Error> {
        let version = Some(self.store.get_keys_version().await?);
        if version == *self.version.borrow() {
            return Ok(());
        }
        let keys = self.store.list_keys().await?;

        let mut old_buckets = self.token_buckets.take();
        let mut token_buckets = HashMap::default();
        let mut consumers = HashMap::default();
        for key in keys.into_iter().filter(|key| key.revoked_at.is_none()) {
            token_buckets.insert(
                key.id.clone(),
                old_buckets.remove(&key.id).unwrap_or_default(),
            );
            let consumer = Consumer {
                name: Some(key.consumer),
                key_id: Some(key.id),
                permissions: key.permissions,
                has_every_scope: false,
            };
            consumers.insert(key.hash, Rc::new(consumer));
        }
        self.token_buckets.replace(token_buckets);
        self.consumers.replace(consumers);
        self.version.replace(version);
        Ok(())
    }

    /// Reloads the keys, unless a refresh has started since this call. While the store is
    /// unavailable, the cached keys stay valid.
    pub async fn refresh_keys(&self) {
        let requested_at = Instant::now();
        let mut last_refresh_at = self.last_refresh_at.lock().await;
        if *last_refresh_at <= requested_at {
            sleep(MIN_REFRESH_INTERVAL.saturating_sub(last_refresh_at.elapsed())).await;
            *last_refresh_at = Instant::now();
            let _ = timeout(REFRESH_TIMEOUT, self.reload_if_changed()).await;
        }
    }

    /// Whether there is no valid key.
    pub fn is_empty(&self) -> bool {
        self.consumers.borrow().is_empty()
    }

    /// Whether the key of `consumer` is still valid.
    pub fn has_valid_key(&self, consumer: &Consumer) -> bool {
        consumer
            .key_id
            .as_ref()
            .is_some_and(|key_id| self.token_buckets.borrow().contains_key(key_id))
    }

    /// Returns the consumer whose valid key is in `headers`.
    pub async fn authenticate(
        &self,
        headers: &HeaderMap,
        schemes: AuthSchemes,
    ) -> Option<Rc<Consumer>> {
        let hash = hash_presented_key(headers, schemes)?;
        let is_cached = self.consumers.borrow().contains_key(&hash);
        if !is_cached {
            Box::pin(self.refresh_keys()).await;
        }
        self.consumers.borrow().get(&hash).cloned()
    }

    /// Takes `call_count` tokens from the bucket of `consumer`. The error is the time to wait.
    pub fn acquire_tokens(
        &self,
        consumer: &Consumer,
        call_count: usize,
        calls_per_minute: NonZeroU32,
    ) -> Result<(), Duration> {
        let mut token_buckets = self.token_buckets.borrow_mut();
        match consumer
            .key_id
            .as_ref()
            .and_then(|key_id| token_buckets.get_mut(key_id))
        {
            Some(bucket) => bucket.acquire_tokens(call_count, calls_per_minute, Instant::now()),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contains_test_key(authorization: &str, schemes: AuthSchemes) -> bool {
        let headers = HeaderMap::from_iter([(AUTHORIZATION, authorization.parse().unwrap())]);
        hash_presented_key(&headers, schemes) == Some(hash_key(b"test-key"))
    }

    #[test]
    fn bearer_scheme_is_case_insensitive() {
        assert!(contains_test_key("bEARER  test-key", AuthSchemes::Bearer));
    }

    #[test]
    fn basic_password_is_accepted_only_where_allowed() {
        let authorization = format!("Basic {}", BASE64_STANDARD.encode("user:test-key"));
        assert!(contains_test_key(
            &authorization,
            AuthSchemes::BearerOrBasic
        ));
        assert!(!contains_test_key(&authorization, AuthSchemes::Bearer));
    }
}
