//! The sessions of all HTTP clients, limited to `max_sessions`.
//!
//! A legacy client names its session by id. A modern client has no session in the protocol, and
//! shares one with all clients of the same API key.
//!
//! *Legacy* is MCP up to 2025-11-25, and *modern* is MCP from 2026-07-28. A session's *owner id*
//! decides which MCP tasks it may access, so several sessions can have the same one.
//!
//! The *upstream* is the proxied server, and a *consumer* is the owner of an API key. A *task* is a
//! call whose result is fetched later.

use std::{cell::RefCell, rc::Rc, time::Duration};

use foldhash::HashMap;
use serde_json::Value;
use toolkeel_protocol::protocol_version::{CAPABILITIES_KEY, CLIENT_KEY};
use toolkeel_store::generate_random_hex;

use crate::{Consumer, session::Session, upstream::Upstream};

const IDLE_TIMEOUT: Duration = Duration::from_hours(1);
const MAX_CALLER_NAME_BYTES: usize = 64;

/// The sessions, by id.
#[derive(Default)]
pub(super) struct SessionTable(RefCell<HashMap<String, Rc<Session>>>);

impl SessionTable {
    /// Returns the open session `id`. It does not exist for another API key or another server.
    pub fn find_session(
        &self,
        id: &str,
        upstream: &Rc<Upstream>,
        consumer: &Consumer,
    ) -> Option<Rc<Session>> {
        let sessions = self.0.borrow();
        let session = sessions.get(id)?;
        let is_accessible =
            session.consumer.key_id == consumer.key_id && Rc::ptr_eq(&session.upstream, upstream);
        (is_accessible && !session.is_closed()).then(|| Rc::clone(session))
    }

    /// Creates a session whose id is its `owner_id`. It returns `None` if all sessions are busy.
    pub fn create_legacy_session(
        &self,
        upstream: Rc<Upstream>,
        consumer: Rc<Consumer>,
    ) -> Option<Rc<Session>> {
        let id = generate_random_hex::<16>().ok()?;
        self.insert_session(&id, &id, upstream, consumer)
    }

    /// Returns the session for a modern request with `meta`, and creates it if necessary. It
    /// returns `None` if all sessions are busy.
    pub fn get_modern_session(
        &self,
        upstream: Rc<Upstream>,
        consumer: Rc<Consumer>,
        meta: &Value,
    ) -> Option<Rc<Session>> {
        // If authentication is disabled, only the name that a client reports distinguishes it.
        let caller_name = consumer
            .key_id
            .as_deref()
            .or_else(|| meta[CLIENT_KEY]["name"].as_str())
            .unwrap_or("");
        let caller_name = &caller_name[..caller_name.floor_char_boundary(MAX_CALLER_NAME_BYTES)];
        // No header can contain a line break, so no legacy client can name this session.
        let mut id = [upstream.newest_policy().server_name(), "\n", caller_name].concat();
        let owner_id_length = id.len();

        // A legacy upstream learns a client's capabilities only in its handshake, so clients with
        // different capabilities need separate sessions. They still share their tasks.
        let has_legacy_upstream = upstream
            .revisions()
            .policies()
            .iter()
            .any(|policy| policy.upstream_config.is_legacy());
        if has_legacy_upstream {
            // These are the capabilities that let a server send requests to its client.
            for capability in ["roots", "sampling", "elicitation"] {
                if meta[CAPABILITIES_KEY][capability].is_object() {
                    id.extend(["\n", capability]);
                }
            }
        }
        self.find_session(&id, &upstream, &consumer)
            .or_else(|| self.insert_session(&id, &id[..owner_id_length], upstream, consumer))
    }

    /// Adds a session. At the limit, it evicts a closed session, or else the longest idle one.
    fn insert_session(
        &self,
        id: &str,
        owner_id: &str,
        upstream: Rc<Upstream>,
        consumer: Rc<Consumer>,
    ) -> Option<Rc<Session>> {
        let mut sessions = self.0.borrow_mut();
        while sessions.len() >= upstream.newest_policy().settings().max_sessions {
            let evicted_id = sessions
                .iter()
                .filter(|(_, session)| session.is_closed() || !session.has_unfinished_work())
                .min_by_key(|(_, session)| (!session.is_closed(), session.last_used_at.get()))
                .map(|(id, _)| id.clone())?;
            sessions.remove(&evicted_id)?.close();
        }
        let session = Session::new(upstream, consumer, owner_id);
        sessions.insert(id.to_owned(), Rc::clone(&session));
        Some(session)
    }

    /// Closes and removes the sessions that have timed out, or whose key has been revoked.
    pub fn evict_expired(&self, has_valid_key: impl Fn(&Consumer) -> bool) {
        self.0.borrow_mut().retain(|_, session| {
            let has_timed_out =
                !session.is_in_use() && session.last_used_at.get().elapsed() > IDLE_TIMEOUT;
            if has_timed_out || !has_valid_key(&session.consumer) {
                session.close();
            }
            !session.is_closed()
        });
    }
}
