// An icicle chart: the model along the top, and below each scope the scopes and nodes inside it.
const LEVELS_SHOWN = 6;
const THINNEST_SHARE = 0.002;
const MEASURES = {
  us: ["Time", asTime],
  weight_bytes: ["Weights", asBytes],
  result_bytes: ["Results", asBytes],
};

function scopeTree(layers) {
  const scope = (name, label, parent) => ({ name, label, parent, children: new Map(), us: 0, weight_bytes: 0, result_bytes: 0 });
  const root = scope("", "the model", null);
  for (const layer of layers) {
    const path = [root];
    for (const name of layer.scopes) {
      const outer = path.at(-1);
      const part = name.slice(outer === root ? 0 : outer.name.length + 1);
      // Beside its time, a layer's bare number would read as part of that.
      const label = /^\d+$/.test(part) && outer !== root ? `${outer.label}.${part}` : part;
      if (!outer.children.has(name)) outer.children.set(name, scope(name, label, outer));
      path.push(outer.children.get(name));
    }
    const leaf = { ...scope(layer.name, layer.steps, path.at(-1)), layer };
    leaf.parent.children.set(layer, leaf);
    for (const part of [...path, leaf]) for (const key of Object.keys(MEASURES)) part[key] += layer[key];
  }
  return root;
}

const ruler = document.createElement("canvas").getContext("2d");
function textWidth(text, weight) {
  ruler.font = `${weight} 12px system-ui, sans-serif`;
  return ruler.measureText(text).width;
}

// What fits in so many pixels. An amount is shown whole or not at all, since half of one reads as another number.
// A scope's name loses its start, because its end has the layer's number, and an op's loses its end.
function barText(scope, amount, pixels) {
  const room = pixels - 8;
  if (textWidth(scope.label, "bold") + textWidth(` ${amount}`, "normal") <= room) return [html("b", {}, scope.label), " ", amount];
  const letters = [...scope.label];
  for (let kept = Math.min(letters.length, Math.floor(room / 3)); kept >= Math.min(2, letters.length) && kept > 0; --kept) {
    const cut = scope.layer ? `${letters.slice(0, kept).join("")}…` : `…${letters.slice(-kept).join("")}`;
    const text = kept === letters.length ? scope.label : cut;
    if (textWidth(text, "bold") <= room) return [html("b", {}, text)];
  }
  return [];
}

function showScopes(layers, onLayer) {
  let top = scopeTree(layers);
  let key = "us";
  let pixels = 0;

  function bars(scope, left, width, level) {
    if (width < THINNEST_SHARE || level >= LEVELS_SHOWN) return [];
    const amount = MEASURES[key][1](scope[key]);
    const bar = html(
      "button",
      {
        class: scope.layer ? "leaf" : "scope",
        style: `left: ${100 * left}%; width: ${100 * width}%; top: ${26 * level}px`,
        title: `${scope.name || scope.label}\n${amount}`,
      },
      barText(scope, amount, width * pixels),
    );
    bar.onclick = () => (scope.layer ? onLayer(scope.layer) : draw(scope === top ? (top.parent ?? top) : scope));
    byId("icicle").style.height = `${Math.max(26 * (level + 1), byId("icicle").clientHeight)}px`;
    const inner = [...scope.children.values()].flatMap((child) => {
      const share = (width * child[key]) / (scope[key] || 1);
      return bars(child, (left += share) - share, share, level + 1);
    });
    return [bar, ...inner];
  }
  function draw(scope) {
    top = scope;
    pixels = byId("icicle").clientWidth;
    byId("icicle").style.height = "0";
    byId("icicle").replaceChildren(...bars(top, 0, 1, 0));
    byId("scope-path").textContent = top.name;
    for (const button of byId("measures").children) button.ariaPressed = button.value === key;
  }
  for (const [measure, [title]] of Object.entries(MEASURES)) {
    const button = html("button", { value: measure }, title);
    button.onclick = () => {
      key = measure;
      draw(top);
    };
    byId("measures").append(button);
  }
  new ResizeObserver(() => byId("icicle").clientWidth !== pixels && requestAnimationFrame(() => draw(top))).observe(byId("icicle"));
  draw(top);
}
