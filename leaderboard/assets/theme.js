// Applies the saved theme before the first paint, so that the default theme doesn't flash.
"use strict";
{
  const root = document.documentElement;

  // A browser may deny localStorage to a page that was opened from disk.
  function loadTheme() {
    try {
      return localStorage.getItem("theme") ?? "";
    } catch {
      return "";
    }
  }

  function saveTheme(theme) {
    try {
      localStorage.setItem("theme", theme);
    } catch {
      // The theme then applies to this page only.
    }
  }

  function toggleTheme() {
    const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const currentTheme = root.dataset.theme || systemTheme;
    root.dataset.theme = currentTheme === "dark" ? "light" : "dark";
    saveTheme(root.dataset.theme);
  }

  root.classList.add("scripted");
  root.dataset.theme = loadTheme();
  addEventListener("click", (event) => {
    if (event.target.id === "theme") toggleTheme();
  });
}
