//! TLS, with each `sslmode` meaning what it does to libpq.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use sha2::{Digest, Sha256, Sha384, Sha512};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::address::Address;

/// How much is demanded of a connection, from least to most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Mode {
    /// No TLS.
    Disable,
    /// TLS only if the server refuses a plain connection.
    Allow,
    /// TLS if the server has it.
    Prefer,
    /// TLS, with any certificate.
    Require,
    /// A certificate from a trusted authority.
    VerifyCa,
    /// The same, for the host's name.
    VerifyFull,
}

impl Mode {
    /// Takes libpq's names, and those of MySQL's clients.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        Ok(match text.to_ascii_lowercase().replace('_', "-").as_str() {
            "disable" | "disabled" | "false" | "0" => Mode::Disable,
            "allow" => Mode::Allow,
            "prefer" | "preferred" => Mode::Prefer,
            "require" | "required" | "true" | "1" | "no-verify" | "skip-verify" => Mode::Require,
            "verify-ca" => Mode::VerifyCa,
            "verify-full" | "verify-identity" => Mode::VerifyFull,
            _ => return Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full".into()),
        })
    }
}

/// What a URL says about TLS.
#[derive(Clone, Default)]
pub struct TlsOptions {
    pub(crate) mode: Option<Mode>,
    /// A PEM file, or the word `system`.
    pub(crate) roots: Option<PathBuf>,
    pub(crate) certificate: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
}

impl TlsOptions {
    fn has_system_roots(&self) -> bool {
        self.roots.as_deref() == Some(Path::new("system"))
    }

    /// The mode that was asked for, or the default.
    pub fn mode(&self) -> Mode {
        self.mode.unwrap_or(if self.has_system_roots() { Mode::VerifyFull } else { Mode::Prefer })
    }

    /// Falls back on the files in `~/.postgresql`.
    pub(crate) fn use_libpq_files(&mut self) {
        for (path, name) in [
            (&mut self.roots, "root.crt"),
            (&mut self.certificate, "postgresql.crt"),
            (&mut self.key, "postgresql.key"),
        ] {
            *path = path
                .take()
                .or_else(|| Some(std::env::home_dir()?.join(".postgresql").join(name)).filter(|it| it.exists()));
        }
    }

    /// The authorities to trust; `None` if the server is not checked at all.
    fn roots(&self) -> io::Result<Option<Vec<CertificateDer<'static>>>> {
        let wants_system = self.has_system_roots() || (self.roots.is_none() && self.mode() >= Mode::VerifyCa);
        match &self.roots {
            _ if wants_system && self.mode() == Mode::VerifyFull => {
                Ok(Some(rustls_native_certs::load_native_certs().certs))
            }
            // Anyone can get a certificate from a public authority, so the name must be checked too.
            _ if wants_system => {
                Err(io::Error::other("give sslrootcert=FILE, or use sslmode=verify-full with the system's roots"))
            }
            Some(path) => certificates(path).map(Some),
            None => Ok(None),
        }
    }
}

fn unreadable(path: &Path, why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot read {}: {why}", path.display()))
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|why| unreadable(path, why))
}

/// Whether to use TLS on the first attempt, and on a second one if the first fails.
pub fn attempts(address: &Address) -> &'static [bool] {
    match address.tls.mode() {
        _ if address.socket.is_some() => &[false],
        Mode::Disable => &[false],
        Mode::Allow => &[false, true],
        Mode::Prefer => &[true, false],
        _ => &[true],
    }
}

/// Starts TLS on `stream`.
pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(address: &Address, stream: S) -> io::Result<TlsStream<S>> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with any C compiler")]
    let (provider, options) = (rustls::crypto::ring::default_provider(), &address.tls);
    let roots = options.roots()?;
    let verifier = Verifier {
        checks_signatures: roots.is_some() || address.needs_channel_binding,
        checks_name: options.mode() == Mode::VerifyFull,
        algorithms: provider.signature_verification_algorithms,
        roots,
    };
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match &options.certificate {
        Some(certificate) => {
            let path = options.key.as_ref().unwrap_or(certificate);
            let key = PrivateKeyDer::from_pem_file(path).map_err(|why| unreadable(path, why))?;
            builder.with_client_auth_cert(certificates(certificate)?, key).map_err(io::Error::other)?
        }
        None => builder.with_no_client_auth(),
    };
    let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
    TlsConnector::from(Arc::new(config)).connect(name, stream).await
}

/// A certificate's hash for channel binding: by its signature's own hash, but at least SHA-256 (RFC 5929).
pub fn fingerprint(certificate: &[u8]) -> Vec<u8> {
    const RSA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01";
    const ECDSA: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03";
    let has = |family: &[u8], hash: u8| {
        certificate.windows(family.len() + 1).any(|it| it.starts_with(family) && it.ends_with(&[hash]))
    };
    if has(RSA, 12) || has(ECDSA, 3) {
        Sha384::digest(certificate).to_vec()
    } else if has(RSA, 13) || has(ECDSA, 4) {
        Sha512::digest(certificate).to_vec()
    } else {
        Sha256::digest(certificate).to_vec()
    }
}

#[derive(Debug)]
struct Verifier {
    roots: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    /// Off where nothing rests on who the server is, since old certificates cannot even be parsed.
    checks_signatures: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Whether a certificate that has no alternative names has `host` as its common name, which libpq accepts.
fn has_common_name(certificate: &CertificateDer, host: &str) -> bool {
    const COMMON_NAME: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];
    let Ok(certificate) = webpki::EndEntityCert::try_from(certificate) else { return false };
    let subject = certificate.subject();
    let value = subject.windows(COMMON_NAME.len()).position(|it| it == COMMON_NAME).and_then(|at| {
        match &subject[at + COMMON_NAME.len()..] {
            [_tag, length, rest @ ..] => rest.get(..usize::from(*length)),
            _ => None,
        }
    });
    certificate.valid_dns_names().next().is_none()
        && value.is_some_and(|name| name.eq_ignore_ascii_case(host.as_bytes()))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        // A self-signed certificate is commonly given as its own root.
        if !roots.contains(certificate) {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(&parsed, &store, intermediates, now, self.algorithms.all)?;
        }
        if self.checks_name && !has_common_name(certificate, &name.to_str()) {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.checks_signatures {
            verify_tls12_signature(message, certificate, signed, &self.algorithms)
        } else {
            Ok(HandshakeSignatureValid::assertion())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.checks_signatures {
            verify_tls13_signature(message, certificate, signed, &self.algorithms)
        } else {
            Ok(HandshakeSignatureValid::assertion())
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
