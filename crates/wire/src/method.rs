//! The names of requests and notifications.

use std::fmt;

macro_rules! methods {
    ($($variant:ident = $name:literal,)*) => {
        /// The method of a request or notification, in any revision.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Method {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
            /// Any other method.
            Other(Box<str>),
        }

        impl Method {
            /// The name on the wire.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other(name) => name,
                }
            }
        }

        impl From<&str> for Method {
            fn from(name: &str) -> Self {
                match name {
                    $($name => Self::$variant,)*
                    _ => Self::Other(name.into()),
                }
            }
        }
    };
}

methods! {
    CallTool = "tools/call",
    ListTools = "tools/list",
    ListResources = "resources/list",
    ListResourceTemplates = "resources/templates/list",
    ReadResource = "resources/read",
    ListPrompts = "prompts/list",
    GetPrompt = "prompts/get",
    Complete = "completion/complete",
    Discover = "server/discover",
    Listen = "subscriptions/listen",
    GetTask = "tasks/get",
    UpdateTask = "tasks/update",
    CancelTask = "tasks/cancel",

    Elicit = "elicitation/create",
    Sample = "sampling/createMessage",
    ListRoots = "roots/list",

    Initialize = "initialize",
    Ping = "ping",
    SetLogLevel = "logging/setLevel",
    Subscribe = "resources/subscribe",
    Unsubscribe = "resources/unsubscribe",

    Initialized = "notifications/initialized",
    Cancelled = "notifications/cancelled",
    Progress = "notifications/progress",
    Log = "notifications/message",
    Acknowledged = "notifications/subscriptions/acknowledged",
    ToolsChanged = "notifications/tools/list_changed",
    PromptsChanged = "notifications/prompts/list_changed",
    ResourcesChanged = "notifications/resources/list_changed",
    ResourceUpdated = "notifications/resources/updated",
}

impl Method {
    /// Whether the method exists only in the handshake revisions.
    pub fn is_handshake_only(&self) -> bool {
        matches!(self, Self::Initialize | Self::Ping | Self::SetLogLevel | Self::Subscribe | Self::Unsubscribe)
    }

    /// Whether the method exists only in the modern revision.
    pub fn is_modern_only(&self) -> bool {
        matches!(self, Self::Discover | Self::Listen | Self::GetTask | Self::UpdateTask | Self::CancelTask)
    }

    /// Whether a server may answer with questions.
    pub fn may_ask(&self) -> bool {
        matches!(self, Self::CallTool | Self::ReadResource | Self::GetPrompt)
    }

    /// Whether results carry `ttlMs` and `cacheScope`.
    pub fn is_cacheable(&self) -> bool {
        matches!(self, Self::Discover | Self::ReadResource) || self.list_key().is_some()
    }

    /// For a paginated list, the member of the result that holds the items.
    pub fn list_key(&self) -> Option<&'static str> {
        match self {
            Self::ListTools => Some("tools"),
            Self::ListResources => Some("resources"),
            Self::ListResourceTemplates => Some("resourceTemplates"),
            Self::ListPrompts => Some("prompts"),
            _ => None,
        }
    }

    /// The parameter that says what the request is about.
    pub fn target_key(&self) -> Option<&'static str> {
        match self {
            Self::CallTool | Self::GetPrompt => Some("name"),
            Self::ReadResource | Self::Subscribe | Self::Unsubscribe | Self::ResourceUpdated => Some("uri"),
            Self::GetTask | Self::UpdateTask | Self::CancelTask => Some("taskId"),
            _ => None,
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
