// Starts `eddy serve` in the current directory, and Chromium. The first argument of a test is the path of `eddy`.

const assert = require("node:assert/strict");
const { execFile, execFileSync, spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const { promisify } = require("node:util");
const { chromium } = require("playwright-core");

/** @typedef {import("playwright-core").Page} Page */

const [EDDY, ...SERVER_FLAGS] = process.argv.slice(2);
const TIMEOUT_MS = 120_000;

class Server {
  /** @type {import("node:child_process").ChildProcess | undefined} */
  process;
  url = "";

  /** After a crash, it listens on the same port. */
  async start() {
    const address = `127.0.0.1:${this.url ? new URL(this.url).port : 0}`;
    const flags = ["serve", "--data-dir", "data", "--listen", address, "--allow", ".", ...SERVER_FLAGS];
    const child = spawn(EDDY, flags, { stdio: ["ignore", "ignore", "pipe"] });
    this.process = child;
    let log = "";
    await new Promise((resolve, reject) => {
      child.stderr.on("data", (chunk) => {
        log += chunk;
        if (log.includes("listening on")) resolve(undefined);
      });
      child.on("exit", () => reject(new Error(log)));
    });
    this.url = fs.readFileSync("data/url", "utf8");
  }

  async kill() {
    if (this.process?.kill("SIGKILL")) await once(this.process, "exit");
  }

  /**
   * Runs a command against the server, and returns its stdout.
   * @param {string} command It is split at spaces.
   */
  async runCommand(command) {
    return (await promisify(execFile)(EDDY, command.split(" "), { env: { ...process.env, EDDY_DATA_DIR: "data" } }))
      .stdout;
  }

  /** @type {(name: string, text: string) => Promise<void>} Writes `NAME.toml`, and submits it. */
  submitJob = async (name, text) => {
    fs.writeFileSync(`${name}.toml`, `name = "${name}"\n${text}`);
    await this.runCommand(`job submit ${name}.toml`);
  };

  /** @param {string} name */
  async getStatus(name) {
    return JSON.parse(await this.runCommand(`job status ${name} --json`));
  }
}

/**
 * Runs `scenarios` in order on one page. A script error, a violation of the content security policy or a request to
 * another origin fails the test.
 * @param {((page: Page, server: Server) => Promise<void>)[]} scenarios
 */
async function runScenarios(scenarios) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const [browser, server] = [await chromium.launch({ executablePath }), new Server()];
  try {
    await server.start();
    const httpCredentials = { username: "anyone", password: fs.readFileSync("data/token", "utf8").trim() };
    const context = await browser.newContext({ httpCredentials, baseURL: server.url, ignoreHTTPSErrors: true });
    context.setDefaultTimeout(TIMEOUT_MS);
    /** @type {string[]} */
    const problems = [];
    context.on("weberror", (error) => problems.push(String(error.error().stack)));
    context.on("console", (message) => message.text().startsWith("Failed to load") || problems.push(message.text()));
    context.on("request", (request) => request.url().startsWith(`${server.url}/`) || problems.push(request.url()));
    const page = await context.newPage();
    for (const scenario of scenarios) {
      console.error(scenario.name);
      await scenario(page, server).catch(async (error) => {
        console.error(problems, await page.locator("body").innerText());
        throw error;
      });
      assert.deepEqual(problems, []);
    }
  } finally {
    await Promise.all([server.kill(), browser.close()]);
  }
}

/**
 * Appends `createText(index)` to `path` ten times a second, until the test ends.
 * @type {(path: string, createText: (index: number) => string) => void}
 */
function feedFile(path, createText) {
  let index = 0;
  fs.appendFileSync(path, "");
  setInterval(() => fs.appendFileSync(path, createText(index++)), 100).unref();
}

/** @type {(page: Page, name: string) => import("playwright-core").Locator} */
const getPanel = (page, name) => page.getByRole("region", { name, exact: true });

/** @type {(parent: Page | import("playwright-core").Locator, name: string | RegExp) => Promise<void>} */
const clickButton = (parent, name) => parent.getByRole("button", { name, exact: true }).click();

module.exports = { Server, clickButton, feedFile, getPanel, runScenarios };
