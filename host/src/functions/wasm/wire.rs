//! Columns as they cross the boundary: in the plugin's encoding going in, and checked coming out.

use std::borrow::Cow;

use wasmtime::{ensure, format_err};

use super::bindings::eddy::plugin::types as wit;
use super::columnar;
use super::columnar::Cells;
use super::console::shorten;
use crate::formats::{Converter, Format};
use crate::functions::api::{Failure, Outputs, Records};
use crate::plan::{Encoding, Function, Port};
use crate::record::Column;

type Extra = [(&'static str, Column)];

/// Rows in the form that the plugin takes.
pub(super) struct Lowered<'a> {
    pub values: Cow<'a, Column>,
    pub extra: Cow<'a, Extra>,
}

/// The format in which the plugin speaks, if it is not the host's.
fn spoken(port: &Port) -> Option<Format> {
    (port.encoding == Encoding::Json && port.schema.is_some()).then_some(Format::Json)
}

pub(super) fn lowering(port: &Port) -> Option<Converter> {
    spoken(port).map(|spoken| Converter::new(&port.format(), &spoken))
}

/// Text, JSON, and values with decimals or dates are checked here. Other postcard is checked by whatever reads it next.
pub(super) fn lifting(port: &Port) -> Option<Converter> {
    match port.encoding {
        Encoding::Bytes => None,
        Encoding::Postcard => port.get_range_limited_schema().map(Converter::for_range_check),
        Encoding::Text | Encoding::Json if port.schema.is_none() => {
            Some(Converter::new(&Format::Bytes, &port.format()))
        }
        Encoding::Text | Encoding::Json => Some(Converter::new(&Format::Json, &port.format())),
    }
}

/// A value that travels alone: a config or a reply.
pub(super) fn lower_cell<'a>(function: &Function, port: &Port, cell: &'a [u8]) -> Result<Cow<'a, [u8]>, String> {
    if !function.columnar && spoken(port).is_none() {
        return Ok(Cow::Borrowed(cell));
    }
    let cells = [cell].into_iter().collect();
    let lowered = match function.columnar {
        true => columnar::lower_all(Cells::of(port), [cell].into_iter()).map(Cow::Owned),
        false => lower(&[Some(port)], |_| 0, &cells),
    };
    lowered.map(|column| column.data().to_vec().into()).map_err(|failure| failure.cause)
}

/// `port_of` gives a row's index in `ports`, in which `None` stands for timers.
pub(super) fn lower_records<'a>(
    function: &Function,
    ports: &[Option<&Port>],
    port_of: impl Fn(usize) -> usize,
    Records { values, extra }: &'a Records,
) -> Result<Lowered<'a>, Failure> {
    if !function.columnar {
        return Ok(Lowered { values: lower(ports, port_of, values)?, extra: Cow::Borrowed(extra) });
    }
    let tables: Vec<_> = ports.iter().map(|port| port.map_or(columnar::TIME, Cells::of)).collect();
    let tombstones = extra.iter().find(|(name, _)| *name == "tombstone").map(|(_, cells)| cells);
    let has_value = |&row: &usize| tombstones.is_none_or(|cells| cells.get(row).is_empty());
    let rows = (0..values.len()).filter(has_value).map(|row| (row, port_of(row), values.get(row)));
    Ok(Lowered { values: Cow::Owned(columnar::lower(&tables, rows)?), extra: lower_extra(function, extra)? })
}

pub(super) fn lower_extra<'a>(function: &Function, extra: &'a Extra) -> Result<Cow<'a, Extra>, Failure> {
    if !function.columnar {
        return Ok(Cow::Borrowed(extra));
    }
    let table = |(name, cells): &(&'static str, Column)| match *name {
        "key" => Some(columnar::lower_keys(cells).map(|table| (*name, table))),
        _ => columnar::with_extra(name, |form| Ok((*name, columnar::lower_all(form, cells.iter())?))),
    };
    extra.iter().filter_map(table).collect()
}

