// Spend a budget. Every state was measured beforehand: a circuit's `runs` go by order, and then by runner.

const NAME_COLOURS = Object.fromEntries(DATA.names.map((column, at) => [column, ["blue", "orange"][at]]));
const swappable = DATA.orders.length > 1;
const examples = DATA.orders[0].prompts.length;
let example = 0;

const steps = DATA.circuits.map(({ budget, method }) => `up to ${count(budget, "edge")}, ${method}`);
const budget = slider("Budget", steps, DATA.first);
const order = choice("Order of names", ["original", "swapped"]);
const runner = choice("Runner", ["strict", "paper’s"]);
const another = button("Next prompt", () => (example = (example + 1) % examples));
order.element.hidden = !swappable;

const promptNumber = html("h2");
const sentence = html("p", { class: "sentence" });
const said = html("div", { class: "said" });
const tally = html("small", { class: "tally" });
const drawing = html("div");
const spent = html("div", { class: "legend spent" });
const note = html("small");
const curve = chart(150);
const result = outcome();

const runOf = (circuit) => circuit.runs[order.value][runner.value];
const coloured = (text, colour) => html("b", colour ? { style: inColour(colour) } : {}, text);

function drawExample(circuit, words) {
  const says = (who, word) => {
    const colour = NAME_COLOURS[DATA.names.find((column) => words[column] === word)];
    return html("p", {}, html("small", {}, `${who} says`), coloured(visible(word), colour));
  };
  const span = (text, column) => (NAME_COLOURS[column] ? coloured(text, NAME_COLOURS[column]) : text);
  const among = examples < DATA.judged ? `the first ${examples}` : examples;
  promptNumber.textContent = `Prompt ${example + 1} of ${among}`;
  sentence.replaceChildren(...words.map(span), "\u00a0…");
  said.replaceChildren(
    says("The whole model", DATA.orders[order.value].says[example]),
    says("The circuit", runOf(circuit).says[example]),
  );
  const { agrees, copies } = runOf(circuit);
  const others = order.value ? `, and says the first name on ${copies}` : "";
  tally.textContent = `Of ${count(DATA.judged, "prompt")}, it agrees on ${agrees}${others}.`;
}

/** A long span goes by its last word, which says more than "at the" does. */
const lastWords = (span) => (span.trim().length > 9 ? span.trim().replace(/^.*\s/s, "…") : span);

function drawCircuit(circuit, words) {
  const bundles = circuit.lines.map(([x0, y0, x1, y1, edges]) => {
    return { from: [x0, y0], to: [x1, y1], edges, colour: NAME_COLOURS[x0] ?? "grey" };
  });
  // The names' lines go on top.
  bundles.sort((a, b) => (b.colour === "grey") - (a.colour === "grey"));
  const wires = wiring(words.map(lastWords), DATA.layers, 13);
  drawing.replaceChildren(wires.element);
  wires.draw(bundles, Math.max(...bundles.map(({ edges }) => edges)), NAME_COLOURS);

  const share = (column) => {
    const text = `${visible(words[column])}: ${circuit.byColumn[column].toLocaleString("en")}`;
    return coloured(text, NAME_COLOURS[column]);
  };
  if (swappable) spent.replaceChildren("Edges from", ...DATA.names.map(share));
  const notes = [
    DATA.layersPerRow > 1 && `Each row holds ${DATA.layersPerRow} layers.`,
    circuit.allLines > bundles.length && `Only the thickest ${count(bundles.length, "line")} are drawn.`,
  ];
  note.textContent = notes.filter(Boolean).join(" ");
}

function drawCurve(chosen) {
  const point = (circuit, run = runOf(circuit)) => [circuit.budget, run.agrees / DATA.judged];
  const made = (method, run = runOf) =>
    DATA.circuits.filter((each) => each.method === method).map((each) => point(each, run(each)));
  const atFirst = (circuit) => circuit.runs[0][0];
  const label = swappable ? "strict, original" : "strict";
  const before = [
    { points: made("ranked", atFirst), colour: "grey", dashed: true, label },
    { points: made("refined", atFirst), colour: "grey", dots: true },
  ];
  const domain = [DATA.circuits[0].budget / 1.3, DATA.circuits.at(-1).budget * 1.3];
  curve.draw(
    { label: "budget, in edges", domain, log: true },
    { label: `Hard faithfulness: ${percent(point(chosen)[1])}`, domain: [-0.04, 1.04], format: percent },
    [
      ...(order.value || runner.value ? before : []),
      { points: made("ranked"), colour: "purple", label: "ranked" },
      { points: made("ranked"), colour: "purple", dots: true },
      { points: made("refined"), colour: "green", dots: true, label: "refined" },
      { points: [point(chosen)], colour: "ink", dots: true },
    ],
  );
}

function describe(circuit) {
  const { agrees, copies } = runOf(circuit);
  const how = `under ${["the strict", "the paper’s"][runner.value]} runner`;
  return [
    order.value ? `With the names swapped and ${how}, ` : `Run ${how}, `,
    `this circuit of ${count(circuit.size, "edge")} gives the model’s answer on `,
    html("b", {}, `${agrees} of ${count(DATA.judged, "prompt")}`),
    order.value ? `. It wrongly says the first name on ${copies || "none"} of them.` : ".",
  ];
}

explore(
  [
    columns([budget.element], [html("div", { class: "switches" }, order.element, runner.element)]),
    columns(
      [
        html("div", { class: "example" }, promptNumber, another),
        sentence,
        said,
        tally,
        html("h2", {}, "The circuit: layers go up, and words across"),
        drawing,
        spent,
        note,
      ],
      [curve.element, result],
    ),
  ],
  () => {
    const circuit = DATA.circuits[budget.value];
    const words = DATA.orders[order.value].prompts[example];
    drawExample(circuit, words);
    drawCircuit(circuit, words);
    drawCurve(circuit);
    result.replaceChildren(...describe(circuit));
  },
);
