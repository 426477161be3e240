// Runs a feedback loop row by row, between a process function and a trigger and a convert function of the same plugin.
//
// Unchained, each value is encoded and decoded between two functions. Here a check and a copy have the same effect.
// The loop is generated for its functions and their types.

import { type Changes, type Events, FIRST_CONTROL, type Opened, REPORT } from "./calls.ts";
import type { Records } from "./context.ts";
import { evaluateSource, Fragments, findDestructuredFields, type ReusedObject } from "./fragments.ts";
import { packTables, Table, type TableContent } from "./table.ts";
import { hasJson, readTable, type Type } from "./type.ts";

export interface FeedbackLoop {
  process: Opened;
  trigger: Opened | undefined;
  convert: Opened | undefined;
  handler: number;
}

export interface ChainedChanges {
  changes: Changes;
  controlCount: number;
}

/** `input` is a table of records, or else each row's value. */
type RunRows = (
  input: Table | ArrayLike<unknown>,
  events: Events,
  states: ArrayLike<unknown>,
  maxControls: number,
) => { outputs: TableContent; rows: number[]; reports: TableContent; reportedRows: number[]; controlCount: number };

/** The state is checked after every row, which costs too much above this mean size. */
const MAX_STATE_BYTES = 1024;

/** Reading a column that is not in the function's `reads` must fail, as it does unchained. */
function selectColumns({ declared }: Opened, { extra }: Records): Records["extra"] {
  return extra?.filter(({ name }) => declared.reads?.includes(name));
}

export class Chain {
  private readonly isSupported: boolean;
  private readonly hasJsonInput: boolean;
  /** By whether the input is a table. */
  private readonly generated = new Map<boolean, RunRows>();

  constructor(private readonly loop: FeedbackLoop) {
    const { input, output, state } = loop.process.declared;
    const control = loop.convert ? loop.convert.declared.output : output;
    // The literal of a JSON number depends on the input of the current call, so JSON has no exact `clone`.
    this.isSupported = [output, control, state].every((type) => type && !hasJson(type));
    this.hasJsonInput = hasJson(input);
  }

  /** Returns `undefined` at the first failure, or if the result might differ from that of separate calls. */
  run(events: Events, maxControls: number): ChainedChanges | undefined {
    if (!this.isSupported) return undefined;
    const { process, trigger, convert } = this.loop;
    const { context } = process;
    const { records, kinds } = events;
    const states = readTable(process.declared.state, events.states.data);
    if (events.states.data.length > MAX_STATE_BYTES * states.length) return undefined;
    for (const opened of [process, trigger, convert]) opened?.context.readExtra(selectColumns(opened, records));
    const { data, ends } = records.values;
    const isTable = ends[0] === data.length && !this.hasJsonInput;
    const runRows = this.generated.get(isTable) ?? generateLoop(this.loop, isTable);
    this.generated.set(isTable, runRows);
    try {
      const input = isTable ? new Table(data, 0) : context.begin({ values: records.values }, process.types, kinds);
      const { outputs, rows, reports, reportedRows, controlCount } = runRows(input, events, states, maxControls);
      const changes = process.takeChanges(reportedRows);
      changes.outputs.records.values = packTables([outputs]);
      changes.outputs.rows = new Uint32Array(rows);
      changes.states = packTables([reports]);
      return { changes, controlCount };
    } catch {
      // The host runs the rows again unchained, which reports the exception.
      context.takeOutputs();
      return undefined;
    } finally {
      context.emitOverride = undefined;
      if (convert) {
        convert.context.emitOverride = undefined;
        convert.context.takeOutputs();
      }
    }
  }
}

function findReusedObject(variable: string, handler: unknown, parameterIndex: number): ReusedObject | undefined {
  const fields = findDestructuredFields(handler, parameterIndex);
  return fields && { variable, fields };
}

/** Statements that queue the controls for the loaded output. */
function formatFeedback({ trigger, convert }: FeedbackLoop, output: Fragments): string {
  const formatCall = (name: string, { declared }: Opened, method: "test" | "run"): string => {
    const argument = output.formatClone(findReusedObject(`${name}Argument`, declared[method], 0));
    const setRow = declared.reads?.length ? `${name}Context.row = row, ` : "";
    return `(${setRow}${name}.${method}(${argument}, ${name}Context))`;
  };
  const addControls = convert
    ? `var converted = ${formatCall("convert", convert, "run")}; if (converted !== undefined) addControl(converted);`
    : `controls[queuedCount++] = ${output.formatClone()};`;
  return trigger ? `if (${formatCall("trigger", trigger, "test")}) { ${addControls} }` : addControls;
}

