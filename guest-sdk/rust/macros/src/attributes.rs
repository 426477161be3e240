//! Reads and removes the attributes that only these macros understand.

use proc_macro2::TokenStream;
use quote::quote;
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, ExprLit, Lit, LitStr, Meta, Path, Result, Token};

pub fn take(attributes: &mut Vec<Attribute>, name: &str) -> Option<Attribute> {
    let index = attributes.iter().position(|attribute| attribute.path().is_ident(name))?;
    Some(attributes.remove(index))
}

/// The name in `#[rename("name")]`.
pub fn take_rename(attributes: &mut Vec<Attribute>) -> Result<Option<String>> {
    take(attributes, "rename").map(|attribute| Ok(attribute.parse_args::<LitStr>()?.value())).transpose()
}

/// The expression for `#[default]` or `#[default(value)]`.
pub fn take_default(attributes: &mut Vec<Attribute>) -> Result<Option<TokenStream>> {
    let Some(attribute) = take(attributes, "default") else { return Ok(None) };
    if let Meta::Path(_) = attribute.meta {
        return Ok(Some(quote!(::core::default::Default::default())));
    }
    Ok(Some(match attribute.parse_args()? {
        text @ Expr::Lit(ExprLit { lit: Lit::Str(_), .. }) => quote!(::core::convert::Into::into(#text)),
        value => quote!(#value),
    }))
}

/// The doc comment, without the space after each `///`.
pub fn doc(attributes: &[Attribute]) -> String {
    let lines =
        attributes.iter().filter(|attribute| attribute.path().is_ident("doc")).filter_map(|attribute| match &attribute
            .meta
            .require_name_value()
            .ok()?
            .value
        {
            Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value().trim().to_owned()),
            _ => None,
        });
    lines.collect::<Vec<_>>().join("\n")
}

/// Whether `name` is among the item's own derives.
pub fn derives(attributes: &[Attribute], name: &str) -> bool {
    attributes
        .iter()
        .filter(|attribute| attribute.path().is_ident("derive"))
        .filter_map(|attribute| attribute.parse_args_with(Punctuated::<Path, Token![,]>::parse_terminated).ok())
        .flatten()
        .any(|path| path.segments.last().is_some_and(|last| last.ident == name))
}

/// A `derive` of `Clone`, `Debug` and `PartialEq`, less those that the item already has.
pub fn common_derives(attributes: &[Attribute]) -> TokenStream {
    let missing = ["Clone", "Debug", "PartialEq"].into_iter().filter(|name| !derives(attributes, name));
    let missing = missing.map(|name| quote::format_ident!("{name}"));
    quote!(#[derive(#(#missing),*)])
}
