// Charts of one quantity against another.

// Each marker is a regular polygon: its number of sides, and the angle of one corner in turns.
const MARKERS = {
  o: [16, 0], s: [4, 1 / 8], "^": [3, 3 / 4], D: [4, 0], v: [3, 1 / 4], "<": [3, 1 / 2], ">": [3, 0], p: [5, 3 / 4], "*": [6, 0],
};
const PRICED = "priced, not run";
const NOT_CONVERGED = "did not converge";
const MAX_MARKERS = 40;
const MAX_BANDS = 3;
const SERIES_COLOURS = 7;

const seriesColour = (series) => colour(`series-${series.style % SERIES_COLOURS}`);
const strokeSeries = (pen, path, series) => stroke(pen, path, seriesColour(series), 1.7, series.dashes.map((size) => 1.7 * size));

function drawMarker(pen, series, x, y, mark = "") {
  const [sides, turn] = MARKERS[series.marker];
  const angles = Array.from({ length: sides }, (_, corner) => 2 * Math.PI * (turn + corner / sides));
  const radius = sides > 4 ? 3.2 : 4;
  const shape = trace(angles.map((angle) => [x + radius * Math.cos(angle), y + radius * Math.sin(angle)]));
  shape.closePath();
  shade(pen, shape, mark === PRICED ? colour("card") : seriesColour(series));
  stroke(pen, shape, seriesColour(series), 1.3);
  if (mark !== NOT_CONVERGED) return;
  for (const slope of [7, -7]) stroke(pen, trace([[x - 7, y - slope], [x + 7, y + slope]]), colour("ink"), 1.3);
}

// An axis that has room for `values`. `share(value)` is how far along it a value lies.
function axis(scale, values) {
  const most = values.length ? largest(values) : 1;
  if (!scale.log) {
    const end = most * 1.04 || 1;
    const least = ["count", "bytes"].includes(scale.kind) ? 1 : 0;
    return { share: (value) => value / end, ticks: (count) => ticks(0, end, count, least) };
  }
  const top = Math.log10(most);
  const bottom = Math.log10(values.length ? smallest(values) : 1);
  const isResidual = scale.kind === "residual";
  const margin = Math.max(0.05 * (top - bottom), 0.05);
  const low = isResidual ? Math.min(Math.floor(bottom), Math.ceil(top) - 1) : bottom - margin;
  const high = top + margin;
  const share = (value) => (Math.log10(value) - low) / (high - low);
  if (scale.ticks.length) return { share, ticks: () => scale.ticks };
  if (isResidual || high - low > 2.5) return { share, ticks: (count) => ticks(low, high, count, 1).map((power) => 10 ** power) };
  const decades = [0, 1, 2, 3].map((decade) => 10 ** (Math.floor(low) + decade));
  const round = decades.flatMap((decade) => [decade, 2 * decade, 5 * decade]);
  return { share, ticks: () => round.filter((value) => share(value) >= 0 && share(value) <= 1) };
}

