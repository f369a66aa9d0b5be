//! Follows the primary that the Sentinels name.
//!
//! They are polled, since after a planned failover the old primary stays connected and goes on taking writes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use redis::{ConnectionInfo, RedisResult, Value, aio::MultiplexedConnection};
use tokio::time::{sleep, timeout};

use super::{PATIENCE, endpoints, not_run, router::Router};

const POLL_EVERY: Duration = Duration::from_millis(100);

/// What one Sentinel believes.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Opinion {
    /// Rises with each failover.
    epoch: u64,
    primary: (String, u16),
}

struct Watcher {
    master: String,
    /// One for each Sentinel.
    connections: Vec<Option<MultiplexedConnection>>,
    followed: Option<Opinion>,
}

/// Asks once, and then goes on asking for as long as the router lives.
pub(super) async fn follow(router: &Arc<Router>, master: &str) {
    let mut watcher = Watcher { master: master.to_owned(), connections: Vec::new(), followed: None };
    watcher.poll(router).await;
    let router = Arc::downgrade(router);
    tokio::spawn(async move {
        loop {
            sleep(POLL_EVERY).await;
            let Some(router) = router.upgrade() else { return };
            watcher.poll(&router).await;
        }
    });
}

impl Watcher {
    async fn poll(&mut self, router: &Router) {
        let endpoints = router.settings.endpoints.load_full();
        self.connections.resize(endpoints.seeds().len(), None);
        let master = &self.master;
        let answers = endpoints.seeds().iter().zip(&mut self.connections).map(|(sentinel, connection)| async move {
            let cause = match timeout(PATIENCE, ask(sentinel, connection, master)).await {
                Ok(Ok(Some(opinion))) => return Ok(opinion),
                Ok(Ok(None)) => format!("it monitors no master named {master:?}"),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer".to_owned(),
            };
            Err(format!("Sentinel {}: {cause}", sentinel.addr()))
        });
        let answers = join_all(answers).await;
        let is_followed = |opinion: &Opinion| self.followed.as_ref().is_some_and(|it| it.primary == opinion.primary);
        let Some(newest) = answers.iter().flatten().max_by_key(|opinion| (opinion.epoch, is_followed(opinion))) else {
            let causes: Vec<_> = answers.into_iter().filter_map(Result::err).collect();
            return router.report_discovery(Some(not_run(causes.join("; "))));
        };
        router.report_discovery(None);
        // An older epoch is a Sentinel that missed a failover, unless ours is down too: then they were set up anew.
        if router.is_up() && self.followed.as_ref().is_some_and(|followed| newest.epoch < followed.epoch) {
            return;
        }
        if !is_followed(newest) {
            let address = endpoints.address(&newest.primary.0, newest.primary.1);
            tracing::info!(primary = %address, "following the Redis primary that Sentinel names");
            router.route_all_to(&address);
        }
        self.followed = Some(newest.clone());
    }
}

/// Keeps the connection only if it answers.
async fn ask(
    sentinel: &ConnectionInfo,
    kept: &mut Option<MultiplexedConnection>,
    master: &str,
) -> RedisResult<Option<Opinion>> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => endpoints::open(sentinel.clone()).await?,
    };
    // `MASTER` has the epoch, but shows the old address until every replica has been reconfigured.
    let mut questions = redis::pipe();
    questions.cmd("SENTINEL").arg("MASTER").arg(master).cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(master);
    let mut replies = connection.send_packed_commands(&questions, 0, 2).await?.into_iter();
    let details: Option<HashMap<String, String>> = replies.next().and_then(|it| redis::from_redis_value(it).ok());
    let epoch = details.and_then(|details| details.get("config-epoch")?.parse().ok()).unwrap_or(0);
    let primary: Option<(String, u16)> =
        redis::from_redis_value(replies.next().unwrap_or(Value::Nil).extract_error()?)?;
    *kept = Some(connection);
    Ok(primary.map(|primary| Opinion { epoch, primary }))
}
