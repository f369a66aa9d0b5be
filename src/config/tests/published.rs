//! The configurations that the repository shows to its readers. They need every feature.
#![cfg(feature = "gateway")]

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{read, read_for_gateway};
use crate::config::keys::{FILE, Shape};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn files(folder: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(in_repository(folder)).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|own| own == extension));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn every_example_loads_without_a_warning() {
    let examples = files("config", "toml");
    assert!(examples.len() >= 5);
    for (path, text) in examples {
        let config = read_for_gateway(&text).unwrap_or_else(|error| panic!("{}\n{error}", path.display()));
        assert_eq!(config.warnings(), [""; 0], "{}", path.display());
    }
}

#[test]
fn every_toml_block_in_the_docs_loads() {
    let mut loaded = 0;
    for (path, page) in [files(".", "md"), files("docs", "md")].concat() {
        let blocks = page.split("```toml").skip(1).filter_map(|rest| rest.split("```").next());
        for block in blocks.filter(|block| !block.contains("dependencies]") && !block.contains("weirgate = ")) {
            read(block).unwrap_or_else(|error| panic!("{}\n{block}\n{error}", path.display()));
            loaded += 1;
        }
    }
    assert!(loaded > 0);
}

#[test]
fn the_manual_names_every_key() {
    fn check(shape: &Shape, manual: &str) {
        match shape {
            Shape::Table(keys) => keys.iter().for_each(|key| {
                let spellings = [format!("`{}`", key.name), format!("{}]", key.name), format!("[{}.", key.name)];
                assert!(spellings.iter().any(|spelling| manual.contains(spelling)), "`{}` is not documented", key.name);
                check(&key.shape, manual);
            }),
            Shape::Many(inner) | Shape::Map(inner) => check(inner, manual),
            _ => {}
        }
    }
    check(&FILE.shape, &fs::read_to_string(in_repository("docs/configuration.md")).unwrap());
}
