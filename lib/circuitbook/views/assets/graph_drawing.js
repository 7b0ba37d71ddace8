// Turns a layout and its routes into SVG. Colours come from graph.css, so a new theme needs no redraw.

function canvas(attributes, ...children) {
  const viewBox = `0 0 ${attributes.width} ${attributes.height}`;
  return svg("svg", { ...attributes, viewBox, "font-family": FONT, "font-size": LABEL.font }, ...children);
}

function formatScore(score, unsigned) {
  if (score === null) return "no score";
  return `${unsigned ? "" : score < 0 ? "−" : "+"}${Number(Math.abs(score).toPrecision(3))}`;
}

function toneStyle(tone) {
  return `--light: ${tone.light}; --dark: ${tone.dark}`;
}

function strokeAttributes(dash, width) {
  const pattern = { dotted: [0.1, 2 + 1.5 * width], dashed: [5 + 1.5 * width, 2.5 + 0.5 * width] }[dash];
  return {
    "stroke-width": dash === "dotted" ? width + 0.6 : width, // dots carry less ink than a line
    "stroke-dasharray": pattern ? pattern.map(round).join(" ") : "none",
    "stroke-linecap": dash === "dotted" ? "round" : "butt",
  };
}

function pathData(curve) {
  const [start, ...rest] = curve.map(({ x, y }) => `${round(x)},${round(y)}`);
  return `M${start}C${rest.join(" ")}`;
}

function drawEdge(graph, { edge, curve }) {
  const faintest = graph.levels ? 0.7 : 0.3; // edges of low levels are weak, and their colours must show
  const opacity = edge.score === null ? 0.8 : Math.min(0.92, faintest + 1.1 * edge.strength);
  return svg("path", {
    class: "edge toned",
    "data-name": edge.name,
    d: pathData(curve),
    style: `${toneStyle(graph.tones[edge.tone])}; --opacity: ${opacity.toFixed(2)}`,
    ...strokeAttributes(graph.channels[edge.channel].dash, strokeWidth(edge.strength)),
  });
}

function drawShape(shape, width, height) {
  const rx = shape === "pill" || shape === "ghost" ? height / 2 : 2;
  return svg("rect", { x: -width / 2, y: -height / 2, width, height, rx });
}

function drawNode(graph, { node, x, y, width }) {
  const { shape } = graph.kinds[node.kind];
  return svg(
    "g",
    {
      class: `node ${shape}`,
      "data-name": node.name,
      transform: `translate(${round(x)} ${round(y)})`,
      role: "button",
      tabindex: -1,
      "aria-label": inWords(node),
    },
    drawShape(shape, width, NODE.height),
    svg("text", { y: 4, "text-anchor": "middle", "font-size": NODE.font }, node.label),
  );
}

/** A column's name and example words, below the plot or, since it may be taller than the screen, above. */
function drawColumnLabel({ x, width, name, label, words, upright, cells }, plot, below) {
  const kind = cells.length ? "column" : "column unused";
  const whole = label === name ? [] : [svg("title", {}, name)];
  const middle = x + width / 2;
  if (upright) {
    const transform = `translate(${round(middle + 4)} ${below ? plot.bottom + 5 : plot.top - 5}) rotate(-90)`;
    const example = words ? [svg("tspan", { class: "words", dx: 4 }, words)] : [];
    const place = { transform, "text-anchor": below ? "end" : "start" };
    return [svg("text", place, svg("tspan", { class: kind }, label, ...whole), ...example)];
  }
  const y = below ? plot.bottom + 15 : plot.top - (words ? 21 : 7);
  const centred = { x: middle, "text-anchor": "middle" };
  const example = words ? [svg("text", { ...centred, class: "words", y: y + 14 }, words)] : [];
  return [svg("text", { ...centred, class: kind, y }, label, ...whole), ...example];
}

