//! From a request to its handler.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::json;

use super::{
    ResourceDef, Run, Server, ToolError,
    catalog::{Cursor, Listing},
    tool::TaskUse,
};
use crate::{
    Changes, Context, Error, Json, Method, Object, Reply, Request, Revision, Service, excerpt,
    model::{Completion, CompletionQuery, Reference, Subscription, TASKS_EXTENSION},
    nearest,
};

impl Service for Server {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let mut reply = match request.method {
            Method::CallTool => self.call_tool(&request, cx).await?,
            // Boxed, so that a tool call's future does not have the size of the largest method.
            _ => Box::pin(self.call_other(&request, cx)).await?,
        };
        reply.members_mut().set_default("_meta", self.settings.identity.clone());
        Ok(reply)
    }
}

fn find<T>(listing: &Listing<T>, kind: &str, name: &str) -> Result<Arc<T>, Error> {
    listing.get(name).ok_or_else(|| Error::unknown(kind, name, &nearest(name, listing.keys())))
}

impl Server {
    /// The context in which a handler runs.
    pub(super) fn enter(&self, mut cx: Context, run: Arc<Run>, timeout: Option<std::time::Duration>) -> Context {
        cx.run = Some(run);
        match timeout.or(self.settings.timeout) {
            Some(time) => cx.with_timeout(time),
            None => cx,
        }
    }

    async fn call_tool(&self, request: &Request, cx: Context) -> Result<Reply, Error> {
        let tool = find(&self.settings.catalog.read().tools, "tool", &request.target()?)?;
        let arguments = request.arguments()?;
        tool.mirrors.check(arguments, &cx)?;
        let cx = self.enter(cx, Run::of(self, request)?, tool.timeout);
        if tool.tasks == TaskUse::Required {
            super::tasks::require_support(&cx)?;
        }
        if tool.tasks == TaskUse::OnRequest || !cx.capabilities().has_tasks() {
            let outcome = tool.call(&cx, arguments).await;
            if outcome.is_ok() || !cx.run()?.wants_task() {
                return cx.run()?.conclude(outcome);
            }
        }
        Box::pin(self.start_task(request, &cx)).await
    }

    async fn call_other(&self, request: &Request, cx: Context) -> Result<Reply, Error> {
        let (has_resources, has_prompts) = {
            let offer = self.settings.catalog.read();
            (offer.has_resources, offer.has_prompts)
        };
        let cx = self.enter(cx, Run::of(self, request)?, None);
        let work = async {
            match request.method {
                Method::Discover => Ok(self.discover(has_resources, has_prompts)),
                Method::ListTools => self.list(request, &self.settings.catalog.read().tools),
                Method::ListPrompts if has_prompts => self.list(request, &self.settings.catalog.read().prompts),
                Method::ListResourceTemplates if has_resources => {
                    self.list(request, &self.settings.catalog.read().templates)
                }
                Method::ListResources if has_resources => self.list_resources(request, &cx).await,
                Method::ReadResource if has_resources => self.read_resource(&request.target()?, &cx).await,
                Method::GetPrompt if has_prompts => {
                    let prompt = find(&self.settings.catalog.read().prompts, "prompt", &request.target()?)?;
                    prompt.get(&cx, request.arguments()?).await
                }
                Method::Complete if has_resources || has_prompts => self.complete(request, cx.clone()).await,
                Method::GetTask | Method::UpdateTask | Method::CancelTask => self.manage_task(request, &cx).await,
                _ => Err(Error::method_not_found(request.method.as_str())),
            }
        };
        if request.method == Method::Listen {
            let wanted = Changes::wanted(request)?;
            let agreed = Subscription {
                tools: wanted.tools,
                prompts: wanted.prompts && has_prompts,
                resources: wanted.resources && has_resources,
                uris: if has_resources { wanted.uris } else { Vec::new() },
            };
            return self.settings.catalog.changes().listen(agreed, &cx).await;
        }
        let outcome = cx.within_deadline(work).await;
        if request.method.may_ask() { cx.run()?.conclude(outcome) } else { outcome.map(Reply::Complete) }
    }

    fn discover(&self, has_resources: bool, has_prompts: bool) -> Object {
        let mut capabilities =
            json!({"tools": {"listChanged": true}, "logging": {}, "extensions": {TASKS_EXTENSION: {}}});
        if has_resources {
            capabilities["resources"] = json!({"listChanged": true, "subscribe": true});
        }
        if has_prompts {
            capabilities["prompts"] = json!({"listChanged": true});
        }
        if has_resources || has_prompts {
            capabilities["completions"] = json!({});
        }
        let versions = Json::of(&Revision::ALL.map(Revision::as_str));
        let mut result = Object::new().with("supportedVersions", versions).with("capabilities", capabilities);
        if let Some(instructions) = &self.settings.instructions {
            result.set("instructions", instructions.as_str());
        }
        self.cacheable(result)
    }

