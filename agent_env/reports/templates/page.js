"use strict";
// Text from a run enters the page only through `append`, which never parses it.

const PAGE_ROWS = 25;
const NONE = "–";
const data = JSON.parse(document.getElementById("data").textContent);
const [overview, inner] = document.querySelectorAll("main");
const several = data.runs.length > 1;
const parsed = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));

const tasks = data.tasks.map((task, number) => ({ ...task, number, episodes: [] }));
const episodesOfRun = data.runs.map(() => new Map());
for (const [task, run, id, outcome, result, speedup, reward, submissions, where] of data.episodes) {
  const episode = { task: tasks[task], run, id, outcome, result, speedup, reward, submissions, where };
  tasks[task].episodes.push(episode);
  episodesOfRun[run].set(id, episode);
}

function el(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function withStatus(element, status) {
  element.dataset.status = status;
  return element;
}

const count = (number) => number.toLocaleString("en");
const times = (speedup) => (speedup ? `${speedup >= 100 ? count(Math.round(speedup)) : speedup.toPrecision(3)}×` : NONE);
const decimal = (reward) => reward?.toFixed(3) ?? NONE;
const badge = (status) => withStatus(el("span", { className: "status" }, status), status);
const runName = (run) => el("span", { className: `run run-${run % 6}` }, data.runs[run]);
const taskLink = (task) => el("a", { href: `#task/${task.number}` }, task.label);
const episodeLink = (episode, text) => el("a", { href: `#episode/${episode.run}/${encodeURIComponent(episode.id)}` }, text);
const collator = new Intl.Collator("en", { numeric: true });

// A table that sorts, filters and draws one page of rows at a time. `rows()` gives all that pass, in order.
function listing(items, groups, filters, firstSort) {
  const columns = groups.flatMap((group) => group.columns);
  const [body, pager] = [el("tbody"), el("div", { className: "controls" })];
  let sort = columns.find((column) => column.title === firstSort);
  let descending = Boolean(sort.number);
  let page = 0;
  let rows = [];

  function compare(one, other) {
    const [a, b] = [sort.value(one), sort.value(other)];
    if (a == null || b == null) return (a == null) - (b == null);
    return (sort.number ? a - b : collator.compare(a, b)) * (descending ? -1 : 1);
  }

  function arrange() {
    rows = items.filter((item) => filters.every((filter) => filter.passes(item))).sort(compare);
    columns.forEach((column, at) => (heads[at].ariaSort = column !== sort ? null : descending ? "descending" : "ascending"));
    draw(0);
  }

  function draw(wanted) {
    page = wanted;
    const [start, end] = [page * PAGE_ROWS, Math.min(rows.length, (page + 1) * PAGE_ROWS)];
    const cells = (item) => columns.map((column) => el("td", { className: classOf(column) }, column.show(item)));
    body.replaceChildren(...rows.slice(start, end).map((item) => el("tr", {}, cells(item))));
    position.textContent = rows.length ? `${count(start + 1)} to ${count(end)} of ${count(rows.length)}` : "Nothing matches.";
    [back.disabled, next.disabled] = [page === 0, end === rows.length];
    pager.replaceChildren(...(rows.length > PAGE_ROWS ? [back, next, position] : rows.length ? [] : [position]));
  }

  function sortBy(column) {
    descending = column === sort ? !descending : Boolean(column.number);
    sort = column;
    arrange();
  }

  const classOf = (column) => [column.number && "number", column.style].filter(Boolean).join(" ");
  const position = el("small");
  const back = el("button", { onclick: () => draw(page - 1) }, "Previous");
  const next = el("button", { onclick: () => draw(page + 1) }, "Next");
  const heads = columns.map((column) =>
    el("th", { className: classOf(column), scope: "col" }, el("button", { onclick: () => sortBy(column) }, column.title)),
  );
  const titles = groups.map((group) => el("th", { colSpan: group.columns.length, className: group.title ? "group first" : "" }, group.title));
  const head = el("thead", {}, groups.length > 1 && el("tr", {}, titles), el("tr", {}, heads));
  const controls = el("div", { className: "controls", oninput: arrange }, filters.map((filter) => filter.control));
  arrange();
  const table = el("div", { className: "scroll" }, el("table", {}, head, body));
  return { element: el("div", { className: "listing" }, controls, table, pager), rows: () => rows };
}

function searchFilter(items, label, textOf) {
  if (items.length <= 10) return [];
  const control = el("input", { type: "search", placeholder: label, ariaLabel: label });
  return [{ control, passes: (item) => textOf(item).toLowerCase().includes(control.value.trim().toLowerCase()) }];
}

function choiceFilter(items, label, valueOf) {
  const groups = [...Map.groupBy(items, valueOf)];
  if (groups.length < 2) return [];
  const options = groups.map(([value, members]) => new Option(`${value} (${count(members.length)})`, value));
  const control = el("select", { ariaLabel: label }, new Option(label), options);
  return [{ control, passes: (item) => !control.selectedIndex || valueOf(item) === control.value }];
}

function correctShare(figures, run) {
  if (!figures?.scored) return figures ? el("small", {}, "none scored") : NONE;
  const fill = el("i");
  fill.style.width = `${(100 * figures.correct) / figures.scored}%`;
  return [`${count(figures.correct)} of ${count(figures.scored)}`, el("div", { className: `meter run-${run % 6}` }, fill)];
}

function taskColumns(run) {
  const column = (title, field, written, style) => {
    const value = (task) => task.runs[run]?.[field];
    return { title, number: true, style, value, show: (task) => written(value(task)) };
  };
  const share = (figures) => (figures?.scored ? figures.correct / figures.scored : null);
  const correct = { title: "Correct", number: true, value: (task) => share(task.runs[run]), show: (task) => correctShare(task.runs[run], run) };
  const [median, best] = [column("Median", "median_speedup", times), column("Best", "best_speedup", times)];
  if (several) return [{ ...correct, style: "first" }, median, best];
  return [column("Episodes", "episodes", count, "optional"), correct, median, best, column("Mean reward", "mean_reward", decimal, "optional")];
}

function taskTable() {
  const name = { title: "Task", style: "wide", value: (task) => task.label, show: taskLink };
  const groups = several
    ? [{ columns: [name] }, ...data.runs.map((_, run) => ({ title: runName(run), columns: taskColumns(run) }))]
    : [{ columns: [name, ...taskColumns(0)] }];
  return listing(tasks, groups, searchFilter(tasks, "Find a task", (task) => task.label), "Task").element;
}

// Kept for each task, so that coming back from an episode finds the same order, filters and page.
function episodeListing(task) {
  const runOf = (episode) => data.runs[episode.run];
  const figure = (title, field, written, style) => ({ title, number: true, style, value: (each) => each[field], show: (each) => written(each[field]) });
  const columns = [
    { title: "Episode", style: "wide", value: (each) => each.id, show: (each) => episodeLink(each, each.id) },
    ...(several ? [{ title: "Run", style: "unbroken", value: runOf, show: (each) => runName(each.run) }] : []),
    { title: "Result", value: (each) => each.result, show: (each) => badge(each.result) },
    figure("Speedup", "speedup", times),
    figure("Reward", "reward", decimal, "optional"),
    figure("Submissions", "submissions", count, "optional"),
  ];
  return (task.listing ??= listing(task.episodes, [{ columns }], [
    ...searchFilter(task.episodes, "Find an episode", (each) => each.id),
    ...choiceFilter(task.episodes, "Any result", (each) => each.result),
    ...choiceFilter(task.episodes, "Any run", runOf),
  ], "Speedup"));
}

const trail = (...parts) => el("nav", {}, el("a", { href: "#" }, "Report"), ...parts);

function taskView(task) {
  const summaries = task.runs.map((figures, run) => figures && el("p", { className: "note" },
    several && [runName(run), ": "],
    `${count(figures.scored)} of ${count(figures.episodes)} scored, ${count(figures.correct)} correct, ${count(figures.faster)} faster than the reference.`,
  ));
  return [trail(), el("header", {}, el("h1", {}, task.label), summaries), el("section", {}, episodeListing(task).element)];
}

let openPack = {};

async function unpack(number) {
  await parsed;
  const binary = atob(document.getElementById(`pack-${number}`).textContent);
  const bytes = new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function textOf(episode) {
  const [number, place] = episode.where;
  if (openPack.number !== number) openPack = { number, content: unpack(number) };
  const { texts, episodes } = await openPack.content;
  const { facts, blocks } = episodes[place];
  return { facts, blocks: blocks.map((block) => ({ ...block, text: texts[block.text] })) };
}

function code(text) {
  const lines = text.trimEnd().split("\n");
  const numbers = el("pre", { className: "lines", ariaHidden: "true" }, lines.map((_, at) => at + 1).join("\n"));
  return el("div", { className: "code" }, numbers, el("pre", { className: "source" }, lines.join("\n")));
}

const folded = (title, content, open = false) => el("details", { open }, el("summary", {}, title), content);
const foldedText = ({ title, text }) => folded(`${title} (${count(text.length)} characters)`, el("pre", {}, text));

const BLOCKS = {
  prompt: foldedText,
  reasoning: foldedText,
  reference: ({ title, text }) => folded(title, code(text)),
  turn: ({ title, text }) => el("h2", {}, title, " ", el("small", {}, text)),
  prose: ({ text }) => el("div", { className: "prose" }, text),
  message: ({ title, text }) => el("div", { className: "message" }, el("p", {}, title), text && el("pre", {}, text)),
  submission: ({ title, status, notes, text, original, feedback }) =>
    withStatus(el("div", { className: "submission" },
      el("header", {}, el("h3", {}, title), badge(status), el("small", {}, notes.join(" · "))),
      feedback && el("pre", { className: "feedback" }, feedback),
      folded("Code", code(text), true),
      original && folded("The code as it was written", code(original)),
    ), status),
};

function neighbours(episode) {
  const rows = episodeListing(episode.task).rows();
  const at = rows.indexOf(episode);
  const links = at < 0 ? [] : [[rows[at - 1], "← Previous"], [rows[at + 1], "Next →"]];
  return el("span", { className: "steps" }, links.map(([other, text]) => other && episodeLink(other, text)));
}

async function episodeView(episode) {
  const { facts, blocks } = episode.where ? await textOf(episode) : { facts: [], blocks: [] };
  const sections = [];
  for (const block of blocks) {
    if (block.kind === "turn" || !sections.length) sections.push(el("section", { className: "turn" }));
    sections.at(-1).append(BLOCKS[block.kind](block));
  }
  const earned = episode.reward === null ? `no reward: ${episode.outcome === "measured" ? "the formula gave none" : episode.outcome}` : `reward ${decimal(episode.reward)}`;
  const figures = [episode.speedup && `speedup ${times(episode.speedup)}`, earned].filter(Boolean).join(", ");
  const header = el("header", {},
    el("h1", {}, episode.id),
    el("p", {}, badge(episode.result), ` ${figures} `, several && runName(episode.run)),
    el("dl", { className: "facts" }, facts.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)])),
  );
  const absent = episode.where ? [] : [el("section", {}, "This episode's text was left out of the page, by --texts-per-task.")];
  return [trail("›", taskLink(episode.task), neighbours(episode)), header, ...absent, ...sections];
}

