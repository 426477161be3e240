//! What a plugin was built from, so that a later run can tell that it is fresh without starting a tool.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Stamp {
    recipe: String,
    sources: Vec<PathBuf>,
    /// The sources and the files that the build discovered. `None` is a file that was absent.
    versions: Vec<(PathBuf, Option<Version>)>,
}

#[derive(Serialize, Deserialize)]
struct Version {
    size: u64,
    modified: SystemTime,
    /// The BLAKE3 of the contents, in hex.
    digest: String,
}

impl Version {
    /// The metadata is read last, so that it shows a write that follows the start of the build.
    fn read(path: &Path) -> Option<Self> {
        let digest = hash_contents(path)?;
        let (size, modified) = read_metadata(path)?;
        Some(Self { size, modified, digest })
    }

    /// Reads the contents only if the metadata differs, as it does after a `touch` or a checkout.
    fn matches(&self, path: &Path) -> bool {
        read_metadata(path) == Some((self.size, self.modified)) || hash_contents(path).as_ref() == Some(&self.digest)
    }
}

fn read_metadata(path: &Path) -> Option<(u64, SystemTime)> {
    let metadata = fs::metadata(path).ok()?;
    Some((metadata.len(), metadata.modified().ok()?.max(SystemTime::UNIX_EPOCH)))
}

/// The contents of a directory are the names of its entries.
fn hash_contents(path: &Path) -> Option<String> {
    let mut hasher = blake3::Hasher::new();
    if let Ok(entries) = fs::read_dir(path) {
        for name in entries.flatten().map(|entry| entry.file_name()).collect::<BTreeSet<_>>() {
            hasher.update(name.as_encoded_bytes()).update(b"/");
        }
    } else {
        hasher.update(&fs::read(path).ok()?);
    }
    Some(hasher.finalize().to_string())
}

impl Stamp {
    /// A file saved since the build `started` may have been read before or after, so it is stamped as absent,
    /// which makes the plugin stale.
    pub fn take(recipe: String, sources: Vec<PathBuf>, discovered: Vec<PathBuf>, started: SystemTime) -> Self {
        let during_build = started..=SystemTime::now();
        let settled = |path: &Path| Version::read(path).filter(|version| !during_build.contains(&version.modified));
        let watched: BTreeSet<_> = sources.iter().chain(&discovered).collect();
        let versions = watched.into_iter().map(|path| (path.clone(), settled(path))).collect();
        Self { recipe, sources, versions }
    }

    /// `None` if it is missing or damaged.
    pub fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        fs::write(path, serde_json::to_vec(self)?).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn matches(&self, recipe: &str, sources: &[PathBuf]) -> bool {
        self.recipe == recipe
            && self.sources == sources
            && self.versions.iter().all(|(path, version)| match version {
                Some(version) => version.matches(path),
                None => !path.exists(),
            })
    }

    pub fn into_paths(self) -> impl Iterator<Item = PathBuf> {
        self.versions.into_iter().map(|(path, _)| path)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn save(path: &Path, text: &str, modified: SystemTime) {
        fs::write(path, text).unwrap();
        fs::File::options().write(true).open(path).unwrap().set_modified(modified).unwrap();
    }

    #[test]
    fn any_change_to_what_was_built_makes_it_stale() {
        let directory = tempfile::tempdir().unwrap();
        let [source, dependency, absent] = ["a", "b", "c"].map(|name| directory.path().join(name));
        let earlier = SystemTime::now() - Duration::from_secs(60);
        save(&source, "1", earlier);
        save(&dependency, "1", earlier);
        let sources = vec![source.clone()];
        let stamp =
            Stamp::take("r".into(), sources.clone(), vec![dependency.clone(), absent.clone()], SystemTime::now());

        assert!(stamp.matches("r", &sources));
        assert!(!stamp.matches("other", &sources));
        assert!(!stamp.matches("r", &[source, absent.clone()]));
        save(&dependency, "2", earlier - Duration::from_secs(1));
        assert!(!stamp.matches("r", &sources));
        save(&dependency, "1", earlier);
        save(&absent, "1", earlier);
        assert!(!stamp.matches("r", &sources));
    }

    #[test]
    fn a_file_saved_during_the_build_makes_it_stale() {
        let directory = tempfile::tempdir().unwrap();
        let sources = vec![directory.path().join("a")];
        let started = SystemTime::now() - Duration::from_secs(60);
        save(&sources[0], "1", started + Duration::from_secs(1));
        assert!(!Stamp::take("r".into(), sources.clone(), Vec::new(), started).matches("r", &sources));
    }
}