function drawColumns({ columns, plot, labelledTwice }) {
  const height = plot.bottom - plot.top;
  const band = ({ x, width }) =>
    svg("rect", { class: "band", x: x + 1, y: plot.top, width: width - 2, height });
  const labels = (below) => columns.flatMap((column) => drawColumnLabel(column, plot, below));
  return svg("g", {}, ...columns.map(band), ...labels(true), ...(labelledTwice ? labels(false) : []));
}

/** On a strip of their own, which stays in sight while the plot scrolls sideways under it. */
function drawRowLabels({ rows, plot, height }) {
  const label = (row) =>
    svg("text", { class: "row", x: plot.left - 7, y: row.y + 4, "text-anchor": "end" }, row.label);
  const strip = svg("rect", { class: "strip", x: -1, width: plot.left - 2, height });
  return svg("g", {}, strip, ...rows.map(label));
}

/** The plot, and the element that stands for each node and edge. */
function drawPlot(graph, layout, routes) {
  const weakestFirst = [...routes].reverse();
  const edges = new Map(weakestFirst.map((route) => [route.edge, drawEdge(graph, route)]));
  const ends = nodesOf([...edges.keys()]);
  const boxes = [...layout.boxes.values()].filter((box) => ends.has(box.node));
  const nodes = new Map(boxes.map((box) => [box.node, drawNode(graph, box)]));
  const rowLabels = drawRowLabels(layout);
  const onPath = routes.filter(({ edge }) => graph.path.includes(edge));
  const root = canvas(
    {
      class: "plot",
      width: layout.width,
      height: layout.height,
      role: "group",
      "aria-label": document.title,
    },
    drawColumns(layout),
    svg("g", {}, ...onPath.map(({ curve }) => svg("path", { class: "halo", d: pathData(curve) }))),
    svg("g", {}, ...edges.values()),
    svg("g", {}, ...nodes.values()),
    rowLabels,
  );
  return { root, edges, nodes, rowLabels };
}

/** Groups of [mark, label], for the styles that this graph uses. */
function legendGroups(graph) {
  const line = (dash, width, attributes = { class: "key" }) =>
    svg("path", { d: "M-11,0H11", ...strokeAttributes(dash, width), ...attributes });
  const used = (styles, items, field) =>
    Object.entries(styles)
      .filter(([key, style]) => style.label && items.some((item) => item[field] === key))
      .map(([, style]) => style);
  const scale = (share) => [
    line("solid", strokeWidth(Math.sqrt(share))),
    `${graph.unsigned ? "" : "±"}${Number((graph.strongest * share).toPrecision(2))}`,
  ];
  return [
    graph.path.length ? [[svg("path", { class: "halo", d: "M-7,0H7" }), "strongest path"]] : [],
    used(graph.tones, graph.edges, "tone").map((tone) => [
      line("solid", 3, { class: "key toned", style: toneStyle(tone) }),
      tone.label,
    ]),
    used(graph.channels, graph.edges, "channel").map(({ dash, label }) => [line(dash, 1.8), label]),
    graph.strongest ? [scale(1), scale(0.1), scale(0.01)] : [],
    used(graph.kinds, graph.nodes, "kind").map(({ shape, label }) => [
      svg("g", { class: shape }, drawShape(shape, 20, 12)),
      label,
    ]),
  ].filter((group) => group.length);
}

function drawLegend(graph, width) {
  const entryWidth = ([, label]) => 38 + textWidth(label, LABEL.font);
  const entries = [];
  let [x, y] = [0, 10];
  const makeRoom = (needed) => {
    if (x > 0 && x + needed > width + 10) [x, y] = [0, y + 19];
  };
  for (const group of legendGroups(graph)) {
    makeRoom(sum(group.map(entryWidth)));
    for (const entry of group) {
      makeRoom(entryWidth(entry));
      const [mark, label] = entry;
      const transform = `translate(${round(x + 13)} ${y})`;
      entries.push(svg("g", { transform }, mark, svg("text", { x: 15, y: 4 }, label)));
      x += entryWidth(entry);
    }
    x += 14;
  }
  return canvas({ class: "legend", width, height: y + 12 }, ...entries);
}