    /// The scope is left to its default, `private`: only whoever deploys a server knows if its lists are secret.
    fn cacheable(&self, result: Object) -> Object {
        match self.settings.cache_time.as_millis() {
            0 => result,
            time => result.with("ttlMs", Json::of(&time)),
        }
    }

    fn page(&self, method: &Method, items: Json, next: Option<Cursor>) -> Object {
        let mut result = Object::new().with(method.list_key().unwrap_or_default(), items);
        if let Some(next) = next {
            result.set("nextCursor", next.write(method));
        }
        self.cacheable(result)
    }

    fn list<T>(&self, request: &Request, listing: &Listing<T>) -> Result<Object, Error> {
        let (items, next) = listing.page(Cursor::read(request)?.serial, self.settings.page_size);
        Ok(self.page(&request.method, items, next.map(|serial| Cursor { serial, within: None })))
    }

    /// The fixed resources, then those of each template that lists its own. The last page of the first kind
    /// also holds the first of the second, for clients that read only one page.
    async fn list_resources(&self, request: &Request, cx: &Context) -> Result<Object, Error> {
        let Cursor { mut serial, within } = Cursor::read(request)?;
        let mut items = Vec::new();
        if within.is_none() {
            let (fixed, next) = self.settings.catalog.read().resources.page(serial, self.settings.page_size);
            if let Some(serial) = next {
                return Ok(self.page(&request.method, fixed, Some(Cursor { serial, within: None })));
            }
            (items, serial) = (fixed.items().unwrap_or_default(), 0);
        }
        let lister_from = |serial| -> Option<(u64, Arc<ResourceDef>)> {
            let offer = self.settings.catalog.read();
            offer.templates.from(serial).find(|(_, it)| it.lister.is_some()).map(|(serial, it)| (serial, it.clone()))
        };
        let mut next = None;
        if let Some((serial, template)) = lister_from(serial)
            && let Some(list) = &template.lister
        {
            let page = list(cx.clone(), within.flatten()).await.map_err(ToolError::into_error)?;
            items.extend(page.resources.iter().map(Json::of));
            next = match page.next {
                Some(place) => Some(Cursor { serial, within: Some(Some(place)) }),
                None => lister_from(serial + 1).map(|(serial, _)| Cursor { serial, within: Some(None) }),
            };
        }
        Ok(self.page(&request.method, Json::array(&items), next))
    }

    async fn read_resource(&self, uri: &str, cx: &Context) -> Result<Object, Error> {
        let found = {
            let offer = self.settings.catalog.read();
            let fitting = |(_, it): (u64, &Arc<ResourceDef>)| Some((it.clone(), it.template.as_ref()?.matches(uri)?));
            offer
                .resources
                .get(uri)
                .map(|fixed| (fixed, Vec::new()))
                .or_else(|| offer.templates.from(0).find_map(fitting))
        };
        let (resource, variables) = found.ok_or_else(|| Error::resource_not_found(uri))?;
        resource.read(cx, uri, &variables).await
    }

    async fn complete(&self, request: &Request, cx: Context) -> Result<Object, Error> {
        #[derive(Deserialize)]
        struct Params {
            r#ref: Reference,
            argument: CompletionQuery,
            context: Option<Filled>,
        }
        #[derive(Deserialize)]
        struct Filled {
            arguments: Option<BTreeMap<String, String>>,
        }
        let Params { r#ref, argument, context } = request.decode()?;
        let query = CompletionQuery { others: context.and_then(|it| it.arguments).unwrap_or_default(), ..argument };
        let values = match r#ref {
            Reference::Prompt { name } => {
                let prompt = find(&self.settings.catalog.read().prompts, "prompt", &name)?;
                prompt.suggest(cx, query).await?
            }
            Reference::Resource { uri } => {
                let found = {
                    let offer = self.settings.catalog.read();
                    offer.templates.get(&uri).or_else(|| offer.resources.get(&uri))
                };
                let unknown = || Error::invalid_params(format!("Unknown resource template: {}", excerpt(&uri)));
                found.ok_or_else(unknown)?.suggest(cx, query).await?
            }
        };
        Ok(Object::new().with("completion", Json::of(&Completion::from(values))))
    }
}
