//! Captures a fixture with a release binary, and restores it into a temporary directory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::plugins::build_released_plugin;
use crate::harness::{Dir, Eddy, Running, repo};

const METADATA_FILE: &str = "fixture.json";
/// The length of every working directory's path, so that one can replace another in a checkpoint.
const PATH_BYTES: usize = 80;
/// A frame starts with this, a format version and the CRC-32 of the body, each 4 bytes long.
const FRAME_MAGIC: &[u8] = b"EDDY";
const FRAME_HEADER_BYTES: usize = 12;

/// File contents by relative path.
pub type Files = BTreeMap<String, Vec<u8>>;

pub struct Fixture {
    pub dir: Dir,
    /// Set only during a capture.
    release_binary: Option<PathBuf>,
    metadata: Map<String, Value>,
}

impl Fixture {
    /// Creates a working directory with `job.toml`, in which commands run the release binary.
    pub fn start_capture(job: &str) -> Self {
        let binary = std::env::var_os("EDDY_RELEASE_BINARY").expect("EDDY_RELEASE_BINARY is not set");
        let dir = Dir::with_path_length(PATH_BYTES);
        dir.write("job.toml", job.trim().lines().flat_map(|line| [line.trim(), "\n"]).collect::<String>());
        let mut fixture = Self { dir, release_binary: Some(binary.into()), metadata: Map::new() };
        fixture.set_metadata("directory", fixture.get_directory());
        fixture
    }

    /// Copies the fixture at `path`, such as `format-1/windows`, to a directory in which commands run the current binary.
    pub fn restore(path: &str) -> Self {
        let dir = Dir::with_path_length(PATH_BYTES);
        let mut files = read_files(&repo().join("tests/suite/stored").join(path));
        let metadata = serde_json::from_slice(&files.remove(METADATA_FILE).unwrap()).unwrap();
        files.iter().for_each(|(name, content)| _ = dir.write(name, content));
        let fixture = Self { dir, release_binary: None, metadata };
        if fixture.metadata.contains_key("directory") {
            fixture.relocate("directory", &fixture.get_directory());
        }
        fixture
    }

    /// Adds `NAME.wasm`, built from the release's `tests/plugins/NAME`.
    pub fn with_plugin(self, name: &str) -> Self {
        self.dir.write(&format!("{name}.wasm"), build_released_plugin(name));
        self
    }

    pub fn eddy(&self, args: &str) -> Eddy {
        let eddy = self.dir.eddy(args);
        match &self.release_binary {
            Some(binary) => eddy.under(Command::new(binary)),
            None => eddy,
        }
    }

    pub fn set_metadata(&mut self, name: &str, value: impl Serialize) {
        self.metadata.insert(name.to_owned(), serde_json::to_value(value).unwrap());
    }

    pub fn get_metadata<T: DeserializeOwned>(&self, name: &str) -> T {
        serde_json::from_value(self.metadata[name].clone()).unwrap()
    }

    /// In every file, replaces the string that was captured as metadata `name` with `replacement`.
    pub fn relocate(&self, name: &str, replacement: &str) {
        let original: String = self.get_metadata(name);
        assert_eq!(original.len(), replacement.len(), "{replacement:?} must have the length of {original:?}");
        for (path, mut content) in self.read_files() {
            let offsets: Vec<_> = memchr::memmem::find_iter(&content, &original).collect();
            if offsets.is_empty() {
                continue;
            }
            for offset in offsets {
                content[offset..][..replacement.len()].copy_from_slice(replacement.as_bytes());
            }
            if content.starts_with(FRAME_MAGIC) {
                let checksum = crc32fast::hash(&content[FRAME_HEADER_BYTES..]);
                content[8..FRAME_HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
            }
            self.dir.write(&path, content);
        }
    }

    pub fn read_files(&self) -> Files {
        read_files(&self.dir.path(""))
    }

    /// Waits until the file at `path` contains `text`.
    #[track_caller]
    pub fn wait_until_stored(&self, job: &mut Running, path: &str, text: &str) {
        job.until(&format!("{path} contains {text}"), |_| {
            memchr::memmem::find(&std::fs::read(self.dir.path(path)).unwrap_or_default(), text.as_bytes()).is_some()
        });
    }

    #[track_caller]
    pub fn wait_for_lines(&self, job: &mut Running, path: &str, line_count: usize) {
        job.until(&format!("{path} has {line_count} lines"), |_| self.dir.count_lines(path) >= line_count);
    }

    /// Saves the working directory as the fixture `name`.
    pub fn save(&self, name: &str) {
        self.save_files(name, self.read_files());
    }

    /// Saves `files`, an earlier snapshot of the working directory, as the fixture `name`.
    pub fn save_files(&self, name: &str, mut files: Files) {
        let frame = files.values().find(|content| content.starts_with(FRAME_MAGIC)).expect("no checkpoint was written");
        let version = u32::from_le_bytes(frame[4..8].try_into().unwrap());
        let output_directory = repo().join(format!("tests/suite/stored/format-{version}/{name}"));
        assert!(!output_directory.exists(), "{} has already been captured", output_directory.display());
        files.insert(METADATA_FILE.to_owned(), format!("{:#}\n", Value::from(self.metadata.clone())).into());
        for (path, content) in files {
            let path = output_directory.join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
    }

    fn get_directory(&self) -> String {
        self.dir.path("").to_str().unwrap().trim_end_matches('/').to_owned()
    }
}

/// Omits Wasm, the server's compiled plugins, and files that a running job deletes during the scan.
fn read_files(directory: &Path) -> Files {
    let entries = walkdir::WalkDir::new(directory).into_iter().filter_entry(|entry| {
        entry.file_name() != "compiled" && entry.path().extension().is_none_or(|extension| extension != "wasm")
    });
    let read_file = |entry: walkdir::DirEntry| {
        let path = entry.path().strip_prefix(directory).unwrap().to_str().unwrap().to_owned();
        Some((path, std::fs::read(entry.path()).ok()?))
    };
    entries.flatten().filter_map(read_file).collect()
}
