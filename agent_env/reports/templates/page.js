"use strict";
// Text from a run enters the page only through `append`, which never parses it.

const [PAGE_ROWS, PACK_POLL_MS] = [25, 20];
const [DIFF_CONTEXT, SHORT_DIFF_LINES, MOST_DIFF_CELLS] = [3, 40, 4e6];
const NONE = "–";
const data = JSON.parse(document.getElementById("data").textContent);
const [overview, inner] = document.querySelectorAll("main");
const several = data.runs.length > 1;

const tasks = data.tasks.map((task) => ({ ...task, episodes: [] }));
const taskNamed = new Map(tasks.map((task) => [task.label, task]));
const episodesOfRun = data.runs.map(() => new Map());
const episodes = data.episodes.map(([task, run, id, outcome, result, speedup, reward, submissions, step, where]) => {
  const episode = { task: tasks[task], run, id, outcome, result, speedup, reward, submissions, step, where };
  tasks[task].episodes.push(episode);
  episodesOfRun[run].set(id, episode);
  return episode;
});

// What a reader had set up is kept over a reload, and over a visit to another page.
const STORE = `kernel-report ${location.pathname}`;
const kept = (() => {
  const fresh = { listings: {}, places: {} };
  try {
    const isBack = performance.getEntriesByType("navigation")[0].type !== "navigate";
    return (isBack && JSON.parse(sessionStorage.getItem(STORE))) || fresh;
  } catch {
    return fresh;
  }
})();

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
const signed = (number, digits) => number.toLocaleString("en", { signDisplay: "exceptZero", minimumFractionDigits: digits, maximumFractionDigits: digits });
const link = (text, ...address) => el("a", { href: `#${address.map(encodeURIComponent).join("/")}` }, text);
const taskLink = (task) => link(task.label, "task", task.label);
// An entry of a list is an episode that also says which submission to land on.
const episodeLink = (episode, text) => link(text, "episode", episode.run, episode.id, ...(episode.landing ?? []));
const collator = new Intl.Collator("en", { numeric: true });

// Says so while a table is wider than the window, since a phone shows no scroll bar.
function withSidewaysHint(scroller) {
  const hint = el("p", { className: "note sideways", hidden: true }, "Scroll sideways for more columns →");
  const watch = new ResizeObserver(() => (hint.hidden = scroller.scrollWidth <= scroller.clientWidth + 1));
  [scroller, scroller.firstElementChild].forEach((each) => watch.observe(each));
  return hint;
}

