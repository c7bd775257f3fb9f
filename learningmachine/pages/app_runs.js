// The runs in the folder: their states, their reports, a comparison, and the suspect labels.
const STATES = {
  running: "It is training now.", failed: "It ended with this error:", unreadable: "Its files cannot be read:",
  interrupted: "It was cut off before its end: by a Stop, by closing the app, or by a crash.",
};

// A report is a page of its own, and runs no script here.
function framed(page) {
  const frame = make("iframe", "", {title: "The report", sandbox: "allow-same-origin", srcdoc: page});
  frame.onload = () => {
    const {documentElement} = frame.contentDocument;
    new ResizeObserver(() => { frame.style.height = `${documentElement.offsetHeight + 2}px`; }).observe(documentElement);
  };
  return frame;
}

async function runsView(view, query) {
  const runs = await call("/api/runs"), asked = query.getAll("run");
  if (asked.length > 1) return drawComparison(view, asked);
  const run = runs.find((own) => own.name === asked[0]);
  if (run) return drawRun(view, run);
  if (!runs.length) return put(view, heading("Runs", "Each training leaves a run: a model, its scores and its report."), make("div", [make("p", "There is none yet."), link("Train a model", "#train", "button primary")], "card"));
  const rows = make("tbody"), ticked = () => [...rows.querySelectorAll(":checked")].map((box) => box.value);
  const compare = Object.assign(button("Compare the two that are ticked", () => { location.hash = `runs?${new URLSearchParams(ticked().reverse().map((name) => ["run", name]))}`; }), {disabled: true});
  rows.onchange = () => { compare.disabled = ticked().length !== 2; };
  const drawRows = (all, kept = ticked()) => put(rows, all.map((own) => make("tr", [
    own.state === "finished" && make("input", "", {type: "checkbox", value: own.name, checked: kept.includes(own.name), ariaLabel: `Compare ${own.name}`}),
    link(own.name.replace(/^runs\//, ""), runLink(own.name), "name"), make("span", own.state, `state ${own.state}`),
    own.score != null && [make("b", scoreText(own.metric, own.score)), make("span", ` ${own.metric}, on ${own.rows} rows`, "note")],
    own.time && make("span", new Date(1000 * own.time).toLocaleString([], {dateStyle: "medium", timeStyle: "short"}), "note"),
  ].map((cell) => make("td", cell)))));
  drawRows(runs);
  put(view, heading("Runs", "Each training leaves a run: a model, its scores and its report. Those of the commands show here too."),
    make("div", make("table", [make("thead", make("tr", ["", "Run", "State", "Score", "Changed"].map((text) => make("th", text)))), rows], {id: "runs"}), "wide"), runs.length > 1 && make("div", compare, "row"));
  whileRunning(view, runs, drawRows);
}

// Calls `draw` whenever a state has changed, until no run is training.
async function whileRunning(view, runs, draw) {
  const states = (all) => all.map((own) => `${own.name} ${own.state}`).join();
  while (view.isConnected && runs.some((own) => own.state === "running")) {
    await new Promise((resolve) => setTimeout(resolve, 1500));
    const now = await call("/api/runs").catch((error) => { view.append(fault(error.message)); });
    if (!now) return;
    if (view.isConnected && states(now) !== states(runs)) draw(now);
    runs = now;
  }
}

function drawRun(view, run) {
  const [suspects, report] = [make("div", "", {id: "suspects"}), make("div")], isOurs = folder.jobs.some((job) => job.run === run.name);
  const audit = (started) => work(suspects, "Training on parts of the rows, to judge the others", started, drawSuspects, {canStop: true});
  const resume = () => start("train", {name: run.config, resume: true}).then((job) => job.error ? put(suspects, fault(prose(job.error))) : location.assign("#train"), (error) => put(suspects, fault(error.message)));
  put(view, make("p", link("← All runs", "#runs")), run.state !== "finished" && make("div", [
    make("h2", [`${run.name} `, make("span", run.state, `state ${run.state}`)]), make("p", STATES[run.state]), run.why && fault(prose(run.why)),
    run.has_model && make("p", "Its best model so far is kept, and can be used."),
  ], "card"), make("div", [
    isOurs && link("Watch it", "#train", "button primary"), run.can_resume && button("Go on training", resume, "primary"),
    run.has_model && Object.assign(link("Use this model", "#use", `button ${run.state === "finished" ? "primary" : ""}`), {onclick: () => choose({run: run.name})}),
    run.config && run.state === "finished" && button("Find suspect labels", () => audit(start("audit", {run: run.name, config: run.config}))),
    run.config && link("Open its config", `#train?${new URLSearchParams({config: run.config})}`, "button"),
  ], "row"), suspects, report, run.log && make("details", [make("summary", "The end of its log"), make("pre", run.log, {className: "log", tabIndex: 0})], {open: run.state !== "finished"}));
  const underWay = folder.jobs.find((job) => job.task === "audit" && job.audits === run.name);
  if (underWay) audit(underWay);
  if (run.state === "finished") work(report, "Drawing the report", start("report", {runs: [run.name]}), framed);
  if (run.state === "running") whileRunning(view, [run], (all) => all.find((own) => own.name === run.name)?.state !== "running" && showView());
}

function drawSuspects({summary, table, header, rows, review}) {
  const opening = make("div");
  return make("div", [
    make("h2", "Suspect labels"), make("p", "For these rows, a model that has not seen them gives another answer than the label. Near the top, the label is often at fault. Further down, the model usually is."),
    summary.map((line) => make("p", prose(line), "note")), rows.length > 0 && rowsTable({header, rows}, "suggested"),
    make("div", [review && button("Review them", () => openForLabelling(opening, review), "primary"), button("Download all", () => download(table))], "row"),
    review && make("p", "Your corrections go into a copy of the table, which you can then train on.", "note"), opening,
  ], "card");
}

function drawComparison(view, runs) {
  const [sides, paired] = [make("div"), make("div")];
  const test = (table) => table ? work(paired, "Both models are answering", start("compare", {runs, table, reading: readingOf(table)}), framed, {canStop: true}) : paired.replaceChildren();
  put(view, make("p", link("← All runs", "#runs")), sides, make("h2", "Is the difference more than chance?"),
    make("p", "Have both answer the same labelled rows. Any row that one of them has learnt from is left out."), field("Labelled table", select([["", "Choose one…"], ...folder.tables], "", test)), paired);
  work(sides, "Drawing the comparison", start("report", {runs}), framed);
}
