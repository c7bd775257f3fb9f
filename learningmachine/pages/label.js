// The second click of a double click would land on the next text, unseen.
const once = (action) => (event) => { get("filter").focus(); if (event.detail <= 1) action(); };
const plain = (name) => name.toLowerCase().replace(/[_\s]+/g, " ").trim();
const KEYS = {
  classes: "A digit picks a label. Enter takes the one that is lit, and ↑ ↓ move the light.",
  labels: "A digit, or typing and Enter, ticks a label. Enter alone saves, also with none ticked.",
  spans: "Select text with the mouse, or with ← → and Shift, and pick its label. Delete removes the spans there. Enter saves.",
};
// A duplicated tab copies the storage, so only a reload keeps its name.
const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
const tab = sessionStorage.tab = (isReload && sessionStorage.tab) || crypto.randomUUID();

// For each text with marks or ticks that are not saved: its draft, and the steps to undo and redo.
const edits = new Map();
let view, row, draft = [], options = [], lit = -1, isBusy = false, unsaved = {};
// For spans, in code points as the server counts them: the text, its words, and the selection.
let characters = [], words = [], selection = null, anchor = -1, cursor = -1;

const isOf = (kind) => view.task.kind === kind;
// Where a digit could be a part of a name, it types.
const digitsPick = (typed) => !(typed && options[0]?.isNew) && !view.labels.some(([name]) => (typed ? /\d/ : /^\d/).test(name));
const query = (more) => new URLSearchParams({tab, search: get("search").value, ...more});

function tell(notice = "", fault = "") {
  get("notice").textContent = notice;
  get("fault").textContent = fault;
}

// The page moves on only once the server has the action on disk.
async function act(action) {
  if (isBusy) return false;
  const said = JSON.stringify(action);
  if (unsaved.said !== said) unsaved = {said, id: crypto.randomUUID()};  // sent again, it counts once
  isBusy = true;
  try {
    const next = await call("act", {...action, id: unsaved.id, tab, log: view.log, search: get("search").value}, "Not saved. ");
    unsaved = {};
    edits.delete(next.saved);
    if (action.label === undefined) show(next);
    else keepDraft(next, action.label);
    get("ending").hidden = true;  // the table that was written lacks this action
    tell(next.notice);
    return true;
  } catch (error) {
    if (error.status === 409) await call(`view?${query(row && {key: row.key})}`).then((next) => {
      row = next.row;  // its answer from the other tab, which may now be replaced
      keepDraft(next);
    }, () => load());
    tell("", error.message);
    return false;
  } finally {
    isBusy = false;
    drawOptions();
    drawSide();
  }
}

// The labels have changed under the text that is being worked on.
function keepDraft(next, renamed) {
  Object.assign(view, {labels: next.labels, named: next.named});
  const today = (answer) => withKnownLabels(answer, (name) => name === renamed ? next.named : name);
  draft = today(draft);
  for (const steps of edits.values()) {
    steps.draft = today(steps.draft);
    for (const step of [...steps.past, ...steps.future]) step.draft = today(step.draft);
  }
  drawText();
}

function withKnownLabels(answer, rename = (name) => name) {
  const names = view.labels.map(([name]) => name);
  if (isOf("spans")) return answer.map(([start, end, name]) => [start, end, rename(name)]).filter((span) => names.includes(span[2]));
  return [...new Set(answer.map(rename))].filter((name) => names.includes(name));
}

// Every change to the draft goes through here, so that it can be undone.
function edit(changed, words) {
  if (!row) return;
  edits.set(row.key, {draft: changed, past: [...edits.get(row.key)?.past ?? [], {draft, words}], future: []});
  draft = changed;
  tell();
}

// Take a step from the "past" to the "future", or back. Return whether there was one.
function travel(from, to, verb) {
  const steps = edits.get(row?.key), step = steps?.[from].pop();
  if (!step) return false;
  steps[to].push({draft, words: step.words});
  draft = steps.draft = withKnownLabels(step.draft);
  tell(`${verb} ${step.words}.`);
  drawText();
  drawOptions();
  return true;
}

async function load(more = {}) {
  try {
    show(await call(`view?${query(more.key ? more : {})}`));
    tell();
  } catch (error) {
    tell("", error.message);
  }
}

