// Gathers one visit's recordings, and asks the service for its grade.
import { $, element } from "./dom.js";
import { record } from "./recorder.js";
import { showCourse, showGrade } from "./result.js";

let [models, token, takes, recording] = [[], "", [], null];
// Counts changes to the input, so that an answer to an earlier one is never shown beside it.
let edition = 0;
const player = new Audio();
const model = () => models.find(({ name }) => name === $("model").value);
const patient = () => $("patient").value.trim();
const loose = (text) => text.normalize("NFKC").toLowerCase().replace(/\s/g, "");

async function call(path, body) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const plain = body && !(body instanceof FormData);
  if (plain) headers["Content-Type"] = "application/json";
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: plain ? JSON.stringify(body) : body })
    .catch(() => { throw new Error("The service does not answer. Your recordings are still here."); });
  const answer = await response.json().catch(() => ({ detail: `The service answered ${response.status}.` }));
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status, faults: answer.faults });
  return answer;
}

function fail({ message, faults }) {
  const list = element("ul", {}, ...(faults || []).map((text) => element("li", {}, text)));
  $("error").replaceChildren(...(faults?.length ? ["Nothing was graded.", list] : [message]));
  $("error").hidden = false;
  $("error").scrollIntoView({ block: "nearest" });
}

// The task that a file's name is, or else the only one among its words.
function taskOf({ name }) {
  const stem = name.replace(/\.[^.]*$/, "");
  const whole = model().tasks.filter((task) => loose(task) === loose(stem));
  const words = stem.split(/[\s_.-]+/).map(loose);
  const found = whole.length ? whole : model().tasks.filter((task) => words.includes(loose(task)));
  return found.length === 1 ? found[0] : "";
}

function changed() {
  edition += 1;
  $("result").hidden = $("error").hidden = true;
  draw();
}

function add(files) {
  if (!model()) return;
  takes.push(...[...files].map((file) => ({ file, task: taskOf(file) })));
  changed();
}

function takeButtons(take) {
  const play = () => {
    URL.revokeObjectURL(player.src);
    player.src = URL.createObjectURL(take.file);
    player.play().catch(() => fail({ message: `This browser cannot play ${take.file.name}.` }));
  };
  const remove = () => {
    takes = takes.filter((each) => each !== take);
    changed();
  };
  return [
    element("button", { onclick: play, title: take.file.name, ariaLabel: `Play ${take.file.name}` }, "Play"),
    element("button", { onclick: remove, ariaLabel: `Remove ${take.file.name}` }, "×"),
  ];
}

function recordButton(task) {
  const live = recording?.task === task;
  const toggle = async () => {
    if (live) {
      // A task that is recorded again replaces its earlier takes.
      takes = [...takes.filter((take) => !task || take.task !== task), { file: recording.stop(), task }];
      recording = null;
    } else {
      recording = { task };
      draw();
      try {
        recording.stop = await record(`${task || `recording ${takes.length + 1}`}.wav`);
      } catch (error) {
        recording = null;
        draw();
        return fail({ message: `The microphone cannot be used. ${error.message}` });
      }
    }
    changed();
    // The next prompt is then one key away.
    (document.querySelector("button.live") || document.querySelector("#takes li:not(.done) button"))?.focus();
  };
  const ready = live && recording.stop;
  const text = ready ? "Stop" : "Record";
  return element("button", { onclick: toggle, className: ready ? "live" : "", disabled: recording && !ready, ariaLabel: `${text} ${task}`.trim() }, text);
}

