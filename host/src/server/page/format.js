// Formats numbers, times and keys.

const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @param {number} number */
export const formatCompact = (number) => compactFormat.format(Math.round(number * 10) / 10);

/** @param {number} number */
export const formatInteger = (number) => integerFormat.format(number);

/** @param {number} ratio */
export const formatPercent = (ratio) => `${Math.round(100 * ratio)}%`;

/** @param {number} bytes */
export function formatBytes(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

/**
 * A wall-clock time in the browser's zone, with its date unless that is today.
 * @param {string | number} time
 */
export function formatLocalTime(time) {
  const date = new Date(time);
  const timeOfDay = date.toTimeString().slice(0, 8);
  return date.toDateString() === new Date().toDateString() ? timeOfDay : `${date.toLocaleDateString()} ${timeOfDay}`;
}

/** @param {unknown} key */
export const formatKey = (key) => (typeof key === "string" ? key : JSON.stringify(key));
