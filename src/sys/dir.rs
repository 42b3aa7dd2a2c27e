//! File calls relative to an open directory, safe where other users can write:
//! no symlink is followed, no open blocks and no read is unbounded.

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{FileStat, Mode, UtimensatFlags, fchmod, fstatat, mkdirat, umask, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, linkat, mkfifoat, unlinkat};
use rustix::fs::RawDir;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {source}", path.display())]
pub struct FileError {
    pub action: &'static str,
    pub path: PathBuf,
    pub source: io::Error,
}

impl FileError {
    /// For `map_err`.
    pub fn at<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |source| FileError { action, path: path.to_owned(), source: source.into() }
    }

    pub fn kind(&self) -> ErrorKind {
        self.source.kind()
    }
}

/// On a file, this tells systemd-tmpfiles and other cleaners of `/tmp` to leave it alone.
pub const STICKY: u32 = 0o1000;

const LISTING_BYTES: usize = 32 << 10;

pub type Result<T> = std::result::Result<T, FileError>;

/// Turns "it is not there" into `None`.
pub fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Repeats a call that a signal interrupted.
pub fn retry<T, E: Into<io::Error>>(mut call: impl FnMut() -> std::result::Result<T, E>) -> io::Result<T> {
    loop {
        match call().map_err(Into::into) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

pub fn read_whole(mut file: &File, metadata: &Metadata) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; metadata.len() as usize];
    let length = retry(|| file.read(&mut bytes))?;
    bytes.truncate(length);
    Ok(bytes)
}

const SAFELY: OFlag =
    OFlag::O_NOFOLLOW.union(OFlag::O_NONBLOCK).union(OFlag::O_NOCTTY).union(OFlag::O_CLOEXEC);

fn open_at(parent: impl AsFd, name: &Path, flags: OFlag, mode: u32) -> io::Result<File> {
    retry(|| openat(&parent, name, flags | SAFELY, Mode::from_bits_truncate(mode))).map(File::from)
}

/// Makes a directory with exactly `mode` in one step, so that nobody meets it half open.
fn make_dir_at(parent: impl AsFd, name: &Path, mode: u32) -> io::Result<()> {
    let mask = (mode & 0o022 != 0).then(|| umask(Mode::empty()));
    let made = retry(|| mkdirat(&parent, name, Mode::from_bits_truncate(mode)));
    mask.map(umask);
    made
}

#[derive(Debug)]
pub struct Dir {
    file: File,
    path: PathBuf,
}

impl Dir {
    pub fn open(path: &Path) -> Result<Dir> {
        let file = open_at(AT_FDCWD, path, OFlag::O_DIRECTORY, 0).map_err(FileError::at("open", path))?;
        Ok(Dir { file, path: path.to_owned() })
    }

