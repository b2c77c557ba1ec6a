// The sortable list of the layers that match. Only the rows in view exist.

class LayerList {
  static ROW_HEIGHT = 44;
  static COLUMNS = [
    ["#", (a, b) => a.index - b.index],
    ["Layer", (a, b) => a.name.localeCompare(b.name)],
    ["Time", (a, b) => b.ms - a.ms],
    ["Over floor", (a, b) => b.ms - b.floorMs - (a.ms - a.floorMs)],
  ];

  constructor(model, select) {
    Object.assign(this, { model, select, layers: [], selected: null });
    this.frame = byId("list");
    this.frame.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.frame);
    byId("columns").append(...LayerList.COLUMNS.map(([title], i) => button("button", title, () => this.sortBy(i))));
    this.sortBy(2);
  }

  sortBy(column) {
    this.order = LayerList.COLUMNS[column][1];
    [...byId("columns").children].forEach((head, i) => (head.ariaPressed = i === column));
    this.showMatches(this.layers);
  }

  showMatches(matches) {
    this.layers = [...matches].sort((a, b) => this.order(a, b) || a.index - b.index);
    byId("rows").style.height = `${this.layers.length * LayerList.ROW_HEIGHT}px`;
    this.frame.scrollTop = 0;
    this.draw();
  }

  showSelection(layer) {
    this.selected = layer;
    const top = this.layers.indexOf(layer) * LayerList.ROW_HEIGHT;
    const lowest = top + LayerList.ROW_HEIGHT - this.frame.clientHeight;
    if (top >= 0) this.frame.scrollTop = Math.min(Math.max(this.frame.scrollTop, lowest), top);
    this.draw();
  }

  /** The layer `by` rows from the selected one, going round at the ends. */
  neighbour(by) {
    const row = this.layers.indexOf(this.selected);
    return this.layers.at(row < 0 ? Math.min(by, 0) : (row + by) % this.layers.length) ?? null;
  }

  draw() {
    const first = Math.floor(this.frame.scrollTop / LayerList.ROW_HEIGHT);
    const count = Math.ceil(this.frame.clientHeight / LayerList.ROW_HEIGHT) + 1;
    const rows = this.layers.slice(first, first + count).map((layer, i) => this.drawRow(layer, first + i));
    byId("rows").replaceChildren(...rows);
  }

  drawRow(layer, position) {
    const timed = (ms) => (layer.timed ? timeText(Math.max(ms, 0)) : "–");
    const row = element(
      "div.row",
      element("span.faint", String(layer.index)),
      element("span.clip", element("span.dot"), layer.name),
      element("span", timed(layer.ms)),
      element("span.faint", timed(layer.ms - layer.floorMs)),
      element("span.source.clip.mono.faint", tail(layer.source, Math.floor((this.frame.clientWidth - 192) / 6.7))),
      meter(layer, this.model.slowestMs),
    );
    row.title = layer.source;
    row.style.top = `${position * LayerList.ROW_HEIGHT}px`;
    row.classList.toggle("selected", layer === this.selected);
    row.addEventListener("click", () => this.select(layer));
    return colored(row, layer.kind);
  }
}
