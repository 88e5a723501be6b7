"use strict";
// Elements, numbers and charts. Names reach the page only as text nodes or canvas text, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const summary = data.summary;
const PHASES = ["compute", "exchange", "sync", "transfer"];
const SERIES = ["#3b6fe0", "#f0913a", "#1fa88b", "#b45ad6", "#d94f70", "#8a9a2b"];

function el(name, properties, ...children) {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}
const box = (className, ...children) => el("div", { className }, ...children);
const note = (text) => el("p", { className: "soft" }, text);
const titled = (title, ...children) => box("", el("h3", {}, title), ...children);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const whole = (value) => Math.round(value).toLocaleString("en-US");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const short = (value, digits) => Number(value.toPrecision(digits)).toLocaleString("en-US", { maximumFractionDigits: 9 });

function scaled(value, units, digits) {
  const [size, unit] = units.find(([size]) => value >= size) || units.at(-1);
  return value ? `${short(value / size, digits)} ${unit}` : "0";
}
const seconds = (value, digits = 4) => scaled(value, [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]], digits);
const bytes = (value) => scaled(value, [[1e12, "TB"], [1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]], 3);
const cyclesAsTime = (cycles, digits) => seconds(cycles / summary.machine.clock, digits);

// The last index whose value is at most `value`.
function search(sorted, value) {
  let [low, high] = [0, sorted.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    [low, high] = sorted[middle] <= value ? [middle, high] : [low, middle - 1];
  }
  return low;
}

const stageNumbers = new Map();
function stageColour(name) {
  if (!stageNumbers.has(name)) stageNumbers.set(name, stageNumbers.size);
  return `hsl(${(218 + 137.5 * stageNumbers.get(name)) % 360} 62% 80%)`;
}

// `describe(x, y)` gives the lines of a tooltip, or nothing.
function hover(node, describe) {
  const tip = document.getElementById("tip");
  node.addEventListener("pointerleave", () => (tip.hidden = true));
  node.addEventListener("pointermove", (event) => {
    const lines = describe(event.offsetX, event.offsetY);
    tip.hidden = !lines;
    if (!lines) return;
    tip.textContent = lines.filter(Boolean).join("\n");
    tip.style.left = `${clamp(event.clientX + 14, 0, innerWidth - tip.offsetWidth - 20)}px`;
    const below = event.clientY + 16;
    tip.style.top = `${below + tip.offsetHeight > innerHeight ? below - tip.offsetHeight - 26 : below}px`;
  });
  return node;
}

// A canvas that is painted again when its width or the colour scheme changes. `height` is a function of the width.
function canvas(label, height, paint) {
  const node = el("canvas", { role: "img", ariaLabel: label });
  let painted = 0;
  node.repaint = () => {
    const width = (painted = node.clientWidth);
    if (!width) return;
    const tall = Math.ceil(height(width));
    Object.assign(node, { width: width * devicePixelRatio, height: tall * devicePixelRatio });
    node.style.height = `${tall}px`;
    const pen = node.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
    paint(pen, width, tall);
  };
  addEventListener("resize", () => painted !== node.clientWidth && node.repaint());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", node.repaint);
  return node;
}

function fill(pen, fillStyle, ...rectangle) {
  pen.fillStyle = fillStyle;
  pen.fillRect(...rectangle);
}

function write(pen, text, x, y, textAlign = "left", fillStyle = colour("soft")) {
  Object.assign(pen, { textAlign, fillStyle }).fillText(text, x, y);
}

function ticks(low, high, count, least = 0) {
  const power = 10 ** Math.floor(Math.log10((high - low) / count));
  const step = Math.max(least, power * [1, 2, 5, 10].find((factor) => power * factor >= (high - low) / count));
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, i) => (first + i) * step);
}

