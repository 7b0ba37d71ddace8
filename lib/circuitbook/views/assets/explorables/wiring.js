// A whole graph of any size at a glance: a dot for each layer at each word, and one line for all the edges
// between two dots. Unlike the circuit view it always fits a phone, and nothing moves as the graph changes.

/**
 * `words` label the columns and `layers` the rows, from the bottom. `draw(bundles, most)` takes
 * {from: [column, row], to: [column, row], edges, colour}, and gives `most` edges the thickest line.
 */
function wiring(words, layers, rowHeight = 17) {
  const element = html("div", { class: "wiring" });

  function draw(bundles, most) {
    const width = element.clientWidth || 340;
    const left = 8 + 6.5 * Math.max(...layers.map((layer) => layer.length));
    const step = (width - left) / words.length;
    const labels = words.map(visible).map((word) => ([...word].length > 13 ? `${[...word].slice(0, 12).join("")}…` : word));
    const longest = 6.5 * Math.max(...labels.map((label) => label.length));
    const upright = longest > step;
    const bottom = rowHeight * layers.length + 4;
    const place = ([column, row]) => [left + (column + 0.5) * step, bottom - (row + 0.5) * rowHeight].map(round);

    const line = ({ from, to, edges, colour }) => {
      const [[x0, y0], [x1, y1]] = [place(from), place(to)];
      // Lines along one column or one row bow out, the longer the further, or they would hide each other.
      const bowX = x0 === x1 ? -0.9 * step * Math.sqrt((y0 - y1) / bottom) : 0;
      const bowY = y0 === y1 ? -1.4 * rowHeight * Math.sqrt(Math.abs(x1 - x0) / width) : 0;
      const strength = Math.sqrt(Math.min(1, edges / most));
      return svg("path", {
        d: `M${x0},${y0}Q${round((x0 + x1) / 2 + bowX)},${round((y0 + y1) / 2 + bowY)} ${x1},${y1}`,
        style: `${inColour(colour)}; opacity: ${(0.25 + 0.6 * strength).toFixed(2)}`,
        "stroke-width": 0.6 + 3 * strength,
      });
    };
    const ends = new Map(bundles.flatMap(({ from, to }) => [from, to]).map((end) => [String(end), place(end)]));
    const word = (label, column) => {
      const [x] = place([column, 0]);
      const transform = upright ? `translate(${x + 4} ${bottom + 4}) rotate(-90)` : `translate(${x} ${bottom + 14})`;
      return svg("text", { transform, "text-anchor": upright ? "end" : "middle" }, label);
    };
    const total = count(sum(bundles.map((bundle) => bundle.edges)), "edge");
    element.replaceChildren(
      svg(
        "svg",
        { class: "plot", width, height: bottom + (upright ? longest + 8 : 20), role: "img", "aria-label": total },
        ...words.map((_, column) => svg("rect", { x: left + column * step + 1, width: Math.max(1, step - 2), height: bottom })),
        ...layers.map((layer, row) => svg("text", { x: left - 4, y: place([0, row])[1] + 4, "text-anchor": "end" }, layer)),
        ...labels.map(word),
        ...bundles.filter(({ from, to }) => String(from) !== String(to)).map(line),
        ...[...ends.values()].map(([cx, cy]) => svg("circle", { cx, cy, r: 2.5 })),
      ),
    );
  }

  return { element, draw };
}
