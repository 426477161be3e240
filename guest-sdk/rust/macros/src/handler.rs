//! One function or method that the user wrote: what its parameters are, and how to call it.
//!
//! The calls that this generates expect `self` (the config), `row`, and whatever the role passes in.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, FnArg, Ident, Meta, Pat, PatType, Result, ReturnType, Signature, Type, parse_quote};

use crate::attributes::{take, take_default, take_rename};

/// The attributes that read an extra column, with their variants of `Extra`.
const EXTRAS: [(&str, &str); 5] =
    [("key", "Key"), ("time", "Time"), ("headers", "Headers"), ("now", "Now"), ("window", "Window")];

pub struct Handler {
    pub name: Ident,
    pub returns: Type,
    pub has_receiver: bool,
    parameters: Vec<Parameter>,
}

struct Parameter {
    ty: Type,
    source: Source,
}

enum Source {
    /// Has no attribute. Its meaning comes from its place.
    Positional,
    Config(Box<Config>),
    Extra {
        attribute: &'static str,
        variant: Ident,
    },
    Shared,
    Timers,
    /// A map, set or list, and its index in the manifest's `collections`.
    Collection {
        name: String,
        index: u32,
    },
}

#[derive(Clone)]
pub struct Config {
    pub field: Ident,
    pub name: String,
    /// The type in which it is kept.
    pub ty: Type,
    pub default: Option<TokenStream>,
    /// Whether it arrives as a string, for `FromStr`.
    pub parse: bool,
}

impl Source {
    fn attribute(&self) -> Option<&'static str> {
        match self {
            Self::Positional | Self::Config(_) => None,
            Self::Extra { attribute, .. } => Some(attribute),
            Self::Shared => Some("shared"),
            Self::Timers => Some("timers"),
            Self::Collection { .. } => Some("state"),
        }
    }
}

