//! A server's base URL.

use std::fmt;
use std::str::FromStr;

use hyper::Uri;

const API_ROOT: &str = "/v1";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    is_tls: bool,
    /// As the `Host` header has it.
    pub(crate) authority: String,
    /// Without the brackets of an IPv6 address.
    pub(crate) host: String,
    pub(crate) port: u16,
    /// With no slash at its end.
    path: String,
}

impl Address {
    pub fn is_tls(&self) -> bool {
        self.is_tls
    }

    /// The path of one of the API's routes.
    pub(crate) fn route(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    /// The path of one of a server's own routes, which lie beside the API.
    pub(crate) fn own_route(&self, name: &str) -> String {
        format!("{}/{name}", self.path.strip_suffix(API_ROOT).unwrap_or(&self.path))
    }
}

/// An error completes a sentence that begins with the key's name. None repeats the URL, in case it holds a secret.
impl FromStr for Address {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        const MALFORMED: &str = "must look like \"http://HOST:PORT/v1\" or \"https://HOST/v1\"";
        if url.contains(['@', '?', '#']) {
            return Err("must not hold a user, a password or a query; for a key, set api_key_file");
        }
        let uri: Uri = url.parse().map_err(|_| MALFORMED)?;
        let (is_tls, default_port) = match uri.scheme_str().map(str::to_ascii_lowercase).as_deref() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => return Err(MALFORMED),
        };
        let authority = uri.authority().filter(|authority| !authority.host().is_empty()).ok_or(MALFORMED)?;
        let port = if authority.as_str() == authority.host() { Some(default_port) } else { authority.port_u16() };
        // People paste the server's own address, or the whole route.
        let path = uri.path().trim_end_matches('/');
        let path = path.strip_suffix("/chat/completions").unwrap_or(if path.is_empty() { API_ROOT } else { path });
        Ok(Self {
            is_tls,
            authority: authority.as_str().to_ascii_lowercase(),
            host: authority.host().trim_matches(['[', ']']).to_ascii_lowercase(),
            port: port.filter(|&port| port != 0).ok_or(MALFORMED)?,
            path: path.to_owned(),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", if self.is_tls { "https" } else { "http" }, self.authority, self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ways_that_people_write_one_server_agree() {
        let clean: Address = "http://desk:8080/v1".parse().unwrap();
        for url in
            ["http://desk:8080", "HTTP://Desk:8080/", "http://desk:8080/v1/", "http://desk:8080/v1/chat/completions"]
        {
            assert_eq!(url.parse().as_ref(), Ok(&clean), "{url}");
        }
        let proxied: Address = "https://[::1]/llm/v1".parse().unwrap();
        assert_eq!((&proxied.host[..], proxied.port), ("::1", 443));
        assert_eq!([proxied.route("models"), proxied.own_route("props")], ["/llm/v1/models", "/llm/props"]);
    }

    #[test]
    fn no_refusal_repeats_a_secret() {
        for url in [
            "desk:8080",
            "ftp://desk",
            "http://",
            "http://desk:0",
            "http://desk:99999",
            "http://me:secret@desk",
            "http://desk?key=secret",
        ] {
            assert!(!url.parse::<Address>().unwrap_err().contains("secret"), "{url}");
        }
    }
}
