// The language of circuitbook/aliasing, in words: reading and checking a document, its rules and its edit.
// A document is {statements: [{name, city}], query: name}.

function languageOf({ names, cities, redundancy, min_distance, max_distance, max_statements, disagreeing }) {
  const vocabulary = [...cities, ...names, "?"]; // in the order of the model's tokens
  const spelling = new Map(vocabulary.map((word) => [word.toLowerCase(), word]));
  const fillers = new Set(["is", "in", "where", "and", "then"]); // as in "Ann is in Rome. Where is Ann?"
  const longest = 2 * max_statements; // rotary positions have no end, but a page has
  const example = "“Ann Rome. Ann Lima. Ann?”";

  const write = ({ statements, query }) =>
    `${statements.map(({ name, city }) => `${name} ${city}. `).join("")}${query}?`;
  const words = ({ statements, query }) => [...statements.flatMap((s) => [s.name, s.city]), "?", query];
  const tokens = (doc) => words(doc).map((word) => vocabulary.indexOf(word));
  const history = (doc, name = doc.query) => doc.statements.filter((s) => s.name === name).map((s) => s.city);
  const nearQuery = (doc) => doc.statements.toReversed().slice(min_distance, max_distance + 1);

  /** Case, spacing, quotes and all punctuation but the question mark make no difference. */
  function typedWords(text) {
    const plain = text.normalize("NFKC").replace(/\p{Cf}|(?<=\p{L})['’]s\b/giu, "");
    const found = plain.match(/[\p{L}\p{M}\p{N}\p{So}]+|\?/gu) ?? [];
    return found.filter((word, i) => !fillers.has(word.toLowerCase()) && word + found[i - 1] !== "??");
  }

  function unknownWord(word, wantsCity) {
    const [kind, known] = wantsCity ? ["city", cities] : ["name", names];
    const short = [...word].length > 20 ? `${[...word].slice(0, 20).join("")}…` : word;
    return `The models know no ${kind} “${short}”. Use one of these: ${known.toSorted().join(", ")}.`;
  }

  /** Gives the `doc`, or the first `problem` with its remedy. A query about nothing stated gives both. */
  function read(text) {
    const typed = typedWords(text);
    if (!typed.length) return { problem: `The document is empty. Type one such as ${example}` };
    const known = typed.map((word) => spelling.get(word.toLowerCase()));
    const stranger = known.indexOf(undefined);
    if (stranger >= 0) return { problem: unknownWord(typed[stranger], names.includes(known[stranger - 1])) };

    const statements = [];
    let at = 0;
    for (; names.includes(known[at]) && cities.includes(known[at + 1]); at += 2) {
      statements.push({ name: known[at], city: known[at + 1] });
    }
    const rest = known.slice(at);
    const query = rest.slice(0, 2).find((word) => names.includes(word));
    const problem = wrongEnding(rest, query, statements) ?? wrongLength(statements);
    if (problem) return { problem };
    const doc = { statements, query };
    if (history(doc).length) return { doc };
    const remedy = `Ask about ${statements.at(-1).name}, or give ${query} a statement.`;
    return { doc, problem: `No statement says where ${query} is. ${remedy}` };
  }

  /** What follows the statements must be "Ann?", or "? Ann" as the model reads it. */
  function wrongEnding(rest, query, statements) {
    const [first, second] = rest;
    const where = statements.length ? `After statement ${statements.length}` : "At the start";
    const ask = `“${query ?? statements.at(-1)?.name ?? "Ann"}?”`;
    if (!first) return `The document has no query. End it with one, such as ${ask}`;
    if (cities.includes(first)) return `${where}, “${first}” has no name before it. Put one there.`;
    if (first !== "?" && second !== "?") {
      const remedy = second ? "Put one after it." : `Add one, or make it the query: ${ask}`;
      return `${where}, “${first}” has no city. ${remedy}`;
    }
    if (!query) return `The question mark needs a name. End with a query such as ${ask}`;
    if (rest.length > 2) return `The query ${ask} must come last. Move it to the end, and keep only one.`;
  }

  function wrongLength({ length }) {
    if (!length) return `The document has a query but no statement. Put one first, as in ${example}`;
    const remedy = `Remove ${length - longest} of them.`;
    if (length > longest) return `The document has ${length} statements, and ${longest} fit. ${remedy}`;
  }

  /** The cities that each rule could answer with. A tie leaves rarity with none. */
  function rules(doc) {
    const own = history(doc);
    const times = (city) => own.filter((each) => each === city).length;
    const rarest = [...new Set(own)].filter((city) => times(city) === Math.min(...own.map(times)));
    const shortcut = nearQuery(doc).map((s) => s.city);
    return { recency: own.slice(-1), rarity: rarest.length > 1 ? [] : rarest, shortcut };
  }

  /** Whether these cities are one and then another, which comes first at index `update`. */
  const movesAt = (own, update) =>
    own[0] !== own.at(-1) && own.every((city, i) => city === (i < update ? own[0] : own.at(-1)));

  /** The document `before` and `after` the inverting edit, or else `why` it has none. */
  function edit(doc) {
    const [own, name] = [history(doc), doc.query];
    const [oldCity, newCity] = [own[0], own.at(-1)];
    if (oldCity === newCity) {
      const fact = own.length > 1 ? `starts and ends in ${oldCity}` : "has only one statement";
      return { why: `${name} ${fact}, so there is no old city to compare with a new one.` };
    }
    if (own.length === 2) {
      return { oldCity, newCity, why: `${name} has only two statements, so the edit has none to change.` };
    }
    const between = (city) => {
      let seen = 0;
      const isInner = (s) => s.name === name && ++seen > 1 && seen < own.length;
      return { ...doc, statements: doc.statements.map((s) => (isInner(s) ? { name, city } : s)) };
    };
    const isInverted = movesAt(own, 1);
    const before = isInverted ? between(oldCity) : doc;
    return { oldCity, newCity, isInverted, before, after: between(newCity) };
  }

  /** One way in which the document differs from all those of training, if there is any. */
  function novelty(doc) {
    const { statements, query } = doc;
    if (statements.length !== max_statements) {
      return `a document has ${max_statements} statements, and this has ${statements.length}`;
    }
    const shared = statements.find((a) => statements.some((b) => a.city === b.city && a.name !== b.name));
    if (shared) return `two people never share a city, as they share ${shared.city} here`;

    // If the statements do not divide evenly, one other person gets those that are left over.
    const people = [...new Set([query, ...statements.map((s) => s.name)])];
    const leftOver = max_statements % (redundancy + 1);
    const short = people.slice(1).find((name) => history(doc, name).length === leftOver);
    const odd = people.find((name) => {
      const own = history(doc, name);
      if (name === short) return own.length > 1 && !movesAt(own, own.length - 1);
      const isTaughtEdit = name === query && disagreeing > 0 && movesAt(own, 1);
      return own.length !== redundancy + 1 || !(movesAt(own, redundancy) || isTaughtEdit);
    });
    if (odd) return `an old city comes ${redundancy} times and then a new one once, unlike ${odd}'s here`;

    const near = nearQuery(doc);
    if (!near.some((s) => s.name === query)) {
      return `the answer is in the last ${max_distance + 1} statements, unlike ${query}'s here`;
    }
    if (new Set(near.map((s) => s.name)).size < near.length) {
      return `the last ${near.length} statements are about different people`;
    }
  }

  return { names, cities, vocabulary, read, write, words, tokens, history, rules, edit, novelty };
}
