//! The one task that talks to a node: it connects, probes, and sends one round at a time.
//!
//! Jobs that arrive while a round is in flight make up the next. That is all there is to group commit: there is no
//! timer, so a lone request waits for nothing.

use std::{
    collections::VecDeque,
    mem::discriminant,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::FutureExt;
use redis::{Pipeline, ServerError, Value, aio::MultiplexedConnection};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    PATIENCE, endpoints,
    health::Condition,
    job::{Job, Routing},
    node::NodeState,
    not_run,
    rejection::{self, Rejection},
    replication::{self, ReplicaWait},
    round::{Dispatch, Round},
    router::Router,
};
use crate::{
    algorithm::Millis,
    store::{Fault, StoreError, redis::wire},
};

const PROBE_EVERY: Duration = Duration::from_millis(500);
const RECONNECT_AFTER: Duration = Duration::from_millis(200);
/// This many answers in a row that outlast `store.timeout` open the breaker.
const SLOW_ANSWERS: u8 = 3;

/// Why a connection was given up.
enum Hangup {
    /// The other end closed it, which says little about the node.
    Closed(String),
    Failed(Condition),
    Retired,
}

pub(super) struct Lane {
    node: Arc<NodeState>,
    router: Weak<Router>,
    inbox: mpsc::UnboundedReceiver<Job>,
    /// Jobs taken from the inbox and not yet sent, oldest first.
    backlog: VecDeque<Job>,
    replica_wait: ReplicaWait,
    has_replica: bool,
    slow_answers: u8,
}

impl Lane {
    pub(super) fn new(node: Arc<NodeState>, router: Weak<Router>, inbox: mpsc::UnboundedReceiver<Job>) -> Self {
        let replica_wait = ReplicaWait::start(node.clone(), router.clone());
        Self { node, router, inbox, backlog: VecDeque::new(), replica_wait, has_replica: false, slow_answers: 0 }
    }

    pub(super) async fn run(mut self) {
        while !self.inbox.is_closed() {
            let condition = match self.connect().await {
                Ok(mut connection) => match self.serve(&mut connection).await {
                    // Jobs wait for one attempt to reconnect, so that a cut connection costs only what was on it.
                    Hangup::Closed(_) | Hangup::Retired => continue,
                    Hangup::Failed(condition) => condition,
                },
                Err(Hangup::Closed(cause)) => Condition::Down(self.error(cause)),
                Err(Hangup::Failed(condition)) => condition,
                Err(Hangup::Retired) => break,
            };
            self.set(condition);
            self.node.discard_pool();
            self.shedding(sleep(RECONNECT_AFTER)).await;
            let now = Instant::now();
            self.backlog.retain(|job| job.deadline > now);
        }
        self.gather();
        if let Some(router) = self.router.upgrade() {
            for mut job in self.backlog {
                job.routing = Routing::Batched;
                router.submit(job);
            }
        }
    }

    /// Opens a connection, and proves that the node runs the script and takes writes.
    async fn connect(&mut self) -> Result<MultiplexedConnection, Hangup> {
        let info = self.node.settings.endpoints.load().data_node(&self.node.address);
        let mut connection = self.watch(endpoints::open(info)).await?.map_err(|error| self.down(error))?;
        let mut empty_call = redis::pipe();
        empty_call.add_command(self.node.settings.program.invoke(&wire::Call::new()));
        if let Some(Value::ServerError(error)) = self.exchange(&mut connection, &empty_call).await?.pop() {
            self.react(&mut connection, &error).await?;
        }
        self.probe(&mut connection, true).await?;
        Ok(connection)
    }

