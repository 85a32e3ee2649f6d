//! Stores the OAuth tokens of `toolkeel login`.
//!
//! There is one file for each server URL. It is outside every project, and only its owner can read
//! it.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::PathBuf,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::sleep;
use toolkeel_mcp::oauth::OAuthTokens;
use toolkeel_platform::files::{
    FileAccess, create_private_directory, find_state_directory, replace_atomically,
};
use toolkeel_schema::Digest;
use url::Url;

use crate::{
    Error,
    text::{display_path, read_json, to_write_error},
};

const FORMAT_VERSION: u64 = 1;
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The extension of the file that is locked. All versions of toolkeel must use the same one.
const LOCK_EXTENSION: &str = "turn";

/// The file that holds the tokens for one server URL. It may not exist yet.
pub struct LoginFile {
    path: PathBuf,
}

impl LoginFile {
    /// Returns the login file for `url`, or `None` if there is no home directory.
    pub fn for_url(url: &Url) -> Option<Self> {
        let state_directory = find_state_directory()?;
        // Only this digest binds the file to the URL, because the URL itself may hold a credential.
        let name = Digest::from_json(&url.as_str().into())
            .to_string()
            .replace("sha256:", "");
        Some(Self {
            path: state_directory.join(format!("logins/{name}.json")),
        })
    }

    /// Returns the stored tokens, or `None` if the file does not exist.
    pub fn read(&self) -> Result<Option<OAuthTokens>, Error> {
        if !self.path.exists() {
            return Ok(None);
        }
        match read_json(&self.path).ok().and_then(parse_tokens) {
            Some(tokens) => Ok(Some(tokens)),
            None => Err(Error::InvalidLoginFile(display_path(&self.path))),
        }
    }

    /// Waits for an exclusive lock on this login, which lasts until the returned file is dropped.
    ///
    /// The lock prevents two processes from using the same single-use refresh token.
    pub async fn lock(&self) -> Result<File, Error> {
        loop {
            if let Some(lock_guard) = self
                .try_lock()
                .map_err(|cause| to_write_error(&self.path, cause))?
            {
                return Ok(lock_guard);
            }
            sleep(LOCK_POLL_INTERVAL).await;
        }
    }

    /// Returns `None` if another process holds the lock.
    fn try_lock(&self) -> io::Result<Option<File>> {
        create_private_directory(self.path.parent().unwrap_or(&self.path))?;
        let file = FileAccess::OwnerOnly
            .to_open_options()
            .create(true)
            .truncate(false)
            // A separate file is locked, because each write replaces the login file.
            .open(self.path.with_extension(LOCK_EXTENSION))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }

    /// Replaces the stored tokens. The caller must hold the result of [`Self::lock`].
    pub fn write(&self, tokens: &OAuthTokens) -> Result<(), Error> {
        let text = json!({"format": FORMAT_VERSION, "login": tokens}).to_string();
        replace_atomically(&self.path, text.as_bytes(), FileAccess::OwnerOnly)
            .map_err(|cause| to_write_error(&self.path, cause))
    }

    /// Deletes the file, and returns whether it existed.
    pub fn remove(&self) -> Result<bool, Error> {
        match fs::remove_file(&self.path) {
            Ok(()) => Ok(true),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(cause) => Err(to_write_error(&self.path, cause)),
        }
    }
}

fn parse_tokens(mut document: Value) -> Option<OAuthTokens> {
    if document["format"] != FORMAT_VERSION {
        return None;
    }
    serde_json::from_value(document.get_mut("login")?.take()).ok()
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const LOGIN_JSON: &str = concat!(
        r#"{"format":1,"login":{"access_token":"a","refresh_token":null,"refresh_at":1,"#,
        r#""scopes":[],"issuer":null,"client_id":"c","client_secret":null,"redirect_uri":""}}"#,
    );

    fn create_login_file(directory: &TempDir, text: &str) -> LoginFile {
        let path = directory.path().join("login.json");
        fs::write(&path, text).unwrap();
        LoginFile { path }
    }

    #[test]
    fn login_file_has_the_same_bytes_after_a_read_and_a_write() {
        let directory = TempDir::new().unwrap();
        let file = create_login_file(&directory, LOGIN_JSON);
        file.write(&file.read().unwrap().unwrap()).unwrap();
        assert_eq!(fs::read_to_string(&file.path).unwrap(), LOGIN_JSON);
    }

    #[test]
    fn login_file_with_another_format_is_invalid() {
        let directory = TempDir::new().unwrap();
        let file = create_login_file(
            &directory,
            &LOGIN_JSON.replace(r#""format":1"#, r#""format":2"#),
        );
        assert!(matches!(file.read(), Err(Error::InvalidLoginFile(_))));
    }

    #[test]
    fn try_lock_fails_while_the_lock_is_held() {
        let directory = TempDir::new().unwrap();
        let file = create_login_file(&directory, LOGIN_JSON);
        let _lock_guard = file.try_lock().unwrap().unwrap();
        assert!(file.try_lock().unwrap().is_none());
        assert!(directory.path().join("login.turn").exists());
    }
}
