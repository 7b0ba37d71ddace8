// What the explorables share: the controls, the small displays, and the loop that joins the two.
// A control has `element` and `value`. A colour is one of the diagrams' names, or "amber".

for (const [name, [light, dark]] of Object.entries(DATA.colours)) {
  document.documentElement.style.setProperty(`--${name}`, `light-dark(${light}, ${dark})`);
}

const inColour = (colour) => `color: var(--${colour})`;
const withMinus = (text) => text.replace(/^-(?=[0.]*%?$)/, "").replace("-", "−");
const fixed = (value, digits = 2) => withMinus(value.toFixed(digits));
const percent = (share, digits = 0) => withMinus(`${(100 * share).toFixed(digits)}%`);

/** Lay out the parts under the line on what to try. `draw` runs now, after any input, and on a new width. */
function explore(parts, draw) {
  const main = document.querySelector("main");
  main.append(html("p", { class: "try" }, html("b", {}, "Try this. "), DATA.try), ...parts);
  main.addEventListener("input", draw);
  let width = main.clientWidth;
  // JupyterLab loads a frame before giving it a width.
  new ResizeObserver(() => {
    if (width !== (width = main.clientWidth)) requestAnimationFrame(draw);
  }).observe(main);
  draw();
  reveal();
}

/** Ask for a redraw, after a change that no control of the browser's own has reported. */
function changed() {
  document.querySelector("main").dispatchEvent(new Event("input"));
}

/** Side by side where there is room, and otherwise one under another. Each is a list of parts. */
function columns(...lists) {
  return html("div", { class: "columns" }, ...lists.map((parts) => html("div", {}, ...parts)));
}

/** One of some steps, each with its text. The value is the step's index. */
function slider(label, steps, first = 0) {
  const input = html("input", { type: "range", min: 0, max: steps.length - 1, "aria-label": label });
  const shown = html("b");
  const show = () => input.setAttribute("aria-valuetext", (shown.textContent = steps[input.valueAsNumber]));
  input.addEventListener("input", show);
  const control = {
    element: html("label", { class: "control slider" }, html("span", {}, `${label}: `, shown), input),
    get value() {
      return input.valueAsNumber;
    },
    set value(index) {
      input.value = index;
      show();
    },
  };
  control.value = first;
  return control;
}

/** One of a few options, all in sight. The value is the option's index. */
function choice(label, options, first = 0) {
  const inputs = options.map(() => html("input", { type: "radio", name: label }));
  const segments = inputs.map((input, index) => html("label", {}, input, html("span", {}, options[index])));
  const row = html("div", { class: "segments" }, ...segments);
  inputs[first].checked = true;
  return {
    element: html("fieldset", { class: "control" }, html("legend", {}, label), row),
    get value() {
      return inputs.findIndex((input) => input.checked);
    },
    set value(index) {
      inputs[index].checked = true;
    },
  };
}

/** One of many options, in a list. The value is the option's index. */
function menu(label, options, first = 0) {
  const select = html("select", { "aria-label": label }, ...options.map((text) => new Option(text)));
  select.selectedIndex = first;
  return {
    element: html("label", { class: "control" }, html("span", {}, label), select),
    get value() {
      return select.selectedIndex;
    },
    set value(index) {
      select.selectedIndex = index;
    },
  };
}

function button(label, action) {
  const element = html("button", { type: "button" }, label);
  element.addEventListener("click", () => {
    action();
    changed();
  });
  return element;
}

/** The sentence that says what the reader now sees. A screen reader speaks it when it changes. */
function outcome() {
  return html("p", { class: "outcome", role: "status" });
}

/** A prompt, with a cell for each token. `colours` marks some, by their index. */
function tokenRow(tokens, colours = {}) {
  const cell = (token, index) =>
    html("span", colours[index] ? { class: "marked", style: inColour(colours[index]) } : {}, visible(token));
  return html("div", { class: "tokens" }, ...tokens.map(cell));
}

/** Rows of {label, value, text, colour, was}, on a scale that should stay fixed. `was` is drawn as a tick. */
function bars(heading, rows, [low, high] = [0, 1]) {
  const at = (value) => (100 * (clamp(value, low, high) - low)) / (high - low || 1);
  const bar = ({ label, value, text, colour = "grey", was }) => {
    const [from, to] = [at(0), at(value)].sort((a, b) => a - b);
    const marks = [html("i", { style: `${inColour(colour)}; left: ${from}%; width: ${to - from}%` })];
    if (low < 0) marks.push(html("i", { class: "zero", style: `left: ${at(0)}%` }));
    if (was !== undefined) marks.push(html("i", { class: "was", style: `left: ${at(was)}%` }));
    const track = html("td", { class: "track" }, html("div", {}, ...marks));
    return html("tr", {}, html("th", { scope: "row" }, label), track, html("td", {}, text));
  };
  return html("table", { class: "bars" }, html("caption", {}, heading), ...rows.map(bar));
}
