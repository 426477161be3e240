//! The `file` sink for output that cannot be truncated after a crash: Parquet, compressed text, partitions and objects.
//!
//! 1. Workers encode each row, with its partition's directory.
//! 2. Rows collect in one buffer for each partition. A full buffer is compressed into a *block*.
//! 3. Blocks are appended to *segments*, which are immutable files in a hidden staging directory. A checkpoint also
//!    logs the buffered rows there, and stores the ranges that each file consists of. So it closes no file.
//! 4. Once a checkpoint holds a closed file, its blocks are joined and uploaded under its final name. That is
//!    deterministic, so it can be repeated after a crash, or by two owners of a cluster partition.
//!
//! [`ownership`] keeps other jobs from the same `path`.

mod codec;
mod open_files;
mod ownership;
mod parallel;
mod partitioning;
mod publisher;
mod recovery;
mod row_encoder;
mod staging;
mod state;
mod writer;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;

use self::codec::Codec;
use self::open_files::FileLimits;
use self::recovery::OutputDirectory;
use self::row_encoder::InputBinding;
use self::state::SinkState;
use self::writer::{StagedWriter, WriterSettings};
use super::names::PartNames;
use super::settings::{IfExists, Roll, Settings};
use super::text_compression::TextCompression;
use crate::checkpoint::OperatorIdentity;
use crate::config::{Diagnostics, Period, Size};
use crate::connectors::api::context::{ConfigContext, ConnectorContext, Continuity};
use crate::connectors::api::sink::{
    ClusterObstacle, CommitMode, PreviousOutput, Protocol, Rewind, RewoundOutput, Sink, SinkInput, SinkWriter,
};
use crate::connectors::file::store::{SharedCancellation, is_url};
use crate::connectors::lines::{LineOutput, LineSettings};
use crate::expr::RowType;
use crate::formats::Schema;
use crate::formats::registry::{PARQUET_NAME, ParquetCompression};
use crate::plan::parse_declared_schema;
use crate::record::pack;

const DEFAULT_ROLL: Roll = Roll { max_bytes: Some(Size::mib(128)), max_age: Some(Period::millis(300_000)) };
const DEFAULT_MAX_OPEN_PARTITIONS: usize = 10_000;
const DEFAULT_PARTITION_MEMORY: Size = Size::mib(64);
/// Enough for several threads to compress blocks.
const BACKLOG_BYTES: usize = 8 << 20;

#[derive(Clone)]
enum OutputFormat {
    Text(LineSettings, TextCompression),
    Parquet { declared_schema: Option<Arc<Schema>>, compression: ParquetCompression },
}

#[derive(Clone)]
pub struct StagedSink {
    path: PathBuf,
    /// The same for every partition of a cluster.
    identity: OperatorIdentity,
    format: OutputFormat,
    if_exists: IfExists,
    /// `None` for a single file.
    roll: Option<Roll>,
    partition_by: Option<String>,
    max_open_partitions: usize,
    partition_memory: Size,
    is_cluster_partition: bool,
    input: OnceLock<Arc<InputBinding>>,
}

impl StagedSink {
    /// `lines` is `None` for Parquet.
    pub fn new(
        path: PathBuf,
        settings: Settings,
        lines: Option<LineSettings>,
        context: &mut ConfigContext,
    ) -> Option<Self> {
        let format_name = lines.as_ref().map_or(Some(PARQUET_NAME), |lines| lines.format.map(|it| it.get_name()));
        let format = match lines {
            Some(lines) => OutputFormat::Text(lines, TextCompression::from_path(&path)),
            None => {
                let declared_schema = match &settings.schema {
                    Some(columns) => {
                        Some(parse_declared_schema(columns, &context.section.path("schema"), context.diagnostics)?)
                    }
                    None => None,
                };
                OutputFormat::Parquet { declared_schema, compression: settings.compression.unwrap_or_default() }
            }
        };
        let identity = OperatorIdentity::new("staged_file").with_property("path", path.display());
        Some(Self {
            identity: identity.with_properties("format", format_name),
            path,
            format,
            if_exists: settings.if_exists,
            roll: settings.roll.or(settings.partition_by.is_some().then_some(DEFAULT_ROLL)),
            partition_by: settings.partition_by,
            max_open_partitions: settings.max_open_partitions.map_or(DEFAULT_MAX_OPEN_PARTITIONS, NonZeroUsize::get),
            partition_memory: settings.partition_memory.unwrap_or(DEFAULT_PARTITION_MEMORY),
            is_cluster_partition: false,
            input: OnceLock::new(),
        })
    }

    fn open_directory(&self, context: &ConnectorContext) -> Result<OutputDirectory> {
        OutputDirectory::open(PartNames::new(self.path.clone()), context, SharedCancellation::default())
    }
}

impl Sink for StagedSink {
    fn identity(&self) -> OperatorIdentity {
        self.identity.clone()
    }

