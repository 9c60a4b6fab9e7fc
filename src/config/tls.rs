//! The certificates and the key with which to reach a broker or a server over TLS.

use std::sync::Arc;

use promptd_config_reader::Table;
use promptd_config_reader::{Located, Problem};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

use super::secret::SecretFile;

/// Room for a distribution's whole bundle of roots.
const MAX_PEM_BYTES: u64 = 1 << 20;
pub(super) const KEYS: [&str; 3] = ["ca_file", "cert_file", "key_file"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Files {
    /// Stands for the key `url`, which asked for TLS.
    url: Located<()>,
    /// `None` trusts the system's roots.
    ca: Option<SecretFile>,
    /// The client's certificate and its key.
    identity: Option<(SecretFile, SecretFile)>,
}

#[derive(Clone)]
pub struct Tls {
    pub client: Arc<ClientConfig>,
    /// What it was made from, to tell at a reload whether a file has changed.
    texts: Vec<String>,
}

impl PartialEq for Tls {
    fn eq(&self, other: &Self) -> bool {
        self.texts == other.texts
    }
}

impl Files {
    /// `url` is given if it asks for TLS, as `scheme` does.
    pub fn read(table: &mut Table<'_>, url: Option<Located<()>>, scheme: &str) -> Option<Self> {
        let [ca, cert, key] = KEYS.map(|key| SecretFile::get(table, key));
        for (given, missing) in [("cert_file", "key_file"), ("key_file", "cert_file")] {
            if table.has(given) && !table.has(missing) {
                table.reject(given, format!("needs a {missing} beside it"));
            }
        }
        if let Some(key) = KEYS.into_iter().find(|key| table.has(key)).filter(|_| url.is_none() && table.is_sound()) {
            table.reject(key, format!("is for TLS, so url must start with {scheme}://"));
        }
        Some(Self { url: url?, ca, identity: cert.zip(key) })
    }

    pub fn load(&self) -> Result<Tls, Problem> {
        let unusable = |error: rustls::Error| self.url.origin.problem(format!("url cannot use TLS: {error}"));
        let mut texts = Vec::new();
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but spares the build a large C library")]
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().map_err(unusable)?;
        let builder = match &self.ca {
            None => builder.with_platform_verifier().map_err(unusable)?,
            Some(file) => {
                let mut roots = RootCertStore::empty();
                if roots.add_parsable_certificates(certificates(file, &mut texts)?).0 == 0 {
                    return Err(file.problem("holds no certificate that can be trusted as a root"));
                }
                builder.with_root_certificates(roots)
            }
        };
        let client = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((cert, key)) => {
                let chain = certificates(cert, &mut texts)?;
                let secret = PrivateKeyDer::from_pem_slice(pem(key, &mut texts)?)
                    .map_err(|_| key.problem("holds no private key in PEM form, or one that has a passphrase"))?;
                let mismatch = |error| key.problem(&format!("cannot be used with cert_file: {error}"));
                builder.with_client_auth_cert(chain, secret).map_err(mismatch)?
            }
        };
        Ok(Tls { client: Arc::new(client), texts })
    }
}

fn certificates(file: &SecretFile, texts: &mut Vec<String>) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem(file, texts)?).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| file.problem("holds no certificate in PEM form"))
}

/// The file's text, without what an editor or a paste puts around its lines.
fn pem<'a>(file: &SecretFile, texts: &'a mut Vec<String>) -> Result<&'a [u8], Problem> {
    let text = file.text(MAX_PEM_BYTES)?;
    texts.push(text.trim_start_matches('\u{feff}').lines().flat_map(|line| [line.trim(), "\n"]).collect());
    Ok(texts[texts.len() - 1].as_bytes())
}
