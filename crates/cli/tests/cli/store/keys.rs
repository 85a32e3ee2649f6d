//! Tests of the store's API keys.
//!
//! The *store* is the gateways' database, and `store` and `replica` are two connections to it. A
//! *consumer* is the client for which a key is created.

use toolkeel_store::{KeyPermissions, NewApiKey, hash_key};

use super::run_on_both_databases;

#[test]
fn key_creation_and_revocation_are_visible_to_another_connection() {
    run_on_both_databases(async |store, replica| {
        let permissions = KeyPermissions {
            is_operator: true,
            ..KeyPermissions::default()
        };
        let NewApiKey { id: key_id, secret } =
            store.create_key("é'; --", &permissions).await.unwrap();

        // The version changes whenever a key is created or revoked.
        let initial_version = replica.get_keys_version().await.unwrap();
        let stored_key = replica.list_keys().await.unwrap().remove(0);
        assert_eq!(stored_key.hash, hash_key(secret.as_bytes()));
        assert_eq!(&*stored_key.consumer, "é'; --");
        assert!(stored_key.permissions.is_operator);
        assert_eq!(stored_key.revoked_at, None);

        replica.revoke_key(&key_id).await.unwrap();
        assert!(store.get_keys_version().await.unwrap() > initial_version);
        assert!(store.list_keys().await.unwrap()[0].revoked_at.is_some());
    });
}
