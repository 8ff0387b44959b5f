//! Bearer tokens in HTTP (RFC 6750): where they are, and how a client learns to get one.

use http::{HeaderMap, HeaderValue, StatusCode, header};

use super::response::{self, Refusal, Response};
use crate::{
    Auth, Caller, Error,
    auth::{Rejection, Validity},
};

pub(super) async fn admit(auth: &Auth, headers: &HeaderMap) -> Result<(Caller, Validity), Response> {
    let token = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let Some((_, token)) = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return Err(unauthorized(auth, "This server needs a token; send Authorization: Bearer TOKEN", None));
    };
    auth.identify(token.trim()).await.map_err(|rejection| match rejection {
        Rejection::Invalid(why) => unauthorized(auth, why, Some("invalid_token")),
        Rejection::LacksScope(scope) => {
            Refusal::with_status(StatusCode::FORBIDDEN, Error::insufficient_scope(&scope)).into_response()
        }
        Rejection::Unavailable => {
            let why = "Tokens cannot be checked, as the authorization server does not answer; try again";
            Refusal::with_status(StatusCode::SERVICE_UNAVAILABLE, Error::internal(why)).into_response()
        }
    })
}

fn unauthorized(auth: &Auth, why: &'static str, error: Option<&str>) -> Response {
    let mut challenge = String::from(r#"Bearer realm="mcp""#);
    challenge.extend(error.map(|error| format!(r#", error="{error}", error_description="{why}""#)));
    challenge
        .extend(Some(auth.offered_scopes().join(" ")).filter(|it| !it.is_empty()).map(|it| format!(", scope={it:?}")));
    let mut response = Refusal::new(StatusCode::UNAUTHORIZED, why).into_response();
    response.headers_mut().extend(challenge.parse().map(|value| (header::WWW_AUTHENTICATE, value)));
    response
}

/// Completes the challenge of a response that has one.
pub(super) fn point_to_metadata(mut response: Response, auth: &Auth) -> Response {
    if response.status().is_client_error()
        && let Some((challenge, url)) =
            response.headers_mut().get_mut(header::WWW_AUTHENTICATE).zip(auth.metadata_url())
        && let Ok(whole) = format!(r#"{}, resource_metadata="{url}""#, challenge.to_str().unwrap_or_default()).parse()
    {
        *challenge = whole;
    }
    response
}

pub(super) fn metadata(auth: &Auth) -> Response {
    let Some(metadata) = auth.metadata() else {
        return Refusal::new(StatusCode::NOT_FOUND, "This server has no OAuth; ask its operator for a token")
            .into_response();
    };
    let mut response = response::document(StatusCode::OK, metadata.to_string().into());
    response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    response
}
