//! The attributes of `eddy-sdk`. Use them through that crate.

mod attributes;
mod data;
mod handler;
mod plugin;
mod ports;
mod postcard;
mod roles;

use proc_macro::TokenStream;
use quote::ToTokens;
use syn::parse::Nothing;
use syn::parse_macro_input;

/// Makes a module the crate's plugin, and brings `eddy_sdk::prelude` into it.
///
/// Its functions marked `#[convert]` or `#[trigger]`, and its `impl` blocks marked `#[process]`, `#[lookup]` or
/// `#[aggregate]`, are exported under their names in snake case, or under `name = "..."`. With `keep_fields`, as in
/// `#[convert(keep_fields)]`, the host merges each output into its input record.
#[proc_macro_attribute]
pub fn plugin(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as Nothing);
    plugin::expand(parse_macro_input!(item)).into()
}

/// Gives a struct or an enum a schema, with `Serialize`, `Deserialize`, `Clone`, `Debug`, `PartialEq` and, where
/// it can be had, `Default`.
///
/// | Attribute | On | Does |
/// |---|---|---|
/// | `#[data(rename_all = "camelCase")]` | the type | Renames its fields, or its variants |
/// | `#[data(key)]` | a struct | Lets it be the key of a `MapState` or a `SetState`, ordered by its fields |
/// | `#[rename("type")]` | a field or a variant | Gives its name outside the plugin |
/// | `#[default]`, `#[default(1.0)]` | a field | Stands in when the field is missing, and in `Default` |
/// | `#[default]` | a variant | Makes it the `Default` |
#[proc_macro_attribute]
pub fn data(arguments: TokenStream, item: TokenStream) -> TokenStream {
    or_error(data::expand(arguments.into(), parse_macro_input!(item)))
}

/// Makes each variant of an enum an output port, named in snake case or by `#[rename("...")]`.
/// The variant marked `#[main]` is the node's own output.
#[proc_macro_attribute]
pub fn ports(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as Nothing);
    or_error(ports::expand(parse_macro_input!(item)))
}

fn or_error(result: syn::Result<impl ToTokens>) -> TokenStream {
    result.map_or_else(syn::Error::into_compile_error, ToTokens::into_token_stream).into()
}
