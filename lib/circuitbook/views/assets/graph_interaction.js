// The view as a whole: what the pointer and the keyboard do to it.

const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const sentences = (...texts) => texts.filter(Boolean).join(" ");

class GraphView {
  constructor(graph, container) {
    this.graph = graph;
    this.selected = null;
    this.justClicked = null;
    const save = () => download(graph.file, standAloneSvg(graph, this.plot.root, this.captionText()));
    this.controls = new GraphControls(graph, () => this.draw(), save);
    this.legend = html("div");
    this.status = html("p", { class: "status", role: "status" });
    this.stage = html("div", { class: "stage" });
    this.tooltip = html("div", { class: "tooltip", role: "tooltip", hidden: "" });
    container.append(this.controls.element, this.stage, this.tooltip, this.status, this.legend);
    this.listen();
    this.resize();
  }

  listen() {
    const { stage } = this;
    const unlessFinger = (action) => (event) => event.pointerType !== "touch" && action(event);
    // Safari reports a tap's click as a mouse's.
    stage.addEventListener("pointerdown", (event) => (this.pointerType = event.pointerType));
    stage.addEventListener("pointermove", unlessFinger((event) => this.point(event)));
    stage.addEventListener("pointerleave", unlessFinger(() => this.unhover()));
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
    this.legend.replaceChildren(drawLegend(this.graph, this.width || NARROW));
    this.draw();
    // If it does not fit, start where the paths meet.
    const top = [...this.layout.boxes.values()].find((box) => box.row === this.layout.rows[0]);
    this.stage.scrollLeft = top.x - this.width / 2;
  }

  draw() {
    const { graph, controls } = this;
    const chosen = controls.chosen();
    const passes = (edge) => controls.passes(edge);
    // Edges below the level keep their room, so that nothing moves as the level does.
    this.edges = chosen.filter(passes);
    this.layout = layOut(graph, chosen, this.width);
    this.routes = routeEdges(graph, chosen, this.layout).filter(({ edge }) => passes(edge));
    // A hidden loop still joins its node's ports: the reader sees a path go in and come out.
    const loops = graph.edges.filter((edge) => edge.source === edge.target && passes(edge));
    this.open = [...new Set([...this.edges, ...loops])];
    this.plot = drawPlot(graph, this.layout, this.routes);
    for (const node of controls.group?.nodes ?? []) this.plot.nodes.get(node)?.classList.add("member");
    this.stage.replaceChildren(this.plot.root);
    this.stage.style.scrollPaddingLeft = `${this.layout.plot.left}px`; // focus never lands under the labels
    this.pinRowLabels();
    this.setTabStop(this.edges[0]?.source);
    controls.report(this.edges.length);
    this.unhover();
    this.select(this.plot.nodes.has(this.selected) ? this.selected : null);
  }

  pinRowLabels() {
    this.plot.rowLabels.style.translate = `${this.stage.scrollLeft}px`;
  }

  selectionText() {
    const share = `${this.active.length.toLocaleString("en")} of the ${count(this.edges.length, "edge")}`;
    return `Paths through ${inWords(this.selected)}: ${share} shown.`;
  }

  statusText() {
    const { ranked, total, levels, hint } = this.graph;
    if (this.selected) return `${this.selectionText()} Choose it again or press Escape to clear.`;
    return sentences(
      this.layout.width > this.width && "Scroll sideways for the rest.",
      hint,
      "Click or tap a node for its details and its paths.",
      !levels && ranked < total && `This view holds only the top ${count(ranked, "edge")}.`,
    );
  }

  captionText() {
    const { levelText, counter, group } = this.controls;
    return sentences(
      levelText && `${levelText.textContent}.`,
      `${counter.textContent.replace(/^./, (letter) => letter.toUpperCase())}.`,
      this.selected && this.selectionText(),
      group && `The group “${group.name}” is marked.`,
      this.graph.hint,
    );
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
    this.plot.root.classList.toggle("isolating", Boolean(node));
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
    if (node) return this.hoverNode(node, event);
    const edge = this.edgeAt(event);
    if (!edge) return this.unhover();
    this.light((each) => each === edge);
    showDetails(this.tooltip, describeEdge(this.graph, edge), event);
  }

  hoverNode(node, event) {
    this.light((edge) => touches(edge, node), { dimOthers: true });
    showDetails(this.tooltip, describeNode(this.graph, node, this.edges), event);
  }

  unhover() {
    this.light(() => false);
    this.tooltip.hidden = true;
  }

  light(isLit, { dimOthers = false } = {}) {
    this.plot.root.classList.toggle("dimmed", dimOthers);
    for (const [edge, element] of this.plot.edges) element.classList.toggle("lit", isLit(edge));
  }

  click({ target, clientX, clientY }) {
    const event = { target, clientX, clientY, pointerType: this.pointerType };
    const node = this.nodeAt(target);
    if (node) this.toggle(node);
    else if (!this.edgeAt(event)) this.select(null);
    const tapped = event.pointerType === "touch";
    this.justClicked = tapped ? null : node; // a finger has no other way to hover
    this.point(event);
    if (!tapped || this.tooltip.hidden) return;
    // As much of the details as can be shown while the node stays in sight.
    fitFrame();
    this.tooltip.scrollIntoView({ block: "nearest", behavior: "instant" });
    this.plot.nodes.get(node)?.scrollIntoView({ block: "nearest", behavior: "instant" });
  }

  toggle(node) {
    this.select(node === this.selected ? null : node);
  }

  focus(element) {
    const node = this.nodeAt(element);
    if (!node) return;
    this.setTabStop(node);
    const { right, bottom } = element.getBoundingClientRect();
    this.hoverNode(node, { clientX: right - 10, clientY: bottom - 10, pointerType: this.pointerType });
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
