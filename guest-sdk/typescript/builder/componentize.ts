// Usage: node componentize.mjs WORLD. Builds interpreter.wasm from interpreter.js and interpreter.wit, which are all in
// the working directory.

import { readFile, writeFile } from "node:fs/promises";
import { resolve } from "node:path";

import { componentize } from "@bytecodealliance/componentize-js";

// Its types omit `witWorld`, which needs no access to files, as `witPath` does.
const options = {
  sourcePath: resolve("interpreter.js"),
  witWorld: await readFile("interpreter.wit", "utf8"),
  worldName: process.argv[2],
  // The portable baseline interpreter has inline caches, which the default interpreter lacks.
  env: { ENABLE_PBL: "1" },
  disableFeatures: ["http" as const, "fetch-event" as const],
};
await writeFile("interpreter.wasm", (await componentize(options)).component);
