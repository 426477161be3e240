// Usage: node bundle.mjs PLUGIN.ts SCRATCH, in the plugin's directory. SCRATCH has sdk/ and any packages/.
// Prints a script for interpreter.ts, and lists the files that were read in SCRATCH/inputs.json.

import { writeFile } from "node:fs/promises";
import { isBuiltin, SourceMap } from "node:module";
import { dirname, join, relative, resolve } from "node:path";

import { type BuildFailure, build, type Message } from "esbuild";

const [main = "", scratch = ""] = process.argv.slice(2);
const bundlePath = join(scratch, "bundle.js");
const entry = `
import ${JSON.stringify(join(scratch, "sdk/locale.ts"))};
import { load } from ${JSON.stringify(join(scratch, "sdk/component.ts"))};
import * as plugin from ${JSON.stringify(main)};
load(plugin);
`;

/** For each line of the bundle, the author's `file:line`. It is empty for the SDK's code and for packages'. */
function listLocations(code: string, map: SourceMap): string[] {
  return code.split("\n").map((text, line) => {
    const found = map.findEntry(line, text.search(/\S|$/));
    if (!("originalSource" in found) || found.generatedLine !== line) return "";
    const file = resolve(scratch, decodeURIComponent(found.originalSource));
    const isAuthorFile = !file.startsWith(scratch) && !file.includes("/node_modules/");
    return isAuthorFile ? `${relative(".", file)}:${found.originalLine + 1}` : "";
  });
}

const parseUnresolvedImport = ({ text }: Message): string | undefined => text.match(/^Could not resolve "(.*)"$/)?.[1];

/** The notes of esbuild on an unresolved import suggest options that a plugin cannot set. */
function suggestFix(message: Message): string[] {
  const specifier = parseUnresolvedImport(message);
  if (specifier === undefined) return message.notes.map((note) => note.text);
  if (isBuiltin(specifier)) return ["A plugin does not run in Node.js, and cannot import its modules."];
  if (specifier.startsWith(".")) return ["Check the path, which is relative to the importing file."];
  return ["Add the package to the `dependencies` of package.json. If there is a node_modules, run `npm install` too."];
}

function formatMessage(message: Message): string {
  const { location } = message;
  const text = message.text.replaceAll(`"${relative(".", join(scratch, "sdk"))}/`, '"eddy-sdk/');
  const heading = location ? `${location.file}:${location.line}: ${text}` : text;
  const details = [location?.lineText.trim().slice(0, 200), ...suggestFix(message)];
  return [heading, ...details.filter(Boolean)].join("\n    ");
}

/** The file of an error, and the file that it failed to import. */
function listErrorFiles(message: Message): string[] {
  const files = [message, ...message.notes].flatMap(({ location }) => (location ? [location.file] : []));
  const specifier = parseUnresolvedImport(message);
  if (!specifier?.startsWith(".")) return files;
  const importedPath = join(dirname(files[0] ?? ""), specifier);
  return [...files, importedPath, `${importedPath}.ts`];
}

async function writeInputs(paths: string[]): Promise<void> {
  await writeFile(join(scratch, "inputs.json"), JSON.stringify(paths.map((path) => resolve(path))));
}

async function exitWithErrors(errors: Message[]): Promise<never> {
  console.error(errors.map(formatMessage).join("\n"));
  await writeInputs(errors.flatMap(listErrorFiles));
  process.exit(1);
}

const bundled = await build({
  stdin: { contents: entry, resolveDir: scratch, sourcefile: join(scratch, "entry.js") },
  outfile: bundlePath,
  bundle: true,
  format: "esm",
  target: "es2023",
  alias: { "eddy-sdk": join(scratch, "sdk/index.ts") },
  nodePaths: [join(scratch, "packages/node_modules")],
  // The bundle is evaluated as a script, which has no `import.meta`.
  define: { "import.meta": "{}" },
  sourcemap: "external",
  sourcesContent: false,
  metafile: true,
  write: false,
  logLevel: "silent",
}).catch((failure: BuildFailure) => exitWithErrors(failure.errors ?? [{ text: String(failure), notes: [] }]));

for (const warning of bundled.warnings) console.error(`warning: ${formatMessage(warning)}`);
await writeInputs(Object.keys(bundled.metafile.inputs));

const readOutput = (path: string): string => bundled.outputFiles.find((file) => file.path === path)?.text ?? "";
const code = readOutput(bundlePath);
const locations = JSON.stringify(listLocations(code, new SourceMap(JSON.parse(readOutput(`${bundlePath}.map`)))));
// After "use asm", SpiderMonkey compiles all the script's functions at once, so their bytecode is in the snapshot.
// Otherwise each instance would compile a function on its first call.
const disableLazyParsing = '(function () { "use asm"; });';
// The prologue shares the bundle's first line, so that line numbers match `locations`.
const prologue = `${disableLazyParsing} async (eddyInterpreter) => { "use strict"; eddyInterpreter.locations = ${locations};`;
process.stdout.write(`${prologue} ${code}\n}\n//# sourceURL=bundle.js\n`);
