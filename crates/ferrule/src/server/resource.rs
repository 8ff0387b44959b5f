//! A resource, or a template for many, and its handler.

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{IntoContents, ToolError, ToolResult, handler::Handler, prompt::Completer};
use crate::{
    Context, Error, Json, Object, UriTemplate,
    model::{CompletionQuery, Resource, ResourceContents},
};

/// A resource or a template, ready to be served. `#[resource]` makes one from a function.
pub struct ResourceDef {
    /// What clients are shown.
    pub definition: Resource,
    pub(super) template: Option<UriTemplate>,
    handler: Handler<Vec<ResourceContents>>,
    completer: Completer,
    pub(super) lister: Option<Box<Lister>>,
}

type Lister = dyn Fn(Context, Option<String>) -> BoxFuture<'static, ToolResult<ResourcePage>> + Send + Sync;

/// Some of the resources that a template stands for.
#[derive(Default)]
pub struct ResourcePage {
    /// The resources.
    pub resources: Vec<Resource>,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
}

impl<F: FnOnce() -> ResourceDef> From<F> for ResourceDef {
    fn from(make: F) -> Self {
        make()
    }
}

impl ResourceDef {
    /// A resource at `uri`. If that is a [`UriTemplate`], its variables are the fields of `A`.
    ///
    /// # Panics
    /// If the template is invalid.
    pub fn new<A, F>(
        uri: &str,
        name: impl Into<String>,
        handler: impl Fn(Context, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        F: Future<Output: IntoContents> + Send + 'static,
    {
        let template = uri.contains('{').then(|| UriTemplate::parse(uri).unwrap_or_else(|why| panic!("{why}")));
        let mut definition = Resource { name: name.into(), ..Resource::default() };
        match template {
            Some(_) => definition.uri_template = Some(uri.to_owned()),
            None => definition.uri = uri.to_owned(),
        }
        let handler = Handler::typed(handler, F::Output::into_contents);
        ResourceDef { definition, template, handler, completer: Completer::default(), lister: None }
    }

    /// What it holds.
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

    /// Its media type.
    #[must_use]
    pub fn mime_type(mut self, mime_type: impl Into<String>) -> Self {
        self.definition.mime_type = Some(mime_type.into());
        self
    }

    /// Suggests values for the template's variables. Without this, the variants of enums are suggested.
    #[must_use]
    pub fn complete<F>(self, suggest: impl Fn(Context, CompletionQuery) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ToolResult<Vec<String>>> + Send + 'static,
    {
        ResourceDef { completer: Completer::new(suggest), ..self }
    }

    /// Adds the resources behind a template to `resources/list`. `list` is given the `next` of its previous
    /// page, which has been through the client's hands.
    #[must_use]
    pub fn list<F>(self, list: impl Fn(Context, Option<String>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ToolResult<ResourcePage>> + Send + 'static,
    {
        ResourceDef { lister: Some(Box::new(move |cx, cursor| Box::pin(list(cx, cursor)))), ..self }
    }

    pub(super) fn address(&self) -> &str {
        self.definition.uri_template.as_deref().unwrap_or(&self.definition.uri)
    }

    pub(super) async fn read(&self, cx: &Context, uri: &str, variables: &[(String, String)]) -> Result<Object, Error> {
        let arguments =
            self.handler.signature.typed(variables.iter().map(|(name, text)| (name.clone(), text.as_str())));
        let mut contents = self.handler.call(cx.clone(), &arguments).await.map_err(ToolError::into_error)?;
        if contents.is_empty() {
            return Err(Error::resource_not_found(uri));
        }
        for part in &mut contents {
            if part.uri.is_empty() {
                part.uri = uri.to_owned();
            }
            part.mime_type = part.mime_type.take().or_else(|| self.definition.mime_type.clone());
        }
        Ok(Object::new().with("contents", Json::of(&contents)))
    }

    pub(super) async fn suggest(&self, cx: Context, query: CompletionQuery) -> Result<Vec<String>, Error> {
        self.completer.suggest(&self.handler.signature.schema, cx, query).await
    }
}
