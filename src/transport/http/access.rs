//! Who may call: bearer tokens, and without a key, guards against cross-site requests and DNS rebinding.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;

use super::{Failure, HEALTH};

pub enum Access {
    /// Digests are compared, so that the time taken does not tell even the key's length.
    Key(Digest),
    /// Any program on this machine.
    Loopback,
    /// Any program that reaches the port.
    Anonymous,
}

impl Access {
    pub fn new(key: Option<&str>, address: IpAddr) -> Self {
        match key {
            Some(key) => Self::Key(digest(&SHA256, key.as_bytes())),
            None if address.to_canonical().is_loopback() => Self::Loopback,
            None => Self::Anonymous,
        }
    }

    pub fn check(&self, path: &str, headers: &HeaderMap) -> Result<(), Failure> {
        let forbidden = |message| Err(Failure::new(StatusCode::FORBIDDEN, "forbidden", message));
        match self {
            Self::Key(_) if path == HEALTH => Ok(()),
            Self::Key(key) => check_key(key, headers),
            // A browser posts for any page without asking first, though it would hide the answer.
            _ if headers.contains_key(header::ORIGIN) => forbidden("Web pages may not call a server that has no key."),
            Self::Loopback if !headers.get_all(header::HOST).iter().all(is_local) => {
                forbidden("A server that has no key must be called as localhost or by its address.")
            }
            Self::Loopback | Self::Anonymous => Ok(()),
        }
    }
}

fn check_key(key: &Digest, headers: &HeaderMap) -> Result<(), Failure> {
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
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.trim_end_matches('.').eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(access: &Access, name: header::HeaderName, value: &'static str) -> bool {
        access.check("/api/tags", &HeaderMap::from_iter([(name, HeaderValue::from_static(value))])).is_ok()
    }

    #[test]
    fn only_loopback_without_a_key_checks_the_host() {
        let loopback = Access::new(None, [127, 0, 0, 1].into());
        for host in ["localhost", "LocalHost.:11434", "127.0.0.1:11434", "[::1]:80"] {
            assert!(allows(&loopback, header::HOST, host), "{host}");
        }
        for host in ["board.test", "localhost.board.test", "127.0.0.1.board.test:11434", ""] {
            assert!(!allows(&loopback, header::HOST, host), "{host}");
        }
        let anonymous = Access::new(None, [0, 0, 0, 0].into());
        assert!(allows(&anonymous, header::HOST, "board.test"));
        assert!(!allows(&anonymous, header::ORIGIN, "http://board.test"));
    }

    #[test]
    fn a_key_must_match_whole() {
        let access = Access::new(Some("sesame"), [0, 0, 0, 0].into());
        for value in ["Bearer sesame", "bearer  sesame"] {
            assert!(allows(&access, header::AUTHORIZATION, value), "{value}");
        }
        for value in ["Bearer sesam", "Bearer sesame2", "Bearer SESAME", "Bearer ", "Basic sesame", "sesame"] {
            assert!(!allows(&access, header::AUTHORIZATION, value), "{value}");
        }
    }
}
