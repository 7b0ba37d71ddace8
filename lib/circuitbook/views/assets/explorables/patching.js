// Patch it yourself. As in the diagram of the three runs, the clean run is blue, the twin's is orange and
// the patched one is purple.

const [cleanTokens, twinTokens] = DATA.prompts;
const [streamMap, headMap] = DATA.maps;
const difference = (a, b) => (a.m === null || b.m === null ? NaN : a.m - b.m);
const effectOf = (run) => difference(DATA.clean, run);
const sizeOf = (run) => Math.abs(effectOf(run)) || 0;
const gap = effectOf(DATA.twin);
const hasGap = Math.abs(gap) > 0.1; // a share of next to nothing would mean nothing
const ranked = (run) => [...run.words].sort((a, b) => b[1] - a[1]);
const quoted = (token) => `“${visible(token)}”`;
const chance = (p) => (p < 0.005 ? "<1%" : percent(p));

/** A grid of effects with layer 0 at the bottom, in which one box is picked by pointer or by arrow keys. */
function heatMap({ runs, columns, total }, { rowsAre, columnsAre, labels, name, full, start }) {
  const numbersFit = columns.length <= 14 && runs.length <= 16;
  const box = (run, layer, column) => {
    const effect = effectOf(run);
    const strength = Math.min(1, sizeOf(run) / full);
    const colour = `var(--${effect > 0 ? "blue" : "orange"}) ${Math.round(100 * strength)}%`;
    const inkFrom = (limit) => `var(--${strength > limit ? "paper" : "ink"})`;
    const ink = `light-dark(${inkFrom(0.8)}, ${inkFrom(0.6)})`;
    const attributes = {
      role: "gridcell",
      id: `${columnsAre}-${layer}-${column}`,
      "aria-label": `${name(layer, column)}: effect ${fixed(effect, 1)}`,
      style: `background: color-mix(in srgb, ${colour}, var(--band)); color: ${ink}`,
    };
    const text = Number.isNaN(effect) ? "?" : numbersFit && sizeOf(run) > 1 ? fixed(effect, 0) : "";
    return html("div", attributes, text);
  };
  const boxes = runs.map((row, layer) => row.map((run, column) => box(run, layer, column)));
  const rowLabels = runs.map((_, layer) => html("span", { role: "rowheader" }, String(layer)));
  const columnLabels = labels.map((label) => html("span", { role: "columnheader" }, label));
  const grid = html(
    "div",
    {
      class: "plot",
      role: "grid",
      tabindex: 0,
      "aria-label": `The effect of each patch, by layer and ${columnsAre}`,
      style: `--columns: ${columns.length}; --row: ${clamp(Math.floor(300 / runs.length), 14, 32)}px`,
    },
    ...boxes.map((row, layer) => html("div", { role: "row" }, rowLabels[layer], ...row)).reverse(),
    html("div", { role: "row", class: "feet" }, html("span", { role: "columnheader" }), ...columnLabels),
  );
  const key = html(
    "small",
    { class: "key" },
    `Effect: ${fixed(-full, 1)}`,
    html("i"),
    `${fixed(full, 1)}${runs.flat().some((run) => sizeOf(run) > full) ? " or more" : ""}`,
  );
  const heading = html("h2", {}, `↑ ${rowsAre}`);
  const element = html("div", { class: "map" }, html("header", {}, heading, key), grid);
  if (columns.length < total) {
    const note = `Of ${count(total, columnsAre)}, these ${columns.length} have the largest effects.`;
    element.append(html("small", {}, note));
  }

  const map = { element, runs, name };
  function pick(layer, column) {
    [layer, column] = [clamp(layer, 0, runs.length - 1), clamp(column, 0, columns.length - 1)];
    if (layer === map.layer && column === map.column) return;
    Object.assign(map, { layer, column });
    for (const old of grid.querySelectorAll("[aria-selected]")) old.removeAttribute("aria-selected");
    for (const part of [boxes[layer][column], rowLabels[layer], columnLabels[column]]) {
      part.setAttribute("aria-selected", "true");
    }
    grid.setAttribute("aria-activedescendant", boxes[layer][column].id);
    changed();
  }

  // By coordinates, because a finger's events all go to the box in which it came down.
  function follow({ clientX, clientY }) {
    const [low, high] = [boxes[0][0], boxes.at(-1).at(-1)].map((corner) => corner.getBoundingClientRect());
    pick(
      Math.floor((runs.length * (low.bottom - clientY)) / (low.bottom - high.top)),
      Math.floor((columns.length * (clientX - low.left)) / (high.right - low.left)),
    );
  }
  grid.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || event.target.role !== "gridcell") return;
    // A finger drags only the chosen box, so that a swipe over the others still scrolls the page.
    if (event.pointerType === "touch" && !event.target.ariaSelected) return;
    grid.setPointerCapture(event.pointerId);
    follow(event);
  });
  grid.addEventListener("click", (event) => event.target.role === "gridcell" && follow(event));
  grid.addEventListener("pointermove", (event) => grid.hasPointerCapture(event.pointerId) && follow(event));
  grid.addEventListener("keydown", (event) => {
    const step = {
      ArrowUp: [1, 0],
      ArrowDown: [-1, 0],
      ArrowLeft: [0, -1],
      ArrowRight: [0, 1],
      Home: [0, -Infinity],
      End: [0, Infinity],
    }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    pick(map.layer + step[0], map.column + step[1]);
  });
  pick(...start);
  return map;
}

