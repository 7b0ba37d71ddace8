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

/** A mark whose points are in px. */
function drawMark({ points, colour, dashed, dotted, dots }) {
  const stroke = dashed ? "dashed" : dotted ? "dotted" : "";
  const line = { points: points.map((point) => point.map(round)).join(" "), class: stroke };
  const shapes = dots ? points.map(([cx, cy]) => svg("circle", { cx, cy, r: 5 })) : [svg("polyline", line)];
  return svg("g", { class: "mark", style: inColour(colour) }, ...shapes);
}

/**
 * `draw(x, y, marks)` fills the element. An axis is {label, domain, log, format}. The x axis may have a
 * `cursor`, the value at which to draw an upright line. The y axis may have a `margin`, the least room for
 * its numbers in px, so that the plot stays in place as they change. A mark has `points`, `colour` and, for
 * the legend, `label`. It is a line, which may be `dashed` or `dotted`, unless it is `dots`.
 */
function chart(height = 200) {
  const element = html("div", { class: "chart" });
  const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 8 }); // slow to make, so made once
  const plain = (value) => withMinus(digits.format(value));

  function legendEntry(mark) {
    const sample = drawMark({ ...mark, points: mark.dots ? [[11, 6]] : [[0, 6], [22, 6]] });
    return html("span", {}, svg("svg", { width: 22, height: 12 }, sample), mark.label);
  }

  function draw(x, y, marks) {
    const width = element.clientWidth || 340;
    const [xText, yText] = [x.format ?? plain, y.format ?? plain];
    const left = Math.max(y.margin ?? 25, ...ticks(y).map((tick) => 10 + 7.5 * yText(tick).length));
    const [right, bottom] = [width - 18, height - 36];
    const [across, up] = [scale(x, left, right), scale(y, bottom, 8)];
    const text = (x, y, anchor, content) => svg("text", { x, y, "text-anchor": anchor }, content);
    const upright = (value, kind) => svg("path", { class: kind, d: `M${across(value)},8V${bottom}` });
    const inPixels = (points) => points.map(([a, b]) => [across(a), up(b)]);
    const plot = svg(
      "svg",
      { class: "plot", width, height, role: "img", "aria-label": `${y.label}, against ${x.label}` },
      ...ticks(y).flatMap((tick) => [
        svg("path", { class: "rule", d: `M${left},${up(tick)}H${right}` }),
        text(left - 5, up(tick) + 4, "end", yText(tick)),
      ]),
      ...ticks(x).flatMap((tick) => [
        upright(tick, "rule"),
        text(across(tick), bottom + 16, "middle", xText(tick)),
      ]),
      ...(x.cursor === undefined ? [] : [upright(x.cursor, "cursor")]),
      text((left + right) / 2, height - 4, "middle", x.label),
      // An inner svg clips a line that leaves the domain.
      svg(
        "svg",
        { width, height: bottom + 6 },
        ...marks.map((mark) => drawMark({ ...mark, points: inPixels(mark.points) })),
      ),
    );
    const legend = html("div", { class: "legend" }, ...marks.filter((mark) => mark.label).map(legendEntry));
    element.replaceChildren(html("h2", {}, y.label), plot, legend);
  }

  return { element, draw };
}
