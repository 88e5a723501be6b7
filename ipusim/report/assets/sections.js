// The page, from top to bottom. A section whose view gives nothing is left out.

const tileCycles = data.tiles.compute_cycles.includes(null) || !summary.cycles ? null : data.tiles.compute_cycles;
const stageName = (stage) => stage.split("/").join(" › ");

function header() {
  const figure = (label, value, detail, className = "") =>
    box("figure", el("small", {}, label), el("b", { className }, value), el("small", {}, detail));
  const wrong = ["failed", "interrupted"].includes(summary.status) || (summary.has_tolerance && !summary.converged);
  const fine = summary.converged || data.outcome === "completed";
  const used = summary.peak_tile_bytes / summary.tile_bytes;
  const host = summary.host_seconds;
  return el(
    "header",
    {},
    el("h1", {}, data.title),
    el("span", { className: `status ${wrong ? "bad" : fine ? "good" : "soft"}` }, data.outcome),
    note([data.method, data.device, summary.repriced_from && `re-priced from ${summary.repriced_from}`].filter(Boolean).join(" · ")),
    summary.error && el("pre", { className: "bad" }, summary.error),
    wrong && summary.message && el("p", {}, summary.message),
    box("figures", [
      summary.status !== "compiled" &&
        figure("Device time, modelled", seconds(summary.device_seconds), `${whole(summary.cycles)} cycles`),
      summary.status !== "compiled" &&
        (summary.iterations
          ? figure("Iterations", whole(summary.iterations), `${whole(summary.krylov_iterations)} Krylov in all`)
          : figure("Supersteps", whole(summary.supersteps), "compute, exchange, sync")),
      typeof summary.residual === "number" && figure("True residual", summary.residual.toExponential(2), "‖b − Ax‖ / ‖b‖, on the host"),
      figure("Fullest tile", percent(used), `${bytes(summary.peak_tile_bytes)} of ${bytes(summary.tile_bytes)}`, used > 1 ? "bad" : ""),
      host && figure("Host time, measured", seconds(sum(Object.values(host)), 3), `${seconds(host.run, 3)} in supersteps`),
    ]),
  );
}

function overviewView() {
  if (!summary.cycles) return null;
  const [stage, line] = [data.stages[0], data.lines[0]];
  const findings = [
    data.stages.length > 1 && `${stageName(stage.stage)} takes ${percent(stage.cycles / summary.cycles)} of the time.`,
    `The costliest line, ${line.file}:${line.line}, takes ${percent(line.cycles / summary.cycles)}.`,
  ];
  if (tileCycles && data.phases.compute && summary.tiles > 1) {
    const busy = sum(tileCycles) / summary.tiles;
    const waiting = (data.phases.compute - busy) / summary.cycles;
    findings.push(`The average tile computes for ${percent(busy / summary.cycles)} of the run, and waits for slower tiles for ${percent(waiting)}.`);
  }
  return [
    box("legend", usedPhases.map((p) => swatch(`var(--${p})`, `${p} ${percent(data.phases[p] / summary.cycles)}`))),
    bar(Object.entries(data.phases), summary.cycles),
    el("ul", { className: "findings" }, findings.filter(Boolean).map((text) => el("li", {}, text))),
  ];
}

function comparisonView() {
  const other = data.other;
  if (!other) return null;
  const side = (name, run) => note(`${name}: ${[run.title, run.method, run.device, run.outcome].filter(Boolean).join(" · ")}`);
  const rows = (heading, values, isTime, shown) => {
    const show = (label, value) =>
      value === null ? "–" : isTime(label) ? seconds(value) : Number.isInteger(value) ? whole(value) : value.toExponential(2);
    const ratio = ([, a, b]) =>
      a && b !== null ? el("span", { className: b < 0.995 * a ? "good" : b > 1.005 * a ? "bad" : "soft" }, `× ${short(b / a, 3)}`) : "";
    const sides = other.names.map((name, i) => [name, (row) => show(row[0], row[i + 1]), true]);
    return table([[heading, (row) => stageName(row[0])], ...sides, ["Ratio", ratio, true]], values, shown);
  };
  return [
    side(other.names[0], data),
    side(other.names[1], other),
    box("pair", rows("Whole run", other.measures, (label) => label.endsWith("time"), 20), rows("Stage", other.stages, () => true, 8)),
  ];
}

