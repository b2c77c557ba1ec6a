// All that is known of the selected layer, or of the model while none is.

class Details {
  constructor(model, select) {
    Object.assign(this, { model, select });
  }

  showSelection(layer) {
    byId("details").replaceChildren(layer ? colored(this.ofLayer(layer), layer.kind) : this.ofModel());
    byId("details").scrollTop = 0;
  }

  link(layer) {
    return button("button.link", `${layer.label} ${layer.name}`, () => this.select(layer));
  }

  /** `rows` are pairs of a term and its value. Those without a value are left out. */
  static facts(rows) {
    const given = rows.filter(([, value]) => value);
    return element("dl", given.flatMap(([term, value]) => [element("dt", term), element("dd", value)]));
  }

  static section(title, items) {
    return items.length > 0 && element("div", element("h3", title), element("ul", items));
  }

  ofModel() {
    const { layers, inputs, outputs, productRates, bytesPerSecond } = this.model;
    const port = (tensor) => element("li", element("b", tensor.name), element("div.mono", typeText(tensor)));
    const excess = (layer) => layer.ms - layer.floorMs;
    const furthest = layers.filter((layer) => excess(layer) > 0).sort((a, b) => excess(b) - excess(a));
    return element(
      "div",
      element("h2", "Overview"),
      element("p.faint", "Choose a layer in the list, the graph or a chart. The arrow keys step through the list."),
      Details.section("Furthest above their floors", furthest.slice(0, 3).map((layer) =>
        element("li", this.link(layer), element("span.faint", ` by ${timeText(excess(layer))}`)),
      )),
      Details.section("Inputs", inputs.map(port)),
      Details.section("Outputs", outputs.map(port)),
      element("h3", "Measured on this device"),
      Details.facts([
        ...productRates.map((rate) => [`${rate.factors} products`, `${flopText(rate.flopsPerSecond)}/s`]),
        ["Memory", rateText(bytesPerSecond)],
      ]),
      element("p.faint", "A layer's floor is the longer of its products and its reads and writes at these " +
        "rates. It can beat that while its tensors are in a cache."),
    );
  }

  ofLayer(layer) {
    const readers = layer.to.map((edge) => edge.to).filter((vertex) => !vertex.isPort);
    const untimed = layer.onHost ? "A step of the host's, which is not timed." : "It did not run with these inputs.";
    return element(
      "div",
      element("h2", element("span.faint", `${layer.label} `), layer.name),
      layer.timed ? meter(layer, layer.ms) : element("p.faint", untimed),
      Details.facts([
        ...(layer.timed ? this.figures(layer) : [["Gives", layer.outputs.join(", ")]]),
        ["Tactic", layer.tactic],
        ["Inside", layer.parent !== null && this.link(this.model.layers[layer.parent])],
      ]),
      Details.section("Source nodes", layer.nodes.map((name, i) =>
        element("li", element("span.mono", name), element("span.faint", ` ${layer.operators[i]}`)),
      )),
      Details.section("Reads", layer.reads.map((use) => this.ofTensor(use))),
      Details.section("Writes", layer.writes.map((use) => this.ofTensor(use))),
      Details.section("Read by", readers.map((reader) => element("li", this.link(reader)))),
    );
  }

  figures({ ms, floorMs, computeMs, memoryMs, flops, bytes, parent }) {
    const perSecond = (amount) => (ms > 0 ? (1000 * amount) / ms : 0);
    return [
      ["Time", `${timeText(ms)}, ${shareText(ms, this.model.ms)} of the model`],
      ["Floor", `${timeText(floorMs)}, set by ${computeMs > memoryMs ? "products" : "memory"}`],
      ["Products", flops > 0 && `${flopText(flops)} at ${flopText(perSecond(flops))}/s`],
      ["Memory", `${sizeText(bytes)} at ${rateText(perSecond(bytes))}`],
      ["Trips", this.model.layers[parent]?.name === "loop" && "These figures are sums over all"],
    ];
  }

  ofTensor(use) {
    const block = this.model.arena[use.block];
    const place = block ? `arena at ${sizeText(block.offset)}` : `${use.place} ${use.name}`;
    return element(
      "li",
      element("div.mono", `${typeText(use)} ${layoutText(use)}`),
      element("span.faint", use.bytes > 0 ? `${sizeText(use.bytes)}, ${place} ` : `${place} `),
      use.producers.map((index) => this.link(this.model.layers[index])),
    );
  }
}
