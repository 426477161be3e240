// Write Eddy plugins in TypeScript. Each declaration that a plugin exports is a function, named in snake case.

export type { ListState, MapState, SetState } from "./collections.ts";
export { Decimal } from "./decimal.ts";
export type { Json } from "./json.ts";
export { createCollections } from "./memory.ts";
export { PlainDate } from "./plain-date.ts";
export { type HttpOptions, Request } from "./request.ts";
export type { Clock, Envelope, Headers, Timer, Window } from "./roles.ts";
export { aggregate, convert, lookup, process, trigger } from "./roles.ts";
export type { Range } from "./store.ts";
export * as t from "./t.ts";
export { Timestamp } from "./timestamp.ts";
export type { Infer, Type } from "./type.ts";