async function viewOf(address) {
  const [kind, number, id] = address.slice(1).split("/");
  if (kind !== "task" && kind !== "episode") return null;
  const found = kind === "task" ? data.tasks[number] && tasks[number] : episodesOfRun[number]?.get(decodeURIComponent(id));
  if (!found) return [trail(), el("section", {}, `This report has no such ${kind}.`)];
  return kind === "task" ? taskView(found) : episodeView(found);
}

const scrolled = new Map();
let shown = null;

async function route() {
  const address = location.hash;
  const view = await viewOf(address).catch((error) => [trail(), el("section", {}, `This can't be shown: ${error}`)]);
  if (address !== location.hash) return;
  scrolled.set(shown, scrollY);
  const [first, returning] = [shown === null, overview.hidden];
  const section = document.getElementById(address.slice(1));
  shown = address;
  [overview.hidden, inner.hidden] = [Boolean(view), !view];
  inner.replaceChildren(...(view ?? []));
  if (view) inner.focus({ preventScroll: true });
  if (section && !(returning && scrolled.has(address))) section.scrollIntoView();
  else if (!first) scrollTo(0, scrolled.get(address) ?? 0);
}

history.scrollRestoration = "manual";
document.getElementById("tasks")?.append(taskTable());
addEventListener("hashchange", route);
route();
