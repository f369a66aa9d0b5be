//! Refuses a request whose head is too large, or that servers could read in different ways.

use http::{Method, Request, StatusCode, Version, header};

use crate::response::Problem;

const MAX_URI: usize = 16 * 1024;
const MAX_HEADERS: usize = 64 * 1024;

pub(super) fn check<B>(request: &Request<B>) -> Result<(), Problem> {
    let (uri, headers) = (request.uri(), request.headers());
    check_uri_length(uri.path_and_query().map_or(0, |target| target.as_str().len()))?;

    let (mut size, mut hosts, mut codings) = (0, 0, 0);
    for (name, value) in headers {
        size += name.as_str().len() + ": \r\n".len() + value.len();
        if name == header::HOST {
            hosts += 1;
            if !is_authority(value.as_bytes()) {
                return Err(Problem::new(StatusCode::BAD_REQUEST, "The Host header is not a host and port."));
            }
        } else if name == header::TRANSFER_ENCODING {
            codings += 1;
            if codings > 1 || !value.as_bytes().eq_ignore_ascii_case(b"chunked") {
                return Err(Problem::new(StatusCode::BAD_REQUEST, "The only Transfer-Encoding taken is chunked."));
            }
        }
    }
    if size > MAX_HEADERS {
        return Err(Problem::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "The headers are over 64 KiB."));
    }
    // RFC 9112, 3.2.
    if hosts > 1 || (hosts == 0 && request.version() == Version::HTTP_11) {
        return Err(Problem::new(StatusCode::BAD_REQUEST, "A request must have exactly one Host header."));
    }
    if request.method() == Method::CONNECT {
        return Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, "This is not a forward proxy."));
    }
    if !uri.path().starts_with('/') && (uri.path() != "*" || request.method() != Method::OPTIONS) {
        return Err(Problem::new(StatusCode::BAD_REQUEST, "The request target is not a path."));
    }
    Ok(())
}

pub(super) fn check_uri_length(length: usize) -> Result<(), Problem> {
    if length > MAX_URI { Err(Problem::new(StatusCode::URI_TOO_LONG, "The URI is over 16 KiB.")) } else { Ok(()) }
}

/// A name or an address, then perhaps a port (RFC 3986, 3.2), so that policies and the upstream read the same host.
pub(super) fn is_authority(value: &[u8]) -> bool {
    let (host, port) = match value.iter().rposition(|&byte| byte == b':' || byte == b']') {
        Some(colon) if value[colon] == b':' => (&value[..colon], &value[colon + 1..]),
        _ => (value, &[][..]),
    };
    let valid_host = match host {
        [b'[', address @ .., b']'] => address.iter().all(|byte| byte.is_ascii_hexdigit() || b":.".contains(byte)),
        name => name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-._~%!$&'()*+;=".contains(byte)),
    };
    valid_host && port.iter().all(u8::is_ascii_digit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_a_name_or_an_address_and_a_port() {
        for valid in ["", "shop.example", "Shop_1.example.:8080", "127.0.0.1:1", "[::1]", "[2001:db8::1]:443"] {
            assert!(is_authority(valid.as_bytes()), "{valid}");
        }
        for invalid in ["a b", "a/b", "user@a", "a:1:2", "a:b", "a,b", "[::1", "[::1]x", "é"] {
            assert!(!is_authority(invalid.as_bytes()), "{invalid}");
        }
    }
}
