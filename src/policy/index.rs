//! Finds the few policies whose paths could match, however many there are.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::{
    config::Policy,
    request::{PathPattern, RequestPath, Segment},
};

pub(super) type Candidates = SmallVec<[u16; 16]>;

/// A tree of path segments. A policy sits where one of its patterns ends, or at the root.
#[derive(Debug, Default)]
pub(super) struct PathIndex {
    policies: Vec<u16>,
    /// In lower case.
    literals: HashMap<Box<[u8]>, PathIndex>,
    parameter: Option<Box<PathIndex>>,
}

impl PathIndex {
    pub(super) fn insert(&mut self, number: u16, policy: &Policy) {
        if policy.matches.is_empty() || policy.matches.iter().any(|condition| condition.paths.is_empty()) {
            return self.policies.push(number);
        }
        for pattern in policy.matches.iter().flat_map(|condition| &condition.paths) {
            let node = pattern.segments().iter().fold(&mut *self, |node, segment| match segment {
                Segment::Literal(literal) => node.literals.entry(literal.to_ascii_lowercase().into()).or_default(),
                Segment::Parameter(_) => node.parameter.get_or_insert_default(),
            });
            node.policies.push(number);
        }
    }

    /// In the order of the file.
    pub(super) fn candidates(&self, path: &RequestPath<'_>) -> Candidates {
        let mut found = Candidates::new();
        self.collect(PathPattern::split(path.normal()), &mut found);
        if !path.is_normal() {
            self.collect(PathPattern::split(path.sent()), &mut found);
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    fn collect<'p>(&self, mut segments: impl Iterator<Item = &'p [u8]> + Clone, found: &mut Candidates) {
        found.extend_from_slice(&self.policies);
        if self.literals.is_empty() && self.parameter.is_none() {
            return;
        }
        let Some(segment) = segments.next() else { return };
        let lowered: SmallVec<[u8; 64]> = segment.iter().map(u8::to_ascii_lowercase).collect();
        for child in self.literals.get(&lowered[..]).into_iter().chain(self.parameter.as_deref()) {
            child.collect(segments.clone(), found);
        }
    }
}
