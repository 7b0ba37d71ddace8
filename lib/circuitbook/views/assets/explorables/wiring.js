// A whole graph of any size at a glance: a dot for each layer at each word, and one line for all the edges
// between two dots. Unlike the circuit view it always fits a phone, and nothing moves as the graph changes.

const LETTER = 6.5; // pixels, on average
const LINE = 14;
const WIDTHS = 12; // how many thicknesses of line there are

function shortened(text, most) {
  const letters = [...text];
  return letters.length > most ? `${letters.slice(0, most - 1).join("")}…` : text;
}

/**
 * Labels for columns that are `step` wide, with their height. Level text is easier to read, so words that
 * are too long for one line take turns on two. Only narrow columns get upright ones.
 */
function columnLabels(words, step) {
  const longest = (texts) => LETTER * Math.max(...texts.map((text) => [...text].length));
  if (longest(words) <= step) return { texts: words, lines: 1, height: LINE + 6 };
  if (step >= 30) {
    const texts = words.map((word) => shortened(word, Math.floor((2 * step - 4) / LETTER)));
    return { texts, lines: 2, height: 2 * LINE + 6 };
  }
  const every = Math.ceil(11 / step);
  const texts = words.map((word, column) => (column % every ? "" : shortened(word, 13)));
  return { texts, upright: true, height: longest(texts) + 8 };
}

/**
 * `words` label the columns and `layers` the rows, from the bottom. `draw(bundles, most, colours)` takes
 * {from: [column, row], to: [column, row], edges, colour}, and gives `most` edges the thickest line.
 * `colours` marks some words, by their index.
 */
function wiring(words, layers, rowHeight = 17) {
  const element = html("div", { class: "wiring" });

  function draw(bundles, most, colours = {}) {
    const width = element.clientWidth || 340;
    const left = 8 + LETTER * Math.max(...layers.map((layer) => layer.length));
    const step = (width - left) / words.length;
    const labels = columnLabels(words.map(visible), step);
    const bottom = rowHeight * layers.length + 4;
    const across = (column) => round(left + (column + 0.5) * step);
    const up = (row) => round(bottom - (row + 0.5) * rowHeight);

    const curve = ({ from, to }) => {
      const [x0, y0, x1, y1] = [across(from[0]), up(from[1]), across(to[0]), up(to[1])];
      // Lines along one column or one row bow out, the longer the further, or they would hide each other.
      const bowX = x0 === x1 ? -0.9 * step * Math.sqrt((y0 - y1) / bottom) : 0;
      const bowY = y0 === y1 ? -1.4 * rowHeight * Math.sqrt(Math.abs(x1 - x0) / width) : 0;
      return `M${x0},${y0}Q${round((x0 + x1) / 2 + bowX)},${round((y0 + y1) / 2 + bowY)} ${x1},${y1}`;
    };
    // Lines that look alike share one element, since a thousand elements would be slow on a phone.
    const strength = ({ edges }) => Math.ceil(WIDTHS * Math.sqrt(Math.min(1, edges / most))) / WIDTHS;
    const lines = bundles.filter(({ from, to }) => from[0] !== to[0] || from[1] !== to[1]);
    const alike = Map.groupBy(lines, (line) => `${line.colour} ${strength(line)}`);
    const path = (group) =>
      svg("path", {
        d: group.map(curve).join(""),
        style: `${inColour(group[0].colour)}; stroke-opacity: ${0.15 + 0.7 * strength(group[0])}`,
        "stroke-width": 0.4 + 3 * strength(group[0]),
      });
    const word = (text, column) => {
      const x = across(column);
      const style = colours[column] ? `fill: var(--${colours[column]}); font-weight: bold` : "";
      if (labels.upright) {
        const transform = `translate(${x + 4} ${bottom + 4}) rotate(-90)`;
        return svg("text", { transform, style, "text-anchor": "end" }, text);
      }
      const [drop, half] = [LINE * (column % labels.lines), (LETTER * [...text].length) / 2];
      const at = { x: Math.min(x, width - half), y: bottom + LINE + drop };
      return svg("text", { ...at, style, "text-anchor": "middle" }, text);
    };
    const band = (_, column) =>
      svg("rect", { x: left + column * step + 1, width: Math.max(1, step - 2), height: bottom });
    const layer = (text, row) => svg("text", { x: left - 4, y: up(row) + 4, "text-anchor": "end" }, text);
    const ends = new Map();
    for (const { from, to } of bundles) {
      for (const end of [from, to]) ends.set(end[0] * layers.length + end[1], end);
    }
    const dot = ([column, row]) => svg("circle", { cx: across(column), cy: up(row), r: 2.5 });
    const total = count(sum(bundles.map((bundle) => bundle.edges)), "edge");
    element.replaceChildren(
      svg(
        "svg",
        { class: "plot", width, height: bottom + labels.height, role: "img", "aria-label": total },
        ...words.map(band),
        ...layers.map(layer),
        ...labels.texts.map(word),
        ...[...alike.values()].map(path),
        ...[...ends.values()].map(dot),
      ),
    );
  }

  return { element, draw };
}
