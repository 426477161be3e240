//! `#[ports]`: an enum whose variants are output ports.

use heck::ToSnakeCase;
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, Fields, ItemEnum, Result};

use crate::attributes::{common_derives, take, take_rename};

const MAX_PORTS: usize = 255;

pub fn expand(mut item: ItemEnum) -> Result<TokenStream> {
    if !item.generics.params.is_empty() || item.variants.len() > MAX_PORTS {
        return Err(Error::new_spanned(&item.ident, "a #[ports] enum has no generics, and up to 255 variants"));
    }
    let mut ports = Vec::new();
    for variant in &mut item.variants {
        let name = match take(&mut variant.attrs, "main") {
            Some(_) => {
                // A handler that returns the plain type writes to this port without naming it.
                variant.attrs.push(syn::parse_quote!(#[allow(dead_code)]));
                String::new()
            }
            None => take_rename(&mut variant.attrs)?.unwrap_or_else(|| variant.ident.to_string().to_snake_case()),
        };
        if name == "errors" || name == "late" {
            return Err(Error::new_spanned(&variant.ident, format!("the host has its own port named `{name}`")));
        }
        if ports.iter().any(|(other, _, _)| *other == name) {
            return Err(Error::new_spanned(&variant.ident, "another variant is already this port"));
        }
        match &variant.fields {
            Fields::Unnamed(fields) if fields.unnamed.len() == 1 => {
                ports.push((name, variant.ident.clone(), fields.unnamed[0].ty.clone()));
            }
            _ => return Err(Error::new_spanned(variant, "a port holds its record, as in `Hot(Reading)`")),
        }
    }
    // The main port goes first, where a handler that returns its plain type also writes.
    ports.sort_by_key(|(name, _, _)| !name.is_empty());

    let described = ports.iter().map(|(name, _, ty)| quote!(.port::<#ty>(#name)));
    let arms = ports.iter().zip(0..=u8::MAX).map(|((_, variant, _), index)| match index {
        0 => quote!(Self::#variant(output) => ::eddy_sdk::Emit::emit(output, sink)),
        _ => quote!(Self::#variant(output) => sink.with(::eddy_sdk::glue::Extra::Port, &[&[#index]], output)),
    });
    let name = &item.ident;
    let derives = common_derives(&item.attrs);
    Ok(quote! {
        #derives
        #item

        impl ::eddy_sdk::Emit for #name {
            fn outputs() -> ::eddy_sdk::glue::Outputs {
                ::eddy_sdk::glue::Outputs::default() #(#described)*
            }

            #[inline(always)]
            fn emit(self, sink: &mut ::eddy_sdk::glue::Sink) -> ::eddy_sdk::glue::Fallible {
                match self {
                    #(#arms,)*
                }
            }
        }
    })
}
