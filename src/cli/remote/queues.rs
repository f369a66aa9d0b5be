//! `weirgate queues`.

use http::Method;
use serde_json::Value;

use super::{
    Admin, RemoteError, Report,
    table::{duration, items, size, table, text},
};

pub(super) async fn show(admin: &Admin) -> Result<Report, RemoteError> {
    let answer = admin.call(Method::GET, &["queues"]).send().await?;
    Ok(Report::of(answer, |answer| rows(items(&answer["queues"])).unwrap_or_else(|| "No policy queues.".into())))
}

pub(super) fn rows(queues: &[Value]) -> Option<String> {
    let rows = queues.iter().map(|queue| {
        [
            format!("{}{}", text(&queue["policy"]), if queue["configured"] == false { " (removed)" } else { "" }),
            text(&queue["depth"]),
            duration(&queue["age"]),
            text(&queue["delivering"]),
            text(&queue["finished"]),
            text(&queue["set_aside"]),
            size(&queue["bytes"]),
        ]
    });
    let headings = ["QUEUE", ">DEPTH", ">OLDEST", ">DELIVERING", ">FINISHED", ">SET ASIDE", ">SIZE"];
    (!queues.is_empty()).then(|| table(headings, rows))
}
