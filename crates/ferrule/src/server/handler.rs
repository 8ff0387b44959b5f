//! What handlers take, how they fail, and where blocking ones run.

use std::{cell::Cell, fmt, ops::Deref, sync::Arc};

use futures_util::future::{BoxFuture, Either, ready};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::signature::Signature;
use crate::{Context, Error, ErrorKind, Json};

/// What a handler that can fail returns. `?` works on any error, and on strings.
pub type ToolResult<T> = Result<T, ToolError>;

/// Why a handler gave no result. The model reads the text, so it should say how to do better.
pub struct ToolError(pub(super) Failure);

pub(super) enum Failure {
    /// The caller passed something wrong.
    Arguments(String),
    /// The handler could not do its job.
    Handler(String),
    /// An [`Error`] that was passed on with `?`.
    Passed(Error),
    /// To be sent as a JSON-RPC error in every case.
    Protocol(Error),
}

impl ToolError {
    /// A failure with this text.
    pub fn new(message: impl fmt::Display) -> Self {
        ToolError(Failure::Handler(message.to_string()))
    }

    /// A failure that is sent as a JSON-RPC error, which the model may never see.
    pub fn protocol(error: Error) -> Self {
        ToolError(Failure::Protocol(error))
    }

    /// The JSON-RPC error, for resources and prompts, which have no `isError`.
    pub(super) fn into_error(self) -> Error {
        match self.0 {
            Failure::Arguments(message) => Error::invalid_params(message),
            Failure::Handler(message) => Error::internal(message),
            Failure::Passed(error) | Failure::Protocol(error) => error,
        }
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for ToolError {
    fn from(error: E) -> Self {
        let error = match error.into().downcast::<Error>() {
            Ok(error) => return ToolError(Failure::Passed(*error)),
            Err(other) => other,
        };
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        ToolError::new(message)
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Failure::Arguments(message) | Failure::Handler(message) => f.write_str(message),
            Failure::Passed(error) | Failure::Protocol(error) => error.fmt(f),
        }
    }
}

impl fmt::Debug for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A value that was given to [`Server::state`](crate::Server::state).
pub struct State<T>(pub Arc<T>);

impl<T> Clone for State<T> {
    fn clone(&self) -> Self {
        State(self.0.clone())
    }
}

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl Context {
    /// Fails unless the caller's token has `scope`. The client is told to get one that has. The local user needs none.
    pub fn require_scope(&self, scope: &str) -> ToolResult<()> {
        let may = self.caller().subject().is_none() || self.caller().scopes().iter().any(|own| own == scope);
        if may { Ok(()) } else { Err(ToolError::protocol(Error::insufficient_scope(scope))) }
    }

    /// The server's state of type `T`.
    pub fn state<T: Send + Sync + 'static>(&self) -> Result<State<T>, Error> {
        let found = self.run()?.server.settings.states.iter().find(|state| state.is::<T>());
        found.and_then(|state| state.clone().downcast().ok()).map(State).ok_or_else(|| {
            let name = std::any::type_name::<T>();
            Error::internal(format!("The server has no state of type {name}; pass one to `Server::state`"))
        })
    }
}

/// A handler with its types erased, and the rules for its arguments.
pub(super) struct Handler<T> {
    pub signature: Signature,
    call: Box<ErasedCall<T>>,
}

type ErasedCall<T> =
    dyn Fn(&Signature, Context, &Json) -> Result<BoxFuture<'static, ToolResult<T>>, String> + Send + Sync;

impl<T: 'static> Handler<T> {
    pub fn typed<A, F>(handler: impl Fn(Context, A) -> F + Send + Sync + 'static, convert: Convert<F, T>) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        F: Future + Send + 'static,
    {
        Self::with_signature(Signature::of::<A>(), handler, convert)
    }

    pub fn with_signature<A: DeserializeOwned, F: Future + Send + 'static>(
        signature: Signature,
        handler: impl Fn(Context, A) -> F + Send + Sync + 'static,
        convert: Convert<F, T>,
    ) -> Self {
        let call = move |signature: &Signature, cx, arguments: &Json| {
            let running = handler(cx, signature.read(arguments)?);
            Ok(Box::pin(futures_util::FutureExt::map(running, convert)) as BoxFuture<_>)
        };
        Handler { signature, call: Box::new(call) }
    }

    pub fn call(&self, cx: Context, arguments: &Json) -> BoxFuture<'static, ToolResult<T>> {
        let invalid = |message| Box::pin(async { Err(ToolError(Failure::Arguments(message))) }) as BoxFuture<_>;
        (self.call)(&self.signature, cx, arguments).unwrap_or_else(invalid)
    }
}

type Convert<F, T> = fn(<F as Future>::Output) -> ToolResult<T>;

thread_local! {
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// Declares that this thread is replaced if it gets stuck, so blocking handlers need not leave it.
pub(crate) fn may_block_here() {
    MAY_BLOCK.set(true);
}

/// Makes a function that blocks into a handler that does not stall other calls.
pub fn blocking<A, T, F>(handler: F) -> impl Fn(Context, A) -> BlockingCall<T> + Send + Sync + 'static
where
    A: Send + 'static,
    T: Send + 'static,
    F: Fn(Context, A) -> T + Send + Sync + 'static,
{
    let handler = Arc::new(handler);
    move |cx, arguments| {
        // A deadline needs someone to watch the clock, so then the handler gets another thread in any case.
        if MAY_BLOCK.get() && cx.deadline().is_none() {
            return Either::Left(ready(Ok(handler(cx, arguments))));
        }
        let handler = handler.clone();
        Either::Right(Box::pin(async move {
            let work = move || (!cx.is_cancelled()).then(|| handler(cx, arguments));
            match tokio::task::spawn_blocking(work).await {
                Ok(Some(output)) => Ok(output),
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                _ => Err(Error::local(ErrorKind::Timeout, "The call was given up before it could start")),
            }
        }) as BoxFuture<_>)
    }
}

type BlockingCall<T> = Either<futures_util::future::Ready<Result<T, Error>>, BoxFuture<'static, Result<T, Error>>>;
