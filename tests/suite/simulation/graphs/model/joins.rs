//! One key's rows in a join. They are never evicted, because eviction must not change any result.

use serde_json::Value;

use super::record::Record;
use crate::simulation::graphs::case::JoinCondition;
use crate::simulation::graphs::logic::Event;

pub struct KeyJoin {
    condition: JoinCondition,
    emits_unmatched: bool,
    /// The left and the right rows, each by time and then by arrival.
    sides: [Vec<(i64, Record)>; 2],
    /// The left rows that wait for the watermark, each with the time of its output, in the same order.
    waiting_rows: Vec<(i64, Record)>,
}

fn insert_by_time(rows: &mut Vec<(i64, Record)>, time: i64, record: &Record) {
    rows.insert(rows.partition_point(|(other_time, _)| *other_time <= time), (time, record.clone()));
}

/// Applies `JOIN_WHERE` and `JOIN_SELECT`. The output has the metadata of `cause`.
fn select_pair(left: &Record, right: Option<&Record>, cause: &Record) -> Option<Record> {
    let (left, right) = (&*left.value, right.map_or(&Value::Null, |record| &*record.value));
    let (left_value, right_value) = (left["value"].as_i64().unwrap_or(0), right["value"].as_i64());
    let event = Event {
        group: left["group"].as_i64().unwrap_or(0) as u32,
        millis: right["millis"].as_i64().or(left["millis"].as_i64()).unwrap_or(0),
        value: (left_value + 3 * right_value.unwrap_or(1)) as u32,
        weight: 0,
    };
    ((left_value + right_value.unwrap_or(0)) % 3 != 1).then(|| cause.with_event(&event))
}

impl KeyJoin {
    pub fn new(condition: JoinCondition, emits_unmatched: bool) -> Self {
        Self { condition, emits_unmatched, sides: Default::default(), waiting_rows: Vec::new() }
    }

    /// The latest time of the other side that a row at `time` can match.
    pub fn get_last_matching_time(&self, is_left: bool, time: i64) -> i64 {
        match self.condition {
            JoinCondition::Interval { before, after } => time + if is_left { after } else { before },
            JoinCondition::AsOf => time,
        }
    }

    /// Adds an on-time row, and returns the outputs that it completes.
    pub fn add_record(&mut self, is_left: bool, time: i64, record: &Record) -> Vec<Record> {
        insert_by_time(&mut self.sides[usize::from(!is_left)], time, record);
        let last_time = self.get_last_matching_time(is_left, time);
        if is_left && (self.emits_unmatched || self.condition == JoinCondition::AsOf) {
            insert_by_time(&mut self.waiting_rows, last_time, record);
        }
        let JoinCondition::Interval { before, after } = self.condition else { return Vec::new() };
        let select = |(other_time, other): &(i64, Record)| {
            let (left, right) = if is_left { (record, other) } else { (other, record) };
            select_pair(left, Some(right), &Record { time: Some(time.max(*other_time)), ..record.clone() })
        };
        let times = last_time - before - after..=last_time;
        self.sides[usize::from(is_left)].iter().filter(|(time, _)| times.contains(time)).filter_map(select).collect()
    }

    /// The watermark at which [`Self::fire`] is next due.
    pub fn get_due_time(&self) -> Option<i64> {
        self.waiting_rows.first().map(|(time, _)| time + 1)
    }

    /// Returns the outputs of the earliest waiting rows.
    pub fn fire(&mut self) -> Vec<Record> {
        let time = self.waiting_rows[0].0;
        let last_right_row = self.sides[1].iter().rfind(|(right_time, _)| *right_time <= time);
        let select = |(_, left): (i64, Record)| {
            let cause = Record { key: left.key.clone(), time: Some(time), ..Record::default() };
            match (self.condition, last_right_row) {
                (JoinCondition::AsOf, Some((_, right))) => select_pair(&left, Some(right), &cause),
                (JoinCondition::Interval { before, after }, Some((right_time, _)))
                    if *right_time >= time - after - before =>
                {
                    None
                }
                _ => select_pair(&left, None, &cause).filter(|_| self.emits_unmatched),
            }
        };
        self.waiting_rows.extract_if(.., |(other_time, _)| *other_time == time).filter_map(select).collect()
    }
}
