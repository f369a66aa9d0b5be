//! The counter that `/{policy}?key=…` names.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{FromRequestParts, Path, Query},
    http::request::Parts,
    response::{IntoResponse, Response},
};
use utoipa::IntoParams;

use super::ApiError;
use crate::{
    config::KeyDigest,
    identity::Caller,
    limiter::{Engine, KeyInquiry, Snapshot},
    policy::{CompiledPolicy, Subject},
    request::Source,
    server::Gateway,
};

#[derive(Default, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct KeyQuery {
    /// One for each part of the policy's key, as the client sends it; none for `global`.
    #[param(required = false)]
    key: Vec<String>,
    /// The address that stands in for the parts that are empty or left out.
    #[param(value_type = Option<String>)]
    ip: Option<IpAddr>,
    /// The tier to report on, where the key does not tell.
    tier: Option<String>,
}

impl KeyQuery {
    fn read(pairs: Vec<(String, String)>) -> Result<Self, ApiError> {
        let mut query = Self::default();
        for (name, value) in pairs {
            match name.as_str() {
                "key" => query.key.push(value),
                "tier" => query.tier = Some(value),
                "ip" => {
                    let address: IpAddr = value.parse().map_err(|error| ApiError::invalid("ip", error))?;
                    query.ip = Some(address.to_canonical());
                }
                _ => return Err(ApiError::invalid(name, "unknown parameter; expected `key`, `ip` or `tier`")),
            }
        }
        Ok(query)
    }
}

pub(super) struct Counter {
    snapshot: Arc<Snapshot>,
    policy: usize,
    pub(super) caller: Caller,
    pub(super) subject: Subject,
}

impl Counter {
    pub(super) fn policy(&self) -> &CompiledPolicy {
        &self.snapshot.policies.all()[self.policy]
    }

    fn find(engine: &Engine, name: &str, query: &KeyQuery) -> Result<Self, ApiError> {
        let snapshot = engine.snapshot();
        let policy = snapshot.policies.number_of(name);
        let policy = policy.ok_or_else(|| ApiError::not_found(format!("No policy is named {name:?}.")))?;
        let (compiled, identity) = (&snapshot.policies.all()[policy], &snapshot.config.identity);
        let values: Vec<&str> = query.key.iter().map(String::as_str).collect();
        let invalid = |reason| ApiError::invalid("key", reason);
        let subject = Subject::from_values(compiled, &values, query.ip).map_err(invalid)?;
        let inquiry = KeyInquiry { values: &values, missing_as: query.ip, tier: query.tier.as_deref(), cost: 1 };
        let mut caller = engine.open_for_key(snapshot.clone(), policy, &inquiry).map_err(invalid)?.caller;

        // A policy that counts by API key gives each key its holder's limit.
        let parts = compiled.key.sources.iter().filter(|source| **source != Source::Global).zip(&values);
        let mut api_keys = parts.filter(|(source, _)| caller.user.is_none() && identity.api_key.contains(source));
        if let Some(holder) = api_keys.find_map(|(_, key)| engine.control.users.by_key(&KeyDigest::of(key.as_bytes())))
        {
            caller.tier = query.tier.as_ref().or(holder.record.tier.as_ref()).unwrap_or(&identity.default_tier).into();
            caller.record = Some(holder);
        }
        Ok(Self { snapshot, policy, caller, subject })
    }
}

impl FromRequestParts<Gateway> for Counter {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> Result<Self, Response> {
        let Path(name) =
            Path::<String>::from_request_parts(parts, gateway).await.map_err(IntoResponse::into_response)?;
        let Query(pairs) = Query::try_from_uri(&parts.uri).map_err(IntoResponse::into_response)?;
        KeyQuery::read(pairs)
            .and_then(|query| Self::find(gateway.limiter().engine(), &name, &query))
            .map_err(IntoResponse::into_response)
    }
}
