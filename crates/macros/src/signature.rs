//! Reads a handler's signature, and writes the struct of its arguments and the closure that calls it.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{
    Attribute, Error, Expr, ExprLit, FnArg, Ident, ItemFn, Lit, Meta, Pat, PatType, Result, ReturnType, Token, Type,
    Visibility, ext::IdentExt, spanned::Spanned,
};

pub struct Handler {
    pub ident: Ident,
    pub visibility: Visibility,
    /// Doc comments and `cfg`, which belong on the function that takes this one's place.
    pub outer_attributes: Vec<Attribute>,
    function: ItemFn,
    parameters: Vec<Parameter>,
}

enum Parameter {
    Context,
    State,
    Argument(Box<Argument>),
}

struct Argument {
    ident: Ident,
    kind: Type,
    attributes: Vec<TokenStream>,
    default: Option<TokenStream>,
}

impl Handler {
    pub fn read(mut function: ItemFn) -> Result<Self> {
        if !function.sig.generics.params.is_empty() {
            return Err(Error::new_spanned(&function.sig.generics, "a handler cannot be generic; use concrete types"));
        }
        let parameters = function.sig.inputs.iter_mut().map(|input| match input {
            FnArg::Typed(typed) => Parameter::read(typed),
            FnArg::Receiver(_) => Err(Error::new_spanned(
                input,
                "a handler is a free function; take `state: State<YourType>` and pass the value to `Server::state`",
            )),
        });
        let parameters = parameters.collect::<Result<_>>()?;
        let is_outer = |attribute: &mut Attribute| ["doc", "cfg"].iter().any(|name| attribute.path().is_ident(name));
        let outer_attributes = function.attrs.extract_if(.., is_outer).collect();
        let visibility = std::mem::replace(&mut function.vis, Visibility::Inherited);
        Ok(Handler { ident: function.sig.ident.clone(), visibility, outer_attributes, function, parameters })
    }

    pub fn name(&self) -> String {
        self.ident.unraw().to_string()
    }

    pub fn description(&self) -> Option<String> {
        description(&self.outer_attributes)
    }

    pub fn arguments(&self) -> impl Iterator<Item = (String, &Ident)> {
        self.argument_list().map(|argument| (argument.ident.unraw().to_string(), &argument.ident))
    }

    /// Where to report a return type that cannot be sent.
    pub fn output_span(&self) -> Span {
        match &self.function.sig.output {
            ReturnType::Type(_, kind) => kind.span(),
            ReturnType::Default => self.ident.span(),
        }
    }

    fn argument_list(&self) -> impl Iterator<Item = &Argument> {
        self.parameters.iter().filter_map(|parameter| match parameter {
            Parameter::Argument(argument) => Some(&**argument),
            _ => None,
        })
    }

