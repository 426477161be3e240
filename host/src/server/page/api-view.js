// The API's documentation, rendered from the server's OpenAPI document.

import { pollJson } from "./api.js";
import { createBadge, createTable, html, renderMessage } from "./dom.js";

/**
 * @typedef {{ $ref?: string, type?: string | string[], description?: string, enum?: string[], items?: Schema,
 *   oneOf?: Schema[], allOf?: Schema[], properties?: Record<string, Schema> }} Schema
 * @typedef {{ description?: string, content?: Record<string, { schema?: Schema }> }} Body
 * @typedef {{ name: string, in: string, required?: boolean, description?: string, schema: Schema }} Parameter
 * @typedef {{ summary: string, parameters?: Parameter[], requestBody?: Body, responses: Record<string, Body>,
 *   security?: object[] }} Operation
 * @typedef {import("./types.js").Child} Child
 */

/** @type {[string, RegExp][]} A route is in the first group that matches its path. */
const GROUPS = [
  ["Savepoints", /savepoints/],
  ["Plugins", /plugins/],
  ["Logs, taps and state", /\/(logs|history|taps?|state)\b/],
  ["Jobs", /jobs|check/],
  ["Metrics and probes", /./],
];
/** @type {Record<string, string>} */
const METHOD_TONES = { get: "flow", post: "good", put: "warn", delete: "bad" };

/** @type {(schema: Schema) => Child[]} */
function renderType({ $ref, type, items, oneOf, allOf, enum: values }) {
  const name = $ref?.split("/").at(-1);
  if (name) return [html("a", { className: "link", href: `#/api/${name}` }, name)];
  if (items) return ["array of ", ...renderType(items)];
  const variants = oneOf ?? allOf;
  if (variants) return variants.flatMap((variant, index) => [index > 0 && " or ", ...renderType(variant)]);
  return [(values?.map((value) => `"${value}"`) ?? [type ?? "any"].flat()).join(" or ")];
}

/** @type {(name: string, type: Child[], description?: string) => Child[]} */
const createFieldRow = (name, type, description = "") => [
  html("code", "nowrap", name),
  html("span", "soft", ...type),
  html("div", "description", ...renderMessage(description.replaceAll("\n", " "))),
];

/** @param {Body} body */
function renderBodyType({ content = {} }) {
  const [mediaType, { schema } = {}] = Object.entries(content)[0] ?? [];
  if (mediaType === "application/json" && schema) return renderType(schema);
  return schema?.$ref ? [`${mediaType} of `, ...renderType(schema)] : [mediaType];
}

/** @type {(method: string, path: string, operation: Operation) => HTMLElement} */
function renderOperation(method, path, { summary, parameters = [], requestBody, responses, security }) {
  const queryParameters = parameters.filter((parameter) => parameter.in === "query");
  const rows = [
    ...queryParameters.map(({ name, schema, description }) =>
      createFieldRow(`?${name}`, renderType(schema), description),
    ),
    ...(requestBody ? [createFieldRow("body", renderBodyType(requestBody))] : []),
    ...Object.entries(responses).map(([status, body]) =>
      createFieldRow(status, renderBodyType(body), body.description),
    ),
  ];
  const query = queryParameters.filter((parameter) => parameter.required).map(({ name }) => `${name}={${name}}`);
  const command = [
    "curl",
    method !== "get" && `-X ${method.toUpperCase()}`,
    !security && '-H "Authorization: Bearer $token"',
    requestBody && "--data-binary @FILE",
    `'${location.origin}${path}${query.length > 0 ? `?${query.join("&")}` : ""}'`,
  ];
  const heading = html(
    "summary",
    {},
    createBadge(method.toUpperCase(), `method ${METHOD_TONES[method]}`),
    html("code", {}, path),
    html("span", "soft", ...renderMessage(summary)),
  );
  const table = createTable(["Request and responses", "Type", "Meaning"], rows);
  return html(
    "details",
    {},
    heading,
    html("div", "stack", table, html("pre", "mono", command.filter(Boolean).join(" "))),
  );
}

/** @type {(name: string, schema: Schema) => HTMLElement} */
function renderSchema(name, schema) {
  const parts = schema.allOf ?? [schema];
  const rows = parts.flatMap((part) => {
    if (part.$ref) return [createFieldRow("…", ["the fields of ", ...renderType(part)])];
    return Object.entries(part.properties ?? {}).map(([field, type]) =>
      createFieldRow(
        field,
        renderType(type),
        type.description ?? type.oneOf?.find((it) => it.description)?.description,
      ),
    );
  });
  const heading = html(
    "summary",
    {},
    html("code", {}, name),
    html("span", "soft", ...renderMessage(schema.description ?? "")),
  );
  const body = rows.length > 0 ? createTable(["Field", "Type", "Meaning"], rows) : html("p", {}, ...renderType(schema));
  return html("details", { id: `schema-${name}` }, heading, html("div", "stack", body));
}

/** @param {{ paths: Record<string, Record<string, Operation>>, components: { schemas: Record<string, Schema> } }} document */
function renderDocument({ paths, components }) {
  const sections = new Map(GROUPS.map(([title]) => [title, html("section", "card", html("h2", {}, title))]));
  for (const [path, operations] of Object.entries(paths)) {
    const [title] = GROUPS.find(([, pattern]) => pattern.test(path)) ?? [""];
    sections.get(title)?.append(...Object.entries(operations).map(([method, it]) => renderOperation(method, path, it)));
  }
  const schemas = Object.entries(components.schemas).map(([name, schema]) => renderSchema(name, schema));
  const orderedSections = [...sections.values()].toSorted(
    (left, right) => right.childElementCount - left.childElementCount,
  );
  return [...orderedSections, html("section", "card", html("h2", {}, "Types"), ...schemas)];
}

/**
 * @param {string} [schemaName] The type to open.
 * @returns {import("./types.js").View}
 */
export function createApiView(schemaName) {
  const content = html("div", "stack sections reference");
  const refresh = async () => {
    if (content.hasChildNodes()) return;
    content.append(...renderDocument(await pollJson("openapi.json")));
    const selected = document.getElementById(`schema-${schemaName}`);
    selected?.setAttribute("open", "");
    selected?.scrollIntoView();
  };
  const introduction = renderMessage(
    "Send the token from the server's data directory as `Authorization: Bearer TOKEN`. A rejected request has a " +
      "status from 400 to 499, and an `ErrorReply`. The source of this page is ",
  );
  const sourceLink = html("a", { className: "link", href: "api/openapi.json" }, "the OpenAPI document");
  return { elements: [html("h1", {}, "API"), html("p", "soft", ...introduction, sourceLink, "."), content], refresh };
}
