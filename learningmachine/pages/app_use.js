// Using a model: on a typed text, on a whole table, and elsewhere.
const FILE_FORMATS = [["csv", "CSV"], ["xlsx", "Excel"], ["tsv", "TSV"], ["jsonl", "JSON Lines"], ["parquet", "Parquet"]];
const EXPORTS = [
  ["model", "The model's folder, for LearningMachine on another machine"], ["onnx", "ONNX, which runs a network without torch"],
  ["mlflow", "MLflow, for its servers and registry"], ["transformers", "Hugging Face transformers, for a fine-tuned encoder"],
];

async function useView(view) {
  const runs = (await call("/api/runs")).filter((run) => run.has_model), body = make("div");
  const title = heading("Use a model", "Try it on a text, let it answer a whole table, or take it elsewhere.");
  if (!runs.length) return put(view, title, make("div", [make("p", "There is no model yet."), link("Train a model", "#train", "button primary")], "card"));
  const options = runs.map((run) => [run.name, [run.name.replace(/^runs\//, ""), run.score != null && scoreText(run.metric, run.score), run.state !== "finished" && run.state].filter(Boolean).join(" · ")]);
  const picker = select(options, chosen.run, (name) => drawUses(body, runs.find((run) => run.name === name)));
  put(view, title, field("Model", picker), body);
  picker.onchange();
}

function drawUses(body, {name: run, warnings}) {
  choose({run});
  const [box, exported] = [make("div"), make("div", "", {id: "exported"})], kind = select(EXPORTS);
  kind.style.maxWidth = "100%";
  const write = () => work(exported, "Exporting", start("export", {run, kind: kind.value}), downloadButton, {canStop: true});
  put(body, warnings?.map((text) => make("p", prose(text), "warning")), make("h2", "Try a text"), box,
    make("h2", "Predict a table"), tablePicker("tableToPredict", (table) => predictionForm(run, table), {prompt: "Drop the table to predict here, or choose a file"}),
    make("h2", "Take it elsewhere"), make("div", [field("Format", kind), button("Export", write)], "row"), exported,
    make("p", "To answer other programs over HTTP, run this in the app's folder:", "note"), make("pre", `learningmachine serve --model ${inShell(run)}`));
  work(box, "Opening the model", start("describe", {run}), (model) => tryBox(model, async (request) => JSON.parse(await resultOf("answer", {run, request}))));
}

function predictionForm(run, table) {
  const format = select(FILE_FORMATS), predicted = make("div", "", {id: "predicted"});
  const predict = () => work(predicted, "Predicting", start("predict", {run, table, extension: format.value, reading: readingOf(table)}), (result) => [rowsTable(result, "prediction"), downloadButton(result.name)], {canStop: true});
  return [make("div", [field("Write it as", format), button("Predict every row", predict, "primary")], "row"), predicted];
}
