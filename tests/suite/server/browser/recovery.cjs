// Leaves the page open while the server hangs and restarts, and while its job is removed and submitted again.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { clickButton, getPanel, runScenarios } = require("./harness.cjs");

/** @typedef {Parameters<typeof runScenarios>[0][number]} Scenario */

const COPY_JOB = `
sources.lines = { type = "file", path = "in.jsonl", follow = true }
sinks.out = { type = "discard", inputs = ["lines"] }
`;
/** One more than a browser's connections to a server. */
const TAB_COUNT = 7;

/** @type {(page: import("playwright-core").Page, marker: string) => Promise<void>} */
async function expectTappedRecord(page, marker) {
  const timer = setInterval(() => fs.appendFileSync("in.jsonl", `"${marker}"\n`), 200);
  await page
    .locator(".tapped")
    .getByText(marker)
    .first()
    .waitFor()
    .finally(() => clearInterval(timer));
}

/** @type {(page: import("playwright-core").Page, cause: string) => Promise<void>} */
async function expectVisibleStaleMark(page, cause) {
  const banner = page.getByRole("alert").filter({ hasText: cause });
  await banner.getByText("stale").waitFor();
  assert.ok(await page.evaluate(() => scrollY > 100), "the page must be scrolled");
  assert.equal((await banner.boundingBox())?.y, 0);
  assert.equal(await page.locator("main.stale").count(), 1);
}

/** @type {Scenario} */
async function tapsInManyTabsAllWork(page, server) {
  fs.writeFileSync("in.jsonl", "");
  await server.submitJob("copy", COPY_JOB);
  const tabs = [page];
  while (tabs.length < TAB_COUNT) tabs.push(await page.context().newPage());
  for (const tab of tabs) {
    await tab.goto("/#/jobs/copy");
    await clickButton(getPanel(tab, "Tap"), "Start");
  }
  await Promise.all(tabs.map((tab) => expectTappedRecord(tab, "in every tab")));
  await Promise.all(tabs.slice(1).map((tab) => tab.close()));
  await page.evaluate(() => scrollTo(0, document.body.scrollHeight));
}

/** @type {Scenario} */
async function hangIsMarkedStale(page, server) {
  server.process?.kill("SIGSTOP");
  await expectVisibleStaleMark(page, "not responding");
  server.process?.kill("SIGCONT");
  await page.locator("main:not(.stale)").waitFor();
  await expectTappedRecord(page, "after the hang");
}

/** @type {Scenario} */
async function logAndTapRecoverAfterRestart(page, server) {
  // The old server's log must have more lines than the new one's.
  for (const command of ["pause", "resume", "pause"]) await server.runCommand(`job ${command} copy`);
  await page.locator(".log").getByText("paused").nth(1).waitFor();
  await server.kill();
  await expectVisibleStaleMark(page, "cannot be reached");
  await server.start();
  await server.runCommand("job savepoint create copy after-restart");
  await server.runCommand("job resume copy");
  await page.locator(".log").getByText("after-restart").waitFor();
  await expectTappedRecord(page, "after the restart");
  assert.equal(await page.locator("main.stale").count(), 0);
}

/** @type {Scenario} */
async function logAndTapRecoverAfterResubmission(page, server) {
  await server.runCommand("job remove copy");
  await expectVisibleStaleMark(page, "there is no job");
  await server.submitJob("copy", COPY_JOB);
  await page.locator(".log").getByText("starting version 1").nth(1).waitFor();
  await expectTappedRecord(page, "after the resubmission");
}

/** @type {Scenario} */
async function totalsErrorsAndFailureOutlastAnUpdateAndARestart(page, server) {
  const jobText = COPY_JOB.replace("in.jsonl", "mixed.jsonl");
  fs.writeFileSync("mixed.jsonl", "1\n2\n{oops\n3\n");
  await server.submitJob("mixed", jobText);
  await page.goto("/#/jobs/mixed");
  await page.locator(".notice.bad").getByText("failed on line 3").waitFor();
  fs.appendFileSync("mixed.toml", 'sinks.rejects = { type = "discard", inputs = ["lines.errors"] }');
  await server.runCommand("job update mixed.toml");
  await page.getByText("Version 2 · 4 records").waitFor();
  await server.runCommand("job pause mixed");
  await server.kill();
  await server.start();
  await server.runCommand("job resume mixed");
  fs.appendFileSync("mixed.jsonl", "4\n");
  await page.getByText("Version 2 · 5 records").waitFor();
  await page
    .locator(".notice.past")
    .getByText(/Version 1 failed.*failed on line 3/s)
    .waitFor();
  await page.locator(".errors").getByText("line 3 of").waitFor();
}

runScenarios([
  tapsInManyTabsAllWork,
  hangIsMarkedStale,
  logAndTapRecoverAfterRestart,
  logAndTapRecoverAfterResubmission,
  totalsErrorsAndFailureOutlastAnUpdateAndARestart,
]);