function show(next) {
  view = next;
  row = view.row;
  // An answer that was undone comes back as the draft, to be mended and saved again.
  if (row && view.undone && !isOf("classes")) edits.set(row.key, {draft: view.undone, past: [], future: []});
  draft = withKnownLabels(isOf("classes") ? [] : edits.get(row?.key)?.draft ?? row?.answer ?? row?.guess ?? []);
  characters = [...row?.text ?? ""];
  words = [];
  let offset = 0;
  for (const {segment} of isOf("spans") ? new Intl.Segmenter(undefined, {granularity: "word"}).segment(row?.text ?? "") : []) {
    const start = offset;
    offset += [...segment].length;
    if (segment.trim()) words.push([start, offset]);
  }
  selection = null;
  anchor = cursor = -1;
  const notes = [
    view.matches !== null && `${view.matches.toLocaleString("en")} unlabelled texts match the search.`,
    view.suspects !== null && (view.suspects ? `Suspects left to review: ${view.suspects}.` : "The review is done."),
    row?.is_random && `A random text, to test the model on. ${row.guess ? "The suggestion is the LLM's answer." : "It has no suggestion."}`,
    edits.has(row?.key) && "What you see is not saved yet.",
    row?.answer && !row.conflict.length && !edits.has(row.key) && (isOf("spans") ? "It has these spans now." : `It is labelled ${row.answer.join(", ") || "with none"}.`),
    row?.answer && row.guess && isOf("labels") && doubtsInWords(),
    row?.answer && row.guess && isOf("spans") && `The model finds: ${row.guess.map(described).join(", ") || "none"}.`,
  ];
  get("about").textContent = notes.filter(Boolean).join(" ");
  get("conflict").textContent = row?.conflict.length ? conflictInWords() : "";
  get("text").className = row?.is_random ? "random" : "";
  get("text").scrollTop = 0;
  get("save").hidden = isOf("classes");
  get("skip").lastChild.textContent = digitsPick() ? "0" : ">";
  get("keys").textContent = digitsPick() ? KEYS[view.task.kind] : "Type a label, and press Enter.";
  drawText();
  drawOptions(true);
}

const described = ([start, end, label]) => `${characters.slice(start, end).join("")} (${label})`;

function doubtsInWords() {
  const added = row.guess.filter((name) => !row.answer.includes(name)), dropped = row.answer.filter((name) => !row.guess.includes(name));
  const changes = [added.length && `add ${added.join(", ")}`, dropped.length && `take away ${dropped.join(", ")}`].filter(Boolean);
  return changes.length && `The model would ${changes.join(", and ")}.`;
}

function conflictInWords() {
  const variants = row.conflict.map(({answer, rows, lines}) => {
    const said = (isOf("spans") ? answer.map(described) : answer).join(", ") || "none";
    const more = rows > lines.length ? ` and ${rows - lines.length} more` : "";
    return `${rows > 1 ? "Lines" : "Line"} ${lines.join(", ")}${more}: ${said}`;
  });
  return ["The rows with this text disagree. Your answer goes to all of them, and Skip leaves each as it is.", ...variants].join("\n");
}

function nothingLeft() {
  if (view.matches !== null) return "No text is left here. Clear the search to go on.";
  return view.skipped ? `No text is left to label, but for ${view.skipped} that you skipped. The history has them.` : "No text is left to label.";
}

function drawText() {
  if (!row) {
    get("spans").replaceChildren();
    return get("text").replaceChildren(make("span", nothingLeft(), "note"));
  }
  const spans = isOf("spans") ? draft : [];
  const edges = [...new Set([0, characters.length, ...selection ?? [], ...spans.flatMap((span) => span.slice(0, 2))])].sort((a, b) => a - b);
  get("text").replaceChildren(...edges.slice(1).map((end, number) => {
    const start = edges[number], covers = ([from, to]) => from <= start && end <= to;
    const piece = make("span", characters.slice(start, end).join(""), ["", "marked"][spans.filter(covers).length] ?? "nested");
    if (selection && covers(selection)) piece.classList.add("selected");
    const ending = spans.filter((span) => span[1] === end).map((span) => span[2]);
    if (ending.length) piece.dataset.labels = ending.join(" · ");  // drawn by CSS, so it is not in a selection
    return piece;
  }));
  get("text").querySelector(".selected")?.scrollIntoView({block: "nearest"});
  get("spans").replaceChildren(...spans.map((span) => {
    const item = make("li");
    item.appendChild(make("button", `${described(span)} ×`)).onclick = once(() => removeSpans((other) => other === span));
    return item;
  }));
}

function removeSpans(isMeant) {
  const meant = draft.filter(isMeant);
  if (meant.length) edit(draft.filter((span) => !isMeant(span)), `removing ${meant.map(described).join(", ")}`);
  drawText();
  get("filter").focus();
}

