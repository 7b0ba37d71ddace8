// Making elements. A string that is given as a child becomes text, and never markup.

const round = (value) => Math.round(value * 10) / 10;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, typeof value === "number" ? round(value) : value);
  }
  element.append(...children);
  return element;
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function html(tag, attributes = {}, ...children) {
  const element = fill(document.createElement(tag), attributes, children);
  // On the way back to a page, a browser would restore the control and leave the drawing as it starts.
  if (tag === "input" || tag === "select") element.autocomplete = "off";
  return element;
}

/** A token as it is shown. A page would swallow a line break, and a token of spaces alone. */
function visible(token) {
  return token.replaceAll("\n", "⏎").replaceAll("\t", "⇥").trim() || "␣".repeat(token.length);
}

function download(name, picture) {
  // XML forbids control characters, which a token may hold.
  const text = new XMLSerializer().serializeToString(picture).replace(/[\x00-\x08\x0b\x0c\x0e-\x1f]/g, "\ufffd");
  const url = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
  html("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
