// Charts of nested stages: the flame graph of a whole run, and the timeline of its supersteps.

const LANE = 23;

const stageNumbers = new Map();
function stageColour(name) {
  if (!stageNumbers.has(name)) stageNumbers.set(name, stageNumbers.size);
  return `hsl(${(218 + 137.5 * stageNumbers.get(name)) % 360} 62% 80%)`;
}

// A stretch of a lane, with as much of its name as fits.
function paintBlock(pen, name, background, ink, x, y, width) {
  fill(pen, background, x, y, width > 3 ? width - 1 : width, LANE - 2);
  if (width < 26) return;
  let text = name.slice(0, Math.ceil(width / 4));
  while (text && pen.measureText(text).width > width - 10) text = text.slice(0, -1);
  write(pen, text, x + 5, y + LANE / 2 - 1, "left", ink);
}

function flameGraph({ blocks: rows, own, clock }, label) {
  const blocks = rows.map(([name, lane, start, cycles], i) => ({ name, lane, start, cycles, own: own[i] }));
  const total = blocks[0].cycles;
  const lanes = 1 + largest(blocks.map((block) => block.lane));
  let zoomed = blocks[0];
  let scale = 1;
  const rectangle = (block) => [(block.start - zoomed.start) * scale, block.lane * LANE, block.cycles * scale, LANE - 2];

  const node = canvas(() => lanes * LANE, (pen, width) => {
    scale = width / zoomed.cycles;
    for (const block of blocks) {
      const [x, y, span] = rectangle(block);
      const left = clamp(x, 0, width);
      const background = block.lane ? stageColour(block.name) : "#d5dae4";
      paintBlock(pen, `${block.name} ${percent(block.cycles / total)}`, background, DARK_INK, left, y, clamp(x + span, 0, width) - left);
    }
  });

  function zoomTo(index) {
    if (index === null || !blocks[index].cycles) return;
    zoomed = blocks[index];
    node.repaint();
  }
  function blockAt(cycle, lane) {
    const index = blocks.findIndex((block) => block.lane === lane && block.start <= cycle && cycle < block.start + block.cycles);
    return index < 0 ? null : index;
  }
  const at = (x, y) => blockAt(zoomed.start + x / scale, Math.floor(y / LANE));
  node.onclick = (event) => zoomTo(at(event.offsetX, event.offsetY));

  const plot = explorable(node, label, {
    count: blocks.length,
    describe: (i) => {
      const { name, lane, cycles, own } = blocks[i];
      const shares = lane && `${percent(cycles / total)} with the stages inside it, ${percent(own / total)} by itself`;
      return [name, shares, seconds(cycles / clock), `${whole(cycles)} cycles`];
    },
    locate: (i) => rectangle(blocks[i]),
    at,
    across: (i, step) => blockAt(blocks[i].start, blocks[i].lane + step),
    reveal: (i) => (blocks[i].start < zoomed.start || blocks[i].start >= zoomed.start + zoomed.cycles) && zoomTo(0),
    keys: { Enter: zoomTo, Escape: () => zoomTo(0) },
  });
  return [plot, el("p", { className: "soft hint" }, "Click a stage or press Enter to zoom in. Click the top row or press Escape to zoom out.")];
}

