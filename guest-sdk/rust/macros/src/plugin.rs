//! `#[plugin]`: finds the module's functions, and exports them.

use heck::ToSnakeCase;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Attribute, Error, Item, ItemMod, LitStr, Meta, Result, Type, parse_quote};

use crate::attributes::{doc, take};
use crate::data::field_schema;
use crate::handler::Config;
use crate::roles::{self, Role};

const ROLES: [&str; 5] = ["convert", "trigger", "process", "lookup", "aggregate"];

pub fn expand(mut module: ItemMod) -> TokenStream {
    let Some((_, items)) = &mut module.content else {
        return Error::new_spanned(&module, "#[plugin] needs a module with a body").into_compile_error();
    };
    let (mut names, mut definitions, mut errors) = (Vec::new(), Vec::new(), TokenStream::new());
    // An invalid item is left out, so that its unread attributes cause no further errors.
    items.retain_mut(|item| match function(item, &mut names) {
        Ok(definition) => {
            definitions.extend(definition);
            true
        }
        Err(error) => {
            errors.extend(error.into_compile_error());
            false
        }
    });
    items.push(Item::Verbatim(quote! {
        #errors

        #[allow(unused_imports)]
        use ::eddy_sdk::prelude::*;

        #[doc(hidden)]
        pub struct EddyPlugin;

        #[allow(dead_code, unused_variables, unused_mut, unreachable_patterns, clippy::all, clippy::pedantic)]
        const _: () = {
            use ::eddy_sdk::glue;

            impl glue::Plugin for EddyPlugin {
                const FUNCTIONS: &[glue::Definition] = &[#(#definitions),*];
                const CRATE_DIRECTORY: &str = ::core::env!("CARGO_MANIFEST_DIR");
            }

            #[cfg(target_family = "wasm")]
            type EddyComponent = glue::Component<EddyPlugin>;
            #[cfg(target_family = "wasm")]
            glue::bindings::export_plugin!(EddyComponent with_types_in ::eddy_sdk::glue::bindings);
        };
    }));
    module.into_token_stream()
}

/// The `Definition` of the function that `item` declares, if it declares one.
fn function(item: &mut Item, names: &mut Vec<String>) -> Result<Option<TokenStream>> {
    let attributes = match item {
        Item::Fn(function) => &mut function.attrs,
        Item::Impl(block) => &mut block.attrs,
        _ => return Ok(None),
    };
    let Some((role_name, marker)) = ROLES.iter().find_map(|name| Some((*name, take(attributes, name)?))) else {
        return Ok(None);
    };
    let doc = doc(attributes);
    let (own_name, mut role) = match (item, role_name) {
        (Item::Fn(function), "convert" | "trigger") => {
            (function.sig.ident.unraw().to_string(), roles::stateless(role_name, &mut function.sig)?)
        }
        (Item::Impl(block), "process") => (type_name(&block.self_ty)?, roles::process(block)?),
        (Item::Impl(block), "lookup") => (type_name(&block.self_ty)?, roles::lookup(block)?),
        (Item::Impl(block), "aggregate") => (type_name(&block.self_ty)?, roles::aggregate(block)?),
        (Item::Fn(_), _) => return Err(Error::new_spanned(marker, "this goes on the `impl` of a #[data] struct")),
        _ => return Err(Error::new_spanned(marker, "this goes on a function")),
    };
    let Options { name, keep_fields } = parse_options(&marker)?;
    let name = name.unwrap_or(own_name);
    role.describe.extend(keep_fields.then(|| quote!(manifest.keep_fields();)));
    if names.contains(&name) {
        return Err(Error::new_spanned(marker, format!("there is already a function named `{name}`")));
    }
    let definition = definition(&name, role_name, &doc, &role)?;
    names.push(name);
    Ok(Some(definition))
}

fn type_name(ty: &Type) -> Result<String> {
    let Type::Path(path) = ty else { return Err(Error::new_spanned(ty, "expected the name of a #[data] struct")) };
    Ok(path.path.segments.last().map(|last| last.ident.to_string().to_snake_case()).unwrap_or_default())
}

#[derive(Default)]
struct Options {
    name: Option<String>,
    keep_fields: bool,
}

fn parse_options(marker: &Attribute) -> Result<Options> {
    let mut options = Options::default();
    if !matches!(marker.meta, Meta::Path(_)) {
        marker.parse_nested_meta(|meta| {
            if meta.path.is_ident("name") {
                options.name = Some(meta.value()?.parse::<LitStr>()?.value());
            } else if meta.path.is_ident("keep_fields") {
                options.keep_fields = true;
            } else {
                return Err(meta.error("expected `name = \"...\"` or `keep_fields`"));
            }
            Ok(())
        })?;
    }
    Ok(options)
}

/// The config parameters of all the handlers, each once.
fn merged_config(role: &Role) -> Result<Vec<Config>> {
    let mut merged: Vec<Config> = Vec::new();
    let text = |tokens: &dyn ToTokens| tokens.to_token_stream().to_string();
    for config in role.handlers.iter().flat_map(|handler| handler.configs()) {
        let Some(first) = merged.iter_mut().find(|first| first.field == config.field) else {
            merged.push(config.clone());
            continue;
        };
        let defaults_differ = first.default.iter().zip(&config.default).any(|(a, b)| text(a) != text(b));
        if defaults_differ || (text(&first.ty), first.parse) != (text(&config.ty), config.parse) {
            return Err(Error::new_spanned(&config.field, "another handler declares this #[config] differently"));
        }
        first.default = first.default.take().or_else(|| config.default.clone());
    }
    Ok(merged)
}

fn definition(name: &str, role_name: &str, doc: &str, role: &Role) -> Result<TokenStream> {
    let config = merged_config(role)?;
    let string: Type = parse_quote!(::std::string::String);
    let members = config.iter().map(|Config { field, ty, .. }| quote!(#field: #ty));
    let schemas = config.iter().map(|config| {
        field_schema(&config.name, if config.parse { &string } else { &config.ty }, config.default.as_ref())
    });
    let values = config.iter().map(|Config { field, name, parse, .. }| match parse {
        false => quote!(#field: ::eddy_sdk::Data::read(&mut config)?),
        true => quote! {
            #field: <#string as ::eddy_sdk::Data>::read(&mut config)?
                .parse()
                .map_err(|error| ::std::format!("`{}`: {}", #name, glue::message(error)))?
        },
    });
    let Role { describe, glue_trait, glue_items, .. } = role;
    Ok(quote! {{
        struct EddyFunction {
            #(#members,)*
        }

        impl #glue_trait for EddyFunction {
            #glue_items
        }

        glue::Definition {
            name: #name,
            describe: || {
                let mut manifest = glue::Manifest::new(#name, #role_name, #doc, vec![#(#schemas),*]);
                #describe
                manifest
            },
            open: |mut config| #glue_trait::opened(EddyFunction { #(#values,)* }),
        }
    }})
}
