//! What the formats share: checking the parts of a line, and packing them into an entry.

use std::{
    hash::BuildHasher,
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

use http::{Method, StatusCode, header};
use percent_encoding::percent_encode;

use super::{Carried, Entry, Field, Wanted, common, entry::Head, json, time::TimeReader};
use crate::request::NOT_IN_URI;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("neither the common or combined log format nor JSON")]
    Format,
    #[error("not valid JSON")]
    Json,
    #[error("no time that can be read")]
    Time,
    #[error("no client address")]
    Address,
    #[error("no method and path")]
    Request,
    #[error("longer than 256 KiB")]
    TooLong,
    #[error("a carriage return with no line feed, which `tr '\\r' '\\n'` mends")]
    BareReturn,
    #[error("the compressed file is cut short here")]
    CutShort,
    #[error("too far out of order")]
    OutOfOrder,
}

/// The buffers that every line is read into.
pub(super) struct Line<'w> {
    wanted: &'w Wanted,
    carried: Carried,
    packed: Vec<u8>,
    pub(super) times: TimeReader,
}

impl<'w> Line<'w> {
    pub(super) fn new(wanted: &'w Wanted) -> Self {
        Self { wanted, carried: Carried::default(), packed: Vec::new(), times: TimeReader::default() }
    }

    pub(super) fn carried(&self) -> &Carried {
        &self.carried
    }

    /// Each line is judged by itself, since a file's format can change at a reload.
    pub(super) fn parse(&mut self, text: &[u8]) -> Result<Entry<'_>, Unreadable> {
        self.packed.clear();
        self.carried.start_line();
        let head: Head = if text.starts_with(b"{") { json::parse(text, self) } else { common::parse(text, self) }?;
        Ok(Entry { head, packed: &self.packed })
    }

    pub(super) fn put(&mut self, field: Field, value: &[u8]) {
        let is_blank = matches!(value, b"" | b"-" | b"\"\"");
        // Every format has a place for the user, which only the server's own authentication fills.
        if !(is_blank && field == Field::User) {
            self.carried.insert(field);
        }
        if !is_blank {
            field.pack(value, &mut self.packed);
        }
    }

    pub(super) fn wanted_header(&self, name: &str) -> Option<Field> {
        self.wanted.find(name)
    }

    /// For a format that lists the headers sent, leaving out credentials.
    pub(super) fn carries_every_header(&mut self) {
        let secret = [header::AUTHORIZATION, header::PROXY_AUTHORIZATION, header::COOKIE];
        for (field, _) in self.wanted.iter().filter(|(_, name)| !secret.contains(name)) {
            self.carried.insert(field);
        }
    }

    /// `GET /path HTTP/1.1`, whose path may hold spaces and whose version may be absent.
    pub(super) fn put_request_line(&mut self, text: &[u8]) -> Result<(), Unreadable> {
        let (method, rest) = text.split_at(memchr::memchr(b' ', text).ok_or(Unreadable::Request)?);
        let version = memchr::memrchr(b' ', rest).filter(|&space| rest[space..].starts_with(b" HTTP/"));
        self.put_request(method, rest[..version.unwrap_or(rest.len())].trim_ascii())
    }

    pub(super) fn put_request(&mut self, method: &[u8], target: &[u8]) -> Result<(), Unreadable> {
        let is_target = matches!(target, [b'/', ..] | b"*")
            || target.starts_with(b"http://")
            || target.starts_with(b"https://")
            || (method == b"CONNECT" && !target.is_empty());
        if !is_target || method == b"-" || Method::from_bytes(method).is_err() {
            return Err(Unreadable::Request);
        }
        self.carried.note_redactions(target);
        self.put(Field::Method, method);
        self.put(Field::Target, std::borrow::Cow::from(percent_encode(target, NOT_IN_URI)).as_bytes());
        Ok(())
    }

    /// A host name gets an address of its own in the reserved range `100::/8`.
    pub(super) fn put_client(&mut self, text: &[u8]) -> Result<IpAddr, Unreadable> {
        if let Some(address) = address(text) {
            return Ok(address);
        }
        let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._:".contains(byte);
        if !text.iter().all(is_name) || !text.iter().any(u8::is_ascii_alphabetic) {
            return Err(Unreadable::Address);
        }
        self.put(Field::ClientName, text);
        let hash = foldhash::quality::FixedState::default().hash_one(text);
        Ok(Ipv6Addr::from_bits(1 << 120 | u128::from(hash) << 56).into())
    }
}

/// With or without a port, brackets or a zone.
pub(super) fn address(text: &[u8]) -> Option<IpAddr> {
    let text = std::str::from_utf8(text).ok()?;
    let bare = || text.trim_start_matches('[').split(['%', ']']).next()?.parse().ok();
    text.parse().ok().or_else(|| text.parse().ok().map(|socket: SocketAddr| socket.ip())).or_else(bare)
}

pub(super) fn status(text: &[u8]) -> Option<StatusCode> {
    StatusCode::from_bytes(text).ok()
}
