/** A moment, to the microsecond. A `Date` would lose the last three digits. */
export class Timestamp {
  constructor(readonly unixMicros: bigint) {}

  static fromMillis(unixMillis: number): Timestamp {
    return new Timestamp(0n).plusMillis(unixMillis);
  }

  static fromDate(date: Date): Timestamp {
    return Timestamp.fromMillis(date.getTime());
  }

  /** Rounded down. */
  get unixMillis(): number {
    return Number((this.unixMicros - BigInt(this.spareMicros)) / 1000n);
  }

  plusMillis(millis: number): Timestamp {
    const whole = Math.trunc(millis);
    return new Timestamp(this.unixMicros + BigInt(whole) * 1000n + BigInt(Math.round((millis - whole) * 1000)));
  }

  toDate(): Date {
    return new Date(this.unixMillis);
  }

  /** RFC 3339. */
  toJSON(): string {
    return this.toDate()
      .toISOString()
      .replace("Z", `${String(this.spareMicros).padStart(3, "0")}Z`);
  }

  private get spareMicros(): number {
    return Number(((this.unixMicros % 1000n) + 1000n) % 1000n);
  }
}
