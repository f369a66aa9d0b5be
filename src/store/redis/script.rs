//! The Lua that decides a batch.

macro_rules! fragments {
    ($($name:literal),*) => {
        concat!("local function run(keys, args)\n", $(include_str!(concat!("../../../scripts/lua/", $name, ".lua")),)* "end\n")
    };
}

/// Defines `run(keys, args)`, and touches no global until that is called.
pub(super) const BODY: &str = fragments!(
    "10-prelude",
    "20-counters",
    "25-totals",
    "26-calls",
    "27-staging",
    "30-sliding-log",
    "40-concurrency",
    "50-stock",
    "60-control",
    "70-queue",
    "80-fleet",
    "90-batch"
);
