// Checks of the JavaScript runtime. Each row names one, and gains a field if it passes.

import { convert, type Json, t } from "eddy-sdk";

function assertRejected(call: () => unknown): void {
  try {
    call();
  } catch (error) {
    if (String(error).includes("has no Intl")) return;
    throw error;
  }
  throw new Error(`expected an exception from ${call}`);
}

function assertEqual(actual: unknown, expected: unknown): void {
  if (actual !== expected) throw new Error(`expected ${expected}, found ${actual}`);
}

// The limit applies during the build too.
assertRejected(() => (1234.5).toLocaleString("de-DE"));

const checks: Record<string, () => void> = {
  locales() {
    assertRejected(() => new Date(0).toLocaleString(undefined, { timeZone: "Asia/Tokyo" }));
    assertRejected(() => new Date(0).toLocaleDateString("de-DE"));
    assertRejected(() => new Date(0).toLocaleTimeString("en-US", { hour12: true }));
    assertRejected(() => 1234n.toLocaleString("en-US"));
    assertRejected(() => [1234.5].toLocaleString("de-DE"));
    assertRejected(() => Float64Array.of(1234.5).toLocaleString("de-DE"));
    assertRejected(() => "a10".localeCompare("a9", undefined, { numeric: true }));
    assertRejected(() => "I".toLocaleLowerCase("tr-TR"));
  },
  defaults() {
    assertEqual("I".toLocaleLowerCase("en-US"), "i");
    assertEqual("a".localeCompare("b"), -1);
    assertEqual((12).toLocaleString(), "12");
    assertEqual(new Date(0).getTimezoneOffset(), 0);
    assertEqual(typeof Intl, "undefined");
  },
};

export const step = convert({
  input: t.json,
  output: t.json,
  run(input) {
    const row = input as Record<string, Json>;
    (checks[String(row.check)] as () => void)();
    return { ...row, passed: 1 };
  },
});
