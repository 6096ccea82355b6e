// Draws the page from its data. A job's text reaches the page only as text nodes.
"use strict";

const job = JSON.parse(document.getElementById("data").textContent);
const endSeconds = Math.max(job.seconds, job.curve.at(-1)?.seconds ?? 0, job.events.at(-1)?.seconds ?? 0, 1e-3);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const firstLine = (text) => text.split("\n", 1)[0];
const short = (number) => (number === null ? "NaN" : String(Number(number.toPrecision(4))));

function show(id, ...children) {
  byId(id).append(...children);
  byId(id).hidden = false;
}

function duration(seconds) {
  if (seconds < 60) return `${Number(seconds.toFixed(seconds < 1 ? 3 : 1))} s`;
  const [big, small, unit, part] =
    seconds < 3600 ? [seconds / 60, seconds % 60, "min", "s"] : [seconds / 3600, (seconds / 60) % 60, "h", "min"];
  return `${Math.floor(big)} ${unit}` + (small >= 1 ? ` ${Math.floor(small)} ${part}` : "");
}

/** Up to about `count` round numbers from low to high. */
function ticks(low, high, count, unit = 1) {
  const rough = (high - low) / count / unit;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= rough) * power * unit;
  const first = Math.ceil(low / step);
  return Array.from({ length: count + 1 }, (_, index) => (first + index) * step).filter((at) => at <= high);
}

/** Draws the axis of time and the events' marks, and returns where a time lies. */
function timeAxis(picture, { left, right, bottom, count }) {
  const x = (seconds) => left + ((right - left) * seconds) / endSeconds;
  const unit = endSeconds > count * 3600 ? 3600 : endSeconds > count * 60 ? 60 : 1;
  for (const at of ticks(0, endSeconds, count, unit)) {
    picture.append(
      svg("line", { class: "grid", x1: x(at), x2: x(at), y1: 0, y2: bottom }),
      svg("text", { x: x(at), y: bottom + 15, "text-anchor": "middle" }, duration(at)),
    );
  }
  for (const { event, seconds, text } of job.events) {
    if (["start", "restart", "end"].includes(event)) continue;
    const line = { class: `mark ${event}`, x1: x(seconds), x2: x(seconds), y1: 0, y2: bottom };
    picture.append(svg("line", line, svg("title", {}, firstLine(text))));
  }
  return x;
}

function drawVerdict() {
  byId("verdict").className = job.state;
  byId("headline").textContent = job.headline || job.note || "";
  byId("summary").hidden = !job.cause;
  const progress = job.progress;
  const facts = {
    Status: job.exit_code,
    Time: duration(job.seconds),
    Ranks: job.world_size ? `${job.world_size} on ${job.node_count} node${job.node_count > 1 ? "s" : ""}` : null,
    Restarts: Math.max(job.attempts - 1, 0),
    Step: progress?.total ? `${progress.step} of ${progress.total}` : progress?.step,
    Loss: progress && "loss" in progress.values ? short(progress.values.loss) : null,
    Rate: progress?.stale ? `stale for ${duration(progress.age_seconds)}` : null,
    Training: job.training && `${job.training.is_upper_bound ? "at most " : ""}${(100 * job.training.share).toFixed(1)}%`,
    Started: job.started_at && new Date(job.started_at).toLocaleString(),
    Job: job.job_id,
    Command: job.command_line,
  };
  for (const [name, value] of Object.entries(facts)) {
    if (value !== null && value !== undefined) {
      byId("facts").append(html("div", {}, html("dt", {}, name), html("dd", {}, String(value))));
    }
  }
}

/** Each attempt with its start, which a record of release 0.1.0 lacks, and its ranks. */
function attemptsWithRanks() {
  let next = 0;
  return job.history.map((attempt) => {
    const start = attempt.start_seconds ?? next;
    next = start + attempt.seconds;
    const ranks = attempt.attempt === job.attempts ? job.ranks : (job.earlier_ranks[attempt.attempt] ?? []);
    return { ...attempt, start, ranks };
  });
}

/** The ranks that get a row: in a large job, those in trouble come first. */
function rowsOf(attempts) {
  const mostRows = 32;
  const all = attempts.flatMap((attempt) => attempt.ranks);
  const troubled = all.filter((rank) => rank.state === "failed" || rank.state === "lost");
  const culprits = attempts.map((attempt) => attempt.cause?.rank ?? null).filter((rank) => rank !== null);
  const chosen = new Set([...culprits, ...[...troubled, ...all].map((rank) => rank.rank)]);
  return [...chosen].slice(0, mostRows).sort((one, other) => one - other);
}

