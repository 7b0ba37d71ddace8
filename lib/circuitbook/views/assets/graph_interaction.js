// The controls, the pointer and the keyboard.

const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

class GraphView {
  constructor(graph, container) {
    this.graph = graph;
    this.selected = null;
    this.justClicked = null;
    this.slider = html("input", { type: "range", min: 1, max: graph.edges.length, value: graph.shown });
    this.counter = html("span", { class: "counter" });
    this.exporter = html("button", { type: "button" }, "Export SVG");
    this.legend = html("div");
    this.status = html("p", { class: "status", role: "status" });
    this.stage = html("div", { class: "stage" });
    this.tooltip = html("div", { class: "tooltip", role: "tooltip", hidden: "" });
    const slider = html("label", {}, html("span", {}, "Edges"), this.slider);
    const toolbar = html("div", { class: "toolbar" }, slider, this.counter, this.exporter);
    container.append(...this.levelControls(), toolbar, this.legend, this.status, this.stage, this.tooltip);
    this.listen();
    this.resize();
  }

  /** A second slider, for a graph whose edges have levels. It hides those below the level chosen. */
  levelControls() {
    const { levels } = this.graph;
    if (!levels) return [];
    this.level = html("input", { type: "range", min: 0, max: levels.steps.length - 1, value: levels.first });
    this.levelText = html("span", { class: "counter level" });
    this.level.addEventListener("input", () => this.draw());
    const slider = html("label", {}, html("span", {}, levels.label), this.level);
    return [html("div", { class: "toolbar" }, slider, this.levelText)];
  }

