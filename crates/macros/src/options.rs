//! What stands between the parentheses of an attribute.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{
    Error, Expr, Ident, LitInt, LitStr, Result, Token,
    parse::{ParseStream, Parser},
};

use crate::Kind;

const EFFECTS: [&str; 3] = ["read_only", "destructive", "additive"];

#[derive(Default)]
pub struct Options {
    pub uri: Option<LitStr>,
    pub name: Option<String>,
    pub description: Option<String>,
    /// Calls to the builder, each starting with a dot.
    pub calls: Vec<TokenStream>,
}

impl Options {
    pub fn parse(kind: Kind, tokens: TokenStream) -> Result<Self> {
        (|input: ParseStream| Self::read(kind, input)).parse2(tokens)
    }

    fn read(kind: Kind, input: ParseStream) -> Result<Self> {
        let (mut options, mut effect) = (Options::default(), None);
        while !input.is_empty() {
            if kind == Kind::Resource && input.peek(LitStr) {
                options.uri = Some(input.parse()?);
            } else {
                let key: Ident = input.parse()?;
                if EFFECTS.iter().any(|name| key == name)
                    && let Some(earlier) = effect.replace(key.clone())
                {
                    return Err(Error::new_spanned(&key, format!("a tool is either `{earlier}` or `{key}`; keep one")));
                }
                options.read_one(kind, &key, input)?;
            }
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(options)
    }

    fn read_one(&mut self, kind: Kind, key: &Ident, input: ParseStream) -> Result<()> {
        let no_value = |_| Error::new_spanned(key, format!("give a value, as in `{key} = …`"));
        let value = || input.parse::<Token![=]>().map(|_| input).map_err(no_value);
        match (key.to_string().as_str(), kind) {
            ("name", _) => self.name = Some(value()?.parse::<LitStr>()?.value()),
            ("description", _) => self.description = Some(value()?.parse::<LitStr>()?.value()),
            ("uri", Kind::Resource) => self.uri = Some(value()?.parse()?),
            ("title", _) | ("mime_type", Kind::Resource) | ("complete", Kind::Resource | Kind::Prompt) => {
                let value: Expr = value()?.parse()?;
                self.calls.push(quote!(.#key(#value)));
            }
            ("timeout_secs", Kind::Tool) => {
                let seconds: LitInt = value()?.parse()?;
                self.calls.push(quote!(.timeout(::std::time::Duration::from_secs(#seconds))));
            }
            (
                "read_only" | "destructive" | "additive" | "idempotent" | "closed_world" | "task" | "task_required",
                Kind::Tool,
            ) => self.calls.push(quote!(.#key())),
            _ => {
                let own = match kind {
                    Kind::Tool => {
                        "read_only, destructive, additive, idempotent, closed_world, task, task_required, timeout_secs"
                    }
                    Kind::Resource => "mime_type, complete",
                    Kind::Prompt => "complete",
                };
                let message = format!("unknown option `{key}`; use {own}, name, title or description");
                return Err(Error::new_spanned(key, message));
            }
        }
        Ok(())
    }
}
