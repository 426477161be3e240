//! The names of a file sink's files.

use std::io;
use std::path::{Path, PathBuf};

use super::text_compression::TextCompression;
use crate::io::filesystem::Disk;

#[derive(Clone)]
pub struct PartNames {
    path: PathBuf,
    /// The text before and after a part's number.
    prefix: String,
    suffix: String,
}

impl PartNames {
    pub fn new(path: PathBuf) -> Self {
        let (mut stem, mut suffix) = (PathBuf::from(path.file_name().unwrap_or_default()), String::new());
        // The format's extension stays before that of the compression: `rows-000001.jsonl.gz`.
        for _ in 0..if TextCompression::from_path(&path) == TextCompression::None { 1 } else { 2 } {
            suffix.insert_str(0, &stem.extension().map(|it| format!(".{}", it.display())).unwrap_or_default());
            stem.set_extension("");
        }
        let prefix = format!("{}-", stem.display());
        Self { path, prefix, suffix }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn get_directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Part 0 has the name in `path`.
    pub fn format_file_name(&self, part: u64) -> String {
        match part {
            0 => self.path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            _ => format!("{}{part:06}{}", self.prefix, self.suffix),
        }
    }

    /// Returns `out/rows-p3.jsonl` for the path `out/rows.jsonl` and the `label` `p3`.
    pub fn insert_label(&self, label: &str) -> PathBuf {
        self.get_directory().join(format!("{}{label}{}", self.prefix, self.suffix))
    }

    pub fn get_published_path(&self, part: u64) -> PathBuf {
        self.get_directory().join(self.format_file_name(part))
    }

    /// Where rows go: the single file for part 0, or else a hidden one.
    pub fn get_write_path(&self, part: u64) -> PathBuf {
        if part == 0 {
            self.path.clone()
        } else {
            self.get_directory().join(format!(".{}{part:06}{}.part", self.prefix, self.suffix))
        }
    }

    pub fn list_published_parts(&self, disk: &dyn Disk) -> io::Result<Vec<u64>> {
        Ok(disk.list(self.get_directory())?.iter().filter_map(|name| self.parse_part_number(name)).collect())
    }

    pub fn list_hidden_parts(&self, disk: &dyn Disk) -> io::Result<Vec<u64>> {
        let names = disk.list(self.get_directory())?;
        Ok(names
            .iter()
            .filter_map(|name| self.parse_part_number(name.strip_prefix('.')?.strip_suffix(".part")?))
            .collect())
    }

    pub fn parse_part_number(&self, name: &str) -> Option<u64> {
        let digits = name.strip_prefix(&self.prefix)?.strip_suffix(&self.suffix)?;
        digits.parse().ok().filter(|&part| part > 0 && part < u64::MAX / 2 && format!("{part:06}") == digits)
    }
}
