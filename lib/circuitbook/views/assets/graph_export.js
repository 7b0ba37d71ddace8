// Saves what is on screen as an SVG file that needs no style sheet, for papers and slides.

const EXPORT_MARGIN = 12;
const PAINT = ["fill", "stroke", "stroke-width", "stroke-dasharray", "stroke-opacity", "opacity"];
const PAGE_ONLY = ["style", "tabindex", "role", "aria-pressed"];

/** A copy of a drawing that is on the page, with its computed styles written as attributes. */
function withOwnStyles(original) {
  const copy = original.cloneNode(true);
  const copies = copy.querySelectorAll("*");
  original.querySelectorAll("*").forEach((element, index) => {
    const style = getComputedStyle(element);
    const properties = element.tagName === "text" ? ["fill", "font-weight"] : PAINT;
    for (const name of properties) copies[index].setAttribute(name, style.getPropertyValue(name));
    for (const name of PAGE_ONLY) copies[index].removeAttribute(name);
  });
  return copy;
}

function standAloneSvg(graph, plot, caption) {
  const width = Math.max(plot.width.baseVal.value, MIN_PLOT_WIDTH);
  const title = [document.querySelector("h1")?.textContent, caption].filter(Boolean).join(" · ");
  const legend = document.body.appendChild(drawLegend(graph, width)); // styles are computed only on the page
  const parts = [legend, plot].map(withOwnStyles);
  legend.remove();

  let y = EXPORT_MARGIN + (title ? 24 : 0);
  for (const part of parts) {
    fill(part, { x: EXPORT_MARGIN, y }, []);
    y += Number(part.getAttribute("height")) + 4;
  }
  const size = { width: width + 2 * EXPORT_MARGIN, height: y + EXPORT_MARGIN };
  const { backgroundColor } = getComputedStyle(document.documentElement);
  const picture = canvas(size, svg("rect", { ...size, fill: backgroundColor }), ...parts);
  if (title) {
    const font = { "font-size": 15, "font-weight": "bold", fill: getComputedStyle(document.body).color };
    const place = { x: EXPORT_MARGIN, y: EXPORT_MARGIN + 14 };
    picture.append(svg("text", { ...place, ...font }, shorten(title, 15, width, "bold")));
  }
  return picture;
}