function drawTimeline() {
  const attempts = attemptsWithRanks();
  if (attempts.length === 0) return;
  const rows = rowsOf(attempts);
  const pitch = rows.length > 12 ? 13 : 19;
  const bottom = 30 + rows.length * pitch;
  const picture = svg("svg", { viewBox: `0 0 1080 ${bottom + 20}`, role: "img", "aria-label": "Attempts and ranks" });
  const x = timeAxis(picture, { left: 80, right: 1050, bottom, count: 10 });
  const bar = (kind, [from, to], [y, height], title) => {
    const box = { class: kind, x: x(from), width: Math.max(x(to) - x(from), 2), y, height, rx: 2 };
    picture.append(svg("rect", box, svg("title", {}, title)));
  };
  picture.append(svg("text", { y: 17 }, "attempts"));
  rows.forEach((rank, row) => picture.append(svg("text", { y: 30 + (row + 0.7) * pitch }, `rank ${rank}`)));
  for (const { attempt, start, seconds, cause, ranks, first_step_seconds: first, ...rest } of attempts) {
    const state = attempt === job.attempts ? job.status : cause?.kind === "resize" ? "stopped" : "failed";
    const title = `attempt ${attempt}: ${cause ? firstLine(cause.message) : state}`;
    bar(`attempt ${state}`, [start, start + seconds], [3, 14], title);
    if (first !== null) {
      bar("training", [first, first + rest.training_seconds], [18, 5], `trained ${duration(rest.training_seconds)}`);
    }
    for (const rank of ranks.filter((one) => rows.includes(one.rank))) {
      const how = rank.signal ?? (rank.exit_code === null ? "" : `exit code ${rank.exit_code}`);
      const words = `attempt ${attempt}, rank ${rank.rank} on ${rank.host}: ${rank.state} ${how}`.trim();
      const place = [30 + rows.indexOf(rank.rank) * pitch, pitch - 4];
      bar(`rank ${rank.state}`, [start, start + rank.seconds], place, words);
    }
  }
  const names = { succeeded: "succeeded", running: "running, or training", failed: "failed", stopped: "stopped" };
  const key = Object.entries(names).map(([state, name]) => html("span", { class: state }, name));
  if (rows.length < job.world_size) key.push(`${rows.length} of ${job.world_size} ranks are shown`);
  const events = job.events.map(({ event, seconds, text }) => {
    const kind = event === "end" ? job.status : event;
    return html("li", { class: kind }, html("time", {}, duration(seconds)), firstLine(text));
  });
  show("timeline", picture, html("div", { class: "key" }, ...key), html("ol", { id: "events" }, ...events));
}

function plot(points, field, isLog, readout) {
  const box = { left: 56, right: 505, bottom: 190, count: 5 };
  const picture = svg("svg", { viewBox: "0 0 530 212", role: "img", "aria-label": field });
  const x = timeAxis(picture, box);
  const scale = isLog ? Math.log10 : (value) => value;
  const isDrawn = (point) => point[field] !== null && Number.isFinite(scale(point[field]));
  const drawn = points.filter(isDrawn);
  if (drawn.length === 0) return picture;
  const values = drawn.map((point) => scale(point[field]));
  const least = field === "loss" ? Math.min(...values) : 0;
  const margin = (Math.max(...values) - least) * 0.06 || 0.5;
  const [low, high] = [field === "loss" ? least - margin : 0, Math.max(...values) + margin];
  const y = (scaled) => box.bottom * (1 - (scaled - low) / (high - low));
  for (const at of ticks(low, high, 5)) {
    const label = short(isLog ? 10 ** at : at);
    picture.append(
      svg("line", { class: "grid", x1: box.left, x2: box.right, y1: y(at), y2: y(at) }),
      svg("text", { x: box.left - 6, y: Math.max(y(at) + 4, 10), "text-anchor": "end" }, label),
    );
  }
  const place = (point) => [x(point.seconds).toFixed(1), y(scale(point[field])).toFixed(1)];
  const moves = points.map((point, index) => {
    const before = points[index - 1];
    const goesOn = before && isDrawn(before) && before.attempt === point.attempt;
    return !isDrawn(point) ? "" : goesOn ? `L${place(point)}` : `M${place(point)}h0`;
  });
  const cursor = svg("circle", { class: "cursor", r: 3.5 });
  const pointAt = (point) => {
    fill(cursor, { cx: place(point)[0], cy: place(point)[1] }, []);
    readout.value = `${short(point[field])}${point.step === null ? "" : ` at step ${point.step}`}`;
  };
  picture.append(svg("path", { class: "curve", d: moves.join("") }), cursor);
  picture.addEventListener("pointermove", ({ clientX }) => {
    const at = new DOMPoint(clientX, 0).matrixTransform(picture.getScreenCTM().inverse()).x;
    const away = (point) => Math.abs(x(point.seconds) - at);
    pointAt(drawn.reduce((best, point) => (away(point) < away(best) ? point : best)));
  });
  pointAt(drawn.at(-1));
  return picture;
}

