// The page from its blocks, which blocks.py describes; the files that a chart is saved as; and printing.

const CHARTS = { lines: lineChart, tiles: tileMap, traffic: trafficMap, flame: flameGraph, timeline };
const MEDIA_TYPES = { svg: "image/svg+xml", pdf: "application/pdf", csv: "text/csv" };
// A PNG has 300 dots to the inch, and an SVG's size is given at 96.
const PNG_SCALE = 300 / 96;

const BLOCKS = {
  heading: ({ text, status, tone, level }) =>
    box("heading", el(`h${level}`, {}, text), status && el("span", { className: `status ${tone}` }, status)),
  note: ({ text, tone }) => el("p", { className: tone }, text),
  error: ({ text }) => el("pre", { className: "bad" }, text),
  sentences: ({ items, style }) => el("ul", { className: style }, items.map((text) => el("li", {}, text))),
  cards: ({ items }) =>
    box("cards", items.map(([label, value, detail]) => box("card", el("small", {}, label), el("b", {}, value), el("small", {}, detail)))),
  pair: ({ blocks }) => box("pair", blocks.map(render)),
  folded: ({ title, text }) => el("details", {}, el("summary", {}, title), el("pre", {}, text)),
  coded: ({ text, code }) => el("span", {}, text, " ", el("code", {}, code)),
  bar: ({ fills, shares }) => box("bar", fills.map((className, i) => el("div", { className, style: `width:${100 * shares[i]}%` }))),
  table,
  figure,
};

function render(block) {
  return typeof block === "string" ? block : BLOCKS[block.kind](block);
}

function table({ headings, alignments, rows, shown }) {
  const side = (column) => (alignments[column] === ">" ? "number" : "");
  function cell(content, column) {
    const node = el("td", { className: content.kind === "bar" ? "track" : side(column) }, render(content));
    // A narrow screen has no row of headings, so each cell carries its own.
    node.dataset.heading = headings[column];
    return node;
  }
  const head = el("tr", {}, headings.map((text, column) => el("th", { className: side(column), scope: "col" }, text)));
  const body = rows.map((row, number) => el("tr", { className: number < shown ? "" : "more" }, row.map(cell)));
  const holder = box(headings.length > 9 ? "table wide" : "table", el("table", {}, el("thead", {}, head), el("tbody", {}, body)));
  if (rows.length > shown) {
    const invitation = `Show ${rows.length - shown} more`;
    const more = button(invitation, () => {
      more.textContent = holder.classList.toggle("unfolded") ? "Show fewer" : invitation;
      fitTable(holder);
    });
    holder.append(more);
  }
  return holder;
}

function fitTable(holder) {
  holder.classList.remove("stacked");
  holder.classList.toggle("stacked", holder.scrollWidth > holder.clientWidth);
}

function figure({ name, title, view, fills, files }) {
  const formats = files.svg ? ["svg", "pdf", "png", "csv"] : [];
  const savers = formats.map((format) => {
    const text = format.toUpperCase();
    return button(text, () => save(name, files, format), `Save ${title} as ${text}`);
  });
  const legend = Object.entries(fills).map(([part, className]) => swatch(className, part));
  const caption = el("figcaption", {}, el("h3", {}, title), box("savers", savers));
  const content = view.kind in CHARTS ? CHARTS[view.kind](view, title) : render(view);
  return el("figure", { id: `chart-${name}`, className: view.kind }, caption, legend.length && box("legend", legend), content);
}

async function unpack(files, format) {
  const packed = Uint8Array.from(atob(files[format]), (character) => character.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Blob([await new Response(stream).arrayBuffer()], { type: MEDIA_TYPES[format] });
}

async function rasterised(svg) {
  const image = el("img", { src: URL.createObjectURL(svg) });
  await image.decode();
  const sheet = el("canvas", { width: image.naturalWidth * PNG_SCALE, height: image.naturalHeight * PNG_SCALE });
  sheet.getContext("2d").drawImage(image, 0, 0, sheet.width, sheet.height);
  return new Promise((resolve) => sheet.toBlob(resolve));
}

async function save(name, files, format) {
  const content = format === "png" ? await rasterised(await unpack(files, "svg")) : await unpack(files, format);
  el("a", { href: URL.createObjectURL(content), download: `${name}.${format}` }).click();
}

function repaintAll() {
  for (const node of document.querySelectorAll("canvas")) node.repaint();
  document.querySelectorAll("div.table").forEach(fitTable);
}

function setPrinting(isOn) {
  document.documentElement.classList.toggle("printing", isOn);
  for (const details of document.querySelectorAll("details")) {
    if (isOn) details.wasOpen = details.open;
    details.open = isOn || details.wasOpen;
  }
  repaintAll();
}

const page = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");
const links = page.sections.map(({ id, title }) => el("a", { href: `#${id}` }, title));
document.querySelector("nav").append(el("b", {}, "ipusim"), ...links);
main.append(el("header", {}, page.header.map(render)));
for (const { id, title, blocks } of page.sections) {
  main.append(el("section", { id }, el("h2", {}, title), blocks.map(render)));
}

let paintedWidth = main.clientWidth;
repaintAll();
// This also sees the scroll bar that the first painting may bring on.
new ResizeObserver(() => {
  if (main.clientWidth === paintedWidth) return;
  paintedWidth = main.clientWidth;
  requestAnimationFrame(repaintAll);
}).observe(main);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaintAll);
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
