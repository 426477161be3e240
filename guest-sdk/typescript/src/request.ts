import type { Decimal } from "./decimal.ts";
import type { PlainDate } from "./plain-date.ts";
import { encode } from "./type.ts";

type Argument = string | number | bigint | boolean | Uint8Array | Decimal | PlainDate;

export interface HttpOptions {
  /** Each is escaped, and added to the path. */
  segments?: (string | number | bigint)[];
  /** Escaped too. */
  query?: Record<string, string | number | bigint | boolean>;
  headers?: Record<string, string>;
  body?: string | Uint8Array;
}

const bytesOf = (value: Argument): Uint8Array => (value instanceof Uint8Array ? value.slice() : encode(String(value)));

/** What a lookup asks. The address and the credentials are in the job. */
export class Request {
  private constructor(
    readonly method: string,
    readonly parameters: (Uint8Array | undefined)[],
    readonly path = "",
    readonly headers: [string, string][] = [],
    readonly body = bytesOf(""),
  ) {}

  static http(method: string, path: string, { segments = [], query = {}, ...rest }: HttpOptions = {}): Request {
    let target = path;
    for (const segment of segments) target = `${target.replace(/\/$/, "")}/${encodeURIComponent(String(segment))}`;
    for (const pair of Object.entries(query)) {
      target += (target.includes("?") ? "&" : "?") + pair.map((part) => encodeURIComponent(String(part))).join("=");
    }
    const headers = Object.entries(rest.headers ?? {}).map(([name, value]): [string, string] => [name, String(value)]);
    return new Request(method, [], target, headers, bytesOf(rest.body ?? ""));
  }

  static get(path: string, options?: Omit<HttpOptions, "body">): Request {
    return Request.http("GET", path, options);
  }

  static redis(command: string, ...parameters: Argument[]): Request {
    return new Request(command, parameters.map(bytesOf));
  }

  /** The parameters of the job's statement. */
  static sql(...parameters: (Argument | null)[]): Request {
    const values = parameters.map((value) => (value === null ? undefined : bytesOf(value)));
    return new Request("", values);
  }
}
