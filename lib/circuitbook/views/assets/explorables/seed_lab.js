// Seed lab: every seed reads the reader's document, and one of them is shown in detail.

const TIE = 1e-4; // nats, as in aliasing/readout.py
const language = languageOf(DATA.language);
const editor = documentEditor(language, DATA.documents);

function stepText(step, index) {
  const scores = DATA.models[index].map((model) => model.accuracy);
  const ends = new Set([Math.min(...scores), Math.max(...scores)].map((score) => percent(score)));
  return `${step} (accuracy ${[...ends].join(" to ")})`;
}

const stepSlider = slider("Training step", DATA.steps.map(stepText), DATA.steps.length - 1);
stepSlider.element.lastChild.disabled = DATA.steps.length === 1;
const seedChoice = choice("Seed", DATA.seeds.map((seed) => `Seed ${seed}`));

// The seeds' buttons head the rows of the table, and so they outlive each redraw.
const seedRows = [...seedChoice.element.querySelectorAll("label")].map((label) =>
  html("tr", {}, html("th", { scope: "row", class: "segments" }, label)),
);
const heading = (text, colspan = 1) => html("th", { scope: "col", colspan }, text);
const seedTable = html(
  "table",
  { class: "seeds" },
  html("tr", {}, heading("Look at"), heading("It says"), heading("Δ, in nats", 2), heading("Sign fraction")),
  ...seedRows,
);
const [answers, attention] = [html("div", { class: "answers" }), html("div", { class: "attention" })];
const [summary, notes] = [outcome(), html("div", { class: "notes", "aria-live": "polite" })];
const results = html("div", { class: "results" }, seedTable, notes, answers);

function run(model, doc) {
  model.unpacked ??= unpackWeights(model.weights, DATA.sizes);
  return forward(DATA.architecture, model.unpacked, language.tokens(doc));
}

/** A model's ranked answers and attention on the document, and Δ if there is an edit. */
function measure(model, doc, edit) {
  const { logits, attention } = run(model, doc);
  const ranked = Array.from(softmax(logits), (share, token) => ({ word: language.vocabulary[token], share }));
  ranked.sort((a, b) => b.share - a.share);
  if (edit.why) return { ranked, attention };
  const [oldToken, newToken] = [edit.oldCity, edit.newCity].map((city) => language.vocabulary.indexOf(city));
  const other = run(model, edit.isInverted ? edit.before : edit.after).logits;
  const pair = edit.isInverted ? [other, logits] : [logits, other];
  const [before, after] = pair.map((each) => each[oldToken] - each[newToken]);
  return { ranked, attention, before, after, delta: after - before };
}

function drawSeeds(models, measured, edit) {
  const longest = Math.max(0.1, ...measured.map(({ delta = 0 }) => Math.abs(delta)));
  measured.forEach(({ ranked: [{ word }], delta }, i) => {
    const [width, isTowards] = [(50 * Math.abs(delta ?? 0)) / longest, delta > 0];
    const place = `${isTowards ? "left" : "right"}: 50%; width: ${width}%`;
    const bar = html("i", { style: `${inColour(isTowards ? "orange" : "blue")}; ${place}` });
    const { signFraction } = models[i];
    seedRows[i].querySelectorAll("td").forEach((cell) => cell.remove());
    seedRows[i].append(
      html("td", { style: inColour(cityColour(word, edit) ?? "ink") }, html("b", {}, word)),
      html("td", { class: "track" }, html("div", {}, bar, html("i", { class: "zero", style: "left: 50%" }))),
      html("td", {}, delta === undefined ? "–" : `${delta >= 5e-4 ? "+" : ""}${fixed(delta, 3)}`),
      html("td", {}, signFraction === null ? "–" : fixed(signFraction)),
    );
  });
}

function drawAnswers(seed, ranked, doc, edit) {
  const rules = Object.entries(language.rules(doc));
  const backers = (word) => rules.filter(([, cities]) => cities.includes(word)).map(([rule]) => rule);
  // The queried person's cities are always listed, however unlikely they are.
  const isListed = ({ word }, rank) => rank < 3 || language.history(doc).includes(word);
  const rows = ranked.filter(isListed).map(({ word, share }) => ({
    label: html("span", {}, html("b", {}, word), " ", html("small", {}, backers(word).join(", "))),
    value: share,
    text: percent(share, 1),
    colour: cityColour(word, edit),
  }));
  answers.replaceChildren(bars(`Seed ${seed}'s top answers, marked by rule`, rows));
}