// A table that sorts, filters and draws one page of rows at a time. `rows()` gives all that pass, in order.
function listing(name, items, groups, filters, firstSort) {
  const columns = groups.flatMap((group) => group.columns);
  const first = columns.findIndex((column) => column.title === firstSort);
  const state = (kept.listings[name] ??= { sort: first, descending: Boolean(columns[first]?.number), page: 0, values: [] });
  const [body, pager] = [el("tbody"), el("div", { className: "pager" })];
  let rows = [];

  function compare(one, other) {
    const sort = columns[state.sort];
    const [a, b] = [sort.value(one), sort.value(other)];
    if (a == null || b == null) return (a == null) - (b == null);
    return ((sort.number ? a - b : collator.compare(a, b)) || sort.tie?.(one, other) || 0) * (state.descending ? -1 : 1);
  }

  function arrange(page = 0) {
    state.values = filters.map((filter) => filter.control.value);
    rows = items.filter((item) => filters.every((filter) => filter.passes(item)));
    if (columns[state.sort]) rows.sort(compare);
    heads.forEach((head, at) => (head.ariaSort = at !== state.sort ? null : state.descending ? "descending" : "ascending"));
    draw(page);
  }

  function draw(wanted) {
    const last = Math.max(0, Math.ceil(rows.length / PAGE_ROWS) - 1);
    state.page = Math.max(0, Math.min(last, wanted));
    const [start, end] = [state.page * PAGE_ROWS, Math.min(rows.length, (state.page + 1) * PAGE_ROWS)];
    const cells = (item) => columns.map((column) => el("td", { className: classOf(column) }, column.show(item)));
    body.replaceChildren(...rows.slice(start, end).map((item) => el("tr", {}, cells(item))));
    position.textContent = !rows.length ? "Nothing matches." : last ? `${count(start + 1)} to ${count(end)} of ${count(rows.length)}` : "";
    // A disabled button would lose the keyboard's focus.
    [back.ariaDisabled, next.ariaDisabled] = [String(state.page === 0), String(state.page === last)];
    back.hidden = next.hidden = !last;
  }

  function turn(by) {
    const top = element.getBoundingClientRect().top;
    draw(state.page + by);
    // The browser would hold what is below the table in place, and so push a shorter page off the screen.
    if (top < 0) element.scrollIntoView();
    else scrollBy(0, element.getBoundingClientRect().top - top);
  }

  function sortBy(at) {
    state.descending = at === state.sort ? !state.descending : Boolean(columns[at].number);
    state.sort = at;
    arrange();
  }

  const classOf = (column) => [column.number && "number", column.style].filter(Boolean).join(" ");
  const position = el("small", { role: "status" });
  const back = el("button", { onclick: () => turn(-1) }, "Previous");
  const next = el("button", { onclick: () => turn(1) }, "Next");
  pager.append(position, back, next);
  const heads = columns.map((column, at) =>
    el("th", { className: classOf(column), scope: "col" }, el("button", { onclick: () => sortBy(at) }, column.title)),
  );
  const titles = groups.map((group) => el("th", { colSpan: group.columns.length, className: group.title ? "group first" : "" }, group.title));
  const head = el("thead", {}, groups.length > 1 && el("tr", {}, titles), el("tr", {}, heads));
  const controls = el("div", { className: "controls", oninput: () => arrange() }, filters.map((filter) => filter.control), pager);
  filters.forEach(({ control }, at) => {
    // Or the browser would put its own text back, and say nothing of it.
    control.autocomplete = "off";
    control.value = state.values[at] ?? "";
  });
  arrange(state.page);
  const table = el("div", { className: "scroll" }, el("table", {}, head, body));
  const element = el("div", { className: "listing" }, controls, withSidewaysHint(table), table);
  return { element, rows: () => rows };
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
  const control = el("select", { ariaLabel: label }, new Option(label, ""), options);
  return [{ control, passes: (item) => !control.value || valueOf(item) === control.value }];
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

function changeColumns() {
  const column = (title, at, written) => {
    const value = (task) => task.change?.[at];
    const show = (change) => el("span", { className: change > 0 ? "better" : change < 0 ? "worse" : "" }, written(change));
    return { title, number: true, value, show: (task) => (value(task) == null ? NONE : show(value(task))) };
  };
  const reward = column("In reward", 1, (change) => signed(change, 3));
  const rate = column("In pass rate", 0, (change) => `${signed(100 * change, 0)} points`);
  return [{ ...rate, style: "first", tie: (one, other) => reward.value(one) - reward.value(other) }, reward];
}

function taskTable() {
  const name = { title: "Task", style: "wide", value: (task) => task.label, show: taskLink };
  const groups = several
    ? [{ columns: [name] }, { title: "Change", columns: changeColumns() }, ...data.runs.map((_, run) => ({ title: runName(run), columns: taskColumns(run) }))]
    : [{ columns: [name, ...taskColumns(0)] }];
  return listing("tasks", tasks, groups, searchFilter(tasks, "Find a task", (task) => task.label), several ? "In pass rate" : "Task").element;
}

function episodeListing(name, members, firstSort) {
  const runOf = (episode) => data.runs[episode.run];
  const figure = (title, field, written, style) => ({ title, number: true, style, value: (each) => each[field], show: (each) => written(each[field]) });
  const columns = [
    { title: "Episode", style: "wide", value: (each) => each.id, show: (each) => [episodeLink(each, each.id), !each.where && el("small", {}, " no text")] },
    ...(several ? [{ title: "Run", style: "unbroken", value: runOf, show: (each) => runName(each.run) }] : []),
    ...(members.some((each) => each.step !== null) ? [figure("Step", "step", (step) => (step === null ? NONE : count(step)))] : []),
    { title: "Result", value: (each) => each.result, show: (each) => badge(each.result) },
    figure("Speedup", "speedup", times),
    figure("Reward", "reward", decimal, "optional"),
    figure("Submissions", "submissions", count, "optional"),
  ];
  return listing(name, members, [{ columns }], [
    ...searchFilter(members, "Find an episode", (each) => each.id),
    ...choiceFilter(members, "Any result", (each) => each.result),
    ...choiceFilter(members, "Any run", runOf),
  ], firstSort);
}

const listingOfTask = (task) => (task.listing ??= episodeListing(`task ${task.label}`, task.episodes, "Speedup"));

// The episodes behind an error or a warning, each once, and those with a text first.
function listOf(run, key) {
  const list = Object.hasOwn(data.lists[run] ?? {}, key) && data.lists[run][key];
  if (list && !list.listing) {
    const firsts = Map.groupBy(list.episodes.keys(), (at) => list.episodes[at]);
    const members = [...firsts].map(([number, [at]]) => ({ ...episodes[number], landing: [list.submissions[at] + 1, key] }));
    members.sort((one, other) => !one.where - !other.where);
    Object.assign(list, { run, key, size: members.length, listing: episodeListing(`list ${run} ${key}`, members) });
  }
  return list;
}

const trail = (...parts) => el("nav", {}, el("a", { href: "#" }, "Report"), ...parts);

function taskView(task) {
  const summaries = task.runs.map((figures, run) => figures && el("p", { className: "note" },
    several && [runName(run), ": "],
    `${count(figures.scored)} of ${count(figures.episodes)} scored, ${count(figures.correct)} correct, ${count(figures.faster)} faster than the reference.`,
  ));
  return { title: task.label, parts: [trail(), el("header", {}, el("h1", {}, task.label), summaries), el("section", {}, listingOfTask(task).element)] };
}

function listView(list) {
  const title = list.title || "(no message)";
  const about = el("p", { className: "note" }, list.status && badge(list.status), ` In ${count(list.size)} episode${list.size > 1 ? "s" : ""}. `, several && runName(list.run));
  return { title, parts: [trail(), el("header", {}, el("h1", {}, title), about), el("section", {}, list.listing.element)] };
}

let openPack = {};

// A large page takes seconds to arrive. A pack is whole once the next has begun, so its episodes needn't wait for the rest.
async function packed(number) {
  const find = () => document.getElementById(`pack-${number}`);
  while (document.readyState === "loading" && !find()?.nextElementSibling) {
    await new Promise((resolve) => setTimeout(resolve, PACK_POLL_MS));
  }
  if (!find()) throw new Error("the file has been cut short");
  return find().content.textContent;
}

async function unpack(number) {
  const binary = atob(await packed(number));
  const bytes = new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function textOf(episode) {
  const [number, place] = episode.where;
  if (openPack.number !== number) openPack = { number, content: unpack(number) };
  const { texts, episodes: views } = await openPack.content;
  const { facts, blocks } = views[place];
  return { facts, blocks: blocks.map((block) => ({ ...block, text: texts[block.text] })) };
}

// Python ends a line at a lone carriage return, so what follows one in a comment is run. The others hide or reorder text.
const UNSEEN = /([\0-\x08\x0b-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff])/;
const linesOf = (text) => text.replaceAll("\r\n", "\n").replace(/\n+$/, "").split(/(?<=\r)|\n/);
const unseen = (character) =>
  el("span", { className: "unseen" }, character === "\r" ? "CR" : `U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`);

function codeLines(className, rows) {
  const element = el("pre", { className });
  rows.forEach(({ label, text, kind }, at) => {
    const line = el("span", { className: `line ${kind ?? ""}` });
    text.split(UNSEEN).forEach((part, place) => line.append(place % 2 ? unseen(part) : part));
    line.append(at < rows.length - 1 ? "\n" : "");
    line.dataset.label = label;
    element.append(line);
  });
  return element;
}

const code = (text) => codeLines("source", linesOf(text).map((line, at) => ({ label: at + 1, text: line })));

// By the longest common subsequence. Where that would take too long, all between the first and last change is replaced.
function changes(before, after) {
  let [start, tail] = [0, 0];
  const shorter = Math.min(before.length, after.length);
  while (start < shorter && before[start] === after[start]) start++;
  while (start + tail < shorter && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  const [a, b] = [before, after].map((lines) => lines.slice(start, lines.length - tail));
  const width = b.length + 1;
  const common = a.length * b.length <= MOST_DIFF_CELLS ? new Uint16Array((a.length + 1) * width) : null;
  for (let i = a.length - 1; common && i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      const at = i * width + j;
      common[at] = a[i] === b[j] ? common[at + width + 1] + 1 : Math.max(common[at + width], common[at + 1]);
    }
  }
  const rows = after.slice(0, start).map((text) => ({ text }));
  for (let [i, j] = [0, 0]; i < a.length || j < b.length; ) {
    const at = i * width + j;
    if (common && i < a.length && a[i] === b[j]) rows.push({ text: a[i++] }), j++;
    else if (i < a.length && (j === b.length || !common || common[at + width] >= common[at + 1])) rows.push({ text: a[i++], kind: "removed" });
    else rows.push({ text: b[j++], kind: "added" });
  }
  return rows.concat(after.slice(after.length - tail).map((text) => ({ text })));
}

function diff(previous, text) {
  const rows = changes(linesOf(previous.text), linesOf(text));
  const [added, removed] = ["added", "removed"].map((kind) => rows.filter((row) => row.kind === kind).length);
  const name = previous.title.toLowerCase().split(",")[0];
  if (!added && !removed) return el("p", { className: "note" }, `The code is the same as in ${name}.`);
  const shown = [];
  rows.forEach((row, at) => {
    if (rows.slice(Math.max(0, at - DIFF_CONTEXT), at + DIFF_CONTEXT + 1).some((near) => near.kind)) {
      shown.push({ ...row, label: { added: "+", removed: "−" }[row.kind] ?? "" });
    } else if (shown.at(-1)?.kind !== "skipped") shown.push({ label: "", text: "…", kind: "skipped" });
  });
  // The diff of a rewrite says less than the code does.
  return folded(`Changes from ${name} (+${count(added)} −${count(removed)})`, codeLines("diff", shown), added + removed <= SHORT_DIFF_LINES);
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
  submission: ({ title, number, paid, status, notes, text, original, feedback }, previous) =>
    withStatus(el("div", { className: "submission", id: `submission-${number + 1}`, tabIndex: -1 },
      el("header", {}, el("h3", {}, title), badge(status), paid && el("span", { className: "paid" }, "paid"), el("small", {}, notes.join(" · "))),
      feedback && el("pre", { className: "feedback" }, feedback),
      previous && diff(previous, text),
      folded("Code", code(text), true),
      original && folded("The code as it was written", code(original)),
    ), status),
};

function neighbours(episode, rows) {
  const at = rows.findIndex((row) => row.id === episode.id && row.run === episode.run);
  const links = at < 0 ? [] : [[rows[at - 1], "← Previous"], [rows[at + 1], "Next →"]];
  return el("span", { className: "steps" }, links.map(([other, text]) => other && episodeLink(other, text)));
}

async function episodeView(episode, landing, list) {
  const { facts, blocks } = episode.where ? await textOf(episode) : { facts: [], blocks: [] };
  const submissions = new Map(blocks.filter((block) => block.kind === "submission").map((block) => [block.number, block]));
  const sections = [];
  for (const block of blocks) {
    if (block.kind === "turn" || !sections.length) sections.push(el("section", { className: "turn" }));
    sections.at(-1).append(BLOCKS[block.kind](block, submissions.get(block.number - 1)));
  }
  const earned = episode.reward === null ? `no reward: ${episode.outcome === "measured" ? "the formula gave none" : episode.outcome}` : `reward ${decimal(episode.reward)}`;
  const figures = [episode.speedup && `speedup ${times(episode.speedup)}`, earned].filter(Boolean).join(", ");
  const header = el("header", {},
    el("h1", {}, episode.id),
    el("p", {}, badge(episode.result), ` ${figures} `, several && runName(episode.run)),
    el("dl", { className: "facts" }, facts.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)])),
  );
  const absent = episode.where ? [] : [el("section", {}, "This episode's text was left out of the page, by --texts-per-task.")];
  const ups = [taskLink(episode.task), list && link(`All ${count(list.size)} with this ${list.status ? "error" : "warning"}`, "list", list.run, list.key)];
  const way = ups.filter(Boolean).flatMap((up) => ["›", Object.assign(up, { className: "shrinks" })]);
  const rows = (list ? list.listing : listingOfTask(episode.task)).rows();
  return { title: episode.id, landing: `submission-${landing}`, parts: [trail(...way, neighbours(episode, rows)), header, ...absent, ...sections] };
}

