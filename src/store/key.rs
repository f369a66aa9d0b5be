//! The names of everything in the store. They are part of the stored format.

use std::{fmt, sync::Arc};

use smallvec::SmallVec;

/// Short enough, as a rule, to need no allocation.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key(SmallVec<[u8; 80]>);

impl Key {
    /// `PREFIX:{subject}:rest`. Keys with one subject share a Cluster slot, so a subject is never
    /// empty and holds no brace.
    pub(crate) fn new(prefix: &str, subject: &str, rest: &str) -> Self {
        let mut bytes = SmallVec::new();
        for piece in [prefix, ":{", subject, "}:", rest] {
            bytes.extend_from_slice(piece.as_bytes());
        }
        Self(bytes)
    }

    /// A key that the whole fleet shares. A client's subject never starts with `=`.
    pub(crate) fn control(prefix: &str, name: &str) -> Self {
        Self::new(prefix, "=control", name)
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    /// Another key in the same slot.
    pub(crate) fn child(&self, name: &str) -> Self {
        Self([&self.0, &b":"[..], name.as_bytes()].concat().into())
    }
}

impl AsRef<[u8]> for Key {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.0.escape_ascii())
    }
}

/// Keys of one slot, in the order that a family of commands expects.
#[derive(Clone, Debug)]
pub(crate) struct KeySet(Arc<[Key]>);

impl KeySet {
    pub(crate) fn control(prefix: &str) -> Self {
        Self(["bans", "ban-ends", "users", "feed"].map(|name| Key::control(prefix, name)).into())
    }

    pub(crate) fn queue(prefix: &str, policy: &str) -> Self {
        let subject = format!("=queue:{policy}");
        let names = ["state", "entries", "bodies", "order", "lines", "deadlines", "held", "kept", "aside"];
        Self(names.map(|name| Key::new(prefix, &subject, name)).into())
    }

    pub(super) fn first(&self) -> &Key {
        &self.0[0]
    }

    pub(crate) fn all(&self) -> &[Key] {
        &self.0
    }
}
