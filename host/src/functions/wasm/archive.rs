//! The read-only files that a plugin carries in a custom section. `wit/README.md` defines the format.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::OnceLock;

use anyhow::{Context, ensure};
use bytes::Bytes;

use super::sections::find_custom_section;
use crate::config::Size;

const SECTION_NAME: &str = "eddy:files";
const MAX_TOTAL_SIZE: Size = Size::mib(256);
const MAX_FILE_COUNT: usize = 100_000;
const MAX_PATH_BYTES: usize = 1024;

/// Paths are relative to the root, whose own path is empty. A directory exists if it contains a file.
pub(super) struct Archive {
    files: BTreeMap<String, ArchivedFile>,
}

pub(super) struct ArchivedFile {
    pub size: u64,
    compressed: Box<[u8]>,
    /// Decompressed on the first read, and shared by all instances. `None` if the frame is corrupt.
    contents: OnceLock<Option<Bytes>>,
}

impl ArchivedFile {
    pub fn read_contents(&self) -> Option<&Bytes> {
        let decompress = || zstd::bulk::decompress(&self.compressed, self.size as usize).ok().map(Bytes::from);
        self.contents.get_or_init(decompress).as_ref()
    }
}

impl Archive {
    /// Returns `None` if `wasm` has no such section.
    pub fn from_wasm(wasm: &[u8]) -> anyhow::Result<Option<Self>> {
        let archive = find_custom_section(wasm, SECTION_NAME)?.map(Self::from_section).transpose();
        archive.with_context(|| format!("its `{SECTION_NAME}` section is invalid"))
    }

    pub fn from_section(section: &[u8]) -> anyhow::Result<Self> {
        let (file_count, mut remaining): (usize, _) = postcard::take_from_bytes(section)?;
        ensure!(file_count <= MAX_FILE_COUNT, "it has {file_count} files, and the limit is {MAX_FILE_COUNT}");
        let (mut files, mut total_size) = (BTreeMap::new(), 0u64);
        for _ in 0..file_count {
            let (path, compressed): (&str, &[u8]);
            ((path, compressed), remaining) = postcard::take_from_bytes(remaining)?;
            ensure!(path.len() <= MAX_PATH_BYTES, "a path is longer than {MAX_PATH_BYTES} bytes");
            ensure!(path.split('/').all(|name| !matches!(name, "" | "." | "..")), "path {path:?} is not normalized");
            let size = zstd::zstd_safe::get_frame_content_size(compressed).ok().flatten();
            let size = size.with_context(|| format!("file {path:?} is not a Zstandard frame with a content size"))?;
            total_size = total_size.saturating_add(size);
            ensure!(total_size <= MAX_TOTAL_SIZE.0, "its files decompress to more than {MAX_TOTAL_SIZE}");
            let file = ArchivedFile { size, compressed: compressed.into(), contents: OnceLock::new() };
            files.insert(path.to_owned(), file);
        }
        Ok(Self { files })
    }

    pub fn get_file(&self, path: &str) -> Option<&ArchivedFile> {
        self.files.get(path)
    }

    pub fn is_directory(&self, path: &str) -> bool {
        path.is_empty() || self.read_next_entry(&mut DirectoryCursor::new(path)).is_some()
    }

    /// Returns the name of the directory's next entry, and whether that is a directory.
    pub fn read_next_entry(&self, cursor: &mut DirectoryCursor) -> Option<(&str, bool)> {
        let (path, _) = self.files.range::<str, _>((Bound::Included(&*cursor.lower_bound), Bound::Unbounded)).next()?;
        let relative_path = path.strip_prefix(&cursor.prefix)?;
        let (name, is_directory) =
            relative_path.split_once('/').map_or((relative_path, false), |(name, _)| (name, true));
        // `0` follows `/` in ASCII, so that bound skips the subdirectory's contents.
        cursor.lower_bound = format!("{}{name}{}", cursor.prefix, if is_directory { '0' } else { '\0' });
        Some((name, is_directory))
    }
}

pub(super) struct DirectoryCursor {
    prefix: String,
    lower_bound: String,
}

impl DirectoryCursor {
    pub fn new(directory: &str) -> Self {
        let prefix = if directory.is_empty() { String::new() } else { format!("{directory}/") };
        Self { lower_bound: prefix.clone(), prefix }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode_section(files: &[(&str, &[u8])]) -> Vec<u8> {
        let compress = |contents| zstd::bulk::compress(contents, 1).unwrap();
        let entries: Vec<_> = files.iter().map(|(path, contents)| (path, compress(contents))).collect();
        postcard::to_stdvec(&entries).unwrap()
    }

    #[test]
    fn directory_lists_each_entry_once() {
        let paths = ["a.py", "a/b/c", "a/b/d", "a/b.py", "a/b0", "a0"].map(|path| (path, path.as_bytes()));
        let archive = Archive::from_section(&encode_section(&paths)).unwrap();
        let list_entries = |directory| {
            let mut cursor = DirectoryCursor::new(directory);
            std::iter::from_fn(|| archive.read_next_entry(&mut cursor)).collect::<Vec<_>>()
        };
        assert_eq!(list_entries(""), [("a.py", false), ("a", true), ("a0", false)]);
        assert_eq!(list_entries("a"), [("b.py", false), ("b", true), ("b0", false)]);
        assert!(archive.is_directory("a/b") && !archive.is_directory("a/b0"));
        assert_eq!(archive.get_file("a/b/d").unwrap().read_contents().unwrap(), "a/b/d");
    }

    #[test]
    fn invalid_section_is_rejected() {
        let get_error = |section: &[u8]| Archive::from_section(section).err().unwrap().to_string();
        assert!(get_error(&encode_section(&[("../secret", b"")])).contains("not normalized"));
        assert!(get_error(&postcard::to_stdvec(&usize::MAX).unwrap()).contains("the limit is 100000"));
        // A frame header that declares 2^40 bytes.
        let frame = [&[0x28, 0xb5, 0x2f, 0xfd, 0xc0, 0][..], &(1u64 << 40).to_le_bytes()].concat();
        assert!(get_error(&postcard::to_stdvec(&vec![("large", frame)]).unwrap()).contains("more than 256 MiB"));
        let section = encode_section(&[("a", b"contents")]);
        assert!((0..section.len()).all(|length| Archive::from_section(&section[..length]).is_err()));
    }
}
