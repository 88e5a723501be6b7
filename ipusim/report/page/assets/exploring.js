// Reading a chart's values one at a time: by pointer, by tap, by the arrow keys or by two buttons.

const HINT = "Point, tap or use the arrow keys to read values.";

// A chart has `count` values, and for each of them:
//   describe(i)      the phrases that are read out
//   locate(i)        its [x, y, width, height] on the canvas
//   at(x, y)         the value at a place, or null
//   across(i, step)  the value above (-1) or below (1)
// It may also have `start`, the first value to show; `reveal(i)`, which brings one into view; and more `keys`.
function explorable(node, label, chart) {
  const cursor = el("div", { className: "cursor", hidden: true });
  const readout = el("output", { className: "soft", ariaLive: "polite" }, HINT);
  const plot = el("div", { className: "plot", tabIndex: 0, role: "application", ariaLabel: `${label}. ${HINT}` }, node, cursor);
  let current = null;

  function markCurrent() {
    if (current === null) return;
    const [x, y, width, height] = chart.locate(current);
    const left = clamp(x, 0, node.clientWidth);
    const right = clamp(x + width, 0, node.clientWidth);
    cursor.hidden = right === 0 || left === node.clientWidth;
    cursor.style.cssText = `left:${left}px;top:${y}px;width:${right - left}px;height:${height}px`;
  }

  function select(index) {
    if (index === null || !chart.count) return;
    current = clamp(index, 0, chart.count - 1);
    readout.className = "";
    readout.textContent = chart.describe(current).filter(Boolean).join(" · ");
    markCurrent();
  }

  function move(choose) {
    select(current === null ? (chart.start?.() ?? 0) : choose(current));
    if (current !== null) chart.reveal?.(current);
  }

  const leap = Math.ceil(chart.count / 20);
  const moves = {
    ArrowLeft: (i) => i - 1,
    ArrowRight: (i) => i + 1,
    ArrowUp: (i) => chart.across(i, -1),
    ArrowDown: (i) => chart.across(i, 1),
    PageUp: (i) => i - leap,
    PageDown: (i) => i + leap,
    Home: () => 0,
    End: () => chart.count - 1,
  };
  plot.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (moves[event.key]) move(moves[event.key]);
    else if (chart.keys?.[event.key]) chart.keys[event.key](current ?? 0);
    else return;
    event.preventDefault();
  };
  plot.onfocus = () => current === null && move(null);
  for (const name of ["pointerdown", "pointermove"]) {
    node.addEventListener(name, (event) => select(chart.at(event.offsetX, event.offsetY)));
  }

  const repaint = node.repaint;
  node.repaint = () => {
    repaint();
    markCurrent();
  };

  // A finger is wider than a tile or a superstep. The keyboard has its arrows, so Tab passes these by.
  const steppers = [
    button("‹", () => move(moves.ArrowLeft), "Previous value"),
    button("›", () => move(moves.ArrowRight), "Next value"),
  ];
  for (const stepper of steppers) stepper.tabIndex = -1;
  return box("", plot, box("readout", steppers, readout));
}
