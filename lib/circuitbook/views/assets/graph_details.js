// What hovering, tapping or focusing says about an edge or a node.

const LISTED_EDGES = 4;

const inWords = (node) => node.title ?? node.name;

function scoreLine(graph, edge, text) {
  const style = toneStyle(graph.tones[edge.tone]);
  const score = html("b", { class: "toned", style }, formatScore(edge.score, graph.unsigned));
  return html("div", { class: "scored" }, html("span", {}, text), score);
}

function describeEdge(graph, edge) {
  const { source, target } = edge;
  const { label } = graph.channels[edge.channel];
  const whose = (node) => (label ? `the ${label} of ${inWords(node)}` : inWords(node));
  const route = edge.sourcePort
    ? `From ${whose(source)} to ${source === target ? "its own output" : inWords(target)}`
    : `From ${inWords(source)} to ${whose(target)}`;
  const isRanked = edge.score !== null && !graph.levels && edge.rank < graph.ranked;
  const rank = `Rank ${(edge.rank + 1).toLocaleString("en")} of ${count(graph.total, "edge")}`;
  return [
    scoreLine(graph, edge, html("b", {}, source.title ? `${source.label} → ${target.label}` : edge.name)),
    html("div", {}, edge.note ? `${route}, ${edge.note}` : route),
    ...(isRanked ? [html("div", { class: "aside" }, rank)] : []),
  ];
}

/** It counts and lists only the edges that are `drawn`, so that the reader can find each of them. */
function describeNode(graph, node, drawn) {
  const named = (edge) => {
    const { label, title } = edge.source === node ? edge.target : edge.source;
    return title && !title.includes(label) ? `${label}: ${title}` : (title ?? edge.name);
  };
  const section = (heading, isMember) => {
    const edges = drawn.filter((edge) => touches(edge, node) && isMember(edge));
    if (!edges.length) return [];
    edges.sort((a, b) => b.strength - a.strength);
    const cut = edges.length > LISTED_EDGES && edges[0].score !== null ? ", the strongest:" : "";
    return [
      html("div", { class: "aside" }, `${count(edges.length, "drawn edge")} ${heading}${cut}`),
      ...edges.slice(0, LISTED_EDGES).map((edge) => scoreLine(graph, edge, named(edge))),
    ];
  };
  const groups = graph.groups.filter((group) => group.nodes.includes(node));
  const lines = [...(node.note?.split("\n") ?? []), ...groups.map(({ name }) => `In the group “${name}”`)];
  return [
    html("b", {}, inWords(node)),
    ...lines.map((line) => html("div", {}, line)),
    ...section("in", (edge) => edge.source !== node),
    ...section("within", (edge) => edge.source === edge.target),
    ...section("out", (edge) => edge.target !== node),
    ...(node.title ? [html("div", { class: "aside" }, `Its id is ${node.name}`)] : []),
  ];
}

/** Beside a point of the window, or under the plot where a finger points or there is no room beside it. */
function showDetails(tooltip, content, { clientX, clientY, pointerType }) {
  tooltip.replaceChildren(...content);
  tooltip.hidden = false;
  tooltip.classList.toggle("docked", pointerType === "touch" || innerWidth < NARROW);
  // Inside the window, since the frame would clip it.
  const beside = (point, size, room) =>
    Math.max(2, Math.min(point + 16 + size < room ? point + 16 : point - 16 - size, room - size - 2));
  tooltip.style.left = `${beside(clientX, tooltip.offsetWidth, innerWidth)}px`;
  tooltip.style.top = `${beside(clientY, tooltip.offsetHeight, innerHeight)}px`;
}
