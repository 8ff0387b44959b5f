//! A prompt and its handler, and completion of the arguments of prompts and resources.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{IntoMessages, ToolError, ToolResult, handler::Handler, schema};
use crate::{
    Context, Error, Json, Object,
    model::{CompletionQuery, Prompt, PromptArgument, PromptOutput},
};

/// A prompt, ready to be served. `#[prompt]` makes one from a function.
pub struct PromptDef {
    /// What clients are shown.
    pub definition: Prompt,
    handler: Handler<PromptOutput>,
    completer: Completer,
}

impl<F: FnOnce() -> PromptDef> From<F> for PromptDef {
    fn from(make: F) -> Self {
        make()
    }
}

impl PromptDef {
    /// A prompt whose arguments are the fields of `A`. They arrive as text and are read as their types.
    pub fn new<A, F>(name: impl Into<String>, handler: impl Fn(Context, A) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        F: Future<Output: IntoMessages> + Send + 'static,
    {
        let handler = Handler::typed(handler, F::Output::into_messages);
        let root = &handler.signature.schema;
        let arguments = schema::properties(root).map(|(name, property)| PromptArgument {
            name: name.to_owned(),
            description: property["description"].as_str().map(String::from),
            required: Some(schema::is_required(root, name)),
        });
        let definition = Prompt { name: name.into(), arguments: Some(arguments.collect()), ..Prompt::default() };
        PromptDef { definition, handler, completer: Completer::default() }
    }

    /// What it is for.
    #[must_use]
    pub fn description(mut self, text: impl Into<String>) -> Self {
        self.definition.description = Some(text.into());
        self
    }

    /// A name for people.
    #[must_use]
    pub fn title(mut self, text: impl Into<String>) -> Self {
        self.definition.title = Some(text.into());
        self
    }

    /// Suggests values for its arguments. Without this, the variants of enums are suggested.
    #[must_use]
    pub fn complete<F>(self, suggest: impl Fn(Context, CompletionQuery) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ToolResult<Vec<String>>> + Send + 'static,
    {
        PromptDef { completer: Completer::new(suggest), ..self }
    }

    pub(super) async fn get(&self, cx: &Context, arguments: &Json) -> Result<Object, Error> {
        let texts: BTreeMap<String, String> =
            arguments.decode().map_err(|_| Error::invalid_params("The arguments of a prompt must all be strings"))?;
        let signature = &self.handler.signature;
        // Forms send an empty string for a field that was left blank.
        let given =
            texts.iter().filter(|(name, text)| !text.is_empty() || schema::is_required(&signature.schema, name));
        let arguments = signature.typed(given.map(|(name, text)| (name.clone(), text.as_str())));
        Ok(Object::of(&self.handler.call(cx.clone(), &arguments).await.map_err(ToolError::into_error)?))
    }

    pub(super) async fn suggest(&self, cx: Context, query: CompletionQuery) -> Result<Vec<String>, Error> {
        self.completer.suggest(&self.handler.signature.schema, cx, query).await
    }
}

#[derive(Default)]
pub(super) struct Completer(Option<Box<Suggest>>);

type Suggest = dyn Fn(Context, CompletionQuery) -> BoxFuture<'static, ToolResult<Vec<String>>> + Send + Sync;

impl Completer {
    pub fn new<F>(suggest: impl Fn(Context, CompletionQuery) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ToolResult<Vec<String>>> + Send + 'static,
    {
        Completer(Some(Box::new(move |cx, query| Box::pin(suggest(cx, query)))))
    }

    pub async fn suggest(&self, root: &Value, cx: Context, query: CompletionQuery) -> Result<Vec<String>, Error> {
        if let Some(suggest) = &self.0 {
            return suggest(cx, query).await.map_err(ToolError::into_error);
        }
        let choices = schema::choices(root, &query.name).into_iter().filter_map(Value::as_str);
        Ok(choices.filter(|choice| choice.starts_with(&query.value)).map(String::from).collect())
    }
}
