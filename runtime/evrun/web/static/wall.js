// A tile for each camera. Only those that are on the screen are watched.

import { element, setText } from "./dom.js";
import { Picture } from "./picture.js";
import { hasRecovered, troubleOf } from "./words.js";

export class Tile {
  #connection;
  #picture = new Picture();
  #state = element("span");
  #problem = element("span", "trouble");
  #camera;
  #message = null;
  #stop = null;
  #observer = new IntersectionObserver((changes) => this.#watch(changes.at(-1).isIntersecting));

  constructor(camera, connection, select) {
    this.#connection = connection;
    const label = element("span", "label", element("bdi", "", camera.name), this.#state);
    this.element = element("button", "tile", this.#picture.element, label, this.#problem);
    this.element.onclick = () => select(camera.name);
    this.#observer.observe(this.element);
  }

  update(camera) {
    const isBack = this.#message?.is_final && hasRecovered(this.#camera, camera);
    this.#camera = camera;
    if (isBack) this.#watch(true);
    this.element.ariaPressed = String(camera.isSelected);
    this.#state.className = `state ${camera.state}`;
    setText(this.#state, camera.state);
    this.#explain();
  }

  close() {
    this.#observer.disconnect();
    this.#watch(false);
  }

  #watch(isWanted) {
    this.#stop?.();
    this.#message = null;
    const view = { camera: this.#camera.name, size: "tile" };
    this.#stop = isWanted ? this.#connection.follow(view, (each) => this.#show(each)) : null;
  }

  async #show(message) {
    this.#message = message;
    if (!message.problem) await this.#picture.show(message);
    this.#explain();
  }

  #explain() {
    const problem = troubleOf(this.#camera) || (this.#message?.problem ?? "");
    setText(this.#problem, problem);
    this.element.classList.toggle("stale", Boolean(problem));
  }
}
