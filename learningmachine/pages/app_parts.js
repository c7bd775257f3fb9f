// What the views of the app share: the choices made so far, the jobs, and the parts of a form.
let folder;
const chosen = JSON.parse(sessionStorage.chosen ?? '{"reading": {}, "targets": {}}');
const choose = (values) => { sessionStorage.chosen = JSON.stringify(Object.assign(chosen, values)); };
const lookAtFolder = async () => { folder = await call("/api/folder"); };

// The messages of the commands put code between backticks.
const prose = (text) => text.split("`").map((part, place, all) => place % 2 && place < all.length - 1 ? make("code", part) : part);
const fault = (text) => make("p", text, {className: "fault", role: "alert"});
const heading = (title, lead) => [make("h1", title), make("p", lead, "lead")];
const link = (text, href, className = "") => make("a", text, {href, className});
const button = (text, onclick, className = "") => make("button", text, {type: "button", onclick, className});
const field = (title, control) => make("label", [make("span", title), control], "field");
const tick = (title, properties) => make("label", [make("input", "", {type: "checkbox", ...properties}), " ", title]);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const duration = (seconds) => seconds < 120 ? `${Math.round(seconds)} s` : `${Math.round(seconds / 60)} min`;
const inShell = (word) => /^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
const put = (box, ...parts) => box.replaceChildren(...make("div", parts).childNodes);

// `options` are values, or pairs of a value and its text.
function select(options, value, onchange) {
  const pairs = options.map((option) => Array.isArray(option) ? option : [option, option]);
  const control = make("select", pairs.map(([own, text]) => make("option", text, {value: own, selected: own === value})));
  control.onchange = () => onchange?.(control.value);
  return control;
}

function rowsTable({header, rows}, target) {
  const cells = (tag, row) => make("tr", row.map((cell, place) => make(tag, make("span", cell, {className: "name", dir: "auto"}), header[place] === target ? "target" : "")));
  return make("div", make("table", [make("thead", cells("th", header)), make("tbody", rows.map((row) => cells("td", row)))]), {className: "scroll rows", tabIndex: 0});
}

// Follows a job to its end, or until `watch` returns false.
async function follow(job, watch) {
  while (!job.is_done) {
    if (watch?.(job) === false) return new Promise(() => {});
    job = await call(`/api/jobs/${job.id}`);
  }
  if (job.error) throw new Error(job.error);
  return job;
}
const start = (task, keys) => call(`/api/tasks/${task}`, keys);
const resultOf = async (task, keys) => (await follow(await start(task, keys))).result;
const stop = (job) => call(`/api/jobs/${job.id}/stop`, {});

// Shows in a box that a job is at work, and then what `draw` makes of its result, or why it failed.
// A later job in the same box takes the box over.
async function work(box, saying, started, draw, {canStop = false} = {}) {
  const words = make("p", saying, {className: "note", role: "status"}), stopper = button("Stop");
  const waiting = make("div", [make("progress", "", {ariaLabel: saying}), make("div", [words, canStop && stopper], "row")]);
  box.replaceChildren(waiting);
  try {
    const {result, lines} = await follow(await started, (job) => {
      words.textContent = [saying, job.doing, job.seconds > 3 && duration(job.seconds)].filter(Boolean).join(" · ");
      stopper.onclick = () => stop(job);
      return waiting.isConnected;
    });
    const warnings = [...new Set(lines)].filter((line) => line.startsWith("warning: ")).slice(0, 5).map((line) => make("p", prose(line.slice(9)), "warning"));
    if (waiting.isConnected) put(box, warnings, await draw(result));
  } catch (error) {
    if (waiting.isConnected) put(box, fault(prose(error.message)));
  }
}

async function download(name) {
  const file = await (await send(`/api/file?${new URLSearchParams({name})}`)).blob();
  const anchor = make("a", "", {href: URL.createObjectURL(file), download: name.split("/").at(-1)});
  anchor.click();
  setTimeout(() => URL.revokeObjectURL(anchor.href), 60_000);
}

function downloadButton(name) {
  const note = make("p", `It is also in the app's folder, as ${name}.`, "note");
  return make("div", [button("Download", () => download(name).catch((error) => put(note, fault(error.message))), "primary"), note], "row");
}

