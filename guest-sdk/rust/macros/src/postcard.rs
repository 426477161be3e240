//! The `read` and `write` of a `#[data]` type: its fields in order, after a variant's index.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, Fields};

pub fn methods(data: &Data) -> TokenStream {
    let (read, write) = match data {
        Data::Struct(body) => (read(&quote!(Self), &body.fields), write_arm(&quote!(Self), None, &body.fields)),
        Data::Enum(body) => {
            let (reads, writes): (TokenStream, TokenStream) = (0u64..)
                .zip(&body.variants)
                .map(|(index, variant)| {
                    let name = &variant.ident;
                    let read = read(&quote!(Self::#name), &variant.fields);
                    (quote!(#index => #read,), write_arm(&quote!(Self::#name), Some(index), &variant.fields))
                })
                .unzip();
            let mismatch = quote!(::core::result::Result::Err(::eddy_sdk::glue::wire::mismatch()));
            (quote!(match ::eddy_sdk::glue::wire::read_number(input)? { #reads _ => return #mismatch }), writes)
        }
        Data::Union(_) => unreachable!("refused earlier"),
    };
    // Each field's code is inlined, so forcing a large type inline would only bloat its users.
    let small = matches!(data, Data::Struct(body) if body.fields.len() <= 8);
    let inline = if small { quote!(#[inline(always)]) } else { quote!(#[inline]) };
    quote! {
        #inline
        #[allow(unused_variables)]
        fn read(input: &mut &[u8]) -> ::eddy_sdk::glue::Fallible<Self> {
            ::core::result::Result::Ok(#read)
        }

        #inline
        #[allow(unused_variables)]
        fn write(&self, out: &mut ::std::vec::Vec<u8>) -> ::eddy_sdk::glue::Fallible {
            match self { #write }
            ::core::result::Result::Ok(())
        }
    }
}

fn read(path: &TokenStream, fields: &Fields) -> TokenStream {
    let members = fields.members();
    let reads = fields.iter().map(|field| {
        let ty = &field.ty;
        quote_spanned!(ty.span()=> <#ty as ::eddy_sdk::Data>::read)
    });
    quote!(#path { #(#members: #reads(input)?),* })
}

fn write_arm(path: &TokenStream, variant: Option<u64>, fields: &Fields) -> TokenStream {
    let members = fields.members();
    let bindings: Vec<_> = (0..fields.len()).map(|index| format_ident!("field_{index}")).collect();
    let variant = variant.map(|index| quote!(::eddy_sdk::glue::wire::write_number(#index, out);));
    let writes = fields.iter().map(|field| {
        let ty = &field.ty;
        quote_spanned!(ty.span()=> <#ty as ::eddy_sdk::Data>::write)
    });
    quote!(#path { #(#members: #bindings),* } => { #variant #(#writes(#bindings, out)?;)* })
}