function lineChart(chart, label) {
  const [left, right, top, bottom, height] = [76, 18, 8, 38, 250];
  const allSeries = chart.series.map((series) => ({
    ...series,
    points: series.points.map(([x, y, low, high, piece, mark, note]) => ({ x, y, low, high, piece, mark, note })),
  }));
  const items = allSeries.flatMap((series) => {
    const gaps = series.gaps.map(([x, reason]) => ({ x, y: null, mark: `no value: ${reason}` }));
    return [...series.points, ...gaps].sort((a, b) => a.x - b.x).map((point) => ({ ...point, series }));
  });
  const guidePoints = chart.guides.flatMap((guide) => guide.points);
  const xAxis = axis(chart.x, items.map((item) => item.x + (chart.steps ? 1 : 0)));
  const heights = [...items.flatMap((item) => [item.y, item.low, item.high]), ...guidePoints.map(([, y]) => y)];
  const yAxis = axis(chart.y, heights.filter(Boolean));
  const floor = height - bottom;
  let span = 1;
  const place = (x, y) => [left + xAxis.share(x) * span, y === null ? floor - 7 : floor - yAxis.share(y) * (floor - top)];

  function paintAxes(pen) {
    for (const tick of yAxis.ticks(6)) {
      const [, y] = place(1, tick);
      fill(pen, colour("rule"), left, Math.round(y), span, 1);
      write(pen, BRIEFLY[chart.y.kind](tick), left - 8, y, "right");
    }
    fill(pen, colour("soft"), left, floor, span, 1);
    // From the right, leaving out labels that would touch.
    let taken = Infinity;
    for (const tick of [...xAxis.ticks(span / 70)].reverse()) {
      const [x] = place(tick, null);
      const text = BRIEFLY[chart.x.kind](tick);
      const half = pen.measureText(text).width / 2;
      fill(pen, colour("soft"), Math.round(x), floor, 1, 4);
      if (x + half + 5 > taken) continue;
      write(pen, text, x, floor + 13, "center");
      taken = x - half;
    }
    write(pen, chart.x.label, left + span / 2, height - 7, "center");
    writeUpwards(pen, chart.y.label, (top + floor) / 2);
  }

  function paintSteps(pen, series) {
    const corners = series.points.flatMap(({ x, y }) => [place(x, y), place(x + 1, y)]);
    if (!corners.length) return;
    shade(pen, trace([[left, floor], ...corners, [corners.at(-1)[0], floor]]), seriesColour(series), 0.14);
    strokeSeries(pen, trace(corners), series);
  }

  function paintRanges(pen, series) {
    const ranged = series.points.filter((point) => point.low);
    const lows = ranged.map((point) => place(point.x, point.low));
    const highs = ranged.map((point) => place(point.x, point.high));
    if (ranged.length > 1 && allSeries.length <= MAX_BANDS) shade(pen, trace([...lows, ...highs.reverse()]), seriesColour(series), 0.14);
    else lows.forEach((low, i) => stroke(pen, trace([low, highs[i]]), seriesColour(series)));
  }

  function paintLine(pen, series) {
    const path = new Path2D();
    series.points.forEach((point, i) => {
      const isJoined = series.points[i - 1]?.piece === point.piece;
      path[isJoined ? "lineTo" : "moveTo"](...place(point.x, point.y));
    });
    paintRanges(pen, series);
    strokeSeries(pen, path, series);
    if (series.points.length <= MAX_MARKERS) {
      for (const point of series.points) drawMarker(pen, series, ...place(point.x, point.y), point.mark);
    }
    for (const [x] of series.gaps) write(pen, "▽", ...place(x, null), "center", colour("ink"));
  }

  const node = canvas(() => height, (pen, width) => {
    span = width - left - right;
    paintAxes(pen);
    for (const guide of chart.guides) stroke(pen, trace(guide.points.map((point) => place(...point))), colour("soft"), 1, [3, 3]);
    for (const series of allSeries) (chart.steps ? paintSteps : paintLine)(pen, series);
  });

  const showY = EXACTLY[chart.y.kind];
  const centre = (item) => place(item.x + (chart.steps ? 0.5 : 0), item.y);
  const plot = explorable(node, label, {
    count: items.length,
    describe: (i) => {
      const { series, x, y, low, high, mark, note } = items[i];
      const value = y !== null && `${chart.y.label}: ${showY(y)}`;
      return [series.name, `${chart.x.label}: ${EXACTLY[chart.x.kind](x)}`, value, low && `likely ${showY(low)} to ${showY(high)}`, mark, note];
    },
    locate: (i) => [...centre(items[i]).map((at) => at - 5), 10, 10],
    at: (x, y) =>
      closest(items, (item) => {
        const [itemX, itemY] = centre(item);
        return Math.hypot(itemX - x, chart.steps ? 0 : itemY - y);
      }),
    across: (i, step) => {
      const drawn = [...new Set(items.map((item) => item.series))];
      const target = drawn.at((drawn.indexOf(items[i].series) + step) % drawn.length);
      return closest(items, (item) => (item.series === target ? Math.abs(item.x - items[i].x) : Infinity));
    },
  });
  return [plot, lineLegend(chart, allSeries, items)];
}

function lineLegend(chart, allSeries, items) {
  const key = (text, paint) => el("span", {}, canvas(() => 16, paint, 30), text);
  const sample = trace([[0, 8], [30, 8]]);
  const keys = allSeries.map((series) =>
    key(series.name, (pen) => {
      strokeSeries(pen, sample, series);
      if (!chart.steps && series.points.length <= MAX_MARKERS) drawMarker(pen, series, 15, 8);
    }),
  );
  const plain = { marker: "o", style: 3 };
  for (const mark of new Set(items.map((item) => item.mark).filter(Boolean))) {
    const isGap = ![PRICED, NOT_CONVERGED].includes(mark);
    keys.push(key(mark, (pen) => (isGap ? write(pen, "▽", 15, 8, "center", colour("ink")) : drawMarker(pen, plain, 15, 8, mark))));
  }
  for (const name of new Set(chart.guides.map((guide) => guide.name))) {
    keys.push(key(name, (pen) => stroke(pen, sample, colour("soft"), 1, [3, 3])));
  }
  if (items.some((item) => item.low)) {
    const band = allSeries.length <= MAX_BANDS ? [0, 2, 30, 12] : [14, 0, 2, 16];
    keys.push(key("likely range", (pen) => fill(pen, colour("sync"), ...band)));
  }
  return box("legend", keys);
}
