// Submits, watches, changes and removes jobs and plugins from the page.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { clickButton, feedFile, getPanel, runScenarios } = require("./harness.cjs");

/** @typedef {Parameters<typeof runScenarios>[0][number]} Scenario */

const MARKUP = "<img src=x onerror=alert(1)>";
const FEEDBACK_JOB = `
name = "feedback"
plugins.regulator = "regulator@1"
sources.readings = { type = "file", path = "\${INPUT}", key = "id", follow = true }
steps.adjust = { type = "process", inputs = ["readings"], function = "regulator.adjust" }
sinks.out = { type = "file", inputs = ["adjust"], path = "out.jsonl" }
sinks.rejects = { type = "discard", inputs = ["readings.errors"] }
feedback.band.from = "adjust"
feedback.band.when = { function = "regulator.out_of_band", config = { low = 40.0, high = 100.0 } }
feedback.band.convert = { function = "regulator.to_control", config = { high = 100.0 } }
feedback.band.to = "adjust"
`;
const ADDED_NODES = `
steps.unique = { type = "deduplicate", inputs = ["readings"], key = "id" }
sinks.first = { type = "file", inputs = ["unique"], path = "first.jsonl" }
`;

/** @type {Scenario} */
async function uploadAfterFailureUsesTheNewFileName(page, server) {
  await server.runCommand(`plugin build -o regulator.wasm ${process.env.PLUGINS}/regulator`);
  await page.goto("/#/plugins");
  await page.getByLabel("Wasm file").setInputFiles({ name: "fake.wasm", mimeType: "", buffer: Buffer.from("text") });
  await clickButton(page, "Upload");
  await page.getByText("this is not a WebAssembly file").waitFor();
  await page.getByLabel("Wasm file").setInputFiles("regulator.wasm");
  await clickButton(page, "Upload");
  await page.getByRole("row", { name: "regulator@1" }).getByText("out_of_band").waitFor();
}

/** @type {(page: import("playwright-core").Page, text: string) => Promise<void>} */
async function checkJobText(page, text) {
  await page.getByLabel("Job (TOML)").fill(text);
  await page.getByLabel("Variables").fill("INPUT=in.jsonl");
  await clickButton(page, "Dry run");
}

/** @type {Scenario} */
async function submitJobAfterFixingAnError(page) {
  feedFile(
    "in.jsonl",
    (index) => `{"id":"${MARKUP}","seq":9007199254740993,"value":${index % 2 ? 1e6 : 1}}\n${MARKUP}\n`,
  );
  fs.appendFileSync("in.jsonl", '{"id":"quiet","seq":0,"value":200}\n');
  await page.getByRole("link", { name: "Jobs" }).click();
  await page.getByRole("link", { name: "Submit a job" }).click();
  await checkJobText(page, FEEDBACK_JOB.replace("follow", "folow"));
  await page.getByRole("status").getByText("folow").first().waitFor();
  assert.ok(await page.getByRole("button", { name: "Submit" }).isDisabled());
  await checkJobText(page, FEEDBACK_JOB);
  await page.locator(".node").getByText("band", { exact: true }).waitFor();
  await clickButton(page, "Submit");
  await page.locator(".badge.running").waitFor();
}

/** @type {Scenario} */
async function recordsAndErrorsAreShownAsText(page) {
  assert.equal(await page.locator(".node").count(), 5);
  assert.equal(await page.locator(".edge.loop").count(), 2);
  await page.locator(".edge.loop.busy").first().waitFor({ state: "attached" });
  await getPanel(page, "Nodes")
    .getByRole("row", { name: /^band \d+% with adjust/ })
    .waitFor();
  await page.locator(".tiles").scrollIntoViewIfNeeded();
  await page
    .locator(".chart strong")
    .first()
    .getByText(/^[1-9]/)
    .waitFor();
  await page.locator(".log").getByText("starting version 1").waitFor();
  const error = page.locator(".errors li").first();
  await error.getByText(MARKUP).waitFor();
  assert.match(await error.innerText(), /readings \d\d:\d\d:\d\d · line \d+ of .*in\.jsonl/);

  await getPanel(page, "Tap").getByLabel("Key").fill(MARKUP);
  await clickButton(page, "Tap adjust");
  for (const kind of ["in", "out", "control", "state"]) {
    await page.locator(`.tapped .${kind}`).getByText(MARKUP).first().waitFor();
  }
  await page.locator(".tapped").getByText('"seq":9007199254740993').first().waitFor();
  assert.equal(await page.locator("main img").count(), 0);
}

/** @type {Scenario} */
async function lookUpKeyState(page) {
  for (const [key, expected] of [
    ["quiet", '"factor": 0.9'],
    ["absent", 'No state for the key "absent"'],
  ]) {
    await getPanel(page, "State").getByLabel("Key").fill(key);
    await clickButton(page, "Look up");
    await getPanel(page, "State").getByText(expected).waitFor();
  }
}

