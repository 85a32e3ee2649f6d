//! Divides the servers among the live replicas, the gateways that share one store. It is harmless
//! if two replicas poll the same server for a while, because only one of two concurrent polls is
//! recorded. A replica's *fleet* is the set of servers that it serves.

use std::{cell::RefCell, collections::BTreeSet};

use serde_json::json;
use toolkeel_contract::Digest;

/// The other live replicas that serve the same servers as this one.
#[derive(Default)]
pub(crate) struct ReplicaSet {
    /// A digest of this replica's server names. Only replicas with the same digest are peers, so
    /// that no server is assigned to a replica that does not have it.
    fleet_digest: RefCell<String>,
    peer_ids: RefCell<Vec<String>>,
}

impl ReplicaSet {
    /// Returns the digest of this replica's server names.
    pub fn fleet_digest(&self) -> String {
        self.fleet_digest.borrow().clone()
    }

    /// Records which servers this replica has.
    pub fn set_fleet(&self, server_names: &BTreeSet<String>) {
        self.fleet_digest
            .replace(Digest::from_json(&json!(server_names)).to_string());
    }

    /// Records the ids of the other live replicas.
    pub fn set_peers(&self, peer_ids: Vec<String>) {
        self.peer_ids.replace(peer_ids);
    }

    /// Returns whether `server` is assigned to the replica `local_id`. The assignment uses
    /// rendezvous hashing, so a replica that joins or leaves moves only its own share of servers.
    pub fn owns_server(&self, local_id: &str, server: &str) -> bool {
        let compute_weight = |replica_id: &str| Digest::from_json(&json!([replica_id, server]));
        let peer_ids = self.peer_ids.borrow();
        peer_ids
            .iter()
            .all(|peer_id| compute_weight(peer_id) < compute_weight(local_id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owns_server(local_id: &str, peer_id: &str, server: &str) -> bool {
        let replicas = ReplicaSet::default();
        replicas.set_peers(vec![peer_id.to_owned()]);
        replicas.owns_server(local_id, server)
    }

    #[test]
    fn replica_without_peers_owns_every_server() {
        assert!(ReplicaSet::default().owns_server("first", "crm"));
    }

    #[test]
    fn exactly_one_of_two_replicas_owns_each_server() {
        for server in ["crm", "wiki", "billing"] {
            assert_ne!(
                owns_server("first", "second", server),
                owns_server("second", "first", server)
            );
        }
    }
}
