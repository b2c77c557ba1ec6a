// The fused graph. Its first section is drawn at once, and the others while the page is idle.

class GraphView {
  constructor(model, select) {
    Object.assign(this, { model, select, scale: 0.9, bottom: 20, reach: 0, matches: null });
    this.waiting = cutIntoSections(model.vertices);
    this.frame = byId("graph");
    onDrag(this.frame, (dx, dy) => this.frame.scrollBy(-dx, -dy));
    this.frame.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    byId("zoom-in").addEventListener("click", () => this.zoom(1.25));
    byId("zoom-out").addEventListener("click", () => this.zoom(0.8));
    this.drawAll();
    this.reveal(model.vertices[0]);
  }

  drawAll() {
    if (this.waiting.length > 0) this.resize(() => this.drawSection());
    this.frame.ariaBusy = this.waiting.length > 0;
    if (this.waiting.length > 0) setTimeout(() => this.drawAll());
  }

  drawSection() {
    const section = this.waiting.shift();
    const { edges, bottom, reach } = placeSection(section, this.bottom);
    const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
    const lines = svg("svg");
    for (const edge of edges) {
      edge.line = lines.appendChild(svg("path"));
      edge.line.setAttribute("d", pathThrough(edge.points));
      edge.line.classList.add("edge");
      edge.line.classList.toggle("inside", edge.inside);
    }
    byId("world").prepend(lines);
    // The browser skips a section that is out of view, and clips one to its area.
    const area = { left: -reach - 90, top: this.bottom - 8, width: 2 * (reach + 90), height: bottom - this.bottom + 8 };
    const cards = section.map((vertex) => this.drawVertex(vertex, area));
    byId("world").append(positioned(element("div.section", cards), area));
    Object.assign(this, { bottom, reach: Math.max(this.reach, reach) });
  }

  drawVertex(vertex, area) {
    const { x, y, width, height } = vertex.box;
    vertex.drawn = element(
      "div.vertex",
      vertex.isPort ? this.drawPort(vertex) : this.drawCard(vertex),
      this.drawFarEnds(vertex, "from", (label) => `${label} ⇢`),
      this.drawFarEnds(vertex, "to", (label) => `⇢ ${label}`),
    );
    positioned(vertex.drawn, { left: x - width / 2 - area.left, top: y - height / 2 - area.top, width, height });
    vertex.drawn.classList.toggle("idle", vertex.timed === false && !vertex.onHost);
    this.dim(vertex);
    return vertex.drawn;
  }

  drawPort(port) {
    return element("div.port", element("div.clip", element("b", port.name)), element("div.clip.mono", typeText(port)));
  }

  drawCard(layer) {
    const result = layer.writes[0];
    const others = layer.nodes.length > 1 ? ` +${layer.nodes.length - 1}` : "";
    const tactic = layer.tactic && ` · ${layer.tactic}`;
    const card = element(
      "div.card",
      element("div.clip", element("span.faint", `${layer.label} `), element("b", layer.name), element("span.faint", tactic)),
      element("span", layer.timed && timeText(layer.ms)),
      element("div.clip.mono.faint", tail(layer.source, 41 - others.length) + others),
      element("div.clip.mono", result ? `${typeText(result)} ${layoutText(result)}` : layer.outputs.join(" ")),
      meter(layer, this.model.slowestMs),
    );
    card.addEventListener("click", () => this.select(layer, { reveal: false }));
    return colored(card, layer.kind);
  }

  /** An edge that is too long to draw is a link at each of its ends. */
  drawFarEnds(vertex, side, textOf) {
    const ends = vertex[side].filter(isFar).map((edge) => edge[side]);
    if (ends.length === 0) return null;
    const links = ends.slice(0, ends.length > 3 ? 2 : 3).map((end) =>
      button("button.clip", textOf(end.label), () => (end.isPort ? this.reveal(end) : this.select(end))),
    );
    const more = ends.length > links.length && element("span.faint", `${ends.length - links.length} more`);
    return element(`div.far.${side}`, links, more);
  }

  /** Makes a change to the size or the scale, and keeps what is at (x, y) of the frame in place. */
  resize(change, x = this.frame.clientWidth / 2, y = 0) {
    const { frame } = this;
    const fromMiddle = (frame.scrollLeft + x - frame.scrollWidth / 2) / this.scale;
    const fromTop = (frame.scrollTop + y) / this.scale;
    change();
    byId("extent").style.width = `${2 * (this.reach + 90) * this.scale}px`;
    byId("extent").style.height = `${this.bottom * this.scale}px`;
    byId("world").style.transform = `scale(${this.scale})`;
    this.scrollTo(fromMiddle, fromTop, x, y);
  }

  scrollTo(worldX, worldY, x, y) {
    this.frame.scrollTo(this.frame.scrollWidth / 2 + worldX * this.scale - x, worldY * this.scale - y);
  }

  zoom(factor, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2) {
    this.resize(() => (this.scale = Math.min(Math.max(this.scale * factor, 0.1), 2)), x, y);
  }

  onWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = this.frame.getBoundingClientRect();
    this.zoom(Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
  }

  drawThrough(vertices) {
    this.resize(() => {
      for (const vertex of vertices) while (!vertex.drawn) this.drawSection();
    });
  }

  reveal(vertex) {
    const around = this.model.vertices.slice(Math.max(vertex.position - 2, 0), vertex.position + 4);
    this.drawThrough(around);
    // As near to the middle of its neighbours as keeps it in view.
    const sides = around.map(({ box }) => box.x);
    const middle = (Math.min(...sides) + Math.max(...sides)) / 2;
    const slack = Math.max(this.frame.clientWidth / 2 / this.scale - vertex.box.width / 2 - 20, 0);
    const x = Math.min(Math.max(middle, vertex.box.x - slack), vertex.box.x + slack);
    this.scrollTo(x, vertex.box.y, this.frame.clientWidth / 2, this.frame.clientHeight / 2);
  }

  showSelection(layer) {
    for (const marked of byId("world").querySelectorAll(".selected")) marked.classList.remove("selected");
    if (!layer) return;
    this.drawThrough([layer, ...nearEdges(layer.to).map((edge) => edge.to)]);
    layer.drawn.classList.add("selected");
    for (const edge of nearEdges([...layer.from, ...layer.to])) edge.line.classList.add("selected");
  }

  showMatches(matches) {
    this.matches = new Set(matches);
    for (const layer of this.model.layers) this.dim(layer);
  }

  dim(vertex) {
    vertex.drawn?.classList.toggle("unmatched", !vertex.isPort && this.matches?.has(vertex) === false);
  }
}
