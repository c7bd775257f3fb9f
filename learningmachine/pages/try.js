// The box in which to try a model on a text. The server's page and the app both have it.
const percent = (share) => `${(100 * (share < 1 ? Math.min(share, 0.999) : 1)).toFixed(1)}%`;
const OPTIONS = {explain: "Show the words that drove it", probabilities: "Show every label's probability"};
const CANDIDATES_SHOWN = 5;

// Takes the spans that lie within this stretch off the list. Any that crosses its end is put aside.
function marked(characters, start, end, spans, crossing) {
  const parts = [];
  while (spans[0]?.start < end) {
    const span = spans.shift();
    if (span.end > end) {
      crossing.push(span);
      continue;
    }
    const mark = make("mark", "", {title: `confidence ${span.confidence}`});
    mark.append(...marked(characters, span.start, span.end, spans, crossing), make("small", span.label ?? span.type));
    parts.push(characters.slice(start, span.start).join(""), mark);
    start = span.end;
  }
  return [...parts, characters.slice(start, end).join("")];
}

function inText(found, row) {
  // Offsets count code points, which a string's own indices do not.
  const texts = Object.values(row).map((text) => [...text]);
  const text = texts.find((own) => found.every((span) => own.slice(span.start, span.end).join("") === span.text));
  if (!text || !found.length) return [make("p", found.map((span) => `${span.text}: ${span.label ?? span.type}`).join("\n") || "It finds nothing here.")];
  const lines = [];
  for (let spans = found.toSorted((a, b) => a.start - b.start || b.end - a.end); spans.length;) {
    const crossing = [];
    lines.push(make("p"));
    lines.at(-1).append(...marked(text, 0, text.length, spans, crossing));
    spans = crossing;
  }
  return lines;
}

function bars(items) {
  const list = make("ol");
  for (const [text, share, note] of items.sort((a, b) => b[1] - a[1])) {
    const bar = make("div", "", "bar");
    bar.style.width = `${100 * share}%`;
    list.appendChild(make("li")).append(make("span", text), make("span", percent(share)), bar, make("span", note, "note"));
  }
  return list;
}

const startingWith = (cells, prefix) => Object.entries(cells).filter(([key]) => key.startsWith(prefix)).map(([key, value]) => [key.slice(prefix.length), value]);

function candidates(cells) {
  const ends = ["", ...Array.from({length: CANDIDATES_SHOWN - 1}, (_, n) => `_${n + 2}`)].filter((end) => cells[`prediction${end}`]);
  if (!ends.length) return make("p", "Nothing matches.", "warning");
  const others = (end) => startingWith(cells, `prediction${end}.`).filter(([, cell]) => cell).map((pair) => pair.join(": ")).join(" · ");
  return bars(ends.map((end) => [cells[`prediction${end}`], cells[`confidence${end}`], others(end)]));
}

function* shown(cells, problem, row) {
  const {prediction, confidence, accepted, explanation} = cells;
  if (accepted !== undefined) yield accepted ? make("p", "Accepted.", "good") : make("p", cells.accepted_label ? `Accepted only as far as ${cells.accepted_label}.` : "Not accepted: a person should look at this one.", "warning");
  if (problem === "retrieval") return yield candidates(cells);
  if (cells.entities || Array.isArray(prediction)) yield* inText(cells.entities ?? prediction, row);
  else if (cells.tagged_tokens) {
    const tags = prediction.split(" "), line = make("p");
    for (const [place, token] of cells.tagged_tokens.split(" ").entries()) {
      line.appendChild(make("mark", token)).append(make("small", tags[place]));
      line.append(" ");
    }
    yield line;
  } else yield make("p", typeof prediction === "number" ? prediction.toLocaleString("en", {maximumSignificantDigits: 7}) : prediction || "(nothing)", "main");
  if (confidence != null) yield make("p", `Confidence ${percent(confidence)}`, "note");
  if (explanation) {
    yield make("h3", "The words that drove it. A minus spoke against it.", "note");
    yield make("p", explanation.map(({text, effect}) => `${text}: ${effect > 0 ? "+" : ""}${effect}`).join("\n"));
  }
  yield bars(startingWith(cells, "confidence@"));
}

function optionsFor(model) {
  const chosen = {}, targets = Object.values(model.targets), taggers = targets.filter((target) => target.problem === "tagging");
  if (model.options.includes("tokenize")) chosen.tokenize = true;  // nobody types spaces around commas
  if (taggers.length && taggers.every(({labels}) => labels.some((tag) => tag.startsWith("B-")))) chosen.entities = true;
  if (targets[0].problem === "retrieval") chosen.top_k = CANDIDATES_SHOWN;
  if (model.options.includes("novelty")) chosen.novelty = true;
  return chosen;
}

function answerFor(model, cells, row) {
  const targets = Object.entries(model.targets);
  const novel = cells.novelty >= model.novel_from ? [make("p", "This text is unlike those that the model learnt from.", "warning")] : [];
  return [...novel, ...targets.flatMap(([name, {problem}]) => {
    const ofTarget = targets.length > 1 ? Object.fromEntries(startingWith(cells, `${name}.`)) : cells;
    return [make("h2", name), ...shown(ofTarget, problem, row)];
  })];
}

// `predict` takes a request's body and returns its response, or throws an error to show.
function tryBox(model, predict) {
  const hasClasses = Object.values(model.targets).some((target) => target.problem === "classification");
  const inputs = Object.entries(model.inputs).map(([column, type]) => [column, make("textarea", "", {rows: type === "text" ? 3 : 1, dir: "auto"})]);
  const options = model.options.filter((name) => name in OPTIONS && (hasClasses || name === "explain")).map((name) => [name, make("input", "", {type: "checkbox"})]);
  const go = make("button", "Predict", {id: "go", className: "primary"}), fault = make("p", "", {id: "fault", className: "fault", role: "alert"});
  const answer = make("div", "", {id: "answer", ariaLive: "polite"});
  const form = make("form", [inputs.map(([column, field]) => make("label", [column, field])), options.map(([name, box]) => make("label", [box, ` ${OPTIONS[name]}`])), go]);
  let edits = 0;
  // An answer must never stand under a text that it is not for.
  form.oninput = () => { edits += 1; answer.replaceChildren(); };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const row = Object.fromEntries(inputs.map(([column, field]) => [column, field.value])), asked = edits;
    const texts = Object.keys(row).filter((column) => model.inputs[column] === "text");
    answer.replaceChildren();
    fault.textContent = texts.length && texts.every((column) => !row[column].trim()) ? "Type a text first." : "";
    if (fault.textContent) return;
    Object.assign(go, {disabled: true, textContent: "Working…"});
    try {
      const {rows} = await predict({rows: [row], ...Object.fromEntries(options.map(([name, box]) => [name, box.checked])), ...optionsFor(model)});
      if (asked === edits) answer.append(...answerFor(model, rows[0], row));
    } catch (error) {
      fault.textContent = error.message.replace(/^rows\[0\]: (.)/, (_, first) => first.toUpperCase());
    }
    Object.assign(go, {disabled: false, textContent: "Predict"});
  };
  return make("div", [form, fault, answer]);
}
