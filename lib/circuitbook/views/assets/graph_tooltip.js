// What hovering or focusing says about an edge or a node.

const LISTED_EDGES = 4;

function scoreLine(graph, edge, text) {
  const style = toneStyle(graph.tones[edge.tone]);
  const score = html("b", { class: "toned", style }, formatScore(edge.score, graph.unsigned));
  return html("div", { class: "scored" }, html("span", {}, text), score);
}

function describeEdge(graph, edge) {
  const { label } = graph.channels[edge.channel];
  const whose = (node) => (label ? `the ${label} of ${node.name}` : node.name);
  const route = edge.sourcePort
    ? `From ${whose(edge.source)} to ${edge.source === edge.target ? "its own output" : edge.target.name}`
    : `From ${edge.source.name} to ${whose(edge.target)}`;
  const rank = `Rank ${(edge.rank + 1).toLocaleString("en")} of ${count(graph.total, "edge")}`;
  return [
    scoreLine(graph, edge, html("b", {}, edge.name)),
    html("div", {}, edge.note ? `${route}, ${edge.note}` : route),
    ...(edge.score === null || graph.levels ? [] : [html("div", { class: "aside" }, rank)]),
  ];
}

function describeNode(graph, node) {
  const section = (heading, isMember) => {
    const edges = graph.edges.filter((edge) => touches(edge, node) && isMember(edge));
    if (!edges.length) return [];
    edges.sort((a, b) => b.strength - a.strength);
    const cut = edges.length > LISTED_EDGES && edges[0].score !== null ? ", the strongest:" : "";
    return [
      html("div", { class: "aside" }, `${count(edges.length, "edge")} ${heading}${cut}`),
      ...edges.slice(0, LISTED_EDGES).map((edge) => scoreLine(graph, edge, edge.name)),
    ];
  };
  return [
    html("b", {}, node.name),
    ...(node.note ? [html("div", {}, node.note)] : []),
    ...section("in", (edge) => edge.source !== node),
    ...section("within", (edge) => edge.source === edge.target),
    ...section("out", (edge) => edge.target !== node),
  ];
}

/** Show the tooltip beside a point of the window, and inside it: the frame would clip it. */
function showTooltip(tooltip, content, x, y) {
  tooltip.replaceChildren(...content);
  tooltip.hidden = false;
  const beside = (point, size, room) =>
    Math.max(2, Math.min(point + 16 + size < room ? point + 16 : point - 16 - size, room - size - 2));
  tooltip.style.left = `${beside(x, tooltip.offsetWidth, innerWidth)}px`;
  tooltip.style.top = `${beside(y, tooltip.offsetHeight, innerHeight)}px`;
}
