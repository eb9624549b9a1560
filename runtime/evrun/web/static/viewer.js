// The large view, of one camera or of a photograph.

import { byId, setText, setTexts } from "./dom.js";
import { Picture, captionOf, scored } from "./picture.js";
import { counted, hasRecovered, troubleOf } from "./words.js";

const MOST_LISTED = 10;
const MEDIUM_PIXELS = 900;

export class Viewer {
  onChange = () => {};
  camera = null;
  pipeline = null; // the user's choice, which is "" for none
  #connection;
  #picture = new Picture();
  #status = null;
  #photograph = null;
  #subject = null; // what the picture is of
  #shown = null; // all that its results depend on
  #stop = () => {};
  #message = null;

  constructor(connection) {
    this.#connection = connection;
    byId("large").append(this.#picture.element);
    byId("pipeline").onchange = ({ target }) => this.select(undefined, target.value);
    byId("back").onclick = () => this.select(this.camera);
    byId("retry").onclick = () => this.retry();
    byId("choose").onclick = () => byId("file").click();
    byId("file").onchange = ({ target }) => {
      this.open(target.files[0]);
      target.value = ""; // so that the same file can be chosen again
    };
  }

  get liveCamera() {
    return this.#photograph ? null : this.camera;
  }

  // Naming a camera leaves a photograph.
  select(camera, pipeline = this.pipeline) {
    if (camera !== undefined) [this.camera, this.#photograph] = [camera, null];
    this.pipeline = pipeline;
    this.#refresh();
    this.onChange();
  }

  retry() {
    if (this.#isFailed()) this.#refresh(true, true);
  }

  open(photograph) {
    if (!photograph || !this.#status) return;
    this.#photograph = photograph;
    this.#refresh(true);
    this.onChange();
    byId("viewer").scrollIntoView({ block: "nearest" });
  }

  update(status) {
    const before = this.#cameraStatus();
    this.#status = status;
    const names = status.pipelines.map(({ name }) => name);
    this.camera ??= status.wall[0]?.name ?? null;
    setTexts(byId("pipeline"), "option", ["(none)", ...names]);
    ["", ...names].forEach((name, place) => (byId("pipeline").options[place].value = name));
    this.#refresh(Boolean(this.#message?.is_final) && hasRecovered(before, this.#cameraStatus()));
  }

  #refresh(isForced = false, isRetry = false) {
    if (!this.#status) return;
    const { name: pipeline = "", revision = 0 } = this.#named() ?? {};
    const subject = this.#photograph ?? this.camera;
    const pixels = byId("large").clientWidth * devicePixelRatio;
    const size = pixels > MEDIUM_PIXELS || this.#photograph ? "large" : "medium";
    const shown = JSON.stringify([pipeline, revision, size]);
    if (isForced || subject !== this.#subject || shown !== this.#shown) {
      this.#stop();
      this.#picture.cancel();
      if (subject !== this.#subject) this.#clear();
      [this.#subject, this.#shown, this.#message] = [subject, shown, null];
      this.#stop = () => {};
      if (this.#photograph) this.#upload(pipeline);
      else if (this.camera) this.#follow({ camera: this.camera, size, pipeline, revision }, isRetry);
    }
    if (byId("pipeline").value !== pipeline) byId("pipeline").value = pipeline;
    this.#explain();
  }

  // Until the user chooses, it is the first that has something to draw.
  #named() {
    const isIt = ({ name, is_drawn }) => (this.pipeline === null ? is_drawn : name === this.pipeline);
    return this.#status.pipelines.find(isIt);
  }

  #cameraStatus() {
    return this.#status?.wall.find(({ name }) => name === this.liveCamera);
  }

  #isFailed() {
    return Boolean(this.#message?.is_final) || this.#cameraStatus()?.state === "failed";
  }

  #follow(view, isRetry) {
    this.#stop = this.#connection.follow(view, (message) => this.#show(message), isRetry);
  }

  async #upload(pipeline) {
    const upload = new AbortController();
    this.#stop = () => upload.abort();
    const [{ size }, most] = [this.#photograph, this.#status.most_photograph_bytes];
    const message =
      size > most
        ? { problem: `photograph: must have at most ${most} bytes, got ${size}` }
        : await this.#connection.findIn(this.#photograph, pipeline, upload.signal);
    if (!upload.signal.aborted) await this.#show(message);
  }

  async #show(message) {
    if (!message.problem) {
      if (!(await this.#picture.show(message))) return;
      drawHistogram(message.histogram);
      setTexts(byId("found"), "li", this.#findings(message));
      byId("results").hidden = false;
    }
    this.#message = message;
    this.#explain();
  }

  #clear() {
    this.#picture.clear();
    byId("results").hidden = true;
  }

  #findings({ classes, objects, corners }) {
    const lines = [...classes.map(scored), ...objects.slice(0, MOST_LISTED).map(captionOf)];
    if (objects.length > MOST_LISTED) lines.push(`and ${objects.length - MOST_LISTED} more`);
    if (corners.length) lines.push(counted(corners.length, "corner"));
    if (lines.length) return lines;
    if (this.#named()) {
      return [this.#named().is_drawn ? "Nothing" : "This pipeline has no results to draw."];
    }
    if (this.pipeline) return [`The daemon has no pipeline '${this.pipeline}' now.`];
    if (this.#status.pipelines.length) return ["Choose a pipeline to see what it finds."];
    return ["Add a pipeline to the daemon's settings file to see what it finds here."];
  }

  #explain() {
    const isEmpty = !this.#subject;
    let problem = this.#message?.problem ?? "";
    if (this.liveCamera) {
      const camera = this.#cameraStatus();
      problem = camera
        ? troubleOf(camera) || problem
        : "The daemon has no such camera now. It will be shown when it returns.";
    }
    setText(byId("title"), isEmpty ? "No cameras yet" : (this.#photograph?.name ?? this.camera));
    setText(byId("problem"), problem);
    byId("no-cameras").hidden = !isEmpty;
    byId("large").hidden = isEmpty || Boolean(this.#photograph && problem);
    byId("large").className = problem ? "stale" : this.#message ? "" : "waiting";
    byId("retry").hidden = !this.#isFailed();
    byId("back").hidden = !(this.#photograph && this.camera);
  }
}

function drawHistogram(counts) {
  const total = counts.reduce((sum, count) => sum + count);
  const mean = Math.round(counts.reduce((sum, count, level) => sum + count * level, 0) / total);
  const highest = Math.max(...counts);
  const steps = counts.map((count) => `V${(100 - (100 * count) / highest).toFixed(1)}h1`);
  byId("histogram").firstChild.setAttribute("d", `M0 100${steps.join("")}V100z`);
  byId("histogram").ariaLabel = `A histogram of brightness, whose mean is ${mean}`;
  setText(byId("mean"), `mean ${mean}`);
}
