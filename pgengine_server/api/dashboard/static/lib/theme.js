// Light or dark: the system's choice, until the user makes one.

const STORED = "pgengine.theme";
const system = matchMedia("(prefers-color-scheme: dark)");

function apply() {
  document.documentElement.dataset.theme = localStorage.getItem(STORED) ?? (system.matches ? "dark" : "light");
  dispatchEvent(new Event("theme"));
}

export const isDark = () => document.documentElement.dataset.theme === "dark";

export function toggleTheme() {
  if (isDark() !== system.matches) localStorage.removeItem(STORED);
  else localStorage.setItem(STORED, isDark() ? "light" : "dark");
  apply();
}

system.addEventListener("change", apply);
apply();
