//! What is sent, and what is left of it after a redirect.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::{CallError, Request, target::Target};

const AGENT: &str = concat!("offshoot/", env!("CARGO_PKG_VERSION"));
const MAX_HEADERS: usize = 100;
/// With these a policy could frame a second request inside the first, or address another host.
const OURS_TO_SET: [HeaderName; 5] =
    [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION, header::UPGRADE];

pub struct Message<'a> {
    pub target: Target,
    headers: HeaderMap,
    body: Option<&'a str>,
}

impl<'a> Message<'a> {
    pub fn new(request: &Request<'a>) -> Result<Self, CallError> {
        let target =
            Target::parse(request.url).map_err(|why| CallError::Refused(format!("the service's URL {why}")))?;
        let mut headers = parse_headers(request.headers)?;
        if let Some(credentials) = target.user.as_deref().and_then(basic_credentials) {
            headers.entry(header::AUTHORIZATION).or_insert(credentials);
        }
        Ok(Self { target, headers, body: request.body })
    }

    pub fn redirect(&mut self, status: StatusCode, location: &HeaderValue) -> Result<(), CallError> {
        let from = &self.target.origin;
        let refuse = |why: &str| CallError::Refused(format!("{} redirects to a URL that {why}", from.host));
        let next = self.target.join(&String::from_utf8_lossy(location.as_bytes())).map_err(refuse)?;
        if from.is_https && !next.origin.is_https {
            return Err(refuse("drops https for http"));
        }
        if next.origin != *from {
            self.headers.clear();
        }
        if !matches!(status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT) {
            self.body = None;
        }
        self.target = next;
        Ok(())
    }

    pub fn to_request(&self, url: &Url) -> reqwest::Request {
        let method = if self.body.is_some() { Method::POST } else { Method::GET };
        let mut request = reqwest::Request::new(method, url.clone());
        *request.body_mut() = self.body.map(|body| body.to_owned().into());
        let headers = request.headers_mut();
        // reqwest would send the host as it has normalised it, not as it was written.
        headers.extend(HeaderValue::try_from(&self.target.authority).ok().map(|host| (header::HOST, host)));
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        headers.extend(self.headers.clone());
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
        if self.body.is_some() {
            headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        }
        request
    }
}

fn parse_headers(written: &[(String, String)]) -> Result<HeaderMap, CallError> {
    if written.len() > MAX_HEADERS {
        return Err(CallError::Refused(format!("a call may have at most {MAX_HEADERS} headers")));
    }
    let mut headers = HeaderMap::new();
    for (place, (name, value)) in (1..).zip(written) {
        let refuse = |why| CallError::Refused(format!("header {place} of the call has {why}"));
        let name = HeaderName::try_from(name).map_err(|_| refuse("a name that is not valid"))?;
        let value = HeaderValue::try_from(value.trim()).map_err(|_| refuse("a line break or control character"))?;
        if !OURS_TO_SET.contains(&name) {
            headers.append(name, value);
        }
    }
    Ok(headers)
}

fn basic_credentials(user: &str) -> Option<HeaderValue> {
    let no_password = (!user.contains(':')).then_some(b':');
    let credentials: Vec<u8> = percent_decode_str(user).chain(no_password).collect();
    format!("Basic {}", BASE64_STANDARD.encode(credentials)).try_into().ok()
}
