showHeader(`${data.device}. All times are predicted.`);

const signed = (format) => (value) => (Math.abs(value) < 0.005 ? "" : (value > 0 ? "+" : "-") + format(Math.abs(value)));
const unlessZero = (us) => (us > 0 ? asTime(us) : "");
const largestChangeFirst = (a, b) => Math.abs(b.change_us) - Math.abs(a.change_us);
const AMOUNTS = [
  ["Time", "change_us", signed(asTime)],
  ["Before", "before_us", unlessZero],
  ["After", "after_us", unlessZero],
  ["MACs", "macs", signed(asCount)],
  ["Weights", "weight_bytes", signed(asBytes)],
  ["Results", "result_bytes", signed(asBytes)],
];

function gapChart(steps) {
  let gap = 0;
  const gaps = [0, ...steps.map((step) => (gap += step.change_us))];
  const low = 1.1 * smallest(gaps);
  const span = 1.1 * largest(gaps) - low || 1;
  const step = DECIMAL_STEPS.find((size) => span / size <= 5);
  const ticks = [];
  for (let count = Math.ceil(low / step); count * step <= low + span; ++count) ticks.push(count * step);
  const up = { at: (us) => (us - low) / span, ticks, format: (us) => signed(asTime)(us) || "0", title: "change so far" };
  const across = { ...linearAxis(steps.length || 1, DECIMAL_STEPS.filter((size) => size >= 1)), format: asCount, title: "steps" };
  const tip = svg("title", {});
  const picture = chart(across, up, (x, y) => {
    const stairs = steps.map((_, i) => `V${y(gaps[i + 1]).toFixed(1)}H${x(i + 1).toFixed(1)}`);
    return [svg("path", { class: "area", d: `M${x(0)} ${y(0)}${stairs.join("")}V${y(0)}Z` }, tip)];
  });
  picture.onpointermove = (event) => {
    const at = steps[Math.floor((steps.length * (pointerIn(picture, event).x - PLOT.left)) / (PLOT.right - PLOT.left))];
    tip.textContent = at ? `${at.name}\n${at.change} ${signed(asTime)(at.change_us)}` : "";
  };
  return picture;
}

const totalRow = (tag, [title, ...amounts]) =>
  html("tr", {}, html(tag, {}, title), amounts.map((amount) => html(tag, { class: "number" }, amount)));
byId("totals").append(
  html("table", {}, totalRow("th", ["", "Before", "After", "Change"]), data.totals.map((row) => totalRow("td", row))),
);
byId("gap").append(gapChart(data.steps));
byId("scopes").hidden = data.scopes.length === 0;
byId("by-scope").append(table(data.scopes, [["Scope", "name"], ...AMOUNTS], { first: 10 }));

const changed = data.steps.filter((step) => step.change !== "same");
byId("by-step").append(
  changed.length === 0
    ? "Both run the same steps."
    : table(changed, [["Node", "name"], ["Change", "change"], ["Op", "steps"], ["What", "what"], ...AMOUNTS], {
        first: 15,
        order: largestChangeFirst,
        fold: { by: (step) => step.form, sums: AMOUNTS.map(([, key]) => key) },
      }),
);
