//! What handlers may return.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::{ToolError, ToolResult, schema};
use crate::{
    Json, Object,
    model::{Content, PromptMessage, PromptOutput, ResourceContents, ToolOutput},
};

/// A result that goes as JSON. A tool that returns it has `T` as its output schema; a `T` that is no object
/// goes as `{"result": …}`, which is all that handshake revisions allow.
pub struct Structured<T>(pub T);

/// What a tool may return.
#[diagnostic::on_unimplemented(
    message = "a tool cannot return `{Self}`",
    note = "return text, a number, `Content` or `ToolOutput`, or a `ToolResult` of one",
    note = "for a type of your own, derive `Serialize` and `JsonSchema` and return `Structured<{Self}>`"
)]
pub trait IntoToolOutput {
    /// The schema of the structured content, if there is any.
    fn output_schema() -> Option<Value> {
        None
    }

    /// Makes the result.
    fn into_output(self) -> ToolResult<ToolOutput>;
}

/// What a resource may return.
#[diagnostic::on_unimplemented(
    message = "a resource cannot return `{Self}`",
    note = "return `String`, `Vec<u8>`, `Structured<T>` or `ResourceContents`, or an `Option` or `ToolResult` of one"
)]
pub trait IntoContents {
    /// Makes the contents. None at all means that there is no such resource.
    fn into_contents(self) -> ToolResult<Vec<ResourceContents>>;
}

/// What a prompt may return.
#[diagnostic::on_unimplemented(
    message = "a prompt cannot return `{Self}`",
    note = "return `String`, `PromptMessage` or `Vec<PromptMessage>`, or a `ToolResult` of one"
)]
pub trait IntoMessages {
    /// Makes the filled-in prompt.
    fn into_messages(self) -> ToolResult<PromptOutput>;
}

macro_rules! convert {
    ($trait:ident::$method:ident -> $output:ty { $($($kind:ty),+ => |$value:pat_param| $body:expr;)* }) => {
        $($(#[diagnostic::do_not_recommend]
        impl $trait for $kind {
            fn $method(self) -> ToolResult<$output> {
                let $value = self;
                Ok($body)
            }
        })+)*
    };
}

convert!(IntoToolOutput::into_output -> ToolOutput {
    ToolOutput => |output| output;
    String, &str, Content => |content| ToolOutput::new(content);
    Vec<Content> => |content| ToolOutput { content, ..ToolOutput::default() };
    () => |()| ToolOutput::default();
    bool, i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize, f32, f64, Value, Json =>
        |value| ToolOutput::new(value.to_string());
});

convert!(IntoContents::into_contents -> Vec<ResourceContents> {
    Vec<ResourceContents> => |all| all;
    ResourceContents => |one| vec![one];
    String, &str => |text| vec![ResourceContents::text(text)];
    Vec<u8> => |bytes| vec![ResourceContents::binary(bytes)];
    Value, Json => |json| vec![ResourceContents::text(json.to_string()).mime_type("application/json")];
});

convert!(IntoMessages::into_messages -> PromptOutput {
    PromptOutput => |output| output;
    Vec<PromptMessage> => |messages| PromptOutput { messages, description: None };
    PromptMessage => |message| vec![message].into_messages()?;
    String, &str => |text| PromptMessage::user(text).into_messages()?;
});

impl<T: IntoToolOutput, E: Into<ToolError>> IntoToolOutput for Result<T, E> {
    fn output_schema() -> Option<Value> {
        T::output_schema()
    }

    fn into_output(self) -> ToolResult<ToolOutput> {
        self.map_err(Into::into)?.into_output()
    }
}

impl<T: IntoContents, E: Into<ToolError>> IntoContents for Result<T, E> {
    fn into_contents(self) -> ToolResult<Vec<ResourceContents>> {
        self.map_err(Into::into)?.into_contents()
    }
}

impl<T: IntoMessages, E: Into<ToolError>> IntoMessages for Result<T, E> {
    fn into_messages(self) -> ToolResult<PromptOutput> {
        self.map_err(Into::into)?.into_messages()
    }
}

impl<T: IntoContents> IntoContents for Option<T> {
    fn into_contents(self) -> ToolResult<Vec<ResourceContents>> {
        self.map_or(Ok(Vec::new()), T::into_contents)
    }
}

impl<T: Serialize> IntoContents for Structured<T> {
    fn into_contents(self) -> ToolResult<Vec<ResourceContents>> {
        Json::encode(&self.0)?.into_contents()
    }
}

impl<T: Serialize + JsonSchema> IntoToolOutput for Structured<T> {
    fn output_schema() -> Option<Value> {
        let mut schema = schema::for_output::<T>();
        if schema["type"] == "object" {
            return Some(schema);
        }
        let definitions = schema.as_object_mut().and_then(|schema| schema.shift_remove("$defs"));
        let mut wrapper = json!({"type": "object", "properties": {"result": schema}, "required": ["result"]});
        if let Some(definitions) = definitions {
            wrapper["$defs"] = definitions;
        }
        Some(wrapper)
    }

    fn into_output(self) -> ToolResult<ToolOutput> {
        let json = Json::encode(&self.0)?;
        let text = ToolOutput::new(json.to_string());
        // An `Option` or an enum can give an object although its schema is not one.
        let is_plain = json.is_object() && schema::is_object::<T>();
        let structured = if is_plain { json } else { Object::new().with("result", json).to_json() };
        Ok(ToolOutput { structured: Some(structured), ..text })
    }
}