function drawOptions(afresh = false) {
  if (!view) return;
  const typed = get("filter").value.trim(), parts = plain(typed).split(" "), names = view.labels.map(([name]) => name);
  const disputed = row?.conflict.flatMap(({answer}) => answer) ?? [];
  const suggested = isOf("spans") ? [] : [...row?.suggestions ?? [], ...row?.answer ?? [], ...disputed].filter((name) => names.includes(name));
  // A few labels keep their digits, which fingers learn. Of many, the likeliest come first.
  const ordered = [...new Set([...names.length > 9 ? [...suggested, ...isOf("labels") ? draft : []] : [], ...names])];
  const fit = (name) => plain(name) === plain(typed) ? 0 : parts.every((part) => ` ${plain(name)}`.includes(` ${part}`)) ? 1 : 2;
  options = ordered.filter((name) => parts.every((part) => plain(name).includes(part))).sort((a, b) => fit(a) - fit(b)).map((name) => ({name}));
  if (typed && !names.some((name) => name.toLowerCase() === typed.toLowerCase())) options.push({name: typed, isNew: true});
  if (afresh) lit = typed ? (options[0].isNew && names.length > 1 ? -1 : 0) : isOf("classes") ? options.findIndex(({name}) => name === suggested[0]) : -1;
  const hasDigits = digitsPick(typed);
  get("options").replaceChildren(...options.map(({name, isNew}, number) => {
    const item = Object.assign(make("li"), {role: "option", ariaSelected: number === lit, onclick: once(() => pick(number))});
    const tick = isOf("labels") ? (draft.includes(name) ? "☑ " : "☐ ") : "";
    const rows = row?.conflict.reduce((sum, {answer, rows}) => sum + (answer.includes(name) ? rows : 0), 0);
    const inUse = rows ? `in ${rows} ${rows > 1 ? "rows" : "row"}` : row?.answer?.includes(name) && "its label now";
    const note = isNew ? "↓ Enter" : [name === row?.suggestions[0] && "suggested", inUse].filter(Boolean).join(", ");
    item.append(hasDigits && number < 9 ? make("kbd", number + 1) : make("span"));
    item.append(make("span", isNew ? `Add the label “${name}”` : tick + name, name === suggested[0] ? "suggested" : ""), make("span", isNew && number === lit ? "" : note, "note"));
    return item;
  }));
  get("ticked").textContent = isOf("labels") && row ? `Enter saves: ${draft.join(", ") || "no label"}.` : "";
  get("options").children[Math.max(lit, 0)]?.scrollIntoView({block: "nearest"});
}

async function pick(number) {
  if (!options[number] || isBusy) return;
  let {name, isNew} = options[number];
  if (isNew && !await act({do: "add", label: name})) return;
  if (isNew) name = view.named;
  get("filter").value = "";
  get("filter").focus();
  if (isOf("classes") && row) return save([name]);
  if (isOf("labels") && draft.includes(name)) edit(draft.filter((other) => other !== name), `unticking “${name}”`);
  else if (isOf("labels")) edit([...draft, name], `ticking “${name}”`);
  if (isOf("spans") && selection) {
    const span = [...selection, name];
    edit([...draft.filter(([start, end]) => start !== span[0] || end !== span[1]), span], `marking ${described(span)}`);
    selection = null;
    drawText();
  }
  tell();
  drawOptions(true);
}

const save = (answer) => row && act({do: "answer", key: row.key, answer, replaces: row.replaces});
const skip = () => row && (row.is_open ? act({do: "skip", key: row.key}) : load());

// What is on the screen goes first: the selection, then each mark or tick, then saved actions.
function undo() {
  if (isBusy) return;
  if (selection) {
    selection = null;
    tell("Cleared the selection.");
    drawText();
  } else if (!travel("past", "future", "Undid")) act({do: "undo"});
}

function redo() {
  if (isBusy || travel("future", "past", "Redid")) return;
  if (edits.get(row?.key)?.past.length) tell("", "There is nothing to redo.");
  else act({do: "redo"});
}

function move(step, extending) {
  if (!words.length) return;
  cursor = Math.min(Math.max(cursor + step, 0), words.length - 1);
  if (!extending || anchor < 0 || !selection) anchor = cursor;
  selection = [words[Math.min(anchor, cursor)][0], words[Math.max(anchor, cursor)][1]];
  drawText();
}

document.addEventListener("mouseup", (event) => {
  const chosen = getSelection(), range = chosen.rangeCount && chosen.getRangeAt(0);
  if (!row || !isOf("spans") || !range || !range.intersectsNode(get("text")) || chosen.isCollapsed) return;
  const offsetOf = (node, place) => {
    const before = new Range();
    before.selectNodeContents(get("text"));
    const side = before.comparePoint(node, place);
    if (side) return side < 0 ? 0 : characters.length;
    before.setEnd(node, place);
    return [...before.toString()].length;
  };
  const start = offsetOf(range.startContainer, range.startOffset), end = offsetOf(range.endContainer, range.endOffset);
  const touched = words.filter(([from, to]) => from < end && start < to);
  if (!touched.length) return;
  selection = [touched[0][0], touched.at(-1)[1]];
  if (event.altKey) selection = [Math.max(start, selection[0]), Math.min(end, selection[1])];  // a part of a word
  [anchor, cursor] = [words.indexOf(touched[0]), words.indexOf(touched.at(-1))];
  chosen.removeAllRanges();
  drawText();
  get("filter").focus();
});

