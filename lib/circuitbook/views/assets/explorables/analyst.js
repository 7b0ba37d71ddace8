// Be the analyst. A view is its place in the grid of thresholds, counted along the edge thresholds.

const { nodeThresholds, edgeThresholds, groups, words, layers } = DATA;
const TIERS = [
  { name: "core", colour: "blue" },
  { name: "contingent", colour: "amber" },
  { name: "noise", colour: "grey" },
];
const MOST_KEPT = 9; // a longer list would push the result off a phone's screen

const nodeStep = (view) => Math.floor(view / edgeThresholds.length);
const edgeStep = (view) => view % edgeThresholds.length;
const nameOf = (view) => `${nodeThresholds[nodeStep(view)]}/${edgeThresholds[edgeStep(view)]}`;
const whole = (number) => number.toLocaleString("en");

// A set of edges is a list that says, for each group, whether it belongs.
const heldBy = (view) => groups.firstHeld.map((steps) => steps[nodeStep(view)] <= edgeStep(view));
const both = (one, other) => one.map((belongs, group) => belongs && other[group]);
const sizeOf = (set) => sum(groups.size.filter((_, group) => set[group]));
const influenceOf = (set) => sum(groups.influence.filter((_, group) => set[group]));

/** The three tiers of these views' union, as sets. */
function vote(views) {
  const sets = views.map(heldBy);
  const stabilities = groups.size.map((_, group) => sum(sets.map((set) => set[group])) / views.length);
  const rules = [(s) => s === 1, (s) => s >= 0.5 && s < 1, (s) => s > 0 && s < 0.5];
  return rules.map((rule) => stabilities.map(rule));
}

const bundles = DATA.bundles.map(({ cells, steps, sizes }) => {
  const [from, to] = cells.map((cell) => [cell % words.length, Math.floor(cell / words.length)]);
  let group = 0;
  return { from, to, sizes, members: steps.map((step) => (group += step)) };
});

/** One line a bundle, in the colour of the set with most of its edges: overlaid colours would turn to mud. */
function linesOf(sets, colours) {
  const line = ({ from, to, sizes, members }) => {
    const counts = sets.map((set) => sum(sizes.filter((_, index) => set[members[index]])));
    return { from, to, edges: sum(counts), colour: colours[counts.indexOf(Math.max(...counts))] };
  };
  const lines = bundles.map(line).filter(({ edges }) => edges > 0);
  return lines.sort((a, b) => colours.indexOf(b.colour) - colours.indexOf(a.colour)); // the first on top
}

// One scale for every state and both drawings, so that a larger set looks larger.
const thickest = Math.max(1, ...linesOf([heldBy(DATA.first)], []).map(({ edges }) => edges));

const kept = new Set(DATA.kept);
const nodeSlider = slider("Node threshold", nodeThresholds.map(String), nodeStep(DATA.first));
const edgeSlider = slider("Edge threshold", edgeThresholds.map(String), edgeStep(DATA.first));
const chosen = () => nodeSlider.value * edgeThresholds.length + edgeSlider.value;
const keep = button("", () => kept.delete(chosen()) || kept.add(chosen()));
const dropAll = button("Drop all", () => kept.clear());
const [viewBars, keptList, tierTable] = [html("div"), html("div"), html("div")];
const [viewDrawing, voteDrawing] = [wiring(words, layers, 26), wiring(words, layers, 26)];
const drawn = choice("Draw", ["the union", "only the core"]);
const said = outcome();

function drawView() {
  const set = heldBy(chosen());
  const [size, influence] = [sizeOf(set), influenceOf(set)];
  viewBars.replaceChildren(
    bars(`This view, out of the graph's ${count(DATA.total, "edge")}`, [
      { label: "edges", value: size / (DATA.total || 1), text: whole(size), colour: "purple" },
      { label: "influence", value: influence, text: percent(influence, 1), colour: "purple" },
    ]),
  );
  viewDrawing.draw(linesOf([set], ["purple"]), thickest);
  keep.disabled = kept.size === MOST_KEPT && !kept.has(chosen());
  if (keep.disabled) keep.textContent = `${MOST_KEPT} views at most: drop one`;
  else keep.textContent = kept.has(chosen()) ? "Drop this view" : "Keep this view";
}

