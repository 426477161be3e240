//! A disk in memory. When the power fails, it keeps what was synced, and any part of what was not.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use eddy_host::io::filesystem::{Disk, DiskFile};

#[derive(Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    contents: Vec<Content>,
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    unsynced_names: Vec<Relink>,
    operations: usize,
    fails_in: Option<usize>,
    has_failed: bool,
}

/// Removes a name, adds one, or does both at once.
type Relink = (Option<PathBuf>, Option<(PathBuf, usize)>);

#[derive(Default)]
struct Content {
    now: Vec<u8>,
    synced: Vec<u8>,
}

/// Counts an operation that changes the disk, and fails if the power does.
fn operate(state: &Mutex<State>) -> io::Result<MutexGuard<'_, State>> {
    let mut state = state.lock().unwrap();
    state.operations += 1;
    state.has_failed |= state.fails_in == Some(0);
    state.fails_in = state.fails_in.and_then(|left| left.checked_sub(1));
    if state.has_failed { Err(io::Error::other("the power has failed")) } else { Ok(state) }
}

fn relink(names: &mut BTreeMap<PathBuf, usize>, (old, new): &Relink) {
    old.iter().for_each(|old| _ = names.remove(old));
    names.extend(new.clone());
}

impl State {
    fn relink(&mut self, old: Option<&Path>, new: Option<(&Path, usize)>) {
        let change = (old.map(Path::to_owned), new.map(|(name, file)| (name.to_owned(), file)));
        relink(&mut self.names, &change);
        self.unsynced_names.push(change);
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(io::ErrorKind::NotFound.into())
    }
}

impl SimulatedDisk {
    pub fn fail_after(&self, operations: Option<usize>) {
        self.0.lock().unwrap().fails_in = operations;
    }

    pub fn without_failing<T>(&self, act: impl FnOnce() -> T) -> T {
        let fails_in = self.0.lock().unwrap().fails_in.take();
        let result = act();
        self.fail_after(fails_in);
        result
    }

    pub fn has_failed(&self) -> bool {
        self.0.lock().unwrap().has_failed
    }

    pub fn operations(&self) -> usize {
        self.0.lock().unwrap().operations
    }

    /// Sometimes only the process has died, and nothing is lost yet.
    pub fn restart(&self, random: &mut fastrand::Rng) {
        let state = &mut *self.0.lock().unwrap();
        state.has_failed = false;
        if random.u8(..4) == 0 {
            return;
        }
        state
            .unsynced_names
            .drain(..)
            .filter(|_| random.bool())
            .for_each(|change| relink(&mut state.synced_names, &change));
        state.names = state.synced_names.clone();
        for Content { now, synced } in &mut state.contents {
            match random.u8(..3) {
                0 => {}
                1 if now.starts_with(synced) => now.truncate(random.usize(synced.len()..=now.len())),
                _ => now.clone_from(synced),
            }
            synced.clone_from(now);
        }
    }

    /// Leaves out hidden files and subdirectories.
    pub fn files_in(&self, dir: &Path) -> BTreeMap<String, String> {
        let names = self.list(dir).unwrap().into_iter().filter(|name| !name.starts_with('.'));
        names
            .filter_map(|name| {
                Some((name.clone(), String::from_utf8(self.read_all(&dir.join(name)).unwrap()?).unwrap()))
            })
            .collect()
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let mut state = operate(&self.0)?;
        if state.find(path).is_err() {
            state.contents.push(Content::default());
            let file = state.contents.len() - 1;
            state.relink(None, Some((path, file)));
        }
        Ok(Arc::new(File(self.0.clone(), state.find(path)?)))
    }

    fn size(&self, path: &Path) -> io::Result<Option<u64>> {
        let state = self.0.lock().unwrap();
        Ok(state.find(path).ok().map(|file| state.contents[file].now.len() as u64))
    }

    fn read(&self, path: &Path, range: Range<u64>) -> io::Result<Vec<u8>> {
        let state = self.0.lock().unwrap();
        let bytes = state.contents[state.find(path)?].now.get(range.start as usize..range.end as usize);
        bytes.map(<[u8]>::to_vec).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let state = self.0.lock().unwrap();
        // A subdirectory exists while it has files.
        let entries = state.names.keys().filter_map(|path| path.strip_prefix(dir).ok()?.iter().next());
        let mut names: Vec<_> = entries.map(|name| name.to_str().unwrap().to_owned()).collect();
        names.dedup();
        Ok(names)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = operate(&self.0)?;
        let file = state.find(from)?;
        state.relink(Some(from), Some((to, file)));
        Ok(())
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = operate(&self.0)?;
        let file = state.find(from)?;
        assert!(state.find(to).is_err(), "{} exists", to.display());
        state.relink(None, Some((to, file)));
        Ok(())
    }

    fn remove_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        operate(&self.0).map(|mut state| state.relink(Some(path), None))
    }

    fn make_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let state = &mut *operate(&self.0)?;
        let is_inside = |(old, new): &mut Relink| {
            old.as_ref().or(new.as_ref().map(|(name, _)| name)).unwrap().parent() == Some(dir)
        };
        state.unsynced_names.extract_if(.., is_inside).for_each(|change| relink(&mut state.synced_names, &change));
        Ok(())
    }
}

struct File(Arc<Mutex<State>>, usize);

impl DiskFile for File {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        operate(&self.0).map(|mut state| state.contents[self.1].now.extend(bytes))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        operate(&self.0).map(|mut state| state.contents[self.1].now.resize(size as usize, 0))
    }

    fn sync(&self) -> io::Result<()> {
        let content = &mut operate(&self.0)?.contents[self.1];
        content.synced.clone_from(&content.now);
        Ok(())
    }
}
