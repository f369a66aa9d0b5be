//! A policy's algorithm, its own limit and those of its tiers.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::{
    algorithm::{Algorithm, MAX_WINDOW, Rule},
    config::{Limit, limit::Measure, node::Node, parse_rate, rate::Rate, table::Table, values::nearest},
};

pub(super) struct Limits {
    pub(super) algorithm: Algorithm,
    pub(super) measure: Measure,
    pub(super) own: Limit,
    pub(super) tiers: BTreeMap<String, Limit>,
}

/// The keys that only some algorithms use.
fn applies(key: &str, algorithm: Algorithm) -> bool {
    match key {
        "rate" | "reset_on" => algorithm.is_rate(),
        "burst" => algorithm == Algorithm::TokenBucket,
        "calendar" => algorithm == Algorithm::FixedWindow,
        "limit" | "lease" => algorithm == Algorithm::Concurrency,
        "reference" => algorithm == Algorithm::Stock,
        "tiers" => algorithm != Algorithm::Stock,
        "cost" | "default_cost" | "settle" | "charge_on" => algorithm != Algorithm::Concurrency,
        _ => true,
    }
}

pub(super) fn limits(table: &Table<'_>) -> Option<Limits> {
    let rate = table.get("rate").parse(parse_rate);
    let zone = table.get("calendar").parse(parse_zone);
    let lease = table.get("lease").duration(1..=MAX_WINDOW).unwrap_or_default();
    let chosen = table.get("algorithm");
    let follows_calendar = table.get("calendar").is_given() || matches!(rate, Some(Rate::Monthly { .. }));
    let named = if follows_calendar { chosen.clone().or("fixed-window") } else { chosen.clone() }.choice()?;
    let algorithm = Algorithm::ALL.into_iter().find(|algorithm| algorithm.name() == named)?;

    for key in table.given_keys().filter(|key| !applies(key, algorithm)) {
        let users = Algorithm::ALL.into_iter().filter(|&other| applies(key, other)).map(Algorithm::name);
        let hint = match users.collect::<Vec<_>>()[..] {
            [only] => format!("; it needs `algorithm = \"{only}\"`"),
            _ => String::new(),
        };
        table.get(key).forbid(&format!("for `{named}`{hint}"));
    }

    let is_settled = chosen.is_given() || follows_calendar;
    let zone = zone.filter(|_| applies("calendar", algorithm));
    let measure = Measure { algorithm: is_settled.then_some(algorithm), zone, lease };
    let own = match algorithm {
        Algorithm::Stock => Some(Some(Rule::stock())),
        Algorithm::Concurrency => {
            table.require("limit");
            limit(&table.get("limit"), &measure)
        }
        _ => {
            table.require("rate");
            let burst = table.get("burst").integer().filter(|_| applies("burst", algorithm));
            rate.and_then(|rate| table.get("rate").check(measure.rule(rate, burst)))
        }
    };
    let tiers = if applies("tiers", algorithm) { table.get("tiers").entries() } else { Vec::new() };
    let tiers = tiers.iter().filter_map(|tier| Some((tier.name.to_owned(), limit(tier, &measure)?))).collect();
    // A mistake in the limit is already noted, and the rest of the policy is still worth checking.
    Some(Limits { algorithm, own: own.flatten(), tiers, measure })
}

fn limit(node: &Node<'_>, measure: &Measure) -> Option<Limit> {
    node.check(measure.limit(&written_limit(node)?))
}

/// A limit in the form that the admin API takes and user records keep.
pub(super) fn written_limit(node: &Node<'_>) -> Option<Value> {
    if !node.is_table() || node.name == "limit" {
        return node.word().map(|text| text.parse::<i64>().map_or(text.into(), Value::from));
    }
    let table = node.table();
    Some(match (table.get("rate").word(), table.get("burst").integer::<i64>()) {
        (rate, Some(burst)) => json!({ "rate": rate?, "burst": burst }),
        (rate, None) => json!({ "rate": rate? }),
    })
}

fn parse_zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name).ok().filter(|zone| zone.iana_name().is_some()).ok_or_else(|| {
        let zones: Vec<_> = jiff::tz::db().available().map(|zone| zone.to_string()).collect();
        match nearest(name, &zones.iter().map(String::as_str).collect::<Vec<_>>()) {
            Some(near) => format!("unknown time zone `{name}`; did you mean `{near}`?"),
            None => format!("unknown time zone `{name}`; write `UTC` or a name such as `Europe/Istanbul`"),
        }
    })
}
