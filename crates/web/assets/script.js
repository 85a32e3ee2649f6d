// Adds a theme switch, relative times, keyboard shortcuts and copy buttons to the dashboard.
// They are conveniences: every page works without this script.

const THEME_STORAGE_KEY = "theme";
const TIME_REFRESH_INTERVAL_MS = 5000;
const COPIED_LABEL_DURATION_MS = 1500;
/** The keys that open the sections of the navigation bar, in its order. */
const SECTION_KEYS = "123456";
/** @type {{ name: Intl.RelativeTimeFormatUnit, seconds: number }[]} The largest unit is first. */
const TIME_UNITS = [
  { name: "day", seconds: 86400 },
  { name: "hour", seconds: 3600 },
  { name: "minute", seconds: 60 },
  { name: "second", seconds: 1 },
];

const root = document.documentElement;
// An empty theme follows the preference of the operating system.
root.dataset.theme = localStorage.getItem(THEME_STORAGE_KEY) ?? "";

/**
 * Switches between the light and the dark theme, and stores the choice.
 * @returns {void}
 */
function toggleTheme() {
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME_STORAGE_KEY, root.dataset.theme);
}

/**
 * Replaces the text of each `time` element by its age, such as "5m ago".
 * @returns {void}
 */
function updateRelativeTimes() {
  const formatter = new Intl.RelativeTimeFormat("en", { style: "narrow" });
  for (const element of document.querySelectorAll("time")) {
    const ageSeconds = Math.max(1, (Date.now() - Date.parse(element.dateTime)) / 1000);
    // An element without a valid timestamp matches no unit.
    const unit = TIME_UNITS.find(({ seconds }) => ageSeconds >= seconds);
    if (unit) {
      element.textContent = formatter.format(-Math.floor(ageSeconds / unit.seconds), unit.name);
    }
  }
}

/**
 * Moves the focus to another table row or finding.
 * @param {number} offset 1 for the next one, or -1 for the previous one.
 * @returns {void}
 */
function moveFocus(offset) {
  const rows = [...document.querySelectorAll("tbody tr, .finding")].filter(
    (row) => row instanceof HTMLElement,
  );
  const focusedIndex = rows.findIndex((row) => row.contains(document.activeElement));
  const targetRow = rows[focusedIndex + offset];
  if (!targetRow) return;

  targetRow.tabIndex = -1;
  (targetRow.querySelector("a") ?? targetRow).focus();
}

/**
 * Runs the shortcut of a key.
 * @param {string} key
 * @returns {boolean} Whether the key has a shortcut.
 */
function runShortcut(key) {
  const sectionLink = document.querySelectorAll(".top nav a")[SECTION_KEYS.indexOf(key)];
  if (key === "/") document.getElementById("filter")?.focus();
  else if (key === "j") moveFocus(1);
  else if (key === "k") moveFocus(-1);
  else if (key === "t") toggleTheme();
  else if (sectionLink instanceof HTMLElement) sectionLink.click();
  else return false;
  return true;
}

/**
 * Copies the command in front of a button to the clipboard.
 * @param {HTMLButtonElement} button
 * @returns {Promise<void>}
 */
async function copyCommand(button) {
  await navigator.clipboard.writeText(button.previousElementSibling?.textContent ?? "");
  button.textContent = "Copied";
  setTimeout(() => button.replaceChildren("Copy"), COPIED_LABEL_DURATION_MS);
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLInputElement;
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (isTyping || hasModifier) return;

  if (runShortcut(event.key)) event.preventDefault();
});

document.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;

  if (target.id === "theme") toggleTheme();
  else await copyCommand(target);
});

document.addEventListener("DOMContentLoaded", updateRelativeTimes);
setInterval(updateRelativeTimes, TIME_REFRESH_INTERVAL_MS);
