//! What tools, resources and prompts return.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Extra, Resource};
use crate::{
    Error, ErrorKind, Json, Object, excerpt,
    json::{text::write_string, write_list},
};

/// One block of a result or message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Content {
    /// Text.
    Text {
        /// What it says.
        text: String,
        /// Annotations, `_meta`, and members that we do not know.
        #[serde(flatten)]
        extra: Extra,
    },
    /// A picture.
    Image {
        /// Its bytes in Base64.
        data: String,
        /// Such as `image/png`.
        mime_type: String,
        /// Annotations, `_meta`, and members that we do not know.
        #[serde(flatten)]
        extra: Extra,
    },
    /// A sound.
    Audio {
        /// Its bytes in Base64.
        data: String,
        /// Such as `audio/wav`.
        mime_type: String,
        /// Annotations, `_meta`, and members that we do not know.
        #[serde(flatten)]
        extra: Extra,
    },
    /// A resource, whole.
    Resource {
        /// Its URI and contents.
        resource: Box<ResourceContents>,
        /// Annotations, `_meta`, and members that we do not know.
        #[serde(flatten)]
        extra: Extra,
    },
    /// A resource that can be read separately.
    ResourceLink(Box<Resource>),
    /// A block of any other type, as it came.
    #[serde(untagged)]
    Other(Value),
}

impl Content {
    /// A block of text.
    pub fn text(text: impl Into<String>) -> Self {
        Content::Text { text: text.into(), extra: Extra::new() }
    }

    /// An image.
    pub fn image(bytes: impl AsRef<[u8]>, mime_type: &str) -> Self {
        Content::Image { data: BASE64_STANDARD.encode(bytes), mime_type: mime_type.into(), extra: Extra::new() }
    }

    /// A sound.
    pub fn audio(bytes: impl AsRef<[u8]>, mime_type: &str) -> Self {
        Content::Audio { data: BASE64_STANDARD.encode(bytes), mime_type: mime_type.into(), extra: Extra::new() }
    }

    /// An embedded resource.
    pub fn resource(contents: ResourceContents) -> Self {
        Content::Resource { resource: Box::new(contents), extra: Extra::new() }
    }

    /// The text, if this is a block of text.
    pub fn as_text(&self) -> Option<&str> {
        if let Content::Text { text, .. } = self { Some(text) } else { None }
    }

    /// Plain text, by far the commonest block, takes a faster path than serde's.
    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Content::Text { text, extra } if extra.is_empty() => {
                out.extend_from_slice(br#"{"type":"text","text":"#);
                write_string(text, out);
                out.push(b'}');
            }
            other => Json::of(other).write(out),
        }
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Content::text(text)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Content::text(text)
    }
}

/// The result of a tool call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolOutput {
    /// What the model reads.
    pub content: Vec<Content>,
    /// The same for programs, in the shape of the tool's output schema.
    pub structured: Option<Json>,
    /// Whether the tool failed.
    pub is_error: bool,
    /// All other members.
    pub extra: Object,
}

impl ToolOutput {
    /// A success with one block.
    pub fn new(content: impl Into<Content>) -> Self {
        ToolOutput { content: vec![content.into()], ..Self::default() }
    }

    /// A failure. The model reads `message`, so it should say how to do better.
    pub fn error(message: impl Into<String>) -> Self {
        ToolOutput { is_error: true, ..Self::new(message.into()) }
    }

    /// The blocks of text, joined by newlines.
    pub fn text(&self) -> String {
        self.content.iter().filter_map(Content::as_text).collect::<Vec<_>>().join("\n")
    }

    /// Turns a failed tool into an error of kind [`ErrorKind::Tool`].
    pub fn success(self) -> Result<Self, Error> {
        if self.is_error { Err(Error::local(ErrorKind::Tool, self.text())) } else { Ok(self) }
    }

