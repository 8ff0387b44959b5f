//! A tool and its handler.

use std::time::Duration;

use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    IntoToolOutput, ToolError,
    handler::{Failure, Handler},
    signature::Signature,
};
use crate::{
    Context, Error, ErrorKind, Json, Object,
    mirror::Mirrors,
    model::{Tool, ToolHints, ToolOutput},
};

/// A tool, ready to be served. `#[tool]` makes one from a function.
pub struct ToolDef {
    /// What clients are shown.
    pub definition: Tool,
    handler: Handler<ToolOutput>,
    pub(super) mirrors: Mirrors,
    pub(super) timeout: Option<Duration>,
    pub(super) tasks: TaskUse,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TaskUse {
    OnRequest,
    Preferred,
    Required,
}

impl<F: FnOnce() -> ToolDef> From<F> for ToolDef {
    fn from(make: F) -> Self {
        make()
    }
}

impl ToolDef {
    /// A tool whose schema is that of `A`. Wrap a handler that blocks in [`blocking`](crate::blocking).
    ///
    /// # Panics
    /// If `A` has an invalid `x-mcp-header`.
    pub fn new<A, F>(name: impl Into<String>, handler: impl Fn(Context, A) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        F: Future<Output: IntoToolOutput> + Send + 'static,
    {
        let handler = Handler::typed(handler, F::Output::into_output);
        Self::assemble(name.into(), handler, F::Output::output_schema()).unwrap_or_else(|why| panic!("{why}"))
    }

    /// A tool whose schema is known only at run time. The handler sees only arguments that are valid for it, as
    /// a `serde_json::Value`, as exact [`Json`], or as any type that they fit.
    ///
    /// The schema is JSON Schema 2020-12 unless `$schema` names draft 4, 6, 7 or 2019-09. A `$ref` to another
    /// document is an error.
    pub fn with_schema<A, F>(
        name: impl Into<String>,
        schema: Value,
        handler: impl Fn(Context, A) -> F + Send + Sync + 'static,
    ) -> Result<Self, Error>
    where
        A: DeserializeOwned,
        F: Future<Output: IntoToolOutput> + Send + 'static,
    {
        let handler = Handler::with_signature(Signature::from_schema(schema)?, handler, F::Output::into_output);
        Self::assemble(name.into(), handler, F::Output::output_schema())
    }

    fn assemble(name: String, handler: Handler<ToolOutput>, output_schema: Option<Value>) -> Result<Self, Error> {
        let input_schema = handler.signature.schema.clone();
        let mirrors = Mirrors::of(&input_schema).map_err(|why| Error::invalid_params(format!("Tool {name}: {why}")))?;
        let definition = Tool { name, input_schema, output_schema, ..Tool::default() };
        Ok(ToolDef { definition, handler, mirrors, timeout: None, tasks: TaskUse::OnRequest })
    }

    /// What it does and when to use it.
    #[must_use]
    pub fn description(mut self, text: impl Into<String>) -> Self {
        self.definition.description = Some(text.into());
        self
    }

    /// Changes the input schema, for a part that is known only at run time, such as the values of an `enum`.
    /// Arguments are validated against the result.
    #[must_use]
    pub fn edit_schema(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        edit(&mut self.definition.input_schema);
        self.handler.signature = Signature::unchecked(self.definition.input_schema.clone());
        self
    }

    /// A name for people.
    #[must_use]
    pub fn title(mut self, text: impl Into<String>) -> Self {
        self.definition.title = Some(text.into());
        self
    }

    fn hint(mut self, set: impl FnOnce(&mut ToolHints)) -> Self {
        set(self.definition.annotations.get_or_insert_default());
        self
    }

    /// It changes nothing.
    #[must_use]
    pub fn read_only(self) -> Self {
        self.hint(|hints| hints.read_only = Some(true))
    }

    /// It may delete or overwrite.
    #[must_use]
    pub fn destructive(self) -> Self {
        self.hint(|hints| (hints.read_only, hints.destructive) = (Some(false), Some(true)))
    }

    /// It changes things, but only by adding.
    #[must_use]
    pub fn additive(self) -> Self {
        self.hint(|hints| (hints.read_only, hints.destructive) = (Some(false), Some(false)))
    }

    /// Repeating a call has no further effect.
    #[must_use]
    pub fn idempotent(self) -> Self {
        self.hint(|hints| hints.idempotent = Some(true))
    }

    /// It cannot reach the outside world.
    #[must_use]
    pub fn closed_world(self) -> Self {
        self.hint(|hints| hints.open_world = Some(false))
    }

    /// Its deadline.
    #[must_use]
    pub fn timeout(self, time: Duration) -> Self {
        ToolDef { timeout: Some(time), ..self }
    }

    /// It runs as a task for clients that support tasks. Others wait for the result.
    #[must_use]
    pub fn task(self) -> Self {
        ToolDef { tasks: TaskUse::Preferred, ..self }
    }

    /// It always runs as a task. Clients that do not support tasks are refused.
    #[must_use]
    pub fn task_required(self) -> Self {
        ToolDef { tasks: TaskUse::Required, ..self }
    }

    /// Runs the handler. Its failures become results, so that the model sees them.
    pub(super) async fn call(&self, cx: &Context, arguments: &Json) -> Result<Object, Error> {
        let handled = cx.within_deadline(self.handler.call(cx.clone(), arguments).map(Ok)).await;
        let output = match handled.unwrap_or_else(|late| Err(late.into())) {
            Ok(output) => output,
            Err(ToolError(Failure::Protocol(error))) => return Err(error),
            Err(ToolError(Failure::Passed(error)))
                if error.is_missing_capability() || error.kind() == ErrorKind::Suspended =>
            {
                return Err(error);
            }
            // The handler may have wrapped the error that stands for a question in one of its own.
            Err(error) if cx.run()?.is_suspended() => return Err(error.into_error()),
            Err(error) => ToolOutput::error(error.to_string()),
        };
        Ok(output.into_result())
    }
}
