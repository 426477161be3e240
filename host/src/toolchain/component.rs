//! Makes a component of a core module that was built for WASI preview 1, as Go and C give.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wasmparser::{Parser, Payload};
use wit_component::{ComponentEncoder, StringEncoding};

use super::WIT;

pub fn recipe(recipe: &mut blake3::Hasher) {
    recipe.update(WIT.as_bytes());
}

/// `chain` is optional, and a project's own copy of the SDK may not implement it.
fn select_world_name(module: &[u8]) -> Result<&'static str> {
    for payload in Parser::new(0).parse_all(module) {
        let Payload::ExportSection(exports) = payload? else { continue };
        for export in exports {
            if export?.name.starts_with("eddy:plugin/chain@") {
                return Ok("chained-plugin");
            }
        }
    }
    Ok("plugin")
}

/// Replaces the module in `file`.
pub fn wrap(file: &Path) -> Result<()> {
    let mut resolve = wit_parser::Resolve::new();
    let package = resolve.push_str("plugin.wit", WIT)?;
    let mut module = fs::read(file)?;
    let world = resolve.select_world(&[package], Some(select_world_name(&module)?))?;
    wit_component::embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8)?;
    let component = ComponentEncoder::default()
        .module(&module)
        .and_then(|encoder| {
            encoder.adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)
        })
        .and_then(|mut encoder| encoder.encode())
        .context("it does not implement the plugin contract; does it use the SDK?")?;
    Ok(fs::write(file, component)?)
}