    async fn serve(&mut self, connection: &mut MultiplexedConnection) -> Hangup {
        let mut next_probe = Instant::now() + PROBE_EVERY;
        loop {
            let was_idle = self.backlog.is_empty() && self.inbox.is_empty();
            if was_idle && let Ok(Some(job)) = timeout_at(next_probe, self.inbox.recv()).await {
                self.backlog.push_back(job);
            }
            // Lets every task that is ready add its job first, which on one thread is what makes batches large.
            tokio::task::yield_now().await;
            if self.inbox.is_closed() {
                return Hangup::Retired;
            }
            if was_idle && is_closed(connection) {
                return Hangup::Closed("the connection was closed".to_owned());
            }
            if let Err(hangup) = self.send_round(connection).await {
                return hangup;
            }
            // After a stall that ended, there is no reason to keep the breaker open until the next probe is due.
            let has_stalled = !self.node.health.is_up() && matches!(self.node.health.condition(), Condition::Down(_));
            if Instant::now() >= next_probe || (has_stalled && self.slow_answers < SLOW_ANSWERS) {
                if let Err(hangup) = self.probe(connection, false).await {
                    return hangup;
                }
                next_probe = Instant::now() + PROBE_EVERY;
            }
        }
    }

    async fn send_round(&mut self, connection: &mut MultiplexedConnection) -> Result<(), Hangup> {
        self.gather();
        let sent = Instant::now();
        let Some(round) = Round::cut(&mut self.backlog, sent) else { return Ok(()) };
        let replies = match self.exchange(connection, &round.encode(&self.node, sent)).await {
            Ok(replies) => replies,
            Err(hangup) => {
                let cause = format!("the reply of Redis at {} was lost", self.node.address);
                round.fail(&StoreError::new(Fault::Unknown, cause));
                return Err(hangup);
            }
        };
        let router = self.router.upgrade().ok_or(Hangup::Retired)?;
        let mut dispatch = Dispatch {
            node: &self.node,
            router: &router,
            replica_wait: self.has_replica.then_some(&self.replica_wait),
            sent,
            received: Instant::now(),
            again: Vec::new(),
            trouble: None,
        };
        round.settle(replies, &mut dispatch);
        let Dispatch { again, trouble, .. } = dispatch;
        drop(router);
        again.into_iter().rev().for_each(|job| self.backlog.push_front(job));
        match trouble {
            Some(error) => self.react(connection, &error).await,
            None => Ok(()),
        }
    }

    /// Deals with an error reply that concerns the node as a whole.
    async fn react(&mut self, connection: &mut MultiplexedConnection, error: &ServerError) -> Result<(), Hangup> {
        if Rejection::of(error) != Rejection::NotLoaded {
            return self.judge(error);
        }
        let mut install = redis::pipe();
        install.add_command(self.node.settings.program.install());
        match self.exchange(connection, &install).await?.pop() {
            Some(Value::ServerError(error)) => Err(self.down(rejection::describe(&error))),
            _ => Ok(()),
        }
    }

    /// Opens the breaker. The connection is kept only if the node is merely full: its name may lead elsewhere by now.
    fn judge(&mut self, error: &ServerError) -> Result<(), Hangup> {
        match Rejection::of(error) {
            Rejection::Full => {
                self.set(Condition::Full(self.error(rejection::describe(error))));
                Ok(())
            }
            Rejection::NoFunctions => Err(Hangup::Failed(Condition::Unsuitable(self.error(
                "it has no functions, which came with Redis 7: upgrade it, or set store.scripting = \"eval\"",
            )))),
            _ => Err(self.down(rejection::describe(error))),
        }
    }

    /// Reads the node's time and replicas, and closes the breaker if it takes a write in good time.
    async fn probe(&mut self, connection: &mut MultiplexedConnection, is_first: bool) -> Result<(), Hangup> {
        let key = self.router.upgrade().ok_or(Hangup::Retired)?.probe_key(&self.node.address);
        let mut commands = redis::pipe();
        commands.cmd("TIME").cmd("INFO").arg("replication");
        if let Some(key) = key {
            // A full or read-only node answers `PING` but refuses this. With `XX` it leaves nothing behind.
            commands.cmd("SET").arg(key).arg(1).arg("XX").arg("PX").arg(1);
        }
        let sent = Instant::now();
        let mut replies = self.exchange(connection, &commands).await?.into_iter();
        let time = replies.next().unwrap_or(Value::Nil).extract_error().map_err(|error| self.down(error))?;
        let (seconds, micros): (u32, u32) = redis::from_redis_value(time).map_err(|error| self.down(error))?;
        let reading = Millis::from(seconds) * 1000 + Millis::from(micros / 1000);
        if is_first {
            self.node.clock.reset(reading, Instant::now());
        } else {
            self.node.clock.observe(reading, sent, Instant::now());
        }
        // Where `INFO` is not allowed, nothing waits for a replica.
        let info: Option<String> = replies.next().and_then(|info| redis::from_redis_value(info).ok());
        self.has_replica = info.is_some_and(|info| replication::has_live_replica(&info));
        if let Some(Value::ServerError(error)) = replies.next() {
            match (Rejection::of(&error), self.router.upgrade()) {
                (Rejection::Moved(_) | Rejection::Ask(_), Some(router)) if self.node.settings.is_cluster => {
                    router.doubt.notify_one();
                }
                _ => return self.judge(&error),
            }
        }
        if self.slow_answers == 0 || matches!(self.node.health.condition(), Condition::Starting) {
            self.set(Condition::Up);
        }
        Ok(())
    }

