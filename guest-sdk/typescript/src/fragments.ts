// Source code that reads, checks, copies and writes the values of a type.
//
// The engine has no JIT compiler, so a call or an allocation costs about as much as a small handler does. Structs and
// chained loops therefore generate their per-row code from these fragments.

import { type Type, throwTypeMismatch } from "./type.ts";

/** A field of a struct, or the whole value of any other type. */
interface Part {
  /** Absent for a whole value. */
  field: string | undefined;
  schema: unknown;
  inline: Type<unknown>["inline"];
  /** The names of variables in the generated code. */
  type: string;
  value: string;
  input: string;
  inputBuffer: string;
  output: string;
}

/** These are read as arrays, cost more to check and write than to compare, and have one encoding for equal values. */
const FORWARDABLE_SCHEMAS: unknown[] = ["string", "i64", "u64"];

/** Evaluates the body of a function that has the properties of `scope` as its parameters. */
export function evaluateSource<Result>(source: string, scope: object): Result {
  return new Function(...Object.keys(scope), `"use strict"; ${source}`)(...Object.values(scope));
}

function checkField(type: Type<unknown>, value: unknown, path: string): void {
  try {
    type.check(value);
  } catch (error) {
    throw new TypeError(`${path}: ${error instanceof Error ? error.message : error}`);
  }
}

export class Fragments {
  /** The variables that the fragments refer to. */
  readonly scope: Record<string, unknown> = { checkField, throwTypeMismatch };
  /** The variable that counts the written values. */
  readonly count: string;
  private readonly struct: Type<unknown>["struct"];
  private readonly parts: Part[];
  /** The variable that is true while the forwarded parts of all written values equal those of their records. */
  private readonly isForwarded: string;
  /** For each part that an output is likely to copy from its record, the record's part. */
  private readonly sources = new Map<Part, Part>();

  /** All variable names start with `prefix`. `record` is the input from which the values may forward fields. */
  constructor(prefix: string, type: Type<unknown> | Required<Pick<Type<unknown>, "struct">>, record?: Fragments) {
    this.count = `${prefix}Count`;
    this.isForwarded = `${prefix}IsForwarded`;
    this.struct = type.struct;
    const types = type.struct ? Object.entries(type.struct.fields) : [[undefined, type as Type<unknown>] as const];
    this.parts = types.map(([field, partType], index) => {
      const name = (suffix: string): string => prefix + suffix + index;
      this.scope[name("Type")] = partType;
      const { schema, inline } = partType;
      const columns = { input: name("Input"), inputBuffer: name("InputBuffer"), output: name("Output") };
      const part = { field, schema, inline, type: name("Type"), value: name("Value"), ...columns };
      const source = record?.parts.find((other) => other.field === field && other.schema === schema);
      if (source && FORWARDABLE_SCHEMAS.includes(schema)) this.sources.set(part, source);
      return part;
    });
  }

  /** Statements that read the input columns from the variable `table`, and keep the buffers that `output` forwards. */
  formatRead(count: string, output?: Fragments): string {
    return this.join((part) => {
      const peek = output?.forwards(part) ? `var ${part.inputBuffer} = table.peekBytes();` : "";
      return `${peek} var ${part.input} = ${part.type}.read(table, ${count});`;
    });
  }

  /** An expression for the input value at index `row`. It also loads the parts that `output` forwards. */
  formatInput(reused?: ReusedObject, output?: Fragments): string {
    const loads = this.join((part) => (output?.forwards(part) ? `${part.value} = ${part.input}[row],` : ""));
    return `(${loads} ${this.formatObject((part) => (output?.forwards(part) ? part.value : `${part.input}[row]`), reused)})`;
  }

  /** Statements that load the parts of the variable `value`, and throw if one does not match its type. */
  formatLoad(value: string): string {
    return `${this.formatCheckObject(value)} ${this.formatLoadParts(value)} ${this.formatCheckParts()}`;
  }

  /** A statement that throws if the variable `value` is for a struct, and is not an object. */
  formatCheckObject(value: string): string {
    const mismatch = `throwTypeMismatch(${value}, ${JSON.stringify(this.struct?.name)});`;
    return this.struct ? `if (typeof ${value} !== "object" || ${value} === null) ${mismatch}` : "";
  }

  /** Statements that load the parts of the variable `value`, with no check. */
  formatLoadParts(value: string): string {
    return this.join((part) => `var ${part.value} = ${value}${this.struct ? `[${JSON.stringify(part.field)}]` : ""};`);
  }

