//! The API keys with which consumers (the clients of a gateway) authenticate. The store keeps only
//! the hash of a key.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sqlx::{Row, any::AnyRow};
use toolkeel_platform::clock::now;

use crate::{
    error::Error,
    hex::{decode_hex_lossy, encode_hex, generate_random_hex},
    sql::decode_json,
    store::Store,
    time::{decode_optional_seconds, decode_seconds, to_seconds},
};

const KEY_ID_BYTES: usize = 6;
const KEY_SECRET_BYTES: usize = 24;

/// The SHA-256 hash of an API key.
pub type KeyHash = [u8; 32];

/// Hashes an API key. A key has 192 random bits, so a fast hash is sufficient.
pub fn hash_key(key: &[u8]) -> KeyHash {
    Sha256::digest(key).into()
}

/// The permissions and metadata of an API key, stored as JSON in `keys.granted`.
///
/// A missing field reads as its default, so renaming one would silently drop it from existing keys.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct KeyPermissions {
    /// The authorization scopes that the key grants.
    pub scopes: BTreeSet<String>,
    /// Values, such as the tenant, with which the gateway fills in the tool arguments that it hides
    /// from the model.
    pub attributes: BTreeMap<String, String>,
    /// How to reach the owner of the key.
    pub contact: Option<String>,
    /// The digest of the only revision (approved version of a server's catalog) that the key may
    /// use.
    pub pin: Option<String>,
    /// Whether the key is an operator's, which opens the dashboard and the metrics and calls no
    /// tool.
    pub is_operator: bool,
    /// The servers that the key may use. `None` allows all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub servers: Option<BTreeSet<String>>,
}

impl KeyPermissions {
    /// Returns whether the key may use `server`.
    pub fn allows_server(&self, server: &str) -> bool {
        self.servers
            .as_ref()
            .is_none_or(|servers| servers.contains(server))
    }
}

/// A stored API key.
#[derive(Debug)]
pub struct ApiKey {
    /// The public identifier of the key, which is not a secret.
    pub id: String,
    /// The hash of the secret.
    pub hash: KeyHash,
    /// The name of the consumer that the key authenticates.
    pub consumer: String,
    /// What the key may do.
    pub permissions: KeyPermissions,
    /// When the key was created.
    pub created_at: Timestamp,
    /// When the key was revoked, or `None` while it is valid.
    pub revoked_at: Option<Timestamp>,
}

/// An API key that has just been created.
pub struct NewApiKey {
    /// The id by which the key is listed.
    pub id: String,
    /// The key itself. The store has only its hash, so it cannot be read again.
    pub secret: String,
}

impl ApiKey {
    fn from_row(row: &AnyRow) -> Result<Self, Error> {
        Ok(Self {
            id: row.try_get("id")?,
            hash: decode_hex_lossy(&row.try_get::<String, _>("hash")?),
            consumer: row.try_get("consumer")?,
            permissions: decode_json(row, "granted")?,
            created_at: decode_seconds(row, "created")?,
            revoked_at: decode_optional_seconds(row, "revoked")?,
        })
    }
}

impl Store {
    /// Creates an API key. Only the result has its secret.
    pub async fn create_key(
        &self,
        consumer: &str,
        permissions: &KeyPermissions,
    ) -> Result<NewApiKey, Error> {
        let id = generate_random_hex::<KEY_ID_BYTES>()?;
        // The prefix identifies the text as a toolkeel key.
        let secret = format!("tk_{}", generate_random_hex::<KEY_SECRET_BYTES>()?);
        sqlx::query(
            "INSERT INTO keys (id, hash, consumer, granted, created, revoked)
             VALUES ($1, $2, $3, $4, $5, NULL)",
        )
        .bind(&id)
        .bind(encode_hex(&hash_key(secret.as_bytes())))
        .bind(consumer)
        .bind(serde_json::to_string(permissions)?)
        .bind(to_seconds(now()))
        .execute(&self.pool)
        .await?;
        Ok(NewApiKey { id, secret })
    }

    /// Lists all keys, including the revoked ones, oldest first.
    pub async fn list_keys(&self) -> Result<Vec<ApiKey>, Error> {
        let rows = sqlx::query(
            "SELECT id, hash, consumer, granted, created, revoked FROM keys ORDER BY created, id",
        )
        .fetch_all(&self.pool)
        .await?;
        rows.iter().map(ApiKey::from_row).collect()
    }

    /// Returns a value that changes whenever a key is created or revoked, and when the store is
    /// replaced by one with other keys.
    ///
    /// A gateway caches the keys, and reloads them only when this value changes.
    pub async fn get_keys_version(&self) -> Result<String, Error> {
        let select = sqlx::query_scalar(
            "SELECT COUNT(*) || ' ' || COUNT(revoked) || ' ' || COALESCE(SUM(created), 0) || ' '
                 || COALESCE(MAX(id), '')
             FROM keys",
        );
        Ok(select.fetch_one(&self.pool).await?)
    }

    /// Revokes the key with `id`. It has no effect on an unknown or revoked key.
    pub async fn revoke_key(&self, id: &str) -> Result<(), Error> {
        sqlx::query("UPDATE keys SET revoked = $1 WHERE id = $2 AND revoked IS NULL")
            .bind(to_seconds(now()))
            .bind(id)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
