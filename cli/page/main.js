// The header, and the two things that the views share: the selection and the search.

function drawHeader(model, find) {
  const { layers } = model;
  document.title = `${model.model} · Tensorkiln`;
  byId("model").textContent = model.model;
  byId("device").textContent = `${model.device} · Tensorkiln ${model.version}`;
  const nodes = new Set(layers.flatMap((layer) => layer.nodes));
  const totals = [
    ["Time, layer by layer", timeText(model.ms)],
    ["Floor", timeText(model.floorMs)],
    [`Layers, from ${countText(nodes.size, "node")}`, layers.length.toLocaleString("en")],
    ["Products", flopText(sum(layers, (layer) => layer.flops))],
    ["Weights", sizeText(model.weightBytes)],
    ["Arena", sizeText(model.arenaBytes)],
  ];
  byId("totals").append(...totals.map(([term, value]) => element("div", element("dt", term), element("dd", value))));

  const times = new Map();
  for (const { kind, ms } of layers) times.set(kind, (times.get(kind) ?? 0) + ms);
  for (const [kind, ms] of [...times].sort((a, b) => b[1] - a[1])) {
    const query = `kind:${kind}`;
    const toggle = () => find(byId("search").value === query ? "" : query);
    const share = button("button", `${kind} ${shareText(ms, model.ms)}`, toggle);
    share.style.flex = `${model.ms > 0 ? (100 * ms) / model.ms : 1} 1 0`;
    byId("kinds").append(colored(share, kind));
  }
}

function main() {
  const model = readModel();
  const graph = new GraphView(model, select);
  const strips = new Strips(model, select);
  const list = new LayerList(model, select);
  const details = new Details(model, select);

  function select(layer, { reveal = true } = {}) {
    for (const view of [graph, strips, list, details]) view.showSelection(layer);
    if (layer && reveal) graph.reveal(layer);
    history.replaceState(null, "", layer ? layer.label : location.pathname + location.search);
  }

  function find(query) {
    if (byId("search").value !== query) byId("search").value = query;
    const matches = search(model, query);
    for (const view of [graph, strips, list]) view.showMatches(matches);
    const ms = sum(matches, (layer) => layer.ms);
    const count = countText(matches.length, "layer");
    byId("found").textContent = `${count}, ${timeText(ms)}, ${shareText(ms, model.ms)} of the time`;
  }

  function onKey(event) {
    const typing = event.target === byId("search");
    const step = { ArrowDown: 1, ArrowUp: -1, Enter: typing && (event.shiftKey ? -1 : 1) }[event.key];
    if (step) {
      select(list.neighbour(step));
    } else if (event.key === "/" && !typing) {
      byId("search").select();
    } else if (event.key === "Escape") {
      find("");
      select(null);
    } else {
      return;
    }
    event.preventDefault();
  }

  const followAddress = () => select(model.layers.find((layer) => layer.label === location.hash) ?? null);
  drawHeader(model, find);
  find("");
  followAddress();
  byId("search").addEventListener("input", (event) => find(event.target.value));
  addEventListener("keydown", onKey);
  addEventListener("hashchange", followAddress);
}

main();
