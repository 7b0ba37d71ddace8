// The attention view's page: a chooser of heads, a line that reads one cell, the matrix, and the prompt.
// A cell is {query, key}. One with no key stands for the strongest of its row, in whichever head shows.

const LAST = tokens.length - 1;
const PITCH = 13; // the least distance between labels of 12 px
const [MAX_CELL, MAX_SIDE, THUMBNAIL] = [28, 680, 46];
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const main = document.querySelector("main");
const theme = () => (document.documentElement.dataset.theme === "dark" ? DARK : LIGHT);
const inRange = (position) => clamp(position, 0, LAST);
const withMinus = (number) => String(number).replace("-", "−");

const options = heads.map((name, head) => ({ name, shown: [head] }));
if (!IS_MATRIX && heads.length > 1) options.unshift({ name: "all", shown: [...heads.keys()] });
let { shown } = options[0];
let chosen = { query: LAST };
let hovered = null; // it takes the place of the chosen cell until the pointer leaves

function radio(group, index, action, ...content) {
  const input = html("input", { type: "radio", name: group });
  input.checked = index === 0;
  input.addEventListener("change", action);
  return html("label", {}, input, html("span", {}, ...content));
}

/** A cell with its key filled in, and the weights of its row. */
function resolved({ query, key }) {
  const row = rowOf(shown, query);
  const sizes = row.map(({ weight }) => Math.abs(weight));
  return { query, key: key ?? sizes.indexOf(Math.max(...sizes)), row, most: key === undefined };
}

// Heads

const thumbnails = options.map(() => html("canvas"));
const chooser = html("div", { class: "heads", role: "radiogroup", "aria-label": "Head" });
options.forEach((option, index) => {
  const choose = () => {
    ({ shown } = option);
    if (IS_MATRIX) paintMatrix();
    read();
  };
  chooser.append(radio("head", index, choose, thumbnails[index], html("span", {}, option.name)));
});

function paintThumbnails() {
  options.forEach((option, index) => {
    const canvas = paint(thumbnails[index], option.shown, THUMBNAIL, theme());
    if (IS_MATRIX || option.shown.length > 1) return;
    canvas.className = "keyed";
    canvas.style.borderBottomColor = DATA.tones[option.shown[0]][theme()];
  });
}

// The matrix

const cells = html("canvas");
const axes = svg("svg", { "aria-hidden": true });
const matrix = html("div", { class: "plot matrix", tabindex: 0, role: "application" }, cells, axes);
matrix.ariaLabel = "Attention matrix. Up and down choose the token that looks, left and right its target.";
const TOP = 20;
let labels, left, side;

function layOutMatrix() {
  const ruler = html("canvas").getContext("2d");
  ruler.font = `bold 12px ${getComputedStyle(main).fontFamily}`;
  const widthOf = (text) => ruler.measureText(text).width;
  const room = clamp(0.2 * main.clientWidth, 40, 110);
  labels = tokens.map((token) => {
    if (widthOf(token) <= room) return token;
    const letters = [...token].slice(0, 40);
    while (widthOf(`${letters.join("")}…`) > room) letters.pop();
    return `${letters.join("")}…`;
  });
  left = Math.ceil(Math.max(...labels.map(widthOf))) + 7;
  side = clamp(main.clientWidth - left - 6, 1, Math.min(MAX_SIDE, MAX_CELL * tokens.length));
  fill(axes, { width: Math.max(left + side + 6, 200), height: TOP + side + left + 16 }, []);
  cells.style.cssText = `left: ${left}px; top: ${TOP}px; width: ${side}px; height: ${side}px`;
  paintMatrix();
}

function paintMatrix() {
  paint(cells, shown, side, theme());
}

/** Where not all labels fit, every so many show, and that of the cell which is being read. */
function drawAxes(query, key) {
  const step = side / tokens.length;
  const every = Math.ceil(PITCH / step);
  const middle = (at) => (at + 0.5) * step;
  const axis = (current, x) =>
    labels.flatMap((label, at) => {
      const fits = (LAST - at) % every === 0 && Math.abs(at - current) >= every;
      if (at !== current && !fits) return [];
      return svg("text", { x, y: middle(at) + 4, class: at === current ? "current" : "" }, label);
    });
  const mark = Math.max(step, 5) + 2; // it surrounds the cell, however small that is
  const [x, y] = [key, query].map((at) => middle(at) - mark / 2);
  const parts = [
    svg("rect", { class: "border", width: side, height: side }),
    svg("rect", { class: "row", y, width: side, height: mark }),
    svg("rect", { class: "cell", x, y, width: mark, height: mark }),
    svg("g", { class: "rows" }, ...axis(query, -5)),
    svg("g", { class: "columns", transform: "rotate(-90)" }, ...axis(key, -side - 5)),
    svg("text", { class: "name", x: 2 - left, y: -8 }, "↓ token that looks"),
    svg("text", { class: "name", y: side + left + 11 }, "token looked at →"),
  ];
  axes.replaceChildren(svg("g", { transform: `translate(${left} ${TOP})` }, ...parts));
}