/// States or accumulators. A table has no empty cells, so it gets the initial value in their place.
pub(super) fn lower_states<'a>(
    function: &Function,
    port: Option<&Port>,
    cells: &'a Column,
) -> Result<Cow<'a, Column>, Failure> {
    let Some(port) = port.filter(|_| function.columnar) else { return lower(&[port], |_| 0, cells) };
    let filled = cells.iter().map(|cell| if cell.is_empty() { port.initial().unwrap_or_default() } else { cell });
    columnar::lower_all(Cells::of(port), filled).map(Cow::Owned)
}

/// `port_of` gives a cell's index in `ports`. Empty cells (tombstones, and keys with no state) stay empty.
fn lower<'a>(
    ports: &[Option<&Port>],
    port_of: impl Fn(usize) -> usize,
    cells: &'a Column,
) -> Result<Cow<'a, Column>, Failure> {
    if ports.iter().flatten().all(|port| spoken(port).is_none()) {
        return Ok(Cow::Borrowed(cells));
    }
    let mut converters: Vec<_> = ports.iter().map(|port| port.and_then(lowering)).collect();
    let mut lowered = Column::with_capacity(cells.len(), cells.data().len() * 3);
    for (row, cell) in cells.iter().enumerate() {
        match converters[port_of(row)].as_mut().filter(|_| !cell.is_empty()) {
            Some(converter) => {
                let pushed = lowered.try_push(|out| converter.convert(cell, out));
                pushed.map_err(|cause| Failure { row, cause: cause.to_string() })?;
            }
            None => lowered.push(cell),
        }
    }
    Ok(Cow::Owned(lowered))
}

pub(super) fn column_param(column: &Column) -> wit::ColumnParam<'_> {
    wit::ColumnParam { data: column.data(), ends: column.ends() }
}

pub(super) fn extra_params<'a>(records: &'a Lowered) -> Vec<wit::NamedColumnParam<'a>> {
    records.extra.iter().map(|(name, cells)| wit::NamedColumnParam { name, cells: column_param(cells) }).collect()
}

pub(super) fn records_param<'a>(values: &'a Column, extra: &'a [wit::NamedColumnParam<'a>]) -> wit::RecordsParam<'a> {
    wit::RecordsParam { values: column_param(values), extra: Some(extra).filter(|extra| !extra.is_empty()) }
}

pub(super) fn lift_column(column: wit::ColumnResult, cells: usize) -> wasmtime::Result<Column> {
    let column = Column::from_parts(column.data, column.ends).filter(|column| column.len() == cells);
    column.ok_or_else(|| format_err!("it returned a column whose ends do not fit its data or its rows"))
}

/// States or accumulators. An empty cell stays empty.
pub(super) fn lift_states(
    function: &Function,
    port: Option<&Port>,
    column: wit::ColumnResult,
    cells: usize,
) -> wasmtime::Result<Column> {
    let column = match port.filter(|_| function.columnar) {
        Some(port) => columnar::lift_all(Cells::of(port), &lift_column(column, 1)?, cells)?,
        None => lift_column(column, cells)?,
    };
    let Some(mut converter) = port.and_then(lifting) else { return Ok(column) };
    let mut lifted = Column::with_capacity(cells, column.data().len());
    for cell in column.iter() {
        let pushed = lifted.try_push(|out| if cell.is_empty() { Ok(()) } else { converter.convert(cell, out) });
        pushed.map_err(|cause| format_err!("its state does not fit its type: {cause}"))?;
    }
    Ok(lifted)
}

/// Does for a `columnar` function what the others do for themselves: it leaves out a report that changes nothing,
/// and deletes a state that is back at its initial value.
pub(super) fn thin_reports(initial: &[u8], before: &Column, slots: &[u32], reports: &mut Column, rows: &mut Vec<u32>) {
    let mut latest: Vec<_> = before.iter().collect();
    let (mut kept, mut cells) = (Column::default(), reports.iter());
    rows.retain(|&row| {
        let state = cells.next().filter(|&state| state != initial).unwrap_or_default();
        let is_changed = std::mem::replace(&mut latest[slots[row as usize] as usize], state) != state;
        is_changed.then(|| kept.push(state)).is_some()
    });
    drop(cells);
    *reports = kept;
}

pub(super) fn check_rows(rows: impl Iterator<Item = u32>, inputs: usize) -> wasmtime::Result<()> {
    let mut last = 0;
    for row in rows {
        ensure!(last <= row && (row as usize) < inputs, "it returned row numbers that are out of order or range");
        last = row;
    }
    Ok(())
}

