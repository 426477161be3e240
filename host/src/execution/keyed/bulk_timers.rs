//! Timers that commute with rows: no on-time row can change what an earlier timer does, nor the reverse.
//!
//! A stage of one such step takes all the rows of a micro-batch first, and then fires all the due timers of each key in one
//! superstep. The outputs are those of firing each timer between the rows, but a hot key needs no superstep for each timer.

use super::key_scheduler::{KeyScheduler, find_next_timer};
use super::operator::KeyedOperators;
use super::stage_batch::{StageBatch, TimerFiring};
use super::superstep::{DueTimer, KeyedEvent, Superstep};
use crate::execution::micro_batch::OperatorContext;
use crate::functions::api::TimerKind;
use crate::index::OperatorIndex;
use crate::record::{Micros, RowMetadata};

/// Which of a key's timers one [`DueTimer`] stands for.
pub enum TimerScope<'a> {
    /// Only itself, as in a loop, where a firing may cause a control.
    Single,
    /// All those up to the watermark of its event.
    Bulk { stage_batch: &'a mut StageBatch },
}

impl TimerScope<'_> {
    /// The time up to which the timers of the key of `timer` fire.
    #[inline]
    pub fn get_limit(&self, superstep: &Superstep, timer: &DueTimer) -> Micros {
        match self {
            Self::Single => timer.time,
            Self::Bulk { .. } => superstep.events[timer.event].watermark,
        }
    }

    /// The metadata of the rows that the key of `timer` emits at `time`. Call it once for each key and time, ascending.
    #[inline]
    pub fn create_firing(&mut self, superstep: &mut Superstep, timer: &DueTimer, time: Micros) -> RowMetadata {
        let Self::Bulk { stage_batch } = self else { return superstep.create_timer_metadata(timer.event, time) };
        let event = superstep.events[timer.event];
        let row_rank = (stage_batch.sequence_numbers.len() + stage_batch.firings.len()) as u32;
        let sequence_number = 2 * stage_batch.find_input_reaching(time) as u32;
        stage_batch.firings.push(TimerFiring { sequence_number, time, key: event.key_cell });
        let event_index = superstep.events.push(KeyedEvent { row_rank, sequence_number, ..event });
        superstep.create_timer_metadata(event_index, time)
    }
}

/// Fires the timers that are due for the keys of `scheduler`, in one superstep.
pub fn fire_timers_in_bulk(
    scheduler: &KeyScheduler,
    operators: &mut KeyedOperators,
    superstep: &mut Superstep,
    stage_batch: &mut StageBatch,
    context: &mut OperatorContext,
) -> anyhow::Result<()> {
    superstep.events.clear();
    superstep.due_timers.clear();
    for (key_index, key) in scheduler.list_keys() {
        let watermark = key.end_watermark;
        if let Some((time, operator)) = find_next_timer(operators, key_index).filter(|&(time, _)| time <= watermark) {
            let event = KeyedEvent { watermark, is_committed: true, ..key.create_event(key_index, 0, 0) };
            let event = superstep.events.push(event);
            superstep.due_timers.push(DueTimer { event, operator, kind: TimerKind::EventTime, time });
        }
    }
    let first_firing = stage_batch.firings.len();
    let scope = &mut TimerScope::Bulk { stage_batch };
    operators[OperatorIndex::new(0)].fire_timers(scope, superstep, context)?;

    let (activity, mut firings) = (&mut stage_batch.timer_activity, &stage_batch.firings[first_firing..]);
    for timer in &superstep.due_timers {
        let event = &superstep.events[timer.event];
        let key_firings;
        (key_firings, firings) = firings.split_at(firings.iter().take_while(|it| it.key == event.key_cell).count());
        let next_time = find_next_timer(operators, event.key_index).map(|(time, _)| time);
        let last_time = next_time.or(key_firings.last().map(|firing| firing.time)).unwrap_or(timer.time);
        let firing_count = key_firings.len().max(1) as f64;
        activity.firing_count += firing_count;
        activity.repeat_count += firing_count - f64::from(next_time.is_none());
        activity.repeat_interval_sum += last_time as f64 - timer.time as f64;
    }
    Ok(())
}