    fn protocol(&self) -> Protocol {
        let lacks_schema = matches!(self.format, OutputFormat::Parquet { .. })
            && self.input.get().is_some_and(|input| input.row_type.is_none());
        Protocol {
            commit_mode: CommitMode::TwoPhase,
            part_age: Some(self.roll.and_then(|roll| roll.max_age).map_or(Duration::MAX, |age| age.0)),
            batches_per_send: 256,
            backlog_bytes: BACKLOG_BYTES,
            max_unencodable_rows: if lacks_schema { 0 } else { usize::MAX },
            ..Protocol::immediate()
        }
    }

    fn bind_input(&self, input: &SinkInput, node_path: &str, diagnostics: &mut Diagnostics) {
        let (fields, row_type) = match &self.format {
            OutputFormat::Text(..) => (input.fields.clone(), None),
            OutputFormat::Parquet { declared_schema: Some(schema), .. } => {
                (input.fields.with_row_type(RowType::Typed(schema.clone())), Some(schema.clone()))
            }
            OutputFormat::Parquet { declared_schema: None, .. } => {
                let row_type = input.fields.get_row_type().to_schema();
                if row_type.is_none() && !input.may_be_typed {
                    diagnostics
                        .add(node_path, "Parquet needs the type of each column, and the input has no single row type")
                        .fix("add `schema` to this sink or to its source");
                }
                (input.fields.clone(), row_type)
            }
        };
        let has_declared_schema = matches!(self.format, OutputFormat::Parquet { declared_schema: Some(_), .. });
        let partition_by = self.partition_by.as_deref();
        match InputBinding::new(fields, row_type, has_declared_schema, partition_by) {
            Ok(binding) => _ = self.input.set(Arc::new(binding)),
            Err(error) => {
                error.report(partition_by.unwrap_or_default(), &format!("{node_path}.partition_by"), diagnostics)
            }
        }
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn find_cluster_obstacle(&self) -> Option<ClusterObstacle> {
        if !is_url(&self.path) {
            return Some(ClusterObstacle::LOCAL_FILE);
        }
        // A stale owner could delete the files of its successor.
        (self.if_exists == IfExists::Replace).then_some(ClusterObstacle {
            field: "if_exists",
            problem: "a cluster does not replace files",
            fix: "delete the files, or use \"append\"",
        })
    }

    fn create_partition_sink(&self, partition_number: i32) -> Option<Arc<dyn Sink>> {
        let path = PartNames::new(self.path.clone()).insert_label(&format!("p{partition_number}"));
        Some(Arc::new(Self {
            path,
            roll: self.roll.or(Some(DEFAULT_ROLL)),
            is_cluster_partition: true,
            ..self.clone()
        }))
    }

    fn can_roll_back(&self) -> bool {
        !self.is_cluster_partition
    }

    fn appends(&self) -> bool {
        self.if_exists == IfExists::Append
    }

    fn has_output(&self, context: &ConnectorContext) -> Result<bool> {
        Ok(!self.open_directory(context)?.list_parts()?.is_empty())
    }

    fn check_continuity(&self, previous: PreviousOutput, context: &ConnectorContext) -> Result<Continuity> {
        self.open_directory(context)?.check_continuity(&SinkState::decode(previous.committable)?)
    }

    fn create_initial_committable(
        &self,
        previous: Option<PreviousOutput>,
        context: &ConnectorContext,
    ) -> Result<Vec<u8>> {
        let previous = previous.map(|previous| SinkState::decode(previous.committable)).transpose()?;
        let directory = self.open_directory(context)?;
        Ok(pack(&directory.create_initial_state(previous, self.if_exists, self.roll.is_none())?))
    }

    fn rewind(&self, rewind: Rewind, context: &ConnectorContext) -> Result<RewoundOutput> {
        let latest = rewind.latest.map(|latest| SinkState::decode(latest.committable)).transpose()?;
        let state = self.open_directory(context)?.rewind_state(SinkState::decode(rewind.committable)?, latest)?;
        let notice = "it keeps any rows that it has received since the savepoint, and writes them again to new files";
        Ok(RewoundOutput { committable: pack(&state), removes_rows: false, notice: Some(notice.to_owned()) })
    }

    fn open(
        &self,
        committable: &[u8],
        row_types: &[Arc<Schema>],
        context: &ConnectorContext,
    ) -> Result<Arc<dyn SinkWriter>> {
        let state = SinkState::decode(committable)?;
        let codec = match &self.format {
            OutputFormat::Text(lines, compression) => {
                Codec::Text(LineOutput::new(lines, state.csv_columns.clone(), row_types), *compression)
            }
            OutputFormat::Parquet { compression, .. } => Codec::create_parquet(*compression, &state.layouts)?,
        };
        let limits = FileLimits {
            max_file_bytes: self.roll.and_then(|roll| roll.max_bytes).map_or(u64::MAX, |size| size.0),
            max_open_files: self.max_open_partitions,
            max_buffered_bytes: self.partition_memory.bytes(),
        };
        let input = self.input.get().cloned().ok_or_else(|| anyhow::anyhow!("the sink's input has not been bound"))?;
        let settings = WriterSettings { names: PartNames::new(self.path.clone()), codec, limits, input };
        Ok(Arc::new(StagedWriter::open(settings, state, context)?))
    }
}
