//! The client that the official conformance suite drives: `conformance_client URL`.

use mcp_ferrule::{
    OAuth, Remote, Revision, http_client,
    model::{CompletionQuery, Reference, Sampled},
    prelude::*,
    reqwest::redirect::Policy,
    schema,
    serde_json::Value,
};

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

fn oauth(scenario: &str, context: &Value) -> OAuth {
    // The suite's authorization server signs anyone in at once, so following its redirect is all a browser does.
    let browser = |page| async {
        let client = http_client().redirect(Policy::default()).build().expect("the client can be built");
        let _ = client.get(page).send().await;
    };
    let mut oauth = match context["client_id"].as_str() {
        Some(id) if scenario.contains("client-credentials") => OAuth::client_credentials(id),
        Some(id) => OAuth::browser(browser).client_id(id),
        None => OAuth::browser(browser).metadata_url("https://conformance-test.local/client-metadata.json"),
    };
    if let Some(secret) = context["client_secret"].as_str() {
        oauth = oauth.client_secret(secret);
    }
    if let Some(key) = context["private_key_pem"].as_str() {
        oauth = oauth.private_key(key);
    }
    oauth
}

/// Some value for each required argument.
fn sample_arguments(root: &Value) -> Value {
    let value = |name| match schema::types(root, name).first() {
        Some(&"number" | &"integer") => json!(2),
        Some(&"boolean") => json!(true),
        _ => json!("text"),
    };
    schema::properties(root)
        .filter(|(name, _)| schema::is_required(root, name))
        .map(|(name, _)| (name, value(name)))
        .collect()
}

/// Uses everything that the server offers.
async fn exercise(client: &Client, context: &Value) -> Fallible<()> {
    let tools = client.tools().await?;
    if let Some(calls) = context["toolCalls"].as_array() {
        for call in calls {
            client.call(call["name"].as_str().unwrap_or_default(), &call["arguments"]).await?;
        }
    } else if let Some(focal) = tools.iter().find(|tool| tool.name == "json_schema_2020_12_tool") {
        client.call("json_schema_echo", json!({"schema": focal.input_schema})).await?;
    } else {
        let calls =
            tools.iter().map(|tool| client.call(&tool.name, sample_arguments(&tool.input_schema)).into_future());
        for outcome in futures_util::future::join_all(calls).await {
            outcome.map_or_else(|error| eprintln!("{error}"), drop);
        }
    }
    if client.server().capabilities.has(&["resources"]) {
        for resource in client.resources().await? {
            client.read(&resource.uri).await?;
        }
    }
    if client.server().capabilities.has(&["prompts"]) {
        for prompt in client.prompts().await? {
            client.prompt(&prompt.name, ()).await?;
            if client.server().capabilities.has(&["completions"]) {
                client.complete(&Reference::Prompt { name: prompt.name }, &CompletionQuery::default()).await?;
            }
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Fallible<()> {
    let variable = |name| std::env::var(format!("MCP_CONFORMANCE_{name}")).unwrap_or_default();
    let context: Value = serde_json::from_str(&variable("CONTEXT")).unwrap_or_default();
    let remote =
        Remote::new(std::env::args().next_back().unwrap_or_default()).oauth(oauth(&variable("SCENARIO"), &context));
    let client = Client::http(remote)
        .name("ferrule-conformance", "1.0")
        .options(|options| {
            options.revision = Revision::parse(&variable("PROTOCOL_VERSION")).filter(|it| it.has_handshake())
        })
        .on_elicit(|_| async { Ok(Elicited::accept(json!({}))) })
        .on_sample(|_| async { Ok(Sampled::new("none", "A reply.")) })
        .roots(Vec::new())
        .connect()
        .await?;
    let outcome = exercise(&client, &context).await;
    client.close().await;
    outcome
}
