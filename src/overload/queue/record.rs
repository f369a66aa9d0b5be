//! What is stored of a queued request and of its response: a version byte, then MessagePack with
//! named fields. The names are a stored format.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use compact_str::CompactString;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_bytes::ByteBuf;

use crate::{
    algorithm::Rule,
    identity::Caller,
    policy::Subject,
    request::Secure,
    store::{Key, Step, Verb},
};

const VERSION: u8 = 1;

pub(super) fn encode(record: &impl Serialize) -> Bytes {
    let mut bytes = vec![VERSION];
    // Plain data always serialises, and a `Vec` takes any write.
    let _ = rmp_serde::encode::write_named(&mut bytes, record);
    bytes.into()
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    rmp_serde::from_slice(bytes.strip_prefix(&[VERSION])?).ok()
}

/// What a gateway needs to claim an entry, or to give its charges back.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Meta {
    pub(super) charges: Vec<StoredCharge>,
    pub(super) address: Option<IpAddr>,
    pub(super) user: Option<CompactString>,
    pub(super) tenant: Option<CompactString>,
    pub(super) tier: CompactString,
    /// Of the stored request.
    pub(super) size: usize,
    /// The queue's `max_queue_bytes`, for when its policy is gone.
    pub(super) max_bytes: i64,
}

impl Meta {
    pub(super) fn caller(&self) -> Caller {
        let (user, tenant, tier) = (self.user.clone(), self.tenant.clone(), self.tier.clone());
        Caller { address: self.address, user, tenant, tier, ..Caller::default() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StoredCharge {
    pub(super) policy: CompactString,
    pub(super) subject: Subject,
    pub(super) key: ByteBuf,
    pub(super) rule: Rule,
    pub(super) cost: i64,
    pub(super) reference: Option<Box<str>>,
    /// Taken for each attempt at delivery, rather than when the request was queued.
    pub(super) at_delivery: bool,
}

impl StoredCharge {
    pub(super) fn step(&self, verb: Verb, receipt: i64) -> Step {
        let step = Step::new(verb, Key::from_bytes(&self.key), self.rule.clone(), self.cost);
        Step { receipt, reference: self.reference.clone(), ..step }
    }
}

type StoredHeaders = Vec<(CompactString, ByteBuf)>;

fn store_headers(headers: &HeaderMap) -> StoredHeaders {
    headers.iter().map(|(name, value)| (name.as_str().into(), ByteBuf::from(value.as_bytes()))).collect()
}

fn restore_headers(stored: &StoredHeaders) -> Option<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in stored {
        headers.try_append(HeaderName::from_bytes(name.as_bytes()).ok()?, HeaderValue::from_bytes(value).ok()?).ok()?;
    }
    Some(headers)
}

/// A request to be queued.
pub(crate) struct Parcel<'a> {
    pub(crate) method: &'a Method,
    pub(crate) uri: &'a Uri,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) body: &'a [u8],
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) is_secure: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredRequest {
    method: CompactString,
    uri: String,
    headers: StoredHeaders,
    body: ByteBuf,
    peer: Option<SocketAddr>,
    is_secure: bool,
}

impl StoredRequest {
    pub(super) fn new(parcel: &Parcel<'_>) -> Self {
        Self {
            method: parcel.method.as_str().into(),
            uri: parcel.uri.to_string(),
            headers: store_headers(parcel.headers),
            body: ByteBuf::from(parcel.body),
            peer: parcel.peer,
            is_secure: parcel.is_secure,
        }
    }

    pub(super) fn restore(self) -> Option<Request<Bytes>> {
        let mut request =
            Request::builder().method(self.method.as_str()).uri(self.uri).body(self.body.into_vec().into()).ok()?;
        *request.headers_mut() = restore_headers(&self.headers)?;
        if let Some(peer) = self.peer {
            request.extensions_mut().insert(peer);
        }
        if self.is_secure {
            request.extensions_mut().insert(Secure);
        }
        Some(request)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredHead {
    status: u16,
    headers: StoredHeaders,
}

impl StoredHead {
    pub(super) fn new(status: StatusCode, headers: &HeaderMap) -> Self {
        Self { status: status.as_u16(), headers: store_headers(headers) }
    }

    pub(super) fn restore(self, body: Bytes) -> Option<Response<Bytes>> {
        let mut response = Response::builder().status(self.status).body(body).ok()?;
        *response.headers_mut() = restore_headers(&self.headers)?;
        Some(response)
    }
}
