// Finds from the page why a job is stuck or slow, and reads a large graph on a wide and a narrow screen.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const { clickButton, getPanel, runScenarios } = require("./harness.cjs");

/** @typedef {Parameters<typeof runScenarios>[0][number]} Scenario */

const WINDOW_NODES = `
steps.count = { type = "window", inputs = ["events"], tumbling = "10s", select = "count(*) as n" }
sinks.out = { type = "discard", inputs = ["count"] }
sources.events.time = { field = "t", format = "unix-s" }
`;
/** Partition 1 of the topic in the environment has no message. */
const EMPTY_PARTITION = `${process.env.TOPIC}[1]`;

/** @type {Scenario} */
async function watermarkTableNamesTheEmptyPartition(page, server) {
  await server.submitJob(
    "orders",
    `sources.events.type = "kafka"
     sources.events.brokers = "${process.env.BROKERS}"
     sources.events.topics = ["${process.env.TOPIC}"]${WINDOW_NODES}`,
  );
  await page.goto("/");
  await page.getByRole("link", { name: "orders" }).click();
  const panel = getPanel(page, "Watermarks");
  await panel.getByRole("row", { name: `${EMPTY_PARTITION} holds the watermark events none none` }).waitFor();
  await panel.getByRole("row", { name: /\[2\] active .*00:00:31Z/ }).waitFor();
  const cause = `${EMPTY_PARTITION} of events has had no record, and events has no time.idle`;
  await panel
    .getByRole("row", { name: /^count .* none .*00:00:10Z/ })
    .getByText(cause)
    .waitFor();
}

/** @type {Scenario} */
async function listNamesTheEmptyPartition(page) {
  await page.goto("/");
  await page
    .getByRole("row", { name: /^orders count: there has been no watermark .* degraded/ })
    .getByText(EMPTY_PARTITION)
    .waitFor();
}

/** @type {Scenario} */
async function watermarkTableNamesTheSlowSplit(page, server) {
  fs.mkdirSync("logs");
  fs.writeFileSync("logs/fast.jsonl", '{"t":1}\n{"t":2}\n{"t":15}\n');
  fs.writeFileSync("logs/slow.jsonl", '{"t":3}\n{"t":4}\n');
  await server.submitJob(
    "windows",
    `sources.events.type = "file"
     sources.events.path = "logs/*.jsonl"
     sources.events.follow = true${WINDOW_NODES}`,
  );
  await page.goto("/#/jobs/windows");
  const panel = getPanel(page, "Watermarks");
  await panel.getByRole("row", { name: /slow\.jsonl holds the watermark/ }).waitFor();
  await panel.getByRole("row", { name: /^count .*slow\.jsonl of events .*00:00:04Z .*00:00:10Z/ }).waitFor();
}

/** @type {Scenario} */
async function nodeTableNamesTheSlowestStep(page, server) {
  const slowCondition = Array(20).fill("upper(lower(upper(lower(upper(id))))) <> 'x'").join(" and ");
  const steps = [1, 2, 3, 4, 5].map((index) => {
    const condition = index === 2 ? slowCondition : "id <> ''";
    return `steps.step${index} = { type = "convert", inputs = ["step${index - 1}"], where = "${condition}" }`;
  });
  fs.writeFileSync("ids.jsonl", '{"id":"sensor-00042"}\n'.repeat(4000));
  const source = 'sources.step0 = { type = "file", path = "ids.jsonl" }';
  await server.submitJob(
    "chain",
    [source, ...steps, 'sinks.out = { type = "discard", inputs = ["step5"] }'].join("\n"),
  );
  await page.goto("/#/jobs/chain");
  await page.locator(".badge.finished").waitFor();
  await getPanel(page, "Nodes").getByText("step2 takes the most time").waitFor();
}

/**
 * Delays the request that `click` causes until a button shows `busyLabel`.
 * @type {(page: import("playwright-core").Page, click: () => Promise<void>, busyLabel: string) => Promise<void>}
 */
