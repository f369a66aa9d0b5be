//! A copy of a request's head, in case it must be sent again.

use http::{HeaderName, HeaderValue, Method, Request, Uri, request::Parts};

/// Nearly every request makes one and nearly none uses it, and text is quicker to make than a cloned map.
pub(super) struct Spare {
    method: Method,
    uri: Uri,
    /// Each name and each value ends in a line feed, which neither can hold.
    headers: Vec<u8>,
}

impl Spare {
    pub(super) fn of(head: &Parts) -> Self {
        let mut headers = Vec::with_capacity(512);
        for (name, value) in &head.headers {
            for text in [name.as_ref(), value.as_bytes()] {
                headers.extend_from_slice(text);
                headers.push(b'\n');
            }
        }
        Self { method: head.method.clone(), uri: head.uri.clone(), headers }
    }

    pub(super) fn restore<B>(self, body: B) -> Request<B> {
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut()) = (self.method, self.uri);
        let mut texts = self.headers.split(|&byte| byte == b'\n');
        while let (Some(name), Some(value)) = (texts.next(), texts.next()) {
            if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), HeaderValue::from_bytes(value)) {
                request.headers_mut().append(name, value);
            }
        }
        request
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_empty_and_opaque_values_come_back() {
        let request = Request::delete("/a?b").header("x", "1").header("y", "").header("x", &b"\xe9\t2"[..]);
        let (head, ()) = request.body(()).unwrap().into_parts();
        let (again, ()) = Spare::of(&head).restore(()).into_parts();
        assert_eq!((again.method, again.uri, again.headers), (head.method, head.uri, head.headers));
    }
}
