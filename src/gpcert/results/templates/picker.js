// Shows the chosen pair of axes in each figure, and the chosen slice in each view.
for (const select of document.querySelectorAll("select")) {
  const owner = select.closest(select.name === "axes" ? "figure" : ".view");
  const items = owner.querySelectorAll(select.name === "axes" ? ".view" : ".slice");
  const show = () => {
    items.forEach((item, index) => {
      item.style.display = index === select.selectedIndex ? "block" : "none";
    });
  };
  select.addEventListener("change", show);
  show();
}
