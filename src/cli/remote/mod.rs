//! The commands that talk to a running gateway's admin API.

mod bans;
mod client;
mod queues;
mod status;
mod stock;
mod table;
mod top;
mod usage;
mod user;

use std::io::{ErrorKind, Write};

use clap::{Args, Subcommand};
use client::{Admin, RemoteError};
use serde_json::Value;

use super::Failure;

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Show refusals by policy and tier, bans, queues and the store's health
    Status(Options),
    /// List the clients most refused in the last hour, over all gateways
    Top(With<top::Top>),
    /// List the bans in force
    Bans(With<bans::List>),
    /// Ban an address, a CIDR or a user
    Ban(With<bans::Impose>),
    /// Lift a ban, or all that a policy made
    Unban(With<bans::Lift>),
    /// Show or change a user's tier, limits and API keys
    User(With<user::User>),
    /// Show how much of a limit a client has left
    Usage(With<usage::Counter>),
    /// Give a client its whole quota back
    Reset(With<usage::Counter>),
    /// Show, set or top up stock
    Stock(With<stock::Stock>),
    /// Show the depth and age of the queues
    Queues(Options),
}

#[derive(Debug, Args)]
pub(super) struct With<T: Args> {
    #[command(flatten)]
    args: T,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Args)]
pub(super) struct Options {
    /// A gateway's admin listener. Its token is read from WEIRGATE_ADMIN_TOKEN
    #[arg(long, value_name = "URL", env = "WEIRGATE_ADMIN", default_value = "http://127.0.0.1:8081")]
    #[arg(hide_env_values = true)]
    admin: Admin,
    /// Print the API's JSON
    #[arg(long)]
    json: bool,
}

/// A command's result, for programs and for people.
struct Report {
    json: Value,
    text: String,
}

impl Report {
    fn of(json: Value, show: impl FnOnce(&Value) -> String) -> Self {
        Self { text: show(&json), json }
    }
}

pub(super) async fn run(command: Command) -> Result<(), Failure> {
    let (report, options) = match &command {
        Command::Status(options) => (status::show(&options.admin).await, options),
        Command::Top(With { args, options }) => (args.run(&options.admin).await, options),
        Command::Bans(With { args, options }) => (args.run(&options.admin).await, options),
        Command::Ban(With { args, options }) => (args.run(&options.admin).await, options),
        Command::Unban(With { args, options }) => (args.run(&options.admin).await, options),
        Command::User(With { args, options }) => (args.run(&options.admin).await, options),
        Command::Usage(With { args, options }) => (args.show(&options.admin).await, options),
        Command::Reset(With { args, options }) => (args.reset(&options.admin).await, options),
        Command::Stock(With { args, options }) => (args.run(&options.admin).await, options),
        Command::Queues(options) => (queues::show(&options.admin).await, options),
    };
    let report = report.map_err(|error: RemoteError| Failure::Other(error.into()))?;
    let output = if options.json { table::json(&report.json) } else { report.text };
    match writeln!(std::io::stdout(), "{}", output.trim_end()) {
        // As under `| head`.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
