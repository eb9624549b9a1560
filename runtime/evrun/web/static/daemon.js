// The daemon's devices, memory, clients and models.

import { KeyedList, byId, element, setText, setTexts } from "./dom.js";
import { bytes, counted, duration, number, percent } from "./words.js";

const CLIENT_COLUMNS = {
  Name: ({ name, priority }) => (name || "(unnamed)") + (priority === "normal" ? "" : " (background)"),
  Peer: (client) => client.peer,
  "Jobs/s": (client) => number(client.jobs_per_second),
  "Data/s": (client) => bytes(client.bytes_per_second),
  "Queue p99": (client) => duration(client.queue_p99_seconds),
  "Kernel p99": (client) => duration(client.kernel_p99_seconds),
  Device: (client) => percent(client.device_share),
  Memory: (client) => bytes(client.claimed_bytes),
  Refused: (client) => String(client.refusals),
};
const MODEL_COLUMNS = {
  Name: (model) => model.name,
  State: (model) => (model.busy ? "busy" : "idle"),
  Queued: (model) => String(model.queued_jobs),
  Memory: (model) => bytes(model.memory_bytes),
  "Device time": (model) => duration(model.device_seconds),
};

const SUMMED = ["jobs_per_second", "bytes_per_second", "device_share", "claimed_bytes", "refusals"];
const WORST = ["queue_p99_seconds", "kernel_p99_seconds"];

// To the daemon, a program's session and each of its watches are clients of their own.
function byProgram(clients) {
  const programs = new Map();
  for (const client of clients) {
    const id = JSON.stringify([client.name, client.peer, client.priority]);
    const program = programs.get(id);
    if (program) {
      for (const figure of SUMMED) program[figure] += client[figure];
      for (const figure of WORST) program[figure] = Math.max(program[figure], client[figure]);
    } else programs.set(id, { ...client, id });
  }
  return [...programs.values()];
}

function tableOf(id, columns) {
  const table = byId(id);
  setTexts(table.tHead.insertRow(), "th", Object.keys(columns));
  const rows = new KeyedList(table.tBodies[0], () => {
    const row = element("tr");
    const update = (item) => setTexts(row, "td", Object.values(columns).map((cell) => cell(item)));
    return { element: row, update };
  });
  return (items) => {
    rows.update(items, (item) => item.id ?? item.name);
    table.parentElement.hidden = !items.length;
  };
}

function gaugeOf({ name }) {
  const [meter, level, detail] = [element("meter"), element("b"), element("small")];
  Object.assign(meter, { high: 0.9, optimum: 0, ariaLabel: name });
  return {
    element: element("div", "gauge", element("span", "", name), level, meter, detail),
    update({ part, facts }) {
      meter.value = part;
      setText(level, percent(part));
      setText(detail, facts);
    },
  };
}

function deviceGauge({ target, name, emulated, load, queued_jobs, restarts }) {
  const facts = [name + (emulated ? " on the host's CPU" : ""), `${queued_jobs} queued`];
  if (restarts) facts.push(counted(restarts, "restart"));
  return { name: `Device ${target}`, part: load, facts: facts.join(", ") };
}

function memoryGauge(name, used, limit) {
  return { name, part: used / limit, facts: `${bytes(used)} of ${bytes(limit)}` };
}

const gauges = new KeyedList(byId("gauges"), gaugeOf);
const showClients = tableOf("clients", CLIENT_COLUMNS);
const showModels = tableOf("models", MODEL_COLUMNS);

export function showDaemon(status) {
  const { clients, counts, limits, models } = status;
  const modelBytes = models.reduce((sum, model) => sum + model.memory_bytes, 0);
  const lag = `lag of up to ${duration(status.loop_lag_seconds)}`;
  gauges.update(
    [
      ...status.devices.map(deviceGauge),
      memoryGauge("Memory", status.claimed_bytes, limits.memory_bytes),
      ...(models.length ? [memoryGauge("Models' memory", modelBytes, limits.model_memory_bytes)] : []),
      { name: "Event loop", part: status.loop_load, facts: lag },
    ],
    ({ name }) => name,
  );
  setText(byId("version"), `evrun ${status.version}, ${counts.sessions} of ${limits.sessions} sessions`);
  showClients(byProgram(clients));
  showModels(models);
  const more = counts.clients - clients.length;
  setText(byId("more-clients"), more ? `evrun status lists ${more} more.` : "");
  const refused = clients.filter((client) => client.recent_refusals);
  setTexts(byId("refusals"), "li", refused.map((c) => `${c.name} was refused: ${c.last_refusal}`));
}
