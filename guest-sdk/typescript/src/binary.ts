// Single values as bytes: postcard for the values of entries, and an order-preserving encoding for their keys.
// wit/README.md defines both.

import { Decimal } from "./decimal.ts";
import { parseJson, resolveLiterals } from "./json.ts";
import { PlainDate } from "./plain-date.ts";
import { Timestamp } from "./timestamp.ts";
import { decode, encode, hasJson, mapItems, stringify, type Type } from "./type.ts";

export interface Codec<T> {
  /** Throws if `value` does not match the type. The next call may overwrite the result. */
  encode(value: T): Uint8Array;
  decode(data: Uint8Array): T;
}

/** Appends a value to `output`, or reads one from `input`. */
// biome-ignore lint/suspicious/noExplicitAny: the schema determines the type, and `Type.check` has verified it.
type Format<T = any> = [write: (value: T) => void, read: () => T];

type Schema =
  string | { option: Schema } | { list: Schema } | { map: Schema } | DecimalSchema | EnumSchema | StructSchema;
type DecimalSchema = { decimal: { scale: number } };
type EnumSchema = { enum: { variants: { name: string }[] } };
type StructSchema = { struct: { fields: { name: string; type: Schema }[] } };

/** An encoding of up to this size needs no allocation. */
const BUFFER_BYTES = 256;

// The state of the current `encode` or `decode`.
let output = new Uint8Array();
let outputLength = 0;
let input: Uint8Array = output;
let inputOffset = 0;
const word = new Uint8Array(8);
const wordView = new DataView(word.buffer);

function reserveOutput(length: number): void {
  if (outputLength + length <= output.length) return;
  const grown = new Uint8Array(2 * (outputLength + length));
  grown.set(output);
  output = grown;
}

function writeByte(byte: number): void {
  if (outputLength === output.length) reserveOutput(1);
  output[outputLength++] = byte;
}

function writeBytes(data: Uint8Array): void {
  reserveOutput(data.length);
  output.set(data, outputLength);
  outputLength += data.length;
}

const readByte = (): number => input[inputOffset++] as number;

function readBytes(length: number): Uint8Array {
  inputOffset += length;
  return input.slice(inputOffset - length, inputOffset);
}

function readWord(): DataView {
  for (let index = 0; index < 8; index++) word[index] = input[inputOffset++] as number;
  return wordView;
}

function mapFormat<T, Inner>(
  [write, read]: Format<Inner>,
  to: (value: T) => Inner,
  from: (inner: Inner) => T,
): Format<T> {
  return [(value) => write(to(value)), () => from(read())];
}

const toTimestamp = (format: Format<bigint>): Format<Timestamp> =>
  mapFormat(
    format,
    ({ unixMicros }: Timestamp) => unixMicros,
    (micros) => new Timestamp(micros),
  );

const toPlainDate = (format: Format<bigint>): Format<PlainDate> =>
  mapFormat(
    format,
    ({ unixDays }: PlainDate) => BigInt(unixDays),
    (unixDays) => new PlainDate(Number(unixDays)),
  );

const SAFE_LIMIT = 2 ** 53;
const BYTE: Format<number> = [writeByte, readByte];
const BOOL = mapFormat<boolean, number>(BYTE, Number, Boolean);
const REMAINING_BYTES: Format<Uint8Array> = [writeBytes, () => readBytes(input.length - inputOffset)];

/** LEB128, which is exact below `SAFE_LIMIT`. */
const VARINT: Format<number> = [
  (value) => {
    for (; value >= 128; value = (value - (value & 127)) / 128) writeByte((value & 127) | 128);
    writeByte(value);
  },
  () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = readByte();
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
  },
];
const [writeVarint, readVarint] = VARINT;

const LONG_U64: Format<bigint> = [
  (value) => {
    for (; value >= 0x1000_0000n; value >>= 7n) writeByte(Number(value & 127n) | 128);
    writeVarint(Number(value));
  },
  () => {
    let value = 0n;
    for (let shift = 0n; ; shift += 7n) {
      const byte = readByte();
      value |= BigInt(byte & 127) << shift;
      if (byte < 128) return value;
    }
  },
];
const LONG_I128 = mapFormat(
  LONG_U64,
  (value: bigint) => (value << 1n) ^ (value >> 127n),
  (value) => (value >> 1n) ^ -(value & 1n),
);

