//! Compares the output directory with a checkpoint, and chooses the state that a run starts with.

use anyhow::{Result, ensure};

use super::ownership::check_no_other_owner;
use super::staging::{StagingDirectory, StagingListing};
use super::state::{SinkState, StagedFile, StartAction};
use crate::connectors::api::context::{ConnectorContext, Continuity};
use crate::connectors::file::sink::names::PartNames;
use crate::connectors::file::sink::settings::{IfExists, describe_existing_output};
use crate::connectors::file::store::{FileStore, SharedCancellation, open_store};

pub struct OutputDirectory {
    pub store: Box<dyn FileStore>,
    pub staging: StagingDirectory,
    names: PartNames,
}

impl OutputDirectory {
    pub fn open(names: PartNames, context: &ConnectorContext, cancellation: SharedCancellation) -> Result<Self> {
        let store = open_store(names.get_directory(), context, cancellation)?;
        Ok(Self { store, staging: StagingDirectory::new(&names.format_file_name(0)), names })
    }

    pub fn format_name(&self, file: &StagedFile) -> String {
        format!("{}{}", file.directory, self.names.format_file_name(file.part_number))
    }

    /// The sink's `path`, for messages.
    pub fn format_path(&self) -> String {
        self.store.format_location(&self.names.format_file_name(0))
    }

    /// Returns the number and the name of each published part, in all partitions.
    pub fn list_parts(&self) -> Result<Vec<(u64, String)>> {
        let (mut parts, unnumbered_name) = (Vec::new(), self.names.format_file_name(0));
        for name in self.store.list_files("")? {
            let file_name = name.rsplit('/').next().unwrap_or_default();
            let is_unnumbered = file_name == unnumbered_name && self.store.get_size(&name)? > Some(0);
            let part_number = self.names.parse_part_number(file_name).or(is_unnumbered.then_some(0));
            parts.extend(part_number.map(|part_number| (part_number, name)));
        }
        Ok(parts)
    }

    pub fn list_staged_files(&self) -> Result<StagingListing> {
        self.staging.list_files(&*self.store)
    }

    /// `previous` is the state of the run that this one replaces.
    pub fn create_initial_state(
        &self,
        previous: Option<SinkState>,
        if_exists: IfExists,
        is_single_file: bool,
    ) -> Result<SinkState> {
        let listing = self.list_staged_files()?;
        let owner_id = previous.as_ref().map_or_else(getrandom::u64, |previous| Ok(previous.owner_id))?;
        let fences_other_jobs = match check_no_other_owner(self, &listing, owner_id) {
            Err(_) if if_exists == IfExists::Replace => true,
            result => result.map(|()| false)?,
        };
        // If files have been published since, another job may have reused the part numbers.
        let previous = previous.filter(|previous| listing.published_count <= previous.closed_count);
        let own_numbers = previous.map_or(0..0, |previous| match previous.start_action {
            StartAction::DeleteParts { first_number, .. } => first_number..u64::MAX,
            _ => previous.first_part_number..previous.next_part_number,
        });
        let parts = self.list_parts()?;
        let last_foreign_part = parts.iter().filter(|(number, _)| !own_numbers.contains(number)).max();
        let first_number = match (last_foreign_part, if_exists) {
            (None, _) | (_, IfExists::Replace) => 0,
            (Some((number, _)), IfExists::Append) => number + 1,
            (Some((_, name)), IfExists::Refuse) => {
                return Err(describe_existing_output(self.store.format_location(name)));
            }
        };
        let first_part_number = first_number.max(u64::from(!is_single_file));
        Ok(SinkState {
            start_action: match fences_other_jobs || parts.iter().any(|(number, _)| *number >= first_number) {
                true => StartAction::DeleteParts { first_number, fences_other_jobs },
                false => StartAction::Resume,
            },
            owner_id,
            first_part_number,
            next_part_number: first_part_number,
            closed_count: listing.published_count,
            ..SinkState::default()
        })
    }

