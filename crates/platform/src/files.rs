//! File system helpers: files that only their owner can read, and atomic replacement of a file.

use std::{
    env,
    fs::{self, DirBuilder, File, Metadata, OpenOptions},
    io::{self, Write},
    path::{Path, PathBuf},
};

/// The soft limit on open file descriptors that [`raise_open_file_limit`] requests.
const MAX_OPEN_FILES: u64 = 65_536;

/// The permissions of a file that toolkeel writes.
#[derive(Clone, Copy, PartialEq)]
pub enum FileAccess {
    /// A replaced file keeps its permissions, and a new file gets the system's default.
    Unchanged,
    /// Only the owner can read and write the file.
    OwnerOnly,
}

impl FileAccess {
    /// Returns options that open a file for writing, and create it with these permissions.
    pub fn to_open_options(self) -> OpenOptions {
        let mut options = File::options();
        options.write(true);
        #[cfg(unix)]
        {
            use std::os::unix::fs::OpenOptionsExt;
            options.mode(match self {
                Self::OwnerOnly => 0o600,
                // The umask reduces this mode to the system's default.
                Self::Unchanged => 0o666,
            });
        }
        options
    }
}

/// The new contents of a file, flushed to a staging file in the same directory.
///
/// Dropping this value removes the staging file.
pub struct StagedFile {
    /// The file to replace. Symbolic links are resolved, so that a link keeps pointing at the file.
    pub target: PathBuf,
    /// The file that holds the new contents until [`Self::publish`] renames it.
    pub staging_path: PathBuf,
}

impl StagedFile {
    /// Writes `bytes` to the staging file of `path`, and flushes it to disk.
    pub fn write(path: &Path, bytes: &[u8], access: FileAccess) -> io::Result<Self> {
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let staged = Self {
            staging_path: get_staging_path(&target),
            target,
        };

        // A killed process may have left a file at this path, and it could be a symbolic link.
        let _ = fs::remove_file(&staged.staging_path);
        let mut file = access
            .to_open_options()
            .create_new(true)
            .open(&staged.staging_path)?;
        file.write_all(bytes)?;

        if let (FileAccess::Unchanged, Ok(old_metadata)) = (access, fs::metadata(&staged.target)) {
            // Only root can change the owner of a file. The error is ignored because the owner
            // needs to be restored only after a write by root.
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                let _ = fchown(&file, Some(old_metadata.uid()), Some(old_metadata.gid()));
            }
            file.set_permissions(old_metadata.permissions())?;
        }
        file.sync_all()?;
        Ok(staged)
    }

    /// Atomically replaces the target with the staging file.
    pub fn publish(&self) -> io::Result<()> {
        fs::rename(&self.staging_path, &self.target)
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        // The staging file no longer exists if it was published.
        let _ = fs::remove_file(&self.staging_path);
    }
}

/// Returns the path of the hidden file next to `target` in which its new contents are staged.
pub fn get_staging_path(target: &Path) -> PathBuf {
    let file_name = target.file_name().unwrap_or_default();
    target.with_file_name(format!(".{}.new", file_name.display()))
}

/// Replaces the contents of `path`. After an interruption, it has the old bytes or the new ones.
pub fn replace_atomically(path: &Path, bytes: &[u8], access: FileAccess) -> io::Result<()> {
    StagedFile::write(path, bytes, access)?.publish()
}

/// Makes the creation or the renaming of `path` durable.
///
/// This function does nothing on Windows, which cannot flush a directory.
pub fn sync_parent_directory(path: &Path) -> io::Result<()> {
    match std::path::absolute(path)?.parent() {
        Some(directory) if cfg!(unix) => File::open(directory)?.sync_all(),
        _ => Ok(()),
    }
}

/// The identity of a file, which distinguishes it from a later file at the same path.
#[derive(Clone, Copy, PartialEq)]
pub struct FileId {
    device: u64,
    inode: u64,
}

/// Returns the identity of the file that `metadata` describes.
///
/// On Windows all files have the same id, because an open database cannot be removed or replaced.
pub fn get_file_id(metadata: &Metadata) -> FileId {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        FileId {
            device: metadata.dev(),
            inode: metadata.ino(),
        }
    }
    #[cfg(not(unix))]
    {
        let _ = metadata;
        FileId {
            device: 0,
            inode: 0,
        }
    }
}

/// Returns the directory for the state that toolkeel keeps outside any project, or `None` if there
/// is neither an absolute `XDG_STATE_HOME` nor a home directory.
pub fn find_state_directory() -> Option<PathBuf> {
    let state_home = match env::var_os("XDG_STATE_HOME").map(PathBuf::from) {
        Some(path) if path.is_absolute() => path,
        _ => env::home_dir()?.join(".local/state"),
    };
    Some(state_home.join("toolkeel"))
}

/// Creates the directory `path` and its missing parents, accessible only to their owner.
///
/// On Windows, a directory inherits the permissions of its parent.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    {
        use std::os::unix::fs::DirBuilderExt;
        builder.mode(0o700);
    }
    builder.recursive(true).create(path)
}

/// Raises the soft limit on open file descriptors, which is usually 1,024.
///
/// A failure is ignored, because the current limit may still be sufficient.
pub fn raise_open_file_limit() {
    let _ = rlimit::increase_nofile_limit(MAX_OPEN_FILES);
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    #[test]
    fn staging_path_is_a_hidden_sibling_of_the_target() {
        assert_eq!(
            get_staging_path(Path::new("project/toolkeel.lock")),
            Path::new("project/.toolkeel.lock.new")
        );
    }

    #[test]
    fn dropping_an_unpublished_staged_file_leaves_only_the_old_target() {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("file");
        fs::write(&path, "old").unwrap();

        drop(StagedFile::write(&path, b"new", FileAccess::Unchanged).unwrap());

        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }

    #[cfg(unix)]
    #[test]
    fn replace_atomically_writes_through_a_symbolic_link() {
        let directory = TempDir::new().unwrap();
        let target = directory.path().join("target");
        let link = directory.path().join("link");
        fs::write(&target, "old").unwrap();
        std::os::unix::fs::symlink(&target, &link).unwrap();

        replace_atomically(&link, b"new", FileAccess::Unchanged).unwrap();

        assert!(link.is_symlink());
        assert_eq!(fs::read_to_string(&target).unwrap(), "new");
    }

    #[cfg(unix)]
    #[test]
    fn owner_only_file_has_mode_600() {
        use std::os::unix::fs::PermissionsExt;

        let directory = TempDir::new().unwrap();
        let path = directory.path().join("file");

        replace_atomically(&path, b"secret", FileAccess::OwnerOnly).unwrap();

        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}
