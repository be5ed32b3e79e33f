const PLOT = { left: 62, right: 410, top: 26, bottom: 244 };
const BOUND_COLOURS = { compute: "#3b82c4", memory: "#e08a2e", launch: "#8a8f98" };

// An axis has `at`, from a value to a fraction of its length, and `ticks`.
function logAxis(values) {
  const low = Math.floor(Math.log10(smallest(values)));
  const high = Math.floor(Math.log10(largest(values) * 1.2)) + 1;
  const step = Math.ceil((high - low) / 6);
  const ticks = [];
  for (let power = low; power <= high; power += step) ticks.push(10 ** power);
  return { at: (value) => (Math.log10(value) - low) / (high - low), ticks, low: 10 ** low, high: 10 ** high };
}

function linearAxis(high, steps) {
  const step = steps.find((size) => high / size <= 5);
  const ticks = [];
  for (let value = 0; value <= high; value += step) ticks.push(value);
  return { at: (value) => value / high, ticks };
}
const POWERS = Array.from({ length: 64 }, (_, power) => power);
const BINARY_STEPS = POWERS.map((power) => 2 ** power);
const DECIMAL_STEPS = POWERS.flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** (power - 6)));

// `marks` gets the functions from values to the picture's coordinates.
function chart(across, up, marks) {
  const x = (value) => PLOT.left + across.at(value) * (PLOT.right - PLOT.left);
  const y = (value) => PLOT.bottom - up.at(value) * (PLOT.bottom - PLOT.top);
  return svg(
    "svg",
    { class: "chart", viewBox: "0 0 440 284", role: "img", "aria-label": `${up.title} over ${across.title}` },
    across.ticks.flatMap((tick) => [
      svg("path", { class: "grid", d: `M${x(tick)} ${PLOT.top}V${PLOT.bottom}` }),
      svg("text", { x: x(tick), y: PLOT.bottom + 16, "text-anchor": "middle" }, across.format(tick)),
    ]),
    up.ticks.flatMap((tick) => [
      svg("path", { class: "grid", d: `M${PLOT.left} ${y(tick)}H${PLOT.right}` }),
      svg("text", { x: PLOT.left - 6, y: y(tick) + 4, "text-anchor": "end" }, up.format(tick)),
    ]),
    svg("text", { x: (PLOT.left + PLOT.right) / 2, y: PLOT.bottom + 34, "text-anchor": "middle" }, across.title),
    svg("text", { x: 0, y: 12 }, up.title),
    marks(x, y),
  );
}

const pointerIn = (picture, event) =>
  new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
const legend = (entries) => entries.map(([name, colour]) => html("span", { class: "key", style: `color: ${colour}` }, `● ${name}`));

const asTeraflops = (gflops) => String(Number((gflops / 1000).toPrecision(3)));

// Each of the `roofs` is the most that one arithmetic can do.
function roofline(layers, roofs, gigabytesPerSecond) {
  const kMostDots = 2000;
  const dots = layers
    .filter((layer) => layer.flops > 0 && layer.bytes > 0 && layer.us > 0)
    .slice(0, kMostDots)
    .map((layer) => ({ layer, intensity: layer.flops / layer.bytes, rate: layer.flops / layer.us / 1e3 }));
  const peaks = roofs.map((roof) => roof.gflops);
  const ridges = peaks.map((gflops) => gflops / gigabytesPerSecond);
  const across = { ...logAxis([...ridges, ...dots.map((dot) => dot.intensity)]), format: asCount, title: "flops per byte" };
  const foot = across.low * gigabytesPerSecond;
  const up = { ...logAxis([...peaks, foot, ...dots.map((dot) => dot.rate)]), format: asTeraflops, title: "TFLOP/s" };
  return chart(across, up, (x, y) => [
    ...roofs.flatMap(({ name, gflops }, i) => [
      svg("path", { class: "roof", d: `M${x(across.low)} ${y(foot)}L${x(ridges[i])} ${y(gflops)}H${PLOT.right}` }),
      svg("text", { x: PLOT.right + 3, y: y(gflops) + 4 }, name),
    ]),
    ...dots.map(({ layer, intensity, rate }) =>
      svg(
        "circle",
        {
          cx: x(intensity),
          cy: y(rate),
          r: Math.max(2, 8 * Math.sqrt(layer.us / dots[0].layer.us)),
          fill: BOUND_COLOURS[layer.bound] ?? BOUND_COLOURS.launch,
          opacity: 0.6,
        },
        svg("title", {}, `${layer.name}\n${layer.steps}, ${asTime(layer.us)}, ${asTeraflops(rate)} TFLOP/s`),
      ),
    ),
    ...Object.entries(BOUND_COLOURS).map(([bound, colour], i) =>
      svg("text", { x: 190 + 80 * i, y: 12, style: `fill: ${colour}` }, `● ${bound}`),
    ),
  ]);
}

function tradeChart(curve) {
  const across = { ...linearAxis(1.05 * curve[0].peak_bytes, BINARY_STEPS), format: asBytes, title: "peak memory" };
  const slowest = largest(curve.map((point) => point.time_us));
  const up = { ...linearAxis(1.1 * slowest || 1, DECIMAL_STEPS), format: asTime, title: "time" };
  return chart(across, up, (x, y) => [
    svg("polyline", {
      points: curve.map((point) => `${x(point.peak_bytes)},${y(point.time_us)}`).join(" "),
      fill: "none",
      stroke: BOUND_COLOURS.compute,
    }),
    ...curve.map((point) =>
      svg(
        "circle",
        { cx: x(point.peak_bytes), cy: y(point.time_us), r: 4, fill: BOUND_COLOURS.compute },
        svg("title", {}, `${asBytes(point.peak_bytes)}, ${asTime(point.time_us)}, ${point.repeated_nodes} nodes run again`),
      ),
    ),
  ]);
}

function memoryChart(schedule) {
  let end = 0;
  const ends = schedule.map((layer) => (end += layer.us));
  const peak = Math.max(1, largest(schedule.map((layer) => layer.live_bytes)));
  const across = { ...linearAxis(end || 1, DECIMAL_STEPS), format: asTime, title: "time" };
  const up = { ...linearAxis(1.1 * peak, BINARY_STEPS), format: asBytes, title: `live bytes, at most ${asBytes(peak)}` };
  const tip = svg("title", {});
  const picture = chart(across, up, (x, y) => {
    const steps = schedule.map((layer, i) => `V${y(layer.live_bytes).toFixed(1)}H${x(ends[i]).toFixed(1)}`);
    return [svg("path", { class: "area", d: `M${x(0)} ${y(0)}${steps.join("")}V${y(0)}Z` }, tip)];
  });
  picture.onpointermove = (event) => {
    const { x } = pointerIn(picture, event);
    const layer = schedule[ends.findIndex((us) => us >= (end * (x - PLOT.left)) / (PLOT.right - PLOT.left))];
    tip.textContent = layer ? `${layer.name}\n${asBytes(layer.live_bytes)} live` : "";
  };
  return picture;
}
