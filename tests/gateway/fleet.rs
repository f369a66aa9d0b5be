//! Gateways that share a Redis count as one.

use futures_util::future::join_all;

use crate::{
    harness::{Gateway, Upstream},
    test_redis::RedisServer,
};

fn config(redis: &RedisServer, policy: &str) -> String {
    format!("[store]\nurl = '{}'\ntimeout = '20s'\non_failure = 'deny'\n[[policy]]\nname = 'p'\n{policy}", redis.url())
}

#[tokio::test]
async fn gateways_whose_clocks_disagree_admit_exactly_the_limit() {
    let (upstream, redis) = (Upstream::start().await, RedisServer::start());
    let algorithms = ["fixed-window", "sliding-log", "sliding-counter", "token-bucket"];
    // Windows so long that none ends, and no token comes back, while the test runs.
    let policy =
        |name: &str, limit: &str| format!("[[policy]]\nname = '{name}'\nmatch = {{ path = '/{name}' }}\n{limit}\n");
    let policies = algorithms.map(|name| policy(name, &format!("rate = '60/300d'\nalgorithm = '{name}'"))).concat();
    let toml = config(&redis, "match = { path = '/monthly' }\nrate = '60/month'\n") + &policies;
    let mut gateways = Vec::new();
    for skew in ["+0d", "+700d", "-400d"] {
        let skewed =
            Gateway::prepare().upstream(&upstream).env("DONT_FAKE_MONOTONIC", "1").under(&["faketime", "-f", skew]);
        gateways.push(skewed.start(&toml).await);
    }
    let dates = join_all(gateways.iter().map(|gateway| gateway.admin("GET", "/healthz").into_future())).await;
    assert_ne!(dates[0].header("date").unwrap()[5..16], dates[1].header("date").unwrap()[5..16], "the clocks agree");

    for name in algorithms.into_iter().chain(["monthly"]) {
        let replies = join_all((0..210).map(|turn| gateways[turn % 3].get(&format!("/{name}")).into_future())).await;
        let mut remaining: Vec<_> =
            replies.iter().filter(|reply| reply.status == 200).map(|reply| reply.remaining()).collect();
        remaining.sort_unstable();
        assert_eq!(remaining, (0..60).collect::<Vec<_>>(), "{name}");
        assert_eq!(replies.iter().filter(|reply| reply.status == 429).count(), 150, "{name}");
    }
    assert_eq!(upstream.seen().len(), 300);
}

#[tokio::test]
async fn a_flood_is_refused_without_asking_redis_each_time() {
    let (upstream, redis) = (Upstream::start().await, RedisServer::start());
    let gateway =
        Gateway::before(&upstream, &config(&redis, "rate = '3/h'\nalgorithm = 'fixed-window'\ncost = 'query:n'")).await;
    assert_eq!(gateway.get("/?n=2").await.status, 200);
    let started = std::time::Instant::now();
    assert_eq!(gateway.get("/?n=2").statuses(200).await, [429; 200]);
    let asked = gateway.metric("weirgate_store_batch_size_sum", &[]).await;
    assert!(asked <= 3.0 + started.elapsed().as_secs_f64() * 1.1, "Redis decided {asked} requests");

    let refusal = gateway.get("/?n=2").await;
    assert_eq!((refusal.remaining(), refusal.json()["violated-policies"][0].as_str()), (1, Some("p")));
    assert_eq!(refusal.number("retry-after"), refusal.number("x-ratelimit-reset"));
    assert_eq!(gateway.get("/?n=1").await.status, 200);
}

#[tokio::test]
async fn a_client_finds_its_last_request_settled_at_any_gateway() {
    let (upstream, redis) = (Upstream::start().await, RedisServer::start());
    let lock = "[[policy]]\nname = 'lock'\nalgorithm = 'concurrency'\nlimit = 1";
    let toml = config(&redis, &format!("rate = '1/h'\nalgorithm = 'fixed-window'\ncharge_on = 401\n{lock}"));
    let gateways = [Gateway::before(&upstream, &toml).await, Gateway::before(&upstream, &toml).await];
    for turn in 0..300 {
        let body = if turn % 3 == 0 { "" } else { "echoed" };
        assert_eq!(gateways[turn % 2].post("/").body(body).await.text(), body, "turn {turn}");
    }
}