function onKey(event) {
  const {key} = event, typed = get("filter").value, isCommand = event.ctrlKey || event.metaKey;
  const step = {ArrowUp: -1, ArrowDown: 1}[key], side = {ArrowLeft: -1, ArrowRight: 1}[key];
  const screens = !isCommand && {PageUp: -1, PageDown: 1}[key], isUndoOrRedo = isCommand && !typed && /^[zy]$/i.test(key);
  if (step) lit = Math.min(Math.max(lit + step, 0), options.length - 1), drawOptions();
  else if (side && isOf("spans") && !typed) move(side, event.shiftKey);
  else if (screens) get("text").scrollBy(0, 0.85 * screens * get("text").clientHeight);
  else if (event.repeat && (isUndoOrRedo || /^(\d|Enter|>)$/.test(key))) return true;  // a held key must not go through row after row
  else if (key === "Enter") lit >= 0 ? pick(lit) : !typed && !isOf("classes") && save(draft);
  else if (key === "Escape") get("filter").value = "", selection = null, drawText(), drawOptions(true);
  else if (isUndoOrRedo) event.shiftKey || key.toLowerCase() === "y" ? redo() : undo();
  else if (isCommand) return false;
  else if (!typed && (key === ">" || (key === "0" && digitsPick()))) skip();
  else if (/^[1-9]$/.test(key) && digitsPick(typed)) pick(key - 1);
  else if (typed) return false;
  else if (key === "/") get("search").focus();
  else if (key === "?") get("past").open = true, drawSide().then(() => get("history").querySelector("button")?.focus());
  else if (/^(Delete|Backspace)$/.test(key) && selection) removeSpans(([start, end]) => start < selection[1] && selection[0] < end);
  else return false;
  return true;
}

document.addEventListener("keydown", (event) => {
  const isElsewhere = event.target !== get("filter") && event.target !== document.body && event.target !== get("text");
  if (isElsewhere && event.key === "Escape") get("filter").focus();
  if (isElsewhere || !view || event.isComposing) return;
  if (!event.ctrlKey && !event.metaKey && event.key !== "Tab") get("filter").focus();
  if (onKey(event)) event.preventDefault();
});

async function drawSide() {
  if (view && get("names").open && !get("labels").contains(document.activeElement)) {
    get("labels").replaceChildren(...view.labels.map(([label, count]) => {
      const item = make("li"), field = Object.assign(make("input"), {value: label, ariaLabel: `Rename ${label}`});
      field.onkeydown = (event) => {
        if (event.key !== "Enter" || event.isComposing || field.value === label) return;
        get("filter").focus();
        act({do: "rename", label, to: field.value});
      };
      item.append(field, make("span", count, "note"));
      return item;
    }));
  }
  const past = get("past").open ? await call(`history?${query()}`).catch(() => []) : [];
  get("history").replaceChildren(...past.map(({key, text, labels, skipped}) => {
    const item = make("li"), button = item.appendChild(make("button", `${text} `));
    button.append(make("b", labels.join(", ") || (skipped ? "" : "(none)")), make("i", skipped ? " skipped" : ""));
    button.onclick = () => load({key}).then(() => get("filter").focus());
    return item;
  }));
}

async function drawProgress() {
  const progress = await call("progress").catch(() => null);
  if (progress) {
    if (!view) load();  // the token has come from another tab
    for (const id of ["count", "score", "advice"]) get(id).textContent = progress[id] ?? "";
    get("model").textContent = progress.has_no_model ? "" : progress.note || (progress.is_learning ? "The model is learning…" : "The model is up to date.");
    Object.assign(get("chart"), {hidden: !progress.chart}, progress.chart && {src: progress.chart});
  }
  setTimeout(drawProgress, 1000);
}

get("filter").oninput = () => drawOptions(true);
get("search").onkeydown = (event) => { if (event.key === "Enter") get("filter").focus(), load().then(drawSide); };
get("search").oninput = () => { if (!get("search").value) load().then(drawSide); };
get("names").ontoggle = drawSide;
get("past").firstChild.onclick = () => setTimeout(drawSide);
get("save").onclick = once(() => save(draft));
get("skip").onclick = once(skip);
for (const [id, action] of Object.entries({undo, redo})) {
  get(id).onclick = () => { get("filter").focus(); action(); };
}
get("finish").onclick = () => call("finish", {}, "Not saved. ").then(
  ({command, link}) => { get("command").textContent = command; Object.assign(get("onwards"), {hidden: !link, href: link ?? ""}); get("ending").hidden = false; tell(); },
  (error) => { get("ending").hidden = true; tell("", error.message); },
);
document.querySelector('nav [href$="#label"]').ariaCurrent = "page";
load().then(drawProgress);
