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
      if (!outer.children.has(name))
        outer.children.set(name, scope(name, name.slice(outer === root ? 0 : outer.name.length + 1), outer));
      path.push(outer.children.get(name));
    }
    const leaf = { ...scope(layer.name, layer.steps, path.at(-1)), layer };
    leaf.parent.children.set(layer, leaf);
    for (const part of [...path, leaf]) for (const key of Object.keys(MEASURES)) part[key] += layer[key];
  }
  return root;
}

function showScopes(layers, onLayer) {
  let top = scopeTree(layers);
  let key = "us";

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
      width > 0.02 ? [html("b", {}, scope.label), " ", amount] : [],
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
  draw(top);
}