function convergenceView() {
  const runs = data.other ? [data.curves.slice(0, 1), data.other.curves.slice(0, 1)] : [data.curves];
  const curves = runs.flatMap((own, run) =>
    own.map((curve, i) => ({
      ...curve,
      name: data.other ? `${data.other.names[run]}: ${curve.type}` : `${curve.type}${i ? `, as ${curve.path.split(".").at(-1)}` : ""}`,
      colour: SERIES[(i + run) % SERIES.length],
      width: i ? 1.3 : 2.2,
    })),
  );
  const counted = new Set([...data.curves, ...(data.other?.curves ?? [])].filter((c) => c.counts).map((c) => c.type));
  const against = (column, label, showX, wholeX) => {
    const known = (curve) => curve.points.filter((p) => p[column] !== null).map((p) => [p[column], p[2], p[3]]);
    const lines = curves.map((curve) => ({ ...curve, points: known(curve) })).reverse();
    const describe = (p, line) => [line.name, `residual ${p[1].toExponential(2)}`, wholeX ? `after ${whole(p[0])} iterations` : `at ${seconds(p[0])}`];
    return lines.some((line) => line.points.length) ? titled(label, chart({ label, lines, showX, describe, log: true, wholeX })) : null;
  };
  const charts = [against(0, `By iterations of ${[...counted].join(" or ")}`, whole, true), against(1, "By modelled device time", (x) => seconds(x))];
  if (!charts.some(Boolean)) return null;
  return [
    note(`Relative residuals, as the device sees them.${curves.length > runs.length ? " An inner solver starts afresh each time it is called." : ""}`),
    box("pair", charts),
    box("legend", curves.map((curve) => swatch(curve.colour, curve.name))),
  ];
}

function flameGraph() {
  const root = { name: "Whole run", cycles: 0, children: new Map(), depth: 0 };
  for (const row of data.stages) {
    let node = root;
    root.cycles += row.cycles;
    for (const name of row.stage.split("/")) {
      if (!node.children.has(name)) node.children.set(name, { name, cycles: 0, children: new Map(), depth: node.depth + 1, parent: node });
      node = node.children.get(name);
      node.cycles += row.cycles;
    }
  }
  const holder = box("flame");
  function block(node, left, width) {
    const share = percent(node.cycles / root.cycles);
    const style = `left:${100 * left}%;width:${100 * width}%;top:${26 * node.depth}px;background:${node === root ? "#d5dae4" : stageColour(node.name)}`;
    const element = el("div", { style, onclick: () => focus(node) }, `${node.name} ${share}`);
    holder.append(hover(element, () => [node.name, `${share} · ${cyclesAsTime(node.cycles)} · ${whole(node.cycles)} cycles`]));
  }
  function descend(node, left, width) {
    block(node, left, width);
    for (const child of node.children.values()) {
      const span = (width * child.cycles) / node.cycles;
      if (span > 0.001) descend(child, left, span);
      left += span;
    }
  }
  function focus(node) {
    holder.replaceChildren();
    for (let above = node.parent; above; above = above.parent) block(above, 0, 1);
    descend(node, 0, 1);
  }
  focus(root);
  holder.style.height = `${26 * (1 + largest(data.stages.map((row) => row.stage.split("/").length)))}px`;
  return holder;
}

function cyclesView() {
  if (!summary.cycles) return null;
  const breakdown = (heading, label, rows) =>
    table(
      [
        [heading, label],
        ["Share", (row) => percent(row.cycles / summary.cycles), true],
        ["", (row) => bar(PHASES.map((phase) => [phase, row[`${phase}_cycles`]]), rows[0].cycles)],
        ...usedPhases.map((phase) => [phase[0].toUpperCase() + phase.slice(1), (row) => whole(row[`${phase}_cycles`]), true]),
        ["Moved", (row) => bytes(row.bytes), true],
      ],
      rows,
    );
  const line = (row) => el("div", { className: "line", title: `${row.file}\n${row.source}` }, `${row.file.split("/").slice(-2).join("/")}:${row.line}`, el("code", {}, row.source));
  return [
    note("A superstep costs its slowest tile's compute, plus exchange, plus sync. Click a stage to zoom in."),
    flameGraph(),
    titled("By stage, without the stages inside it (cycles)", breakdown("Stage", (row) => stageName(row.stage), data.stages)),
    titled("By source line (cycles)", breakdown("Line", line, data.lines)),
  ];
}

