//! Who may call: bearer tokens, and without a key, guards against cross-site requests and DNS rebinding.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;

use super::{Failure, HEALTH, ui};
use crate::config::Origins;

pub struct Access {
    callers: Callers,
    /// The web pages that may call.
    pub origins: Origins,
}

enum Callers {
    /// Digests are compared, so that the time taken does not tell even the key's length.
    Key(Digest),
    /// Any program on this machine.
    Loopback,
    /// Any program that reaches the port.
    Anonymous,
}

impl Access {
    pub fn new(key: Option<&str>, address: IpAddr, origins: Origins) -> Self {
        let callers = match key {
            Some(key) => Callers::Key(digest(&SHA256, key.as_bytes())),
            None if address.to_canonical().is_loopback() => Callers::Loopback,
            None => Callers::Anonymous,
        };
        Self { callers, origins }
    }

    /// The checks that stand in for a key. They hold for preflight requests too.
    pub fn check_site(&self, path: &str, headers: &HeaderMap) -> Result<(), Failure> {
        let may_call = |origin: &HeaderValue| self.origins.contains(origin.as_bytes()) || is_own(origin, headers);
        let forbidden = |message| Err(Failure::new(StatusCode::FORBIDDEN, "forbidden", message));
        match self.callers {
            Callers::Key(_) => Ok(()),
            // A browser posts for any page without asking first, though it would hide the answer.
            _ if !ui::is_file(path) && !headers.get_all(header::ORIGIN).iter().all(may_call) => {
                forbidden("A web page may call a server that has no key only if it is in allowed_origins.")
            }
            Callers::Loopback if !headers.get_all(header::HOST).iter().all(is_local) => {
                forbidden("A server that has no key must be called as localhost or by its address.")
            }
            Callers::Loopback | Callers::Anonymous => Ok(()),
        }
    }

    pub fn check_key(&self, path: &str, headers: &HeaderMap) -> Result<(), Failure> {
        match &self.callers {
            Callers::Key(key) if path != HEALTH && !ui::is_file(path) => check_bearer(key, headers),
            _ => Ok(()),
        }
    }
}

fn check_bearer(key: &Digest, headers: &HeaderMap) -> Result<(), Failure> {
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let message = match credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, given)) if digest(&SHA256, given.trim().as_bytes()).as_ref().ct_eq(key.as_ref()).into() => {
            return Ok(());
        }
        Some(_) => "The API key is wrong.",
        None => "This server needs an API key, sent as a bearer token.",
    };
    Err(Failure::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message))
}

/// A page can point a name of its own at the loopback address, but it cannot own an address or `localhost`.
fn is_local(host: &HeaderValue) -> bool {
    name_of(host).is_some_and(|name| name == "localhost" || name.parse::<IpAddr>().is_ok())
}

/// Whether the page is this server's, under a name that no other site could have pointed here. mDNS's are such too.
fn is_own(origin: &HeaderValue, headers: &HeaderMap) -> bool {
    headers.get(header::HOST).is_some_and(|host| {
        let is_safe = is_local(host) || name_of(host).is_some_and(|name| name.ends_with(".local"));
        is_safe && origin.as_bytes().strip_prefix(b"http://") == Some(host.as_bytes())
    })
}

fn name_of(host: &HeaderValue) -> Option<String> {
    let authority = Authority::try_from(host.as_bytes()).ok()?;
    Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(access: &Access, name: header::HeaderName, value: &'static str) -> bool {
        let headers = HeaderMap::from_iter([(name, HeaderValue::from_static(value))]);
        access.check_site("/api/tags", &headers).and(access.check_key("/api/tags", &headers)).is_ok()
    }

    #[test]
    fn only_loopback_without_a_key_checks_the_host() {
        let loopback = Access::new(None, [127, 0, 0, 1].into(), Origins::default());
        for host in ["localhost", "LocalHost.:11434", "127.0.0.1:11434", "[::1]:80"] {
            assert!(allows(&loopback, header::HOST, host), "{host}");
        }
        for host in ["board.test", "localhost.board.test", "127.0.0.1.board.test:11434", ""] {
            assert!(!allows(&loopback, header::HOST, host), "{host}");
        }
        let anonymous = Access::new(None, [0, 0, 0, 0].into(), Origins::default());
        assert!(allows(&anonymous, header::HOST, "board.test"));
        assert!(!allows(&anonymous, header::ORIGIN, "http://board.test"));
    }

    #[test]
    fn a_page_is_the_servers_own_only_under_a_name_that_cannot_be_rebound() {
        let [loopback, anonymous] = [[127, 0, 0, 1], [0; 4]].map(|ip| Access::new(None, ip.into(), Origins::default()));
        for (access, origin, host, expected) in [
            (&loopback, "http://localhost:11434", "localhost:11434", true),
            (&loopback, "http://[::1]:11434", "[::1]:11434", true),
            (&loopback, "http://localhost:3000", "localhost:11434", false),
            (&loopback, "null", "localhost:11434", false),
            (&loopback, "http://board.local", "board.local", false),
            (&anonymous, "http://board.local", "board.local", true),
            (&anonymous, "http://192.0.2.7:11434", "192.0.2.7:11434", true),
            (&anonymous, "http://board.test", "board.test", false),
        ] {
            let headers = [(header::ORIGIN, origin), (header::HOST, host)];
            let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
            assert_eq!(access.check_site("/ui/ask", &headers).is_ok(), expected, "{origin} to {host}");
        }
    }

    #[test]
    fn a_key_must_match_whole() {
        let access = Access::new(Some("sesame"), [0, 0, 0, 0].into(), Origins::default());
        for value in ["Bearer sesame", "bearer  sesame"] {
            assert!(allows(&access, header::AUTHORIZATION, value), "{value}");
        }
        for value in ["Bearer sesam", "Bearer sesame2", "Bearer SESAME", "Bearer ", "Basic sesame", "sesame"] {
            assert!(!allows(&access, header::AUTHORIZATION, value), "{value}");
        }
    }
}