    async fn exchange(
        &mut self,
        connection: &mut MultiplexedConnection,
        commands: &Pipeline,
    ) -> Result<Vec<Value>, Hangup> {
        let sent = Instant::now();
        let replies = self.watch(connection.send_packed_commands(commands, 0, commands.len())).await?;
        let limit = self.node.settings.timeout;
        self.slow_answers = if sent.elapsed() > limit { self.slow_answers.saturating_add(1) } else { 0 };
        if self.slow_answers >= SLOW_ANSWERS {
            self.set(Condition::Down(self.error(format_args!("its answers take longer than {limit:?}"))));
        }
        replies.map_err(|error| Hangup::Closed(error.to_string()))
    }

    /// Awaits the node. If it stalls the breaker opens, but the wait goes on a little: a late reply can be undone.
    async fn watch<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Hangup> {
        let mut work = pin!(work);
        let limit = self.node.settings.timeout;
        let stall = match self.node.health.condition() {
            Condition::Starting => Some(limit.max(PATIENCE)),
            Condition::Up | Condition::Full(_) => Some(limit * 2),
            Condition::Down(_) | Condition::Unsuitable(_) => None,
        };
        if let Some(stall) = stall {
            match timeout(stall, &mut work).await {
                Ok(done) => return Ok(done),
                Err(_) => self.set(Condition::Down(self.error(format_args!("no answer within {stall:?}")))),
            }
        }
        self.shedding(timeout(limit.max(PATIENCE), work)).await.map_err(|_| self.down("no answer"))
    }

    /// Awaits `work` with the breaker open, failing the jobs that slipped in as it opened.
    async fn shedding<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return done,
                Some(job) = self.inbox.recv() => self.backlog.extend(self.node.screen(job)),
            }
        }
    }

    fn gather(&mut self) {
        while let Ok(job) = self.inbox.try_recv() {
            self.backlog.push_back(job);
        }
    }

    fn set(&mut self, condition: Condition) {
        let previous = self.node.health.set(condition.clone());
        if condition.error().is_some() {
            self.gather();
            self.backlog = self.backlog.drain(..).filter_map(|job| self.node.screen(job)).collect();
        }
        if discriminant(&previous) == discriminant(&condition) {
            return;
        }
        match condition.error() {
            Some(cause) => tracing::warn!(%cause, "Redis is unavailable"),
            None => tracing::info!(address = %self.node.address, "Redis is available"),
        }
        if let Some(router) = self.router.upgrade() {
            router.publish_health();
            router.doubt.notify_one();
        }
    }

    fn down(&self, cause: impl std::fmt::Display) -> Hangup {
        Hangup::Failed(Condition::Down(self.error(cause)))
    }

    fn error(&self, cause: impl std::fmt::Display) -> StoreError {
        not_run(format!("Redis at {}: {cause}", self.node.address))
    }
}

/// Whether the client has already seen the connection end, in which case a round sent on it would fail as "unknown".
/// The client says so only by failing a command at once. On a live connection this one is dropped unsent.
fn is_closed(connection: &mut MultiplexedConnection) -> bool {
    matches!(connection.send_packed_command(&redis::cmd("PING")).now_or_never(), Some(Err(_)))
}