// Each line has `points` of [x, y, piece, ...]; neighbours are joined if they are of one piece.
function chart({ label, lines, showX, showY, describe, log, wholeX, limit }) {
  const [left, top, bottom, height] = [58, 12, 24, 230];
  const all = lines.flatMap((line) => line.points);
  const level = log ? Math.log10 : (y) => y;
  const most = largest(all.map((p) => level(p[1])));
  const low = log ? Math.floor(smallest(all.map((p) => level(p[1])))) : 0;
  const high = log ? Math.max(Math.ceil(most - 0.01), low + 1) : Math.max(most, limit || 1) * 1.08;
  const end = largest(all.map((p) => p[0])) || 1;
  const toX = (x) => left + (x / end) * (node.clientWidth - left - 24);
  const toY = (y) => top + ((high - y) / (high - low)) * (height - top - bottom);
  const node = canvas(label, () => height, (pen, width) => {
    for (const y of ticks(low, high, 6, 1)) {
      fill(pen, colour("rule"), left, Math.round(toY(y)), width - left - 24, 1);
      write(pen, log ? (y ? `1e${y}` : "1") : showY(y), left - 8, toY(y), "right");
    }
    for (const x of ticks(0, end, width / 90, wholeX ? 1 : 0)) write(pen, showX(x), toX(x), height - 9, "center");
    for (const line of lines) {
      const stroke = new Path2D();
      line.points.forEach((p, i) => {
        const joined = i && line.points[i - 1][2] === p[2];
        stroke[joined ? "lineTo" : "moveTo"](toX(p[0]), toY(level(p[1])));
      });
      Object.assign(pen, { strokeStyle: line.colour, fillStyle: line.colour, lineWidth: line.width, lineJoin: "round" });
      pen.stroke(stroke);
      if (line.area) {
        stroke.lineTo(toX(end), toY(0));
        stroke.lineTo(toX(0), toY(0));
        pen.globalAlpha = 0.14;
        pen.fill(stroke);
        pen.globalAlpha = 1;
      } else if (line.points.length <= 40) {
        for (const p of line.points) {
          pen.beginPath();
          pen.arc(toX(p[0]), toY(level(p[1])), line.width + 1, 0, 7);
          pen.fill();
        }
      }
    }
    if (limit) {
      fill(pen, colour("bad"), left, Math.round(toY(limit)), width - left - 24, 1);
      write(pen, "a tile's memory", left + 4, toY(limit) - 8, "left", colour("bad"));
    }
  });
  return hover(node, (x, y) => {
    let best = { distance: Infinity };
    for (const line of lines) {
      for (const point of line.points) {
        const distance = Math.hypot(toX(point[0]) - x, line.area ? 0 : toY(level(point[1])) - y);
        if (distance < best.distance) best = { distance, line, point };
      }
    }
    return best.distance < 60 && describe(best.point, best.line);
  });
}

const swatch = (background, text) => el("span", {}, el("i", { style: `background:${background}` }), text);
const usedPhases = PHASES.filter((phase) => data.phases[phase]);

function bar(parts, total) {
  const part = ([name, size]) => el("div", { style: `width:${(100 * size) / total}%;background:var(--${name})` });
  return box("bar", parts.map(part));
}

// Columns are [heading, cell of a row, whether it is a number]. Long tables unfold on request.
function table(columns, rows, shown = 8) {
  const className = (column) => (column[2] ? "number" : "");
  const line = (row) => el("tr", {}, columns.map((column) => el("td", { className: className(column) }, column[1](row))));
  const body = el("tbody", {}, rows.slice(0, shown).map(line));
  const head = el("thead", {}, el("tr", {}, columns.map((column) => el("th", { className: className(column) }, column[0]))));
  const more = el("button", {}, `Show ${rows.length - shown} more`);
  more.onclick = () => {
    body.append(...rows.slice(shown).map(line));
    more.remove();
  };
  return box("scroll", el("table", {}, head, body), rows.length > shown && more);
}

// A scale of colours from `low` to `high`, light to dark.
function ramp(stops, low, high, show) {
  const at = (value) => {
    const place = (high > low ? clamp((value - low) / (high - low), 0, 1) : 0.5) * (stops.length - 1);
    const i = Math.min(Math.floor(place), stops.length - 2);
    return `rgb(${stops[i].map((channel, c) => Math.round(channel + (stops[i + 1][c] - channel) * (place - i)))})`;
  };
  const gradient = el("span", { className: "ramp" });
  gradient.style.background = `linear-gradient(90deg,${stops.map((stop) => `rgb(${stop})`)})`;
  return { at, legend: box("legend", el("span", {}, show(low)), gradient, el("span", {}, show(high))) };
}
const BLUES = [[222, 235, 252], [104, 154, 236], [24, 52, 140]];
const GREENS = [[221, 244, 230], [72, 184, 156], [12, 78, 88]];
const ORANGES = [[254, 235, 208], [240, 145, 58], [150, 54, 14]];
