//! The one trait behind servers, connections, routers and layers.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};

use crate::{Context, Error, Object, Request, model::Questions};

/// Answers requests in the shape of revision 2026-07-28: no handshake and no session.
///
/// Adapters at the edges translate to and from other revisions, so an implementation never sees one.
/// Dropping the future cancels the call.
pub trait Service: Send + Sync + 'static {
    /// Answers one request.
    fn call(&self, request: Request, cx: Context) -> impl Future<Output = Result<Reply, Error>> + Send;
}

/// What a [`Service`] answers.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// The result.
    Complete(Object),
    /// Questions. The caller sends the request again with `inputResponses` and `requestState`.
    InputRequired(Questions),
    /// The handle of a task, which will hold the result.
    Task(Object),
}

impl Reply {
    /// The members of the result, less any questions and state.
    pub fn members_mut(&mut self) -> &mut Object {
        match self {
            Reply::Complete(members) | Reply::Task(members) => members,
            Reply::InputRequired(questions) => &mut questions.extra,
        }
    }

    /// The result, for a method that can have no other kind of reply.
    pub fn complete(self) -> Result<Object, Error> {
        match self {
            Reply::Complete(result) => Ok(result),
            _ => Err(Error::internal("The server sent a question or a task where only a result is allowed")),
        }
    }
}

/// Any [`Service`], with its type erased. A panic in it fails only the call that caused it.
#[derive(Clone)]
pub struct AnyService(Arc<dyn Erased>);

impl AnyService {
    /// Wraps `service`.
    pub fn new(service: impl Service) -> Self {
        match (&service as &dyn std::any::Any).downcast_ref::<AnyService>() {
            Some(erased) => erased.clone(),
            None => AnyService(Arc::new(service)),
        }
    }
}

trait Erased: Send + Sync {
    fn call(&self, request: Request, cx: Context) -> BoxFuture<'_, Result<Reply, Error>>;
}

impl<S: Service> Erased for S {
    fn call(&self, request: Request, cx: Context) -> BoxFuture<'_, Result<Reply, Error>> {
        Box::pin(Service::call(self, request, cx))
    }
}

impl Service for AnyService {
    fn call(&self, request: Request, cx: Context) -> impl Future<Output = Result<Reply, Error>> + Send {
        let call = std::panic::catch_unwind(AssertUnwindSafe(|| self.0.call(request, cx)));
        let call = call.unwrap_or_else(|_| Box::pin(std::future::ready(Err(panicked()))));
        AssertUnwindSafe(call).catch_unwind().map(|outcome| outcome.unwrap_or_else(|_| Err(panicked())))
    }
}

/// The panic's text may hold anything, so it goes to stderr by the panic hook and not to the caller.
pub(crate) fn panicked() -> Error {
    Error::internal("The handler panicked; the server's log has the cause")
}

impl<S: Service> Service for Arc<S> {
    fn call(&self, request: Request, cx: Context) -> impl Future<Output = Result<Reply, Error>> + Send {
        S::call(self, request, cx)
    }
}
