//! Rates, durations, path patterns and whole files: any text is a configuration or an error that can be shown.

#![no_main]

use weirgate::Config;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let policy = "[[policy]]\nname = 'p'\n";
    let files = [
        text.to_owned(),
        format!("{policy}rate = '{text}'"),
        format!("{policy}rate = '1/s'\nmatch.path = '/{text}'"),
        format!("{policy}rate = '1/s'\nban = {{ for = '{text}' }}"),
    ];
    for error in files.iter().filter_map(|file| file.parse::<Config>().err()) {
        assert!(!error.to_string().is_empty());
    }
});
