//! Bans, automatic and by hand, and the access lists.

use serde_json::{Value, json};

use crate::{
    callers_setup::{PLANS, Pair, api, assert_problem, delete, in_memory, on_each_store, policy, read, with_key},
    harness::{Call, Gateway, eventually},
};

const BEHIND_A_PROXY: &str = "client.trusted_proxies = '127.0.0.1'\n";

fn from(gateway: &Gateway, address: &str) -> Call {
    gateway.get("/").header("x-forwarded-for", address)
}

fn ids(page: &Value) -> Vec<&str> {
    page["bans"].as_array().unwrap().iter().map(|ban| ban["id"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn an_automatic_ban_covers_every_path_and_gateway_until_it_is_lifted() {
    let toml = policy("1/min", "match.path = '/login'\nban = { after = 2, within = '1h', for = '1h' }");
    let Pair { one, two, .. } = &mut Pair::start(&toml).await;
    assert_eq!(one.get("/login").statuses(2).await, [200, 429]);
    let last_straw = two.get("/login").await;
    assert_eq!((last_straw.status, last_straw.number("retry-after")), (429, 3600));
    eventually("the ban arrives", async || one.get("/other").await.status == 403).await;
    assert_eq!(one.get("/other").source("127.0.0.2").await.status, 200);

    one.restart().await;
    assert!((3400..=3600).contains(&one.get("/other").await.number("retry-after")));
    let ban = &read(one, "/v1/bans").await["bans"][0];
    assert_eq!([&ban["kind"], &ban["id"], &ban["policy"]], ["ip", "127.0.0.1", "p"]);
    assert!(ban["until"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() > jiff::Timestamp::now());
    delete(one, "/v1/bans/ip/127.0.0.1").await;
    eventually("the ban lifts", async || two.get("/other").await.status == 200).await;
}

#[tokio::test]
async fn bans_escalate_and_lifting_one_clears_the_history() {
    let toml = policy("0/h", "match.path = '/trap'\nban = { after = 1, within = '1h', for = ['100ms', 'forever'] }");
    on_each_store(&toml, async |gateway| {
        let offend_and_wait = async || {
            assert_eq!(gateway.get("/trap").await.status, 429);
            eventually("the short ban ends", async || gateway.get("/").await.status == 200).await;
        };
        offend_and_wait().await;
        // The store's clock may still be within the first ban, when a refusal strikes nothing.
        eventually("the second ban is for good", async || {
            let reply = gateway.get("/trap").await;
            reply.status == 403 && reply.header("retry-after").is_none()
        })
        .await;
        assert!(read(gateway, "/v1/bans/ip/127.0.0.1").await["until"].is_null());
        delete(gateway, "/v1/bans/ip/127.0.0.1").await;
        offend_and_wait().await;
    })
    .await;
}

#[tokio::test]
async fn lifting_a_ban_forgives_the_strikes_so_far() {
    on_each_store(&policy("0/h", "ban = { after = 3, within = '1h', for = '1h' }"), async |gateway| {
        assert_eq!(gateway.get("/").statuses(2).await, [429, 429]);
        api(gateway, "PUT", "/v1/bans/ip/127.0.0.1", json!({"for": "1min"})).await;
        delete(gateway, "/v1/bans/ip/127.0.0.1").await;
        assert_eq!(gateway.get("/").statuses(4).await, [429, 429, 429, 403]);
    })
    .await;
}

#[tokio::test]
async fn a_ban_falls_on_the_user_where_there_is_one() {
    on_each_store(&format!("{PLANS}ban = {{ after = 1, within = '1h', for = '2h' }}"), async |gateway| {
        assert_eq!(with_key(gateway, "acme-key").statuses(5).await, [200, 200, 200, 429, 403]);
        assert_eq!(with_key(gateway, "acme-key").source("127.0.0.2").await.status, 403);
        assert_eq!(with_key(gateway, "globex-key").await.status, 200);
        assert_eq!(read(gateway, "/v1/users/acme").await["ban"]["policy"], "plan");
        assert_eq!(gateway.get("/").statuses(3).await, [200, 429, 403]);
        assert_eq!(ids(&read(gateway, "/v1/bans").await), ["127.0.0.1", "acme"]);
    })
    .await;
}

#[tokio::test]
async fn a_forgotten_load_balancer_is_not_banned() {
    let (gateway, _upstream) = in_memory(&policy("1/h", "ban = { after = 1, within = '1h', for = '1h' }")).await;
    assert_eq!(from(&gateway, "192.0.2.1").statuses(4).await, [200, 429, 429, 429]);
    gateway.logs("trusted_proxies").await;
}

#[tokio::test]
async fn an_operator_bans_networks_and_ipv6_clients() {
    on_each_store(&format!("{BEHIND_A_PROXY}{}", policy("99/h", "")), async |gateway| {
        for (written, id, inside, outside) in [
            ("192.0.2.77/24", "192.0.2.0/24", "192.0.2.1", "192.0.3.1"),
            ("198.51.100.0%2F25", "198.51.100.0/25", "::ffff:198.51.100.127", "198.51.100.128"),
            ("2001:db8:0:1::5", "2001:db8:0:1::/64", "2001:db8:0:1::6", "2001:db8:0:2::5"),
            ("2001:db8::5/128", "2001:db8::5", "2001:db8::5", "2001:db8::6"),
        ] {
            let ban =
                api(gateway, "PUT", &format!("/v1/bans/ip/{written}"), json!({"for": "1h", "reason": "why"})).await;
            assert_eq!([&ban["id"], &ban["reason"]], [id, "why"]);
            let refusal = from(gateway, inside).await;
            assert_problem(&refusal, 403, "banned");
            assert!(!refusal.text().contains("why"));
            assert_eq!(from(gateway, outside).await.status, 200);
            delete(gateway, &format!("/v1/bans/ip/{id}")).await;
            assert_eq!(from(gateway, inside).await.status, 200);
        }
        api(gateway, "PUT", "/v1/bans/ip/192.0.2.0/24", json!(null)).await;
        assert_problem(&gateway.admin("DELETE", "/v1/bans/ip/192.0.2.1").await, 404, "192.0.2.0/24");
    })
    .await;
}

#[tokio::test]
async fn bans_come_in_pages_and_a_policys_are_lifted_together() {
    let toml = format!("{BEHIND_A_PROXY}{}", policy("0/h", "ban = { after = 1, within = '1h', for = '1h' }"));
    on_each_store(&toml, async |gateway| {
        let addresses: Vec<_> = (1..=70).map(|n| format!("192.0.2.{n}")).collect();
        for address in &addresses {
            from(gateway, address).await;
        }
        api(gateway, "PUT", "/v1/bans/user/a%2Fb", json!({})).await;
        let first = read(gateway, "/v1/bans?limit=35&policy=p").await;
        let second =
            read(gateway, &format!("/v1/bans?limit=35&policy=p&after={}", first["next"].as_str().unwrap())).await;
        assert_eq!([ids(&first), ids(&second)].concat(), addresses);
        assert!(second["next"].is_null());
        assert_eq!(delete(gateway, "/v1/bans?policy=p").await["lifted"], 70);
        assert_eq!(ids(&read(gateway, "/v1/bans").await), ["a/b"]);
    })
    .await;
}

#[tokio::test]
async fn the_denied_get_nothing_and_the_exempt_all_but_stock() {
    let lists = "client = { deny = '127.0.0.8/30', exempt = '127.0.0.2' }\n";
    let stock = "[[policy]]\nname = 's'\nalgorithm = 'stock'\nkey = 'global'\nmatch.path = '/buy'\n";
    let toml = format!("{lists}{stock}{}", policy("1/h", "ban = { after = 1, within = '1h', for = '1h' }"));
    let (gateway, upstream) = in_memory(&toml).await;
    assert_problem(&gateway.get("/").source("127.0.0.9").await, 403, "not allowed");
    assert!(upstream.seen().is_empty());
    api(&gateway, "PUT", "/v1/bans/ip/127.0.0.0/24", json!({})).await;
    assert_eq!(gateway.get("/").source("127.0.0.2").statuses(4).await, [200; 4]);
    assert_eq!(gateway.get("/buy").source("127.0.0.2").await.status, 409);
}