/** @type {Scenario} */
async function doubleClickPausesOnceAndKeepsFocusAndCounts(page, server) {
  await page.getByRole("button", { name: "Pause" }).dblclick({ delay: 50 });
  await page.locator("button:focus").getByText("Resume").waitFor();
  const { state, records } = await server.getStatus("feedback");
  assert.equal(state, "paused");
  await page.getByText(`${records.toLocaleString("en")} records`).waitFor();
  await page.keyboard.press("Enter");
  await page.locator("button:focus").getByText("Pause", { exact: true }).waitFor();
  assert.ok((await server.getStatus("feedback")).records >= records);
}

/** @type {Scenario} */
async function createRestoreAndDeleteSavepoint(page) {
  const [panel, dialog] = [getPanel(page, "Savepoints"), page.getByRole("dialog")];
  await panel.getByLabel("Savepoint name").fill("before");
  await clickButton(panel, "Create");
  await clickButton(panel.getByRole("row", { name: "before" }), "Restore");
  await dialog.getByText("going back to the savepoint").waitFor();
  await clickButton(dialog, "Restore");
  await panel.getByText("continues from the savepoint before").waitFor();
  await clickButton(panel, "Delete");
  await clickButton(dialog, "Delete");
  await panel.getByText("No savepoints yet").waitFor();
}

/** @type {Scenario} */
async function updateShowsDifferencesAndRollbackDropsAddedState(page, server) {
  await page.getByRole("link", { name: "Update" }).click();
  await checkJobText(page, FEEDBACK_JOB + ADDED_NODES);
  await page.getByText("added steps.unique").waitFor();
  assert.equal((await server.getStatus("feedback")).version, 1);
  await clickButton(page, "Update");
  await page.getByRole("row", { name: /^first .* sink 1 1 / }).waitFor();

  // The tap's selector and its records stay on one node as the graph changes.
  const [tap, dialog] = [getPanel(page, "Tap"), page.getByRole("dialog")];
  await clickButton(page, "Tap out");
  await clickButton(page, "Roll back to 1");
  await dialog.getByLabel("Drop the state of unique").check();
  assert.doesNotMatch(await dialog.innerText(), /--fresh/);
  await clickButton(dialog, "Roll back");
  await page.getByRole("button", { name: "Tap unique" }).waitFor({ state: "detached" });
  assert.equal(await tap.getByLabel("Node").inputValue(), "out");
  await tap.getByText("Showing out.").waitFor();

  await clickButton(page, "Roll back to 2");
  await clickButton(dialog, "Roll back");
  await page.getByText("Rolled back from version 1 to 2.").waitFor();
  await clickButton(page, "Tap unique");
}

/** @type {Scenario} */
async function rollbackIsRejectedAfterAnotherUsersRollback(page, server) {
  const dialog = page.getByRole("dialog");
  await page.getByRole("row", { name: /^first .* sink 2 2 / }).waitFor();
  await clickButton(page, "Roll back to 1");
  await dialog.getByLabel("Drop the state of unique").check();
  await server.runCommand("job rollback feedback --discard unique");
  await clickButton(dialog, "Roll back");
  await dialog.getByText("is now at version 1, not 2").waitFor();
  await clickButton(dialog, "Close");
  assert.equal((await server.getStatus("feedback")).version, 1);
  await getPanel(page, "Tap").getByText("The node has been removed").waitFor();
}

/** @type {Scenario} */
async function rollbackAppliesAfterFreshUpdate(page) {
  await page.getByRole("link", { name: "Update" }).click();
  await page.getByLabel("Start over").check();
  await checkJobText(page, FEEDBACK_JOB);
  await clickButton(page, "Update");
  await clickButton(page, "Roll back to 1");
  await page.getByRole("dialog").getByText("No setting differs").waitFor();
  await clickButton(page.getByRole("dialog"), "Roll back");
  await page.getByText("Rolled back from version 3 to 1.").waitFor();
}

/** @type {Scenario} */
async function removeJobAndThenItsPlugin(page) {
  await clickButton(page, "Remove");
  await clickButton(page.getByRole("dialog"), "Remove");
  await page.getByText("No jobs yet").waitFor();
  await page.getByRole("link", { name: "Plugins" }).click();
  await clickButton(page, "Remove");
  await clickButton(page.getByRole("dialog"), "Remove");
  await page.getByText("No plugins yet").waitFor();
}

/** @type {Scenario} */
async function apiTabDocumentsRoutesAndTypes(page) {
  await page.getByRole("link", { name: "API" }).click();
  const rollback = page.locator("details", { hasText: "/api/jobs/{name}/rollback" });
  await rollback.locator("summary").click();
  await rollback.getByText("Check everything, and change nothing").waitFor();
  await rollback.getByRole("link", { name: "RollbackRequest" }).click();
  await page.getByText("Reject the request unless the previous version has this number").waitFor();
}

runScenarios([
  uploadAfterFailureUsesTheNewFileName,
  submitJobAfterFixingAnError,
  recordsAndErrorsAreShownAsText,
  lookUpKeyState,
  doubleClickPausesOnceAndKeepsFocusAndCounts,
  createRestoreAndDeleteSavepoint,
  updateShowsDifferencesAndRollbackDropsAddedState,
  rollbackIsRejectedAfterAnotherUsersRollback,
  rollbackAppliesAfterFreshUpdate,
  removeJobAndThenItsPlugin,
  apiTabDocumentsRoutesAndTypes,
]);
