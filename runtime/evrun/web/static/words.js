// Figures and cameras' states, as the page writes and reads them.

const plain = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const number = (value) => plain.format(value);
export const percent = (part) => `${Math.round(part * 100)}%`;
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const duration = (seconds) =>
  seconds < 1 ? `${number(Math.round(seconds * 1e5) / 100)} ms` : `${number(seconds)} s`;

export function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(count || 1) / 10), 4);
  return `${number(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// Why a camera's picture is not moving, or nothing if it is.
export const troubleOf = ({ error, state }) =>
  error && state === "retrying" ? `${error}; retrying` : error;

// Whether a view of it that has failed is worth opening again. A camera that is gone is undefined.
export const hasRecovered = (before, now) =>
  Boolean(now) && now.state !== "failed" && (!before || before.state === "failed");
