//! A request and its response through the layer: the normal form, forwarding headers, sources and the cost scanner.

#![no_main]

use std::{convert::Infallible, net::SocketAddr, sync::LazyLock};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use tokio::runtime::{Builder, Runtime};
use tower::{Layer, ServiceExt, service_fn};
use weirgate::{Limiter, RateLimitLayer};

const POLICIES: &str = r#"
store.max_keys = 1000
client.trusted_proxies = ["127.0.0.1", "::1"]

[[policy]]
name = "path"
match = { path = ["/a/{id}", "/{id}/b/*"] }
except = { path = "/a/b" }
key = ["ip", "path", "param:id", "query:q", "cookie:c"]
rate = "1000000000/s"

[[policy]]
name = "body"
key = ["json:a.0", "form:f", "host"]
ignore_case = true
rate = "1000000000000/s"
settle = "json:a.b"
algorithm = "token-bucket"
"#;

static WORLD: LazyLock<(Runtime, [RateLimitLayer; 2])> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let layers = ["x-forwarded-for", "forwarded"].map(|header| {
        let config = format!("client.address_header = '{header}'\n{POLICIES}").parse().unwrap();
        RateLimitLayer::new(runtime.block_on(Limiter::start(config)).unwrap())
    });
    (runtime, layers)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(3, |&byte| byte == 0);
    let [path, header, body] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let (runtime, layers) = &*WORLD;
    for (layer, kind) in layers.iter().zip(["text/event-stream", "application/json"]) {
        let body = Full::new(Bytes::copy_from_slice(body));
        let request = Request::post([b"/", path].concat()).extension(SocketAddr::from(([127, 0, 0, 1], 1)));
        let names = ["x-forwarded-for", "forwarded", "cookie", "host"];
        let Ok(request) = names.iter().fold(request, |request, name| request.header(*name, header)).body(body.clone())
        else {
            return;
        };
        let app = service_fn(async |_| {
            Ok::<_, Infallible>(Response::builder().header("content-type", kind).body(body.clone()).unwrap())
        });
        runtime.block_on(async {
            let response = layer.layer(app).oneshot(request).await.unwrap();
            assert!(!response.status().is_server_error());
            response.into_body().collect().await.unwrap();
        });
    }
});
