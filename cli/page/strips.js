// The two charts along the run: each layer's time, and the arena. They share their range of layers.

class Strips {
  /** Room for the scale, on the left. */
  static MARGIN = 62;

  constructor(model, select) {
    Object.assign(this, { model, first: 0, count: model.layers.length, matches: new Set(), selected: null });
    this.arenaTop = largest(model.arena, (block) => block.offset + block.bytes);
    this.listen(byId("times"), select, (layer) => this.describeTime(layer));
    this.listen(byId("arena"), select, (layer, height) => this.describeArena(layer, height));
    new ResizeObserver(() => this.draw()).observe(byId("times"));
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  /** The width of one layer. */
  get step() {
    return (byId("times").clientWidth - Strips.MARGIN) / Math.max(this.count, 1);
  }

  /** `describe` gives the layer that a point stands for, and lines about it. */
  listen(canvas, select, describe) {
    const placeOf = (event) => this.first + Math.max(event.offsetX - Strips.MARGIN, 0) / this.step;
    const pointedAt = (event) => {
      const layer = this.model.layers[Math.floor(placeOf(event))];
      return layer && describe(layer, 1 - event.offsetY / canvas.clientHeight);
    };
    onDrag(canvas, (dx) => this.show(this.first - dx / this.step, this.count));
    canvas.addEventListener("click", (event) => select(pointedAt(event)?.layer ?? null));
    canvas.addEventListener("mousemove", (event) => this.showTip(pointedAt(event), event));
    canvas.addEventListener("mouseleave", () => this.showTip(null));
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      const all = this.model.layers.length;
      const count = Math.min(Math.max(this.count * Math.exp(event.deltaY / 400), 12), all);
      const place = placeOf(event);
      this.show(place - ((place - this.first) * count) / this.count + event.deltaX / this.step, count);
    }, { passive: false });
  }

  describeTime(layer) {
    return { layer, lines: [`${timeText(layer.ms)}, floor ${timeText(layer.floorMs)}`] };
  }

  describeArena(layer, height) {
    const live = this.model.arena.filter(({ first, last }) => first <= layer.index && layer.index <= last);
    const lines = [`${sizeText(sum(live, (block) => block.bytes))} in use at ${layer.label}`];
    const address = height * this.arenaTop;
    const block = live.find(({ offset, bytes }) => offset <= address && address < offset + bytes);
    if (!block) return { layer, lines };
    lines.unshift(`${sizeText(block.bytes)} at ${sizeText(block.offset)}, from #${block.first} to #${block.last}`);
    return { layer: this.model.layers[block.first], lines };
  }

  showTip(about, event) {
    const tip = byId("tip");
    tip.hidden = !about;
    if (!about) return;
    const { layer, lines } = about;
    tip.replaceChildren(
      element("b", `${layer.label} ${layer.name}`),
      element("div.clip.mono", tail(layer.source, 56)),
      ...lines.map((line) => element("div", line)),
    );
    tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8)}px`;
    tip.style.top = `${event.clientY - tip.offsetHeight - 12}px`;
  }

  show(first, count) {
    this.count = count;
    this.first = Math.min(Math.max(first, 0), this.model.layers.length - count);
    this.draw();
  }

  showSelection(layer) {
    this.selected = layer;
    const hidden = layer && (layer.index < this.first || layer.index + 1 > this.first + this.count);
    this.show(hidden ? layer.index - this.count / 2 : this.first, this.count);
  }

  showMatches(matches) {
    this.matches = new Set(matches);
    this.draw();
  }

  draw() {
    const { layers, arena } = this.model;
    const shown = layers.slice(Math.floor(this.first), Math.ceil(this.first + this.count));
    const slowest = largest(shown, (layer) => layer.ms);
    this.chart(byId("times"), slowest, timeText, (fill) => {
      for (const layer of shown) {
        const span = { first: layer.index, last: layer.index };
        fill(layer, span, 0, layer.ms, 0.3);
        fill(layer, span, 0, Math.min(layer.floorMs, layer.ms), 1);
      }
    });
    const used = new Set(this.selected && [...this.selected.reads, ...this.selected.writes].map((use) => use.block));
    this.chart(byId("arena"), this.arenaTop, sizeText, (fill) => {
      arena.forEach((block, i) => fill(layers[block.first], block, block.offset, block.bytes, used.has(i) ? 1 : 0.55));
    });
  }

  /** Draws the scale and the selection. `paint` is given a function that fills a rectangle. */
  chart(canvas, top, textOf, paint) {
    const { clientWidth: width, clientHeight: height } = canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(canvas);
    const colors = {};
    const color = (name) => (colors[name] ??= style.getPropertyValue(`--${name}`));
    const { step } = this;
    const xOf = (index) => Strips.MARGIN + (index - this.first) * step;
    const gap = step > 4 ? 1 : 0;

    pen.fillStyle = color("ground");
    pen.fillRect(0, 0, width, height);
    paint((layer, { first, last }, from, size, opacity) => {
      if (size <= 0) return;
      const tall = Math.max((size / top) * height - (from > 0 ? gap : 0), 1);
      pen.globalAlpha = this.matches.has(layer) ? opacity : opacity / 7;
      pen.fillStyle = color(layer.kind);
      pen.fillRect(xOf(first), height * (1 - (from + size) / top), Math.max((last + 1 - first) * step - gap, 1), tall);
    });
    pen.globalAlpha = 1;
    if (this.selected) {
      pen.strokeStyle = color("accent");
      pen.lineWidth = 1.5;
      pen.strokeRect(xOf(this.selected.index) - 1, 0.75, step - gap + 2, height - 1.5);
    }

    pen.clearRect(0, 0, Strips.MARGIN, height);
    Object.assign(pen, { fillStyle: color("faint"), font: `11px ${style.fontFamily}`, textAlign: "right" });
    pen.fillText(textOf(top), Strips.MARGIN - 8, 10);
    pen.fillText("0", Strips.MARGIN - 8, height - 1);
  }
}
