//! Where usage is kept: in memory or in Redis, behind one operation.

mod ban;
mod command;
mod key;
mod operation;
mod redis;
mod reply;

pub(crate) use ban::Ban;
pub(crate) use command::{Command, ControlCommand, NewEntry, QueueCommand, Receipt, StockCommand, stage, stock_status};
pub(crate) use key::{Key, KeySet};
pub(crate) use operation::{Fault, Operation, Outcome, Reading, Step, StoreError, Verb};
pub(crate) use reply::{Reply, list};
