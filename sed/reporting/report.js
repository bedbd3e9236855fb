
for (const clip of document.querySelectorAll(".clip:has(audio)")) {
  const audio = clip.querySelector("audio");
  const seconds = Number(clip.dataset.seconds);
  const follow = () => {
    const share = Math.min(audio.currentTime / seconds, 1);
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
      audio.currentTime = (seconds * (x - left)) / width;
      audio.play().catch(() => {}); // Refused only when another click has paused it first.
    });
  }
}

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const body = heading.closest("table").tBodies[0];
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const order = (a, b) => text(a).localeCompare(text(b), "en", { numeric: true });
    body.append(...[...body.rows].sort((a, b) => sign * order(a, b)));
  });
}
