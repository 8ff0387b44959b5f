//! Handlers that ask the client. Each works in both eras.

use mcp_ferrule::{Error, Json, Method, Request, ToolDef, prelude::*, serde_json::Value};

pub fn mount(server: Server) -> Server {
    let renamed = |mut tool: ToolDef, name: &str| {
        tool.definition.name = name.into();
        tool
    };
    server
        .tool(test_sampling)
        .tool(test_elicitation)
        .tool(test_elicitation_sep1034_defaults)
        .tool(test_elicitation_sep1330_enums)
        .tool(name)
        .tool(renamed(name(), "test_streaming_elicitation"))
        .tool(capital)
        .tool(renamed(capital(), "test_missing_capability"))
        .tool(roots)
        .tool(with_state)
        .tool(renamed(with_state(), "test_input_required_result_tampered_state"))
        .tool(three_at_once)
        .tool(two_in_turn)
        .tool(whatever_is_possible)
        .prompt(context)
}

/// Asks for a form with one required field, and returns what was put in it.
pub fn field(cx: &Context, key: &str, message: &str, name: &str, kind: &str) -> Result<Value, Error> {
    let form = json!({"type": "object", "properties": {name: {"type": kind}}, "required": [name]});
    Ok(cx.ask(key, &Elicitation::form(message, form))?.content.unwrap_or_default()[name].clone())
}

pub fn user_name(cx: &Context) -> Result<String, Error> {
    Ok(field(cx, "user_name", "What is your name?", "name", "string")?.as_str().unwrap_or("stranger").to_owned())
}

fn fill_in(cx: &Context, properties: Value) -> ToolResult<String> {
    let answer =
        cx.ask("form", &Elicitation::form("Fill this in", json!({"type": "object", "properties": properties})))?;
    Ok(format!("Elicitation completed: action={}, content={}", json!(answer.action), json!(answer.content)))
}

/// Asks the client's model.
#[tool]
async fn test_sampling(cx: Context, prompt: String) -> ToolResult<String> {
    Ok(format!("LLM response: {}", cx.sample(&Sampling::new(prompt, 100))?.text().unwrap_or_default()))
}

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Account {
    /// User's response
    username: String,
    /// User's email address
    email: String,
}

/// Asks the user.
#[tool]
async fn test_elicitation(cx: Context, message: String) -> ToolResult<String> {
    Ok(format!("User response: {}", json!(cx.elicit::<Account>(message)?)))
}

/// Asks for a form whose fields have defaults.
#[tool]
async fn test_elicitation_sep1034_defaults(cx: Context) -> ToolResult<String> {
    let properties = json!({
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": true},
    });
    fill_in(&cx, properties)
}

/// Asks for a form with every kind of choice.
#[tool]
async fn test_elicitation_sep1330_enums(cx: Context) -> ToolResult<String> {
    let plain = json!({"type": "string", "enum": ["option1", "option2", "option3"]});
    let titled = [1, 2, 3].map(|n| json!({"const": format!("value{n}"), "title": format!("Choice {n}")}));
    let properties = json!({
        "untitledSingle": plain,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    });
    fill_in(&cx, properties)
}

/// Greets the user by name.
#[tool(name = "test_input_required_result_elicitation")]
async fn name(cx: Context) -> ToolResult<String> {
    Ok(format!("Hello, {}!", user_name(&cx)?))
}

/// Asks the model for a capital.
#[tool(name = "test_input_required_result_sampling")]
async fn capital(cx: Context) -> ToolResult<Content> {
    Ok(cx.ask("capital_question", &Sampling::new("What is the capital of France?", 100))?.message.content)
}

/// Returns the client's roots.
#[tool(name = "test_input_required_result_list_roots")]
async fn roots(cx: Context) -> ToolResult<Json> {
    Ok(cx.ask("client_roots", &Request::new(Method::ListRoots))?)
}

/// Says whether a value from its first round came back.
#[tool(name = "test_input_required_result_request_state")]
async fn with_state(cx: Context) -> ToolResult<&'static str> {
    let mut is_first_round = false;
    cx.once("started", async { Ok(std::mem::replace(&mut is_first_round, true)) }).await?;
    field(&cx, "confirm", "Please confirm", "ok", "boolean")?;
    Ok(if is_first_round { "state-missing" } else { "state-ok" })
}

/// Asks three questions at once.
#[tool(name = "test_input_required_result_multiple_inputs")]
async fn three_at_once(cx: Context) -> ToolResult<Value> {
    let name = user_name(&cx);
    let greeting = cx.ask("greeting", &Sampling::new("Generate a greeting", 50));
    let roots = cx.ask("client_roots", &Request::new(Method::ListRoots));
    Ok(json!([name?, greeting?, roots?]))
}

/// Asks two questions in turn.
#[tool(name = "test_input_required_result_multi_round")]
async fn two_in_turn(cx: Context) -> ToolResult<Value> {
    let name = field(&cx, "step1", "Step 1: What is your name?", "name", "string")?;
    Ok(json!([name, field(&cx, "step2", "Step 2: What is your favorite color?", "color", "string")?]))
}

/// Asks the user if it can, and otherwise the model.
#[tool(name = "test_input_required_result_capabilities")]
async fn whatever_is_possible(cx: Context) -> ToolResult<Content> {
    match user_name(&cx) {
        Err(error) if error.is_missing_capability() => {
            Ok(cx.sample(&Sampling::new("Invent a name", 10))?.message.content)
        }
        name => Ok(name?.into()),
    }
}

/// Asks the user for its context.
#[prompt(name = "test_input_required_result_prompt")]
async fn context(cx: Context) -> ToolResult<String> {
    Ok(field(&cx, "user_context", "What context should the prompt use?", "context", "string")?.to_string())
}
