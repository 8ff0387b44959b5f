//! JSON from hosts that the user has named.

use std::time::Duration;

use mcp_ferrule::{
    Json, excerpt, http_client,
    prelude::*,
    reqwest::{self, redirect::Policy},
};
use url::Url;

const TIME_LIMIT: Duration = Duration::from_secs(15);
const MAX_BYTES: usize = 2 << 20;
const MAX_REDIRECTS: usize = 5;

/// The hosts that `fetch_json_data` may reach.
pub struct Hosts {
    /// Each host as a URL writes it, and its port if only one is allowed.
    allowed: Vec<(String, Option<u16>)>,
    client: reqwest::Client,
}

impl Hosts {
    /// Each of `hosts` is a name or an address, with or without a port. It does not cover subdomains.
    pub fn new(hosts: &[String]) -> Result<Self, String> {
        let read = |text: &String| {
            let authority = text.split_once("://").map_or(text.as_str(), |(_, rest)| rest).trim_end_matches('/');
            let url = Url::parse(&format!("http://{authority}"))
                .ok()
                .filter(|_| !authority.contains(['/', '@', '*', '?', '#']));
            let port = authority.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
            let host = url.and_then(|url| url.host_str().map(String::from));
            host.map(|host| (host, port)).ok_or("--fetch takes one host, such as api.example.com or localhost:8080")
        };
        let client = http_client().redirect(Policy::none()).build().map_err(|why| why.to_string())?;
        Ok(Hosts { allowed: hosts.iter().map(read).collect::<Result<_, _>>()?, client })
    }

    /// Adds `fetch_json_data` to `server`.
    pub fn mount(self, server: Server) -> Server {
        let description = format!(
            "GET a URL and return its JSON. Not for web pages. Only these hosts can be reached: {}.",
            self.names()
        );
        server.tool(fetch_json_data().description(description).timeout(TIME_LIMIT)).state(self)
    }

    fn names(&self) -> String {
        let name = |(host, port): &(String, Option<u16>)| port.map_or(host.clone(), |port| format!("{host}:{port}"));
        self.allowed.iter().map(name).collect::<Vec<_>>().join(", ")
    }

    fn check(&self, url: &Url) -> Result<(), String> {
        let is_it = |(host, port): &(String, Option<u16>)| {
            url.host_str() == Some(host) && (port.is_none() || *port == url.port_or_known_default())
        };
        if matches!(url.scheme(), "http" | "https") && self.allowed.iter().any(is_it) {
            return Ok(());
        }
        let place = &url[..url::Position::BeforeUsername];
        let host = &url[url::Position::BeforeHost..url::Position::AfterPort];
        Err(format!(
            "{place}{} is not allowed. Only http and https URLs on these hosts are: {}.",
            excerpt(host),
            self.names()
        ))
    }
}

#[tool(read_only)]
async fn fetch_json_data(hosts: State<Hosts>, url: String) -> ToolResult<Json> {
    let mut url =
        Url::parse(&url).map_err(|why| format!("`url` must be a full URL, starting with https:// ({why})."))?;
    for _ in 0..=MAX_REDIRECTS {
        hosts.check(&url)?;
        let mut response = hosts.client.get(url.clone()).header("accept", "application/json").send().await?;
        let status = response.status();
        if let Some(location) = response.headers().get("location").filter(|_| status.is_redirection()) {
            url = url.join(location.to_str()?)?;
            continue;
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_BYTES {
                return Err(format!(
                    "The reply is over the limit of {MAX_BYTES} bytes; ask for less, with a filter or a page."
                )
                .into());
            }
        }
        let start = excerpt(&String::from_utf8_lossy(&body)).into_owned();
        if !status.is_success() {
            return Err(format!("The host answered {status}: {start}").into());
        }
        return Json::from_text(body).map_err(|why| format!("The reply is not JSON ({why}): {start}").into());
    }
    Err(format!("The URL redirects more than {MAX_REDIRECTS} times.").into())
}
