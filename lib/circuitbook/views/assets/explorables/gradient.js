// Gradient against truth. A place runs from 0, where the edge is patched, to 1, where it is clean.

const AXIS_MARGIN = 48; // gradient.css lines the slider up with an axis that starts here
const SMALL = { width: 56, height: 32 };

/** The three lines of an edge. Both estimates start from the clean run, and their slopes are the scores. */
function linesOf({ real, eap, ig }) {
  const along = (value) => real.map((_, step) => [step / (real.length - 1), value(step)]);
  const straight = (slope) => along((step) => real.at(-1) - slope * (1 - step / (real.length - 1)));
  return [
    { name: "Real", label: "the real M", colour: "blue", points: along((step) => real[step]) },
    { name: "EAP", label: "EAP's tangent", colour: "orange", dashed: true, points: straight(eap) },
    { name: "EAP-IG", label: "EAP-IG's slope", colour: "green", dotted: true, points: straight(ig) },
  ];
}

/** The lowest and highest M on any line, with a little room. A flat curve is left flat. */
function rangeOf(lines) {
  const values = lines.flatMap(({ points }) => points.map(([, value]) => value));
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const room = Math.max(0.05 * (high - low), 0.01);
  return [low - room, high + room];
}

function thumbnail(curve) {
  const lines = linesOf(curve);
  const [across, up] = [
    scale({ domain: [0, 1] }, 2, SMALL.width - 2),
    scale({ domain: rangeOf(lines) }, SMALL.height, 0),
  ];
  const shrunk = (line) => drawMark({ ...line, points: line.points.map(([a, b]) => [across(a), up(b)]) });
  const viewBox = `0 0 ${SMALL.width} ${SMALL.height}`;
  const named = { role: "img", "aria-label": `${curve.name} ${curve.words}` };
  return svg("svg", { viewBox, preserveAspectRatio: "none", ...named }, ...lines.map(shrunk));
}

/** The edges as small pictures of their curves, in a column for each kind of receiver. */
function edgePicker() {
  const picker = choice("Pick an edge. It goes into the …", DATA.curves.map(thumbnail), DATA.first);
  const grid = picker.element.querySelector(".segments");
  const cells = [...grid.children];
  [...new Set(DATA.curves.map(({ kind }) => kind))].forEach((kind, index) => {
    const own = cells.filter((_, edge) => DATA.curves[edge].kind === kind);
    own[0].before(html("small", { style: `grid-area: 1 / ${index + 1}` }, kind));
    own.forEach((cell, row) => (cell.style.gridArea = `${row + 2} / ${index + 1}`));
  });
  return picker;
}

function verdict([real, eap, ig], place) {
  if (place === 1) return "Nothing is patched, so M is the clean run's. All three lines meet here.";
  const move = (fall) => `${fall < 0 ? "rise" : "fall"} of ${fixed(Math.abs(fall))}`;
  const [byEap, byIg] = [eap, ig].map((estimate) => Math.abs(estimate - real));
  const closer = byEap < byIg ? "EAP is the closer." : "EAP-IG is the closer.";
  const predicts = (estimate) => {
    const wrongWay = estimate * real < 0 && Math.min(Math.abs(estimate), Math.abs(real)) >= 0.005;
    return `a ${move(estimate)}${wrongWay ? " (the wrong way)" : ""}`;
  };
  return [
    `Patching ${place ? `${percent(1 - place)} of ` : ""}this edge gives a ${move(real)} in M.`,
    `EAP predicts ${predicts(eap)}, and EAP-IG ${predicts(ig)}.`,
    Math.abs(byEap - byIg) < 0.005 ? "They are equally close." : closer,
  ].join(" ");
}

function gradientAgainstTruth(leftOut) {
  const places = linesOf(DATA.curves[0])[0].points.map(([place]) => place);
  const mixture = (at) => `${percent(at)} clean, ${percent(1 - at)} patched`;
  const picker = edgePicker();
  const position = slider("The edge is", places.map(mixture));
  // All the descriptions lie in one cell, which is as tall as the longest, so the slider never moves.
  const described = DATA.curves.map(({ name, words }) => html("p", {}, html("b", {}, name), ` ${words}`));
  const graph = chart(200);
  const numbers = html("div");
  const said = outcome();
  const note = html(
    "small",
    {},
    "The slopes of the straight lines are the edge's two scores. EAP takes its slope from this very " +
      "curve. EAP-IG averages along another path, on which the whole embedding moves. So its slope is not " +
      "this curve's mean slope, and its line need not meet the curve at 0%. Each edge has its own scale.",
  );

  function draw() {
    const lines = linesOf(DATA.curves[picker.value]);
    const [step, place] = [position.value, places[position.value]];
    const fallAt = (at) => lines.map(({ points }) => points.at(-1)[1] - points[at][1]);
    const [falls, everyFall] = [fallAt(step), places.flatMap((_, at) => fallAt(at))];
    described.forEach((each, edge) => each.classList.toggle("chosen", edge === picker.value));
    graph.draw(
      { label: "from the twin's value to the clean one", domain: [0, 1], format: percent, cursor: place },
      { label: DATA.metric, domain: rangeOf(lines), margin: AXIS_MARGIN },
      [...lines, ...lines.map(({ colour, points }) => ({ colour, dots: true, points: [points[step]] }))],
    );
    const row = ({ name, colour }, i) => ({ label: name, colour, value: falls[i], text: fixed(falls[i]) });
    const range = [Math.min(...everyFall), Math.max(...everyFall)];
    numbers.replaceChildren(bars("How far M falls (negative if it rises)", lines.map(row), range));
    said.textContent = verdict(falls, place);
  }

  const left = [picker.element, html("div", { class: "described" }, ...described)];
  explore([columns(left, [graph.element, position.element, numbers]), said, note, ...leftOut], draw);
}

const leftOut = DATA.leftOut
  ? [html("small", {}, `Left out, for want of finite numbers: ${count(DATA.leftOut, "edge")}.`)]
  : [];
if (DATA.curves.length) {
  gradientAgainstTruth(leftOut);
} else {
  document.querySelector("main").append(html("p", {}, "This run has no edge to show."), ...leftOut);
  reveal();
}
