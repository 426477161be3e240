// Builds and updates elements. Strings only ever become text nodes.

/** @typedef {import("./types.js").Child} Child */

const MAX_LINES = 500;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]> | string} properties Or just its classes.
 * @param {...Child} children
 */
export function html(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  element.append(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
  return element;
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * Makes an element's children equal to `children` in place, so that focus, clicks and scrolling outlast a refresh.
 * @param {Element} element
 * @param {...Child} children New nodes. Of their handlers, only `onclick` is kept.
 */
export function patchChildren(element, ...children) {
  const expected = [...html("div", {}, ...children).childNodes];
  const existing = [...element.childNodes];
  for (const node of existing.slice(expected.length)) node.remove();
  for (const [index, node] of expected.entries()) {
    const target = existing[index];
    if (!target) element.append(node);
    else if (target.nodeName !== node.nodeName) target.replaceWith(node);
    else if (target instanceof Element && node instanceof Element) patchElement(target, node);
    else if (target.nodeValue !== node.nodeValue) target.nodeValue = node.nodeValue;
  }
}

/** @type {(target: Element, source: Element) => void} */
function patchElement(target, source) {
  for (const name of target.getAttributeNames()) if (!source.hasAttribute(name)) target.removeAttribute(name);
  for (const { name, value } of source.attributes) {
    if (target.getAttribute(name) !== value) target.setAttribute(name, value);
  }
  if (target instanceof HTMLElement && source instanceof HTMLElement) target.onclick = source.onclick;
  patchChildren(target, ...source.childNodes);
}

/**
 * Returns a function that calls `render` only if its argument differs from the previous one.
 * @template Value
 * @param {(value: Value) => void} render
 * @returns {(value: Value) => void}
 */
export function skipUnchanged(render) {
  let previousJson = "";
  return (value) => {
    const json = JSON.stringify(value);
    if (json === previousJson) return;
    previousJson = json;
    render(value);
  };
}

/** @param {Element} element */
export function isInViewport(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

/**
 * Replaces the options of `select`, and keeps the selected one if it remains.
 * @param {HTMLSelectElement} select
 * @param {string[]} values
 */
export function setOptions(select, values) {
  const selectedValue = select.value;
  patchChildren(select, ...values.map((value) => html("option", { value }, value)));
  select.value = values.includes(selectedValue) ? selectedValue : (values[0] ?? "");
}

/**
 * Adds lines to a list, keeps the latest, and scrolls to them unless the reader has scrolled up.
 * @param {Element} list
 * @param {Element[]} lines
 */
export function appendLines(list, lines) {
  if (lines.length === 0) return;
  const isAtEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 24;
  list.append(...lines.slice(-MAX_LINES));
  while (list.childElementCount > MAX_LINES) list.firstElementChild?.remove();
  if (isAtEnd) list.scrollTop = list.scrollHeight;
}

/** @type {(kind: string, prefix: string, text: string) => HTMLElement} */
export const createLine = (kind, prefix, text) =>
  html("div", `line ${kind}`, html("span", "kind", kind), " ", html("span", "soft", prefix), " ", text);

/**
 * @param {string[]} titles One that starts with `>` is of a right-aligned column.
 * @param {Child[][]} rows
 */
export function createTable(titles, rows) {
  const classes = titles.map((title) => (title.startsWith(">") ? "numeric" : ""));
  const head = html("tr", {}, ...titles.map((title, index) => html("th", classes[index], title.replace(">", ""))));
  const body = rows.map((row) => html("tr", {}, ...row.map((cell, index) => html("td", classes[index], cell))));
  return html("div", "scrolls", html("table", {}, html("thead", {}, head), html("tbody", {}, ...body)));
}

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const createCard = (title, ...children) =>
  html("section", { className: "card", ariaLabel: title }, html("h2", {}, title), ...children);

/** @type {(text: string, tone?: string) => HTMLElement} */
export const createBadge = (text, tone = text) => html("span", `badge ${tone}`, text);

/**
 * Shows the names that the server's messages put in backticks as code.
 * @param {string} message
 */
export const renderMessage = (message) =>
  message.split(/`([^`\n]*)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));

/**
 * One badge for a job: its command in progress, or else its state, which is amber if it has warnings.
 * @param {import("./types.js").JobSummary} job
 */
export function createStateBadge({ state, operation, warnings }) {
  if (operation) return createBadge(operation, "warn");
  return warnings.length > 0 ? createBadge("degraded", "warn") : createBadge(state);
}
