//! Where tokens are kept between runs.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use url::Url;

use crate::{digest, platform};

/// Storage for one secret text for each server. The methods may block.
pub trait TokenStore: Send + Sync + 'static {
    /// What was last saved for `server`.
    fn load(&self, server: &str) -> io::Result<Option<String>>;

    /// Replaces what is saved for `server`.
    fn save(&self, server: &str, secret: &str) -> io::Result<()>;

    /// Keeps other processes from renewing the tokens of `server` until the value is dropped. A refresh token is
    /// often good for one use only.
    fn lock(&self, server: &str) -> io::Result<Box<dyn Send>>;
}

/// A folder with a file for each server, which only its owner can read.
#[derive(Clone)]
pub struct TokenFolder(pub PathBuf);

impl TokenFolder {
    fn path(&self, server: &str, extension: &str) -> PathBuf {
        self.0.join(format!("{}.{extension}", digest([server])))
    }

    fn create(&self, server: &str, extension: &str) -> io::Result<File> {
        platform::create_private_dir(&self.0)?;
        platform::private_file().write(true).create(true).truncate(true).open(self.path(server, extension))
    }
}

impl TokenStore for TokenFolder {
    fn load(&self, server: &str) -> io::Result<Option<String>> {
        match fs::read_to_string(self.path(server, "json")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }

    fn save(&self, server: &str, secret: &str) -> io::Result<()> {
        let mut file = self.create(server, "new")?;
        file.write_all(secret.as_bytes())?;
        file.sync_all()?;
        fs::rename(self.path(server, "new"), self.path(server, "json"))
    }

    fn lock(&self, server: &str) -> io::Result<Box<dyn Send>> {
        let file = self.create(server, "lock")?;
        file.lock()?;
        Ok(Box::new(file))
    }
}

/// What a sign-in leaves behind. This is a stored format: add only optional fields, or raise `format`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Credentials {
    pub format: u32,
    pub registration: Registration,
    pub resource: String,
    pub scopes: Vec<String>,
    pub access_token: String,
    pub refresh_token: Option<String>,
    /// When to get the next token, in seconds since 1970.
    pub renew_at: Option<u64>,
}

pub(super) const FORMAT: u32 = 1;

/// Who we are to one authorization server.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Registration {
    pub issuer: String,
    pub token_endpoint: Url,
    pub client_id: String,
    pub client_secret: Option<String>,
    pub auth_method: String,
    /// `None` if the client signs in as itself.
    pub redirect_uri: Option<Url>,
}