pub(super) fn lift_failures(failures: Vec<wit::Failure>, inputs: usize) -> wasmtime::Result<Vec<Failure>> {
    check_rows(failures.iter().map(|failure| failure.row), inputs)?;
    let lift =
        |failure: wit::Failure| Failure { row: failure.row as usize, cause: shorten(&failure.message).to_owned() };
    let mut failures: Vec<_> = failures.into_iter().map(lift).collect();
    failures.dedup_by_key(|failure| failure.row);
    Ok(failures)
}

pub(super) fn lift_outputs(function: &Function, outputs: wit::Outputs, inputs: usize) -> wasmtime::Result<Outputs> {
    let wit::Outputs { records, rows, failures } = outputs;
    check_rows(rows.iter().copied(), inputs)?;
    let (count, values, failures) = (rows.len(), Column::default(), lift_failures(failures, inputs)?);
    let lift_extra = |name: &str, cells| match function.columnar {
        true => columnar::with_extra(name, |form| columnar::lift_all(form, &lift_column(cells, 1)?, count))
            .unwrap_or_else(|| Err(format_err!("it returned the unknown column `{name}`"))),
        false => lift_column(cells, count),
    };
    let mut lifted =
        Outputs { values, rows, failures, ports: None, keys: None, times: None, headers: None, tombstones: None };
    for wit::NamedColumnResult { name, cells } in records.extra.into_iter().flatten() {
        let (column, is_valid): (_, fn(&[u8]) -> bool) = match name.as_str() {
            "key" => (&mut lifted.keys, |cell| cell[0] == 1),
            "time" => (&mut lifted.times, |cell| cell.len() == 8),
            "headers" => (&mut lifted.headers, |cell| postcard::from_bytes::<Vec<(&str, &[u8])>>(cell).is_ok()),
            "tombstone" => (&mut lifted.tombstones, |cell| cell == [1]),
            "port" => {
                let cells = lift_extra(&name, cells)?;
                lifted.ports = Some(cells.iter().map(|cell| cell.first().copied().unwrap_or(0)).collect());
                continue;
            }
            _ => continue,
        };
        ensure!(
            function.writes(&name),
            "it returned the column `{name}`, which its manifest does not list in `writes`"
        );
        let cells = lift_extra(&name, cells)?;
        ensure!(cells.iter().all(|cell| cell.is_empty() || is_valid(cell)), "it returned a malformed `{name}` column");
        *column = Some(cells);
    }
    let last_port = lifted.ports.iter().flatten().max().map_or(0, |&port| port as usize);
    ensure!(lifted.rows.is_empty() || last_port < function.outputs.len(), "it emitted on a port that it does not have");
    lifted.values = if function.columnar {
        let tables: Vec<_> = function.outputs.iter().map(|output| Cells::of(&output.port)).collect();
        let ports = (0..count).map(|index| lifted.get_value_port(index));
        columnar::lift(&tables, &lift_column(records.values, tables.len())?, ports)?
    } else {
        lift_column(records.values, count)?
    };
    let needs_lifting = |port: &Port| {
        matches!(port.encoding, Encoding::Text | Encoding::Json) || port.get_range_limited_schema().is_some()
    };
    if function.outputs.iter().any(|output| needs_lifting(&output.port)) {
        lift_values(function, &mut lifted);
    }
    Ok(lifted)
}

/// A value that does not fit its port fails its row.
fn lift_values(function: &Function, outputs: &mut Outputs) {
    let mut converters: Vec<_> = function.outputs.iter().map(|output| lifting(&output.port)).collect();
    let mut values = Column::with_capacity(outputs.values.len(), outputs.values.data().len());
    for (index, cell) in outputs.values.iter().enumerate() {
        let Some(converter) = outputs.get_value_port(index).and_then(|port| converters[port].as_mut()) else {
            values.push(cell);
            continue;
        };
        if let Err(cause) = values.try_push(|out| converter.convert(cell, out)) {
            values.push(&[]);
            let cause = format!("the plugin's output does not fit its port: {cause}");
            outputs.failures.push(Failure { row: outputs.rows[index] as usize, cause });
        }
    }
    outputs.values = values;
    outputs.sort_failures();
}
