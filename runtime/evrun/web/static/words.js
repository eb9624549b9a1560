// Figures and states as the page writes them.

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
