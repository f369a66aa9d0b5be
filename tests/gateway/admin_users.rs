//! Users, keys and usage, changed while gateways run.

use futures_util::future::join_all;
use serde_json::json;

use crate::{
    callers_setup::{PLANS, Pair, api, assert_problem, delete, in_memory, on_each_store, policy, read, with_key},
    harness::eventually,
};

#[tokio::test]
async fn an_upgrade_reaches_every_gateway_keeps_usage_and_outlives_a_restart() {
    let Pair { one, two, .. } = &mut Pair::start(PLANS).await;
    assert_eq!(with_key(two, "acme-key").statuses(4).await, [200, 200, 200, 429]);
    api(one, "PATCH", "/v1/users/acme", json!({"tier": "premium"})).await;
    eventually("the upgrade arrives", async || read(two, "/v1/users/acme").await["tier"] == "premium").await;
    assert_eq!(with_key(two, "acme-key").await.remaining(), 6);
    two.restart().await;
    assert_eq!(with_key(two, "acme-key").await.remaining(), 5);
    delete(two, "/v1/users/acme").await;
    eventually("it is taken back", async || read(one, "/v1/users/acme").await["tier"] == "free").await;
    assert_eq!(with_key(one, "acme-key").await.status, 429);
}

#[tokio::test]
async fn a_record_overrides_the_file_field_by_field() {
    on_each_store(&format!("{PLANS}{}", policy("99/h", "hidden = true")), async |gateway| {
        let write = async |method, body| api(gateway, method, "/v1/users/globex", body).await;
        let user = write("PATCH", json!({"tenant": "north", "limits": {"plan": "50/h"}})).await;
        assert_eq!([&user["tier"], &user["tier_source"]], ["premium", "file"]);
        assert_eq!(with_key(gateway, "globex-key").await.limit(), 50);

        let user = write("PATCH", json!({"tier": "daily", "limits": {"p": "70/h"}})).await;
        assert_eq!([&user["tenant"], &user["tier_source"]], ["north", "admin"]);
        assert_eq!(user["limits"], json!({"plan": "50/h", "p": "70/h"}));
        let user = write("PATCH", json!({"tier": null, "limits": {"plan": null}})).await;
        assert_eq!(user["overrides"], json!(["tenant", "limits"]));
        assert_eq!(with_key(gateway, "globex-key").await.limit(), 10);
        assert_eq!(write("PATCH", json!({"limits": {}})).await["limits"], json!({}));

        assert_eq!(write("PUT", json!({"api_keys": "other-key"})).await["overrides"], json!(["api_keys"]));
        assert_eq!(with_key(gateway, "other-key").await.limit(), 10);
        assert_eq!(with_key(gateway, "globex-key").await.limit(), 1);
    })
    .await;
}

#[tokio::test]
async fn keys_overlap_while_they_rotate_and_are_kept_only_as_digests() {
    let Pair { one, two, redis, .. } = &Pair::start(PLANS).await;
    let old = read(one, "/v1/users/globex").await["api_keys"][0].as_str().unwrap().to_owned();
    let added = api(one, "POST", "/v1/users/globex/keys", json!(null)).await;
    let key = added["key"].as_str().unwrap();
    assert_eq!(with_key(one, "globex-key").await.remaining(), 9);
    assert_eq!(with_key(one, key).await.remaining(), 8);
    assert_problem(&two.admin("POST", "/v1/users/acme/keys").json(json!({"key": key})).await, 409, "globex");

    delete(two, &format!("/v1/users/globex/keys/{old}")).await;
    assert_problem(&one.admin("DELETE", &format!("/v1/users/globex/keys/{old}")).await, 404, "does not hold");
    assert_eq!(with_key(one, "globex-key").await.limit(), 1);
    assert_eq!(read(one, "/v1/users/globex").await["api_keys"], json!([added["digest"]]));
    let stored = redis.cli(&["HGETALL", "weirgate:{=control}:users"]);
    assert!(stored.contains(added["digest"].as_str().unwrap()));
    assert!(!(stored + &one.log() + &two.log()).contains(key));
}

