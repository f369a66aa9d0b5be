//! Tiers, conditions, missing keys, calendars, shadow policies, refusals and CORS.

use jiff::Timestamp;
use serde_json::json;

use crate::{
    callers_setup::{PLANS, assert_problem, in_memory, on_each_store, policy, read, with_key},
    harness::{Gateway, Upstream},
};

#[tokio::test]
async fn each_caller_gets_their_tiers_limit_or_their_own() {
    let more = "[users.own]\ntier = 'premium'\napi_keys = 'own-key'\nlimits.plan = '4/h'\n\
                [users.staff]\ntier = 'staff'\napi_keys = 'staff-key'";
    on_each_store(&format!("{PLANS}{more}"), async |gateway| {
        for (key, admitted) in [("unknown", 1), ("acme-key", 3), ("globex-key", 10), ("own-key", 4), ("staff-key", 12)]
        {
            let statuses = with_key(gateway, key).statuses(12).await;
            assert_eq!(statuses.iter().filter(|&&status| status == 200).count(), admitted, "{key}");
        }
        assert_eq!(with_key(gateway, "staff-key").await.header("x-ratelimit-limit"), None);
        assert_eq!(with_key(gateway, "another-unknown").await.status, 429);
    })
    .await;
}

#[tokio::test]
async fn a_policy_can_depend_on_the_tier_and_on_any_source() {
    let large = policy("0/h", "match.when = { 'json:model' = 'large-*' }\nexcept.tier = 'premium'");
    let (gateway, _upstream) = in_memory(&format!("{PLANS}{large}")).await;
    for (key, model, status) in
        [("acme-key", "large-2", 429), ("acme-key", "small", 200), ("globex-key", "large-2", 200)]
    {
        let reply = gateway.post("/").header("x-api-key", key).json(json!({"model": model})).await;
        assert_eq!(reply.status, status, "{key} {model}");
    }
}

#[tokio::test]
async fn a_missing_key_counts_by_address_or_skips_or_is_refused() {
    let keyed =
        |on_missing| policy("1/h", &format!("key = 'form:team'\nignore_case = true\non_missing = '{on_missing}'"));
    let (gateway, _upstream) = in_memory(&keyed("ip")).await;
    let team = |name| gateway.post("/").header("content-type", "application/x-www-form-urlencoded").body(name);
    assert_eq!(gateway.post("/").statuses(2).await, [200, 429]);
    assert_eq!(gateway.post("/").source("127.0.0.2").await.status, 200);
    for (body, status) in [("team=127.0.0.1", 200), ("team=Red", 200), ("team=+rED", 429), ("team=a&team=b", 400)] {
        assert_eq!(team(body).await.status, status, "{body}");
    }
    gateway.reload(&keyed("skip")).await;
    assert_eq!(gateway.post("/").statuses(2).await, [200, 200]);
    gateway.reload(&keyed("reject")).await;
    assert_problem(&gateway.post("/").await, 400, "form:team");
}

#[tokio::test]
async fn a_calendar_quota_ends_at_the_zones_midnight() {
    let toml = "headers.reset = 'epoch'\n[[policy]]\nname = 'p'\nrate = '5/month'\ncalendar = 'Asia/Kolkata'";
    let next_month = || {
        let month = Timestamp::now().in_tz("Asia/Kolkata").unwrap().last_of_month().unwrap();
        month.tomorrow().unwrap().start_of_day().unwrap().timestamp().as_second().unsigned_abs()
    };
    on_each_store(toml, async |gateway| {
        let (before, reply, after) = (next_month(), gateway.get("/").await, next_month());
        assert!([before, after].contains(&reply.number("x-ratelimit-reset")), "{before} {reply:?}");
    })
    .await;
}

#[tokio::test]
async fn a_day_is_longer_when_the_clocks_go_back() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::prepare().upstream(&upstream).env("TZ", "UTC").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    // Half past midnight in Berlin, on a day of 25 hours.
    let gateway = gateway.under(&["faketime", "-f", "@2026-10-24 22:30:00"]);
    let gateway = gateway.start("[[policy]]\nname = 'p'\nrate = '5/day'\ncalendar = 'Europe/Berlin'").await;
    let reset = gateway.get("/").await.number("x-ratelimit-reset");
    assert!((24 * 3600..=24 * 3600 + 1800).contains(&reset), "{reset}");
}

#[tokio::test]
async fn a_shadow_policy_only_reports_and_keeps_its_usage_when_enforced() {
    let trial = |shadow| policy("2/h", &format!("shadow = {shadow}\nban = {{ after = 2, within = '1h', for = '1h' }}"));
    let (gateway, _upstream) = in_memory(&trial(true)).await;
    assert_eq!(gateway.get("/").statuses(4).await, [200; 4]);
    assert_eq!(gateway.get("/").await.header("x-ratelimit-limit"), None);
    let decisions = &read(&gateway, "/v1/status").await["policies"][0]["decisions"];
    assert_eq!(decisions["anonymous"], json!({"allowed": 2, "shadowed": 3}));
    gateway.reload(&trial(false)).await;
    assert_eq!(gateway.get("/").await.status, 429);
}

#[tokio::test]
async fn a_refusal_can_be_reworded_and_a_policy_hidden_until_it_refuses() {
    let (gateway, _upstream) =
        in_memory(&policy("1/h", "hidden = true\nrefusal_status = 402\nmessage = 'Pay \"up\".'")).await;
    assert_eq!(gateway.get("/").await.header("x-ratelimit-limit"), None);
    let refusal = gateway.get("/").await;
    assert_problem(&refusal, 402, "Pay \"up\".");
    assert_eq!((refusal.limit(), &refusal.json()["violated-policies"]), (1, &json!(["p"])));
}

#[tokio::test]
async fn a_listed_origin_can_read_refusals_and_its_preflights_are_free() {
    const APP: &str = "https://app.example";
    let (gateway, _upstream) = in_memory(&format!("cors.origins = '{APP}'\n{}", policy("1/h", ""))).await;
    let preflight = |origin| {
        gateway.request("OPTIONS", "/").header("origin", origin).header("access-control-request-method", "GET")
    };
    assert_eq!(preflight(APP).statuses(3).await, [200; 3]);
    let admitted = gateway.get("/").header("origin", APP).await;
    assert!(admitted.header("access-control-expose-headers").unwrap().contains("X-RateLimit-Remaining"));
    assert_eq!((admitted.status, admitted.header("access-control-allow-origin")), (200, None));
    let refusal = gateway.get("/").header("origin", APP).await;
    assert_eq!((refusal.status, refusal.header("access-control-allow-origin")), (429, Some(APP)));
    assert!(refusal.header("access-control-expose-headers").unwrap().contains("Retry-After"));
    let foreign = preflight("https://other.example").await;
    assert_eq!((foreign.status, foreign.header("access-control-allow-origin")), (429, None));
}
