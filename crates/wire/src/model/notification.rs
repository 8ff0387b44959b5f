//! What a server says besides its replies.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Method, Request};

/// The severity of a log message, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    /// Detail for whoever looks for a fault.
    Debug,
    /// The normal course of things.
    Info,
    /// Normal, but worth noticing.
    Notice,
    /// Something may be wrong.
    Warning,
    /// Something has failed.
    Error,
    /// A part of the system has failed.
    Critical,
    /// Someone must act now.
    Alert,
    /// The system cannot be used.
    Emergency,
}

/// A log message for the client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogMessage {
    /// Its severity.
    pub level: LogLevel,
    /// Which part of the server speaks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logger: Option<String>,
    /// Text, or any JSON.
    pub data: Value,
}

/// How far a call has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Work done so far. It must grow with each report.
    pub progress: f64,
    /// Work in all, if known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<f64>,
    /// What is happening.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// Which changes a client wants to hear of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subscription {
    /// The list of tools.
    #[serde(rename = "toolsListChanged", skip_serializing_if = "std::ops::Not::not")]
    pub tools: bool,
    /// The list of prompts.
    #[serde(rename = "promptsListChanged", skip_serializing_if = "std::ops::Not::not")]
    pub prompts: bool,
    /// The list of resources.
    #[serde(rename = "resourcesListChanged", skip_serializing_if = "std::ops::Not::not")]
    pub resources: bool,
    /// The contents of these resources.
    #[serde(rename = "resourceSubscriptions", skip_serializing_if = "Vec::is_empty")]
    pub uris: Vec<String>,
}

impl Subscription {
    /// Changes to any of the three lists.
    pub fn lists() -> Self {
        Subscription { tools: true, prompts: true, resources: true, uris: Vec::new() }
    }

    /// Changes to one resource.
    pub fn resource(uri: impl Into<String>) -> Self {
        Subscription { uris: vec![uri.into()], ..Self::default() }
    }

    /// Whether `notification` is one of the changes wanted.
    pub fn covers(&self, notification: &Request) -> bool {
        match notification.method {
            Method::ToolsChanged => self.tools,
            Method::PromptsChanged => self.prompts,
            Method::ResourcesChanged => self.resources,
            Method::ResourceUpdated => notification.target().is_ok_and(|uri| self.uris.iter().any(|own| *own == uri)),
            _ => false,
        }
    }
}
