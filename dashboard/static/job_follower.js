// Scrolls to this tab's job, and opens its runs when it succeeds, unless the user has moved on since Start.
// Only the browser knows of uncommitted text, an open file dialog or an upload in progress.
function createFollower() {
  const follower = { hasMovedOn: false };
  const recordEvent = ({ target }) => {
    if (target.closest("a, .st-key-upload-page") && !target.closest(".st-key-followed")) {
      follower.hasMovedOn = !target.closest(".st-key-start");
    }
  };
  for (const type of ["click", "input", "drop"]) document.addEventListener(type, recordEvent, true);
  addEventListener("popstate", () => (follower.hasMovedOn = true));
  return follower;
}

function render(_, { jobId, status, isActive, hasSucceeded }, send) {
  const follower = (window.jobFollower ??= createFollower()); // outlives the host, which a rerun may replace
  if (!follower.hasMovedOn) {
    if (follower.state !== `${jobId} ${status}`) {
      document.querySelector(".st-key-followed")?.scrollIntoView({ block: "nearest", behavior: "smooth" });
    }
    if (hasSucceeded && follower.activeJobId === jobId) send("open", jobId);
  }
  follower.state = `${jobId} ${status}`;
  if (isActive) follower.activeJobId = jobId;
}
