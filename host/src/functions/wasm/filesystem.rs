//! `wasi:filesystem` over a plugin's [`Archive`], mounted read-only at `/`. No call reaches the host's file system.
//!
//! The bindings fix each resource's Rust type, so a handle is only an index into the resource table, which holds this
//! module's own types.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bytes::Bytes;
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;
use wasmtime_wasi::p2::bindings::sync::filesystem::types::{
    self, Advice, Descriptor, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry, DirectoryEntryStream,
    MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::bindings::sync::io::streams;
use wasmtime_wasi::p2::pipe::MemoryInputPipe;
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsError, FsResult};

use super::archive::{Archive, DirectoryCursor};
use super::wasi::Host;

type Handle = Resource<Descriptor>;

/// The path of an open file or directory.
struct OpenPath(String);

pub(super) fn add_to_linker(linker: &mut Linker<Host>) -> wasmtime::Result<()> {
    preopens::add_to_linker::<_, HasSelf<_>>(linker, |host| host)?;
    types::add_to_linker::<_, HasSelf<_>>(linker, |host| host)
}

fn cast_resource<From: 'static, To: 'static>(resource: &Resource<From>) -> Resource<To> {
    Resource::new_own(resource.rep())
}

fn hash_path(path: &str) -> MetadataHashValue {
    MetadataHashValue { lower: BuildHasherDefault::<DefaultHasher>::new().hash_one(path), upper: 0 }
}

impl Host {
    fn get_archive(&self) -> FsResult<&Archive> {
        Ok(self.archive.as_deref().ok_or(ErrorCode::BadDescriptor)?)
    }

    fn get_path(&self, handle: &Handle) -> FsResult<&str> {
        Ok(&self.resources.get::<OpenPath>(&cast_resource(handle))?.0)
    }

    /// Returns the normalized path of an existing file or directory.
    fn resolve_path(&self, base: &Handle, relative_path: &str) -> FsResult<String> {
        let mut names = Vec::new();
        for name in self.get_path(base)?.split('/').chain(relative_path.split('/')) {
            match name {
                "" | "." => {}
                ".." => _ = names.pop(),
                _ => names.push(name),
            }
        }
        let (archive, path) = (self.get_archive()?, names.join("/"));
        let exists = archive.get_file(&path).is_some() || archive.is_directory(&path);
        if exists { Ok(path) } else { Err(ErrorCode::NoEntry.into()) }
    }

    fn stat_path(&self, path: &str) -> FsResult<DescriptorStat> {
        let file = self.get_archive()?.get_file(path);
        Ok(DescriptorStat {
            type_: if file.is_some() { DescriptorType::RegularFile } else { DescriptorType::Directory },
            link_count: 1,
            size: file.map_or(0, |file| file.size),
            data_access_timestamp: None,
            data_modification_timestamp: None,
            status_change_timestamp: None,
        })
    }

    fn read_from_offset(&self, handle: &Handle, offset: u64) -> FsResult<Bytes> {
        let file = self.get_archive()?.get_file(self.get_path(handle)?).ok_or(ErrorCode::IsDirectory)?;
        let contents = file.read_contents().ok_or(ErrorCode::Io)?;
        Ok(contents.slice(contents.len().min(offset as usize)..))
    }
}

impl preopens::Host for Host {
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Handle, String)>> {
        if self.archive.is_none() {
            return Ok(Vec::new());
        }
        Ok(vec![(cast_resource(&self.resources.push(OpenPath(String::new()))?), "/".to_owned())])
    }
}

impl types::Host for Host {
    fn convert_error_code(&mut self, error: FsError) -> wasmtime::Result<types::ErrorCode> {
        Ok(error.downcast()?.into())
    }

    fn filesystem_error_code(&mut self, _: Resource<streams::Error>) -> wasmtime::Result<Option<types::ErrorCode>> {
        Ok(None)
    }
}

/// Implements methods that would modify the file system.
macro_rules! reject_writes {
    ($($method:ident($($parameter:ty),*) -> $output:ty;)*) => {$(
        fn $method(&mut self, _: Handle, $(_: $parameter),*) -> FsResult<$output> {
            Err(ErrorCode::ReadOnly.into())
        }
    )*};
}

