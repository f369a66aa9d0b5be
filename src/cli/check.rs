//! `weirgate check`.

use std::{
    io::{Write, stderr, stdout},
    path::PathBuf,
};

use super::Failure;
use crate::server::{ConfigSource, warnings};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The configuration file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let config = ConfigSource::File(args.config.clone()).load()?.config;
    for warning in warnings(&config) {
        writeln!(stderr(), "warning: {warning}")?;
    }
    let count = config.policies.len();
    let noun = if count == 1 { "policy" } else { "policies" };
    Ok(writeln!(stdout(), "{} is valid: {count} {noun}", args.config.display())?)
}
