//! Seals `requestState`, which passes through the client, so that it can be neither read, changed nor moved.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chacha20poly1305::{
    XChaCha20Poly1305,
    aead::{Aead, KeyInit, Payload},
};
use sha2::{Digest, Sha256};

use crate::{
    Caller, Error, Json, Method, Request, digest,
    util::{random_bytes, since_epoch},
};

const NONCE_BYTES: usize = 24;
const MIN_SECRET_BYTES: usize = 32;

/// The keys that seal `requestState`: the first seals, and all open.
///
/// To rotate across replicas, deploy `new(old).or(fresh)`, then `new(fresh).or(old)`, then `new(fresh)`.
pub struct SealKeys(Vec<XChaCha20Poly1305>);

impl SealKeys {
    pub(super) fn random() -> Self {
        SealKeys(vec![XChaCha20Poly1305::new(&random_bytes().into())])
    }

    /// Seals with a key made from `secret`, which must be at least 32 random bytes.
    pub fn new(secret: impl AsRef<[u8]>) -> Result<Self, Error> {
        SealKeys(Vec::new()).or(secret)
    }

    /// Also opens what was sealed with `secret`.
    pub fn or(mut self, secret: impl AsRef<[u8]>) -> Result<Self, Error> {
        if secret.as_ref().len() < MIN_SECRET_BYTES {
            return Err(Error::invalid_params(format!(
                "A sealing secret needs at least {MIN_SECRET_BYTES} random bytes"
            )));
        }
        let key = Sha256::new().chain_update("mcp-ferrule requestState").chain_update(secret).finalize();
        self.0.push(XChaCha20Poly1305::new(&key));
        Ok(self)
    }

    pub(super) fn seal(&self, state: &str, binding: &str, lifetime: Duration) -> Result<String, Error> {
        let nonce = random_bytes::<NONCE_BYTES>();
        let expiry = (since_epoch() + lifetime).as_millis() as u64;
        let plain = [&expiry.to_be_bytes(), state.as_bytes()].concat();
        let sealed = self.0[0].encrypt(&nonce.into(), Payload { msg: &plain, aad: binding.as_bytes() });
        let sealed = sealed.map_err(|_| Error::internal("The state is too large to seal"))?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &sealed].concat()))
    }

    pub(super) fn open(&self, sealed: &str, binding: &str) -> Result<String, Error> {
        let open = || {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(sealed).ok()?;
            let (nonce, msg) = bytes.split_first_chunk::<NONCE_BYTES>()?;
            let payload = || Payload { msg, aad: binding.as_bytes() };
            let plain = self.0.iter().find_map(|key| key.decrypt(nonce.into(), payload()).ok())?;
            let (expiry, state) = plain.split_first_chunk()?;
            let is_fresh = u128::from(u64::from_be_bytes(*expiry)) > since_epoch().as_millis();
            is_fresh.then(|| String::from_utf8(state.to_vec()).ok())?
        };
        open().ok_or_else(|| {
            Error::invalid_params(
                "`requestState` has expired, was changed or is from another call; call again without it",
            )
        })
    }
}

/// What a state is valid for: one caller, and one method with one target and one set of arguments.
pub(super) struct Binding {
    method: Method,
    target: Option<Json>,
    arguments: Option<Json>,
}

impl Binding {
    pub fn of(request: &Request) -> Self {
        let target = request.method.target_key().and_then(|key| request.params.get(key)).cloned();
        Binding { method: request.method.clone(), target, arguments: request.arguments().ok().cloned() }
    }

    pub fn digest(&self, caller: &Caller) -> Result<String, Error> {
        let [target, arguments] =
            [&self.target, &self.arguments].map(|json| json.as_ref().unwrap_or(&Json::NULL).canonical());
        Ok(digest([&*caller.key(), self.method.as_str(), target?.text(), arguments?.text()]))
    }
}
