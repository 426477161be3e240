//! `eddy plugin run`.

mod entries;
mod trial;

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};

pub(super) use self::trial::format_request;
use self::trial::{Input, Trial};
use super::{job_file, usage_error};
use crate::config::tables::Limits;
use crate::config::{Count, Diagnostics, Place, Section, Setting};
use crate::connectors::framing::settings::ReadSettings;
use crate::connectors::framing::{Framer, READ_BYTES};
use crate::formats::registry::StreamFormat;
use crate::formats::{FieldPath, Scanner, parse_timestamp};
use crate::functions::wasm::PluginInstances;
use crate::index::NodeId;
use crate::plan::{Binding, Encoding, encode_config};
use crate::record::{RawBatch, SourceSplit};

/// Run one function on the records from stdin
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  echo '{"id":"a","value":150,"factor":1}' | eddy plugin run . too_high --config limit=100
  eddy plugin run . adjust --key id --control 0.5 < sample.jsonl"#)]
pub(super) struct RunArgs {
    /// A `.wasm` file, or source
    plugin: PathBuf,
    function: String,
    /// One of the function's settings
    #[arg(long, value_name = "NAME=VALUE")]
    config: Vec<String>,
    /// The field that holds a record's key
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,
    /// The field that holds its event time, in RFC 3339
    #[arg(long, value_name = "FIELD")]
    time: Option<String>,
    /// The format of stdin [default: text if the function takes text or bytes; otherwise JSON]
    #[arg(long, value_parser = ["json", "jsonl", "csv", "text"])]
    format: Option<String>,
    /// Process: the named input that takes the records [default: the main input]
    #[arg(long, value_name = "NAME")]
    input: Option<String>,
    /// Process: a control that each key gets before its first record
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    control: Option<String>,
    /// Process: the handler of that control, if there are several
    #[arg(long, value_name = "NAME", requires = "control")]
    handler: Option<String>,
    /// Lookup: the response to the first request
    #[arg(long, value_name = "BODY")]
    reply: Option<String>,
}

pub(super) fn run(args: RunArgs) -> anyhow::Result<()> {
    let mut trial = args.open().map_err(usage_error)?;
    let format = args.format.as_deref().map(|format| serde_json::from_value(format.into())).transpose()?;
    let is_opaque = matches!(trial.get_input_port().encoding, Encoding::Text | Encoding::Bytes);
    let split = Arc::new(SourceSplit { source: String::new(), name: "stdin".to_owned(), unit: "line".to_owned() });
    let default = if is_opaque { StreamFormat::TEXT } else { StreamFormat::JSON_LINES };
    let mut framer = Framer::new(split, &ReadSettings { format, ..ReadSettings::default() }, default);
    let mut buffer = vec![0; READ_BYTES];
    loop {
        let count = std::io::stdin().read(&mut buffer).context("cannot read stdin")?;
        let raw_batch = if count == 0 { framer.finish()? } else { framer.push(buffer[..count].to_vec())? };
        raw_batch.map_or(Ok(()), |raw_batch| args.source_queue(&raw_batch, &mut trial))?;
        if count == 0 {
            break;
        }
    }
    trial.finish()?;
    ensure!(trial.failed == 0, "{} failed", Count(trial.failed as u64, "record"));
    Ok(())
}

impl RunArgs {
    fn open(&self) -> anyhow::Result<Trial> {
        let plugin = job_file::load(&job_file::sandbox()?, &self.plugin)?;
        let functions = &plugin.manifest.functions;
        let function =
            functions.iter().find(|function| function.name == self.function).cloned().with_context(|| {
                let names: Vec<_> = functions.iter().map(|function| function.name.as_str()).collect();
                format!("the plugin has no function `{}`; it has `{}`", self.function, names.join("`, `"))
            })?;
        let (mut written, mut diagnostics) = (Setting::table(Place::Flag), Diagnostics::default());
        for assignment in &self.config {
            written.assign(assignment).map_err(|cause| anyhow!("bad --config: {cause}"))?;
        }
        let values = Section::new("", written.clone()).take(&mut diagnostics).unwrap_or_default();
        let config = encode_config(&function, &values, Some(&written), "config", &mut diagnostics);
        let messages = diagnostics.locate("", &written).all.into_iter().map(|diagnostic| {
            format!(
                "{}: {}{}",
                diagnostic.path,
                diagnostic.message,
                diagnostic.fix.map_or(String::new(), |fix| format!("; {fix}"))
            )
        });
        let messages: Vec<_> = messages.collect();
        let config = config.filter(|_| messages.is_empty()).with_context(|| messages.join("\n"))?;

        let name = self.function.clone();
        let binding = Binding {
            id: 0,
            node: NodeId::new(0),
            plugin: 0,
            expression: None,
            name,
            function,
            config,
            config_path: String::new(),
        };
        let mut guests = PluginInstances::new(&[(self.function.clone(), Some(plugin))], Limits::default());
        guests.open(&binding).with_context(|| format!("`{}` will not start", self.function))?;
        let mut trial = Trial::new(binding, guests);
        self.input.as_ref().map_or(Ok(()), |name| trial.set_input(name))?;
        self.control.as_ref().map_or(Ok(()), |control| trial.set_control(control, self.handler.as_deref()))?;
        self.reply.as_ref().map_or(Ok(()), |reply| trial.set_reply(reply))?;
        Ok(trial)
    }

    fn source_queue(&self, raw_batch: &RawBatch, trial: &mut Trial) -> anyhow::Result<()> {
        let fields: Vec<_> = self.key.iter().chain(&self.time).map(|field| FieldPath::parse(field)).collect();
        let mut scanner = Scanner::new(&raw_batch.format, &fields, None);
        for (row, frame) in raw_batch.rows.iter().enumerate() {
            let mut read = || {
                if let Some((_, cause)) = raw_batch.faults.iter().find(|(faulty, _)| *faulty as usize == row) {
                    anyhow::bail!("{cause}");
                }
                scanner.scan(raw_batch.value(row), &mut Vec::new())?;
                let field = |index| scanner.field(index).with_context(|| format!("it has no `{}`", fields[index]));
                let key = self.key.as_ref().map(|_| field(0)).transpose()?.unwrap_or_default().to_vec();
                let time = self.time.as_ref().map(|_| field(fields.len() - 1)).transpose()?;
                let time = time.map(|text| parse_timestamp(&String::from_utf8_lossy(text))).transpose()?;
                Ok(Input {
                    key,
                    time,
                    value: trial::convert(raw_batch.value(row), &raw_batch.format, trial.get_input_port())?,
                    record: Some((&raw_batch.format, raw_batch.value(row))),
                })
            };
            let result = read().and_then(|input| trial.record(&input));
            trial.report(format_args!("line {}", frame.number), result)?;
        }
        Ok(())
    }
}
