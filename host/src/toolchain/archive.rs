//! Collects a plugin's read-only files, for the custom section that `wit/README.md` defines.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_bytes::ByteBuf;
use walkdir::WalkDir;
use wasm_encoder::{CustomSection, Section};

const SECTION_NAME: &str = "eddy:files";

/// Compressed files, by their paths relative to the plugin's root.
#[derive(Default)]
pub struct ArchiveBuilder {
    files: BTreeMap<String, ByteBuf>,
    compressor: zstd::bulk::Compressor<'static>,
}

impl ArchiveBuilder {
    pub fn add_file(&mut self, archive_path: String, contents: &[u8]) -> Result<()> {
        self.files.insert(archive_path, self.compressor.compress(contents)?.into());
        Ok(())
    }

    pub fn add_directory(&mut self, mount_path: &str, directory: &Path) -> Result<()> {
        // Python validates cached bytecode by modification time, which the archive does not store.
        for entry in WalkDir::new(directory).into_iter().filter_entry(|entry| entry.file_name() != "__pycache__") {
            let entry = entry?;
            if entry.file_type().is_file() {
                let path = entry.path();
                let contents = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
                self.add_file(format!("{mount_path}/{}", path.strip_prefix(directory)?.display()), &contents)?;
            }
        }
        Ok(())
    }

    /// Adds the files of another archive, which `encode` returned.
    pub fn add_archive(&mut self, encoded: &[u8]) -> Result<()> {
        self.files.append(&mut postcard::from_bytes(encoded)?);
        Ok(())
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        Ok(postcard::to_stdvec(&self.files)?)
    }
}

pub fn append_section(component: &mut Vec<u8>, encoded_archive: &[u8]) {
    CustomSection { name: SECTION_NAME.into(), data: encoded_archive.into() }.append_to(component);
}
