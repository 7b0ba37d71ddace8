// The IOI mechanism as a diagram whose boxes are switches. DATA.cases has an entry for each set of groups
// that can be off: bit i of its index is set if DATA.groups[i] is off.

const [PREVIOUS, DUPLICATE, INDUCTION, INHIBITION, MOVERS, NEGATIVE, BACKUP] = DATA.groups.keys();
const WRITERS = [MOVERS, NEGATIVE, BACKUP]; // in the order of a case's `pushes`
const [ANSWER, FIRST, SECOND] = DATA.places;
const [ann, bob] = [ANSWER, FIRST].map((place) => visible(DATA.words[place]));
const [intact] = DATA.cases;
const strongest = Math.max(0.1, ...DATA.cases.flatMap(({ pushes }) => pushes.map(Math.abs)));
const signed = (value) => (value === null ? "?" : `${value >= 0.05 ? "+" : ""}${fixed(value, 1)}`);
const share = (value) => (value === null ? "?" : value > 0 && value < 0.005 ? "<1%" : percent(value));

let off = 0;
const isOff = (group) => Boolean(off & (1 << group));

function makeSwitch({ title, does, colour }, group) {
  const name = html("b", {}, html("i"), html("span", {}, title));
  const element = button(name, () => (off ^= 1 << group));
  const attributes = { class: "switch", role: "switch", style: inColour(colour), "aria-label": title };
  return fill(element, { ...attributes, "aria-description": does }, [html("span", {}, does)]);
}

const switches = DATA.groups.map(makeSwitch);
const placed = (group, gridArea) => {
  switches[group].style.gridArea = gridArea;
  return switches[group];
};
const next = html("div", { class: "next" });
const writers = html("div", { class: "writers" }, switches[MOVERS], switches[BACKUP], switches[NEGATIVE]);
const sentence = tokenRow(DATA.words, { [ANSWER]: "blue", [FIRST]: "orange", [SECOND]: "orange" });
const reset = fill(button("Switch all on", () => (off = 0)), { class: "reset" }, []);
const arrows = svg("svg");
const plot = html(
  "div",
  { class: "plot", role: "group", "aria-label": "The mechanism, from the next word down to the sentence" },
  arrows,
  next,
  writers,
  placed(INHIBITION, "inhibit"),
  placed(INDUCTION, "induction"),
  placed(DUPLICATE, "duplicate"),
  placed(PREVIOUS, "previous"),
  reset,
  sentence,
);
const status = outcome();

/** Where an element lies in the plot. `x(share)` is that far across it. */
function boxOf(element) {
  const [box, frame] = [element, plot].map((each) => each.getBoundingClientRect());
  const x = (across = 0.5) => box.left - frame.left + across * box.width;
  return { x, top: box.top - frame.top, bottom: box.bottom - frame.top };
}

/** An arrow upwards through some points, which is upright at each of them. */
function arrow(colour, isDead, ...points) {
  const [x, y] = points.at(-1);
  const line = [...points.slice(0, -1), [x, y + 6]];
  const curves = line.slice(1).map(([x1, y1], index) => {
    const [x0, y0] = line[index];
    return `C${x0},${(y0 + y1) / 2} ${x1},${(y0 + y1) / 2} ${x1},${y1}`;
  });
  return svg(
    "g",
    { class: isDead ? "arrow off" : "arrow", style: inColour(colour) },
    svg("path", { d: `M${line[0]}${curves.join("")}` }),
    svg("polygon", { points: `${x},${y} ${x - 4},${y + 7} ${x + 4},${y + 7}` }),
  );
}

/** The routes from the sentence up to the heads that write the next word. */
function routes() {
  const [previous, duplicate, induction, inhibition] = switches.map(boxOf);
  const [answer, first, second] = DATA.places.map((place) => boxOf(sentence.children[place]));
  const frame = boxOf(writers);
  const from = (word) => [word.x(), word.top];
  const underPrevious = clamp(first.x(), previous.x(0.1), previous.x(0.9));
  const straight = (colour, isDead, x, low, high) => arrow(colour, isDead, [x, low.top], [x, high.bottom]);
  // Arrows that pass the lowest box keep to the free lanes on its two sides.
  const [leftLane, rightLane] = [previous.x(0) / 2, duplicate.x(0.12)];
  const beside = (x) => [[x, previous.bottom], [x, previous.top]];
  const fromSecond = [from(second), ...beside(rightLane)];
  return [
    arrow("blue", WRITERS.every(isOff), from(answer), ...beside(leftLane), [leftLane, frame.bottom]),
    svg("text", { class: "carried", x: leftLane + 6, y: inhibition.top + 28 }, `“${ann}”`),
    arrow("green", isOff(PREVIOUS), from(first), [underPrevious, previous.bottom]),
    arrow("green", isOff(INDUCTION), ...fromSecond, [induction.x(0.9), induction.bottom]),
    arrow("green", isOff(DUPLICATE), ...fromSecond, [rightLane, duplicate.bottom]),
    straight("green", isOff(PREVIOUS) || isOff(INDUCTION), previous.x(), previous, induction),
    straight("green", isOff(INDUCTION) || isOff(INHIBITION), induction.x(0.75), induction, inhibition),
    straight("green", isOff(DUPLICATE) || isOff(INHIBITION), duplicate.x(), duplicate, inhibition),
    straight("purple", isOff(INHIBITION), inhibition.x(), inhibition, frame),
  ];
}