/** A bar for each token of the document, under which the queried person's cities are marked. */
function attentionStrip(name, pattern, doc, edit) {
  const words = language.words(doc);
  const isOwnCity = (i) => i % 2 && words[i - 1] === doc.query;
  const top = pattern.indexOf(Math.max(...pattern));
  const statement = Math.floor(top / 2);
  const place = statement < doc.statements.length ? `statement ${statement + 1}` : "the query";
  const marks = words.flatMap((word, i) => {
    const style = inColour(isOwnCity(i) ? (cityColour(word, edit) ?? "ink") : "grey");
    const rect = (y, height) => svg("rect", { x: 10 * i + 1, width: 8, y, height, style });
    return [rect(100 - 100 * pattern[i], 100 * pattern[i]), ...(isOwnCity(i) ? [rect(108, 12)] : [])];
  });
  const size = { viewBox: `0 0 ${10 * words.length} 120`, preserveAspectRatio: "none", "aria-hidden": true };
  return html(
    "div",
    {},
    html("span", {}, html("b", {}, `${name}: `), `${percent(pattern[top])} on “${words[top]}” in ${place}`),
    svg("svg", size, svg("rect", { class: "ground", width: 10 * words.length, height: 100 }), ...marks),
  );
}

function drawAttention(seed, layers, doc, edit) {
  const strips = layers.flatMap((heads, layer) =>
    heads.map((pattern, head) => {
      const name = `Layer ${layer}${heads.length > 1 ? `, head ${head}` : ""}`;
      return attentionStrip(name, pattern, doc, edit);
    }),
  );
  const key = `A bar for each token, in order. The marks below are ${doc.query}'s cities.`;
  const title = html("h2", {}, `Seed ${seed}'s attention from the query`);
  attention.replaceChildren(title, ...strips, html("small", {}, key));
}

function describe(measured, seed, doc, edit) {
  const said = new Set(measured.map(({ ranked }) => ranked[0].word));
  const who = measured.length > 1 ? "Every seed" : "The model";
  const answer = said.size > 1 ? "The seeds give different answers." : `${who} answers “${[...said][0]}”.`;
  const { recency, rarity } = language.rules(doc);
  const byRarity = rarity.length ? `says “${rarity}”` : "has a tie";
  const rules = `Recency says “${recency}”, and rarity ${byRarity}.`;
  if (edit.why) return `${answer} ${rules} This document has no Δ.`;
  const moves = [
    [`towards “${edit.oldCity}”`, (delta) => delta > TIE],
    [`away from “${edit.oldCity}”`, (delta) => delta < -TIE],
    ["too little to tell", (delta) => Math.abs(delta) <= TIE],
  ].flatMap(([way, test]) => {
    const seeds = measured.filter(({ delta }) => test(delta)).length;
    return seeds ? [`${count(seeds, "seed")} ${way}`] : [];
  });
  const { before, after } = measured[seed];
  return (
    `${answer} ${rules} The inverting edit ${edit.isInverted ? "has moved" : "would move"} ` +
    `${moves.join(", and ")}. It takes seed ${DATA.seeds[seed]}'s log-odds of “${edit.oldCity}” against ` +
    `“${edit.newCity}” from ${fixed(before, 3)} to ${fixed(after, 3)}, and that change is Δ.`
  );
}

function draw() {
  const { doc, problem } = editor.draw();
  // Hiding the results would make the page jump at every letter of a half-typed word.
  results.inert = attention.inert = summary.inert = Boolean(problem);
  if (problem) return;
  const [models, edit, seed] = [DATA.models[stepSlider.value], language.edit(doc), seedChoice.value];
  const measured = models.map((model) => measure(model, doc, edit));
  drawSeeds(models, measured, edit);
  drawAnswers(DATA.seeds[seed], measured[seed].ranked, doc, edit);
  drawAttention(DATA.seeds[seed], measured[seed].attention, doc, edit);
  summary.textContent = describe(measured, seed, doc, edit);
  const novelty = language.novelty(doc);
  const remarks = [
    edit.why && `Δ is undefined. ${edit.why}`,
    novelty && `No training document is like this. In training, ${novelty}.`,
  ];
  notes.replaceChildren(...remarks.filter(Boolean).map((remark) => html("p", {}, remark)));
}

const key =
  `The shortcut copies one of the last ${DATA.language.max_distance + 1} cities. The accuracy and the sign ` +
  `fraction are measured on ${DATA.tested} test documents, and a model that has not passed the gate has no ` +
  `sign fraction. The gate also asks it to predict a city that a document repeats. ${DATA.leftOut}`;
const controls = [stepSlider.element, editor.element];
explore([columns(controls, [results]), attention, summary, html("small", {}, key)], draw);
