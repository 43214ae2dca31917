// The operator's view: running queries, the servers with their shards and replicas, and the position indexes.

import * as api from "./api.js";
import { byId, element, note, showError } from "./dom.js";
import * as format from "./format.js";
import { Latest } from "./latest.js";
import { RunningQueries } from "./running.js";

// Each refresh asks every server, and the indexes take several statements each.
const SERVERS_POLL_MS = 5000;
const INDEXES_POLL_MS = 30_000;
const MOST_NAMED_SHARDS = 6;

export class Fleet {
  #running = new RunningQueries();
  #sheets = [
    new Sheet("servers", SERVERS_POLL_MS, async (signal) => drawServers(await api.servers(signal))),
    new Sheet("indexes", INDEXES_POLL_MS, async (signal) => drawIndexes(await api.positionIndexes(signal))),
  ];

  /** @param {boolean} isAdmin */
  start(isAdmin) {
    this.#running.start();
    for (const sheet of this.#sheets) sheet.start(isAdmin);
  }

  stop() {
    for (const part of [this.#running, ...this.#sheets]) part.stop();
  }
}

/** A card that is drawn afresh every so often. */
class Sheet {
  #polling = new Latest();
  #box;
  #pollMs;
  #draw;

  /**
   * @param {string} id
   * @param {number} pollMs
   * @param {(signal: AbortSignal) => Promise<HTMLElement>} draw
   */
  constructor(id, pollMs, draw) {
    this.#box = byId(id, HTMLElement);
    this.#pollMs = pollMs;
    this.#draw = draw;
  }

  /** @param {boolean} isAdmin */
  start(isAdmin) {
    this.stop();
    this.#box.replaceChildren(
      note(isAdmin ? "Asking the servers…" : "Only a user in riffle.auth.admins may see this."),
    );
    if (!isAdmin) return;
    this.#polling.repeat(
      () => this.#pollMs,
      async (signal) => this.#box.replaceChildren(await this.#draw(signal)),
      (error) => this.#box.replaceChildren(showError(error)),
    );
  }

  stop() {
    this.#polling.cancel();
  }
}

/** @param {api.Server[]} servers */
function drawServers(servers) {
  const rows = servers.map(({ name, engine, address, problem, shards, openConnections, idleConnections, replicas }) => [
    [name, remark([engine, address].filter(Boolean).join(" · "))],
    problem ? [status("failing", "bad"), remark(problem)] : [status("up", "good")],
    problem ? [] : describeShards(name, shards),
    [`${format.count(openConnections - idleConnections)} busy, ${format.count(idleConnections)} idle`],
    replicas.length > 0 ? replicas.map(drawReplica) : [remark("none")],
  ]);
  return drawTable(["Server", "State", "Shards", "Connections", "Replicas"], rows);
}

/**
 * @param {string} server
 * @param {string[]} shards
 */
function describeShards(server, shards) {
  const names = shards.map((shard) => shard.slice(server.length + 1)).filter(Boolean);
  const named =
    names.length > MOST_NAMED_SHARDS ? [...names.slice(0, MOST_NAMED_SHARDS - 1), "…", names.at(-1)] : names;
  return [format.count(shards.length), remark(named.join(", "))];
}

/** @param {api.Replica} replica */
function drawReplica({ address, lagMs, serving, problem }) {
  const lag = lagMs === null ? "lag unknown" : `at most ${format.duration(lagMs)} behind`;
  const state = serving ? status("serving", "good") : status("not used", "poor");
  return element("div", {}, state, ` ${lag}`, remark(address), remark(problem ?? ""));
}

/** @param {api.PositionIndex[]} indexes */
function drawIndexes(indexes) {
  if (indexes.length === 0) return note("There are none. A query's explanation gives the command that makes one.");
  const tones = /** @type {const} */ ({ trusted: "good", unbuilt: "poor", untrusted: "bad" });
  const rows = indexes.map(({ shard, table, order, state, problem, rows, pending, bytes }) => [
    [table, remark(order)],
    [shard],
    [status(state, tones[state]), remark(problem ?? "")],
    [rows === null ? "" : format.count(rows)],
    [format.count(pending)],
    [bytes === null ? "" : format.size(bytes)],
  ]);
  return drawTable(["Table and order", "Shard", "State", "Rows", "Pending changes", "Size"], rows);
}

/**
 * @param {string[]} headings
 * @param {(Node | string)[][][]} rows
 */
function drawTable(headings, rows) {
  const head = element("tr", {}, ...headings.map((heading) => element("th", { scope: "col" }, heading)));
  const lines = rows.map((cells) => element("tr", {}, ...cells.map((content) => element("td", {}, ...content))));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, ...lines));
}

/**
 * @param {string} text
 * @param {"good" | "poor" | "bad"} tone
 */
function status(text, tone) {
  return element("span", { className: `badge ${tone}` }, text);
}

/** @param {string} text */
function remark(text) {
  return element("p", { className: "muted small" }, text);
}
