//! The common and combined formats of nginx and Apache, and the gateway's own text log, which extends them.
//!
//! ```text
//! [vhost] address ident user [time] "request" status bytes ["referer" "agent" ["forwarded for"]] [name=value…]
//! ```

use std::borrow::Cow;

use memchr::{memchr, memchr2, memmem};
use smallvec::SmallVec;

use super::{
    Field,
    entry::Head,
    line::{Line, Unreadable, address, status},
};

pub(super) fn parse(text: &[u8], line: &mut Line<'_>) -> Result<Head, Unreadable> {
    // From the request backwards, since a user's name may hold brackets.
    let close = memchr::memchr_iter(b']', text).find(|&at| text[at + 1..].trim_ascii_start().starts_with(b"\""));
    let close = close.ok_or(Unreadable::Format)?;
    let open = memchr::memrchr(b'[', &text[..close]).ok_or(Unreadable::Format)?;
    let mut time = line.times.read(&text[open + 1..close]).ok_or(Unreadable::Time)?;

    let mut words = Words(&text[close + 1..]);
    let request = words.next().ok_or(Unreadable::Format)?;
    let status = status(words.next().ok_or(Unreadable::Format)?.value);
    line.put_request_line(&unescape(request.value))?;
    let address = read_client(&text[..open], line)?;

    let mut quoted = ["referer", "user-agent", "x-forwarded-for"].into_iter();
    for word in words {
        let field = match word.name {
            b"" if word.is_quoted => quoted.next().and_then(|name| {
                // The gateway's own log leaves the referer blank.
                line.wanted_header(name).filter(|_| name != "referer" || memmem::find(text, b" outcome=").is_none())
            }),
            b"host" => Some(Field::Host),
            b"tier" => Some(Field::Tier),
            b"tenant" => Some(Field::Tenant),
            b"xff" => line.wanted_header("x-forwarded-for"),
            b"msec" => {
                time = line.times.read(word.value).unwrap_or(time);
                None
            }
            _ => None,
        };
        if let Some(field) = field {
            line.put(field, &unescape(word.value));
        }
    }
    Ok(Head { time, address, status })
}

/// Reads what comes before the time. A prefix, such as syslog's, is passed over.
fn read_client(text: &[u8], line: &mut Line<'_>) -> Result<std::net::IpAddr, Unreadable> {
    let words: SmallVec<[&[u8]; 8]> = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect();
    // The client is followed by the ident, nearly always `-`, and then the user.
    let before_ident = words.iter().skip(1).position(|&word| word == b"-").filter(|at| at + 2 < words.len());
    let at = before_ident.or_else(|| words.iter().rposition(|word| address(word).is_some()));
    let at = at.or(words.len().checked_sub(3)).ok_or(Unreadable::Address)?;
    let client = line.put_client(words[at])?;
    if at == 1 && !words[0].ends_with(b",") {
        line.put(Field::Host, words[0]);
    }
    match words.get(at + 2..).unwrap_or_default() {
        [user] => line.put(Field::User, &unescape(user)),
        user => line.put(Field::User, &unescape(&user.join(&b' '))),
    }
    Ok(client)
}

/// `value`, `"value"`, `name=value` or `name="value"`.
struct Word<'a> {
    name: &'a [u8],
    value: &'a [u8],
    is_quoted: bool,
}

/// Ends at a quote that is never closed.
struct Words<'a>(&'a [u8]);

impl<'a> Iterator for Words<'a> {
    type Item = Word<'a>;

    fn next(&mut self) -> Option<Word<'a>> {
        let text = Some(self.0.trim_ascii_start()).filter(|text| !text.is_empty())?;
        let (name, text) = match text.iter().position(|byte| matches!(byte, b'=' | b'"' | b' ' | b'\t')) {
            Some(at) if text[at] == b'=' => (&text[..at], &text[at + 1..]),
            _ => (&text[..0], text),
        };
        let Some(text) = text.strip_prefix(b"\"") else {
            let (value, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len()));
            self.0 = rest;
            return Some(Word { name, value, is_quoted: false });
        };
        let mut end = memchr2(b'"', b'\\', text)?;
        while text[end] == b'\\' {
            end += 2 + memchr2(b'"', b'\\', text.get(end + 2..)?)?;
        }
        self.0 = &text[end + 1..];
        Some(Word { name, value: &text[..end], is_quoted: true })
    }
}

/// Undoes nginx's `\x22` and Apache's `\"`.
fn unescape(text: &[u8]) -> Cow<'_, [u8]> {
    if memchr(b'\\', text).is_none() {
        return text.into();
    }
    let (mut plain, mut rest) = (Vec::with_capacity(text.len()), text);
    loop {
        let mut decoded = [0];
        let (byte, tail) = match rest {
            [b'\\', b'x', high, low, tail @ ..] if hex::decode_to_slice([*high, *low], &mut decoded).is_ok() => {
                (decoded[0], tail)
            }
            [b'\\', byte @ (b'"' | b'\\'), tail @ ..] | [byte, tail @ ..] => (*byte, tail),
            [] => return plain.into(),
        };
        plain.push(byte);
        rest = tail;
    }
}
