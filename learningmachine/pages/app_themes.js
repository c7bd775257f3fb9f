// For a table with no labels: its themes, and the form that opens it for labelling.
const COMPARE_BY = [["", "Meaning (needs one download)"], ["spelling", "Spelling (quick, and offline)"]];
const compareBy = () => select(COMPARE_BY, chosen.compareBy ?? "", (value) => choose({compareBy: value}));

function themesView(view) {
  put(view, heading("What are the texts about?", "Texts that are alike are put together under a name. Make those names your own, and they become your labels."), tablePicker("table", drawThemesOf));
}

function drawThemesOf(table, preview) {
  const found = make("div"), open = (name) => { choose({table: name}); showView(); };
  if (["theme", "typicality"].every((name) => preview.header.includes(name))) {
    setTimeout(() => work(found, "Reading the themes", start("read_themes", {table, column: preview.header.includes(chosen.column) ? chosen.column : preview.text === "theme" ? null : preview.text}), (themes) => themesEditor(table, themes)));
    return found;
  }
  const column = select(preview.header, preview.text), number = make("input", "", {type: "number", min: 2, max: 1000, placeholder: "as many as suit"});
  const llm = folder.llm && tick(`Let the LLM at ${folder.llm} name them. It gets a few texts of each.`);
  const watch = (started) => work(found, "Finding the themes", started, open, {canStop: true});
  const form = make("form", [make("div", [field("The texts", column), field("How many themes", number), field("Compare texts by", compareBy())], "row"), llm, make("button", "Find the themes", "primary")]);
  form.onsubmit = (event) => {
    event.preventDefault();
    choose({column: column.value});
    watch(start("find_themes", {table, reading: readingOf(table), column: column.value, count: Number(number.value) || null, by_spelling: !!chosen.compareBy, asks_llm: !!llm && llm.firstChild.checked}));
  };
  const underWay = folder.jobs.find((job) => job.task === "find_themes" && job.table === table);
  if (underWay) setTimeout(watch, 0, underWay);
  return [rowsTable(preview), form, found];
}

function themesEditor(table, {column, themes}) {
  const [summary, outcome] = [make("p", "", {role: "status"}), make("div")], most = themes[0]?.rows;
  const edits = chosen.themeEdits?.table === table ? chosen.themeEdits.edits : [];
  const items = themes.map((theme, place) => {
    const name = make("input", "", {value: edits[place]?.name ?? theme.name, ariaLabel: `The name of ${theme.name}`, dir: "auto"}), keep = tick("Keep", {checked: edits[place]?.keep ?? true});
    name.setAttribute("list", "theme-names");
    const bar = make("span", "", "bar"), quote = (text) => make("p", text, {className: "quote", dir: "auto"});
    bar.style.width = `${5 * theme.rows / most}rem`;
    const element = make("section", [make("div", [name, keep, make("span", [bar, ` ${count(theme.rows, "row")}`], "note")], "row"), theme.typical.map(quote),
      theme.untypical.length > 0 && make("div", ["The least typical:", theme.untypical.map(quote)], "note")], "theme");
    return {theme, name, keep: keep.firstChild, element};
  });
  const names = () => Object.fromEntries(items.filter((item) => item.keep.checked && item.name.value.trim()).map((item) => [item.theme.name, item.name.value.trim()]));
  const labels = () => [...new Set(Object.values(names()))], known = make("datalist", "", {id: "theme-names"});
  const update = () => {
    for (const {element, keep} of items) element.classList.toggle("dropped", !keep.checked);
    put(known, labels().map((value) => make("option", "", {value})));
    summary.textContent = `${count(themes.length, "theme")} make ${count(labels().length, "label")}.`;
    choose({themeEdits: {table, edits: items.map((item) => ({name: item.name.value, keep: item.keep.checked}))}});
  };
  // The names are stored in a table, so that they outlast the page.
  const save = (then) => {
    const isChanged = themes.some((theme) => names()[theme.name] !== theme.name);
    return isChanged ? work(outcome, "Saving the themes", start("rename_themes", {table, names: names()}), then) : then(table);
  };
  const onToLabel = () => save((saved) => { choose({table: saved, labelling: {table: saved, column, labels: labels()}}); location.hash = "label?new"; });
  const onToTrain = () => save((saved) => { choose({table: saved}); location.hash = `train?${new URLSearchParams({labelled: JSON.stringify({table: saved, target: "theme", problem: "classification", inputs: [column]})})}`; });
  update();
  const list = make("div", items.map((item) => item.element), {onchange: update});
  return [make("p", "Type over a name to rename a theme. Give two the same name to merge them. Untick one to drop it."), list, known, make("div", [
    summary, make("div", [button("Go on to label", onToLabel, "primary"), button("Train on the themes as they are", onToTrain)], "row"),
    make("p", "Themes are rough. A model that is trained on them copies their mistakes, and its score shows only how well. Labelling gives a better model, and a true score.", "note"), outcome,
  ], "card")];
}

function labelView(view, query) {
  if (folder.labelling && !query.has("new")) return location.replace("/label");
  const open = folder.labelling && make("p", [`You are labelling ${folder.labelling.target}. `, link("Go back to it", "/label"), ". Opening another table writes its labelled rows first."], "good");
  put(view, heading("Label some texts", "You answer, and a model learns along and asks about the texts that teach it most. A few hundred answers often do."), open, tablePicker("table", drawLabelForm));
}

function drawLabelForm(table, preview) {
  const from = chosen.labelling?.table === table ? chosen.labelling : {}, outcome = make("div");
  const column = select(preview.header, from.column ?? preview.text), target = make("input", "", {value: from.target ?? (from.labels ? "label" : chosen.targets[table] || "label"), required: true});
  const kind = select([["classification", "One label"], ["labels", "Any number of labels"], ["spans", "Marked spans, such as names"]], from.kind);
  const labels = make("textarea", from.labels?.join("\n"), {rows: 5, dir: "auto"});
  const form = make("form", [
    make("div", [field("The texts", column), field("The column for your labels", target), field("Each text gets", kind), field("Suggest labels by", compareBy())], "row"),
    field("The labels to start with, one on each line. You can add more as you go.", labels), make("button", "Start labelling", "primary"),
    make("p", "Each answer is saved at once. With the same table and column, you go on where you left off.", "note"),
  ]);
  form.onsubmit = (event) => {
    event.preventDefault();
    const keys = {table, column: column.value, target: target.value, kind: kind.value};
    choose({labelling: keys});  // labels that were renamed since must not come back
    openForLabelling(outcome, {...keys, labels: labels.value.split("\n").filter((name) => name.trim()), reading: readingOf(table)});
  };
  return [rowsTable(preview), form, outcome];
}

const openForLabelling = (box, keys) => work(box, "Opening the table", call("/api/label", {...keys, by_spelling: !!chosen.compareBy}).then(() => ({is_done: true})), () => location.assign("/label"));
