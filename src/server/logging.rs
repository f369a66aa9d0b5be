//! The process's log, on standard error.

use std::{
    fmt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use tracing::{Event, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{
    EnvFilter,
    fmt::{
        FmtContext, FormatEvent, FormatFields,
        format::{Format, Json, Writer},
    },
    registry::LookupSpan,
};

use crate::config::LogConfig;

static JSON: AtomicBool = AtomicBool::new(false);

/// `RUST_LOG` sets the levels.
pub(super) fn start(config: &LogConfig) {
    set_format(config);
    let format = SwitchedFormat {
        text: Format::default().with_target(false),
        json: Format::default().with_target(false).json().flatten_event(true),
    };
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    let subscriber = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_ansi(false);
    // Reporting a failed write would panic if standard error is a closed pipe.
    let subscriber = subscriber.log_internal_errors(false).event_format(format);
    // It is there already if this is a second attempt to start.
    let _ = subscriber.try_init();
}

pub(super) fn set_format(config: &LogConfig) {
    JSON.store(config.json, Relaxed);
}

/// Lets a reload change `log.format`.
struct SwitchedFormat {
    text: Format,
    json: Format<Json>,
}

impl<S, N> FormatEvent<S, N> for SwitchedFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        if JSON.load(Relaxed) {
            self.json.format_event(context, writer, event)
        } else {
            self.text.format_event(context, writer, event)
        }
    }
}
