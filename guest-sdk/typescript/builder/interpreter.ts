// The interpreter's only module. It evaluates a script from bundle.ts, and forwards the component's exports to that.

// @ts-expect-error: ComponentizeJS provides it.
import * as entries from "eddy:plugin/entries@1.0.0";
// @ts-expect-error: ComponentizeJS provides it.
import { log } from "eddy:plugin/host@1.0.0";

import type { Interpreter } from "../src/component.ts";

type Interface = Record<string, (...parameters: unknown[]) => unknown>;

const interpreter: Interpreter = { entries: { ...entries }, log, locations: [], formatError: String, exports: {} };

/** ComponentizeJS reads each exported function once, before a plugin is loaded. */
function forwardInterface(interfaceName: string): object {
  const forwardFunction =
    (_: object, functionName: string) =>
    (...parameters: unknown[]) =>
      (interpreter.exports[interfaceName] as Interface)[functionName]?.(...parameters);
  return new Proxy({}, { get: forwardFunction });
}

export const functions = forwardInterface("functions");
export const convert = forwardInterface("convert");
export const trigger = forwardInterface("trigger");
export const process = forwardInterface("process");
export const chain = forwardInterface("chain");
export const lookup = forwardInterface("lookup");
export const aggregate = forwardInterface("aggregate");

/** A pending timer holds a handle of the host's, which would be invalid in an instance that starts from the snapshot. */
function rejectTimer(): never {
  throw new TypeError("module-level code runs during the build, and cannot set a timer");
}

export async function loadPlugin(script: string): Promise<[]> {
  const timerFunctions = { setTimeout, setInterval };
  Object.assign(globalThis, { setTimeout: rejectTimer, setInterval: rejectTimer });
  try {
    // biome-ignore lint/security/noGlobalEval: the script is the plugin.
    await globalThis.eval(script)(interpreter);
    return [];
  } catch (error) {
    // The bindings return a thrown string as the function's error.
    throw interpreter.formatError(error);
  } finally {
    Object.assign(globalThis, timerFunctions);
  }
}
