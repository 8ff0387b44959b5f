//! The authorization code flow: a page for the user, and a port on this machine for the redirect.

use std::{collections::HashMap, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures_util::{StreamExt, stream::FuturesUnordered};
use sha2::{Digest, Sha256};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};
use url::Url;

use super::{denied, discovery::IssuerMetadata};
use crate::{Error, excerpt, random_id};

const SIGN_IN_TIME: Duration = Duration::from_secs(600);
const MAX_VISITORS: usize = 64;

/// One attempt to sign in.
pub(super) struct SignIn {
    listener: TcpListener,
    pub redirect_uri: Url,
    pub verifier: String,
    state: String,
}

impl SignIn {
    pub async fn listen(port: u16) -> Result<Self, Error> {
        let cannot = |why| denied(format!("Cannot listen on port {port} for the sign-in's redirect: {why}"));
        let listener = TcpListener::bind(("127.0.0.1", port)).await.map_err(cannot)?;
        let redirect_uri =
            format!("http://{}/callback", listener.local_addr().map_err(cannot)?).parse().expect("this is a URL");
        Ok(SignIn { listener, redirect_uri, verifier: random_id() + &random_id(), state: random_id() })
    }

    /// Adds this attempt's own parameters to the address of the page.
    pub fn add_to(&self, page: &mut Url) {
        page.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("redirect_uri", self.redirect_uri.as_str())
            .append_pair("state", &self.state)
            .append_pair("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&self.verifier)))
            .append_pair("code_challenge_method", "S256");
    }

    /// Waits for the redirect, and returns its code.
    pub async fn code(&self, issuer: &IssuerMetadata) -> Result<String, Error> {
        let late = |_| denied(format!("Nobody signed in within {} minutes", SIGN_IN_TIME.as_secs() / 60));
        let mut answer = timeout(SIGN_IN_TIME, self.redirect()).await.map_err(late)?;
        let is_genuine =
            answer.get("iss").map_or(!issuer.authorization_response_iss_parameter_supported, |it| *it == issuer.issuer);
        if !is_genuine {
            return Err(denied(format!("The redirect did not come from {}, so it is refused", issuer.issuer)));
        }
        answer.remove("code").ok_or_else(|| {
            let words: Vec<_> = ["error", "error_description"].iter().filter_map(|key| answer.remove(*key)).collect();
            denied(format!("The sign-in failed: {}", excerpt(&words.join(": "))))
        })
    }

    /// Browsers also open connections that they never use, and ask for icons.
    async fn redirect(&self) -> HashMap<String, String> {
        let mut visitors = FuturesUnordered::new();
        loop {
            tokio::select! {
                Ok((socket, _)) = self.listener.accept(), if visitors.len() < MAX_VISITORS => {
                    visitors.push(timeout(Duration::from_secs(10), self.greet(socket)));
                }
                Some(visit) = visitors.next() => {
                    if let Ok(Some(answer)) = visit {
                        return answer;
                    }
                }
                else => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn greet(&self, mut socket: TcpStream) -> Option<HashMap<String, String>> {
        let mut lines = BufReader::new((&mut socket).take(64 << 10)).lines();
        let url = self.redirect_uri.join(lines.next_line().await.ok()??.split(' ').nth(1)?).ok()?;
        while !lines.next_line().await.ok()??.is_empty() {}
        let answer: HashMap<_, _> = url.query_pairs().into_owned().collect();
        let is_ours = answer.get("state") == Some(&self.state);
        let (status, text) = if is_ours {
            ("200 OK", "You can close this page and go back to the program.")
        } else {
            ("404 Not Found", "")
        };
        let head = format!(
            "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {}\r\nconnection: close",
            text.len()
        );
        let _ = socket.write_all(format!("{head}\r\n\r\n{text}").as_bytes()).await;
        is_ours.then_some(answer)
    }
}
