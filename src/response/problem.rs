//! Errors and refusals as `application/problem+json` (RFC 9457), or as a gRPC status.

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;
use smallvec::SmallVec;

const GRPC_ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// A response extension: the proxy made this answer itself, so it takes the gateway's CORS headers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OwnAnswer;

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) status: StatusCode,
    pub(crate) detail: Cow<'static, str>,
    /// The policies that refused.
    pub(crate) violated: SmallVec<[Arc<str>; 1]>,
    /// In seconds.
    pub(crate) retry_after: Option<u64>,
}

#[derive(Serialize)]
struct Document<'a> {
    status: u16,
    title: &'a str,
    detail: &'a str,
    #[serde(rename = "violated-policies", skip_serializing_if = "<[_]>::is_empty")]
    violated: &'a [Arc<str>],
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { status, detail: detail.into(), violated: SmallVec::new(), retry_after: None }
    }

    pub(crate) fn retry_after(self, seconds: u64) -> Self {
        Self { retry_after: Some(seconds.max(1)), ..self }
    }

    /// `grpc` is whether the request was one; see [`is_grpc`].
    pub(crate) fn into_response(self, grpc: bool) -> Response<Bytes> {
        let mut headers = HeaderMap::with_capacity(8);
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if let Some(seconds) = self.retry_after {
            headers.insert(header::RETRY_AFTER, seconds.into());
        }
        let mut response = if grpc { self.as_grpc(&mut headers) } else { self.as_json(&mut headers) };
        *response.headers_mut() = headers;
        if self.violated.is_empty() {
            response.extensions_mut().insert(OwnAnswer);
        }
        response
    }

    fn as_json(&self, headers: &mut HeaderMap) -> Response<Bytes> {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        let title = self.status.canonical_reason().unwrap_or("Request Refused");
        let document = Document { status: self.status.as_u16(), title, detail: &self.detail, violated: &self.violated };
        let mut body = Vec::with_capacity(192);
        // Strings and a number always serialise.
        let _ = serde_json::to_writer(&mut body, &document);
        body.push(b'\n');
        let mut response = Response::new(body.into());
        *response.status_mut() = self.status;
        response
    }

    /// A trailers-only response: status 200, with the gRPC status among the headers.
    fn as_grpc(&self, headers: &mut HeaderMap) -> Response<Bytes> {
        let code: u16 = match self.status.as_u16() {
            502 | 503 if self.violated.is_empty() => 14,
            _ if !self.violated.is_empty() => 8,
            400 => 3,
            403 => 7,
            404 => 12,
            408 | 504 => 4,
            413 | 414 | 429 | 431 => 8,
            _ => 13,
        };
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(HeaderName::from_static("grpc-status"), code.into());
        if let Ok(message) = utf8_percent_encode(&self.detail, GRPC_ESCAPED).to_string().try_into() {
            headers.insert(HeaderName::from_static("grpc-message"), message);
        }
        if let Some(seconds) = self.retry_after {
            headers.insert(HeaderName::from_static("grpc-retry-pushback-ms"), seconds.saturating_mul(1000).into());
        }
        Response::new(Bytes::new())
    }
}
