//! What sets off a reload, and what a reload leaves alone.

use std::{fs, os::unix::fs::symlink};

use futures_util::future::join_all;

use crate::harness::{Gateway, Port, Upstream, Wire, eventually};

fn hourly(amount: u64) -> String {
    format!("[[policy]]\nname = 'p'\nalgorithm = 'fixed-window'\nrate = '{amount}/h'")
}

async fn limit_becomes(gateway: &Gateway, amount: u64) {
    eventually(&format!("the limit is {amount}"), async || gateway.get("/").await.limit() == amount).await;
}

async fn reloads(gateway: &Gateway, result: &str) -> f64 {
    gateway.metric("weirgate_config_reloads_total", &[("result", result)]).await
}

#[tokio::test]
async fn the_file_is_followed_however_it_is_replaced() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream, &hourly(9000)).await;
    let (file, fresh) = (gateway.path("weirgate.toml"), gateway.path("fresh"));

    gateway.write_config(&hourly(9001));
    limit_becomes(&gateway, 9001).await;

    fs::write(&fresh, gateway.complete(&hourly(9002))).unwrap();
    fs::rename(&fresh, &file).unwrap();
    limit_becomes(&gateway, 9002).await;

    // As Kubernetes mounts a ConfigMap: the file links into a folder, and the link to that folder is swapped.
    for amount in [9003, 9004] {
        let version = gateway.path(&amount.to_string());
        fs::create_dir(&version).unwrap();
        fs::write(version.join("weirgate.toml"), gateway.complete(&hourly(amount))).unwrap();
        symlink(&version, &fresh).unwrap();
        fs::rename(&fresh, gateway.path("data")).unwrap();
        if !file.is_symlink() {
            symlink("data/weirgate.toml", &fresh).unwrap();
            fs::rename(&fresh, &file).unwrap();
        }
        limit_becomes(&gateway, amount).await;
    }
}

#[tokio::test]
async fn sighup_reloads_a_file_that_has_not_changed() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream, &hourly(10)).await;
    gateway.get("/").await;
    gateway.signal("HUP");
    eventually("it reloads", async || reloads(&gateway, "success").await == 1.0).await;
    assert_eq!(gateway.get("/").await.remaining(), 8);
}

#[tokio::test]
async fn a_bad_file_leaves_the_old_configuration_serving() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream, &hourly(9000)).await;
    let moved = gateway.complete(&hourly(1)).replace(&gateway.port.to_string(), &Port::claim().to_string());
    let no_ca = gateway.complete(&format!("[proxy]\nca_file = 'weirgate.toml'\n{}", hourly(1)));
    for text in [Some(""), Some("[[policy"), Some(&moved), Some(&no_ca), None] {
        let before = reloads(&gateway, "failure").await;
        match text {
            Some(text) => fs::write(gateway.path("weirgate.toml"), text).unwrap(),
            None => fs::remove_file(gateway.path("weirgate.toml")).unwrap(),
        }
        eventually("it is refused", async || reloads(&gateway, "failure").await > before).await;
        assert_eq!(gateway.get("/").await.limit(), 9000, "{text:?}");
    }
    gateway.logs("needs a restart").await;
    gateway.write_config(&hourly(9001));
    limit_becomes(&gateway, 9001).await;
}

#[tokio::test]
async fn upstreams_and_the_log_format_change_under_an_open_connection() {
    let (old, new) = (Upstream::start().await, Upstream::start().await);
    let gateway = Gateway::prepare().start(&format!("upstream = '{}'\n{}", old.url(), hourly(10))).await;
    let mut client = Wire::open(gateway.port.address(), "GET / HTTP/1.1\nHost: x\nx-hold: 1\n\n").await;
    old.wait_for(1).await;

    gateway.reload(&format!("upstream = '{}'\n[log]\nformat = 'json'\n{}", new.url(), hourly(10))).await;
    gateway.logs(r#""message":"configuration reloaded""#).await;
    old.release();
    assert!(client.read_head().await.starts_with("HTTP/1.1 200"));
    client.send("GET / HTTP/1.1\nHost: x\n\n").await;
    client.read_head().await;
    assert_eq!((old.seen().len(), new.seen().len()), (1, 1));
}

#[tokio::test]
async fn no_request_fails_or_goes_uncounted_across_reloads() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream, &hourly(9000)).await;
    let traffic = join_all((0..8).map(|_| gateway.post("/").body("order").statuses(50)));
    let reloading = async {
        for amount in 9001..=9010 {
            gateway.reload(&hourly(amount)).await;
        }
    };
    let (statuses, ()) = tokio::join!(traffic, reloading);
    assert_eq!(statuses.concat(), [200; 400]);
    limit_becomes(&gateway, 9010).await;
    assert_eq!(gateway.get("/").await.remaining(), 9010 - upstream.seen().len() as u64);
}