/** Arithmetic on a `bigint` is slow, so a value that has a safe `number` is converted to that. */
function createIntegerFormat([writeLong, readLong]: Format<bigint>, isSigned: boolean): Format<bigint> {
  return [
    (value) => {
      const number = Number(value);
      const unsigned = isSigned ? (number < 0 ? -2 * number - 1 : 2 * number) : number;
      if (unsigned < SAFE_LIMIT) writeVarint(unsigned);
      else writeLong(value);
    },
    () => {
      const start = inputOffset;
      const unsigned = readVarint();
      if (unsigned < SAFE_LIMIT)
        return BigInt(isSigned ? (unsigned & 1 ? (-1 - unsigned) / 2 : unsigned / 2) : unsigned);
      inputOffset = start;
      return readLong();
    },
  ];
}
const SIGNED_INTEGER = createIntegerFormat(LONG_I128, true);

const BYTES: Format<Uint8Array> = [
  (data) => {
    writeVarint(data.length);
    writeBytes(data);
  },
  () => readBytes(readVarint()),
];
const STRING = mapFormat(BYTES, encode, decode);

const POSTCARD_SCALARS: Record<string, Format> = {
  bool: BOOL,
  u8: BYTE,
  u32: VARINT,
  i32: mapFormat(
    VARINT,
    (value: number) => ((value << 1) ^ (value >> 31)) >>> 0,
    (value) => (value >>> 1) ^ -(value & 1),
  ),
  u64: createIntegerFormat(LONG_U64, false),
  i64: SIGNED_INTEGER,
  f64: [
    (value: number) => {
      wordView.setFloat64(0, value, true);
      writeBytes(word);
    },
    () => readWord().getFloat64(0, true),
  ],
  timestamp: toTimestamp(SIGNED_INTEGER),
  date: toPlainDate(SIGNED_INTEGER),
  bytes: BYTES,
  string: STRING,
  json: mapFormat(STRING, stringify, parseJson),
};

function createStructFormat({ struct }: StructSchema, createFormat: (schema: Schema) => Format): Format {
  const fields = struct.fields.map(({ name, type }) => ({ name, format: createFormat(type) }));
  return [
    (value) => void mapItems(fields, ({ name, format }) => format[0](value[name])),
    () => {
      const value: Record<string, unknown> = {};
      mapItems(fields, ({ name, format }) => {
        value[name] = format[1]();
      });
      return value;
    },
  ];
}

function createListFormat([write, read]: Format): Format<unknown[]> {
  return [
    (items) => {
      writeVarint(items.length);
      mapItems(items, write);
    },
    () => mapItems({ length: readVarint() }, read),
  ];
}

function createPostcardFormat(schema: Schema): Format {
  if (typeof schema === "string") return POSTCARD_SCALARS[schema] as Format;
  if ("struct" in schema) return createStructFormat(schema, createPostcardFormat);
  if ("list" in schema) return createListFormat(createPostcardFormat(schema.list));
  if ("decimal" in schema) {
    const { scale } = schema.decimal;
    return mapFormat(
      SIGNED_INTEGER,
      (value: Decimal) => value.round(scale).unscaled,
      (unscaled) => new Decimal(unscaled, scale),
    );
  }
  if ("enum" in schema) {
    const names = schema.enum.variants.map(({ name }) => name);
    return mapFormat(
      VARINT,
      (name: string) => names.indexOf(name),
      (index) => names[index] as string,
    );
  }
  const [write, read] = createPostcardFormat("map" in schema ? schema.map : schema.option);
  if ("map" in schema) {
    const writeEntry = ([key, value]: [string, unknown]): void => {
      STRING[0](key);
      write(value);
    };
    const entries = createListFormat([writeEntry, () => [STRING[1](), read()]]) as Format<[string, unknown][]>;
    return mapFormat(
      entries,
      (map: Map<string, unknown>) => Array.from(map),
      (items) => new Map(items),
    );
  }
  const writeOption = (value: unknown): void => {
    const isPresent = value !== null && value !== undefined;
    writeByte(Number(isPresent));
    if (isPresent) write(value);
  };
  return [writeOption, () => (readByte() ? read() : null)];
}

