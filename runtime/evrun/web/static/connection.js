// Talks to the page's server, and connects again whenever the connection is lost.

const WRONG_TOKEN = 4401;
const RETRY_MS = 1000;
const SILENCE_MS = 15000; // a status comes every second

function unpack(buffer) {
  const end = 4 + new DataView(buffer).getUint32(0);
  try {
    const facts = JSON.parse(new TextDecoder().decode(buffer.slice(4, end)));
    return { ...facts, jpeg: new Blob([buffer.slice(end)], { type: "image/jpeg" }) };
  } catch {
    return { problem: "A result held a value that is not a number." };
  }
}

export class Connection {
  onLost = () => {};
  onRefused = () => {};
  #token = null;
  #socket = null;
  #timer;
  #views = new Map();
  #lastId = 0;

  constructor() {
    // A tab that nobody sees keeps no camera decoding.
    document.addEventListener("visibilitychange", () => this.#connect());
  }

  // With null, it disconnects.
  useToken(token) {
    this.#token = token;
    this.#connect();
  }

  // `show` gets each message, and the next is sent only once it has finished. A `view` of null
  // gives the daemon's status. It returns a function that stops the messages.
  follow(view, show, isRetry = false) {
    const id = ++this.#lastId;
    this.#views.set(id, { view, show });
    this.#send({ open: id, view, is_retry: isRetry });
    return () => this.#views.delete(id) && this.#send({ close: id });
  }

  async findIn(photograph, pipeline, signal) {
    try {
      const response = await fetch(`photograph?${new URLSearchParams({ pipeline })}`, {
        method: "POST",
        headers: { Authorization: `Bearer ${this.#token}` },
        body: photograph,
        signal,
      });
      return response.ok ? unpack(await response.arrayBuffer()) : { problem: await response.text() };
    } catch {
      return { problem: "The photograph could not be read, or could not be sent to the daemon." };
    }
  }

  #connect() {
    this.#disconnect();
    if (!this.#token || document.hidden) return;
    const address = new URL("live", location.href);
    address.protocol = address.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(address));
    socket.binaryType = "arraybuffer";
    socket.onopen = () => {
      socket.send(this.#token);
      for (const [id, { view }] of this.#views) this.#send({ open: id, view });
    };
    socket.onmessage = ({ data }) => this.#receive(socket, data);
    socket.onclose = ({ code, reason }) =>
      code === WRONG_TOKEN ? this.onRefused() : this.#retry(reason);
    this.#after(SILENCE_MS, () => this.#retry(""));
  }

  async #receive(socket, data) {
    this.#after(SILENCE_MS, () => this.#retry(""));
    const id = new DataView(data).getUint32(0);
    try {
      await this.#views.get(id)?.show(unpack(data.slice(4)));
    } finally {
      if (socket === this.#socket && this.#views.has(id)) this.#send({ next: id });
    }
  }

  #retry(reason) {
    this.#disconnect();
    this.onLost(reason);
    this.#after(RETRY_MS, () => this.#connect());
  }

  #disconnect() {
    clearTimeout(this.#timer);
    if (!this.#socket) return;
    this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = null;
  }

  #after(milliseconds, act) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(act, milliseconds);
  }

  #send(request) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(request));
  }
}
