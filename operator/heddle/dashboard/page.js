// Everything from the cluster enters the page as text nodes or canvas text, never as markup.
"use strict";

const COLOURS = ["#1c7ed6", "#f08c00", "#2f9e44", "#ae3ec9", "#e03131", "#0ca678", "#5f3dc4", "#d6336c", "#846358", "#74b816"];
const IDLE = "#ffffff", OUTLINE = "#9aa5b1", CPU = "#66727f", UNHEALTHY = "#ffc9c9";
const LEGEND_QUEUES = 12;
const byId = (id) => document.getElementById(id);
let nodes = [], partitions = [], colours = new Map(), revision = "";

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function colourOf(queue) {
  if (!colours.has(queue)) colours.set(queue, queue ? COLOURS[colours.size % COLOURS.length] : CPU);
  return colours.get(queue);
}

function surface(width, height) {
  const canvas = element("canvas", "");
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  Object.assign(canvas.style, {width: `${width}px`, height: `${height}px`});
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return [canvas, pen];
}

// An idle GPU is an empty box, and a borrowed one has a hole.
function drawCell(pen, x, y, size, colour, borrowed) {
  const inset = Math.max(1, Math.floor(size / 3));
  pen.fillStyle = colour ?? OUTLINE;
  pen.fillRect(x, y, size, size);
  pen.fillStyle = IDLE;
  if (!colour) pen.fillRect(x + 1, y + 1, size - 2, size - 2);
  else if (borrowed) pen.fillRect(x + inset, y + inset, size - 2 * inset, size - 2 * inset);
}

function drawNode(pen, [, , , healthy, gpus, busy, taken], x, y, size, width) {
  if (!healthy) {
    pen.fillStyle = UNHEALTHY;
    pen.fillRect(x - 2, y - 1, width + 3, size + 2);
  }
  if (!gpus) {
    pen.fillStyle = "#e9ecef";
    pen.fillRect(x, y, width - 1, size);
    pen.fillStyle = CPU;
    pen.fillRect(x, y, (width - 1) * Math.min(Math.max(busy, 0), 1), size);
  }
  const cells = taken.flatMap(([queue, count, borrowed]) => Array(Math.min(count, gpus)).fill([colourOf(queue), borrowed]));
  const shown = Math.min(gpus, Math.floor(width / (size + 1)));  // a node with very many is drawn to scale
  for (let cell = 0; cell < shown; cell++) drawCell(pen, x + cell * (size + 1), y, size, ...cells[Math.floor(cell * gpus / shown)] ?? []);
}

// Racks are columns of nodes, which wrap like words.
function drawPartition(members, available) {
  const size = nodes.length > 1000 ? 4 : nodes.length > 150 ? 8 : 18, named = size === 18, labelled = size > 4;
  const width = Math.min(members.reduce((most, node) => Math.max(most, node[4]), 4), 16) * (size + 1);
  const [pitchX, pitchY] = [width + (named ? 100 : 8), size + (labelled ? 4 : 1)];
  const racks = Map.groupBy(members, (node) => node[2]), perRow = Math.max(1, Math.floor(available / pitchX));
  const tallest = Math.min(Math.max(8, Math.ceil(members.length / perRow)), 40);
  const columns = [...racks].sort(([a], [b]) => a.localeCompare(b, "en", {numeric: true})).flatMap(([rack, all]) =>
    Array.from({length: Math.ceil(all.length / tallest)}, (_, part) => [rack, all.slice(part * tallest, (part + 1) * tallest)]));
  const head = labelled ? 18 : 0, band = head + Math.max(...columns.map(([, column]) => column.length)) * pitchY + 8;
  const [canvas, pen] = surface(available, Math.ceil(columns.length / perRow) * band);
  pen.font = "11px system-ui, sans-serif";
  columns.forEach(([rack, column], number) => {
    const [x, top] = [2 + (number % perRow) * pitchX, Math.floor(number / perRow) * band];
    pen.fillStyle = CPU;
    if (labelled) pen.fillText(rack, x, top + 12, pitchX - 8);
    column.forEach((node, row) => {
      drawNode(pen, node, x, top + head + row * pitchY + 1, size, width);
      pen.fillStyle = CPU;
      if (named) pen.fillText(node[0], x + width + 4, top + head + row * pitchY + 14, 88);
    });
  });
  canvas.onmousemove = ({offsetX, offsetY}) => {
    const column = columns[Math.floor(offsetY / band) * perRow + Math.floor(offsetX / pitchX)];
    const node = column?.[1][Math.floor((offsetY % band - head) / pitchY)];
    canvas.title = !node ? "" : [`${node[0]} ${node[2]}`, `${Math.round(node[5] * 100)}% of CPU`,
      ...node[6].map(([queue, count, borrowed]) => `${queue || "exempt"}: ${count} GPUs${borrowed ? ", borrowed" : ""}`)].join("\n");
  };
  return canvas;
}

