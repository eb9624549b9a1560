// A frame, with what was found in it drawn on top.

import { element } from "./dom.js";
import { percent } from "./words.js";

const COLOURS = ["#4cd38a", "#ff7be5", "#45c8ff", "#ffd83d", "#ff9557", "#b7a6ff", "#b9f25c"];
const CAPTION_PIXELS = 20;
const LEAST_VISIBILITY = 0.5;

const colourOf = (found) => COLOURS[(found.track_id ?? found.class) % COLOURS.length];
export const scored = ({ label, score }) => `${label} ${percent(score)}`;

export function captionOf(found) {
  const id = found.track_id === undefined ? "" : `#${found.track_id} `;
  return id + [found, ...found.kinds].map(scored).join(", ");
}

export class Picture {
  #canvas = element("canvas");
  #boxes = element("span");
  #turn = 0;
  element = element("span", "picture empty", this.#canvas, this.#boxes);

  constructor() {
    this.element.ariaHidden = "true"; // the same results are listed as text
  }

  // It says false if another picture, or `cancel`, overtook this one while it was being decoded.
  async show({ jpeg, size, objects, corners }) {
    const turn = ++this.#turn;
    const bitmap = await createImageBitmap(jpeg);
    if (turn === this.#turn) {
      const { width, height } = bitmap;
      Object.assign(this.#canvas, { width, height });
      const pen = this.#canvas.getContext("2d");
      pen.drawImage(bitmap, 0, 0);
      pen.scale(width / size[0], height / size[1]);
      drawMarks(pen, objects, corners, Math.max(...size) / 400);
      this.element.style.setProperty("--ratio", width / height);
      this.element.classList.remove("empty");
      const scale = objects.length && this.element.clientHeight / size[1];
      this.#boxes.replaceChildren(...objects.map((found) => boxOf(found, size, scale)).reverse());
    }
    bitmap.close();
    return turn === this.#turn;
  }

  // Drops a picture that is still being decoded.
  cancel() {
    this.#turn++;
  }

  clear() {
    this.cancel();
    this.#canvas.width = 0;
    this.#boxes.replaceChildren();
    this.element.classList.add("empty");
  }
}

// `scale` is the screen's pixels for each of the frame's.
function boxOf(found, [width, height], scale) {
  const [x1, y1, x2, y2] = found.xyxy;
  const box = element("span", "box", element("span", "caption", captionOf(found)));
  Object.assign(box.style, {
    left: `${(100 * x1) / width}%`,
    top: `${(100 * y1) / height}%`,
    width: `${(100 * (x2 - x1)) / width}%`,
    height: `${(100 * (y2 - y1)) / height}%`,
    color: colourOf(found),
  });
  // So that the caption stays on the picture.
  box.classList.toggle("at-top", y1 * scale < CAPTION_PIXELS);
  box.classList.toggle("at-right", x1 > width * 0.6);
  return box;
}

function drawMarks(pen, objects, corners, radius) {
  const dot = (x, y) => pen.fillRect(x - radius, y - radius, 2 * radius, 2 * radius);
  pen.fillStyle = COLOURS[0];
  for (const [x, y] of corners) dot(x + 0.5, y + 0.5);
  for (const found of objects) {
    pen.fillStyle = `${colourOf(found)}66`;
    if (found.mask_runs) pen.fill(maskOf(found));
    pen.fillStyle = "white";
    for (const [x, y, visibility] of found.keypoints ?? []) {
      if (visibility >= LEAST_VISIBILITY) dot(x, y);
    }
  }
}

// The runs go through the box row by row, outside the object and inside it in turn.
function maskOf({ xyxy: [x1, y1, x2], mask_runs: runs }) {
  const path = new Path2D();
  const width = x2 - x1;
  let place = 0;
  runs.forEach((length, index) => {
    const end = place + length;
    while (index % 2 && place < end) {
      const span = Math.min(end - place, width - (place % width));
      path.rect(x1 + (place % width), y1 + Math.floor(place / width), span, 1);
      place += span;
    }
    place = end;
  });
  return path;
}
