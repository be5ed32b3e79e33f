const backing = data.calibrated_share > 0 ? `${asPercent(data.calibrated_share)} of the prediction is` : "not";
const sizes = data.inputs.slice(0, 4).join(", ") + (data.inputs.length > 4 ? `, and ${data.inputs.length - 4} more` : "");
showHeader(
  `${data.device}, in ${data.precision}, with the ${data.runtime} runtime; ${backing} calibrated. ` +
    `${sizes && `Inputs: ${sizes}. `}The charts show ${data.is_measured ? "measured" : "predicted"} times.`,
);
if (data.step) showStep(data.step);

for (const layer of data.schedule) layer.us = data.is_measured ? layer.measured_us : layer.predicted_us;
const totalUs = sum(data.schedule.map((layer) => layer.us)) || 1;
for (const layer of data.schedule) layer.share = layer.us / totalUs;
const slowestFirst = (a, b) => b.us - a.us;
const layers = data.schedule.filter((layer) => layer.bound !== "none").sort(slowestFirst);

const ops = [...Map.groupBy(layers, (layer) => layer.steps)].map(([op, members]) => {
  const us = sum(members.map((layer) => layer.us));
  return { op, count: members.length, us, share: us / totalUs };
});
byId("by-op").append(
  table(
    ops.sort(slowestFirst),
    [["Op", "op"], ["Nodes", "count", String], ["Time", "us", asTime], ["Share", "share", asPercent]],
    { first: 9, filters: false },
  ),
);
byId("roofline").append(roofline(layers, data.roofs, data.gigabytes_per_second));
byId("memory").append(memoryChart(data.schedule));
if (data.memory_curve.length > 0) {
  byId("trade").hidden = false;
  byId("curve").append(tradeChart(data.memory_curve));
}
if (data.quantized_layers.length > 0) {
  byId("quantized").hidden = false;
  byId("arithmetic").append(
    table(
      data.quantized_layers,
      [
        ["Layer", "name"],
        ["Arithmetic", "arithmetic"],
        ["In fp32", "float_us", asTime],
        ["Saving", "saving_us", (us) => (us < 0 ? "-" : "") + asTime(Math.abs(us))],
        ["Error alone", "error", (error) => (error === null ? "" : error.toPrecision(2))],
        ["Why not", "reason"],
      ],
      { first: 10 },
    ),
  );
}
byId("by-layer").append(
  table(
    layers,
    [
      ["Node", "name"],
      ["Op", "steps"],
      ["Kernel", "kernel"],
      ["Output", "type"],
      ["Bound", "bound"],
      ["Flops", "flops", asCount],
      ["Traffic", "bytes", asBytes],
      ["Predicted", "predicted_us", asTime],
      ...(data.is_measured ? [["Measured", "measured_us", asTime]] : []),
      ["Share", "share", asPercent],
    ],
    {
      first: 10,
      order: slowestFirst,
      fold: { by: (layer) => layer.form, sums: ["us", "share", "flops", "bytes", "predicted_us", "measured_us"] },
    },
  ),
);
const layerNamed = new Map(data.schedule.map((layer) => [layer.name, layer]));
const afterNamed = new Map(data.after.map((node) => [node.name, node]));
showScopes(data.schedule, (layer) =>
  showDetails(afterNamed.get(layer.name) ?? { ...layer, operands: [], replaced: [] }, layer),
);
showGraphs(data, (node) => showDetails(node, afterNamed.get(node.name) === node ? layerNamed.get(node.name) : undefined));
byId("removed").hidden = data.removals.length === 0;
byId("removals").append(
  table(data.removals, [["Nodes", "nodes", String], ["Pass", "pass"], ["What it does", "description"]], {
    first: data.removals.length,
    filters: false,
  }),
);
byId("decided").hidden = data.decisions.length === 0;
byId("decisions").append(
  table(
    data.decisions.map((made) => ({ ...made, outcome: made.applied ? "applied" : `refused: ${made.reason}` })),
    [
      ["Pass", "pass"],
      ["Node", "node"],
      ["Rewrite", "rewrite"],
      ["Before", "before_us", asTime],
      ["After", "after_us", asTime],
      ["Outcome", "outcome"],
    ],
    {
      first: 15,
      order: (a, b) => Math.abs(b.before_us - b.after_us) - Math.abs(a.before_us - a.after_us),
      fold: {
        by: (made) => JSON.stringify([made.pass, made.rewrite, made.outcome, made.before_us, made.after_us]),
        sums: ["before_us", "after_us"],
      },
    },
  ),
);

const withCode = (message) => message.split(/`(grapnel [^`]*)`/).map((part, i) => (i % 2 ? html("code", {}, part) : part));
if (data.advice.length > 0) {
  byId("advised").hidden = false;
  byId("advice").append(
    ...data.advice.map(({ saving, share, message, flags }) =>
      html(
        "tr",
        {},
        html("td", { class: "number share", style: `--share: ${100 * share}%` }, saving),
        html("td", {}, withCode(message), flags ? [" ", html("code", {}, flags)] : []),
      ),
    ),
  );
  const link = html("a", { href: "#advised" }, html("b", {}, data.advice[0].saving), html("span", { class: "quiet" }, "could be saved; see the advice"));
  // In a notebook's frame, following the link would load the notebook itself.
  link.onclick = (event) => {
    event.preventDefault();
    byId("advised").scrollIntoView();
  };
  byId("figures").append(html("div", {}, link));
}
