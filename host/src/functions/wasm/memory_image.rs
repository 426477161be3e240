//! Components whose first section is a memory image: a core module that only defines and initializes a memory.
//!
//! Plugins of one interpreter differ only in that module and in their files. The host compiles the rest as a component
//! that imports the module, so that they share its machine code. `wit/README.md` defines the layout.

use wasm_encoder::{
    Component, ComponentImportSection, ComponentSectionId, ComponentTypeRef, ConstExpr, CustomSection, DataSection,
    ExportKind, ExportSection, MemorySection, MemoryType, Module, ModuleSection, RawSection, Section,
};

use super::sections::{CUSTOM_SECTION_ID, find_custom_section, read_sections};

/// An empty custom section with this name marks a module as a memory image.
const MARKER_NAME: &str = "eddy:memory-image";
pub(super) const IMPORT_NAME: &str = "eddy:plugin/memory-image@1.0.0";
pub const MEMORY_EXPORT_NAME: &str = "memory";
/// As an import, it matches a memory of any size.
pub const MEMORY_TYPE: MemoryType =
    MemoryType { minimum: 0, maximum: None, memory64: false, shared: false, page_size_log2: None };
pub const PAGE_SIZE_LOG2: u8 = 16;
/// A run of zeros is left out of an image in blocks of this size.
const MIN_BLOCK_BYTES: usize = 256;
/// Validation allows 100,000 data segments, and each takes at least two blocks with the gap that follows it.
const MAX_BLOCK_COUNT: usize = 100_000;

pub(super) struct SplitComponent<'a> {
    pub image: &'a [u8],
    /// The core type section that follows `image`. It declares the type that the code expects of any image.
    image_type: RawSection<'a>,
    /// The sections after `image_type`, up to the first top-level custom section.
    code: &'a [u8],
}

impl<'a> SplitComponent<'a> {
    /// Returns `None` unless `wasm` is a component with a memory image, whose custom sections all come last.
    pub fn parse(wasm: &'a [u8]) -> Option<Self> {
        wasm.starts_with(&Component::HEADER).then_some(())?;
        let mut sections = read_sections(wasm);
        let mut expect_section = |id: ComponentSectionId| sections.next()?.ok().filter(|found| found.id == id as u8);
        let image = expect_section(ComponentSectionId::CoreModule)?.data;
        find_custom_section(image, MARKER_NAME).ok()??;
        let image_type = expect_section(ComponentSectionId::CoreType)?;

        let get_end_offset = |data: &[u8]| data.as_ptr_range().end.addr() - wasm.as_ptr().addr();
        let code_start = get_end_offset(image_type.data);
        let (mut code_end, mut is_past_code) = (code_start, false);
        for section in sections {
            match section.ok()? {
                RawSection { id: CUSTOM_SECTION_ID, .. } => is_past_code = true,
                _ if is_past_code => return None,
                RawSection { data, .. } => code_end = get_end_offset(data),
            }
        }
        Some(Self { image, image_type, code: &wasm[code_start..code_end] })
    }

    /// Hashes all that `encode_without_image` depends on.
    pub fn hash_code(&self) -> blake3::Hash {
        blake3::Hasher::new_keyed(blake3::hash(self.image_type.data).as_bytes()).update(self.code).finalize()
    }

    /// Encodes a component that imports the image as [`IMPORT_NAME`].
    pub fn encode_without_image(&self) -> Vec<u8> {
        let mut component = Component::new();
        component.section(&self.image_type);
        component.section(ComponentImportSection::new().import(IMPORT_NAME, ComponentTypeRef::Module(0)));
        [component.as_slice(), self.code].concat()
    }

    /// Encodes a self-contained component whose memory starts as `memory`, which consists of complete pages.
    pub fn encode_with_memory(&self, memory: &[u8]) -> Vec<u8> {
        let mut memories = MemorySection::new();
        memories.memory(MemoryType { minimum: (memory.len() >> PAGE_SIZE_LOG2) as u64, ..MEMORY_TYPE });
        let mut component = start_component(&memories, &encode_data(memory));
        component.section(&self.image_type);
        [component.as_slice(), self.code].concat()
    }
}

/// Returns a component with one section: the memory image that has these memory and data sections.
pub fn start_component(memories: &impl Section, data: &impl Section) -> Component {
    let mut image = Module::new();
    image.section(&CustomSection { name: MARKER_NAME.into(), data: Default::default() }).section(memories);
    image.section(ExportSection::new().export(MEMORY_EXPORT_NAME, ExportKind::Memory, 0)).section(data);
    let mut component = Component::new();
    component.section(&ModuleSection(&image));
    component
}

fn encode_data(memory: &[u8]) -> DataSection {
    let block_bytes = MIN_BLOCK_BYTES.max(memory.len().div_ceil(MAX_BLOCK_COUNT));
    let zeros = vec![0; block_bytes];
    let blocks: Vec<_> = memory.chunks(block_bytes).map(|block| *block == zeros[..block.len()]).collect();
    let (mut data, mut start) = (DataSection::new(), 0);
    for run in blocks.chunk_by(|first, second| first == second) {
        let (is_zero, end) = (run[0], memory.len().min(start + run.len() * block_bytes));
        if !is_zero {
            data.active(0, &ConstExpr::i32_const(start as i32), memory[start..end].to_vec());
        }
        start = end;
    }
    data
}
