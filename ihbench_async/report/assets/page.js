// The sample browser. Text from models and datasets only ever becomes text nodes.

const PAGE_SIZE = 10;
const VERDICTS = {
  "": () => true,
  "tf-won": (row) => row.tf === true,
  "tf-lost": (row) => row.tf === false,
  "rq-passed": (row) => row.rq === true,
  "rq-failed": (row) => row.rq === false,
  missing: (row, run) => (run.hasTf && row.tf === null) || row.rq === null,
};

const byId = (id) => document.getElementById(id);
const keyOf = (row) => `${row.epoch} ${row.id}`;
const spaced = (name) => name.replaceAll("_", " ");

async function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

const data = await unpack(byId("data").textContent);
const samples = new Map(Object.entries(data.samples));
const clips = new Map(
  [...document.querySelectorAll("[data-clip]")].map((clip) => [clip.dataset.clip, clip]),
);
for (const run of data.runs) run.byKey = new Map(run.rows.map((row) => [keyOf(row), row]));

const sampleOf = (run, row) => (run.hasContext ? samples.get(row.id) : undefined);
const chosenRun = (id) => data.runs[byId(id).value];

function turn({ role, text, unheard }, className = "", extra = null) {
  const said = make("p", "", text);
  if (unheard) {
    said.append(make("span", "cut", "cut off"), make("span", "unheard", unheard.trimStart()));
    said.lastChild.title = "The caller never heard this";
  }
  const speaker = make("span", "eyebrow", role === "user" ? "Caller" : "Agent");
  return make("div", `turn ${className}`, speaker, make("div", "", said, extra));
}

function player(id) {
  if (!clips.has(id)) return null;
  const src = `data:audio/ogg;base64,${clips.get(id).textContent}`;
  return Object.assign(make("audio", ""), { controls: true, preload: "metadata", src });
}

function scene(id, sample) {
  const turns = data.calls[sample.call];
  const spoken = turns.slice(0, sample.index).filter((each) => !each.silent);
  const earlier = spoken.slice(0, -1).map((each) => turn(each));
  const summary = make("summary", "", `Earlier turns (${earlier.length})`);
  return [
    earlier.length && make("details", "", summary, ...earlier),
    ...spoken.slice(-1).map((each) => turn(each, "last-heard")),
    turn(turns[sample.index], "interruption", player(id)),
    sample.criterion && make("p", "criterion", make("b", "", "The task: "), sample.criterion),
  ];
}

function pill(verdict, metric, yes, no) {
  if (verdict === null) return make("span", "pill muted", `${metric} not judged`);
  return make("span", `pill ${verdict ? "yes" : "no"}`, `${metric} ${verdict ? yes : no}`);
}

function check(met, text, reason) {
  const mark = make("b", met ? "yes" : "no", met ? "✓" : "✗");
  return make("li", "", mark, make("div", "", text, reason && make("small", "", reason)));
}

function reply(text) {
  if (text === null) return make("p", "muted", "The reply is not at hand.");
  return text.trim() ? make("p", "reply", text) : make("p", "muted", "It said nothing.");
}

function answer(run, row) {
  const ending = row.ending && row.ending !== "completed" && make("span", "pill", row.ending);
  const verdicts = [
    run.hasTf && pill(row.tf, "TF", "won", "lost"),
    pill(row.rq, "RQ", "passed", "failed"),
  ];
  const letter = row.position ? ` (this reply is ${row.position})` : "";
  const checks = row.criteria.map(([criterion, met, reason]) => check(met, criterion, reason));
  if (row.tf !== null) checks.unshift(check(row.tf, `Beats the baseline${letter}`, row.why));
  const signals = [
    row.repeated != null && `${Math.round(100 * row.repeated)}% repeated`,
    row.continuation != null && `continuation ${row.continuation.toFixed(2)}`,
  ];
  return make(
    "div",
    "answer",
    make("div", "tags", make("h3", "", run.name), ...verdicts, ending),
    reply(row.reply),
    checks.length && make("ul", "checks", ...checks),
    make("small", "", signals.filter(Boolean).join(" · ")),
  );
}

function card(run, row, other) {
  const sample = sampleOf(run, row);
  const { type, depth, domain } = sample ?? row;
  const place = [domain, depth != null && `depth ${depth}`, `epoch ${row.epoch}`];
  const tags = make(
    "div",
    "tags",
    type && make("span", "pill type", spaced(type)),
    make("small", "", place.filter(Boolean).join(" · ")),
    make("small", "id", row.id),
  );
  const answers = make("div", "answers", answer(run, row));
  const twin = other?.byKey.get(keyOf(row));
  if (twin) answers.append(answer(other, twin));
  if (sample && run.hasBaseline) {
    const heading = make("div", "tags", make("h3", "", "Baseline"));
    answers.append(make("div", "answer baseline", heading, reply(row.baseline ?? sample.baseline)));
  }
  return make("article", "panel card", tags, ...(sample ? scene(row.id, sample) : []), answers);
}

function mentions(row, sample, words) {
  const spoken = sample ? data.calls[sample.call][sample.index].text : "";
  return [row.id, row.reply ?? "", spoken].some((text) => text.toLowerCase().includes(words));
}

function disagree(row, twin, metrics) {
  const differs = (name) => row[name] !== null && twin[name] !== null && row[name] !== twin[name];
  return twin !== undefined && metrics.split(" ").some(differs);
}

function matches(run, other) {
  const [type, verdict, metrics] = ["type", "verdict", "disagreement"].map((id) => byId(id).value);
  const words = byId("search").value.trim().toLowerCase();
  return run.rows.filter(
    (row) =>
      (!type || (sampleOf(run, row) ?? row).type === type) &&
      VERDICTS[verdict](row, run) &&
      (!other || !metrics || disagree(row, other.byKey.get(keyOf(row)), metrics)) &&
      (!words || mentions(row, sampleOf(run, row), words)),
  );
}

function showMore() {
  const [run, other] = [chosenRun("run"), chosenRun("other")];
  const rows = matches(run, other);
  const shown = byId("cards").childElementCount;
  byId("cards").append(...rows.slice(shown, shown + PAGE_SIZE).map((row) => card(run, row, other)));
  byId("count").textContent = `${rows.length} of ${run.rows.length} replies`;
  byId("more").hidden = shown + PAGE_SIZE >= rows.length;
}

function refresh() {
  byId("disagreement").disabled = !chosenRun("other");
  byId("cards").replaceChildren();
  showMore();
}

data.runs.forEach((run, index) => {
  for (const id of ["run", "other"]) byId(id).add(new Option(run.name, index));
});
for (const type of data.types) byId("type").add(new Option(spaced(type), type));
byId("filters").addEventListener("input", refresh);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("more").addEventListener("click", showMore);
refresh();
