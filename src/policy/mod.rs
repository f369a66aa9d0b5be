//! Which policies a request meets, and what each would charge it. Nothing here touches the store.

mod compiled;
mod index;
mod plan;
mod select;
mod subject;
#[cfg(test)]
mod tests;

pub(crate) use compiled::{CompiledPolicy, Policies};
pub(crate) use plan::{Charge, Plan, PlanError, Scope};
#[cfg(feature = "gateway")]
pub(crate) use select::Miss;
pub(crate) use subject::Subject;

use crate::{identity::Caller, request::RequestView};

/// A request, and who sent it.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub(crate) view: &'a RequestView<'a>,
    pub(crate) caller: &'a Caller,
}
