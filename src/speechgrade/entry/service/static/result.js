// Shows a grade, and a patient's course.
import { $, element, shape } from "./dom.js";

const MOST_TASKS = 8;
const either = new Intl.ListFormat("en-GB", { type: "disjunction" });
// Never rounded to all or nothing.
const percent = (p) => (p > 0.995 ? ">99%" : p < 0.005 ? "<1%" : `${Math.round(100 * p)}%`);

function bars(id, rows) {
  $(id).replaceChildren(...rows.flatMap(({ name, share, text, kind }) => {
    const bar = element("div", { className: `bar ${kind}` });
    bar.style.width = `${100 * share}%`;
    return [element("span", {}, name), bar, element("span", {}, text)];
  }));
}

export function showGrade(answer, labels, patient) {
  const { label, possible, refer, model } = answer;
  $("who").textContent = [patient || "This patient", answer.visit && `visit ${answer.visit}`].filter(Boolean).join(", ");
  $("label").textContent = refer ? `Unsure: ${either.format(possible)}` : label;
  $("label").classList.toggle("unsure", refer);
  const others = possible.filter((each) => each !== label);
  $("possible").textContent = refer
    ? `Grade this visit yourself. The likeliest grade is ${label}, but the model cannot rule out ${either.format(others)}.`
    : others.length ? `The model cannot rule out ${either.format(others)}.` : "No other grade is likely, for patients like the study's.";
  $("warnings").replaceChildren(...answer.warnings.map((text) => element("li", {}, text)));
  bars("probabilities", labels.map((name) => {
    const share = answer.probabilities[name];
    return { name, share, text: percent(share), kind: possible.includes(name) ? "" : "faint" };
  }));
  const effects = Object.entries(answer.task_effects).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1])).slice(0, MOST_TASKS);
  const largest = Math.max(0.01, ...effects.map(([, effect]) => Math.abs(effect)));
  bars("effects", effects.map(([name, effect]) => (
    { name, share: Math.abs(effect) / largest, text: (100 * effect).toFixed(1), kind: effect < 0 ? "against" : "" }
  )));
  $("effects-part").hidden = !effects.length;
  $("course-part").hidden = true;
  $("lineage").textContent = `Model ${model.name}, version ${model.version}, lock ${model.lock.slice(0, 12)}. Graded ${new Date().toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" })}.`;
  $("result").hidden = false;
}

export function showCourse(visits, warnings, labels) {
  const [width, left, step] = [520, 90, 30];
  const x = (place) => left + ((place + 0.5) * (width - left)) / visits.length;
  const y = (label) => step * (labels.indexOf(label) + 0.5);
  $("chart").setAttribute("viewBox", `0 0 ${width} ${step * labels.length + 18}`);
  $("chart").replaceChildren(
    ...labels.flatMap((label) => [
      shape("line", { x1: left, x2: width, y1: y(label), y2: y(label) }),
      shape("text", { x: left - 8, y: y(label) + 4, "text-anchor": "end" }, label.slice(0, 12)),
    ]),
    ...visits.map(({ possible }, place) => shape("line", { class: "range", x1: x(place), x2: x(place), y1: y(possible[0]), y2: y(possible.at(-1)) })),
    shape("polyline", { points: visits.map(({ label }, place) => `${x(place)},${y(label)}`).join(" ") }),
    ...visits.flatMap(({ label }, place) => [
      shape("circle", { cx: x(place), cy: y(label), r: 4 }),
      shape("text", { x: x(place), y: step * labels.length + 12, "text-anchor": "middle" }, place + 1),
    ]),
  );
  $("course").replaceChildren(...visits.map((each, place) => element("tr", {}, ...[
    `${place + 1}. ${each.date || each.visit || "undated"}`, each.label, each.possible.join(", "), each.clinical_label || "",
  ].map((text) => element("td", {}, text)))));
  $("course-note").textContent = ["Every visit is graded by this model. A band shows the grades that it cannot rule out.", ...warnings].join(" ");
  $("course-part").hidden = false;
}
