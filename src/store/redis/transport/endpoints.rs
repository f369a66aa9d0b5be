//! Addresses, credentials and trust: all that it takes to open a connection.

use std::{path::Path, time::Duration};

use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion, RedisResult,
    aio::MultiplexedConnection, io::tcp::TcpSettings,
};

use super::not_run;
use crate::{
    config::{RedisConfig, Secret, Topology},
    store::StoreError,
};

pub(super) struct Endpoints {
    /// The configured URLs, of which there is at least one.
    seeds: Vec<ConnectionInfo>,
    /// How to reach a data node, but for its address.
    data: ConnectionInfo,
}

impl Endpoints {
    pub(super) fn new(config: &RedisConfig) -> Result<Self, StoreError> {
        let urls = match &config.topology {
            Topology::Single(url) => std::slice::from_ref(url),
            Topology::Sentinel { sentinels: urls, .. } | Topology::Cluster(urls) => urls,
        };
        let ca_file = config.ca_file.as_deref();
        let mut seeds = urls.iter().map(|url| trusting(parse(url)?, ca_file)).collect::<Result<Vec<_>, _>>()?;
        let mut data = seeds.first().ok_or_else(|| not_run("[store] names no Redis"))?.clone();
        let mut login = data.redis_settings().clone();
        if matches!(config.topology, Topology::Sentinel { .. }) {
            // A Sentinel's URL holds its own credentials, and the database of the data nodes: it has none itself.
            login = redis::RedisConnectionInfo::default().set_skip_set_lib_name().set_db(login.db());
            for seed in &mut seeds {
                *seed = seed.clone().set_redis_settings(seed.redis_settings().clone().set_db(0));
            }
            if ca_file.is_some() && !is_tls(&data) {
                let tls = ConnectionAddr::TcpTls { host: String::new(), port: 0, insecure: false, tls_params: None };
                data = trusting(data.set_addr(tls), ca_file)?;
            }
        } else if ca_file.is_some() && !is_tls(&data) {
            return Err(not_run("store.ca_file needs a rediss:// URL"));
        }
        if let Some(username) = &config.username {
            login = login.set_username(username);
        }
        if let Some(password) = &config.password {
            login = login.set_password(password.expose());
        }
        Ok(Self { seeds, data: data.set_redis_settings(login) })
    }

    pub(super) fn seeds(&self) -> &[ConnectionInfo] {
        &self.seeds
    }

    /// The address of a data node that a Sentinel or another node has named.
    pub(super) fn address(&self, host: &str, port: u16) -> ConnectionAddr {
        match self.data.addr().clone() {
            ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
                ConnectionAddr::TcpTls { host: host.to_owned(), port, insecure, tls_params }
            }
            _ => ConnectionAddr::Tcp(host.to_owned(), port),
        }
    }

    pub(super) fn data_node(&self, address: &ConnectionAddr) -> ConnectionInfo {
        let address = host_and_port(address).map_or_else(|| address.clone(), |(host, port)| self.address(host, port));
        self.data.clone().set_addr(address)
    }
}

pub(super) fn host_and_port(address: &ConnectionAddr) -> Option<(&str, u16)> {
    match address {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => Some((host, *port)),
        _ => None,
    }
}

/// The client's own timeouts are off: every caller has a deadline of its own.
pub(super) fn connection_config() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new().set_connection_timeout(None::<Duration>).set_response_timeout(None)
}

pub(super) async fn open(info: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
    Client::open(info)?.get_multiplexed_async_connection_with_config(&connection_config()).await
}

fn parse(url: &Secret) -> Result<ConnectionInfo, StoreError> {
    let info = url.expose().into_connection_info().map_err(|error| not_run(format!("bad Redis URL: {error}")))?;
    let login = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP2).set_skip_set_lib_name();
    Ok(info.set_redis_settings(login).set_tcp_settings(TcpSettings::default().set_nodelay(true)))
}

fn is_tls(info: &ConnectionInfo) -> bool {
    matches!(info.addr(), ConnectionAddr::TcpTls { .. })
}

#[cfg(feature = "redis-tls")]
fn trusting(info: ConnectionInfo, ca_file: Option<&Path>) -> Result<ConnectionInfo, StoreError> {
    use rustls::pki_types::{CertificateDer, pem::PemObject};

    if !is_tls(&info) {
        return Ok(info);
    }
    // The client uses the process's provider, and panics if an application links two and has chosen neither.
    if rustls::crypto::CryptoProvider::get_default().is_none() {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    }
    let Some(path) = ca_file else { return Ok(info) };
    let bad = |cause: &dyn std::fmt::Display| not_run(format!("store.ca_file {}: {cause}", path.display()));
    let pem = std::fs::read(path).map_err(|error| bad(&error))?;
    if CertificateDer::pem_slice_iter(&pem).next().is_none() {
        return Err(bad(&"it holds no PEM certificate"));
    }
    let certificates = redis::TlsCertificates { client_tls: None, root_cert: Some(pem) };
    let client = Client::build_with_tls(info, certificates).map_err(|error| bad(&error))?;
    Ok(client.get_connection_info().clone())
}

#[cfg(not(feature = "redis-tls"))]
fn trusting(info: ConnectionInfo, ca_file: Option<&Path>) -> Result<ConnectionInfo, StoreError> {
    if is_tls(&info) || ca_file.is_some() {
        return Err(not_run("TLS to Redis needs weirgate's `redis-tls` feature"));
    }
    Ok(info)
}