    /// The function itself, and the struct that its arguments are read into.
    pub fn items(&self) -> TokenStream {
        let fields =
            self.argument_list().map(|Argument { ident, kind, attributes, .. }| quote!(#(#attributes)* #ident: #kind));
        let defaults = self.argument_list().map(|argument| &argument.default);
        let function = &self.function;
        quote! {
            #function
            #(#defaults)*
            #[derive(::mcp_ferrule::serde::Deserialize, ::mcp_ferrule::schemars::JsonSchema)]
            #[serde(crate = "::mcp_ferrule::serde", deny_unknown_fields)]
            #[schemars(crate = "::mcp_ferrule::schemars")]
            #[allow(non_snake_case)]
            struct __Arguments { #(#fields,)* }
        }
    }

    pub fn closure(&self) -> TokenStream {
        let values = self.parameters.iter().map(|parameter| match parameter {
            Parameter::Context => quote!(__cx.clone()),
            Parameter::State => quote!(__cx.state()?),
            Parameter::Argument(argument) => {
                let ident = &argument.ident;
                quote!(__arguments.#ident)
            }
        });
        let ident = &self.ident;
        let call = quote!(#ident(#(#values),*));
        let inputs = quote!(|__cx: ::mcp_ferrule::Context, __arguments: __Arguments|);
        let ok = quote!(::std::result::Result::<_, ::mcp_ferrule::ToolError>::Ok);
        if self.function.sig.asyncness.is_some() {
            quote!(#inputs async move { #ok(#call.await) })
        } else {
            quote!(::mcp_ferrule::blocking(#inputs #ok(#call)))
        }
    }
}

impl Parameter {
    fn read(typed: &mut PatType) -> Result<Self> {
        match &*typed.ty {
            Type::Path(path) => match path.path.segments.last() {
                Some(last) if last.ident == "Context" => return Ok(Parameter::Context),
                // Without `<T>` it is the user's own type, such as an enum of states.
                Some(last) if last.ident == "State" && !last.arguments.is_none() => return Ok(Parameter::State),
                _ => {}
            },
            Type::Reference(_) => {
                let message = "take this by value: `String` for `&str`, `Vec<T>` for `&[T]`, `Context` for `&Context`";
                return Err(Error::new_spanned(&typed.ty, message));
            }
            Type::ImplTrait(_) => return Err(Error::new_spanned(&typed.ty, "name a concrete type, such as `String`")),
            _ => {}
        }
        let Pat::Ident(pattern) = &*typed.pat else {
            return Err(Error::new_spanned(&typed.pat, "give this parameter a plain name: callers pass it by name"));
        };
        let mut argument =
            Argument { ident: pattern.ident.clone(), kind: (*typed.ty).clone(), attributes: Vec::new(), default: None };
        if let Some(text) = description(&typed.attrs) {
            argument.attributes.push(quote!(#[schemars(description = #text)]));
        }
        for attribute in std::mem::take(&mut typed.attrs) {
            match attribute.path().get_ident().map(Ident::to_string).as_deref() {
                Some("doc") => {}
                Some("arg") => argument.read_options(&attribute)?,
                Some("serde" | "schemars") => argument.attributes.push(quote!(#attribute)),
                _ => typed.attrs.push(attribute),
            }
        }
        Ok(Parameter::Argument(Box::new(argument)))
    }
}

impl Argument {
    fn read_options(&mut self, attribute: &Attribute) -> Result<()> {
        attribute.parse_nested_meta(|option| {
            let key = option.path.require_ident()?;
            let value = || option.value()?.parse::<Expr>();
            let attribute = match key.to_string().as_str() {
                "default" if option.input.peek(Token![=]) => {
                    let (function, kind, value) = (format_ident!("__default_{}", self.ident), &self.kind, value()?);
                    let into = matches!(value, Expr::Lit(ExprLit { lit: Lit::Str(_), .. })).then(|| quote!(.into()));
                    self.default = Some(quote_spanned!(value.span()=> fn #function() -> #kind { #value #into }));
                    let path = function.to_string();
                    quote!(#[serde(default = #path)])
                }
                "default" => quote!(#[serde(default)]),
                "min" => value().map(|value| quote!(#[schemars(extend("minimum" = #value))]))?,
                "max" => value().map(|value| quote!(#[schemars(extend("maximum" = #value))]))?,
                "header" => value().map(|value| quote!(#[schemars(extend("x-mcp-header" = #value))]))?,
                _ => return Err(option.error(format!("unknown option `{key}`; use default, min, max or header"))),
            };
            self.attributes.push(attribute);
            Ok(())
        })
    }
}

/// The doc comment, with lines that were only wrapped joined again.
fn description(attributes: &[Attribute]) -> Option<String> {
    let mut text = String::new();
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("doc")) {
        let Meta::NameValue(pair) = &attribute.meta else { continue };
        let Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) = &pair.value else { continue };
        let line = line.value();
        let line = line.strip_prefix(' ').unwrap_or(&line).trim_end();
        let is_item = line.starts_with(['-', '*', '|', ' ', '#']) || line.starts_with(|c: char| c.is_ascii_digit());
        let is_verbatim = line.starts_with("```") || text.ends_with("```") || text.matches("```").count() % 2 == 1;
        text.push(if line.is_empty() || is_item || is_verbatim || text.ends_with('\n') { '\n' } else { ' ' });
        text.push_str(line);
    }
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
