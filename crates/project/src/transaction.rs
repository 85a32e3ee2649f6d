//! Replaces several files so that either all of them change or none does.
//!
//! A *staging file* holds the new contents next to its target, and *publishing* renames it over the
//! target. One rename is atomic, so only a change to several files needs a journal.
//!
//! | Step | If it fails | If the process is killed after it |
//! |---|---|---|
//! | Write each new text to a staging file | Nothing has changed | Nothing has changed |
//! | Write the journal, which lists the staging files | Nothing has changed | The next command finishes the change |
//! | Rename each staging file over its target | The renamed files are restored | The next command finishes the change |
//! | Remove the journal | The leftover journal is harmless | The change is complete |

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use toolkeel_platform::files::{
    FileAccess, StagedFile, get_staging_path, replace_atomically, sync_parent_directory,
};

use crate::{
    Error,
    text::{display_path, encode_like, read_bytes, read_bytes_if_present, to_write_error},
};

const JOURNAL_FILE: &str = ".toolkeel.journal";

/// A change to files of one project.
///
/// Other transactions on the project wait until this one is committed or dropped.
pub struct Transaction {
    root: PathBuf,
    changes: Vec<FileChange>,
    _directory_lock: Option<File>,
}

struct FileChange {
    staged: StagedFile,
    /// The contents to restore if the commit fails, or `None` if the file is new.
    old_bytes: Option<Vec<u8>>,
}

/// The size in bytes and the modification time of a file.
///
/// The journal records these versions. If a journal is committed to git, its versions match no file
/// in a new checkout, so it has no effect there.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct FileVersion(u64, SystemTime);

impl FileVersion {
    /// Returns the current version of `path`, or `None` if its metadata cannot be read.
    pub fn read(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self(metadata.len(), metadata.modified().ok()?))
    }
}

/// The journal's record of one file to replace.
#[derive(Deserialize, Serialize)]
struct JournalEntry {
    target: PathBuf,
    /// The version of the target before the change.
    old_version: Option<FileVersion>,
    /// The version of the staging file.
    new_version: Option<FileVersion>,
}

impl Transaction {
    /// Waits for other transactions on the project at `root`, and finishes an interrupted one.
    pub fn begin(root: &Path) -> Result<Self, Error> {
        let directory_lock = lock_directory(root);
        finish_journal(root)?;
        Ok(Self {
            root: root.to_owned(),
            changes: Vec::new(),
            _directory_lock: directory_lock,
        })
    }

    /// Stages a file that only toolkeel writes, and that was read after the transaction began.
    pub(crate) fn stage_bytes(&mut self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        let old_bytes = read_bytes_if_present(path)?;
        let staged = StagedFile::write(path, bytes, FileAccess::Unchanged)
            .map_err(|cause| to_write_error(path, cause))?;
        self.changes.push(FileChange { staged, old_bytes });
        Ok(())
    }

    /// Stages `text` as an edit of a user's file, in the encoding that the file had.
    ///
    /// It fails unless the file still contains `old_bytes`, where `None` means that it is absent.
    pub(crate) fn stage_edit(
        &mut self,
        path: &Path,
        old_bytes: Option<&[u8]>,
        text: &str,
    ) -> Result<(), Error> {
        if read_bytes_if_present(path)?.as_deref() != old_bytes {
            return Err(Error::Config {
                file: display_path(path),
                message: "it changed while this command ran; nothing was written".to_owned(),
            });
        }
        self.stage_bytes(path, &encode_like(old_bytes.unwrap_or_default(), text))
    }

    /// Replaces all staged files. If one cannot be replaced, the others are restored.
    pub fn commit(self) -> Result<(), Error> {
        let journal_path = self.root.join(JOURNAL_FILE);
        let needs_journal = self.changes.len() > 1;
        if needs_journal {
            self.write_journal(&journal_path)
                .map_err(|cause| to_write_error(&journal_path, cause))?;
        }
        let result = self.publish_changes();
        if needs_journal {
            // A leftover journal is harmless, because its staging files no longer exist.
            let _ = fs::remove_file(&journal_path);
        }
        result
    }

    fn write_journal(&self, path: &Path) -> io::Result<()> {
        let mut entries = Vec::new();
        for FileChange { staged, .. } in &self.changes {
            sync_parent_directory(&staged.staging_path)?;
            entries.push(JournalEntry {
                target: staged.target.clone(),
                old_version: FileVersion::read(&staged.target),
                new_version: FileVersion::read(&staged.staging_path),
            });
        }
        replace_atomically(path, &serde_json::to_vec(&entries)?, FileAccess::Unchanged)?;
        sync_parent_directory(path)
    }

    fn publish_changes(&self) -> Result<(), Error> {
        for (index, change) in self.changes.iter().enumerate() {
            if let Err(cause) = change.staged.publish() {
                for published in &self.changes[..index] {
                    published
                        .restore()
                        .map_err(|cause| to_write_error(&published.staged.target, cause))?;
                }
                return Err(to_write_error(&change.staged.target, cause));
            }
        }
        for change in &self.changes {
            // Every file has already changed, so a file system that cannot flush a directory must
            // not fail the command.
            let _ = sync_parent_directory(&change.staged.target);
        }
        Ok(())
    }
}

