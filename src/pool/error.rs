//! Why a pool cannot be used, each with its fix.

use super::Pool;
use crate::sys::dir::FileError;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum PoolError {
    #[error("{source}; {fix}")]
    Unusable { source: FileError, fix: String },
    #[error("{} can be changed by others than root; as root, run: {}", .0.display(), Pool::Jobs.repair(.0))]
    Unguarded(PathBuf),
    #[error("a process has kept {} locked for 5s; find it with lslocks, and continue or end it", .0.display())]
    Stuck(PathBuf),
    #[error("{} has too many entries to read in time; remove what is not a lock", .0.display())]
    Flooded(PathBuf),
    #[error(transparent)]
    File(#[from] FileError),
}

impl PoolError {
    /// For `map_err`: adds the fix to an error about the folder `path` of `pool`.
    pub fn unusable(path: &Path, pool: Pool) -> impl FnOnce(FileError) -> PoolError {
        move |source| {
            let fix = match source.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                    format!(
                        "free some space on that file system (`ls -l {}` shows whose locks are there)",
                        path.display()
                    )
                }
                ErrorKind::ReadOnlyFilesystem => format!("make {} writable in this sandbox", path.display()),
                ErrorKind::NotADirectory => format!("as root, remove it and run: {}", pool.repair(path)),
                ErrorKind::PermissionDenied if pool == Pool::Users => format!(
                    "have all users set GPULOCK_POOL to one agreed local folder, such as /var/tmp/gpulock; \
                     or, as root, run: {}",
                    pool.repair(path)
                ),
                ErrorKind::PermissionDenied | ErrorKind::NotFound => {
                    format!("as root, run: {}", pool.repair(path))
                }
                _ => return PoolError::File(source),
            };
            PoolError::Unusable { source, fix }
        }
    }
}
