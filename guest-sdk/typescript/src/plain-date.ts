import { Timestamp } from "./timestamp.ts";

const MILLIS_PER_DAY = 86_400_000;

/** A calendar day, with no time zone. */
export class PlainDate {
  constructor(readonly unixDays: number) {}

  /** Takes text such as `"2024-05-31"`. */
  static from(text: string): PlainDate {
    const date = new PlainDate(Date.parse(`${text}T00:00:00Z`) / MILLIS_PER_DAY);
    // `Date.parse` accepts February 30.
    if (!Number.isInteger(date.unixDays) || date.toString() !== text) {
      throw new RangeError(`expected a date such as 2024-05-31, found ${text}`);
    }
    return date;
  }

  /** The date of `time` in UTC. */
  static fromTimestamp(time: Timestamp): PlainDate {
    return new PlainDate(Math.floor(time.unixMillis / MILLIS_PER_DAY));
  }

  get year(): number {
    return this.toDate().getUTCFullYear();
  }

  /** From 1 to 12. */
  get month(): number {
    return this.toDate().getUTCMonth() + 1;
  }

  get day(): number {
    return this.toDate().getUTCDate();
  }

  plusDays(dayCount: number): PlainDate {
    return new PlainDate(this.unixDays + dayCount);
  }

  /** Its midnight in UTC. */
  toTimestamp(): Timestamp {
    return Timestamp.fromMillis(this.unixDays * MILLIS_PER_DAY);
  }

  /** Its midnight in UTC. */
  toDate(): Date {
    return new Date(this.unixDays * MILLIS_PER_DAY);
  }

  toString(): string {
    return this.toDate().toISOString().split("T")[0] as string;
  }

  toJSON(): string {
    return this.toString();
  }
}
