//! `/v1/top`.

use serde_json::{Value, json};

use crate::{
    harness::{Gateway, Upstream, eventually},
    test_redis::{Deployment, RedisServer},
};

const BY_NAME: &str =
    "[[policy]]\nname = 'p'\nrate = '1/h'\nalgorithm = 'fixed-window'\nkey = 'query:n'\nreveal = true\n";

/// `[policy, key, count]` for each client.
async fn top(gateway: &Gateway, query: &str) -> Value {
    let top = gateway.admin("GET", &format!("/v1/top?{query}")).await.json();
    top["clients"].as_array().unwrap().iter().map(|one| json!([one["policy"], one["key"], one["count"]])).collect()
}

fn config(store: &str) -> String {
    format!("[store]\n{store}\ntimeout = '10s'\n{BY_NAME}")
}

async fn adds_up_a_fleet(deployment: Deployment) {
    let (upstream, config) = (Upstream::start().await, config(&deployment.store_toml()));
    let (one, two) = tokio::join!(Gateway::before(&upstream, &config), Gateway::before(&upstream, &config));
    for (gateway, name, count) in [(&one, "ann", 7), (&two, "ann", 6), (&one, "bob", 10)] {
        gateway.get(&format!("/?n={name}")).statuses(count).await;
    }
    let refused = json!([["p", "ann", 12], ["p", "bob", 9]]);
    eventually("both gateways' refusals are ranked", async || top(&two, "").await == refused).await;
    eventually("the policy has its own ranking", async || top(&two, "policy=p").await == refused).await;
    assert_eq!(top(&one, "by=admitted").await, json!([["p", "ann", 1], ["p", "bob", 1]]));
}

#[tokio::test]
async fn a_fleet_is_added_up_on_one_redis() {
    adds_up_a_fleet(Deployment::standalone()).await;
}

#[tokio::test]
async fn a_fleet_is_added_up_on_a_cluster() {
    adds_up_a_fleet(Deployment::cluster()).await;
}

#[tokio::test]
async fn shadow_refusals_count_and_secrets_stay_digests() {
    let trial = "[[policy]]\nname = 'trial'\nrate = '0/h'\nkey = ['ip', 'header:x-secret']\nshadow = true";
    let upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream, &format!("{BY_NAME}{trial}")).await;
    let before = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(1);
    assert_eq!(gateway.get("/?n=a+%7Cb").header("x-secret", "hunter2").statuses(3).await, [200, 429, 429]);

    assert_eq!(top(&gateway, "limit=1").await, json!([["p", "a |b", 2]]));
    assert_eq!(top(&gateway, "by=admitted").await, json!([["p", "a |b", 1]]));
    let reply = gateway.admin("GET", "/v1/top?policy=trial").await;
    let client = &reply.json()["clients"][0];
    assert_eq!(json!([client["count"], client["shadow"], client["parts"][1]["form"]]), json!([1, true, "digest"]));
    assert_eq!(client["parts"][0], json!({ "source": "ip", "value": "127.0.0.1", "form": "plain" }));
    assert!(client["last_seen"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() > before);
    assert!(!reply.text().contains("hunter2"));

    for (query, status) in [("by=size", 400), ("limit=0", 400), ("limit=101", 400), ("x=1", 400), ("policy=q", 404)] {
        assert_eq!(gateway.admin("GET", &format!("/v1/top?{query}")).await.status, status, "{query}");
    }
}

#[tokio::test]
async fn redis_holds_nothing_when_idle_and_a_bounded_amount_that_expires_after_a_flood() {
    let (upstream, redis) = (Upstream::start().await, RedisServer::start());
    let gateway = Gateway::before(&upstream, &config(&format!("url = '{}'", redis.url()))).await;
    assert_eq!(top(&gateway, "").await, json!([]));
    assert_eq!(redis.cli(&["KEYS", "*top*"]), "");

    gateway.get("/?n=heavy").statuses(6).await;
    for round in 0..5 {
        for stranger in 0..60 {
            gateway.get(&format!("/?n={round}-{stranger}")).statuses(2).await;
        }
        assert_eq!(top(&gateway, "limit=1").await, json!([["p", "heavy", 5]]));
    }
    let keys = redis.cli(&["KEYS", "*top*"]);
    assert!(keys.lines().count() >= 8, "{keys}");
    for key in keys.lines() {
        let number = |command| redis.cli(&[command, key]).parse::<i64>().unwrap();
        assert!((1..=3600).contains(&number("TTL")), "{key}");
        assert!(number(if key.ends_with(":seen") { "HLEN" } else { "ZCARD" }) <= 200, "{key}");
    }
}

#[tokio::test]
async fn an_outage_shows_this_gateway_s_counts_and_they_are_shared_afterwards() {
    let (upstream, redis) = (Upstream::start().await, RedisServer::start());
    let gateway = Gateway::before(&upstream, &config(&format!("url = '{}'", redis.url()))).await;
    let is_partial = async || gateway.admin("GET", "/v1/top").await.json()["partial"] == true;
    redis.kill();
    eventually("the outage is seen", async || gateway.metric("weirgate_store_up", &[]).await == 0.0).await;
    assert_eq!(gateway.get("/?n=ann").statuses(3).await, [200, 429, 429]);
    assert!(is_partial().await);
    assert_eq!(top(&gateway, "").await, json!([["p", "ann", 2]]));

    redis.restart();
    eventually("the counts are the fleet's again", async || !is_partial().await).await;
    assert_eq!(top(&gateway, "").await, json!([["p", "ann", 2]]));
}