// Each IPU is a block of tiles in order of their numbers; the picture does not follow the die's floor plan.
function tileMap(label, values, stops, show, limit = Infinity) {
  const perIpu = Math.min(summary.machine.tiles_per_ipu, values.length);
  const ipus = Math.ceil(values.length / perIpu);
  const across = ipus <= 4 ? ipus : 2 ** Math.ceil(Math.log2(ipus) / 2 + 0.1);
  const columns = perIpu < 16 ? perIpu : Math.ceil(Math.sqrt(perIpu * (ipus < 4 ? 2.75 / ipus : 0.69)));
  const rows = Math.ceil(perIpu / columns);
  const [gap, caption] = across > 8 ? [3, 3] : [10, 20];
  const cell = (width) => Math.min((width - gap * (across - 1)) / across / columns, 40);
  const working = values.filter((value) => value > 0);
  const scale = ramp(stops, working.length ? smallest(working) : 0, largest(values), show);
  const node = canvas(label, (width) => Math.ceil(ipus / across) * (rows * cell(width) + caption), (pen, width) => {
    const [size, idle, over] = [cell(width), colour("wash"), colour("bad")];
    const snap = (value) => Math.round(value * devicePixelRatio) / devicePixelRatio;
    const seam = size > 7 ? 1 : 0;
    values.forEach((value, tile) => {
      const [ipu, own] = [Math.floor(tile / perIpu), tile % perIpu];
      const x = (ipu % across) * (columns * size + gap) + (own % columns) * size;
      const y = Math.floor(ipu / across) * (rows * size + caption) + caption + Math.floor(own / columns) * size;
      if (!own && caption > 10) write(pen, `IPU ${ipu}`, x, y - 8);
      const paint = value > limit ? over : value ? scale.at(value) : idle;
      fill(pen, paint, snap(x), snap(y), snap(x + size) - snap(x) - seam, snap(y + size) - snap(y) - seam);
    });
  });
  hover(node, (x, y) => {
    const size = cell(node.clientWidth);
    const [wide, tall] = [columns * size + gap, rows * size + caption];
    const [column, row] = [Math.floor((x % wide) / size), Math.floor(((y % tall) - caption) / size)];
    const [ipu, own] = [Math.floor(y / tall) * across + Math.floor(x / wide), row * columns + column];
    const tile = ipu * perIpu + own;
    if (column >= columns || row < 0 || x >= across * wide || own >= perIpu || tile >= values.length) return null;
    return [`Tile ${whole(tile)}, on IPU ${ipu}`, tileCycles && `${whole(tileCycles[tile])} cycles of compute`, `${whole(data.tiles.peak_bytes[tile])} bytes at its peak`];
  });
  if (largest(values) > limit) scale.legend.append(swatch("var(--bad)", "does not fit"));
  scale.legend.append(el("span", { className: "soft" }, `mean ${show(sum(values) / values.length)}`));
  return titled(label, node, scale.legend);
}

function tilesView() {
  return [
    note("One square for each tile, in order of their numbers."),
    box("pair", tileCycles && tileMap("Cycles of compute", tileCycles, BLUES, whole), tileMap("Peak memory", data.tiles.peak_bytes, GREENS, bytes, summary.tile_bytes)),
  ];
}

function memoryView() {
  const peak = summary.peak_tile_bytes;
  const points = data.steps.live.flatMap((live, step) => [[step, live, 0, step], [step + 1, live, 0, step]]);
  const label = "On the fullest tile, by step of the program";
  const live = chart({
    label,
    lines: [{ points, colour: SERIES[2], width: 1.5, area: true }],
    showX: whole,
    showY: bytes,
    wholeX: true,
    limit: peak > summary.tile_bytes / 3 ? summary.tile_bytes : 0,
    describe: (point) => {
      const step = describeStep(point[3]);
      return [`${whole(point[1])} bytes`, `Step ${point[3]}: ${step.name}`, step.stages.join(" › "), step.where];
    },
  });
  const overhead = { tensor: "code and stack", members: 1, dtype: "", fullest_tile_bytes: data.overhead, live_at_peak: true, space: "tile" };
  const rows = [overhead, ...data.tensors].sort((a, b) => b.live_at_peak - a.live_at_peak || b.fullest_tile_bytes - a.fullest_tile_bytes);
  const name = (row) => el("span", { title: row.file ? `${row.file}:${row.line}` : "" }, row.tensor, row.members > 1 ? ` ×${row.members}` : "", el("code", {}, row.dtype));
  const share = (row) =>
    row.live_at_peak ? bar([["transfer", row.fullest_tile_bytes]], rows[0].fullest_tile_bytes) : el("small", {}, row.space === "tile" ? "at other times" : `${bytes(row.total_bytes)} in ${row.space} memory`);
  return [
    note("A tensor takes memory from where it is made to its last use. Loops appear once."),
    box("pair", titled(label, live), titled(`Tile ${whole(summary.fullest_tile)} at its peak of ${whole(peak)} bytes`, table([["Tensor", name], ["Bytes", (row) => whole(row.fullest_tile_bytes), true], ["", share]], rows, 7))),
  ];
}