impl Handler {
    /// Also removes the parameters' attributes from `signature`.
    pub fn parse(signature: &mut Signature) -> Result<Self> {
        let mut parameters = Vec::new();
        for argument in &mut signature.inputs {
            if let FnArg::Typed(argument) = argument {
                parameters.push(Parameter { source: source(argument)?, ty: (*argument.ty).clone() });
            }
        }
        if signature.asyncness.is_some() {
            return Err(Error::new_spanned(signature.asyncness, "the host does the IO: write a #[lookup]"));
        }
        if !signature.generics.params.is_empty() {
            return Err(Error::new_spanned(&signature.generics, "a plugin function cannot be generic"));
        }
        let returns = match &signature.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, ty) => (**ty).clone(),
        };
        Ok(Self { name: signature.ident.clone(), returns, has_receiver: signature.receiver().is_some(), parameters })
    }

    /// Checks that there is one plain parameter for each of `positional`, and no attribute beyond `allowed`.
    pub fn expect(&self, positional: &[&str], allowed: &[&str]) -> Result<()> {
        if self.positional().count() != positional.len() {
            let wanted = if positional.is_empty() { "nothing".to_owned() } else { positional.join(" and ") };
            let message = format!("`{}` takes {wanted}, apart from parameters marked like #[config]", self.name);
            return Err(Error::new_spanned(&self.name, message));
        }
        for parameter in &self.parameters {
            if let Some(attribute) = parameter.source.attribute().filter(|attribute| !allowed.contains(attribute)) {
                return Err(Error::new_spanned(&parameter.ty, format!("`{}` cannot take #[{attribute}]", self.name)));
            }
        }
        Ok(())
    }

    fn positional(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|parameter| matches!(parameter.source, Source::Positional))
    }

    /// The type to decode for the plain parameter at `index`.
    pub fn decoded_type(&self, index: usize) -> &Type {
        let ty = &self.positional().nth(index).expect("checked by `expect`").ty;
        lent(ty).unwrap_or(ty)
    }

    pub fn configs(&self) -> impl Iterator<Item = &Config> {
        self.parameters.iter().filter_map(|parameter| match &parameter.source {
            Source::Config(config) => Some(&**config),
            _ => None,
        })
    }

    /// The variants of `Extra` that it reads.
    pub fn extras(&self) -> impl Iterator<Item = &Ident> {
        self.parameters.iter().filter_map(|parameter| match &parameter.source {
            Source::Extra { variant, .. } => Some(variant),
            _ => None,
        })
    }

    pub fn shared_type(&self) -> Option<&Type> {
        let shared = self.parameters.iter().find(|parameter| matches!(parameter.source, Source::Shared))?;
        Some(referent(&shared.ty).unwrap_or(&shared.ty))
    }

    /// Gives each `#[state]` parameter the index of its name in `names`, which gains those that it lacks. Returns the
    /// statements that declare them in `manifest`.
    pub fn register_collections(&mut self, names: &mut Vec<String>) -> TokenStream {
        let mut declarations = TokenStream::new();
        for Parameter { ty, source } in &mut self.parameters {
            let Source::Collection { name, index } = source else { continue };
            *index = names.iter().position(|known| known == name).unwrap_or_else(|| {
                names.push(name.clone());
                names.len() - 1
            }) as u32;
            let ty = referent(ty);
            declarations.extend(quote!(manifest.add_collection::<#ty>(#name);));
        }
        declarations
    }

    pub fn uses_timers(&self) -> bool {
        self.parameters.iter().any(|parameter| matches!(parameter.source, Source::Timers))
    }

    /// The expression that decodes the row as the first plain parameter.
    pub fn read_record(&self) -> TokenStream {
        let ty = self.decoded_type(0);
        let row = quote!(row);
        quote_spanned!(ty.span()=> <#ty as ::eddy_sdk::Input>::read(#row)?)
    }

    /// A call of `callee`, with these expressions for the plain parameters.
    pub fn call(&self, callee: &TokenStream, positional: &[TokenStream]) -> TokenStream {
        let mut positional = positional.iter();
        let arguments = self.parameters.iter().map(|Parameter { ty, source }| {
            let borrow = lent(ty).map(|_| quote!(&));
            match source {
                Source::Positional => {
                    let value = positional.next();
                    quote!(#borrow #value)
                }
                Source::Config(config) => {
                    let field = &config.field;
                    match referent(ty) {
                        Some(_) => quote!(&self.#field),
                        None => quote!(::core::clone::Clone::clone(&self.#field)),
                    }
                }
                Source::Extra { variant, .. } => {
                    let ty = lent(ty).unwrap_or(ty);
                    let extra = quote!(::eddy_sdk::glue::Extra::#variant);
                    quote!(#borrow <#ty as ::eddy_sdk::glue::FromRow<{ #extra as usize }>>::from_cell(row.extra(#extra))?)
                }
                Source::Shared => quote!(shared),
                Source::Timers => quote!(timers),
                Source::Collection { index, .. } => {
                    let ty = referent(ty);
                    quote!(&mut <#ty as ::eddy_sdk::glue::Collection>::open(row, #index))
                }
            }
        });
        quote!(#callee(#(#arguments),*))
    }
}

fn source(argument: &mut PatType) -> Result<Source> {
    if let Some(attribute) = take(&mut argument.attrs, "config") {
        return config(argument, &attribute.meta).map(|config| Source::Config(Box::new(config)));
    }
    if take(&mut argument.attrs, "state").is_some() {
        let (Pat::Ident(pattern), Type::Reference(_)) = (&*argument.pat, &*argument.ty) else {
            return Err(Error::new_spanned(argument, "a #[state] parameter needs a plain name and a reference type"));
        };
        let name = take_rename(&mut argument.attrs)?.unwrap_or_else(|| pattern.ident.unraw().to_string());
        return Ok(Source::Collection { name, index: 0 });
    }
    for (attribute, variant) in EXTRAS {
        if take(&mut argument.attrs, attribute).is_some() {
            return Ok(Source::Extra { attribute, variant: format_ident!("{variant}") });
        }
    }
    Ok(if take(&mut argument.attrs, "shared").is_some() {
        Source::Shared
    } else if take(&mut argument.attrs, "timers").is_some() {
        Source::Timers
    } else {
        Source::Positional
    })
}

fn config(argument: &mut PatType, meta: &Meta) -> Result<Config> {
    let (default, rename) = (take_default(&mut argument.attrs)?, take_rename(&mut argument.attrs)?);
    let parse = match meta {
        Meta::Path(_) => false,
        Meta::List(list) if list.tokens.to_string() == "parse" => true,
        _ => return Err(Error::new_spanned(meta, "expected #[config] or #[config(parse)]")),
    };
    let Pat::Ident(pattern) = &*argument.pat else {
        return Err(Error::new_spanned(&argument.pat, "a #[config] parameter needs a plain name"));
    };
    let ty = match referent(&argument.ty) {
        Some(ty) if is_str(ty) => parse_quote!(::std::string::String),
        Some(Type::Slice(slice)) => {
            let item = &slice.elem;
            parse_quote!(::std::vec::Vec<#item>)
        }
        Some(ty) => ty.clone(),
        None => (*argument.ty).clone(),
    };
    let field = pattern.ident.clone();
    Ok(Config { name: rename.unwrap_or_else(|| field.unraw().to_string()), field, ty, default, parse })
}

fn is_str(ty: &Type) -> bool {
    matches!(ty, Type::Path(path) if path.path.is_ident("str"))
}

fn referent(ty: &Type) -> Option<&Type> {
    match ty {
        Type::Reference(reference) => Some(&reference.elem),
        _ => None,
    }
}

/// For `&T`, the `T` to decode and lend. `&str` and `&[u8]` borrow straight from the batch.
fn lent(ty: &Type) -> Option<&Type> {
    referent(ty).filter(|inner| !is_str(inner) && !matches!(inner, Type::Slice(_)))
}