#[tokio::test]
async fn changes_made_at_once_on_two_gateways_are_all_kept() {
    let Pair { one, two, .. } = &Pair::start(PLANS).await;
    let add = |n: usize| api([one, two][n % 2], "POST", "/v1/users/new/keys", json!({"key": format!("key-{n}")}));
    let added = join_all((0..12).map(add)).await;
    assert!(added.iter().all(|added| added.get("key").is_none()));
    let user = api(one, "PATCH", "/v1/users/new", json!({})).await;
    assert_eq!(user["api_keys"].as_array().unwrap().len(), 12);
}

#[tokio::test]
async fn usage_is_read_without_spending_and_reset_for_every_tier() {
    on_each_store(PLANS, async |gateway| {
        let move_to = async |tier| api(gateway, "PATCH", "/v1/users/acme", json!({"tier": tier})).await;
        with_key(gateway, "acme-key").await;
        for _ in 0..2 {
            let usage = read(gateway, "/v1/usage/plan?key=acme").await;
            assert_eq!([&usage["limit"], &usage["remaining"]], [3, 2]);
            assert!((3400..=3600).contains(&usage["reset"].as_u64().unwrap()));
        }
        assert_eq!(read(gateway, "/v1/usage/plan?key=acme&tier=premium").await["remaining"], 9);
        move_to("daily").await;
        assert_eq!(with_key(gateway, "acme-key").statuses(3).await, [200, 200, 429]);
        move_to("staff").await;
        let usage = read(gateway, "/v1/usage/plan?key=acme").await;
        assert_eq!([&usage["rate"], &usage["limit"]], [&json!("unlimited"), &json!(null)]);

        delete(gateway, "/v1/usage/plan?key=acme").await;
        for (tier, remaining) in [("daily", 1), ("free", 2)] {
            move_to(tier).await;
            assert_eq!(with_key(gateway, "acme-key").await.remaining(), remaining);
        }
    })
    .await;
}

#[tokio::test]
async fn every_algorithm_can_be_reset_at_once_after_a_refusal() {
    let algorithms = ["sliding-counter", "fixed-window", "sliding-log", "token-bucket"];
    let policies = algorithms.map(|name| {
        format!("[[policy]]\nname = '{name}'\nalgorithm = '{name}'\nrate = '1/365d'\nmatch.path = '/{name}'\n")
    });
    on_each_store(&policies.concat(), async |gateway| {
        for name in algorithms {
            for _ in 0..2 {
                assert_eq!(gateway.get(&format!("/{name}")).statuses(2).await, [200, 429], "{name}");
                delete(gateway, &format!("/v1/usage/{name}?key=127.0.0.1")).await;
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_key_is_given_as_the_client_sends_it() {
    let by_email =
        policy("9/h", "key = ['json:email', 'header:x-api-key']\nignore_case = true\ntiers.premium = '20/h'");
    let (gateway, _upstream) = in_memory(&format!("{PLANS}{by_email}")).await;
    gateway.post("/").header("x-api-key", "globex-key").json(json!({"email": "a+b@example.com"})).await;
    let usage = read(&gateway, "/v1/usage/p?key=A%2BB@example.com&key=globex-key").await;
    assert_eq!([&usage["limit"], &usage["remaining"]], [20, 19]);
    assert!(!usage.to_string().contains("globex-key"));

    gateway.post("/").json(json!({"email": "c@example.com"})).await;
    assert_eq!(read(&gateway, "/v1/usage/p?key=c@example.com&ip=127.0.0.1").await["remaining"], 8);
    let stranger = read(&gateway, "/v1/usage/plan?ip=127.0.0.1").await;
    assert_eq!([&stranger["tier"], &stranger["remaining"]], [&json!("anonymous"), &json!(0)]);
}