function keptRow(view, tiers) {
  const set = heldBy(view);
  const sizes = tiers.map((tier) => sizeOf(both(tier, set)));
  const part = ({ colour }, at) => html("i", { style: `${inColour(colour)}; flex: ${sizes[at]}` });
  const label = TIERS.map(({ name }, at) => `${whole(sizes[at])} ${name}`).join(", ");
  const drop = button("×", () => {
    kept.delete(view);
    keep.disabled = false;
    keep.focus({ preventScroll: true }); // this button is about to go
  });
  drop.setAttribute("aria-label", `Drop ${nameOf(view)}`);
  return html(
    "tr",
    {},
    html("th", { scope: "row" }, nameOf(view)),
    html("td", {}, html("div", { class: "split", role: "img", "aria-label": label }, ...TIERS.map(part))),
    html("td", {}, whole(sum(sizes))),
    html("td", {}, drop),
  );
}

function tierRow({ name, colour }, set) {
  return html(
    "tr",
    {},
    html("th", { scope: "row" }, html("i", { style: inColour(colour) }), name),
    html("td", {}, whole(sizeOf(set))),
    html("td", {}, percent(influenceOf(set), 1)),
  );
}

function verdict(views, core) {
  if (!views.length) return "No view is kept, so there is no vote. Set the thresholds, and keep a view.";
  if (views.length === 1) return "A single view is its own core. Keep another, and the two can vote.";
  if (!core) return "Your views have no edge in common, so the core is empty.";
  const sizes = views.map((view) => sizeOf(heldBy(view)));
  const least = Math.min(...sizes);
  const smallest = nameOf(views[sizes.indexOf(least)]);
  if (core === least) {
    return `The core is just your view ${smallest}. It lies inside every other view that you kept, so the `
      + "vote takes nothing away from it.";
  }
  const share = percent(Math.floor((1000 * core) / least) / 1000, 1); // rounded down, so it is never 100%
  return `Your views overlap, and the core is smaller than any of them. It holds ${share} of the smallest, `
    + `${smallest}, which loses ${count(least - core, "edge")} in the vote.`;
}

function drawVote() {
  const views = [...kept];
  const tiers = vote(views);
  const caption = html("caption", {}, "Kept views (node/edge). A bar splits its view by tier.");
  const headings = ["tier", "edges", "influence"].map((text) => html("th", { scope: "col" }, text));
  const rows = TIERS.map((tier, at) => tierRow(tier, tiers[at]));
  keptList.hidden = !views.length;
  keptList.replaceChildren(html("table", { class: "kept" }, caption, ...views.map((v) => keptRow(v, tiers))));
  said.textContent = verdict(views, sizeOf(tiers[0]));
  tierTable.replaceChildren(html("table", { class: "tiers" }, html("tr", {}, ...headings), ...rows));
  const colours = TIERS.map(({ colour }) => colour);
  voteDrawing.draw(linesOf(drawn.value ? [tiers[0]] : tiers, colours), thickest);
}

const note = (text) => html("small", {}, text);
const merged = DATA.merged ? " The earliest tokens share one column." : "";
let lastState;
explore(
  [
    columns(
      [html("div", { class: "thresholds" }, nodeSlider.element, edgeSlider.element), viewBars],
      [viewDrawing.element, note(`Layers run up. A thicker line holds more edges.${merged}`)],
    ),
    columns(
      [html("div", { class: "buttons" }, keep, dropAll), keptList, said],
      [tierTable, voteDrawing.element, note("A line has the colour of its largest tier."), drawn.element],
    ),
  ],
  () => {
    drawView();
    // The sliders leave the vote as it is, and a screen reader should not speak it again.
    const state = [...kept, drawn.value, innerWidth].join();
    if (state !== lastState) drawVote();
    lastState = state;
  },
);