/** `signBit` is 128 for a signed integer, whose negative values must come first. */
const createKeyIntegerFormat = (signBit: number): Format<bigint> => [
  (value) => {
    wordView.setBigInt64(0, value);
    word[0] = (word[0] as number) ^ signBit;
    writeBytes(word);
  },
  () => {
    readWord();
    word[0] = (word[0] as number) ^ signBit;
    return signBit ? wordView.getBigInt64(0) : wordView.getBigUint64(0);
  },
];
const [KEY_U64, KEY_I64] = [createKeyIntegerFormat(0), createKeyIntegerFormat(128)];

const TERMINATED_BYTES: Format<Uint8Array> = [
  (data) => {
    for (let index = 0; index < data.length; index++) {
      writeByte(data[index] as number);
      if (data[index] === 0) writeByte(1);
    }
    writeByte(0);
    writeByte(0);
  },
  () => {
    const data: number[] = [];
    for (let byte = readByte(); byte !== 0 || readByte() !== 0; byte = readByte()) data.push(byte);
    return new Uint8Array(data);
  },
];

const KEY_FIELDS: Record<string, Format> = {
  bool: BOOL,
  u8: mapFormat<number, bigint>(KEY_U64, BigInt, Number),
  u32: mapFormat<number, bigint>(KEY_U64, BigInt, Number),
  i32: mapFormat<number, bigint>(KEY_I64, BigInt, Number),
  u64: KEY_U64,
  i64: KEY_I64,
  timestamp: toTimestamp(KEY_I64),
  date: toPlainDate(KEY_I64),
  bytes: TERMINATED_BYTES,
  string: mapFormat(TERMINATED_BYTES, encode, decode),
};

function getKeyFieldFormat(schema: Schema): Format {
  const format = typeof schema === "string" && KEY_FIELDS[schema];
  if (!format)
    throw new TypeError("a key must be a bool, an integer, a string, bytes, a timestamp, a date or a struct of them");
  return format;
}

/** A whole string or byte string has neither a length nor a terminator. */
function createCodec<T>({ schema, check }: Type<T>, createFormat: (schema: Schema) => Format): Codec<T> {
  if (schema === "string") {
    const encodeText = (text: T): Uint8Array => {
      check(text);
      return encode(text as string);
    };
    return { encode: encodeText, decode: decode as never };
  }
  const [write, read] = schema === "bytes" ? (REMAINING_BYTES as Format) : createFormat(schema as Schema);
  const buffer = new Uint8Array(BUFFER_BYTES);
  const viewsByLength: Uint8Array[] = [];
  return {
    encode(value) {
      check(value);
      output = buffer;
      outputLength = 0;
      write(value);
      if (output !== buffer) return output.subarray(0, outputLength);
      viewsByLength[outputLength] ??= buffer.subarray(0, outputLength);
      return viewsByLength[outputLength] as Uint8Array;
    },
    decode(data) {
      input = data;
      inputOffset = 0;
      return read();
    },
  };
}

export function createKeyCodec<T>(type: Type<T>): Codec<T> {
  return createCodec(type, (schema) =>
    type.struct ? createStructFormat(schema as StructSchema, getKeyFieldFormat) : getKeyFieldFormat(schema),
  );
}

export function createValueCodec<T>(type: Type<T>): Codec<T> {
  const codec = createCodec(type, (schema) =>
    schema === "json"
      ? mapFormat(
          REMAINING_BYTES,
          (value) => encode(stringify(value)),
          (data) => parseJson(decode(data)),
        )
      : createPostcardFormat(schema),
  );
  if (!hasJson(type)) return codec;
  return { ...codec, decode: (data) => resolveLiterals([codec.decode(data)])[0] as T };
}
