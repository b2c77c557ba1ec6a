// The data that kiln wrote, with what the views derive from it.

const KINDS = [
  ["attention", /^attention$/],
  ["convolution", /^conv/],
  ["matmul", /^matmul$/],
  ["reduction", /^(reduce|arg_reduce|scan|softmax|normalize|sort|pool|suppress)$/],
  ["movement", /^(copy|reshape|transpose|expand|slice|concat|pad|gather|scatter|compact|input)$/],
];

function kindOf(layer) {
  if (layer.onHost) return "host";
  const primitives = layer.name.split("+");
  const found = KINDS.find(([, pattern]) => primitives.some((name) => pattern.test(name)));
  return found ? found[0] : "elementwise";
}

/** The node that a layer is best known by: the one that multiplies, or else the first. */
function leadingNode(layer) {
  const heavy = layer.operators.findIndex((name) => /Conv|MatMul|Gemm|Attention/.test(name));
  return layer.nodes[Math.max(heavy, 0)] ?? "";
}

function deriveLayer(layer, index) {
  const tensors = [...layer.reads, ...layer.writes];
  const kind = kindOf(layer);
  const floorMs = Math.max(layer.computeMs, layer.memoryMs);
  const words = [layer.name, layer.tactic, ...layer.nodes, ...layer.operators, ...layer.outputs];
  for (const use of tensors) words.push(use.name, typeText(use), layoutText(use));
  Object.assign(layer, {
    index,
    kind,
    floorMs,
    label: `#${index}`,
    source: leadingNode(layer),
    words: `${words.join("\n")}\nkind:${kind}`.toLowerCase(),
  });
}

/** Gives layers and ports their `from` and `to` edges, and lists them in the order of a run. */
function connect({ inputs, layers, outputs }) {
  const port = (tensor) => ({ ...tensor, isPort: true, label: tensor.name, from: [], to: [] });
  const sources = new Map(inputs.map((input) => [input.name, port(input)]));
  const link = (from, to, inside = false) => {
    if (from === to || to.from.some((edge) => edge.from === from)) return;
    const edge = { from, to, inside };
    from.to.push(edge);
    to.from.push(edge);
  };
  for (const layer of layers) Object.assign(layer, { from: [], to: [] });

  const following = new Map();
  const unproduced = [];
  for (const output of outputs.map(port)) {
    for (const producer of output.producers) link(layers[producer], output);
    const last = layers[largest(output.producers, (index) => index)];
    if (output.producers.length === 0) unproduced.push(output);
    else following.set(last, [...(following.get(last) ?? []), output]);
  }

  const vertices = new Set();
  for (const layer of layers) {
    for (const read of layer.reads) {
      if (read.place === "input") {
        vertices.add(sources.get(read.name));
        link(sources.get(read.name), layer);
      }
      for (const producer of read.producers) link(layers[producer], layer);
    }
    if (layer.from.length === 0 && layer.parent !== null) link(layers[layer.parent], layer, true);
    for (const vertex of [layer, ...(following.get(layer) ?? [])]) vertices.add(vertex);
  }
  const ordered = [...new Set([...vertices, ...sources.values(), ...unproduced])];
  ordered.forEach((vertex, position) => (vertex.position = position));
  return ordered;
}

function readModel() {
  const model = JSON.parse(byId("data").textContent);
  model.layers.forEach(deriveLayer);
  model.vertices = connect(model);
  model.ms = sum(model.layers, (layer) => layer.ms);
  model.floorMs = sum(model.layers, (layer) => layer.floorMs);
  model.slowestMs = largest(model.layers, (layer) => layer.ms);
  return model;
}

/** The layers that have every word of the query. "#12" is a layer's number. */
function search(model, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const has = (layer, word) => layer.words.includes(word) || layer.label === word;
  return model.layers.filter((layer) => words.every((word) => has(layer, word)));
}
