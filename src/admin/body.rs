//! Request bodies: bounded, and with errors that name the field.

use axum::{
    extract::{FromRequest, Request},
    http::StatusCode,
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;

use super::ApiError;

const MAX_BODY: usize = 64 * 1024;

/// A JSON object, whatever the content type, since `curl -d` sends another. No body is `{}`.
pub(super) struct Fields<T>(pub(super) T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Fields<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let body = Limited::new(request.into_body(), MAX_BODY).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "The body is larger than 64 KiB.")
            } else {
                malformed(format!("The body cannot be read: {error}"))
            }
        })?;
        parse(&body.to_bytes()).map(Self)
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
    // serde would also fill a struct from an array, by position.
    if !body.trim_ascii().starts_with(b"{") {
        return Err(malformed("The body must be a JSON object.".into()));
    }
    let not_json = |error: &serde_json::Error| malformed(format!("The body is not JSON: {error}"));
    let mut reader = serde_json::Deserializer::from_slice(body);
    let fields = serde_path_to_error::deserialize(&mut reader).map_err(|error| match error.inner() {
        inner if !inner.is_data() => not_json(inner),
        inner if error.path().iter().len() == 0 => malformed(format!("The body is wrong: {inner}")),
        inner => ApiError::invalid(error.path(), inner),
    })?;
    reader.end().map_err(|error| not_json(&error))?;
    Ok(fields)
}

fn malformed(detail: String) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, detail)
}

/// Checks an id, a tier or a tenant.
pub(super) fn check_name(field: &str, name: &str) -> Result<(), ApiError> {
    match name.len() {
        _ if name.trim().is_empty() => Err(ApiError::invalid(field, "it cannot be empty")),
        1025.. => Err(ApiError::invalid(field, "it is longer than 1024 bytes")),
        _ => Ok(()),
    }
}
