// Places nodes on a grid, with row 0 at the bottom. Unused rows are left out, each column takes the
// width it needs, and a crowded cell wraps onto more lines.

const FONT = "Helvetica, Arial, sans-serif";
const NODE = { height: 16, gap: 4, lineGap: 12, font: 11 };
const COLUMN = { padding: 2, narrowest: 15, mostSpare: 110 };
const LABEL = { font: 11, longest: 120 };
const NARROW = 480;

const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, size, weight = "normal") {
  ruler.font = `${weight} ${size}px ${FONT}`;
  return ruler.measureText(text).width;
}

function shorten(text, size, room, weight) {
  if (textWidth(text, size, weight) <= room) return text;
  const letters = [...text].slice(0, room);
  while (letters.length && textWidth(`${letters.join("")}…`, size, weight) > room) letters.pop();
  return `${letters.join("")}…`;
}

/** A cell's boxes as lines of nearly equal length, with at most `perLine` in each. */
function wrap(cell, perLine) {
  const count = Math.ceil(cell.length / perLine);
  const cut = (line) => Math.ceil((line * cell.length) / count);
  return Array.from({ length: count }, (_, line) => cell.slice(cut(line), cut(line + 1)));
}

function lineWidth(line) {
  return sum(line.map((box) => box.width + NODE.gap)) - NODE.gap;
}

function neededWidth({ cells, perLine }) {
  if (!cells.length) return COLUMN.narrowest;
  const lines = cells.flatMap((cell) => wrap(cell, perLine));
  return Math.max(...lines.map(lineWidth)) + 2 * COLUMN.padding;
}

function sizeColumns({ columns: labels, examples = [] }, boxes, available) {
  const inColumn = groupBy(boxes, (box) => box.columnIndex);
  const columns = labels.map((name, index) => {
    const cells = [...groupBy(inColumn.get(index) ?? [], (box) => box.node.row).values()];
    const label = shorten(name, LABEL.font, LABEL.longest, "bold");
    const perLine = Math.max(1, ...cells.map((cell) => cell.length));
    const traffic = sum(cells.flat().map((box) => box.degree));
    const words = examples[index] ? `“${shorten(visible(examples[index]), LABEL.font, LABEL.longest)}”` : "";
    const labelWidths = [textWidth(label, LABEL.font, "bold"), textWidth(words, LABEL.font)];
    const column = { name, label, words, labelWidths, cells, perLine, traffic };
    return { ...column, labelWidth: Math.max(...labelWidths), width: neededWidth(column) };
  });
  // A plot that cannot fit scrolls sideways, and then need not be squeezed so tall.
  const fits = sum(columns.map((column) => neededWidth({ ...column, perLine: 1 }))) <= available;
  const [room, fewest] = fits ? [available, 1] : [Math.max(available, NARROW), 2];
  const spare = () => room - sum(columns.map((column) => column.width));

  // Narrow first the column that has the most room for its edges.
  const cost = (column) => column.traffic / (column.perLine - 1) ** 2;
  while (spare() < 0) {
    const [crowded] = columns.filter((column) => column.perLine > fewest).sort((a, b) => cost(a) - cost(b));
    if (!crowded) break;
    crowded.perLine -= 1;
    crowded.width = neededWidth(crowded);
  }

  // What is left goes first to labels that would have to stand on end, then to the edges.
  const lack = (column) => column.labelWidth + 5 - column.width;
  const usedFirst = (a, b) => !a.cells.length - !b.cells.length || lack(a) - lack(b);
  for (const column of columns.filter((each) => lack(each) > 0).sort(usedFirst)) {
    if (lack(column) <= spare()) column.width += lack(column);
  }
  const share = Math.max(0, spare()) / sum(columns.map((column) => column.traffic));
  for (const column of columns) {
    column.width += Math.min(share * column.traffic, COLUMN.mostSpare * column.perLine);
    column.upright = column.labelWidth + 4 > column.width;
  }
  return columns;
}

function placeCell(cell, column, row) {
  const lines = wrap(cell, column.perLine);
  lines.forEach((line, number) => {
    const slack = Math.max(0, column.width - 2 * COLUMN.padding - lineWidth(line));
    const gap = NODE.gap + slack / (line.length + 1);
    let left = column.x + (column.width - lineWidth(line) - (gap - NODE.gap) * (line.length - 1)) / 2;
    for (const box of line) {
      Object.assign(box, { row, column });
      box.x = left + box.width / 2;
      box.y = row.y + (number - (lines.length - 1) / 2) * (NODE.height + NODE.lineGap);
      left += box.width + gap;
    }
  });
}

/** The rows, the columns and a box for each node, whose x and y are its centre. */
function layOut(graph, edges, available) {
  const ends = edges.flatMap((edge) => [edge.source, edge.target]).sort((a, b) => a.index - b.index);
  const merged = available < NARROW && graph.merged;
  const boxes = [...groupBy(ends, (node) => node)].map(([node, { length }]) => ({
    node,
    columnIndex: merged ? merged.into[node.column] : node.column,
    degree: length,
    width: Math.max(24, Math.ceil(textWidth(node.label, NODE.font)) + 8),
  }));
  const rows = [...new Set(boxes.map((box) => box.node.row))]
    .sort((a, b) => b - a)
    .map((index) => ({ index, label: graph.rows[index], lines: 1 }));
  const rowAt = new Map(rows.map((row) => [row.index, row]));

  const left = Math.ceil(Math.max(...rows.map((row) => textWidth(row.label, LABEL.font)))) + 10;
  const columns = sizeColumns(merged || graph, boxes, (available || NARROW) - left);
  let x = left;
  for (const column of columns) {
    column.x = x;
    x += column.width;
    for (const cell of column.cells) {
      const row = rowAt.get(cell[0].node.row);
      row.lines = Math.max(row.lines, Math.ceil(cell.length / column.perLine));
    }
  }

  // A label on end has its name and its example words in one line.
  const labelHeight = ({ upright, labelWidths, words }) => (upright ? sum(labelWidths) + 4 : words ? 26 : 12);
  const footer = 10 + Math.max(...columns.map(labelHeight));
  const header = available < NARROW ? 4 : footer;
  const rowGap = clamp((available < NARROW ? 480 : 760) / rows.length - NODE.height, 18, 44);
  let y = header;
  for (const row of rows) {
    row.height = row.lines * (NODE.height + NODE.lineGap) - NODE.lineGap;
    row.y = y + (row.height + rowGap) / 2;
    y += row.height + rowGap;
  }
  for (const column of columns) {
    for (const cell of column.cells) placeCell(cell, column, rowAt.get(cell[0].node.row));
  }
  return {
    boxes: new Map(boxes.map((box) => [box.node, box])),
    rows,
    columns,
    rowGap,
    plot: { left, right: x, top: header, bottom: y },
    width: Math.floor(x + 0.01),
    height: Math.ceil(y + footer),
    labelledTwice: header === footer,
  };
}