    /// The result as a `T`: from the structured content if there is any, otherwise from the text.
    /// A failed tool gives an error of kind [`ErrorKind::Tool`].
    pub fn parse<T: DeserializeOwned>(self) -> Result<T, Error> {
        let output = self.success()?;
        let (text, parsed) = if let Some(structured) = &output.structured {
            // SDKs wrap values that are not objects as {"result": value}.
            let wrapped = || structured.get("result")?.decode().ok();
            (structured.to_string(), structured.decode().or_else(|why| wrapped().ok_or(why)))
        } else {
            let text = output.text();
            // JSON text is read as JSON, except that a string is never stripped of its quotes.
            let json = Some(&text).filter(|text| !text.trim_start().starts_with('"'));
            let parsed = json.and_then(|text| serde_json::from_str(text).ok());
            let parsed = parsed.map_or_else(|| T::deserialize(Value::from(text.as_str())), Ok);
            (text, parsed)
        };
        parsed.map_err(|why| Error::internal(format!("Unexpected result ({why}): {}", excerpt(&text))))
    }

    /// Reads the result of `tools/call`.
    pub fn from_result(mut result: Object) -> serde_json::Result<Self> {
        Ok(ToolOutput {
            content: result.remove("content").map_or(Ok(Vec::new()), |content| content.decode())?,
            structured: result.remove("structuredContent"),
            is_error: result.remove("isError") == Some(Json::TRUE),
            extra: result,
        })
    }

    /// The result of `tools/call`.
    pub fn into_result(self) -> Object {
        let size = self.content.iter().filter_map(Content::as_text).map(|text| text.len() / 8 * 9 + 48).sum();
        let content = Json::written(size, |out| write_list(b"[]", &self.content, out, Content::write));
        let mut result = self.extra.with("content", content);
        if let Some(structured) = self.structured {
            result.set("structuredContent", structured);
        }
        if self.is_error {
            result.set("isError", Json::TRUE);
        }
        result
    }
}

/// The contents of a resource: `text` or `blob`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceContents {
    /// Its address. A handler may leave it empty, to mean the one that was asked for.
    pub uri: String,
    /// Its media type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mime_type: Option<String>,
    /// The contents, if they are text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The contents in Base64, if they are not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blob: Option<String>,
    /// All other members.
    #[serde(flatten)]
    pub extra: Extra,
}

impl ResourceContents {
    /// Text.
    pub fn text(text: impl Into<String>) -> Self {
        ResourceContents { text: Some(text.into()), ..Self::default() }
    }

    /// Binary data.
    pub fn binary(bytes: impl AsRef<[u8]>) -> Self {
        ResourceContents { blob: Some(BASE64_STANDARD.encode(bytes)), ..Self::default() }
    }

    /// Sets the address.
    #[must_use]
    pub fn uri(self, uri: impl Into<String>) -> Self {
        ResourceContents { uri: uri.into(), ..self }
    }

    /// Sets the media type.
    #[must_use]
    pub fn mime_type(self, mime_type: impl Into<String>) -> Self {
        ResourceContents { mime_type: Some(mime_type.into()), ..self }
    }

    /// The contents as bytes, unless they are missing or bad Base64.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        self.text.clone().map(String::into_bytes).or_else(|| BASE64_STANDARD.decode(self.blob.as_ref()?).ok())
    }
}

/// Who speaks in a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// The person.
    User,
    /// The model.
    Assistant,
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PromptMessage {
    /// Who speaks.
    pub role: Role,
    /// What they say.
    pub content: Content,
}

impl PromptMessage {
    /// A turn of the user.
    pub fn user(content: impl Into<Content>) -> Self {
        PromptMessage { role: Role::User, content: content.into() }
    }

    /// A turn of the model.
    pub fn assistant(content: impl Into<Content>) -> Self {
        PromptMessage { role: Role::Assistant, content: content.into() }
    }
}

/// A prompt, filled in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PromptOutput {
    /// What it is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The conversation.
    pub messages: Vec<PromptMessage>,
}
