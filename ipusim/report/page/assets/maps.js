// Charts in which a colour stands for an amount: on each tile, and between each pair of IPUs.

const BLUES = [[240, 246, 254], [104, 154, 236], [24, 52, 140]];
const ORANGES = [[254, 240, 220], [240, 145, 58], [150, 54, 14]];

// Colours from light at 0 to dark at `top`, and the parts of their legend.
function ramp(stops, top, show) {
  const at = (value) => {
    const place = clamp(value / (top || 1), 0, 1) * (stops.length - 1);
    const i = Math.min(Math.floor(place), stops.length - 2);
    return `rgb(${stops[i].map((channel, c) => Math.round(channel + (stops[i + 1][c] - channel) * (place - i)))})`;
  };
  const gradient = el("span", { className: "ramp" });
  gradient.style.background = `linear-gradient(90deg,${stops.map((stop) => `rgb(${stop})`)})`;
  return { at, legend: el("span", {}, "0", gradient, show(top)) };
}

// Each IPU is a block of tiles in order of their numbers; the picture does not follow the die's floor plan.
function tileMap({ values, tilesPerIpu, scale, extreme, limit }, label) {
  const perIpu = Math.min(tilesPerIpu, values.length);
  const ipus = Math.ceil(values.length / perIpu);
  const across = ipus <= 4 ? ipus : 2 ** Math.ceil(Math.log2(ipus) / 2 + 0.1);
  const columns = perIpu < 16 ? perIpu : Math.ceil(Math.sqrt(perIpu * (ipus < 4 ? 2.75 / ipus : 0.69)));
  const rows = Math.ceil(perIpu / columns);
  const [gap, caption] = across > 8 ? [3, 3] : [10, 20];
  const margin = 7;
  const most = largest(values);
  const overflows = limit !== null && most > limit;
  const colours = ramp(BLUES, overflows ? limit : most, BRIEFLY[scale.kind]);

  // The side of a tile, and the width and height of an IPU with the space around it.
  let [size, wide, tall] = [1, 1, 1];
  function layOut(width) {
    size = Math.min((width - 2 * margin - gap * (across - 1)) / across / columns, 40);
    wide = columns * size + gap;
    tall = rows * size + caption;
    return Math.ceil(ipus / across) * tall + margin;
  }
  function corner(tile) {
    const ipu = Math.floor(tile / perIpu);
    const own = tile % perIpu;
    const x = margin + (ipu % across) * wide + (own % columns) * size;
    return [x, Math.floor(ipu / across) * tall + caption + Math.floor(own / columns) * size];
  }

  const node = canvas(layOut, (pen) => {
    const over = colour("bad");
    const snap = (value) => Math.round(value * devicePixelRatio) / devicePixelRatio;
    const seam = size > 7 ? 1 : 0;
    values.forEach((value, tile) => {
      const [x, y] = corner(tile);
      if (tile % perIpu === 0 && caption > 10) write(pen, `IPU ${tile / perIpu}`, x, y - 11);
      const paint = overflows && value > limit ? over : colours.at(value);
      fill(pen, paint, snap(x), snap(y), snap(x + size) - snap(x) - seam, snap(y + size) - snap(y) - seam);
    });
    const ring = new Path2D();
    ring.arc(...corner(values.indexOf(most)).map((at) => at + size / 2), 4.5, 0, 2 * Math.PI);
    shade(pen, ring, "#fff");
    stroke(pen, ring, "#000", 1.5);
  });

  const show = EXACTLY[scale.kind];
  const plot = explorable(node, label, {
    count: values.length,
    start: () => values.indexOf(most),
    describe: (tile) => [`Tile ${whole(tile)}, on IPU ${Math.floor(tile / perIpu)}`, `${scale.label}: ${show(values[tile])}`],
    locate: (tile) => [...corner(tile), size, size],
    at: (x, y) => {
      const inside = Math.max(x - margin, 0);
      const ipu = Math.floor(y / tall) * across + Math.min(Math.floor(inside / wide), across - 1);
      const column = Math.min(Math.floor((inside % wide) / size), columns - 1);
      const row = Math.max(Math.floor(((y % tall) - caption) / size), 0);
      return ipu * perIpu + Math.min(row * columns + column, perIpu - 1);
    },
    across: (tile, step) => tile + step * columns,
  });
  const spread = `least ${show(smallest(values))}, mean ${show(sum(values) / values.length)}`;
  return [plot, box("legend", colours.legend, overflows && swatch("over", "does not fit"), swatch("ring", extreme), el("span", {}, spread))];
}

function trafficMap({ ipus, routes }, label) {
  const margin = 44;
  const amounts = new Map(routes.map(([source, target, amount]) => [source * ipus + target, amount]));
  const most = largest([...amounts.values()]);
  const colours = ramp(ORANGES, most, bytes);
  let size = 1;
  function layOut(width) {
    size = Math.min(Math.min(width - margin, ipus > 16 ? 512 : 320) / ipus, 64);
    return margin + ipus * size;
  }
  const corner = (slot) => [margin + (slot % ipus) * size, margin + Math.floor(slot / ipus) * size];

  const node = canvas(layOut, (pen) => {
    const middle = margin + (ipus * size) / 2;
    write(pen, "To IPU", middle, 12, "center");
    writeUpwards(pen, "From IPU", middle);
    fill(pen, colour("wash"), margin, margin, ipus * size - 1, ipus * size - 1);
    const labelEvery = 2 ** Math.max(0, Math.ceil(Math.log2(24 / size)));
    for (let ipu = 0; ipu < ipus; ipu += labelEvery) {
      write(pen, ipu, margin + (ipu + 0.5) * size, margin - 9, "center");
      write(pen, ipu, margin - 6, margin + (ipu + 0.5) * size, "right");
    }
    const side = size > 7 ? size - 1 : size;
    for (const [slot, amount] of amounts) {
      const [x, y] = corner(slot);
      fill(pen, colours.at(amount), x, y, side, side);
      if (size > 50) write(pen, bytes(amount), x + size / 2, y + size / 2, "center", amount > 0.65 * most ? "#fff" : DARK_INK);
    }
  });

  const ipuAt = (place) => clamp(Math.floor((place - margin) / size), 0, ipus - 1);
  const plot = explorable(node, label, {
    count: ipus * ipus,
    start: () => amounts.keys().next().value,
    describe: (slot) => [`IPU ${Math.floor(slot / ipus)} → IPU ${slot % ipus}`, EXACTLY.bytes(amounts.get(slot) ?? 0)],
    locate: (slot) => [...corner(slot), size, size],
    at: (x, y) => ipuAt(y) * ipus + ipuAt(x),
    across: (slot, step) => slot + step * ipus,
  });
  return [plot, box("legend", colours.legend)];
}
