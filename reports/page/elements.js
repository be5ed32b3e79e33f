"use strict";

// Strings among the children become text nodes. Nothing on this page parses markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function showHeader(summary) {
  document.title = byId("title").textContent = `grapnel ${data.command} ${data.model}`;
  byId("device").textContent = summary;
  byId("figures").append(
    ...data.figures.map(([label, value]) => html("div", {}, html("b", {}, value), html("span", { class: "quiet" }, label))),
  );
  byId("notes").append(...data.notes.map((note) => html("li", {}, note)));
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), -Infinity);
const smallest = (values) => values.reduce((least, value) => Math.min(least, value), Infinity);

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit + 1 < units.length; ++unit) value /= step;
  return `${value >= 100 ? Math.round(value) : Number(value.toPrecision(3))}${units[unit]}`;
}
const asTime = (us) => (us === null ? "" : scaled(us, 1000, [" µs", " ms", " s"]));
const asBytes = (bytes) => scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
const asCount = (count) => scaled(count, 1000, ["", " k", " M", " G", " T", " P"]);
const asPercent = (share) => `${(100 * share).toFixed(1)}%`;

// A name that is cut loses its start, since its end tells it from the others.
const nameText = (tag, attributes, name) => html(tag, { ...attributes, class: "name" }, html("bdi", {}, name));

// Rows that `by` gives the same key become one, which is the first with the `sums` of all.
function foldRows(rows, { by, sums }) {
  return [...Map.groupBy(rows, by).values()].map((alike) => ({
    ...alike[0],
    ...Object.fromEntries(sums.map((key) => [key, alike[0][key] === null ? null : sum(alike.map((row) => row[key]))])),
    count: alike.length,
  }));
}

// A column is [title, key], or for numbers [title, key, format]. The table sorts, filters, and grows on request.
// With `fold`, the rows that the filter finds are folded, so that any one of them can still be found.
function table(rows, columns, { first, filters = true, order, fold }) {
  let shown = first;
  const body = html("tbody", {});
  const more = html("button", {});
  const filter = html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter" });
  const folds = html("input", { type: "checkbox", checked: "" });
  if (fold) columns = [["Count", "count", (count = 1) => String(count)], ...columns];
  const texts = columns.filter(([, , format]) => !format).map(([, key]) => key);

  function cell(row, [, key, format]) {
    if (key === "name" || key === "node") return nameText("td", { title: row[key] }, row.short_name ?? row[key]);
    if (!format) return html("td", { title: row[key] }, row[key]);
    const bar = { class: "number share", style: `--share: ${100 * row[key]}%` };
    return html("td", format === asPercent ? bar : { class: "number" }, format(row[key]));
  }
  function draw() {
    const wanted = filter.value.toLowerCase();
    let found = rows.filter((row) => texts.some((key) => row[key].toLowerCase().includes(wanted)));
    if (fold && folds.checked) found = foldRows(found, fold);
    if (order) found.sort(order);
    body.replaceChildren(...found.slice(0, shown).map((row) => html("tr", {}, columns.map((c) => cell(row, c)))));
    more.hidden = found.length <= shown;
    more.textContent = `Show more of the other ${found.length - shown}`;
  }
  const heads = columns.map(([title, key, format]) => {
    const head = html("th", format ? { class: "number" } : {}, title);
    head.onclick = () => {
      const rises = head.ariaSort ? head.ariaSort === "descending" : !format;
      for (const other of heads) other.ariaSort = null;
      head.ariaSort = rises ? "ascending" : "descending";
      order = (a, b) => (rises ? 1 : -1) * (format ? a[key] - b[key] : a[key].localeCompare(b[key]));
      draw();
    };
    return head;
  });
  filter.oninput = folds.onchange = draw;
  more.onclick = () => {
    shown += 500;
    draw();
  };
  draw();
  const whole = html("table", {}, html("thead", {}, html("tr", {}, heads)), body);
  const folding = fold ? [html("label", {}, folds, "One row for identical layers")] : [];
  return html("div", { class: "table" }, filters ? [filter] : [], folding, whole, more);
}

// Parts have a label and an amount. Without a title for the amounts, only their shares are shown.
function partsTable(parts, title, format) {
  const whole = sum(parts.map((part) => part.amount));
  return table(
    parts.map((part) => ({ ...part, share: part.amount / whole })),
    [["Part", "label"], ...(title ? [[title, "amount", format]] : []), ["Share", "share", asPercent]],
    { first: parts.length, filters: false },
  );
}
