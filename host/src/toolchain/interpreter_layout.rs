//! Rewrites the component that componentize-py or ComponentizeJS builds, so that Eddy can take snapshots of it.
//!
//! The memory and its data move from the first core module to a memory image, which becomes core module 0 and core
//! instance 0. The component also gains the export `read-memory`.

use std::convert::Infallible;

use anyhow::{Context, Result, ensure};
use wasm_encoder::reencode::{Reencode, ReencodeComponent, RoundtripReencoder};
use wasm_encoder::{
    Alias, CanonicalFunctionSection, CanonicalOption, CodeSection, Component, ComponentAliasSection,
    ComponentExportKind, ComponentExportSection, ComponentSectionId, ComponentTypeSection, ComponentValType,
    CoreTypeSection, EntityType, ExportKind, ExportSection, Function, FunctionSection, ImportSection, InstanceSection,
    MemArg, MemoryType, Module, ModuleArg, ModuleSection, ModuleType, PrimitiveValType, RawSection, SectionId,
    TypeSection, ValType,
};
use wasmparser::{BinaryReader, Export, Instance, SectionLimited, Validator};

use crate::functions::wasm::memory_image::{self, MEMORY_EXPORT_NAME, MEMORY_TYPE, PAGE_SIZE_LOG2};
use crate::functions::wasm::sections::{CUSTOM_SECTION_ID, read_sections};
use crate::functions::wasm::snapshot::READ_MEMORY_FUNCTION_NAME;

const IMAGE_MODULE_NAME: &str = "eddy:memory-image";
const IMAGE_INSTANCE_INDEX: u32 = 0;
const LIBC_MODULE_NAME: &str = "libc";
/// Makes wasi-libc close its file descriptors, whose handles would be invalid in another instance.
const LIBC_RESET_NAME: &str = "__wasilibc_reset_preopens";

/// Reserves index 0 of the core modules and of the core instances for the image.
struct IndexShift;

impl Reencode for IndexShift {
    type Error = Infallible;
}

impl ReencodeComponent for IndexShift {
    fn module_index(&mut self, index: u32) -> u32 {
        index + 1
    }

    fn instance_index(&mut self, index: u32) -> u32 {
        index + 1
    }
}

pub fn extract_memory_image(original: &[u8]) -> Result<Vec<u8>> {
    let sections: Vec<_> = read_sections(original).collect::<Result<_, _>>()?;
    let is_module = |section: &&RawSection| section.id == ComponentSectionId::CoreModule as u8;
    let modules: Vec<_> = sections.iter().filter(is_module).map(|section| section.data).collect();
    let main_module = *modules.first().context("the component has no core module")?;
    let find_main_section =
        |id| find_section(main_module, id)?.with_context(|| format!("the first core module has no {id:?} section"));
    let memories = find_main_section(SectionId::Memory)?;
    let memory_type = read_items(&memories)?.into_iter().next().context("the first core module has no memory")??;
    let memory_type = RoundtripReencoder.memory_type(memory_type)?;
    let mut component = memory_image::start_component(&memories, &find_main_section(SectionId::Data)?);
    let mut types = CoreTypeSection::new();
    types.ty().module(ModuleType::new().export(MEMORY_EXPORT_NAME, memory_type.into()));
    let mut instances = InstanceSection::new();
    instances.instantiate(0, std::iter::empty::<(&str, ModuleArg)>());
    component.section(&types).section(&instances);

    let (mut instance_count, mut libc_instance_index) = (instances.len(), None);
    for section in &sections {
        if std::ptr::eq(section.data, main_module) {
            component.section(&ModuleSection(&import_memory(main_module, memory_type)?));
        } else if section.id == ComponentSectionId::CoreInstance as u8 {
            let mut instances = InstanceSection::new();
            for instance in read_items(section)? {
                let instance = instance?;
                if let Instance::Instantiate { module_index, .. } = instance
                    && let Some(module) = modules.get(module_index as usize)
                    && has_export(module, LIBC_RESET_NAME)?
                {
                    libc_instance_index = Some(instance_count + instances.len());
                }
                shift_instance(&mut instances, instance)?;
            }
            instance_count += instances.len();
            component.section(&instances);
        } else if section.id == ComponentSectionId::Alias as u8 {
            let mut aliases = ComponentAliasSection::new();
            IndexShift.parse_component_alias_section(&mut aliases, read_items(section)?)?;
            component.section(&aliases);
        } else if section.id != CUSTOM_SECTION_ID {
            component.section(section);
        }
    }
    export_memory_reader(&mut component, libc_instance_index)?;
    Ok(component.finish())
}

fn find_section(module: &[u8], id: SectionId) -> Result<Option<RawSection<'_>>> {
    let sections: Vec<_> = read_sections(module).collect::<Result<_, _>>()?;
    Ok(sections.into_iter().find(|section| section.id == id as u8))
}

fn read_items<'a, T>(section: &RawSection<'a>) -> wasmparser::Result<SectionLimited<'a, T>> {
    SectionLimited::new(BinaryReader::new(section.data, 0))
}