/** An arrow into the next word that is as wide as the group's push, with that push in figures. */
function push(group, index) {
  const [value, was] = [DATA.cases[off], intact].map(({ pushes }) => pushes[index]);
  const [box, foot, tip] = [boxOf(switches[group]), boxOf(writers).top, boxOf(next).bottom];
  const [x, half] = [box.x(0) + 14, 0.6 + (10 * Math.abs(value)) / strongest];
  const neck = tip + 7 + 0.7 * half;
  const side = (sign) => [[half, foot], [half, neck], [half + 4, neck]].map(([a, y]) => [x + sign * a, y]);
  const points = [...side(-1), [x, tip], ...side(1).reverse()].join(" ");
  const label = (kind, y, text) => svg("text", { class: kind, x: x + 17, y: tip + y }, text);
  const colour = isOff(group) ? "muted" : value < 0 ? "orange" : "blue";
  return svg(
    "g",
    { class: "push", style: inColour(colour), role: "group", "aria-label": DATA.groups[group].title },
    svg("g", { class: isOff(group) ? "arrow off" : "arrow" }, svg("polygon", { points })),
    label("now", off ? 18 : 25, `push ${signed(value)}`),
    off ? label("was", 33, `was ${signed(was)}`) : "",
  );
}

/** What has happened, in words. A change of under an eighth of the strongest push goes unmentioned. */
function verdict(now) {
  if (!off) return "Every group is on.";
  const notable = (change) => change > strongest / 8;
  const moved = (group, sign) => {
    const index = WRITERS.indexOf(group);
    return !isOff(group) && notable(sign * (now.pushes[index] - intact.pushes[index]));
  };
  const fails = now.right < intact.right - 0.1;
  const repairs = !fails && isOff(MOVERS);
  const gain = now.lead - intact.lead;
  const holds = notable(gain) ? "is surer than before" : notable(-gain) ? "is less sure" : "copes";
  return [
    `The model ${fails ? "makes more mistakes" : holds}.`,
    moved(MOVERS, -1) && `The name movers push less for “${ann}”.`,
    repairs && moved(BACKUP, 1) && "The backups step in.",
    repairs && moved(NEGATIVE, 1) && "The negative name movers ease off.",
    isOff(INHIBITION) && `Nothing steers the movers away from “${bob}”.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function describe(now) {
  const rest = ({ lead, pushes }) => (lead === null ? null : lead - sum(pushes));
  const compared = (measure) => signed(measure(now)) + (off ? ` (was ${signed(measure(intact))})` : "");
  const lostToOthers = now.lead >= intact.lead && now.chances[0] < intact.chances[0] - 0.05;
  return [
    html("b", {}, verdict(now)),
    ` The right name wins in ${share(now.right)} of ${count(DATA.prompts, "such sentence")}.`,
    html(
      "small",
      {},
      `Its score minus the wrong name's is ${compared(({ lead }) => lead)}. `,
      `That is the three pushes, and ${compared(rest)} from the rest of the model.`,
      lostToOthers ? " Its chance still fell, because words that are neither name gained." : "",
    ),
  ];
}

function draw() {
  const now = DATA.cases[off];
  switches.forEach((element, group) => element.setAttribute("aria-checked", !isOff(group)));
  const row = (label, colour, index) => {
    const value = now.chances[index];
    return { label, colour, value, text: share(value), was: off ? intact.chances[index] : undefined };
  };
  const rows = [row(ann, "blue", 0), row(bob, "orange", 1)];
  const scale = html("small", {}, `Chance of coming next (mean of ${count(DATA.prompts, "sentence")})`);
  const heading = html("span", {}, `${DATA.words.join("")}…`, scale);
  next.replaceChildren(bars(heading, rows));
  arrows.replaceChildren(...routes(), ...WRITERS.map(push));
  status.replaceChildren(...describe(now));
}

const members = ({ title, heads }) => html("p", {}, html("b", {}, `${title}: `), heads.join(", ") || "none");
const whose = html(
  "details",
  {},
  html("summary", {}, "Which heads are these?"),
  ...DATA.groups.map(members),
  html("small", {}, "a9.h6 means head 6 of layer 9, counting from 0."),
);
explore([plot, status, whose], draw);
