//! TLS configurations for the listeners and for connections to shards and brokers.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

use crate::error::fail;
use crate::settings::keys;
use crate::{Error, ErrorKind, Result, Settings};

/// How much of a server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verify {
    Nothing,
    Issuer,
    IssuerAndName,
}

/// Makes ring the process's provider, unless the embedding program chose one. Libraries below Riffle look for it there.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    let _ = crypto::ring::default_provider().install_default();
    CryptoProvider::get_default().expect("one was just installed").clone()
}

/// The listeners' configuration, if the settings turn TLS on.
pub(crate) fn server_config(settings: &Settings) -> Result<Option<ServerConfig>> {
    let (chain, key) = match (settings.text(keys::TLS_CERT), settings.text(keys::TLS_KEY)) {
        (None, None) => return Ok(None),
        (Some(chain), Some(key)) => (chain, key),
        _ => fail!(Settings, "{} and {} must be set together", keys::TLS_CERT, keys::TLS_KEY),
    };
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let config = builder
        .map_err(|error| unusable(chain, error))?
        .with_no_client_auth()
        .with_single_cert(certificates(chain)?, private_key(key)?);
    config.map(Some).map_err(|error| unusable(chain, error))
}

/// Trusts `ca_file`, or else the system's authorities. `identity` is a client certificate file and its key file.
pub(crate) fn client_config(
    verify: Verify,
    ca_file: Option<&str>,
    identity: Option<[&str; 2]>,
) -> Result<ClientConfig> {
    let provider = provider();
    let issuer = match verify {
        Verify::Nothing => None,
        Verify::Issuer | Verify::IssuerAndName => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted(ca_file)?);
            let built = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
            Some(built.map_err(|error| unusable(ca_file.unwrap_or("the system's certificates"), error))?)
        }
    };
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| unusable("the cryptography provider", error))?;
    let verifier = Verifier { issuer, check_name: verify == Verify::IssuerAndName, provider };
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some([chain, key]) = identity else { return Ok(builder.with_no_client_auth()) };
    builder.with_client_auth_cert(certificates(chain)?, private_key(key)?).map_err(|error| unusable(chain, error))
}

/// The certificates in `ca_file`, or else the system's.
pub(crate) fn trusted(ca_file: Option<&str>) -> Result<Vec<CertificateDer<'static>>> {
    ca_file.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| unusable(path, error))
}

fn private_key(path: &str) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(path).map_err(|error| unusable(path, error))
}

fn unusable(path: &str, error: impl std::fmt::Display) -> Error {
    explained(ErrorKind::Settings.error(format_args!("cannot use {path} for TLS: {error}")))
}

/// rustls names the commonest fault of a home-made certificate only by a code, which the drivers pass on as text.
pub(crate) fn explained(error: Error) -> Error {
    const ADVICE: &str = "The certificate is of X.509 version 1, which Riffle cannot read even where it checks nothing. \
        Issue it again with an extension, such as subjectAltName, which makes it version 3";
    if error.to_string().contains("UnsupportedCertVersion") {
        error.kind().error(format_args!("{error}. {ADVICE}"))
    } else {
        error
    }
}

/// rustls checks everything or nothing, but `sslmode` has a step between.
#[derive(Debug)]
struct Verifier {
    issuer: Option<Arc<WebPkiServerVerifier>>,
    check_name: bool,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(issuer) = &self.issuer else { return Ok(ServerCertVerified::assertion()) };
        match issuer.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The name is checked last, so the chain is good when only the name is not.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.check_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
