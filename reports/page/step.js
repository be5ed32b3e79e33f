// A training step on several cards.

const ACTIVITY_COLOURS = { forward: "#3b82c4", backward: "#3fa45b", update: "#8e62c4", gather: "#e08a2e", reduce: "#c4473b" };

// A lane's spans are [activity, start, end, micro-batch]. All those of one colour are one path, so that a deep
// pipeline stays a few elements. Odd micro-batches are paler, which shows where each one ends.
function timelineChart(lanes) {
  const [left, right, pitch, height] = [150, 1180, 22, 18];
  const endUs = largest(lanes.map((lane) => largest(lane.spans.map((span) => span[2])))) || 1;
  const x = (us) => left + ((right - left) * us) / endUs;
  const bottom = lanes.length * pitch;
  const rows = lanes.flatMap((lane, row) => [
    svg("text", { x: left - 8, y: row * pitch + 13, "text-anchor": "end" }, lane.name),
    ...[...Map.groupBy(lane.spans, (span) => `${span[0]} ${span[3] % 2 === 1}`).values()].map((spans) =>
      svg("path", {
        class: spans[0][0],
        fill: ACTIVITY_COLOURS[spans[0][0]],
        opacity: spans[0][3] % 2 === 1 ? 0.7 : 1,
        d: spans.map(([, from, to]) => `M${x(from).toFixed(2)} ${row * pitch}v${height}H${x(to).toFixed(2)}v-${height}Z`).join(""),
      }),
    ),
  ]);
  const ticks = linearAxis(endUs, DECIMAL_STEPS).ticks.flatMap((us) => [
    svg("path", { class: "grid", d: `M${x(us)} 0V${bottom}` }),
    svg("text", { x: x(us), y: bottom + 14, "text-anchor": "middle" }, asTime(us)),
  ]);
  const tip = svg("title", {});
  const frame = { class: "chart tall", viewBox: `0 0 1200 ${bottom + 20}`, role: "img", "aria-label": "each rank's timeline" };
  const picture = svg("svg", frame, tip, ticks, rows);
  picture.onpointermove = (event) => {
    const at = pointerIn(picture, event);
    const found = lanes[Math.floor(at.y / pitch)]?.spans.find(([, from, to]) => x(from) <= at.x && at.x <= x(to));
    const [activity, from, to, microBatch] = found ?? [];
    tip.textContent = found ? `${activity}${microBatch < 0 ? "" : ` of micro-batch ${microBatch}`}, ${asTime(to - from)}` : "";
  };
  return picture;
}

function showStep(step) {
  byId("step").hidden = false;
  // That chart is of the graph that was priced, which may have one layer for many.
  byId("memory").parentElement.hidden = true;
  byId("layout").textContent = `${step.layout}. The ranks of a stage share a timeline, whose gaps are waits.`;
  byId("timeline").append(timelineChart(step.lanes), html("p", {}, legend(Object.entries(ACTIVITY_COLOURS))));
  byId("step-time").append(partsTable(step.time, "Time", asTime));
  byId("step-memory").append(partsTable(step.memory, "Memory", asBytes));
  if (step.ranking.length === 0) return;
  byId("layouts").hidden = false;
  const columns = [
    ["Parallel", "parallel"],
    ["Shard", "shard"],
    ["Checkpoint", "checkpoint"],
    ["Micro-batches", "micro_batches", String],
    ["Time", "time_us", asTime],
    ["Peak memory", "peak_bytes", asBytes],
    ["Utilization", "utilization", asPercent],
  ];
  byId("ranking").append(table(step.ranking, columns, { first: 10 }));
}