async function expectProgress(page, click, busyLabel) {
  const isShown = page.getByRole("button", { name: busyLabel }).waitFor();
  await page.route(/pause|force/, (route) => isShown.then(() => route.continue()), { times: 1 });
  await Promise.all([click(), isShown]);
}

/** @param {http.RequestListener} handleRequest */
async function startService(handleRequest) {
  const service = http.createServer(handleRequest).listen(0, "127.0.0.1").unref();
  await once(service, "listening");
  return { service, port: /** @type {import("node:net").AddressInfo} */ (service.address()).port };
}

/** @type {Scenario} */
async function sourceOutageAndLookupFallbacksAreShown(page, server) {
  const [silent, closed] = [await startService(() => {}), await startService(() => {})];
  closed.service.close();
  fs.writeFileSync("keys.jsonl", '{"id":"a","seq":0}\n{"id":"b","seq":1}\n');
  await server.submitJob(
    "feed",
    `plugins.enrich = "\${PLUGINS}/enrich"
     sources.keys = { type = "file", path = "keys.jsonl" }
     sources.ticks = { type = "socket", connect = "127.0.0.1:${closed.port}" }
     sinks.out = { type = "discard", inputs = ["zone", "ticks"] }
     [steps.zone]
     type = "lookup"
     inputs = ["keys"]
     function = "enrich.profile"
     http.url = "http://127.0.0.1:${silent.port}"
     timeout = "50ms"
     during_outage = "fallback"`,
  );
  await page.goto("/");
  await page.getByRole("row", { name: /ticks: unavailable for \w+: cannot connect.* degraded/ }).waitFor();
  await page.getByRole("link", { name: "feed" }).click();
  await page.locator(".notice.warn").getByText("ticks: unavailable for").waitFor();
  const panel = getPanel(page, "Nodes");
  await panel.getByRole("row", { name: /^ticks unavailable/ }).waitFor();
  const titles = await panel.locator("th").allTextContents();
  const cells = await panel.getByRole("row", { name: /^zone/ }).getByRole("cell").allTextContents();
  assert.deepEqual([cells[titles.indexOf("Timeouts")], cells[titles.indexOf("Fallbacks")]], ["2", "2"]);
  await server.runCommand("job remove feed");
}

/** @type {Scenario} */
async function sinkOutageIsInTheListAndCommandsShowProgress(page, server) {
  const { port } = await startService((_, response) => response.writeHead(503).end());
  await server.submitJob(
    "outage",
    `limits.stop_time = "2s"
     sources.ids = { type = "file", path = "ids.jsonl" }
     sinks.api = { type = "http", inputs = ["ids"], url = "http://127.0.0.1:${port}" }`,
  );
  await page.goto("/");
  await page.getByRole("row", { name: /api: unavailable for .* 4,000 records waiting: .*503.* degraded/ }).waitFor();
  await page.getByRole("link", { name: "outage" }).click();
  const dialog = page.getByRole("dialog");
  await clickButton(page, "Remove");
  await expectProgress(page, () => clickButton(dialog, "Remove"), "Removing…");
  await dialog.getByText("4,000 undelivered records").waitFor();
  await clickButton(dialog, "Close");
  await expectProgress(page, () => clickButton(page, "Pause"), "Pausing…");
  await page.locator(".badge.paused").waitFor();
  await clickButton(page, "Remove");
  await clickButton(dialog, "Remove");
  await dialog.getByLabel("Remove it anyway").check();
  await clickButton(dialog, "Remove");
  await page.getByRole("link", { name: "Submit a job" }).waitFor();
}

/** Four chains of seven steps, whose names differ only at the end, between one source and one sink. */
function createLargeJob() {
  const names = Array.from({ length: 28 }, (_, index) => `normalize_customer_address_${index}`);
  const steps = names.map(
    (name, index) => `steps.${name} = { type = "convert", inputs = ["${names[index - 4] ?? "in"}"] }`,
  );
  const inputs = JSON.stringify([
    ...names.slice(-4),
    "in.errors",
    ...names.slice(0, 12).map((name) => `${name}.errors`),
  ]);
  const source = 'sources.in = { type = "file", path = "invalid.jsonl" }';
  return { names, text: [source, ...steps, `sinks.out = { type = "discard", inputs = ${inputs} }`].join("\n") };
}

