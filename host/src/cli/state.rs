//! `eddy state`.

use std::path::Path;

use anyhow::anyhow;

use super::engine::Engine;
use super::state_location::{StateLocation, create_io_runtime, open_root};
use super::{print, usage_error};
use crate::checkpoint::{CheckpointStorage, StorageRoot};
use crate::connectors::stdio::stdout::ReaderGone;
use crate::runtime::{KeyStateJson, delete_saved_key, read_saved};

#[derive(clap::Subcommand)]
pub(super) enum StateCommand {
    /// Print each key's state as a line of JSON
    #[command(after_help = "Examples:\n  eddy state list job.toml\n  eddy state list job.toml adjust")]
    List {
        #[command(flatten)]
        location: StateLocation,
        /// Print only this step's state
        node: Option<String>,
    },
    /// Print one key's state. Exits 1 if it has none
    #[command(after_help = "Example:\n  eddy state get job.toml adjust sensor-00042")]
    Get(KeyArgs),
    /// Delete one key's state, timers and collections while the job is stopped. Exits 1 if it has none
    #[command(after_help = "Example:\n  eddy state delete job.toml adjust sensor-00042")]
    Delete(KeyArgs),
}

#[derive(clap::Args)]
pub(super) struct KeyArgs {
    #[command(flatten)]
    location: StateLocation,
    node: String,
    /// Omit it for a step with no key
    #[arg(default_value = "", allow_hyphen_values = true)]
    key: String,
}

type Numbered = (Option<i32>, Box<dyn CheckpointStorage>);

/// Opens the job's storage or, for a cluster, that of each partition that has started.
fn open_storages(state_root: &StorageRoot) -> anyhow::Result<Vec<Numbered>> {
    #[cfg(feature = "cluster")]
    if let StorageRoot::Bucket(bucket) = state_root
        && let Some(stores) = crate::cluster::partition_stores(bucket)?
    {
        return Ok(stores.into_iter().map(|(number, store)| (Some(number), Box::new(store) as _)).collect());
    }
    Ok(vec![(None, state_root.open_storage())])
}

pub(super) fn run(command: StateCommand) -> anyhow::Result<()> {
    let print_line = &mut |line| print(format!("{}\n", serde_json::Value::Object(line)));
    match command {
        StateCommand::List { location, node } => read_state(&location.resolve()?.0, node.as_deref(), None, print_line),
        StateCommand::Get(KeyArgs { location, node, key }) => {
            read_state(&location.resolve()?.0, Some(&node), Some(&key), print_line)
        }
        StateCommand::Delete(KeyArgs { location, node, key }) => {
            let (state_dir, is_cluster) = location.resolve()?;
            if is_cluster {
                return Err(usage_error(anyhow!("cannot delete a key of a job with a `[cluster]` table")));
            }
            read_state(&state_dir, Some(&node), Some(&key), &mut |_| Ok(()))?;
            delete_saved_key(&state_dir, &node, key.as_bytes(), &Engine::start(Some(1))?.process_context)?;
            tracing::info!("deleted the key {key:?} from `{node}`");
            Ok(())
        }
    }
}

/// Fails if `key` is given and has no state.
fn read_state(
    state_dir: &Path,
    node: Option<&str>,
    key: Option<&str>,
    visit: &mut dyn FnMut(KeyStateJson) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (io, mut line_count) = (create_io_runtime()?, 0);
    let storages = open_storages(&open_root(state_dir, io.handle())?).map_err(usage_error)?;
    let read = storages.into_iter().try_for_each(|(partition, storage)| {
        read_saved(&*storage, node, key.map(str::as_bytes), &mut |mut line| {
            line_count += 1;
            line.extend(partition.map(|number| ("partition".to_owned(), number.into())));
            visit(line)
        })
    });
    read.map_err(|error| if error.is::<ReaderGone>() { error } else { usage_error(error) })?;
    match node.zip(key) {
        Some((node, key)) if line_count == 0 => Err(anyhow!("`{node}` has no state for the key {key:?}")),
        _ => Ok(()),
    }
}