const notice = (title, text) => ({ title, parts: [trail(), el("section", {}, text)] });

// An address that was cut or mistyped names nothing.
function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return undefined;
  }
}

async function viewOf(address) {
  const [kind, ...parts] = address.slice(1).split("/").map(decoded);
  const [run, name, landing, key] = [Number(parts[0]), ...parts.slice(1)];
  const views = new Map([
    ["task", () => taskNamed.has(parts[0]) && taskView(taskNamed.get(parts[0]))],
    ["list", () => listOf(run, name) && listView(listOf(run, name))],
    ["episode", () => episodesOfRun[run]?.has(name) && episodeView(episodesOfRun[run].get(name), landing, listOf(run, key))],
  ]);
  return views.has(kind) ? views.get(kind)() || notice("Not found", `This report has no such ${kind}.`) : null;
}

const reportTitle = document.title;
let shown = null;

// Before the browser moves, so that Back can return to the same place, with the same link in focus.
function remember(anchor = document.activeElement?.closest("a")) {
  const href = anchor?.getAttribute("href");
  if (shown !== null) kept.places[shown] = { top: scrollY, href, nth: linksTo(href).indexOf(anchor) };
}

const linksTo = (href) => [...(overview.hidden ? inner : overview).querySelectorAll("a")].filter((each) => each.getAttribute("href") === href);