function showFloor() {
  const members = Map.groupBy(nodes, (node) => node[1]), available = byId("partitions").clientWidth;
  const ordered = partitions.toSorted((a, b) => (b.unit === "GPU") - (a.unit === "GPU"));
  byId("partitions").replaceChildren(...ordered.flatMap((each) => [
    element("h2", "", each.name, " ", element("small", "",
      `${each.nodes} nodes · ${each.used} of ${each.capacity} ${each.unit}s in use${each.held ? ` · ${each.held} held` : ""}${each.shared ? " · shared" : ""}${each.reclaim ? " · reclaims" : ""}`)),
    members.has(each.name) ? drawPartition(members.get(each.name), available) : element("p", "faint", "No nodes."),
  ]));
  const key = (text, colour, borrowed) => {
    const [canvas, pen] = surface(14, 14);
    drawCell(pen, 0, 0, 14, colour, borrowed);
    return element("span", "key", canvas, text);
  };
  const present = [...new Set(nodes.flatMap((node) => node[6].map(([queue]) => queue)))].sort().slice(0, LEGEND_QUEUES);
  byId("legend").replaceChildren(...present.map((queue) => key(queue || "exempt", colourOf(queue))),
    key("borrowed", CPU, true), key("idle"), key("not ready, cordoned or drained", UNHEALTHY));
}

function shareRow(queue, share) {
  const part = (className, amount, colour = "") => {
    const made = element("div", className);
    Object.assign(made.style, {width: `${Math.min(100 * amount / (share.capacity || 1), 100)}%`, background: colour});
    return made;
  };
  const bar = element("div", "bar", part("maximum", share.maximum), part("", share.used, colourOf(queue.name)), part("guarantee", share.guaranteed));
  bar.title = `used ${share.used}, held ${share.held}, borrowed ${share.borrowed}, guaranteed ${share.guaranteed}, maximum ${share.maximum}`;
  const name = element("span", "", queue.name, " ", element("small", "", share.partition));
  name.style.paddingLeft = `${12 * queue.depth}px`;
  return element("div", "share", name, bar, element("small", "", `${share.used} / ${share.guaranteed} ${share.unit}`));
}

function lines(title, texts) {
  return texts.length ? [element("h3", "", title), ...texts.map((text) => element("p", "", text))] : [];
}

async function showWhy(pod) {
  const close = element("button", "close", "Close"), panel = byId("why");
  close.onclick = () => { panel.hidden = true; };
  const reply = await fetch(`why?${new URLSearchParams({pod})}`);
  const answer = reply.ok ? await reply.json() : {summary: await reply.text()};
  panel.replaceChildren(close, element("h2", "", pod), element("p", "", answer.summary),
    ...(answer.notes ?? []).map((note) => element("p", "", note)),
    ...lines("It would run", (answer.suggestions ?? []).map((each) => each.text)),
    ...lines("Nearest nodes", (answer.nearest ?? []).map((each) => `${each.node}: ${each.why.join("; ")}`)),
    ...lines("Nodes left", (answer.funnel ?? []).map((each) => `${each.left} · ${each.lost ? `${each.lost} ` : ""}${each.text}`)),
    ...lines("Settings", (answer.settings ?? []).map((each) => `${each.setting}: ${each.value}${each.from ? ` (${each.from})` : ""}`)));
  panel.hidden = false;
  panel.scrollIntoView({block: "nearest"});
}

// Rebuilding a list that has not changed would take the scroll position and the focus away.
function update(id, data, render) {
  const target = byId(id), text = JSON.stringify(data);
  if (target.dataset.shown !== text) target.replaceChildren(...render());
  target.dataset.shown = text;
}

function show(state) {
  for (const queue of state.queues) colourOf(queue.name);
  update("queues", state.queues, () => state.queues.flatMap((queue) => queue.shares.map((share) => shareRow(queue, share))));
  update("waiting", state.waiting, () => !state.waiting.length ? [element("p", "faint", "Nothing waits.")] : state.waiting.map((group) => {
    const button = element("button", "pod", element("strong", "", group.pod), group.pods > 1 ? ` and ${group.pods - 1} more ` : " ",
      element("small", "", group.reason), element("p", "faint", group.message));
    button.onclick = () => showWhy(group.pod);
    return button;
  }));
  update("attention", [state.evictions, state.notReady], () => [
    ...lines("Coming evictions", state.evictions.map((each) => `${each.pod} in ${each.afterSeconds} s`)),
    ...lines("Not ready", state.notReady.map((each) => `${each.kind} ${each.name}: ${each.message}`))]);
  if (state.nodes) {
    ({nodes, partitions, revision} = state);
    showFloor();
  }
  const sum = (field) => state.partitions.filter((each) => each.unit === "GPU").reduce((total, each) => total + each[field], 0);
  byId("totals").textContent = `${nodes.length} nodes · ${sum("used")} of ${sum("capacity")} GPUs in use · ${state.waitingPods} waiting`;
  byId("notice").textContent = state.stale ? "The cluster is not answering. This may be out of date." : "";
}

async function poll() {
  try {
    if (!document.hidden) show(await (await fetch(`state?revision=${revision}`)).json());
  } catch (error) {
    byId("notice").textContent = "`heddle dashboard` is not answering.";
    console.error(error);
  }
  setTimeout(poll, 2000);
}

addEventListener("resize", showFloor);
poll();
