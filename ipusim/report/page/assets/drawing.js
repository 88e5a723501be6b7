"use strict";
// Elements, numbers and canvases. Names reach the page only as text nodes or canvas text, never as markup.

const PHASES = ["compute", "exchange", "sync", "transfer"];
const DARK_INK = "#172033";

function el(name, properties, ...children) {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}
const box = (className, ...children) => el("div", { className }, ...children);
const button = (text, onclick, ariaLabel = null) => el("button", { onclick, ariaLabel }, text);
const swatch = (className, text) => el("span", {}, el("i", { className }), text);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// The index of the item for which `distance` is least.
function closest(items, distance) {
  const distances = items.map(distance);
  return Math.max(distances.indexOf(smallest(distances)), 0);
}

// The last index whose value is at most `value`.
function search(sorted, value) {
  let low = 0;
  let high = sorted.length - 1;
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (sorted[middle] <= value) low = middle;
    else high = middle - 1;
  }
  return low;
}

const whole = (value) => Math.round(value).toLocaleString("en-US");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const short = (value, digits) => Number(value.toPrecision(digits)).toLocaleString("en-US", { maximumFractionDigits: 9 });

function scaled(value, units, digits) {
  const [size, unit] = units.find(([size]) => value >= size) || units.at(-1);
  return value ? `${short(value / size, digits)} ${unit}` : "0";
}
const seconds = (value, digits = 4) => scaled(value, [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]], digits);
const bytes = (value) => scaled(value, [[1e12, "TB"], [1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]], 3);

// How each kind of value is written along an axis, and how when it is read out.
const BRIEFLY = {
  count: (value) => (value < 1e6 ? whole(value) : `${short(value / 1e6, 3)} M`),
  seconds,
  bytes,
  share: (value) => `${Math.round(100 * value)}%`,
  residual: (value) => value.toExponential(0).replace("e+0", ""),
};
const EXACTLY = {
  count: whole,
  seconds,
  bytes: (value) => `${whole(value)} bytes`,
  share: percent,
  residual: (value) => value.toExponential(2),
};

// About `count` round numbers from `low` to `high`, at least `least` apart.
function ticks(low, high, count, least = 0) {
  const wanted = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(wanted));
  const step = Math.max(least, power * [1, 2, 5, 10].find((factor) => power * factor >= wanted));
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, i) => (first + i) * step);
}

const PRINTED_WIDTH = 680;
const isPrinting = () => document.documentElement.classList.contains("printing");

// A canvas that can be painted again. `height` is a function of the width.
function canvas(height, paint, fixedWidth = 0) {
  const node = el("canvas", { ariaHidden: "true" });
  node.repaint = () => {
    const width = fixedWidth || (isPrinting() ? PRINTED_WIDTH : node.clientWidth);
    if (!width) return;
    const tall = Math.ceil(height(width));
    const sharpness = isPrinting() ? 3 : devicePixelRatio;
    Object.assign(node, { width: width * sharpness, height: tall * sharpness });
    const pen = node.getContext("2d");
    pen.scale(sharpness, sharpness);
    Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle", lineJoin: "round" });
    paint(pen, width, tall);
  };
  return node;
}

function fill(pen, fillStyle, ...rectangle) {
  pen.fillStyle = fillStyle;
  pen.fillRect(...rectangle);
}

function write(pen, text, x, y, textAlign = "left", fillStyle = colour("soft")) {
  Object.assign(pen, { textAlign, fillStyle }).fillText(text, x, y);
}

// Text that reads upwards, along the left edge.
function writeUpwards(pen, text, y) {
  pen.save();
  pen.rotate(-Math.PI / 2);
  write(pen, text, -y, 7, "center");
  pen.restore();
}

function trace(points) {
  const path = new Path2D();
  for (const [x, y] of points) path.lineTo(x, y);
  return path;
}

function stroke(pen, path, strokeStyle, lineWidth = 1, dashes = []) {
  Object.assign(pen, { strokeStyle, lineWidth }).setLineDash(dashes);
  pen.stroke(path);
}

function shade(pen, path, fillStyle, opacity = 1) {
  Object.assign(pen, { fillStyle, globalAlpha: opacity }).fill(path);
  pen.globalAlpha = 1;
}
