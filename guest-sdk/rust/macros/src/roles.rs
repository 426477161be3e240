//! For each role: which handlers it has, what they add to the manifest, and the impl of its trait in `eddy_sdk::glue`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, ImplItem, ItemImpl, Result, Signature, Type};

use crate::attributes::take;
use crate::handler::Handler;

const RECORD: &str = "the record";
const OF_RECORD: &[&str] = &["key", "time", "headers"];
const IN_PROCESS: &[&str] = &["key", "time", "headers", "now", "shared", "timers", "state"];

/// A function's code, to be wrapped by `plugin::definition`.
#[derive(Default)]
pub struct Role {
    pub handlers: Vec<Handler>,
    /// Statements that fill in `manifest`.
    pub describe: TokenStream,
    pub glue_trait: TokenStream,
    pub glue_items: TokenStream,
}

impl Role {
    fn takes_record(&mut self, handler: &Handler) {
        let ty = handler.decoded_type(0);
        self.describe.extend(quote!(manifest.input::<#ty>();));
        self.reads(handler);
    }

    fn reads(&mut self, handler: &Handler) {
        let extras = handler.extras();
        self.describe.extend(quote!(#(manifest.reads(glue::Extra::#extras);)*));
    }

    /// Declares the handler's outputs, and returns the expression that sends `call`'s result to `sink`.
    fn emits(&mut self, handler: &Handler, call: &TokenStream, owner: Option<&Type>) -> TokenStream {
        let returns = replace_self(&handler.returns, owner);
        self.describe.extend(quote!(manifest.returns::<#returns>();));
        let sink = quote!(sink);
        quote_spanned!(handler.returns.span()=> ::eddy_sdk::Emit::emit(#call, #sink))
    }
}

/// The generated code is outside the user's `impl`, where `Self` means something else.
fn replace_self(ty: &Type, owner: Option<&Type>) -> TokenStream {
    use proc_macro2::{Group, TokenTree};
    fn replace(tokens: TokenStream, owner: Option<&Type>) -> TokenStream {
        let each = tokens.into_iter().map(|token| match token {
            TokenTree::Ident(ident) if ident == "Self" => quote!(#owner),
            TokenTree::Group(group) => {
                TokenTree::from(Group::new(group.delimiter(), replace(group.stream(), owner))).into()
            }
            token => token.into(),
        });
        each.collect()
    }
    replace(quote!(#ty), owner)
}

/// Takes the result of a call that must give a `ty`, or a `Result` of one.
fn outcome(handler: &Handler, ty: TokenStream, call: &TokenStream) -> TokenStream {
    quote_spanned!(handler.returns.span()=> ::eddy_sdk::glue::convert::Outcome::<#ty>::outcome(#call))
}

/// A convert or a trigger.
pub fn stateless(role_name: &str, signature: &mut Signature) -> Result<Role> {
    let handler = Handler::parse(signature)?;
    handler.expect(&[RECORD], OF_RECORD)?;
    let mut role = Role::default();
    role.takes_record(&handler);
    let name = &handler.name;
    let call = handler.call(&quote!(self::#name), &[handler.read_record()]);
    if role_name == "trigger" {
        let body = outcome(&handler, quote!(bool), &call);
        role.glue_trait = quote!(glue::convert::Trigger);
        role.glue_items =
            quote!(#[inline(always)] fn record(&self, row: glue::Row<'_>) -> glue::Fallible<bool> { #body });
    } else {
        let body = role.emits(&handler, &call, None);
        role.glue_trait = quote!(glue::convert::Convert);
        role.glue_items = quote!(#[inline(always)] fn record(&self, row: glue::Row<'_>, sink: &mut glue::Sink) -> glue::Fallible { #body });
    }
    role.handlers.push(handler);
    Ok(role)
}

/// The handlers of an `impl` block. Its other methods are the user's own.
struct Methods {
    owner: Type,
    /// Each with its kind: the attribute that marks it, or else its name.
    found: Vec<(String, Handler)>,
}

impl Methods {
    fn parse(block: &mut ItemImpl, required: &[&str], optional: &[&str], markers: &[&str]) -> Result<Self> {
        let mut found = Vec::new();
        for item in &mut block.items {
            let ImplItem::Fn(method) = item else { continue };
            let name = method.sig.ident.to_string();
            let marker = markers.iter().find(|marker| take(&mut method.attrs, marker).is_some());
            if let Some(kind) = marker.or_else(|| required.iter().chain(optional).find(|known| **known == name)) {
                found.push(((*kind).to_owned(), Handler::parse(&mut method.sig)?));
            }
        }
        match required.iter().find(|name| !found.iter().any(|(kind, _)| kind == *name)) {
            Some(name) => Err(Error::new_spanned(&block.self_ty, format!("this `impl` needs a method `{name}`"))),
            None => Ok(Self { owner: (*block.self_ty).clone(), found }),
        }
    }

    /// A call of `handler`, whose `self`, if it has one, is `state`.
    fn call(&self, handler: &Handler, positional: &[TokenStream]) -> TokenStream {
        let (owner, name) = (&self.owner, &handler.name);
        handler.call(&if handler.has_receiver { quote!(state.#name) } else { quote!(<#owner>::#name) }, positional)
    }

    fn finish(self, role: Role, glue_trait: TokenStream, glue_items: TokenStream) -> Role {
        let handlers = self.found.into_iter().map(|(_, handler)| handler).collect();
        Role { handlers, glue_trait, glue_items, ..role }
    }
}

pub fn process(block: &mut ItemImpl) -> Result<Role> {
    let mut methods = Methods::parse(block, &["record"], &["control", "timer"], &["control", "broadcast", "input"])?;
    let (mut role, mut collection_names) = (Role::default(), Vec::new());
    for (_, handler) in &mut methods.found {
        role.describe.extend(handler.register_collections(&mut collection_names));
    }
    let owner = &methods.owner;
    let has_timer = methods.found.iter().any(|(kind, _)| kind == "timer");
    let (mut events, mut broadcasts) = (Vec::new(), Vec::new());
    let mut controls = 0u32;

    for (kind, handler) in &methods.found {
        if handler.uses_timers() && !has_timer {
            return Err(Error::new_spanned(&handler.name, "this sets timers, so the `impl` needs a method `timer`"));
        }
        let (pattern, argument) = match kind.as_str() {
            "record" => {
                handler.expect(&[RECORD], IN_PROCESS)?;
                role.takes_record(handler);
                (quote!(Record), handler.read_record())
            }
            "timer" => {
                handler.expect(&["a `Timer`"], IN_PROCESS)?;
                role.describe.extend(quote!(manifest.timers();));
                role.reads(handler);
                (quote!(Timer(timer)), quote!(timer))
            }
            _ => {
                let broadcast = kind == "broadcast";
                let allowed = if broadcast { &["key", "time", "headers", "shared"] } else { IN_PROCESS };
                handler.expect(&[if kind == "input" { RECORD } else { "the control" }], allowed)?;
                let (ty, name, index) = (handler.decoded_type(0), handler.name.to_string(), controls);
                controls += 1;
                role.describe.extend(match kind.as_str() {
                    "input" => quote!(manifest.add_named_input::<#ty>(#name);),
                    _ => quote!(manifest.control::<#ty>(#name, #broadcast);),
                });
                role.reads(handler);
                if broadcast {
                    if handler.has_receiver || handler.shared_type().is_none() {
                        let message = "a #[broadcast] handler takes `#[shared] shared: &mut T` in place of `self`";
                        return Err(Error::new_spanned(&handler.name, message));
                    }
                    let body = outcome(handler, quote!(()), &methods.call(handler, &[handler.read_record()]));
                    broadcasts.push(quote!(#index => #body));
                    continue;
                }
                (quote!(Control(#index)), handler.read_record())
            }
        };
        let body = role.emits(handler, &methods.call(handler, &[argument]), Some(owner));
        events.push(quote!(glue::process::Event::#pattern => #body));
    }

    role.describe.extend(quote!(manifest.state::<#owner>("state");));
    let shared = methods.found.iter().find_map(|(_, handler)| handler.shared_type());
    if let Some(shared) = shared {
        role.describe.extend(quote!(manifest.state::<#shared>("shared");));
    }
    let shared = shared.map_or_else(|| quote!(glue::process::NoShared), |shared| quote!(#shared));
    let items = quote! {
        type State = #owner;
        type Shared = #shared;

        #[inline(always)]
        fn event(
            &self,
            event: glue::process::Event,
            row: glue::Row<'_>,
            context: glue::process::Context<'_, Self>,
            sink: &mut glue::Sink,
        ) -> glue::Fallible {
            let glue::process::Context { state, shared, timers } = context;
            match event {
                #(#events,)*
                _ => glue::process::no_handler(),
            }
        }

        fn broadcast(&self, handler: u32, row: glue::Row<'_>, shared: &mut #shared) -> glue::Fallible {
            match handler {
                #(#broadcasts,)*
                _ => glue::process::no_handler(),
            }
        }
    };
    Ok(methods.finish(role, quote!(glue::process::Process), items))
}

pub fn lookup(block: &mut ItemImpl) -> Result<Role> {
    let methods = Methods::parse(block, &["request", "reply"], &["timeout", "failure"], &[])?;
    let owner = &methods.owner;
    let mut role = Role::default();
    let mut events = Vec::new();

    for (kind, handler) in &methods.found {
        let positional: &[&str] = match kind.as_str() {
            "reply" => &[RECORD, "the reply"],
            "failure" => &[RECORD, "the cause, a `&str`"],
            _ => &[RECORD],
        };
        handler.expect(positional, OF_RECORD)?;
        role.takes_record(handler);
        let (pattern, second) = match kind.as_str() {
            "request" => (quote!(Request), None),
            "timeout" => (quote!(Timeout), None),
            "failure" => (quote!(Failure(cause)), Some(quote!(cause))),
            _ => {
                let ty = handler.decoded_type(1);
                role.describe.extend(quote!(manifest.reply::<#ty>();));
                (quote!(Reply(reply)), Some(quote!(<#ty as glue::lookup::Answer>::read(reply)?)))
            }
        };
        if kind == "timeout" || kind == "failure" {
            role.describe.extend(quote!(manifest.handles(#kind);));
        }
        let arguments: Vec<_> = [handler.read_record()].into_iter().chain(second).collect();
        let body = role.emits(handler, &methods.call(handler, &arguments), Some(owner));
        events.push(quote!(glue::lookup::Event::#pattern => #body));
    }

    let items = quote! {
        type Memo = #owner;

        #[inline(always)]
        fn event(
            &self,
            event: glue::lookup::Event<'_>,
            row: glue::Row<'_>,
            state: &mut #owner,
            sink: &mut glue::Sink,
        ) -> glue::Fallible {
            match event {
                #(#events,)*
                _ => glue::process::no_handler(),
            }
        }
    };
    Ok(methods.finish(role, quote!(glue::lookup::Lookup), items))
}

pub fn aggregate(block: &mut ItemImpl) -> Result<Role> {
    let methods = Methods::parse(block, &["add", "merge", "finish"], &[], &[])?;
    let owner = &methods.owner;
    let mut role = Role::default();
    let mut items = quote!(type Accumulator = #owner;);
    role.describe.extend(quote!(manifest.state::<#owner>("state");));

    for (kind, handler) in &methods.found {
        items.extend(match kind.as_str() {
            "add" => {
                handler.expect(&[RECORD], OF_RECORD)?;
                role.takes_record(handler);
                let body = outcome(handler, quote!(()), &methods.call(handler, &[handler.read_record()]));
                quote!(#[inline(always)] fn add(&self, state: &mut #owner, row: glue::Row<'_>) -> glue::Fallible { #body })
            }
            "merge" => {
                handler.expect(&["the later accumulator"], &[])?;
                let body = outcome(handler, quote!(()), &methods.call(handler, &[quote!(later)]));
                quote!(#[inline(always)] fn merge(&self, state: &mut #owner, later: #owner) -> glue::Fallible { #body })
            }
            _ => {
                handler.expect(&[], &["key", "window"])?;
                let body = role.emits(handler, &methods.call(handler, &[]), Some(owner));
                quote! {
                    #[inline(always)]
                    fn finish(&self, mut state: #owner, row: glue::Row<'_>, sink: &mut glue::Sink) -> glue::Fallible {
                        #body
                    }
                }
            }
        });
    }
    Ok(methods.finish(role, quote!(glue::aggregate::Aggregate), items))
}
