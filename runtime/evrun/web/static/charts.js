// A row of small charts for each camera, and under it, one for each of its watchers.

import { KeyedList, byId, element, setText } from "./dom.js";
import { counted, duration, number } from "./words.js";

const SVG = "http://www.w3.org/2000/svg";
const SECONDS = 60;

class Chart {
  #value = element("b");
  #line = document.createElementNS(SVG, "polyline");
  #samples = [];

  constructor({ name }) {
    const plot = document.createElementNS(SVG, "svg");
    plot.setAttribute("viewBox", `0 -0.05 ${SECONDS} 1.1`);
    plot.setAttribute("preserveAspectRatio", "none");
    plot.ariaHidden = "true";
    plot.append(this.#line);
    this.element = element("div", "chart", element("bdi", "", name), this.#value, plot);
  }

  // The scale starts at zero, and ends above the highest sample.
  update({ value, write, now }) {
    this.#samples = [...this.#samples.filter(([time]) => time > now - SECONDS), [now, value]];
    const top = 1.25 * Math.max(...this.#samples.map(([, each]) => each)) || 1;
    const points = this.#samples.map(([time, each]) => `${time - now + SECONDS},${1 - each / top}`);
    this.#line.setAttribute("points", points.join(" "));
    setText(this.#value, write(value));
  }
}

class Row {
  #facts = element("small");
  #charts;
  #last = null;

  constructor({ stages, name }) {
    const title = element("h3", "", element("bdi", "", name || "(unnamed)"), this.#facts);
    const charts = element("div", "charts");
    this.#charts = new KeyedList(charts, (chart) => new Chart(chart));
    this.element = element("div", stages ? "row watcher" : "row camera", title, charts);
  }

  update(figures) {
    const now = performance.now() / 1000;
    const { dropped, failed, stages } = figures;
    // The counts start again with each new connection to a camera.
    const drops = this.#last ? Math.max(dropped - this.#last.dropped, 0) / (now - this.#last.now) : 0;
    this.#last = { dropped, now };
    const times = stages ?? [{ name: "Decoding", seconds: figures.decode_seconds }];
    const charts = [
      { name: "Frames/s", value: figures.fps, write: number },
      { name: "Age", value: figures.age_seconds, write: duration },
      { name: "Drops/s", value: drops, write: number },
      ...times.map(({ name, seconds }) => ({ name, value: seconds, write: duration })),
    ];
    this.#charts.update(
      charts.map((chart) => ({ ...chart, now })),
      ({ name }, place) => `${place} ${name}`,
    );
    const facts = stages ? [figures.pipeline && `runs ${figures.pipeline}`] : factsOf(figures);
    facts.push(dropped && `${dropped} dropped`, failed && `${failed} failed`);
    setText(this.#facts, facts.filter(Boolean).join(", "));
  }
}

function factsOf({ kind, state, width, height, reconnects }) {
  return [kind, state, width && `${width}×${height}`, reconnects && counted(reconnects, "reconnect")];
}

const rows = new KeyedList(byId("rows"), (figures) => new Row(figures));

export function showCharts({ cameras, watchers, counts }) {
  const all = cameras.flatMap((camera) => [
    camera,
    ...watchers.filter((watcher) => watcher.camera === camera.name),
  ]);
  // One client may watch a camera twice, as this page does.
  const seen = new Map();
  rows.update(all, ({ camera, client, name, stages }) => {
    const key = JSON.stringify([camera, client, name, stages?.map((stage) => stage.name)]);
    seen.set(key, (seen.get(key) ?? 0) + 1);
    return key + seen.get(key);
  });
  const more = counts.watchers - watchers.length;
  setText(byId("more-watchers"), more ? `evrun status lists ${more} more.` : "");
  byId("figures").hidden = !cameras.length;
}
