// Builds and updates elements. A string always becomes text, and never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// An unchanged text keeps its selection, and is not read aloud again.
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

// Keeps one child for each key, in order. A child that stays keeps its state and the focus.
// `make` gives an object with `element`, `update(item)` and perhaps `close()`.
export class KeyedList {
  #parent;
  #make;
  #entries = new Map();

  constructor(parent, make) {
    this.#parent = parent;
    this.#make = make;
  }

  update(items, keyOf) {
    const wanted = new Map(items.map((item, place) => [keyOf(item, place), item]));
    for (const [key, entry] of this.#entries) {
      if (wanted.has(key)) continue;
      entry.close?.();
      entry.element.remove();
      this.#entries.delete(key);
    }
    let next = this.#parent.firstElementChild;
    for (const [key, item] of wanted) {
      if (!this.#entries.has(key)) this.#entries.set(key, this.#make(item));
      const entry = this.#entries.get(key);
      entry.update(item);
      if (entry.element === next) next = next.nextElementSibling;
      else this.#parent.insertBefore(entry.element, next);
    }
  }
}

export function setTexts(parent, tag, texts) {
  while (parent.children.length > texts.length) parent.lastChild.remove();
  while (parent.children.length < texts.length) parent.append(element(tag));
  texts.forEach((text, place) => setText(parent.children[place], text));
}
