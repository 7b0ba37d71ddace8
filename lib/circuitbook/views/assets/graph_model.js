// The graph as objects, and the paths through it. Nothing here knows what a transformer is.

function readGraph(data) {
  const nodes = data.nodes.map((node, index) => ({ ...node, index }));
  const fields = Object.keys(data.edges);
  const edges = data.edges.name.map((_, rank) => {
    const edge = Object.fromEntries(fields.map((field) => [field, data.edges[field][rank]]));
    return {
      needed: rank + 1,
      ...edge,
      rank,
      source: nodes[edge.source],
      target: nodes[edge.target],
      from: `${edge.source}:${edge.sourcePort}`,
      to: `${edge.target}:${edge.targetPort}`,
    };
  });
  const strongest = Math.max(0, ...edges.map((edge) => Math.abs(edge.score ?? 0)));
  for (const edge of edges) {
    // The square root keeps weak edges visible beside one that is a hundred times stronger.
    edge.strength = edge.score === null ? 0.15 : Math.sqrt(Math.abs(edge.score) / (strongest || 1));
  }
  const groups = (data.groups ?? []).map((group) => ({ ...group, nodes: group.nodes.map((at) => nodes[at]) }));
  const path = (data.path ?? []).map((name) => edges.find((edge) => edge.name === name));
  return { ranked: edges.length, ...data, nodes, edges, strongest, groups, path };
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function nodesOf(edges) {
  return new Set(edges.flatMap((edge) => [edge.source, edge.target]));
}

function touches(edge, node) {
  return edge.source === node || edge.target === node;
}

/** The edges upstream or downstream of a node. Edges join at ports, and not merely at nodes. */
function pathsThrough(node, edges) {
  const follow = (first, near, far) => {
    const next = groupBy(edges, (edge) => edge[near]);
    const found = new Set(first);
    for (const edge of found) for (const onward of next.get(edge[far]) ?? []) found.add(onward);
    return found;
  };
  const incoming = edges.filter((edge) => edge.target === node);
  const outgoing = edges.filter((edge) => edge.source === node);
  return new Set([...follow(incoming, "to", "from"), ...follow(outgoing, "from", "to")]);
}
