// The list of jobs.

import { formatJobPath, pollJson } from "./api.js";
import { createStateBadge, createTable, html, patchChildren, renderMessage, skipUnchanged } from "./dom.js";
import { formatCompact, formatInteger } from "./format.js";

const TITLES = ["Job", "State", ">Version", ">Records", ">Per second", ">Errors", ">Waiting", ">Restarts"];

/** @param {import("./types.js").JobSummary} job */
function createRow(job) {
  const link = html("a", { className: "link", href: `#/${formatJobPath(job.name)}` }, job.name);
  const failure = job.state === "failed" && html("div", "problem bad", ...renderMessage(job.failure?.cause ?? ""));
  const warnings = job.warnings.map(({ node, message }) =>
    html("div", "problem warn", ...renderMessage(`\`${node}\`: ${message}`)),
  );
  return [
    html("div", "job-name", link, failure, ...warnings),
    createStateBadge(job),
    String(job.version),
    formatInteger(job.records),
    formatCompact(job.records_per_second),
    ...[job.errors, job.waiting, job.restarts].map(formatInteger),
  ];
}

/** @returns {import("./types.js").View} */
export function createJobListView() {
  const card = html("section", "card");
  const showJobs = skipUnchanged((/** @type {import("./types.js").JobSummary[]} */ jobs) => {
    patchChildren(
      card,
      jobs.length > 0 ? createTable(TITLES, jobs.map(createRow)) : html("p", "empty", "No jobs yet."),
    );
  });
  const refresh = async () => showJobs(await pollJson("jobs"));
  const submitLink = html("a", { className: "button primary last", href: "#/submit" }, "Submit a job");
  return { elements: [html("div", "bar", html("h1", {}, "Jobs"), submitLink), card], refresh };
}
