// The supersteps in order: an overview to drag over, and under it the chosen span with its stages and phases.

function describeStep(step) {
  const [kind, name, stage, where] = data.steps.kinds[data.steps.which[step]];
  return { kind, name, stage, where, stages: stage ? stage.split("/") : [] };
}

function timelineView() {
  const items = data.timeline.step.map(describeStep);
  const cycles = PHASES.map((phase) => data.timeline[`${phase}_cycles`]);
  const starts = [0];
  let supersteps = 0;
  items.forEach((item, i) => {
    starts.push(starts[i] + sum(cycles.map((column) => column[i])));
    item.number = item.kind === "superstep" ? supersteps++ : null;
  });
  const total = starts.at(-1) || 1;
  const [depth, lane, phaseLane] = [largest(items.map((item) => item.stages.length)), 21, 30];
  // It opens on a stretch from the middle that is short enough to read.
  const first = items.length > 60 ? (items.length >> 1) - 20 : 0;
  let [from, to] = [starts[first], items.length > 60 ? starts[first + 40] : total];

  // Each column of pixels shows its phases in proportion, so that nothing is lost when zoomed out.
  function paintPhases(pen, width, y, height, begin, end) {
    const shares = PHASES.map(() => new Float32Array(width));
    const scale = width / (end - begin);
    for (let i = search(starts, begin); i < items.length && starts[i] < end; i++) {
      let x = (starts[i] - begin) * scale;
      cycles.forEach((column, phase) => {
        const stop = x + column[i] * scale;
        for (let pixel = Math.max(0, Math.floor(x)); pixel < Math.min(stop, width); pixel++) {
          shares[phase][pixel] += Math.min(stop, pixel + 1) - Math.max(x, pixel);
        }
        x = stop;
      });
    }
    const floor = new Float32Array(width).fill(y + height);
    shares.forEach((share, phase) => {
      pen.fillStyle = colour(PHASES[phase]);
      share.forEach((part, pixel) => pen.fillRect(pixel, (floor[pixel] -= part * height), 1, part * height));
    });
  }

  function paintLane(pen, width, y, nameOf, colourOf, merge) {
    const toX = (cycle) => clamp(((cycle - from) / (to - from)) * width, 0, width);
    for (let i = search(starts, from), next; i < items.length && starts[i] < to; i = next) {
      const name = nameOf(items[i]);
      for (next = i + 1; merge && next < items.length && nameOf(items[next]) === name; ) next++;
      if (name === undefined) continue;
      const [x, span] = [toX(starts[i]), toX(starts[next]) - toX(starts[i])];
      fill(pen, colourOf(name), x, y, span > 3 ? span - 1 : span, lane - 2);
      if (span < 26) continue;
      let text = name.slice(0, Math.ceil(span / 4));
      while (text && pen.measureText(text).width > span - 10) text = text.slice(0, -1);
      write(pen, text, x + 5, y + lane / 2 - 1, "left", merge ? "#172033" : colour("ink"));
    }
  }

  const overview = canvas("Overview of the timeline", () => 34, (pen, width, height) => {
    paintPhases(pen, width, 0, height, 0, total);
    const [x, span] = [(from / total) * width, Math.max(((to - from) / total) * width, 2)];
    pen.globalAlpha = 0.55;
    fill(pen, colour("card"), 0, 0, x, height);
    fill(pen, colour("card"), x + span, 0, width, height);
    Object.assign(pen, { globalAlpha: 1, strokeStyle: colour("ink") }).strokeRect(x + 0.5, 0.5, span - 1, height - 1);
  });
  const detail = canvas("Supersteps in order", () => 34 + (depth + 1) * lane + phaseLane, (pen, width, height) => {
    const digits = clamp(Math.ceil(Math.log10(to / (to - from))) + 3, 3, 12);
    const clock = summary.machine.clock;
    for (const tick of ticks(from / clock, to / clock, width / 130)) {
      const x = ((tick * clock - from) / (to - from)) * width;
      fill(pen, colour("rule"), Math.round(x), 12, 1, height);
      write(pen, seconds(tick, digits), x + 4, 19);
    }
    for (let level = 0; level < depth; level++) {
      paintLane(pen, width, 30 + level * lane, (item) => item.stages[level], stageColour, true);
    }
    const plain = colour("rule");
    paintLane(pen, width, 30 + depth * lane, (item) => item.name, () => plain, false);
    paintPhases(pen, width, 30 + (depth + 1) * lane, phaseLane, from, to);
  });

  function show(begin, span) {
    span = clamp(span, Math.min(200, total), total);
    from = clamp(begin, 0, total - span);
    to = from + span;
    overview.repaint();
    detail.repaint();
  }
  const zoom = (factor, at = 0.5) => show(from + (to - from) * at * (1 - factor), (to - from) * factor);
  function drag(node, cursor, begin) {
    let move = null;
    Object.assign(node.style, { cursor, touchAction: "pan-y" });
    node.onpointerdown = (event) => {
      node.setPointerCapture(event.pointerId);
      move = begin(event.offsetX / node.clientWidth);
    };
    node.onpointermove = (event) => move?.(event.offsetX / node.clientWidth);
    node.onpointerup = node.onpointercancel = () => (move = null);
  }
  drag(overview, "col-resize", (a) => {
    show(a * total - (to - from) / 2, to - from);
    return (b) => Math.abs(a - b) > 0.003 && show(Math.min(a, b) * total, Math.abs(a - b) * total);
  });
  drag(detail, "grab", (a, origin = from) => (b) => show(origin + (a - b) * (to - from), to - from));
  detail.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(clamp(event.deltaY, -40, 40) / 120), event.offsetX / detail.clientWidth);
  };
  hover(detail, (x) => {
    const i = Math.min(search(starts, from + (x / detail.clientWidth) * (to - from)), items.length - 1);
    const { number, name, stages, where } = items[i];
    const phases = PHASES.map((phase, p) => cycles[p][i] && `${phase} ${whole(cycles[p][i])}`).filter(Boolean);
    return [`${number === null ? "Transfer" : `Superstep ${whole(number)}`}: ${name}`, stages.join(" › "), where, `${phases.join(", ")} cycles`];
  });

  const buttons = [["Zoom in", 0.5], ["Zoom out", 2], ["Show all", 1e18]].map(([text, factor]) =>
    el("button", { onclick: () => zoom(factor) }, text),
  );
  const part = total < summary.cycles ? `The first ${whole(supersteps)} of ${whole(summary.supersteps)} supersteps. ` : `Supersteps: ${whole(supersteps)}. `;
  return [
    note(`${part}Drag over the strip to choose a span, drag the lanes to pan, and Ctrl+scroll to zoom.`),
    overview,
    detail,
    box("legend", buttons, usedPhases.map((phase) => swatch(`var(--${phase})`, phase))),
  ];
}
