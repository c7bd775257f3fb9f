// Training: the one choice of how long, the config for those who want it, and the progress.
const TIMES = [[0, "One quick model"], [60, "1 minute"], [300, "5 minutes"], [1800, "30 minutes"], [7200, "2 hours"]];
const MEANINGS = {
  accuracy: "the share of rows that it gets right", macro_f1: "how well it finds each label, with rare ones counting as much",
  micro_f1: "how well it finds all labels and no others", span_f1: "how well it finds all spans and no others",
  average_precision: "how well it ranks the rare class above the others", exact_match: "the share of answers that it gets exactly",
  recall_at_1: "the share of questions whose first answer is right",
};
const isAShare = (metric) => Object.hasOwn(MEANINGS, metric.split(".").at(-1).split("@")[0]);
const scoreText = (metric, score) => score == null ? "" : isAShare(metric) ? percent(score) : score.toLocaleString("en", {maximumSignificantDigits: 4});
const runLink = (run) => `#runs?${new URLSearchParams({run})}`;

async function trainView(view, query) {
  const job = folder.jobs.find((own) => own.task === "train"), body = make("div");
  put(view, heading("Train a model", "Given more time, it tries stronger models and keeps the best. You can stop whenever you like."), body);
  history.replaceState(null, "", "#train");
  if (job) return watchTraining(body, job);
  if (query.has("labelled")) {
    return work(body, "Looking at the labelled rows", start("propose", JSON.parse(query.get("labelled"))), ({name, text}) => {
      choose({config: {name, text}});
      return trainingForm(body);
    });
  }
  const name = query.get("config") ?? (chosen.config ? null : folder.configs[0]);
  if (name) choose({config: {name, text: await resultOf("read_config", {name})}});
  put(body, chosen.config ? trainingForm(body) : make("div", [make("p", "First choose a table, and the column to predict."), link("Choose a table", "#data", "button primary")], "card"));
}

function trainingForm(body) {
  const {name} = chosen.config, numbers = make("div", "", {ariaHidden: true});
  const editor = make("textarea", chosen.config.text, {spellcheck: false, wrap: "off", ariaLabel: "The config"});
  const [errors, drawing, command, outcome] = [make("div", "", {id: "errors"}), make("div", "", {id: "drawing"}), make("pre", "", {id: "command"}), make("div")];
  const times = make("fieldset", [make("legend", "How long may it take?"), TIMES.map(([value, text]) => tick(text, {type: "radio", name: "time", value, onchange: () => check(value)}))]);
  const about = make("p", "", "note"), go = make("button", "Train", "primary");
  const details = make("details", [make("summary", "See and edit the config"), make("div", [
    make("div", [make("div", [numbers, editor], "editor"), errors, make("p", "Train saves the config in the app's folder. There, this command does the same:", "note"), command], {id: "config"}), drawing], "side")], {open: chosen.showsConfig});
  details.ontoggle = () => choose({showsConfig: details.open});
  let checked = Promise.resolve(), timer;

  function numberLines(wrong = []) {
    const lines = editor.value.split("\n");
    editor.style.height = `${20 * lines.length + 36}px`;
    put(numbers, lines.map((_, place) => make("div", `${place + 1}`, wrong.includes(place + 1) ? "wrong" : "")));
  }

  function showErrors(message) {
    const lines = message.split("\n").map((line) => [line, line.startsWith(`${name}:`) && /^(\d+): (.*)/.exec(line.slice(name.length + 1))]);
    numberLines(lines.map(([, at]) => Number(at?.[1])));
    const goTo = (number) => {
      const before = editor.value.split("\n").slice(0, number);
      editor.focus();
      editor.setSelectionRange(before.join("\n").length - before.at(-1).length, before.join("\n").length);
    };
    put(errors, lines.map(([line, at]) => fault(at ? [button(`Line ${at[1]}`, () => goTo(at[1])), " ", prose(at[2])] : prose(line))));
    details.open = true;
  }

  function check(seconds) {
    clearTimeout(timer);
    return checked = checked.then(async () => {
      const text = editor.value;
      try {
        const draft = await resultOf("draft", {name, text, seconds});
        if (editor.value !== text) return;
        if (draft.text !== text) editor.value = draft.text;
        choose({config: {name, text: draft.text}});
        for (const radio of times.querySelectorAll("input")) radio.checked = Number(radio.value) === draft.seconds;
        about.textContent = draft.seconds ? `It tries models for ${duration(draft.seconds)}. The stronger ones are downloaded once, which takes time on top.` : "It trains the one model that the config describes. For classes and numbers that takes seconds, and for the other tasks minutes.";
        command.textContent = `learningmachine train --conf ${inShell(draft.saved_as)}`;
        drawing.innerHTML = draft.drawings.join("");  // the server has escaped the names in it
        drawing.append(make("p", draft.seconds ? "The layers of the config's own model. The search may choose another." : "The layers of the model.", "note"));
        errors.replaceChildren();
        numberLines();
        return true;
      } catch (error) {
        if (editor.value === text) showErrors(error.message);
      }
    });
  }

  editor.oninput = () => { choose({config: {name, text: editor.value}}); numberLines(); clearTimeout(timer); timer = setTimeout(check, 300); };
  const configs = [...(folder.configs.includes(name) ? [] : [[name, `${name} (new)`]]), ...folder.configs];
  const picker = folder.configs.length > 0 && field("Config", select(configs, name, (config) => { location.hash = `train?${new URLSearchParams({config})}`; }));
  const form = make("form", [picker, times, about, make("div", go, "row"), outcome]);
  form.onsubmit = async (event) => {
    event.preventDefault();
    go.disabled = true;
    try {
      if (await check()) {
        const saved = await resultOf("save", {name, text: editor.value});
        choose({config: {name: saved, text: editor.value}});
        return watchTraining(body, await start("train", {name: saved}));
      }
      put(outcome, fault("The config has a mistake, which is marked below."));
    } catch (error) {
      put(outcome, fault(prose(error.message)));
    }
    go.disabled = false;
  };
  numberLines();
  check();
  return [form, details];
}

