//! `weirgate serve`.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::PathBuf,
};

use toml::Value;

use super::Failure;
use crate::{
    admin,
    server::{ConfigSource, Server},
};

pub(super) const USUAL_ADMIN_PORT: u16 = 8081;

#[derive(Debug, clap::Args)]
#[command(override_usage = "weirgate serve --config <FILE>\n       \
                            weirgate serve --upstream <URL> --rate <RATE> [--listen <ADDRESS>] [--redis <URL>]")]
pub(super) struct Args {
    /// The configuration file, which is reloaded when it changes
    #[arg(short, long, value_name = "FILE", required_unless_present_any = ["upstream", "rate"])]
    #[arg(conflicts_with_all = ["upstream", "rate", "listen", "redis"])]
    config: Option<PathBuf>,
    /// Without a file: where to send requests, such as http://127.0.0.1:3000
    #[arg(long, value_name = "URL", requires = "rate")]
    upstream: Option<String>,
    /// Without a file: the limit for each client address, such as 100/min
    #[arg(long, requires = "upstream")]
    rate: Option<String>,
    /// Without a file: where to listen [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Without a file: the Redis that gateways share [default: count in memory]
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    let source = match args.config.clone() {
        Some(path) => ConfigSource::File(path),
        None => ConfigSource::Text(args.into_toml()?),
    };
    serve(start(source).await?).await
}

pub(super) async fn start(source: ConfigSource) -> Result<Server, Failure> {
    Ok(Server::start(source, admin::starting_router()).await?)
}

pub(super) async fn serve(server: Server) -> Result<(), Failure> {
    let admin = admin::router(server.gateway().clone());
    Ok(server.run(admin).await?)
}

impl Args {
    /// The file that the flags stand for, so that they are checked in the same way.
    fn into_toml(self) -> io::Result<String> {
        // No flag moves the admin listener, so it must give way to a second gateway, or to `--listen`.
        let taken = self.listen.as_ref().is_some_and(|listen| listen.ends_with(&format!(":{USUAL_ADMIN_PORT}")));
        let admin = reserve_loopback(if taken { 0 } else { USUAL_ADMIN_PORT })?.local_addr()?;
        let lines = [
            ("listen", self.listen),
            ("upstream", self.upstream),
            ("store.url", self.redis),
            ("admin.listen", Some(admin.to_string())),
            ("[[policy]]\nname", Some("default".to_owned())),
            ("rate", self.rate),
        ];
        Ok(lines.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", Value::String(value?)))).collect())
    }
}

/// Holds `port` if it is free, or else any port that is.
pub(super) fn reserve_loopback(port: u16) -> io::Result<TcpListener> {
    TcpListener::bind(&[port, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))[..])
}
