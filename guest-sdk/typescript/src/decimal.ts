const computePowerOfTen = (exponent: number): bigint => 10n ** BigInt(exponent);
const getMagnitude = (value: bigint): bigint => (value < 0n ? -value : value);

/** Returns `dividend * 10^exponent / divisor`, rounded half away from zero. */
function divideScaled(dividend: bigint, divisor: bigint, exponent: number): bigint {
  if (exponent > 0) dividend *= computePowerOfTen(exponent);
  else divisor *= computePowerOfTen(-exponent);
  const magnitude = (2n * getMagnitude(dividend) + getMagnitude(divisor)) / (2n * getMagnitude(divisor));
  return dividend < 0n === divisor < 0n ? magnitude : -magnitude;
}

/** The exact number `unscaled / 10^scale`. Only `dividedBy` and `round` round, and they do so half away from zero. */
export class Decimal {
  constructor(
    readonly unscaled: bigint,
    readonly scale: number,
  ) {
    if (typeof unscaled !== "bigint" || !Number.isInteger(scale) || scale < 0) {
      throw new TypeError("a Decimal takes a bigint and a non-negative integer scale; use Decimal.from for text");
    }
  }

  /** Takes text such as `"-12.50"`, or an integer. A fractional `number` has already been rounded, so it is rejected. */
  static from(value: string | bigint | number): Decimal {
    const match = /^([+-]?\d+)(?:\.(\d+))?$/.exec(String(value));
    if (!match || (typeof value === "number" && !Number.isSafeInteger(value))) {
      throw new TypeError(`expected an integer, or text such as "12.50", found ${String(value).slice(0, 100)}`);
    }
    const [, integer, fraction = ""] = match;
    return new Decimal(BigInt(integer + fraction), fraction.length);
  }

  plus(other: Decimal): Decimal {
    const scale = Math.max(this.scale, other.scale);
    return new Decimal(this.round(scale).unscaled + other.round(scale).unscaled, scale);
  }

  minus(other: Decimal): Decimal {
    return this.plus(new Decimal(-other.unscaled, other.scale));
  }

  /** The scale of the product is the sum of the two scales. */
  times(other: Decimal): Decimal {
    return new Decimal(this.unscaled * other.unscaled, this.scale + other.scale);
  }

  dividedBy(divisor: Decimal, scale: number): Decimal {
    return new Decimal(divideScaled(this.unscaled, divisor.unscaled, scale + divisor.scale - this.scale), scale);
  }

  round(scale: number): Decimal {
    return scale === this.scale ? this : new Decimal(divideScaled(this.unscaled, 1n, scale - this.scale), scale);
  }

  /** Returns -1, 0 or 1. */
  compare(other: Decimal): number {
    return Math.sign(Number(this.minus(other).unscaled));
  }

  toString(): string {
    const digits = String(getMagnitude(this.unscaled)).padStart(this.scale + 1, "0");
    const sign = this.unscaled < 0n ? "-" : "";
    return this.scale === 0 ? sign + digits : `${sign}${digits.slice(0, -this.scale)}.${digits.slice(-this.scale)}`;
  }

  toJSON(): string {
    return this.toString();
  }

  /** Otherwise `a + b` would concatenate text, and `a < b` would compare it. */
  valueOf(): never {
    throw new TypeError("a Decimal has no operators; use `plus`, `compare` and its other methods");
  }
}
