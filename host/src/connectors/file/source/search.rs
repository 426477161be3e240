//! Finds the rotated files of a followed log, which the source's `path` need not match.
//!
//! It searches the log's directory, the directory of its symlink target, and their subdirectories (`olddir`).

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::file_set::FileSource;
use super::fingerprint::{Inode, get_inode};
use super::rotation::{Entry, RotatedName, sort_generations, strip_rotation};
use crate::connectors::api::context::ConnectorContext;

/// Linux's limit.
const MAX_SYMLINK_DEPTH: usize = 40;

/// The source's files at one poll. Each directory is listed at most once, on demand.
pub struct FileSearch<'a> {
    source: &'a FileSource,
    context: &'a ConnectorContext,
    /// The files that the source's `path` matches, in reading order.
    pub entries: &'a [Entry],
    by_inode: HashMap<Inode, &'a Entry>,
    by_log_name: Option<HashMap<OsString, Vec<&'a Entry>>>,
    directories: HashMap<PathBuf, Rc<DirectoryIndex>>,
    inodes: HashMap<PathBuf, HashMap<Inode, PathBuf>>,
    generations: HashMap<PathBuf, Rc<[Entry]>>,
}

#[derive(Default)]
struct DirectoryIndex {
    /// The directory's own files, sorted by name.
    paths: Vec<PathBuf>,
    /// The rotated files in it and in its subdirectories, by the name of their log.
    rotated_paths: HashMap<OsString, Vec<PathBuf>>,
}

impl<'a> FileSearch<'a> {
    pub fn new(source: &'a FileSource, context: &'a ConnectorContext, entries: &'a [Entry]) -> Self {
        Self {
            source,
            context,
            entries,
            by_inode: entries.iter().map(|entry| (get_inode(&entry.metadata), entry)).collect(),
            by_log_name: None,
            directories: HashMap::new(),
            inodes: HashMap::new(),
            generations: HashMap::new(),
        }
    }

    /// Returns a search that lists each directory again.
    pub fn restart(&self) -> Self {
        Self::new(self.source, self.context, self.entries)
    }

