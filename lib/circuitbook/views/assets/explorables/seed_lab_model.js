// The forward pass of circuitbook/aliasing/transformer.py, for the sizes small and medium: pre-norm blocks with
// rotary positions, LayerNorm without parameters, no biases, and perhaps a SwiGLU.
// A matrix is a flat array, row after row, in PyTorch's [output, input] order.

const NORM_EPSILON = 1e-5;

/** Weights by name, from little-endian float16 in base64. `sizes` lists each [name, length] in order. */
function unpackWeights(packed, sizes) {
  const bytes = atob(packed);
  // By hand, since the browsers of older phones have no Float16Array.
  const units = Array.from({ length: 32 }, (_, exponent) => 2 ** (Math.max(exponent, 1) - 25));
  const flat = new Float64Array(bytes.length / 2);
  for (let i = 0; i < flat.length; i++) {
    const bits = bytes.charCodeAt(2 * i) | (bytes.charCodeAt(2 * i + 1) << 8);
    const exponent = (bits >> 10) & 31;
    flat[i] = (bits >> 15 ? -1 : 1) * ((bits & 1023) + (exponent ? 1024 : 0)) * units[exponent];
  }
  let end = 0;
  return Object.fromEntries(sizes.map(([name, length]) => [name, flat.subarray(end, (end += length))]));
}

// A document needs thousands of short vectors, and plain arrays are quicker to make than typed ones.
const zeros = (length) => new Array(length).fill(0);

function linear(x, matrix) {
  const y = zeros(matrix.length / x.length);
  for (let row = 0, at = 0; row < y.length; row++) {
    let total = 0;
    for (let i = 0; i < x.length; i++) total += matrix[at++] * x[i];
    y[row] = total;
  }
  return y;
}

function layerNorm(x) {
  let [mean, variance] = [0, 0];
  for (let i = 0; i < x.length; i++) mean += x[i] / x.length;
  for (let i = 0; i < x.length; i++) variance += (x[i] - mean) ** 2 / x.length;
  const y = zeros(x.length);
  const scale = 1 / Math.sqrt(variance + NORM_EPSILON);
  for (let i = 0; i < x.length; i++) y[i] = (x[i] - mean) * scale;
  return y;
}

function softmax(scores) {
  let [highest, total] = [-Infinity, 0];
  const shares = zeros(scores.length);
  for (let i = 0; i < scores.length; i++) highest = Math.max(highest, scores[i]);
  for (let i = 0; i < scores.length; i++) total += shares[i] = Math.exp(scores[i] - highest);
  for (let i = 0; i < scores.length; i++) shares[i] /= total;
  return shares;
}

function addTo(x, change) {
  for (let i = 0; i < x.length; i++) x[i] += change[i];
}

/** The cosine and the sine by which a position turns each pair of a head's dimensions. */
function rotation(position, dHead, base) {
  const turns = zeros(dHead);
  for (let i = 0; i < dHead; i += 2) {
    const angle = position * base ** (-i / dHead);
    turns[i] = Math.cos(angle);
    turns[i + 1] = Math.sin(angle);
  }
  return turns;
}

/** RoPE, in place: each pair of neighbouring dimensions is a complex number, which its position turns. */
function rotate(x, turns) {
  for (let i = 0; i < x.length; i += 2) {
    const real = x[i];
    const at = i % turns.length;
    x[i] = real * turns[at] - x[i + 1] * turns[at + 1];
    x[i + 1] = real * turns[at + 1] + x[i + 1] * turns[at];
  }
  return x;
}

/** One query on the keys up to its own position: each head's pattern, and the values that they mix. */
function attend(query, position, keys, values, dHead) {
  const [patterns, mixed] = [[], zeros(query.length)];
  for (let from = 0; from < query.length; from += dHead) {
    const scores = zeros(position + 1);
    for (let key = 0; key <= position; key++) {
      const k = keys[key];
      let total = 0;
      for (let i = from; i < from + dHead; i++) total += query[i] * k[i];
      scores[key] = total / Math.sqrt(dHead);
    }
    const pattern = softmax(scores);
    for (let key = 0; key <= position; key++) {
      const v = values[key];
      const share = pattern[key];
      for (let i = from; i < from + dHead; i++) mixed[i] += share * v[i];
    }
    patterns.push(pattern);
  }
  return { patterns, mixed };
}

function swiglu(x, gate, up, down) {
  const [hidden, gates] = [linear(x, up), linear(x, gate)];
  for (let i = 0; i < hidden.length; i++) hidden[i] *= gates[i] / (1 + Math.exp(-gates[i]));
  return linear(hidden, down);
}

/** At the last token: the `logits` for the next one, and its `attention`, as [layer][head][key]. */
function forward({ layers, width, heads, mlp_width, rotary_base }, weights, tokens) {
  const [dHead, last] = [width / heads, tokens.length - 1];
  const turns = tokens.map((_, position) => rotation(position, dHead, rotary_base));
  const stream = tokens.map((token) => [...weights.embedding.subarray(token * width, (token + 1) * width)]);
  const attention = [];
  for (let layer = 0; layer < layers; layer++) {
    const names = ["q", "k", "v", "out", "mlp.gate", "mlp.up", "mlp.down"];
    const [q, k, v, out, ...mlp] = names.map((name) => weights[`blocks.${layer}.${name}`]);
    const normed = stream.map(layerNorm);
    const keys = normed.map((x, position) => rotate(linear(x, k), turns[position]));
    const values = normed.map((x) => linear(x, v));
    // Nothing reads what the last block writes at earlier tokens.
    for (let position = layer === layers - 1 ? last : 0; position <= last; position++) {
      const query = rotate(linear(normed[position], q), turns[position]);
      const { patterns, mixed } = attend(query, position, keys, values, dHead);
      addTo(stream[position], linear(mixed, out));
      if (mlp_width) addTo(stream[position], swiglu(layerNorm(stream[position]), ...mlp));
      attention[layer] = patterns;
    }
  }
  return { logits: linear(layerNorm(stream[last]), weights.unembedding), attention };
}
