// A chart of lines and dots, drawn at its real width so that its text keeps its size on a phone.

function scale({ domain, log }, from, to) {
  const stretch = log ? Math.log : (value) => value;
  const [low, high] = domain.map(stretch);
  return (value) => from + ((to - from) * (stretch(value) - low)) / (high - low || 1);
}

/** Round values within an axis's domain: powers of ten, or multiples of 1, 2 or 5 times one. */
function ticks({ domain: [low, high], log }) {
  if (log) return ticks({ domain: [low, high].map(Math.log10) }).filter(Number.isInteger).map((n) => 10 ** n);
  const rough = (high - low || 1) / 5;
  const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(rough))).find((n) => n >= rough);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, n) => (first + n) * step);
}

/**
 * `draw(x, y, marks)` fills the element. An axis is {label, domain, log, format}. A mark has `points`,
 * `colour` and, for the legend, `label`. It is a line, which may be `dashed`, unless it is `dots`.
 */
function chart(height = 200) {
  const element = html("div", { class: "chart" });
  const plain = (value) => withMinus(value.toLocaleString("en", { maximumSignificantDigits: 3 }));

  function drawMark({ points, colour, dashed, dots }) {
    const line = { points: points.map((point) => point.map(round)).join(" "), class: dashed ? "dashed" : "" };
    const shapes = dots ? points.map(([cx, cy]) => svg("circle", { cx, cy, r: 5 })) : [svg("polyline", line)];
    return svg("g", { class: "mark", style: inColour(colour) }, ...shapes);
  }

  function legendEntry(mark) {
    const sample = drawMark({ ...mark, points: mark.dots ? [[11, 6]] : [[0, 6], [22, 6]] });
    return html("span", {}, svg("svg", { width: 22, height: 12 }, sample), mark.label);
  }

  function draw(x, y, marks) {
    const width = element.clientWidth || 340;
    const [xText, yText] = [x.format ?? plain, y.format ?? plain];
    const left = 10 + 7.5 * Math.max(...ticks(y).map((tick) => yText(tick).length), 2);
    const [right, bottom] = [width - 18, height - 36];
    const [across, up] = [scale(x, left, right), scale(y, bottom, 8)];
    const text = (x, y, anchor, content) => svg("text", { x, y, "text-anchor": anchor }, content);
    const plot = svg(
      "svg",
      { class: "plot", width, height, role: "img", "aria-label": `${y.label}, against ${x.label}` },
      ...ticks(y).flatMap((tick) => [
        svg("path", { class: "rule", d: `M${left},${up(tick)}H${right}` }),
        text(left - 5, up(tick) + 4, "end", yText(tick)),
      ]),
      ...ticks(x).flatMap((tick) => [
        svg("path", { class: "rule", d: `M${across(tick)},8V${bottom}` }),
        text(across(tick), bottom + 16, "middle", xText(tick)),
      ]),
      text((left + right) / 2, height - 4, "middle", x.label),
      // An inner svg clips a line that leaves the domain.
      svg(
        "svg",
        { width, height: bottom + 6 },
        ...marks.map((mark) => drawMark({ ...mark, points: mark.points.map(([a, b]) => [across(a), up(b)]) })),
      ),
    );
    const legend = html("div", { class: "legend" }, ...marks.filter((mark) => mark.label).map(legendEntry));
    element.replaceChildren(html("h2", {}, y.label), plot, legend);
  }

  return { element, draw };
}