function trafficView() {
  const { source_ipu: sources, target_ipu: targets, bytes: sizes } = data.links;
  if (!summary.cycles) return null;
  if (!sizes.length) return [note("No data crossed from one IPU to another.")];
  const ipus = Math.ceil(summary.tiles / summary.machine.tiles_per_ipu);
  const pairs = sizes.map((size, i) => ({ size, source: sources[i], target: targets[i] })).sort((a, b) => b.size - a.size);
  const bySlot = new Map(pairs.map((pair) => [pair.source * ipus + pair.target, pair]));
  const [margin, scale] = [26, ramp(ORANGES, 0, pairs[0].size, bytes)];
  const cell = (width) => Math.min(Math.min(width - margin, ipus > 16 ? 512 : 320) / ipus, 64);
  const node = canvas("Bytes between IPUs", (width) => margin + ipus * cell(width), (pen, width) => {
    const size = cell(width);
    const side = size - (size > 7 ? 1 : 0);
    fill(pen, colour("wash"), margin, margin, ipus * size - 1, ipus * size - 1);
    for (let ipu = 0; ipu < ipus; ipu += 2 ** Math.max(0, Math.ceil(Math.log2(18 / size)))) {
      write(pen, ipu, margin + (ipu + 0.5) * size, margin - 9, "center");
      write(pen, ipu, margin - 6, margin + (ipu + 0.5) * size, "right");
    }
    for (const pair of pairs) {
      const [x, y] = [margin + pair.target * size, margin + pair.source * size];
      fill(pen, scale.at(pair.size), x, y, side, side);
      if (size > 50) write(pen, bytes(pair.size), x + size / 2, y + size / 2, "center", pair.size > 0.65 * pairs[0].size ? "#fff" : "#172033");
    }
  });
  const route = (pair) => `IPU ${pair.source} → IPU ${pair.target}`;
  hover(node, (x, y) => {
    const [target, source] = [x, y].map((at) => Math.floor((at - margin) / cell(node.clientWidth)));
    const pair = target >= 0 && target < ipus && bySlot.get(source * ipus + target);
    return pair && [route(pair), `${whole(pair.size)} bytes`];
  });
  const busiest = table([["Route", route], ["Bytes", (pair) => whole(pair.size), true], ["", (pair) => bar([["exchange", pair.size]], pairs[0].size)]], pairs.slice(0, 100));
  return [
    note(`${bytes(sum(sizes))} crossed between IPUs over the whole run.`),
    box("pair", titled("From the row's IPU to the column's", node, scale.legend), titled("Busiest routes", busiest)),
  ];
}

function setupView() {
  const { config, machine, versions, ...rest } = summary;
  return Object.entries({ Config: config, Machine: machine, Versions: versions, Summary: rest })
    .filter(([, value]) => value)
    .map(([name, value]) => el("details", {}, el("summary", {}, name), el("pre", {}, JSON.stringify(value, null, 2))));
}

const [nav, main] = [document.querySelector("nav"), document.querySelector("main")];
nav.append(el("b", {}, "ipusim"));
main.append(header());
for (const [id, title, view] of [
  ["overview", "Overview", overviewView],
  ["comparison", "Comparison", comparisonView],
  ["convergence", "Convergence", convergenceView],
  ["cycles", "Where the cycles go", cyclesView],
  ["timeline", "Timeline", () => data.timeline.step.length && timelineView()],
  ["tiles", "Tiles", tilesView],
  ["memory", "Live memory", memoryView],
  ["traffic", "Traffic between IPUs", trafficView],
  ["setup", "Set-up", setupView],
]) {
  const content = view();
  if (!content) continue;
  nav.append(el("a", { href: `#${id}` }, title));
  main.append(el("section", { id }, el("h2", {}, title), content));
}
// Twice, since the first pass can bring on a scroll bar that narrows the page.
for (const _ of [1, 2]) document.querySelectorAll("canvas").forEach((node) => node.repaint());