    pub fn get_matched(&self, inode: Inode) -> Option<&'a Entry> {
        self.by_inode.get(&inode).copied()
    }

    /// The active log, if it exists and the source's `path` matches it.
    pub fn get_active_log(&self, log_path: &Path) -> Option<&'a Entry> {
        let inode = get_inode(&fs::metadata(log_path).ok()?);
        self.get_matched(inode).filter(|_| self.source.matches_path(log_path))
    }

    /// The path of the active log that the file at `path` is a generation of. It need not exist.
    pub fn get_log_path(&mut self, path: &Path) -> PathBuf {
        let log_path = strip_rotation(path);
        if path == self.source.path || path.is_symlink() {
            return path.into();
        }
        if log_path == path || log_path.exists() {
            return log_path;
        }
        // The file may be in an `olddir`.
        let same_name_entries = self
            .list_same_name_entries(&log_path)
            .iter()
            .filter(|entry| entry.path.file_name() == log_path.file_name());
        let parent_directory = log_path.parent().and_then(Path::parent);
        let same_name_entries: Vec<_> = same_name_entries.collect();
        match (same_name_entries.iter().find(|entry| entry.path.parent() == parent_directory), &same_name_entries[..]) {
            (Some(entry), _) | (None, [entry]) => entry.path.clone(),
            _ => log_path,
        }
    }

    /// The rotated files of a log, oldest first.
    pub fn list_generations(&mut self, log_path: &Path) -> Rc<[Entry]> {
        if let Some(generations) = self.generations.get(log_path) {
            return generations.clone();
        }
        let mut paths = Vec::new();
        for alias in list_aliases(log_path) {
            let index = self.get_directory_index(&alias);
            paths.extend(index.rotated_paths.get(&get_log_name(&alias)).into_iter().flatten().cloned());
        }
        for entry in self.list_same_name_entries(log_path).to_vec() {
            if entry.path.parent() != log_path.parent() && self.get_log_path(&entry.path) == log_path {
                paths.push(entry.path.clone());
            }
        }
        // A symlink's target may have a rotated name itself.
        let mut seen: HashSet<_> = fs::metadata(log_path).iter().map(get_inode).collect();
        let mut generations: Vec<_> = paths.into_iter().filter_map(|path| self.stat_file(path)).collect();
        generations.retain(|entry| seen.insert(get_inode(&entry.metadata)));
        sort_generations(&mut generations);
        self.generations.entry(log_path.into()).or_insert(generations.into()).clone()
    }

    /// The files whose path starts with `path`, such as `app.log` and `app.log.old`.
    pub fn list_by_prefix(&mut self, path: &Path) -> Vec<Entry> {
        let mut entries = Vec::new();
        for alias in list_aliases(path) {
            let (index, prefix) = (self.get_directory_index(&alias), alias.as_os_str());
            let start = index.paths.partition_point(|path| path.as_os_str() < prefix);
            let has_prefix =
                |path: &&PathBuf| path.as_os_str().as_encoded_bytes().starts_with(prefix.as_encoded_bytes());
            entries.extend(
                index.paths[start..].iter().take_while(has_prefix).filter_map(|path| self.stat_file(path.clone())),
            );
        }
        entries
    }

    /// The current path of a file that was renamed from `log_path`.
    pub fn find_inode(&mut self, log_path: &Path, inode: Inode) -> Option<PathBuf> {
        if let Some(entry) = self.get_matched(inode) {
            return Some(entry.path.clone());
        }
        list_aliases(log_path).into_iter().find_map(|alias| {
            let directory = alias.parent()?;
            if !self.inodes.contains_key(directory) {
                let index = self.get_directory_index(&alias);
                let paths = index.paths.iter().chain(index.rotated_paths.values().flatten());
                let entries = paths.filter_map(|path| self.stat_file(path.clone()));
                let inodes = entries.map(|entry| (get_inode(&entry.metadata), entry.path)).collect();
                self.inodes.insert(directory.into(), inodes);
            }
            self.inodes[directory].get(&inode).cloned()
        })
    }

    /// The matched files, in any directory, whose log has the same name as `path`'s.
    fn list_same_name_entries(&mut self, path: &Path) -> &[&'a Entry] {
        let by_log_name = self.by_log_name.get_or_insert_with(|| {
            let mut by_log_name = HashMap::<_, Vec<_>>::new();
            self.entries.iter().for_each(|entry| by_log_name.entry(get_log_name(&entry.path)).or_default().push(entry));
            by_log_name
        });
        by_log_name.get(&get_log_name(path)).map_or(&[], Vec::as_slice)
    }

    fn stat_file(&self, path: PathBuf) -> Option<Entry> {
        self.context.check_path_access(&path).ok()?;
        Some(Entry { metadata: fs::metadata(&path).ok().filter(Metadata::is_file)?, path })
    }

    fn get_directory_index(&mut self, file_path: &Path) -> Rc<DirectoryIndex> {
        let directory = file_path.parent().unwrap_or(file_path);
        self.directories.entry(directory.into()).or_insert_with(|| DirectoryIndex::build(directory).into()).clone()
    }
}

impl DirectoryIndex {
    fn build(directory: &Path) -> Self {
        let list_directory = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten();
        let mut index = Self::default();
        let mut rotated_paths = Vec::new();
        for entry in list_directory(directory) {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir() || (kind.is_symlink() && path.is_dir())) {
                let paths: HashSet<_> = list_directory(&path).map(|entry| entry.path()).collect();
                // A subdirectory that has an active log of the same name is not an `olddir`.
                let is_moved =
                    |path: &&PathBuf| RotatedName::parse(path).is_some_and(|name| !paths.contains(&name.log_path));
                rotated_paths.extend(paths.iter().filter(is_moved).cloned());
            } else {
                rotated_paths.extend((strip_rotation(&path) != path).then(|| path.clone()));
                index.paths.push(path);
            }
        }
        index.paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        for path in rotated_paths {
            index.rotated_paths.entry(get_log_name(&path)).or_default().push(path);
        }
        index
    }
}

fn get_log_name(path: &Path) -> OsString {
    strip_rotation(path).file_name().unwrap_or_default().to_owned()
}

/// `path`, and each symlink target that it leads to. The last need not exist.
fn list_aliases(path: &Path) -> Vec<PathBuf> {
    let resolve_link = |link: &PathBuf| {
        let target = link.parent()?.join(fs::read_link(link).ok()?);
        Some(target.parent()?.canonicalize().ok()?.join(target.file_name()?))
    };
    std::iter::successors(Some(path.to_owned()), resolve_link).take(MAX_SYMLINK_DEPTH).collect()
}
