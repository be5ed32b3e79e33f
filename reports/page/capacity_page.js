showHeader(`${data.headline}.`);

const SERIES_COLOURS = ["#3b82c4", "#e08a2e", "#3fa45b", "#c4473b", "#8e62c4", "#2ba8a8", "#b5972b", "#8a8f98"];

// After the best deployment come each card's best curves, before any card's second best, so that the lines compare cards.
const withCurves = data.candidates.filter((one) => one.curve.length > 0);
const bestOfEach = [...Map.groupBy(withCurves, (one) => one.device).values()].map(([best]) => best);
const drawn = [...new Set([...data.candidates.slice(0, 1), ...bestOfEach, ...data.candidates])].slice(0, SERIES_COLOURS.length);
const nameOf = (one) => `${one.device} ${one.prefill ? one.layout : one.parallel}`;

function throughputChart(key, title, limitUs) {
  const points = drawn.flatMap((one) => [one, ...one.curve]);
  const times = [...points.map((point) => point[key]), limitUs].filter((us) => us > 0);
  if (times.length === 0) return "Each answer has one token.";
  const across = { ...logAxis(times), format: asTime, title: `${title}, ${data.statistic}` };
  const most = largest(points.map((point) => point.tokens_per_second_per_gpu));
  const up = { ...linearAxis(1.1 * most, DECIMAL_STEPS), format: asCount, title: "output tokens a second, for each GPU" };
  return chart(across, up, (x, y) => {
    const mark = (point, label, style) =>
      svg(
        "circle",
        { cx: x(point[key]), cy: y(point.tokens_per_second_per_gpu), ...style },
        svg("title", {}, `${label}\n${asTime(point[key])}, ${asCount(point.tokens_per_second_per_gpu)} tokens/s a GPU`),
      );
    const series = drawn.flatMap((one, i) => {
      if (!(one[key] > 0)) return [];
      const stroke = SERIES_COLOURS[i];
      const line = one.curve.map((point) => `${x(point[key])},${y(point.tokens_per_second_per_gpu)}`).join(" ");
      return [
        svg("polyline", { points: line, fill: "none", stroke }),
        ...one.curve.map((point) =>
          mark(point, `${nameOf(one)}, ${point.concurrency} clients`, { r: 2.5, stroke, fill: point.meets_limits ? stroke : "Canvas" }),
        ),
        mark(one, `${one.gpus} ${one.device} as ${one.layout}`, { class: "ring", r: i === 0 ? 7 : 5, stroke }),
      ];
    });
    const limit = limitUs ? [svg("path", { class: "limit", d: `M${x(limitUs)} ${PLOT.top}V${PLOT.bottom}` })] : [];
    return [...limit, ...series];
  });
}

byId("curves").hidden = drawn.length === 0;
if (drawn.length > 0) {
  byId("per-token").append(throughputChart("per_token_us", "each token", data.max_per_token_us));
  byId("first-token").append(throughputChart("first_token_us", "the first token", data.max_first_token_us));
  byId("legend").append(...legend(drawn.map((one, i) => [nameOf(one), SERIES_COLOURS[i]])));
}
byId("memory").append(partsTable(data.memory, "Memory", asBytes));
byId("time").append(partsTable(data.time));

const asCost = (cost) => (cost === null ? "" : cost.toLocaleString("en", { maximumSignificantDigits: 3 }));
const costColumns = [["An hour", "cost_per_hour", asCost], ["A million tokens", "cost_per_million_tokens", asCost]];
byId("candidates").append(
  table(
    data.candidates,
    [
      ["Device", "device"],
      ["GPUs", "gpus", String],
      ["Replicas", "layout"],
      ["First token", "first_token_us", asTime],
      ["Each token", "per_token_us", asTime],
      ["Tokens/s", "tokens_per_second", asCount],
      ...(data.candidates.some((one) => one.cost_per_hour !== null) ? costColumns : []),
      ["Why not", "reason"],
    ],
    { first: 15 },
  ),
);