async function route(isNew) {
  const address = location.hash;
  const view = await viewOf(address).catch((error) => notice("Error", `This can't be shown: ${error}`));
  if (address !== location.hash) return;
  shown = address;
  [overview.hidden, inner.hidden] = [Boolean(view), !view];
  inner.replaceChildren(...(view?.parts ?? []));
  document.title = view ? `${view.title} · ${reportTitle}` : reportTitle;
  const target = document.getElementById(view ? view.landing : address.slice(1));
  const place = isNew && target ? null : kept.places[address];
  if (place) scrollTo(0, place.top);
  else if (target) target.scrollIntoView();
  else scrollTo(0, 0);
  const focus = (place && linksTo(place.href)[place.nth]) || target || (view ? inner : overview);
  if (!focus.href) focus.tabIndex = -1;
  focus.focus({ preventScroll: true });
}

function follow(event) {
  const anchor = event.target.closest("a");
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  remember(anchor);
  if (anchor.hash !== location.hash) history.pushState(null, "", anchor.href);
  route(true);
}

function keep() {
  remember();
  try {
    sessionStorage.setItem(STORE, JSON.stringify(kept));
  } catch {
    // A browser may forbid it, and the page then starts afresh.
  }
}

// `report --follow` replaces the file. The longer that has not happened, the less often this looks.
function reloadInTime({ every, written }) {
  const reload = () => (overview.hidden || document.activeElement.closest(".controls") ? reloadInTime(data.reload) : location.reload());
  setTimeout(reload, 1000 * Math.min(86400, Math.max(every, (Date.now() / 1000 - written) / 4)));
}

history.scrollRestoration = "manual";
for (const scroller of document.querySelectorAll(".scroll")) scroller.before(withSidewaysHint(scroller));
document.getElementById("tasks")?.append(taskTable());
addEventListener("click", follow);
addEventListener("popstate", () => remember());
addEventListener("hashchange", () => route(false));
addEventListener("pagehide", keep);
if (data.reload) reloadInTime(data.reload);
route(false);
