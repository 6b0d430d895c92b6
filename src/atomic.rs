//! Replacing files so that a failure leaves the old ones whole.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// The disk starts on each such part of a large write while the next is copied, so `commit` has little to wait for.
const PART: usize = 8 << 20;

/// The next contents of a file. Dropping it leaves no trace.
pub(crate) struct Replacement {
    target: PathBuf,
    file: NamedTempFile,
}

impl Replacement {
    pub fn of(target: &Path) -> Result<Replacement> {
        let existing = target.metadata().ok();
        // A rename would destroy a device or a pipe, and fail on a folder only after the work was done.
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return Err(Error::file(target, "it is not a regular file, so it cannot be replaced"));
        }
        let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let permissions = existing.map_or(Permissions::from_mode(0o666), |metadata| metadata.permissions());
        let file = tempfile::Builder::new().prefix(".trtsmith-").permissions(permissions).tempfile_in(folder);
        let file =
            file.map_err(|error| Error::file(target, format!("cannot write in its folder: {}", error.kind())))?;
        Ok(Replacement { target: target.to_owned(), file })
    }
}

impl Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.as_file().write(&bytes[..bytes.len().min(PART)])?;
        if written == PART {
            // SAFETY: the call takes no pointers, and the file is open. `commit` reports any failure to write.
            unsafe { libc::sync_file_range(self.file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Replaces one file with these bytes.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = Replacement::of(path)?;
    file.write_all(bytes).map_err(|error| Error::file(path, error))?;
    commit([file])
}

/// Renames the files into place, but only once all of them are on disk.
pub(crate) fn commit<const N: usize>(replacements: [Replacement; N]) -> Result<()> {
    for Replacement { target, file } in &replacements {
        file.as_file().sync_all().map_err(|error| Error::file(target, error))?;
    }
    for Replacement { target, file } in replacements {
        file.persist(&target).map_err(|error| Error::file(&target, error.error))?;
    }
    Ok(())
}
