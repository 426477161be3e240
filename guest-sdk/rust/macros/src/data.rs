//! `#[data]`: the schema, the postcard and the serde derives, from one reading of the type, so that they cannot disagree.

use heck::{ToKebabCase, ToLowerCamelCase, ToShoutySnakeCase, ToSnakeCase, ToUpperCamelCase};
use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Attribute, DataEnum, DeriveInput, Error, Fields, FieldsNamed, Ident, LitStr, Result, parse_quote};

use crate::attributes::{common_derives, derives, take_default, take_rename};

type Case = fn(&str) -> String;

const CASES: [(&str, Case); 7] = [
    ("lowercase", str::to_lowercase),
    ("UPPERCASE", str::to_uppercase),
    ("camelCase", ToLowerCamelCase::to_lower_camel_case),
    ("PascalCase", ToUpperCamelCase::to_upper_camel_case),
    ("snake_case", ToSnakeCase::to_snake_case),
    ("SCREAMING_SNAKE_CASE", ToShoutySnakeCase::to_shouty_snake_case),
    ("kebab-case", ToKebabCase::to_kebab_case),
];

pub fn expand(arguments: TokenStream, mut item: DeriveInput) -> Result<TokenStream> {
    if !item.generics.params.is_empty() {
        return Err(Error::new_spanned(&item.generics, "a #[data] type cannot be generic; `Json<T>` can"));
    }
    reject_serde(&item.attrs)?;
    let Options { case, is_key } = parse_options(arguments)?;
    let name = item.ident.clone();
    let mut expansion = Expansion { owner: name.clone(), default_functions: Vec::new() };
    let mut default = TokenStream::new();
    let mut derive_default = TokenStream::new();

    let schema = match &mut item.data {
        syn::Data::Struct(body) => {
            let Shape { schema, defaults } = expansion.shape(&name, &mut body.fields, case)?;
            if !derives(&item.attrs, "Default") {
                default = default_impl(&name, &body.fields, defaults);
            } else if defaults.iter().any(Option::is_some) {
                return Err(Error::new_spanned(&name, "remove `derive(Default)`: #[data] makes it from the fields"));
            }
            let label = name.to_string();
            schema.unwrap_or_else(|| quote!(::eddy_sdk::glue::schema::structure(#label, vec![])))
        }
        syn::Data::Enum(body) => {
            let mut attributes = body.variants.iter().flat_map(|variant| &variant.attrs);
            if attributes.any(|attribute| attribute.path().is_ident("default")) && !derives(&item.attrs, "Default") {
                derive_default = quote!(#[derive(Default)]);
            }
            expansion.enumeration(body, case)?
        }
        syn::Data::Union(_) => return Err(Error::new_spanned(&name, "#[data] takes a struct or an enum")),
    };

    let postcard = crate::postcard::methods(&item.data);
    let key_traits = is_key.then(|| implement_key_traits(&item)).transpose()?;
    let common_derives = common_derives(&item.attrs);
    let default_functions = expansion.default_functions;
    Ok(quote! {
        #common_derives
        #derive_default
        #[derive(::eddy_sdk::serde::Serialize, ::eddy_sdk::serde::Deserialize)]
        #[serde(crate = "::eddy_sdk::serde")]
        #item

        impl #name {
            #(#default_functions)*
        }

        #default

        impl ::eddy_sdk::Data for #name {
            fn schema() -> ::eddy_sdk::glue::schema::Schema {
                ::eddy_sdk::glue::schema::finite::<Self>(|| #schema)
            }

            #postcard
        }

        ::eddy_sdk::typed_value!(for #name);

        #key_traits
    })
}

fn implement_key_traits(item: &DeriveInput) -> Result<TokenStream> {
    let name = &item.ident;
    let syn::Data::Struct(syn::DataStruct { fields: fields @ Fields::Named(_), .. }) = &item.data else {
        return Err(Error::new_spanned(name, "#[data(key)] takes a struct with named fields"));
    };
    let members: Vec<_> = fields.members().collect();
    let types = fields.iter().map(|field| &field.ty);
    Ok(quote! {
        impl ::eddy_sdk::EncodeKey for #name {
            #[inline]
            fn encode_key(&self, _: bool, output: &mut ::std::vec::Vec<u8>) {
                #(::eddy_sdk::EncodeKey::encode_key(&self.#members, true, output);)*
            }
        }

        impl ::eddy_sdk::StateKey for #name {
            fn create_key_schema() -> ::eddy_sdk::glue::schema::Schema {
                <Self as ::eddy_sdk::Data>::schema()
            }

            #[inline]
            fn decode_key(_: bool, input: &mut &[u8]) -> ::eddy_sdk::glue::Fallible<Self> {
                ::core::result::Result::Ok(Self {
                    #(#members: <#types as ::eddy_sdk::StateKey>::decode_key(true, input)?,)*
                })
            }
        }
    })
}

struct Options {
    case: Case,
    is_key: bool,
}

fn parse_options(arguments: TokenStream) -> Result<Options> {
    let (mut case, mut is_key): (Case, _) = (str::to_owned, false);
    let parser = syn::meta::parser(|meta| {
        if meta.path.is_ident("key") {
            is_key = true;
            return Ok(());
        }
        if !meta.path.is_ident("rename_all") {
            return Err(meta.error("expected `rename_all` or `key`; for serde's other options, use `Json<T>`"));
        }
        let wanted: LitStr = meta.value()?.parse()?;
        let unknown = || Error::new_spanned(&wanted, format!("expected one of {:?}", CASES.map(|(name, _)| name)));
        case = CASES.iter().find(|(name, _)| *name == wanted.value()).ok_or_else(unknown)?.1;
        Ok(())
    });
    parser.parse2(arguments)?;
    Ok(Options { case, is_key })
}

fn reject_serde(attributes: &[Attribute]) -> Result<()> {
    match attributes.iter().find(|attribute| attribute.path().is_ident("serde")) {
        Some(attribute) => Err(Error::new_spanned(
            attribute,
            "a #[data] type takes only #[rename(\"...\")] and #[default(...)]; \
             for other serde attributes, derive serde's traits yourself and use `Json<T>`",
        )),
        None => Ok(()),
    }
}

/// Gives a field or a variant its outside name, and returns it.
fn rename(ident: &Ident, attributes: &mut Vec<Attribute>, case: Case, taken: &mut Vec<String>) -> Result<String> {
    reject_serde(attributes)?;
    let name = take_rename(attributes)?.unwrap_or_else(|| case(&ident.unraw().to_string()));
    if taken.contains(&name) {
        return Err(Error::new_spanned(ident, format!("the name `{name}` is used twice")));
    }
    taken.push(name.clone());
    attributes.push(parse_quote!(#[serde(rename = #name)]));
    Ok(name)
}

/// `Default` exists only if each field has one. The `for<'a>` makes a bound that fails disable the impl.
fn default_impl(name: &Ident, fields: &Fields, defaults: Vec<Option<TokenStream>>) -> TokenStream {
    let types = fields.iter().zip(&defaults).filter(|(_, default)| default.is_none()).map(|(field, _)| &field.ty);
    let bounds = quote!(#(for<'a> #types: ::core::default::Default,)*);
    let members = fields.members();
    let values = defaults.into_iter().map(|value| value.unwrap_or_else(|| quote!(::core::default::Default::default())));
    quote! {
        #[automatically_derived]
        impl ::core::default::Default for #name where #bounds {
            fn default() -> Self {
                Self { #(#members: #values),* }
            }
        }
    }
}

struct Expansion {
    owner: Ident,
    /// Serde takes a default only as the path of a function.
    default_functions: Vec<TokenStream>,
}

struct Shape {
    /// None if there are no fields.
    schema: Option<TokenStream>,
    defaults: Vec<Option<TokenStream>>,
}

impl Expansion {
    fn shape(&mut self, name: &Ident, fields: &mut Fields, case: Case) -> Result<Shape> {
        match fields {
            Fields::Named(fields) => self.structure(name, fields, case),
            Fields::Unit => Ok(Shape { schema: None, defaults: Vec::new() }),
            Fields::Unnamed(fields) if fields.unnamed.len() == 1 => {
                let field = &fields.unnamed[0];
                reject_serde(&field.attrs)?;
                let inner = &field.ty;
                let schema = quote_spanned!(inner.span()=> <#inner as ::eddy_sdk::Data>::schema());
                Ok(Shape { schema: Some(schema), defaults: vec![None] })
            }
            Fields::Unnamed(_) => Err(Error::new_spanned(fields, "name these fields, or use `Json<T>`")),
        }
    }

    fn structure(&mut self, name: &Ident, fields: &mut FieldsNamed, case: Case) -> Result<Shape> {
        let (mut schemas, mut defaults, mut taken) = (Vec::new(), Vec::new(), Vec::new());
        for field in &mut fields.named {
            let name = rename(field.ident.as_ref().expect("named"), &mut field.attrs, case, &mut taken)?;
            let ty = &field.ty;
            let default = take_default(&mut field.attrs)?.map(|value| {
                let function = format_ident!("__default_{}", self.default_functions.len());
                let path = format!("{}::{function}", self.owner);
                field.attrs.push(parse_quote!(#[serde(default = #path)]));
                self.default_functions.push(quote!(fn #function() -> #ty { #value }));
                quote!(Self::#function())
            });
            schemas.push(field_schema(&name, ty, default.as_ref()));
            defaults.push(default);
        }
        let name = name.to_string();
        Ok(Shape { schema: Some(quote!(::eddy_sdk::glue::schema::structure(#name, vec![#(#schemas),*]))), defaults })
    }

    fn enumeration(&mut self, body: &mut DataEnum, case: Case) -> Result<TokenStream> {
        let (mut variants, mut taken) = (Vec::new(), Vec::new());
        for variant in &mut body.variants {
            let name = rename(&variant.ident, &mut variant.attrs, case, &mut taken)?;
            let payload = optional(self.shape(&variant.ident, &mut variant.fields, str::to_owned)?.schema.as_ref());
            variants.push(quote!(::eddy_sdk::glue::schema::variant(#name, #payload)));
        }
        let name = self.owner.to_string();
        Ok(quote!(::eddy_sdk::glue::schema::enumeration(#name, vec![#(#variants),*])))
    }
}

pub fn field_schema(name: &str, ty: &syn::Type, default: Option<&TokenStream>) -> TokenStream {
    let default = optional(default);
    quote_spanned!(ty.span()=> ::eddy_sdk::glue::schema::field::<#ty>(#name, #default))
}

fn optional(value: Option<&TokenStream>) -> TokenStream {
    value.map_or_else(|| quote!(::core::option::Option::None), |value| quote!(::core::option::Option::Some(#value)))
}
