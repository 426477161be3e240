//! The data directory. Only the server's user can enter it, and each file is replaced whole or not at all.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use etcetera::BaseStrategy;
use serde::de::DeserializeOwned;

use crate::io::filesystem::{Disk, RealDisk};

const MIN_TOKEN_LENGTH: usize = 16;

#[derive(Clone)]
pub struct DataDirectory(pub(super) PathBuf);

impl DataDirectory {
    /// By default, `eddy` in the user's data directory.
    pub fn new(chosen: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self(match chosen {
            Some(path) => std::path::absolute(path)?,
            None => etcetera::choose_base_strategy().context("pass --data-dir")?.data_dir().join("eddy"),
        }))
    }

    pub fn token_file(&self) -> PathBuf {
        self.0.join("token")
    }

    pub(super) fn secrets(&self) -> PathBuf {
        self.0.join("secrets")
    }

    pub(super) fn plugins(&self) -> PathBuf {
        self.0.join("plugins")
    }

    pub(super) fn compiled(&self) -> PathBuf {
        self.0.join("compiled")
    }

    pub(super) fn jobs(&self) -> PathBuf {
        self.0.join("jobs")
    }

    /// Makes the directory if need be, and keeps other servers out of it while the file stays open.
    pub(super) fn claim(&self) -> anyhow::Result<File> {
        let (path, lock) = (self.0.display(), self.0.join("server.lock"));
        let describe_failure = || format!("cannot use the data directory {path}");
        RealDisk.make_dir(&self.0).with_context(describe_failure)?;
        // The server makes the directory private, and removes what it does not know in `jobs` and `plugins`.
        let known = ["token", "secrets", "lost+found"];
        let names = RealDisk.list(&self.0).with_context(describe_failure)?;
        if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())).filter(|_| !lock.exists()) {
            bail!("{path} holds other files, such as {name}; give the server an empty directory");
        }
        fs::set_permissions(&self.0, Permissions::from_mode(0o700)).with_context(describe_failure)?;
        let lock = File::options().create(true).append(true).open(lock).with_context(describe_failure)?;
        // A client takes the lock for a moment, to see whether a server has it.
        let try_lock = |_| lock.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(20))).is_ok();
        ensure!((0..10).any(try_lock), "another server is using the data directory {path}");
        RealDisk.remove(&self.0.join("url"))?;
        [self.secrets(), self.plugins(), self.jobs()].iter().try_for_each(|dir| RealDisk.make_dir(dir))?;
        Ok(lock)
    }

    pub(super) fn load_or_create_token(&self) -> anyhow::Result<String> {
        let file = self.token_file();
        if !file.exists() {
            let mut random = [0; 32];
            getrandom::fill(&mut random)?;
            write_private(&file, format!("{}\n", blake3::Hash::from(random)).as_bytes())?;
        }
        let token = Self::read_token(&file)?;
        ensure!(
            token.len() >= MIN_TOKEN_LENGTH && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "the token in {} must be {MIN_TOKEN_LENGTH} or more ASCII characters; delete the file to get a new one",
            file.display()
        );
        Ok(token)
    }

    pub fn read_token(file: &Path) -> anyhow::Result<String> {
        let text = fs::read_to_string(file).with_context(|| format!("cannot read the token in {}", file.display()))?;
        Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
    }

    pub(super) fn publish(&self, url: &str) -> anyhow::Result<()> {
        write_private(&self.0.join("url"), url.as_bytes())
    }

    /// Where this directory's server listens, if it is running. Anyone may have taken the port of one that is not.
    pub fn running_server(&self) -> Option<String> {
        let is_held =
            matches!(File::open(self.0.join("server.lock")).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock));
        fs::read_to_string(self.0.join("url")).ok().filter(|_| is_held)
    }
}

impl std::fmt::Display for DataDirectory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.display().fmt(f)
    }
}

/// Replaces a file durably, with one that only this user can read.
pub(super) fn write_private(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let write = |dir: &Path| {
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(bytes)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        RealDisk.sync_dir(dir)
    };
    write(path.parent().unwrap_or(path)).with_context(|| format!("cannot write {}", path.display()))
}

/// `None` if there is no such file.
pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        // The parser's message may quote a secret.
        Ok(bytes) => serde_json::from_slice(&bytes).ok().with_context(|| format!("{} is corrupt", path.display())),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}