const rowIndices: number[] = [];

/** Returns the integers from 0 up to `count`, which are the outputs' rows if each row has one output. */
function createRowIndices(count: number): number[] {
  for (let row = rowIndices.length; row < count; row++) rowIndices[row] = row;
  return rowIndices.slice(0, count);
}

function generateLoop(loop: FeedbackLoop, isTable: boolean): RunRows {
  const { process, trigger, convert, handler } = loop;
  const { context, declared, handlers } = process;
  const input = new Fragments("record", declared.input);
  const output = new Fragments("output", declared.output as Type<unknown>, isTable ? input : undefined);
  const control = new Fragments("control", (convert ?? process).declared.output as Type<unknown>);
  const state = new Fragments("state", declared.state);
  const feedback = formatFeedback(loop, output);
  const handleRow = isTable
    ? `handleRecord(state, ${input.formatInput(findReusedObject("recordArgument", handlers[0], 1), output)}, context)`
    : `(0, handlers[kinds[row] & ~${REPORT}])(state, input[row], context)`;
  const put = `rows[${output.count}] = row; ${output.formatPut()}`;
  const checkAndPut = `${output.formatCheckParts()} ${put}`;
  const formatOutputs = (putReturned: string): string => `
    if (hasEmitted) {
      for (var index = 0; index < emitted.length; index++) {
        var value = emitted[index];
        ${output.formatLoadParts("value")}
        ${put}
        ${feedback}
      }
      emitted.length = 0;
      hasEmitted = false;
    }
    if (returned !== undefined) {
      ${output.formatCheckObject("returned")}
      ${output.formatLoadParts("returned")}
      ${putReturned}
      ${feedback}
    }
    ${state.formatLoadParts("state")}
    ${state.formatCheckParts()}`;
  // The variables are declared with `var`, which needs no check for initialization. Those that a closure captures are
  // slower, so no closure refers to the columns.
  const source = `return (input, { kinds, slots }, states, maxControls) => {
    var { context, handlers, handleRecord, handleControl } = functions;
    var { trigger, triggerContext, convert, convertContext } = functions;
    var recordArgument = {}, triggerArgument = {}, convertArgument = {};
    var emitted = [], hasEmitted = false, controls = [], queuedCount = 0, controlCount = 0, reportedRows = [];
    var rowCount = kinds.length, rows = createRowIndices(rowCount);
    ${isTable ? `var table = input; ${input.formatRead("table.count", output)}` : ""}
    ${output.formatWriter()}
    ${state.formatWriter()}
    var addControl = (value) => {
      ${control.formatLoad("value")}
      controls[queuedCount++] = ${control.formatClone()};
    };
    if (convert) convertContext.emitOverride = addControl;
    // The trigger runs after the handler has returned, so that the handler cannot catch its exception.
    context.emitOverride = (value) => {
      ${output.formatLoad("value")}
      emitted.push(${output.formatClone()});
      hasEmitted = true;
    };
    for (var row = 0; row < rowCount; row++) {
      context.row = row;
      var state = states[slots[row]];
      var returned = ${handleRow};
      ${formatOutputs(output.formatForwardingPut(checkAndPut))}
      if (queuedCount) {
        for (var appliedCount = 0; appliedCount < queuedCount; appliedCount++) {
          if (queuedCount >= maxControls) throw new RangeError("the row reached max-controls");
          // Unchained, a control is in a later call, so its handler sees a decoded state.
          state = states[slots[row]] = ${state.formatClone()};
          returned = handleControl(state, controls[appliedCount], context);
          ${formatOutputs(checkAndPut)}
        }
        controlCount += queuedCount;
        queuedCount = 0;
      }
      if (kinds[row] >= ${REPORT}) {
        reportedRows[${state.count}] = row;
        ${state.formatPut()}
      }
    }
    rows.length = ${output.count};
    var buffers = [];
    ${output.formatTake()}
    var outputs = { count: takenCount, buffers };
    buffers = [];
    ${state.formatTake()}
    return { outputs, rows, reports: { count: takenCount, buffers }, reportedRows, controlCount };
  }`;
  const functions = {
    context,
    handlers,
    handleRecord: handlers[0],
    handleControl: handlers[FIRST_CONTROL + handler],
    trigger: trigger?.declared,
    triggerContext: trigger?.context,
    convert: convert?.declared,
    convertContext: convert?.context,
  };
  const typeScope = { ...input.scope, ...output.scope, ...control.scope, ...state.scope };
  return evaluateSource(source, { functions, createRowIndices, ...typeScope });
}