/** On a label, the pointer chooses a row or a column alone. */
function cellAt({ clientX, clientY }) {
  const box = cells.getBoundingClientRect();
  const position = (offset) => Math.floor((offset / side) * tokens.length);
  const [query, key] = [position(clientY - box.top), position(clientX - box.left)];
  if (query < 0 || key > LAST || (key < 0 && query > LAST)) return null;
  return { query: query > LAST ? chosen.query : query, key: key < 0 ? undefined : key };
}

// The prompt

const chips = tokens.map((token) => html("span", {}, token));
const promptBox = html("div", { class: "prompt", tabindex: 0, role: "application" }, ...chips);
promptBox.classList.toggle("plot", !IS_MATRIX);
promptBox.ariaLabel = "The prompt, shaded by attention. The arrow keys choose a token.";
let role = "query"; // the part of the cell that a choice in the prompt sets
const roles = html(
  "div",
  { class: "roles", role: "radiogroup", "aria-label": "What to choose in the prompt" },
  "Choose the token",
  radio("role", 0, () => (role = "query"), "that looks"),
  radio("role", 1, () => (role = "key"), "looked at"),
);
const pick = (at) => choose({ query: chosen.query, [role]: at }, role);

/** The token that looks is left out, or the pointer would undo the reading that its click has just given. */
function cellOfChip({ target }) {
  const key = chips.indexOf(target);
  if (key < 0) return hovered;
  return key === chosen.query ? null : { query: chosen.query, key };
}

/** Scroll a long prompt to a token, and leave the page where it is. */
function scrollToChip(at) {
  const { offsetTop, offsetHeight } = chips[at];
  const least = offsetTop + offsetHeight + 4 - promptBox.clientHeight;
  promptBox.scrollTop = clamp(promptBox.scrollTop, least, offsetTop - 4);
}

// Reading a cell

const reading = html("p", { class: "reading", role: "status" });
const scale = html("i");

function read() {
  const { query, key, row, most } = resolved(hovered ?? chosen);
  const { head, weight } = row[key];
  const named = (at) => [html("span", {}, "“", html("bdi", {}, tokens[at]), "”"), ` (token\u00a0${at})`];
  const words =
    key < weights[head][query].length
      ? [most && weight > 0 ? " looks most at " : " looks at ", ...named(key), " with weight "]
      : [" does not look ahead at ", ...named(key), ": weight "];
  const subject = shown.length > 1 && weight === 0 ? "All heads" : heads[head];
  const amount = html("b", {}, withMinus(weight.toFixed(3)));
  reading.replaceChildren(`${subject}: `, ...named(query), ...words, amount);
  row.forEach((cell, at) => {
    const { style, classList } = chips[at];
    [style.backgroundColor, style.color] = tokenColours(cell, theme());
    classList.toggle("query", at === query);
    classList.toggle("key", at === key);
  });
  const stops = [...(LOW < 0 ? [LOW] : []), 0, HIGH].map((end) => `rgb(${shade(end, head, theme())})`);
  scale.style.background = `linear-gradient(to right, ${stops})`;
  if (IS_MATRIX) drawAxes(query, key);
}

function choose(cell, follow) {
  if (!cell) return;
  [chosen, hovered] = [cell, null];
  read();
  scrollToChip(resolved(cell)[follow]);
}

function listen(element, { click, hover, arrow }) {
  const preview = (cell) => {
    if (cell?.query === hovered?.query && cell?.key === hovered?.key) return;
    hovered = cell;
    read();
  };
  element.addEventListener("click", click);
  element.addEventListener("pointermove", (event) => {
    if (event.pointerType !== "touch") preview(hover(event));
  });
  element.addEventListener("pointerleave", () => preview(null));
  element.addEventListener("keydown", (event) => {
    const step = ARROWS[event.key];
    if (!step || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    arrow(resolved(chosen), ...step.map((move) => move * (event.shiftKey ? 10 : 1)));
  });
}

listen(matrix, {
  click: (event) => choose(cellAt(event), "key"),
  hover: cellAt,
  arrow({ query, key }, down, right) {
    choose({ query: inRange(query + down), key: inRange(key + right) }, "key");
  },
});
listen(promptBox, {
  click: ({ target }) => chips.includes(target) && pick(chips.indexOf(target)),
  hover: cellOfChip,
  arrow: (cell, down, right) => pick(inRange(cell[role] + down + right)),
});

// The page

const exportButton = html("button", { type: "button" }, "Export SVG");
exportButton.addEventListener("click", () => download("attention.svg", exported(shown, chosen.query)));
const legend = html("span", { class: "scale" }, `weight ${withMinus(LOW)}`, scale, String(HIGH));
const hint =
  "The boxed token looks at the underlined one." +
  (options[0].shown.length > 1 ? " Each token has the colour of the head that gives it most." : "");

let drawnFor;
function draw() {
  if (drawnFor === (drawnFor = `${theme()} ${main.clientWidth}`)) return;
  paintThumbnails();
  if (IS_MATRIX) layOutMatrix();
  read();
  scrollToChip(chosen.query);
}

if (heads.length > 1) main.append(chooser);
main.append(reading);
if (IS_MATRIX) main.append(matrix);
main.append(promptBox, roles, html("p", { class: "hint" }, hint), html("footer", {}, legend, exportButton));
draw();
new MutationObserver(draw).observe(document.documentElement, { attributeFilter: ["data-theme"] });
new ResizeObserver(() => requestAnimationFrame(draw)).observe(main); // JupyterLab sets the width late
reveal();
