
const $ = (selector) => document.querySelector(selector);
const data = JSON.parse($("#data").textContent);
const { items } = data;
const LEAD = 0.2; // Seconds played on each side of a long detection.
const WAKING = 0.3; // Seconds that a sound device may lose as it starts.
const SETTLING = 500; // Milliseconds after a verdict in which another is taken for a double click.
const SAID = { accept: "Accepted", reject: "Rejected", relabel: "Relabelled" };

// What is remembered. Each verdict has a key of its own, so two tabs cannot undo each other's work.

const unstored = new Map();

function recall(key, otherwise) {
  if (unstored.has(key)) return unstored.get(key) ?? otherwise;
  try {
    return JSON.parse(localStorage.getItem(`sed-review ${data.identity} ${key}`)) ?? otherwise;
  } catch {
    return otherwise;
  }
}

function remember(key, value) {
  try {
    localStorage.setItem(`sed-review ${data.identity} ${key}`, JSON.stringify(value));
    unstored.delete(key);
  } catch {
    unstored.set(key, value);
    $("#forgetful").hidden = false;
  }
}

const answerTo = (index) => recall(index, { verdict: "", label: "" });
const described = ({ verdict, label }) => (SAID[verdict] ?? "") + (label && ` as ${label}`);
let here = recall("place", 0);

// The table

function cell(text) {
  const safe = new RegExp(`^(?:${data.formula})`).test(text) ? `'${text}` : text;
  return safe.includes('"') ? `"${safe.replaceAll('"', '""')}"` : safe;
}

// The listener and the time keep saves apart, from each other and from the detections.
function tableName() {
  const plain = (text) => text.replace(/[^\p{L}\p{M}\p{N}_-]+/gu, "-");
  if (!recall("browser", "")) remember("browser", Math.random().toString(36).slice(2, 6));
  const listener = $("#listener").value.trim() || recall("browser");
  const time = new Date().toLocaleString("sv").replace(/[-:]/g, "");
  const parts = [data.name, data.channel && `channel${data.channel}`, listener, time];
  return `${parts.filter(Boolean).map(plain).join(".")}.verdicts.tsv`;
}

function save() {
  const rows = items.map((item, index) => {
    const { verdict, label } = answerTo(index);
    return [item.cells, verdict, cell(label)];
  });
  const text = [data.header, ...rows].map((row) => `${row.join("\t")}\n`).join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/tab-separated-values" }));
  const download = tableName();
  Object.assign(document.createElement("a"), { href, download }).click();
  remember("unsaved", false);
  remember("table", download);
  tell(`${download} is among your browser's downloads.`);
}

// Sound. Web Audio starts and stops on the sample, which a call of a few milliseconds needs.

const figures = [$("#close"), $("#wide")];
const speeds = new Map(); // By class, where the listener has chosen one.
let context, playing;

function silence() {
  playing?.source?.stop();
  playing = null;
}

async function play(view, from, until) {
  silence();
  const clip = items[here].clips[view];
  if (!clip) return;
  const mine = (playing = {});
  context ??= new AudioContext();
  if (navigator.audioSession) navigator.audioSession.type = "playback"; // Or an iPhone's switch mutes it.
  await context.resume();
  const bytes = Uint8Array.from(atob(clip.sound.split(",")[1]), (letter) => letter.charCodeAt(0));
  const buffer = await context.decodeAudioData(bytes.buffer);
  if (playing !== mine) return;
  [from, until] = [Math.max(from, clip.start), Math.min(until, clip.stop)];
  const sampleAt = (time) => Math.round(((time - clip.start) / clip.speed) * buffer.sampleRate);
  const samples = buffer.getChannelData(0).slice(sampleAt(from), sampleAt(until));
  if (!samples.length) return;
  const gain = 0.9 / samples.reduce((peak, sample) => Math.max(peak, Math.abs(sample)), 0.03);
  const fade = Math.min(0.005 * buffer.sampleRate, samples.length / 8); // A cut would click.
  const part = context.createBuffer(1, samples.length, buffer.sampleRate);
  part.copyToChannel(samples.map((x, n) => x * gain * Math.min(n / fade, (samples.length - n) / fade, 1)), 0);
  const speed = Number($("#speed").value);
  mine.source = new AudioBufferSourceNode(context, { buffer: part, playbackRate: speed / clip.speed });
  mine.source.connect(context.destination);
  const began = Math.max(context.currentTime, WAKING);
  mine.source.start(began);
  (function follow() {
    const time = Math.min(from + Math.max(context.currentTime - began, 0) * speed, until);
    if (playing !== mine) return;
    items[here].clips.forEach((shown, n) => {
      figures[n].querySelector(".playhead").style.left = percent(time - shown.start, shown);
    });
    if (time < until) requestAnimationFrame(follow);
  })();
}