function draw() {
  const tasks = model()?.tasks || [];
  const item = (name, done, ...controls) => element("li", { className: done ? "done" : "" }, element("span", { className: "name" }, name), ...controls);
  const lost = tasks.length ? takes.filter(({ task }) => !task) : [];
  $("unmatched").replaceChildren(...lost.map((take) => {
    const choose = ({ target }) => {
      take.task = target.value;
      changed();
    };
    const options = [new Option("Which task?", ""), ...tasks.map((task) => new Option(task, task))];
    return item(take.file.name, false, element("select", { onchange: choose, ariaLabel: `Task of ${take.file.name}` }, ...options), ...takeButtons(take));
  }));
  const of = (task) => takes.filter((take) => take.task === task);
  $("takes").replaceChildren(...(tasks.length
    ? tasks.map((task) => item(task, of(task).length, ...of(task).flatMap(takeButtons), recordButton(task)))
    : [...takes.map((take) => item(take.file.name, true, ...takeButtons(take))), ...(model() ? [item("Another recording", false, recordButton(""))] : [])]));
  const done = tasks.filter((task) => of(task).length).length;
  $("progress").textContent = !model() ? "Choose a model first." : tasks.length ? `${done} of ${tasks.length} tasks` : `${takes.length} recordings`;
  $("grade").disabled = !takes.length || done < tasks.length || lost.length > 0 || !!recording;
  $("stored").disabled = !model() || !patient();
  $("keep").disabled = !patient();
  $("drop").hidden = !model();
  $("model").disabled = $("clear").disabled = !!recording;
  $("synthetic").hidden = !(model() ? model().synthetic : models.some(({ synthetic }) => synthetic));
  $("card").textContent = model()?.card || "";
}

async function grade(stored) {
  changed();
  const [asked, { study, aetiology }] = [edition, model()];
  const who = { study, aetiology, patient: patient() };
  const form = new FormData();
  Object.entries({ ...who, keep: $("keep").checked && !!who.patient }).forEach(([name, value]) => form.append(name, value));
  takes.forEach(({ file, task }) => {
    form.append("files", file);
    if (task) form.append("tasks", task);
  });
  $("grade").disabled = $("stored").disabled = true;
  $("progress").textContent = "Grading…";
  try {
    const answer = await call(...(stored ? ["grade/patient", who] : ["grade", form]));
    // A second click must not keep the same visit twice.
    if (!stored) $("keep").checked = false;
    await load();
    if (asked !== edition) return;
    const labels = models.find(({ name }) => name === answer.model.name).labels;
    showGrade(answer, labels, who.patient);
    $("result").scrollIntoView({ block: "nearest" });
    const course = who.patient && await call("course", who).catch((error) => error.status !== 404 && fail(error));
    if (course && asked === edition && course.model.lock === answer.model.lock) {
      const now = stored || answer.visit ? [] : [{ ...answer, visit: "today, not kept" }];
      if (course.visits.length + now.length > 1) showCourse([...course.visits, ...now], course.warnings.filter((text) => !answer.warnings.includes(text)), labels);
    }
  } catch (error) {
    if (asked === edition) fail(error);
  } finally {
    draw();
  }
}

// With several models none is chosen for the clinician: another aetiology's would give a wrong grade.
async function load() {
  const chosen = $("model").value;
  models = await call("models");
  const options = models.map(({ name, study, aetiology }) => new Option(aetiology ? `${study}: ${aetiology}` : name, name, false, name === chosen));
  $("model").replaceChildren(...(models.length > 1 ? [new Option("Choose…", "")] : []), ...options);
  $("choice").hidden = models.length < 2;
}

async function start() {
  try {
    await load();
    $("login").hidden = $("fatal").hidden = true;
    $("main").hidden = false;
    draw();
  } catch (error) {
    $("login").hidden = error.status !== 401;
    $("fatal").textContent = error.status === 401 ? "That is not the token." : error.message;
    $("fatal").hidden = error.status === 401 && !token;
  }
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  token = $("token").value.trim();
  start();
};
$("model").onchange = () => {
  takes = model() ? takes.map(({ file }) => ({ file, task: taskOf(file) })) : takes;
  changed();
};
$("patient").oninput = changed;
$("files").onchange = ({ target }) => {
  add(target.files);
  target.value = "";
};
$("drop").onkeydown = ({ key }) => key === "Enter" && $("files").click();
// Anywhere on the page, since a near miss would make the browser leave it to open the file.
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    $("drop").classList.toggle("over", kind === "dragover");
    if (kind === "drop") add(event.dataTransfer.files);
  });
}
$("grade").onclick = () => grade(false);
$("stored").onclick = () => grade(true);
$("print").onclick = () => window.print();
$("clear").onclick = () => {
  [takes, $("patient").value, $("keep").checked] = [[], "", false];
  if (models.length > 1) $("model").value = "";
  changed();
};
start();
