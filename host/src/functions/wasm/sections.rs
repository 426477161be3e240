//! Reads the section headers of a module or a component, which is much faster than parsing nested modules.

use wasm_encoder::RawSection;
use wasmparser::BinaryReader;

const HEADER_BYTES: usize = 8;
pub const CUSTOM_SECTION_ID: u8 = 0;

/// The caller must stop at the first error.
pub fn read_sections(wasm: &[u8]) -> impl Iterator<Item = wasmparser::Result<RawSection<'_>>> {
    let mut reader = BinaryReader::new(wasm.get(HEADER_BYTES..).unwrap_or_default(), HEADER_BYTES);
    std::iter::from_fn(move || (!reader.eof()).then(|| read_section(&mut reader)))
}

fn read_section<'a>(reader: &mut BinaryReader<'a>) -> wasmparser::Result<RawSection<'a>> {
    let id = reader.read_u8()?;
    let size = reader.read_var_u32()?;
    Ok(RawSection { id, data: reader.read_bytes(size as usize)? })
}

/// Returns the contents of the first custom section with this `name`.
pub(super) fn find_custom_section<'a>(wasm: &'a [u8], name: &str) -> wasmparser::Result<Option<&'a [u8]>> {
    for section in read_sections(wasm) {
        let section = section?;
        let mut reader = BinaryReader::new(section.data, 0);
        if section.id == CUSTOM_SECTION_ID && reader.read_string()? == name {
            return reader.read_bytes(reader.bytes_remaining()).map(Some);
        }
    }
    Ok(None)
}