function playDetection() {
  const { onset, offset, clips: [clip] } = items[here];
  const lead = Math.min(LEAD * clip?.speed, (offset - onset) / 5 || Infinity);
  play(0, onset - lead, offset + lead);
}

// What is shown

const percent = (seconds, { start, stop }) => `${(100 * seconds) / (stop - start)}%`;

function element(tag, parent, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function clock(seconds, digits) {
  if (seconds < 60) return `${seconds.toFixed(digits)}\u00a0s`;
  const [whole, fraction] = seconds.toFixed(digits).split(".");
  return `${Math.floor(whole / 3600)}:${new Date(whole * 1000).toISOString().slice(14, 19)}.${fraction}`;
}

const tallies = new Map();
const marks = items.map(({ event_label: label }, index) => {
  if (!tallies.has(label)) {
    const row = element("tr", $("#tally tbody"));
    element("th", row, { scope: "row", textContent: label });
    const cells = ["accept", "reject", "relabel", ""].map((kind) => [kind, element("td", row)]);
    tallies.set(label, { cells, strip: element("td", row, { className: "marks" }), members: [] });
  }
  tallies.get(label).members.push(index);
  const onclick = () => {
    go(index);
    $("#card").scrollIntoView({ block: "start" });
  };
  return element("span", tallies.get(label).strip, { onclick, ariaHidden: true });
});

function showVerdicts() {
  const answers = items.map((_, index) => answerTo(index));
  marks.forEach((mark, index) => {
    mark.className = answers[index].verdict + (index === here ? " here" : "");
  });
  for (const { cells, members } of tallies.values()) {
    for (const [kind, count] of cells) {
      count.textContent = members.filter((index) => answers[index].verdict === kind).length;
    }
  }
  $("progress").value = answers.filter(({ verdict }) => verdict).length;
  $("#count").textContent = `${$("progress").value} of ${items.length} judged`;
  $("#verdict").textContent = described(answers[here]);
  $("#verdict").className = answers[here].verdict;
  $("#save").classList.toggle("due", recall("unsaved", false));
  $("#table").textContent = recall("table", "TABLE");
}

function showClip(figure, clip, { onset, offset }) {
  figure.hidden = !clip;
  if (!clip) return;
  figure.querySelector("img").src = clip.image;
  figure.querySelector(".playhead").removeAttribute("style");
  Object.assign(figure.querySelector(".detection").style, {
    left: percent(onset - clip.start, clip),
    right: percent(Math.max(clip.stop - offset, 0), clip),
  });
  for (const [axis, ticks] of [[".axis", clip.frequencies], [".ticks", clip.times]]) {
    figure.querySelector(axis).replaceChildren();
    for (const [textContent, at] of ticks) {
      element("span", figure.querySelector(axis), { textContent, style: `--at: ${at}` });
    }
  }
}

function showSpeeds({ event_label: label, clips: [{ speed } = { speed: 1 }] }) {
  const offered = new Set([1, ...[1 / 8, 1 / 4, 1 / 2, 1, 2].map((factor) => factor * speed)]);
  const named = (one) => (one === 1 ? "as recorded" : one > 1 ? `${one}× faster` : `${Math.round(1 / one)}× slower`);
  $("#speed").replaceChildren(...[...offered].sort((a, b) => a - b).map((one) => new Option(named(one), one)));
  $("#speed").value = offered.has(speeds.get(label)) ? speeds.get(label) : speed;
}

function showItem() {
  const { event_label: label, filename, onset, offset, confidence, whole, fault, clips } = items[here];
  const digits = offset - onset < 0.01 ? 4 : offset - onset < 1 ? 3 : 2;
  const { members } = tallies.get(label);
  $("#class").className = $("#class").textContent === label ? "" : "changed";
  $("#class").textContent = label;
  $("#place").textContent = [
    `${members.indexOf(here) + 1} of ${members.length} in this class`,
    filename,
    `${clock(onset, digits)} to ${clock(offset, digits)}`,
    ...(confidence === null ? [] : [`confidence ${confidence.toFixed(2)}`]),
  ].join(" · ");
  const length = (seconds) => `${Number(seconds.toPrecision(3))}\u00a0s`;
  $("#excerpt").hidden = !whole;
  $("#excerpt").textContent = whole
    ? `This is an excerpt: the middle ${length(offset - onset)} of a detection of ${length(whole)}. Your verdict is on the excerpt.`
    : "";
  $("#fault").hidden = !fault;
  $("#fault").textContent = `No audio: ${fault}`;
  for (const button of $("#verdicts").children) button.disabled = Boolean(fault);
  silence();
  figures.forEach((figure, view) => showClip(figure, clips[view], items[here]));
  showSpeeds(items[here]);
  showVerdicts();
}

function tell(text) {
  $("#status").textContent = text;
  showVerdicts();
}

// Moving and judging

function go(index) {
  here = Math.min(Math.max(index, 0), items.length - 1);
  remember("place", here);
  showItem();
  if ($("#autoplay").checked) playDetection();
}

function firstUnjudged(from) {
  return items.findIndex((item, index) => index >= from && !item.fault && !answerTo(index).verdict);
}

let answered = -Infinity;
const unlessDouble = (action) => () => performance.now() - answered < SETTLING || action();

function answer(verdict, label = "") {
  if (verdict) answered = performance.now();
  remember("history", [...recall("history", []).slice(-999), [here, answerTo(here)]]);
  remember(here, { verdict, label });
  remember("unsaved", true);
  if (!verdict) return tell("Cleared.");
  let news = `${described({ verdict, label })}: ${items[here].event_label}.`;
  const next = firstUnjudged(here + 1);
  if (next >= 0) {
    go(next);
  } else {
    silence();
    news += firstUnjudged(0) < 0 ? " All are judged." : " That was the last; N finds the skipped.";
    news += " S saves the table.";
  }
  tell(news);
}

function undo() {
  const history = recall("history", []);
  if (!history.length) return tell("There is nothing to undo.");
  const [index, before] = history.pop();
  remember(index, before);
  remember("history", history);
  remember("unsaved", true);
  go(index);
  tell("Undone.");
}

function goToUnjudged() {
  const next = [here + 1, 0].map(firstUnjudged).find((index) => index >= 0);
  if (next === undefined) tell("All are judged. S saves the table.");
  else go(next);
}

// Relabelling

const loosely = (name) => name.toLowerCase().replaceAll("_", " ");
let choices = [];
let chosen = -1;
let asked = 0;

function choose(place) {
  chosen = Math.min(Math.max(place, -1), choices.length - 1);
  [...$("#choices").children].forEach((line, index) => (line.ariaSelected = index === chosen));
  $("#typed").setAttribute("aria-activedescendant", `choice${chosen}`);
  $(`#choice${chosen}`)?.scrollIntoView({ block: "nearest" });
}

function offer() {
  const typed = $("#typed").value.normalize().replace(/[\s\p{Cc}]+/gu, " ").trim();
  const used = recall("history", []).map(([index]) => answerTo(index).label).filter(Boolean);
  const known = [...new Set([...used.reverse(), ...data.classes])];
  const rank = (name) => (loosely(name) === loosely(typed) ? -1 : loosely(name).indexOf(loosely(typed)));
  const fitting = known.filter((name) => loosely(name).includes(loosely(typed))).sort((a, b) => rank(a) - rank(b));
  const isNew = typed && !fitting.some((name) => rank(name) < 0);
  choices = [...fitting, ...(isNew ? [typed] : [])].filter((name) => name !== items[here].event_label);
  // The table's readers take `none` and the like for an empty cell.
  choices = choices.filter((name) => !data.nothing.includes(name.toLowerCase()));
  $("#choices").replaceChildren();
  choices.forEach((name, index) => {
    const textContent = known.includes(name) ? name : `New class: ${name}`;
    // The list opens under the pointer, so the second half of a double click lands on it.
    const onclick = () => performance.now() - asked < SETTLING || relabel(name);
    element("li", $("#choices"), { id: `choice${index}`, role: "option", textContent, onclick });
  });
  // Enter takes the first only if the letters can mean nothing else.
  const isClear = choices.length && (rank(choices[0]) < 0 || (typed && fitting.length === 1));
  choose(isClear ? 0 : -1);
}

function relabel(name) {
  if (!name) return;
  $("dialog").close();
  $("#typed").blur();
  answer("relabel", name);
}

function askForClass() {
  $("#typed").value = "";
  asked = performance.now();
  $("dialog").showModal();
  offer();
}

// Keys and buttons

const actions = {
  accept: unlessDouble(() => answer("accept")),
  reject: unlessDouble(() => answer("reject")),
  relabel: unlessDouble(askForClass),
  cancel: () => $("dialog").close(),
  play: playDetection,
  whole: () => play(items[here].clips.length - 1, -Infinity, Infinity),
  back: () => go(here - 1),
  skip: () => go(here + 1),
  unjudged: goToUnjudged,
  clear: () => answer(""),
  undo,
  save,
};
const buttons = {};
for (const button of document.querySelectorAll("button")) {
  buttons[button.getAttribute("aria-keyshortcuts").toLowerCase()] = button;
  button.onclick = actions[button.id];
}
// A click leaves no focus behind, or Space would press that button again.
for (const control of document.querySelectorAll("button, #autoplay, label:has(#autoplay)")) {
  control.onmousedown = (event) => {
    event.preventDefault();
    $("#listener").blur();
  };
}

addEventListener("keydown", (event) => {
  if ($("dialog").open || event.altKey || event.target.matches("#listener")) return;
  // Space has no letter, and a keyboard of another script has its keys in the same places.
  const key = (/^[!-~]+$/.test(event.key) ? event.key : event.code.replace("Key", "")).toLowerCase();
  const button = event.ctrlKey || event.metaKey ? { s: $("#save"), z: $("#undo") }[key] : buttons[key];
  if (!button || (key === "space" && event.target.matches("button, input, select"))) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) button.click();
});

$("#typed").oninput = offer;
$("#typed").onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  choose(chosen + step);
};
$("form").onsubmit = (event) => {
  event.preventDefault();
  relabel(choices[chosen]);
};
$("dialog").onclick = ({ target, detail }) => target === $("dialog") && detail < 2 && target.close();
figures.forEach((figure, view) => {
  figure.querySelector(".spectrogram").onclick = ({ currentTarget, clientX }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    const { start, stop } = items[here].clips[view];
    play(view, start + ((stop - start) * (clientX - left)) / width, stop);
  };
});
$("#speed").onchange = ({ target }) => {
  speeds.set(items[here].event_label, Number(target.value));
  target.blur();
  playDetection();
};
$("#listener").value = recall("listener", "");
$("#listener").oninput = ({ target }) => remember("listener", target.value);
$("#listener").onkeydown = ({ key, target }) => key === "Enter" && target.blur();
$("#autoplay").checked = recall("autoplay", true);
$("#autoplay").onchange = ({ target }) => remember("autoplay", target.checked);
addEventListener("storage", showVerdicts);
addEventListener("beforeunload", (event) => {
  if (unstored.size && recall("unsaved", false)) event.preventDefault();
});
remember("place", here); // To learn at once whether the browser keeps anything.
showItem();
