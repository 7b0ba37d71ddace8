// The document, edited by tapping or by typing. Both change one text, so they cannot drift apart.

/** The colour of a city: orange for the queried person's old one, and blue for the new. */
const cityColour = (city, { oldCity, newCity }) => ({ [oldCity]: "orange", [newCity]: "blue" })[city];

/** `draw()` shows the text as it stands, and returns what `language.read` makes of it. */
function documentEditor(language, samples) {
  const typing = { rows: 7, spellcheck: false, autocorrect: "off", autocomplete: "off" };
  const text = html("textarea", { "aria-label": "The document as text", ...typing }, samples[0]);
  const grid = html("div", { class: "plot statements", role: "toolbar", "aria-label": "The document" });
  const message = html("p", { class: "problem", role: "alert" });
  const [names, cities] = [language.names.toSorted(), language.cities.toSorted()];
  const [nameMenu, cityMenu] = [menu("Name", names), menu("City", cities)];
  const hint = html("h2");
  const changes = []; // for Undo, so that no button can lose what was typed
  let [sample, isTyping] = [0, false];
  let doc, chosen, otherCity; // the chosen statement's index, and another city of its person

  function replace(next) {
    changes.push({ from: text.value, to: next });
    text.value = next;
  }

  function change({ name, city }) {
    const statements = doc.statements.map((s, i) => (i === chosen ? { name, city } : s));
    replace(language.write({ statements, query: chosen === statements.length ? name : doc.query }));
  }

  const invert = button("Invert", () => {
    const { isInverted, before, after } = language.edit(doc);
    replace(language.write(isInverted ? before : after));
  });
  const another = button("Another document", () => {
    replace(samples[++sample % samples.length]);
    chosen = undefined;
  });
  const undo = button("Undo", () => (text.value = changes.pop().from));
  const mode = button("Type", () => (isTyping = !isTyping));
  const swap = button("", () => change({ ...doc.statements[chosen], city: otherCity }));
  const fields = html("div", { class: "fields" }, nameMenu.element, cityMenu.element, swap);
  const fromMenus = () => change({ name: names[nameMenu.value], city: cities[cityMenu.value] });
  fields.addEventListener("input", fromMenus);

  function choose(index) {
    chosen = clamp(index, 0, doc.statements.length);
    changed();
    grid.children[chosen].focus();
  }

  grid.addEventListener("keydown", (event) => {
    const across = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
    const moves = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across };
    const move = { ...moves, Home: -Infinity, End: Infinity }[event.key];
    if (!move) return;
    event.preventDefault();
    choose(chosen + move);
  });

  function drawGrid(edit) {
    const cells = [...doc.statements, { name: doc.query, city: "?" }];
    // The buttons are kept, so that a redraw takes neither the focus nor a tap in progress.
    while (grid.children.length > cells.length) grid.lastChild.remove();
    for (let i = grid.children.length; i < cells.length; i++) {
      grid.appendChild(html("button", { type: "button" })).addEventListener("click", () => choose(i));
    }
    cells.forEach(({ name, city }, i) => {
      const colour = name === doc.query ? (cityColour(city, edit) ?? "ink") : undefined;
      const state = { tabindex: i === chosen ? 0 : -1, "aria-pressed": i === chosen };
      const looks = { class: colour ? "asked" : "", style: colour ? inColour(colour) : "" };
      const label = city === "?" ? `Query: ${name}?` : `Statement ${i + 1}: ${name} ${city}`;
      grid.children[i].replaceChildren(html("span", {}, name), html("span", {}, city));
      fill(grid.children[i], { ...state, ...looks, "aria-label": label }, []);
    });
  }

  function drawFields() {
    const { name, city } = doc.statements[chosen] ?? { name: doc.query };
    const own = language.history(doc, name);
    otherCity = city && [own.at(-1), ...own].find((each) => each !== city);
    nameMenu.value = names.indexOf(name);
    cityMenu.value = cities.indexOf(city);
    nameMenu.element.firstChild.textContent = city ? `Statement ${chosen + 1}` : "Query";
    cityMenu.element.lastChild.disabled = !city;
    swap.textContent = otherCity ? `Make it ${otherCity}` : "";
    swap.style.visibility = otherCity ? "" : "hidden";
  }

  function draw() {
    const reading = language.read(text.value);
    doc = reading.doc;
    isTyping ||= !doc;
    const edit = reading.problem ? {} : language.edit(doc);
    if (doc) {
      // At first, a statement that the inverting edit changes.
      const own = doc.statements.flatMap(({ name }, i) => (name === doc.query ? [i] : []));
      chosen = Math.min(chosen ?? own.at(-2) ?? 0, doc.statements.length);
      drawGrid(edit);
      drawFields();
    }
    [text.hidden, grid.hidden, fields.hidden] = [!isTyping, isTyping, isTyping];
    [invert.disabled, mode.disabled] = [!edit.after, !doc];
    undo.disabled = changes.at(-1)?.to !== text.value; // or it would discard what was typed since
    invert.textContent = edit.isInverted ? "Revert" : "Invert";
    mode.textContent = isTyping ? "Tap" : "Type";
    hint.textContent = `The document: ${isTyping ? "statements, then a query" : "tap a part to change it"}`;
    // A screen reader would repeat a message that is set again.
    if (message.textContent !== (reading.problem ?? "")) message.textContent = reading.problem ?? "";
    text.setAttribute("aria-invalid", Boolean(reading.problem));
    return reading;
  }

  const actions = html("div", { class: "actions" }, invert, another, undo, mode);
  return { element: html("div", {}, actions, hint, grid, text, fields, message), draw };
}