async function watchTraining(body, job) {
  const [best, meaning, doing] = [make("p", "…", "best"), make("p", "There is no score yet.", "note"), make("p", "", {role: "status"})];
  const [bar, log, stopper] = [make("progress", "", {ariaLabel: "Training"}), make("pre", "", {className: "log", tabIndex: 0}), button("Stop", () => stop(job))];
  const card = make("div", [make("h2", "Training"), best, meaning, bar, make("div", [stopper, doing], "row"), make("p", "You can leave this page. Training goes on for as long as the app runs.", "note")], "card");
  put(body, card, make("details", [make("summary", "The log"), log]));
  const again = button("Train another", showView);
  try {
    const {result: name, lines} = await follow(job, (now) => {
      job = now;
      if (now.best != null) {
        best.textContent = scoreText(now.metric, now.best);
        meaning.textContent = `The best ${now.metric} so far${MEANINGS[now.metric] ? `: ${MEANINGS[now.metric]}` : ""}. It is measured on rows that the model does not learn from.${now.has_an_llm ? " Where the LLM labelled those, it is only agreement with the LLM." : ""}`;
      }
      if (now.allowed && !now.is_stopping) bar.value = Math.min(0.99, now.seconds / now.allowed);
      else bar.removeAttribute("value");
      stopper.textContent = now.is_stopping ? "Stop at once" : now.can_stop_well ? "Stop, and keep the best" : "Stop";
      doing.textContent = `${now.is_stopping ? "Scoring the best model" : now.doing ?? "Starting"} · ${duration(now.seconds)}`;
      log.textContent = now.lines.join("\n");
      return card.isConnected;
    });
    log.textContent = lines.join("\n");
    const run = (await call("/api/runs")).find((own) => own.name === name) ?? {};
    choose({run: name});
    put(card, make("h2", "It has finished", {role: "status"}), run.score != null && make("p", [scoreText(run.metric, run.score), make("span", ` ${run.metric.replaceAll("_", " ")}`, "note")], "best"),
      run.verdict?.map((text) => make("p", text)), run.warnings?.map((text) => make("p", prose(text), "warning")),
      make("div", [link("Try it", "#use", "button primary"), link("Read the report", runLink(name), "button"), again], "row"));
  } catch (error) {
    const wasStopped = error.message === "It was stopped.";
    put(card, make("h2", wasStopped ? "It was stopped" : "It did not finish"), wasStopped ? make("p", job.best == null ? "There was no model yet." : "Its best model so far is kept, with no report.") : fault(prose(error.message)),
      make("div", [Object.assign(again, {textContent: "Back to the config"}), job.run && link("See the runs", "#runs", "button")], "row"));
  }
}
