// Figures as text, and text as elements. Nothing on the page is ever parsed as markup.

const byId = (id) => document.getElementById(id);

/** `tag` is like "span.faint.mono". Children are elements or text; false ones are left out. */
function element(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = document.createElement(name);
  made.classList.add(...classes);
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

function button(tag, text, action) {
  const made = element(tag, text);
  made.addEventListener("click", (event) => {
    event.stopPropagation();
    action();
  });
  return made;
}

function colored(made, kind) {
  made.style.setProperty("--kind", `var(--${kind})`);
  return made;
}

function positioned(made, area) {
  for (const [side, pixels] of Object.entries(area)) made.style[side] = `${pixels}px`;
  return made;
}

/** A bar of a layer's time and floor, on which `fullMs` is the whole width. */
function meter(layer, fullMs) {
  const bar = (ms) => {
    const made = element("i");
    made.style.width = `${fullMs > 0 ? (100 * ms) / fullMs : 0}%`;
    return made;
  };
  return element("div.meter", bar(layer.ms), bar(Math.min(layer.floorMs, layer.ms)));
}

function scaled(value, base, units) {
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; unit++) value /= base;
  return `${Number(value.toPrecision(3))} ${units[unit]}`;
}

const timeText = (ms) => scaled(ms * 1e6, 1000, ["ns", "µs", "ms", "s"]);
const sizeText = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const flopText = (flops) => scaled(flops, 1000, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]);
const rateText = (bytes) => scaled(bytes, 1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]);
const countText = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const typeText = ({ type, shape }) => `${type}[${shape.map((n) => (n < 0 ? "?" : n)).join(", ")}]`;

function shareText(part, whole) {
  const percent = whole > 0 ? (100 * part) / whole : 0;
  return `${percent.toFixed(percent < 9.95 ? 1 : 0)}%`;
}

function layoutText({ shape, order }) {
  if (order.length < shape.length) return "packed";
  const long = order.filter((axis) => shape[axis] !== 1);
  const ascends = (axes) => axes.every((axis, i) => i === 0 || axes[i - 1] < axis);
  if (ascends(long)) return "row-major";
  if (shape.length > 2 && long.at(-1) === 1 && ascends(long.slice(0, -1))) return "channels-last";
  return `axes ${order.join(" ")}`;
}

/** The end of a long name, which is where the names of a model's nodes differ. */
const tail = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const largest = (items, of) => items.reduce((most, item) => Math.max(most, of(item)), 0);

/** Calls `move(dx, dy)` while the mouse drags, and keeps a drag from counting as a click. */
function onDrag(target, move) {
  let distance = 0;
  target.addEventListener("mousedown", (press) => {
    distance = 0;
    const onScrollbar = press.target === target && press.offsetX >= target.clientWidth;
    if (press.button !== 0 || onScrollbar) return;
    const follow = (event) => {
      distance += Math.abs(event.movementX) + Math.abs(event.movementY);
      move(event.movementX, event.movementY);
    };
    addEventListener("mousemove", follow);
    addEventListener("mouseup", () => removeEventListener("mousemove", follow), { once: true });
  });
  target.addEventListener("click", (event) => distance > 4 && event.stopImmediatePropagation(), true);
}
