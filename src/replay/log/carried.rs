//! What the lines read so far record.

use std::collections::BTreeSet;

use percent_encoding::percent_decode;

use super::Field;
use crate::server::REDACTED;

const MOST_REDACTED: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
struct Count {
    lines: u64,
    last_line: u64,
}

#[derive(Clone, Debug, Default)]
pub(in crate::replay) struct Carried {
    lines: u64,
    /// By field, the lines that have a place for it, even an empty one.
    counts: Vec<Count>,
    redacted: BTreeSet<Vec<u8>>,
}

impl Carried {
    pub(super) fn start_line(&mut self) {
        self.lines += 1;
    }

    pub(super) fn insert(&mut self, field: Field) {
        let number = usize::from(field.number());
        self.counts.resize(self.counts.len().max(number + 1), Count::default());
        let count = &mut self.counts[number];
        count.lines += u64::from(std::mem::replace(&mut count.last_line, self.lines) != self.lines);
    }

    pub(super) fn note_redactions(&mut self, target: &[u8]) {
        let Some(start) = memchr::memchr(b'?', target) else { return };
        let pairs = target[start + 1..].split(|&byte| byte == b'&');
        for name in pairs.filter_map(|pair| pair.strip_suffix(REDACTED.as_bytes())?.strip_suffix(b"=")) {
            if self.redacted.len() < MOST_REDACTED {
                self.redacted.insert(percent_decode(name).collect());
            }
        }
    }

    pub(in crate::replay) fn lines_with(&self, field: Field) -> u64 {
        self.counts.get(usize::from(field.number())).map_or(0, |count| count.lines)
    }

    pub(in crate::replay) fn contains(&self, field: Field) -> bool {
        self.lines_with(field) > 0
    }

    pub(in crate::replay) fn is_redacted(&self, parameter: &str) -> bool {
        self.redacted.contains(parameter.as_bytes())
    }
}
