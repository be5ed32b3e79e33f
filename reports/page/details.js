// All that the page knows of one node. `layer` is its entry in the schedule, if it runs.
function showDetails(node, layer) {
  const facts = [
    ["Op", node.steps],
    ["Attributes", node.attributes],
    ["Operands", node.operands.join("\n")],
    ["Result", node.type],
    ["Kernel", layer?.kernel],
    ["Time", layer && `${asTime(layer.us)}, bound by ${layer.bound}`],
    ["Work", layer && `${asCount(layer.flops)} flops, ${asBytes(layer.bytes)} of traffic`],
    ["Replaces", node.replaced.join("\n")],
  ];
  const close = html("button", { "aria-label": "Close" }, "×");
  close.onclick = () => (byId("details").hidden = true);
  byId("details").replaceChildren(
    close,
    html("h3", {}, node.name),
    html("dl", {}, facts.filter(([, value]) => value).flatMap(([title, value]) => [html("dt", {}, title), html("dd", {}, value)])),
  );
  byId("details").hidden = false;
}