impl types::HostDescriptor for Host {
    reject_writes! {
        append_via_stream() -> Resource<DynOutputStream>;
        create_directory_at(String) -> ();
        link_at(PathFlags, String, Handle, String) -> ();
        remove_directory_at(String) -> ();
        rename_at(String, Handle, String) -> ();
        set_size(u64) -> ();
        set_times(NewTimestamp, NewTimestamp) -> ();
        set_times_at(PathFlags, String, NewTimestamp, NewTimestamp) -> ();
        symlink_at(String, String) -> ();
        sync() -> ();
        sync_data() -> ();
        unlink_file_at(String) -> ();
        write(Vec<u8>, u64) -> u64;
        write_via_stream(u64) -> Resource<DynOutputStream>;
    }

    fn open_at(
        &mut self,
        base: Handle,
        _: PathFlags,
        path: String,
        open_flags: OpenFlags,
        flags: DescriptorFlags,
    ) -> FsResult<Handle> {
        if open_flags.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE) || flags.contains(DescriptorFlags::WRITE) {
            return Err(ErrorCode::ReadOnly.into());
        }
        let path = self.resolve_path(&base, &path)?;
        if open_flags.contains(OpenFlags::DIRECTORY) && !self.get_archive()?.is_directory(&path) {
            return Err(ErrorCode::NotDirectory.into());
        }
        Ok(cast_resource(&self.resources.push(OpenPath(path))?))
    }

    fn read(&mut self, handle: Handle, length: u64, offset: u64) -> FsResult<(Vec<u8>, bool)> {
        let remaining = self.read_from_offset(&handle, offset)?;
        let length = remaining.len().min(length as usize);
        Ok((remaining[..length].to_vec(), length == remaining.len()))
    }

    fn read_via_stream(&mut self, handle: Handle, offset: u64) -> FsResult<Resource<DynInputStream>> {
        let stream: DynInputStream = Box::new(MemoryInputPipe::new(self.read_from_offset(&handle, offset)?));
        Ok(self.resources.push(stream)?)
    }

    fn read_directory(&mut self, handle: Handle) -> FsResult<Resource<DirectoryEntryStream>> {
        let cursor = DirectoryCursor::new(self.get_path(&handle)?);
        Ok(cast_resource(&self.resources.push(cursor)?))
    }

    fn readlink_at(&mut self, base: Handle, path: String) -> FsResult<String> {
        self.resolve_path(&base, &path)?;
        Err(ErrorCode::Invalid.into())
    }

    fn advise(&mut self, _: Handle, _: u64, _: u64, _: Advice) -> FsResult<()> {
        Ok(())
    }

    fn get_flags(&mut self, _: Handle) -> FsResult<DescriptorFlags> {
        Ok(DescriptorFlags::READ)
    }

    fn get_type(&mut self, handle: Handle) -> FsResult<DescriptorType> {
        Ok(self.stat(handle)?.type_)
    }

    fn stat(&mut self, handle: Handle) -> FsResult<DescriptorStat> {
        self.stat_path(self.get_path(&handle)?)
    }

    fn stat_at(&mut self, base: Handle, _: PathFlags, path: String) -> FsResult<DescriptorStat> {
        self.stat_path(&self.resolve_path(&base, &path)?)
    }

    fn is_same_object(&mut self, first: Handle, second: Handle) -> wasmtime::Result<bool> {
        Ok(self.get_path(&first)? == self.get_path(&second)?)
    }

    fn metadata_hash(&mut self, handle: Handle) -> FsResult<MetadataHashValue> {
        Ok(hash_path(self.get_path(&handle)?))
    }

    fn metadata_hash_at(&mut self, base: Handle, _: PathFlags, path: String) -> FsResult<MetadataHashValue> {
        Ok(hash_path(&self.resolve_path(&base, &path)?))
    }

    fn drop(&mut self, handle: Handle) -> wasmtime::Result<()> {
        self.resources.delete::<OpenPath>(cast_resource(&handle))?;
        Ok(())
    }
}

impl types::HostDirectoryEntryStream for Host {
    fn read_directory_entry(&mut self, stream: Resource<DirectoryEntryStream>) -> FsResult<Option<DirectoryEntry>> {
        let cursor = self.resources.get_mut::<DirectoryCursor>(&cast_resource(&stream))?;
        let entry = self.archive.as_ref().and_then(|archive| archive.read_next_entry(cursor));
        Ok(entry.map(|(name, is_directory)| DirectoryEntry {
            type_: if is_directory { DescriptorType::Directory } else { DescriptorType::RegularFile },
            name: name.to_owned(),
        }))
    }

    fn drop(&mut self, stream: Resource<DirectoryEntryStream>) -> wasmtime::Result<()> {
        self.resources.delete::<DirectoryCursor>(cast_resource(&stream))?;
        Ok(())
    }
}
