//! Policies, with all that can be worked out before a request comes.

use std::{borrow::Cow, ops::Deref, sync::Arc};

use foldhash::HashMap;
use sha2::{Digest, Sha256};

use super::{Subject, index::PathIndex};
use crate::{
    algorithm::{Algorithm, Rule},
    config::{Config, Cost, OnLimit, Policy},
    identity::Caller,
    request::Source,
    store::{Key, KeySet, Step, Verb, new_owner},
};

/// A rule, and what follows the subject in the names of its keys.
#[derive(Clone, Debug)]
struct Bound {
    rule: Rule,
    key_suffix: String,
}

#[derive(Debug)]
pub(crate) struct CompiledPolicy {
    pub(crate) policy: Arc<Policy>,
    pub(crate) queue: Option<KeySet>,
    prefix: Arc<str>,
    credentials: Arc<[Source]>,
    /// A digest, which ends the name of each of its keys.
    sources: String,
    own: Option<Bound>,
    by_tier: HashMap<String, Option<Bound>>,
}

impl Deref for CompiledPolicy {
    type Target = Policy;

    fn deref(&self) -> &Policy {
        &self.policy
    }
}

impl CompiledPolicy {
    fn new(policy: &Arc<Policy>, prefix: &Arc<str>, credentials: &Arc<[Source]>) -> Self {
        let sources = digest_of_sources(policy);
        let bound = |limit: &Option<Rule>| limit.clone().map(|rule| bind(policy, &sources, rule));
        Self {
            policy: policy.clone(),
            queue: matches!(policy.on_limit, OnLimit::Queue { .. }).then(|| KeySet::queue(prefix, &policy.name)),
            prefix: prefix.clone(),
            credentials: credentials.clone(),
            own: bound(&policy.limit),
            by_tier: policy.tiers.iter().map(|(tier, limit)| (tier.clone(), bound(limit))).collect(),
            sources,
        }
    }

    /// The step that charges this caller, unless the caller is unlimited.
    pub(crate) fn step(&self, caller: &Caller, subject: &Subject, cost: i64) -> Option<Step> {
        let bound = self.bound(caller)?;
        let verb = if self.shadow { Verb::Shadow } else { Verb::Take };
        let mut step =
            Step::new(verb, Key::new(&self.prefix, subject.as_str(), &bound.key_suffix), bound.rule.clone(), cost);
        if self.algorithm == Algorithm::Concurrency {
            step.receipt = new_owner();
        }
        Some(step)
    }

    /// Whether a stored key was made from the sources that this policy reads.
    pub(crate) fn has_sources_of(&self, key: &[u8]) -> bool {
        key.ends_with(self.sources.as_bytes())
    }

    pub(super) fn is_unlimited(&self, caller: &Caller) -> bool {
        self.bound(caller).is_none()
    }

    /// Whether a source's values are credentials, which `reveal` never shows.
    pub(super) fn is_credential(&self, source: &Source) -> bool {
        *source == Source::Bearer || self.credentials.contains(source)
    }

    pub(super) fn rule(&self, caller: &Caller) -> Option<Rule> {
        self.bound(caller).map(|bound| bound.rule.clone())
    }

    /// A user's own limit is passed over if a reload has left it meaningless for this policy.
    fn bound(&self, caller: &Caller) -> Option<Cow<'_, Bound>> {
        let personal = caller.record.as_ref().and_then(|user| user.record.limits.as_ref()?.get(&*self.name));
        match personal.map(|value| self.limit_from_json(value)) {
            Some(Ok(limit)) => limit.map(|rule| Cow::Owned(bind(self, &self.sources, rule))),
            _ => self.by_tier.get(caller.tier.as_str()).unwrap_or(&self.own).as_ref().map(Cow::Borrowed),
        }
    }
}

/// `policy:algorithm:window:key`, so that a change to any of them starts afresh beside the old counts.
fn bind(policy: &Policy, sources: &str, rule: Rule) -> Bound {
    let algorithm = match rule.algorithm {
        Algorithm::SlidingCounter => "sc",
        Algorithm::FixedWindow => "fw",
        Algorithm::SlidingLog => "sl",
        Algorithm::TokenBucket => "tb",
        Algorithm::Concurrency => "cc",
        Algorithm::Stock => "st",
    };
    let window = match &rule.calendar {
        Some(calendar) => format!("{}@{}", calendar.unit().name(), calendar.zone_name()),
        None if rule.algorithm.is_rate() => rule.window.to_string(),
        None => "0".into(),
    };
    Bound { key_suffix: format!("{}:{algorithm}:{window}:{sources}", policy.name), rule }
}

fn digest_of_sources(policy: &Policy) -> String {
    let sources: Vec<String> = policy.key.sources.iter().map(Source::to_string).collect();
    hex::encode(&Sha256::digest(sources.join("\n"))[..3])
}

impl Policy {
    /// Whether it cannot be applied to a request's head alone.
    pub(crate) fn needs_body_or_response(&self) -> bool {
        let conditions = self.matches.iter().chain(&self.except).flat_map(|condition| &condition.when);
        let cost = if let Cost::From { source, .. } = &self.cost { Some(source) } else { None };
        let mut sources =
            conditions.map(|(source, _)| source).chain(&self.key.sources).chain(cost).chain(&self.reference);
        sources.any(Source::needs_body)
            || self.follows_response()
            || self.algorithm == Algorithm::Concurrency
            || matches!(self.on_limit, OnLimit::Queue { .. })
    }

    /// Whether it counts a refusal towards a ban only once the request has been denied its wait.
    pub(crate) fn bans_late(&self) -> bool {
        self.ban.is_some() && self.on_limit != OnLimit::Reject
    }

    pub(crate) fn follows_response(&self) -> bool {
        self.settle.is_some() || self.charge_on.is_some() || self.reset_on.is_some()
    }
}

#[derive(Debug)]
pub(crate) struct Policies {
    pub(super) list: Vec<CompiledPolicy>,
    pub(super) index: PathIndex,
    by_name: HashMap<Arc<str>, usize>,
}

impl Policies {
    pub(crate) fn compile(config: &Config) -> Self {
        let prefix: Arc<str> = config.store.prefix.as_str().into();
        let identity = &config.identity;
        let tokens =
            identity.jwt.iter().map(|jwt| jwt.from.clone()).chain([Source::Header(http::header::AUTHORIZATION)]);
        let credentials: Arc<[Source]> = identity.api_key.iter().cloned().chain(tokens).collect();
        let mut index = PathIndex::default();
        (0..).zip(&config.policies).for_each(|(number, policy)| index.insert(number, policy));
        Self {
            list: config.policies.iter().map(|policy| CompiledPolicy::new(policy, &prefix, &credentials)).collect(),
            index,
            by_name: config.policies.iter().enumerate().map(|(number, policy)| (policy.name.clone(), number)).collect(),
        }
    }

    /// In the order of the file, which gives each its number.
    pub(crate) fn all(&self) -> &[CompiledPolicy] {
        &self.list
    }

    pub(crate) fn number_of(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn named(&self, name: &str) -> Option<&CompiledPolicy> {
        self.list.get(self.number_of(name)?)
    }
}