  listen() {
    const { stage } = this;
    this.slider.addEventListener("input", () => this.draw());
    this.exporter.addEventListener("click", () =>
      download(this.graph.file, standAloneSvg(this.graph, this.plot.root, this.levelText?.textContent)),
    );
    stage.addEventListener("pointermove", (event) => this.point(event));
    stage.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && this.unhover());
    stage.addEventListener("click", (event) => this.click(event));
    stage.addEventListener("focusin", (event) => this.focus(event.target));
    stage.addEventListener("focusout", () => this.unhover());
    stage.addEventListener("scroll", () => this.pinRowLabels());
    document.addEventListener("keydown", (event) => this.press(event));
    // JupyterLab loads a frame before giving it a width, and sends no resize event when it does.
    new ResizeObserver(() => requestAnimationFrame(() => this.resize())).observe(stage);
  }

  resize() {
    if (this.width === this.stage.clientWidth) return;
    this.width = this.stage.clientWidth;
    this.legend.replaceChildren(drawLegend(this.graph, this.width || MIN_PLOT_WIDTH));
    this.draw();
    // On a narrow screen, start where the paths meet.
    const top = [...this.layout.boxes.values()].find((box) => box.row === this.layout.rows[0]);
    this.stage.scrollLeft = top.x - this.width / 2;
  }

  draw() {
    const { graph } = this;
    const chosen = graph.edges.slice(0, this.slider.valueAsNumber);
    const passes = (edge) => !this.level || edge.level >= this.level.valueAsNumber;
    // Edges below the level keep their room, so that nothing moves as the level does.
    this.edges = chosen.filter(passes);
    this.layout = layOut(graph, chosen, this.width);
    this.routes = routeEdges(graph, chosen, this.layout).filter(({ edge }) => passes(edge));
    // A hidden loop still joins its node's ports: the reader sees a path go in and come out.
    const isLoop = (edge) => edge.source === edge.target;
    this.open = graph.edges.filter((edge) => passes(edge) && (edge.rank < chosen.length || isLoop(edge)));
    this.plot = drawPlot(graph, this.layout, this.routes);
    this.stage.replaceChildren(this.plot.root);
    this.stage.style.scrollPaddingLeft = `${this.layout.plot.left}px`; // focus never lands under the labels
    this.pinRowLabels();
    this.setTabStop(this.edges[0]?.source);
    this.counter.textContent = this.countText();
    if (this.level) {
      this.levelText.textContent = graph.levels.steps[this.level.valueAsNumber];
      this.level.setAttribute("aria-valuetext", this.levelText.textContent);
    }
    this.unhover();
    this.select(this.plot.nodes.has(this.selected) ? this.selected : null);
  }

  pinRowLabels() {
    this.plot.rowLabels.style.translate = `${this.stage.scrollLeft}px`;
  }

  countText() {
    const { total, strongest } = this.graph;
    const shown = this.edges.length;
    if (this.level) return `${count(shown, "edge")} drawn`;
    if (shown === total) return total === 1 ? "1 edge" : `all ${count(total, "edge")}`;
    return `${strongest ? "strongest" : "first"} ${shown.toLocaleString("en")} of ${count(total, "edge")}`;
  }

  statusText() {
    const { edges, total } = this.graph;
    if (this.selected) {
      const share = `${this.active.length.toLocaleString("en")} of the ${count(this.edges.length, "edge")}`;
      return `Paths through ${this.selected.name}: ${share} shown. Click it again or press Escape to clear.`;
    }
    return [
      !this.level && edges.length < total && `This view holds only the top ${count(edges.length, "edge")}.`,
      this.graph.hint,
      "Hover for scores; click a node to isolate its paths.",
      this.layout.width > this.width && "Scroll sideways for the rest.",
    ]
      .filter(Boolean)
      .join(" ");
  }

  /** Isolate a node's paths among the edges that show, or with null restore them all. */
  select(node) {
    this.selected = node;
    const paths = node && pathsThrough(node, this.open);
    const isActive = (edge) => !paths || paths.has(edge);
    this.active = this.routes.filter((route) => isActive(route.edge));
    const reached = paths && nodesOf([...paths]);
    for (const [edge, element] of this.plot.edges) element.classList.toggle("faded", !isActive(edge));
    for (const [each, element] of this.plot.nodes) {
      element.classList.toggle("faded", Boolean(reached) && !reached.has(each));
      element.setAttribute("aria-pressed", each === node);
    }
    this.status.textContent = this.statusText();
  }

  nodeAt(element) {
    const group = element.closest(".node");
    return [...this.plot.nodes].find(([, each]) => each === group)?.[0];
  }

  edgeAt({ clientX, clientY }) {
    const { left, top } = this.plot.root.getBoundingClientRect();
    return nearestRoute(this.active, { x: clientX - left, y: clientY - top })?.edge;
  }

  point(event) {
    const node = this.nodeAt(event.target);
    if (node && node === this.justClicked) return this.unhover(); // the tooltip would cover its paths
    this.justClicked = null;
    if (node) return this.hoverNode(node, event.clientX, event.clientY);
    const edge = this.edgeAt(event);
    if (!edge) return this.unhover();
    this.light((each) => each === edge);
    showTooltip(this.tooltip, describeEdge(this.graph, edge), event.clientX, event.clientY);
  }

  hoverNode(node, x, y) {
    this.light((edge) => touches(edge, node), { dimOthers: true });
    showTooltip(this.tooltip, describeNode(this.graph, node), x, y);
  }

  unhover() {
    this.light(() => false);
    this.tooltip.hidden = true;
  }

  light(isLit, { dimOthers = false } = {}) {
    this.plot.root.classList.toggle("dimmed", dimOthers);
    for (const [edge, element] of this.plot.edges) element.classList.toggle("lit", isLit(edge));
  }

  click(event) {
    const node = this.nodeAt(event.target);
    if (node) this.toggle(node);
    else if (!this.edgeAt(event)) this.select(null);
    this.justClicked = event.pointerType === "touch" ? null : node; // a finger has no other way to hover
    this.point(event);
  }

  toggle(node) {
    this.select(node === this.selected ? null : node);
  }

  focus(element) {
    const node = this.nodeAt(element);
    if (!node) return;
    this.setTabStop(node);
    const { right, bottom } = element.getBoundingClientRect();
    this.hoverNode(node, right - 10, bottom - 10);
  }

  /** The plot is one stop for Tab, and the arrows move within it. */
  setTabStop(node) {
    for (const [each, element] of this.plot.nodes) element.tabIndex = each === node ? 0 : -1;
  }

  press(event) {
    if (event.key === "Escape") {
      this.select(null);
      return this.unhover();
    }
    const node = this.nodeAt(event.target);
    if (!node) return;
    if (event.key === "Enter" || event.key === " ") this.toggle(node);
    else if (event.key in DIRECTIONS) this.plot.nodes.get(this.neighbour(node, event.key))?.focus();
    else return;
    event.preventDefault();
  }

  /** The next node along the line, or the nearest on the next line, so that the arrows reach them all. */
  neighbour(node, key) {
    const [dx, dy] = DIRECTIONS[key];
    const here = this.layout.boxes.get(node);
    const ahead = (box) => (box.x - here.x) * dx + (box.y - here.y) * dy > 0;
    const offset = (box, axis) => Math.abs(box[axis] - here[axis]);
    return [...this.layout.boxes.values()]
      .filter((box) => this.plot.nodes.has(box.node))
      .filter((box) => ahead(box) && (dy || offset(box, "y") < 1))
      .sort((a, b) => offset(a, "y") - offset(b, "y") || offset(a, "x") - offset(b, "x"))[0]?.node;
  }
}

const container = document.querySelector("main");
if (DATA.edges.name.length) new GraphView(readGraph(DATA), container);
else container.append(DATA.empty);
reveal();