/** @type {Scenario} */
async function largeGraphHasWholeNamesAndFitsAndZooms(page, server) {
  const { names, text } = createLargeJob();
  fs.writeFileSync("invalid.jsonl", "{oops\n");
  await server.submitJob("large", text);
  for (const width of [1280, 390]) {
    await page.setViewportSize({ width, height: 800 });
    await page.goto("/");
    await page.getByRole("link", { name: "large" }).click();
    await page.locator(".error-cause").waitFor();
    assert.deepEqual(await page.locator(".node .name").allTextContents(), ["in", ...names, "out"]);
    const collisionCount = await page.evaluate(() => {
      const boxes = [...document.querySelectorAll(".node")].map((node) => node.getBoundingClientRect());
      /** @type {(first: DOMRect, second: DOMRect) => boolean} */
      const overlaps = (first, second) =>
        first.left < second.right &&
        second.left < first.right &&
        first.top < second.bottom &&
        second.top < first.bottom;
      return boxes.filter((box) => boxes.some((other) => other !== box && overlaps(box, other))).length;
    });
    assert.equal(collisionCount, 0);
    const arrowheads = await page
      .locator(".edge .head")
      .evaluateAll((heads) => heads.map((it) => it.getAttribute("d")));
    assert.equal(new Set(arrowheads).size, names.length + 17);
    const clippedLength = await page.locator("svg.graph").evaluate((/** @type {SVGSVGElement} */ image) => {
      const [content, bounds] = [image.getBBox(), image.viewBox.baseVal];
      const [right, bottom] = [content.x + content.width - bounds.width, content.y + content.height - bounds.height];
      return Math.max(0, -content.x, -content.y, right, bottom);
    });
    assert.equal(clippedLength, 0);
    const isGraphScrollable = () =>
      page
        .locator(".graph-viewport")
        .evaluate((it) => it.scrollWidth > it.clientWidth || it.scrollHeight > it.clientHeight);
    await clickButton(page, "Fit");
    assert.equal(await isGraphScrollable(), false);
    await clickButton(page, "Zoom in");
    assert.equal(await isGraphScrollable(), true);
    assert.ok(await page.locator(".error-cause").evaluate((cause) => cause.clientWidth > 300));
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  }
}

/** @type {Scenario} */
async function idlePageRequestsOnlyTheStatusAndChangesNothing(page, server) {
  fs.writeFileSync("empty.jsonl", "");
  await server.submitJob(
    "idle",
    `sources.in = { type = "file", path = "empty.jsonl", follow = true }
     sinks.out = { type = "discard", inputs = ["in"] }`,
  );
  await server.runCommand("job pause idle");
  await page.goto("/#/jobs/idle");
  await page.locator(".log").getByText("paused").waitFor();
  const mutations = await page.evaluateHandle(() => {
    /** @type {string[]} */
    const changedNames = [];
    const observer = new MutationObserver((records) => changedNames.push(...records.map((it) => it.target.nodeName)));
    const options = { subtree: true, childList: true, attributes: true, characterData: true };
    for (const element of document.querySelectorAll("main > *")) observer.observe(element, options);
    return changedNames;
  });
  for (let count = 0; count < 2; count++) {
    assert.equal((await page.waitForRequest(/api/)).url(), `${server.url}/api/jobs/idle`);
  }
  assert.deepEqual(await mutations.jsonValue(), []);
}

runScenarios([
  watermarkTableNamesTheEmptyPartition,
  watermarkTableNamesTheSlowSplit,
  nodeTableNamesTheSlowestStep,
  sourceOutageAndLookupFallbacksAreShown,
  sinkOutageIsInTheListAndCommandsShowProgress,
  listNamesTheEmptyPartition,
  largeGraphHasWholeNamesAndFitsAndZooms,
  idlePageRequestsOnlyTheStatusAndChangesNothing,
]);
