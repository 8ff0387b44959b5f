//! From a server's challenge to the metadata of its authorization server.

use std::time::Duration;

use http::{StatusCode, header};
use reqwest::{RequestBuilder, Response};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

use super::denied;
use crate::{
    Error, excerpt,
    outbound::http::{read_body, unreachable},
    util::is_loopback,
};

const REQUEST_TIME: Duration = Duration::from_secs(20);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

/// What a response says is wrong with the token.
#[derive(Clone, Default)]
pub(super) struct Challenge {
    metadata_url: Option<String>,
    pub scopes: Vec<String>,
    pub wants_more_scope: bool,
}

impl Challenge {
    /// `None` if another token would not help.
    pub fn of(response: &Response) -> Option<Self> {
        if !matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return None;
        }
        let headers =
            response.headers().get_all(header::WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let mut challenges = headers.flat_map(|text| http_auth::ChallengeParser::new(text).map_while(Result::ok));
        let params =
            challenges.find(|it| it.scheme.eq_ignore_ascii_case("bearer")).map(|it| it.params).unwrap_or_default();
        let param =
            |name| params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped());
        let challenge = Challenge {
            metadata_url: param("resource_metadata"),
            scopes: param("scope").unwrap_or_default().split_whitespace().map(String::from).collect(),
            wants_more_scope: param("error").as_deref() == Some("insufficient_scope"),
        };
        (challenge.wants_more_scope || response.status() == StatusCode::UNAUTHORIZED).then_some(challenge)
    }
}

/// RFC 9728
#[derive(Deserialize)]
pub(super) struct ResourceMetadata {
    pub resource: String,
    authorization_servers: Vec<String>,
    #[serde(default)]
    pub scopes_supported: Vec<String>,
}

/// RFC 8414
#[derive(Deserialize)]
pub(super) struct IssuerMetadata {
    pub issuer: String,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Url,
    pub registration_endpoint: Option<Url>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    #[serde(default)]
    pub scopes_supported: Vec<String>,
    #[serde(default)]
    pub code_challenge_methods_supported: Vec<String>,
    #[serde(default)]
    pub client_id_metadata_document_supported: bool,
    #[serde(default)]
    pub authorization_response_iss_parameter_supported: bool,
}

/// The requests that are made on behalf of one MCP server.
pub(crate) struct Agent {
    pub client: reqwest::Client,
    pub server: Url,
}

fn well_known(base: &Url, name: &str, path: &str) -> Option<Url> {
    base.join(&format!("/.well-known/{name}{}", path.trim_end_matches('/'))).ok()
}

impl Agent {
    /// Plain HTTP is for trials on this machine. A remote server must not be able to send us there.
    pub fn secure<'a>(&self, url: &'a Url) -> Result<&'a Url, Error> {
        let is_local = |url: &Url| url.host_str().is_some_and(is_loopback);
        match (url.scheme(), is_local(url)) {
            ("https", false) => Ok(url),
            ("http" | "https", true) if is_local(&self.server) => Ok(url),
            _ => Err(denied(format!("OAuth needs HTTPS, so {} is refused", url.origin().ascii_serialization()))),
        }
    }

    /// Sends a request and reads its JSON. A refusal is the inner error, as the server worded it.
    pub async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<Result<T, String>, Error> {
        let request = request.header(header::ACCEPT, "application/json").timeout(REQUEST_TIME);
        let mut response = request.send().await.map_err(|error| unreachable("the authorization server", error))?;
        let body = read_body(&mut response, MAX_DOCUMENT_BYTES).await?;
        if response.status().is_success()
            && let Ok(document) = serde_json::from_slice(&body)
        {
            return Ok(Ok(document));
        }
        let refusal: Value = serde_json::from_slice(&body).unwrap_or_default();
        let words: Vec<_> = ["error", "error_description"].iter().filter_map(|key| refusal[key].as_str()).collect();
        Ok(Err(if words.is_empty() {
            format!("an unexpected reply ({})", response.status())
        } else {
            excerpt(&words.join(": ")).into()
        }))
    }

    async fn first_found<T: DeserializeOwned>(&self, mut urls: Vec<Url>) -> Result<Option<T>, Error> {
        urls.dedup();
        for url in urls {
            if let Ok(document) = self.fetch(self.client.get(self.secure(&url)?.clone())).await? {
                return Ok(Some(document));
            }
        }
        Ok(None)
    }

    /// `preferred` is used if the server names it among its authorization servers.
    pub(super) async fn discover(
        &self,
        challenge: &Challenge,
        preferred: Option<&str>,
    ) -> Result<(ResourceMetadata, IssuerMetadata), Error> {
        let resource = self.resource_metadata(challenge).await?;
        let issuers = &resource.authorization_servers;
        let issuer = issuers.iter().find(|it| Some(it.as_str()) == preferred).or(issuers.first());
        let issuer = issuer.ok_or_else(|| denied("The server names no authorization server"))?;
        let metadata = self.issuer_metadata(issuer, |found: &IssuerMetadata| &found.issuer).await?;
        Ok((resource, metadata))
    }

    /// The metadata that `issuer` publishes, by RFC 8414 or OpenID Connect. `name_in` finds its `issuer` member.
    pub async fn issuer_metadata<T: DeserializeOwned>(
        &self,
        issuer: &str,
        name_in: fn(&T) -> &str,
    ) -> Result<T, Error> {
        let base = Url::parse(issuer).map_err(|_| denied("The server's authorization server is no URL"))?;
        let appended = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/')).parse().ok();
        let inserted =
            ["oauth-authorization-server", "openid-configuration"].map(|name| well_known(&base, name, base.path()));
        let found = self.first_found(inserted.into_iter().chain([appended]).flatten().collect()).await?;
        let metadata = found.ok_or_else(|| {
            denied(format!("{issuer} publishes no OAuth metadata; check the address, or use a fixed token instead"))
        })?;
        // `https://host` and `https://host/` lead to the same document, and servers mix them up.
        let named = name_in(&metadata);
        if named != issuer && !(base.path() == "/" && named.trim_end_matches('/') == issuer.trim_end_matches('/')) {
            return Err(denied(format!(
                "The metadata of {issuer} claims to be that of another issuer, so it is refused"
            )));
        }
        Ok(metadata)
    }

    async fn resource_metadata(&self, challenge: &Challenge) -> Result<ResourceMetadata, Error> {
        let server = self.secure(&self.server)?;
        let urls = match &challenge.metadata_url {
            Some(url) => vec![server.join(url).ok()],
            None => [server.path(), ""].map(|path| well_known(server, "oauth-protected-resource", path)).into(),
        };
        let origin = server.origin().ascii_serialization();
        let Some(metadata) = self.first_found::<ResourceMetadata>(urls.into_iter().flatten().collect()).await? else {
            // In 2025-03-26 the server was its own authorization server.
            let resource = format!("{origin}{}", server.path().trim_end_matches('/'));
            return Ok(ResourceMetadata {
                resource,
                authorization_servers: vec![origin],
                scopes_supported: Vec::new(),
            });
        };
        // Otherwise a server could have us fetch, and hand it, a token for another.
        let as_folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
        let covers = |resource: Url| {
            resource.origin() == server.origin() && as_folder(server).starts_with(&as_folder(&resource))
        };
        if !Url::parse(&metadata.resource).is_ok_and(covers) {
            return Err(denied(format!(
                "{origin} asks for a token for another resource, {}",
                excerpt(&metadata.resource)
            )));
        }
        Ok(metadata)
    }
}
