//! Attributes that turn plain functions into tools, resources and prompts. Use them through `mcp-ferrule`.
//!
//! Each one replaces `fn name(…)` with `fn name() -> ToolDef` (or `ResourceDef`, `PromptDef`), whose body
//! only calls the library's public builder.

mod options;
mod signature;

use mcp_ferrule_wire::UriTemplate;
use proc_macro::TokenStream;
use quote::quote;
use syn::{Error, ItemFn, LitStr, Result};

use crate::{options::Options, signature::Handler};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Tool,
    Resource,
    Prompt,
}

/// Makes a function a tool. Its parameters give the input schema and its doc comments the descriptions.
///
/// | Option | Meaning |
/// |---|---|
/// | `read_only`, `destructive`, `additive` | It changes nothing; may delete or overwrite; only adds |
/// | `idempotent`, `closed_world` | Repeating it changes nothing more; it cannot reach the outside world |
/// | `task`, `task_required` | It runs as a task where the client supports that; always |
/// | `timeout_secs = N` | Its deadline |
/// | `name = "…"`, `title = "…"`, `description = "…"` | Instead of the function's name and doc comment |
///
/// A parameter takes `#[arg(default)]`, `#[arg(default = VALUE)]`, `#[arg(min = N, max = N)]` and
/// `#[arg(header = "Name")]`, and any `#[serde(…)]` or `#[schemars(…)]` field attribute. Parameters of type
/// `Context` and `State<T>` are supplied by the server.
#[proc_macro_attribute]
pub fn tool(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(Kind::Tool, options, item)
}

/// Makes a function a resource: `#[resource("notes://{id}")]`. Each variable of the URI is a parameter.
///
/// Options: `mime_type = "…"`, `complete = function`, `name`, `title`, `description`.
#[proc_macro_attribute]
pub fn resource(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(Kind::Resource, options, item)
}

/// Makes a function a prompt, whose arguments are its parameters.
///
/// Options: `complete = function`, `name`, `title`, `description`.
#[proc_macro_attribute]
pub fn prompt(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(Kind::Prompt, options, item)
}

fn expand(kind: Kind, options: TokenStream, item: TokenStream) -> TokenStream {
    let not_a_function = |error: Error| Error::new(error.span(), "put this attribute on a function");
    let expanded = syn::parse(item).map_err(not_a_function).and_then(|item| definition(kind, options.into(), item));
    expanded.unwrap_or_else(Error::into_compile_error).into()
}

fn definition(kind: Kind, options: proc_macro2::TokenStream, function: ItemFn) -> Result<proc_macro2::TokenStream> {
    let Options { uri, name, description, calls } = Options::parse(kind, options)?;
    let handler = Handler::read(function)?;
    let name = name.unwrap_or_else(|| handler.name());
    let description = description.or_else(|| handler.description()).into_iter();
    let (def, uri) = match kind {
        Kind::Tool => (quote!(ToolDef), None),
        Kind::Prompt => (quote!(PromptDef), None),
        Kind::Resource => {
            let missing = || Error::new_spanned(&handler.ident, r#"give the URI, as in #[resource("notes://{id}")]"#);
            let uri = uri.ok_or_else(missing)?;
            check_variables(&uri, &handler)?;
            (quote!(ResourceDef), Some(quote!(#uri,)))
        }
    };
    let Handler { ident, visibility, outer_attributes, .. } = &handler;
    let (items, closure) = (handler.items(), handler.closure());
    let built = quote::quote_spanned!(handler.output_span()=> ::mcp_ferrule::#def::new(#uri #name, #closure));
    Ok(quote! {
        #(#outer_attributes)*
        #visibility fn #ident() -> ::mcp_ferrule::#def {
            #items
            #built #(.description(#description))* #(#calls)*
        }
    })
}

fn check_variables(uri: &LitStr, handler: &Handler) -> Result<()> {
    let template = UriTemplate::parse(&uri.value()).map_err(|why| Error::new_spanned(uri, why))?;
    if let Some((name, ident)) = handler.arguments().find(|(name, _)| !template.variables().any(|known| known == name))
    {
        return Err(Error::new_spanned(ident, format!("add `{{{name}}}` to the URI, or remove this parameter")));
    }
    match template.variables().find(|variable| !handler.arguments().any(|(name, _)| name == *variable)) {
        Some(name) => Err(Error::new_spanned(uri, format!("add a parameter `{name}: String` for `{{{name}}}`"))),
        None => Ok(()),
    }
}
