// Light or dark: the system's choice, until the reader makes one.

const SYSTEM_IS_DARK = matchMedia("(prefers-color-scheme: dark)");

export function watchTheme(button, onChange) {
  const apply = (theme) => {
    document.documentElement.dataset.theme = theme;
    button.setAttribute("aria-pressed", theme === "dark");
    onChange();
  };
  const preferred = () =>
    withStorage((s) => s.getItem("nightlap-theme")) ?? (SYSTEM_IS_DARK.matches ? "dark" : "light");
  SYSTEM_IS_DARK.addEventListener("change", () => apply(preferred()));
  button.addEventListener("click", () => {
    const other = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
    withStorage((storage) => storage.setItem("nightlap-theme", other));
    apply(other);
  });
  apply(preferred());
}

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    // A sandboxed preview, such as a CI server's, has no storage.
    return null;
  }
}
