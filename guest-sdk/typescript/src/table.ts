// The tables that wit/README.md defines: a count, then buffers, each after its length and padded to whole words.

export type ArrayKind<T> = {
  readonly BYTES_PER_ELEMENT: number;
  new (buffer: ArrayBufferLike, offset: number, length: number): ArrayLike<T>;
  new (values: T[]): ArrayBufferView;
};

/** Hands out a table's buffers in order. */
export class Table {
  readonly count: number;
  private readonly words: Uint32Array;
  private readonly buffer: ArrayBufferLike;
  private readonly end: number;
  private at: number;

  constructor(data: Uint8Array, start: number) {
    const aligned = data.byteOffset % 8 === 0 ? data : data.slice();
    this.buffer = aligned.buffer;
    this.words = new Uint32Array(this.buffer, 0, this.buffer.byteLength >>> 2);
    this.at = aligned.byteOffset + start + 8;
    this.end = aligned.byteOffset + data.length;
    this.count = this.words[(this.at >>> 2) - 2] as number;
  }

  next<T>(kind: ArrayKind<T>): ArrayLike<T> {
    const start = this.at + 8;
    const length = this.words[this.at >>> 2] as number;
    this.at = start + ((length + 7) & ~7);
    return new kind(this.buffer, start, length / kind.BYTES_PER_ELEMENT);
  }

  /** Only for the last table of a column. */
  hasNextBuffer(): boolean {
    return this.at < this.end;
  }

  nextBytes(): Uint8Array {
    return this.next(Uint8Array) as Uint8Array;
  }

  /** Returns the next buffer without advancing. */
  peekBytes(): Uint8Array {
    return new Uint8Array(this.buffer, this.at + 8, this.words[this.at >>> 2]);
  }
}

export interface Column {
  data: Uint8Array;
  ends: Uint32Array;
}

/** Gathers values until `take` moves them to buffers. */
export interface Writer<T> {
  /** Copies a value. If it does not fit, this throws and keeps nothing of it. */
  put(value: T): void;
  /** Returns how many values there were. */
  take(buffers: ArrayBufferView[]): number;
}

export interface TableContent {
  count: number;
  buffers: ArrayBufferView[];
}

/** Empties the writers into a column with one table for each. */
export function pack(writers: readonly Writer<never>[]): Column {
  const tables: TableContent[] = [];
  for (let index = 0; index < writers.length; index++) {
    const buffers: ArrayBufferView[] = [];
    tables[index] = { count: (writers[index] as Writer<never>).take(buffers), buffers };
  }
  return packTables(tables);
}

export function packTables(tables: TableContent[]): Column {
  const ends = new Uint32Array(tables.length);
  let size = 0;
  for (let index = 0; index < tables.length; index++) {
    const { count, buffers } = tables[index] as TableContent;
    if (count > 0) {
      size += 8;
      for (let i = 0; i < buffers.length; i++) size += 8 + (((buffers[i] as ArrayBufferView).byteLength + 7) & ~7);
    }
    ends[index] = size;
  }
  const data = new Uint8Array(size);
  const words = new Uint32Array(data.buffer);
  let at = 0;
  for (let index = 0; index < tables.length; index++) {
    const { count, buffers } = tables[index] as TableContent;
    if (count === 0) continue;
    words[at >>> 2] = count;
    at += 8;
    for (let i = 0; i < buffers.length; i++) {
      const { buffer, byteOffset, byteLength } = buffers[i] as ArrayBufferView;
      words[at >>> 2] = byteLength;
      data.set(new Uint8Array(buffer, byteOffset, byteLength), at + 8);
      at += 8 + ((byteLength + 7) & ~7);
    }
  }
  return { data, ends };
}
