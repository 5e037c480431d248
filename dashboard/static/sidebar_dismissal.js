// Collapses the sidebar after a page or an option is selected, at the widths where it covers the page.
// A multiselect or a slider leaves it open, because they usually take several inputs.
function dismissSidebar({ type, target }) {
  const isOption = target.closest?.("[role=option]") && document.querySelector("[data-testid=stSidebar] [data-testid=stSelectbox] [aria-expanded=true]");
  const isSelection = type === "click" ? target.closest?.("[data-testid=stSidebarNavLink]") : isOption;
  if (isSelection && matchMedia("(max-width: 767.98px)").matches)
    setTimeout(() => document.querySelector("[data-testid=stSidebarCollapseButton] button")?.click());
}

for (const type of ["click", "pointerup"]) document.addEventListener(type, dismissSidebar, true);
