//! One call, through all its rounds of questions and, if it becomes a task, its polls.

use std::{
    collections::HashSet,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};

use super::{Client, malformed};
use crate::{
    Answers, CallInfo, Context, Error, ErrorKind, Json, Method, Notifier, Object, Reply, Request, Service,
    model::{Progress, Questions, Task, TaskStatus},
    rounds::call_answering,
};

/// A call that starts when it is awaited. Dropping the future cancels it on the server.
#[must_use = "a call does nothing until it is awaited"]
pub struct Call<'a, T> {
    client: &'a Client,
    request: Result<Request, Error>,
    read: fn(Object) -> Result<T, Error>,
    timeout: Option<Duration>,
    on_progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

impl<'a, T> Call<'a, T> {
    pub(super) fn new(
        client: &'a Client,
        request: Result<Request, Error>,
        read: fn(Object) -> Result<T, Error>,
    ) -> Self {
        Call { client, request, read, timeout: None, on_progress: None }
    }

    /// Gives the call up after `time`, whatever progress it reports.
    pub fn timeout(self, time: Duration) -> Self {
        Call { timeout: Some(time), ..self }
    }

    /// Receives reports of progress. `receive` must not block.
    pub fn on_progress(self, receive: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Call { on_progress: Some(Arc::new(receive)), ..self }
    }

    /// Returns the result as it came.
    pub fn raw(self) -> Call<'a, Object> {
        let Call { client, request, timeout, on_progress, .. } = self;
        Call { client, request, read: Ok, timeout, on_progress }
    }

    /// Returns the handle of a task instead of waiting for it. Use [`Client::request`] with `tasks/get`,
    /// `tasks/update` and `tasks/cancel`, or [`Client::wait_for`].
    pub async fn start(self) -> Result<Reply, Error> {
        let cx = self.context();
        governed(&cx, pin!(self.client.call_answering(self.request?, &cx))).await
    }

    fn context(&self) -> Context {
        let (on_progress, on_log) = (self.on_progress.clone(), self.client.0.handlers.log.clone());
        let progress_token = on_progress.is_some().then_some(Json::literal("0"));
        let notifier = (on_progress.is_some() || on_log.is_some()).then(|| {
            Notifier::new(move |notification| {
                match (&notification.method, &on_progress, &on_log) {
                    (Method::Progress, Some(receive), _) => {
                        notification.decode().into_iter().for_each(|it| receive(it))
                    }
                    (Method::Log, _, Some(receive)) => notification.decode().into_iter().for_each(|it| receive(it)),
                    _ => {}
                }
                true
            })
        });
        let cx = Context::new(CallInfo { progress_token, notifier, ..self.client.0.info.clone() });
        self.timeout.into_iter().fold(cx, Context::with_timeout)
    }
}

fn governed<T>(
    cx: &Context,
    work: Pin<&mut impl Future<Output = Result<T, Error>>>,
) -> impl Future<Output = Result<T, Error>> {
    // The deadline is outside, so that reaching it counts as cancelling.
    cx.within_deadline(
        cx.govern(work).map(|outcome| outcome.unwrap_or_else(|| Err(Error::internal("The call was cancelled")))),
    )
}

impl<'a, T: 'a> IntoFuture for Call<'a, T> {
    type Output = Result<T, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (cx, client) = (self.context(), self.client);
            let work = async {
                match client.call_answering(self.request?, &cx).await? {
                    Reply::Task(handle) => Box::pin(client.wait_for(&handle.decode().map_err(malformed)?)).await,
                    reply => reply.complete(),
                }
            };
            (self.read)(governed(&cx, pin!(work)).await?)
        })
    }
}

impl Client {
    async fn call_answering(&self, request: Request, cx: &Context) -> Result<Reply, Error> {
        call_answering(&self.0.service, request, cx, self.0.max_rounds, |question| self.0.handlers.answer(question))
            .await
    }

    /// Polls a task, answering its questions, until it has a result. Dropping the future cancels the task.
    pub async fn wait_for(&self, task: &Task) -> Result<Object, Error> {
        let about = |method| Request::new(method).with("taskId", task.task_id.as_str());
        let is_over = std::sync::atomic::AtomicBool::new(false);
        let _cancel = scopeguard::guard((), |()| {
            if let (false, Ok(runtime)) =
                (is_over.load(std::sync::atomic::Ordering::Relaxed), tokio::runtime::Handle::try_current())
            {
                let (client, request) = (self.clone(), about(Method::CancelTask));
                runtime.spawn(async move { client.send(request).await });
            }
        });
        let (mut answered, mut waited) = (HashSet::new(), Duration::ZERO);
        loop {
            let mut state = self.send(about(Method::GetTask)).await?;
            let task: Task = state.decode().map_err(malformed)?;
            is_over.store(task.status.is_final(), std::sync::atomic::Ordering::Relaxed);
            match task.status {
                TaskStatus::Working => {}
                TaskStatus::Completed => {
                    let mut result = state
                        .get("result")
                        .and_then(Json::members)
                        .ok_or_else(|| malformed("a finished task has no result"))?;
                    result.remove("resultType");
                    return Ok(result);
                }
                TaskStatus::Failed => return Err(Error::from_json(&state.remove("error").unwrap_or(Json::NULL))),
                TaskStatus::Cancelled => return Err(Error::local(ErrorKind::Tool, "The task was cancelled")),
                TaskStatus::InputRequired => {
                    let mut questions = Questions::from_result(state)?.requests;
                    questions.retain(|(key, _)| answered.insert(key.clone()));
                    if answered.len() > self.0.max_rounds {
                        return Err(Error::internal("The task asked too many questions, so it was given up"));
                    }
                    if !questions.is_empty() {
                        let mut update = about(Method::UpdateTask);
                        Answers::collect(questions, |question| self.0.handlers.answer(question), &mut update).await;
                        self.send(update).await?;
                        waited = Duration::ZERO;
                    }
                }
            }
            // One early look spares a task that ends at once a whole interval.
            let interval = Duration::from_millis(task.poll_interval_ms.unwrap_or(1000).clamp(20, 60_000));
            let pause = if waited.is_zero() { Duration::from_millis(20) } else { interval };
            tokio::time::sleep(pause).await;
            waited += pause;
        }
    }

    async fn send(&self, request: Request) -> Result<Object, Error> {
        self.0.service.call(request, Context::new(self.0.info.clone())).await?.complete()
    }
}
