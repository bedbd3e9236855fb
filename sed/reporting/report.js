
for (const clip of document.querySelectorAll(".clip:has(audio)")) {
  const audio = clip.querySelector("audio");
  const follow = () => {
    const share = Math.min(audio.currentTime / audio.duration, 1);
    clip.querySelector(".playhead").style.left = `${100 * share}%`;
    if (!audio.paused) requestAnimationFrame(follow);
  };
  audio.addEventListener("seeked", follow);
  audio.addEventListener("play", () => {
    for (const other of document.querySelectorAll("audio")) if (other !== audio) other.pause();
    follow();
  });
  for (const strip of clip.querySelectorAll(".lane, .spectrogram")) {
    strip.addEventListener("click", ({ target, clientX }) => {
      const { left, width } = strip.getBoundingClientRect();
      const x = target.matches(".bar") ? target.getBoundingClientRect().left : clientX;
      audio.currentTime = ((audio.duration || 0) * (x - left)) / width;
      audio.play().catch(() => {}); // Refused only when another click has paused it first.
    });
  }
}

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => { // Its button brings the keyboard's clicks too.
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const body = heading.closest("table").tBodies[0];
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const value = (row) => parseFloat(text(row).replaceAll(",", ""));
    const byName = (a, b) => sign * text(a).localeCompare(text(b), "en", { numeric: true });
    const byValue = (a, b) => isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b));
    const order = (a, b) => (heading.cellIndex && byValue(a, b)) || byName(a, b);
    body.append(...[...body.rows].sort(order));
  });
}

// Paper cannot be clicked, so it gets the scores that are folded away.
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details.printed")) details.open = true;
});
