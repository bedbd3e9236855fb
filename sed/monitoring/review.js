
const $ = (selector) => document.querySelector(selector);
const data = JSON.parse($("#data").textContent);
const { items } = data;
const audio = $("audio");
const [LEAD, SHORTEST] = [0.2, 1]; // Seconds played on each side of a detection, and in all.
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

function save() {
  const rows = items.map((item, index) => {
    const { verdict, label } = answerTo(index);
    return [item.cells, verdict, cell(label)];
  });
  const text = [data.header, ...rows].map((row) => `${row.join("\t")}\n`).join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/tab-separated-values" }));
  Object.assign(document.createElement("a"), { href, download: data.table }).click();
  remember("unsaved", false);
  tell(`${data.table} is among your browser's downloads.`);
}

// Sound

let playUntil = 0;
const played = (seconds) => (seconds - items[here].start) * data.slow;

function play(from, until = Infinity) {
  if (!items[here].sound) return;
  audio.currentTime = Math.max(from, 0);
  playUntil = until;
  audio.play().catch(() => {}); // Refused before the first key, or when the next clip came first.
}

function playDetection() {
  const [from, until] = [items[here].onset, items[here].offset].map(played);
  const lead = Math.max(LEAD, (SHORTEST - (until - from)) / 2);
  play(from - lead, until + lead);
}

function follow() {
  $(".playhead").style.left = `${(100 * audio.currentTime) / played(items[here].stop)}%`;
  if (audio.currentTime >= playUntil) audio.pause();
  if (!audio.paused) requestAnimationFrame(follow);
}

// What is shown

function element(tag, parent, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function clock(seconds, digits) {
  if (seconds < 60) return `${seconds.toFixed(digits)}\u00a0s`;
  const time = new Date(Number(seconds.toFixed(digits)) * 1000);
  return `${Math.floor(time / 3_600_000)}:${time.toISOString().slice(14, 20 + digits)}`;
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
  return element("span", tallies.get(label).strip, { onclick: () => go(index), ariaHidden: true });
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
}

function showItem() {
  const { event_label: label, filename, onset, offset, confidence, start, stop, ...clip } = items[here];
  const { members } = tallies.get(label);
  $("#class").className = $("#class").textContent === label ? "" : "changed";
  $("#class").textContent = label;
  $("#place").textContent = [
    `${members.indexOf(here) + 1} of ${members.length} in this class`,
    filename,
    `${clock(onset, 2)} to ${clock(offset, 2)}`,
    ...(confidence === null ? [] : [`confidence ${confidence.toFixed(2)}`]),
  ].join(" · ");
  $("#detection").style.left = `${(100 * (onset - start)) / (stop - start)}%`;
  $("#detection").style.right = `${(100 * Math.max(stop - offset, 0)) / (stop - start)}%`;
  $(".playhead").style.left = "-2px";
  document.querySelectorAll(".ticks span").forEach((tick, step, { length }) => {
    tick.textContent = clock(start + ((stop - start) * step) / (length - 1), data.slow > 1 ? 2 : 1);
  });
  $("#fault").hidden = !clip.fault;
  $("#fault").textContent = `No audio: ${clip.fault}`;
  $("#top").textContent = clip.fault ? "" : `${clip.rate / 2000} kHz`;
  for (const button of $("#verdicts").children) button.disabled = Boolean(clip.fault);
  audio.pause();
  if (!clip.fault) [$("img").src, audio.src] = [clip.image, clip.sound];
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
  return items.findIndex((item, index) => index >= from && item.sound && !answerTo(index).verdict);
}

function answer(verdict, label = "") {
  remember("history", [...recall("history", []).slice(-999), [here, answerTo(here)]]);
  remember(here, { verdict, label });
  remember("unsaved", true);
  if (!verdict) return tell("Cleared.");
  let news = `${described({ verdict, label })}: ${items[here].event_label}.`;
  const next = firstUnjudged(here + 1);
  if (next >= 0) {
    go(next);
  } else {
    audio.pause();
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
let chosen = 0;

function choose(place) {
  chosen = Math.min(Math.max(place, 0), choices.length - 1);
  [...$("#choices").children].forEach((line, index) => (line.ariaSelected = index === chosen));
  $("#typed").setAttribute("aria-activedescendant", `choice${chosen}`);
  $(`#choice${chosen}`)?.scrollIntoView({ block: "nearest" });
}

function offer() {
  const typed = $("#typed").value.normalize().replace(/[\s\p{Cc}]+/gu, " ").trim();
  const used = recall("history", []).map(([index]) => answerTo(index).label).filter(Boolean);
  const known = [...new Set([...used.reverse(), ...data.classes])];
  const rank = (name) => (loosely(name) === loosely(typed) ? -1 : loosely(name).indexOf(loosely(typed)));
  choices = known
    .filter((name) => (typed ? loosely(name).includes(loosely(typed)) : name !== items[here].event_label))
    .sort((a, b) => rank(a) - rank(b));
  if (typed && !choices.some((name) => rank(name) < 0)) choices.push(typed);
  // The table's readers take `none` and the like for an empty cell.
  choices = choices.filter((name) => !data.nothing.includes(name.toLowerCase()));
  $("#choices").replaceChildren();
  choices.forEach((name, index) => {
    const textContent = known.includes(name) ? name : `New class: ${name}`;
    const onclick = () => relabel(name);
    element("li", $("#choices"), { id: `choice${index}`, role: "option", textContent, onclick });
  });
  choose(0);
}

function relabel(name) {
  if (!name) return;
  $("dialog").close();
  $("#typed").blur();
  if (name === items[here].event_label) answer("accept");
  else answer("relabel", name);
}

function askForClass() {
  $("#typed").value = "";
  $("dialog").showModal();
  offer();
}

// Keys and buttons

const actions = {
  accept: () => answer("accept"),
  reject: () => answer("reject"),
  relabel: askForClass,
  play: playDetection,
  whole: () => play(0),
  back: () => go(here - 1),
  skip: () => go(here + 1),
  unjudged: goToUnjudged,
  clear: () => answer(""),
  undo,
  save,
};
const buttons = {};
for (const button of document.querySelectorAll("button")) {
  buttons[button.ariaKeyShortcuts.toLowerCase()] = button;
  button.onclick = actions[button.id];
}
// A click leaves no focus behind, or Space would press that button again.
for (const control of document.querySelectorAll("button, .buttons label, .buttons input")) {
  control.onmousedown = (event) => event.preventDefault();
}

addEventListener("keydown", (event) => {
  if ($("dialog").open || event.altKey) return;
  // Space has no letter, and a keyboard of another script has its keys in the same places.
  const key = (/^[!-~]+$/.test(event.key) ? event.key : event.code.replace("Key", "")).toLowerCase();
  const button = event.ctrlKey || event.metaKey ? { s: $("#save"), z: $("#undo") }[key] : buttons[key];
  if (!button || (key === "space" && event.target.matches("button, input"))) return;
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
$("dialog").onclick = ({ target }) => target === $("dialog") && target.close();
$(".spectrogram").onclick = ({ currentTarget, clientX }) => {
  const { left, width } = currentTarget.getBoundingClientRect();
  play((played(items[here].stop) * (clientX - left)) / width);
};
$("#autoplay").checked = recall("autoplay", true);
$("#autoplay").onchange = ({ target }) => remember("autoplay", target.checked);
audio.onplay = follow;
addEventListener("storage", showVerdicts);
addEventListener("beforeunload", (event) => {
  if (unstored.size && recall("unsaved", false)) event.preventDefault();
});
remember("place", here); // To learn at once whether the browser keeps anything.
showItem();
