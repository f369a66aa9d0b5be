//! Bans and user records, held in every gateway so that they cost no call per request.

mod users;

pub(crate) use users::{User, Users};