  /** Statements that throw if one of the loaded `parts` does not match its type. */
  formatCheckParts(parts = this.parts): string {
    const { struct } = this;
    return this.join(({ field, inline, type, value }) => {
      const path = JSON.stringify(`${struct?.name}.${field}`);
      const check = struct ? `checkField(${type}, ${value}, ${path});` : `${type}.check(${value});`;
      return inline ? `if (!(${inline.test(value)})) ${check}` : check;
    }, parts);
  }

  /** An expression for a decoded copy of the loaded value. */
  formatClone(reused?: ReusedObject): string {
    return this.formatObject(({ inline, type, value }) => inline?.clone(value) ?? `${type}.clone(${value})`, reused);
  }

  /** Statements that declare the output columns. A forwarded part's column starts as a copy of the record's. */
  formatWriter(): string {
    const columns = this.join((part) => {
      const source = this.sources.get(part);
      if (source) return `var ${source.value}, ${part.output} = ${source.input}.slice();`;
      return `var ${part.output} = ${part.inline ? "[]" : `${part.type}.writer()`};`;
    });
    return `var ${this.count} = 0, ${this.isForwarded} = true; ${columns}`;
  }

  /** Statements that append the loaded value to the output columns. */
  formatPut(): string {
    return `${this.sources.size > 0 ? `${this.isForwarded} = false;` : ""} ${this.formatPutParts(this.parts)}`;
  }

  /**
   * Statements that check and append the loaded output of the record at index `row`. If the output has that index too,
   * and its forwarded parts equal the record's, then their columns already have them. If not, `fallback` runs.
   */
  formatForwardingPut(fallback: string): string {
    const comparisons = Array.from(this.sources, ([part, source]) => ` && ${part.value} === ${source.value}`).join("");
    const otherParts = this.parts.filter((part) => !this.sources.has(part));
    const put = `${this.formatCheckParts(otherParts)} ${this.formatPutParts(otherParts)}`;
    return `if (${this.count} === row${comparisons}) { ${put} } else { ${fallback} }`;
  }

  /** Statements that empty the output columns into the variable `buffers`, and set the variable `takenCount`. */
  formatTake(): string {
    const { count, isForwarded } = this;
    const takes = this.join((part) => {
      const { inline, type, output } = part;
      if (!inline) return `${output}.take(buffers);`;
      const source = this.sources.get(part);
      const reuse = source ? `${isForwarded} && ${count} === ${source.input}.length ? ${source.inputBuffer} :` : "";
      return `${output}.length = ${count}; buffers.push(${reuse} ${type}.inline.buffer(${output})); ${output}.length = 0;`;
    });
    return `${takes} var takenCount = ${count}; ${count} = 0;`;
  }

  private forwards(recordPart: Part): boolean {
    return Array.from(this.sources.values()).includes(recordPart);
  }

  private formatPutParts(parts: Part[]): string {
    const { count } = this;
    const formatPart = ({ inline, value, output }: Part): string =>
      inline ? `${output}[${count}] = ${value};` : `${output}.put(${value});`;
    return `${this.join(formatPart, parts)} ${count}++;`;
  }

  /** With `reused`, the expression assigns some fields of an existing object instead of allocating one. */
  private formatObject(formatPart: (part: Part) => string, reused?: ReusedObject): string {
    if (!this.struct) return this.join(formatPart);
    if (!reused) return `({ ${this.join((part) => `${JSON.stringify(part.field)}: ${formatPart(part)},`)} })`;
    const assignments = this.parts
      .filter(({ field }) => reused.fields.includes(field as string))
      .map((part) => `${reused.variable}[${JSON.stringify(part.field)}] = ${formatPart(part)}`);
    return `(${[...assignments, reused.variable].join(", ")})`;
  }

  private join(formatPart: (part: Part) => string, parts = this.parts): string {
    return parts.map(formatPart).join("\n");
  }
}

/** The argument of a handler that only destructures it, and so can neither keep nor modify it. */
export interface ReusedObject {
  variable: string;
  fields: string[];
}

const PATTERN_BODY = String.raw`[\w$\s,:]*`;
const PARAMETER = String.raw`\s*(?:[\w$]+|\{${PATTERN_BODY}\})\s*`;

/** The fields that `handler` destructures from a parameter, if it has no other access to that argument. */
export function findDestructuredFields(handler: unknown, parameterIndex: number): string[] | undefined {
  const source = Function.prototype.toString.call(handler);
  const signature = String.raw`^(?:function\s*)?[\w$]*\s*\((?:${PARAMETER},){${parameterIndex}}\s*\{(${PATTERN_BODY})\}\s*[,)]`;
  const pattern = new RegExp(signature).exec(source)?.[1];
  if (pattern === undefined || source.includes("arguments") || source.includes("eval(")) return undefined;
  return pattern.split(",").map((property) => (property.split(":")[0] as string).trim());
}
