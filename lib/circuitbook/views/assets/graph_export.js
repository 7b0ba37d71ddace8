// Saves what is on screen as an SVG file that needs no style sheet, for papers and slides.

const EXPORT = { margin: 12, narrowest: 540 };
const PAINT = ["fill", "stroke", "stroke-width", "stroke-dasharray", "stroke-opacity", "opacity"];
const PAGE_ONLY = ["style", "tabindex", "role", "aria-pressed"];

/** A copy of a drawing that is on the page, with its computed styles written as attributes. */
function withOwnStyles(original) {
  const copy = original.cloneNode(true);
  const copies = copy.querySelectorAll("*");
  original.querySelectorAll("*").forEach((element, index) => {
    const style = getComputedStyle(element);
    const properties = ["text", "tspan"].includes(element.tagName) ? ["fill", "font-weight"] : PAINT;
    for (const name of properties) copies[index].setAttribute(name, style.getPropertyValue(name));
    for (const name of PAGE_ONLY) copies[index].removeAttribute(name);
  });
  return copy;
}

function drawParagraph(text, width, size, weight) {
  const lines = [""];
  for (const word of text.split(/\s+/)) {
    const longer = `${lines.at(-1)} ${word}`.trim();
    if (textWidth(longer, size, weight) <= width) lines[lines.length - 1] = longer;
    else lines.push(shorten(word, size, width, weight));
  }
  const font = { "font-size": size, "font-weight": weight };
  const line = (words, number) => svg("text", { y: (number + 0.9) * 1.3 * size, ...font }, words);
  return canvas({ width, height: (lines.length + 0.4) * 1.3 * size }, ...lines.map(line));
}

/** The title, the plot, its legend and its caption, one under another. */
function standAloneSvg(graph, plot, caption) {
  const width = Math.max(plot.width.baseVal.value, EXPORT.narrowest);
  const paragraphs = (texts, ...font) => texts.filter(Boolean).map((text) => drawParagraph(text, width, ...font));
  const above = paragraphs([document.querySelector("h1")?.textContent], 15, "bold");
  const below = [drawLegend(graph, width), ...paragraphs([pageCaption(), caption], LABEL.font, "normal")];
  const offStage = document.body.appendChild(html("div", {}, ...above, ...below)); // styles need a page
  const parts = [...above, plot, ...below].map(withOwnStyles);
  offStage.remove();

  let y = EXPORT.margin;
  for (const part of parts) {
    fill(part, { x: EXPORT.margin, y }, []);
    y += Number(part.getAttribute("height")) + 4;
  }
  const size = { width: width + 2 * EXPORT.margin, height: y + EXPORT.margin };
  const { backgroundColor } = getComputedStyle(document.documentElement);
  return canvas(size, svg("rect", { ...size, fill: backgroundColor }), ...parts);
}
