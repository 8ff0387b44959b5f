//! `ferrule login`

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use clap::Args;
use mcp_ferrule::{Client, OAuth, Remote, TokenFolder, TokenStore, reqwest::Url};

use crate::{
    exit::{Exit, Failure, interrupted, usage},
    home,
    settings::read_variable,
};

#[derive(Args)]
pub struct Login {
    /// The server's MCP endpoint
    url: String,
    /// Ask for this scope too
    #[arg(long)]
    scope: Vec<String>,
    /// The id of a client that you registered by hand
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The variable that holds its secret
    #[arg(long, value_name = "NAME", requires = "client_id")]
    client_secret_env: Option<String>,
    /// Sign in as that client itself, with no browser
    #[arg(long, requires = "client_secret_env")]
    client_credentials: bool,
    /// The address of a client ID metadata document that you host
    #[arg(long, value_name = "URL", conflicts_with = "client_id")]
    client_metadata: Option<String>,
    /// Deal with this authorization server only
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// The port in the redirect URI, http://127.0.0.1:PORT/callback [default: any free one]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address of the sign-in page
    #[arg(long)]
    no_browser: bool,
}

/// Hides earlier tokens, which stay as they are unless the sign-in succeeds.
#[derive(Clone)]
struct Afresh {
    files: TokenFolder,
    saved: Arc<Mutex<Option<String>>>,
}

impl TokenStore for Afresh {
    fn load(&self, _: &str) -> io::Result<Option<String>> {
        Ok(self.saved.lock().expect("nothing panics with the lock").clone())
    }

    fn save(&self, server: &str, secret: &str) -> io::Result<()> {
        let _lock = self.files.lock(server)?;
        *self.saved.lock().expect("nothing panics with the lock") = Some(secret.to_owned());
        self.files.save(server, secret)
    }

    /// Other processes must not wait while a person signs in.
    fn lock(&self, _: &str) -> io::Result<Box<dyn Send>> {
        Ok(Box::new(()))
    }
}

impl Login {
    fn oauth(&self) -> Result<OAuth, Failure> {
        let no_browser = self.no_browser;
        let open = move |page: Url| async move {
            eprintln!("Sign in at:\n{page}");
            if !no_browser {
                tokio::task::spawn_blocking(move || webbrowser::open(page.as_str()));
            }
        };
        let mut oauth = match &self.client_id {
            Some(id) if self.client_credentials => OAuth::client_credentials(id),
            Some(id) => OAuth::browser(open).client_id(id),
            None => OAuth::browser(open),
        };
        if let Some(name) = &self.client_secret_env {
            oauth = oauth.client_secret(read_variable(name).map_err(usage)?);
        }
        oauth = self.client_metadata.iter().fold(oauth, OAuth::metadata_url);
        oauth = self.issuer.iter().fold(oauth, OAuth::issuer);
        oauth = self.port.into_iter().fold(oauth, OAuth::redirect_port);
        Ok(self.scope.iter().flat_map(|scopes| scopes.split_whitespace()).fold(oauth, OAuth::scope))
    }

    pub async fn run(self) -> Result<(), Failure> {
        let store = Afresh { files: home::tokens()?, saved: Arc::default() };
        let remote = Remote::new(&self.url).oauth(self.oauth()?.store(store.clone()));
        let sign_in = async {
            let patient = |options: &mut mcp_ferrule::ConnectOptions| {
                (options.start_time, options.quiet_time) = (Duration::from_secs(660), None)
            };
            let client = Client::http(remote.clone()).options(patient).connect().await?;
            // Some servers let anyone connect, and ask for a token only after that.
            let listed = client.tools().await;
            client.close().await;
            listed
        };
        tokio::select! {
            listed = sign_in => drop(listed?),
            () = interrupted() => return Err(Exit::Interrupted.because("")),
        }
        match store.load("") {
            Ok(Some(_)) => eprintln!("Signed in to {remote}. The tokens are in {}.", store.files.0.display()),
            _ => eprintln!("{remote} did not ask for a sign-in."),
        }
        Ok(())
    }
}
