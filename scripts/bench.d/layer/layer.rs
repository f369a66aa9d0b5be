//! The cost of one admitted request through the layer on the memory store, beside `tower_governor` with its headers on.

use std::{
    convert::Infallible,
    future::ready,
    hint::black_box,
    net::SocketAddr,
    time::{Duration, Instant},
};

use axum::{body::Body, extract::ConnectInfo, http::Request, response::Response};
use criterion::Criterion;
use futures_util::FutureExt;
use tower::{Layer, Service, service_fn};
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};
use weirgate::{Limiter, RateLimitLayer};

const CLIENTS: u64 = 10_000;

fn app<B>() -> impl Service<Request<B>, Response = Response, Error = Infallible, Future: Send> + Clone + Send {
    service_fn(|_| ready(Ok(Response::new(Body::empty()))))
}

fn measure<S: Service<Request<Body>> + Clone + Send>(criterion: &mut Criterion, name: &str, service: S) {
    for threads in [1, 2] {
        let run = |requests: u64| -> Duration {
            let started = Instant::now();
            std::thread::scope(|scope| {
                for _ in 0..threads {
                    let mut service = service.clone();
                    scope.spawn(move || (0..requests).for_each(|turn| call(&mut service, turn % CLIENTS)));
                }
            });
            started.elapsed()
        };
        criterion.bench_function(&format!("{name}/{threads} threads"), |bencher| bencher.iter_custom(run));
    }
}

fn call<S: Service<Request<Body>>>(service: &mut S, client: u64) {
    let mut request = Request::new(Body::empty());
    request.extensions_mut().insert(ConnectInfo(SocketAddr::from(([10, 0, (client >> 8) as u8, client as u8], 1))));
    assert!(black_box(service.call(request).now_or_never()).is_some_and(|response| response.is_ok()));
}

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let config =
        "[[policy]]\nname = 'p'\nalgorithm = 'token-bucket'\nrate = '1/s'\nburst = 1000000000".parse().unwrap();
    let weirgate = RateLimitLayer::new(runtime.block_on(Limiter::start(config)).unwrap());
    let governor =
        GovernorConfigBuilder::default().per_second(1).burst_size(1_000_000_000).use_headers().finish().unwrap();

    let mut criterion =
        Criterion::default().measurement_time(Duration::from_secs(2)).warm_up_time(Duration::from_secs(1));
    measure(&mut criterion, "no limiter", app());
    measure(&mut criterion, "tower_governor", GovernorLayer::new(governor).layer(app()));
    measure(&mut criterion, "weirgate", weirgate.layer(app()));
}
