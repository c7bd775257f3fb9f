// The first view: a table's rows, what `init` makes of them, and what `check` finds.
const PROBLEMS = {
  classification: "sort texts into classes", regression: "predict a number", tagging: "tag each word",
  spans: "find names and other spans in a text", mrc: "find the answer to a question in a passage",
  seq2seq: "write a text for each text", retrieval: "find the best of many answers",
};

const ANOTHER = " another";  // the names of columns come without outer spaces

function dataView(view) {
  put(view, heading("Start with a table", "One column holds the texts. If another holds the right answers, a model can learn them."), tablePicker("table", drawTable));
}

function drawTable(table, preview) {
  const [rows, proposal] = [make("div"), make("div")];
  const earlier = chosen.targets[table], first = earlier === "" || preview.header.includes(earlier) ? earlier : preview.target ?? "";
  const change = (target) => {
    choose({targets: {...chosen.targets, [table]: target}});
    put(rows, rowsTable(preview, target), make("p", `The first ${count(preview.rows.length, "row")}.`, "note"));
    if (target) drawProposal(proposal, table, preview.header, {target});
    else put(proposal, make("div", [
      make("p", "A model learns from examples, so some texts need labels. If you do not know the labels yet, see first what the texts are about."),
      make("div", [link("Find the themes", "#themes", "button primary"), link("Label the texts", "#label?new", "button")], "row"),
    ], "card"));
  };
  setTimeout(change, 0, first);  // once the parts are on the page
  // A target need not be a column: it may lie inside nested JSON, or name the columns of several raters.
  const typed = make("input", "", {onchange: () => typed.value && change(typed.value)}), another = Object.assign(field("Its name", typed), {hidden: true});
  const options = [["", "None: there are no labels yet"], ...new Set([...preview.header, first].filter(Boolean)), [ANOTHER, "Another, such as a key inside a column…"]];
  const picker = select(options, first, (target) => {
    another.hidden = target !== ANOTHER;
    if (another.hidden) change(target);
    else proposal.replaceChildren();
  });
  return [rows, make("h2", "What should the model predict?"), make("div", [field("The column with the answers", picker), another], "row"), proposal];
}

function drawProposal(box, table, header, keys) {
  const [choices, outcome] = [make("div"), make("div")];
  const propose = () => {
    choose({config: null});  // if this fails, Train must not offer that of another table
    return start("propose", {table, reading: readingOf(table), ...keys});
  };
  const ask = () => work(outcome, "Looking at the rows", propose(), (proposed) => {
    const {name, text, problem, inputs, reasons} = proposed, findings = make("div", "", {id: "findings"});
    choose({config: {name, text}});
    drawChoices(problem, inputs);
    setTimeout(() => work(findings, "Looking for faults in the data", start("check", {name, text}), drawFindings));
    return [make("div", [
      make("p", `It will learn to ${PROBLEMS[problem] ?? problem}, from ${inputs.join(" and ")}.`, "verdict"),
      make("ul", reasons.map((reason) => make("li", prose(reason)))),
      make("div", link("Go on to train", "#train", "button primary"), "row"),
    ], "card"), make("h2", "Is the data sound?"), findings];
  });

  // The controls are drawn once, so that a keyboard keeps its place among them.
  function drawChoices(problem, inputs) {
    const columns = [...new Set([...header, ...inputs])].filter((column) => column !== keys.target);
    if (choices.querySelectorAll("input").length !== columns.length || !choices.firstChild) {
      const onchange = () => { keys.inputs = [...choices.querySelectorAll("input:checked")].map((own) => own.value); ask(); };
      const kinds = [["", "Whatever suits the column"], ...Object.entries(PROBLEMS).map(([name, job]) => [name, `${job[0].toUpperCase()}${job.slice(1)}`])];
      put(choices, make("fieldset", [make("legend", "The columns that it reads"), columns.map((value) => tick(value, {value, onchange}))]),
        field("The kind of task", select(kinds, keys.problem ?? "", (value) => { keys.problem = value || null; ask(); })));
    }
    for (const own of choices.querySelectorAll("input")) own.checked = inputs.includes(own.value);
  }

  put(box, choices, outcome);
  drawChoices(null, []);
  ask();
}

function drawFindings({findings, notes}) {
  const shown = findings.map(({title, cases, count: all, fix}) => make("div", [
    make("b", title), make("ul", [...cases, all > cases.length && `… and ${(all - cases.length).toLocaleString("en")} more.`].filter(Boolean).map((own) => make("li", own))), prose(fix),
  ], "warning"));
  const advice = findings.length ? make("p", "You can train all the same. Mending these gives a better model, or a truer score.", "note") : make("p", "No fault was found.", "good");
  return [notes.map((note) => make("p", note)), shown.map((own) => make("div", [own, make("p")])), advice];
}