    /// Opens `path`, making it with `mode` (and its parents, as usual) if it is missing.
    pub fn ensure(path: &Path, mode: u32) -> Result<Dir> {
        if let Some(dir) = optional(Dir::open(path))? {
            return Ok(dir);
        }
        let parents = path.parent().map_or(Ok(()), |parent| retry(|| std::fs::create_dir_all(parent)));
        match parents.and_then(|()| make_dir_at(AT_FDCWD, path, mode)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(FileError::at("make", path)(error)),
            _ => Dir::open(path),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn metadata(&self) -> Result<Metadata> {
        self.file.metadata().map_err(FileError::at("inspect", &self.path))
    }

    /// For `map_err`: an error about the entry `name`.
    pub fn error<E: Into<io::Error>>(&self, action: &'static str, name: &str) -> impl FnOnce(E) -> FileError {
        move |source| FileError::at(action, &self.path.join(name))(source)
    }

    pub fn open_dir(&self, name: &str) -> Result<Dir> {
        Ok(Dir { file: self.open_with(name, OFlag::O_DIRECTORY, 0)?, path: self.path.join(name) })
    }

    pub fn open_with(&self, name: &str, flags: OFlag, mode: u32) -> Result<File> {
        open_at(&self.file, name.as_ref(), flags, mode).map_err(self.error("open", name))
    }

    pub fn open_file(&self, name: &str) -> Result<File> {
        self.open_with(name, OFlag::O_RDONLY, 0)
    }

    /// Makes a file that did not exist, open for writing.
    pub fn create(&self, name: &str, mode: u32) -> Result<File> {
        self.open_with(name, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL, mode)
    }

    /// Reads a regular file of at most `limit` bytes. Anything else is `InvalidData`.
    pub fn read(&self, name: &str, limit: u64) -> Result<(Vec<u8>, Metadata)> {
        let (file, metadata) = self.open_regular(name, limit)?;
        Ok((read_whole(&file, &metadata).map_err(self.error("read", name))?, metadata))
    }

    /// The first half of `read`, for a caller that looks at the file's owner before it goes on.
    pub fn open_regular(&self, name: &str, limit: u64) -> Result<(File, Metadata)> {
        let file = self.open_file(name)?;
        let metadata = file.metadata().map_err(self.error("read", name))?;
        if !metadata.is_file() || metadata.len() > limit {
            let unusual = io::Error::new(ErrorKind::InvalidData, "not a regular file of a usual size");
            return Err(self.error("read", name)(unusual));
        }
        Ok((file, metadata))
    }

    pub fn inspect(&self, name: &str) -> Result<FileStat> {
        fstatat(&self.file, name, AtFlags::AT_SYMLINK_NOFOLLOW).map_err(self.error("inspect", name))
    }

    pub fn has_fifo(&self, name: &str) -> bool {
        self.inspect(name).is_ok_and(|stat| stat.st_mode & nix::libc::S_IFMT == nix::libc::S_IFIFO)
    }

    /// Sets the times of `name` to now, which anybody may do who can write to it.
    pub fn touch(&self, name: &str) -> Result<()> {
        let now = &TimeSpec::UTIME_NOW;
        utimensat(&self.file, name, now, now, UtimensatFlags::NoFollowSymlink)
            .map_err(self.error("touch", name))
    }

    pub fn set_mode(&self, mode: u32) -> Result<()> {
        retry(|| fchmod(&self.file, Mode::from_bits_truncate(mode)))
            .map_err(self.error("change the mode of", ""))
    }

    /// Whether the modes of the folder `folder` and of `file` in it let everyone read the file.
    pub fn is_open_to_all(&self, folder: &str, file: &str) -> bool {
        let allows = |path: &str, bits| self.inspect(path).is_ok_and(|stat| stat.st_mode & bits == bits);
        allows(folder, 0o555) && allows(&format!("{folder}/{file}"), 0o444)
    }

    /// Replaces a file in one step. Writers of one name must exclude each other.
    pub fn replace(&self, name: &str, bytes: &[u8], mode: u32) -> Result<()> {
        let draft = format!(".{name}.new");
        optional(self.remove(&draft))?;
        let written = self.create(&draft, mode)?.write_all(bytes);
        written.inspect_err(|_| drop(self.remove(&draft))).map_err(self.error("write", &draft))?;
        retry(|| renameat(&self.file, draft.as_str(), &self.file, name)).map_err(self.error("replace", name))
    }

    pub fn make_dir(&self, name: &str, mode: u32) -> Result<()> {
        make_dir_at(&self.file, name.as_ref(), mode).map_err(self.error("make", name))
    }

    pub fn make_fifo(&self, name: &str, mode: u32) -> Result<()> {
        retry(|| mkfifoat(&self.file, name, Mode::from_bits_truncate(mode))).map_err(self.error("make", name))
    }

    /// Gives the file `name` the same name in `other`.
    pub fn link_into(&self, name: &str, other: &Dir) -> Result<()> {
        retry(|| linkat(&self.file, name, &other.file, name, AtFlags::empty()))
            .map_err(other.error("link", name))
    }

    pub fn move_to(&self, name: &str, other: &Dir, new_name: &str) -> Result<()> {
        retry(|| renameat(&self.file, name, &other.file, new_name)).map_err(self.error("move", name))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        retry(|| unlinkat(&self.file, name, UnlinkatFlags::NoRemoveDir)).map_err(self.error("remove", name))
    }

    pub fn remove_dir(&self, name: &str) -> Result<()> {
        retry(|| unlinkat(&self.file, name, UnlinkatFlags::RemoveDir)).map_err(self.error("remove", name))
    }

    /// Shows `visit` each name that is text and not hidden, until it returns false.
    pub fn each_name(&self, mut visit: impl FnMut(&str) -> bool) -> Result<()> {
        self.each_entry(|name| name.is_none_or(&mut visit))
    }

    /// The same with `None` for each other entry, so that no number of those keeps `visit` from stopping.
    pub fn each_entry(&self, visit: impl FnMut(Option<&str>) -> bool) -> Result<()> {
        self.list(LISTING_BYTES, visit)
    }

    /// How many names `each_name` would show, but at most `limit`. It fetches few more than that.
    pub fn count_up_to(&self, limit: usize) -> usize {
        const LONGEST_ENTRY: usize = 280;
        let mut count = 0;
        let _ = self.list(LISTING_BYTES.min(LONGEST_ENTRY * (limit + 2)), |name| {
            count += usize::from(name.is_some());
            count < limit
        });
        count.min(limit)
    }

    /// Asks the kernel for `bytes` of entries at a time.
    fn list(&self, bytes: usize, mut visit: impl FnMut(Option<&str>) -> bool) -> Result<()> {
        let mut buffer = Vec::with_capacity(bytes);
        let mut listing =
            RawDir::new(self.open_with(".", OFlag::O_DIRECTORY, 0)?, buffer.spare_capacity_mut());
        while let Some(entry) = listing.next() {
            let entry = match entry {
                // The folder has been removed.
                Err(rustix::io::Errno::NOENT) => break,
                entry => entry.map_err(self.error("list", ""))?,
            };
            if !visit(entry.file_name().to_str().ok().filter(|name| !name.starts_with('.'))) {
                break;
            }
        }
        Ok(())
    }
}

/// Whether only root can change what `path` names.
pub fn is_roots_alone(path: &Path) -> bool {
    let guarded = |part: &Path| {
        let keeps_others_out = |mode| mode & 0o002 == 0 || (mode & STICKY != 0 && part != path);
        part.symlink_metadata()
            .is_ok_and(|it| it.uid() == 0 && (it.is_symlink() || keeps_others_out(it.mode())))
    };
    path.is_absolute()
        && path.ancestors().all(guarded)
        && path.canonicalize().is_ok_and(|real| real == path || is_roots_alone(&real))
}
