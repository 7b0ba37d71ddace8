// The controls above the plot, and which edges they choose.

/** Every small number, and then steps of about 5%: the first fifty edges matter most. */
function sliderStops(most, first) {
  const stops = new Set([first, most]);
  for (let size = 1; size < most; size = Math.max(size + 1, Math.floor(size * 1.05))) stops.add(size);
  return [...stops].sort((a, b) => a - b);
}

class GraphControls {
  constructor(graph, onChange, onExport) {
    this.graph = graph;
    this.group = null;
    this.stops = sliderStops(graph.ranked, graph.shown);
    const range = (steps, value) => html("input", { type: "range", min: 0, max: steps.length - 1, value });
    const toolbar = (label, input, ...rest) =>
      html("div", { class: "toolbar" }, html("label", {}, html("span", {}, label), input), ...rest);

    this.slider = range(this.stops, this.stops.indexOf(graph.shown));
    this.counter = html("span", { class: "counter" });
    const exporter = html("button", { type: "button", class: "export" }, "Export SVG");
    exporter.addEventListener("click", onExport);
    this.element = html("div", {}, toolbar("Edges", this.slider, this.counter, exporter));
    if (graph.levels) {
      this.level = range(graph.levels.steps, graph.levels.first);
      this.levelText = html("span", { class: "counter level" });
      this.element.prepend(toolbar(graph.levels.label, this.level, this.levelText));
    }
    if (graph.groups.length) this.element.append(this.groupMenu());
    this.element.addEventListener("input", onChange);
  }

  groupMenu() {
    const { groups } = this.graph;
    const menu = html("select", {}, new Option("none"), ...groups.map(({ name }) => new Option(name)));
    menu.addEventListener("input", () => (this.group = groups[menu.selectedIndex - 1] ?? null));
    return html("div", { class: "toolbar" }, html("label", {}, html("span", {}, "Mark a group"), menu));
  }

  get size() {
    return this.stops[this.slider.valueAsNumber];
  }

  /** The strongest edges, those that make them whole paths, and one for each node of the marked group. */
  chosen() {
    const { edges } = this.graph;
    const forGroup = new Set(this.group?.nodes.map((node) => edges.find((edge) => touches(edge, node))));
    return edges.filter((edge) => edge.needed <= this.size || forGroup.has(edge));
  }

  passes(edge) {
    return !this.level || edge.level >= this.level.valueAsNumber;
  }

  /** Say what is drawn, beside the sliders and to a screen reader. */
  report(drawn) {
    const say = (input, beside, text) => input.setAttribute("aria-valuetext", (beside.textContent = text));
    say(this.slider, this.counter, this.countText(drawn));
    if (this.level) say(this.level, this.levelText, this.graph.levels.steps[this.level.valueAsNumber]);
  }

  countText(drawn) {
    const { total, strongest } = this.graph;
    if (this.level) return `${count(drawn, "edge")} drawn`;
    if (drawn === total) return total === 1 ? "1 edge" : `all ${count(total, "edge")}`;
    const part = `${strongest ? "strongest" : "first"} ${this.size.toLocaleString("en")}`;
    const purpose = this.group ? "for the group" : "to connect them";
    const more = drawn > this.size ? `, and ${(drawn - this.size).toLocaleString("en")} ${purpose}` : "";
    return `${part} of ${count(total, "edge")}${more}`;
  }
}