// An overview to drag over, and under it the chosen span with its stages, kernels and phases.
function timeline(chart, label) {
  const { cycles, clock, iterations } = chart;
  const kinds = chart.kinds.map(([name, stage, where]) => ({ name, where, stages: stage ? stage.split("/") : [] }));
  const items = chart.which.map((kind) => kinds[kind]);
  const starts = [0];
  items.forEach((_, i) => starts.push(starts[i] + sum(cycles.map((column) => column[i]))));
  const total = starts.at(-1) || 1;
  const iterationEnds = [0, ...iterations.map(([cycle]) => cycle)];
  const depth = largest(kinds.map((kind) => kind.stages.length));
  const [top, phaseLane, axisRoom] = [22, 30, 36];
  const phaseTop = top + (depth + 1) * LANE;
  const floor = phaseTop + phaseLane;
  let from = starts[chart.window[0]];
  let to = Math.max(starts[chart.window[1]], from + 1);
  const totals = box("legend");

  // Calls `visit(phase, begin, end)` for each phase's stretch between two cycles.
  function eachPhase(first, last, visit) {
    for (let i = search(starts, first); i < items.length && starts[i] < last; i++) {
      let begin = starts[i];
      cycles.forEach((column, phase) => {
        const end = begin + column[i];
        if (end > first && begin < last) visit(phase, Math.max(begin, first), Math.min(end, last));
        begin = end;
      });
    }
  }

  // Each column of pixels shows its phases in proportion, so that nothing is lost when zoomed out.
  function paintPhases(pen, width, y, height, first, last) {
    const shares = PHASES.map(() => new Float32Array(width));
    const scale = width / (last - first);
    eachPhase(first, last, (phase, begin, end) => {
      const [left, right] = [(begin - first) * scale, (end - first) * scale];
      for (let pixel = Math.floor(left); pixel < Math.min(right, width); pixel++) {
        shares[phase][pixel] += Math.min(right, pixel + 1) - Math.max(left, pixel);
      }
    });
    const levels = new Float32Array(width).fill(y + height);
    shares.forEach((share, phase) => {
      pen.fillStyle = colour(PHASES[phase]);
      share.forEach((part, pixel) => {
        levels[pixel] -= part * height;
        pen.fillRect(pixel, levels[pixel], 1, part * height);
      });
    });
  }

  const toX = (cycle, width) => ((cycle - from) / (to - from)) * width;

  // The lanes of stages join neighbours of one name. Under them is the lane of kernels.
  function paintLane(pen, width, lane) {
    const isStage = lane < depth;
    const nameOf = (i) => (isStage ? items[i].stages[lane] : items[i].name);
    const [plain, ink] = [colour("rule"), isStage ? DARK_INK : colour("ink")];
    for (let i = search(starts, from), next; i < items.length && starts[i] < to; i = next) {
      const name = nameOf(i);
      next = i + 1;
      while (isStage && next < items.length && nameOf(next) === name) next++;
      if (name === undefined) continue;
      const [left, right] = [starts[i], starts[next]].map((cycle) => clamp(toX(cycle, width), 0, width));
      paintBlock(pen, name, isStage ? stageColour(name) : plain, ink, left, top + lane * LANE, right - left);
    }
  }

  // Where iterations are too close to tell apart, only some are marked.
  function paintIterations(pen, width) {
    let taken = -Infinity;
    for (const [cycle, number] of iterations) {
      const x = toX(cycle, width);
      if (x < 0 || x > width || x < taken) continue;
      stroke(pen, trace([[x, top - 5], [x, floor]]), colour("ink"), 1, [4, 3]);
      const half = pen.measureText(whole(number)).width / 2;
      write(pen, whole(number), clamp(x, half, width - half), top - 12, "center", colour("ink"));
      taken = x + 50;
    }
  }

  function paintAxis(pen, width) {
    const digits = clamp(Math.ceil(Math.log10(to / (to - from))) + 3, 3, 12);
    for (const tick of ticks(from / clock, to / clock, width / 110)) {
      const x = toX(tick * clock, width);
      const half = pen.measureText(seconds(tick, digits)).width / 2;
      fill(pen, colour("soft"), Math.round(x), floor, 1, 4);
      write(pen, seconds(tick, digits), clamp(x, half, width - half), floor + 13, "center");
    }
    write(pen, "Modelled device time", width / 2, floor + 29, "center");
  }

  function showTotals() {
    const spent = PHASES.map(() => 0);
    eachPhase(from, to, (phase, begin, end) => (spent[phase] += end - begin));
    const shares = PHASES.map((phase, p) => spent[p] && swatch(phase, `${phase} ${percent(spent[p] / (to - from))}`));
    const marks = iterations.length && swatch("dashes", "end of an iteration");
    totals.replaceChildren(el("span", {}, `In view: ${seconds((to - from) / clock)}`), ...[...shares, marks].filter(Boolean));
  }

  const overview = canvas(() => 34, (pen, width, height) => {
    paintPhases(pen, width, 0, height, 0, total);
    const x = (from / total) * width;
    const span = Math.max(((to - from) / total) * width, 2);
    pen.globalAlpha = 0.55;
    fill(pen, colour("card"), 0, 0, x, height);
    fill(pen, colour("card"), x + span, 0, width, height);
    Object.assign(pen, { globalAlpha: 1, strokeStyle: colour("ink") }).strokeRect(x + 0.5, 0.5, span - 1, height - 1);
  });
  const detail = canvas(() => floor + axisRoom, (pen, width) => {
    for (let lane = 0; lane <= depth; lane++) paintLane(pen, width, lane);
    paintPhases(pen, width, phaseTop, phaseLane, from, to);
    paintIterations(pen, width);
    paintAxis(pen, width);
    showTotals();
  });

  function show(begin, wanted) {
    const span = clamp(wanted, Math.min(200, total), total);
    from = clamp(begin, 0, total - span);
    to = from + span;
    overview.repaint();
    detail.repaint();
  }
  const zoom = (factor, at = 0.5) => show(from + (to - from) * at * (1 - factor), (to - from) * factor);
  const zoomAbout = (factor) => (i) => zoom(factor, clamp(toX(starts[i], 1), 0, 1));

  onDrag(overview, "col-resize", (anchor) => {
    show(anchor * total - (to - from) / 2, to - from);
    return (at) => Math.abs(anchor - at) > 0.003 && show(Math.min(anchor, at) * total, Math.abs(anchor - at) * total);
  });
  onDrag(detail, "grab", (anchor) => {
    const origin = from;
    return (at) => show(origin + (anchor - at) * (to - from), to - from);
  });
  detail.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(clamp(event.deltaY, -40, 40) / 120), event.offsetX / detail.clientWidth);
  };

  const plot = explorable(detail, label, {
    count: items.length,
    start: () => search(starts, from),
    describe: (i) => {
      const { name, stages, where } = items[i];
      const what = chart.supersteps[i] === null ? "Transfer" : `Superstep ${whole(chart.supersteps[i])}`;
      const phases = PHASES.map((phase, p) => cycles[p][i] && `${phase} ${whole(cycles[p][i])}`).filter(Boolean);
      const done = search(iterationEnds, starts[i]);
      const progress = done && `after iteration ${whole(iterations[done - 1][1])}`;
      return [`${what}: ${name}`, `${phases.join(", ") || 0} cycles`, `at ${seconds(starts[i] / clock, 6)}`, progress, stages.join(" › "), where];
    },
    locate: (i) => {
      const [left, right] = [starts[i], starts[i + 1]].map((cycle) => toX(cycle, detail.clientWidth));
      return [left, top, right - left, floor - top];
    },
    at: (x) => search(starts, from + (x / detail.clientWidth) * (to - from)),
    across: (i, step) => {
      const next = iterationEnds[search(iterationEnds, step > 0 ? starts[i] : starts[i] - 1) + Math.max(step, 0)];
      return next === undefined ? null : search(starts, next);
    },
    reveal: (i) => (starts[i] < from || starts[i + 1] > to) && show(starts[i] - (to - from) / 2, to - from),
    keys: { "+": zoomAbout(0.5), "=": zoomAbout(0.5), "-": zoomAbout(2) },
  });
  const zooms = [button("Zoom in", () => zoom(0.5)), button("Zoom out", () => zoom(2)), button("Show all", () => show(0, total))];
  return [overview, plot, totals, box("legend hint", zooms)];
}

// `begin(at)` is called where a drag starts, as a share of the width. It gives the function to call as the drag goes on.
function onDrag(node, cursor, begin) {
  let move = null;
  Object.assign(node.style, { cursor, touchAction: "pan-y" });
  node.onpointerdown = (event) => {
    node.setPointerCapture(event.pointerId);
    move = begin(event.offsetX / node.clientWidth);
  };
  node.onpointermove = (event) => move?.(event.offsetX / node.clientWidth);
  node.onpointerup = node.onpointercancel = () => (move = null);
}
