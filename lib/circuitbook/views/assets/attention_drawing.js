// Weights as colours: on a canvas, on a token, and in the exported picture. A theme is an index.

const { tokens, heads, weights } = DATA;
const [LOW, HIGH] = DATA.range;
const [LIGHT, DARK] = [0, 1];
const IS_MATRIX = DATA.kind === "matrix";

const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
const ZERO = DATA.zero.map(channels);
const TONES = DATA.tones.map((pair) => pair.map(channels));

/** Write a weight's red, green and blue. Its sign gives a matrix's colour, and its head gives a token's. */
function shade(weight, head, theme, into = new Uint8ClampedArray(3), at = 0) {
  const zero = ZERO[theme];
  const tone = TONES[IS_MATRIX ? Number(weight < 0) : head][theme];
  const share = Math.abs(weight) / HIGH;
  for (let c = 0; c < 3; c++) into[at + c] = zero[c] + share * (tone[c] - zero[c]);
  return into;
}

/** Each token's strongest weight from `query` in any of the heads `shown`, and which head has it. */
function rowOf(shown, query) {
  return tokens.map((_, key) => {
    const weightIn = (head) => weights[head][query][key] ?? 0;
    const head = shown.reduce((best, each) => (weightIn(each) > weightIn(best) ? each : best));
    return { head, weight: weightIn(head) };
  });
}

/** A token's background, and black or white for its text, whichever is easier to read. */
function tokenColours({ weight, head }, theme) {
  const rgb = shade(weight, head, theme);
  const luminance = sum([0.2126, 0.7152, 0.0722].map((part, c) => part * (rgb[c] / 255) ** 2.2));
  return [`rgb(${rgb.join(", ")})`, luminance > 0.22 ? "#000000" : "#ffffff"];
}

/** A pixel that covers several cells shows the strongest, or a thin line of attention would vanish. */
function paint(canvas, shown, pixels, theme) {
  const size = (canvas.width = canvas.height = clamp(Math.floor(pixels), 1, tokens.length));
  const pixelOf = tokens.map((_, at) => Math.floor((at * size) / tokens.length));
  const strongest = new Float32Array(size * size).fill(-1);
  const image = new ImageData(size, size);
  const { data } = image;
  for (const head of shown) {
    weights[head].forEach((row, query) => {
      for (let key = 0; key < row.length; key++) {
        const at = pixelOf[query] * size + pixelOf[key];
        if (Math.abs(row[key]) <= strongest[at]) continue;
        strongest[at] = Math.abs(row[key]);
        shade(row[key], head, theme, data, 4 * at);
        data[4 * at + 3] = 255;
      }
    });
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** The picture that `save` writes, with the reader's choice painted into it. */
function exported(shown, query) {
  const picture = new DOMParser().parseFromString(DATA.picture, "image/svg+xml").documentElement;
  const all = (selector) => [...picture.querySelectorAll(selector)];
  const paintImage = (image, head) => {
    const pixels = 2 * image.getAttribute("width"); // some viewers blur an image that they enlarge
    const cells = paint(html("canvas"), [head], pixels, LIGHT);
    const side = cells.width * Math.ceil(pixels / cells.width);
    const context = html("canvas", { width: side, height: side }).getContext("2d");
    context.imageSmoothingEnabled = false;
    context.drawImage(cells, 0, 0, side, side);
    image.setAttribute("href", context.canvas.toDataURL());
  };
  const moveOutline = (boxes, from, to) => {
    for (const name of ["stroke", "stroke-width"]) {
      const [chosen, plain] = [from, to].map((at) => boxes[at].getAttribute(name) ?? 1);
      boxes[from].setAttribute(name, plain);
      boxes[to].setAttribute(name, chosen);
    }
  };

  if (shown.length === 1) picture.querySelector(".subject").textContent = heads[shown[0]];
  if (IS_MATRIX) {
    paintImage(picture.querySelector(".matrix image"), shown[0]);
    all(".head image").forEach(paintImage);
    if (heads.length > 1) moveOutline(all(".head rect"), 0, shown[0]);
  } else {
    const [boxes, texts] = [all(".token rect"), all(".token text")];
    rowOf(shown, query).forEach((cell, key) => {
      const [background, ink] = tokenColours(cell, LIGHT);
      boxes[key].setAttribute("fill", background);
      texts[key].setAttribute("fill", ink);
    });
    moveOutline(boxes, tokens.length - 1, query);
  }
  return picture;
}
