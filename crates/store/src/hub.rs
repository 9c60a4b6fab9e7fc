//! A client for the two Hugging Face routes that a pull needs: a repository's file list, and a file.

use std::env;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use promptd_util::progress::Progress;
use rustls::CertificateError::{ExpiredContext, NotValidYetContext};
use serde::{Deserialize, Serialize};
use ureq::http::header::{AUTHORIZATION, CONTENT_RANGE, LINK, LOCATION, RANGE};
use ureq::http::{HeaderName, Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::reference::{MAIN_BRANCH, Reference};
use super::retry::{Retries, named_wait};
use super::token::Token;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_STALL_SECONDS: u32 = 30;
const MAX_REDIRECTS: usize = 10;
/// A page lists 1,000 files in about 300 kB.
const MAX_PAGE_BYTES: u64 = 4 << 20;
const MAX_PAGES: usize = 50;

const ESCAPED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_SEGMENT.remove(b'/');

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("{name} must be {expected}")]
    Variable { name: &'static str, expected: &'static str },
    #[error("no such repository, revision or file on {0}; check the spelling")]
    NotFound(String),
    #[error(
        "{0} refused access: the repository is misspelt, private or gated; \
         for the last two, get access on its page and set HF_TOKEN or run `hf auth login`"
    )]
    Refused(String),
    #[error("{host} answered {status}")]
    Status { host: String, status: StatusCode },
    #[error("{host} answered {status}, and asks to be tried again in {seconds} s")]
    Later { host: String, status: StatusCode, seconds: u64 },
    #[error("cannot reach {host}: {cause}")]
    Connection { host: String, cause: ureq::Error },
    #[error("the certificate of {host} is not valid at {now:.0}; if that is not the time, set this system's clock")]
    Clock { host: String, now: Timestamp },
    #[error("the download stalled or broke off ({0}); run the command again to resume it")]
    Interrupted(io::Error),
    #[error("the server's answer makes no sense: {0}")]
    Protocol(String),
}

/// A file in a repository. It is also part of a stored [`Record`](super::record::Record).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RemoteFile {
    pub path: String,
    pub size: u64,
    /// In hex: the SHA-256 of a file kept in Git LFS, or else its Git blob id.
    pub hash: String,
}

#[derive(Deserialize)]
struct TreeEntry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(default)]
    size: u64,
    #[serde(default)]
    oid: String,
    lfs: Option<LfsPointer>,
}

#[derive(Deserialize)]
struct LfsPointer {
    oid: String,
}

pub struct Hub {
    agent: Agent,
    endpoint: Uri,
    token: Option<Token>,
}