function drawCurve(title, field) {
  const points = job.curve.filter((point) => point[field] !== null || (field === "loss" && point.diverged));
  if (points.length === 0) return;
  const readout = html("output", {});
  const heading = html("h3", {}, title, readout);
  const figure = html("div", { id: field }, heading, plot(points, field, false, readout));
  if (field === "loss") {
    const isLog = html("input", { type: "checkbox" });
    isLog.addEventListener("change", () => figure.lastChild.replaceWith(plot(points, field, isLog.checked, readout)));
    heading.append(html("label", {}, isLog, "log scale"));
  }
  byId("curves").querySelector(".pair").append(figure);
  show("curves");
}

/** In a diagnosis, each group of ranks has a line at the margin, with its frames indented below. */
function drawStacks(title, text) {
  const blocks = text.split(/\n(?=\S)/);
  if (!blocks.some((block) => /\n {2}(at |no stack)/.test(block))) return;
  const groups = blocks.map((block, index) => {
    const [head, ...frames] = block.split("\n");
    if (frames.length === 0) return html("p", {}, head);
    const body = html("pre", {}, frames.join("\n"));
    return html("details", index < 4 ? { open: "" } : {}, html("summary", {}, head), body);
  });
  show("stacks", html("h3", {}, title), ...groups);
}

function drawAllStacks() {
  drawStacks("When this page was made", job.stacks_now);
  for (const { attempt, cause } of job.history.slice(-20).reverse()) {
    if (!cause) continue;
    drawStacks(`At the end of attempt ${attempt}`, cause.message);
    if (!cause.exception) continue;
    const lines = html("pre", {}, cause.traceback ?? cause.last_lines.join("\n"));
    const summary = html("summary", {}, `${cause.rank === null ? cause.host : `rank ${cause.rank}`}: ${cause.exception}`);
    show("stacks", html("h3", {}, `The exception of attempt ${attempt}`), html("details", {}, summary, lines));
  }
  for (const { event, seconds, text } of job.events.slice(-20).reverse()) {
    if (event === "stall") drawStacks(`In the stall after ${duration(seconds)}`, text);
  }
}

function highlight(text, pattern) {
  if (!pattern) return [text];
  return text.split(pattern).map((piece, index) => (index % 2 ? html("mark", {}, piece) : piece));
}

function drawLogs() {
  if (job.log.length === 0) return;
  const pageLines = 500;
  let wantedLines = pageLines;
  const redraw = () => {
    const [words, rank, attempt] = ["search", "rank", "attempt"].map((id) => byId(id).value);
    const pattern = words && new RegExp(`(${words.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
    const matches = job.log.filter(
      ([, ofAttempt, ofRank, text]) =>
        (!attempt || ofAttempt === Number(attempt)) &&
        (!rank || ofRank === Number(rank)) &&
        (!pattern || pattern.test(text)),
    );
    const rows = document.createDocumentFragment();
    for (const [ms, , ofRank, text] of matches.slice(-wantedLines)) {
      const time = html("span", {}, duration(Math.max(ms, 0) / 1000));
      const who = html("span", {}, ofRank === null ? "dslaunch" : `rank ${ofRank}`);
      const kind = { class: ofRank === null ? "launcher" : "" };
      rows.append(html("div", kind, time, who, html("samp", {}, ...highlight(text, pattern))));
    }
    byId("lines").replaceChildren(rows);
    byId("lines").scrollTop = wantedLines === pageLines ? byId("lines").scrollHeight : 0;
    byId("earlier").hidden = matches.length <= wantedLines;
    byId("matches").value = `${matches.length} of ${job.log.length} lines`;
  };
  for (const attempt of new Set(job.log.map((line) => line[1]))) {
    byId("attempt").append(html("option", { value: attempt }, `Attempt ${attempt}`));
  }
  const form = byId("logs").querySelector("form");
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    wantedLines = pageLines;
    redraw();
  });
  byId("earlier").addEventListener("click", () => {
    wantedLines *= 2;
    redraw();
  });
  const note = "A foreground job keeps only its last lines. Start it with --detach for all of them.";
  show("logs", ...(job.has_only_last_lines ? [html("p", { class: "key" }, note)] : []));
  redraw();
}

drawVerdict();
drawTimeline();
drawCurve("Loss", "loss");
drawCurve("Steps a second", "steps_per_second");
drawAllStacks();
drawLogs();
