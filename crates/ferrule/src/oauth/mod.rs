//! The client's side of OAuth 2.1, as MCP profiles it.

mod authorizer;
mod browser;
pub(crate) mod discovery;
mod grants;
mod store;

use std::{collections::HashMap, sync::Arc};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use url::Url;

pub(crate) use self::authorizer::Authorizer;
pub use self::store::{TokenFolder, TokenStore};
use crate::{Error, ErrorKind};

/// How to get tokens for a server. Connections that are made from clones of one value share tokens and refreshes.
#[derive(Clone)]
pub struct OAuth {
    settings: Settings,
    authorizers: Arc<Mutex<HashMap<Url, Arc<Authorizer>>>>,
}

#[derive(Clone, Default)]
struct Settings {
    grant: Grant,
    client_id: Option<String>,
    client_secret: Option<String>,
    private_key: Option<String>,
    metadata_url: Option<String>,
    issuer: Option<String>,
    scopes: Vec<String>,
    redirect_port: u16,
    store: Option<Arc<dyn TokenStore>>,
    on_secret: Option<Arc<HearSecret>>,
}

#[derive(Clone, Default)]
enum Grant {
    #[default]
    Stored,
    Browser(Arc<OpenPage>),
    ClientCredentials,
}

type OpenPage = dyn Fn(Url) -> BoxFuture<'static, ()> + Send + Sync;
type HearSecret = dyn Fn(&str) + Send + Sync;

fn denied(message: impl Into<String>) -> Error {
    Error::local(ErrorKind::Unauthorized, message)
}

impl OAuth {
    fn with_grant(grant: Grant) -> Self {
        OAuth { settings: Settings { grant, ..Settings::default() }, authorizers: Arc::default() }
    }

    fn set(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        OAuth { authorizers: Arc::default(), ..self }
    }

    /// A person signs in: `open` shows them the page, which then redirects to a port on this machine.
    ///
    /// The client identifies itself by [`client_id`](Self::client_id), else by
    /// [`metadata_url`](Self::metadata_url) where the server supports that, else by registering.
    pub fn browser<F: Future<Output = ()> + Send + 'static>(open: impl Fn(Url) -> F + Send + Sync + 'static) -> Self {
        Self::with_grant(Grant::Browser(Arc::new(move |url| Box::pin(open(url)))))
    }

    /// A program signs in as itself, with a [`client_secret`](Self::client_secret) or a
    /// [`private_key`](Self::private_key).
    pub fn client_credentials(client_id: impl Into<String>) -> Self {
        Self::with_grant(Grant::ClientCredentials).client_id(client_id)
    }

    /// Uses and renews the tokens that an earlier sign-in left in `store`, and never asks anyone.
    pub fn stored(store: impl TokenStore) -> Self {
        Self::with_grant(Grant::Stored).store(store)
    }

    /// The id under which the client was registered beforehand.
    #[must_use]
    pub fn client_id(self, id: impl Into<String>) -> Self {
        self.set(|it| it.client_id = Some(id.into()))
    }

    /// The secret that belongs to the client id.
    #[must_use]
    pub fn client_secret(self, secret: impl Into<String>) -> Self {
        self.set(|it| it.client_secret = Some(secret.into()))
    }

    /// A P-256 or RSA key in PKCS #8 PEM, with which the client signs for itself (`private_key_jwt`).
    #[must_use]
    pub fn private_key(self, pem: impl Into<String>) -> Self {
        self.set(|it| it.private_key = Some(pem.into()))
    }

    /// The HTTPS address of the client's metadata document.
    #[must_use]
    pub fn metadata_url(self, url: impl Into<String>) -> Self {
        self.set(|it| it.metadata_url = Some(url.into()))
    }

    /// The only authorization server to deal with. Set it with a secret: otherwise the MCP server says, the first
    /// time, where the secret goes.
    #[must_use]
    pub fn issuer(self, issuer: impl Into<String>) -> Self {
        self.set(|it| it.issuer = Some(issuer.into()))
    }

    /// A scope to ask for besides those that the server names.
    #[must_use]
    pub fn scope(self, scope: impl Into<String>) -> Self {
        self.set(|it| it.scopes.push(scope.into()))
    }

    /// The port of `http://127.0.0.1:PORT/callback`, if the registration fixes it. Default: any free one.
    #[must_use]
    pub fn redirect_port(self, port: u16) -> Self {
        self.set(|it| it.redirect_port = port)
    }

    /// Keeps tokens in `store`. Default: in memory.
    #[must_use]
    pub fn store(self, store: impl TokenStore) -> Self {
        self.set(|it| it.store = Some(Arc::new(store)))
    }

    /// Tells `hear` each token and client secret before the server gets a token, so that a program can keep them out of
    /// its logs. It may hear one more than once.
    #[must_use]
    pub fn on_secret(self, hear: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.set(|it| it.on_secret = Some(Arc::new(hear)))
    }

    pub(crate) fn authorizer(&self, server: &Url, client: &reqwest::Client) -> Arc<Authorizer> {
        let make = || Authorizer::new(self.settings.clone(), server.clone(), client.clone());
        self.authorizers.lock().entry(server.clone()).or_insert_with(make).clone()
    }
}
