//! Selects the `time` settings with which a sink reads the times in each record.

use crate::config::{Diagnostics, Job};
use crate::connectors::api::context::ConfigContext;
use crate::formats::{TimeContext, TimeParser};
use crate::record::Row;

/// The time parser for each source upstream of one sink.
#[derive(Clone, Default)]
pub struct UpstreamTimeParsers {
    /// Empty if all sources share `default_parser`.
    by_source_name: Vec<(String, TimeParser)>,
    default_parser: TimeParser,
}

impl UpstreamTimeParsers {
    /// `fallback_format` is the sink's `time_format` setting.
    pub fn new(config_context: &mut ConfigContext, fallback_format: Option<&str>) -> Self {
        // The caller reports the job's validation errors.
        let job = Job::read(config_context.document, &mut Diagnostics::default());
        let upstream = job.find_time_parsers(config_context.node);
        let mut add_format = |parser: TimeParser| {
            let extended = parser.with_fallback_format(fallback_format);
            extended.map_err(|cause| _ = config_context.add_error("time_format", cause)).unwrap_or_default()
        };
        let by_source_name: Vec<_> = upstream.into_iter().map(|(name, parser)| (name, add_format(parser))).collect();
        let default_parser = add_format(TimeParser::default());
        match &by_source_name[..] {
            [(_, first), others @ ..] if others.iter().all(|(_, parser)| parser == first) => {
                Self { by_source_name: Vec::new(), default_parser: first.clone() }
            }
            _ => Self { by_source_name, default_parser },
        }
    }

    pub fn get_context(&self, row: &Row) -> TimeContext<'_> {
        let entry = self.by_source_name.iter().find(|(name, _)| *name == row.split.source);
        TimeContext { parser: entry.map_or(&self.default_parser, |(_, parser)| parser), event_time: row.time }
    }

    /// Whether any source reads the field `name` in a format other than RFC 3339.
    #[cfg(any(feature = "bigquery", feature = "postgres"))]
    pub fn has_custom_format(&self, name: &str) -> bool {
        let parsers = self.by_source_name.iter().map(|(_, parser)| parser);
        parsers.chain([&self.default_parser]).any(|parser| parser.has_custom_format(name))
    }
}
