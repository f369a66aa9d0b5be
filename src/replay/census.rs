//! Facts about every client that a log has ever had, in bounded memory.

use std::hash::BuildHasher;

use foldhash::HashMap;

use crate::policy::Subject;

/// The same in every run, so that a replay can be repeated exactly.
pub(super) fn fingerprint(subject: &Subject) -> u64 {
    foldhash::quality::FixedState::default().hash_one(subject)
}

/// The highest value of each client, until there are too many. From then on, that of one client in 2, 4, 8 and so on,
/// picked by fingerprint so that a client who comes back is still in the sample or still out of it.
#[derive(Default)]
pub(super) struct Census {
    highest: HashMap<u64, i64>,
    halvings: u32,
}

impl Census {
    const MOST: usize = 200_000;

    pub(super) fn record(&mut self, fingerprint: u64, value: i64) {
        if fingerprint.leading_zeros() < self.halvings {
            return;
        }
        let highest = self.highest.entry(fingerprint).or_default();
        *highest = value.max(*highest);
        if self.highest.len() > Self::MOST {
            self.halvings += 1;
            let kept = self.highest.drain().filter(|(own, _)| own.leading_zeros() >= self.halvings);
            self.highest = kept.collect();
        }
    }

    pub(super) fn is_estimate(&self) -> bool {
        self.halvings > 0
    }

    pub(super) fn clients(&self) -> u64 {
        (self.highest.len() as u64) << self.halvings
    }

    pub(super) fn sorted_values(&self) -> Vec<i64> {
        let mut values: Vec<i64> = self.highest.values().copied().collect();
        values.sort_unstable();
        values
    }
}

/// The clients with the highest counts. When there are too many the lower half is forgotten, so a count may be low.
#[derive(Default)]
pub(super) struct Leaders(HashMap<u64, (u64, String)>);

impl Leaders {
    const MOST: usize = 20_000;

    pub(super) fn count(&mut self, fingerprint: u64, name: impl FnOnce() -> String) {
        self.0.entry(fingerprint).or_insert_with(|| (0, name())).0 += 1;
        if self.0.len() > Self::MOST {
            let mut ranks: Vec<_> = self.0.iter().map(|(&own, &(count, _))| (count, own)).collect();
            let median = *ranks.select_nth_unstable(Self::MOST / 2).1;
            self.0.retain(|&own, &mut (count, _)| (count, own) >= median);
        }
    }

    pub(super) fn top(self, most: usize) -> Vec<(u64, String)> {
        let mut all: Vec<_> = self.0.into_values().collect();
        all.sort_unstable_by(|a, b| b.0.cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
        all.truncate(most);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(number: u64) -> u64 {
        foldhash::quality::FixedState::default().hash_one(number)
    }

    #[test]
    fn a_crowd_that_comes_twice_is_estimated_in_bounded_memory() {
        let mut census = Census::default();
        for number in (0..450_000).chain(0..450_000) {
            census.record(client(number), (number % 100) as i64);
        }
        let values = census.sorted_values();
        assert!(census.is_estimate() && values.len() <= Census::MOST);
        assert!(census.clients().abs_diff(450_000) < 9_000, "{}", census.clients());
        assert!(values[values.len() / 2].abs_diff(50) <= 1);
    }

    #[test]
    fn a_leader_outlasts_a_crowd() {
        let mut leaders = Leaders::default();
        for number in 1..=60_000 {
            leaders.count(client(if number % 100 == 0 { 0 } else { number }), || number.to_string());
        }
        assert!(leaders.0.len() <= Leaders::MOST);
        assert_eq!(leaders.top(1), [(600, "100".to_owned())]);
    }
}