fn has_export(module: &[u8], name: &str) -> Result<bool> {
    let Some(exports) = find_section(module, SectionId::Export)? else { return Ok(false) };
    Ok(read_items::<Export>(&exports)?.into_iter().flatten().any(|export| export.name == name))
}

fn shift_instance(instances: &mut InstanceSection, instance: Instance) -> Result<()> {
    let Instance::Instantiate { module_index: 0, args } = instance else {
        return Ok(IndexShift.parse_instance(instances, instance)?);
    };
    let mut arguments = vec![(IMAGE_MODULE_NAME, ModuleArg::Instance(IMAGE_INSTANCE_INDEX))];
    arguments.extend(args.iter().map(|arg| (arg.name, ModuleArg::Instance(IndexShift.instance_index(arg.index)))));
    instances.instantiate(IndexShift.module_index(0), arguments);
    Ok(())
}

/// Replaces the memory that `module` defines with an import, and removes its data.
fn import_memory(module: &[u8], memory_type: MemoryType) -> Result<Module> {
    ensure!(find_section(module, SectionId::Import)?.is_some(), "the first core module has no Import section");
    let removed_ids = [SectionId::Memory, SectionId::DataCount, SectionId::Data].map(u8::from);
    let mut rewritten = Module::new();
    for section in read_sections(module) {
        let section = section?;
        if section.id == SectionId::Import as u8 {
            let mut imports = ImportSection::new();
            RoundtripReencoder.parse_import_section(&mut imports, read_items(&section)?)?;
            rewritten.section(imports.import(IMAGE_MODULE_NAME, MEMORY_EXPORT_NAME, memory_type));
        } else if !removed_ids.contains(&section.id) {
            rewritten.section(&section);
        }
    }
    Ok(rewritten)
}

fn export_memory_reader(component: &mut Component, libc_instance_index: Option<u32>) -> Result<()> {
    // Each new item's index is the count of the existing items of its kind.
    let validated = Validator::new().validate_all(component.as_slice())?;
    let existing = validated.as_ref();
    let mut arguments = vec![(IMAGE_MODULE_NAME, ModuleArg::Instance(IMAGE_INSTANCE_INDEX))];
    arguments.extend(libc_instance_index.map(|index| (LIBC_MODULE_NAME, ModuleArg::Instance(index))));
    component.section(&ModuleSection(&encode_memory_reader(libc_instance_index.is_some())));
    component.section(InstanceSection::new().instantiate(existing.module_count(), arguments));

    let mut aliases = ComponentAliasSection::new();
    for (instance, kind, name) in [
        (IMAGE_INSTANCE_INDEX, ExportKind::Memory, MEMORY_EXPORT_NAME),
        (existing.core_instance_count(), ExportKind::Func, READ_MEMORY_FUNCTION_NAME),
    ] {
        aliases.alias(Alias::CoreInstanceExport { instance, kind, name });
    }
    let (mut types, list_type_index) = (ComponentTypeSection::new(), existing.component_type_count());
    types.defined_type().list(PrimitiveValType::U8);
    types.function().params::<_, ComponentValType>([]).result(Some(ComponentValType::Type(list_type_index)));
    let (mut functions, mut exports) = (CanonicalFunctionSection::new(), ComponentExportSection::new());
    functions.lift(existing.function_count(), list_type_index + 1, [CanonicalOption::Memory(existing.memory_count())]);
    exports.export(READ_MEMORY_FUNCTION_NAME, ComponentExportKind::Func, existing.component_function_count(), None);
    component.section(&aliases).section(&types).section(&functions).section(&exports);
    Ok(())
}

/// Its function returns the address of a list's pointer and length, which it stores in a new page after that list.
fn encode_memory_reader(resets_libc: bool) -> Module {
    let (mut types, mut imports, mut body) =
        (TypeSection::new(), ImportSection::new(), Function::new([(1, ValType::I32)]));
    types.ty().function([], [ValType::I32]);
    types.ty().function([], []);
    imports.import(IMAGE_MODULE_NAME, MEMORY_EXPORT_NAME, MEMORY_TYPE);
    if resets_libc {
        imports.import(LIBC_MODULE_NAME, LIBC_RESET_NAME, EntityType::Function(1));
        body.instructions().call(0);
    }
    // The new page is zeroed, so the pointer is already 0.
    let length_field = MemArg { offset: 4, align: 2, memory_index: 0 };
    body.instructions().i32_const(1).memory_grow(0).i32_const(PAGE_SIZE_LOG2.into()).i32_shl().local_tee(0);
    body.instructions().local_get(0).i32_store(length_field).local_get(0).end();

    let mut module = Module::new();
    module.section(&types).section(&imports).section(FunctionSection::new().function(0));
    module.section(ExportSection::new().export(READ_MEMORY_FUNCTION_NAME, ExportKind::Func, resets_libc.into()));
    module.section(CodeSection::new().function(&body));
    module
}