    pub fn check_continuity(&self, state: &SinkState) -> Result<Continuity> {
        if let changed @ Continuity::Changed(_) = self.check_listing(state, &self.list_staged_files()?)? {
            return Ok(changed);
        }
        let is_published_single_file = state.start_action != StartAction::CloseFiles
            && (state.first_part_number, state.next_part_number) == (0, 1)
            && state.closed_files.is_empty();
        if is_published_single_file && self.store.get_size(&self.names.format_file_name(0))?.is_none() {
            return Ok(Continuity::Changed(format!("the output {} is gone", self.format_path())));
        }
        Ok(Continuity::Continues)
    }

    /// Checks that no other run has published files since `state`. Fails if another job has claimed the path.
    pub fn check_listing(&self, state: &SinkState, listing: &StagingListing) -> Result<Continuity> {
        if let StartAction::DeleteParts { fences_other_jobs: true, .. } = state.start_action {
            return Ok(Continuity::Continues);
        }
        check_no_other_owner(self, listing, state.owner_id)?;
        if state.start_action == StartAction::CloseFiles || listing.published_count <= state.closed_count {
            return Ok(Continuity::Continues);
        }
        Ok(Continuity::Changed(format!(
            "the output {} has files that are newer than the checkpoint, as if another job had written them or the \
             state were from a backup",
            self.format_path()
        )))
    }

    /// Published files stay, since they may have rows from before the savepoint too.
    pub fn rewind_state(&self, saved: SinkState, latest: Option<SinkState>) -> Result<SinkState> {
        let (last_batch_number, owner_id) = (saved.last_batch_number, latest.as_ref().unwrap_or(&saved).owner_id);
        let state = match latest {
            Some(latest) if latest.layouts.starts_with(&saved.layouts) => {
                SinkState { csv_columns: saved.csv_columns.or(latest.csv_columns), ..latest }
            }
            Some(latest) => {
                ensure!(
                    latest.open_files.is_empty() && latest.closed_files.is_empty(),
                    "a later run with another Parquet schema has unpublished rows. Nothing was touched. Resume that \
                     run and stop it first"
                );
                self.reconcile_state(saved)?
            }
            None => self.reconcile_state(saved)?,
        };
        Ok(SinkState { start_action: StartAction::CloseFiles, owner_id, last_batch_number, ..state })
    }

    /// Removes the files that a run whose checkpoint is lost has published since `state`.
    fn reconcile_state(&self, mut state: SinkState) -> Result<SinkState> {
        let (parts, published_count) = (self.list_parts()?, self.list_staged_files()?.published_count);
        let published_names: foldhash::HashSet<_> = parts.iter().map(|(_, name)| name).collect();
        state.remove_published_files(published_count);
        state.closed_count = published_count + state.closed_files.len() as u64;
        state.open_files.retain(|open_file| !published_names.contains(&self.format_name(&open_file.file)));
        if state.open_files.iter().all(|open_file| open_file.buffered_row_count == 0) {
            state.row_logs.clear();
        }
        state.next_part_number = parts.iter().map(|(number, _)| number + 1).fold(state.next_part_number, u64::max);
        Ok(state)
    }

    /// Fails if a segment of an open file is missing, rather than when that file closes.
    pub fn check_segments(&self, state: &SinkState, listing: &StagingListing) -> Result<()> {
        let staged_names: foldhash::HashSet<_> = listing.file_names.iter().collect();
        let blocks = state.open_files.iter().flat_map(|open_file| &open_file.file.blocks);
        let segment_ids: foldhash::HashSet<_> = blocks.chain(&state.row_logs).map(|range| range.segment_id).collect();
        for name in segment_ids.into_iter().map(|segment_id| self.staging.format_segment_name(segment_id)) {
            ensure!(
                staged_names.contains(&name),
                "{} is missing, and has rows that the checkpoint needs; restore it, or pass --fresh to start over",
                self.store.format_location(&name)
            );
        }
        Ok(())
    }
}
