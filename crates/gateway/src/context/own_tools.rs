//! The gateway's own tools: their names, their definitions and their arguments.

use mcp_ferrule::{Error, Json, Object, Request};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::search::{DEFAULT_HITS, MAX_HITS};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OwnTool {
    SearchTools,
    /// Like the next, for tools that only read. A client can then allow it where it allows no write.
    CallReadTool,
    CallTool,
    ReadResult,
}

impl OwnTool {
    pub const ALL: [OwnTool; 4] = [OwnTool::SearchTools, OwnTool::CallTool, OwnTool::CallReadTool, OwnTool::ReadResult];

    pub const fn name(self) -> &'static str {
        match self {
            OwnTool::SearchTools => "search_tools",
            OwnTool::CallReadTool => "call_read_tool",
            OwnTool::CallTool => "call_tool",
            OwnTool::ReadResult => "read_result",
        }
    }

    /// Whether it is listed only when there are too many tools to list.
    pub fn is_for_search(self) -> bool {
        self != OwnTool::ReadResult
    }

    /// `catalogue` says what there is to search.
    pub fn definition(self, catalogue: &str) -> Json {
        let of_call =
            json!({"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": true}});
        let stays_here = json!({"readOnlyHint": true, "openWorldHint": false});
        let (description, required, properties, hints) = match self {
            OwnTool::SearchTools => (
                format!(
                    "Find tools by what they do; most are not listed. Each hit has a tool's name and arguments. {catalogue}"
                ),
                "query",
                json!({
                    "query": {"type": "string", "description": "One task, in a few words"},
                    "limit": {"type": "integer", "minimum": 1, "maximum": MAX_HITS, "default": DEFAULT_HITS},
                }),
                Some(stays_here),
            ),
            OwnTool::CallReadTool => (
                "Call a tool that search_tools has shown as read-only.".into(),
                "name",
                of_call,
                Some(json!({"readOnlyHint": true})),
            ),
            OwnTool::CallTool => ("Call any other tool that search_tools has found.".into(), "name", of_call, None),
            OwnTool::ReadResult => (
                "Read a result that was too large to show. Prefer `search` or `pointer` to paging through it all."
                    .into(),
                "uri",
                json!({
                    "uri": {"type": "string"},
                    "offset": {"type": "integer", "description": "The byte to start at"},
                    "search": {"type": "string", "description": "Show only the lines with this text"},
                    "pointer": {"type": "string", "description": "A JSON Pointer such as /items/0"},
                }),
                Some(stays_here),
            ),
        };
        let schema = json!({"type": "object", "required": [required], "properties": properties});
        let mut definition = json!({"name": self.name(), "description": description, "inputSchema": schema});
        if let Some(hints) = hints {
            definition["annotations"] = hints;
        }
        definition.into()
    }
}

/// The arguments of one of these tools. Models often send `null` or `""` for one that they mean to leave out.
pub(super) fn arguments_of<T: DeserializeOwned>(request: &Request, example: &str) -> Result<T, Error> {
    let given = request.arguments()?.members().unwrap_or_default();
    let meant: Object = given.into_iter().filter(|(_, it)| !it.is_null() && *it != Json::string("")).collect();
    meant.decode().map_err(|why| {
        let why = why.to_string();
        let why = mcp_ferrule::excerpt(why.split(" at line ").next().unwrap_or_default());
        Error::invalid_params(format!("Wrong arguments: {why}. Write them like {example}"))
    })
}

/// The call that a call to `call_tool` or `call_read_tool` stands for.
pub(crate) fn inner_call(request: &Request) -> Result<Request, Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Arguments {
        name: String,
        arguments: Option<Json>,
    }
    let Arguments { name, arguments } =
        arguments_of(request, r#"{"name": "SERVER__TOOL", "arguments": {"key": "value"}}"#)?;
    // Some models can only write an object of unknown shape as a string.
    let arguments = arguments.map_or(Json::EMPTY_OBJECT, |given| {
        given.as_str().and_then(|text| Json::from_text(text.into_owned()).ok()).unwrap_or(given)
    });
    Ok(request.clone().with("name", name.as_str()).with("arguments", arguments))
}