// The keys under `data` that a table is read with, as the commands' --set takes them.
function readingOf(table) {
  const {typed = "", ...picked} = chosen.reading[table] ?? {};
  const settings = typed.replaceAll(/`|--set\b/g, " ").split(/\s+(?=data\.)/).map((setting) => setting.trim()).filter(Boolean);
  return [...Object.entries(picked).filter(([, value]) => value).map(([key, value]) => `data.${key}=${JSON.stringify(value)}`), ...settings];
}
const setReading = (table, keys) => choose({reading: {...chosen.reading, [table]: {...chosen.reading[table], ...keys}}});
const ENCODINGS = [["", "UTF-8"], ["cp1252", "Western Europe (cp1252)"], ["cp1250", "Central Europe (cp1250)"], ["cp1251", "Cyrillic (cp1251)"], ["cp1254", "Turkish (cp1254)"], ["cp1256", "Arabic (cp1256)"], ["gb18030", "Chinese (GB18030)"], ["big5", "Chinese (Big5)"], ["cp932", "Japanese (Shift JIS)"], ["cp949", "Korean (cp949)"], ["utf-16", "UTF-16"], ["mac_roman", "Old Macs"]];

// Lets the user drop a table, or pick one and say how it is read. `draw` gets its name and its first rows.
function tablePicker(key, draw, {prompt = "Drop a table here, or choose a file"} = {}) {
  const [controls, sheets, shown] = [make("div", "", "row"), make("div"), make("div")];
  const file = make("input", "", {type: "file", onchange: () => file.files[0] && upload(file.files[0])});
  const kinds = make("div", `CSV, TSV, Excel, JSON, Parquet, CoNLL or text, of up to ${folder.upload_bytes / 1e9} GB. It stays on this machine.`, "note");
  const drop = make("label", [make("b", prompt), kinds, file], "drop");
  drop.ondragover = () => drop.classList.add("over");
  drop.ondragleave = () => drop.classList.remove("over");
  drop.ondrop = (event) => { drop.ondragleave(); if (event.dataTransfer.files[0]) upload(event.dataTransfer.files[0]); };

  async function upload(dropped) {
    put(shown, make("progress"), make("p", `Copying ${dropped.name}`, {className: "note", role: "status"}));
    try {
      if (dropped.size > folder.upload_bytes) throw new Error(`${dropped.name} is too large to drop. Copy it into ${folder.folder}, and pick it from the list.`);
      const {name} = await (await send(`/api/file?${new URLSearchParams({name: dropped.name})}`, {method: "POST", body: dropped})).json();
      await lookAtFolder();
      if (folder.configs.includes(name)) location.hash = `train?${new URLSearchParams({config: name})}`;
      else drawControls(name);
    } catch (error) {
      put(shown, fault(error.message));
    }
    file.value = "";
  }

  function drawControls(table) {
    const [encoding, other] = [make("div"), make("div")];
    const pick = (name) => {
      choose({[key]: name});
      sheets.replaceChildren();
      const change = (value) => { setReading(name, {encoding: value}); read(name); };
      put(encoding, name && !/\.(xlsx|parquet)$/i.test(name) && field("Encoding", select(ENCODINGS, chosen.reading[name]?.encoding ?? "", change)));
      const typed = make("input", "", {value: chosen.reading[name]?.typed ?? "", placeholder: "data.columns=[text,label]", spellcheck: false});
      typed.onchange = () => { setReading(name, {typed: typed.value}); read(name); };
      put(other, name && field("Settings, if a message asks for any", typed));
      read(name);
    };
    put(controls, folder.tables.length > 0 && field("Table", select([["", "Choose one…"], ...folder.tables], table, pick)), sheets, encoding, other);
    queueMicrotask(() => pick(table));
  }

  function read(table) {
    if (!table) return shown.replaceChildren();
    work(shown, "Reading the first rows", start("preview", {table, reading: readingOf(table)}), (preview) => {
      if (preview.sheets.length > 1 && !sheets.firstChild) {
        setReading(table, {sheet: chosen.reading[table]?.sheet ?? preview.sheets[0]});
        put(sheets, field("Sheet", select(preview.sheets, chosen.reading[table].sheet, (sheet) => { setReading(table, {sheet}); read(table); })));
      }
      return draw(table, preview);
    });
  }

  drawControls(folder.tables.includes(chosen[key]) ? chosen[key] : "");
  return [drop, controls, shown];
}