/** The layer and the column of the largest effect in some rows of runs. */
function strongest(runs) {
  const sizes = runs.flat().map(sizeOf);
  const index = sizes.indexOf(Math.max(...sizes));
  return [Math.floor(index / runs[0].length), index % runs[0].length];
}

const largest = (runs) => Math.max(0.1, ...runs.flat().map(sizeOf));

function makeMaps() {
  const headName = (layer, column) => `a${layer}.h${headMap.columns[column]}`;
  return [
    heatMap(streamMap, {
      rowsAre: "entering layer",
      columnsAre: "token",
      labels: cleanTokens.map(visible),
      name: (layer, column) => `the stream at ${quoted(cleanTokens[column])} entering layer ${layer}`,
      // A few effects are far beyond the gap, and a scale that reached them would bleach all the others.
      full: hasGap ? 1.3 * Math.abs(gap) : largest(streamMap.runs),
      start: strongest(streamMap.runs.slice(0, 1)),
    }),
    heatMap(headMap, {
      rowsAre: "layer",
      columnsAre: "head",
      labels: headMap.columns.map((head) => `h${head}`),
      name: (layer, column) => `head ${headName(layer, column)} at every token`,
      full: largest(headMap.runs),
      start: strongest(headMap.runs),
    }),
  ];
}

/** One prompt, with colour on the words in which the two differ, and a line under those that are patched. */
function promptRow(label, tokens, colour, isPatched) {
  const differing = tokens.map((_, column) => cleanTokens[column] !== twinTokens[column] && colour);
  const row = tokenRow(tokens, differing);
  [...row.children].forEach((cell, column) => {
    cell.classList.toggle("patched", isPatched(column));
    if (streamMap.columns[column] > (streamMap.columns[column - 1] ?? -1) + 1) cell.before("…");
  });
  if (streamMap.columns.at(-1) < streamMap.total - 1) row.append("…");
  return html("div", { class: "prompt" }, html("b", { style: inColour(colour) }, label), row);
}

function nextWords(heading, run, colour) {
  const row = ([word, p]) => ({ label: visible(word), value: p, text: chance(p), colour });
  return bars(heading, ranked(run).map(row));
}

/** M in the three runs, on a scale that holds every patch of this map. */
function metricBars(map, run) {
  const all = [DATA.clean, DATA.twin, ...map.runs.flat()].map(({ m }) => m ?? 0);
  const text = (m) => (m === null ? "?" : fixed(m, 1));
  const row = (label, { m }, colour) => ({ label, value: m ?? 0, text: text(m), colour });
  const rows = [
    row("clean", DATA.clean, "blue"),
    row("patched", run, "purple"),
    row("twin", DATA.twin, "orange"),
  ];
  return bars(`M = ${DATA.metric}`, rows, [Math.min(0, ...all), Math.max(0, ...all)]);
}

function describeEffect(run) {
  const effect = effectOf(run);
  if (Math.abs(effect) < 0.05) return "M hardly moves.";
  const [moves, share] = [`M ${effect > 0 ? "falls" : "rises"}`, effect / gap];
  if (!hasGap) return `${moves}.`;
  if (share < 0) return `${moves}, which widens the gap to the twin by ${percent(-share)}.`;
  if (share < 1.05) return `${moves}, which closes ${percent(share)} of the gap to the twin.`;
  const [from, to, twin] = [DATA.clean, run, DATA.twin].map(({ m }) => fixed(m, 1));
  return `${moves} from ${from} to ${to}, which is beyond even the twin's ${twin}.`;
}

function describe(place, run) {
  const effect = effectOf(run);
  if (Number.isNaN(effect)) return [`Patching ${place} gave no number.`];
  const [before, after] = [DATA.clean, run].map((each) => ranked(each)[0]?.[0]);
  const verb = after === before ? "is still" : "becomes";
  const word = after === undefined ? [] : [` The top word ${verb} `, html("b", {}, quoted(after)), "."];
  const size = html("b", {}, fixed(effect, 1));
  return [`Patching ${place} has an effect of `, size, `. ${describeEffect(run)}`, ...word];
}

function start() {
  const kind = choice("Patch", ["a word at a layer", "a head"]);
  const maps = makeMaps();
  const [prompts, words, metric] = ["prompts", "words", "metric"].map((name) => html("div", { class: name }));
  const said = outcome();
  const picker = html("div", { class: "maps" }, ...maps.map((map) => map.element));
  const [above, below] = [html("div", {}, prompts, words), html("div", {}, said, metric)];
  explore([html("div", { class: "bench" }, kind.element, above, picker, below)], () => {
    const map = maps[kind.value];
    const run = map.runs[map.layer][map.column];
    const isPatched = (column) => map.runs === headMap.runs || column === map.column;
    for (const each of maps) each.element.classList.toggle("away", each !== map);
    prompts.replaceChildren(
      promptRow("clean", cleanTokens, "blue", isPatched),
      promptRow("twin", twinTokens, "orange", isPatched),
    );
    words.replaceChildren(
      nextWords("Next word: clean", DATA.clean, "blue"),
      nextWords("Next word: patched", run, "purple"),
    );
    said.replaceChildren(...describe(map.name(map.layer, map.column), run));
    metric.replaceChildren(metricBars(map, run));
  });
}

if (DATA.maps.every((map) => map.columns.length)) start();
else explore([html("p", { class: "outcome" }, "There are no patches to show.")], () => {});
