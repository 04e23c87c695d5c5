// Names come from the user's data, so they only ever become text nodes.
const INTERVAL_MS = 1000;
const TIMEOUT_MS = 20000;
const TILES = 16;

const byId = (id) => document.getElementById(id);
const form = byId("choice");
let datasets = {};
let previews = 0;

const count = (value) => Math.round(value).toLocaleString("en");
const percent = (share) => `${Math.round(share * 100)}%`;
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
// Control characters are spelt out, so that a name cannot hide or reorder the text around it.
const visible = (text) => text.replace(/\p{C}/gu, (c) => `\\u${c.codePointAt(0).toString(16).padStart(4, "0")}`);

function inUnits(value, units, digits) {
  const [unit, size] = units.find(([, size]) => value >= size) ?? units.at(-1);
  return `${(value / size).toFixed(size > 1 ? digits : 0)} ${unit}`;
}
const bytes = (value) => inUnits(value, [["TB", 1e12], ["GB", 1e9], ["MB", 1e6], ["kB", 1e3], ["B", 1]], 1);
const duration = (seconds) => inUnits(seconds, [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]], 0);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return node;
}

const faint = (tag, text) => element(tag, { className: "faint" }, text);
const bar = (share) =>
  element("span", {}, element("progress", { value: share }), element("span", { className: "share" }, percent(share)));

// What has not changed is left alone, so that a file's name can be selected and copied.
function update(id, nodes) {
  const old = [...byId(id).children];
  if (old.length !== nodes.length) byId(id).replaceChildren(...nodes);
  else nodes.forEach((node, place) => node.isEqualNode(old[place]) || old[place].replaceWith(node));
}

function fill(id, rows, ifEmpty = "") {
  const lines = rows.map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell))));
  const nothing = element("tr", {}, element("td", { colSpan: 6, className: "faint" }, ifEmpty));
  update(id, lines.length ? lines : [nothing]);
}

async function get(path) {
  // Resolved here, because fetch refuses a relative path on a page whose own address holds a user name.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new Error("the daemon does not answer");
  });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

function showVerdict(bottleneck, heading, reason) {
  byId("verdict").dataset.bottleneck = bottleneck;
  if (byId("bottleneck").textContent !== heading) byId("bottleneck").textContent = heading;
  byId("reason").textContent = sentence(reason);
  byId("live").classList.toggle("stale", bottleneck === "lost");
}

function figures({ rates, load, queues, memory, cache, ...status }) {
  const hits = cache.hit_share === null ? "\u2013" : percent(cache.hit_share);
  const entries = cache.entry_hit_share === null ? "" : `; JPEG entry points ${percent(cache.entry_hit_share)}`;
  const held = cache.limit ? `${bytes(cache.cache_bytes)} of ${bytes(cache.limit)}${entries}` : "the cache is off";
  const chunks = `chunks: ${queues.chunks_at_workers} at workers, ${queues.chunks_in_transit} in transit`;
  return [
    ["Samples/s", count(rates.samples_sent_per_s), `${bytes(rates.bytes_sent_per_s)}/s`],
    ["Worker load", percent(load.workers), `collector ${percent(load.collector)}`],
    ["Rows asked", count(queues.rows_asked), chunks],
    ["Cache hits", hits, held],
    ["Memory", bytes(memory.used), `of ${bytes(memory.limit)}`],
    ["Bad records", count(status.bad_records), `restarts: ${count(status.restarts)}`],
  ].map(([name, value, note]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value), faint("dd", note)));
}

function showStatus(status) {
  const { bottleneck, text } = status.verdict;
  showVerdict(bottleneck, bottleneck === "idle" ? "Idle" : `Bottleneck: ${bottleneck}`, text);
  byId("about").textContent = `${status.version} at ${visible(status.address)}, up ${duration(status.uptime_s)}`;
  update("figures", figures(status));
  fill("streams", status.streams.map((s) => [
    `${s.id}`, s.dataset, count(s.position), count(s.rows_asked),
    ...(s.waiting === null ? ["\u2013", "starting"] : [count(s.samples_per_s), bar(s.waiting)]),
  ]), "No stream is open.");
  fill("workers", status.workers.map((w) => [
    `${w.number}`, `${w.pid}`, count(w.samples_per_s), percent(w.storage_wait), percent(w.cpu_wait),
    w.ready ? bar(w.load) : "restarting",
  ]));
  byId("faults").hidden = !status.latest_bad_records.length;
  fill("bad", status.latest_bad_records.map((bad) => [bad.dataset, bad.key, bad.reason]));
  if (JSON.stringify(status.datasets) !== JSON.stringify(datasets)) showDatasets(status.datasets);
}

function showDatasets(served) {
  datasets = served;
  const names = Object.keys(served);
  const select = form.elements.dataset;
  const chosen = [select.value, "train"].find((name) => names.includes(name)) ?? names[0];
  select.replaceChildren(...names.map((name) => element("option", { value: name, selected: name === chosen }, name)));
  showPreview();
}

function tile({ image, key, caption, text, position, problem }) {
  const picture = image
    ? element("img", { src: image, alt: caption })
    : element("div", { className: "problem" }, problem);
  picture.addEventListener("load", () => picture.classList.toggle("small", picture.naturalWidth < picture.width));
  const name = element("bdi", { className: problem ? "problem" : "" }, [problem, caption].filter(Boolean).join(": "));
  const heading = element("div", { className: "heading" }, name, faint("span", `${position}`));
  const file = element("bdi", { className: "key faint" }, key);
  const texts = text ? [element("bdi", { className: "text" }, text)] : [];
  return element("figure", {}, picture, element("figcaption", {}, ...texts, heading, file));
}

function showTargets(targets) {
  const select = form.elements.targets;
  const names = ["", ...targets.filter((name) => name !== "transform")];
  const option = (name) => element("option", { value: name, selected: name === select.value }, name || "the recipe's");
  select.replaceChildren(...names.map(option));
  select.parentElement.hidden = names.length === 1;
}

async function showPreview() {
  const dataset = datasets[form.elements.dataset.value];
  if (!dataset || !form.reportValidity()) return;
  const query = new URLSearchParams([...new FormData(form), ["count", TILES]]);
  const request = ++previews;
  byId("png").href = `preview.png?${query}`;
  const about = `${count(dataset.size)} records, ${count(dataset.classes)} classes`;
  byId("recipe").textContent = `${about}: ${visible(dataset.recipe)}`;
  byId("tiles").classList.add("stale");
  const { tiles, targets, error } = await get(`preview.json?${query}`).catch((error) => ({ tiles: [], error }));
  if (request !== previews) return;
  byId("note").textContent = error?.message ?? "";
  if (targets) showTargets(targets);
  byId("tiles").classList.toggle("wide", tiles.some(({ width }) => width > 256));
  byId("tiles").replaceChildren(...tiles.map(tile));
  byId("tiles").classList.remove("stale");
}

async function pollStatus() {
  try {
    if (!document.hidden) showStatus(await get("status.json"));
  } catch (error) {
    showVerdict("lost", "No answer", error.message);
  }
  setTimeout(pollStatus, INTERVAL_MS);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  showPreview();
});
form.elements.dataset.addEventListener("change", () => {
  showTargets([]);
  showPreview();
});
form.elements.targets.addEventListener("change", showPreview);
byId("next").addEventListener("click", () => {
  if (!form.reportValidity()) return;
  form.elements.position.value = BigInt(form.elements.position.value) + BigInt(TILES);
  showPreview();
});
pollStatus();