impl Hub {
    /// Honours the variables that Hugging Face's own clients do.
    pub fn from_env() -> Result<Self, HubError> {
        let variable =
            |name: &str| env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let wrong = |name, expected| HubError::Variable { name, expected };

        let endpoint = variable("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT).parse::<Uri>().ok();
        let endpoint = (endpoint.filter(|uri| matches!(uri.scheme_str(), Some("http" | "https"))))
            .ok_or(wrong("HF_ENDPOINT", "an http:// or https:// address"))?;
        let token = Token::find(variable)?;
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").map_or(Some(DEFAULT_STALL_SECONDS), |text| text.parse().ok());
        let seconds = seconds.filter(|seconds| *seconds > 0);
        let seconds = seconds.ok_or(wrong("HF_HUB_DOWNLOAD_TIMEOUT", "a whole number of seconds, from 1"))?;
        let stall = Some(Duration::from_secs(seconds.into()));

        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but spares the build a large C library")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .https_only(endpoint.scheme_str() == Some("https"))
            .user_agent(concat!("promptd/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(stall)
            .timeout_connect(stall)
            .timeout_per_read(stall)
            .timeout_per_write(stall);
        Ok(Self { agent: config.build().new_agent(), endpoint, token })
    }

    /// The files of a repository's revision.
    pub(super) fn list(&self, source: &Reference, progress: &mut dyn Progress) -> Result<Vec<RemoteFile>, HubError> {
        let mut uri = self.route(&format!("api/models/{}?recursive=true", revision_route(source, "tree")))?;
        let mut files = Vec::new();
        for _ in 0..MAX_PAGES {
            let mut retries = Retries::default();
            let (entries, next) = loop {
                match self.page(&uri) {
                    Ok(page) => break page,
                    Err(error) => retries.wait(error, progress)?,
                }
            };
            files.extend(entries.into_iter().filter_map(TreeEntry::into_file));
            let Some(next) = next else { return Ok(files) };
            uri = next;
        }
        Err(HubError::Protocol(format!("the file list has more than {MAX_PAGES} pages")))
    }

    /// Asks for a file from `offset` on. Returns the offset that the server really starts at, and the bytes.
    pub(super) fn fetch(&self, source: &Reference, path: &str, offset: u64) -> Result<(u64, impl Read), HubError> {
        let path = utf8_percent_encode(path, ESCAPED_IN_PATH);
        let uri = self.route(&format!("{}/{path}", revision_route(source, "resolve")))?;
        let response = self.get(uri, offset)?;
        let is_partial = response.status() == StatusCode::PARTIAL_CONTENT;
        let range = header(&response, CONTENT_RANGE).unwrap_or_default();
        if is_partial && !range.starts_with(&format!("bytes {offset}-")) {
            return Err(HubError::Protocol(format!("it sent the range {range:?} when asked for one from {offset}")));
        }
        Ok((if is_partial { offset } else { 0 }, response.into_body().into_reader()))
    }

    /// The error for a repository whose files we may not have.
    pub(super) fn refusal(&self) -> HubError {
        HubError::Refused(host(&self.endpoint))
    }

    fn route(&self, path: &str) -> Result<Uri, HubError> {
        parse(&format!("{}/{path}", self.endpoint.to_string().trim_end_matches('/')))
    }

    fn page(&self, uri: &Uri) -> Result<(Vec<TreeEntry>, Option<Uri>), HubError> {
        let mut response = self.get(uri.clone(), 0)?;
        let next = header(&response, LINK).and_then(next_link).map(|link| resolve(uri, link)).transpose()?;
        let json =
            response.body_mut().with_config().limit(MAX_PAGE_BYTES).read_to_vec().map_err(|error| match error {
                ureq::Error::BodyExceedsLimit(limit) => {
                    HubError::Protocol(format!("a page of the file list has more than {limit} bytes"))
                }
                error => HubError::Interrupted(error.into_io()),
            })?;
        let entries = serde_json::from_slice(&json).map_err(|error| {
            HubError::Protocol(format!("{} sent something other than a list of files ({error})", host(uri)))
        })?;
        Ok((entries, next))
    }

    /// Follows redirects itself, so that at each hop the token goes to the endpoint's scheme, host and port alone.
    fn get(&self, mut uri: Uri, offset: u64) -> Result<Response<Body>, HubError> {
        let mut token = self.token.as_ref();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.agent.get(&uri);
            if let Some(token) = token
                && (uri.scheme(), uri.authority()) == (self.endpoint.scheme(), self.endpoint.authority())
            {
                request = request.header(AUTHORIZATION, format!("Bearer {}", token.secret));
            }
            if offset > 0 {
                request = request.header(RANGE, format!("bytes={offset}-"));
            }
            let response = request.call().map_err(|cause| not_reached(host(&uri), cause))?;
            match (response.status(), header(&response, LOCATION)) {
                (StatusCode::OK | StatusCode::PARTIAL_CONTENT, _) => return Ok(response),
                (status, Some(location)) if status.is_redirection() => uri = resolve(&uri, location)?,
                // A login that has expired must not shut its user out of public repositories.
                (StatusCode::UNAUTHORIZED, _) if token.is_some_and(|token| token.is_saved) => token = None,
                (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => return Err(HubError::Refused(host(&uri))),
                (StatusCode::NOT_FOUND, _) => return Err(HubError::NotFound(host(&uri))),
                (status, _) => {
                    return Err(match named_wait(status, response.headers()) {
                        Some(seconds) => HubError::Later { host: host(&uri), status, seconds },
                        None => HubError::Status { host: host(&uri), status },
                    });
                }
            }
        }
        Err(HubError::Protocol(format!("it redirects more than {MAX_REDIRECTS} times")))
    }
}

impl TreeEntry {
    /// Leaves out folders, and paths that no Git tree holds and that could mislead a server or a terminal.
    fn into_file(self) -> Option<RemoteFile> {
        let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(char::is_control);
        let hash = self.lfs.map_or(self.oid, |lfs| lfs.oid).to_ascii_lowercase();
        (self.kind == "file" && self.path.split('/').all(is_plain)).then_some(RemoteFile {
            path: self.path,
            size: self.size,
            hash,
        })
    }
}

/// `OWNER/REPO/ROUTE/REVISION`.
fn revision_route(source: &Reference, route: &str) -> String {
    let revision = utf8_percent_encode(source.revision.as_deref().unwrap_or(MAIN_BRANCH), ESCAPED_IN_SEGMENT);
    format!("{}/{route}/{revision}", source.repository)
}

/// A board with no battery has the wrong date until it finds a time server, and then every certificate seems at fault.
fn not_reached(host: String, cause: ureq::Error) -> HubError {
    let tls = match &cause {
        ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
        ureq::Error::Rustls(error) => Some(error),
        _ => None,
    };
    match tls {
        Some(rustls::Error::InvalidCertificate(ExpiredContext { .. } | NotValidYetContext { .. })) => {
            HubError::Clock { host, now: Timestamp::now() }
        }
        _ => HubError::Connection { host, cause },
    }
}

fn header(response: &Response<Body>, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// The target of `<...>; rel="next"` in a `Link` header.
fn next_link(links: &str) -> Option<&str> {
    let mut links = links.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.replace('"', "").contains("rel=next")).map(|(target, _)| target)
}

/// Makes a redirect's or a link's target absolute.
fn resolve(base: &Uri, target: &str) -> Result<Uri, HubError> {
    let scheme = base.scheme_str().unwrap_or_default();
    let authority = base.authority().map_or("", |found| found.as_str());
    let folder = base.path().rsplit_once('/').map_or("", |(folder, _)| folder);
    parse(&match target {
        _ if target.starts_with("http://") || target.starts_with("https://") => target.to_owned(),
        _ if target.starts_with("//") => format!("{scheme}:{target}"),
        _ if target.starts_with('/') => format!("{scheme}://{authority}{target}"),
        _ => format!("{scheme}://{authority}{folder}/{target}"),
    })
}

fn parse(address: &str) -> Result<Uri, HubError> {
    address.parse().map_err(|error| HubError::Protocol(format!("it gave a bad address ({error})")))
}

/// For messages. The rest of an address can hold a password or a signature.
fn host(uri: &Uri) -> String {
    uri.host().unwrap_or_default().to_owned()
}
