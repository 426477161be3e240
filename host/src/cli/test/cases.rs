//! The test cases that are kept beside a job. `docs/testing.md` gives their format.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, de};

use crate::config::Period;

const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    #[serde(default)]
    case: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Case {
    pub name: String,
    pub fails: Option<String>,
    #[serde(default)]
    pub set: Vec<String>,
    #[serde(default)]
    pub inputs: BTreeMap<String, Content>,
    #[serde(default)]
    pub steps: Vec<Step>,
    pub start_time: Option<String>,
    #[serde(default)]
    pub outputs: BTreeMap<String, Content>,
    #[serde(default)]
    pub replies: BTreeMap<String, Vec<Reply>>,
    #[serde(default)]
    pub partial: bool,
    #[serde(default)]
    pub unordered: bool,
}

/// It has either one input or `advance_clock`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Step {
    #[serde(default)]
    pub inputs: BTreeMap<String, Content>,
    pub advance_clock: Option<Period>,
}

impl Case {
    /// The files that it reads, relative to the job.
    pub fn list_files(&self) -> impl Iterator<Item = &Path> {
        let tables = [&self.inputs, &self.outputs].into_iter().chain(self.steps.iter().map(|step| &step.inputs));
        tables.flat_map(BTreeMap::values).filter_map(|content| match content {
            Content::Given(Given::File(path)) => Some(path.as_path()),
            _ => None,
        })
    }
}

pub(super) enum Content {
    Text(String),
    Given(Given),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Given {
    File(PathBuf),
    Messages(Vec<Message>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Message {
    #[serde(default)]
    pub key: String,
    pub value: Option<String>,
    pub time: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reply {
    pub request: Option<String>,
    #[serde(default)]
    pub body: String,
    #[serde(default)]
    pub outcome: Outcome,
    pub status: Option<u16>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Outcome {
    #[default]
    Found,
    Missing,
    Timeout,
    Failure,
}

// An untagged enum would lose the position and the cause of an error.
impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Content;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a string, or a table with `file` or `messages`")
            }

            fn visit_str<E>(self, text: &str) -> Result<Content, E> {
                Ok(Content::Text(text.to_owned()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Content, A::Error> {
                Given::deserialize(MapAccessDeserializer::new(map)).map(Content::Given)
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

pub(super) fn read_cases(path: &Path) -> anyhow::Result<Vec<Case>> {
    let text = read_text(path).context("a job's test cases go in a file beside it")?;
    let cases: Cases = toml::from_str(&text).with_context(|| format!("{} is wrong", path.display()))?;
    ensure!(!cases.case.is_empty(), "{} has no `[[case]]`", path.display());
    Ok(cases.case)
}

pub(super) fn read_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{} is larger than a test's file may be (256 MiB)", path.display());
    Ok(bytes)
}

pub(super) fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = read_bytes(path)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{} is not UTF-8", path.display());
    Ok(text.replace("\r\n", "\n"))
}
