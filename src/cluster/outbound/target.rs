//! A URL, checked and taken apart.

use http::Uri;
use iri_string::types::{UriAbsoluteStr, UriReferenceStr};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use reqwest::Url;

/// What no URL may hold, though a rendered template often does.
const ILLEGAL: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');
const MAX_HOST_BYTES: usize = 254;

#[derive(PartialEq)]
pub struct Origin {
    pub is_https: bool,
    /// In lower case, and without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
}

pub struct Target {
    pub origin: Origin,
    /// The host and port as they were written.
    pub authority: String,
    /// The `user:password` before the host, still escaped.
    pub user: Option<String>,
    path: String,
    query: Option<String>,
}

impl Target {
    /// The error says what is wrong without quoting the URL.
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        let uri: Uri = escape(url).parse().map_err(|_| "is not valid")?;
        let is_https = match uri.scheme_str() {
            Some("http") => false,
            Some("https") => true,
            _ => return Err("must start with http:// or https://"),
        };
        let whole = uri.authority().map_or("", |authority| authority.as_str());
        let (user, authority) = whole.rsplit_once('@').map_or((None, whole), |(user, rest)| (Some(user), rest));
        let written_host = uri.host().unwrap_or_default();
        let host = written_host.trim_matches(['[', ']']).to_ascii_lowercase();
        if !(1..=MAX_HOST_BYTES).contains(&host.len()) {
            return Err("has no valid host");
        }
        // `Uri` reads a port that is out of range as none at all.
        let port = match authority.strip_prefix(written_host) {
            Some("" | ":") if is_https => 443,
            Some("" | ":") => 80,
            _ => uri.port_u16().ok_or("has no valid port")?,
        };
        Ok(Self {
            origin: Origin { is_https, host, port },
            authority: authority.into(),
            user: user.map(Into::into),
            path: uri.path().into(),
            query: uri.query().map(Into::into),
        })
    }

    /// Where a `Location` header leads from here.
    pub fn join(&self, location: &str) -> Result<Self, &'static str> {
        let scheme = self.scheme();
        let (base, location) = (format!("{scheme}://{}{}", self.authority, self.path), escape(location));
        // The query is set aside, because real ones hold brackets that the strict parser refuses.
        let (reference, query) = location.split_at(location.find(['?', '#']).unwrap_or(location.len()));
        match (UriAbsoluteStr::new(&base), UriReferenceStr::new(reference)) {
            (Ok(base), Ok(reference)) => Self::parse(&format!("{}{query}", reference.resolve_against(base))),
            _ => Err("is not valid"),
        }
    }

    /// The URL to send, which has no credentials.
    pub fn url(&self) -> Result<Url, &'static str> {
        // `Url` would resolve such a segment, and so let text that a trigger inserts lead to another path.
        let is_dots = |segment| matches!(&*percent_decode_str(segment).decode_utf8_lossy(), "." | "..");
        if self.path.split('/').any(is_dots) {
            return Err("has \".\" or \"..\" as a segment of its path");
        }
        Url::parse(&format!("{}://{}{}", self.scheme(), self.authority, self.path_and_query()))
            .map_err(|_| "is not valid")
    }

    fn scheme(&self) -> &'static str {
        if self.origin.is_https { "https" } else { "http" }
    }

    fn path_and_query(&self) -> String {
        self.query.as_ref().map_or_else(|| self.path.clone(), |query| format!("{}?{query}", self.path))
    }
}

fn escape(url: &str) -> String {
    utf8_percent_encode(url.trim(), ILLEGAL).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(target: Result<Target, &str>) -> String {
        let describe = |target: Target| {
            let Origin { host, port, .. } = &target.origin;
            format!("{host} {port} {}", target.path_and_query())
        };
        target.map_or_else(Into::into, describe)
    }

    #[test]
    fn urls_are_taken_apart() {
        for (url, expected) in [
            ("http://Service.test", "service.test 80 /"),
            ("HTTPS://service.test?a=1#part", "service.test 443 /?a=1"),
            ("http://me:word@[fd00::1]:8080/a b?q=é\r\nx", "fd00::1 8080 /a%20b?q=%C3%A9%0D%0Ax"),
            ("http://service.test:65536/", "has no valid port"),
            ("http://:80/", "has no valid host"),
            ("ftp://service.test/", "must start with http:// or https://"),
            ("/path", "must start with http:// or https://"),
            ("", "is not valid"),
        ] {
            assert_eq!(parts(Target::parse(url)), expected, "{url}");
        }
    }

    #[test]
    fn locations_are_resolved() {
        let base = Target::parse("https://a.test:8443/x/y/z?old").unwrap();
        for (location, expected) in [
            ("/p?q[0]=1", "a.test 8443 /p?q[0]=1"),
            ("../p", "a.test 8443 /x/p"),
            ("?new", "a.test 8443 /x/y/z?new"),
            ("//b.test/p", "b.test 443 /p"),
            ("http://b.test", "b.test 80 /"),
            ("ftp://b.test/", "must start with http:// or https://"),
        ] {
            assert_eq!(parts(base.join(location)), expected, "{location}");
        }
    }
}
