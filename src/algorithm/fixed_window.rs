//! A count that opens with the first admitted request and is forgotten a window later.

use super::{Rule, Usage};

pub(super) fn charge(rule: &Rule, usage: &mut Usage, cost: i64) {
    if usage.used == 0 {
        usage.ends = rule.calendar.as_ref().map_or(usage.at + rule.window, |calendar| calendar.end_after(usage.at));
    }
    usage.add(cost);
}

pub(super) fn refund(usage: &mut Usage, amount: i64, receipt: i64) {
    if usage.ends == receipt {
        usage.used = (usage.used - amount).max(0);
    }
}
