// A graph is drawn as a row for each node, with its edges in lanes beside them. Only the rows in view exist.
const ROW = 22;
const LANE = 10;
const LANES_SHOWN = 12;
const ROWS_IN_VIEW = 26;

// A node's result keeps a lane until its last reader.
function assignLanes(nodes) {
  nodes.forEach((node, row) => {
    node.last = row;
    for (const input of node.inputs) nodes[input].last = row;
  });
  const busyUntil = [];
  nodes.forEach((node, row) => {
    const free = busyUntil.findIndex((last) => last <= row);
    node.lane = free >= 0 ? free : Math.min(busyUntil.length, LANES_SHOWN - 1);
    busyUntil[node.lane] = Math.max(busyUntil[node.lane] ?? 0, node.last);
  });
  return busyUntil.length;
}

// Numbers the sets of names that were rewritten together. Sets that share a name are one group.
function findGroups(sets) {
  const parents = new Map();
  function root(name) {
    while (parents.get(name) !== name) {
      parents.set(name, parents.get(parents.get(name)));
      name = parents.get(name);
    }
    return name;
  }
  for (const names of sets) {
    for (const name of names) {
      if (!parents.has(name)) parents.set(name, name);
      parents.set(root(name), root(names[0]));
    }
  }
  const numbers = new Map();
  for (const name of parents.keys()) if (!numbers.has(root(name))) numbers.set(root(name), numbers.size);
  return (name) => (parents.has(name) ? numbers.get(root(name)) : undefined);
}

class GraphView {
  constructor(pane, nodes, groupOf, onChoose) {
    Object.assign(this, { pane, nodes, groupOf, onChoose, isChosen: () => false });
    this.margin = LANE * (assignLanes(nodes) + 1);
    this.sheet = html("div", { style: `height: ${ROW * nodes.length}px` });
    pane.append(this.sheet);
    pane.onscroll = () => this.draw();
    this.draw();
  }

  choose(isChosen, scrolls) {
    this.isChosen = isChosen;
    const row = this.nodes.findIndex(isChosen);
    if (scrolls && row >= 0) this.pane.scrollTop = ROW * (row - 5);
    this.draw();
  }

  draw() {
    const first = Math.max(0, Math.floor(this.pane.scrollTop / ROW) - ROWS_IN_VIEW);
    const rows = this.nodes.slice(first, first + 3 * ROWS_IN_VIEW);
    const x = (node) => LANE * (node.lane + 1);
    const y = (row) => ROW * (Math.min(Math.max(row - first, -2), rows.length + 2) + 0.5);
    let edges = "";
    this.nodes.slice(0, first + rows.length).forEach((node, row) => {
      if (node.last > row && node.last >= first) edges += `M${x(node)} ${y(row)}V${y(node.last - 1)}`;
      for (const input of row >= first ? node.inputs : [])
        edges += `M${x(this.nodes[input])} ${y(row - 1)}q0 ${ROW} ${x(node) - x(this.nodes[input])} ${ROW}`;
    });
    this.sheet.replaceChildren(
      ...rows.map((node, i) => this.rowOf(node, first + i)),
      svg(
        "svg",
        { width: this.margin, height: ROW * rows.length, style: `top: ${ROW * first}px` },
        svg("path", { d: edges }),
        rows.map((node, i) => svg("circle", { cx: x(node), cy: y(first + i), r: 3 })),
      ),
    );
  }

  rowOf(node, row) {
    const group = this.groupOf(node.name);
    const hue = group === undefined ? "" : `--hue: ${(210 + 137 * group) % 360}`;
    const element = html(
      "div",
      {
        class: `row${hue ? " fused" : ""}${this.isChosen(node) ? " chosen" : ""}`,
        style: `top: ${ROW * row}px; padding-left: ${this.margin}px; ${hue}`,
        title: [node.name, node.steps, node.type].join("\n"),
      },
      html("b", {}, node.steps),
      nameText("span", {}, node.name),
      html("span", { class: "quiet" }, node.type),
    );
    element.onclick = () => this.onChoose(node, this);
    return element;
  }
}

function showGraphs({ before, after, decisions, nodes_before, nodes_after }, onClick) {
  const groupOf = findGroups([
    ...decisions.filter((made) => made.applied && made.replaced.length > 1).map((made) => made.replaced),
    ...after.filter((node) => node.replaced.length > 0).map((node) => [node.name, ...node.replaced]),
  ]);
  const keyOf = (node) => groupOf(node.name) ?? node.name;
  function choose(chosen, clicked) {
    for (const view of views) view.choose((node) => keyOf(node) === keyOf(chosen), view !== clicked);
    if (clicked) onClick(chosen);
  }
  const views = [new GraphView(byId("before"), before, groupOf, choose), new GraphView(byId("after"), after, groupOf, choose)];
  byId("before-title").textContent = `Before: the file's ${nodes_before} nodes`;
  byId("after-title").textContent = nodes_after === null ? "After: as it would run" : `After: ${nodes_after} nodes`;

  const find = byId("find");
  let skipped = 0;
  function search(skip) {
    const found = [...before, ...after].filter((node) => node.name.toLowerCase().includes(find.value.toLowerCase()));
    skipped = skip;
    if (found.length > 0) choose(found[skip % found.length], null);
  }
  find.oninput = () => search(0);
  find.onkeydown = (event) => {
    if (event.key === "Enter") search(skipped + 1);
  };
}