impl FileChange {
    fn restore(&self) -> io::Result<()> {
        match &self.old_bytes {
            Some(bytes) => replace_atomically(&self.staged.target, bytes, FileAccess::Unchanged),
            None => fs::remove_file(&self.staged.target),
        }
    }
}

/// Waits for an exclusive lock on `root`, which lasts until the returned file is dropped.
///
/// Returns `None` where a directory cannot be locked. Each transaction is then still atomic.
fn lock_directory(root: &Path) -> Option<File> {
    let directory = File::open(root).ok()?;
    directory.lock().ok()?;
    Some(directory)
}

/// Finishes the transaction of a killed command, or waits for that of a running one.
///
/// It must be called before the files of the project at `root` are read.
pub(crate) fn recover_transaction(root: &Path) -> Result<(), Error> {
    if root.join(JOURNAL_FILE).exists() {
        Transaction::begin(root)?;
    }
    Ok(())
}

/// Publishes the staging files that the journal lists. The caller must hold the lock on `root`.
fn finish_journal(root: &Path) -> Result<(), Error> {
    let path = root.join(JOURNAL_FILE);
    if !path.exists() {
        return Ok(());
    }
    let mut entries: Vec<JournalEntry> =
        serde_json::from_slice(&read_bytes(&path)?).map_err(|cause| Error::Json {
            file: display_path(&path),
            cause: cause.into(),
        })?;

    // A staging file that is missing was published, and one with another version is not trusted.
    entries.retain(|entry| {
        entry.new_version.is_some()
            && FileVersion::read(&get_staging_path(&entry.target)) == entry.new_version
    });
    if let Some(edited) = entries
        .iter()
        .find(|entry| FileVersion::read(&entry.target) != entry.old_version)
    {
        return Err(Error::InterruptedChange {
            journal: display_path(&path),
            file: display_path(&edited.target),
        });
    }

    for JournalEntry { target, .. } in entries {
        fs::rename(get_staging_path(&target), &target)
            .map_err(|cause| to_write_error(&target, cause))?;
    }
    fs::remove_file(&path).map_err(|cause| to_write_error(&path, cause))
}

#[cfg(test)]
mod tests {
    use std::{mem, time::Duration};

    use tempfile::TempDir;

    use super::*;

    /// Stages "new" for the files `a` and `b`, which contain "old".
    fn stage_two_files(root: &Path) -> Transaction {
        let mut transaction = Transaction::begin(root).unwrap();
        for name in ["a", "b"] {
            fs::write(root.join(name), "old").unwrap();
            transaction
                .stage_edit(&root.join(name), Some(b"old"), "new")
                .unwrap();
        }
        transaction
    }

    /// Simulates a process that is killed after its first rename.
    fn interrupt_commit(root: &Path) {
        let mut transaction = stage_two_files(root);
        transaction.write_journal(&root.join(JOURNAL_FILE)).unwrap();
        transaction.changes[0].staged.publish().unwrap();
        // A killed process runs no destructors, so its staging files remain.
        mem::forget(mem::take(&mut transaction.changes));
    }

    fn read_files(root: &Path) -> [String; 2] {
        ["a", "b"].map(|name| fs::read_to_string(root.join(name)).unwrap())
    }

    #[test]
    fn commit_restores_earlier_files_when_a_rename_fails() {
        let directory = TempDir::new().unwrap();
        let transaction = stage_two_files(directory.path());
        fs::remove_file(&transaction.changes[1].staged.staging_path).unwrap();
        // Without its staging file, the rename of `b` fails after that of `a` has succeeded.
        assert!(transaction.commit().is_err());
        assert_eq!(read_files(directory.path()), ["old", "old"]);
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
    }

    #[test]
    fn recovery_finishes_an_interrupted_commit() {
        let directory = TempDir::new().unwrap();
        interrupt_commit(directory.path());
        recover_transaction(directory.path()).unwrap();
        assert_eq!(read_files(directory.path()), ["new", "new"]);
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
    }

    #[test]
    fn recovery_does_not_overwrite_a_later_edit() {
        let directory = TempDir::new().unwrap();
        interrupt_commit(directory.path());
        fs::write(directory.path().join("b"), "edited").unwrap();
        assert!(matches!(
            recover_transaction(directory.path()),
            Err(Error::InterruptedChange { .. })
        ));
        assert_eq!(read_files(directory.path()), ["new", "edited"]);
    }

    #[test]
    fn recovery_ignores_a_staging_file_that_the_journal_did_not_record() {
        let directory = TempDir::new().unwrap();
        interrupt_commit(directory.path());
        // `.b.new` is the staging file of `b`.
        fs::write(directory.path().join(".b.new"), "planted").unwrap();
        recover_transaction(directory.path()).unwrap();
        assert_eq!(read_files(directory.path()), ["new", "old"]);
    }

    #[test]
    fn journal_entry_has_a_stable_serialized_form() {
        let entry = JournalEntry {
            target: "a".into(),
            old_version: None,
            new_version: Some(FileVersion(
                3,
                SystemTime::UNIX_EPOCH + Duration::from_secs(5),
            )),
        };
        assert_eq!(
            serde_json::to_string(&entry).unwrap(),
            concat!(
                r#"{"target":"a","old_version":null,"#,
                r#""new_version":[3,{"secs_since_epoch":5,"nanos_since_epoch":0}]}"#
            )
        );
    }
}
